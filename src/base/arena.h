/* Memory that is freed all at once, and growing lists within it. */
#ifndef LEHR_BASE_ARENA_H
#define LEHR_BASE_ARENA_H

#include "base/error.h"

/* Initialise as (lehr_arena){.error = ...}. It grows by whole blocks, so pointers into it stay valid. */
typedef struct {
    lehr_error *error;
    struct lehr_arena_block *blocks;
} lehr_arena;

/* Zeroed. On failure it sets the arena's error and gives NULL. */
void *lehr_arena_alloc(lehr_arena *arena, size_t count, size_t size);
void *lehr_arena_copy(lehr_arena *arena, const void *source, size_t bytes);
char *lehr_arena_string(lehr_arena *arena, const char *string);
/* Frees all that was allocated, but keeps the largest block for the next use. */
void lehr_arena_reset(lehr_arena *arena);
void lehr_arena_release(lehr_arena *arena);

#define LEHR_NEW(arena, type, count) ((type *)lehr_arena_alloc(arena, (size_t)(count), sizeof(type)))
#define LEHR_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* A list starts zeroed. Its items move when it grows. */
#define LEHR_LIST(type)                                                                                                \
    struct {                                                                                                           \
        __typeof__(type) *at;                                                                                          \
        int count, capacity;                                                                                           \
    }

/* Appends an item; false on failure. Evaluating the item must not change the list. */
#define LEHR_PUSH(arena, list, ...)                                                                                    \
    lehr_list_push(arena, (void *)&(list).at, &(list).count, &(list).capacity,                                         \
                   (__typeof__(*(list).at)[1]){__VA_ARGS__}, sizeof(__typeof__(*(list).at)))

/* `item` points to each element in turn. */
#define LEHR_EACH(item, list)                                                                                          \
    for (__typeof__(&*(list).at) item = (list).at; (item) && (item) < (list).at + (list).count; (item)++)

bool lehr_list_push(lehr_arena *arena, void *items, int *count, int *capacity, const void *item, size_t size);

#endif
