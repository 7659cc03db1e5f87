/* matmul and linear, as contractions. Leading axes keep letters of their own, so nothing is reshaped. */
#include "ops/checks.h"

/* A contraction that is being described, one letter at a time. */
typedef struct {
    lehr_contract_attributes c;
    lehr_type type[3];
} plan;

static void add_letter(plan *p, int side, char letter, lehr_size size) {
    p->c.letters[side][p->type[side].rank] = letter;
    lehr_append_axis(&p->type[side], size);
}

static char leading_letter(int axis) { return (char)('a' + axis); }

bool lehr_check_factors(lehr_graph *g, const char *op, lehr_value a, lehr_value b, lehr_value bias) {
    const lehr_node *first = lehr_check_float(g, op, a);
    const lehr_value others[] = {b, lehr_has_value(bias) ? bias : b};
    for (int i = 0; first && i < LEHR_LENGTH(others); i++) {
        const lehr_node *other = lehr_node_of(g, others[i]);
        if (other && other->type.dtype != first->type.dtype)
            lehr_refuse(g, LEHR_ERROR_SHAPE, op, "it found %s and %s; give them one dtype with lehr_cast",
                        lehr_type_text(g, &first->type), lehr_type_text(g, &other->type));
    }
    return !lehr_stopped(g);
}

lehr_value lehr_add_bias(lehr_graph *g, const char *op, lehr_value y, int axis, lehr_value bias) {
    if (!lehr_has_value(bias) || lehr_stopped(g))
        return y;
    const lehr_type *type = lehr_type_of(g, y);
    const lehr_type wanted = {.dtype = type->dtype, .rank = 1, .size = {type->size[axis]}};
    if (!lehr_shapes_agree(g, op, lehr_type_of(g, bias), &wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the bias is %s; make it %s, one for each output",
                           lehr_type_text(g, lehr_type_of(g, bias)), lehr_type_text(g, &wanted));
    const lehr_type spread = lehr_only_axes(type, 1U << axis);
    return lehr_add(g, y, lehr_emit_reshape(g, lehr_emit_assume(g, bias, &wanted), &spread));
}

lehr_value lehr_linear(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias) {
    if (!lehr_check_factors(g, "linear", x, weight, bias))
        return LEHR_NO_VALUE;
    const lehr_type *input = lehr_type_of(g, x), *w = lehr_type_of(g, weight);
    const int last = input->rank - 1;
    if (last < 0 || w->rank != 2 || !lehr_sizes_agree(g, "linear", input->size[last], w->size[1]))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "linear",
                           "the input is %s and the weight is %s; the input's last size must be the weight's second, "
                           "so change the layer's inputs or what comes before it",
                           lehr_type_text(g, input), lehr_type_text(g, w));
    plan p = {.c.letters[1] = "nk", .type[LEHR_RESULT].dtype = input->dtype};
    for (int axis = 0; axis < last; axis++) {
        add_letter(&p, 0, leading_letter(axis), input->size[axis]);
        add_letter(&p, LEHR_RESULT, leading_letter(axis), input->size[axis]);
    }
    add_letter(&p, 0, 'k', w->size[1]);
    add_letter(&p, LEHR_RESULT, 'n', w->size[0]);
    const lehr_value y = lehr_emit(g, &lehr_op_contract, LEHR_OPERANDS(lehr_emit_assume(g, x, &p.type[0]), weight),
                                   &p.type[LEHR_RESULT], &p.c);
    return lehr_add_bias(g, "linear", y, last, bias);
}

static lehr_type batch_of(const lehr_type *type) {
    return lehr_without_axes(type, ~lehr_every_axis(type->rank > 2 ? type->rank - 2 : 0));
}

/* Gives an operand the letters of the batch axes that it really has, so that broadcasting repeats nothing. */
static lehr_value add_batch_letters(lehr_graph *g, plan *p, int side, lehr_value x, const lehr_type *batch) {
    const lehr_type own = batch_of(lehr_type_of(g, x));
    lehr_axes dropped = 0;
    for (int axis = 0; axis < own.rank; axis++) {
        const int of_batch = batch->rank - own.rank + axis;
        if (lehr_is_repeated(g, own.size[axis], batch->size[of_batch]))
            dropped |= 1U << axis;
        else
            add_letter(p, side, leading_letter(of_batch), batch->size[of_batch]);
    }
    const lehr_type kept = lehr_only_axes(lehr_type_of(g, x), ~dropped);
    return lehr_emit_squeeze(g, lehr_emit_assume(g, x, &kept), dropped);
}

lehr_value lehr_matmul(lehr_graph *g, lehr_value a, lehr_value b) {
    if (!lehr_check_factors(g, "matmul", a, b, LEHR_NO_VALUE))
        return LEHR_NO_VALUE;
    const lehr_type *left = lehr_type_of(g, a), *right = lehr_type_of(g, b);
    const lehr_size inner = right->size[right->rank > 1 ? right->rank - 2 : 0];
    if (left->rank == 0 || right->rank == 0 || !lehr_sizes_agree(g, "matmul", left->size[left->rank - 1], inner))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "matmul",
                           "the inner sizes of %s and %s differ; [...,M,K] takes [...,K,N], so transpose or resize one",
                           lehr_type_text(g, left), lehr_type_text(g, right));
    lehr_type batch = batch_of(left);
    const lehr_type right_batch = batch_of(right);
    if (!lehr_broadcast_shapes(g, "matmul", &batch, &right_batch))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "matmul",
                           "the leading sizes of %s and %s do not broadcast; make them equal, or fix one at 1",
                           lehr_type_text(g, left), lehr_type_text(g, right));

    plan p = {.type[LEHR_RESULT].dtype = left->dtype};
    for (int axis = 0; axis < batch.rank; axis++)
        add_letter(&p, LEHR_RESULT, leading_letter(axis), batch.size[axis]);
    a = add_batch_letters(g, &p, 0, a, &batch);
    b = add_batch_letters(g, &p, 1, b, &batch);
    if (left->rank > 1) {
        add_letter(&p, 0, 'm', left->size[left->rank - 2]);
        add_letter(&p, LEHR_RESULT, 'm', left->size[left->rank - 2]);
    }
    add_letter(&p, 0, 'k', inner);
    add_letter(&p, 1, 'k', inner);
    if (right->rank > 1) {
        add_letter(&p, 1, 'n', right->size[right->rank - 1]);
        add_letter(&p, LEHR_RESULT, 'n', right->size[right->rank - 1]);
    }
    a = lehr_emit_assume(g, a, &p.type[0]);
    b = lehr_emit_assume(g, b, &p.type[1]);
    return lehr_emit(g, &lehr_op_contract, LEHR_OPERANDS(a, b), &p.type[LEHR_RESULT], &p.c);
}
