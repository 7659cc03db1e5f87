/* A frame's rows as samples. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <xxhash.h>

#include "base/utf8.h"
#include "data/identity.h"
#include "data/table/frame.h"
#include "data/table/vocabulary.h"
#include "runtime/context.h"

enum { MAX_WARNINGS = 10 };

static const lehr_frame *frame_of(const void *user) { return *(const lehr_frame *const *)user; }
static int count_targets(const lehr_frame *f) { return f->columns.count - f->schema->inputs.count; }

/* Loading. */

static void load_targets(const lehr_frame *f, const double *row, int64_t sample, void *targets) {
    for (int i = 0, first = f->schema->inputs.count; i < count_targets(f); i++) {
        const double value = lehr_value_of(&f->columns.at[first + i], row[first + i]);
        if (f->schema->task == LEHR_TASK_CLASSIFICATION)
            ((int64_t *)targets)[sample] = (int64_t)value;
        else
            ((float *)targets)[sample * count_targets(f) + i] =
                (float)((value - f->target_means[i]) / f->target_stds[i]);
    }
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const lehr_frame *f = frame_of(user);
    const lehr_schema *schema = f->schema;
    const bool ok = lehr_stack(batch.inputs, count, LEHR_INTS(lehr_input_width(schema))) &&
                    lehr_stack(batch.targets, count,
                               schema->task == LEHR_TASK_CLASSIFICATION ? LEHR_SCALAR : LEHR_INTS(count_targets(f)));
    float *inputs = lehr_tensor_data(batch.inputs);
    void *targets = lehr_tensor_data(batch.targets);
    for (int64_t sample = 0; ok && sample < count; sample++) {
        const double *row = lehr_frame_row(f, indices[sample]);
        for (int i = 0; i < schema->inputs.count; i++)
            inputs = lehr_encode_cell(schema, &schema->inputs.at[i], lehr_value_of(&f->columns.at[i], row[i]), inputs);
        load_targets(f, row, sample, targets);
    }
    return lehr_take_status(lehr_tensor_context(batch.inputs));
}

/* A row is known by its values as f32, so a spreadsheet that saves fewer digits does not make it another. Stored runs
 * depend on these hashes, so they must never change. */
static bool identify(void *user, lehr_context *context, const int64_t *indices, int64_t count, lehr_sample_id *ids) {
    const lehr_frame *f = frame_of(user);
    lehr_arena scratch = {.error = &context->error};
    float *values = LEHR_NEW(&scratch, float, f->columns.count);
    const size_t inputs = (size_t)f->schema->inputs.count;
    for (int64_t sample = 0; values && sample < count; sample++) {
        const double *row = lehr_frame_row(f, indices[sample]);
        for (int i = 0; i < f->columns.count; i++) {
            const lehr_frame_column *c = &f->columns.at[i];
            const float value = lehr_has_words(c->column) ? c->words.at[(int)row[i]].identity : (float)row[i];
            values[i] = isnan(value) ? INFINITY : value;
        }
        ids[sample] = (lehr_sample_id){XXH3_64bits(values, inputs * sizeof *values),
                                       XXH3_64bits(values + inputs, (size_t)count_targets(f) * sizeof *values)};
    }
    lehr_arena_release(&scratch);
    return !lehr_failed(context);
}

/* Ended by NULL. */
static const char *const *names_of(lehr_arena *arena, lehr_schema_columns columns) {
    const char **names = LEHR_NEW(arena, const char *, columns.count + 1);
    for (int i = 0; names && i < columns.count; i++)
        names[i] = columns.at[i].name;
    return names;
}

lehr_dataset *lehr_frame_dataset(lehr_frame *f) {
    lehr_arena *arena = &f->context->arena;
    const lehr_schema *schema = f->schema;
    const bool has_classes = schema->task == LEHR_TASK_CLASSIFICATION;
    const int64_t classes = has_classes ? lehr_output_width(schema) : 0;
    const char **class_names = has_classes ? LEHR_NEW(arena, const char *, classes) : NULL;
    for (int i = 0; class_names && i < classes; i++)
        class_names[i] = schema->targets.at[0].categories.at[i].name;
    f->target_means = LEHR_NEW(arena, double, schema->targets.count);
    f->target_stds = LEHR_NEW(arena, double, schema->targets.count);
    const lehr_dataset dataset = {
        .name = f->name,
        .count = f->count,
        .classes = classes,
        .class_names = class_names,
        .input_dtype = LEHR_F32,
        .target_dtype = has_classes ? LEHR_I64 : LEHR_F32,
        .load = load,
        .user = (void *)&f,
        .input_names = names_of(arena, schema->inputs),
        .target_names = names_of(arena, schema->targets),
        .identify = identify,
        .target_normalization = {has_classes ? 0 : schema->targets.count, f->target_means, f->target_stds},
    };
    return lehr_keep_dataset(f->context, dataset, sizeof(lehr_frame *));
}

const lehr_frame *lehr_frame_of(const lehr_dataset *data) {
    const lehr_dataset *whole = lehr_whole_dataset(data);
    return whole->load == load ? frame_of(whole->user) : NULL;
}

/* Binding. */

static bool is_ascii(const char *text) {
    while (*text && (unsigned char)*text < 0x80)
        text++;
    return !*text;
}

/* A word with an accent that is not found may only be in another encoding than the training file's. */
static void check_encoding(const lehr_frame *f, const lehr_column *column, const lehr_word *word) {
    const lehr_category *known = column->categories.at, *end = known + column->categories.count;
    while (known < end && is_ascii(known->name))
        known++;
    if (known < end && lehr_is_utf8(known->name) != lehr_is_utf8(word->text))
        lehr_fail(f->context, LEHR_ERROR_FILE,
                  "%s:%" PRId64 ": column %.80s is %sUTF-8, but in training it was%s; save both tables as UTF-8",
                  f->name, word->line, column->name, lehr_is_utf8(word->text) ? "" : "not ",
                  lehr_is_utf8(word->text) ? " not" : "");
}

static void bind_words(const lehr_frame *f, const lehr_frame_column *c) {
    lehr_arena scratch = {.error = &f->context->error};
    const lehr_vocabulary vocabulary = lehr_vocabulary_of(&scratch, c->column);
    bool has_checked = f->is_origin;
    LEHR_EACH (word, c->words) {
        word->value = lehr_look_up(&vocabulary, word->text);
        if (isnan(word->value) && !has_checked && !is_ascii(word->text)) {
            check_encoding(f, c->column, word);
            has_checked = true;
        }
    }
    lehr_arena_release(&scratch);
}

bool lehr_bind_frame(lehr_frame *f) {
    const lehr_schema *schema = f->schema;
    for (int i = 0; i < schema->inputs.count; i++)
        if (schema->inputs.at[i].kind == LEHR_COLUMN_CATEGORY)
            bind_words(f, &f->columns.at[i]);
    const bool is_scaled = schema->task == LEHR_TASK_REGRESSION;
    for (int i = 0; f->target_stds && f->target_means && i < schema->targets.count; i++) {
        f->target_means[i] = is_scaled ? schema->targets.at[i].mean : 0;
        f->target_stds[i] = is_scaled ? schema->targets.at[i].std : 1;
    }
    return !lehr_failed(f->context);
}

/* Novelties. */

static bool warn_of_new_words(const lehr_frame *f, const lehr_frame_column *c) {
    const lehr_word *first = NULL;
    int64_t rows = 0;
    LEHR_EACH (word, c->words) {
        if (isnan(word->value)) {
            first = first ? first : word;
            rows += word->count;
        }
    }
    if (first)
        lehr_warn(f->context,
                  "%s:%" PRId64 ": column %.80s has \"%.80s\", which the model has not learned; it takes the average "
                  "category for such cells (%" PRId64 " of %" PRId64 ")",
                  f->name, first->line, c->column->name, first->text, rows, f->count);
    return first != NULL;
}

static bool warn_of_outliers(const lehr_frame *f, int i) {
    const lehr_column *column = f->columns.at[i].column;
    const double *first = NULL;
    int64_t rows = 0;
    for (int64_t k = 0; k < f->count; k++) {
        const double *row = lehr_frame_row(f, k);
        if (row[i] < fmin(column->low, column->min) || row[i] > fmax(column->high, column->max)) {
            first = first ? first : row;
            rows++;
        }
    }
    if (first)
        lehr_warn(f->context,
                  "%s:%.0f: column %.80s lies far outside its range in training; such cells are clipped (%" PRId64
                  " of %" PRId64 "), so check their unit",
                  f->name, first[f->columns.count], column->name, rows, f->count);
    return first != NULL;
}

void lehr_warn_of_unseen_values(const lehr_frame *f) {
    for (int i = 0, warnings = 0; i < f->schema->inputs.count && warnings < MAX_WARNINGS; i++) {
        const lehr_column_kind kind = f->columns.at[i].column->kind;
        if (kind != LEHR_COLUMN_BOOLEAN)
            warnings += kind == LEHR_COLUMN_CATEGORY ? warn_of_new_words(f, &f->columns.at[i]) : warn_of_outliers(f, i);
    }
}
