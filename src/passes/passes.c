#include "passes/passes.h"

#include "ops/transfer.h"
#include "passes/describer.h"

static bool if_fused(const lehr_graph *g) { return g->target->fuses; }
static bool if_op_by_op(const lehr_graph *g) { return !g->target->fuses; }
static bool if_saving_memory(const lehr_graph *g) { return g->target->fuses && g->recompute_level > 0; }
static bool if_fused_and_sharded(const lehr_graph *g) { return g->target->fuses && lehr_has_sharded_weights(g); }

/* The tests use the eager backend as their reference, so it runs as few passes as possible. */
static const struct {
    const char *name;
    void (*run)(lehr_graph *g);
    bool (*is_needed)(const lehr_graph *g); /* NULL if it always is */
} passes[] = {
    {"differentiate", lehr_differentiate, NULL},
    {"autocast", lehr_autocast, lehr_uses_halves},
    {"bound_magnitudes", lehr_bound_magnitudes, if_fused},
    {"decompose", lehr_decompose, if_fused},
    {"decompose_all", lehr_decompose_all, if_op_by_op},
    {"unfold_windows", lehr_unfold_windows, if_op_by_op},
    {"lower_small_contractions", lehr_lower_small_contractions, if_fused},
    {"split_reductions", lehr_split_reductions, if_fused},
    {"simplify", lehr_simplify, if_fused},
    {"recompute", lehr_recompute, if_saving_memory},
    {"recompute_pointwise", lehr_recompute_pointwise, if_fused_and_sharded},
    {"gather_weights", lehr_gather_weights, lehr_has_sharded_weights},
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

lehr_graph lehr_run_passes(const lehr_graph *recorded, const lehr_target *target, lehr_arena *arena,
                           const lehr_logger *logger, lehr_description *description) {
    lehr_graph g = lehr_graph_copy(recorded, arena);
    g.target = target;
    inspect(&g, "recording", logger, description);
    for (int i = 0; i < LEHR_LENGTH(passes); i++)
        if (!passes[i].is_needed || passes[i].is_needed(&g)) {
            const int collectives = count_collectives(&g);
            passes[i].run(&g);
            if (count_collectives(&g) < collectives) /* the ranks' transfers would no longer pair up */
                lehr_error_set(arena->error, LEHR_ERROR_INTERNAL,
                               "%s lost a transfer between ranks; this is a fault in lehr, please report it",
                               passes[i].name);
            inspect(&g, passes[i].name, logger, description);
        }
    g = lehr_graph_copy(&g, arena); /* without the nodes that the last pass left dead */
    if (recorded->transfer_order)
        *recorded->transfer_order = lehr_transfer_order(&g);
    return g;
}
