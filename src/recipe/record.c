/* Each builder gives NULL when memory is short, and Jansson passes that on. */
#include "recipe/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <xxhash.h>

#include "runtime/context.h"

/* Raise the version only for a change that an older release would misread. */
enum { RECORD_VERSION = 1, HASH_DIGITS = 16 };

const lehr_run_file *lehr_record_file(const lehr_run_record *record, const char *name) {
    LEHR_EACH (file, record->files) {
        if (file->bytes && strcmp(file->name, name) == 0)
            return file;
    }
    return NULL;
}

const char *lehr_record_path(lehr_arena *arena, const lehr_run_record *record, const char *name) {
    return lehr_record_file(record, name) ? lehr_format(arena, "%s/%s", record->folder, name) : NULL;
}

uint64_t lehr_file_digest(const lehr_run_file *file) { return file ? XXH3_64bits(file->bytes, file->size) : 0; }

/* Writing. */

static json_t *names_json(const char *const *names) {
    json_t *list = names ? json_array() : json_null();
    for (; names && *names; names++)
        list = lehr_json_appended(list, lehr_name_json(*names));
    return list;
}

static json_t *hashes_json(const uint64_t *hashes, int count) {
    char *digits = calloc((size_t)count * HASH_DIGITS + 1, 1);
    for (int i = 0; digits && i < count; i++)
        (void)snprintf(digits + (size_t)i * HASH_DIGITS, HASH_DIGITS + 1, "%016" PRIx64, hashes[i]);
    json_t *string = json_string(digits);
    free(digits);
    return string;
}

static json_t *data_json(const lehr_run_record *r) {
    const lehr_data_split *s = &r->split;
    return json_pack("{s:o, s:b, s:o, s:o, s:o, s:o, s:b, s:o, s:o, s:o, s:o}", "pixels",
                     r->inputs == LEHR_UNKNOWN_INPUTS ? json_null() : json_boolean(r->inputs == LEHR_PIXEL_INPUTS),
                     "complex_targets", r->has_complex_targets, "classes", names_json(r->class_names), "inputs",
                     names_json(r->input_names), "targets", names_json(r->target_names), "eval_folder",
                     lehr_name_json(r->eval_folder), "split_by_hash", s->is_by_hash, "held_out",
                     hashes_json(s->held.at, s->held.count), "trained", hashes_json(s->trained.at, s->trained.count),
                     "sketch", hashes_json(s->sketch.at, s->sketch.count), "digest", hashes_json(&s->digest, 1));
}

const char *lehr_record_text(lehr_context *context, const lehr_run_record *r) {
    json_t *files = json_array();
    LEHR_EACH (file, r->files)
        files = lehr_json_appended(files, lehr_name_json(file->name));
    return lehr_json_text(context, json_pack("{s:i, s:s?, s:s?, s:s?, s:o, s:o, s:o, s:o, s:b, s:I, s:o}", "version",
                                             RECORD_VERSION, "recipe", r->recipe, "settings", r->settings, "resolved",
                                             r->resolved, "files", files, "model_file", lehr_name_json(r->model_file),
                                             "source_digest", hashes_json(&r->source_digest, 1), "tokenizer_digest",
                                             hashes_json(&r->tokenizer_digest, 1), "reads_as_0_1", r->reads_as_0_1,
                                             "sample_count", (json_int_t)r->split.count, "data",
                                             r->knows_data ? data_json(r) : json_null()));
}

/* Reading. */

typedef struct {
    lehr_arena *arena;
    bool is_damaged;
} reader;

static const char *read_name(reader *r, const json_t *value) {
    r->is_damaged |= !json_is_null(value) && !json_is_array(value) && !json_is_string(value);
    return lehr_json_name(r->arena, value);
}

static const char *const *read_names(reader *r, const json_t *list) {
    r->is_damaged |= !json_is_null(list) && !json_is_array(list);
    const char **names = json_is_array(list) ? LEHR_NEW(r->arena, const char *, json_array_size(list) + 1) : NULL;
    for (size_t i = 0; names && i < json_array_size(list); i++) {
        names[i] = read_name(r, json_array_get(list, i));
        r->is_damaged |= !names[i];
    }
    return names;
}

static lehr_hashes read_hashes(reader *r, const json_t *string) {
    const char *digits = json_string_value(string);
    const size_t length = json_string_length(string);
    lehr_hashes hashes = {0};
    r->is_damaged |= !digits || length % HASH_DIGITS != 0 || strspn(digits, "0123456789abcdef") != length;
    for (size_t at = 0; digits && !r->is_damaged && at < length; at += HASH_DIGITS) {
        char one[HASH_DIGITS + 1] = {0};
        const uint64_t hash = strtoull(memcpy(one, digits + at, HASH_DIGITS), NULL, 16);
        r->is_damaged = hashes.count > 0 && hash <= hashes.at[hashes.count - 1];
        LEHR_PUSH(r->arena, hashes, hash);
    }
    return hashes;
}

static uint64_t read_hash(reader *r, const json_t *string) {
    const lehr_hashes hashes = read_hashes(r, string);
    r->is_damaged |= hashes.count != 1;
    return hashes.count == 1 ? hashes.at[0] : 0;
}

static void read_data(reader *r, const json_t *data, lehr_run_record *record) {
    const json_t *pixels = json_object_get(data, "pixels");
    record->inputs = json_is_true(pixels)    ? LEHR_PIXEL_INPUTS
                     : json_is_false(pixels) ? LEHR_NUMBER_INPUTS
                                             : LEHR_UNKNOWN_INPUTS;
    record->has_complex_targets = json_is_true(json_object_get(data, "complex_targets"));
    record->class_names = read_names(r, json_object_get(data, "classes"));
    record->input_names = read_names(r, json_object_get(data, "inputs"));
    record->target_names = read_names(r, json_object_get(data, "targets"));
    record->eval_folder = read_name(r, json_object_get(data, "eval_folder"));
    record->split.is_by_hash = json_is_true(json_object_get(data, "split_by_hash"));
    record->split.held = read_hashes(r, json_object_get(data, "held_out"));
    record->split.trained = read_hashes(r, json_object_get(data, "trained"));
    record->split.sketch = read_hashes(r, json_object_get(data, "sketch"));
    record->split.digest = read_hash(r, json_object_get(data, "digest"));
}

static void read_record(reader *r, const json_t *root, lehr_run_record *record) {
    record->recipe = read_name(r, json_object_get(root, "recipe"));
    record->settings = read_name(r, json_object_get(root, "settings"));
    record->resolved = read_name(r, json_object_get(root, "resolved"));
    r->is_damaged |= !record->settings != !record->resolved;
    for (const char *const *name = read_names(r, json_object_get(root, "files")); name && *name; name++) {
        r->is_damaged |= !lehr_is_run_file_name(*name);
        LEHR_PUSH(r->arena, record->files, {.name = *name});
    }
    record->model_file = read_name(r, json_object_get(root, "model_file"));
    record->source_digest = read_hash(r, json_object_get(root, "source_digest"));
    record->tokenizer_digest = read_hash(r, json_object_get(root, "tokenizer_digest"));
    record->reads_as_0_1 = json_is_true(json_object_get(root, "reads_as_0_1"));
    record->split.count = json_integer_value(json_object_get(root, "sample_count"));
    record->knows_data = !json_is_null(json_object_get(root, "data"));
    if (record->knows_data)
        read_data(r, json_object_get(root, "data"), record);
}

bool lehr_parse_record(lehr_context *context, const char *path, lehr_span text, lehr_run_record *record) {
    json_error_t fault;
    json_t *root = lehr_parse_json(context, text, 0, &fault);
    const json_int_t version = json_integer_value(json_object_get(root, "version"));
    reader r = {&context->arena, .is_damaged = version < 1};
    if (version > RECORD_VERSION)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s is a record of version %lld, and lehr " LEHR_VERSION " reads those up to %d; use a newer lehr",
                  path, (long long)version, RECORD_VERSION);
    else if (!r.is_damaged)
        read_record(&r, root, record);
    json_decref(root);
    if (r.is_damaged)
        lehr_fail(context, LEHR_ERROR_FILE, "%s is damaged; remove it, and the copy in a checkpoint is used", path);
    return !lehr_failed(context);
}
