/* Learning from the training rows how to encode each column. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "data/identity.h"
#include "data/table/frame.h"
#include "runtime/context.h"

enum {
    SAMPLED_ROWS = 4096,
    FEWEST_TO_CLIP = 10,
    VALUES_PER_TRIMMED = 40,
    SPANS_TO_OUTLIER = 4,
    ROWS_OF_A_CATEGORY = 2
};

/* What one column adds up over the rows. */
typedef struct {
    const lehr_frame_column *source;
    lehr_column *column;
    int64_t present;
    double sum, squares; /* of the distances from the median */
    int64_t *rows_of_word;
} totals;

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Outliers lie some spans beyond the middle 95% of the different values. Counting each value once keeps the rare
 * values of a sparse column, and still catches a 999999 that stands for "unknown" in many rows. */
static void find_median_and_bounds(lehr_column *column, double *sample, int64_t count, bool clips) {
    column->min = column->high = INFINITY;
    column->max = column->low = -INFINITY;
    if (count == 0)
        return;
    qsort(sample, (size_t)count, sizeof *sample, ascending);
    column->median = (sample[(count - 1) / 2] + sample[count / 2]) / 2;
    int64_t different = 1;
    for (int64_t i = 1; i < count; i++)
        if (sample[i] != sample[different - 1])
            sample[different++] = sample[i];
    if (!clips || different < FEWEST_TO_CLIP)
        return;
    const int64_t trimmed = lehr_ceil_div(different, VALUES_PER_TRIMMED);
    const double low = fmin(sample[trimmed], column->median),
                 high = fmax(sample[different - 1 - trimmed], column->median);
    column->low = low - SPANS_TO_OUTLIER * (high - low);
    column->high = high + SPANS_TO_OUTLIER * (high - low);
}

static void sample_column(const lehr_frame *f, const lehr_dataset *train, int i, lehr_column *column, double *sample) {
    const int64_t wanted = lehr_min(train->count, SAMPLED_ROWS);
    int64_t count = 0;
    for (int64_t k = 0; k < wanted; k++) {
        const double *row = lehr_frame_row(f, lehr_index_in_whole(train, k * train->count / wanted));
        sample[count] = lehr_value_of(&f->columns.at[i], row[i]);
        count += !isnan(sample[count]);
    }
    for (int64_t k = 0; count == 0 && k < train->count; k++) { /* the sample may miss all of a sparse column */
        sample[0] = lehr_value_of(&f->columns.at[i], lehr_frame_row(f, lehr_index_in_whole(train, k))[i]);
        count = !isnan(sample[0]);
    }
    find_median_and_bounds(column, sample, count, i < f->schema->inputs.count);
}

static void add_cell(totals *t, double cell) {
    lehr_column *column = t->column;
    if (t->rows_of_word) {
        t->rows_of_word[(int64_t)cell]++;
        return;
    }
    const double x = lehr_value_of(t->source, cell);
    if (isnan(x))
        return;
    t->present++;
    column->min = x < column->min ? x : column->min;
    column->max = x > column->max ? x : column->max;
    const double distance = (x < column->low ? column->low : x > column->high ? column->high : x) - column->median;
    t->sum += distance;
    t->squares += distance * distance;
}

/* A column that is constant in training has equal bounds, so no later value reaches its untrained weights. */
static void finish_numbers(const totals *t, int64_t rows) {
    lehr_column *column = t->column;
    const double count = (double)lehr_max(t->present, 1), shift = t->sum / count;
    const double std = sqrt(fmax(t->squares / count - shift * shift, 0));
    column->missing = rows - t->present;
    column->mean = column->median + shift;
    column->std = std > 0 ? std : 1;
    if (t->present == 0)
        column->min = column->max = 0;
    if (isinf(column->low)) {
        column->low = column->min - SPANS_TO_OUTLIER * (column->max - column->min);
        column->high = column->max + SPANS_TO_OUTLIER * (column->max - column->min);
    }
}

static int commonest_first(const void *left, const void *right) {
    const lehr_category *a = left, *b = right;
    return a->count != b->count ? (a->count < b->count) - (a->count > b->count) : strcmp(a->name, b->name);
}

/* A category of one row could only be learned by heart. */
static void finish_categories(const totals *t, lehr_arena *arena, lehr_arena *scratch, int64_t most) {
    lehr_column *column = t->column;
    lehr_category *all = LEHR_NEW(scratch, lehr_category, t->source->words.count), *end = all;
    lehr_map by_name = {.arena = scratch};
    for (int i = 0; all && i < t->source->words.count; i++) {
        const char *name = t->source->words.at[i].text;
        void **slot = lehr_map_slot(&by_name, name, strlen(name));
        if (!slot)
            return;
        lehr_category *category = *slot = *slot ? *slot : end++;
        *category = (lehr_category){name, category->count + t->rows_of_word[i]};
    }
    if (all)
        qsort(all, (size_t)(end - all), sizeof *all, commonest_first);
    for (const lehr_category *each = all; each < end && each - all < most && each->count >= ROWS_OF_A_CATEGORY; each++)
        LEHR_PUSH(arena, column->categories, *each);
}

static void count_classes(const totals *t) {
    for (int i = 0; i < t->source->words.count; i++)
        if (!isnan(t->source->words.at[i].value))
            t->column->categories.at[(int)t->source->words.at[i].value].count += t->rows_of_word[i];
}

static totals *add_up(const lehr_frame *f, const lehr_dataset *train, lehr_arena *scratch) {
    totals *all = LEHR_NEW(scratch, totals, f->columns.count);
    double *sample = LEHR_NEW(scratch, double, SAMPLED_ROWS);
    for (int i = 0; all && sample && i < f->columns.count; i++) {
        const lehr_frame_column *source = &f->columns.at[i];
        all[i] = (totals){source, source->column};
        if (source->column->kind == LEHR_COLUMN_CATEGORY)
            all[i].rows_of_word = LEHR_NEW(scratch, int64_t, source->words.count);
        else
            sample_column(f, train, i, source->column, sample);
    }
    if (!all || lehr_failed(f->context))
        return NULL;
    for (int64_t k = 0; k < train->count; k++) {
        const double *row = lehr_frame_row(f, lehr_index_in_whole(train, k));
        for (int i = 0; i < f->columns.count; i++)
            add_cell(&all[i], row[i]);
    }
    return all;
}

bool lehr_fit_schema(lehr_frame *f, const lehr_dataset *train, int64_t max_categories) {
    lehr_arena scratch = {.error = &f->context->error};
    const totals *all = add_up(f, train, &scratch);
    for (int i = 0; all && i < f->columns.count; i++) {
        if (!all[i].rows_of_word)
            finish_numbers(&all[i], train->count);
        else if (i < f->schema->inputs.count)
            finish_categories(&all[i], &f->context->arena, &scratch, max_categories);
        else
            count_classes(&all[i]);
    }
    lehr_arena_release(&scratch);
    f->schema->rows = train->count;
    if (lehr_input_width(f->schema) == 0)
        lehr_fail(f->context, LEHR_ERROR_FILE,
                  "%s has only categories that occur once among its training rows; add rows, or other columns",
                  f->name);
    return !lehr_failed(f->context);
}
