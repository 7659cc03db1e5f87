/* The readers of release 0.1. Its stored runs have no record of their samples, columns and labels, so these reproduce
 * the ones that such a run was trained on. */
#ifndef LEHR_DATA_RELEASE_0_1_H
#define LEHR_DATA_RELEASE_0_1_H

#include <lehr/image.h>

#include "data/image/layout.h"

/* Compared with today's reader, it treats fewer columns as indices and fewer labels as missing, and makes a class of
 * each spelling of a name and of each negative number. It rounds numbers to f32 before lehr_normalize scales them. */
lehr_dataset *lehr_csv_dataset_0_1(lehr_context *context, const char *path, const lehr_dataset *like,
                                   const lehr_csv_options *options);
/* It rounds likewise, and never shifts a language model's targets. */
lehr_dataset *lehr_array_dataset_0_1(lehr_context *context, const char *path, const lehr_array_options *options);
/* It accepts a binary file as text. */
lehr_dataset *lehr_text_dataset_0_1(lehr_context *context, const char *path, const lehr_text_options *options);
/* Only files that are named as JPEG or PNG are samples, and every subfolder is a class. */
lehr_dataset *lehr_image_folder_0_1(lehr_context *context, const char *path, const lehr_dataset *like,
                                    const lehr_image_options *options);
/* It knows "train", and beside it "val", "valid", "validation" and "test", in that spelling alone. */
bool lehr_find_image_sets_0_1(lehr_context *context, const char *root, lehr_image_sets *sets);

#endif
