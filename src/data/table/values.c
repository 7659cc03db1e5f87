/* The second pass over a table: each cell of the schema's columns becomes an f64. */
#include <math.h>
#include <string.h>

#include <xxhash.h>

#include "base/integers.h"
#include "data/table/survey.h"
#include "data/table/vocabulary.h"
#include "runtime/context.h"

enum { IDENTITY_BITS = 24 /* that an f32 holds */, BLOCK_NUMBERS = 1 << 15 };

typedef struct {
    lehr_frame *frame;
    lehr_arena *scratch;
    lehr_csv rows;
    lehr_map *place_of_word; /* for each column, from a cell to its place among the words */
    lehr_vocabulary classes;
} reader;

static bool refuse_cell(const reader *r, const lehr_frame_column *c, const char *fault, const char *remedy) {
    return lehr_csv_refuse(&r->rows, "column %.80s has \"%.*s\", %s; %s", c->column->name,
                           LEHR_SHOW(r->rows.cells.at[c->place]), fault, remedy);
}

static bool is_target(const reader *r, const lehr_frame_column *c) {
    return c - r->frame->columns.at >= r->frame->schema->inputs.count;
}

static bool is_gap(const reader *r, lehr_span cell) {
    return cell.size == 0 || lehr_is_missing_in(r->frame, cell) || lehr_is_placeholder(cell);
}

/* Numbers and dates. */

static bool refuse_stray(const reader *r, const lehr_frame_column *c) {
    static const char *const faults[] = {"which is no number", "which is neither true nor false", "which is no date"};
    const lehr_schema *schema = r->frame->schema;
    return refuse_cell(r, c, faults[c->column->kind],
                       schema->is_strict      ? "put one there"
                       : !r->frame->is_origin ? "correct it, or empty the cell"
                       : is_target(r, c)
                           ? "correct it, list it in data.missing, or set data.task=classification"
                           : "correct it, list it in data.missing, or list the column in data.categories");
}

/* 12 among percentages may mean 12% or 1200%. A fraction is what a spreadsheet holds beneath a percentage. */
static bool check_unit(const reader *r, const lehr_frame_column *c, lehr_span unit, double value) {
    const lehr_column *column = c->column;
    if (unit.size == 0)
        return *column->unit != '%' || fabs(value) <= fmax(1, column->max) ||
               refuse_cell(r, c, "where other numbers are percentages", "add its % sign");
    const bool is_fraction = lehr_span_is(unit, "%") && r->frame->schema->rows > 0 && column->max <= 1;
    if (lehr_span_is(unit, column->unit) || (!*column->unit && (lehr_is_currency(unit) || is_fraction)))
        return true;
    if (!*column->unit)
        return refuse_cell(r, c, "where other numbers have no unit", "write it as they are");
    return refuse_cell(r, c, lehr_format(r->scratch, "where other numbers are in %s", column->unit), "convert it");
}

static bool read_number(const reader *r, const lehr_frame_column *c, lehr_span cell, double *value) {
    const bool is_date = c->column->kind == LEHR_COLUMN_DATE;
    lehr_reading reading;
    *value = NAN;
    if (r->frame->options.missing && lehr_is_missing_in(r->frame, cell))
        return true;
    if (!(is_date ? lehr_read_date(cell, &reading) : lehr_read_numeral(cell, &reading))) {
        if (!is_date && (lehr_span_is_any_case(cell, "true") || lehr_span_is_any_case(cell, "false")))
            *value = lehr_read_boolean(cell);
        return !isnan(*value) || (is_gap(r, cell) && !r->frame->schema->is_strict) || refuse_stray(r, c);
    }
    *value = reading.value[c->convention == LEHR_NO_CONVENTION ? isnan(reading.value[0]) : c->convention];
    if (isnan(*value))
        return refuse_cell(r, c,
                           is_date ? "but other dates have the day and the month the other way round"
                                   : "but other numbers have the other decimal mark",
                           "write them all alike");
    return is_date || (reading.unit.size == 0 && !*c->column->unit) || check_unit(r, c, reading.unit, *value);
}

/* Words. */

static bool read_boolean(const reader *r, const lehr_frame_column *c, lehr_span cell, lehr_word *word) {
    lehr_reading reading;
    word->value = lehr_read_numeral(cell, &reading) ? reading.value[isnan(reading.value[0])] : lehr_read_boolean(cell);
    if (is_gap(r, cell))
        word->value = NAN;
    else if (word->value != 0 && word->value != 1)
        return refuse_stray(r, c);
    word->identity = (float)word->value;
    return true;
}

/* A label that is listed is a class, even if it looks missing. */
static bool read_class(const reader *r, const lehr_frame_column *c, lehr_span cell, lehr_word *word) {
    word->value = lehr_look_up(&r->classes, word->text);
    word->identity = (float)word->value;
    return !isnan(word->value) || is_gap(r, cell) ||
           refuse_cell(
               r, c, !r->frame->is_origin ? "which is no class of the training table" : "which is none of the classes",
               "spell it like one, or remove the row");
}

static bool add_word(const reader *r, lehr_frame_column *c, lehr_span cell) {
    lehr_arena *arena = &r->frame->context->arena;
    lehr_word word = {lehr_composed(arena, lehr_csv_string(r->scratch, cell)), .line = r->rows.line};
    if (c->column->kind == LEHR_COLUMN_BOOLEAN || is_target(r, c))
        return (c->column->kind == LEHR_COLUMN_BOOLEAN ? read_boolean : read_class)(r, c, cell, &word) &&
               LEHR_PUSH(arena, c->words, word);
    word.text = lehr_is_missing_in(r->frame, cell) ? "" : word.text;
    const char *likeness = lehr_likeness(r->scratch, word.text);
    word.identity = (float)(XXH3_64bits(likeness, strlen(likeness)) >> (64 - IDENTITY_BITS));
    return LEHR_PUSH(arena, c->words, word);
}

static bool read_word(const reader *r, lehr_frame_column *c, lehr_span cell, double *value) {
    void **slot = lehr_map_slot(&r->place_of_word[c - r->frame->columns.at], cell.bytes, cell.size);
    if (slot && !*slot && add_word(r, c, cell))
        *slot = lehr_arena_copy(r->scratch, &(int){c->words.count - 1}, sizeof(int));
    if (!slot || !*slot)
        return false;
    const int place = *(const int *)*slot;
    c->words.at[place].count++;
    *value = place;
    return true;
}

/* Rows. */

static bool read_row(reader *r, double *row) {
    lehr_frame *f = r->frame;
    bool has_targets = true;
    for (int i = f->columns.count - 1; i >= 0 && has_targets; i--) { /* the targets first */
        lehr_frame_column *c = &f->columns.at[i];
        const lehr_span cell = r->rows.cells.at[c->place];
        if (!(lehr_has_words(c->column) ? read_word(r, c, cell, &row[i]) : read_number(r, c, cell, &row[i])))
            return false;
        has_targets = !is_target(r, c) || !isnan(lehr_value_of(c, row[i]));
        if (!has_targets && f->unlabelled++ == 0)
            f->first_unlabelled =
                lehr_format(&f->context->arena, "\"%.*s\" on line %lld", LEHR_SHOW(cell), (long long)r->rows.line);
    }
    row[f->columns.count] = (double)r->rows.line;
    f->count += has_targets;
    return true;
}

/* Stores the rows a block at a time. If the first shows that they will not fit in memory, none goes there. */
static void read_rows(reader *r) {
    lehr_frame *f = r->frame;
    const int64_t width = f->columns.count + 1, room = lehr_ceil_div(BLOCK_NUMBERS, width);
    double *block = LEHR_NEW(r->scratch, double, room *width);
    for (bool has_more = block != NULL; has_more;) {
        const int64_t first = f->count;
        while (has_more && f->count - first < room)
            has_more = lehr_next_row(f, &r->rows) && read_row(r, block + (f->count - first) * width);
        const size_t bytes = (size_t)((f->count - first) * width) * sizeof *block;
        if (first == 0 && has_more &&
            bytes * (size_t)((f->csv.end - f->csv.at) / (r->rows.at - f->csv.at)) > f->values->memory_limit)
            f->values->memory_limit = 0;
        has_more &= !lehr_failed(f->context) && lehr_store_append(f->values, block, bytes);
    }
}

bool lehr_read_values(lehr_frame *f, lehr_arena *scratch) {
    reader r = {f, scratch, lehr_csv_ahead(&f->csv), LEHR_NEW(scratch, lehr_map, f->columns.count)};
    f->values = lehr_store_create(f->context, f->name);
    if (!r.place_of_word || !f->values)
        return false;
    for (int i = 0; i < f->columns.count; i++)
        r.place_of_word[i].arena = scratch;
    if (f->schema->task == LEHR_TASK_CLASSIFICATION && !f->options.is_for_prediction)
        r.classes = lehr_vocabulary_of(scratch, &f->schema->targets.at[0]);
    read_rows(&r);
    if (f->count == 0)
        lehr_fail(f->context, LEHR_ERROR_FILE, "%s has no rows %s; use a table that has some", f->name,
                  f->unlabelled > 0 ? "with a target" : "of data");
    return !lehr_failed(f->context) && lehr_store_finish(f->values);
}
