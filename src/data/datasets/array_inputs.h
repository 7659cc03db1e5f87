/* An array of inputs without targets, for prediction. */
#ifndef LEHR_DATA_DATASETS_ARRAY_INPUTS_H
#define LEHR_DATA_DATASETS_ARRAY_INPUTS_H

#include "data/formats/array.h"

/* With BY_ITS_TYPE, an array of u8 with 3 or 4 axes holds images, and any other array holds numbers. */
typedef enum { LEHR_ARRAY_BY_ITS_TYPE, LEHR_ARRAY_OF_NUMBERS, LEHR_ARRAY_OF_TOKENS } lehr_array_role;

/* Whether it ends in .npy, .npz or .safetensors. */
bool lehr_is_named_as_array(const char *path);
/* A .npy file, or the array `key` of a file that has several. */
bool lehr_read_inputs(lehr_context *context, const char *path, const char *key, lehr_array *array);
/* The tensor must outlive the array. */
bool lehr_view_as_array(lehr_context *context, const lehr_tensor *tensor, lehr_array *array);
/* The samples as lehr_array_dataset would load them. Their targets mean nothing. */
lehr_dataset *lehr_dataset_of_inputs(lehr_array *array, lehr_array_role role);

#endif
