/* Custom ops: a C function of the caller's own that runs inside the compiled step, with no graph break. */
#ifndef LEHR_CUSTOM_H
#define LEHR_CUSTOM_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

#define LEHR_MAX_CUSTOM_OPERANDS 16

typedef struct {
    lehr_dtype dtype;
    int rank;
    lehr_size size[LEHR_MAX_RANK];
} lehr_custom_type;

/* Dense and row-major, with this step's sizes. */
typedef struct {
    void *data;
    lehr_dtype dtype;
    lehr_ints shape;
    int64_t count;
} lehr_custom_array;

typedef struct {
    const char *name; /* for messages and explain, which show its first 31 bytes */

    /* Fills all of `out` from `in`, which it must not change. It runs on the thread that called lehr_run, outside any
     * parallel region, and may not use the context. It cannot fail, so check values with lehr_require; bad ones reach
     * it all the same. It may run once for two equal calls, or not at all if nothing needs its result. */
    void (*compute)(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user);

    /* The shape rule. `out` comes as the first operand's type, which stands if this is NULL. To refuse the operands,
     * call lehr_refuse. */
    void (*shape)(lehr_graph *g, const lehr_value *in, int count, lehr_custom_type *out, void *user);

    /* Records the gradient of the float operand `wrt` from `dy`, that of `out`, with any ops, custom ones included;
     * LEHR_NO_VALUE stands for zeros. It is called as the op is recorded, when `dy` is only a name, so it may not read,
     * require, output or assign anything. If this is NULL, a gradient through the op is an error. */
    lehr_value (*grad)(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt, lehr_value dy,
                       void *user);

    void *user; /* another pointer makes another program; what it points to may change freely */
} lehr_custom_op;

/* `op` is copied. */
lehr_value lehr_custom(lehr_graph *g, const lehr_custom_op *op, const lehr_value *in, int count);

/* A gradient of your own for a value made of ops. It gives the value of `seed`, through which gradients flow to
 * `inputs` alone. `gradients[i]` is a formula for the gradient of `inputs[i]`, in which `seed` stands for the gradient
 * of the result. So `seed` must be a new value, such as lehr_detach gives, that nothing else reads. A formula is
 * computed only if its gradient is needed. */
lehr_value lehr_custom_gradient(lehr_graph *g, lehr_value seed, const lehr_value *inputs, const lehr_value *gradients,
                                int count);

#ifdef __cplusplus
}
#endif
#endif
