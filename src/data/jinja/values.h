/* A template's values, which behave as Python's do. All of this runs within lehr_protect. */
#ifndef LEHR_DATA_JINJA_VALUES_H
#define LEHR_DATA_JINJA_VALUES_H

#include "data/jinja/jinja.h"

typedef enum {
    LEHR_JINJA_UNDEFINED,
    LEHR_JINJA_NONE,
    LEHR_JINJA_BOOLEAN,
    LEHR_JINJA_INTEGER,
    LEHR_JINJA_FLOAT,
    LEHR_JINJA_STRING,
    LEHR_JINJA_LIST,
    LEHR_JINJA_MAPPING,
    LEHR_JINJA_NAMESPACE,
} lehr_jinja_type;

typedef struct {
    lehr_jinja_type type;
    union {
        int64_t integer; /* of a boolean too */
        double real;
        lehr_span string;
        struct lehr_jinja_entries *entries; /* of a list, a mapping or a namespace */
    };
} lehr_jinja_value;

typedef struct {
    lehr_span key; /* empty in a list */
    lehr_jinja_value value;
} lehr_jinja_entry;

struct lehr_jinja_entries {
    lehr_jinja_entry *at;
    int count, capacity;
    const json_t *source; /* that it was made from, or NULL */
};

/* One parse or rendering. */
typedef struct {
    const lehr_jinja *jinja;
    lehr_arena *arena;
    int line, depth;
    int64_t work_left;
} lehr_jinja_run;

/* Fails with the template's name and line. */
_Noreturn void lehr_jinja_fail(const lehr_jinja_run *run, const char *format, ...) LEHR_PRINTF(2);
_Noreturn void lehr_jinja_lacks(const lehr_jinja_run *run, const char *kind, const char *name);
/* Counts some work, in units of about one value, and fails if there has been too much. */
void lehr_jinja_spend(lehr_jinja_run *run, size_t work);
/* Increments the recursion depth. The caller decrements `depth` afterwards. */
void lehr_jinja_descend(lehr_jinja_run *run);

static inline lehr_jinja_value lehr_jinja_boolean(bool b) {
    return (lehr_jinja_value){LEHR_JINJA_BOOLEAN, .integer = b};
}
static inline lehr_jinja_value lehr_jinja_integer(int64_t i) {
    return (lehr_jinja_value){LEHR_JINJA_INTEGER, .integer = i};
}
static inline lehr_jinja_value lehr_jinja_string(lehr_span s) {
    return (lehr_jinja_value){LEHR_JINJA_STRING, .string = s};
}

/* An empty list, mapping or namespace. */
lehr_jinja_value lehr_jinja_container(lehr_jinja_run *run, lehr_jinja_type type);
void lehr_jinja_append(lehr_jinja_run *run, lehr_jinja_value list, lehr_jinja_value item);
void lehr_jinja_put(lehr_jinja_run *run, lehr_jinja_value mapping, lehr_span key, lehr_jinja_value item);
/* NULL if the mapping or namespace lacks the key. */
lehr_jinja_value *lehr_jinja_find(lehr_jinja_run *run, lehr_jinja_value mapping, lehr_span key);
/* Also allows work in proportion to the value's size. */
lehr_jinja_value lehr_jinja_from_json(lehr_jinja_run *run, json_t *json);

/* These fail for a value of another type. */
lehr_span lehr_jinja_as_string(const lehr_jinja_run *run, lehr_jinja_value v);
int64_t lehr_jinja_as_integer(const lehr_jinja_run *run, lehr_jinja_value v);
_Noreturn void lehr_jinja_refuse_type(const lehr_jinja_run *run, lehr_jinja_value v, const char *wanted);

bool lehr_jinja_is_true(lehr_jinja_value v);
bool lehr_jinja_are_equal(lehr_jinja_run *run, lehr_jinja_value a, lehr_jinja_value b);
/* The list that a loop goes through: of a string's characters, or of a mapping's keys. */
lehr_jinja_value lehr_jinja_elements(lehr_jinja_run *run, lehr_jinja_value v);
/* v[key], or undefined. */
lehr_jinja_value lehr_jinja_item(lehr_jinja_run *run, lehr_jinja_value v, lehr_jinja_value key);

void lehr_jinja_write(lehr_jinja_run *run, lehr_text *text, lehr_span bytes);
/* As Python's str gives it. */
lehr_span lehr_jinja_text(lehr_jinja_run *run, lehr_jinja_value v);
static inline lehr_span lehr_span_of_text(const lehr_text *text) {
    return (lehr_span){lehr_string(text), text->length};
}
/* Without the `characters` at either end, or without white space if their bytes are NULL. */
lehr_span lehr_strip_start(lehr_span text, lehr_span characters);
lehr_span lehr_strip_end(lehr_span text, lehr_span characters);

/* Calls the filter "|NAME", the test "?NAME", the method ".NAME", the operator or the function `name`. `arguments` are
 * a list, whose keys are their keywords; the first is the value that a filter, test or method applies to. */
lehr_jinja_value lehr_jinja_call(lehr_jinja_run *run, const char *name, lehr_jinja_value arguments);
bool lehr_jinja_has_function(const char *name);

#endif
