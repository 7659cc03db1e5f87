#include "data/formats/json_file.h"

#include <errno.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "data/formats/text_file.h"
#include "runtime/context.h"

enum { MAX_FILE_BYTES = 256 << 20, MAX_VALUES = 1 << 23 };

/* Three bytes of text can take over 200 of memory, so a limit on the text's size would not do. */
static bool has_too_many_values(lehr_span text) {
    if (text.size <= MAX_VALUES)
        return false;
    size_t values = 0;
    bool is_in_string = false;
    for (size_t i = 0; i < text.size && values <= MAX_VALUES; i++) {
        const char c = text.bytes[i];
        is_in_string ^= c == '"';
        i += c == '\\';
        values += !is_in_string && (c == ',' || c == ']' || c == '}');
    }
    return values > MAX_VALUES;
}

json_t *lehr_parse_json(lehr_context *context, lehr_span text, size_t flags, json_error_t *fault) {
    *fault = (json_error_t){.line = 1};
    if (has_too_many_values(text)) {
        (void)snprintf(fault->text, sizeof fault->text, "it has more than the limit of %d values", MAX_VALUES);
        return NULL;
    }
    errno = 0;
    json_t *root = json_loadb(text.bytes, text.size, flags, fault);
    if (root)
        return root;
    if (errno == ENOMEM || !*fault->text) /* Jansson blames the text, or gives no cause */
        lehr_error_no_memory(&context->error, text.size);
    else if (json_error_code(fault) == json_error_invalid_utf8)
        (void)snprintf(fault->text, sizeof fault->text, "it is not UTF-8");
    else if (json_error_code(fault) == json_error_stack_overflow)
        (void)snprintf(fault->text, sizeof fault->text, "it is nested past the limit of %d levels",
                       JSON_PARSER_MAX_DEPTH);
    return NULL;
}

static json_t *read_object(lehr_context *context, const char *path, size_t flags) {
    lehr_span text;
    lehr_store *file = lehr_read_text(context, path, MAX_FILE_BYTES, &text);
    if (!file)
        return NULL;
    json_error_t fault;
    json_t *root = lehr_parse_json(context, text, flags, &fault);
    lehr_store_clear(file);
    if (json_is_object(root))
        return root;
    lehr_fail(context, LEHR_ERROR_FILE, "%s:%d: cannot read this as a JSON object (%s); correct it, or fetch it again",
              path, root ? 1 : fault.line, root ? "it is a list" : fault.text);
    json_decref(root);
    return NULL;
}

json_t *lehr_read_json_object(lehr_context *context, const char *path) {
    return read_object(context, path, JSON_REJECT_DUPLICATES);
}

json_t *lehr_read_python_json(lehr_context *context, const char *path) {
    return read_object(context, path, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL);
}

json_t *lehr_json_appended(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

const char *lehr_dump_json(lehr_context *context, json_t *root, size_t flags) {
    char *dumped = json_dumps(root, flags);
    const char *text = dumped ? lehr_format(&context->arena, "%s\n", dumped) : NULL;
    if (!dumped)
        lehr_fail(context, LEHR_ERROR_MEMORY, "out of memory; free some");
    free(dumped);
    json_decref(root);
    return lehr_failed(context) ? NULL : text;
}

json_t *lehr_name_json(const char *name) {
    if (!name || lehr_is_utf8(name))
        return name ? json_string(name) : json_null();
    json_t *bytes = json_array();
    for (; *name; name++)
        bytes = lehr_json_appended(bytes, json_integer((unsigned char)*name));
    return bytes;
}

const char *lehr_json_name(lehr_arena *arena, const json_t *value) {
    if (json_is_string(value))
        return lehr_arena_string(arena, json_string_value(value));
    char *name = json_is_array(value) ? LEHR_NEW(arena, char, json_array_size(value) + 1) : NULL;
    for (size_t i = 0; name && i < json_array_size(value); i++)
        name[i] = (char)json_integer_value(json_array_get(value, i));
    return name;
}
