/* A decomposition may use other composites, so the pass repeats until none is left. Merging equal nodes lets a
 * gradient share what the forward pass computed, such as a norm's statistics. */
#include "passes/passes.h"

typedef struct {
    bool keeps_routines, changed;
} state;

static lehr_value decompose(lehr_graph *g, const lehr_node *n, void *user) {
    state *s = user;
    if (!n->op->decompose || (s->keeps_routines && n->op->kind == LEHR_OP_ROUTINE && g->target->runs_routine(n)))
        return LEHR_NO_VALUE;
    s->changed = true;
    return n->op->decompose(g, n);
}

static void decompose_until_done(lehr_graph *g, bool keeps_routines) {
    for (state s = {keeps_routines, true}; s.changed;) {
        s.changed = false;
        lehr_rewrite(g, decompose, &s, LEHR_MERGE_EQUAL_NODES);
    }
}

void lehr_decompose(lehr_graph *g) { decompose_until_done(g, true); }
void lehr_decompose_all(lehr_graph *g) { decompose_until_done(g, false); }
