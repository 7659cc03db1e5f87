/* The definition of lehr_context. */
#ifndef LEHR_RUNTIME_CONTEXT_H
#define LEHR_RUNTIME_CONTEXT_H

#include <lehr/step.h>

#include "backend/device.h"
#include "runtime/recompiles.h"

/* Random streams below this number initialise tensors. Each recording takes one of the others. */
#define LEHR_FIRST_STEP_STREAM (UINT64_C(1) << 62)

typedef struct {
    void (*release)(void *resource);
    void *resource;
} lehr_deferred;

struct lehr_context {
    lehr_error error;        /* its status is the pending one */
    lehr_arena arena;        /* lasts as long as the context */
    lehr_arena report_arena; /* reset by each lehr_explain */
    lehr_logger logger;
    lehr_sizes sizes;
    lehr_recording recording;
    lehr_tensor *tensors;  /* a list of all that are alive */
    lehr_step *kept_steps; /* likewise */

    uint64_t seed, draws, steps; /* how many streams of each kind are taken */
    bool skips_draws;            /* random fills take their stream and write nothing, as the tensors will be loaded */

    lehr_dynamic dynamic;
    bool fullgraph;
    lehr_map input_histories;

    lehr_device *device; /* that new programs are compiled for */
    LEHR_LIST(lehr_device *) devices;
    lehr_tf32 tf32;
    lehr_precision precision;
    lehr_tensor *block; /* packs a step's small arguments, for one copy to the device and one back */
    /* Called, if set, between queuing a step on a device and waiting for it. Its errors are dropped. */
    struct {
        void (*call)(void *user);
        void *user;
    } while_running;

    int64_t memory_budget;
    lehr_map program_by_signature;
    LEHR_LIST(lehr_program *) programs;
    LEHR_LIST(lehr_known_graph) known_graphs;
    lehr_memory workspace;
    lehr_map warned;
    LEHR_LIST(lehr_deferred) deferred;

    lehr_link link;
    int local_rank, local_rank_count; /* among the ranks on this host; both 0 unless lehr_join_ranks has found them */
    /* Allocated in advance, so that ranks can agree on an error even when out of memory. */
    lehr_status *rank_statuses;
    char *rank_messages;
    bool has_optimizer;
    bool shards_parameters;
    int sharded_weights;
    double parameter_bytes, room_for_parameters; /* on this rank; the second is 0 for no limit */
    lehr_trace trace;
};

/* Registers `release` to be called when the context is destroyed: in reverse order, and before anything else is freed.
 * If out of memory, it is called at once, and the result is false. */
bool lehr_defer(lehr_context *context, void (*release)(void *resource), void *resource);

/* All ranks have the same seed, but each gets its own stream, and so its own dropout masks. */
static inline lehr_random lehr_keys_of_step(const lehr_context *context, uint64_t step) {
    const lehr_collectives *ranks = &context->link.table;
    return (lehr_random){.seed = context->seed,
                         .stream = LEHR_FIRST_STEP_STREAM + step * (uint64_t)ranks->rank_count + (uint64_t)ranks->rank};
}

/* True the first time that it is called with this line, for messages that must not repeat at every step. */
bool lehr_first_time(lehr_context *context, const char *line);

/* The program for the recording's graph, or for a prefix of it: from the context's cache, or compiled now. NULL on
 * failure. */
lehr_program *lehr_program_for(lehr_context *context, const lehr_graph *g);
/* A new program for a graph from lehr_pinned_graph, which the caller owns. `description` may be NULL. */
lehr_program *lehr_compile(lehr_context *context, const lehr_graph *pinned, lehr_description *description);

#endif
