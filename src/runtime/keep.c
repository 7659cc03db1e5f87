/* Recording a step that is to be kept, and compiling its stages. */
#include <inttypes.h>
#include <stdlib.h>

#include "ops/checks.h"
#include "passes/passes.h"
#include "runtime/context.h"
#include "runtime/step.h"
#include "runtime/symbols.h"
#include "schedule/stages.h"

lehr_size lehr_step_size(lehr_graph *g, const char *name, int64_t example) {
    if (!lehr_is_size_name(name))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_size",
                    "it needs a name that starts with a letter and holds no dot, such as \"B\"");
    else if (example < 0)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_size", "%s is %" PRId64 "; use 0 or more", name, example);
    if (lehr_stopped(g))
        return lehr_fixed(0);
    const lehr_size size = lehr_bind_named(g, name, example);
    LEHR_PUSH(g->arena, g->context->recording.sizes, size);
    return size;
}

lehr_tensor *lehr_placeholder_tensor(lehr_graph *g, lehr_dtype dtype) {
    const lehr_tensor model = {.context = g->context, .dtype = dtype, .is_state = true, .is_borrowed = true};
    return lehr_arena_copy(g->arena, &model, sizeof model);
}

lehr_value lehr_step_argument(lehr_graph *g, lehr_dtype dtype, lehr_shape shape) {
    lehr_type type = {.dtype = dtype};
    if (!lehr_check_dtype(g, "step_argument", dtype) || !lehr_check_shape(g, "step_argument", shape, &type))
        return LEHR_NO_VALUE;
    lehr_tensor *tensor = lehr_placeholder_tensor(g, dtype);
    const lehr_value x = lehr_add_input(g, (lehr_recorded_input){.tensor = tensor}, &type);
    const lehr_node *n = lehr_node_of(g, x);
    if (n)
        LEHR_PUSH(g->arena, g->context->recording.arguments, {.tensor = tensor, .node = n});
    return x;
}

void lehr_step_result(lehr_graph *g, lehr_value value) {
    const lehr_node *n = lehr_node_of(g, value);
    lehr_tensor *tensor = n ? lehr_placeholder_tensor(g, n->type.dtype) : NULL;
    if (!tensor)
        return;
    lehr_output(g, tensor, value);
    LEHR_PUSH(g->arena, g->context->recording.results, {.tensor = tensor, .node = n});
}

void lehr_step_pause(lehr_graph *g) {
    if (!lehr_stopped(g))
        LEHR_PUSH(g->arena, g->context->recording.pauses, {g->outputs.count, g->requirements.count});
}

void lehr_step_release(lehr_graph *g, int argument) {
    if (lehr_stopped(g))
        return;
    lehr_recording *r = &g->context->recording;
    if (argument < 0 || argument >= r->arguments.count)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_release", "there is no argument %d; the step has %d so far", argument,
                    r->arguments.count);
    else if (!r->arguments.at[argument].released_at)
        r->arguments.at[argument].released_at = r->pauses.count + 1;
}

static const bool *slots_read_by(const lehr_graph *g, int slot_count) {
    bool *reads = LEHR_NEW(g->arena, bool, slot_count);
    const bool *live = lehr_live_nodes(g, g->arena);
    LEHR_EACH (n, g->nodes)
        if (live[(*n)->id] && (*n)->op == &lehr_op_input)
            reads[LEHR_ATTRIBUTES(input, *n)->slot] = true;
    return reads;
}

/* Stages */

/* How much had been recorded when the stage began. */
static lehr_pause start_of(const lehr_recording *r, int stage) {
    return stage == 0                 ? (lehr_pause){0}
           : stage <= r->pauses.count ? r->pauses.at[stage - 1]
                                      : (lehr_pause){r->outputs.count, r->graph.requirements.count};
}

static const int *stages_of_outputs(const lehr_recording *r) {
    int *stage_of = LEHR_NEW(r->graph.arena, int, r->graph.outputs.count);
    for (int stage = 0; stage <= r->pauses.count; stage++) {
        const lehr_pause start = start_of(r, stage), end = start_of(r, stage + 1);
        for (int i = start.outputs; i < end.outputs; i++)
            stage_of[i] = stage;
        for (int i = 2 * start.requirements; i < 2 * end.requirements; i++)
            stage_of[r->outputs.count + i] = stage;
    }
    return stage_of;
}

/* Random keys are released at the first pause, so that later stages get them from the run's memory. */
static const int *releases_by_slot(const lehr_recording *r) {
    int *released_at = LEHR_NEW(r->graph.arena, int, r->inputs.count);
    LEHR_EACH (key, r->graph.key_inputs)
        for (int word = 0; word < LEHR_LENGTH(key->word); word++)
            released_at[LEHR_ATTRIBUTES(input, key->word[word])->slot] = 1;
    LEHR_EACH (argument, r->arguments)
        released_at[LEHR_ATTRIBUTES(input, argument->node)->slot] = argument->released_at;
    return released_at;
}

static lehr_bound_graph bind_stage(const lehr_step *step, const lehr_stages *cut, int stage) {
    const lehr_recording *r = &step->context->recording;
    const lehr_pause start = start_of(r, stage), end = start_of(r, stage + 1);
    LEHR_LIST(lehr_tensor *) outputs = {0};
    for (int i = 0; i < cut->carried.count; i++)
        if (cut->carried.at[i].stage == stage)
            LEHR_PUSH(r->graph.arena, outputs, step->carried.at[i].tensor);
    for (int i = start.outputs; i < end.outputs; i++)
        LEHR_PUSH(r->graph.arena, outputs, r->outputs.at[i]);
    const int requirement_count = end.requirements - start.requirements;
    return (lehr_bound_graph){.graph = &cut->graphs[stage],
                              .outputs = outputs.at,
                              .output_count = outputs.count,
                              .requirements = requirement_count ? r->graph.requirements.at + start.requirements : NULL,
                              .requirement_count = requirement_count};
}

static void cut_at_pauses(void *argument) {
    lehr_step *step = argument;
    lehr_context *context = step->context;
    lehr_recording *r = &context->recording;
    lehr_graph *g = &r->graph, pinned;
    if (!lehr_pinned_graph(r, g, &pinned))
        return;
    lehr_graph whole = lehr_run_passes(&pinned, context->device->ops->target, g->arena, &context->logger, NULL);
    const lehr_stages cut =
        lehr_cut_into_stages(&whole, stages_of_outputs(r), step->stage_count, releases_by_slot(r), r->inputs.count);
    LEHR_LIST(lehr_recorded_input) inputs = {0};
    LEHR_EACH (input, r->inputs)
        LEHR_PUSH(g->arena, inputs, *input);
    LEHR_EACH (carried, cut.carried) {
        lehr_tensor *tensor = lehr_placeholder_tensor(g, carried->type.dtype);
        tensor->mirror.device = lehr_is_shared(context->device) ? context->device : NULL;
        LEHR_PUSH(g->arena, step->carried, {tensor, &carried->type});
        LEHR_PUSH(g->arena, inputs, {.tensor = tensor});
    }
    for (int stage = 0; stage < step->stage_count; stage++) {
        lehr_stage *s = &step->stages[stage];
        *s = (lehr_stage){.bound = bind_stage(step, &cut, stage),
                          .reads = slots_read_by(&cut.graphs[stage], inputs.count)};
        s->bound.inputs = inputs.at;
        s->bound.input_count = inputs.count;
    }
    r->inputs.at = inputs.at; /* so that the first stage sees the keys that a run draws */
    r->inputs.capacity = r->inputs.count;
}

static bool compile_stages(lehr_step *step) {
    lehr_context *context = step->context;
    lehr_graph *g = &context->recording.graph;
    if (step->stage_count == 1)
        return (step->stages[0].program = lehr_program_for(context, g)) != NULL;
    bool has_transfers = false;
    LEHR_EACH (n, g->nodes)
        has_transfers = has_transfers || (*n)->op->is_collective;
    if (g->assignments.count > 0 || has_transfers)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "keep: the step pauses, and %s; hand the value back as a result, and do that in another step",
                         has_transfers ? "exchanges a value between ranks" : "assigns a tensor");
    if (!lehr_pin_symbols(&context->recording) || !lehr_protect(&context->error, cut_at_pauses, step))
        return false;
    for (int stage = 0; stage < step->stage_count && !lehr_failed(context); stage++)
        step->stages[stage].program = lehr_program_for(context, step->stages[stage].bound.graph);
    return !lehr_failed(context);
}

/* Keeping */

static void list_parts(void *argument) {
    lehr_step *step = argument;
    lehr_recording *r = &step->context->recording;
    lehr_graph *g = &r->graph;
    step->stages = LEHR_NEW(g->arena, lehr_stage, step->stage_count);
    step->stages[0].reads = slots_read_by(g, r->inputs.count);
    LEHR_EACH (input, r->inputs) {
        lehr_tensor *tensor = input->tensor;
        if (tensor && lehr_has_value(tensor->recorded.input))
            LEHR_PUSH(g->arena, step->tensors, {tensor, lehr_type_of(g, tensor->recorded.input), tensor->recorded});
    }
}

static lehr_step *keep(lehr_context *context) {
    lehr_recording *r = &context->recording;
    lehr_step model = {.context = context, .next = context->kept_steps, .stage_count = r->pauses.count + 1};
    r->is_kept = true;
    if (!lehr_protect(&context->error, list_parts, &model) || !compile_stages(&model))
        return NULL;
    lehr_step *step = malloc(sizeof *step);
    if (!step) {
        lehr_error_no_memory(&context->error, sizeof *step);
        return NULL;
    }
    *step = model;
    step->recording = *r;
    *r = (lehr_recording){.arena.error = &context->error, .latest_stamp = r->latest_stamp};
    r->graph = (lehr_graph){.arena = &r->arena, .sizes = &context->sizes, .context = context};
    if (context->kept_steps)
        context->kept_steps->previous = step;
    return context->kept_steps = step;
}

lehr_status lehr_keep(lehr_graph *g, lehr_step **step) {
    if (step)
        *step = NULL;
    if (!g)
        return lehr_take_status(NULL);
    lehr_context *context = g->context;
    if (!step) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "keep: `step` is NULL; pass the address of a pointer");
    } else if (!lehr_stopped(g) && context->recording.breaks.count > 0) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "keep: the step reads a value while it is recorded, and would never read it again; choose with "
                  "lehr_where, or record each step anew");
    } else if (lehr_close_recording(g)) {
        lehr_rewind_random_keys(context);
        *step = keep(context);
    }
    g->stamp = 0;
    return lehr_take_status(context);
}

void lehr_step_destroy(lehr_step *step) {
    if (!step)
        return;
    *(step->previous ? &step->previous->next : &step->context->kept_steps) = step->next;
    if (step->next)
        step->next->previous = step->previous;
    lehr_arena_release(&step->recording.arena);
    free(step);
}

bool lehr_step_reads(const lehr_step *step, int stage, int argument) {
    return step && stage >= 0 && stage < step->stage_count && argument >= 0 &&
           argument < step->recording.arguments.count &&
           step->stages[stage].reads[LEHR_ATTRIBUTES(input, step->recording.arguments.at[argument].node)->slot];
}
