/* A table of numbers and labels. It is read once, into rows of f64: the inputs, and then the targets. */
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "data/datasets/table.h"
#include "data/formats/array.h"
#include "data/release_0_1.h"
#include "runtime/context.h"

/* Among the numbers so far. The comma of 1,234 is not clearly that of a fraction. */
typedef struct {
    bool has_points, has_commas, has_clear_commas;
} decimal_marks;

static bool check_decimal_mark(const lehr_table *t, decimal_marks *marks, lehr_span cell) {
    const char *comma = memchr(cell.bytes, ',', cell.size);
    const char *first = cell.bytes + (*cell.bytes == '-' || *cell.bytes == '+');
    marks->has_points |= memchr(cell.bytes, '.', cell.size) != NULL;
    marks->has_commas |= comma != NULL;
    marks->has_clear_commas |= comma && (cell.bytes + cell.size - comma != 4 || comma - first > 3 || *first == '0');
    return !marks->has_points || !marks->has_commas ||
           lehr_csv_refuse(&t->csv,
                           "with \"%.*s\", the numbers have both points and commas; save them with a decimal point and "
                           "no mark between thousands",
                           LEHR_SHOW(cell));
}

static bool read_number(const lehr_table *t, decimal_marks *marks, int column, const char *remedy, double *number) {
    const lehr_span cell = t->csv.cells.at[column];
    *number = lehr_csv_number(&t->csv, cell);
    if (!isnan(*number))
        return check_decimal_mark(t, marks, cell);
    if (lehr_span_is(cell, t->names[column]))
        return lehr_csv_refuse(&t->csv, "the header comes again, as where files were joined; remove this row");
    return lehr_csv_refuse(&t->csv, "column %.80s has \"%.*s\", which is no plain number; put one there, or %s",
                           t->names[column], LEHR_SHOW(cell), remedy);
}

static bool read_label(lehr_table *t, decimal_marks *marks, double *label) {
    const lehr_span cell = t->csv.cells.at[t->targets.at[0]];
    const bool is_name = lehr_map_find(&t->class_of_name, cell.bytes, cell.size) != NULL;
    return lehr_read_class(t, label) &&
           (is_name || isnan(lehr_csv_number(&t->csv, cell)) || check_decimal_mark(t, marks, cell));
}

static bool read_row(lehr_table *t, decimal_marks *marks, double *row) {
    bool ok = true;
    LEHR_EACH (input, t->inputs)
        ok = ok && read_number(t, marks, *input, "list the other columns as inputs", row++);
    if (!t->options.real_targets)
        return ok && read_label(t, marks, row);
    LEHR_EACH (target, t->targets)
        ok = ok && read_number(t, marks, *target, "choose cross_entropy as the loss if it is a class", row++);
    return ok;
}

static bool read_rows(lehr_table *t, lehr_store *rows) {
    const int width = t->inputs.count + t->targets.count;
    double *row = LEHR_NEW(&t->scratch, double, width);
    decimal_marks marks = {0};
    while (row && lehr_csv_next(&t->csv) && read_row(t, &marks, row))
        lehr_store_append(rows, row, (size_t)width * sizeof *row);
    if (rows->span.size == 0)
        lehr_fail(t->context, LEHR_ERROR_FILE, "%s has no rows of data; use a table that has some", rows->name);
    if (marks.has_commas && !marks.has_clear_commas)
        lehr_fail(t->context, LEHR_ERROR_FILE,
                  "%s has numbers like 1,234, whose comma may mark thousands or a fraction; save them with a decimal "
                  "point and no mark between thousands",
                  rows->name);
    return !lehr_failed(t->context) && lehr_store_finish(rows);
}

static bool shape_inputs(lehr_table *t, lehr_array *inputs) {
    const lehr_ints shape = t->options.input_shape.count > 0 ? t->options.input_shape : LEHR_INTS(t->inputs.count);
    int64_t elements = shape.count < LEHR_MAX_RANK;
    for (int axis = shape.count - 1; elements && axis >= 0; axis--) {
        inputs->shape[1 + axis] = shape.at[axis];
        inputs->strides[1 + axis] = elements * inputs->element.bytes;
        elements = shape.at[axis] > 0 && shape.at[axis] <= t->inputs.count / elements ? elements * shape.at[axis] : 0;
    }
    inputs->rank = 1 + shape.count;
    return elements == t->inputs.count ||
           lehr_fail(t->context, LEHR_ERROR_SHAPE,
                     "%s has %d columns of inputs, which do not make %s; change input_shape", inputs->name,
                     t->inputs.count, lehr_ints_text(&t->scratch, shape));
}

/* Ended by NULL. */
static const char *const *names_of(const lehr_table *t, lehr_columns columns) {
    const char **names = LEHR_NEW(&t->context->arena, const char *, columns.count + 1);
    for (int i = 0; names && i < columns.count; i++)
        names[i] = t->names[columns.at[i]];
    return names;
}

static lehr_dataset *dataset_of(lehr_table *t, const lehr_store *rows) {
    const int64_t bytes = sizeof(double), stride = (t->inputs.count + t->targets.count) * bytes;
    lehr_array inputs = {rows->name,
                         rows,
                         rows->span.bytes,
                         {.kind = LEHR_FLOAT, .bytes = sizeof(double)},
                         t->options.real_targets ? 2 : 1,
                         {(int64_t)rows->span.size / stride, t->targets.count},
                         {stride, bytes}};
    lehr_array targets = inputs;
    targets.start += t->inputs.count * bytes;
    const char *const *input_names = names_of(t, t->inputs), *const *target_names = names_of(t, t->targets);
    if (!shape_inputs(t, &inputs))
        return NULL;
    lehr_dataset *dataset =
        lehr_pair_arrays(rows->name, &inputs, LEHR_F32, &targets, t->options.real_targets ? LEHR_F32 : LEHR_I64);
    if (!dataset)
        return NULL;
    dataset->input_names = input_names;
    dataset->target_names = target_names;
    dataset->class_names = t->class_names.count > 0 ? t->class_names.at : NULL;
    if (!t->options.real_targets)
        dataset->classes = lehr_max(dataset->classes, t->like ? t->like->classes : t->class_names.count);
    return dataset;
}

static lehr_dataset *read_table(lehr_context *context, const char *path, const lehr_dataset *like,
                                const lehr_csv_options *options, bool reads_as_0_1) {
    lehr_store *rows = lehr_store_create(context, path ? path : "");
    if (!rows)
        return NULL;
    lehr_table t = {context, options ? *options : (lehr_csv_options){0}, like, reads_as_0_1,
                    .scratch.error = &context->error};
    bool ok = lehr_csv_open(&t.csv, context, &t.scratch, path);
    if (reads_as_0_1)
        t.csv.used_width = t.csv.width;
    ok = ok && lehr_choose_columns(&t) && (t.options.real_targets || lehr_choose_classes(&t)) && read_rows(&t, rows);
    lehr_dataset *dataset = ok ? dataset_of(&t, rows) : NULL;
    lehr_csv_close(&t.csv);
    lehr_arena_release(&t.scratch);
    return dataset;
}

lehr_dataset *lehr_csv_dataset(lehr_context *context, const char *path, const lehr_dataset *like,
                               const lehr_csv_options *options) {
    return read_table(context, path, like, options, false);
}

lehr_dataset *lehr_csv_dataset_0_1(lehr_context *context, const char *path, const lehr_dataset *like,
                                   const lehr_csv_options *options) {
    return lehr_round_inputs(read_table(context, path, like, options, true));
}
