/* A tile pays off only if both operands are reused many times. A matrix-vector product, an outer product or a depthwise
 * convolution is memory-bound, and is faster as a loop, which can fuse with its neighbours. f64 has no tile. */
#include "passes/passes.h"
#include "passes/tile_form.h"

static lehr_value lower(lehr_graph *g, const lehr_node *n, void *unused) {
    (void)unused;
    if (n->op != &lehr_op_contract || lehr_suits_tile(g, n))
        return LEHR_NO_VALUE;
    const lehr_node *plain = lehr_node_of(g, lehr_contract_without_windows(g, n));
    if (plain->op == &lehr_op_contract)
        return lehr_contract_as_sum(g, plain);
    const lehr_value taps = lehr_contract_as_sum(g, plain->in[0]);
    return lehr_emit(g, &lehr_op_fold, LEHR_OPERANDS(taps), &n->type, plain->attributes);
}

void lehr_lower_small_contractions(lehr_graph *g) { lehr_rewrite(g, lower, NULL, LEHR_MERGE_EQUAL_NODES); }
