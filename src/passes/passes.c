#include "passes/passes.h"

#include "passes/describer.h"

enum {
    FOR_CPU = 1 << LEHR_BACKEND_CPU,
    FOR_EAGER = 1 << LEHR_BACKEND_EAGER,
    FOR_ALL = FOR_CPU | FOR_EAGER,
    FOR_THRIFT = FOR_ALL + 1,
};

/* The eager backend is the oracle of the tests, so it gets no pass that it can do without. */
static const struct {
    const char *name;
    void (*run)(lehr_graph *g);
    unsigned backends;
} passes[] = {
    {"differentiate", lehr_differentiate, FOR_ALL},
    {"decompose", lehr_decompose, FOR_CPU},
    {"decompose_all", lehr_decompose_all, FOR_EAGER},
    {"unfold_windows", lehr_unfold_windows, FOR_EAGER},
    {"untile", lehr_untile, FOR_CPU},
    {"split_reductions", lehr_split_reductions, FOR_CPU},
    {"simplify", lehr_simplify, FOR_CPU},
    {"recompute", lehr_recompute, FOR_THRIFT},
};

static void inspect(lehr_graph *g, const char *stage, const lehr_logger *logger, lehr_description *description) {
    if (lehr_logs(logger, LEHR_LOG_GRAPH))
        lehr_log_detail(logger, LEHR_LOG_GRAPH, "after %s\n%s", stage, lehr_graph_text(g, g->arena));
    if (lehr_wants_listings(description))
        lehr_keep_listing(description, stage, "ir", lehr_graph_text(g, g->arena));
    lehr_verify(g, stage);
}

static int count_collectives(const lehr_graph *g) {
    int count = 0;
    LEHR_EACH (n, g->nodes)
        count += (*n)->op->is_collective;
    return count;
}

lehr_graph lehr_run_passes(const lehr_graph *recorded, lehr_backend backend, lehr_arena *arena,
                           const lehr_logger *logger, lehr_description *description) {
    lehr_graph g = lehr_graph_copy(recorded, arena);
    const unsigned wanted = 1U << backend | (backend == LEHR_BACKEND_CPU && g.thrift ? FOR_THRIFT : 0);
    inspect(&g, "recording", logger, description);
    for (int i = 0; i < LEHR_LENGTH(passes); i++)
        if (passes[i].backends & wanted) {
            const int collectives = count_collectives(&g);
            passes[i].run(&g);
            if (count_collectives(&g) < collectives) /* the other ranks would take the next one for it */
                lehr_error_set(arena->error, LEHR_ERROR_INTERNAL,
                               "%s lost a transfer between ranks; this is a fault in lehr, please report it",
                               passes[i].name);
            inspect(&g, passes[i].name, logger, description);
        }
    return lehr_graph_copy(&g, arena); /* without the nodes that the last pass left dead */
}
