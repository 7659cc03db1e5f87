/* Named values, on their way from a rank's graph or callbacks to the loggers. They are added up by name, so ranks may
 * log different names, in any order. */
#include <stdio.h>
#include <string.h>

#include <lehr/dist.h>

#include "base/integers.h"
#include "base/utf8.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/metrics.h"
#include "train/trainer.h"

static lehr_arena *arena_of(const lehr_trainer *t) { return &t->state.context->arena; }

/* Interns the name, so that a long run takes no more memory than a short one. */
static const char *lasting(lehr_trainer *t, const char *name) {
    t->values.names.arena = arena_of(t);
    void **slot = lehr_map_slot(&t->values.names, name, strlen(name));
    if (slot && !*slot)
        *slot = lehr_arena_string(arena_of(t), name);
    return slot && *slot ? *slot : "";
}

static void add(lehr_trainer *t, lehr_tallies *tallies, const char *name, double sum, double weight) {
    LEHR_EACH (tally, *tallies) {
        if (strcmp(tally->name, name) == 0) {
            tally->sum += sum;
            tally->weight += weight;
            return;
        }
    }
    lehr_tally first = {.sum = sum, .weight = weight};
    (void)snprintf(first.name, sizeof first.name, "%s", name);
    LEHR_PUSH(arena_of(t), *tallies, first);
}

/* Has the list hold at least `room` tallies, without counting the new ones. */
static bool reserve(lehr_trainer *t, lehr_tallies *tallies, int64_t room) {
    const int count = tallies->count;
    while (tallies->count < room && LEHR_PUSH(arena_of(t), *tallies, (lehr_tally){0}))
        continue;
    tallies->count = count;
    return !lehr_failed(t->state.context);
}

/* Logging. */

static bool is_trainers_own(const lehr_trainer *t, const char *name) {
    for (int i = 0; t->is_evaluating && i < t->options.metric_count; i++)
        if (strcmp(name, t->options.metrics[i].name) == 0)
            return true;
    return strcmp(name, "loss") == 0;
}

static bool check_name(const lehr_trainer *t, const char *name) {
    if (!name || !*name || strlen(name) > LEHR_MAX_VALUE_NAME) {
        lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "cannot log \"%.120s\"; use a name of 1 to %d bytes",
                  name ? name : "", LEHR_MAX_VALUE_NAME);
        return false;
    }
    if (!lehr_is_utf8(name))
        return lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "cannot log \"%s\"; use a name in UTF-8", name);
    return !is_trainers_own(t, name) ||
           lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "the trainer logs \"%s\" itself; use another name", name);
}

void lehr_log_value(lehr_train_state *state, const char *name, double value, double weight) {
    lehr_trainer *t = lehr_trainer_of(state);
    if (check_name(t, name))
        add(t, &t->values.own, name, weight == 0 ? 0 : value * weight, weight);
}

void lehr_tally_value(lehr_trainer *t, const char *name, double value) { add(t, &t->values.own, name, value, 1); }

void lehr_output_score(lehr_trainer *t, const char *name, lehr_score score) {
    lehr_values *v = &t->values;
    if (v->outputs_in_use == v->outputs.count) {
        lehr_score_output more = {.sum = lehr_tensor_create(t->state.context, LEHR_F32, LEHR_SCALAR)};
        more.weight = lehr_tensor_create(t->state.context, LEHR_F32, LEHR_SCALAR);
        if (lehr_failed(t->state.context) || !LEHR_PUSH(arena_of(t), v->outputs, more))
            return;
    }
    /* Tallying must need no memory, as the weights have changed by then. */
    if (!reserve(t, &v->own, v->own.count + v->outputs_in_use + 1))
        return;
    lehr_score_output *output = &v->outputs.at[v->outputs_in_use++];
    output->name = lasting(t, name);
    lehr_output(t->state.graph, output->sum, score.sum);
    lehr_output(t->state.graph, output->weight, score.weight);
}

void lehr_log_score(lehr_train_state *state, const char *name, lehr_score score) {
    if (!state->graph)
        lehr_fail(state->context, LEHR_ERROR_ARGUMENT,
                  "log_score: no microbatch is being recorded; call it at a graph event, or use lehr_log_value");
    else if (check_name(lehr_trainer_of(state), name))
        lehr_output_score(lehr_trainer_of(state), name, score);
}

/* A microbatch without rows counts for nothing, whatever a scorer makes of it. */
bool lehr_tally_scores(lehr_trainer *t) {
    lehr_values *v = &t->values;
    for (int i = 0; i < v->outputs_in_use && t->state.batch_size > 0; i++) {
        const lehr_score_output *output = &v->outputs.at[i];
        if (lehr_tensor_count(output->sum) != 1 || lehr_tensor_count(output->weight) != 1)
            return lehr_fail(t->state.context, LEHR_ERROR_SHAPE,
                             "the sum or the weight of %s is no scalar; sum it over the batch", output->name);
        add(t, &v->own, output->name, lehr_tensor_get(output->sum, 0), lehr_tensor_get(output->weight, 0));
    }
    return !lehr_failed(t->state.context);
}

/* Publishing. */

/* Adds in rank order, so that all ranks get the same bits. */
static bool total_over_ranks(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    lehr_values *v = &t->values;
    v->totals.count = 0;
    if (!lehr_sync_ranks(t))
        return false;
    int64_t most = 0;
    for (int rank = 0; rank < lehr_rank_count(context); rank++)
        most = lehr_max(most, t->rank_states[rank].tally_count);
    if (most == 0)
        return true;
    if (!reserve(t, &v->own, most) || !reserve(t, &v->gathered, most * lehr_rank_count(context)) ||
        !lehr_check(context, lehr_gather_bytes(context, v->own.at, v->gathered.at, most * (int64_t)sizeof(lehr_tally))))
        return lehr_stop_syncing_if_out_of_memory(t);
    for (int rank = 0; rank < lehr_rank_count(context); rank++) {
        const lehr_tally *theirs = v->gathered.at + rank * most;
        for (int i = 0; i < t->rank_states[rank].tally_count; i++)
            add(t, &v->totals, theirs[i].name, theirs[i].sum, theirs[i].weight);
    }
    return !lehr_failed(context);
}

static double value_of(const lehr_trainer *t, const lehr_tally *total, bool of_evaluation) {
    for (int i = 0; of_evaluation && i < t->options.metric_count; i++) {
        const lehr_metric *metric = &t->options.metrics[i];
        const lehr_known_metric *known = metric->score ? NULL : lehr_find_metric(metric->name);
        if (known && known->finish && strcmp(metric->name, total->name) == 0)
            return known->finish(total->sum / total->weight);
    }
    return total->sum / total->weight;
}

static void add_result(lehr_trainer *t, lehr_results *results, const char *name, double value) {
    const lehr_result result = {lasting(t, name), value};
    LEHR_PUSH(arena_of(t), *results, result);
}

bool lehr_publish_results(lehr_trainer *t) {
    lehr_values *v = &t->values;
    if (!total_over_ranks(t))
        return false;
    v->results.count = 0;
    for (int own = 1; own >= 0; own--) /* the loss and the metrics come first */
        LEHR_EACH (total, v->totals)
            if (is_trainers_own(t, total->name) == own)
                add_result(t, &v->results, total->name, value_of(t, total, true));
    t->state.results = v->results.at;
    t->state.result_count = v->results.count;
    return !lehr_failed(t->state.context);
}

void lehr_add_logged(lehr_trainer *t, const char *name, double value) { add_result(t, &t->values.logged, name, value); }

bool lehr_publish_log(lehr_trainer *t, const char *phase) {
    lehr_values *v = &t->values;
    if (!total_over_ranks(t))
        return false;
    LEHR_EACH (total, v->totals) {
        char name[2 * LEHR_MAX_VALUE_NAME];
        (void)snprintf(name, sizeof name, "%s/%s", total->name, phase);
        lehr_add_logged(t, name, value_of(t, total, strcmp(phase, "eval") == 0));
    }
    t->state.logged = v->logged.at;
    t->state.logged_count = v->logged.count;
    lehr_forget_values(t);
    return lehr_fire(t, LEHR_EVENT_LOG);
}

void lehr_forget_values(lehr_trainer *t) { t->values.own.count = t->values.logged.count = 0; }
