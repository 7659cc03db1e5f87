/* Memory runs out on one rank of two. Nothing may hang, and no transfer may pair with one of another kind or size. */
#include "faults/allocations.h"
#include "support/ranks.h"
#include "support/toy_task.h"

static lehr_status log_a_value(void *self, lehr_event event, lehr_train_state *state) {
    (void)self;
    if (event == LEHR_EVENT_BATCH_END)
        lehr_log_value(state, "rank", lehr_rank(state->context), 1);
    return LEHR_OK;
}

static lehr_status fit(lehr_context *context, void *s) {
    lehr_trainer_options o = toy_task(context, 0.1);
    lehr_callback *logger = lehr_callback_create(context, log_a_value, NULL, 0);
    o.callbacks = &logger;
    o.callback_count = 1;
    o.max_duration = (lehr_time){1, LEHR_BATCHES};
    o.limit_eval_batches = 1;
    lehr_trainer *trainer = lehr_trainer_create(context, &o);
    if (lehr_rank(context) == 1)
        start_faults(s);
    const lehr_status status = lehr_fit(trainer);
    stop_faults();
    return status;
}

static void both_ranks_fail_or_neither(void **state) {
    (void)state;
    for (sweep s = {.kind = ALLOCATION}; next_trial(&s);) {
        const rank_results results = run_ranks(2, LEHR_BACKEND_EAGER, fit, &s);
        assert_int_equal(results.status[0] == LEHR_OK, results.status[1] == LEHR_OK);
        if (results.status[1] != LEHR_OK || is_rehearsal(&s))
            assert_int_equal(results.status[1], is_rehearsal(&s) ? LEHR_OK : LEHR_ERROR_MEMORY);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_ranks_fail_or_neither)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
