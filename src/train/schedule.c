/* Schedules: before each step, every group's rate becomes its initial rate times a function of the position. */
#include <math.h>

#include "runtime/context.h"
#include "train/trainer.h"

typedef struct {
    lehr_scheduler_options options;
    LEHR_LIST(double) first_rates; /* of each group, during a lehr_fit */
} schedule;

/* From 1 at x = 0 to 0 at x = 1. */
static double cosine(double x) { return (1 + cos(M_PI * x)) / 2; }

static double between(double at_zero, double at_one, double x) { return at_zero + (at_one - at_zero) * x; }

/* The progress from the end of the warm-up to t_max, looking ahead by the fraction `ahead` of t_max. The quotient of
 * the two elapsed times is t_warmup / t_max, whatever their units. */
static double share_of_decay(const lehr_scheduler_options *o, const lehr_train_state *state, double ahead) {
    const double done = lehr_elapsed(state, o->t_max), warmup = done / lehr_elapsed(state, o->t_warmup);
    return warmup < 1 ? fmin((done + ahead - warmup) / (1 - warmup), 1) : 1;
}

static double count_of_drops(const lehr_scheduler_options *o, const lehr_train_state *state) {
    double drops = o->step_size.amount > 0 ? floor(lehr_elapsed(state, o->step_size)) : 0;
    for (int i = 0; i < o->milestone_count; i++)
        drops += lehr_elapsed(state, o->milestones[i]) >= 1;
    return drops;
}

/* From 0 up to 1 and down again. As in PyTorch, the warm-up's last step has the peak, and t_max's last step the end. */
static double height_in_cycle(const lehr_scheduler_options *o, const lehr_train_state *state) {
    const double warmed = lehr_elapsed(state, o->t_warmup), last = 1 - lehr_step_share(state, o->t_warmup);
    if (warmed < 1)
        return last > 0 ? 1 - cosine(warmed / last) : 1;
    return cosine(share_of_decay(o, state, lehr_step_share(state, o->t_max)));
}

static double factor_now(const lehr_scheduler_options *o, const lehr_train_state *state) {
    const double warmed = lehr_elapsed(state, o->t_warmup);
    if (o->kind == LEHR_SCHEDULE_ONE_CYCLE)
        return between(1 / o->div_factor / (warmed < 1 ? 1 : o->final_div_factor), 1, height_in_cycle(o, state));
    if (warmed < 1)
        return warmed;
    switch (o->kind) {
    case LEHR_SCHEDULE_STEP:
        return pow(o->gamma, count_of_drops(o, state));
    case LEHR_SCHEDULE_LINEAR:
        return between(1, o->alpha_f, share_of_decay(o, state, 0));
    case LEHR_SCHEDULE_COSINE:
        return between(o->alpha_f, 1, cosine(share_of_decay(o, state, 0)));
    default:
        return 1;
    }
}

static void cycle_momentum(const lehr_scheduler_options *o, const lehr_train_state *state) {
    lehr_optimizer *optimizer = state->options->optimizer;
    for (int group = 0; o->max_momentum > 0 && group < lehr_group_count(optimizer); group++)
        lehr_set_setting(optimizer, group, LEHR_MOMENTUM,
                         between(o->max_momentum, o->base_momentum, height_in_cycle(o, state)));
}

static void scale_rates(schedule *self, const lehr_train_state *state, double factor) {
    lehr_optimizer *optimizer = state->options->optimizer;
    for (int group = self->first_rates.count; group < lehr_group_count(optimizer); group++)
        LEHR_PUSH(&state->context->arena, self->first_rates, lehr_get_setting(optimizer, group, LEHR_LR));
    for (int group = 0; group < self->first_rates.count; group++)
        lehr_set_setting(optimizer, group, LEHR_LR, self->first_rates.at[group] * factor);
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    schedule *self = data;
    if (event == LEHR_EVENT_INIT ||
        event == LEHR_EVENT_BATCH_START) /* at INIT, so that a checkpoint finds a momentum */
        cycle_momentum(&self->options, state);
    if (event == LEHR_EVENT_BATCH_START) {
        scale_rates(self, state, factor_now(&self->options, state));
    } else if (event == LEHR_EVENT_CLOSE) {
        scale_rates(self, state, 1);
        self->first_rates.count = 0;
    }
    return LEHR_OK;
}

static const char *fault_of(const lehr_scheduler_options *o) {
    if (o->kind < LEHR_SCHEDULE_CONSTANT || o->kind > LEHR_SCHEDULE_ONE_CYCLE)
        return "set kind to a lehr_scheduler_kind";
    if (o->milestone_count < 0 || (o->milestone_count > 0 && !o->milestones))
        return "give as many milestones as their count says";
    if (o->kind == LEHR_SCHEDULE_STEP && !(o->step_size.amount > 0) && o->milestone_count == 0)
        return "give a step schedule a step_size or milestones";
    if (!(o->alpha_f >= 0 && o->gamma >= 0 && o->div_factor >= 0 && o->final_div_factor >= 0))
        return "no factor may be negative";
    if (!(o->base_momentum >= 0 && o->base_momentum <= o->max_momentum && o->max_momentum < 1))
        return "use 0 <= base_momentum <= max_momentum < 1";
    return o->max_momentum > 0 && o->kind != LEHR_SCHEDULE_ONE_CYCLE ? "only one_cycle changes the momentum" : NULL;
}

lehr_callback *lehr_scheduler(lehr_context *context, const lehr_scheduler_options *options) {
    schedule self = {.options = options ? *options : (lehr_scheduler_options){0}};
    lehr_scheduler_options *o = &self.options;
    const char *fault = fault_of(o);
    if (fault)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the schedule's options are wrong: %s", fault);
    if (lehr_failed(context))
        return NULL;
    if (o->kind == LEHR_SCHEDULE_ONE_CYCLE && o->t_warmup.amount == 0)
        o->t_warmup = (lehr_time){0.3, LEHR_DURATION};
    o->t_max = o->t_max.amount > 0 ? o->t_max : (lehr_time){1, LEHR_DURATION};
    o->gamma = o->gamma > 0 ? o->gamma : 0.1;
    o->div_factor = o->div_factor > 0 ? o->div_factor : 25;
    o->final_div_factor = o->final_div_factor > 0 ? o->final_div_factor : 1e4;
    o->milestones = lehr_arena_copy(&context->arena, o->milestones, (size_t)o->milestone_count * sizeof(lehr_time));
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
