/* The operands of custom_gradient are the seed, and then each input with its formula. The seed and the formulas are
 * behind a detach, so that lehr_has_grad sees no way through them. */
#include <lehr/custom.h>

#include "ops/checks.h"

static bool custom_gradient_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    if (n->in_count % 2 == 0 || !lehr_same_type(&n->type, &n->in[0]->type))
        return false;
    for (int i = 0; i < n->in_count; i += 2)
        if (n->in[i]->op != &lehr_op_detach || (i > 0 && !lehr_same_type(&n->in[i]->type, &n->in[i - 1]->type)))
            return false;
    return true;
}

/* Computes `formula` again, with `replacement` for `seed`. What does not depend on the seed is shared. */
static lehr_value substitute(lehr_graph *g, const lehr_node *formula, const lehr_node *seed, lehr_value replacement) {
    if (formula->id < seed->id)
        return formula->out;
    const lehr_node **image = LEHR_NEW(g->arena, const lehr_node *, formula->id + 1 - seed->id);
    image[0] = lehr_node_of(g, replacement);
    for (int id = seed->id + 1; id <= formula->id; id++) {
        const lehr_node *original = g->nodes.at[id];
        lehr_node copy = *original;
        copy.in = LEHR_NEW(g->arena, const lehr_node *, copy.in_count);
        bool differs = false;
        for (int i = 0; i < copy.in_count; i++) {
            const lehr_node *operand = original->in[i];
            copy.in[i] = operand->id < seed->id ? operand : image[operand->id - seed->id];
            differs = differs || copy.in[i] != operand;
        }
        image[id - seed->id] = differs ? lehr_node_of(g, lehr_emit_copy(g, &copy)) : original;
    }
    return image[formula->id - seed->id]->out;
}

static lehr_value custom_gradient_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    return wrt % 2 == 1 ? substitute(g, n->in[wrt + 1]->in[0], n->in[0]->in[0], dy) : LEHR_NO_VALUE;
}

static lehr_value custom_gradient_decompose(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in[0]->out;
}

static const lehr_op custom_gradient_op = {.name = "custom_gradient",
                                           .kind = LEHR_OP_COMPOSITE,
                                           .verify = custom_gradient_verify,
                                           .grad = custom_gradient_grad,
                                           .simplify = custom_gradient_decompose,
                                           .decompose = custom_gradient_decompose};

lehr_value lehr_custom_gradient(lehr_graph *g, lehr_value seed, const lehr_value *inputs, const lehr_value *gradients,
                                int count) {
    const char *op = custom_gradient_op.name;
    if (count < 0 || (count > 0 && (!inputs || !gradients)))
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                           "the count is %d, or a list is NULL; pass a formula for each input", count);
    const lehr_node *result = lehr_check_float(g, op, seed);
    lehr_value *operands = result ? LEHR_NEW(g->arena, lehr_value, 1 + 2 * count) : NULL;
    if (!operands)
        return LEHR_NO_VALUE;
    operands[0] = lehr_detach(g, seed);
    for (int i = 0; i < count; i++) {
        const lehr_node *input = lehr_check_float(g, op, inputs[i]), *gradient = lehr_check_float(g, op, gradients[i]);
        if (!input || !gradient)
            return LEHR_NO_VALUE;
        if (input->type.dtype != gradient->type.dtype || !lehr_shapes_agree(g, op, &gradient->type, &input->type))
            return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the gradient of %s is %s; give it the input's type",
                               lehr_type_text(g, &input->type), lehr_type_text(g, &gradient->type));
        operands[1 + 2 * i] = inputs[i];
        operands[2 + 2 * i] = lehr_detach(g, lehr_emit_assume(g, gradients[i], &input->type));
    }
    return lehr_emit(g, &custom_gradient_op, (lehr_operands){1 + 2 * count, operands}, &result->type, NULL);
}
