#include "ops/routines.h"

#include <stdio.h>

#include "base/integers.h"

enum { ELEMENTS_PER_TASK = 1 << 13 };

bool lehr_has_operands(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count > 0;
}

lehr_value lehr_move_axis(lehr_graph *g, lehr_value x, int from, int to) {
    const int rank = lehr_type_of(g, x)->rank;
    int64_t order[LEHR_MAX_RANK];
    for (int axis = 0, next = 0; axis < rank; axis++) {
        next += next == from;
        order[axis] = axis == to ? from : next++;
    }
    return from == to ? x : lehr_permute(g, x, (lehr_ints){rank, order});
}

lehr_value lehr_as_widest(lehr_graph *g, lehr_value x) {
    return lehr_cast(g, x, lehr_is_float(lehr_dtype_of(g, x)) ? LEHR_F64 : LEHR_I64);
}

bool lehr_fit_floats(lehr_graph *g, const char *op, lehr_value *a, lehr_value *b) {
    lehr_type shape = *lehr_type_of(g, *a);
    if (!lehr_stopped(g) && !lehr_broadcast_shapes(g, op, &shape, lehr_type_of(g, *b)))
        lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                    "%s and %s do not broadcast; make their sizes equal from the last axis back, or fix one at 1",
                    lehr_type_text(g, &shape), lehr_type_text(g, lehr_type_of(g, *b)));
    const lehr_dtype dtype = lehr_dtype_of(g, lehr_div(g, *a, *b));
    if (lehr_stopped(g))
        return false;
    *a = lehr_stretch(g, lehr_cast(g, *a, dtype), &shape);
    *b = lehr_stretch(g, lehr_cast(g, *b, dtype), &shape);
    return !lehr_stopped(g);
}

/* missing_gradient */

typedef struct {
    char op[LEHR_OP_NAME_BYTES];
    const char *reason;
} lehr_missing_attributes;

static lehr_value missing_decompose(lehr_graph *g, const lehr_node *n) {
    const lehr_missing_attributes *a = n->attributes;
    return lehr_refuse(g, LEHR_ERROR_ARGUMENT, a->op, "%s", a->reason);
}

static lehr_value missing_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit(g, n->op, LEHR_OPERANDS(dy), &n->in[wrt]->type, n->attributes);
}

static const lehr_op missing_op = {.name = "missing_gradient",
                                   .kind = LEHR_OP_COMPOSITE,
                                   .attribute_bytes = sizeof(lehr_missing_attributes),
                                   .verify = lehr_has_operands,
                                   .grad = missing_grad,
                                   .decompose = missing_decompose};

lehr_value lehr_emit_missing_gradient(lehr_graph *g, lehr_value dy, const lehr_type *type, const char *op,
                                      const char *reason) {
    lehr_missing_attributes a = {.reason = reason};
    (void)snprintf(a.op, sizeof a.op, "%s", op);
    return lehr_emit(g, &missing_op, LEHR_OPERANDS(dy), type, &a);
}

lehr_value lehr_lacks_second_gradient(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return lehr_emit_missing_gradient(g, dy, &n->in[wrt]->type, n->op->name,
                                      "it has a first gradient only; write it with other ops for a second one");
}

/* Rows */

int64_t lehr_leading_count(const lehr_routine_array *a, int axes) {
    int64_t count = 1;
    for (int axis = 0; axis < axes; axis++)
        count *= a->size[axis];
    return count;
}

static int64_t row_count(const lehr_routine_call *call) {
    return lehr_row_length(call->result) ? lehr_leading_count(call->result, call->result->rank - 1) : 0;
}

static int64_t rows_per_task(const lehr_routine_call *call) {
    return lehr_ceil_div(ELEMENTS_PER_TASK, lehr_row_length(call->operand) + lehr_row_length(call->result) + 1);
}

int64_t lehr_row_tasks(const lehr_routine_call *call) { return lehr_ceil_div(row_count(call), rows_per_task(call)); }

lehr_rows lehr_rows_of_task(const lehr_routine_call *call, int64_t task) {
    const int64_t count = rows_per_task(call);
    return (lehr_rows){task * count, lehr_min((task + 1) * count, row_count(call))};
}
