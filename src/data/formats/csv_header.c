#include "data/formats/csv_header.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "runtime/context.h"

static bool recurs_in_column(const lehr_csv *csv, int column) {
    lehr_csv ahead = lehr_csv_ahead(csv);
    const lehr_span name = csv->cells.at[column];
    while (lehr_csv_next(&ahead))
        if (lehr_is_same_span(ahead.cells.at[column], name))
            return true;
    return false;
}

/* Numbers can be names if they count up by one, as years do and the columns that pandas numbers from 0. */
static bool is_data(const lehr_csv *csv) {
    int numbers = 0, in_sequence = 0, word = -1;
    double first = NAN, previous = NAN;
    for (int i = 0; i < csv->width; i++) {
        const double number = lehr_csv_number(csv, csv->cells.at[i]);
        first = numbers == 0 ? number : first;
        numbers += !isnan(number);
        in_sequence += number == previous + 1;
        previous = number;
        word = isnan(number) && csv->cells.at[i].size > 0 ? i : word;
    }
    if (2 * numbers < csv->used_width)
        return false;
    if (in_sequence != numbers - 1 || (first != 0 && numbers < 3))
        return true;
    return word >= 0 ? recurs_in_column(csv, word) : first != 0 || numbers < 3;
}

/* If it were the last name that is missing, every column would be read under its neighbour's. */
static bool check_row_names(const lehr_csv *csv) {
    lehr_csv ahead = lehr_csv_ahead(csv);
    lehr_map seen = {.arena = csv->arena};
    while (lehr_csv_next(&ahead)) {
        const lehr_span cell = ahead.cells.at[0];
        const double number = lehr_csv_number(&ahead, cell);
        void **place = lehr_map_slot(&seen, cell.bytes, cell.size);
        if (!place || *place || number > floor(number))
            return lehr_csv_refuse(csv,
                                   "the header has %d names for %d cells, and the first cells are no row names, as in "
                                   "R; add the name that is missing",
                                   csv->used_width - 1, csv->used_width);
        *place = place;
    }
    return !lehr_failed(csv->context);
}

static bool read_header(lehr_csv *csv, bool reads_as_0_1) {
    if (!lehr_csv_header(csv, !reads_as_0_1))
        return lehr_fail(csv->context, LEHR_ERROR_FILE, "%s has no row with the columns' names; add one",
                         csv->file->name);
    if (!reads_as_0_1 && is_data(csv))
        return lehr_csv_refuse(csv, "this row holds numbers, not the columns' names; add a row of names, or set "
                                    "header to false");
    return !csv->has_row_names || check_row_names(csv);
}

const char **lehr_csv_names(lehr_csv *csv, lehr_arena *arena, bool no_header, bool reads_as_0_1) {
    const char **names = no_header || read_header(csv, reads_as_0_1) ? LEHR_NEW(arena, const char *, csv->width) : NULL;
    for (int i = 0; names && i < csv->width; i++)
        names[i] = !no_header            ? lehr_csv_string(arena, csv->cells.at[i])
                   : i < csv->used_width ? lehr_format(arena, "%d", i + 1)
                                         : "";
    return lehr_failed(csv->context) ? NULL : names;
}

bool lehr_number_duplicate_names(lehr_arena *arena, const char **names, int count) {
    lehr_arena scratch = {.error = arena->error};
    lehr_map copies = {.arena = &scratch};
    for (const char **name = names; name < names + count; name++) {
        void **slot = lehr_map_slot(&copies, *name, strlen(*name));
        const char *stem = *name;
        for (int *made = slot ? *slot : NULL; made && slot && *slot;) {
            *name = lehr_format(arena, "%s.%d", stem, ++*made);
            slot = **name ? lehr_map_slot(&copies, *name, strlen(*name)) : NULL;
        }
        if (slot)
            *slot = LEHR_NEW(&scratch, int, 1);
    }
    lehr_arena_release(&scratch);
    return arena->error->status == LEHR_OK;
}

bool lehr_is_numbered(const char *name, const char *prefix) {
    return lehr_span_starts_with(lehr_span_of(name), prefix) && isdigit((unsigned char)name[strlen(prefix)]);
}

bool lehr_is_made_up_name(const char *name) {
    return !*name || lehr_is_numbered(name, "Unnamed: ") || lehr_is_numbered(name, "__index_level_") ||
           lehr_is_numbered(name, "...");
}
