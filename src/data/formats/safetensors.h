/* The safetensors format: the length of a header, the header as JSON, and the tensors' bytes with nothing between. */
#ifndef LEHR_DATA_FORMATS_SAFETENSORS_H
#define LEHR_DATA_FORMATS_SAFETENSORS_H

#include <stdio.h>

#include <lehr/tensor.h>

#include "base/files.h"
#include "base/map.h"

typedef struct {
    const char *name;
    lehr_tensor *tensor;
} lehr_named_tensor;

typedef struct {
    const char *key, *value;
} lehr_metadata;

typedef struct {
    const char *name;
    const char *dtype; /* as the format spells it */
    lehr_ints shape;
    int64_t begin, end; /* within the data */
} lehr_stored_tensor;

/* Writes the whole file or nothing. If the context has sharded weights it is collective, and rank 0 writes. */
bool lehr_safetensors_write(lehr_context *context, const char *path, const lehr_named_tensor *tensors, int count);

/* Writes tensors that are not all available at once: declare each, lay them out, begin, put each, and end. Initialise
 * as (lehr_safetensors_writer){.arena = ...}. Failures go to the arena's error. */
typedef struct {
    lehr_arena *arena;
    LEHR_LIST(lehr_stored_tensor) tensors; /* once laid out, in the order of their data */
    lehr_map by_name;
    lehr_new_file file;
    int64_t data_start, put_bytes;
} lehr_safetensors_writer;

bool lehr_safetensors_declare(lehr_safetensors_writer *writer, const char *name, const lehr_tensor *tensor);
bool lehr_safetensors_lay_out(lehr_safetensors_writer *writer);
/* These two follow that. The first gives NULL for a name that was not declared. */
const lehr_stored_tensor *lehr_safetensors_find(const lehr_safetensors_writer *writer, const char *name);
int64_t lehr_safetensors_data_bytes(const lehr_safetensors_writer *writer);
/* Writes the header. A later call replaces it with one of the same length. */
bool lehr_safetensors_begin(lehr_safetensors_writer *writer, const char *path, const lehr_metadata *metadata,
                            int count);
/* In any order. A failure is reported by lehr_safetensors_end. For a sharded tensor it is collective: the staging must
 * be reserved, and only rank 0 has begun. */
void lehr_safetensors_put(lehr_safetensors_writer *writer, const char *name, const lehr_tensor *tensor);
/* At `offset` within the data. */
void lehr_safetensors_put_bytes(lehr_safetensors_writer *writer, int64_t offset, const void *bytes, int64_t size);
/* Call it after any failure too: it then discards the file. */
bool lehr_safetensors_end(lehr_safetensors_writer *writer);
/* Around the puts of a model's tensors, in place of lay_out, begin and end. They are collective as that write is. */
bool lehr_safetensors_start(lehr_safetensors_writer *writer, lehr_context *context, const char *path);
bool lehr_safetensors_commit(lehr_safetensors_writer *writer, lehr_context *context);

typedef struct {
    lehr_context *context;
    const char *path;
    FILE *stream;
    int64_t data_start;
    lehr_arena arena;
    LEHR_LIST(lehr_stored_tensor) tensors; /* in the order of their data */
    LEHR_LIST(lehr_metadata) metadata;
    bool is_invalid; /* the failure was in the file's contents, and not an I/O error */
} lehr_safetensors;

/* Reads the header, and checks all of it against the file's size. Close the file even after a failure. */
bool lehr_safetensors_open(lehr_safetensors *file, lehr_context *context, const char *path);
void lehr_safetensors_close(lehr_safetensors *file);
/* NULL if the file has no such key. */
const char *lehr_safetensors_metadata(const lehr_safetensors *file, const char *key);
/* Whether the tensor has the stored shape, and the stored dtype or else f32 for F16 and BF16. */
bool lehr_safetensors_fits(const lehr_stored_tensor *stored, const lehr_tensor *tensor);
/* `tensor` must fit `stored`. Of a sharded one it reads this rank's piece. */
bool lehr_safetensors_read(lehr_safetensors *file, const lehr_stored_tensor *stored, lehr_tensor *tensor);
/* Likewise from a file that only rank 0 has open. It does nothing, and gives false on all ranks, if `stored` is NULL on
 * that rank. Collective, whether or not an error is pending; the staging must be reserved. */
bool lehr_safetensors_deal_out(lehr_safetensors *file, const lehr_stored_tensor *stored, lehr_tensor *tensor);
/* From `offset` within the data, as they are. */
bool lehr_safetensors_read_bytes(lehr_safetensors *file, int64_t offset, void *bytes, size_t size);

/* As the format spells it. */
const char *lehr_safetensors_dtype(lehr_dtype dtype);
/* The width of an element; 0 for a dtype that the format does not have. */
int lehr_safetensors_bits(const char *dtype);

#endif
