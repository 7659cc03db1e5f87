/* Writing safetensors. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>

#include "data/formats/safetensors.h"
#include "data/support.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

enum { HEADER_ALIGNMENT = 8 };

static bool is_well(const lehr_safetensors_writer *writer) { return writer->arena->error->status == LEHR_OK; }

bool lehr_safetensors_declare(lehr_safetensors_writer *writer, const char *name, const lehr_tensor *tensor) {
    const lehr_ints shape = lehr_tensor_shape(tensor);
    const lehr_stored_tensor stored = {
        .name = lehr_arena_string(writer->arena, name),
        .dtype = lehr_safetensors_dtype(lehr_tensor_dtype(tensor)),
        .shape = {shape.count, lehr_arena_copy(writer->arena, shape.at, (size_t)shape.count * sizeof *shape.at)},
        .end = (int64_t)lehr_tensor_bytes(tensor),
    };
    return is_well(writer) && LEHR_PUSH(writer->arena, writer->tensors, stored);
}

/* Widest first, so that every tensor is aligned. */
static int by_width_then_name(const void *left, const void *right) {
    const lehr_stored_tensor *a = left, *b = right;
    const int wider = lehr_safetensors_bits(b->dtype) - lehr_safetensors_bits(a->dtype);
    return wider ? wider : strcmp(a->name, b->name);
}

bool lehr_safetensors_lay_out(lehr_safetensors_writer *writer) {
    if (writer->tensors.count > 0)
        qsort(writer->tensors.at, (size_t)writer->tensors.count, sizeof *writer->tensors.at, by_width_then_name);
    writer->by_name = (lehr_map){.arena = writer->arena};
    int64_t begin = 0;
    LEHR_EACH (tensor, writer->tensors) {
        tensor->begin = begin;
        begin = tensor->end += begin;
        void **slot = lehr_map_slot(&writer->by_name, tensor->name, strlen(tensor->name));
        if (slot && *slot)
            return lehr_error_set(writer->arena->error, LEHR_ERROR_ARGUMENT,
                                  "two tensors to be saved are named %s; rename one", tensor->name);
        if (slot)
            *slot = tensor;
    }
    return is_well(writer);
}

const lehr_stored_tensor *lehr_safetensors_find(const lehr_safetensors_writer *writer, const char *name) {
    return lehr_map_find(&writer->by_name, name, strlen(name));
}

int64_t lehr_safetensors_data_bytes(const lehr_safetensors_writer *writer) {
    return writer->tensors.count > 0 ? writer->tensors.at[writer->tensors.count - 1].end : 0;
}

static json_t *describe(const lehr_stored_tensor *tensor) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        if (json_array_append_new(sizes, json_integer(tensor->shape.at[axis])) != 0) {
            json_decref(sizes);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", tensor->dtype, "shape", sizes, "data_offsets",
                     (json_int_t)tensor->begin, (json_int_t)tensor->end);
}

/* For the caller to free. Transformers looks for the format in the metadata. */
static char *header_text(const lehr_safetensors_writer *writer, const lehr_metadata *metadata, int count) {
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    bool whole = header != NULL;
    for (int i = 0; whole && i < count; i++)
        whole = json_object_set_new(json_object_get(header, "__metadata__"), metadata[i].key,
                                    json_string(metadata[i].value)) == 0;
    for (int i = 0; whole && i < writer->tensors.count; i++)
        whole = json_object_set_new(header, writer->tensors.at[i].name, describe(&writer->tensors.at[i])) == 0;
    char *text = whole ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

static void seek(lehr_new_file *file, int64_t position) {
    if (!file->write_errno && fseeko(file->stream, position, SEEK_SET) != 0)
        file->write_errno = errno;
}

bool lehr_safetensors_begin(lehr_safetensors_writer *writer, const char *path, const lehr_metadata *metadata,
                            int count) {
    if (!is_well(writer))
        return false;
    char *header = header_text(writer, metadata, count);
    if (!header)
        return lehr_error_set(writer->arena->error, LEHR_ERROR_ARGUMENT,
                              "cannot write %s: a tensor's name is not UTF-8, or memory is short; check the names",
                              path);
    const uint64_t length = strlen(header), padding = -length % HEADER_ALIGNMENT, padded = length + padding;
    writer->data_start = (int64_t)(sizeof padded + padded);
    if (writer->file.stream || lehr_new_file_open(&writer->file, path, writer->arena->error)) {
        seek(&writer->file, 0);
        lehr_new_file_write(&writer->file, &padded, sizeof padded);
        lehr_new_file_write(&writer->file, header, length);
        lehr_new_file_write(&writer->file, "        ", padding);
    }
    free(header);
    return is_well(writer);
}

void lehr_safetensors_put_bytes(lehr_safetensors_writer *writer, int64_t offset, const void *bytes, int64_t size) {
    seek(&writer->file, writer->data_start + offset);
    lehr_new_file_write(&writer->file, bytes, (size_t)size);
    writer->put_bytes += size;
}

typedef struct {
    lehr_safetensors_writer *writer;
    int64_t begin, width;
} destination;

static void put_part(void *user, lehr_range elements, void *bytes) {
    const destination *to = user;
    lehr_safetensors_put_bytes(to->writer, to->begin + elements.start * to->width, bytes, elements.count * to->width);
}

void lehr_safetensors_put(lehr_safetensors_writer *writer, const char *name, const lehr_tensor *tensor) {
    const lehr_stored_tensor *stored = writer->file.stream ? lehr_safetensors_find(writer, name) : NULL;
    const bool writes = stored && lehr_safetensors_fits(stored, tensor);
    destination to = {writer, writes ? stored->begin : 0, (int64_t)lehr_dtype_bytes(tensor->dtype)};
    if (lehr_is_sharded(tensor))
        lehr_collect_tensor(tensor, false, writes ? put_part : NULL, &to);
    else if (writes)
        put_part(&to, (lehr_range){0, tensor->count}, (void *)lehr_tensor_for_reading(tensor));
    if (writes && tensor->mirror.freshness == LEHR_DEVICE_IS_NEWER) /* the GPU failed, so those were old numbers */
        writer->file.write_errno = EIO;
}

bool lehr_safetensors_end(lehr_safetensors_writer *writer) {
    if (!writer->file.stream)
        return false;
    if (writer->put_bytes != lehr_safetensors_data_bytes(writer))
        lehr_error_set(writer->arena->error, LEHR_ERROR_INTERNAL,
                       "cannot write %s: its tensors changed while it was written", writer->file.path);
    if (is_well(writer))
        return lehr_new_file_commit(&writer->file, writer->arena->error) &&
               lehr_sync_name(writer->file.path, writer->arena->error);
    lehr_new_file_discard(&writer->file);
    return false;
}

bool lehr_safetensors_start(lehr_safetensors_writer *writer, lehr_context *context, const char *path) {
    if (lehr_writes_model_files(context) && lehr_safetensors_lay_out(writer))
        lehr_safetensors_begin(writer, path, NULL, 0);
    return lehr_agree_if_sharded(context);
}

bool lehr_safetensors_commit(lehr_safetensors_writer *writer, lehr_context *context) {
    lehr_agree_if_sharded(context); /* a rank whose GPU has failed has sent old numbers */
    lehr_safetensors_end(writer);
    return lehr_agree_if_sharded(context);
}

bool lehr_safetensors_write(lehr_context *context, const char *path, const lehr_named_tensor *tensors, int count) {
    lehr_arena arena = {.error = &context->error};
    lehr_safetensors_writer writer = {.arena = &arena};
    for (int i = 0; i < count; i++)
        lehr_safetensors_declare(&writer, tensors[i].name, tensors[i].tensor);
    if (lehr_safetensors_start(&writer, context, path))
        for (int i = 0; i < count; i++)
            lehr_safetensors_put(&writer, tensors[i].name, tensors[i].tensor);
    const bool written = lehr_safetensors_commit(&writer, context);
    lehr_arena_release(&arena);
    return written;
}
