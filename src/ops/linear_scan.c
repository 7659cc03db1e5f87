/* y[t] = a[t] y[t - 1] + b[t], and the scans that are made of it. Its gradient is the same scan from the other end. */
#include <lehr/sequence.h>

#include "ops/index.h"
#include "ops/routines.h"

typedef struct {
    int from_end; /* y[t] = a[t + 1] y[t + 1] + b[t], so each factor lies between the same two elements */
} lehr_linear_scan_attributes;

static void linear_scan_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    (void)scratch;
    const bool from_end = ((const lehr_linear_scan_attributes *)call->attributes)->from_end;
    const lehr_routine_array *a = &call->operand[0], *b = &call->operand[1];
    const int64_t length = lehr_row_length(b);
    const lehr_rows rows = lehr_rows_of_task(call, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        double y = 0;
        for (int64_t t = 0; t < length; t++) {
            const int64_t at = row * length + (from_end ? length - 1 - t : t);
            y = t == 0 ? lehr_real_at(b, at) : lehr_real_at(a, at + from_end) * y + lehr_real_at(b, at);
            lehr_set_real(call->result, at, y);
        }
    }
}

static lehr_value linear_scan_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const bool from_end = LEHR_ATTRIBUTES(linear_scan, n)->from_end;
    const lehr_value of_b =
        lehr_emit(g, n->op, LEHR_OPERANDS(n->in[0]->out, dy), &n->type, &(lehr_linear_scan_attributes){!from_end});
    if (wrt == 1)
        return of_b;
    const lehr_value earlier = lehr_emit_previous(g, from_end ? of_b : n->out, n->type.rank - 1, 0);
    return lehr_mul(g, earlier, from_end ? n->out : of_b);
}

static const lehr_routine linear_scan_routine = {.tasks = lehr_row_tasks, .run = linear_scan_run, .wants_dense = true};

static const lehr_op linear_scan_op = {.name = "linear_scan",
                                       .kind = LEHR_OP_ROUTINE,
                                       .attribute_bytes = sizeof(lehr_linear_scan_attributes),
                                       .routine = &linear_scan_routine,
                                       .verify = lehr_has_operands,
                                       .grad = linear_scan_grad};

static lehr_value emit_scan(lehr_graph *g, lehr_value a, lehr_value b, int axis) {
    const int last = lehr_type_of(g, b)->rank - 1;
    a = lehr_move_axis(g, a, axis, last);
    b = lehr_move_axis(g, b, axis, last);
    const lehr_value y =
        lehr_emit(g, &linear_scan_op, LEHR_OPERANDS(a, b), lehr_type_of(g, b), &(lehr_linear_scan_attributes){false});
    return lehr_move_axis(g, y, last, axis);
}

static bool check_scan(lehr_graph *g, const char *op, lehr_value x, int *axis) {
    const lehr_node *n = lehr_check_float(g, op, x);
    return n && lehr_check_axis(g, op, n->type.rank, axis);
}

lehr_value lehr_linear_scan(lehr_graph *g, lehr_value a, lehr_value b, int axis) {
    const char *op = linear_scan_op.name;
    return lehr_fit_floats(g, op, &a, &b) && check_scan(g, op, b, &axis) ? emit_scan(g, a, b, axis) : LEHR_NO_VALUE;
}

lehr_value lehr_cumprod(lehr_graph *g, lehr_value x, int axis) {
    if (!check_scan(g, "cumprod", x, &axis))
        return LEHR_NO_VALUE;
    const lehr_type places = lehr_with_dtype(lehr_type_of(g, x), LEHR_I64);
    const lehr_value is_first = lehr_logical_not(g, lehr_emit_iota(g, &places, 1U << axis));
    /* Adding -0 keeps even the sign of a zero. */
    return emit_scan(g, x, lehr_where(g, is_first, x, lehr_full_like(g, x, -0.0)), axis);
}

/* exp(x - peak), which is 1 where both are the same infinity. */
static lehr_value relative_power(lehr_graph *g, lehr_value x, lehr_value peak) {
    const lehr_value is_infinite = lehr_logical_not(g, lehr_isfinite(g, x));
    const lehr_value is_undefined = lehr_logical_and(g, is_infinite, lehr_eq(g, x, peak)),
                     zero = lehr_full_like(g, x, 0);
    return lehr_exp(g, lehr_where(g, is_undefined, zero, lehr_sub(g, x, peak)));
}

/* The running sum is kept relative to the running maximum, so that it neither overflows nor vanishes. */
lehr_value lehr_logcumsumexp(lehr_graph *g, lehr_value x, int axis) {
    if (!check_scan(g, "logcumsumexp", x, &axis))
        return LEHR_NO_VALUE;
    const lehr_value peak = lehr_detach(g, lehr_cummax(g, x, axis));
    const lehr_value earlier = lehr_minimum(g, lehr_emit_previous(g, peak, axis, 0), peak);
    const lehr_value decay = relative_power(g, earlier, peak);
    return lehr_add(g, peak, lehr_log(g, emit_scan(g, decay, relative_power(g, x, peak), axis)));
}
