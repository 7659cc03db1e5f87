/* A buffer: a flat array that kernels read and write. */
#ifndef LEHR_KERNEL_BUFFER_H
#define LEHR_KERNEL_BUFFER_H

#include "ir/type.h"

typedef enum {
    LEHR_BUFFER_INPUT,
    LEHR_BUFFER_OUTPUT,
    LEHR_BUFFER_TEMPORARY, /* in the step's arena */
    LEHR_BUFFER_NONE,      /* its elements are used where they are computed, and never reach memory */
} lehr_buffer_kind;

typedef struct lehr_buffer {
    lehr_buffer_kind kind;
    lehr_dtype dtype;
    lehr_size count;
    int slot; /* of an input or an output */
    int id;
    /* A temporary may be a slice of the buffer with the id `whole`, from the element `start` on. */
    bool is_part;
    int whole;
    int64_t start;
    int chain; /* the chain that is its only user, so only a block of its rows exists at a time; 0 for none */
} lehr_buffer;

#endif
