/* Running a kept step. The step's recording is installed in the context, with this run's sizes, memory and random keys,
 * and then runs like any other. */
#include <inttypes.h>

#include "base/integers.h"
#include "ops/checks.h"
#include "runtime/context.h"
#include "runtime/step.h"

/* What the run allocates goes to the context's arena. The step's lists are only read. */
static lehr_graph *resume(const lehr_step *step) {
    lehr_recording *r = &step->context->recording;
    lehr_graph *g = lehr_begin(step->context);
    const lehr_recording fresh = *r;
    *r = step->recording;
    r->arena = fresh.arena;
    r->latest_stamp = fresh.latest_stamp;
    g->keys = fresh.graph.keys;
    g->symbol_values = fresh.graph.symbol_values;
    g->place = (lehr_place){0};
    LEHR_EACH (input, step->tensors)
        input->tensor->recorded = input->role;
    return g;
}

/* Leaves no pointer into the step, which may be destroyed next. */
static lehr_status finish(lehr_graph *g) {
    lehr_context *context = g->context;
    lehr_recording *r = &context->recording;
    *r = (lehr_recording){.arena = r->arena, .latest_stamp = r->latest_stamp};
    r->graph = (lehr_graph){.arena = &r->arena, .sizes = &context->sizes, .context = context};
    return lehr_take_status(context);
}

/* Sizes */

static const char *size_text(lehr_graph *g, lehr_size size) { return lehr_sizes_text(g->arena, g->sizes, size); }

static void give_value(lehr_graph *g, lehr_size size, int64_t value) {
    const lehr_atom *symbol = lehr_atom_of(g->sizes, size);
    if (symbol && g->symbol_values.at[symbol->number] < 0)
        g->symbol_values.at[symbol->number] = value;
}

static void expect(lehr_graph *g, lehr_size size, int64_t least, int64_t most) {
    const int64_t value = lehr_peek_size(g, size);
    if (value < least || value > most)
        lehr_refuse(g, LEHR_ERROR_SHAPE, "step_run",
                    "%s is %" PRId64 ", and the step was recorded for %s%" PRId64 "; record it again for these sizes",
                    size_text(g, size), value,
                    least == most   ? ""
                    : value < least ? "at least "
                                    : "at most ",
                    value < least ? least : most);
}

static void bind_tensor(lehr_graph *g, const lehr_kept_input *input) {
    const lehr_tensor *tensor = input->tensor;
    bool fits = tensor->dtype == input->type->dtype && tensor->rank == input->type->rank;
    for (int axis = 0; fits && axis < tensor->rank; axis++) {
        give_value(g, input->type->size[axis], tensor->shape[axis]);
        fits = lehr_peek_size(g, input->type->size[axis]) == tensor->shape[axis];
    }
    if (!fits)
        lehr_refuse(g, LEHR_ERROR_SHAPE, "step_run",
                    "a tensor that was recorded as %s has another shape or dtype now; mark its axes as dynamic, or "
                    "record the step again",
                    lehr_type_text(g, input->type));
}

/* Recording checked only its own sizes. The graph is valid for other sizes if every check has the same outcome. */
static void repeat_checks(lehr_graph *g, const lehr_step *step) {
    LEHR_EACH (symbol, g->symbols) {
        const int64_t recorded = step->recording.graph.symbol_values.at[symbol->number];
        expect(g, symbol->size, symbol->is_pinned ? recorded : symbol->min, symbol->is_pinned ? recorded : symbol->max);
    }
    LEHR_EACH (c, g->constraints)
        expect(g, c->a, lehr_peek_size(g, c->b), lehr_peek_size(g, c->b));
    LEHR_EACH (bound, g->bounds)
        if (lehr_is_fixed(bound->size))
            expect(g, bound->least, INT64_MIN, bound->size.code);
        else
            expect(g, bound->size, lehr_peek_size(g, bound->least), INT64_MAX);
}

static bool bind_sizes(lehr_graph *g, const lehr_step *step, const int64_t *sizes) {
    const lehr_recording *r = &step->recording;
    for (int i = 0; i < r->sizes.count && !lehr_stopped(g); i++) {
        if (!sizes || sizes[i] < 0) {
            lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_run", "the size %s is missing or negative; give it 0 or more",
                        size_text(g, r->sizes.at[i]));
            return false;
        }
        give_value(g, r->sizes.at[i], sizes[i]);
        expect(g, r->sizes.at[i], sizes[i], sizes[i]);
    }
    for (int i = 0; i < step->tensors.count && !lehr_stopped(g); i++)
        bind_tensor(g, &step->tensors.at[i]);
    if (!lehr_stopped(g))
        repeat_checks(g, step);
    return !lehr_stopped(g);
}

/* Memory */

/* Points the placeholder at the caller's memory, and returns its bytes in this run. */
static int64_t lend(lehr_graph *g, lehr_tensor *placeholder, const lehr_type *type, const void *data) {
    static char nowhere; /* for an empty array, and one that this stage leaves alone */
    int64_t shape[LEHR_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = lehr_peek_size(g, type->size[axis]);
    placeholder->memory = (lehr_memory){data ? (char *)data : &nowhere, INT64_MAX};
    return lehr_tensor_reshape(placeholder, type->dtype, (lehr_ints){type->rank, shape})
               ? placeholder->count * (int64_t)lehr_dtype_bytes(type->dtype)
               : 0;
}

static void refuse_null(lehr_graph *g, const char *what, int number) {
    lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_run", "%s %d is NULL; give the address of its elements", what, number);
}

enum { NO_STAGE = -1, EVERY_STAGE = -2 };

static void lend_arguments(lehr_graph *g, const lehr_step *step, int stage, const lehr_step_call *call) {
    for (int i = 0; i < step->recording.arguments.count; i++) {
        const lehr_given_array *argument = &step->recording.arguments.at[i];
        const void *data = call->arguments ? call->arguments[i] : NULL;
        if (lend(g, argument->tensor, &argument->node->type, data) > 0 && !data &&
            (stage == EVERY_STAGE || lehr_step_reads(step, stage, i)))
            refuse_null(g, "argument", i);
    }
}

static bool writes(const lehr_step *step, int stage, const lehr_tensor *result) {
    const lehr_bound_graph *bound = &step->stages[stage].bound;
    for (int i = 0; i < bound->output_count; i++)
        if (bound->outputs[i] == result)
            return true;
    return step->stage_count == 1;
}

static void lend_results(lehr_graph *g, const lehr_step *step, int stage, const lehr_step_call *call) {
    for (int i = 0; i < step->recording.results.count; i++) {
        const lehr_given_array *result = &step->recording.results.at[i];
        void *data = call->results ? call->results[i] : NULL;
        if (lend(g, result->tensor, &result->node->type, data) > 0 && !data && writes(step, stage, result->tensor))
            refuse_null(g, "result", i);
    }
}

/* Places the carried values in the memory, and gives its bytes. It is never empty, so that it has an address. */
static int64_t lend_memory(lehr_graph *g, const lehr_step *step, char *memory) {
    int64_t used = 0;
    LEHR_EACH (carried, step->carried) {
        const int64_t bytes = lend(g, carried->tensor, carried->type, memory ? memory + used : NULL);
        if (bytes > INT64_MAX / 2 - used)
            return lehr_error_no_memory(g->arena->error, SIZE_MAX);
        used += lehr_round_up(bytes, LEHR_ALIGNMENT);
    }
    return lehr_max(used, LEHR_ALIGNMENT);
}

/* Running */

static void draw_keys(lehr_graph *g) {
    lehr_recorded_input *inputs = g->context->recording.inputs.at;
    LEHR_EACH (key, g->key_inputs) {
        const uint64_t bits = lehr_random_bits(&g->keys);
        for (int word = 0; word < LEHR_LENGTH(key->word); word++)
            inputs[LEHR_ATTRIBUTES(input, key->word[word])->slot].number = lehr_key_word(bits, word);
    }
}

static void run_stage(lehr_graph *g, const lehr_step *step, int stage, char *memory) {
    if (!memory) {
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_run",
                    "the step pauses, and the memory is NULL; give it what lehr_step_memory_bytes asks for");
        return;
    }
    if (stage == 0)
        draw_keys(g);
    else
        lehr_rewind_random_keys(g->context);
    lend_memory(g, step, memory);
    if (!lehr_stopped(g))
        lehr_run_graph(g->context, &step->stages[stage].bound);
}

lehr_status lehr_step_run(lehr_step *step, int stage, const lehr_step_call *call) {
    if (!step)
        return LEHR_ERROR_ARGUMENT;
    call = call ? call : &(const lehr_step_call){0};
    lehr_graph *g = resume(step);
    if (stage < 0 || stage >= step->stage_count)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "step_run", "there is no stage %d; use 0 to %d", stage,
                    step->stage_count - 1);
    if (!bind_sizes(g, step, call->sizes))
        return finish(g);
    lend_arguments(g, step, stage, call);
    lend_results(g, step, stage, call);
    g->context->recording.program = step->stages[stage].program;
    if (step->stage_count > 1) {
        run_stage(g, step, stage, call->memory);
        return finish(g);
    }
    draw_keys(g);
    const lehr_status status = lehr_run(g);
    finish(g);
    return status;
}

int64_t lehr_step_memory_bytes(lehr_step *step, const int64_t *sizes) {
    if (!step || step->stage_count == 1)
        return step ? 0 : -1;
    lehr_context *context = step->context;
    lehr_graph *g = resume(step);
    lehr_rewind_random_keys(context);
    const int64_t bytes = bind_sizes(g, step, sizes) ? lend_memory(g, step, NULL) : -1;
    context->error.status = finish(g); /* it stays pending */
    return lehr_failed(context) ? -1 : bytes;
}

lehr_status lehr_step_explain(lehr_step *step, const lehr_step_call *call, const lehr_explain_options *options,
                              const lehr_report **report) {
    if (!step)
        return LEHR_ERROR_ARGUMENT;
    call = call ? call : &(const lehr_step_call){0};
    lehr_graph *g = resume(step);
    if (bind_sizes(g, step, call->sizes))
        lend_arguments(g, step, options && options->profile ? EVERY_STAGE : NO_STAGE, call);
    const lehr_status status = lehr_explain(g, options, report);
    finish(g);
    return status;
}
