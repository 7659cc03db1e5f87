#include "data/tokenizer/bpe.h"

#include <string.h>

#include "base/utf8.h"

enum { KNOWN_WORDS = 1 << 15, KNOWN_BYTES = 14, KNOWN_TOKENS = 4, MAX_WORD_BYTES = 1 << 26, NONE = -1 };

typedef struct lehr_merge {
    int32_t left, right, merged;
    int32_t rank; /* from 1; 0 in an empty slot */
} merge;

/* Most of a text is a few thousand short words. */
typedef struct lehr_known_word {
    char bytes[KNOWN_BYTES];
    uint8_t size, token_count;
    int32_t tokens[KNOWN_TOKENS];
} known_word;

typedef struct {
    int32_t token, previous, next;
} symbol;

/* A heap keeps a long word from taking quadratic time. Its entries are rank << 32 | position, and may be stale. */
typedef struct {
    const lehr_bpe *bpe;
    symbol *symbols;
    uint64_t *heap;
    size_t heap_count;
} word_in_progress;

static uint64_t mix(uint64_t key) { return key * UINT64_C(0x9E3779B97F4A7C15) >> 32; }

static merge *slot_of(const lehr_bpe *bpe, int32_t left, int32_t right) {
    for (size_t at = mix((uint64_t)left << 24 ^ (uint64_t)right);; at++) {
        merge *slot = &bpe->merges[at & bpe->merge_mask];
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

bool lehr_bpe_start(lehr_bpe *bpe, lehr_arena *arena, size_t merges) {
    size_t slots = 1;
    while (slots <= 2 * merges)
        slots *= 2;
    bpe->merge_mask = slots - 1;
    bpe->merges = LEHR_NEW(arena, merge, slots);
    bpe->known_words = LEHR_NEW(arena, known_word, KNOWN_WORDS);
    bpe->scratch.error = arena->error;
    return bpe->merges && bpe->known_words;
}

void lehr_bpe_add_merge(lehr_bpe *bpe, int32_t left, int32_t right, int32_t merged) {
    *slot_of(bpe, left, right) = (merge){left, right, merged, ++bpe->merge_count};
}

static void push(word_in_progress *w, uint64_t entry) {
    size_t at = w->heap_count++;
    for (; at > 0 && w->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        w->heap[at] = w->heap[(at - 1) / 2];
    w->heap[at] = entry;
}

static uint64_t pop(word_in_progress *w) {
    const uint64_t least = w->heap[0], last = w->heap[--w->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < w->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < w->heap_count && w->heap[child + 1] < w->heap[child];
        if (w->heap[child] >= last)
            break;
        w->heap[at] = w->heap[child];
    }
    w->heap[at] = last;
    return least;
}

/* Of the symbol at `position` with the next; NULL if there is none. */
static const merge *merge_at(const word_in_progress *w, int32_t position) {
    if (position == NONE || w->symbols[position].next == NONE)
        return NULL;
    const merge *found = slot_of(w->bpe, w->symbols[position].token, w->symbols[w->symbols[position].next].token);
    return found->rank ? found : NULL;
}

static void consider(word_in_progress *w, int32_t position) {
    const merge *found = merge_at(w, position);
    if (found)
        push(w, (uint64_t)found->rank << 32 | (uint64_t)position);
}

static void merge_all(word_in_progress *w, int32_t count) {
    for (int32_t position = 0; position < count; position++)
        consider(w, position);
    while (w->heap_count > 0) {
        const uint64_t entry = pop(w);
        const int32_t position = (int32_t)(entry & INT32_MAX);
        const merge *found = merge_at(w, position);
        if (!found || (uint64_t)found->rank != entry >> 32)
            continue;
        symbol *left = &w->symbols[position], *right = &w->symbols[left->next];
        left->token = found->merged;
        left->next = right->next;
        right->next = NONE;
        if (left->next != NONE)
            w->symbols[left->next].previous = position;
        consider(w, left->previous);
        consider(w, position);
    }
}

/* Of the character or byte at `place`, which it moves on. */
static int32_t first_token(const lehr_bpe *bpe, lehr_span word, size_t *place) {
    uint32_t code;
    const int bytes = bpe->token_of_character ? lehr_utf8_decode(word.bytes + *place, word.size - *place, &code) : 0;
    if (bytes == 0 || bpe->token_of_character[code] == LEHR_NO_TOKEN)
        return bpe->token_of_byte[(uint8_t)word.bytes[(*place)++]];
    *place += (size_t)bytes;
    return bpe->token_of_character[code];
}

/* In the scratch arena; NULL on failure. */
static const int32_t *tokens_of(lehr_bpe *bpe, lehr_span word, size_t *token_count) {
    lehr_arena_reset(&bpe->scratch);
    /* The heap starts with an entry for each byte, and a merge takes one out and puts two in. */
    word_in_progress w = {bpe, LEHR_NEW(&bpe->scratch, symbol, word.size),
                          LEHR_NEW(&bpe->scratch, uint64_t, 2 * word.size), 0};
    int32_t *tokens = LEHR_NEW(&bpe->scratch, int32_t, word.size), count = 0;
    if (!w.symbols || !w.heap || !tokens)
        return NULL;
    for (size_t i = 0; i < word.size;) {
        w.symbols[count] = (symbol){first_token(bpe, word, &i), count - 1, count + 1};
        count += w.symbols[count].token != LEHR_NO_TOKEN;
    }
    if (count > 0)
        w.symbols[count - 1].next = NONE;
    merge_all(&w, count);
    for (int32_t position = count > 0 ? 0 : NONE; position != NONE; position = w.symbols[position].next)
        tokens[(*token_count)++] = w.symbols[position].token;
    return tokens;
}

static known_word *place_of(const lehr_bpe *bpe, lehr_span word) {
    uint64_t hash = 0;
    for (size_t i = 0; i < word.size; i++)
        hash = hash * 257 + (uint8_t)word.bytes[i];
    return &bpe->known_words[mix(hash) % KNOWN_WORDS];
}

bool lehr_bpe_encode(lehr_bpe *bpe, lehr_span word, lehr_store *tokens) {
    if (word.size > MAX_WORD_BYTES)
        return lehr_fail(tokens->context, LEHR_ERROR_VALUE,
                         "%s has a word of %zu bytes, and the limit is %d; check that it is text", tokens->name,
                         word.size, MAX_WORD_BYTES);
    known_word *known = word.size <= KNOWN_BYTES ? place_of(bpe, word) : NULL;
    if (known && known->size == word.size && memcmp(known->bytes, word.bytes, word.size) == 0)
        return lehr_store_append(tokens, known->tokens, known->token_count * sizeof *known->tokens);
    size_t count = 0;
    const int32_t *found = tokens_of(bpe, word, &count);
    if (found && known && count <= KNOWN_TOKENS) {
        *known = (known_word){.size = (uint8_t)word.size, .token_count = (uint8_t)count};
        memcpy(known->bytes, word.bytes, word.size);
        memcpy(known->tokens, found, count * sizeof *found);
    }
    return found && lehr_store_append(tokens, found, count * sizeof *found);
}
