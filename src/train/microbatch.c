/* Loading, recording and running one microbatch: what training and evaluation share. */
#include <stdio.h>

#include "data/support.h"
#include "runtime/context.h"
#include "train/trainer.h"

/* Offsets from a step's first random stream, which the algorithms use in training. */
#define TO_EVALUATION_STREAM ((uint64_t)1 << 61)
#define TO_DROPOUT_STREAM ((uint64_t)1 << 62)
#define DRAWS_FOR_EACH_SAMPLE ((uint64_t)1 << 32)

bool lehr_locate_error(lehr_context *context, const char *format, ...) {
    char place[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    const lehr_status status = lehr_take_status(context);
    return lehr_fail(context, status, "%s: %s", place, lehr_error_message(context));
}

bool lehr_load_microbatch(lehr_trainer *t, lehr_loader *loader, int64_t start, int64_t microbatch) {
    lehr_train_state *s = &t->state;
    const bool training = loader == &t->train;
    const char *earlier_work = lehr_set_slow_work(&s->context->link, "reading data");
    const bool is_loaded = lehr_loader_load(loader, training ? s->position.epoch : 0, start, microbatch);
    lehr_set_slow_work(&s->context->link, earlier_work);
    if (!is_loaded)
        return false;
    const lehr_places places = lehr_microbatch_places(loader, start, microbatch);
    s->batch = loader->batch;
    s->batch_size = places.count;
    /* No draw depends on the rank, so two ranks draw what two microbatches would. */
    s->random = (lehr_random){
        .seed = t->options.seed,
        .stream = LEHR_STREAM_OF_STEP_0 + (training ? 0 : TO_EVALUATION_STREAM) + (uint64_t)s->position.step,
        .position = (uint64_t)(training ? places.first - start : places.first) * DRAWS_FOR_EACH_SAMPLE};
    return true;
}

bool lehr_record_inputs(lehr_trainer *t, const lehr_loader *loader) {
    lehr_train_state *s = &t->state;
    const lehr_dataset *data = loader->data;
    lehr_graph *g = s->graph = lehr_begin(s->context);
    g->keys = (lehr_random){s->context->seed, s->random.stream + TO_DROPOUT_STREAM, s->random.position};
    t->values.outputs_in_use = 0;
    s->inputs = lehr_input(g, s->batch.inputs);
    if (data->prepare)
        s->inputs = data->prepare(data->user, g, s->inputs);
    s->targets = lehr_input(g, s->batch.targets);
    return !lehr_failed(s->context);
}

bool lehr_record_model(lehr_trainer *t, const lehr_loader *loader) {
    lehr_train_state *s = &t->state;
    s->outputs = lehr_call(s->graph, t->options.model, s->inputs);
    if (s->context->error.status == LEHR_ERROR_SHAPE)
        return lehr_locate_error(s->context, "a batch of %s from %s does not fit the model",
                                 lehr_ints_text(&s->context->arena, lehr_tensor_shape(s->batch.inputs)),
                                 loader->data->name);
    if (t->options.per_token) {
        s->outputs = lehr_flatten(s->graph, s->outputs, 0, 1);
        s->targets = lehr_flatten(s->graph, s->targets, 0, 1);
    }
    return !lehr_failed(s->context);
}

bool lehr_run_microbatch(lehr_trainer *t, int64_t *graphs) {
    lehr_context *context = t->state.context;
    const int64_t before = lehr_graph_count(context);
    const lehr_status status = lehr_run(t->state.graph);
    t->state.graph = NULL;
    *graphs += lehr_graph_count(context) - before;
    return lehr_check(context, status) && lehr_tally_scores(t);
}
