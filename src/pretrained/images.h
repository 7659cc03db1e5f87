/* How a model's images are prepared, as the files beside its weights state it. */
#ifndef LEHR_PRETRAINED_IMAGES_H
#define LEHR_PRETRAINED_IMAGES_H

#include "pretrained/pretrained.h"

#define LEHR_PREPROCESSING_FILE "preprocessing.json"   /* of a run */
#define LEHR_PROCESSOR_FILE "preprocessor_config.json" /* Transformers' */

/* By lehr_interpolation, and by floors_center. */
extern const char *const lehr_interpolation_names[LEHR_LANCZOS + 1], *const lehr_center_crop_names[2];

/* The parts that the caller takes from the model. The others are not read, so they cannot be refused. */
typedef struct {
    bool size, interpolation, normalization;
} lehr_image_parts;

lehr_image_options lehr_read_image_parts(lehr_context *context, const lehr_pretrained *pretrained,
                                         lehr_image_parts wanted);

/* The text of preprocessing.json, in the context's arena; NULL on failure. */
const char *lehr_run_images_text(lehr_context *context, const lehr_image_options *options, const lehr_names *classes);
/* Reads that file, and adds its classes. */
bool lehr_read_run_images(lehr_context *context, const char *path, lehr_image_options *options, lehr_names *classes);

#endif
