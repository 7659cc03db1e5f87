/* Names, paths and a locale that would mean something to C, a shell, a browser, a spreadsheet or a terminal. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>
#include <lehr/run_folder.h>

#include "base/utf8.h"
#include "support/command.h"
#include "support/steps.h"
#include "support/toy_task.h"

#define MARK "hostile"
#define NAME "=" MARK "\"',*/\\%n$(x)<b>&\r\n\033[2J\xc2\x9b"
#define SHOWN_NAME "=" MARK "\"',*/\\%n$(x)<b>&???[2J??"
#define NOT_UTF8 "\xff"
#define FOLDER "-" MARK " \"'$(x)<b>\n\033[2J" NOT_UTF8

static void copy_operand(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user) {
    (void)count, (void)user;
    memcpy(out->data, in->data, (size_t)out->count * sizeof(float));
}

static lehr_status load_with_marked_axis(void *whole, const int64_t *indices, int64_t count, lehr_batch batch) {
    const lehr_dataset *data = whole;
    const lehr_status status = data->load(data->user, indices, count, batch);
    lehr_mark_dynamic_range(batch.inputs, 1, MARK NAME NOT_UTF8, 1, 1);
    return status;
}

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_custom(g, &(lehr_custom_op){.name = NAME, .compute = copy_operand}, &x, 1);
    return lehr_mul(g, lehr_call(g, lehr_get_module(self, NAME), x), lehr_constant(g, 0.75));
}

static lehr_trainer *create_trainer(lehr_context *context, lehr_dataset *data) {
    lehr_trainer_options o = toy_task(context, 0.125);
    *data = *o.train_data;
    data->name = NAME NOT_UTF8;
    data->user = (void *)o.train_data;
    data->load = load_with_marked_axis;
    lehr_module *model = lehr_module_create(context, NAME NOT_UTF8, forward);
    lehr_add_module(model, NAME, o.model);
    lehr_callback *const callbacks[] = {
        lehr_model_summary(context, 1), lehr_progress(context),
        lehr_run_folder(context, FOLDER,
                        &(lehr_run_folder_options){.best_metric = NAME "/eval", .recipe = NAME NOT_UTF8})};
    o.model = model;
    o.train_data = o.eval_data = data;
    o.metrics = &(lehr_metric){NAME, lehr_score_accuracy};
    o.callbacks = callbacks;
    o.callback_count = LEHR_LENGTH(callbacks);
    return lehr_trainer_create(context, &o);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): setlocale leaks its copy of LOCPATH */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) { return "leak:argz_add_sep"; }
/* NOLINTEND(bugprone-reserved-identifier) */

/* In a child, so that all it prints can be read. Its last line is an error's message. */
static int train_and_explain(void) {
    if (!setlocale(LC_NUMERIC, ""))
        return EXIT_FAILURE;
    lehr_context *context = lehr_context_create();
    lehr_dataset data;
    lehr_trainer *trainer = create_trainer(context, &data);
    const lehr_report *report;
    const bool well =
        lehr_start_trace(context) == LEHR_OK && lehr_fit(trainer) == LEHR_OK &&
        lehr_write_trace(context, "trace.json") == LEHR_OK &&
        lehr_explain(lehr_record_step(trainer, true), &(lehr_explain_options){.dump = "dump"}, &report) == LEHR_OK;
    if (well)
        printf("%s%s%.1f\n", lehr_report_text(report, 200), lehr_report_dot(report), 0.5);
    lehr_get_tensor(lehr_trainer_state(trainer)->options->model, NAME NOT_UTF8);
    (void)fprintf(stderr, "%s\n", lehr_error_message(context));
    lehr_context_destroy(context);
    return well ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* It has nothing but numbers, so localedef complains, and writes it all the same. */
static void use_decimal_comma(scratch *s) {
    scratch_write_text(s, "comma.txt",
                       "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC\n");
    scratch_write_text(s, "letters.txt",
                       "<code_set_name> ANSI_X3.4-1968\nCHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n");
    (void)scratch_run(s, "localedef", "--force", "--charmap=./letters.txt", "--inputfile=./comma.txt", "./comma");
    scratch_setenv(s, "LOCPATH", s->path);
    scratch_setenv(s, "LC_ALL", NULL);
    scratch_setenv(s, "LC_NUMERIC", "comma");
}

static void assert_harmless_on_a_terminal(const char *text) {
    assert_true(lehr_is_utf8(text));
    assert_null(strpbrk(text, "\r\033"));
    assert_null(strstr(text, "\xc2\x9b"));
}

static void check_dump(scratch *s) {
    const char **paths;
    for (scratch_find(s, "dump/*", &paths); *paths; paths++)
        assert_harmless_on_a_terminal(scratch_read(s, *paths, NULL));
    assert_int_equal(scratch_find(s, "dump/*.c", &paths), 1);
    assert_null(strstr(scratch_read(s, *paths, NULL), MARK));
}

static void check_json(scratch *s) {
    json_t *line = json_loads(strrchr(scratch_read(s, FOLDER "/metrics.jsonl", NULL), '{'), 0, NULL);
    assert_true(json_is_real(json_object_get(line, NAME "/eval")));
    json_decref(line);
    json_t *trace = json_load_file(scratch_path(s, "trace.json"), 0, NULL);
    assert_non_null(trace);
    json_decref(trace);
    assert_contains(scratch_read(s, "trace.json", NULL), MARK);
}

static void every_writer_keeps_them_as_text(void **state) {
    scratch *s = *state;
    use_decimal_comma(s);
    scratch_setenv(s, "LEHR_LOG", "recompiles,graph_breaks,graph,kernels,code,compiler,profile");
    const scratch_result result = expect_success(scratch_run(s, THIS_PROGRAM, "child"));
    assert_contains(result.out, "\n0,5\n");
    assert_contains(result.out, SHOWN_NAME);
    assert_contains(result.err, SHOWN_NAME "/eval ");
    assert_contains(result.err, "get_tensor: " SHOWN_NAME "? has no");
    assert_null(strstr(result.err, "lehr: warning"));
    assert_harmless_on_a_terminal(result.out);
    assert_harmless_on_a_terminal(result.err);
    check_dump(s);
    check_json(s);

    const char *table = scratch_read(s, FOLDER "/metrics.csv", NULL),
               *page = scratch_read(s, FOLDER "/report.html", NULL);
    assert_contains(table, ",\"'=" MARK "\"\"',*/\\%n$(x)<b>&???[2J?\?/eval\"\n");
    assert_contains(table, ",0.125,");
    assert_contains(page, "$(x)&#60;b&#62;&#38;");
    assert_null(strstr(page, "<b>"));
    assert_harmless_on_a_terminal(page);
}

/* JSON could not hold it, which must not come out only after an epoch. */
static void a_value_s_name_must_be_utf8(void **state) {
    lehr_trainer_options o = toy_task(*state, 0.1);
    lehr_log_value((lehr_train_state *)lehr_trainer_state(lehr_trainer_create(*state, &o)), NOT_UTF8, 1, 1);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "cannot log \"?\"", "UTF-8");
    o.metrics = &(lehr_metric){NOT_UTF8, lehr_score_accuracy};
    lehr_trainer_create(*state, &o);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "UTF-8");
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1)
        return train_and_explain();
    const struct CMUnitTest tests[] = {scratch_test(every_writer_keeps_them_as_text),
                                       context_test(a_value_s_name_must_be_utf8)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
