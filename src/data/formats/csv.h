/* The records of a CSV file, as spreadsheets save it. */
#ifndef LEHR_DATA_FORMATS_CSV_H
#define LEHR_DATA_FORMATS_CSV_H

#include "data/store.h"

enum { LEHR_MAX_COLUMNS = 1 << 20 };

/* A copy of it keeps a place in the file, to come back to. */
typedef struct {
    lehr_context *context;
    lehr_store *file;
    lehr_arena *arena;
    const char *at, *end;
    char delimiter;
    int width;

    int64_t line, next_line;    /* where this record and the next start */
    LEHR_LIST(lehr_span) cells; /* of this record, without the quotes and spaces around them */
    bool is_malformed;
} lehr_csv;

/* Finds the delimiter and the number of columns, and moves past any title if `skips_titles`. */
bool lehr_csv_open(lehr_csv *csv, lehr_context *context, lehr_arena *arena, const char *path, bool skips_titles);
/* Reads the next record that is not empty, which must have `width` cells. False at the end, and on failure. */
bool lehr_csv_next(lehr_csv *csv);
/* A cell's text, in which a doubled quote is one. "" on failure. */
const char *lehr_csv_string(lehr_arena *arena, lehr_span cell);
/* Fails with "PATH:LINE: " and the text. Always false. */
bool lehr_csv_refuse(const lehr_csv *csv, const char *format, ...) LEHR_PRINTF(2);

#endif
