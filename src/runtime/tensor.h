/* The definition of lehr_tensor. */
#ifndef LEHR_RUNTIME_TENSOR_H
#define LEHR_RUNTIME_TENSOR_H

#include "base/memory.h"
#include "ir/graph.h"
#include "runtime/mirror.h"

typedef struct {
    lehr_size symbol; /* fixed if the axis has no mark */
    int64_t min, max;
} lehr_mark;

/* A tensor's role in the recording with this stamp. Under any other stamp the fields are stale. */
typedef struct {
    uint32_t stamp;
    lehr_value input, latest; /* of a sharded tensor, this rank's piece */
    lehr_value whole;         /* that `latest` is a piece of, once it has been asked for */
    bool is_output;
} lehr_tensor_role;

/* The whole of which a tensor holds a piece. It lies at `offset` in a run of elements, of which each rank has `shard`.
 * See sharding.h. */
typedef struct {
    int64_t shard; /* 0 if the tensor is whole */
    int64_t offset, count;
    int rank;
    int64_t shape[LEHR_MAX_RANK];
} lehr_sharding;

/* Each element is offset + scale * draw, or just the offset. */
typedef struct {
    double (*draw)(lehr_random *random);
    double offset, scale;
    lehr_random stream;
} lehr_fill;

struct lehr_tensor {
    lehr_context *context;
    lehr_tensor *previous, *next;

    lehr_dtype dtype;
    /* These three describe what is in memory. For a sharded tensor that is a vector, and only the public functions give
     * the shape of the whole. */
    int rank;
    int64_t shape[LEHR_MAX_RANK], count;
    lehr_mark mark[LEHR_MAX_RANK];
    bool is_state;      /* of a module or an optimizer, so that only a mark makes an axis dynamic */
    lehr_memory memory; /* on the host; see mirror.h before reading or writing it */
    lehr_mirror mirror;
    bool is_frozen;   /* optimizers leave it alone */
    bool is_borrowed; /* its memory is the caller's */
    lehr_tensor_role recorded;

    lehr_sharding sharding;
    int weight_number; /* of a parameter that is sharded, or will be when it is settled; from 1, alike on all ranks */
    lehr_fill fill;    /* the latest */
    bool is_as_filled; /* nothing has been written since that fill */
    bool is_settled;   /* it stays as sharded or as whole as it is */
    int loads;         /* how often it was loaded from a file */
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
/* Regenerates the elements of the tensor's latest fill. */
void lehr_repeat_fill(lehr_tensor *tensor);
/* Whether the name is valid for a dynamic size. */
bool lehr_is_size_name(const char *name);

#endif
