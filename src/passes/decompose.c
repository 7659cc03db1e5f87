/* A decomposition may use other composites, so the pass repeats until none is left. Merging equal nodes lets a
 * gradient share what the forward pass computed, such as a norm's statistics. */
#include "passes/passes.h"

static lehr_value decompose(lehr_graph *g, const lehr_node *n, void *changed) {
    if (!n->op->decompose)
        return LEHR_NO_VALUE;
    *(bool *)changed = true;
    return n->op->decompose(g, n);
}

void lehr_decompose(lehr_graph *g) {
    for (bool changed = true; changed;) {
        changed = false;
        lehr_rewrite(g, decompose, &changed, LEHR_MERGE_TWINS);
    }
}
