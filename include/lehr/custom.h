/* Custom ops: your own C function, which runs inside the compiled step with no graph break. */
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
     * parallel region, and must not use the context. It cannot fail: check values with lehr_require, and tolerate those
     * that fail the check. Two equal calls may run once, and a call whose result is unused may not run. */
    void (*compute)(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user);

    /* The shape rule. `out` starts as the first operand's type, which is also the result's type if this is NULL. To
     * reject the operands, call lehr_refuse. */
    void (*shape)(lehr_graph *g, const lehr_value *in, int count, lehr_custom_type *out, void *user);

    /* Records the gradient of the float operand `wrt` from `dy`, the gradient of `out`, with any ops, including custom
     * ones. LEHR_NO_VALUE means zeros. It is called when the op is recorded, before `dy` has a value, so it must not
     * read, require, output or assign anything. If this is NULL, a gradient through the op is an error. */
    lehr_value (*grad)(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt, lehr_value dy,
                       void *user);

    void *user; /* a different pointer causes a recompile; what it points to may change freely */
} lehr_custom_op;

/* `op` is copied. */
lehr_value lehr_custom(lehr_graph *g, const lehr_custom_op *op, const lehr_value *in, int count);

/* Gives a value that is made of ops a gradient of your own. The result equals `seed`, and gradients flow from it to
 * `inputs` only. `gradients[i]` is a formula for the gradient of `inputs[i]`, in which `seed` stands for the gradient
 * of the result. So `seed` must be a new value that nothing else reads, such as a result of lehr_detach. A formula is
 * computed only if its gradient is needed. */
lehr_value lehr_custom_gradient(lehr_graph *g, lehr_value seed, const lehr_value *inputs, const lehr_value *gradients,
                                int count);

#ifdef __cplusplus
}
#endif
#endif
