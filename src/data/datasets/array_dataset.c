/* Two named arrays of an .npz file, a safetensors file, or a folder of .npy files. */
#include <string.h>
#include <strings.h>

#include "data/datasets/array_inputs.h"
#include "data/formats/archive.h"
#include "data/formats/safetensors.h"
#include "data/release_0_1.h"
#include "runtime/context.h"

#define MAX_UNPACKED_BYTES ((size_t)64 << 30)
#define NPY ".npy"

enum { MAX_LISTED_BYTES = 300 };

typedef struct {
    lehr_context *context;
    const char *path, *key;
    lehr_array *array;
    lehr_text others; /* the names that the file has */
} search;

static lehr_span without_npy(const char *name) {
    const size_t length = strlen(name);
    const bool has_ending = length > strlen(NPY) && strcasecmp(name + length - strlen(NPY), NPY) == 0;
    return (lehr_span){name, length - (has_ending ? strlen(NPY) : 0)};
}

static bool is_sought(search *s, lehr_span name) {
    if (s->others.length < MAX_LISTED_BYTES)
        lehr_append(&s->others, "%s%.*s", s->others.length ? ", " : "", LEHR_SHOW(name));
    return lehr_span_is(name, s->key);
}

static bool refuse_key(const search *s) {
    return lehr_fail(s->context, LEHR_ERROR_FILE, "%s has no array %s; set inputs and targets to names among [%s]",
                     s->path, s->key, lehr_string(&s->others));
}

static bool read_from_folder(search *s) {
    const lehr_span stem = without_npy(s->key);
    s->array->name = lehr_format(&s->context->arena, "%s/%s%s", s->path, s->key, s->key[stem.size] ? "" : NPY);
    s->array->store = lehr_store_open(s->context, s->array->name);
    return s->array->store && lehr_parse_npy(s->array, s->array->store->span);
}

static bool read_from_npz(search *s) {
    lehr_archive archive;
    lehr_span bytes = {0};
    bool is_found = false;
    if (lehr_archive_open(&archive, s->context, s->path, MAX_UNPACKED_BYTES))
        while (!is_found && lehr_archive_next(&archive))
            is_found = is_sought(s, without_npy(archive.member));
    s->array->store = is_found ? lehr_archive_read(&archive, &bytes) : NULL;
    lehr_archive_close(&archive);
    return s->array->store ? lehr_parse_npy(s->array, bytes) : refuse_key(s);
}

static bool view_tensor(search *s, const lehr_safetensors *file, const lehr_stored_tensor *tensor) {
    static const char *const types[][2] = {{"F64", "f8"}, {"F32", "f4"}, {"F16", "f2"},  {"BF16", "f2"}, {"I64", "i8"},
                                           {"I32", "i4"}, {"I16", "i2"}, {"I8", "i1"},   {"U64", "u8"},  {"U32", "u4"},
                                           {"U16", "u2"}, {"U8", "u1"},  {"BOOL", "b1"}, {"C64", "f8"}};
    lehr_array *a = s->array;
    for (int i = 0; i < LEHR_LENGTH(types); i++)
        if (strcmp(tensor->dtype, types[i][0]) == 0)
            lehr_parse_element((lehr_span){types[i][1], strlen(types[i][1])}, &a->element);
    if (strcmp(tensor->dtype, "BF16") == 0)
        a->element.kind = LEHR_BRAIN_FLOAT;
    if (a->element.bytes == 0 || tensor->shape.count > LEHR_MAX_RANK)
        return lehr_fail(s->context, LEHR_ERROR_SHAPE, "%s is %s with %d axes; store it as F32 or I64, with at most %d",
                         a->name, tensor->dtype, tensor->shape.count, LEHR_MAX_RANK);
    for (a->rank = 0; a->rank < tensor->shape.count; a->rank++)
        a->shape[a->rank] = tensor->shape.at[a->rank];
    if ((size_t)(file->data_start + tensor->end) > a->store->span.size)
        return lehr_fail(s->context, LEHR_ERROR_FILE, "%s is being written; wait until it is whole", s->path);
    const char *data = a->store->span.bytes + file->data_start;
    return lehr_lay_array(a, lehr_span_between(data + tensor->begin, data + tensor->end), false) &&
           (strcmp(tensor->dtype, "C64") != 0 || lehr_split_complex(a));
}

static bool read_from_safetensors(search *s) {
    lehr_safetensors file;
    const lehr_stored_tensor *found = NULL;
    if (lehr_safetensors_open(&file, s->context, s->path)) {
        LEHR_EACH (tensor, file.tensors) {
            found = is_sought(s, (lehr_span){tensor->name, strlen(tensor->name)}) ? tensor : found;
        }
    }
    const bool ok = found ? view_tensor(s, &file, found) : refuse_key(s);
    lehr_safetensors_close(&file);
    return ok;
}

static bool read_array(lehr_context *context, const char *path, const char *key, lehr_array *array) {
    *array = (lehr_array){.name = lehr_format(&context->arena, "%s of %s", key, path)};
    search s = {context, path, key, array, {.arena = &context->arena}};
    if (lehr_is_folder(path))
        return read_from_folder(&s);
    lehr_store *file = lehr_store_open(context, path);
    if (!file)
        return false;
    array->store = file;
    if (file->span.size > sizeof(uint64_t) && file->span.bytes[sizeof(uint64_t)] == '{')
        return read_from_safetensors(&s);
    const bool is_zip = lehr_span_starts_with(file->span, "PK"),
               is_npy = lehr_span_starts_with(file->span, "\x93NUMPY");
    lehr_store_clear(file);
    return is_zip
               ? read_from_npz(&s)
               : lehr_fail(context, LEHR_ERROR_FILE,
                           is_npy ? "%s is one array; name its folder, and the two .npy files as inputs and targets"
                                  : "%s is neither .npz nor safetensors; name such a file, or a folder of .npy files",
                           path);
}

static bool is_whole(const lehr_array *a) {
    return a->element.kind != LEHR_FLOAT && a->element.kind != LEHR_BRAIN_FLOAT;
}
static bool could_be_channels(int64_t size) { return size == 1 || size == 3; }

/* Moves the last axis to `place`. */
static void move_last_axis(lehr_array *a, int place) {
    const int64_t size = a->shape[a->rank - 1], stride = a->strides[a->rank - 1];
    for (int axis = a->rank - 1; axis >= place; axis--) {
        a->shape[axis] = axis > place ? a->shape[axis - 1] : size;
        a->strides[axis] = axis > place ? a->strides[axis - 1] : stride;
    }
}

static void append_unit_axis(lehr_array *a) {
    a->shape[a->rank] = 1;
    a->strides[a->rank++] = a->element.bytes;
}

static lehr_dtype shape_inputs(lehr_array *a, lehr_array_role role) {
    const bool are_tokens = role == LEHR_ARRAY_OF_TOKENS;
    if (are_tokens && !is_whole(a))
        lehr_fail(a->store->context, LEHR_ERROR_SHAPE, "%s holds floats, but the model takes tokens; save integers",
                  a->name);
    if (are_tokens)
        return LEHR_I64;
    const bool are_images = role == LEHR_ARRAY_BY_ITS_TYPE && a->element.kind == LEHR_UNSIGNED &&
                            a->element.bytes == 1 && (a->rank == 3 || a->rank == 4);
    const bool lack_channels = are_images && a->rank == 3;
    if (a->rank == 1 || lack_channels)
        append_unit_axis(a);
    if (lack_channels || (are_images && could_be_channels(a->shape[3]) && !could_be_channels(a->shape[1])))
        move_last_axis(a, 1);
    return are_images ? LEHR_U8 : LEHR_F32;
}

static lehr_dtype shape_targets(lehr_array *a, const lehr_array_options *options) {
    if (a->is_complex && !options->real_targets)
        lehr_fail(a->store->context, LEHR_ERROR_SHAPE,
                  "%s is complex, and so holds no classes; choose a loss for numbers, such as mse", a->name);
    a->merges_pairs &= !options->paired_targets;
    if (options->real_targets && a->rank == 1)
        append_unit_axis(a);
    if (!options->real_targets && !options->token_inputs && a->rank == 2 && a->shape[1] == 1)
        a->rank = 1;
    const bool are_probabilities = !options->token_inputs && (a->rank == 2 || (a->rank > 2 && !is_whole(a)));
    return options->real_targets || are_probabilities ? LEHR_F32 : LEHR_I64;
}

/* Transformers takes labels that equal the tokens, but for ignored ones, and shifts them within the model. */
static bool are_unshifted(const lehr_array *inputs, const lehr_array *targets) {
    if (inputs->rank != 2 || targets->rank != 2 || inputs->shape[0] != targets->shape[0] ||
        inputs->shape[1] != targets->shape[1] || inputs->shape[0] == 0)
        return false;
    const int64_t length = inputs->shape[1];
    lehr_tensor *rows = lehr_tensor_create(inputs->store->context, LEHR_F64, LEHR_INTS(2, length));
    if (!rows)
        return false;
    double *tokens = lehr_tensor_data(rows), *labels = tokens + length;
    bool are_same = true, are_next = true;
    for (int64_t row = 0; are_same && row < inputs->shape[0]; row++) {
        lehr_read_row(inputs, row, LEHR_F64, tokens);
        lehr_read_row(targets, row, LEHR_F64, labels);
        for (int64_t i = 0; i < length; i++) {
            const bool is_ignored = labels[i] == LEHR_IGNORED_CLASS;
            are_same &= is_ignored || labels[i] == tokens[i];
            are_next &= is_ignored || i + 1 == length || labels[i] == tokens[i + 1];
        }
    }
    lehr_tensor_destroy(rows);
    return are_same && !are_next;
}

/* The last token has no target then, and the first is none. */
static void shift_targets(lehr_array *inputs, lehr_array *targets) {
    inputs->shape[1]--;
    targets->shape[1]--;
    targets->start += targets->strides[1];
}

static lehr_dataset *read_arrays(lehr_context *context, const char *path, const lehr_array_options *options,
                                 bool shifts) {
    const lehr_array_options complete = options ? *options : (lehr_array_options){0};
    lehr_array inputs, targets;
    path = path ? path : "";
    if (lehr_failed(context) || !read_array(context, path, complete.inputs ? complete.inputs : "x", &inputs) ||
        !read_array(context, path, complete.targets ? complete.targets : "y", &targets))
        return NULL;
    const lehr_dtype input_dtype =
        shape_inputs(&inputs, complete.token_inputs ? LEHR_ARRAY_OF_TOKENS : LEHR_ARRAY_BY_ITS_TYPE);
    const lehr_dtype target_dtype = shape_targets(&targets, &complete);
    if (shifts && complete.token_inputs && target_dtype == LEHR_I64 && are_unshifted(&inputs, &targets))
        shift_targets(&inputs, &targets);
    return lehr_pair_arrays(inputs.name, &inputs, input_dtype, &targets, target_dtype);
}

lehr_dataset *lehr_array_dataset(lehr_context *context, const char *path, const lehr_array_options *options) {
    return read_arrays(context, path, options, true);
}

lehr_dataset *lehr_array_dataset_0_1(lehr_context *context, const char *path, const lehr_array_options *options) {
    return lehr_round_inputs(read_arrays(context, path, options, false));
}

/* Inputs alone. */

bool lehr_is_named_as_array(const char *path) {
    return lehr_has_ending(path, NPY) || lehr_has_ending(path, ".npz") || lehr_has_ending(path, ".safetensors");
}

bool lehr_read_inputs(lehr_context *context, const char *path, const char *key, lehr_array *array) {
    if (!lehr_has_ending(path, NPY))
        return read_array(context, path, key, array);
    *array = (lehr_array){.name = path, .store = lehr_store_open(context, path)};
    return array->store && lehr_parse_npy(array, array->store->span);
}

bool lehr_view_as_array(lehr_context *context, const lehr_tensor *tensor, lehr_array *array) {
    const lehr_dtype_row *dtype = &lehr_dtypes[lehr_tensor_dtype(tensor)];
    const lehr_ints shape = lehr_tensor_shape(tensor);
    *array = (lehr_array){"the tensor", lehr_store_create(context, "the tensor"),
                          .element = {dtype->kind, (int)dtype->bytes}};
    for (; array->rank < shape.count; array->rank++)
        array->shape[array->rank] = shape.at[array->rank];
    return array->store &&
           lehr_lay_array(array, (lehr_span){lehr_tensor_data(tensor), lehr_tensor_bytes(tensor)}, false);
}

lehr_dataset *lehr_dataset_of_inputs(lehr_array *a, lehr_array_role role) {
    if (a->rank == a->is_complex || a->shape[0] == 0 || lehr_row_elements(a) == 0) {
        lehr_fail(a->store->context, LEHR_ERROR_SHAPE, "%s is %s; give it a row of numbers for each sample", a->name,
                  lehr_ints_text(&a->store->context->arena, (lehr_ints){a->rank - a->is_complex, a->shape}));
        return NULL;
    }
    const lehr_dtype dtype = shape_inputs(a, role);
    const lehr_array zeros = {a->name, a->store, "", {LEHR_UNSIGNED, 1}, 1, {a->shape[0]}};
    return lehr_pair_arrays(a->name, a, dtype, &zeros, LEHR_F32);
}
