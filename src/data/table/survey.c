#include "data/table/survey.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runtime/context.h"

enum { MAX_SPELLINGS = 1 << 14, MAX_CLASSES = 1 << 20, FEW_NUMBERS = 128, ROWS_BETWEEN_CHECKS = 1024 };

/* Counting. */

static void weigh(lehr_evidence *evidence, const lehr_reading *r, lehr_span cell, int64_t line) {
    if (isnan(r->value[0]) || isnan(r->value[1])) {
        evidence->needs[isnan(r->value[0])]++;
    } else if (r->value[0] != r->value[1] && !evidence->doubtful.bytes) {
        evidence->doubtful = cell;
        evidence->doubtful_line = line;
    }
}

/* Two currencies are still numbers, which the second pass refuses. */
static bool takes_unit(lehr_column_survey *c, lehr_span unit) {
    c->unit = c->unit.size > 0 ? c->unit : unit;
    const bool is_same = lehr_is_same_span(unit, c->unit);
    c->with_unit += is_same;
    return is_same || (lehr_is_currency(unit) && lehr_is_currency(c->unit));
}

static void count_number(lehr_column_survey *c, const lehr_reading *r) {
    const double value = r->value[isnan(r->value[LEHR_DECIMAL_POINT])];
    c->lowest = c->cells[LEHR_CELL_NUMBER] == 0 || value < c->lowest ? value : c->lowest;
    c->highest = c->cells[LEHR_CELL_NUMBER] == 0 || value > c->highest ? value : c->highest;
    c->has_leading_zeros |= r->has_leading_zero;
    for (int i = 0; i < 2; i++)
        c->has_fractions[i] |= r->value[i] > floor(r->value[i]);
}

static lehr_cell_kind classify(const lehr_survey *s, lehr_column_survey *c, lehr_span cell, int64_t line) {
    lehr_reading r;
    if (cell.size == 0 || (s->frame->options.missing && lehr_is_missing_in(s->frame, cell)))
        return LEHR_CELL_MISSING;
    if (lehr_read_numeral(cell, &r) && (r.unit.size == 0 || takes_unit(c, r.unit))) {
        weigh(&c->numbers, &r, cell, line);
        count_number(c, &r);
        return LEHR_CELL_NUMBER;
    }
    if (lehr_read_date(cell, &r)) {
        weigh(&c->dates, &r, cell, line);
        c->has_time |= r.has_time;
        return LEHR_CELL_DATE;
    }
    return lehr_is_missing(cell)             ? LEHR_CELL_MISSING
           : lehr_is_placeholder(cell)       ? LEHR_CELL_PLACEHOLDER
           : !isnan(lehr_read_boolean(cell)) ? LEHR_CELL_BOOLEAN
                                             : LEHR_CELL_WORD;
}

/* Numbers that are many, and often repeated, are neither codes nor identifiers. */
static bool has_enough_spellings(const lehr_survey *s, const lehr_column_survey *c) {
    const int count = c->spellings.count;
    if (c->is_target && (s->frame->options.task == LEHR_TASK_CLASSIFICATION || c->cells[LEHR_CELL_NUMBER] == 0))
        return count >= MAX_CLASSES;
    return count >= MAX_SPELLINGS || (!c->is_target && count > FEW_NUMBERS && c->cells[LEHR_CELL_WORD] == 0 &&
                                      c->cells[LEHR_CELL_NUMBER] > 0 && c->listed > count + count / 4);
}

static void list_spelling(const lehr_survey *s, lehr_column_survey *c, lehr_spelling *known, lehr_span cell,
                          lehr_cell_kind kind) {
    if (!known) {
        void **slot = lehr_map_slot(&c->spelling_of_cell, cell.bytes, cell.size);
        known = slot ? *slot = lehr_arena_copy(s->arena, &(lehr_spelling){cell, kind}, sizeof *known) : NULL;
        if (!known || (kind != LEHR_CELL_MISSING && !LEHR_PUSH(s->arena, c->spellings, known)))
            return;
    }
    known->count++;
    c->listed += kind != LEHR_CELL_MISSING;
    c->has_more_spellings = has_enough_spellings(s, c);
}

static void count_cell(const lehr_survey *s, lehr_column_survey *c, lehr_span cell, int64_t line) {
    lehr_spelling *known = c->has_more_spellings ? NULL : lehr_map_find(&c->spelling_of_cell, cell.bytes, cell.size);
    const bool is_known = known && (known->kind != LEHR_CELL_NUMBER || c->unit.size == 0);
    const lehr_cell_kind kind = is_known ? known->kind : classify(s, c, cell, line);
    c->cells[kind]++;
    if (!c->has_more_spellings)
        list_spelling(s, c, known, cell, kind);
}

/* Many fractions, whose decimal mark is clear. The second pass refuses any later cell that is no number. */
static bool is_settled(const lehr_column_survey *c) {
    const int mark = c->numbers.needs[LEHR_DECIMAL_COMMA] > 0;
    return !c->is_target && c->numbers.needs[mark] > 0 && c->numbers.needs[!mark] == 0 && c->has_fractions[mark] &&
           c->cells[LEHR_CELL_WORD] == 0 && c->spellings.count > FEW_NUMBERS;
}

bool lehr_survey_rows(lehr_survey *s) {
    lehr_csv rows = lehr_csv_ahead(&s->frame->csv);
    int *open = LEHR_NEW(s->arena, int, rows.width), count = 0;
    for (int place = 0; open && place < rows.width; place++) {
        s->columns[place].spelling_of_cell.arena = s->arena;
        if (s->columns[place].is_surveyed)
            open[count++] = place;
    }
    while (count > 0 && lehr_next_row(s->frame, &rows)) {
        const bool checks = ++s->rows % ROWS_BETWEEN_CHECKS == 0;
        int kept = 0;
        for (int i = 0; i < count; i++) {
            count_cell(s, &s->columns[open[i]], rows.cells.at[open[i]], rows.line);
            if (!checks || !is_settled(&s->columns[open[i]]))
                open[kept++] = open[i];
        }
        count = kept;
    }
    return !lehr_failed(s->frame->context);
}

/* Conventions. */

/* A column of words may hold anything, and has no say. */
static lehr_convention convention_of_file(const lehr_survey *s, bool of_dates) {
    bool is_needed[2] = {false, false};
    for (const lehr_column_survey *c = s->columns; c < s->columns + s->frame->csv.width; c++)
        for (int i = 0; i < 2 && c->cells[LEHR_CELL_WORD] == 0; i++)
            is_needed[i] |= (of_dates ? c->dates : c->numbers).needs[i] > 0;
    return is_needed[0] == is_needed[1] ? LEHR_NO_CONVENTION : (lehr_convention)is_needed[1];
}

lehr_convention lehr_decimal_mark_of_file(const lehr_survey *s) { return convention_of_file(s, false); }

/* Where commas separate the cells, they mark no fractions. Where semicolons do, that is because commas are taken. */
static lehr_convention usual_decimal_mark(char separator, lehr_span doubtful) {
    const bool has_comma = memchr(doubtful.bytes, ',', doubtful.size) != NULL;
    if (separator == ';')
        return has_comma ? LEHR_DECIMAL_COMMA : LEHR_NO_CONVENTION;
    return separator == ',' || !has_comma ? LEHR_DECIMAL_POINT : LEHR_NO_CONVENTION;
}

static void refuse_doubt(const lehr_survey *s, const lehr_column *column, const lehr_evidence *e) {
    lehr_csv row = s->frame->csv;
    row.line = e->doubtful_line;
    lehr_csv_refuse(&row, "column %.80s has \"%.*s\", %s", column->name, LEHR_SHOW(e->doubtful),
                    column->kind == LEHR_COLUMN_DATE
                        ? "which may start with the day or the month; set data.date_order to day_first or month_first"
                        : "whose mark may be that of thousands or of a fraction; set data.decimal to point or comma");
}

lehr_convention lehr_settle_convention(const lehr_survey *s, int place, const lehr_column *column) {
    const lehr_frame *f = s->frame;
    const bool is_date = column->kind == LEHR_COLUMN_DATE;
    const lehr_evidence *e = is_date ? &s->columns[place].dates : &s->columns[place].numbers;
    if (e->needs[0] + e->needs[1] > 0)
        return (lehr_convention)(e->needs[1] > e->needs[0]);
    lehr_convention chosen = is_date ? f->options.date_order : f->options.decimal;
    if (chosen == LEHR_NO_CONVENTION)
        chosen = convention_of_file(s, is_date);
    if (chosen == LEHR_NO_CONVENTION &&
        (f->schema->separator == f->csv.delimiter || f->csv.width == 1 || f->schema->is_strict))
        chosen = column->convention;
    if (chosen == LEHR_NO_CONVENTION && e->doubtful.bytes && !is_date)
        chosen = usual_decimal_mark(f->csv.delimiter, e->doubtful);
    if (chosen == LEHR_NO_CONVENTION && e->doubtful.bytes)
        refuse_doubt(s, column, e);
    return chosen;
}
