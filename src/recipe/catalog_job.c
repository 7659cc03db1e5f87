/* The keys that say what a job of several ranks does when one of them dies or stalls. */
#include "recipe/plan.h"
#include "runtime/context.h"

void lehr_read_job_keys(lehr_run_plan *plan, lehr_setting *root) {
    plan->job.max_restarts = (int)lehr_max(0, lehr_get_integer(root, "max_restarts", -1, 0, INT32_MAX));
    const lehr_time timeout = lehr_get_period(root, "stall_timeout");
    if (timeout.amount > 0 && (timeout.unit != LEHR_SECONDS || timeout.amount < 1))
        lehr_refuse_setting(lehr_find_setting(root, "stall_timeout"),
                            "stall_timeout is \"%.200s\"; use a time on the clock of a second or more, such as 10m",
                            lehr_find_setting(root, "stall_timeout")->text);
    plan->job.stall_seconds = timeout.amount;
}

static void drop_message(void *user, const char *message) { (void)user, (void)message; }

lehr_job_rules lehr_peek_at_job_rules(lehr_request request) {
    lehr_context *context = lehr_context_create();
    lehr_run_plan plan = {0};
    request.purpose = LEHR_TO_EXPLAIN;
    lehr_set_log_writer(context, drop_message, NULL);
    if (context && lehr_read_plan(&plan, context, &request))
        lehr_read_job_keys(&plan, plan.recipe);
    const lehr_job_rules rules = lehr_failed(context) ? (lehr_job_rules){0} : plan.job;
    lehr_context_destroy(context);
    return rules;
}
