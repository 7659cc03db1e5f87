/* Predictions as a CSV. A table's rows are repeated before them, with the same separator and decimal mark. */
#include <inttypes.h>
#include <string.h>

#include "base/integers.h"
#include "base/printable.h"
#include "data/formats/text_file.h"
#include "recipe/prediction_output.h"
#include "train/logs/log_file.h"

enum { MAX_CLASS_COLUMNS = 100, PROBABILITY_DIGITS = 6 };

/* Cells. */

/* -5 and -5% are not formulas. */
static void put_cell(lehr_writer *out, const char *text) {
    if (out->is_within_row)
        lehr_put_bytes(out, &out->separator, 1);
    out->is_within_row = true;
    const bool is_number = (*text == '-' || *text == '+') &&
                           lehr_read_numeral(lehr_span_of(text), &(lehr_reading){0}) && !strchr(text, '|');
    text = out->on_terminal ? lehr_printable(&out->scratch, text) : text;
    lehr_put_text(out, lehr_csv_cell(&out->scratch, text, out->separator, !is_number));
}

static void put_number(lehr_writer *out, double number, int digits, const char *unit) {
    char text[LEHR_NUMBER_BYTES];
    lehr_decimal_text(text, number, digits);
    char *point = strchr(text, '.');
    if (point && out->has_decimal_comma)
        *point = ',';
    put_cell(out, *unit ? lehr_format(&out->scratch, "%s%s", text, unit) : text);
}

static void end_row(lehr_writer *out) {
    lehr_put_text(out, "\n");
    out->is_within_row = false;
}

/* The columns of the answers. */

static lehr_answer_kind kind_of(const lehr_writer *out) { return out->queries.predictor->kind; }
static int64_t count_ranked(const lehr_writer *out) { return lehr_bound(out->options.top, 1, out->width); }

static bool has_column_for_each_class(const lehr_writer *out) {
    return kind_of(out) == LEHR_FLAG_ANSWERS ||
           (kind_of(out) == LEHR_CLASS_ANSWERS && out->options.top == 0 && out->width <= MAX_CLASS_COLUMNS);
}

static const char *named_after_output(lehr_writer *out, const char *stem, int64_t number) {
    return out->width == 1 ? stem : lehr_format(&out->scratch, "%s_%s", stem, lehr_output_name(out, number));
}

static void list_headings(lehr_writer *out, lehr_texts *headings) {
    lehr_arena *arena = &out->scratch;
    for (int64_t i = 0; kind_of(out) == LEHR_CLASS_ANSWERS && i < count_ranked(out); i++) {
        const char *rank = i == 0 ? "" : lehr_format(arena, "_%" PRId64, i + 1);
        LEHR_PUSH(arena, *headings, lehr_format(arena, "prediction%s", rank));
        LEHR_PUSH(arena, *headings, lehr_format(arena, "confidence%s", rank));
    }
    for (int64_t i = 0; kind_of(out) != LEHR_CLASS_ANSWERS && i < out->width; i++)
        LEHR_PUSH(arena, *headings, named_after_output(out, "prediction", i));
    for (int64_t i = 0; has_column_for_each_class(out) && i < out->width; i++)
        LEHR_PUSH(arena, *headings, named_after_output(out, "probability", i));
}

static void put_amount(lehr_writer *out, int64_t number, double answer) {
    const lehr_schema *schema = out->queries.predictor->plan.schema;
    const bool is_percentage = schema && out->width == schema->targets.count && *schema->targets.at[number].unit == '%';
    put_number(out, is_percentage ? 100 * answer : answer, lehr_digits_of_answer(out, number, answer),
               is_percentage ? "%" : "");
}

static void put_answers(lehr_writer *out, const double *answers) {
    const lehr_ranked_class *ranked =
        kind_of(out) == LEHR_CLASS_ANSWERS ? lehr_rank_classes(out, answers, count_ranked(out)) : NULL;
    for (int64_t i = 0; ranked && i < count_ranked(out); i++) {
        put_cell(out, lehr_output_name(out, ranked[i].number));
        put_number(out, ranked[i].probability, PROBABILITY_DIGITS, "");
    }
    for (int64_t i = 0; kind_of(out) == LEHR_FLAG_ANSWERS && i < out->width; i++)
        put_cell(out, answers[i] > 0.5 ? "1" : "0");
    for (int64_t i = 0; kind_of(out) == LEHR_NUMBER_ANSWERS && i < out->width; i++)
        put_amount(out, i, answers[i]);
    for (int64_t i = 0; has_column_for_each_class(out) && i < out->width; i++)
        put_number(out, answers[i], PROBABILITY_DIGITS, "");
}

/* The table. */

static void choose_dialect(lehr_writer *out) {
    const lehr_frame *f = out->queries.frame;
    const char *path = out->options.output;
    const char own = (char)(!f ? 0 : f->csv.delimiter ? f->csv.delimiter : f->decimal == LEHR_DECIMAL_COMMA ? ';' : 0);
    out->separator = (char)(path && lehr_has_ending(path, ".tsv") ? '\t' : own ? own : ',');
    out->has_decimal_comma =
        f && (f->decimal == LEHR_DECIMAL_COMMA || (f->decimal == LEHR_NO_CONVENTION && own == ';'));
    if (f && path && lehr_span_starts_with(f->csv.file->span, LEHR_BYTE_ORDER_MARK)) /* by which Excel knows UTF-8 */
        lehr_put_text(out, LEHR_BYTE_ORDER_MARK);
}

/* An input column that has the name of an output column, as from an earlier prediction, is renamed. */
static const char *heading_of(lehr_writer *out, int place, lehr_texts headings) {
    const lehr_frame *f = out->queries.frame;
    const char *name = f->options.no_header ? f->names[place] : lehr_csv_string(&out->scratch, f->csv.cells.at[place]);
    LEHR_EACH (heading, headings) {
        if (strcmp(*heading, name) == 0)
            return lehr_format(&out->scratch, "%s_before", name);
    }
    return name;
}

void lehr_put_csv_header(lehr_writer *out) {
    const lehr_frame *f = out->queries.frame;
    lehr_texts headings = {0};
    choose_dialect(out);
    list_headings(out, &headings);
    if (f)
        out->rows = lehr_csv_ahead(&f->csv);
    else
        put_cell(out, out->queries.files.count > 0 ? "file" : "row");
    for (int place = 0; f && place < f->csv.width; place++)
        put_cell(out, heading_of(out, place, headings));
    LEHR_EACH (heading, headings)
        put_cell(out, *heading);
    end_row(out);
}

void lehr_put_csv_row(lehr_writer *out, int64_t sample, const double *answers) {
    const lehr_queries *q = &out->queries;
    if (!q->frame) {
        put_cell(out, q->files.count > 0 ? q->files.at[sample] : lehr_format(&out->scratch, "%" PRId64, sample));
    } else if (lehr_store_is_intact(q->frame->csv.file, q->context) && lehr_next_row(q->frame, &out->rows)) {
        LEHR_EACH (cell, out->rows.cells)
            put_cell(out, lehr_csv_string(&out->scratch, *cell));
    }
    put_answers(out, answers);
    end_row(out);
}
