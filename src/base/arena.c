#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/sanitizer.h"

enum { FIRST_BLOCK_BYTES = 4096 };

struct lehr_arena_block {
    struct lehr_arena_block *older;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

static bool add_block(lehr_arena *arena, size_t bytes) {
    size_t capacity = arena->blocks ? 2 * arena->blocks->capacity : FIRST_BLOCK_BYTES;
    if (capacity < bytes)
        capacity = bytes;
    struct lehr_arena_block *block = malloc(sizeof *block + capacity);
    if (!block) {
        lehr_error_no_memory(arena->error, capacity);
        return false;
    }
    *block = (struct lehr_arena_block){.older = arena->blocks, .capacity = capacity};
    lehr_poison(block->bytes, capacity);
    arena->blocks = block;
    return true;
}

void *lehr_arena_alloc(lehr_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) {
        lehr_error_no_memory(arena->error, SIZE_MAX);
        return NULL;
    }
    const size_t padded = (bytes + LEHR_RED_ZONE + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if ((!arena->blocks || arena->blocks->capacity - arena->blocks->used < padded) && !add_block(arena, padded))
        return NULL;
    char *start = arena->blocks->bytes + arena->blocks->used;
    arena->blocks->used += padded;
    lehr_unpoison(start, bytes);
    return memset(start, 0, bytes);
}

void *lehr_arena_copy(lehr_arena *arena, const void *source, size_t bytes) {
    void *copy = lehr_arena_alloc(arena, bytes, 1);
    return copy && bytes ? memcpy(copy, source, bytes) : copy;
}

char *lehr_arena_string(lehr_arena *arena, const char *string) {
    return lehr_arena_copy(arena, string, strlen(string) + 1);
}

static void free_blocks(struct lehr_arena_block *block) {
    while (block) {
        struct lehr_arena_block *older = block->older;
        free(block);
        block = older;
    }
}

void lehr_arena_reset(lehr_arena *arena) {
    struct lehr_arena_block *newest = arena->blocks;
    if (!newest)
        return;
    free_blocks(newest->older);
    newest->older = NULL;
    newest->used = 0;
    lehr_poison(newest->bytes, newest->capacity);
}

void lehr_arena_release(lehr_arena *arena) {
    free_blocks(arena->blocks);
    arena->blocks = NULL;
}

bool lehr_list_push(lehr_arena *arena, void *items, int *count, int *capacity, const void *item, size_t size) {
    char *at;
    memcpy(&at, items, sizeof at);
    if (*count == *capacity) {
        if (*capacity > INT_MAX / 2)
            return lehr_error_no_memory(arena->error, 2 * (size_t)*capacity * size);
        const int larger = *capacity ? 2 * *capacity : 4;
        char *moved = lehr_arena_alloc(arena, (size_t)larger, size);
        if (!moved)
            return false;
        at = *count ? memcpy(moved, at, (size_t)*count * size) : moved;
        memcpy(items, &at, sizeof at);
        *capacity = larger;
    }
    memcpy(at + (size_t)(*count)++ * size, item, size);
    return true;
}
