/* The training and evaluation loops. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <lehr/train.h>

#include "data/loader.h"
#include "data/support.h"
#include "runtime/context.h"

#define MAX_STEPS 1e15

struct lehr_callback {
    lehr_event_handler *handler;
    void *self;
};

/* A score's way from the graph to its total over an evaluation. */
typedef struct {
    lehr_scorer *score;
    lehr_tensor *batch_sum, *batch_weight;
    double sum, weight;
} tally;

struct lehr_trainer {
    lehr_trainer_options options;
    lehr_train_state state;
    bool usable;
    lehr_loader train, eval;
    lehr_tensor *loss;
    int tally_count; /* the loss, then each metric */
    tally *tallies;
    lehr_result *results;
};

/* Events. */

lehr_callback *lehr_callback_create(lehr_context *context, lehr_event_handler *handler, void *self, size_t bytes) {
    if (!handler)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "a callback's handler is NULL; pass a function");
    if (lehr_failed(context))
        return NULL;
    const lehr_callback callback = {handler, bytes ? lehr_arena_copy(&context->arena, self, bytes) : self};
    return lehr_failed(context) ? NULL : lehr_arena_copy(&context->arena, &callback, sizeof callback);
}

static bool tell(lehr_trainer *t, int index, lehr_event event) {
    const lehr_callback *callback = t->options.callbacks[index];
    return lehr_check(t->state.context, callback->handler(callback->self, event, &t->state));
}

static bool unwinds(lehr_event event) {
    return event == LEHR_EVENT_AFTER_FORWARD || event == LEHR_EVENT_AFTER_LOSS || event == LEHR_EVENT_AFTER_BACKWARD ||
           event == LEHR_EVENT_EVAL_AFTER_FORWARD;
}

/* No callback hears an event while an error is pending. */
static bool fire(lehr_trainer *t, lehr_event event) {
    const int count = t->options.callback_count;
    bool well = !lehr_failed(t->state.context);
    for (int i = 0; well && i < count; i++)
        well = tell(t, unwinds(event) ? count - 1 - i : i, event);
    return well;
}

/* Every callback hears it, with no error pending; the first error is pending afterwards. */
static void fire_close(lehr_trainer *t) {
    lehr_context *context = t->state.context;
    for (int i = t->options.callback_count - 1; i >= 0; i--) {
        const lehr_error earlier = context->error;
        (void)lehr_take_status(context);
        tell(t, i, LEHR_EVENT_CLOSE);
        if (earlier.status != LEHR_OK)
            context->error = earlier;
    }
}

/* Puts the place before the pending error's message. Always false. */
LEHR_PRINTF(2) static bool locate_error(lehr_context *context, const char *format, ...) {
    static const char vague_place[] = "step: "; /* all that lehr_require can say */
    char place[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    const lehr_status status = lehr_take_status(context);
    const char *message = lehr_error_message(context);
    if (strncmp(message, vague_place, strlen(vague_place)) == 0)
        message += strlen(vague_place);
    return lehr_fail(context, status, "%s: %s", place, message);
}

/* What training and evaluation share. */

static bool load(lehr_trainer *t, lehr_loader *loader, int64_t epoch, int64_t batch) {
    if (!lehr_loader_load(loader, epoch, batch))
        return false;
    t->state.batch = loader->batch;
    t->state.batch_size = lehr_tensor_shape(loader->batch.inputs).at[0];
    return true;
}

static bool record_forward(lehr_trainer *t, bool training) {
    lehr_train_state *s = &t->state;
    const lehr_dataset *data = training ? t->options.train_data : t->options.eval_data;
    lehr_graph *g = s->graph = lehr_begin(s->context);
    s->inputs = lehr_input(g, s->batch.inputs);
    if (data->prepare)
        s->inputs = data->prepare(data->user, g, s->inputs);
    s->targets = lehr_input(g, s->batch.targets);
    if (!fire(t, training ? LEHR_EVENT_BEFORE_FORWARD : LEHR_EVENT_EVAL_BEFORE_FORWARD))
        return false;
    s->outputs = lehr_call(g, t->options.model, s->inputs);
    if (s->context->error.status == LEHR_ERROR_SHAPE)
        return locate_error(s->context, "a batch of %s from %s does not fit the model",
                            lehr_ints_text(&s->context->arena, lehr_tensor_shape(s->batch.inputs)), data->name);
    if (t->options.per_token) {
        s->outputs = lehr_flatten(g, s->outputs, 0, 1);
        s->targets = lehr_flatten(g, s->targets, 0, 1);
    }
    return fire(t, training ? LEHR_EVENT_AFTER_FORWARD : LEHR_EVENT_EVAL_AFTER_FORWARD);
}

static bool run(lehr_trainer *t, int64_t *graphs) {
    lehr_context *context = t->state.context;
    const int64_t before = lehr_graph_count(context);
    const lehr_status status = lehr_run(t->state.graph);
    *graphs += lehr_graph_count(context) - before;
    return lehr_check(context, status);
}

/* Evaluation. */

static bool has_eval_data(lehr_trainer *t) {
    return t->options.eval_data ||
           lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "the trainer has nothing to evaluate; set eval_data");
}

static bool record_evaluation(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    if (!record_forward(t, false))
        return false;
    for (const tally *each = t->tallies; each < t->tallies + t->tally_count; each++) {
        const lehr_score score = each->score(s->graph, s->outputs, s->targets);
        lehr_output(s->graph, each->batch_sum, score.sum);
        lehr_output(s->graph, each->batch_weight, score.weight);
    }
    return !lehr_failed(s->context);
}

static bool evaluate_batch(lehr_trainer *t, int64_t batch) {
    lehr_context *context = t->state.context;
    if (!load(t, &t->eval, 0, batch) || !fire(t, LEHR_EVENT_EVAL_BATCH_START) || !record_evaluation(t))
        return false;
    if (!run(t, &t->state.eval_graphs))
        return locate_error(context, "evaluating batch %" PRId64 " of %s", batch + 1, t->options.eval_data->name);
    for (int i = 0; i < t->tally_count; i++) {
        tally *each = &t->tallies[i];
        if (lehr_tensor_count(each->batch_sum) != 1 || lehr_tensor_count(each->batch_weight) != 1)
            return lehr_fail(context, LEHR_ERROR_SHAPE,
                             "the sum or the weight of %s is no scalar; sum it over the batch", t->results[i].name);
        each->sum += lehr_tensor_get(each->batch_sum, 0);
        each->weight += lehr_tensor_get(each->batch_weight, 0);
    }
    return fire(t, LEHR_EVENT_EVAL_BATCH_END);
}

static bool evaluate_batches(lehr_trainer *t) {
    for (int i = 0; i < t->tally_count; i++)
        t->tallies[i].sum = t->tallies[i].weight = 0;
    for (int64_t batch = 0; batch < lehr_loader_length(&t->eval); batch++)
        if (!evaluate_batch(t, batch))
            return false;
    for (int i = 0; i < t->tally_count; i++)
        t->results[i].value = t->tallies[i].sum / t->tallies[i].weight;
    t->state.results = t->results;
    t->state.result_count = t->tally_count;
    return true;
}

static bool evaluate(lehr_trainer *t) {
    const bool was_training = lehr_is_training(t->options.model);
    lehr_set_training(t->options.model, false);
    const bool well = fire(t, LEHR_EVENT_EVAL_START) && evaluate_batches(t) && fire(t, LEHR_EVENT_EVAL_END);
    lehr_set_training(t->options.model, was_training);
    return well;
}

/* Training. */

static bool load_step(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    s->random = (lehr_random){.seed = t->options.seed, .stream = LEHR_STREAM_OF_STEP_0 + (uint64_t)s->step};
    return load(t, &t->train, s->epoch, s->step % s->steps_per_epoch);
}

static bool record_training(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    if (!record_forward(t, true) || !fire(t, LEHR_EVENT_BEFORE_LOSS))
        return false;
    lehr_graph *g = s->graph;
    s->loss = t->options.loss(g, s->outputs, s->targets);
    if (!fire(t, LEHR_EVENT_AFTER_LOSS) || !fire(t, LEHR_EVENT_BEFORE_BACKWARD))
        return false;
    const lehr_value mean = lehr_div(g, s->loss.sum, lehr_detach(g, s->loss.weight));
    lehr_output(g, t->loss, mean);
    lehr_minimize(g, t->options.optimizer, mean);
    return fire(t, LEHR_EVENT_AFTER_BACKWARD);
}

static bool train_batch(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    if (!load_step(t) || !fire(t, LEHR_EVENT_BATCH_START) || !record_training(t))
        return false;
    if (!run(t, &s->train_graphs))
        return locate_error(s->context, "step %" PRId64, s->step + 1);
    s->train_loss = lehr_tensor_get(t->loss, 0);
    s->step++;
    return fire(t, LEHR_EVENT_BATCH_END);
}

static bool goes_on(const lehr_train_state *s) { return s->step < s->max_steps && !s->stop; }

/* Trains to the end of the epoch or of the run, whichever is sooner, and evaluates. */
static bool train_epoch(lehr_trainer *t) {
    lehr_train_state *s = &t->state;
    const int64_t end = (s->epoch + 1) * s->steps_per_epoch;
    bool well = fire(t, LEHR_EVENT_EPOCH_START);
    while (well && s->step < end && goes_on(s))
        well = train_batch(t);
    if (s->step == end) {
        s->epoch++;
        well = fire(t, LEHR_EVENT_EPOCH_END);
    }
    return well && (!t->options.eval_data || evaluate(t));
}

/* The public calls. */

static bool is_ready(const lehr_trainer *t) {
    if (!t->usable)
        lehr_fail(t->state.context, LEHR_ERROR_ARGUMENT, "lehr_trainer_create failed for this trainer; make another");
    return !lehr_failed(t->state.context);
}

lehr_status lehr_fit(lehr_trainer *t) {
    if (!t)
        return LEHR_ERROR_MEMORY;
    if (is_ready(t)) {
        t->state.stop = false;
        lehr_set_training(t->options.model, true);
        bool well = fire(t, LEHR_EVENT_FIT_START);
        while (well && goes_on(&t->state))
            well = train_epoch(t);
        fire(t, LEHR_EVENT_FIT_END);
        fire_close(t);
    }
    return lehr_take_status(t->state.context);
}

lehr_status lehr_evaluate(lehr_trainer *t) {
    if (!t)
        return LEHR_ERROR_MEMORY;
    if (is_ready(t) && has_eval_data(t))
        evaluate(t);
    return lehr_take_status(t->state.context);
}

lehr_graph *lehr_record_step(lehr_trainer *t, bool training) {
    if (!t || !is_ready(t))
        return NULL;
    const bool was_training = lehr_is_training(t->options.model);
    lehr_set_training(t->options.model, training);
    const bool well = training ? load_step(t) && record_training(t)
                               : has_eval_data(t) && load(t, &t->eval, 0, 0) && record_evaluation(t);
    lehr_set_training(t->options.model, was_training);
    return well ? t->state.graph : NULL;
}

const lehr_train_state *lehr_trainer_state(const lehr_trainer *t) { return t ? &t->state : NULL; }

/* Setting up. */

static const char *fault_of(const lehr_trainer_options *o) {
    if (!o || !o->model || !o->optimizer || !o->train_data)
        return "set model, optimizer and train_data";
    if (o->batch_size < 1)
        return "set batch_size to 1 or more";
    if (!(o->max_duration.amount >= 1) || o->max_duration.amount != floor(o->max_duration.amount))
        return "set max_duration to a whole amount of 1 or more";
    if (o->metric_count < 0 || o->callback_count < 0)
        return "no count may be negative";
    for (int i = 0; i < o->metric_count; i++)
        if (!o->metrics || !o->metrics[i].name || !o->metrics[i].score)
            return "give each metric a name and a score";
    for (int i = 0; i < o->callback_count; i++)
        if (!o->callbacks || !o->callbacks[i])
            return "no callback may be NULL";
    return NULL;
}

static bool copy_options(lehr_trainer *t, const lehr_trainer_options *options) {
    lehr_context *context = t->state.context;
    const char *fault = fault_of(options);
    if (fault) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the trainer's options are wrong: %s", fault);
        return false;
    }
    lehr_trainer_options *o = &t->options;
    *o = *options;
    o->loss = o->loss ? o->loss : lehr_score_cross_entropy;
    o->metrics = lehr_arena_copy(&context->arena, o->metrics, (size_t)o->metric_count * sizeof(lehr_metric));
    o->callbacks = lehr_arena_copy(&context->arena, o->callbacks, (size_t)o->callback_count * sizeof(lehr_callback *));
    return !lehr_failed(context);
}

static bool start_training(lehr_trainer *t) {
    const lehr_trainer_options *o = &t->options;
    lehr_train_state *s = &t->state;
    t->loss = lehr_tensor_create(s->context, LEHR_F32, LEHR_SCALAR);
    t->train = (lehr_loader){.context = s->context,
                             .data = o->train_data,
                             .batch_size = o->batch_size,
                             .shuffle = o->shuffle,
                             .seed = o->seed};
    if (!lehr_loader_start(&t->train))
        return false;
    s->steps_per_epoch = lehr_loader_length(&t->train);
    const double steps =
        o->max_duration.amount * (o->max_duration.unit == LEHR_EPOCHS ? (double)s->steps_per_epoch : 1);
    if (steps > MAX_STEPS)
        return lehr_fail(s->context, LEHR_ERROR_ARGUMENT, "max_duration comes to %g steps; use at most %g", steps,
                         MAX_STEPS);
    s->max_steps = (int64_t)steps;
    return true;
}

static bool start_evaluation(lehr_trainer *t) {
    const lehr_trainer_options *o = &t->options;
    lehr_context *context = t->state.context;
    t->tally_count = 1 + o->metric_count;
    t->tallies = LEHR_NEW(&context->arena, tally, t->tally_count);
    t->results = LEHR_NEW(&context->arena, lehr_result, t->tally_count);
    for (int i = 0; i < t->tally_count && !lehr_failed(context); i++) {
        const lehr_metric metric = i == 0 ? (lehr_metric){"loss", o->loss} : o->metrics[i - 1];
        t->results[i].name = lehr_arena_string(&context->arena, metric.name);
        t->tallies[i].score = metric.score;
        t->tallies[i].batch_sum = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
        t->tallies[i].batch_weight = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    }
    t->eval = (lehr_loader){.context = context, .data = o->eval_data, .batch_size = o->batch_size};
    return lehr_loader_start(&t->eval);
}

/* A trainer comes back even with an error pending, so that lehr_fit can find the context and hand the error over. */
lehr_trainer *lehr_trainer_create(lehr_context *context, const lehr_trainer_options *options) {
    lehr_trainer *t = context ? LEHR_NEW(&context->arena, lehr_trainer, 1) : NULL;
    if (!t)
        return NULL;
    t->state = (lehr_train_state){.context = context, .options = &t->options};
    t->usable = copy_options(t, options) && start_training(t) && (!t->options.eval_data || start_evaluation(t)) &&
                fire(t, LEHR_EVENT_INIT);
    return t;
}
