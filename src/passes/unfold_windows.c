/* A convolution becomes a matmul of its unfolded input, or the fold of a matmul. */
#include "ops/ops.h"
#include "passes/passes.h"

static lehr_value unfold(lehr_graph *g, const lehr_node *n, void *unused) {
    (void)unused;
    return n->op == &lehr_op_contract ? lehr_contract_without_windows(g, n) : LEHR_NO_VALUE;
}

void lehr_unfold_windows(lehr_graph *g) { lehr_rewrite(g, unfold, NULL, LEHR_MERGE_EQUAL_NODES); }
