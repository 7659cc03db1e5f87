/* Evaluation. Batches are split among ranks as in training and never padded, so each sample counts once. */
#include <inttypes.h>

#include <lehr/dist.h>

#include "base/integers.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/trainer.h"

static bool record(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    const lehr_trainer_options *o = &t->options;
    if (!lehr_record_inputs(t, &t->eval) || !lehr_fire(t, LEHR_EVENT_EVAL_BEFORE_FORWARD) ||
        !lehr_record_model(t, &t->eval) || !lehr_fire(t, LEHR_EVENT_EVAL_AFTER_FORWARD))
        return false;
    lehr_output_score(t, "loss", o->loss(s->graph, s->outputs, s->targets));
    return !lehr_failed(s->context) && lehr_record_metrics(t);
}

bool lehr_record_evaluation(lehr_trainer *t) { return lehr_load_microbatch(t, &t->eval, 0, 0) && record(t); }

static bool evaluate_microbatch(lehr_trainer *t, int64_t start, int64_t microbatch) {
    const bool is_collective = t->state.context->shards_parameters;
    if (!lehr_load_microbatch(t, &t->eval, start, microbatch) || !lehr_fire(t, LEHR_EVENT_EVAL_BATCH_START) ||
        !record(t) || (is_collective && !lehr_sync_ranks(t)))
        return false;
    if (!lehr_run_microbatch(t, &t->state.eval_graphs)) {
        lehr_locate_error(t->state.context, "evaluating batch %" PRId64 " of %s", start / t->eval.batch_size + 1,
                          t->eval.data->name);
        return is_collective && lehr_stop_syncing_if_out_of_memory(t);
    }
    return lehr_collect_outcomes(t, lehr_microbatch_places(&t->eval, start, microbatch).first) &&
           lehr_fire(t, LEHR_EVENT_EVAL_BATCH_END);
}

static bool evaluate_batches(lehr_trainer *t, int64_t most) {
    const int64_t batches = lehr_min(most, lehr_ceil_div(t->eval.epoch_size, t->eval.batch_size));
    for (int64_t batch = 0, start = 0; batch < batches; start += lehr_batch_length(&t->eval, start), batch++)
        for (int64_t microbatch = 0; microbatch < lehr_microbatch_count(&t->eval, start); microbatch++)
            if (!evaluate_microbatch(t, start, microbatch))
                return false;
    return true;
}

/* The buffers are shared after EVAL_START, at which a callback may have put others into the model. */
static bool evaluate(lehr_trainer *t, int64_t batches) {
    lehr_module *model = t->options.model;
    const bool was_training = lehr_is_training(model);
    lehr_set_training(model, false);
    t->is_evaluating = true;
    lehr_start_outcomes(t);
    const bool ok = lehr_fire(t, LEHR_EVENT_EVAL_START) && lehr_sync_ranks(t) &&
                    lehr_check(t->state.context, lehr_share_buffers(model)) && evaluate_batches(t, batches) &&
                    lehr_finish_outcomes(t) && lehr_publish_results(t) && lehr_fire(t, LEHR_EVENT_EVAL_END);
    t->is_evaluating = false;
    lehr_set_training(model, was_training);
    return ok;
}

bool lehr_run_evaluation(lehr_trainer *t) {
    if (!evaluate(t, INT64_MAX))
        return false;
    t->owes_evaluation = false;
    return lehr_publish_log(t, "eval");
}

bool lehr_run_sanity_check(lehr_trainer *t) {
    if (!t->options.eval_data || t->options.sanity_batches == 0)
        return true;
    t->state.is_sanity_check = true;
    const bool ok = evaluate(t, t->options.sanity_batches);
    t->state.is_sanity_check = false;
    t->state.result_count = 0;
    lehr_forget_values(t);
    return ok;
}
