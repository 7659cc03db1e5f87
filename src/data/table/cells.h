/* What one cell of a table means, as people and spreadsheets write it. */
#ifndef LEHR_DATA_TABLE_CELLS_H
#define LEHR_DATA_TABLE_CELLS_H

#include "data/support.h"

/* 1,234 and 01/02/2024 can each be read in two ways. */
typedef enum {
    LEHR_NO_CONVENTION = -1,
    LEHR_DECIMAL_POINT = 0,
    LEHR_DECIMAL_COMMA = 1,
    LEHR_MONTH_FIRST = 0,
    LEHR_DAY_FIRST = 1,
} lehr_convention;

typedef struct {
    double value[2]; /* by convention; NaN in one that does not allow the cell */
    lehr_span unit;  /* of a number: a currency's sign, "%", or a word after a space; else empty */
    bool has_leading_zero, has_time;
} lehr_reading;

/* A number within the range of f32, with any marks between its thousands. 12% is 0.12, and (12) is -12. */
bool lehr_read_numeral(lehr_span cell, lehr_reading *reading);
/* A date, a time of day or both, as seconds since 1970 in the writer's local time. */
bool lehr_read_date(lehr_span cell, lehr_reading *reading);
/* 1 for true or yes and 0 for false or no, in the languages of common spreadsheets. Otherwise NaN. */
double lehr_read_boolean(lehr_span cell);
bool lehr_is_currency(lehr_span unit);

/* Whether the cell marks a missing value, as pandas, R, databases, JavaScript and spreadsheets write it. "None" does
 * not, as it is often a category. */
bool lehr_is_missing(lehr_span cell);
/* Words such as "unknown", which among numbers stand for one that is missing. */
bool lehr_is_placeholder(lehr_span cell);

/* These give a string in the arena, and "" on failure. Text that is not UTF-8 stays as it is. */

/* Unicode's composed form. */
const char *lehr_composed(lehr_arena *arena, const char *text);
/* A normal form under which spellings of one word or number are equal. It drops case, full-width forms, and spaces,
 * points and underscores that are not between two digits. A single character, such as "a" or "A", stays as it is. */
const char *lehr_likeness(lehr_arena *arena, const char *text);

#endif
