/* One step of training: its microbatches, the update, and the new position. */
#include <inttypes.h>

#include "train/one_rank.h"

#include "train/trainer.h"

static lehr_value count_tokens(lehr_graph *g, lehr_value targets) {
    const lehr_dtype dtype = lehr_dtype_of(g, targets);
    if (dtype == LEHR_F32 || dtype == LEHR_F64 || lehr_shape_of(g, targets).rank != 2)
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

bool lehr_record_training(lehr_trainer *t, int64_t microbatch) {
    lehr_train_state *s = &t->state;
    if (!lehr_load_microbatch(t, &t->train, s->position.sample_in_epoch, microbatch) || !record_forward(t) ||
        !lehr_fire(t, LEHR_EVENT_BEFORE_LOSS))
        return false;
    s->loss = t->options.loss(s->graph, s->outputs, s->targets);
    if (!lehr_fire(t, LEHR_EVENT_AFTER_LOSS) || !lehr_fire(t, LEHR_EVENT_BEFORE_BACKWARD))
        return false;
    const lehr_value mean = lehr_div(s->graph, s->loss.sum, lehr_detach(s->graph, s->loss.weight));
    lehr_output(s->graph, t->loss, mean);
    lehr_minimize(s->graph, t->options.optimizer, mean);
    return lehr_fire(t, LEHR_EVENT_AFTER_BACKWARD);
}

static bool train_microbatch(lehr_trainer *t, int64_t microbatch) {
    lehr_train_state *s = &t->state;
    if (!lehr_record_training(t, microbatch) || !lehr_meet(t))
        return false;
    if (!lehr_run_microbatch(t, &s->train_graphs))
        return lehr_locate_error(s->context, "step %" PRId64, s->position.step + 1);
    t->tokens += (int64_t)lehr_tensor_get(t->token_count, 0);
    return true;
}

static bool train_microbatches(lehr_trainer *t) {
    t->tokens = 0;
    return train_microbatch(t, 0);
}

static void advance(lehr_trainer *t) {
    lehr_position *at = &t->state.position;
    const int64_t samples = lehr_batch_length(&t->train, at->sample_in_epoch);
    t->previous = *at;
    at->step++;
    at->samples += samples;
    at->sample_in_epoch += samples;
    if (at->sample_in_epoch == t->train.epoch_size) {
        at->sample_in_epoch = 0;
        at->epoch++;
    }
    for (int rank = 0; rank < lehr_rank_count(t->state.context); rank++)
        at->tokens += t->standings[rank].tokens;
    at->seconds = t->standings[0].seconds;
}

static void log_update(lehr_trainer *t) {
    lehr_add_logged(t, "loss/train", t->state.train_loss);
    lehr_add_logged(t, "lr", lehr_get_lr(t->options.optimizer));
}

bool lehr_train_step(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    if (!lehr_fire(t, LEHR_EVENT_BATCH_START) || !train_microbatches(t) || !lehr_meet(t))
        return false;
    s->train_loss = lehr_tensor_get(t->loss, 0);
    advance(t);
    log_update(t);
    return lehr_fire(t, LEHR_EVENT_BATCH_END) &&
           (s->position.sample_in_epoch > 0 || lehr_fire(t, LEHR_EVENT_EPOCH_END)) && lehr_publish_log(t, "train");
}
