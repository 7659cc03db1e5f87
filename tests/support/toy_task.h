/* A task that is small enough to follow by hand. */
#ifndef LEHR_TESTS_TOY_TASK_H
#define LEHR_TESTS_TOY_TASK_H

#include <lehr/train.h>

enum { TOY_SAMPLES = 5, TOY_CLASSES = 3 };

/* One epoch of 5 samples in batches of 2, evaluated on the same with "accuracy". Sample i is (i), of class 0 if i is 0
 * and else of class 1. The model is a Linear that starts with the outputs (1, 0, 0) for all. */
lehr_trainer_options toy_task(lehr_context *context, double lr);

#endif
