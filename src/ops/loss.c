/* Losses that compare an input with a target element by element. */
#include "ops/checks.h"

/* The target in the input's dtype. PyTorch lets some of these broadcast, with a warning: [N,1] against [N] then
 * compares every pair, and trains on a wrong number. */
static lehr_value checked_target(lehr_graph *g, const char *op, lehr_value input, lehr_value target,
                                 lehr_reduction reduction) {
    const lehr_node *guess = lehr_check_float(g, op, input), *truth = lehr_node_of(g, target);
    if (!guess || !truth || !lehr_check_reduction(g, op, reduction))
        return LEHR_NO_VALUE;
    if (!lehr_shapes_agree(g, op, &guess->type, &truth->type))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "the input is %s and the target is %s; give them one shape, with lehr_reshape or "
                           "lehr_broadcast_to",
                           lehr_type_text(g, &guess->type), lehr_type_text(g, &truth->type));
    return lehr_emit_conversion(g, lehr_emit_assume(g, target, &guess->type), guess->type.dtype);
}

static lehr_value reduced(lehr_graph *g, lehr_value losses, lehr_reduction reduction) {
    if (reduction == LEHR_REDUCE_NONE)
        return losses;
    return (reduction == LEHR_REDUCE_SUM ? lehr_sum : lehr_mean)(g, losses, LEHR_ALL_AXES, false);
}

lehr_value lehr_mse_loss(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction) {
    const lehr_value error = lehr_sub(g, input, checked_target(g, "mse_loss", input, target, reduction));
    return reduced(g, lehr_mul(g, error, error), reduction);
}

lehr_value lehr_l1_loss(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction) {
    const lehr_value error = lehr_sub(g, input, checked_target(g, "l1_loss", input, target, reduction));
    return reduced(g, lehr_abs(g, error), reduction);
}

/* Binary cross-entropy */

/* What calling a sample true and calling it false cost. */
typedef struct {
    lehr_value if_true, if_false;
} costs;

static lehr_value expected_cost(lehr_graph *g, costs c, lehr_value target) {
    const lehr_value of_true = lehr_mul(g, target, c.if_true);
    return lehr_add(g, of_true, lehr_mul(g, lehr_one_minus(g, target), c.if_false));
}

/* PyTorch's limits keep the loss and its gradient finite at 0 and 1. */
static const double highest_cost = 100, least_variance = 1e-12;

static costs costs_of(lehr_graph *g, lehr_value p) {
    const lehr_value limit = lehr_full_like(g, p, highest_cost);
    const lehr_value if_true = lehr_minimum(g, lehr_neg(g, lehr_log(g, p)), limit);
    return (costs){if_true, lehr_minimum(g, lehr_neg(g, lehr_log1p(g, lehr_neg(g, p))), limit)};
}

static bool binary_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 2 && lehr_is_float(n->type.dtype) && lehr_same_type(&n->type, &n->in[0]->type) &&
           lehr_same_type(&n->type, &n->in[1]->type);
}

static lehr_value binary_decompose(lehr_graph *g, const lehr_node *n) {
    return expected_cost(g, costs_of(g, n->in[0]->out), n->in[1]->out);
}

static lehr_value binary_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_value p = n->in[0]->out;
    if (wrt == 1) {
        const costs c = costs_of(g, p);
        return lehr_mul(g, dy, lehr_sub(g, c.if_true, c.if_false));
    }
    const lehr_value variance = lehr_mul(g, p, lehr_one_minus(g, p));
    const lehr_value divisor = lehr_maximum(g, variance, lehr_full_like(g, p, least_variance));
    return lehr_div(g, lehr_mul(g, dy, lehr_sub(g, p, n->in[1]->out)), divisor);
}

static const lehr_op binary_op = {.name = "binary_cross_entropy",
                                  .kind = LEHR_OP_COMPOSITE,
                                  .verify = binary_verify,
                                  .grad = binary_grad,
                                  .decompose = binary_decompose};

static void require_probability(lehr_graph *g, lehr_value p, const char *what, const char *remedy) {
    const lehr_value from_zero = lehr_ge(g, p, lehr_full_like(g, p, 0));
    const lehr_value ok = lehr_logical_and(g, from_zero, lehr_le(g, p, lehr_full_like(g, p, 1)));
    lehr_require_for(g, binary_op.name, ok, p, what, remedy);
}

lehr_value lehr_binary_cross_entropy(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction) {
    target = checked_target(g, binary_op.name, input, target, reduction);
    require_probability(g, input, "an input is not between 0 and 1",
                        "for logits, use lehr_binary_cross_entropy_with_logits");
    require_probability(g, target, "a target is not between 0 and 1", "give each as the probability of true");
    return reduced(g, lehr_emit(g, &binary_op, LEHR_OPERANDS(input, target), lehr_type_of(g, input), NULL), reduction);
}

lehr_value lehr_binary_cross_entropy_with_logits(lehr_graph *g, lehr_value logits, lehr_value target,
                                                 lehr_reduction reduction) {
    target = checked_target(g, "binary_cross_entropy_with_logits", logits, target, reduction);
    const lehr_value if_true = lehr_softplus(g, lehr_neg(g, logits));
    return reduced(g, expected_cost(g, (costs){if_true, lehr_softplus(g, logits)}, target), reduction);
}
