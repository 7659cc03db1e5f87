/* Cells that are numbers. One pass over the digits gives the value in both conventions, to within f64's rounding. */
#include <float.h>
#include <math.h>
#include <string.h>

#include <utf8proc.h>

#include "base/integers.h"
#include "base/utf8.h"
#include "data/table/cells.h"

#define MOST_DIGITS UINT64_C(1000000000000000000) /* one more digit still fits 64 bits */

enum { MAX_EXPONENT = 999, MAX_UNIT_BYTES = 12, MINUS_SIGN = 0x2212, APOSTROPHE = 0x2019 };

typedef struct {
    const char *at, *end;
    bool is_negative;
    lehr_span unit;

    uint64_t digits; /* without their marks */
    int64_t exponent;
    /* The marks cut the digits into runs. */
    int64_t marks, first_run, previous_run, last_run;
    uint32_t first_mark, last_mark;
    bool starts_with_zero;
    bool is_grouped; /* all marks but the last are alike, and lie as those between thousands do */
} scan;

static inline bool is_digit(const scan *s, const char *at) { return at < s->end && (unsigned)(*at - '0') < 10; }

/* The next character, and its length in `bytes`. 0 at the end, and for a byte that is not UTF-8. */
static inline uint32_t peek(const scan *s, int *bytes) {
    uint32_t code = 0;
    *bytes = s->at < s->end ? lehr_utf8_decode(s->at, (size_t)(s->end - s->at), &code) : 0;
    return *bytes > 0 ? code : 0;
}

static bool is_space(uint32_t code) { return code == ' ' || code == 0xA0 || code == 0x2009 || code == 0x202F; }
static bool is_currency(uint32_t code) { return utf8proc_category((utf8proc_int32_t)code) == UTF8PROC_CATEGORY_SC; }

bool lehr_is_currency(lehr_span unit) {
    uint32_t code;
    return unit.size > 0 && (size_t)lehr_utf8_decode(unit.bytes, unit.size, &code) == unit.size && is_currency(code);
}

/* The digits. */

#define EACH_BYTE(byte) (UINT64_MAX / UINT8_MAX * (byte))

/* Eight digits at once, in three steps that each join neighbours. -1 unless all eight bytes are digits. */
static inline int64_t eight_digits(const char *at) {
    uint64_t x;
    memcpy(&x, at, sizeof x);
    x ^= EACH_BYTE('0');
    if ((x | (x + EACH_BYTE(0x80 - 10))) & EACH_BYTE(0x80))
        return -1;
    x = (10 * x + (x >> 8)) & UINT64_C(0x00FF00FF00FF00FF);
    x = (100 * x + (x >> 16)) & UINT64_C(0x0000FFFF0000FFFF);
    return (int64_t)((10000 * x + (x >> 32)) & UINT32_MAX);
}

static inline int64_t take_run(scan *s) {
    const char *start = s->at, *at = start;
    uint64_t digits = s->digits;
    for (int64_t more; s->end - at >= 8 && digits < MOST_DIGITS / 10000000 && (more = eight_digits(at)) >= 0; at += 8)
        digits = 100000000 * digits + (uint64_t)more;
    for (; is_digit(s, at); at++) {
        if (digits < MOST_DIGITS)
            digits = 10 * digits + (uint64_t)(*at - '0');
        else
            s->exponent++;
    }
    s->digits = digits;
    s->at = at;
    return at - start;
}

/* Whether the last mark may stand between thousands too. India writes 12,34,567. */
static inline bool ends_group(const scan *s) {
    return s->is_grouped && s->last_mark == s->first_mark && s->last_run == 3 && s->first_run >= 1 &&
           s->first_run <= 3 && !s->starts_with_zero;
}

static inline bool take_mark(scan *s) {
    int bytes;
    const uint32_t mark = peek(s, &bytes);
    const bool is_decimal = mark == '.' || mark == ',';
    if (!is_decimal && !((mark == '\'' || mark == APOSTROPHE || is_space(mark)) && is_digit(s, s->at + bytes)))
        return false;
    if (s->marks++ == 0)
        s->first_mark = mark;
    else
        s->is_grouped &= s->last_mark == s->first_mark && (s->last_run == 3 || (s->last_run == 2 && mark == ','));
    s->last_mark = mark;
    s->at += bytes;
    return true;
}

static void take_exponent(scan *s) {
    const char *at = s->at + 1;
    const bool is_negative = at < s->end && *at == '-';
    at += is_negative || (at < s->end && *at == '+');
    int64_t exponent = 0;
    for (; is_digit(s, at); s->at = ++at)
        exponent = lehr_min(10 * exponent + (*at - '0'), MAX_EXPONENT);
    s->exponent += is_negative ? -exponent : exponent;
}

static inline bool take_digits(scan *s) {
    s->starts_with_zero = s->at < s->end && *s->at == '0';
    s->is_grouped = true;
    s->first_run = s->last_run = take_run(s);
    while (s->at < s->end && take_mark(s)) {
        s->previous_run = s->last_run;
        s->last_run = take_run(s);
    }
    if (s->first_run + s->last_run == 0)
        return false;
    if (s->at < s->end && (*s->at == 'e' || *s->at == 'E'))
        take_exponent(s);
    return true;
}

static inline double scaled(const scan *s, int64_t fraction_digits) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    const int64_t exponent = s->exponent - fraction_digits, size = exponent < 0 ? -exponent : exponent;
    const double power = size < LEHR_LENGTH(powers) ? powers[size] : pow(10, (double)size);
    const double number = exponent < 0 ? (double)s->digits / power : (double)s->digits * power;
    return number <= FLT_MAX ? number * (1 - 2 * s->is_negative) + 0.0 : NAN;
}

static inline double value_with(const scan *s, uint32_t decimal_mark) {
    if (s->last_mark != decimal_mark)
        return ends_group(s) ? scaled(s, 0) : NAN;
    const bool has_whole_groups = s->first_mark != decimal_mark && s->is_grouped && s->previous_run == 3 &&
                                  s->first_run >= 1 && s->first_run <= 3;
    return s->marks == 1 || has_whole_groups ? scaled(s, s->last_run) : NAN;
}

/* What stands around them. */

static void take_spaces(scan *s) {
    for (int bytes; is_space(peek(s, &bytes));)
        s->at += bytes;
}

static bool take_sign(scan *s) {
    int bytes;
    const uint32_t code = peek(s, &bytes);
    if (code != '-' && code != '+' && code != MINUS_SIGN)
        return false;
    s->is_negative = code != '+';
    s->at += bytes;
    return true;
}

/* -$5, $-5 and (5). */
static void take_prefix(scan *s) {
    s->is_negative = *s->at == '(' && s->end[-1] == ')';
    s->at += s->is_negative;
    s->end -= s->is_negative;
    const bool has_sign = s->is_negative || take_sign(s);
    int bytes;
    if (is_digit(s, s->at) || !is_currency(peek(s, &bytes)))
        return;
    s->unit = (lehr_span){s->at, (size_t)bytes};
    s->at += bytes;
    take_spaces(s);
    if (!has_sign)
        take_sign(s);
}

static bool is_word(lehr_span text) {
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.bytes[i] < 'A' && text.bytes[i] != '/')
            return false;
    return text.size <= MAX_UNIT_BYTES;
}

static bool take_suffix(scan *s) {
    const char *digits_end = s->at;
    take_spaces(s);
    if (s->unit.size > 0 || s->at == s->end)
        return false;
    s->unit = lehr_span_between(s->at, s->end);
    if (lehr_span_is(s->unit, "%"))
        s->exponent -= 2;
    return lehr_span_is(s->unit, "%") || lehr_is_currency(s->unit) || (s->at > digits_end && is_word(s->unit));
}

/* The quick way for most cells of a large table: digits, with a sign and a fraction that cannot be thousands. */
static inline bool read_fraction(lehr_span cell, lehr_reading *reading) {
    scan s = {
        .at = cell.bytes + (*cell.bytes == '-'), .end = cell.bytes + cell.size, .is_negative = *cell.bytes == '-'};
    if (take_run(&s) == 0 || s.at == s.end || (*s.at != '.' && *s.at != ','))
        return false;
    const bool has_comma = *s.at++ == ',';
    const int64_t fraction_digits = take_run(&s);
    if (s.at < s.end || fraction_digits == 3)
        return false;
    const double value = scaled(&s, fraction_digits);
    *reading = (lehr_reading){{has_comma ? NAN : value, has_comma ? value : NAN}};
    return !isnan(value);
}

static bool read_any(lehr_span cell, lehr_reading *reading) {
    scan s = {.at = cell.bytes, .end = cell.bytes + cell.size};
    if (!is_digit(&s, s.at))
        take_prefix(&s);
    if (!take_digits(&s) || (s.at < s.end && !take_suffix(&s)))
        return false;
    reading->value[LEHR_DECIMAL_POINT] = s.marks == 0 ? scaled(&s, 0) : value_with(&s, '.');
    reading->value[LEHR_DECIMAL_COMMA] = s.marks == 0 ? reading->value[LEHR_DECIMAL_POINT] : value_with(&s, ',');
    reading->unit = s.unit;
    reading->has_leading_zero = s.starts_with_zero && s.first_run > 1 && s.marks == 0;
    reading->has_time = false;
    return !isnan(reading->value[LEHR_DECIMAL_POINT]) || !isnan(reading->value[LEHR_DECIMAL_COMMA]);
}

bool lehr_read_numeral(lehr_span cell, lehr_reading *reading) {
    return cell.size > 0 && (read_fraction(cell, reading) || read_any(cell, reading));
}
