#include "recipe/prediction_output.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/printable.h"
#include "data/formats/json_file.h"
#include "runtime/context.h"
#include "train/logs/log_file.h"
#include "train/meter.h"

enum { ANSWER_DIGITS = 7, PROBABILITY_DIGITS = 6, NPY_ALIGNMENT = 64, NPY_PREFIX_BYTES = 10 };

/* What the formats share. */

void lehr_put_bytes(lehr_writer *out, const void *bytes, size_t size) {
    if (out->file.stream)
        lehr_new_file_write(&out->file, bytes, size);
    else
        (void)fwrite(bytes, 1, size, stdout);
}

void lehr_put_text(lehr_writer *out, const char *text) { lehr_put_bytes(out, text, strlen(text)); }

const char *lehr_output_name(lehr_writer *out, int64_t number) {
    const lehr_predictor *p = out->queries.predictor;
    const lehr_schema *schema = p->plan.schema;
    const char *name = lehr_class_name(p, number);
    if (!name && schema && p->kind != LEHR_CLASS_ANSWERS && out->width == schema->targets.count)
        name = schema->targets.at[number].name;
    return name ? name : lehr_format(&out->scratch, "%" PRId64, number);
}

static int likeliest_first(const void *left, const void *right) {
    const lehr_ranked_class *a = left, *b = right;
    return a->probability != b->probability ? (a->probability < b->probability) - (a->probability > b->probability)
                                            : (a->number > b->number) - (a->number < b->number);
}

const lehr_ranked_class *lehr_rank_classes(lehr_writer *out, const double *probabilities, int64_t count) {
    lehr_ranked_class *ranked = LEHR_NEW(&out->scratch, lehr_ranked_class, count == 1 ? 1 : out->width);
    for (int64_t i = 0; ranked && i < out->width; i++)
        if (count > 1 || i == 0 || probabilities[i] > ranked->probability)
            ranked[count > 1 ? i : 0] = (lehr_ranked_class){i, probabilities[i]};
    if (ranked && count > 1)
        qsort(ranked, (size_t)out->width, sizeof *ranked, likeliest_first);
    return ranked;
}

int lehr_digits_of_answer(const lehr_writer *out, int64_t number, double answer) {
    const lehr_schema *schema = out->queries.predictor->plan.schema;
    const bool is_scaled = schema && schema->task == LEHR_TASK_REGRESSION && !schema->is_strict;
    return lehr_digits_for(answer, is_scaled ? schema->targets.at[number % schema->targets.count].std : answer,
                           ANSWER_DIGITS);
}

static int64_t count_shown(const lehr_writer *out) { return lehr_bound(out->options.top, 1, out->width); }

static bool gives_numbers(const lehr_writer *out) { return out->queries.predictor->kind == LEHR_NUMBER_ANSWERS; }

/* A line for each image. */

static void put_line(lehr_writer *out, int64_t sample, const double *answers) {
    const lehr_ranked_class *ranked = gives_numbers(out) ? NULL : lehr_rank_classes(out, answers, count_shown(out));
    lehr_text line = {.arena = &out->scratch};
    lehr_append(&line, "%s:", out->queries.files.at[sample]);
    for (int64_t i = 0; ranked && i < count_shown(out); i++)
        lehr_append(&line, "%s %s (%.1f%%)", i ? "," : "", lehr_output_name(out, ranked[i].number),
                    100 * ranked[i].probability);
    for (int64_t i = 0; gives_numbers(out) && i < out->width; i++)
        lehr_append(&line, " %.*g", ANSWER_DIGITS, answers[i]);
    lehr_put_text(out, lehr_printable(&out->scratch, lehr_string(&line)));
    lehr_put_text(out, "\n");
}

/* JSON lines. */

static json_t *classes_json(lehr_writer *out, const double *answers) {
    const bool shows_all =
        out->queries.predictor->kind == LEHR_FLAG_ANSWERS && out->queries.files.count == 0 && out->options.top == 0;
    const int64_t count = shows_all ? out->width : count_shown(out);
    const lehr_ranked_class *ranked = lehr_rank_classes(out, answers, count);
    json_t *list = json_array();
    for (int64_t i = 0; ranked && i < count; i++)
        list =
            lehr_json_appended(list, json_pack("{s:I, s:s, s:f}", "class", (json_int_t)ranked[i].number, "name",
                                               lehr_printable(&out->scratch, lehr_output_name(out, ranked[i].number)),
                                               "probability", ranked[i].probability));
    return list;
}

static json_t *numbers_json(const lehr_writer *out, const double *answers) {
    json_t *list = out->width > 1 ? json_array() : json_real(*answers);
    for (int64_t i = 0; out->width > 1 && i < out->width; i++)
        list = lehr_json_appended(list, json_real(answers[i]));
    return list;
}

static void put_json(lehr_writer *out, int64_t sample, const double *answers) {
    const lehr_queries *q = &out->queries;
    int digits = PROBABILITY_DIGITS;
    for (int64_t i = 0; gives_numbers(out) && i < out->width; i++)
        digits = (int)lehr_max(digits, lehr_digits_of_answer(out, i, answers[i]));
    json_t *place = q->files.count > 0 ? json_string(lehr_printable(&out->scratch, q->files.at[sample]))
                                       : json_integer(q->frame ? lehr_line_of_row(q->frame, sample) : sample);
    json_t *object = json_pack("{s:o, s:o}",
                               q->files.count > 0 ? "file"
                               : q->frame         ? "line"
                                                  : "row",
                               place, gives_numbers(out) ? "prediction" : "classes",
                               gives_numbers(out) ? numbers_json(out, answers) : classes_json(out, answers));
    char *text = json_dumps(object, JSON_REAL_PRECISION(digits));
    if (text) {
        lehr_put_text(out, text);
        lehr_put_text(out, "\n");
    } else {
        lehr_fail(q->context, LEHR_ERROR_MEMORY, "out of memory for the prediction's JSON; free some memory");
    }
    free(text);
    json_decref(object);
}

/* NumPy's .npy. A table's numbers are f64, as f32 may not hold them in their own units. */

static bool writes_f64(const lehr_writer *out) { return out->queries.frame && gives_numbers(out); }

static void put_npy_header(lehr_writer *out) {
    const lehr_predictor *p = out->queries.predictor;
    const lehr_ints shape = lehr_tensor_shape(p->answers);
    const bool is_complex = p->is_complex && shape.count > 1 && shape.at[shape.count - 1] % 2 == 0;
    lehr_text header = {.arena = &out->scratch};
    lehr_append(&header, "{'descr': '<%s', 'fortran_order': False, 'shape': (%" PRId64 ",",
                is_complex        ? "c8"
                : writes_f64(out) ? "f8"
                                  : "f4",
                out->queries.data->count);
    for (int axis = 1; axis < shape.count; axis++) {
        const bool holds_pairs = is_complex && axis == shape.count - 1;
        if (!holds_pairs || shape.at[axis] > 2)
            lehr_append(&header, " %" PRId64 ",", shape.at[axis] / (holds_pairs ? 2 : 1));
    }
    lehr_append(&header, ")}");
    lehr_append(&header, "%*s\n", (int)(-(NPY_PREFIX_BYTES + header.length + 1) % NPY_ALIGNMENT), "");
    lehr_put_bytes(out, "\x93NUMPY\1\0", NPY_PREFIX_BYTES - sizeof(uint16_t));
    lehr_put_bytes(out, &(uint16_t){(uint16_t)header.length}, sizeof(uint16_t));
    lehr_put_text(out, lehr_string(&header));
}

static void put_npy_row(lehr_writer *out, int64_t sample, const double *answers) {
    (void)sample;
    float *narrow = writes_f64(out) ? NULL : LEHR_NEW(&out->scratch, float, out->width);
    for (int64_t i = 0; narrow && i < out->width; i++)
        narrow[i] = (float)answers[i];
    lehr_put_bytes(out, narrow ? (const void *)narrow : answers,
                   (size_t)out->width * (narrow ? sizeof *narrow : sizeof *answers));
}

/* Choosing one. */

typedef struct {
    void (*put_header)(lehr_writer *out); /* or NULL */
    void (*put_row)(lehr_writer *out, int64_t sample, const double *answers);
} format;

static format format_of(const lehr_writer *out) {
    const char *path = out->options.output;
    if (out->options.json || (path && (lehr_has_ending(path, ".jsonl") || lehr_has_ending(path, ".json"))))
        return (format){NULL, put_json};
    if (path && lehr_has_ending(path, ".npy"))
        return (format){put_npy_header, put_npy_row};
    return !path && out->queries.files.count > 0 ? (format){NULL, put_line}
                                                 : (format){lehr_put_csv_header, lehr_put_csv_row};
}

typedef struct {
    lehr_writer out;
    lehr_meter meter;
} job;

static bool put_batch(void *user, int64_t first, const lehr_tensor *answers) {
    job *j = user;
    lehr_writer *out = &j->out;
    lehr_context *context = out->queries.context;
    const format f = format_of(out);
    const lehr_ints shape = lehr_tensor_shape(answers);
    const int64_t width = lehr_tensor_count(answers) / shape.at[0];
    if (shape.count > 2 && f.put_row != put_npy_row)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "the model gives %s for each sample, and not one row; write them with --output FILE.npy",
                         lehr_ints_text(&context->arena, (lehr_ints){shape.count - 1, shape.at + 1}));
    if (first > 0 && width != out->width)
        return lehr_fail(context, LEHR_ERROR_SHAPE, "the answers for %s differ in size; predict for each file alone",
                         out->queries.data->name);
    out->width = width;
    if (first == 0 && f.put_header)
        f.put_header(out);
    for (int64_t i = 0; i < shape.at[0] && !lehr_failed(context); i++) {
        f.put_row(out, first + i, (const double *)lehr_tensor_data(answers) + i * width);
        lehr_arena_reset(&out->scratch);
    }
    lehr_meter_advance(&j->meter, shape.at[0]);
    return !lehr_failed(context) && !ferror(out->file.stream ? out->file.stream : stdout);
}

/* The new file takes the place of whatever has its name. */
static bool may_replace(const lehr_writer *out, const char *const *paths, int count) {
    const char *path = out->options.output;
    struct stat old, input;
    if (stat(path, &old) != 0)
        return true;
    for (int i = 0; i < count; i++)
        if (stat(paths[i], &input) == 0 && input.st_dev == old.st_dev && input.st_ino == old.st_ino)
            return lehr_fail(out->queries.context, LEHR_ERROR_ARGUMENT,
                             "the output %s is also the input; name another file", path);
    return S_ISREG(old.st_mode) ||
           lehr_fail(out->queries.context, LEHR_ERROR_ARGUMENT, "the output %s is %s; name a file", path,
                     S_ISDIR(old.st_mode) ? "a folder" : "a pipe or a device");
}

static void write_all(job *j) {
    lehr_writer *out = &j->out;
    lehr_queries *q = &out->queries;
    lehr_error *error = out->scratch.error = &q->context->error;
    if (out->options.output && !lehr_new_file_open(&out->file, out->options.output, error))
        return;
    out->on_terminal = !out->options.output && isatty(STDOUT_FILENO);
    if (out->options.shows_progress)
        j->meter = lehr_meter_start(q->data->count, q->files.count > 0 ? "images" : "rows", !out->options.output);
    lehr_answer_queries(q, put_batch, j);
    lehr_meter_finish(&j->meter);
    if (!out->options.output && (fflush(stdout) != 0 || ferror(stdout)))
        lehr_fail(q->context, LEHR_ERROR_FILE, "cannot write to standard output: %s; check where it leads",
                  strerror(errno));
    else if (out->options.output && (lehr_failed(q->context) || lehr_failed(q->predictor->plan.context)))
        lehr_new_file_discard(&out->file);
    else if (out->options.output)
        lehr_new_file_commit(&out->file, error);
    lehr_arena_release(&out->scratch);
}

lehr_status lehr_write_predictions(lehr_predictor *p, const char *const *paths, int count,
                                   const lehr_output_options *options) {
    if (!p)
        return LEHR_ERROR_ARGUMENT;
    job j = {.out.options = options ? *options : (lehr_output_options){0}};
    lehr_queries *q = &j.out.queries;
    if (lehr_open_queries(q, p) && lehr_query_files(q, paths, count) &&
        (!j.out.options.output || may_replace(&j.out, paths, count)))
        write_all(&j);
    lehr_close_queries(q);
    return lehr_take_status(p->plan.context);
}
