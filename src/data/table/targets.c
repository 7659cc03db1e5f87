/* Deciding whether a table's targets are classes or numbers, and finding the classes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/table/survey.h"
#include "runtime/context.h"

enum { FEW_CLASSES = 10, MANY_CLASSES = 1000, ROWS_OF_A_CLASS = 3, SHORTEST_TAIL = 6, ROWS_TO_TELL_UNIQUE = 20 };

typedef struct {
    const char *name;
    double number; /* NaN unless all labels are numbers */
    int64_t count;
} label;

typedef LEHR_LIST(label) labels;

/* Labels. */

static int in_order(const void *left, const void *right) {
    const label *a = left, *b = right;
    if (a->number < b->number || a->number > b->number)
        return a->number < b->number ? -1 : 1;
    const size_t a_length = strlen(a->name), b_length = strlen(b->name);
    return isnan(a->number) || a_length == b_length ? strcmp(a->name, b->name) : a_length < b_length ? -1 : 1;
}

static double number_of(const lehr_spelling *spelling, lehr_convention convention) {
    lehr_reading r;
    if (spelling->kind == LEHR_CELL_BOOLEAN)
        return lehr_read_boolean(spelling->cell);
    return lehr_read_numeral(spelling->cell, &r) ? r.value[convention == LEHR_DECIMAL_COMMA] : NAN;
}

/* Sorted. Of the spellings of one number, such as 1 and 1.0, the shortest stays. */
static labels list_labels(const lehr_survey *s, const lehr_column_survey *c, const lehr_column *column) {
    const bool are_numbers = c->cells[LEHR_CELL_WORD] + c->cells[LEHR_CELL_DATE] == 0 &&
                             (column->kind == LEHR_COLUMN_NUMBER || column->kind == LEHR_COLUMN_BOOLEAN);
    labels all = {0};
    LEHR_EACH (at, c->spellings) {
        const lehr_spelling *spelling = *at;
        if (!are_numbers || spelling->kind != LEHR_CELL_PLACEHOLDER)
            LEHR_PUSH(s->arena, all,
                      {lehr_composed(&s->frame->context->arena, lehr_csv_string(s->arena, spelling->cell)),
                       are_numbers ? number_of(spelling, column->convention) : NAN, spelling->count});
    }
    if (all.count == 0)
        return all;
    qsort(all.at, (size_t)all.count, sizeof *all.at, in_order);
    label *last = all.at;
    for (const label *each = all.at + 1; each < all.at + all.count; each++) {
        if (each->number == last->number || strcmp(each->name, last->name) == 0)
            last->count += each->count;
        else
            *++last = *each;
    }
    all.count = (int)(last - all.at) + 1;
    return all;
}

static void check_spellings(const lehr_survey *s, const lehr_column *column) {
    lehr_map seen = {.arena = s->arena};
    LEHR_EACH (class, column->categories) {
        const char *key = lehr_likeness(s->arena, class->name);
        void **first = lehr_map_slot(&seen, key, strlen(key));
        if (!first)
            return;
        if (*first)
            lehr_fail(s->frame->context, LEHR_ERROR_FILE,
                      "column %.80s of %s has both \"%.80s\" and \"%.80s\"; spell them alike, or if they are two "
                      "classes, list all labels in data.classes",
                      column->name, s->frame->name, ((const lehr_category *)*first)->name, class->name);
        *first = class;
    }
}

static void take_listed_classes(const lehr_survey *s, lehr_column *column) {
    lehr_context *context = s->frame->context;
    lehr_map seen = {.arena = s->arena};
    for (const char *const *name = s->frame->options.classes; *name; name++) {
        void **slot = lehr_map_slot(&seen, *name, strlen(*name));
        if (!slot || (*slot && !lehr_fail(context, LEHR_ERROR_ARGUMENT,
                                          "data.classes has \"%.80s\" twice; list each once", *name)))
            return;
        *slot = column;
        LEHR_PUSH(&context->arena, column->categories, {.name = lehr_composed(&context->arena, *name)});
    }
}

static void take_classes(const lehr_survey *s, const lehr_column_survey *c, labels all, lehr_column *column) {
    lehr_context *context = s->frame->context;
    column->kind = LEHR_COLUMN_CATEGORY;
    if (s->frame->options.classes) {
        take_listed_classes(s, column);
    } else if (c->has_more_spellings || (lehr_is_unique(s, c) && s->rows >= ROWS_TO_TELL_UNIQUE)) {
        lehr_fail(context, LEHR_ERROR_FILE,
                  "column %.80s of %s has %s, so it holds no classes; name the column to predict with data.targets",
                  column->name, s->frame->name,
                  c->has_more_spellings ? "more labels than the limit" : "another label in nearly each row");
    } else {
        LEHR_EACH (each, all)
            LEHR_PUSH(&context->arena, column->categories, {.name = each->name});
        check_spellings(s, column);
    }
}

/* Whole numbers. */

/* Counts and ratings thin out toward their highest values, and classes have no reason to. */
static bool thins_out(labels all) {
    if (all.count < SHORTEST_TAIL)
        return false;
    int64_t most = 0;
    LEHR_EACH (each, all)
        most = each->count > most ? each->count : most;
    const label *last = all.at + all.count - 1;
    return 4 * last[0].count < most && 2 * last[-1].count < most &&
           last[0].count + last[-1].count < 2 * last[-2].count + 2 * last[-3].count;
}

/* As an encoder numbers them: from 0 or 1 without a gap, and none rare. */
static bool are_evenly_numbered(labels all, int64_t rows) {
    LEHR_EACH (each, all) {
        if (3 * each->count * all.count < rows || each->count < 2 * (int64_t)ROWS_OF_A_CLASS)
            return false;
    }
    return all.at[0].number <= 1 && all.at[0].number >= 0 &&
           all.at[all.count - 1].number - all.at[0].number + 1 == all.count;
}

static bool are_classes(const lehr_column_survey *c, const lehr_column *column, labels all) {
    static const char *const of_classes[] = {"class", "label",   "category", "digit", "species",
                                             "type",  "cluster", "code",     "id",    NULL};
    static const char *const of_amounts[] = {"count",  "num",   "n",   "number", "quantity", "qty",
                                             "amount", "total", "age", "price",  "score",    NULL};
    if (column->kind != LEHR_COLUMN_NUMBER)
        return true;
    LEHR_EACH (each, all) {
        if (each->number != floor(each->number))
            return false;
    }
    if (*column->unit || c->has_more_spellings || all.count > MANY_CLASSES)
        return false;
    if (all.count <= 2 || c->has_leading_zeros || lehr_name_has(column->name, of_classes))
        return true;
    if (lehr_name_has(column->name, of_amounts) || thins_out(all) || c->listed < ROWS_OF_A_CLASS * (int64_t)all.count)
        return false;
    return all.count <= FEW_CLASSES || are_evenly_numbered(all, c->listed);
}

static bool is_flag(labels all) {
    return all.count <= 2 && (all.at[0].number == 0 || all.at[0].number == 1) &&
           (all.count == 1 || all.at[1].number == 1);
}

/* The task. */

static lehr_task choose_task(const lehr_survey *s, const int *places, const lehr_schema *schema, const labels *found) {
    const lehr_frame_options *o = &s->frame->options;
    if (o->task != LEHR_TASK_AUTO || o->classes)
        return o->task != LEHR_TASK_AUTO ? o->task : LEHR_TASK_CLASSIFICATION;
    if (schema->targets.count == 1)
        return are_classes(&s->columns[*places], schema->targets.at, *found) ? LEHR_TASK_CLASSIFICATION
                                                                             : LEHR_TASK_REGRESSION;
    for (int i = 0; i < schema->targets.count; i++)
        if (!is_flag(found[i]))
            return LEHR_TASK_REGRESSION;
    return LEHR_TASK_MULTILABEL;
}

static void fit_to_task(const lehr_survey *s, const lehr_column_survey *c, labels found, lehr_task task,
                        lehr_column *column) {
    lehr_context *context = s->frame->context;
    if (task == LEHR_TASK_CLASSIFICATION)
        take_classes(s, c, found, column);
    else
        column->kind = task == LEHR_TASK_MULTILABEL || column->kind == LEHR_COLUMN_BOOLEAN ? LEHR_COLUMN_BOOLEAN
                                                                                           : LEHR_COLUMN_NUMBER;
    if (task == LEHR_TASK_CLASSIFICATION ? column->categories.count < 2
                                         : found.count < 2 && task == LEHR_TASK_REGRESSION)
        lehr_fail(
            context, LEHR_ERROR_FILE,
            "column %.80s of %s has only \"%.80s\", so there is nothing to learn; name the column to predict with "
            "data.targets",
            column->name, s->frame->name,
            column->categories.count > 0 ? column->categories.at[0].name : found.at[0].name);
}

bool lehr_infer_targets(const lehr_survey *s, const int *places, int count, lehr_schema *schema) {
    lehr_context *context = s->frame->context;
    labels *found = LEHR_NEW(s->arena, labels, count);
    for (int i = 0; found && i < count; i++) {
        lehr_column column = lehr_column_of_cells(s, places[i]);
        if (column.kind == LEHR_COLUMN_NUMBER)
            column.convention = lehr_settle_convention(s, places[i], &column);
        found[i] = list_labels(s, &s->columns[places[i]], &column);
        if (found[i].count == 0)
            return lehr_fail(context, LEHR_ERROR_FILE,
                             "column %.80s of %s is empty; name the column to predict with data.targets", column.name,
                             s->frame->name);
        LEHR_PUSH(&context->arena, schema->targets, column);
    }
    if (!found || lehr_failed(context))
        return false;
    schema->task = choose_task(s, places, schema, found);
    if (schema->task == LEHR_TASK_CLASSIFICATION && count > 1)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "data.targets names %d columns, but only one can hold classes; train a run for each", count);
    for (int i = 0; i < count; i++)
        fit_to_task(s, &s->columns[places[i]], found[i], schema->task, &schema->targets.at[i]);
    return !lehr_failed(context);
}
