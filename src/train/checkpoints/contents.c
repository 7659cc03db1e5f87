/* What a checkpoint holds. Every number is a tensor, so that it is exact and the checksum covers it. */
#include "data/state.h"
#include "optim/optimizer.h"
#include "runtime/context.h"
#include "runtime/sharding.h"
#include "train/checkpoints/checkpoint.h"

typedef struct {
    lehr_context *context;
    lehr_checkpoint_contents *contents;
    const char *part;
} lister;

static bool add_tensor(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)is_parameter;
    const lister *l = user;
    lehr_arena *arena = &l->contents->arena;
    lehr_settle_sharding(tensor);
    const lehr_checkpoint_entry entry = {l->part, lehr_format(arena, "%s%s", l->part, name), tensor};
    return LEHR_PUSH(arena, l->contents->entries, entry) && !lehr_failed(l->context);
}

/* The tensor borrows the number, so loading it changes that. */
static void add_number(lister *l, const char *name, lehr_dtype dtype, void *number) {
    lehr_tensor *tensor = lehr_tensor_wrap(l->context, dtype, LEHR_SCALAR, number);
    if (tensor && LEHR_PUSH(&l->contents->arena, l->contents->numbers, tensor))
        add_tensor(l, name, tensor, false);
    else
        lehr_tensor_destroy(tensor);
}

static void add_position(lister *l, lehr_position *at) {
    l->part = LEHR_CHECKPOINT_POSITION;
    add_number(l, "step", LEHR_I64, &at->step);
    add_number(l, "epoch", LEHR_I64, &at->epoch);
    add_number(l, "sample_in_epoch", LEHR_I64, &at->sample_in_epoch);
    add_number(l, "samples", LEHR_I64, &at->samples);
    add_number(l, "tokens", LEHR_I64, &at->tokens);
    add_number(l, "seconds", LEHR_F64, &at->seconds);
}

static void add_setting(lister *l, const char *name, int64_t value) {
    add_number(l, name, LEHR_I64, lehr_arena_copy(&l->contents->arena, &value, sizeof value));
}

/* Those on which the order of the samples depends. */
static void add_settings(lister *l, const lehr_trainer_options *o) {
    l->part = LEHR_CHECKPOINT_SETTING;
    add_setting(l, "seed", (int64_t)o->seed);
    add_setting(l, "shuffle", o->shuffle);
    add_setting(l, "batch_size", o->batch_size);
    add_setting(l, "sample_count", o->train_data->count);
}

bool lehr_list_checkpoint(lehr_trainer *t, lehr_checkpoint_contents *contents) {
    lister l = {t->state.context, contents};
    *contents = (lehr_checkpoint_contents){.arena.error = &l.context->error, .owes_evaluation = t->owes_evaluation};
    add_position(&l, &t->state.position);
    add_settings(&l, &t->options);
    l.part = LEHR_CHECKPOINT_PENDING;
    add_number(&l, "evaluation", LEHR_I64, &contents->owes_evaluation);
    l.part = LEHR_CHECKPOINT_MODEL;
    lehr_visit_state(t->options.model, add_tensor, &l);
    l.part = LEHR_CHECKPOINT_OPTIMIZER;
    lehr_visit_local_state(t->options.optimizer, add_tensor, &l);
    l.part = LEHR_CHECKPOINT_CALLBACK;
    for (int i = 0; i < t->state.kept_count; i++)
        add_tensor(&l, t->state.kept[i].name, t->state.kept[i].tensor, false);
    if (lehr_exchanges(t->options.optimizer))
        lehr_reserve_staging(l.context);
    return lehr_sync_ranks(t);
}

void lehr_release_checkpoint_contents(lehr_checkpoint_contents *contents) {
    LEHR_EACH (number, contents->numbers)
        lehr_tensor_destroy(*number);
    lehr_arena_release(&contents->arena);
}
