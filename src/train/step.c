/* One step of training: its microbatches, the update, and the new position. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include <lehr/dist.h>

#include "ir/dtype.h"
#include "optim/optimizer.h"
#include "runtime/context.h"
#include "train/trainer.h"

static lehr_value count_tokens(lehr_graph *g, lehr_value targets) {
    if (lehr_is_float(lehr_dtype_of(g, targets)) || lehr_shape_of(g, targets).rank != 2)
        return lehr_size_value(g, lehr_size_mul(g, lehr_size_of(g, targets, 0), lehr_size_of(g, targets, 1)));
    const lehr_value counts = lehr_ne(g, lehr_cast(g, targets, LEHR_I64), lehr_integer(g, LEHR_IGNORED_CLASS));
    return lehr_sum(g, counts, LEHR_ALL_AXES, false);
}

static bool record_forward(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    if (!lehr_record_inputs(t, &t->train) || !lehr_fire(t, LEHR_EVENT_MICROBATCH_START))
        return false;
    const lehr_value targets = s->targets;
    if (!lehr_fire(t, LEHR_EVENT_BEFORE_FORWARD) || !lehr_record_model(t, &t->train))
        return false;
    if (t->options.per_token)
        lehr_output(s->graph, t->token_count, count_tokens(s->graph, targets));
    return lehr_fire(t, LEHR_EVENT_AFTER_FORWARD);
}

bool lehr_record_training(lehr_trainer *t, int64_t microbatch, bool updates) {
    lehr_train_state *s = &t->state;
    if (!lehr_load_microbatch(t, &t->train, s->position.sample_in_epoch, microbatch) || !record_forward(t) ||
        !lehr_fire(t, LEHR_EVENT_BEFORE_LOSS))
        return false;
    s->loss = t->options.loss(s->graph, s->outputs, s->targets);
    if (!lehr_fire(t, LEHR_EVENT_AFTER_LOSS) || !lehr_fire(t, LEHR_EVENT_BEFORE_BACKWARD))
        return false;
    if (updates)
        lehr_output(s->graph, t->loss, lehr_minimize_score(s->graph, t->options.optimizer, s->loss));
    else
        lehr_accumulate(s->graph, t->options.optimizer, s->loss);
    return lehr_fire(t, LEHR_EVENT_AFTER_BACKWARD);
}

/* Runs what has been recorded. */
static bool run(lehr_trainer *t, bool is_collective, bool updates) {
    lehr_train_state *s = &t->state;
    if (is_collective && !lehr_sync_ranks(t))
        return false;
    if (!lehr_run_microbatch(t, &s->train_graphs)) {
        lehr_locate_error(s->context, "step %" PRId64, s->position.step + 1);
        return is_collective && lehr_stop_syncing_if_out_of_memory(t);
    }
    t->is_within_update = updates;
    return true;
}

static bool train_microbatch(lehr_trainer *t, int64_t microbatch, bool updates) {
    const lehr_trainer_options *o = &t->options;
    if (!lehr_record_training(t, microbatch, updates) || (!updates && !lehr_back_up_buffers(&t->backup, o->model)) ||
        !run(t, updates || o->sync_batchnorm || lehr_exchanges_each_microbatch(o->optimizer), updates))
        return false;
    t->tokens += (int64_t)lehr_tensor_get(t->token_count, 0);
    return true;
}

/* Which microbatch is a rank's last depends on the number of ranks. So with rank_invariant all microbatches run the
 * same program, and the update is a separate one. */
static bool update_apart(lehr_trainer *t) {
    static const char warning[] = "the model updates buffers, such as BatchNorm's statistics, from each rank's own "
                                  "samples; rank_invariant covers its weights, but not those, nor evaluation";
    lehr_context *context = t->state.context;
    if (t->backup.saved.count > 0 && lehr_rank(context) == 0 && lehr_first_time(context, warning))
        lehr_warn(context, "%s", warning);
    lehr_graph *g = t->state.graph = lehr_begin(context);
    t->values.outputs_in_use = 0;
    lehr_output(g, t->loss, lehr_cast(g, lehr_update_from_accumulated(g, t->options.optimizer), LEHR_F32));
    return run(t, true, true);
}

static bool train_microbatches(lehr_trainer *t) {
    const int64_t count = lehr_microbatch_count(&t->train, t->state.position.sample_in_epoch);
    const bool is_invariant = t->options.optimizer->exchange.rank_invariant;
    bool ok = true;
    t->tokens = 0;
    lehr_start_backup(&t->backup);
    for (int64_t microbatch = 0; ok && microbatch < count; microbatch++)
        ok = train_microbatch(t, microbatch, microbatch == count - 1 && !is_invariant);
    ok = ok && (!is_invariant || update_apart(t));
    if (!ok) {
        lehr_zero_grad(t->options.optimizer);
        lehr_restore_buffers(&t->backup);
    }
    return ok;
}

static void advance(lehr_trainer *t) {
    lehr_position *at = &t->state.position;
    const int64_t samples = lehr_batch_length(&t->train, at->sample_in_epoch);
    t->previous = *at;
    t->is_within_update = false;
    at->step++;
    at->samples += samples;
    at->sample_in_epoch += samples;
    if (at->sample_in_epoch == t->train.epoch_size) {
        at->sample_in_epoch = 0;
        at->epoch++;
    }
    for (int rank = 0; rank < lehr_rank_count(t->state.context); rank++)
        at->tokens += t->rank_states[rank].tokens;
    at->seconds = t->rank_states[0].seconds;
    t->owes_evaluation = t->options.eval_data && (lehr_interval_passed(&t->state, t->options.eval_interval) ||
                                                  lehr_elapsed(&t->state, t->options.max_duration) >= 1);
}

static void log_update(lehr_trainer *t) {
    const lehr_optimizer *optimizer = t->options.optimizer;
    lehr_add_logged(t, "loss/train", t->state.train_loss);
    lehr_add_logged(t, "lr", lehr_get_lr(optimizer));
    for (int group = 1; group < lehr_group_count(optimizer); group++) {
        char name[LEHR_MAX_VALUE_NAME];
        (void)snprintf(name, sizeof name, "lr/group%d", group);
        lehr_add_logged(t, name, lehr_get_setting(optimizer, group, LEHR_LR));
    }
    if (!isnan(lehr_grad_norm(optimizer)))
        lehr_add_logged(t, "grad_norm", lehr_grad_norm(optimizer));
}

bool lehr_train_step(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    if (!lehr_fire(t, LEHR_EVENT_BATCH_START) || !train_microbatches(t) || !lehr_sync_ranks(t))
        return false;
    s->train_loss = lehr_tensor_get(t->loss, 0);
    advance(t);
    log_update(t);
    return lehr_fire(t, LEHR_EVENT_BATCH_END) &&
           (s->position.sample_in_epoch > 0 || lehr_fire(t, LEHR_EVENT_EPOCH_END)) && lehr_publish_log(t, "train");
}
