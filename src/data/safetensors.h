/* The safetensors format: the length of a header, the header as JSON, and the tensors' bytes with nothing between. */
#ifndef LEHR_DATA_SAFETENSORS_H
#define LEHR_DATA_SAFETENSORS_H

#include <stdio.h>

#include <lehr/tensor.h>

#include "base/arena.h"

typedef struct {
    const char *name;
    lehr_tensor *tensor;
} lehr_named_tensor;

/* Writes the whole file or nothing, and sorts `tensors` into the file's order. */
bool lehr_safetensors_write(lehr_context *context, const char *path, lehr_named_tensor *tensors, int count);

typedef struct {
    const char *name;
    const char *dtype; /* as the format spells it */
    lehr_ints shape;
    int64_t begin, end; /* within the data */
} lehr_stored_tensor;

typedef struct {
    lehr_context *context;
    const char *path;
    FILE *stream;
    int64_t data_start;
    lehr_arena arena;
    LEHR_LIST(lehr_stored_tensor) tensors; /* in the order of their data */
} lehr_safetensors;

/* Reads the header, and checks all of it against the file's size. Close the file even after a failure. */
bool lehr_safetensors_open(lehr_safetensors *file, lehr_context *context, const char *path);
void lehr_safetensors_close(lehr_safetensors *file);
/* `tensor` must have the dtype and the shape of `stored`. */
bool lehr_safetensors_read(lehr_safetensors *file, const lehr_stored_tensor *stored, lehr_tensor *tensor);

/* As the format spells it. */
const char *lehr_safetensors_dtype(lehr_dtype dtype);

#endif
