/* Opening a table, and finding a schema's columns in it. */
#include <string.h>

#include <lehr/dist.h>

#include "data/formats/csv_header.h"
#include "data/formats/text_file.h"
#include "data/table/survey.h"
#include "runtime/context.h"

enum { MAX_LISTED_BYTES = 200, MAX_TRAILING_BYTES = 1024 };

bool lehr_is_missing_in(const lehr_frame *frame, lehr_span cell) {
    return lehr_is_missing(cell) || (frame->options.missing && lehr_span_is_among(cell, frame->options.missing));
}

/* Files that were joined each bring their header, and perhaps a byte order mark. */
static bool repeats_header(const lehr_frame *frame, const lehr_csv *rows) {
    for (int i = rows->width - 1; i >= 0; i--)
        if (!lehr_is_same_span(i > 0 ? rows->cells.at[i] : lehr_span_after(rows->cells.at[0], LEHR_BYTE_ORDER_MARK),
                               frame->csv.cells.at[i]))
            return false;
    return true;
}

/* Whether it is a spreadsheet's last row, with the sums of the others. A word that recurs in its column is data. */
static bool holds_totals(const lehr_frame *frame, const lehr_csv *rows) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum",
                                        "summe", "gesamt", "totale", "totaal",      NULL};
    int first = 0;
    while (first + 1 < rows->width && rows->cells.at[first].size == 0)
        first++;
    const lehr_span label = rows->cells.at[first];
    if (rows->end - rows->at > MAX_TRAILING_BYTES || !lehr_span_is_among(label, words))
        return false;
    lehr_csv others = lehr_csv_ahead(&frame->csv);
    while (lehr_csv_next(&others))
        if (others.line > rows->line || (others.line < rows->line && lehr_is_same_span(others.cells.at[first], label)))
            return false;
    const char *note = lehr_format(&frame->context->arena, "%s:%lld: this row holds totals, and is left out",
                                   frame->name, (long long)rows->line);
    if (lehr_first_time(frame->context, note) && lehr_rank(frame->context) == 0)
        lehr_warn(frame->context, "%s", note);
    return true;
}

bool lehr_next_row(const lehr_frame *frame, lehr_csv *rows) {
    while (lehr_csv_next(rows))
        if ((frame->options.no_header || !repeats_header(frame, rows)) &&
            (frame->options.is_for_prediction || !holds_totals(frame, rows)))
            return true;
    return false;
}

/* Names. */

/* With the underscore, which is dropped, a name of one letter loses its case too. */
static const char *likeness_of_name(const lehr_survey *s, const char *name) {
    return lehr_likeness(s->arena, lehr_format(s->arena, "%s_", name));
}

/* Gives each column a name of its own, as pandas does. */
static bool name_columns(lehr_survey *s) {
    lehr_frame *f = s->frame;
    lehr_arena *arena = &f->context->arena;
    f->names = lehr_csv_names(&f->csv, arena, f->options.no_header, false);
    for (int i = 0; f->names && i < f->csv.width; i++)
        f->names[i] = *f->names[i] ? lehr_composed(arena, f->names[i]) : lehr_format(arena, "Unnamed: %d", i);
    if (!f->names || !lehr_number_duplicate_names(arena, f->names, f->csv.width))
        return false;
    s->place_of_name = s->place_of_likeness = (lehr_map){.arena = s->arena};
    for (const char **name = f->names; name < f->names + f->csv.width; name++) {
        const char *likeness = likeness_of_name(s, *name);
        void **exact = lehr_map_slot(&s->place_of_name, *name, strlen(*name));
        void **alike = lehr_map_slot(&s->place_of_likeness, likeness, strlen(likeness));
        if (!exact || !alike)
            return false;
        *exact = (void *)name;
        *alike = *alike ? (void *)(f->names + f->csv.width) : (void *)name; /* the end, if several are alike */
    }
    return true;
}

/* A name that is not found may only be in another encoding. */
static void refuse_column(const lehr_survey *s, const char *name) {
    const lehr_frame *f = s->frame;
    lehr_text all = {.arena = s->arena};
    for (int i = 0; i < f->csv.width && all.length < MAX_LISTED_BYTES; i++)
        lehr_append(&all, "%s%.80s", i ? ", " : "", f->names[i]);
    lehr_require_utf8(f->context, f->name, lehr_span_between(f->csv.file->span.bytes, f->csv.at));
    lehr_fail(f->context, LEHR_ERROR_FILE, "%s has no column \"%.80s\"%s; its columns are %s%s", f->name, name,
              f->is_origin ? "" : ", which the model is trained with", lehr_string(&all),
              all.length < MAX_LISTED_BYTES ? "" : " and so on");
}

int lehr_find_column(const lehr_survey *s, const char *name) {
    const char *composed = lehr_composed(s->arena, name), *likeness = likeness_of_name(s, composed);
    const char **found = lehr_map_find(&s->place_of_name, composed, strlen(composed));
    found = found ? found : lehr_map_find(&s->place_of_likeness, likeness, strlen(likeness));
    if (found && found < s->frame->names + s->frame->csv.width)
        return (int)(found - s->frame->names);
    refuse_column(s, name);
    return -1;
}

/* One column of the file may not stand in for two that are spelled alike. */
static bool find_columns(lehr_survey *s, lehr_schema_columns columns, bool *is_taken) {
    lehr_frame *f = s->frame;
    LEHR_EACH (column, columns) {
        const int place = lehr_find_column(s, column->name);
        if (place >= 0 && is_taken[place])
            lehr_fail(f->context, LEHR_ERROR_FILE,
                      "%s has one column %.80s, where two of such a name are needed; add the other", f->name,
                      f->names[place]);
        if (place < 0 || !LEHR_PUSH(&f->context->arena, f->columns, {.column = column, .place = place}))
            return false;
        is_taken[place] = true;
    }
    return !lehr_failed(f->context);
}

/* Reading. */

static bool has_convention(const lehr_column *column) {
    return column->kind == LEHR_COLUMN_NUMBER || column->kind == LEHR_COLUMN_DATE;
}

static bool settle_conventions(const lehr_survey *s) {
    lehr_frame *f = s->frame;
    f->decimal = lehr_decimal_mark_of_file(s);
    LEHR_EACH (c, f->columns) {
        c->convention = has_convention(c->column) ? lehr_settle_convention(s, c->place, c->column) : LEHR_NO_CONVENTION;
        if (f->is_origin)
            c->column->convention = c->convention;
        if (f->decimal == LEHR_NO_CONVENTION && c->column->kind == LEHR_COLUMN_NUMBER)
            f->decimal = c->convention;
    }
    return !lehr_failed(f->context);
}

static bool read_columns(lehr_survey *s) {
    lehr_frame *f = s->frame;
    s->columns = LEHR_NEW(s->arena, lehr_column_survey, f->csv.width);
    bool *is_taken = LEHR_NEW(s->arena, bool, f->csv.width);
    if (!s->columns || !is_taken || !name_columns(s) || (f->is_origin && !lehr_infer_schema(s)) ||
        !find_columns(s, f->schema->inputs, is_taken) ||
        (!f->options.is_for_prediction && !find_columns(s, f->schema->targets, is_taken)))
        return false;
    LEHR_EACH (c, f->columns)
        s->columns[c->place].is_surveyed = has_convention(c->column);
    return (f->is_origin || lehr_survey_rows(s)) && settle_conventions(s) && lehr_read_values(f, s->arena);
}

static lehr_frame *read_frame(lehr_store *file, lehr_span text, lehr_schema *schema,
                              const lehr_frame_options *options) {
    lehr_context *context = file->context;
    lehr_frame *f = LEHR_NEW(&context->arena, lehr_frame, 1);
    if (!f)
        return NULL;
    *f = (lehr_frame){context, file->name, *options, schema, .is_origin = !schema};
    const bool needs_one = options->is_for_prediction && schema && schema->inputs.count == 1;
    lehr_arena scratch = {.error = &context->error};
    const bool ok =
        lehr_csv_start(&f->csv, file, text, &context->arena, needs_one ? schema->inputs.at[0].name : NULL) &&
        read_columns(&(lehr_survey){f, &scratch});
    lehr_arena_release(&scratch);
    if (!ok || !options->is_for_prediction)
        lehr_store_clear(file);
    return ok ? f : NULL;
}

lehr_frame *lehr_read_frame(lehr_context *context, const char *path, lehr_schema *schema,
                            const lehr_frame_options *options) {
    lehr_span text;
    lehr_store *file = lehr_open_text(context, path, &text);
    return file ? read_frame(file, text, schema, options) : NULL;
}

lehr_frame *lehr_read_frame_from(lehr_store *text, lehr_schema *schema, const lehr_frame_options *options) {
    return read_frame(text, text->span, schema, options);
}
