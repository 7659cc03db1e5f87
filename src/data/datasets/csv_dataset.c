/* A table of numbers and labels. It is read once, into rows of f32: the inputs, and then the targets. */
#include <ctype.h>
#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/map.h"
#include "data/formats/array.h"
#include "data/formats/csv.h"
#include "data/formats/text_file.h"
#include "runtime/context.h"

enum { MAX_NUMBER_BYTES = 63, MAX_CLASSES = 1 << 20, MAX_LISTED_BYTES = 200 };

typedef LEHR_LIST(int) columns;

typedef struct {
    lehr_context *context;
    lehr_csv_options options;
    const lehr_dataset *like;
    lehr_arena scratch;
    locale_t c_locale;
    lehr_csv csv;
    const char **names; /* of all columns */
    columns inputs, targets;

    bool has_points, has_commas, has_clear_commas; /* in its numbers; 1,234 is not clearly a fraction */
    lehr_map class_of_name;                        /* to a place among class_names, if the labels are names */
    LEHR_LIST(const char *) class_names;
} table;

/* Numbers. */

static bool is_word(lehr_span cell, const char *word) {
    return cell.size == strlen(word) && strncasecmp(cell.bytes, word, cell.size) == 0;
}

/* NaN if it is none. */
static double number_of(const table *t, lehr_span cell) {
    if (is_word(cell, "true") || is_word(cell, "false"))
        return is_word(cell, "true");
    char digits[MAX_NUMBER_BYTES + 1] = {0}, *end;
    memcpy(digits, cell.bytes, cell.size <= MAX_NUMBER_BYTES ? cell.size : 0);
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    const double number = strtod_l(digits, &end, t->c_locale);
    const bool is_decimal = strspn(digits, "0123456789.eE+-") == cell.size;
    return is_decimal && end > digits && !*end && fabs(number) <= FLT_MAX ? number : NAN;
}

static void note_decimal_mark(table *t, lehr_span cell) {
    const char *comma = memchr(cell.bytes, ',', cell.size), *first = cell.bytes + (*cell.bytes == '-');
    t->has_points |= memchr(cell.bytes, '.', cell.size) != NULL;
    t->has_commas |= comma != NULL;
    t->has_clear_commas |= comma && (cell.bytes + cell.size - comma != 4 || comma - first > 3 || *first == '0');
}

static bool read_number(table *t, int column, float *number) {
    const lehr_span cell = t->csv.cells.at[column];
    *number = (float)number_of(t, cell);
    if (isnan(*number))
        return lehr_csv_refuse(&t->csv,
                               "column %.80s has \"%.*s\", which is no plain number; put one there, or list the other "
                               "columns as inputs",
                               t->names[column], LEHR_SHOW(cell));
    note_decimal_mark(t, cell);
    return !t->has_points || !t->has_commas ||
           lehr_csv_refuse(&t->csv,
                           "with \"%.*s\", the numbers have both points and commas; save them with a decimal point and "
                           "no mark between thousands",
                           LEHR_SHOW(cell));
}

/* Columns. */

/* Unless they count up by one, as the names that pandas gives do. */
static bool has_mostly_numbers(const table *t) {
    int numbers = 0, in_sequence = 0;
    double previous = NAN;
    LEHR_EACH (cell, t->csv.cells) {
        const double number = number_of(t, *cell);
        numbers += !isnan(number);
        in_sequence += number == previous + 1;
        previous = number;
    }
    return 2 * numbers >= t->csv.width && !(in_sequence >= 2 && in_sequence == numbers - 1);
}

static bool read_names(table *t) {
    lehr_arena *arena = &t->context->arena;
    const bool has_header = !t->options.no_header;
    if (has_header && !lehr_csv_next(&t->csv))
        return lehr_fail(t->context, LEHR_ERROR_FILE, "%s has no row with the columns' names; add one",
                         t->csv.file->name);
    if (has_header && has_mostly_numbers(t))
        return lehr_csv_refuse(&t->csv, "this row holds numbers, not the columns' names; add a row of names, or set "
                                        "header to false");
    t->names = LEHR_NEW(&t->scratch, const char *, t->csv.width);
    for (int i = 0; t->names && i < t->csv.width; i++)
        t->names[i] = has_header ? lehr_csv_string(arena, t->csv.cells.at[i]) : lehr_format(arena, "%d", i + 1);
    return t->names != NULL;
}

/* A name that is not found may only be in another encoding. */
static bool refuse_column(table *t, const char *name, bool is_repeated) {
    lehr_text all = {.arena = &t->scratch};
    for (int i = 0; i < t->csv.width && all.length < MAX_LISTED_BYTES; i++)
        lehr_append(&all, "%s%.80s", i ? ", " : "", t->names[i]);
    lehr_require_utf8(t->context, t->csv.file->name, lehr_span_between(t->csv.file->span.bytes, t->csv.at));
    return lehr_fail(t->context, LEHR_ERROR_FILE, "%s has %s column \"%.80s\"; its columns are %s%s", t->csv.file->name,
                     is_repeated ? "more than one" : "no", name, lehr_string(&all),
                     all.length < MAX_LISTED_BYTES ? "" : " and so on");
}

static bool add_named(table *t, const char *const *names, columns *list) {
    static const char *repeated;
    lehr_map places = {.arena = &t->scratch};
    for (int i = 0; i < t->csv.width; i++) {
        void **place = lehr_map_slot(&places, t->names[i], strlen(t->names[i]));
        if (!place)
            return false;
        *place = *place ? &repeated : &t->names[i];
    }
    for (; *names; names++) {
        const char **place = lehr_map_find(&places, *names, strlen(*names));
        if (!place || place == &repeated)
            return refuse_column(t, *names, place != NULL);
        if (!LEHR_PUSH(&t->scratch, *list, (int)(place - t->names)))
            return false;
    }
    return true;
}

/* A column with no name is the index that pandas writes, or follows a last delimiter. */
static bool is_named(const table *t, int column) {
    return *t->names[column] && strcmp(t->names[column], "Unnamed: 0") != 0;
}

static bool choose_columns(table *t) {
    const char *const *inputs = t->like && t->like->input_names ? t->like->input_names : t->options.inputs;
    if ((inputs && !add_named(t, inputs, &t->inputs)) ||
        (t->options.targets && !add_named(t, t->options.targets, &t->targets)))
        return false;
    for (int i = t->csv.width - 1; t->targets.count == 0 && i >= 0; i--)
        if (is_named(t, i) && !LEHR_PUSH(&t->scratch, t->targets, i))
            return false;
    bool *is_target = LEHR_NEW(&t->scratch, bool, t->csv.width);
    if (!is_target)
        return false;
    LEHR_EACH (target, t->targets)
        is_target[*target] = true;
    for (int i = 0; !inputs && i < t->csv.width; i++)
        if (is_named(t, i) && !is_target[i] && !LEHR_PUSH(&t->scratch, t->inputs, i))
            return false;
    LEHR_EACH (input, t->inputs) {
        if (is_target[*input])
            return lehr_fail(t->context, LEHR_ERROR_ARGUMENT,
                             "the column %.80s of %s would be both an input and a target; name the targets apart",
                             t->names[*input], t->csv.file->name);
    }
    if (t->inputs.count > 0 && t->targets.count > 0 && (t->options.real_targets || t->targets.count == 1))
        return true;
    lehr_fail(t->context, LEHR_ERROR_ARGUMENT,
              "%s would have %d columns of inputs and %d of targets; choose some of each, and only one of classes",
              t->csv.file->name, t->inputs.count, t->targets.count);
    return false;
}

/* Classes. */

static bool is_missing(lehr_span cell) {
    return cell.size == 0 || lehr_span_is(cell, "?") || lehr_span_is(cell, "NA") || is_word(cell, "n/a") ||
           is_word(cell, "#n/a") || is_word(cell, "nan") || lehr_span_is(cell, "NULL");
}

static int by_bytes(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static bool index_classes(table *t) {
    LEHR_EACH (name, t->class_names) {
        void **place = lehr_map_slot(&t->class_of_name, *name, strlen(*name));
        if (!place)
            return false;
        *place = name;
    }
    return true;
}

/* "dog", "Dog" and "dog." are likely one class that was typed in several ways. */
static void warn_of_twins(table *t) {
    lehr_map seen = {.arena = &t->scratch};
    LEHR_EACH (name, t->class_names) {
        char *key = lehr_arena_string(&t->scratch, *name);
        size_t size = 0;
        for (const char *at = key; at && *at; at++)
            if (!strchr(" ._", *at))
                key[size++] = (char)tolower((unsigned char)*at);
        void **first = key ? lehr_map_slot(&seen, key, size) : NULL;
        if (first && *first) {
            lehr_warn(t->context, "%s has both \"%.80s\" and \"%.80s\" as classes; if they are one, spell them alike",
                      t->csv.file->name, *(const char **)*first, *name);
            return;
        }
        if (first)
            *first = name;
    }
}

/* Labels that are all whole numbers from 0 are the classes themselves. Others are names, and are sorted. */
static bool find_classes(table *t) {
    lehr_csv ahead = t->csv;
    lehr_map seen = {.arena = &t->scratch};
    bool are_classes = true, are_numbers = true, are_whole = true;
    while (lehr_csv_next(&ahead)) {
        const lehr_span cell = ahead.cells.at[t->targets.at[0]];
        void **is_seen = lehr_map_slot(&seen, cell.bytes, cell.size);
        if (!is_seen || *is_seen)
            continue;
        *is_seen = t;
        const double number = number_of(t, cell);
        are_numbers &= !isnan(number);
        are_whole &= number == floor(number);
        are_classes &= number >= 0 && number < MAX_CLASSES;
        if (seen.count > MAX_CLASSES)
            return lehr_csv_refuse(&ahead,
                                   "column %.80s has more than the limit of %d classes; name another as targets",
                                   t->names[t->targets.at[0]], MAX_CLASSES);
        if (is_missing(cell) || (are_numbers && !are_whole))
            return lehr_csv_refuse(&ahead,
                                   "column %.80s has \"%.*s\", which is no class; give each row one, name another "
                                   "column as targets, or choose a loss for numbers, such as mse",
                                   t->names[t->targets.at[0]], LEHR_SHOW(cell));
        LEHR_PUSH(&t->context->arena, t->class_names, lehr_csv_string(&t->context->arena, cell));
    }
    if (are_classes && are_whole)
        t->class_names.count = 0;
    if (t->class_names.count > 0)
        qsort(t->class_names.at, (size_t)t->class_names.count, sizeof *t->class_names.at, by_bytes);
    warn_of_twins(t);
    return !lehr_failed(t->context);
}

static bool choose_classes(table *t) {
    if (!t->like)
        return find_classes(t) && index_classes(t);
    for (int64_t i = 0; t->like->class_names && i < t->like->classes; i++)
        LEHR_PUSH(&t->context->arena, t->class_names, t->like->class_names[i]);
    return index_classes(t);
}

static bool read_class(table *t, int column, float *label) {
    if (t->class_names.count == 0)
        return read_number(t, column, label);
    lehr_span name = t->csv.cells.at[column];
    if (memchr(name.bytes, '"', name.size)) {
        name.bytes = lehr_csv_string(&t->scratch, name);
        name.size = strlen(name.bytes);
    }
    const char **place = lehr_map_find(&t->class_of_name, name.bytes, name.size);
    *label = place ? (float)(place - t->class_names.at) : 0;
    return place || lehr_csv_refuse(&t->csv, "\"%.*s\" is no class of %s; spell it like one, or remove the row",
                                    LEHR_SHOW(name), t->like ? t->like->name : "the rows before");
}

/* Rows. */

static bool read_rows(table *t, lehr_store *rows) {
    const int width = t->inputs.count + t->targets.count;
    float *row = LEHR_NEW(&t->scratch, float, width);
    while (row && lehr_csv_next(&t->csv)) {
        for (int i = 0; i < t->inputs.count; i++)
            read_number(t, t->inputs.at[i], &row[i]);
        for (int i = 0; i < t->targets.count; i++)
            (t->options.real_targets ? read_number : read_class)(t, t->targets.at[i], &row[t->inputs.count + i]);
        lehr_store_append(rows, row, (size_t)width * sizeof *row);
    }
    if (rows->span.size == 0)
        lehr_fail(t->context, LEHR_ERROR_FILE, "%s has no rows of data; use a table that has some", rows->name);
    if (t->has_commas && !t->has_clear_commas)
        lehr_fail(t->context, LEHR_ERROR_FILE,
                  "%s has numbers like 1,234, whose comma may mark thousands or a fraction; save them with a decimal "
                  "point and no mark between thousands",
                  rows->name);
    return !lehr_failed(t->context) && lehr_store_finish(rows);
}

static bool shape_inputs(table *t, lehr_array *inputs) {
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

static lehr_dataset *dataset_of(table *t, const lehr_store *rows) {
    const int64_t bytes = sizeof(float), stride = (t->inputs.count + t->targets.count) * bytes;
    lehr_array inputs = {rows->name,
                         rows,
                         rows->span.bytes,
                         {.kind = LEHR_FLOAT, .bytes = sizeof(float)},
                         t->options.real_targets ? 2 : 1,
                         {(int64_t)rows->span.size / stride, t->targets.count},
                         {stride, bytes}};
    lehr_array targets = inputs;
    targets.start += t->inputs.count * bytes;
    const char **input_names = LEHR_NEW(&t->context->arena, const char *, t->inputs.count + 1);
    if (!input_names || !shape_inputs(t, &inputs))
        return NULL;
    for (int i = 0; i < t->inputs.count; i++)
        input_names[i] = t->names[t->inputs.at[i]];
    lehr_dataset *dataset =
        lehr_pair_arrays(rows->name, &inputs, LEHR_F32, &targets, t->options.real_targets ? LEHR_F32 : LEHR_I64);
    if (dataset)
        dataset->input_names = input_names;
    if (dataset && t->class_names.count > 0) {
        dataset->classes = t->class_names.count;
        dataset->class_names = t->class_names.at;
    }
    return dataset;
}

lehr_dataset *lehr_csv_dataset(lehr_context *context, const char *path, const lehr_dataset *like,
                               const lehr_csv_options *options) {
    lehr_store *rows = lehr_store_create(context, path ? path : "");
    if (!rows)
        return NULL;
    table t = {context, options ? *options : (lehr_csv_options){0}, like, .scratch.error = &context->error,
               .c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    t.class_of_name.arena = &t.scratch;
    const bool well = (t.c_locale || lehr_error_no_memory(&context->error, 1)) &&
                      lehr_csv_open(&t.csv, context, &t.scratch, path, !t.options.no_header) && read_names(&t) &&
                      choose_columns(&t) && (t.options.real_targets || choose_classes(&t)) && read_rows(&t, rows);
    lehr_dataset *dataset = well ? dataset_of(&t, rows) : NULL;
    lehr_store_clear(t.csv.file);
    lehr_arena_release(&t.scratch);
    if (t.c_locale)
        freelocale(t.c_locale);
    return dataset;
}
