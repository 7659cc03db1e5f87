#include "train/outcomes.h"

#include <math.h>
#include <stdlib.h>

#include <lehr/dist.h>

#include "base/integers.h"
#include "data/support.h"
#include "ir/dtype.h"
#include "runtime/context.h"
#include "train/metrics.h"
#include "train/trainer.h"

enum {
    MAX_REPORTED_CLASSES = 1 << 16,
    MAX_REPORTED_NUMBERS = 16,
    CLASS_FIELDS = sizeof(lehr_class_outcome) / sizeof(double)
};

/* Recording. */

/* NULL for one that has a score of its own. */
static const lehr_known_metric *known_metric(const lehr_trainer *t, int i) {
    return t->options.metrics[i].score ? NULL : lehr_find_metric(t->options.metrics[i].name);
}

static bool has_class_targets(const lehr_trainer *t) {
    return !lehr_is_float(lehr_dtype_of(t->state.graph, t->state.targets)) ||
           t->options.loss == lehr_score_cross_entropy;
}

static bool is_measured(const lehr_trainer *t, const lehr_known_metric *metric) {
    return metric && metric->measure && metric->kinds >> t->outcomes.kind & 1U &&
           !(metric->score && t->outcomes.kind == LEHR_CLASS_OUTCOMES);
}

/* With a loss of the user's own, the metrics tell whether the targets are flags. */
static bool has_flag_targets(const lehr_trainer *t) {
    lehr_scorer *loss = t->options.loss;
    for (int i = 0; i < t->options.metric_count && loss != lehr_score_mse && loss != lehr_score_l1; i++)
        if (known_metric(t, i) && known_metric(t, i)->kinds >> LEHR_FLAG_OUTCOMES & 1U)
            return true;
    return loss == lehr_score_bce_with_logits;
}

static lehr_outcome_kind kind_of_batch(const lehr_trainer *t, int64_t *outputs) {
    lehr_graph *g = t->state.graph;
    const lehr_shape shape = lehr_shape_of(g, t->state.outputs), targets = lehr_shape_of(g, t->state.targets);
    bool is_alike = shape.rank == targets.rank && shape.rank > 0;
    *outputs = 1;
    for (int axis = 1; axis < shape.rank; axis++) {
        *outputs *= lehr_size_now(g, shape.size[axis]);
        is_alike = is_alike && lehr_size_now(g, shape.size[axis]) == lehr_size_now(g, targets.size[axis]);
    }
    if (t->options.per_token || *outputs == 0)
        return LEHR_NO_OUTCOMES;
    if (has_class_targets(t))
        return shape.rank == 2 && (targets.rank == 1 || t->options.loss == lehr_score_cross_entropy)
                   ? LEHR_CLASS_OUTCOMES
                   : LEHR_NO_OUTCOMES;
    return !is_alike ? LEHR_NO_OUTCOMES : has_flag_targets(t) ? LEHR_FLAG_OUTCOMES : LEHR_NUMBER_OUTCOMES;
}

/* Whether any metric is measured on the outcomes. */
static bool record_scores(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    bool measures = false;
    for (int i = 0; i < t->options.metric_count; i++) {
        const lehr_metric *metric = &t->options.metrics[i];
        const lehr_known_metric *known = known_metric(t, i);
        if (is_measured(t, known)) {
            measures = true;
            t->outcomes.keeps_probabilities |= known->needs_probabilities;
        } else if (!known || (known->score && has_class_targets(t))) {
            lehr_output_score(t, metric->name,
                              (known ? known->score : metric->score)(s->graph, s->outputs, s->targets));
        } else {
            lehr_fail(s->context, LEHR_ERROR_ARGUMENT, "the metric %s needs %s; leave it out, or change the loss",
                      known->name, known->needs);
        }
    }
    return measures;
}

static void record_outputs(lehr_trainer *t) {
    lehr_outcomes *o = &t->outcomes;
    lehr_train_state *s = &t->state;
    lehr_tensor **tensors[] = {&o->batch_outputs, &o->batch_targets, &o->own, &o->gathered, &o->widths};
    for (int i = 0; i < LEHR_LENGTH(tensors); i++)
        if (!*tensors[i])
            *tensors[i] = lehr_tensor_create(s->context, LEHR_F64, LEHR_INTS(lehr_rank_count(s->context)));
    const bool are_dense = o->kind == LEHR_CLASS_OUTCOMES && lehr_is_float(lehr_dtype_of(s->graph, s->targets));
    const lehr_value targets = are_dense ? lehr_argmax(s->graph, s->targets, 1, false) : s->targets;
    lehr_output(s->graph, o->batch_outputs, lehr_cast(s->graph, s->outputs, LEHR_F32));
    lehr_output(s->graph, o->batch_targets, lehr_cast(s->graph, targets, LEHR_F32));
}

bool lehr_record_metrics(lehr_trainer *t) {
    lehr_outcomes *o = &t->outcomes;
    int64_t outputs;
    o->kind = kind_of_batch(t, &outputs);
    const bool is_small = outputs <= (o->kind == LEHR_CLASS_OUTCOMES ? MAX_REPORTED_CLASSES : MAX_REPORTED_NUMBERS) &&
                          (outputs == 1 || lehr_is_fixed(lehr_size_of(t->state.graph, t->state.outputs, -1))) &&
                          lehr_shape_of(t->state.graph, t->state.outputs).rank <= 2;
    if (!record_scores(t) && !(o->is_reported && is_small))
        o->kind = LEHR_NO_OUTCOMES;
    o->varies |= o->room > 0 && outputs != o->outputs;
    o->outputs = outputs;
    if (o->kind != LEHR_NO_OUTCOMES && !lehr_failed(t->state.context))
        record_outputs(t);
    return !lehr_failed(t->state.context);
}

/* Collecting. */

void lehr_start_outcomes(lehr_trainer *t) {
    lehr_outcomes *o = &t->outcomes;
    o->count = o->own_count = o->room = 0;
    o->varies = false;
}

/* All ranks make the same room, so that each sends as many bytes. */
static bool make_room(lehr_trainer *t) {
    lehr_outcomes *o = &t->outcomes;
    lehr_context *context = t->state.context;
    const int ranks = lehr_rank_count(context);
    o->width =
        1 + (o->kind == LEHR_CLASS_OUTCOMES ? CLASS_FIELDS + o->keeps_probabilities * o->outputs : 2 * o->outputs);
    o->room = t->eval.epoch_size / ranks + lehr_ceil_div(t->eval.epoch_size, t->eval.batch_size);
    return lehr_check(context, lehr_tensor_resize(o->own, LEHR_INTS(o->room, o->width))) &&
           (ranks == 1 || lehr_check(context, lehr_tensor_resize(o->gathered, LEHR_INTS(ranks * o->room, o->width))));
}

static void note_classes(const lehr_outcomes *o, const float *logits, int64_t label, lehr_class_outcome *outcome) {
    int64_t best = 0;
    for (int64_t i = 1; i < o->outputs; i++)
        best = logits[i] > logits[best] ? i : best;
    double total = 0;
    for (int64_t i = 0; i < o->outputs; i++)
        total += exp((double)logits[i] - logits[best]);
    *outcome =
        (lehr_class_outcome){(double)label, (double)best, exp((double)logits[label] - logits[best]) / total, 1 / total};
    for (int64_t i = 0; o->keeps_probabilities && i < o->outputs; i++)
        outcome->probabilities[i] = exp((double)logits[i] - logits[best]) / total;
}

static void note_numbers(const lehr_trainer *t, const float *from, double *to) {
    const lehr_normalization n = t->eval.data->target_normalization;
    for (int64_t i = 0; i < t->outcomes.outputs; i++)
        to[i] = n.count > 0 ? from[i] * n.std[i % n.count] + n.mean[i % n.count] : from[i];
}

bool lehr_collect_outcomes(lehr_trainer *t, int64_t first) {
    lehr_outcomes *o = &t->outcomes;
    if (o->kind == LEHR_NO_OUTCOMES || o->varies || (o->room == 0 && !make_room(t)))
        return !lehr_failed(t->state.context);
    const float *outputs = lehr_tensor_data(o->batch_outputs), *targets = lehr_tensor_data(o->batch_targets);
    const bool has_classes = o->kind == LEHR_CLASS_OUTCOMES;
    if (lehr_tensor_count(o->batch_outputs) != t->state.batch_size * o->outputs ||
        lehr_tensor_count(o->batch_targets) != t->state.batch_size * (has_classes ? 1 : o->outputs))
        o->varies = true;
    for (int64_t i = 0; i < t->state.batch_size && !o->varies && !lehr_failed(t->state.context); i++) {
        if (has_classes && !(targets[i] >= 0 && targets[i] < (float)o->outputs)) /* such as LEHR_IGNORED_CLASS */
            continue;
        double *row = (double *)lehr_tensor_data(o->own) + o->own_count++ * o->width;
        *row++ = (double)(first + i);
        if (has_classes) {
            note_classes(o, outputs + i * o->outputs, (int64_t)targets[i], (lehr_class_outcome *)row);
        } else {
            note_numbers(t, outputs + i * o->outputs, row);
            note_numbers(t, targets + i * o->outputs, row + o->outputs);
        }
    }
    return !lehr_failed(t->state.context);
}

/* Gathering. */

static int by_index(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A row that is not used has an infinite index, and so comes last. */
static bool gather(lehr_trainer *t) {
    lehr_outcomes *o = &t->outcomes;
    lehr_context *context = t->state.context;
    const int ranks = lehr_rank_count(context);
    double *own = lehr_tensor_data(o->own), *widths = lehr_tensor_data(o->widths);
    const double width = o->varies ? 0 : (double)o->width;
    if (!lehr_sync_ranks(t))
        return false;
    if (!lehr_check(context, lehr_gather_bytes(context, &width, widths, sizeof width)))
        return lehr_stop_syncing_if_out_of_memory(t);
    for (int rank = 0; rank < ranks; rank++)
        o->varies |= widths[rank] != (double)o->width;
    if (o->varies)
        return true;
    for (int64_t row = o->own_count; row < o->room; row++)
        own[row * o->width] = INFINITY;
    o->rows = lehr_tensor_data(o->gathered);
    if (!lehr_check(context, lehr_gather_bytes(context, own, o->rows, o->room * o->width * (int64_t)sizeof *own)))
        return lehr_stop_syncing_if_out_of_memory(t);
    qsort(o->rows, (size_t)(ranks * o->room), (size_t)o->width * sizeof *own, by_index);
    while (o->count < ranks * o->room && isfinite(o->rows[o->count * o->width]))
        o->count++;
    return true;
}

bool lehr_finish_outcomes(lehr_trainer *t) {
    lehr_outcomes *o = &t->outcomes;
    lehr_context *context = t->state.context;
    if (o->kind == LEHR_NO_OUTCOMES)
        return true;
    if (lehr_rank_count(context) == 1) {
        o->rows = lehr_tensor_data(o->own);
        o->count = o->varies ? 0 : o->own_count;
    } else if (!gather(t)) {
        return false;
    }
    lehr_arena scratch = {.error = &context->error};
    for (int i = 0; i < t->options.metric_count; i++) {
        const lehr_known_metric *known = known_metric(t, i);
        if (is_measured(t, known) && o->varies)
            lehr_fail(context, LEHR_ERROR_SHAPE,
                      "the metric %s needs as many outputs for each sample as for the first; leave it out",
                      known->name);
        else if (is_measured(t, known) && lehr_rank(context) == 0)
            lehr_tally_value(t, known->name, o->count > 0 ? known->measure(o, &scratch) : NAN);
    }
    lehr_arena_release(&scratch);
    o->count = t->state.is_sanity_check ? 0 : o->count;
    return !lehr_failed(context);
}
