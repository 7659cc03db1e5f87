/* Reads the samples to predict, in the way that the run read its own. */
#include <string.h>

#include "data/datasets/array_inputs.h"
#include "data/image/layout.h"
#include "recipe/predictor.h"
#include "runtime/context.h"

enum { IMAGE_WORKERS = 2 };

bool lehr_open_queries(lehr_queries *q, lehr_predictor *p) {
    *q = (lehr_queries){p};
    if (!p || lehr_failed(p->plan.context))
        return false;
    q->batch_size = p->batch_size;
    q->context = lehr_context_create();
    if (!q->context)
        return lehr_error_no_memory(&p->plan.context->error, sizeof *q->context);
    q->context->logger = p->plan.context->logger;
    return true;
}

bool lehr_close_queries(lehr_queries *q) {
    if (!q->context)
        return false;
    if (lehr_failed(q->context))
        lehr_fail(q->predictor->plan.context, q->context->error.status, "%s", q->context->error.message);
    lehr_context_destroy(q->context);
    return !lehr_failed(q->predictor->plan.context);
}

static bool refuse_kind(const lehr_queries *q, const char *given) {
    const lehr_run_plan *plan = &q->predictor->plan;
    return lehr_fail(q->context, LEHR_ERROR_ARGUMENT, "%s was trained on %s, and cannot read %s; give it %s",
                     plan->request.run,
                     plan->schema                ? "a table"
                     : plan->images.channels > 0 ? "images"
                                                 : "arrays",
                     given,
                     plan->schema                ? "a CSV file with the same columns"
                     : plan->images.channels > 0 ? "image files, a folder of them or a .npy file"
                                                 : "a .npy file");
}

/* Tables. */

static bool take_frame(lehr_queries *q, lehr_frame *frame) {
    if (!frame || !lehr_bind_frame(frame))
        return false;
    lehr_warn_of_unseen_values(frame);
    q->frame = frame;
    q->normalization = q->predictor->array_options.normalization;
    q->data = lehr_frame_dataset(frame);
    return q->data != NULL;
}

static lehr_frame_options frame_options(const lehr_queries *q) {
    lehr_frame_options options = q->predictor->plan.frame_options;
    options.is_for_prediction = true;
    return options;
}

static void append_record(lehr_text *text, const char *const *cells, int count, char separator) {
    for (int i = 0; i < count; i++) {
        lehr_append(text, "\"");
        for (const char *c = cells[i] ? cells[i] : ""; *c; c++)
            lehr_append(text, *c == '"' ? "%c\"" : "%c", *c);
        lehr_append(text, "\"%c", separator);
    }
}

/* Turns the row into a table like the run's own. Two extra columns keep it from being read as an empty row or a
 * title. */
bool lehr_query_row(lehr_queries *q, const char *const *names, const char *const *cells, int count) {
    lehr_schema *schema = q->predictor->plan.schema;
    if (!schema)
        return refuse_kind(q, "a table's row");
    if (!names || !cells || count < 1)
        return lehr_fail(q->context, LEHR_ERROR_ARGUMENT,
                         "predict_row: there are no cells; give names, cells and their count");
    const char separator = (char)(schema->separator ? schema->separator : ',');
    lehr_text text = {.arena = &q->context->arena};
    append_record(&text, names, count, separator);
    lehr_append(&text, "(a)%c(b)\n", separator);
    append_record(&text, cells, count, separator);
    lehr_append(&text, "a%cb\n", separator);
    lehr_store *store = lehr_store_create(q->context, "the row");
    lehr_frame_options options = frame_options(q);
    options.no_header = false;
    return store && lehr_store_append(store, lehr_string(&text), text.length) && lehr_store_finish(store) &&
           take_frame(q, lehr_read_frame_from(store, schema, &options));
}

/* Arrays. */

static lehr_array_role role_of_inputs(const lehr_run_plan *plan) {
    return plan->options.per_token                     ? LEHR_ARRAY_OF_TOKENS
           : plan->record.inputs == LEHR_NUMBER_INPUTS ? LEHR_ARRAY_OF_NUMBERS
                                                       : LEHR_ARRAY_BY_ITS_TYPE;
}

static bool take_array(lehr_queries *q, lehr_array *array) {
    const lehr_predictor *p = q->predictor;
    if (p->plan.schema)
        return refuse_kind(q, array->name);
    const lehr_dataset *plain = lehr_dataset_of_inputs(array, role_of_inputs(&p->plan));
    if (!plain)
        return false;
    const bool has_pixels = plain->input_dtype == LEHR_U8;
    if (p->plan.record.inputs == LEHR_PIXEL_INPUTS && !has_pixels)
        return lehr_fail(
            q->context, LEHR_ERROR_SHAPE,
            "%s was trained on images of bytes, and %s holds none; give uint8 of [N,H,W], [N,C,H,W] or [N,H,W,C]",
            p->plan.request.run, array->name);
    lehr_image_options options =
        p->plan.images.channels > 0 && (has_pixels || !p->array_name) ? p->plan.images : p->array_options;
    q->normalization = options.normalization;
    options.normalization.count = 0;
    lehr_dataset *data = lehr_transform_images(q->context, plain, &options);
    if (data && lehr_has_wide_inputs(data) && !p->plan.reads_as_0_1)
        data->input_dtype = LEHR_F64;
    if (data)
        data->workers = 0;
    q->data = data;
    return data != NULL;
}

bool lehr_query_tensor(lehr_queries *q, const lehr_tensor *inputs) {
    lehr_array array;
    if (!inputs)
        return lehr_fail(q->context, LEHR_ERROR_ARGUMENT, "predict: the inputs are NULL; pass a tensor");
    return lehr_view_as_array(q->context, inputs, &array) && take_array(q, &array);
}

/* Images. */

static lehr_status load_images(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const lehr_queries *q = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    bool ok = lehr_stack(batch.targets, count, LEHR_SCALAR);
    for (int64_t i = 0; ok && i < count; i++) {
        lehr_tensor *image = lehr_read_image(context, q->files.at[indices[i]], &q->predictor->plan.images);
        ok = image && (i > 0 || lehr_stack(batch.inputs, count, (lehr_ints){3, lehr_tensor_shape(image).at + 1}));
        if (ok)
            memcpy((char *)lehr_tensor_data(batch.inputs) + (size_t)i * lehr_tensor_bytes(image),
                   lehr_tensor_data(image), lehr_tensor_bytes(image));
        lehr_tensor_destroy(image);
    }
    return lehr_take_status(context);
}

/* Unless they are resized or cropped, images may differ in size, and go one by one. */
static bool take_images(lehr_queries *q, const char *const *paths, int count) {
    const lehr_image_options *options = &q->predictor->plan.images;
    lehr_paths found = {0};
    for (int i = 0; i < count && !lehr_failed(q->context); i++) {
        const int before = found.count;
        if (lehr_is_folder(paths[i]))
            lehr_list_images(q->context, paths[i], lehr_is_image_file, &found);
        else
            LEHR_PUSH(&q->context->arena, found, paths[i]);
        if (found.count == before)
            lehr_fail(q->context, LEHR_ERROR_FILE, "%s holds no image; name a folder that does", paths[i]);
    }
    q->files = found;
    q->batch_size = options->resize[0] || options->crop[0] ? q->batch_size : 1;
    const lehr_dataset data = {.name = paths[0],
                               .count = found.count,
                               .input_dtype = LEHR_F32,
                               .load = load_images,
                               .user = q,
                               .workers = found.count > q->batch_size ? IMAGE_WORKERS : 0};
    q->data = lehr_failed(q->context) ? NULL : lehr_arena_copy(&q->context->arena, &data, sizeof data);
    return q->data != NULL;
}

bool lehr_query_files(lehr_queries *q, const char *const *paths, int count) {
    const lehr_predictor *p = q->predictor;
    for (int i = 0; i < count || i == 0; i++)
        if (!paths || count < 1 || !paths[i])
            return lehr_fail(q->context, LEHR_ERROR_ARGUMENT, "predict: a path is missing; name a file");
    const bool is_array = lehr_is_named_as_array(paths[0]);
    if (!is_array && !p->plan.schema)
        return p->plan.images.channels > 0 ? take_images(q, paths, count) : refuse_kind(q, paths[0]);
    if (count > 1)
        return lehr_fail(q->context, LEHR_ERROR_ARGUMENT, "%s follows %s; predict for one table or array at a time",
                         paths[1], paths[0]);
    if (!is_array) {
        const lehr_frame_options options = frame_options(q);
        return take_frame(q, lehr_read_frame(q->context, paths[0], p->plan.schema, &options));
    }
    lehr_array array;
    return lehr_read_inputs(q->context, paths[0], p->array_name ? p->array_name : "x", &array) && take_array(q, &array);
}
