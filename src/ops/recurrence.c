#include "ops/recurrence.h"

#include "ops/routines.h"

enum {
    INPUTS = LEHR_RECURRENT_INPUTS,
    WEIGHT = LEHR_RECURRENT_WEIGHT,
    BIAS = LEHR_RECURRENT_BIAS,
    INITIAL = LEHR_RECURRENT_INITIAL
};

static lehr_size times(lehr_graph *g, lehr_size size, int factor) { return lehr_size_mul(g, size, lehr_fixed(factor)); }

static lehr_value first_of(lehr_graph *g, lehr_value x, int axis, lehr_size count) {
    return lehr_emit_slice(g, x, axis, lehr_fixed(0), count);
}

/* Each operand's gradient comes from one sweep, as the compiler merges the equal nodes. Only the states of the tape
 * have readers, apart from that sweep. */
static lehr_value recurrence_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_recurrence_attributes *a = n->attributes;
    const lehr_cell_counts counts = lehr_counts_of(a->cell);
    const lehr_size steps = n->in[INPUTS]->type.size[0], samples = n->type.size[2], hidden = n->type.size[3];
    const lehr_type type = {n->type.dtype, 3, {n->type.size[1], samples, times(g, hidden, counts.parts)}};
    dy = first_of(g, dy, 0, lehr_fixed(counts.states));
    const lehr_value all =
        lehr_emit(g, &lehr_op_recurrence_backward, LEHR_OPERANDS(dy, n->in[WEIGHT]->out, n->out), &type, a);
    if (wrt == INITIAL) {
        const lehr_value last = lehr_emit_slice(g, all, 0, steps, lehr_fixed(1));
        const lehr_type by_sample = {type.dtype, 3, {samples, lehr_fixed(counts.states), hidden}};
        return lehr_transpose(
            g, lehr_emit_reshape(g, first_of(g, last, 2, times(g, hidden, counts.states)), &by_sample), 0, 1);
    }
    const lehr_value of_steps = first_of(g, all, 0, steps);
    if (wrt == INPUTS && a->cell == LEHR_CELL_GRU) {
        const lehr_value of_gates = first_of(g, of_steps, 2, times(g, hidden, 2));
        return lehr_cat(g, (lehr_value[]){of_gates, lehr_emit_slice(g, of_steps, 2, times(g, hidden, 3), hidden)}, 2,
                        2);
    }
    const lehr_value of_sums = first_of(g, of_steps, 2, times(g, hidden, counts.gates));
    if (wrt != WEIGHT)
        return wrt == INPUTS ? of_sums : lehr_sum(g, of_sums, LEHR_INTS(0, 1), false);
    const lehr_value before =
        lehr_emit_slice(g, first_of(g, n->out, 0, lehr_fixed(1)), 1, lehr_fixed(a->reverse), steps);
    const lehr_value by_gate = lehr_transpose(g, lehr_flatten(g, of_sums, 0, 1), 0, 1);
    return lehr_matmul(g, by_gate, lehr_flatten(g, before, 0, 2));
}

static void recurrence_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    static const char *const cells[] = {"lstm", "gru", "tanh", "relu"};
    const lehr_recurrence_attributes *a = n->attributes;
    lehr_append(text, "%s(%s%s)", n->op->name, cells[a->cell], a->reverse ? ", in reverse" : "");
}

const lehr_op lehr_op_recurrence = {.name = "recurrence",
                                    .kind = LEHR_OP_ROUTINE,
                                    .attribute_bytes = sizeof(lehr_recurrence_attributes),
                                    .routine = &lehr_portable_recurrence,
                                    .verify = lehr_has_operands,
                                    .describe = recurrence_describe,
                                    .grad = recurrence_grad};

const lehr_op lehr_op_recurrence_backward = {.name = "recurrence_backward",
                                             .kind = LEHR_OP_ROUTINE,
                                             .attribute_bytes = sizeof(lehr_recurrence_attributes),
                                             .routine = &lehr_portable_recurrence,
                                             .verify = lehr_has_operands,
                                             .describe = recurrence_describe,
                                             .grad = lehr_lacks_second_gradient};

/* x with the type that is wanted, or zeros if it is missing. */
static lehr_value fit(lehr_graph *g, const char *name, lehr_value x, lehr_type wanted) {
    if (!lehr_has_value(x))
        return lehr_emit_constant(g, &wanted, lehr_identity(LEHR_FN_ADD, wanted.dtype));
    const lehr_type *type = lehr_type_of(g, x);
    if (!lehr_stopped(g) &&
        (type->dtype != wanted.dtype || !lehr_shapes_agree(g, lehr_op_recurrence.name, type, &wanted)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, lehr_op_recurrence.name, "for %s it found %s; this cell needs %s", name,
                           lehr_type_text(g, type), lehr_type_text(g, &wanted));
    return lehr_emit_assume(g, x, &wanted);
}

lehr_value lehr_recurrence(lehr_graph *g, lehr_value inputs, lehr_value weight,
                           const lehr_recurrence_options *options) {
    const char *op = lehr_op_recurrence.name;
    const lehr_recurrence_options o = options ? *options : (lehr_recurrence_options){0};
    const lehr_type *x = lehr_type_of(g, inputs), *w = lehr_type_of(g, weight);
    if (!lehr_check_factors(g, op, inputs, weight, LEHR_NO_VALUE))
        return LEHR_NO_VALUE;
    if ((unsigned)o.cell > LEHR_CELL_RELU)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "%d is not a cell; use one such as LEHR_CELL_LSTM", (int)o.cell);
    if (x->rank != 3 || w->rank != 2)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "the inputs are %s and the weight is %s; give [T,N,gates*H] and [gates*H,H]",
                           lehr_type_text(g, x), lehr_type_text(g, w));
    const lehr_cell_counts counts = lehr_counts_of(o.cell);
    const lehr_size steps = x->size[0], samples = x->size[1], hidden = w->size[1],
                    width = times(g, hidden, counts.gates);
    lehr_value in[INITIAL + 1];
    in[WEIGHT] = fit(g, "the weight", weight, (lehr_type){x->dtype, 2, {width, hidden}});
    in[INPUTS] = fit(g, "the inputs", inputs, (lehr_type){x->dtype, 3, {steps, samples, width}});
    in[BIAS] = fit(g, "the bias", o.bias, (lehr_type){x->dtype, 1, {width}});
    in[INITIAL] =
        fit(g, "the initial states", o.initial, (lehr_type){x->dtype, 3, {lehr_fixed(counts.states), samples, hidden}});
    const lehr_type type = {
        x->dtype, 4, {lehr_fixed(counts.planes), lehr_size_add(g, steps, lehr_fixed(1)), samples, hidden}};
    const lehr_value tape = lehr_emit(g, &lehr_op_recurrence, (lehr_operands){LEHR_LENGTH(in), in}, &type,
                                      &(lehr_recurrence_attributes){o.cell, o.reverse});
    return first_of(g, tape, 0, lehr_fixed(counts.states));
}
