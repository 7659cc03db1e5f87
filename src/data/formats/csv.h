/* The records of a CSV file, as spreadsheets save it. */
#ifndef LEHR_DATA_FORMATS_CSV_H
#define LEHR_DATA_FORMATS_CSV_H

#include <locale.h>

#include "data/store.h"

enum { LEHR_MAX_COLUMNS = 1 << 20 };

typedef struct {
    lehr_context *context;
    lehr_store *file;
    lehr_arena *arena;
    const char *at, *end;
    char delimiter;        /* 0 if there is one column */
    const char *lone_name; /* of a column that may be the only one; or NULL */
    locale_t c_locale;
    int width;
    int used_width;     /* without the last columns, where those only follow a separator that ends the rows */
    bool has_row_names; /* the header has no cell for the first column */

    int64_t line, next_line;    /* where this record and the next start */
    LEHR_LIST(lehr_span) cells; /* of this record, without the quotes and spaces around them */
    bool is_malformed;
} lehr_csv;

/* Finds the delimiter and the number of columns. Close it even after a failure. */
bool lehr_csv_open(lehr_csv *csv, lehr_context *context, lehr_arena *arena, const char *path);
/* Likewise for the text of a store. `lone_name` may be NULL. */
bool lehr_csv_start(lehr_csv *csv, lehr_store *file, lehr_span text, lehr_arena *arena, const char *lone_name);
void lehr_csv_close(lehr_csv *csv);
/* A second reader from the same position, for looking ahead. It needs no closing. */
lehr_csv lehr_csv_ahead(const lehr_csv *csv);
/* Reads the first record that is not a title line. R omits the name of its row-name column, which gets an empty cell.
 * False if there is no such record, and on failure. */
bool lehr_csv_header(lehr_csv *csv, bool allows_row_names);
/* Reads the next record that is not empty, as `width` cells. False at the end, and on failure. */
bool lehr_csv_next(lehr_csv *csv);
/* A decimal number within the range of f32, with a point or a comma; 1 for true and 0 for false. Otherwise NaN. */
double lehr_csv_number(const lehr_csv *csv, lehr_span cell);
/* A cell's text, in which a doubled quote is one. "" on failure. */
const char *lehr_csv_string(lehr_arena *arena, lehr_span cell);
/* Fails with "PATH:LINE: " and the text. Always false. */
bool lehr_csv_refuse(const lehr_csv *csv, const char *format, ...) LEHR_PRINTF(2);

/* A text as a cell to write: in quotes if it needs them, and if asked with a ' before what would be a formula. */
const char *lehr_csv_cell(lehr_arena *arena, const char *text, char delimiter, bool guards_formulas);

#endif
