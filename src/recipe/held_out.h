/* Which of a plan's samples are held out: those that its record says, and for a new run a share of them. */
#ifndef LEHR_RECIPE_HELD_OUT_H
#define LEHR_RECIPE_HELD_OUT_H

#include "recipe/catalog.h"

typedef enum {
    LEHR_HOLD_OUT_BY_HASH,
    LEHR_HOLD_OUT_END,
    LEHR_HOLD_OUT_END_OF_STREAM, /* whose samples are cut from one run of tokens, and shift when that is edited */
    LEHR_HOLD_OUT_END_OF_NOISE,  /* which follows from its settings, and has no samples to know again */
} lehr_hold_out;

/* Checks the training data against the plan's record, and notes it there. It takes the held-out samples from `train`,
 * and they become `eval` if that is NULL. */
bool lehr_divide_data(lehr_run_plan *plan, lehr_dataset **train, lehr_dataset **eval, double fraction,
                      lehr_hold_out how);
/* A stand-in with the columns and classes of the plan's record, for a reader's `like`; NULL if it has none. */
const lehr_dataset *lehr_recorded_dataset(const lehr_run_plan *plan);

#endif
