/* lehr train. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "dist/launcher/process.h"
#include "dist/launcher/stop.h"
#include "recipe/plan.h"
#include "recipe/resolved.h"
#include "runtime/context.h"
#include "runtime/devices.h"
#include "train/messages.h"

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void print_summary(const lehr_train_state *state, double seconds, const char *out) {
    printf("%s %" PRId64 " step%s in %.1f s, with %" PRId64 " training graph%s and %" PRId64 " evaluation graph%s\n",
           state->interrupted ? "stopped after" : "trained", state->position.step, plural(state->position.step),
           seconds, state->train_graphs, plural(state->train_graphs), state->eval_graphs, plural(state->eval_graphs));
    for (int i = 0; i < state->result_count; i++)
        printf("%s/eval %.4f\n", state->results[i].name, state->results[i].value);
    char line[LEHR_MESSAGE_BYTES];
    (void)snprintf(line, sizeof line, "wrote model.safetensors, metrics.jsonl and report.html to %s%s", out,
                   state->interrupted ? "; add resume=true to go on" : "");
    lehr_make_printable(line);
    puts(line);
}

static void mention_idle_gpu(const lehr_run_plan *plan) {
    const lehr_device_ops *best = lehr_find_setting(plan->recipe, "device") ? NULL : lehr_best_backend();
    if (best && best->count && plan->context->device->ops->backend == LEHR_BACKEND_CPU)
        lehr_say(plan->context, "training on the CPU; add device=%s to use this machine's GPU", best->name);
}

static lehr_request request_of(const lehr_command_line *arguments) {
    return (lehr_request){LEHR_TO_TRAIN, arguments->operands[0], arguments->operands + 1,
                          .argument_count = arguments->operand_count - 1};
}

int lehr_max_restarts(const lehr_command_line *arguments) {
    return lehr_peek_at_job_rules(request_of(arguments)).max_restarts;
}

/* By then the run's folder holds this run. */
static lehr_status note_start(void *plan, lehr_event event, lehr_train_state *state) {
    lehr_context *context = state->context;
    if (event != LEHR_EVENT_FIT_START)
        return LEHR_OK;
    lehr_set_slow_work(&context->link, NULL);
    const char *out = ((const lehr_run_plan *)plan)->out;
    const char *recipe = lehr_format(&context->arena, "%s%s/" LEHR_RESOLVED_FILE, *out == '/' ? "" : "./", out);
    if (!lehr_failed(context))
        lehr_restart_from(recipe);
    return LEHR_OK;
}

static lehr_status train(lehr_context *context, const lehr_request *request) {
    lehr_mute_other_ranks(true);
    lehr_run_plan plan;
    if (!lehr_plan_run(&plan, context, request))
        return lehr_take_status(context);
    if (plan.job.max_restarts > 0 && !lehr_can_restart())
        lehr_warn(context, "max_restarts applies only with -n 2 or more, so this run is not restarted; see "
                           "docs/distributed.md for other launchers");
    lehr_callback *const reports[] = {lehr_plan_run_folder(&plan), lehr_callback_create(context, note_start, &plan, 0),
                                      lehr_progress(context)};
    lehr_trainer *trainer = lehr_plan_trainer(&plan, reports, LEHR_LENGTH(reports));

    /* Data that does not fit shows now: before an earlier run's results move, and not after the first epoch. */
    lehr_record_step(trainer, true);
    if (plan.options.eval_data)
        lehr_record_step(trainer, false);

    if (!lehr_failed(context))
        mention_idle_gpu(&plan);
    lehr_mute_other_ranks(false);
    lehr_catch_stop_signals();
    const double start = lehr_seconds();
    const lehr_status status = lehr_fit(trainer);
    if (status == LEHR_OK)
        print_summary(lehr_trainer_state(trainer), lehr_seconds() - start, plan.out);
    return status;
}

lehr_status lehr_train_command(lehr_context *context, const lehr_command_line *arguments) {
    const lehr_request request = request_of(arguments);
    lehr_set_slow_work(&context->link, "loading its model and data");
    if (lehr_rank_count(context) > 1)
        lehr_watch_for_stalls(context, lehr_peek_at_job_rules(request).stall_seconds);
    const lehr_status status = lehr_failed(context) ? lehr_take_status(context) : train(context, &request);
    lehr_stop_watching();
    return status;
}
