#include "recipe/predictor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "data/formats/csv_header.h"
#include "data/identity.h"
#include "data/loader.h"
#include "data/normalize.h"
#include "recipe/data_source.h"
#include "recipe/trained.h"
#include "runtime/context.h"

enum { TABLE_BATCH_SIZE = 1024 };

/* Opening. */

static lehr_answer_kind kind_of_answers(const lehr_run_plan *plan) {
    lehr_scorer *loss = plan->options.loss;
    if (loss == lehr_score_bce_with_logits || (plan->schema && plan->schema->task == LEHR_TASK_MULTILABEL))
        return LEHR_FLAG_ANSWERS;
    if (loss == lehr_score_mse || loss == lehr_score_l1)
        return LEHR_NUMBER_ANSWERS;
    return lehr_has_class_targets(plan) || plan->class_names.count > 0 ? LEHR_CLASS_ANSWERS : LEHR_NUMBER_ANSWERS;
}

static void add_columns(lehr_arena *arena, const char *const *names, lehr_schema_columns *columns) {
    lehr_texts own = {0};
    for (; names && *names; names++)
        LEHR_PUSH(arena, own, *names);
    lehr_number_duplicate_names(arena, own.at, own.count);
    LEHR_EACH (name, own)
        LEHR_PUSH(arena, *columns,
                  {*name, LEHR_COLUMN_NUMBER, "", LEHR_DECIMAL_POINT, .min = -INFINITY, .max = INFINITY,
                   .low = -INFINITY, .high = INFINITY, .std = 1});
}

/* Data of the kind csv is a table whose columns are all numbers. Release 0.1 rounded them before it scaled them. */
static void recall_csv(lehr_predictor *p, lehr_setting *data) {
    lehr_run_plan *plan = &p->plan;
    lehr_arena *arena = &plan->context->arena;
    lehr_schema schema = {.is_strict = true, .rows = 1};
    add_columns(arena, plan->record.input_names, &schema.inputs);
    add_columns(arena, lehr_has_class_targets(plan) ? NULL : plan->record.target_names, &schema.targets);
    const lehr_normalization n = lehr_get_normalization(data);
    for (int i = 0; n.count > 0 && !plan->reads_as_0_1 && i < schema.inputs.count; i++) {
        const int64_t channel = (int64_t)i * n.count / schema.inputs.count;
        schema.inputs.at[i].mean = n.mean[channel];
        schema.inputs.at[i].std = n.std[channel];
    }
    p->array_options.normalization = plan->reads_as_0_1 ? n : (lehr_normalization){0};
    p->row_shape = lehr_get_sample_shape(data, "input_shape");
    plan->frame_options = (lehr_frame_options){.decimal = LEHR_NO_CONVENTION,
                                               .date_order = LEHR_NO_CONVENTION,
                                               .no_header = !lehr_get_flag(data, "header", true)};
    plan->schema = schema.inputs.count > 0 ? lehr_arena_copy(arena, &schema, sizeof schema) : NULL;
}

/* A plan that skips its data has not read these keys. */
static void recall_data_keys(lehr_predictor *p) {
    lehr_setting *data = lehr_get_section(p->plan.recipe, "data");
    if (lehr_is_of_kind(data, "csv"))
        recall_csv(p, data);
    if (lehr_is_of_kind(data, "arrays")) {
        p->array_name = lehr_get_text(data, "inputs", "x");
        lehr_get_image_keys(data, &p->array_options);
    }
}

lehr_predictor *lehr_open_run(lehr_context *context, const char *run, const lehr_run_options *options) {
    const lehr_run_options o = options ? *options : (lehr_run_options){0};
    if (!run || o.setting_count < 0 || (o.setting_count > 0 && !o.settings))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "open_run: name a run, and give as many settings as setting_count says");
    lehr_predictor *p = lehr_failed(context) ? NULL : LEHR_NEW(&context->arena, lehr_predictor, 1);
    if (!p)
        return NULL;
    const lehr_request request = {LEHR_TO_PREDICT, lehr_format(&context->arena, "%s", run), (char *const *)o.settings,
                                  o.setting_count, o.weights};
    if (!lehr_load_trained(&p->plan, context, &request))
        return NULL;
    const lehr_run_plan *plan = &p->plan;
    lehr_set_training(plan->options.model, false);
    recall_data_keys(p);
    p->kind = kind_of_answers(plan);
    p->is_complex = plan->options.loss == lehr_score_complex_l1 || plan->record.has_complex_targets;
    p->batch_size = plan->schema ? TABLE_BATCH_SIZE : plan->options.batch_size;
    p->inputs = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(0));
    p->tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    p->answers = lehr_tensor_create(context, LEHR_F64, LEHR_INTS(0));
    return lehr_failed(context) ? NULL : p;
}

const char *lehr_class_name(const lehr_predictor *p, int64_t number) {
    return p && number >= 0 && number < p->plan.class_names.count ? p->plan.class_names.at[number] : NULL;
}

/* A batch. */

/* With the rounding of a dataset's `prepare`, or for f64 of its `load`. */
static void normalize(const lehr_tensor *loaded, lehr_normalization n, int64_t channels, float *to) {
    const lehr_dtype dtype = lehr_tensor_dtype(loaded);
    const int64_t count = lehr_tensor_count(loaded), area = count / lehr_tensor_shape(loaded).at[0] / channels;
    const void *from = lehr_tensor_data(loaded);
    for (int64_t start = 0; start < count; start += area) {
        const int64_t channel = n.count > 1 ? start / area % channels : 0;
        const double mean = n.count > 0 ? n.mean[channel] : 0, std = n.count > 0 ? n.std[channel] : 1;
        for (int64_t i = start; i < start + area; i++) {
            if (dtype == LEHR_F64)
                to[i] = (float)((((const double *)from)[i] - mean) / std);
            else if (dtype == LEHR_U8)
                to[i] = ((float)((const uint8_t *)from)[i] / UINT8_MAX - (float)mean) / (float)std;
            else
                to[i] = (((const float *)from)[i] - (float)mean) / (float)std;
        }
    }
}

/* Gives the predictor's tensor that holds the model's inputs; NULL on failure. */
static lehr_tensor *take_batch(const lehr_queries *q, const lehr_tensor *loaded) {
    const lehr_predictor *p = q->predictor;
    const lehr_ints shape = lehr_tensor_shape(loaded), row_shape = q->frame ? p->row_shape : LEHR_SCALAR;
    const int64_t channels = q->normalization.count > 1 ? (row_shape.count > 0 ? row_shape.at[0] : shape.at[1]) : 1;
    lehr_tensor *inputs = lehr_tensor_dtype(loaded) == LEHR_I64 ? p->tokens : p->inputs;
    if (!lehr_normalization_fits(q->context, q->normalization.count, channels, q->data->name) ||
        !lehr_stack(inputs, shape.at[0], row_shape.count > 0 ? row_shape : (lehr_ints){shape.count - 1, shape.at + 1}))
        return NULL;
    if (inputs == p->tokens)
        memcpy(lehr_tensor_data(inputs), lehr_tensor_data(loaded), lehr_tensor_bytes(loaded));
    else
        normalize(loaded, q->normalization, channels, lehr_tensor_data(inputs));
    lehr_mark_dynamic(inputs, 0, LEHR_BATCH_AXIS);
    return inputs;
}

static lehr_value record_answers(const lehr_predictor *p, lehr_graph *g, lehr_value outputs) {
    const lehr_value wide = lehr_cast(g, outputs, LEHR_F64);
    if (p->plan.options.loss == lehr_score_complex_l1) /* in the layout of its targets */
        return lehr_permute(g, wide, LEHR_INTS(0, 3, 1, 2, 4));
    switch (p->kind) {
    case LEHR_CLASS_ANSWERS:
        return lehr_softmax(g, wide, p->plan.options.per_token ? -1 : 1);
    case LEHR_FLAG_ANSWERS:
        return lehr_sigmoid(g, wide);
    case LEHR_NUMBER_ANSWERS:
        break;
    }
    return wide;
}

static bool run_model(const lehr_queries *q, lehr_tensor *inputs) {
    const lehr_predictor *p = q->predictor;
    lehr_context *context = p->plan.context;
    lehr_graph *g = lehr_begin(context);
    lehr_output(g, p->answers, record_answers(p, g, lehr_call(g, p->plan.options.model, lehr_input(g, inputs))));
    const lehr_status status = lehr_run(g);
    const lehr_ints shape = lehr_tensor_shape(inputs), answers = lehr_tensor_shape(p->answers);
    if (status == LEHR_ERROR_SHAPE)
        return lehr_fail(q->context, status, "a batch of %s from %s does not fit the model: %s",
                         lehr_ints_text(&q->context->arena, shape), q->data->name, lehr_error_message(context));
    return lehr_check(context, status) &&
           ((answers.count > 0 && answers.at[0] == shape.at[0] && lehr_tensor_count(p->answers) > 0) ||
            lehr_fail(q->context, LEHR_ERROR_SHAPE,
                      "the model gives %s for %" PRId64 " samples; have it give a row for each",
                      lehr_ints_text(&q->context->arena, answers), shape.at[0]));
}

static bool finish_answers(const lehr_queries *q, int64_t first) {
    const lehr_predictor *p = q->predictor;
    const lehr_schema *schema = p->plan.schema;
    const int64_t count = lehr_tensor_count(p->answers), width = count / lehr_tensor_shape(p->answers).at[0];
    double *answers = lehr_tensor_data(p->answers);
    for (int64_t i = 0; answers && i < count; i++) {
        if (!isfinite(answers[i]))
            return lehr_fail(q->context, LEHR_ERROR_VALUE,
                             "the model gives %g for %s; check that sample for NaN, and the weights", fabs(answers[i]),
                             q->files.count > 0 ? q->files.at[first + i / width]
                                                : lehr_sample_name(&q->context->arena, q->data, first + i / width));
        if (schema && schema->task == LEHR_TASK_REGRESSION) {
            const lehr_column *target = &schema->targets.at[i % schema->targets.count];
            answers[i] = answers[i] * target->std + target->mean;
        }
    }
    return answers != NULL;
}

bool lehr_answer_queries(lehr_queries *q, lehr_answer_sink *sink, void *user) {
    lehr_loader loader = {.context = q->context, .data = q->data, .batch_size = q->batch_size};
    bool ok = lehr_loader_start(&loader);
    for (int64_t first = 0; ok && first < q->data->count; first += q->batch_size) {
        lehr_tensor *inputs = lehr_loader_load(&loader, 0, first, 0) ? take_batch(q, loader.batch.inputs) : NULL;
        ok = inputs && run_model(q, inputs) && finish_answers(q, first) && sink(user, first, q->predictor->answers);
    }
    lehr_loader_pause(&loader);
    return ok;
}

/* Answers as a tensor. */

typedef struct {
    const lehr_queries *queries;
    lehr_tensor *all;
} collector;

static bool collect(void *user, int64_t first, const lehr_tensor *answers) {
    const collector *c = user;
    const lehr_ints shape = lehr_tensor_shape(answers);
    const size_t row_bytes = lehr_tensor_bytes(answers) / (size_t)shape.at[0];
    if (first == 0 && !lehr_stack(c->all, c->queries->data->count, (lehr_ints){shape.count - 1, shape.at + 1}))
        return false;
    if (lehr_tensor_bytes(c->all) != row_bytes * (size_t)c->queries->data->count)
        return lehr_fail(c->queries->context, LEHR_ERROR_SHAPE,
                         "the answers for %s differ in size; predict for each file alone", c->queries->data->name);
    memcpy((char *)lehr_tensor_data(c->all) + (size_t)first * row_bytes, lehr_tensor_data(answers),
           lehr_tensor_bytes(answers));
    return true;
}

/* Closes the queries, which are filled unless an error is pending. */
static lehr_tensor *answer_all(lehr_queries *q) {
    collector c = {q, q->data ? lehr_tensor_create(q->predictor->plan.context, LEHR_F64, LEHR_INTS(0)) : NULL};
    if (c.all && !lehr_failed(q->context))
        lehr_answer_queries(q, collect, &c);
    if (lehr_close_queries(q))
        return c.all;
    lehr_tensor_destroy(c.all);
    return NULL;
}

lehr_tensor *lehr_predict(lehr_predictor *p, const lehr_tensor *inputs) {
    lehr_queries q;
    if (lehr_open_queries(&q, p))
        lehr_query_tensor(&q, inputs);
    return answer_all(&q);
}

lehr_tensor *lehr_predict_file(lehr_predictor *p, const char *path) {
    lehr_queries q;
    if (lehr_open_queries(&q, p))
        lehr_query_files(&q, &path, 1);
    return answer_all(&q);
}

lehr_tensor *lehr_predict_row(lehr_predictor *p, const char *const *names, const char *const *cells, int count) {
    lehr_queries q;
    if (lehr_open_queries(&q, p))
        lehr_query_row(&q, names, cells, count);
    return answer_all(&q);
}
