/* Predicting for arrays and folders of images, from the command and from C. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/datasets/array_inputs.h"
#include "support/command.h"
#include "support/datasets.h"

enum { SAMPLES = 10 };

#define train(s, ...) expect_success(run_lehr(s, "train", "recipe.yaml", __VA_ARGS__))

/* Its elements are bytes, or f32 from `offset` on. `shape` leaves out the samples. */
static void write_array(scratch *s, const char *name, const char *type, const char *shape, int count, double offset) {
    const bool has_bytes = strcmp(type, "|u1") == 0;
    float *values = LEHR_NEW(&s->arena, float, SAMPLES *count);
    for (int i = 0; i < SAMPLES * count; i++) {
        if (has_bytes)
            ((uint8_t *)values)[i] = (uint8_t)(i * 37);
        else
            values[i] = (float)(offset + sin(i * 1.7));
    }
    const char *header =
        lehr_format(&s->arena, "'descr': '%s', 'fortran_order': False, 'shape': (%d, %s)", type, SAMPLES, shape);
    const lehr_span file = npy_bytes(s, header, values, (size_t)(SAMPLES * count) * (has_bytes ? 1 : sizeof *values));
    scratch_write(s, name, file.bytes, file.size);
}

static scratch *with_recipe(const workspace *w) {
    scratch_write_text(w->files, "recipe.yaml",
                       "model: mlp\ndata: {name: arrays, path: data, eval_path: data}\nbatch_size: 4\nmax_duration: "
                       "2ba\nbackend: eager\nout: run\n");
    return w->files;
}

static lehr_tensor *read_numbers(const workspace *w, const char *name, lehr_array *array) {
    assert_true(lehr_read_inputs(w->context, scratch_path(w->files, name), "", array));
    lehr_tensor *tensor = lehr_tensor_create(w->context, LEHR_F64, LEHR_INTS(SAMPLES, lehr_row_elements(array)));
    for (int row = 0; row < SAMPLES; row++)
        lehr_read_row(array, row, LEHR_F64, (double *)lehr_tensor_data(tensor) + row * lehr_row_elements(array));
    return tensor;
}

/* The answers for the evaluation's inputs must give its loss: the mean of a distance over groups of `parts` numbers. */
static lehr_array expect_loss_of_evaluation(const workspace *w, int parts, double power) {
    scratch *s = w->files;
    expect_success(run_lehr(s, "predict", "run", "data/x.npy", "--output", "out.npy"));
    lehr_array array;
    const lehr_tensor *targets = read_numbers(w, "data/y.npy", &array), *answers = read_numbers(w, "out.npy", &array);
    double loss = 0;
    for (int64_t i = 0; i < lehr_tensor_count(targets); i += parts) {
        double squares = 0;
        for (int part = 0; part < parts; part++)
            squares += pow(lehr_tensor_get(answers, i + part) - lehr_tensor_get(targets, i + part), 2);
        loss += pow(squares, power / 2) * parts / (double)lehr_tensor_count(targets);
    }
    assert_float_equal(loss, strtod(strchr(expect_success(run_lehr(s, "eval", "run", "--json")).out, ':') + 1, NULL),
                       1e-5);
    return array;
}

static void arrays_are_prepared_as_in_evaluation(void **state) {
    const workspace *w = *state;
    scratch *s = with_recipe(w);
    write_array(s, "data/x.npy", "<f4", "3", 3, 50);
    write_array(s, "data/y.npy", "<f4", "2", 2, 0);
    train(s, "model.widths=[3,2]", "data.mean=[50,51,49]", "data.std=[1,2,3]");
    expect_loss_of_evaluation(w, 1, 2);
    const char *table = expect_success(run_lehr(s, "predict", "run", "data/x.npy")).out;
    assert_contains(table, "row,prediction_0,prediction_1\n0,");
    assert_int_equal(count_lines(table), 1 + SAMPLES);
    expect_one_line(run_lehr(s, "predict", "run", "recipe.yaml"), 2,
                    "run was trained on arrays, and cannot read recipe.yaml");
    write_array(s, "wide.npy", "<f4", "4", 4, 0);
    expect_one_line(run_lehr(s, "predict", "run", "wide.npy"), 1, "wide.npy");
    write_array(s, "gaps.npy", "<f4", "3", 3, NAN);
    expect_one_line(run_lehr(s, "predict", "run", "gaps.npy", "--output", "none.npy"), 1,
                    "the model gives nan for sample 0 of gaps.npy");
    assert_int_equal(scratch_find(s, "*none*", NULL), 0);

    lehr_array array;
    const lehr_tensor *inputs = read_numbers(w, "data/x.npy", &array), *written = read_numbers(w, "out.npy", &array);
    lehr_predictor *run = lehr_open_run(w->context, scratch_path(s, "run"), NULL);
    const lehr_tensor *answers[] = {lehr_predict(run, inputs), lehr_predict_file(run, scratch_path(s, "data/x.npy"))};
    expect_ok(w, lehr_take_status(w->context));
    for (int i = 0; i < 2 * SAMPLES * 2; i++)
        assert_float_equal(lehr_tensor_get(answers[i % 2], i / 2), lehr_tensor_get(written, i / 2), 1e-6);
    assert_null(lehr_predict_row(run, NAMES("a"), NAMES("1"), 1));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "cannot read a table's row");

    write_array(s, "data/x.npy", "|u1", "8, 8", 64, 0);
    train(s, "model={name: mnist_model, num_classes: 2}", "loss=mse", "data.resize=7", "data.crop=6", "data.flip=true",
          "data.mean=0.3", "data.std=0.2");
    expect_loss_of_evaluation(w, 1, 2);
    write_array(s, "floats.npy", "<f4", "1, 8, 8", 64, 0);
    expect_one_line(run_lehr(s, "predict", "run", "floats.npy"), 1, "run was trained on images of bytes");
}

static void complex_arrays_go_in_and_come_out(void **state) {
    const workspace *w = *state;
    scratch *s = with_recipe(w);
    write_array(s, "data/x.npy", "<c8", "3, 5, 2", 3 * 5 * 2 * 2, 0);
    write_array(s, "data/y.npy", "<c8", "2, 3, 5", 2 * 3 * 5 * 2, 0);
    train(s, "model={name: spatialnet, input_size: 4, hidden_size: 4, num_layers: 1}");
    const lehr_array spectra = expect_loss_of_evaluation(w, 2, 1);
    assert_true(spectra.is_complex && spectra.rank == 5 && spectra.shape[1] == 2 && spectra.shape[3] == 5);
    expect_one_line(run_lehr(s, "predict", "run", "data/x.npy"), 2, "write them with --output FILE.npy");

    write_array(s, "data/x.npy", "<c8", "", 2, 0);
    write_array(s, "data/y.npy", "<c8", "3", 6, 0);
    train(s, "model.widths=[2,6]");
    const lehr_array rows = expect_loss_of_evaluation(w, 1, 2);
    assert_true(rows.is_complex && rows.shape[1] == 3);
    expect_one_line(run_lehr(s, "train", "recipe.yaml", "model.widths=[2,6]", "loss=cross_entropy"), 1,
                    "is complex, and so holds no classes");
}

static void a_folder_of_images_goes_in_batches(void **state) {
    scratch *s = with_recipe(*state);
    for (int i = 0; i < SAMPLES; i++) {
        uint8_t pixels[8 * 8];
        write_png(s, lehr_format(&s->arena, "data/%s/%d.png", i % 2 ? "day" : "night", i),
                  (test_image){6 + i % 3, 8, 1, .pixels = memset(pixels, i % 2 * 200 + i, sizeof pixels)});
    }
    train(s, "model=mnist_model", "data={name: images, path: data, eval_path: data, channels: 1, resize: 6}",
          "optimizer.lr=0");
    assert_contains(scratch_read(s, "run/report.html", NULL), ".png</td>");
    const char *all = expect_success(run_lehr(s, "predict", "run", "data", "--top", "2")).out;
    assert_int_equal(count_lines(all), SAMPLES);
    assert_contains(all, expect_success(run_lehr(s, "predict", "run", "data/night/6.png", "--top", "2")).out);
    expect_success(run_lehr(s, "predict", "run", "data/night", "data/day/1.png", "--output", "out.tsv"));
    assert_contains(scratch_read(s, "out.tsv", NULL),
                    "file\tprediction\tconfidence\tprobability_day\tprobability_night\ndata/night/0.png\t");
    assert_int_equal(count_lines(scratch_read(s, "out.tsv", NULL)), 1 + SAMPLES / 2 + 1);
    expect_one_line(run_lehr(s, "predict", "run", "run"), 1, "run holds no image");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(arrays_are_prepared_as_in_evaluation),
        workspace_test(complex_arrays_go_in_and_come_out),
        workspace_test(a_folder_of_images_goes_in_batches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
