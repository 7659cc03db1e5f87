/* The programs of a context, found by the signature of the graph as recorded. */
#include <xxhash.h>

#include "runtime/budget.h"
#include "runtime/devices.h"
#include "runtime/symbols.h"

/* The cache key: everything that a backend reads, except places. Dead nodes affect nothing, not even the numbering. */
static lehr_words words_of(const lehr_graph *g, const lehr_context *context) {
    lehr_words words = {0};
    const bool *live = lehr_live_nodes(g, g->arena);
    int *number = LEHR_NEW(g->arena, int, g->nodes.count), count = 0;
    for (int id = 0; id < g->nodes.count; id++)
        if (live[id])
            number[id] = count++;
    LEHR_PUSH(g->arena, words, (int64_t)(intptr_t)context->device);
    LEHR_PUSH(g->arena, words, context->device->ops->memory ? context->tf32 : 0);
    LEHR_PUSH(g->arena, words, g->precision);
    LEHR_PUSH(g->arena, words, context->memory_budget > 0);
    LEHR_PUSH(g->arena, words, count);
    for (int id = 0; id < g->nodes.count; id++)
        if (live[id])
            lehr_node_words(g->arena, g->nodes.at[id], number, &words);
    for (int id = 0; id < g->nodes.count; id++)
        if (live[id] && g->nodes.at[id]->place.checkpoint)
            LEHR_PUSH(g->arena, words, (int64_t)g->nodes.at[id]->place.checkpoint << 32 | number[id]);
    LEHR_PUSH(g->arena, words, g->outputs.count);
    LEHR_EACH (output, g->outputs)
        LEHR_PUSH(g->arena, words, number[(*output)->id]);
    LEHR_PUSH(g->arena, words, g->assignments.count);
    LEHR_EACH (assignment, g->assignments)
        LEHR_PUSH(g->arena, words, (int64_t)number[assignment->input->id] << 32 | number[assignment->value->id]);
    LEHR_PUSH(g->arena, words, g->gate ? number[g->gate->id] : -1);
    return words;
}

/* The key is hashed to 128 bits, at which a collision is not a practical concern. */
static void **slot_for(lehr_context *context, const lehr_words *words) {
    const XXH128_hash_t signature = XXH3_128bits(words->at, (size_t)words->count * sizeof *words->at);
    return lehr_map_slot(&context->program_by_signature, &signature, sizeof signature);
}

typedef struct {
    lehr_context *context;
    const lehr_graph *recorded;
    lehr_graph pinned;
    /* Different recordings may be the same graph once their symbols are pinned, so the program is cached under both
     * keys. */
    void **recorded_slot, **pinned_slot;
} lookup;

static void look_up(void *argument) {
    lookup *l = argument;
    const lehr_recording *r = &l->context->recording;
    lehr_words words = words_of(l->recorded, l->context);
    LEHR_EACH (symbol, r->graph.symbols)
        if (symbol->is_pinned) {
            LEHR_PUSH(r->graph.arena, words, symbol->number);
            LEHR_PUSH(r->graph.arena, words, r->graph.symbol_values.at[symbol->number]);
        }
    l->recorded_slot = slot_for(l->context, &words);
    if (*l->recorded_slot || !lehr_pinned_graph(r, l->recorded, &l->pinned))
        return;
    words = words_of(&l->pinned, l->context);
    l->pinned_slot = slot_for(l->context, &words);
    *l->recorded_slot = *l->pinned_slot;
}

lehr_program *lehr_compile_on(lehr_context *context, lehr_device *device, const lehr_graph *g,
                              lehr_description *description) {
    const char *earlier_work = lehr_set_slow_work(&context->link, "compiling");
    uint64_t transfer_order = 0;
    lehr_graph watched = *g;
    watched.transfer_order = &transfer_order;
    lehr_program *program = lehr_failed(context) ? NULL : device->ops->compile(device, &watched, description);
    lehr_set_slow_work(&context->link, earlier_work);
    if (program) {
        program->device = device;
        program->transfer_order = transfer_order;
    }
    if (context->error.status != LEHR_ERROR_FILE || !device->ops->falls_back_to_eager)
        return program;
    context->error.status = LEHR_OK;
    if (lehr_first_time(context, context->error.message))
        lehr_warn(context, "%s; until then, steps run on the slower eager backend", context->error.message);
    lehr_device *eager = lehr_open_device(context, LEHR_BACKEND_EAGER, 0, NULL);
    return eager ? lehr_compile_on(context, eager, g, description) : NULL;
}

lehr_program *lehr_compile(lehr_context *context, const lehr_graph *pinned, lehr_description *description) {
    lehr_graph g = *pinned;
    g.tf32 = context->tf32;
    return context->memory_budget ? lehr_compile_within_budget(context, &g, description)
                                  : lehr_compile_on(context, context->device, &g, description);
}

static void note(void *argument) {
    const lookup *l = argument;
    lehr_note_new_graph(l->context, &l->pinned, l->recorded != &l->context->recording.graph);
}

lehr_program *lehr_program_for(lehr_context *context, const lehr_graph *g) {
    if (context->recording.program)
        return context->recording.program;
    lookup l = {.context = context, .recorded = g};
    if (!lehr_pin_symbols(&context->recording) || !lehr_protect(&context->error, look_up, &l))
        return NULL;
    if (*l.recorded_slot)
        return *l.recorded_slot;
    lehr_program *program = lehr_compile(context, &l.pinned, NULL);
    if (!program)
        return NULL;
    if (!LEHR_PUSH(&context->arena, context->programs, program)) {
        program->destroy(program);
        return NULL;
    }
    *l.recorded_slot = *l.pinned_slot = program;
    return lehr_protect(&context->error, note, &l) ? program : NULL;
}
