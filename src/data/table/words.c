/* Cells that are words. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "data/table/cells.h"

bool lehr_is_missing(lehr_span cell) {
    static const char *const words[] = {"",       "?",         "n/a", "nan",     "-nan",     "null",  "(null)", "<na>",
                                        "#na",    "#n/a",      "\\N", "#div/0!", "#value!",  "#ref!", "#name?", "#num!",
                                        "#null!", "undefined", "#nv", "#wert!",  "#n/a n/a", NULL};
    return lehr_span_is_among(cell, words) || lehr_span_is(cell, "NA") || lehr_span_is(cell, "NaT");
}

bool lehr_is_placeholder(lehr_span cell) {
    static const char *const words[] = {
        "na",      "n.a.",    "n.a",           "n/d",  "n.d.",     "k.a.",      "none",         "nil",
        "missing", "unknown", "not available", "-",    "--",       "---",       "\xe2\x80\x93", "\xe2\x80\x94",
        ".",       "..",      "inf",           "-inf", "infinity", "-infinity", "0000-00-00",   "0000-00-00 00:00:00",
        NULL};
    return lehr_span_is_among(cell, words);
}

double lehr_read_boolean(lehr_span cell) {
    static const char *const yes[] = {"true",      "yes",        "wahr", "ja",   "vrai", "oui",
                                      "verdadero", "verdadeiro", "vero", "waar", NULL};
    static const char *const no[] = {"false", "no", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee", NULL};
    return lehr_span_is_among(cell, yes) ? 1 : lehr_span_is_among(cell, no) ? 0 : NAN;
}

/* NULL on failure. */
static char *mapped(lehr_arena *arena, const char *text, utf8proc_option_t changes) {
    utf8proc_uint8_t *result = NULL;
    const utf8proc_ssize_t size =
        utf8proc_map((const utf8proc_uint8_t *)text, 0, &result, UTF8PROC_NULLTERM | UTF8PROC_COMPOSE | changes);
    if (size == UTF8PROC_ERROR_NOMEM)
        lehr_error_no_memory(arena->error, strlen(text));
    char *copy = lehr_arena_string(arena, size >= 0 ? (const char *)result : text);
    free(result);
    return copy;
}

const char *lehr_composed(lehr_arena *arena, const char *text) {
    const char *copy = mapped(arena, text, 0);
    return copy ? copy : "";
}

static bool is_one_character(const char *text) {
    utf8proc_int32_t code;
    const utf8proc_ssize_t size = (utf8proc_ssize_t)strlen(text);
    return utf8proc_iterate((const utf8proc_uint8_t *)text, size, &code) == size;
}

/* The number's bits, so that no locale changes it. NULL unless the text is a plain number that f64 holds. */
static const char *likeness_of_number(lehr_arena *arena, const char *text) {
    lehr_reading r;
    if (!lehr_read_numeral(lehr_span_of(text), &r) || r.unit.size > 0)
        return NULL;
    const union {
        double number;
        unsigned long long bits;
    } x = {r.value[isnan(r.value[LEHR_DECIMAL_POINT])] + 0.0};
    return fabs(x.number) < 0x1p53 ? lehr_format(arena, " %llx", x.bits) : NULL;
}

const char *lehr_likeness(lehr_arena *arena, const char *text) {
    const char *number = likeness_of_number(arena, text);
    if (number || is_one_character(text))
        return number ? number : text;
    char *plain = mapped(arena, text, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT), *end = plain;
    if (!plain)
        return "";
    for (const char *at = plain; *at; at++)
        if (!strchr(" ._", *at) || (end > plain && isdigit((unsigned char)end[-1]) && isdigit((unsigned char)at[1])))
            *end++ = *at;
    *end = '\0';
    return plain;
}
