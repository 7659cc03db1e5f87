/* Large, aligned blocks for the elements of arrays. */
#ifndef LEHR_BASE_MEMORY_H
#define LEHR_BASE_MEMORY_H

#include "base/error.h"

/* A cache line, and the widest vector. */
enum { LEHR_ALIGNMENT = 64 };

/* Starts zeroed. */
typedef struct {
    char *bytes;
    int64_t capacity;
} lehr_memory;

/* Makes room for `bytes`, and keeps the first `keep` if the block has to move. New bytes are not cleared. */
bool lehr_memory_reserve(lehr_memory *memory, int64_t bytes, int64_t keep, lehr_error *error);
/* Zeroes the first `bytes`. A large block's pages go back to the system, and take no memory until they are written. */
void lehr_memory_clear(lehr_memory *memory, int64_t bytes);
void lehr_memory_release(lehr_memory *memory);

#endif
