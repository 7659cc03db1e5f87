/* The loss and the metric of classification. */
#include <lehr/lehr.h>

enum { IGNORED_CLASS = -100 };

static bool is_dense(lehr_graph *g, lehr_value targets) {
    const lehr_dtype dtype = lehr_dtype_of(g, targets);
    return dtype == LEHR_F32 || dtype == LEHR_F64;
}

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static lehr_value count_of_classes(lehr_graph *g, lehr_value targets) {
    return total(g, lehr_ne(g, lehr_cast(g, targets, LEHR_I64), lehr_integer(g, IGNORED_CLASS)));
}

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

lehr_value lehr_dense_targets(const lehr_train_state *state) {
    lehr_graph *g = state->graph;
    if (is_dense(g, state->targets))
        return state->targets;
    const lehr_size classes = lehr_size_of(g, state->outputs, 1);
    lehr_value dense = lehr_one_hot(g, state->targets, classes, lehr_dtype_of(g, state->outputs));
    for (int axis = lehr_shape_of(g, dense).rank - 1; axis > 1; axis--) /* brings the classes to axis 1 */
        dense = lehr_transpose(g, dense, axis, axis - 1);
    return dense;
}
