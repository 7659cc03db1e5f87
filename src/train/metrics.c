#include "train/metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Classes and flags. F1 and AUROC score each class against the rest, and take the macro average. With two classes they
 * score only the second. */

static int64_t first_judged(const lehr_outcomes *o) { return o->kind == LEHR_CLASS_OUTCOMES && o->outputs == 2; }

static bool is_set(const lehr_outcomes *o, int64_t row, int64_t flag) {
    return lehr_outcome_values(o, row)[o->outputs + flag] >= 0.5;
}

static bool is_raised(const lehr_outcomes *o, int64_t row, int64_t flag) {
    return lehr_outcome_values(o, row)[flag] > 0;
}

/* The share of the samples whose flags are all right. */
static double accuracy_of_flags(const lehr_outcomes *o, lehr_arena *scratch) {
    (void)scratch;
    int64_t right = 0;
    for (int64_t row = 0; row < o->count; row++) {
        int64_t flag = 0;
        while (flag < o->outputs && is_set(o, row, flag) == is_raised(o, row, flag))
            flag++;
        right += flag == o->outputs;
    }
    return (double)right / (double)o->count;
}

/* A class that is neither a label nor predicted is left out. */
static double f1(const lehr_outcomes *o, lehr_arena *scratch) {
    int64_t *hits = LEHR_NEW(scratch, int64_t, o->outputs), *mentions = LEHR_NEW(scratch, int64_t, o->outputs);
    if (!hits || !mentions)
        return NAN;
    for (int64_t row = 0; o->kind == LEHR_CLASS_OUTCOMES && row < o->count; row++) {
        const lehr_class_outcome *c = lehr_class_outcome_at(o, row);
        hits[(int64_t)c->label] += c->label == c->predicted;
        mentions[(int64_t)c->label]++;
        mentions[(int64_t)c->predicted]++;
    }
    for (int64_t row = 0; o->kind == LEHR_FLAG_OUTCOMES && row < o->count; row++) {
        for (int64_t flag = 0; flag < o->outputs; flag++) {
            hits[flag] += is_set(o, row, flag) && is_raised(o, row, flag);
            mentions[flag] += is_set(o, row, flag) + is_raised(o, row, flag);
        }
    }
    double sum = 0, judged = 0;
    for (int64_t i = first_judged(o); i < o->outputs; i++) {
        sum += mentions[i] > 0 ? 2 * (double)hits[i] / (double)mentions[i] : 0;
        judged += mentions[i] > 0 || o->kind == LEHR_FLAG_OUTCOMES;
    }
    return judged > 0 ? sum / judged : 0;
}

typedef struct {
    double score;
    bool is_positive;
} ranked;

static int by_score(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    return (a->score > b->score) - (a->score < b->score);
}

/* The share of the pairs of a positive and a negative sample that are in the right order, where a tie counts half. */
static double area_under_curve(ranked *samples, int64_t count) {
    qsort(samples, (size_t)count, sizeof *samples, by_score);
    double positives = 0, negatives = 0, ordered = 0;
    for (int64_t start = 0, end = 0; start < count; start = end) {
        double tied_positives = 0;
        for (; end < count && samples[end].score == samples[start].score; end++)
            tied_positives += samples[end].is_positive;
        const double tied_negatives = (double)(end - start) - tied_positives;
        ordered += tied_positives * (negatives + tied_negatives / 2);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    return positives > 0 && negatives > 0 ? ordered / (positives * negatives) : NAN;
}

/* A class that all samples have, or none, is left out. */
static double auroc(const lehr_outcomes *o, lehr_arena *scratch) {
    ranked *samples = LEHR_NEW(scratch, ranked, o->count);
    double sum = 0, judged = 0;
    for (int64_t i = first_judged(o); samples && i < o->outputs; i++) {
        for (int64_t row = 0; row < o->count; row++) {
            const lehr_class_outcome *c = lehr_class_outcome_at(o, row);
            samples[row] = o->kind == LEHR_CLASS_OUTCOMES ? (ranked){c->probabilities[i], c->label == (double)i}
                                                          : (ranked){lehr_outcome_values(o, row)[i], is_set(o, row, i)};
            if (isnan(samples[row].score))
                return NAN;
        }
        const double area = area_under_curve(samples, o->count);
        sum += isnan(area) ? 0 : area;
        judged += !isnan(area);
    }
    return judged > 0 ? sum / judged : NAN;
}

/* Regression. Each output is scored on its own, and the result is the unweighted mean. */

/* Means over the samples. */
typedef struct {
    double absolute_error, squared_error, variance;
} errors;

static errors errors_of(const lehr_outcomes *o, int64_t output) {
    const double count = (double)o->count, origin = lehr_outcome_values(o, 0)[o->outputs + output];
    double shift = 0;
    for (int64_t row = 0; row < o->count; row++)
        shift += (lehr_outcome_values(o, row)[o->outputs + output] - origin) / count;
    errors e = {0};
    for (int64_t row = 0; row < o->count; row++) {
        const double *values = lehr_outcome_values(o, row), target = values[o->outputs + output];
        const double error = values[output] - target, deviation = target - origin - shift;
        e.absolute_error += fabs(error) / count;
        e.squared_error += error * error / count;
        e.variance += deviation * deviation / count;
    }
    return e;
}

static double mean_over_outputs(const lehr_outcomes *o, double (*judge)(errors)) {
    double sum = 0;
    for (int64_t output = 0; output < o->outputs; output++)
        sum += judge(errors_of(o, output));
    return sum / (double)o->outputs;
}

static double absolute_error(errors e) { return e.absolute_error; }
static double root_of_squared_error(errors e) { return sqrt(e.squared_error); }
static double explained_share(errors e) {
    return e.variance > 0 ? 1 - e.squared_error / e.variance : e.squared_error == 0;
}

static double mae(const lehr_outcomes *o, lehr_arena *scratch) {
    (void)scratch;
    return mean_over_outputs(o, absolute_error);
}

static double rmse(const lehr_outcomes *o, lehr_arena *scratch) {
    (void)scratch;
    return mean_over_outputs(o, root_of_squared_error);
}

static double r2(const lehr_outcomes *o, lehr_arena *scratch) {
    (void)scratch;
    return o->count < 2 ? NAN : mean_over_outputs(o, explained_share);
}

/* Summed in f64: the exponential would magnify the rounding of an f32 sum, which depends on the number of ranks. */
static lehr_score log_perplexity(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_cross_entropy_options options = {.reduction = LEHR_REDUCE_NONE};
    const lehr_value losses = lehr_cast(g, lehr_cross_entropy(g, outputs, targets, &options), LEHR_F64);
    return (lehr_score){lehr_sum(g, losses, LEHR_ALL_AXES, false),
                        lehr_score_cross_entropy(g, outputs, targets).weight};
}

/* The table. */

enum { CLASSES = 1U << LEHR_CLASS_OUTCOMES, FLAGS = 1U << LEHR_FLAG_OUTCOMES, NUMBERS = 1U << LEHR_NUMBER_OUTCOMES };

#define NEEDS_CLASSES "targets that are classes"
#define NEEDS_LABELS "one class for each sample, or the targets of bce_with_logits"
#define NEEDS_NUMBERS "targets that are numbers in the outputs' shape"

const lehr_known_metric lehr_known_metrics[] = {
    {"accuracy", NEEDS_LABELS, true, lehr_score_accuracy, .measure = accuracy_of_flags, .kinds = FLAGS},
    {"top5", NEEDS_CLASSES, true, lehr_score_top5},
    {"f1", NEEDS_LABELS, true, .measure = f1, .kinds = CLASSES | FLAGS},
    {"auroc", NEEDS_LABELS, true, .measure = auroc, .kinds = CLASSES | FLAGS, .needs_probabilities = true},
    {"perplexity", NEEDS_CLASSES, false, log_perplexity, exp},
    {"mae", NEEDS_NUMBERS, false, .measure = mae, .kinds = NUMBERS},
    {"rmse", NEEDS_NUMBERS, false, .measure = rmse, .kinds = NUMBERS},
    {"r2", NEEDS_NUMBERS, true, .measure = r2, .kinds = NUMBERS},
};

const lehr_known_metric *lehr_find_metric(const char *name) {
    for (int i = 0; i < LEHR_KNOWN_METRIC_COUNT; i++)
        if (strcmp(lehr_known_metrics[i].name, name) == 0)
            return &lehr_known_metrics[i];
    return NULL;
}
