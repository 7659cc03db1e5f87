#include "data/formats/csv.h"

#include <inttypes.h>
#include <string.h>

#include "data/formats/text_file.h"

enum { INSPECTED_RECORDS = 64 };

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

/* Records. */

static lehr_span trimmed(lehr_span cell) {
    static const char *const spaces[] = {" ", "\t", NO_BREAK_SPACE};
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

static lehr_span take_plain(lehr_csv *csv) {
    const char *start = csv->at;
    while (csv->at < csv->end && *csv->at != csv->delimiter && *csv->at != '\n' && *csv->at != '\r')
        csv->at++;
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

static bool take_line(lehr_csv *csv) {
    csv->cells.count = 0;
    csv->line = csv->next_line++;
    for (;;) {
        const lehr_span cell = take_cell(csv);
        if (csv->cells.count == LEHR_MAX_COLUMNS)
            return lehr_csv_refuse(csv, "there are more than %d columns; save it as an array", LEHR_MAX_COLUMNS);
        if (!LEHR_PUSH(csv->arena, csv->cells, cell))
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
        if (count_filled(csv) > 0 || csv->is_malformed)
            return true;
    return false;
}

bool lehr_csv_next(lehr_csv *csv) {
    if (lehr_failed(csv->context) || !take_record(csv))
        return false;
    if (csv->is_malformed)
        return lehr_csv_refuse(csv, "a quote is not closed where its cell ends; double each quote within a cell");
    while (csv->cells.count > csv->width && csv->cells.at[csv->cells.count - 1].size == 0)
        csv->cells.count--;
    return csv->cells.count == csv->width ||
           lehr_csv_refuse(csv, "this row has %d cell%s, and most have %d; complete it or remove it", csv->cells.count,
                           csv->cells.count == 1 ? "" : "s", csv->width);
}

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

/* The comma comes last, as the others' files may have one in each number. */
static bool choose_delimiter(lehr_csv *csv) {
    int most = 0;
    for (const char *delimiter = ";\t|,"; *delimiter; delimiter++) {
        lehr_csv trial = *csv;
        trial.delimiter = *delimiter;
        const int alike = measure(&trial);
        if (alike > most) {
            most = alike;
            *csv = trial;
        }
    }
    return most > 0 || lehr_fail(csv->context, LEHR_ERROR_FILE,
                                 "%s has no two columns; part them with commas, semicolons or tabs", csv->file->name);
}

/* A title has another width than the table, or a spreadsheet has padded it with empty cells. */
static void skip_titles(lehr_csv *csv) {
    lehr_csv ahead = *csv;
    for (int i = 0; i < INSPECTED_RECORDS && take_record(&ahead); i++) {
        const int filled = count_filled(&ahead);
        if (filled > 1 && 2 * filled >= csv->width && ahead.cells.count >= csv->width)
            return;
        *csv = ahead;
    }
}

bool lehr_csv_open(lehr_csv *csv, lehr_context *context, lehr_arena *arena, const char *path, bool skips_titles) {
    lehr_span text;
    *csv = (lehr_csv){context, lehr_open_text(context, path, &text), arena, .next_line = 1};
    if (!csv->file)
        return false;
    csv->at = text.bytes;
    csv->end = text.bytes + text.size;
    const char *zero = memchr(text.bytes, 0, text.size);
    if (zero) {
        csv->line = 1 + (int64_t)lehr_count_line_feeds(lehr_span_between(text.bytes, zero));
        return lehr_csv_refuse(csv, "there is a zero byte, as a fixed-width export or a crash leaves them; remove it");
    }
    if (!choose_delimiter(csv) || lehr_failed(context))
        return false;
    if (skips_titles)
        skip_titles(csv);
    return true;
}
