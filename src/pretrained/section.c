#include "pretrained/section.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

enum { SHOWN_BYTES = 200 };

lehr_config_section lehr_open_config(lehr_context *context, const lehr_pretrained *pretrained, const char *path) {
    return (lehr_config_section){context, pretrained, path, .object = lehr_read_json_object(context, path)};
}

lehr_config_section lehr_config_within(lehr_config_section *s, const char *key) {
    json_t *object = lehr_config_value(s, key);
    if (object && !json_is_object(object))
        lehr_config_refuse(s, key, "make it an object, or null");
    return (lehr_config_section){s->context, s->pretrained, s->path, .object = object};
}

json_t *lehr_config_value(lehr_config_section *s, const char *key) {
    LEHR_PUSH(&s->context->arena, s->known_keys, key);
    json_t *value = json_object_get(s->object, key);
    return json_is_null(value) ? NULL : value;
}

const char *lehr_config_shown(lehr_config_section *s, const char *key) {
    const json_t *value = json_object_get(s->object, key);
    char *dumped = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) : NULL;
    if (value && !dumped)
        lehr_error_no_memory(&s->context->error, SHOWN_BYTES);
    const char *text = lehr_format(&s->context->arena, "%.*s", SHOWN_BYTES, dumped ? dumped : "missing");
    free(dumped);
    return text;
}

void lehr_config_refuse(lehr_config_section *s, const char *key, const char *remedy) {
    lehr_fail(s->context, LEHR_ERROR_FILE, "%s: %.*s is %s; %s", s->path, SHOWN_BYTES, key, lehr_config_shown(s, key),
              remedy);
}

bool lehr_config_is(lehr_config_section *s, const char *key, const char *text) {
    const char *found = json_string_value(lehr_config_value(s, key));
    return found && strcmp(found, text) == 0;
}

bool lehr_config_flag(lehr_config_section *s, const char *key, bool fallback) {
    const json_t *value = lehr_config_value(s, key);
    if (value && !json_is_boolean(value))
        lehr_config_refuse(s, key, "make it true or false");
    return value ? json_is_true(value) : fallback;
}

int64_t lehr_config_integer(lehr_config_section *s, const char *key, int64_t fallback, int64_t low, int64_t high) {
    const json_t *value = lehr_config_value(s, key);
    if (json_is_integer(value) && json_integer_value(value) >= low && json_integer_value(value) <= high)
        return json_integer_value(value);
    if (value)
        lehr_config_refuse(
            s, key, lehr_format(&s->context->arena, "make it a whole number from %" PRId64 " to %" PRId64, low, high));
    return fallback;
}

double lehr_config_number(lehr_config_section *s, const char *key, double fallback, double low, double high) {
    const json_t *value = lehr_config_value(s, key);
    if (json_is_number(value) && json_number_value(value) >= low && json_number_value(value) <= high)
        return json_number_value(value);
    if (value)
        lehr_config_refuse(
            s, key,
            lehr_format(&s->context->arena,
                        isinf(high) ? "make it a number of %g or more" : "make it a number from %g to %g", low, high));
    return fallback;
}

void lehr_config_expect(lehr_config_section *s, const char *key, const char *values) {
    lehr_arena *arena = &s->context->arena;
    if (lehr_config_value(s, key) &&
        !strstr(lehr_format(arena, " %s ", values), lehr_format(arena, " %s ", lehr_config_shown(s, key))))
        lehr_config_refuse(s, key, lehr_format(arena, "lehr implements only %s, so use another model", values));
}

static bool is_known(const lehr_config_section *s, const char *key) {
    LEHR_EACH (known, s->known_keys) {
        if (strcmp(*known, key) == 0)
            return true;
    }
    for (int i = 0; i < s->pretrained->ignored_key_count; i++)
        if (fnmatch(s->pretrained->ignored_keys[i], key, 0) == 0)
            return true;
    return json_is_null(json_object_get(s->object, key));
}

static bool is_harmless(lehr_config_section *s, const char *key, const char *harmless) {
    for (const char *at = harmless; *(at += strspn(at, " ")); at += strcspn(at, " ")) {
        char entry[SHOWN_BYTES], *value = entry;
        (void)snprintf(entry, sizeof entry, "%.*s", (int)strcspn(at, " "), at);
        if (fnmatch(strsep(&value, "="), key, 0) == 0 && (!value || strcmp(value, lehr_config_shown(s, key)) == 0))
            return true;
    }
    return false;
}

void lehr_config_no_other_keys(lehr_config_section *s, const char *harmless) {
    for (void *at = json_object_iter(s->object); at && !lehr_failed(s->context);
         at = json_object_iter_next(s->object, at)) {
        const char *key = json_object_iter_key(at);
        if (!is_known(s, key) && !is_harmless(s, key, harmless))
            lehr_config_refuse(s, key,
                               "lehr does not implement that, so use another model, or, if it changes no result, "
                               "list the key under model.ignore_keys");
    }
}
