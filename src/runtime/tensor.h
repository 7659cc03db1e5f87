/* A tensor's parts. */
#ifndef LEHR_RUNTIME_TENSOR_H
#define LEHR_RUNTIME_TENSOR_H

#include "base/memory.h"
#include "ir/graph.h"

struct lehr_tensor {
    lehr_context *context;
    lehr_tensor *previous, *next;

    lehr_dtype dtype;
    int rank;
    int64_t shape[LEHR_MAX_RANK], count;
    lehr_size symbol[LEHR_MAX_RANK]; /* of a dynamic axis; fixed otherwise */
    lehr_memory memory;
    bool is_frozen; /* optimizers leave it alone */

    /* Its part in one recording; the rest means nothing under another stamp. */
    struct {
        uint32_t stamp;
        lehr_value input, latest;
        bool is_output;
    } recorded;
};

/* lehr_tensor_resize for any dtype, leaving an error pending. Elements past the old ones are zero. */
bool lehr_tensor_reshape(lehr_tensor *tensor, lehr_dtype dtype, lehr_ints shape);

#endif
