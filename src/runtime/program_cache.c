/* The programs of a context, found by the signature of the graph as recorded. */
#include <xxhash.h>

#include "cpu/backend.h"
#include "eager/backend.h"
#include "runtime/context.h"

/* Everything that a backend reads, but for places. At 128 bits, no two graphs will ever share one. */
static XXH128_hash_t signature_of(const lehr_graph *g, lehr_backend backend) {
    lehr_words words = {0};
    LEHR_PUSH(g->arena, words, backend);
    LEHR_PUSH(g->arena, words, g->nodes.count);
    LEHR_EACH (n, g->nodes)
        lehr_node_words(g->arena, *n, &words);
    LEHR_PUSH(g->arena, words, g->outputs.count);
    LEHR_EACH (output, g->outputs)
        LEHR_PUSH(g->arena, words, (*output)->id);
    LEHR_EACH (assignment, g->assignments)
        LEHR_PUSH(g->arena, words, (int64_t)assignment->input->id << 32 | assignment->value->id);
    LEHR_PUSH(g->arena, words, g->gate ? g->gate->id : -1);
    return XXH3_128bits(words.at, (size_t)words.count * sizeof *words.at);
}

lehr_program *lehr_compile(lehr_context *context, const lehr_graph *g, lehr_description *description) {
    if (context->backend == LEHR_BACKEND_CPU) {
        lehr_program *program = lehr_cpu_compile(g, context->isa, &context->logger, description);
        if (context->error.status != LEHR_ERROR_FILE)
            return program;
        if (!context->has_warned_of_fallback)
            lehr_warn(context, "%s; until then, steps run on the slower eager backend", context->error.message);
        context->has_warned_of_fallback = true;
        context->error.status = LEHR_OK;
    }
    return lehr_eager_compile(g, &context->logger, description);
}

lehr_program *lehr_program_for(lehr_context *context, const lehr_graph *g) {
    const XXH128_hash_t signature = signature_of(g, context->backend);
    void **slot = lehr_map_slot(&context->program_by_signature, &signature, sizeof signature);
    if (!slot || lehr_failed(context))
        return NULL;
    if (*slot)
        return *slot;
    lehr_log_detail(&context->logger, LEHR_LOG_RECOMPILES, "compiling graph %d, of %d nodes",
                    context->programs.count + 1, g->nodes.count);
    lehr_program *program = lehr_compile(context, g, NULL);
    if (program && !LEHR_PUSH(&context->arena, context->programs, program)) {
        program->destroy(program);
        return NULL;
    }
    return *slot = program;
}
