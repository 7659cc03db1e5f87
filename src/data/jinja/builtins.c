/* Operators, filters, tests, methods and functions. */
#include <ctype.h>
#include <string.h>

#include "base/integers.h"
#include "data/jinja/values.h"

typedef lehr_jinja_value value;

enum { MOST_ARGUMENTS = 4, BYTES_PER_WORK = 16 };

typedef struct {
    lehr_jinja_run *run;
    const char *name;
    value in[MOST_ARGUMENTS]; /* undefined where none was given */
    int count;
} call;

static bool is_named(const call *c, const char *name) { return strcmp(c->name, name) == 0; }
static bool is_given(value v) { return v.type != LEHR_JINJA_UNDEFINED && v.type != LEHR_JINJA_NONE; }
static int64_t integer_at(const call *c, int i) { return lehr_jinja_as_integer(c->run, c->in[i]); }
static value new_list(const call *c) { return lehr_jinja_container(c->run, LEHR_JINJA_LIST); }

/* A filter takes any value as its text. */
static lehr_span string_at(const call *c, int i) {
    const lehr_span s = *c->name == '|' ? lehr_jinja_text(c->run, c->in[i]) : lehr_jinja_as_string(c->run, c->in[i]);
    lehr_jinja_spend(c->run, s.size / BYTES_PER_WORK);
    return s;
}

static value joined(lehr_jinja_run *run, value list, lehr_span separator) {
    lehr_text text = {.arena = run->arena};
    LEHR_EACH (entry, *list.entries) {
        if (entry > list.entries->at)
            lehr_jinja_write(run, &text, separator);
        lehr_jinja_spend(run, 1);
        lehr_jinja_write(run, &text, lehr_jinja_text(run, entry->value));
    }
    return lehr_jinja_string(lehr_span_of_text(&text));
}

/* Operators. */

static value arithmetic(const call *c) {
    const int64_t a = integer_at(c, 0), b = integer_at(c, 1);
    int64_t result = 0;
    const bool fails = *c->name == '+'   ? __builtin_add_overflow(a, b, &result)
                       : *c->name == '-' ? __builtin_sub_overflow(a, b, &result)
                       : *c->name == '*' ? __builtin_mul_overflow(a, b, &result)
                                         : b <= 0;
    if (fails)
        lehr_jinja_fail(c->run, "a number is too large, or a divisor is not positive; correct the template");
    if (is_named(c, "//") || is_named(c, "%"))
        result = is_named(c, "//") ? lehr_floor_div(a, b) : a % b + (a % b < 0 ? b : 0);
    return lehr_jinja_integer(result);
}

static value concatenate(const call *c) {
    lehr_text text = {.arena = c->run->arena};
    for (int i = 0; i < 2; i++)
        lehr_jinja_write(c->run, &text, is_named(c, "~") ? lehr_jinja_text(c->run, c->in[i]) : string_at(c, i));
    return lehr_jinja_string(lehr_span_of_text(&text));
}

static value add(const call *c) {
    if (c->in[0].type == LEHR_JINJA_STRING || c->in[1].type == LEHR_JINJA_STRING)
        return concatenate(c);
    if (c->in[0].type != LEHR_JINJA_LIST || c->in[1].type != LEHR_JINJA_LIST)
        return arithmetic(c);
    const value list = new_list(c);
    for (int i = 0; i < 2; i++)
        LEHR_EACH (entry, *c->in[i].entries)
            lehr_jinja_append(c->run, list, entry->value);
    return list;
}

static value equals(const call *c) {
    return lehr_jinja_boolean(lehr_jinja_are_equal(c->run, c->in[0], c->in[1]) != is_named(c, "!="));
}

static value compare(const call *c) {
    const int64_t a = integer_at(c, 0), b = integer_at(c, 1);
    return lehr_jinja_boolean(strchr(c->name, a < b ? '<' : a > b ? '>' : '=') != NULL);
}

static value is_in(const call *c) {
    if (c->in[1].type == LEHR_JINJA_STRING) {
        const lehr_span part = string_at(c, 0), whole = string_at(c, 1);
        return lehr_jinja_boolean(memmem(whole.bytes, whole.size, part.bytes, part.size) != NULL);
    }
    const value list = lehr_jinja_elements(c->run, c->in[1]);
    bool found = false;
    LEHR_EACH (entry, *list.entries)
        found = found || lehr_jinja_are_equal(c->run, c->in[0], entry->value);
    return lehr_jinja_boolean(found);
}

static int64_t slice_bound(const call *c, int i, int64_t count, int64_t step) {
    const int64_t low = step > 0 ? 0 : -1, high = count + low;
    if (!is_given(c->in[i]))
        return (i == 1) == (step > 0) ? low : high;
    return lehr_bound(integer_at(c, i) + (integer_at(c, i) < 0 ? count : 0), low, high);
}

static value slice(const call *c) {
    if (c->in[0].type != LEHR_JINJA_LIST && c->in[0].type != LEHR_JINJA_STRING)
        lehr_jinja_refuse_type(c->run, c->in[0], "a list or a string");
    const struct lehr_jinja_entries *all = lehr_jinja_elements(c->run, c->in[0]).entries;
    const int64_t step = is_given(c->in[3]) ? lehr_bound(integer_at(c, 3), -INT32_MAX, INT32_MAX) : 1;
    if (step == 0)
        lehr_jinja_fail(c->run, "a slice has the step 0; correct the template");
    const int64_t end = slice_bound(c, 2, all->count, step);
    const value part = new_list(c);
    for (int64_t i = slice_bound(c, 1, all->count, step); step > 0 ? i < end : i > end; i += step)
        lehr_jinja_append(c->run, part, all->at[i].value);
    return c->in[0].type == LEHR_JINJA_LIST ? part : joined(c->run, part, lehr_span_of(""));
}

/* Strings. */

static value as_string(const call *c) { return lehr_jinja_string(string_at(c, 0)); }

static value strip(const call *c) {
    const lehr_span characters = is_given(c->in[1]) ? string_at(c, 1) : (lehr_span){0}, text = string_at(c, 0);
    const lehr_span rest = is_named(c, ".rstrip") ? text : lehr_strip_start(text, characters);
    return lehr_jinja_string(is_named(c, ".lstrip") ? rest : lehr_strip_end(rest, characters));
}

static value has_affix(const call *c) {
    const lehr_span text = string_at(c, 0), affix = string_at(c, 1);
    if (affix.size > text.size)
        return lehr_jinja_boolean(false);
    const size_t start = is_named(c, ".endswith") ? text.size - affix.size : 0;
    return lehr_jinja_boolean(memcmp(text.bytes + start, affix.bytes, affix.size) == 0);
}

/* At the first `cuts` separators, or at all if that is negative. */
static value split_at(const call *c, int64_t cuts) {
    const lehr_span text = string_at(c, 0), separator = string_at(c, 1);
    if (separator.size == 0)
        lehr_jinja_lacks(c->run, "empty separator of", c->name + 1);
    const value parts = new_list(c);
    const char *at = text.bytes, *end = at + text.size;
    for (const char *cut; cuts != 0 && (cut = memmem(at, (size_t)(end - at), separator.bytes, separator.size));
         cuts -= cuts > 0) {
        lehr_jinja_append(c->run, parts, lehr_jinja_string(lehr_span_between(at, cut)));
        at = cut + separator.size;
    }
    lehr_jinja_append(c->run, parts, lehr_jinja_string(lehr_span_between(at, end)));
    return parts;
}

static value split(const call *c) { return split_at(c, c->count > 2 ? integer_at(c, 2) : -1); }

static value replace(const call *c) {
    return joined(c->run, split_at(c, c->count > 3 ? integer_at(c, 3) : -1), string_at(c, 2));
}

static value change_case(const call *c) {
    const lehr_span text = string_at(c, 0);
    const char *name = c->name + 1;
    char *changed = LEHR_NEW(c->run->arena, char, text.size + 1);
    for (size_t i = 0; i < text.size; i++) {
        const unsigned char byte = (unsigned char)text.bytes[i];
        if (!isascii(byte))
            lehr_jinja_lacks(c->run, "letters beyond ASCII in", name);
        const bool is_capital = strcmp(name, "upper") == 0 || (i == 0 && strcmp(name, "capitalize") == 0);
        changed[i] = (char)(is_capital ? toupper(byte) : tolower(byte));
    }
    return lehr_jinja_string((lehr_span){changed, text.size});
}

/* Lists and mappings. */

static value as_list(const call *c) { return lehr_jinja_elements(c->run, c->in[0]); }
static value length(const call *c) { return lehr_jinja_integer(as_list(c).entries->count); }
static value join(const call *c) { return joined(c->run, as_list(c), string_at(c, 1)); }

static value first_or_last(const call *c) {
    return lehr_jinja_item(c->run, as_list(c), lehr_jinja_integer(is_named(c, "|first") ? 0 : -1));
}

static value or_default(const call *c) {
    const bool is_missing =
        lehr_jinja_is_true(c->in[2]) ? !lehr_jinja_is_true(c->in[0]) : c->in[0].type == LEHR_JINJA_UNDEFINED;
    return !is_missing ? c->in[0] : c->count > 1 ? c->in[1] : lehr_jinja_string(lehr_span_of(""));
}

static value mapping_of(const call *c) {
    if (c->in[0].type != LEHR_JINJA_MAPPING)
        lehr_jinja_refuse_type(c->run, c->in[0], "a mapping");
    return c->in[0];
}

static value get(const call *c) {
    const value *found = lehr_jinja_find(c->run, mapping_of(c), string_at(c, 1));
    return found ? *found : c->count > 2 ? c->in[2] : (value){LEHR_JINJA_NONE};
}

static value items(const call *c) {
    const value mapping = mapping_of(c), pairs = new_list(c);
    LEHR_EACH (entry, *mapping.entries) {
        const value pair = new_list(c);
        lehr_jinja_append(c->run, pair, lehr_jinja_string(entry->key));
        lehr_jinja_append(c->run, pair, entry->value);
        lehr_jinja_append(c->run, pairs, pair);
    }
    return pairs;
}

static bool passes_test(const call *c, value tested) {
    if (c->count < 3)
        return lehr_jinja_is_true(tested);
    const value arguments = new_list(c);
    lehr_jinja_append(c->run, arguments, tested);
    if (c->count > 3)
        lehr_jinja_append(c->run, arguments, c->in[3]);
    return lehr_jinja_call(c->run, lehr_format(c->run->arena, "?%.*s", LEHR_SHOW(string_at(c, 2))), arguments).integer;
}

static value select_by_attribute(const call *c) {
    const value all = as_list(c), kept = new_list(c);
    LEHR_EACH (entry, *all.entries) {
        lehr_jinja_spend(c->run, 1);
        if (passes_test(c, lehr_jinja_item(c->run, entry->value, c->in[1])) == is_named(c, "|selectattr"))
            lehr_jinja_append(c->run, kept, entry->value);
    }
    return kept;
}

/* JSON, as Python writes it. */

typedef struct {
    lehr_jinja_run *run;
    lehr_text text;
    int64_t indent; /* negative for one line */
} json_writer;

static void put(json_writer *w, const char *text) { lehr_jinja_write(w->run, &w->text, lehr_span_of(text)); }

static void put_string(json_writer *w, lehr_span string) {
    static const char special[] = "\"\\\b\f\n\r\t", escaped[] = "\"\\bfnrt";
    lehr_jinja_spend(w->run, string.size / BYTES_PER_WORK);
    put(w, "\"");
    for (const char *at = string.bytes; at < string.bytes + string.size; at++) {
        const char *found = *at ? strchr(special, *at) : NULL;
        if (found)
            lehr_append(&w->text, "\\%c", escaped[found - special]);
        else if ((unsigned char)*at < ' ')
            lehr_append(&w->text, "\\u%04x", (unsigned)*at);
        else
            lehr_append_bytes(&w->text, at, 1);
    }
    put(w, "\"");
}

static void break_line(json_writer *w, int level) {
    if (w->indent >= 0)
        put(w, lehr_format(w->run->arena, "\n%*s", (int)w->indent * level, ""));
}

static void put_value(json_writer *w, value v, int level);

static void put_container(json_writer *w, value v, int level) {
    const bool is_list = v.type == LEHR_JINJA_LIST;
    put(w, is_list ? "[" : "{");
    LEHR_EACH (entry, *v.entries) {
        if (entry > v.entries->at)
            put(w, w->indent < 0 ? ", " : ",");
        break_line(w, level + 1);
        if (!is_list) {
            put_string(w, entry->key);
            put(w, ": ");
        }
        put_value(w, entry->value, level + 1);
    }
    if (v.entries->count > 0)
        break_line(w, level);
    put(w, is_list ? "]" : "}");
}

static void put_value(json_writer *w, value v, int level) {
    lehr_jinja_descend(w->run);
    if (v.type == LEHR_JINJA_UNDEFINED || v.type == LEHR_JINJA_NAMESPACE)
        lehr_jinja_refuse_type(w->run, v, "a value that JSON can hold");
    if (v.type == LEHR_JINJA_LIST || v.type == LEHR_JINJA_MAPPING)
        put_container(w, v, level);
    else if (v.type == LEHR_JINJA_STRING)
        put_string(w, v.string);
    else if (v.type == LEHR_JINJA_NONE || v.type == LEHR_JINJA_BOOLEAN)
        put(w, v.type == LEHR_JINJA_NONE ? "null" : v.integer ? "true" : "false");
    else
        lehr_jinja_write(w->run, &w->text, lehr_jinja_text(w->run, v));
    w->run->depth--;
}

static value to_json(const call *c) {
    enum { WIDEST_INDENT = 64 };
    if (lehr_jinja_is_true(c->in[1]))
        lehr_jinja_lacks(c->run, "argument", "ensure_ascii");
    json_writer w = {
        c->run, {.arena = c->run->arena}, is_given(c->in[2]) ? lehr_bound(integer_at(c, 2), 0, WIDEST_INDENT) : -1};
    put_value(&w, c->in[0], 0);
    return lehr_jinja_string(lehr_span_of_text(&w.text));
}

/* Tests. */

static value is_defined(const call *c) { return lehr_jinja_boolean(c->in[0].type != LEHR_JINJA_UNDEFINED); }
static value is_undefined(const call *c) { return lehr_jinja_boolean(c->in[0].type == LEHR_JINJA_UNDEFINED); }
static value is_none(const call *c) { return lehr_jinja_boolean(c->in[0].type == LEHR_JINJA_NONE); }
static value is_string(const call *c) { return lehr_jinja_boolean(c->in[0].type == LEHR_JINJA_STRING); }
static value is_mapping(const call *c) { return lehr_jinja_boolean(c->in[0].type == LEHR_JINJA_MAPPING); }

static value is_number(const call *c) {
    return lehr_jinja_boolean(c->in[0].type >= LEHR_JINJA_BOOLEAN && c->in[0].type <= LEHR_JINJA_FLOAT);
}

static value is_iterable(const call *c) {
    const lehr_jinja_type type = c->in[0].type;
    return lehr_jinja_boolean(type == LEHR_JINJA_UNDEFINED ||
                              (type >= LEHR_JINJA_STRING && type <= LEHR_JINJA_MAPPING));
}

static value is_that_boolean(const call *c) {
    return lehr_jinja_boolean(c->in[0].type == LEHR_JINJA_BOOLEAN && c->in[0].integer == is_named(c, "?true"));
}

/* Functions. */

static value range(const call *c) {
    const int64_t end = integer_at(c, c->count > 1);
    const int64_t step = c->count > 2 ? integer_at(c, 2) : 1;
    const value list = new_list(c);
    bool is_past = false;
    for (int64_t i = c->count > 1 ? integer_at(c, 0) : 0; !is_past && (step > 0 ? i < end : i > end);) {
        lehr_jinja_append(c->run, list, lehr_jinja_integer(i));
        is_past = __builtin_add_overflow(i, step, &i);
    }
    return list;
}

static value raise_exception(const call *c) {
    enum { SHOWN_BYTES = 300 };
    const lehr_span message = lehr_jinja_text(c->run, c->in[0]);
    lehr_jinja_fail(c->run, "it says \"%.*s\"", (int)lehr_min((int64_t)message.size, SHOWN_BYTES), message.bytes);
}

static value strftime_now(const call *c) {
    enum { MOST_BYTES = 256 };
    char *text = LEHR_NEW(c->run->arena, char, MOST_BYTES);
    const char *format = lehr_format(c->run->arena, "%.*s", LEHR_SHOW(string_at(c, 0)));
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* strftime takes no arguments that a format could misread */
    return lehr_jinja_string((lehr_span){text, strftime(text, MOST_BYTES, format, &c->run->jinja->date)});
#pragma GCC diagnostic pop
}

static const struct builtin {
    const char *names; /* each with a space on both sides */
    value (*function)(const call *c);
    int most_arguments;
    const char *keywords[MOST_ARGUMENTS]; /* by position */
} builtins[] = {
    {" + ", add, 2},
    {" == != ?equalto ?eq ?== ", equals, 2},
    {" ~ ", concatenate, 2},
    {" - * // % ", arithmetic, 2},
    {" < <= > >= ", compare, 2},
    {" in ?in ", is_in, 2},
    {" [:] ", slice, 4},
    {" ?defined ", is_defined, 1},
    {" ?undefined ", is_undefined, 1},
    {" ?none ", is_none, 1},
    {" ?string ", is_string, 1},
    {" ?mapping ", is_mapping, 1},
    {" ?number ", is_number, 1},
    {" ?iterable ?sequence ", is_iterable, 1},
    {" ?true ?false ", is_that_boolean, 1},
    {" |string ", as_string, 1},
    {" |trim .strip .lstrip .rstrip ", strip, 2},
    {" .startswith .endswith ", has_affix, 2},
    {" .split ", split, 3},
    {" |replace .replace ", replace, 4},
    {" |upper |lower |capitalize .upper .lower .capitalize ", change_case, 1},
    {" |list .keys ", as_list, 1},
    {" |length |count ", length, 1},
    {" |join ", join, 2},
    {" |first |last ", first_or_last, 1},
    {" |default ", or_default, 3, {NULL, "default_value", "boolean"}},
    {" .get ", get, 3},
    {" |items .items ", items, 1},
    {" |selectattr |rejectattr ", select_by_attribute, 4},
    {" |tojson ", to_json, 3, {NULL, "ensure_ascii", "indent"}},
    {" range ", range, 3},
    {" raise_exception ", raise_exception, 1},
    {" strftime_now ", strftime_now, 1},
};

/* NULL if there is none. */
static const struct builtin *find_builtin(const char *name) {
    char word[32];
    if (snprintf(word, sizeof word, " %s ", name) >= (int)sizeof word || strchr(name, ' '))
        return NULL;
    for (int i = 0; i < LEHR_LENGTH(builtins); i++)
        if (strstr(builtins[i].names, word))
            return &builtins[i];
    return NULL;
}

bool lehr_jinja_has_function(const char *name) { return strcmp(name, "namespace") == 0 || find_builtin(name); }

static int position_of(const lehr_jinja_run *run, const struct builtin *b, lehr_span keyword) {
    for (int i = 0; i < MOST_ARGUMENTS; i++)
        if (b->keywords[i] && lehr_span_is(keyword, b->keywords[i]))
            return i;
    lehr_jinja_lacks(run, "argument", lehr_format(run->arena, "%.*s", LEHR_SHOW(keyword)));
}

static value make_namespace(lehr_jinja_run *run, value arguments) {
    LEHR_EACH (entry, *arguments.entries) {
        if (entry->key.size == 0)
            lehr_jinja_lacks(run, "arguments without a keyword of", "namespace");
    }
    return (value){LEHR_JINJA_NAMESPACE, .entries = arguments.entries};
}

value lehr_jinja_call(lehr_jinja_run *run, const char *name, value arguments) {
    if (strcmp(name, "namespace") == 0)
        return make_namespace(run, arguments);
    const struct builtin *b = find_builtin(name);
    const char *kind = *name == '|' ? "filter" : *name == '?' ? "test" : *name == '.' ? "method" : NULL;
    if (!b)
        lehr_jinja_lacks(run, kind ? kind : "function", name + (kind != NULL));
    call c = {run, name, .count = arguments.entries->count};
    if (c.count > b->most_arguments)
        lehr_jinja_lacks(run, "further arguments of", name + (kind != NULL));
    for (int i = 0; i < c.count; i++) {
        const lehr_jinja_entry *argument = &arguments.entries->at[i];
        c.in[argument->key.size > 0 ? position_of(run, b, argument->key) : i] = argument->value;
    }
    return b->function(&c);
}
