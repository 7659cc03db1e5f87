/* Recording and running a step.
 *
 * Every step is recorded again, by ordinary C code between lehr_begin and lehr_run. Recording computes nothing: it
 * builds a graph. lehr_run looks the graph up in the program cache, compiles it if it is new, and runs it. */
#ifndef LEHR_GRAPH_H
#define LEHR_GRAPH_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_graph lehr_graph;

/* A handle to an array within one recording. The fields are private. */
typedef struct {
    uint32_t node, recording;
} lehr_value;

/* Returned by a failed call, and passed for an optional argument that is absent. */
#define LEHR_NO_VALUE LEHR_ZEROED(lehr_value)
static inline bool lehr_has_value(lehr_value value) { return value.node != 0; }

/* Starts a recording, and drops any unfinished one. A context has one graph, which it owns. */
lehr_graph *lehr_begin(lehr_context *context);
/* Ends the recording and runs it. On an error no assigned tensor has changed, and outputs are undefined. */
lehr_status lehr_run(lehr_graph *g);
lehr_context *lehr_graph_context(const lehr_graph *g);

/* The tensor's contents when the step runs, or what an earlier lehr_assign of this recording gave it. */
lehr_value lehr_input(lehr_graph *g, lehr_tensor *tensor);
/* A number that may change from step to step without a recompile. Like a Python number in PyTorch, it takes the
 * floating dtype of the array that it is combined with. */
lehr_value lehr_number(lehr_graph *g, double number);
/* Like lehr_number, but compiled in: a different number causes a recompile. */
lehr_value lehr_constant(lehr_graph *g, double number);
/* An i64 constant, which leaves the dtype of an integer array as it is. */
lehr_value lehr_integer(lehr_graph *g, int64_t number);

/* Makes the step write `value` to `tensor`, which takes the value's dtype and shape. It must not also be an input. */
void lehr_output(lehr_graph *g, lehr_tensor *tensor, lehr_value value);
/* Makes the step overwrite `tensor` with `value`, which must have its dtype and shape. A step's assignments are atomic:
 * all happen, or none does. */
void lehr_assign(lehr_graph *g, lehr_tensor *tensor, lehr_value value);
/* Fails the step with LEHR_ERROR_VALUE unless every element of the bool array `ok` is true. The message has `what`, the
 * first failing element of `subject` (which has the shape of `ok`) with its position, and `remedy`. */
void lehr_require(lehr_graph *g, lehr_value ok, lehr_value subject, const char *what, const char *remedy);

/* Graph breaks: these compute a value immediately, by running the ops that it depends on, and assign nothing. The
 * recording continues, and lehr_run still runs the whole step. */

/* The one element of `value`; NaN on an error. */
double lehr_item(lehr_graph *g, lehr_value value);
/* `tensor` takes the value's dtype and shape. The step must not have used it yet, but may use it as an input later. */
void lehr_read(lehr_graph *g, lehr_tensor *tensor, lehr_value value);

/* The gradient of the scalar `loss` with respect to `x`: zeros if the loss does not depend on it. A gradient is a value
 * like any other, so it can be differentiated again. */
lehr_value lehr_grad(lehr_graph *g, lehr_value loss, lehr_value x);
/* Whether any gradient flows from `loss` to `x`. */
bool lehr_has_grad(lehr_graph *g, lehr_value loss, lehr_value x);

/* The size of an axis: a fixed number, or an expression over dynamic axes. The field is private. */
typedef struct {
    int64_t code;
} lehr_size;

/* A borrowed list of sizes. */
typedef struct {
    int rank;
    const lehr_size *size;
} lehr_shape;

#define LEHR_SHAPE(...) LEHR_LIST_OF(lehr_shape, lehr_size, __VA_ARGS__)

static inline lehr_size lehr_fixed(int64_t number) {
    const lehr_size size = {number};
    return size;
}

lehr_dtype lehr_dtype_of(lehr_graph *g, lehr_value x);
/* Valid until the recording ends. */
lehr_shape lehr_shape_of(lehr_graph *g, lehr_value x);
/* Here and everywhere, a negative axis counts from the end. */
lehr_size lehr_size_of(lehr_graph *g, lehr_value x, int axis);

lehr_size lehr_size_add(lehr_graph *g, lehr_size a, lehr_size b);
lehr_size lehr_size_sub(lehr_graph *g, lehr_size a, lehr_size b);
lehr_size lehr_size_mul(lehr_graph *g, lehr_size a, lehr_size b);
/* Rounds down. */
lehr_size lehr_size_div(lehr_graph *g, lehr_size a, lehr_size b);
lehr_size lehr_size_min(lehr_graph *g, lehr_size a, lehr_size b);
lehr_size lehr_size_max(lehr_graph *g, lehr_size a, lehr_size b);
/* The size as an i64 scalar, which keeps it dynamic. */
lehr_value lehr_size_value(lehr_graph *g, lehr_size size);
/* The size's value in this step. Ops recorded from that value are recompiled whenever it changes. */
int64_t lehr_size_now(lehr_graph *g, lehr_size size);

/* Like lehr_fail, but names `op`, which may be NULL, and the module and the source line being recorded. Always returns
 * LEHR_NO_VALUE. */
lehr_value lehr_refuse(lehr_graph *g, lehr_status status, const char *op, const char *format, ...) LEHR_PRINTF(4);

/* Bracket the calls that belong to one source line; source_lines.h does this. `file` must outlive the recording. */
void lehr_enter_line(lehr_graph *g, const char *file, int line);
lehr_value lehr_leave_line(lehr_graph *g, lehr_value result);

#ifdef __cplusplus
}
#endif
#endif
