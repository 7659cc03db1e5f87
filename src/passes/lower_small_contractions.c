/* A tile pays only if both operands are used many times. A matrix by a vector, an outer product or a depthwise
 * convolution is bound by memory, and does better as a loop, which can fuse with its neighbours. So does f64, for which
 * there is no tile. */
#include "passes/passes.h"
#include "passes/tile_form.h"

enum { TINY = 2 };

/* The product of the sizes of the letters that `side` and `partner` have in common, or tie by a window. */
static lehr_size shared_extent(lehr_graph *g, const lehr_node *n, int side, int partner) {
    const lehr_contract_attributes *c = n->attributes;
    lehr_size extent = lehr_fixed(1);
    for (const char *letter = c->letters[side]; *letter; letter++)
        if (lehr_letter_axis(c, 3 - side - partner, *letter) < 0)
            extent = lehr_size_mul(g, extent, lehr_letter_size(n, *letter));
    return extent;
}

static bool suits_tile(lehr_graph *g, const lehr_node *n) {
    const lehr_tile_form form = lehr_tile_form_of(n);
    return n->type.dtype == LEHR_F32 && form.column && !lehr_at_most(lehr_letter_size(n, form.column), TINY) &&
           !lehr_at_most(shared_extent(g, n, LEHR_RESULT, form.a), TINY) &&
           !lehr_at_most(shared_extent(g, n, form.b, form.a), 1);
}

static lehr_value lower(lehr_graph *g, const lehr_node *n, void *unused) {
    (void)unused;
    if (n->op != &lehr_op_contract || suits_tile(g, n))
        return LEHR_NO_VALUE;
    const lehr_node *plain = lehr_node_of(g, lehr_contract_without_windows(g, n));
    if (plain->op == &lehr_op_contract)
        return lehr_contract_as_sum(g, plain);
    const lehr_value taps = lehr_contract_as_sum(g, plain->in[0]);
    return lehr_emit(g, &lehr_op_fold, LEHR_OPERANDS(taps), &n->type, plain->attributes);
}

void lehr_lower_small_contractions(lehr_graph *g) { lehr_rewrite(g, lower, NULL, LEHR_MERGE_EQUAL_NODES); }
