#include "data/formats/csv.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "data/formats/text_file.h"
#include "runtime/context.h"

enum { INSPECTED_RECORDS = 64, MAX_NUMBER_BYTES = 63 };

#define NO_BREAK_SPACE "\xc2\xa0"

bool lehr_csv_refuse(const lehr_csv *csv, const char *format, ...) {
    char fault[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    return lehr_fail(csv->context, LEHR_ERROR_FILE, "%s:%" PRId64 ": %s", csv->file->name, csv->line, fault);
}

const char *lehr_csv_string(lehr_arena *arena, lehr_span cell) {
    char *string = LEHR_NEW(arena, char, cell.size + 1), *end = string;
    for (size_t i = 0; string && i < cell.size; i++) {
        *end++ = cell.bytes[i];
        i += cell.bytes[i] == '"' && i + 1 < cell.size && cell.bytes[i + 1] == '"';
    }
    return string ? string : "";
}

double lehr_csv_number(const lehr_csv *csv, lehr_span cell) {
    if (lehr_span_is_any_case(cell, "true") || lehr_span_is_any_case(cell, "false"))
        return lehr_span_is_any_case(cell, "true");
    char digits[MAX_NUMBER_BYTES + 1] = {0}, *end;
    memcpy(digits, cell.bytes, cell.size <= MAX_NUMBER_BYTES ? cell.size : 0);
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    const double number = strtod_l(digits, &end, csv->c_locale);
    const bool is_decimal = strspn(digits, "0123456789.eE+-") == cell.size;
    return is_decimal && end > digits && !*end && fabs(number) <= FLT_MAX ? number : NAN;
}

/* Records. */

static inline lehr_span trimmed(lehr_span cell) {
    static const char *const spaces[] = {" ", "\t", NO_BREAK_SPACE};
    if (cell.size > 0 && (signed char)cell.bytes[0] > ' ' && (signed char)cell.bytes[cell.size - 1] > ' ')
        return cell;
    for (int i = 0; i < LEHR_LENGTH(spaces) && cell.size > 0; i++) {
        const size_t size = strlen(spaces[i]);
        const bool leads = lehr_span_starts_with(cell, spaces[i]);
        if (leads || (cell.size >= size && memcmp(cell.bytes + cell.size - size, spaces[i], size) == 0)) {
            cell = (lehr_span){cell.bytes + (leads ? size : 0), cell.size - size};
            i = -1;
        }
    }
    return cell;
}

/* The lowest bit that it sets lies in the first byte of the word that equals `byte`. */
static inline uint64_t find_byte(uint64_t word, char byte) {
    const uint64_t ones = UINT64_MAX / UINT8_MAX, differences = word ^ ones * (uint8_t)byte;
    return (differences - ones) & ~differences & ones << 7;
}

static inline const char *find_end_of_cell(const char *at, const char *end, char delimiter) {
    for (uint64_t word; end - at >= (ptrdiff_t)sizeof word; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        const uint64_t found = find_byte(word, delimiter) | find_byte(word, '\n') | find_byte(word, '\r');
        if (found)
            return at + __builtin_ctzll(found) / 8;
    }
    while (at < end && *at != delimiter && *at != '\n' && *at != '\r')
        at++;
    return at;
}

static inline lehr_span take_plain(lehr_csv *csv) {
    const char *start = csv->at;
    csv->at = find_end_of_cell(start, csv->end, csv->delimiter);
    return trimmed(lehr_span_between(start, csv->at));
}

static lehr_span take_cell(lehr_csv *csv) {
    while (csv->at < csv->end && *csv->at == ' ')
        csv->at++;
    if (csv->at == csv->end || *csv->at != '"')
        return take_plain(csv);
    const char *start = ++csv->at;
    for (; csv->at < csv->end; csv->at++) {
        csv->next_line += *csv->at == '\n';
        if (*csv->at == '"' && (++csv->at == csv->end || *csv->at != '"')) {
            const lehr_span cell = lehr_span_between(start, csv->at - 1);
            csv->is_malformed |= take_plain(csv).size > 0;
            return trimmed(cell);
        }
    }
    csv->is_malformed = true;
    return lehr_span_between(start, csv->end);
}

static int count_filled(const lehr_csv *csv) {
    int count = 0;
    LEHR_EACH (cell, csv->cells) {
        count += cell->size > 0;
    }
    return count;
}

/* Up to the last one that is not empty. */
static int count_used(const lehr_csv *csv) {
    int count = csv->cells.count;
    while (count > 0 && csv->cells.at[count - 1].size == 0)
        count--;
    return count;
}

static bool take_line(lehr_csv *csv) {
    csv->cells.count = 0;
    csv->line = csv->next_line++;
    for (;;) {
        const lehr_span cell = take_cell(csv);
        if (csv->cells.count == LEHR_MAX_COLUMNS)
            return lehr_csv_refuse(csv, "there are more than %d columns; save it as an array", LEHR_MAX_COLUMNS);
        if (csv->cells.count < csv->cells.capacity) /* spares a call for each cell */
            csv->cells.at[csv->cells.count++] = cell;
        else if (!LEHR_PUSH(csv->arena, csv->cells, cell))
            return false;
        if (csv->at == csv->end || *csv->at++ != csv->delimiter)
            break;
    }
    csv->at += csv->at < csv->end && csv->at[-1] == '\r' && *csv->at == '\n';
    return true;
}

static bool take_record(lehr_csv *csv) {
    csv->is_malformed = false;
    while (csv->at < csv->end && take_line(csv))
        if (count_used(csv) > 0 || csv->is_malformed)
            return true;
    return false;
}

lehr_csv lehr_csv_ahead(const lehr_csv *csv) {
    lehr_csv ahead = *csv;
    memset(&ahead.cells, 0, sizeof ahead.cells);
    return ahead;
}

static bool add_empty_cell(lehr_csv *csv) { return LEHR_PUSH(csv->arena, csv->cells, {"", 0}); }

static bool fit_record(lehr_csv *csv) {
    if (csv->is_malformed)
        return lehr_csv_refuse(csv, "a quote is not closed where its cell ends; double each quote within a cell");
    const int count = csv->cells.count;
    if (count < csv->used_width || (count > csv->width && count_used(csv) > csv->width))
        return lehr_csv_refuse(csv, "this row has %d cell%s, and most have %d; complete it or remove it", count,
                               count == 1 ? "" : "s", csv->width);
    while (csv->cells.count < csv->width)
        if (!add_empty_cell(csv))
            return false;
    csv->cells.count = csv->width;
    return true;
}

bool lehr_csv_next(lehr_csv *csv) { return !lehr_failed(csv->context) && take_record(csv) && fit_record(csv); }

/* The file's form. */

/* Sets the width to the most common one among the first records, and gives how many have it. */
static int measure(lehr_csv *csv) {
    lehr_csv ahead = *csv;
    int widths[INSPECTED_RECORDS], count = 0, most = 0;
    while (count < INSPECTED_RECORDS && take_record(&ahead))
        widths[count++] = ahead.cells.count;
    for (int i = 0; i < count; i++) {
        int alike = 0;
        for (int k = 0; k < count; k++)
            alike += widths[k] == widths[i];
        if (widths[i] > 1 && alike > most) {
            most = alike;
            csv->width = widths[i];
        }
    }
    return most;
}

static bool names_lone_column(const lehr_csv *csv) {
    LEHR_EACH (cell, csv->cells) {
        if (csv->lone_name && lehr_span_is(*cell, csv->lone_name))
            return true;
    }
    return false;
}

/* The comma comes last, as the others' files may have one in each number. */
static bool choose_delimiter(lehr_csv *csv) {
    lehr_csv first = *csv;
    const bool has_one_column = csv->lone_name && take_record(&first) && names_lone_column(&first);
    int most = 0;
    csv->width = 1;
    for (const char *delimiter = ";\t|,"; *delimiter && !has_one_column; delimiter++) {
        lehr_csv trial = *csv;
        trial.delimiter = *delimiter;
        const int alike = measure(&trial);
        if (alike > most) {
            most = alike;
            *csv = trial;
        }
    }
    return most > 0 || csv->lone_name ||
           lehr_fail(csv->context, LEHR_ERROR_FILE,
                     "%s has no two columns; separate them with commas, semicolons or tabs", csv->file->name);
}

static void measure_used_width(lehr_csv *csv) {
    lehr_csv ahead = *csv;
    for (int i = 0; i < INSPECTED_RECORDS && take_record(&ahead); i++)
        if (ahead.cells.count == csv->width)
            csv->used_width = (int)lehr_max(csv->used_width, count_used(&ahead));
}

/* A title has another width than the table, or a spreadsheet has padded it with empty cells. */
static bool is_title(const lehr_csv *csv) {
    const int filled = count_filled(csv);
    if (csv->cells.count == csv->width && (csv->width == 1 || names_lone_column(csv)))
        return false;
    return filled < 2 || csv->cells.count < csv->used_width ||
           (2 * filled < csv->used_width && count_used(csv) < csv->used_width);
}

/* R's write.table gives each row one cell more than the header. A title of that width has names below it, not data. */
static bool lacks_first_name(const lehr_csv *csv) {
    if (csv->cells.count != csv->used_width - 1 || count_filled(csv) != csv->cells.count || csv->cells.count < 2)
        return false;
    lehr_csv ahead = lehr_csv_ahead(csv);
    int numbers = 0;
    if (take_record(&ahead) && ahead.cells.count >= csv->used_width)
        for (int i = 1; i < ahead.cells.count; i++)
            numbers += !isnan(lehr_csv_number(csv, ahead.cells.at[i]));
    return 2 * numbers >= csv->cells.count;
}

bool lehr_csv_header(lehr_csv *csv, bool allows_row_names) {
    for (int i = 0; !lehr_failed(csv->context) && take_record(csv); i++) {
        if (i == INSPECTED_RECORDS || !is_title(csv))
            return fit_record(csv);
        if (allows_row_names && lacks_first_name(csv) && add_empty_cell(csv)) {
            memmove(csv->cells.at + 1, csv->cells.at, (size_t)(csv->cells.count - 1) * sizeof *csv->cells.at);
            csv->cells.at[0].size = 0;
            csv->has_row_names = true;
            return fit_record(csv);
        }
    }
    return false;
}

void lehr_csv_close(lehr_csv *csv) { lehr_store_clear(csv->file); }

static void free_locale(void *locale) { freelocale(locale); }

bool lehr_csv_start(lehr_csv *csv, lehr_store *file, lehr_span text, lehr_arena *arena, const char *lone_name) {
    lehr_context *context = file->context;
    *csv = (lehr_csv){context, file, arena, .lone_name = lone_name, .next_line = 1};
    csv->at = text.bytes;
    csv->end = text.bytes + text.size;
    const char *zero = memchr(text.bytes, 0, text.size);
    if (zero) {
        csv->line = 1 + (int64_t)lehr_count_line_feeds(lehr_span_between(text.bytes, zero));
        return lehr_csv_refuse(csv, "there is a zero byte, as a fixed-width export or a crash leaves them; remove it");
    }
    if (!(csv->c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)))
        return lehr_error_no_memory(&context->error, 1);
    if (lehr_defer(context, free_locale, csv->c_locale) && choose_delimiter(csv))
        measure_used_width(csv);
    return !lehr_failed(context);
}

bool lehr_csv_open(lehr_csv *csv, lehr_context *context, lehr_arena *arena, const char *path) {
    lehr_span text;
    *csv = (lehr_csv){context, lehr_open_text(context, path, &text)};
    return csv->file && lehr_csv_start(csv, csv->file, text, arena, NULL);
}

/* Writing. */

/* A spreadsheet would run a cell that starts like a formula. In many countries it starts one after a semicolon too. */
const char *lehr_csv_cell(lehr_arena *arena, const char *text, char delimiter, bool guards_formulas) {
    const bool is_quoted = strpbrk(text, (const char[]){delimiter, '"', '\n', '\r', '\0'}) != NULL;
    guards_formulas = guards_formulas && *text && text[1] && strpbrk(text, "=+-@");
    char *cell = is_quoted || guards_formulas ? LEHR_NEW(arena, char, 2 * strlen(text) + sizeof "\"\"") : NULL,
         *end = cell;
    if (!cell)
        return is_quoted || guards_formulas ? "" : text;
    if (is_quoted)
        *end++ = '"';
    for (bool starts_cell = true; *text; text++) {
        if (guards_formulas && starts_cell && strchr("=+-@", *text))
            *end++ = '\'';
        if (*text == '"')
            *end++ = '"';
        *end++ = *text;
        starts_cell = (*text == ';' && delimiter != ';') || (starts_cell && strchr(" \"\t\r\n", *text));
    }
    *end = is_quoted ? '"' : '\0';
    return cell;
}
