/* The built-in metrics. Each gives the same value as scikit-learn's. */
#ifndef LEHR_TRAIN_METRICS_H
#define LEHR_TRAIN_METRICS_H

#include "base/arena.h"
#include "train/outcomes.h"

typedef struct {
    const char *name;
    const char *needs; /* for a message */
    bool higher_is_better;

    lehr_scorer *score;            /* for targets that are classes; or NULL */
    double (*finish)(double mean); /* of that score; or NULL */

    /* Otherwise it is measured on all outcomes, of which there is at least one. NaN if it is not defined for them. */
    double (*measure)(const lehr_outcomes *outcomes, lehr_arena *scratch);
    unsigned kinds; /* a bit for each lehr_outcome_kind that it takes */
    bool needs_probabilities;
} lehr_known_metric;

enum { LEHR_KNOWN_METRIC_COUNT = 8 };

extern const lehr_known_metric lehr_known_metrics[LEHR_KNOWN_METRIC_COUNT];

/* NULL if there is none. */
const lehr_known_metric *lehr_find_metric(const char *name);

#endif
