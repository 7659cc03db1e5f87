/* Cells that are dates or times. strptime is of no use here: it goes by the locale, and takes 31 February. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "data/table/cells.h"

enum { LAST_SHORT_YEAR = 68 /* of this century, as in POSIX */, MAX_DIGITS = 9 };

typedef struct {
    const char *at, *end;
} scan;

/* A number, or a month's name. */
typedef struct {
    int value, digits;
    bool is_name;
} field;

static bool take(scan *s, const char *text) {
    const size_t size = strlen(text);
    const bool is_next = (size_t)(s->end - s->at) >= size && strncasecmp(s->at, text, size) == 0;
    s->at += is_next ? size : 0;
    return is_next;
}

static field take_number(scan *s) {
    field f = {0};
    for (; s->at < s->end && isdigit((unsigned char)*s->at) && f.digits < MAX_DIGITS; f.digits++)
        f.value = 10 * f.value + (*s->at++ - '0');
    return f;
}

/* Its value is 0 if there is none. */
static field take_field(scan *s) {
    static const char *const months[][2] = {{"jan", "uary"},   {"feb", "ruary"}, {"mar", "ch"},    {"apr", "il"},
                                            {"may", ""},       {"jun", "e"},     {"jul", "y"},     {"aug", "ust"},
                                            {"sep", "tember"}, {"oct", "ober"},  {"nov", "ember"}, {"dec", "ember"}};
    for (int i = 0; s->at<s->end && * s->at> '9' && i < LEHR_LENGTH(months); i++) {
        if (take(s, months[i][0])) {
            take(s, months[i][1]);
            return (field){i + 1, .is_name = true};
        }
    }
    return take_number(s);
}

/* 0 if there is none. */
static char take_separator(scan *s) {
    if (take(s, ", "))
        return ' ';
    return (char)(s->at < s->end && *s->at && strchr("-/. ", *s->at) ? *s->at++ : 0);
}

/* NaN if there is no such day. */
static double seconds_at(field year, field month, field day) {
    if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits > 2 || day.is_name)
        return NAN;
    const int century = year.digits == 4 ? 0 : year.value <= LAST_SHORT_YEAR ? 2000 : 1900;
    struct tm date = {.tm_year = century + year.value - 1900, .tm_mon = month.value - 1, .tm_mday = day.value};
    const time_t seconds = timegm(&date);
    return date.tm_mon == month.value - 1 && date.tm_mday == day.value ? (double)seconds : NAN;
}

static void take_day(scan *s, double value[2]) {
    const field a = take_field(s);
    const char separator = take_separator(s);
    const field b = take_field(s);
    value[0] = value[1] = NAN;
    if (!separator || a.value == 0 || b.value == 0)
        return;
    if (s->at == s->end) { /* 2024-01, or Jan 2024 */
        if ((a.digits == 4 && b.digits == 2 && separator == '-') || (a.is_name && b.digits == 4))
            value[0] = value[1] = seconds_at(a.is_name ? b : a, a.is_name ? a : b, (field){.value = 1});
        return;
    }
    if (take_separator(s) != separator || (separator == ' ' && !a.is_name && !b.is_name))
        return;
    const field c = take_number(s);
    if (a.digits == 4) {
        value[0] = value[1] = seconds_at(a, b, c);
    } else if (a.is_name || b.is_name) {
        value[0] = value[1] = seconds_at(c, a.is_name ? a : b, a.is_name ? b : a);
    } else if (separator != '.') {
        value[LEHR_MONTH_FIRST] = seconds_at(c, a, b);
        value[LEHR_DAY_FIRST] = seconds_at(c, b, a);
    } else if (c.digits == 4 || a.digits + b.digits == 4) { /* 1.2.10 is a version */
        value[0] = value[1] = seconds_at(c, b, a);
    }
}

/* The hour on the writer's clock says more than the moment, so the zone is passed over. */
static void take_zone(scan *s) {
    take(s, " ");
    if (!take(s, "Z") && !take(s, "UTC"))
        take(s, "GMT");
    if ((take(s, "+") || take(s, "-")) && take_number(s).digits > 0 && take(s, ":"))
        take_number(s);
}

/* NaN unless the rest of the cell is a time. */
static double take_time(scan *s) {
    field hour = take_number(s);
    const field minute = take(s, ":") ? take_number(s) : (field){0};
    const field second = take(s, ":") ? take_number(s) : (field){.digits = 2};
    const field fraction = take(s, ".") || take(s, ",") ? take_number(s) : (field){0};
    take(s, " ");
    const bool is_afternoon = take(s, "pm");
    if (is_afternoon || take(s, "am"))
        hour.value = hour.value % 12 + 12 * is_afternoon;
    take_zone(s);
    if (s->at < s->end || hour.digits == 0 || minute.digits != 2 || minute.value > 59 || second.digits != 2 ||
        second.value > 60)
        return NAN;
    return 3600.0 * hour.value + 60 * minute.value + second.value + fraction.value / pow(10, fraction.digits);
}

bool lehr_read_date(lehr_span cell, lehr_reading *reading) {
    scan s = {cell.bytes, cell.bytes + cell.size};
    *reading = (lehr_reading){0};
    double time = take_time(&s);
    if (isnan(time)) {
        s.at = cell.bytes;
        take_day(&s, reading->value);
        time = s.at == s.end ? 0 : take(&s, "T") || take(&s, " ") || take(&s, ", ") ? take_time(&s) : NAN;
    }
    reading->value[0] += time;
    reading->value[1] += time;
    reading->has_time = time > 0;
    return !isnan(reading->value[0]) || !isnan(reading->value[1]);
}
