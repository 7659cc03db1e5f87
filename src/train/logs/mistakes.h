/* The part of the report that shows where the model is wrong. */
#ifndef LEHR_TRAIN_LOGS_MISTAKES_H
#define LEHR_TRAIN_LOGS_MISTAKES_H

#include "base/text.h"
#include "train/outcomes.h"

/* A confusion matrix or plots of residuals, and the worst mistakes. The outcomes are of `data`, and are not empty. */
void lehr_append_mistakes(lehr_text *page, const lehr_outcomes *outcomes, const lehr_dataset *data);

#endif
