/* A tensor's parts. */
#ifndef LEHR_RUNTIME_TENSOR_H
#define LEHR_RUNTIME_TENSOR_H

#include "base/memory.h"
#include "ir/graph.h"
#include "runtime/mirror.h"

typedef struct {
    lehr_size symbol; /* fixed if the axis has no mark */
    int64_t min, max;
} lehr_mark;

/* A tensor's part in one recording; the rest means nothing under another stamp. */
typedef struct {
    uint32_t stamp;
    lehr_value input, latest;
    bool is_output;
} lehr_tensor_role;

struct lehr_tensor {
    lehr_context *context;
    lehr_tensor *previous, *next;

    lehr_dtype dtype;
    int rank;
    int64_t shape[LEHR_MAX_RANK], count;
    lehr_mark mark[LEHR_MAX_RANK];
    bool is_state;      /* of a module or an optimizer, so that only a mark makes an axis dynamic */
    lehr_memory memory; /* on the host; see mirror.h before reading or writing it */
    lehr_mirror mirror;
    bool is_frozen;   /* optimizers leave it alone */
    bool is_borrowed; /* its memory is the caller's */
    lehr_tensor_role recorded;
};

static inline int64_t lehr_bytes_in(const lehr_tensor *tensor) {
    return tensor->count * (int64_t)lehr_dtype_bytes(tensor->dtype);
}

static inline bool lehr_is_marked(const lehr_tensor *tensor, int axis) {
    return !lehr_is_fixed(tensor->mark[axis].symbol);
}

/* Of an input of the recording. */
static inline bool lehr_is_assigned(const lehr_tensor *tensor) {
    return tensor->recorded.latest.node != tensor->recorded.input.node;
}

/* lehr_tensor_resize for any dtype, leaving an error pending. New elements are zero, unless borrowed. */
bool lehr_tensor_reshape(lehr_tensor *tensor, lehr_dtype dtype, lehr_ints shape);
/* Likewise to the type at the sizes of this step. */
bool lehr_tensor_take_type(lehr_graph *g, lehr_tensor *tensor, const lehr_type *type);
/* Whether a dynamic size may be called so. */
bool lehr_is_size_name(const char *name);

#endif
