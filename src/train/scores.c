/* Losses and metrics, each as a sum and a weight. */
#include <lehr/lehr.h>

#include "ir/dtype.h"

static bool is_dense(lehr_graph *g, lehr_value targets) { return lehr_is_float(lehr_dtype_of(g, targets)); }

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static lehr_value is_counted(lehr_graph *g, lehr_value classes) {
    return lehr_ne(g, lehr_cast(g, classes, LEHR_I64), lehr_integer(g, LEHR_IGNORED_CLASS));
}

static lehr_value count_of_classes(lehr_graph *g, lehr_value classes) { return total(g, is_counted(g, classes)); }

lehr_score lehr_score_cross_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_cross_entropy_options options = {.reduction = LEHR_REDUCE_SUM};
    const lehr_value sum = lehr_cross_entropy(g, outputs, targets, &options);
    return (lehr_score){sum, is_dense(g, targets) ? total(g, targets) : count_of_classes(g, targets)};
}

lehr_score lehr_score_accuracy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_value classes = is_dense(g, targets) ? lehr_argmax(g, targets, 1, false) : targets;
    const lehr_value predicted = lehr_argmax(g, outputs, 1, false);
    /* The reshape refuses targets that would broadcast, such as [N, 1] against [N]. */
    const lehr_value right = total(g, lehr_eq(g, lehr_reshape(g, classes, lehr_shape_of(g, predicted)), predicted));
    return (lehr_score){right, count_of_classes(g, classes)};
}

/* Of equal outputs the later ranks higher, as in scikit-learn. */
lehr_score lehr_score_top5(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_value classes =
        is_dense(g, targets) ? lehr_argmax(g, targets, 1, false) : lehr_cast(g, targets, LEHR_I64);
    const lehr_value counts = is_counted(g, classes);
    const lehr_value own = lehr_unsqueeze(g, lehr_where(g, counts, classes, lehr_integer(g, 0)), 1);
    const lehr_value level = lehr_gather(g, outputs, 1, own);
    lehr_value others = lehr_arange(g, lehr_size_of(g, outputs, 1), LEHR_I64);
    for (int axis = 2; axis < lehr_shape_of(g, outputs).rank; axis++)
        others = lehr_unsqueeze(g, others, -1);
    const lehr_value is_below =
        lehr_where(g, lehr_le(g, others, own), lehr_le(g, outputs, level), lehr_lt(g, outputs, level));
    const lehr_value above = lehr_sum(g, lehr_logical_not(g, is_below), LEHR_INTS(1), false);
    const lehr_value hits = total(g, lehr_logical_and(g, counts, lehr_lt(g, above, lehr_integer(g, 5))));
    return (lehr_score){hits, total(g, counts)};
}

lehr_score lehr_score_elements(lehr_graph *g, lehr_value losses) {
    const lehr_shape shape = lehr_shape_of(g, losses);
    lehr_size count = lehr_fixed(1);
    for (int axis = 0; axis < shape.rank; axis++)
        count = lehr_size_mul(g, count, shape.size[axis]);
    const lehr_value sum = total(g, losses);
    return (lehr_score){sum, lehr_size_value(g, count)};
}

lehr_score lehr_score_mse(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    return lehr_score_elements(g, lehr_mse_loss(g, outputs, targets, LEHR_REDUCE_NONE));
}

lehr_score lehr_score_l1(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    return lehr_score_elements(g, lehr_l1_loss(g, outputs, targets, LEHR_REDUCE_NONE));
}

lehr_score lehr_score_bce_with_logits(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    return lehr_score_elements(g, lehr_binary_cross_entropy_with_logits(g, outputs, targets, LEHR_REDUCE_NONE));
}

lehr_value lehr_dense_targets(const lehr_train_state *state) {
    lehr_graph *g = state->graph;
    if (is_dense(g, state->targets))
        return state->targets;
    const lehr_size classes = lehr_size_of(g, state->outputs, 1);
    const lehr_value counts = is_counted(g, state->targets);
    const lehr_value in_range = lehr_where(g, counts, state->targets, lehr_integer(g, 0));
    lehr_value dense = lehr_one_hot(g, in_range, classes, lehr_dtype_of(g, state->outputs));
    dense = lehr_where(g, lehr_unsqueeze(g, counts, -1), dense, lehr_constant(g, 0));
    for (int axis = lehr_shape_of(g, dense).rank - 1; axis > 1; axis--) /* brings the classes to axis 1 */
        dense = lehr_transpose(g, dense, axis, axis - 1);
    return dense;
}
