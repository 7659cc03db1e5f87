/* Cross-entropy, on classes or on probabilities. */
#include <inttypes.h>

#include "ops/checks.h"

static const char op[] = "cross_entropy";
enum { DEFAULT_IGNORE_INDEX = -100 };

/* Each sample's loss, with the class axis kept, and how many samples count, by their weights. */
typedef struct {
    lehr_value losses, count;
} samples;

static lehr_value weighted(lehr_graph *g, lehr_value x, lehr_value weight) {
    return lehr_has_value(weight) ? lehr_mul(g, x, weight) : x;
}

/* -((1 - smoothing) * of_target + smoothing * the weighted mean over the classes) */
static lehr_value smoothed(lehr_graph *g, lehr_value of_target, lehr_value log_p, int axis,
                           const lehr_cross_entropy_options *options) {
    const double smoothing = options->label_smoothing;
    const lehr_value loss = lehr_neg(g, lehr_emit_reduce(g, LEHR_FN_ADD, of_target, 1U << axis));
    if (smoothing == 0)
        return loss;
    const lehr_value sharp = lehr_mul(g, loss, lehr_constant(g, 1 - smoothing));
    const lehr_value uniform = lehr_emit_mean(g, weighted(g, log_p, options->weight), 1U << axis);
    return lehr_sub(g, sharp, lehr_mul(g, uniform, lehr_constant(g, smoothing)));
}

/* The class weights along `axis`, to broadcast against the logits. */
static lehr_value spread_weights(lehr_graph *g, lehr_value weight, const lehr_type *logits, int axis) {
    const lehr_type wanted = {.dtype = logits->dtype, .rank = 1, .size = {logits->size[axis]}};
    const lehr_type spread = lehr_only_axes(logits, 1U << axis), *type = lehr_type_of(g, weight);
    if (!lehr_shapes_agree(g, op, type, &wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the weight is %s; make it %s, one for each class",
                           lehr_type_text(g, type), lehr_type_text(g, &wanted));
    weight = lehr_detach(g, lehr_emit_conversion(g, weight, logits->dtype));
    return lehr_emit_reshape(g, lehr_emit_assume(g, weight, &wanted), &spread);
}

/* The options' weight is spread already. That of a class which is no target may be infinite, as 1 / its count is. */
static samples of_classes(lehr_graph *g, lehr_value log_p, int axis, lehr_value target,
                          const lehr_cross_entropy_options *options) {
    const lehr_type *type = lehr_type_of(g, log_p);
    const lehr_size classes = type->size[axis];
    const int64_t ignored = options->ignore_index ? *options->ignore_index : DEFAULT_IGNORE_INDEX;
    target = lehr_cast(g, target, LEHR_I64);
    const lehr_value is_ignored = lehr_eq(g, target, lehr_integer(g, ignored));
    lehr_require_for(
        g, op, lehr_logical_or(g, is_ignored, lehr_is_within(g, target, classes)), target, "a class is out of range",
        lehr_format(g->arena, "with %" PRId64 " classes it must be 0 to %" PRId64 ", or %" PRId64 " to be ignored",
                    lehr_peek_size(g, classes), lehr_peek_size(g, classes) - 1, ignored));

    const lehr_value counts = lehr_unsqueeze(g, lehr_logical_not(g, is_ignored), axis);
    const lehr_value is_target = lehr_emit_is_class(g, lehr_unsqueeze(g, target, axis), axis, classes);
    const lehr_value weight = options->weight;
    const lehr_value shares = lehr_has_value(weight) ? lehr_where(g, lehr_logical_and(g, counts, is_target), weight,
                                                                  lehr_full_like(g, weight, 0))
                                                     : counts;
    const lehr_value count = lehr_emit_conversion(g, lehr_sum(g, shares, LEHR_ALL_AXES, false), type->dtype);
    const lehr_value of_target = lehr_where(g, is_target, log_p, lehr_full_like(g, log_p, 0));
    const lehr_value losses =
        smoothed(g, lehr_has_value(weight) ? lehr_mul(g, of_target, shares) : of_target, log_p, axis, options);
    return (samples){lehr_where(g, counts, losses, lehr_full_like(g, losses, 0)), count};
}

static samples of_probabilities(lehr_graph *g, lehr_value log_p, int axis, lehr_value target,
                                const lehr_cross_entropy_options *options) {
    const lehr_value of_target = lehr_mul(g, target, weighted(g, log_p, options->weight));
    const lehr_value losses = smoothed(g, of_target, log_p, axis, options);
    const lehr_type *type = lehr_type_of(g, losses);
    return (samples){losses, lehr_emit_size(g, lehr_element_count(g->sizes, type), type->dtype)};
}

static bool check_options(lehr_graph *g, const lehr_cross_entropy_options *options) {
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "label_smoothing is %g; use 0 to 1", options->label_smoothing);
    return lehr_check_reduction(g, op, options->reduction);
}

lehr_value lehr_cross_entropy(lehr_graph *g, lehr_value logits, lehr_value target,
                              const lehr_cross_entropy_options *options) {
    lehr_cross_entropy_options settings = options ? *options : (lehr_cross_entropy_options){0};
    const lehr_node *scores = lehr_check_float(g, op, logits), *truth = lehr_node_of(g, target);
    if (!scores || !truth || !check_options(g, &settings))
        return LEHR_NO_VALUE;
    const int axis = scores->type.rank > 1;
    const bool is_dense = lehr_is_float(truth->type.dtype);
    const lehr_type wanted = is_dense ? scores->type : lehr_without_axes(&scores->type, 1U << axis);
    if (scores->type.rank == 0 || truth->type.dtype == LEHR_BOOL || !lehr_shapes_agree(g, op, &truth->type, &wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "the logits are %s and the target is %s; for logits [N,K,...] give integer classes [N,...] "
                           "or float probabilities [N,K,...]",
                           lehr_type_text(g, &scores->type), lehr_type_text(g, &truth->type));

    target = lehr_emit_assume(g, target, &wanted);
    const lehr_value log_p = lehr_log_softmax(g, logits, axis);
    if (lehr_has_value(settings.weight))
        settings.weight = spread_weights(g, settings.weight, &scores->type, axis);
    const samples s = (is_dense ? of_probabilities : of_classes)(g, log_p, axis, target, &settings);
    if (settings.reduction == LEHR_REDUCE_NONE)
        return lehr_emit_squeeze(g, s.losses, 1U << axis);
    const lehr_value total = lehr_sum(g, s.losses, LEHR_ALL_AXES, false);
    return settings.reduction == LEHR_REDUCE_SUM ? total : lehr_div(g, total, s.count);
}
