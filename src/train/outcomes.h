/* An evaluation's result for each sample, for the report and for metrics that are not a mean over samples. The results
 * of all ranks are gathered and sorted into the dataset's order, so they do not depend on the number of ranks. */
#ifndef LEHR_TRAIN_OUTCOMES_H
#define LEHR_TRAIN_OUTCOMES_H

#include <lehr/train.h>

/* Flags are multi-label targets: each is 0 or 1 and is scored on its own, as by bce_with_logits. */
typedef enum { LEHR_NO_OUTCOMES, LEHR_CLASS_OUTCOMES, LEHR_FLAG_OUTCOMES, LEHR_NUMBER_OUTCOMES } lehr_outcome_kind;

typedef struct {
    double label, predicted, label_probability, predicted_probability;
    double probabilities[]; /* of all classes, if they are kept */
} lehr_class_outcome;

typedef struct {
    lehr_outcome_kind kind;
    bool keeps_probabilities;
    int64_t outputs; /* of a sample: its classes, flags or numbers */
    int64_t count;   /* of samples; 0 until an evaluation has ended */

    /* A row is a sample's index, and then its lehr_class_outcome, or else its outputs and its targets. The outputs of
     * flags are logits, and numbers are in the data's own units. */
    int64_t width;
    double *rows;

    /* While they are collected. */
    bool is_reported, varies; /* the report wants them; the number of outputs has changed between batches */
    int64_t own_count, room;
    lehr_tensor *batch_outputs, *batch_targets, *own, *gathered, *widths;
} lehr_outcomes;

static inline const double *lehr_outcome_values(const lehr_outcomes *o, int64_t row) {
    return o->rows + row * o->width + 1;
}
static inline int64_t lehr_outcome_index(const lehr_outcomes *o, int64_t row) {
    return (int64_t)o->rows[row * o->width];
}
static inline const lehr_class_outcome *lehr_class_outcome_at(const lehr_outcomes *o, int64_t row) {
    return (const lehr_class_outcome *)lehr_outcome_values(o, row);
}

/* Once the outputs are recorded: records the metrics that are scores, and what the others need. */
bool lehr_record_metrics(lehr_trainer *t);
/* Forgets the latest evaluation. */
void lehr_start_outcomes(lehr_trainer *t);
/* After a microbatch has run, whose first sample is `first`. */
bool lehr_collect_outcomes(lehr_trainer *t, int64_t first);
/* Gathers all ranks' outcomes, and tallies the metrics that are measured on them. Collective. */
bool lehr_finish_outcomes(lehr_trainer *t);

#endif
