/* The history of each logged value, in bounded memory. */
#ifndef LEHR_TRAIN_LOGS_CURVES_H
#define LEHR_TRAIN_LOGS_CURVES_H

#include "base/arena.h"

enum { LEHR_MAX_BINS = 400 };

/* A bin of consecutive values. */
typedef struct {
    double step_sum, sum, low, high;
    int64_t count;
} lehr_curve_bin;

typedef struct {
    int64_t step;
    double value;
} lehr_point;

/* Only `last` takes values that are not finite. */
typedef struct {
    const char *name;
    lehr_point last, lowest, highest;
    int64_t values_per_bin; /* doubles whenever the bins run out */
    int bin_count;
    lehr_curve_bin bins[LEHR_MAX_BINS];
} lehr_curve;

/* In the order in which their names first came. */
typedef LEHR_LIST(lehr_curve *) lehr_curves;

/* NULL if there is none. */
lehr_curve *lehr_find_curve(const lehr_curves *curves, const char *name);
bool lehr_extend_curve(lehr_arena *arena, lehr_curves *curves, const char *name, lehr_point point);

#endif
