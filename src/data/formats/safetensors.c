#include "data/formats/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <lehr/data.h>

#include "base/halves.h"
#include "base/integers.h"
#include "data/formats/json_file.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian, and is copied as it is");

enum { MAX_HEADER_BYTES = 100000000 };

/* All that the format has. */
static const struct {
    const char *name;
    int bits;
} dtypes[] = {
    {"F32", 32},        {"F64", 64},    {"I64", 64},    {"I32", 32},    {"U8", 8},      {"BOOL", 8},
    {"I8", 8},          {"I16", 16},    {"U16", 16},    {"U32", 32},    {"U64", 64},    {"F16", 16},
    {"BF16", 16},       {"C64", 64},    {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4},
};

const char *lehr_safetensors_dtype(lehr_dtype dtype) { return lehr_dtypes[dtype].in_safetensors; }

static int find_dtype(const char *name) {
    for (int i = 0; i < LEHR_LENGTH(dtypes); i++)
        if (strcmp(dtypes[i].name, name) == 0)
            return i;
    return -1;
}

int lehr_safetensors_bits(const char *dtype) {
    const int found = find_dtype(dtype);
    return found < 0 ? 0 : dtypes[found].bits;
}

/* Reading. */

LEHR_PRINTF(2) static bool invalid(lehr_safetensors *file, const char *format, ...) {
    file->is_invalid = !lehr_failed(file->context); /* a lack of memory says nothing about the file */
    lehr_text fault = {.arena = &file->arena};
    va_list arguments;
    va_start(arguments, format);
    lehr_vappend(&fault, format, arguments);
    va_end(arguments);
    return lehr_fail(file->context, LEHR_ERROR_FILE, "%s is not a valid safetensors file: %s; fetch or write it again",
                     file->path, lehr_string(&fault));
}

static bool read_at(lehr_safetensors *file, int64_t offset, void *bytes, size_t size) {
    if (size == 0 || (fseeko(file->stream, offset, SEEK_SET) == 0 && fread(bytes, 1, size, file->stream) == size))
        return true;
    return feof(file->stream) ? invalid(file, "it is cut off before byte %" PRId64, offset + (int64_t)size)
                              : lehr_file_error(&file->context->error, "read", file->path, errno);
}

static bool read_shape(lehr_safetensors *file, const json_t *sizes, lehr_stored_tensor *tensor) {
    int64_t *shape = LEHR_NEW(&file->arena, int64_t, json_array_size(sizes));
    if (!shape || !json_is_array(sizes))
        return false;
    tensor->shape = (lehr_ints){(int)json_array_size(sizes), shape};
    for (int axis = 0; axis < tensor->shape.count; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return false;
        shape[axis] = json_integer_value(size);
    }
    return true;
}

static bool fills_its_range(const lehr_stored_tensor *tensor, int64_t bits) {
    for (int axis = 0; axis < tensor->shape.count; axis++)
        if (__builtin_mul_overflow(bits, tensor->shape.at[axis], &bits))
            return false;
    return bits % 8 == 0 && tensor->begin >= 0 && tensor->end >= 0 && tensor->end - tensor->begin == bits / 8;
}

static bool read_entry(lehr_safetensors *file, const char *name, json_t *entry) {
    const char *dtype_name;
    json_t *sizes;
    json_int_t begin, end;
    lehr_stored_tensor tensor = {.name = lehr_arena_string(&file->arena, name)};
    if (json_unpack(entry, "{s:s, s:o, s:[I,I!]}", "dtype", &dtype_name, "shape", &sizes, "data_offsets", &begin,
                    &end) != 0 ||
        !read_shape(file, sizes, &tensor))
        return invalid(file, "%s lacks a proper dtype, shape or data_offsets", name);
    const int dtype = find_dtype(dtype_name);
    if (dtype < 0)
        return invalid(file, "%s has the unknown dtype %s", name, dtype_name);
    tensor.dtype = dtypes[dtype].name;
    tensor.begin = begin;
    tensor.end = end;
    if (!fills_its_range(&tensor, dtypes[dtype].bits))
        return invalid(file, "%s is %s%s, which does not fill its bytes %" PRId64 " to %" PRId64, name, tensor.dtype,
                       lehr_ints_text(&file->arena, tensor.shape), tensor.begin, tensor.end);
    return tensor.name && LEHR_PUSH(&file->arena, file->tensors, tensor);
}

static bool read_metadata(lehr_safetensors *file, json_t *metadata) {
    bool strings_only = json_is_object(metadata) || json_is_null(metadata);
    for (void *at = json_object_iter(metadata); strings_only && at; at = json_object_iter_next(metadata, at)) {
        const char *value = json_string_value(json_object_iter_value(at));
        strings_only = value != NULL;
        const char *key = value ? lehr_arena_string(&file->arena, json_object_iter_key(at)) : NULL;
        if (key && (value = lehr_arena_string(&file->arena, value)))
            LEHR_PUSH(&file->arena, file->metadata, {key, value});
    }
    return strings_only ? !lehr_failed(file->context)
                        : invalid(file, "its __metadata__ does not map strings to strings");
}

static bool parse_header(lehr_safetensors *file, const char *text, size_t length) {
    if (length == 0 || *text != '{')
        return invalid(file, "its header does not start with {");
    json_error_t fault;
    json_t *header = lehr_parse_json(file->context, (lehr_span){text, length}, JSON_REJECT_DUPLICATES, &fault);
    bool valid = header || invalid(file, "its header has a fault at byte %d (%s)", fault.position, fault.text);
    for (void *at = json_object_iter(header); valid && at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        json_t *entry = json_object_iter_value(at);
        valid = strcmp(name, "__metadata__") == 0 ? read_metadata(file, entry) : read_entry(file, name, entry);
    }
    json_decref(header);
    return valid;
}

static int by_range(const void *left, const void *right) {
    const lehr_stored_tensor *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

static bool check_ranges(lehr_safetensors *file, int64_t data_bytes) {
    if (file->tensors.count > 0)
        qsort(file->tensors.at, (size_t)file->tensors.count, sizeof *file->tensors.at, by_range);
    int64_t end = 0;
    LEHR_EACH (tensor, file->tensors) {
        if (tensor->begin != end)
            return invalid(file, "%s starts at byte %" PRId64 " of the data, not at %" PRId64, tensor->name,
                           tensor->begin, end);
        end = tensor->end;
    }
    return end == data_bytes || invalid(file, "it %s, with %" PRId64 " bytes of data where its header lists %" PRId64,
                                        data_bytes < end ? "is cut off" : "is too long", data_bytes, end);
}

/* An absurd length is the start of some other file. */
static bool refuse_length(lehr_safetensors *file, uint64_t length) {
    const lehr_span start = {(const char *)&length, sizeof length};
    if (memcmp(start.bytes, LEHR_LFS_MARK, start.size) == 0)
        return lehr_fail(file->context, LEHR_ERROR_FILE, "%s is " LEHR_LFS_FAULT, file->path);
    if (lehr_span_starts_with(start, "PK\x03\x04"))
        return lehr_fail(file->context, LEHR_ERROR_FILE,
                         "%s is a zip archive, as torch.save writes one; save the weights as safetensors", file->path);
    return invalid(file, "it claims a header of %" PRIu64 " bytes, and the limit is %d", length, MAX_HEADER_BYTES);
}

bool lehr_safetensors_open(lehr_safetensors *file, lehr_context *context, const char *path) {
    *file = (lehr_safetensors){.context = context, .path = path, .arena = {.error = &context->error}};
    file->stream = fopen(path, "rbe");
    struct stat status;
    if (!file->stream || fstat(fileno(file->stream), &status) != 0)
        return lehr_file_error(&context->error, "read", path, errno);
    uint64_t length = 0;
    if (!read_at(file, 0, &length, sizeof length))
        return false;
    if (length > MAX_HEADER_BYTES)
        return refuse_length(file, length);
    file->data_start = (int64_t)(sizeof length + length);
    if (file->data_start > status.st_size)
        return invalid(file, "it is cut off within its header of %" PRIu64 " bytes", length);
    char *text = LEHR_NEW(&file->arena, char, length);
    return text && read_at(file, sizeof length, text, length) && parse_header(file, text, length) &&
           check_ranges(file, status.st_size - file->data_start);
}

void lehr_safetensors_close(lehr_safetensors *file) {
    if (file->stream)
        (void)fclose(file->stream);
    lehr_arena_release(&file->arena);
}

const char *lehr_safetensors_metadata(const lehr_safetensors *file, const char *key) {
    LEHR_EACH (entry, file->metadata) {
        if (strcmp(entry->key, key) == 0)
            return entry->value;
    }
    return NULL;
}

bool lehr_safetensors_read_bytes(lehr_safetensors *file, int64_t offset, void *bytes, size_t size) {
    return read_at(file, file->data_start + offset, bytes, size);
}

/* -1 if lehr has no such dtype. */
static int dtype_of(const lehr_stored_tensor *stored) {
    for (int dtype = 0; dtype < LEHR_DTYPE_COUNT; dtype++)
        if (strcmp(lehr_dtypes[dtype].in_safetensors, stored->dtype) == 0)
            return dtype;
    return -1;
}

static bool is_widened(const lehr_stored_tensor *stored, const lehr_tensor *tensor) {
    return lehr_is_half((lehr_dtype)dtype_of(stored)) && lehr_tensor_dtype(tensor) == LEHR_F32;
}

bool lehr_safetensors_fits(const lehr_stored_tensor *stored, const lehr_tensor *tensor) {
    const lehr_ints shape = lehr_tensor_shape(tensor);
    bool fits = (dtype_of(stored) == (int)lehr_tensor_dtype(tensor) || is_widened(stored, tensor)) &&
                shape.count == stored->shape.count;
    for (int axis = 0; fits && axis < shape.count; axis++)
        fits = shape.at[axis] == stored->shape.at[axis];
    return fits;
}

static bool read_halves(lehr_safetensors *file, const lehr_stored_tensor *stored, lehr_range elements, float *numbers) {
    enum { CHUNK = 1 << 14 };
    const bool is_brain = dtype_of(stored) == LEHR_BF16;
    uint16_t halves[CHUNK] = {0};
    for (int64_t done = 0; done < elements.count; done += CHUNK) {
        const int64_t now = lehr_min(CHUNK, elements.count - done);
        if (!lehr_safetensors_read_bytes(file, stored->begin + 2 * (elements.start + done), halves, 2 * (size_t)now))
            return false;
        for (int64_t i = 0; i < now; i++)
            numbers[done + i] = is_brain ? lehr_from_bf16(halves[i]) : lehr_from_f16(halves[i]);
    }
    return true;
}

/* A stored tensor, and the one that it is read for. */
typedef struct {
    lehr_safetensors *file;
    const lehr_stored_tensor *stored;
    const lehr_tensor *tensor;
    bool has_failed;
} source;

static void read_part(void *user, lehr_range elements, void *to) {
    source *s = user;
    const int64_t width = (int64_t)lehr_dtype_bytes(s->tensor->dtype);
    s->has_failed =
        s->has_failed || !(is_widened(s->stored, s->tensor)
                               ? read_halves(s->file, s->stored, elements, to)
                               : lehr_safetensors_read_bytes(s->file, s->stored->begin + elements.start * width, to,
                                                             (size_t)(elements.count * width)));
    uint8_t *truths = to;
    for (int64_t i = 0; s->tensor->dtype == LEHR_BOOL && i < elements.count; i++)
        truths[i] = truths[i] != 0;
}

bool lehr_safetensors_read(lehr_safetensors *file, const lehr_stored_tensor *stored, lehr_tensor *tensor) {
    source s = {file, stored, tensor};
    tensor->loads++;
    read_part(&s, lehr_own_piece(tensor), lehr_tensor_for_writing(tensor));
    return !s.has_failed;
}

bool lehr_safetensors_deal_out(lehr_safetensors *file, const lehr_stored_tensor *stored, lehr_tensor *tensor) {
    bool is_stored = stored != NULL;
    if (!lehr_gather_shards(tensor->context, &is_stored, sizeof is_stored, sizeof is_stored) || !is_stored)
        return false;
    tensor->loads++;
    lehr_deal_out_tensor(tensor, read_part, &(source){file, stored, tensor});
    return true;
}

/* A whole file in memory. */

struct lehr_tensor_file {
    LEHR_LIST(lehr_named_tensor) tensors; /* sorted by name */
};

static int by_name(const void *a, const void *b) {
    return strcmp(((const lehr_named_tensor *)a)->name, ((const lehr_named_tensor *)b)->name);
}

static bool add_tensor(lehr_tensor_file *all, lehr_safetensors *file, const lehr_stored_tensor *stored) {
    lehr_context *context = file->context;
    const int dtype = dtype_of(stored);
    if (dtype < 0)
        return lehr_fail(context, LEHR_ERROR_SHAPE, "%s: %s is %s, which lehr does not have; store it as F32 or I64",
                         file->path, stored->name, stored->dtype);
    const lehr_named_tensor named = {lehr_arena_string(&context->arena, stored->name),
                                     lehr_tensor_create(context, lehr_compute_dtype((lehr_dtype)dtype), stored->shape)};
    return !lehr_failed(context) && lehr_safetensors_read(file, stored, named.tensor) &&
           LEHR_PUSH(&context->arena, all->tensors, named);
}

lehr_tensor_file *lehr_read_safetensors(lehr_context *context, const char *path) {
    lehr_tensor_file *all = lehr_failed(context) ? NULL : LEHR_NEW(&context->arena, lehr_tensor_file, 1);
    if (!all)
        return NULL;
    lehr_safetensors file;
    bool whole = lehr_safetensors_open(&file, context, path);
    for (int i = 0; whole && i < file.tensors.count; i++)
        whole = add_tensor(all, &file, &file.tensors.at[i]);
    lehr_safetensors_close(&file);
    if (all->tensors.count > 0)
        qsort(all->tensors.at, (size_t)all->tensors.count, sizeof *all->tensors.at, by_name);
    return whole ? all : NULL;
}

lehr_tensor *lehr_find_tensor(const lehr_tensor_file *file, const char *name) {
    if (!file || file->tensors.count == 0)
        return NULL;
    const lehr_named_tensor key = {.name = name};
    const lehr_named_tensor *found = bsearch(&key, file->tensors.at, (size_t)file->tensors.count, sizeof key, by_name);
    return found ? found->tensor : NULL;
}
