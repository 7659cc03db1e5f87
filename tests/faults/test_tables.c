/* Memory runs out while a table is read, and while a run predicts for one. */
#include "data/table/frame.h"
#include "faults/allocations.h"
#include "support/command.h"
#include "support/steps.h"

static const char table_recipe[] = LEHR_SOURCE_DIR "/recipes/table.yaml";

#define TABLE                                                                                                          \
    "id,a,a,when,ok,town,y\nu,1.5,5%,2024-01-31,yes,K\u00f6ln,p\nv,,7%,2024-02-01,no,K\u00f6ln,q\nw,2,1%,,yes,Bonn,"   \
    "\nx,3,2%,2024-03-01,no,Ulm,q\n"

static void ignore_message(void *user, const char *message) {
    (void)user;
    (void)message;
}

static void sweep_over(scratch *files, lehr_status (*work)(lehr_context *context, const char *const paths[3])) {
    const char *const paths[] = {scratch_path(files, "table.csv"), scratch_path(files, "run"),
                                 scratch_path(files, "out.csv")};
    for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
        lehr_context *context = lehr_context_create();
        lehr_set_log_writer(context, ignore_message, NULL);
        start_faults(&s);
        const lehr_status status = work(context, paths);
        stop_faults();
        if (status != LEHR_OK && (status != LEHR_ERROR_MEMORY || is_rehearsal(&s)))
            fail_msg("%s", lehr_error_message(context));
        lehr_context_destroy(context);
    }
}

static lehr_status fit(lehr_context *context, const char *const paths[3]) {
    lehr_frame *f = lehr_read_frame(context, paths[0], NULL, &(lehr_frame_options){.decimal = LEHR_NO_CONVENTION});
    const lehr_dataset *data = f ? lehr_frame_dataset(f) : NULL;
    const char *text =
        data && lehr_fit_schema(f, data, 10) && lehr_bind_frame(f) ? lehr_schema_text(context, f->schema) : NULL;
    if (text)
        lehr_parse_schema(context, "text", lehr_span_of(text));
    return lehr_take_status(context);
}

static lehr_status predict(lehr_context *context, const char *const paths[3]) {
    lehr_predictor *run = lehr_open_run(context, paths[1], NULL);
    lehr_predict_file(run, paths[0]);
    return run ? lehr_write_predictions(run, paths, 1, &(lehr_output_options){.output = paths[2]})
               : lehr_take_status(context);
}

static void each_failure_is_one_of_memory(void **state) {
    scratch *s = *state;
    scratch_write_text(s, "table.csv", TABLE);
    sweep_over(s, fit);
    expect_success(
        run_lehr(s, "train", table_recipe, "backend=eager", "model.hidden_size=2", "max_duration=1ba", "out=run"));
    sweep_over(s, predict);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_failure_is_one_of_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
