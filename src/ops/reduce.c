/* reduce: sums and extremes over axes, and what is built on them. */
#include "ops/checks.h"

static lehr_type reduced(const lehr_type *type, lehr_axes axes) { return lehr_only_axes(type, ~axes); }

static bool reduce_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_reduce_attributes *r = n->attributes;
    if (n->in_count != 1 || (r->axes & ~lehr_every_axis(n->type.rank)))
        return false;
    const lehr_type wanted = reduced(&n->in[0]->type, r->axes);
    const bool adds = r->function == LEHR_FN_ADD && n->type.dtype != LEHR_BOOL;
    return lehr_same_type(&n->type, &wanted) && (adds || r->function == LEHR_FN_MAX || r->function == LEHR_FN_MIN);
}

static void reduce_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_reduce_attributes *r = n->attributes;
    lehr_append(text, "reduce_%s", lehr_functions[r->function].name);
    lehr_write_axes(text, r->axes);
}

static lehr_value positions(lehr_graph *g, lehr_value x, lehr_axes axes) {
    const lehr_type *type = lehr_type_of(g, x);
    const bool is_narrow = lehr_at_most(lehr_axes_count(g->sizes, type, axes), INT32_MAX);
    const lehr_type counting = lehr_with_dtype(type, is_narrow ? LEHR_I32 : LEHR_I64);
    return lehr_emit_iota(g, &counting, axes);
}

lehr_value lehr_emit_first_true(lehr_graph *g, lehr_value hit, lehr_value position, lehr_axes axes) {
    const lehr_type *type = lehr_type_of(g, position);
    const lehr_value never = lehr_emit_constant(g, type, lehr_scalar_highest(type->dtype));
    return lehr_emit_reduce(g, LEHR_FN_MIN, lehr_where(g, hit, position, never), axes);
}

/* Generated code never contracts a*b+c, so x has the same bits here as where `extreme` was taken from it. */
static lehr_value is_extreme(lehr_graph *g, lehr_value x, lehr_value extreme) {
    const lehr_value is_nan = lehr_ne(g, x, x);
    lehr_value hit = lehr_logical_or(g, lehr_eq(g, x, extreme), is_nan);
    const lehr_node *n = lehr_node_of(g, x);
    if (n && n->op == &lehr_op_unfold) { /* padding never wins, not even against -inf */
        lehr_windows_attributes windows = *LEHR_ATTRIBUTES(windows, n);
        windows.fill = false;
        const lehr_type elements = lehr_with_dtype(&n->in[0]->type, LEHR_BOOL);
        const lehr_value all = lehr_emit_constant(g, &elements, (lehr_scalar){.integer = true});
        hit = lehr_logical_and(g, hit, lehr_emit(g, n->op, LEHR_OPERANDS(all), lehr_type_of(g, hit), &windows));
    }
    return hit;
}

/* Where PyTorch's pooling finds the maximum: at the first of equal numbers, but at the last NaN. */
static lehr_value pooled_position(lehr_graph *g, lehr_value x, lehr_value largest, lehr_axes axes) {
    const lehr_value position = positions(g, x, axes), negated = lehr_neg(g, position);
    const lehr_value order = lehr_where(g, lehr_ne(g, x, x), negated, position);
    return lehr_abs(g, lehr_emit_first_true(g, is_extreme(g, x, largest), order, axes));
}

static lehr_value reduce_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_reduce_attributes *r = n->attributes;
    const lehr_value x = n->in[wrt]->out;
    if (r->function == LEHR_FN_ADD)
        return lehr_emit_broadcast(g, dy, &n->in[wrt]->type);
    if (r->first_takes_all) {
        const lehr_value position = positions(g, x, r->axes);
        const lehr_value winner = pooled_position(g, x, n->out, r->axes);
        /* It is kept until the backward pass, so a byte holds it where one can. */
        const bool is_small = lehr_at_most(lehr_axes_count(g->sizes, &n->in[wrt]->type, r->axes), UINT8_MAX);
        const lehr_dtype kept = is_small ? LEHR_U8 : lehr_dtype_of(g, position);
        const lehr_value wins = lehr_eq(g, lehr_cast(g, position, kept), lehr_cast(g, winner, kept));
        return lehr_where(g, wins, dy, lehr_full_like(g, x, 0));
    }
    const lehr_value ties = lehr_cast(g, lehr_eq(g, x, n->out), n->type.dtype);
    return lehr_mul(g, lehr_div(g, dy, lehr_emit_reduce(g, LEHR_FN_ADD, ties, r->axes)), ties);
}

typedef struct {
    const lehr_node *x;
    int count, axis[LEHR_MAX_RANK];
} serial_axes;

static const lehr_expr *operand_element(lehr_lowering *l, const lehr_size *counter, lehr_point *at, const void *user) {
    const serial_axes *serial = user;
    for (int i = 0; i < serial->count; i++)
        at->index[serial->axis[i]] = counter[i];
    return lehr_element(l, serial->x, at);
}

const lehr_expr *lehr_lower_reduction(lehr_lowering *l, const lehr_node *n, lehr_axes axes, const lehr_point *at) {
    serial_axes serial = {.x = n->in[0]};
    lehr_serial_reduction r = {LEHR_ATTRIBUTES(reduce, n)->function, .term = operand_element, .user = &serial};
    for (int i = 0; i < serial.x->type.rank; i++) {
        const int8_t axis = l->storage[serial.x->id].layout.axis[i];
        if (lehr_has_axis(axes, axis)) {
            serial.axis[serial.count++] = (uint8_t)axis;
            r.extent[r.rank++] = serial.x->type.size[axis];
        }
    }
    return lehr_reduce_serially(l, &r, at);
}

static const lehr_expr *reduce_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    return lehr_lower_reduction(l, n, LEHR_ATTRIBUTES(reduce, n)->axes, at);
}

const lehr_op lehr_op_reduce = {.name = "reduce",
                                .kind = LEHR_OP_KERNEL,
                                .attribute_bytes = sizeof(lehr_reduce_attributes),
                                .verify = reduce_verify,
                                .describe = reduce_describe,
                                .grad = reduce_grad,
                                .lower = reduce_lower};

static lehr_value emit_reduce(lehr_graph *g, lehr_value x, lehr_reduce_attributes r) {
    const lehr_type *from = lehr_type_of(g, x);
    r.axes &= lehr_long_axes(from);
    const lehr_type to = reduced(from, r.axes);
    return r.axes ? lehr_emit(g, &lehr_op_reduce, LEHR_OPERANDS(x), &to, &r) : x;
}

lehr_value lehr_emit_reduce(lehr_graph *g, lehr_function function, lehr_value x, lehr_axes axes) {
    return emit_reduce(g, x, (lehr_reduce_attributes){function, axes, false});
}

lehr_value lehr_emit_first_max(lehr_graph *g, lehr_value x, lehr_axes axes) {
    return emit_reduce(g, x, (lehr_reduce_attributes){LEHR_FN_MAX, axes, true});
}

lehr_value lehr_emit_mean(lehr_graph *g, lehr_value x, lehr_axes axes) {
    const lehr_type *type = lehr_type_of(g, x);
    const lehr_value total = lehr_emit_reduce(g, LEHR_FN_ADD, x, axes);
    return lehr_div(g, total, lehr_emit_size(g, lehr_axes_count(g->sizes, type, axes), type->dtype));
}

/* In two passes, since E[x^2] - E[x]^2 loses every digit when the mean is large. */
lehr_value lehr_emit_variance(lehr_graph *g, lehr_value x, lehr_axes axes, int correction) {
    const lehr_type *type = lehr_type_of(g, x);
    const lehr_value deviation = lehr_sub(g, x, lehr_emit_mean(g, x, axes));
    const lehr_value total = lehr_emit_reduce(g, LEHR_FN_ADD, lehr_mul(g, deviation, deviation), axes);
    const lehr_size freedom = lehr_size_sub(g, lehr_axes_count(g->sizes, type, axes), lehr_fixed(correction));
    return lehr_div(g, total, lehr_emit_size(g, lehr_size_max(g, freedom, lehr_fixed(0)), type->dtype));
}

/* The public functions */

static bool check_reduction(lehr_graph *g, const char *op, const lehr_node *n, lehr_ints list, lehr_axes *axes) {
    return n && lehr_check_axes(g, op, n->type.rank, list, axes);
}

static bool check_not_empty(lehr_graph *g, const char *op, const lehr_type *type, lehr_axes axes) {
    if (lehr_less_now(g, lehr_axes_count(g->sizes, type, axes), lehr_fixed(1)))
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "%s has no element along the axes; an extreme needs one at least",
                    lehr_type_text(g, type));
    return !lehr_stopped(g);
}

static lehr_value finish(lehr_graph *g, lehr_value result, lehr_axes axes, bool keepdim) {
    return keepdim ? result : lehr_emit_squeeze(g, result, axes);
}

lehr_value lehr_sum(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim) {
    lehr_axes set;
    if (!check_reduction(g, "sum", lehr_node_of(g, x), axes, &set))
        return LEHR_NO_VALUE;
    if (!lehr_is_float(lehr_dtype_of(g, x)))
        x = lehr_cast(g, x, LEHR_I64);
    return finish(g, lehr_emit_reduce(g, LEHR_FN_ADD, x, set), set, keepdim);
}

lehr_value lehr_mean(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim) {
    lehr_axes set;
    if (!check_reduction(g, "mean", lehr_check_float(g, "mean", x), axes, &set))
        return LEHR_NO_VALUE;
    return finish(g, lehr_emit_mean(g, x, set), set, keepdim);
}

lehr_value lehr_var(lehr_graph *g, lehr_value x, lehr_ints axes, int correction, bool keepdim) {
    lehr_axes set;
    if (!check_reduction(g, "var", lehr_check_float(g, "var", x), axes, &set))
        return LEHR_NO_VALUE;
    return finish(g, lehr_emit_variance(g, x, set, correction), set, keepdim);
}

static lehr_value extreme(lehr_graph *g, const char *op, lehr_function function, lehr_value x, lehr_ints axes,
                          bool keepdim) {
    lehr_axes set;
    if (!check_reduction(g, op, lehr_node_of(g, x), axes, &set) || !check_not_empty(g, op, lehr_type_of(g, x), set))
        return LEHR_NO_VALUE;
    return finish(g, lehr_emit_reduce(g, function, x, set), set, keepdim);
}

lehr_value lehr_amax(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim) {
    return extreme(g, "amax", LEHR_FN_MAX, x, axes, keepdim);
}

lehr_value lehr_amin(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim) {
    return extreme(g, "amin", LEHR_FN_MIN, x, axes, keepdim);
}

lehr_value lehr_argmax(lehr_graph *g, lehr_value x, int axis, bool keepdim) {
    lehr_axes set;
    if (!check_reduction(g, "argmax", lehr_node_of(g, x), LEHR_INTS(axis), &set))
        return LEHR_NO_VALUE;
    const lehr_value largest = extreme(g, "argmax", LEHR_FN_MAX, x, LEHR_INTS(axis), true);
    const lehr_value hit = is_extreme(g, x, largest);
    const lehr_value first = lehr_emit_first_true(g, hit, positions(g, x, set), set);
    return finish(g, lehr_cast(g, first, LEHR_I64), set, keepdim);
}
