/* Deciding what each column of a table is, from its cells and its name. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "data/formats/csv_header.h"
#include "data/table/survey.h"
#include "runtime/context.h"

enum {
    FEW_VALUES = 12,
    FEW_STRAYS = 3,
    SHORTEST_COUNTER = 5,
    FIRST_YEAR = 1500,
    LAST_YEAR = 2200,
    SENTENCE_SPACES = 3
};

/* Names. */

static bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
static bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_letter(char c) { return is_lower(c) || is_upper(c) || (unsigned char)c > 0x7F; }

bool lehr_name_has(const char *name, const char *const *words) {
    for (const char *at = name; *at;) {
        const char *start = at;
        while (is_letter(*at) && !(at > start && is_lower(at[-1]) && is_upper(*at)))
            at++;
        if (at > start && lehr_span_is_among(lehr_span_between(start, at), words))
            return true;
        at += at == start;
    }
    return false;
}

static bool is_named_as_code(const char *name) {
    static const char *const words[] = {"id",      "uuid",     "guid", "key", "code", "zip",
                                        "zipcode", "postcode", "plz",  "sku", NULL};
    return lehr_name_has(name, words);
}

static bool is_named_as_identifier(const char *name) {
    static const char *const words[] = {"idx", "rowid", "userid", "serial", "phone", "nr", NULL};
    return is_named_as_code(name) || lehr_name_has(name, words) || strcasecmp(name, "index") == 0 ||
           strcmp(name, "level_0") == 0;
}

/* Cells. */

static int64_t count_present(const lehr_column_survey *c) {
    return c->cells[LEHR_CELL_NUMBER] + c->cells[LEHR_CELL_DATE] + c->cells[LEHR_CELL_BOOLEAN] +
           c->cells[LEHR_CELL_WORD];
}

static int count_spellings(const lehr_column_survey *c, lehr_cell_kind kind) {
    int count = 0;
    LEHR_EACH (spelling, c->spellings)
        count += (*spelling)->kind == kind;
    return count;
}

static bool has_fractions(const lehr_column_survey *c) {
    const bool is_clear = c->numbers.needs[0] + c->numbers.needs[1] > 0;
    return is_clear ? c->has_fractions[c->numbers.needs[1] > c->numbers.needs[0]] : c->numbers.doubtful.bytes != NULL;
}

/* A few stray words among many different numbers or dates are mistakes, which the second pass names. Taken for
 * categories, the column would lose its meaning unnoticed. */
static bool is_mostly(const lehr_column_survey *c, lehr_cell_kind kind) {
    const int64_t count = c->cells[kind], others = count_present(c) - count;
    const int values = count_spellings(c, kind);
    if (count == 0 || others == 0)
        return count > 0;
    if (values <= FEW_VALUES && kind == LEHR_CELL_NUMBER && !has_fractions(c))
        return false;
    const int strays = c->spellings.count - values - count_spellings(c, LEHR_CELL_PLACEHOLDER);
    return others <= count / 9 || (strays <= FEW_STRAYS && values > 2 * strays);
}

/* A word that follows only some of the numbers, as in "2 million", is no unit. */
static const char *unit_of(const lehr_survey *s, const lehr_column_survey *c) {
    const bool counts =
        lehr_is_currency(c->unit) || lehr_span_is(c->unit, "%") || 2 * c->with_unit > c->cells[LEHR_CELL_NUMBER];
    return counts ? lehr_format(&s->frame->context->arena, "%.*s", LEHR_SHOW(c->unit)) : "";
}

lehr_column lehr_column_of_cells(const lehr_survey *s, int place) {
    const lehr_column_survey *c = &s->columns[place];
    const bool is_boolean =
        c->cells[LEHR_CELL_BOOLEAN] > 0 && c->cells[LEHR_CELL_DATE] + c->cells[LEHR_CELL_WORD] == 0 &&
        (c->cells[LEHR_CELL_NUMBER] == 0 || (c->lowest >= 0 && c->highest <= 1 && !has_fractions(c)));
    const lehr_column_kind kind = is_boolean                       ? LEHR_COLUMN_BOOLEAN
                                  : is_mostly(c, LEHR_CELL_NUMBER) ? LEHR_COLUMN_NUMBER
                                  : is_mostly(c, LEHR_CELL_DATE)   ? LEHR_COLUMN_DATE
                                                                   : LEHR_COLUMN_CATEGORY;
    return (lehr_column){s->frame->names[place], kind, unit_of(s, c), LEHR_NO_CONVENTION, c->has_time};
}

bool lehr_is_unique(const lehr_survey *s, const lehr_column_survey *c) {
    return 10 * (int64_t)c->spellings.count > 9 * c->listed && 2 * count_present(c) > s->rows;
}

/* Whole numbers that fill their range, or lie too close together to be all different by chance: n of them in a range
 * of r are so with a probability of about exp(-n^2 / 2r). Years are data. */
static bool counts_rows(const lehr_survey *s, const lehr_column_survey *c) {
    const double n = (double)s->rows, range = c->highest - c->lowest + 1;
    if (c->cells[LEHR_CELL_NUMBER] < s->rows || c->spellings.count < c->listed || c->lowest < 0 || range < n ||
        (c->lowest >= FIRST_YEAR && c->highest <= LAST_YEAR))
        return false;
    return (range == n && n >= SHORTEST_COUNTER) || (range <= 10 * n && range <= n * n / 20);
}

static bool holds_sentences(const lehr_column_survey *c) {
    int64_t spaces = 0;
    LEHR_EACH (spelling, c->spellings)
        for (size_t i = 0; i < (*spelling)->cell.size; i++)
            spaces += (*spelling)->cell.bytes[i] == ' ';
    return spaces >= SENTENCE_SPACES * (int64_t)c->spellings.count;
}

/* Inputs. */

typedef struct {
    bool is_listed, is_ignored, is_category, is_number;
} wishes;

static bool holds_whole_numbers(const lehr_column_survey *c, const lehr_column *column) {
    return column->kind == LEHR_COLUMN_NUMBER && !has_fractions(c) && !*column->unit;
}

/* The column's own kind if it is a feature, and otherwise why it is none. */
static lehr_column_kind screen(const lehr_survey *s, const lehr_column_survey *c, const lehr_column *column) {
    const bool is_unique = lehr_is_unique(s, c);
    if (count_present(c) == 0)
        return LEHR_COLUMN_EMPTY;
    if (c->spellings.count == 1 && c->cells[LEHR_CELL_MISSING] == 0)
        return LEHR_COLUMN_CONSTANT;
    if (column->kind == LEHR_COLUMN_CATEGORY && is_unique)
        return holds_sentences(c) ? LEHR_COLUMN_TEXT : LEHR_COLUMN_IDENTIFIER;
    const bool is_whole = holds_whole_numbers(c, column);
    const bool is_index = lehr_is_made_up_name(column->name) && (is_whole || strcmp(column->name, "Unnamed: 0") == 0);
    return is_index || (is_whole && (counts_rows(s, c) || (is_unique && is_named_as_identifier(column->name))))
               ? LEHR_COLUMN_IDENTIFIER
               : column->kind;
}

static lehr_column infer_input(const lehr_survey *s, int place, wishes w) {
    const lehr_column_survey *c = &s->columns[place];
    lehr_column column = lehr_column_of_cells(s, place);
    const bool is_code = holds_whole_numbers(c, &column) && (c->has_leading_zeros || is_named_as_code(column.name));
    if (w.is_number)
        column.kind = LEHR_COLUMN_NUMBER;
    else if (w.is_category || (is_code && !counts_rows(s, c) && !(w.is_listed && lehr_is_unique(s, c))))
        column.kind = LEHR_COLUMN_CATEGORY;
    if (w.is_ignored || (s->frame->options.inputs && !w.is_listed))
        column.kind = LEHR_COLUMN_IGNORED;
    else if (!w.is_listed && !w.is_number && !w.is_category)
        column.kind = screen(s, c, &column);
    return column;
}

#define EACH_NAMED(place, survey, names)                                                                               \
    for (int place, at_##place = 0;                                                                                    \
         (names) && (names)[at_##place] && ((place) = lehr_find_column(survey, (names)[at_##place])) >= 0;             \
         at_##place++)

static wishes *gather_wishes(const lehr_survey *s) {
    const lehr_frame_options *o = &s->frame->options;
    wishes *w = LEHR_NEW(s->arena, wishes, s->frame->csv.width);
    if (!w)
        return NULL;
    EACH_NAMED(place, s, o->inputs) w[place].is_listed = true;
    EACH_NAMED(place, s, o->ignore) w[place].is_ignored = true;
    EACH_NAMED(place, s, o->categories) w[place].is_category = true;
    EACH_NAMED(place, s, o->numbers) w[place].is_number = true;
    return lehr_failed(s->frame->context) ? NULL : w;
}

/* What follows a separator at the end of each row is no column. */
static void infer_inputs(const lehr_survey *s, const wishes *w, lehr_schema *schema) {
    lehr_context *context = s->frame->context;
    for (int place = 0; place < s->frame->csv.width; place++) {
        const lehr_column column = infer_input(s, place, w[place]);
        if (s->columns[place].is_target && w[place].is_listed)
            lehr_fail(context, LEHR_ERROR_ARGUMENT,
                      "the column %.80s of %s would be both an input and a target; name the targets apart", column.name,
                      s->frame->name);
        else if (!s->columns[place].is_target && column.kind <= LEHR_COLUMN_CATEGORY)
            LEHR_PUSH(&context->arena, schema->inputs, column);
        else if (!s->columns[place].is_target &&
                 !(column.kind == LEHR_COLUMN_EMPTY && lehr_is_made_up_name(column.name)))
            LEHR_PUSH(&context->arena, schema->left_out, column);
    }
    if (schema->inputs.count == 0)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s has no column to predict from, but identifiers, free text and constants; to use such a one, "
                  "list it in data.inputs",
                  s->frame->name);
}

/* A second column of the target's name is often a copy of it, which would give the answer away. */
static void refuse_namesake(const lehr_survey *s, int target) {
    const lehr_frame *f = s->frame;
    for (int place = target + 1;
         !f->options.no_header && !f->options.inputs && !f->options.ignore && place < f->csv.width; place++)
        if (lehr_is_same_span(f->csv.cells.at[place], f->csv.cells.at[target]) && f->csv.cells.at[place].size > 0)
            lehr_fail(f->context, LEHR_ERROR_FILE,
                      "%s has more than one column \"%.80s\"; rename one, or set data.ignore=%.80s to take the first",
                      f->name, f->names[target], f->names[place]);
}

lehr_schema *lehr_infer_schema(lehr_survey *s) {
    lehr_frame *f = s->frame;
    LEHR_LIST(int) targets = {0};
    EACH_NAMED(place, s, f->options.targets) LEHR_PUSH(s->arena, targets, place);
    int last = f->csv.width - 1;
    while (last > 0 && lehr_is_made_up_name(f->names[last]))
        last--;
    if (!f->options.targets)
        LEHR_PUSH(s->arena, targets, last);
    LEHR_EACH (place, targets) {
        s->columns[*place].is_target = true;
        refuse_namesake(s, *place);
    }
    for (int place = 0; place < f->csv.width; place++)
        s->columns[place].is_surveyed = true;
    const wishes *w = gather_wishes(s);
    f->schema = LEHR_NEW(&f->context->arena, lehr_schema, 1);
    if (!w || !f->schema || !lehr_survey_rows(s))
        return NULL;
    f->schema->separator = f->csv.delimiter;
    if (s->rows == 0)
        lehr_fail(f->context, LEHR_ERROR_FILE, "%s has no rows of data; use a table that has some", f->name);
    else if (lehr_infer_targets(s, targets.at, targets.count, f->schema))
        infer_inputs(s, w, f->schema);
    return lehr_failed(f->context) ? NULL : f->schema;
}
