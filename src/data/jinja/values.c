#include "data/jinja/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "data/tokenizer/gpt2_words.h"

typedef lehr_jinja_value value;

enum {
    MAX_DEPTH = 200,
    BYTES_PER_WORK = 16,
    WORK_PER_VALUE = 512, /* that is allowed for each value of the variables, and for as many bytes as count as one */
};

void lehr_jinja_fail(const lehr_jinja_run *run, const char *format, ...) {
    char cause[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    lehr_error_set(run->arena->error, LEHR_ERROR_FILE, "line %d of the chat template in %s: %s", run->line,
                   run->jinja->name, cause);
    __builtin_unreachable();
}

void lehr_jinja_lacks(const lehr_jinja_run *run, const char *kind, const char *name) {
    lehr_jinja_fail(run, "lehr does not implement the %s %.80s; name another template with data.template", kind, name);
}

void lehr_jinja_spend(lehr_jinja_run *run, size_t work) {
    run->work_left -= (int64_t)work;
    if (run->work_left < 0)
        lehr_jinja_fail(run, "it does far more work than a template needs; name another with data.template");
}

void lehr_jinja_descend(lehr_jinja_run *run) {
    lehr_jinja_spend(run, 1);
    if (++run->depth > MAX_DEPTH)
        lehr_jinja_fail(run, "this is nested past the limit of %d levels; simplify it", MAX_DEPTH);
}

/* Containers. */

value lehr_jinja_container(lehr_jinja_run *run, lehr_jinja_type type) {
    return (value){type, .entries = LEHR_NEW(run->arena, struct lehr_jinja_entries, 1)};
}

void lehr_jinja_append(lehr_jinja_run *run, value list, value item) {
    lehr_jinja_spend(run, 1);
    LEHR_PUSH(run->arena, *list.entries, {.value = item});
}

static bool is_same_span(lehr_span a, lehr_span b) { return a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0; }

value *lehr_jinja_find(lehr_jinja_run *run, value mapping, lehr_span key) {
    lehr_jinja_spend(run, (size_t)mapping.entries->count / BYTES_PER_WORK);
    LEHR_EACH (entry, *mapping.entries) {
        if (is_same_span(entry->key, key))
            return &entry->value;
    }
    return NULL;
}

void lehr_jinja_put(lehr_jinja_run *run, value mapping, lehr_span key, value item) {
    value *place = lehr_jinja_find(run, mapping, key);
    if (place)
        *place = item;
    else
        LEHR_PUSH(run->arena, *mapping.entries, {key, item});
}

static value container_from_json(lehr_jinja_run *run, json_t *json) {
    const value v = lehr_jinja_container(run, json_is_array(json) ? LEHR_JINJA_LIST : LEHR_JINJA_MAPPING);
    v.entries->source = json;
    for (size_t i = 0; i < json_array_size(json); i++)
        lehr_jinja_append(run, v, lehr_jinja_from_json(run, json_array_get(json, i)));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        LEHR_PUSH(run->arena, *v.entries,
                  {lehr_span_of(json_object_iter_key(at)), lehr_jinja_from_json(run, json_object_iter_value(at))});
    return v;
}

value lehr_jinja_from_json(lehr_jinja_run *run, json_t *json) {
    run->work_left += WORK_PER_VALUE * (int64_t)(1 + json_string_length(json) / BYTES_PER_WORK);
    if (json_is_string(json))
        return lehr_jinja_string((lehr_span){json_string_value(json), json_string_length(json)});
    if (json_is_integer(json))
        return lehr_jinja_integer(json_integer_value(json));
    if (json_is_real(json))
        return (value){LEHR_JINJA_FLOAT, .real = json_real_value(json)};
    if (json_is_boolean(json))
        return lehr_jinja_boolean(json_is_true(json));
    return json_is_null(json) ? (value){LEHR_JINJA_NONE} : container_from_json(run, json);
}

/* Types. */

void lehr_jinja_refuse_type(const lehr_jinja_run *run, value v, const char *wanted) {
    static const char *const names[] = {"an undefined value", "none",   "a boolean", "an integer", "a float",
                                        "a string",           "a list", "a mapping", "a namespace"};
    lehr_jinja_fail(run, "it needs %s here, and has %s; give the messages the form that the template expects", wanted,
                    names[v.type]);
}

lehr_span lehr_jinja_as_string(const lehr_jinja_run *run, value v) {
    if (v.type != LEHR_JINJA_STRING)
        lehr_jinja_refuse_type(run, v, "a string");
    return v.string;
}

static bool is_whole(value v) { return v.type == LEHR_JINJA_INTEGER || v.type == LEHR_JINJA_BOOLEAN; }

int64_t lehr_jinja_as_integer(const lehr_jinja_run *run, value v) {
    if (!is_whole(v))
        lehr_jinja_refuse_type(run, v, "an integer");
    return v.integer;
}

bool lehr_jinja_is_true(value v) {
    switch (v.type) {
    case LEHR_JINJA_UNDEFINED:
    case LEHR_JINJA_NONE:
        return false;
    case LEHR_JINJA_BOOLEAN:
    case LEHR_JINJA_INTEGER:
        return v.integer != 0;
    case LEHR_JINJA_FLOAT:
        return v.real != 0;
    case LEHR_JINJA_STRING:
        return v.string.size > 0;
    case LEHR_JINJA_LIST:
    case LEHR_JINJA_MAPPING:
        return v.entries->count > 0;
    case LEHR_JINJA_NAMESPACE:
        break;
    }
    return true;
}

static bool have_equal_entries(lehr_jinja_run *run, value a, value b) {
    lehr_jinja_descend(run);
    bool equal = a.entries->count == b.entries->count;
    for (int i = 0; equal && i < a.entries->count; i++) {
        const lehr_jinja_entry *entry = &a.entries->at[i];
        const value *other = a.type == LEHR_JINJA_LIST ? &b.entries->at[i].value : lehr_jinja_find(run, b, entry->key);
        equal = other && lehr_jinja_are_equal(run, entry->value, *other);
    }
    run->depth--;
    return equal;
}

bool lehr_jinja_are_equal(lehr_jinja_run *run, value a, value b) {
    lehr_jinja_spend(run, 1 + (a.type == LEHR_JINJA_STRING ? a.string.size / BYTES_PER_WORK : 0));
    if (is_whole(a))
        return is_whole(b) ? a.integer == b.integer : b.type == LEHR_JINJA_FLOAT && (double)a.integer == b.real;
    if (a.type == LEHR_JINJA_FLOAT)
        return is_whole(b) ? a.real == (double)b.integer : b.type == a.type && a.real == b.real;
    if (a.type != b.type || a.type == LEHR_JINJA_UNDEFINED || a.type == LEHR_JINJA_NONE)
        return a.type == b.type;
    if (a.type == LEHR_JINJA_STRING)
        return is_same_span(a.string, b.string);
    return a.entries == b.entries || (a.type != LEHR_JINJA_NAMESPACE && have_equal_entries(run, a, b));
}

/* Parts. */

static lehr_span first_character(lehr_span text) {
    size_t size = 1;
    while (size < text.size && lehr_utf8_continues(text.bytes[size]))
        size++;
    return (lehr_span){text.bytes, size};
}

static lehr_span last_character(lehr_span text) {
    size_t size = 1;
    while (size < text.size && lehr_utf8_continues(text.bytes[text.size - size]))
        size++;
    return (lehr_span){text.bytes + text.size - size, size};
}

value lehr_jinja_elements(lehr_jinja_run *run, value v) {
    if (v.type == LEHR_JINJA_LIST)
        return v;
    const value list = lehr_jinja_container(run, LEHR_JINJA_LIST);
    if (v.type == LEHR_JINJA_MAPPING) {
        LEHR_EACH (entry, *v.entries)
            lehr_jinja_append(run, list, lehr_jinja_string(entry->key));
    } else if (v.type == LEHR_JINJA_STRING) {
        for (const char *at = v.string.bytes, *end = at + v.string.size; at < end;) {
            const lehr_span character = first_character(lehr_span_between(at, end));
            lehr_jinja_append(run, list, lehr_jinja_string(character));
            at += character.size;
        }
    } else if (v.type != LEHR_JINJA_UNDEFINED) {
        lehr_jinja_refuse_type(run, v, "a list");
    }
    return list;
}

value lehr_jinja_item(lehr_jinja_run *run, value v, value key) {
    if (v.type == LEHR_JINJA_UNDEFINED)
        lehr_jinja_refuse_type(run, v, "a list or a mapping");
    if (v.type >= LEHR_JINJA_MAPPING && key.type == LEHR_JINJA_STRING) {
        const value *found = lehr_jinja_find(run, v, key.string);
        return found ? *found : (value){0};
    }
    if (!is_whole(key) || (v.type != LEHR_JINJA_LIST && v.type != LEHR_JINJA_STRING))
        return (value){0};
    const struct lehr_jinja_entries *list = lehr_jinja_elements(run, v).entries;
    const int64_t place = key.integer + (key.integer < 0 ? list->count : 0);
    return place >= 0 && place < list->count ? list->at[place].value : (value){0};
}

/* Text. */

void lehr_jinja_write(lehr_jinja_run *run, lehr_text *text, lehr_span bytes) {
    lehr_jinja_spend(run, bytes.size / BYTES_PER_WORK);
    lehr_append_bytes(text, bytes.bytes, bytes.size);
}

/* With the fewest digits that give the same number again. */
static const char *float_text(lehr_arena *arena, double number) {
    enum { MOST_DIGITS = 17, LOWEST_PLAIN_EXPONENT = -4, HIGHEST_PLAIN_EXPONENT = 15 };
    char text[32];
    int decimals = 0;
    do
        (void)snprintf(text, sizeof text, "%.*e", decimals, number);
    while (strtod(text, NULL) != number && ++decimals < MOST_DIGITS);
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < LOWEST_PLAIN_EXPONENT || exponent > HIGHEST_PLAIN_EXPONENT)
        return lehr_arena_string(arena, text);
    return lehr_format(arena, "%.*f", decimals > exponent ? decimals - exponent : 1, number);
}

lehr_span lehr_jinja_text(lehr_jinja_run *run, value v) {
    switch (v.type) {
    case LEHR_JINJA_UNDEFINED:
        return lehr_span_of("");
    case LEHR_JINJA_NONE:
        return lehr_span_of("None");
    case LEHR_JINJA_BOOLEAN:
        return lehr_span_of(v.integer ? "True" : "False");
    case LEHR_JINJA_INTEGER:
        return lehr_span_of(lehr_format(run->arena, "%" PRId64, v.integer));
    case LEHR_JINJA_FLOAT:
        return lehr_span_of(float_text(run->arena, v.real));
    case LEHR_JINJA_STRING:
    case LEHR_JINJA_LIST:
    case LEHR_JINJA_MAPPING:
    case LEHR_JINJA_NAMESPACE:
        break;
    }
    return lehr_jinja_as_string(run, v);
}

/* Python counts ASCII's four separators as white space too. */
static bool is_among(lehr_span character, lehr_span characters) {
    if (characters.bytes)
        return memmem(characters.bytes, characters.size, character.bytes, character.size) != NULL;
    uint32_t code;
    return lehr_utf8_decode(character.bytes, character.size, &code) &&
           (lehr_is_white_space(code) || (code >= 0x1C && code <= 0x1F));
}

lehr_span lehr_strip_start(lehr_span text, lehr_span characters) {
    while (text.size > 0 && is_among(first_character(text), characters))
        text = lehr_span_between(text.bytes + first_character(text).size, text.bytes + text.size);
    return text;
}

lehr_span lehr_strip_end(lehr_span text, lehr_span characters) {
    while (text.size > 0 && is_among(last_character(text), characters))
        text.size -= last_character(text).size;
    return text;
}
