/* From a user's table to answers, with recipes/table.yaml. */
#include <stdlib.h>
#include <string.h>

#include "support/command.h"

static const char table_recipe[] = LEHR_SOURCE_DIR "/recipes/table.yaml";
static const char example[] = LEHR_BUILD_DIR "/examples/predict";

#define train(s, ...)                                                                                                  \
    run_lehr(s, "train", table_recipe, "backend=eager", "model.hidden_size=8", "optimizer.lr=0.05",                    \
             "max_duration=150ba", "out=run", __VA_ARGS__)
#define predict(s, ...) expect_success(run_lehr(s, "predict", "run", __VA_ARGS__))

/* The price is 100,000 and 1,000 for each square metre, and 50,000 more in the north. There it is also "=dear". */
static const char *houses(scratch *s, int first, int count) {
    lehr_text text = {.arena = &s->arena};
    lehr_append(&text, ",name,area,region,price,<b>kind\n");
    for (int row = first; row < first + count; row++) {
        const int area = 40 + row * 37 % 101, is_north = row % 3 == 0;
        lehr_append(&text, "%d,house %d,%d.5,%s,%d,%s\n", row, row, area,
                    is_north        ? "north"
                    : row % 10 == 1 ? ""
                                    : "south",
                    100500 + 1000 * area + 50000 * is_north, is_north ? "=dear" : "<i>cheap");
    }
    return lehr_string(&text);
}

static scratch *with_houses(void **state) {
    scratch_write_text(*state, "table.csv", houses(*state, 0, 120));
    return *state;
}

static double number_after(const char *text, const char *part) {
    assert_contains(text, part);
    return strtod(strstr(text, part) + strlen(part), NULL);
}

static void a_regression_answers_in_its_own_units(void **state) {
    scratch *s = with_houses(state);
    const scratch_result result =
        expect_success(train(s, "data.targets=price", "data.ignore=<b>kind", "best_metric=r2"));
    assert_contains(result.err, "lehr: regression on ");
    assert_contains(result.err, "area        numbers from 40.5 to 140.5\n");
    assert_contains(result.err, "region      3 categories (south, north, missing)\n");
    assert_contains(result.err, "name        left out: an identifier\n");
    assert_true(number_after(result.out, "r2/eval ") > 0.98);
    assert_in_range(number_after(result.out, "mae/eval "), 10, 4000);
    const char *report = scratch_read(s, "run/report.html", NULL);
    assert_contains(report, "<h2>Residuals</h2>");
    assert_contains(report, "<td>table.csv:");
    assert_contains(report, "The best checkpoint by r2/eval");

    scratch_remove(s, "table.csv");
    scratch_write_text(s, "new.csv", "region,note,area,prediction\nnorth,\"=1+1, he said\",100,old\nwest,-5,-,old\n");
    const scratch_result answer = predict(s, "new.csv");
    assert_contains(answer.out, "region,note,area,prediction_before,prediction\n");
    assert_float_equal(number_after(answer.out, "\nnorth,\"'=1+1, he said\",100,old,"), 250000, 5000);
    assert_in_range(number_after(answer.out, "\nwest,-5,-,old,"), 185000, 235000);
    assert_contains(answer.err, "new.csv:3: column region has \"west\", which the model has not learned");

    scratch_write_text(s, "neu.csv", "\ufeffarea;region\r\n100,0;north\r\n");
    assert_string_equal(predict(s, "neu.csv", "--output", "out.csv").out, "");
    assert_float_equal(number_after(scratch_read(s, "out.csv", NULL), "\ufeffarea;region;prediction\n100,0;north;"),
                       250000, 5000);
    assert_null(strchr(scratch_read(s, "out.csv", NULL), '.'));
    scratch_write_text(s, "short.csv", "area,note\n100,\n");
    expect_one_line(run_lehr(s, "predict", "run", "short.csv"), 1, "short.csv has no column \"region\"");
    scratch_write_text(s, "bad.csv", "area,region\n100,north\nlarge,north\n");
    expect_one_line(run_lehr(s, "predict", "run", "bad.csv", "--output", "out.csv"), 1,
                    "bad.csv:3: column area has \"large\"");
    assert_contains(scratch_read(s, "out.csv", NULL), "100,0;north;");
    expect_one_line(run_lehr(s, "predict", "run", "neu.csv", "--output", "./neu.csv"), 2, "is also the input");
}

static void a_classifier_gives_labels_and_probabilities(void **state) {
    scratch *s = with_houses(state);
    assert_contains(expect_success(train(s, "data.inputs=[region,area]")).out,
                    "accuracy/eval 1.0000\nf1/eval 1.0000\nauroc/eval 1.0000\n");
    const char *report = scratch_read(s, "run/report.html", NULL);
    assert_contains(report, "<th>&#60;i&#62;cheap</th><th>=dear</th>");
    assert_null(strstr(report, "<i>"));
    scratch_write_text(s, "new.csv", "area,region\n50,north\n");
    const char *out = predict(s, "new.csv").out;
    assert_contains(out, "area,region,prediction,confidence,probability_<i>cheap,probability_=dear\n");
    const double confidence = number_after(out, "50,north,'=dear,");
    assert_true(confidence > 0.9 && confidence <= 1);
    assert_contains(predict(s, "new.csv", "--top", "2").out,
                    "region,prediction,confidence,prediction_2,confidence_2\n");
    assert_contains(predict(s, "new.csv", "--json").out,
                    "{\"line\": 2, \"classes\": [{\"class\": 1, \"name\": \"=dear\"");
    assert_string_equal(
        expect_success(run_lehr(s, "predict", "run/checkpoints/step-00000150.safetensors", "new.csv")).out, out);

    const char *from_c = expect_success(scratch_run(s, example, "run", "region=north", "area=50")).out;
    assert_float_equal(number_after(from_c, "\n=dear "), confidence, 1e-6);
    expect_one_line(scratch_run(s, example, "run", "area=50"), 1, "the row has no column \"region\"");
}

static void a_run_keeps_its_columns_when_the_table_changes(void **state) {
    scratch *s = with_houses(state);
    expect_success(
        train(s, "data.targets=price", "max_duration=12ba", "save_interval=6ba", "keep_checkpoints=-1", "out=whole"));
    expect_success(
        train(s, "data.targets=price", "max_duration=12ba", "resume_from=whole/checkpoints/step-00000006.safetensors"));
    assert_true(same_files(s, "run/model.safetensors", "whole/model.safetensors"));
    const char *before = expect_success(run_lehr(s, "eval", "run")).out;
    scratch_write_text(s, "table.csv", lehr_format(&s->arena, "%s%s", houses(s, 200, 30), houses(s, 0, 120)));
    assert_string_equal(expect_success(run_lehr(s, "eval", "run")).out, before);
    expect_success(train(s, "resume=true", "max_duration=14ba"));
    assert_true(same_files(s, "run/columns.json", "whole/columns.json"));
    expect_success(train(s, "data.targets=price", "max_duration=1ba", "model.pretrained=whole", "out=tuned"));
    assert_true(same_files(s, "tuned/columns.json", "whole/columns.json"));
    expect_one_line(run_lehr(s, "eval", "run", "data.ignore=area"), 2, "but run was trained without it");
    expect_one_line(run_lehr(s, "eval", "run", "loss=cross_entropy"), 2, "this loss is not for regression");

    scratch_write_text(s, "other.csv", houses(s, 500, 20));
    scratch_remove(s, "table.csv");
    assert_contains(expect_success(run_lehr(s, "eval", "run", "data.eval_path=other.csv")).out, "r2/eval");
    scratch_remove(s, "run/columns.json");
    expect_one_line(run_lehr(s, "predict", "run", "other.csv"), 1, "run/columns.json is missing");
}

static void several_targets_get_a_column_each(void **state) {
    scratch *s = *state;
    lehr_text text = {.arena = &s->arena};
    lehr_append(&text, "x,large,odd,share\n");
    for (int row = 0; row < 60; row++)
        lehr_append(&text, "%d.5,%s,%d,%d%%\n", row, row >= 30 ? "True" : "False", row < 10, row);
    scratch_write_text(s, "table.csv", lehr_string(&text));
    scratch_write_text(s, "new.csv", "x\n50\n");
    assert_contains(expect_success(train(s, "data.targets=[large,odd]", "data.inputs=x")).out, "accuracy/eval");
    assert_contains(predict(s, "new.csv").out,
                    "x,prediction_large,prediction_odd,probability_large,probability_odd\n50,1,0,");
    expect_success(train(s, "data.targets=[odd,share]", "data.inputs=x"));
    const char *out = predict(s, "new.csv").out;
    assert_float_equal(strtod(strrchr(out, ',') + 1, NULL), 49.5, 3);
    assert_contains(out, "%\n");
}

static void a_model_of_ones_own_brings_its_loss_and_metrics(void **state) {
    scratch *s = with_houses(state);
    scratch_write_text(s, "model.c",
                       "#include <lehr/lehr.h>\n"
                       "static lehr_score doubled(lehr_graph *g, lehr_value outputs, lehr_value targets) {\n"
                       "    const lehr_score plain = lehr_score_cross_entropy(g, outputs, targets);\n"
                       "    return (lehr_score){lehr_add(g, plain.sum, plain.sum), plain.weight};\n"
                       "}\n"
                       "lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {\n"
                       "    static const lehr_metric metrics[] = {{\"plain\", lehr_score_cross_entropy}, {\"hits\", "
                       "lehr_score_accuracy, true}};\n"
                       "    recipe->loss = doubled;\n    recipe->class_targets = true;\n"
                       "    recipe->metrics = metrics;\n    recipe->metric_count = 2;\n"
                       "    return lehr_nn_linear(context, recipe->inputs ? recipe->inputs : 1, 2, true);\n"
                       "}\n");
    const char *out = expect_success(train(s, "model=model.c", "max_duration=4ba", "metrics=f1",
                                           "early_stopping={monitor: auroc/eval}"))
                          .out;
    assert_float_equal(number_after(out, "loss/eval "), 2 * number_after(out, "plain/eval "), 2e-4);
    assert_contains(out, "hits/eval");
    assert_contains(out, "auroc/eval");
    assert_null(strstr(out, "accuracy"));
    assert_contains(expect_success(train(s, "model=model.c", "data={name: csv, path: table.csv, inputs: area}",
                                         "batch_size=8", "max_duration=1ba"))
                        .out,
                    "accuracy/eval");
    assert_contains(predict(s, "table.csv").out, ",probability_=dear\n0,house 0,");
    expect_one_line(train(s, "metrics=[f2]", "data={name: synthetic, input_shape: [1]}", "batch_size=1",
                          "model={name: mlp, widths: [1,1]}"),
                    2, "there is no metric \"f2\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_regression_answers_in_its_own_units),
        scratch_test(a_classifier_gives_labels_and_probabilities),
        scratch_test(a_run_keeps_its_columns_when_the_table_changes),
        scratch_test(several_targets_get_a_column_each),
        scratch_test(a_model_of_ones_own_brings_its_loss_and_metrics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
