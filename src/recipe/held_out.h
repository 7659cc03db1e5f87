/* Chooses a plan's held-out samples: those that its record lists, or for a new run a fraction of the data. */
#ifndef LEHR_RECIPE_HELD_OUT_H
#define LEHR_RECIPE_HELD_OUT_H

#include "recipe/catalog.h"

typedef enum {
    LEHR_HOLD_OUT_BY_HASH,
    LEHR_HOLD_OUT_END,
    LEHR_HOLD_OUT_END_OF_STREAM, /* the samples are cut from one token stream, and shift if that is edited */
    LEHR_HOLD_OUT_END_OF_NOISE,  /* synthetic data, which follows from its settings and needs no sample hashes */
} lehr_hold_out;

/* Checks the training data against the plan's record, and notes it there. It takes the held-out samples from `train`,
 * and they become `eval` if that is NULL. */
bool lehr_divide_data(lehr_run_plan *plan, lehr_dataset **train, lehr_dataset **eval, double fraction,
                      lehr_hold_out how);
/* A placeholder dataset with the columns and classes of the plan's record, for a reader's `like`; NULL if it has
 * none. */
const lehr_dataset *lehr_recorded_dataset(const lehr_run_plan *plan);

#endif
