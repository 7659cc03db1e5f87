/* The image preprocessing that a run stores, so that lehr predict does not need the training images. */
#ifndef LEHR_RECIPE_PREPROCESSING_H
#define LEHR_RECIPE_PREPROCESSING_H

#include "pretrained/images.h"
#include "recipe/catalog.h"

/* The plan's image options and class names as JSON; NULL, and no error, if its data are no images. */
const char *lehr_preprocessing_text(const lehr_run_plan *plan);
/* Reads the image options and class names into the plan. */
bool lehr_read_preprocessing(lehr_run_plan *plan, const char *path);

#endif
