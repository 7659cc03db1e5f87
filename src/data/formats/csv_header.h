/* The names of a CSV file's columns. */
#ifndef LEHR_DATA_FORMATS_CSV_HEADER_H
#define LEHR_DATA_FORMATS_CSV_HEADER_H

#include "data/formats/csv.h"

/* Reads the header, and gives a name for each column, in the arena. Without one they are "1", "2" and so on. NULL on
 * failure, as when the first row is data. */
const char **lehr_csv_names(lehr_csv *csv, lehr_arena *arena, bool no_header, bool reads_as_0_1);
/* Makes a second "a" into "a.1", as pandas does. */
bool lehr_number_duplicate_names(lehr_arena *arena, const char **names, int count);

/* Whether the name is the prefix and then a number. */
bool lehr_is_numbered(const char *name, const char *prefix);
/* Whether it is empty, or one that pandas, Arrow or readr make up for a column that had none. */
bool lehr_is_made_up_name(const char *name);

#endif
