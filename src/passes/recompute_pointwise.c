/* Saves memory at almost no cost in time. A pointwise result that the backward pass only multiplies, for a weight's
 * gradient, is computed again there if its operands are kept for other gradients anyway. That is so for the output of a
 * norm, of GELU or of SwiGLU: nearly a third of a transformer's activations.
 *   before                       after
 *   %2 = mul %0 %1               %2 = mul %0 %1
 *   %3 = contract %2 %w          %3 = contract %2 %w
 *   ...                          ...
 *   %7 = mul %dy %0              %7 = mul %dy %0
 *   %8 = mul %dy %1              %8 = mul %dy %1
 *   %9 = contract %dz %2         %9 = mul %0 %1     (a repeat)
 *                                %10 = contract %dz %9 */
#include "ops/ops.h"
#include "passes/passes.h"

enum { MAX_DEPTH = 8 /* of the pointwise ops that are repeated for one result */ };

/* What is known of a node of the old graph. */
typedef struct {
    bool is_kept; /* the backward pass reads it in some other way than as a factor of a contraction */
    int depth;    /* of the ops that it takes to compute it from what is kept; above MAX_DEPTH if that cannot be */
    const lehr_node *repeat;
} facts;

typedef struct {
    const lehr_node *const *nodes;
    facts *of;
} planner;

static bool takes_no_memory(const lehr_node *n) { return n->op->kind == LEHR_OP_VIEW || lehr_is_widening(n); }

static void find_kept(const planner *p, int count) {
    for (int id = count - 1; id >= 0; id--) {
        const lehr_node *n = p->nodes[id];
        const bool keeps = takes_no_memory(n) ? p->of[id].is_kept : n->place.backward && n->op != &lehr_op_contract;
        for (int i = 0; i < n->in_count; i++)
            p->of[n->in[i]->id].is_kept |= keeps;
    }
}

static int depth_of(const planner *p, const lehr_node *n) {
    if (n->op->kind == LEHR_OP_TRANSFER)
        return MAX_DEPTH + 1;
    if (n->op->kind == LEHR_OP_SOURCE || n->op == &lehr_op_broadcast)
        return 0;
    if (takes_no_memory(n))
        return p->of[n->in[0]->id].depth;
    if (n->place.backward || p->of[n->id].is_kept)
        return 0;
    int depth = n->op == &lehr_op_pointwise ? 0 : MAX_DEPTH;
    for (int i = 0; i < n->in_count; i++)
        depth = p->of[n->in[i]->id].depth > depth ? p->of[n->in[i]->id].depth : depth;
    return depth + 1;
}

static bool is_repeated(const planner *p, const lehr_node *old) {
    return p->of[old->id].depth > 0 && p->of[old->id].depth <= MAX_DEPTH;
}

/* Adds a copy of `image`, which stands for `old` in the new graph, that reads repeats where there are any. */
static const lehr_node *copy_with_repeats(lehr_graph *g, const planner *p, const lehr_node *old, lehr_node image) {
    const lehr_node **in = lehr_arena_copy(g->arena, image.in, (size_t)image.in_count * sizeof(lehr_node *));
    for (int i = 0; i < image.in_count; i++) {
        if (!is_repeated(p, old->in[i]))
            continue;
        facts *f = &p->of[old->in[i]->id];
        if (!f->repeat) {
            lehr_node operand = *in[i];
            operand.is_repeat = true;
            f->repeat = copy_with_repeats(g, p, old->in[i], operand);
        }
        in[i] = f->repeat;
    }
    image.in = in;
    g->place = image.place;
    return lehr_node_of(g, lehr_emit_copy(g, &image));
}

static lehr_value read_repeats(lehr_graph *g, const lehr_node *n, void *state) {
    const planner *p = state;
    const bool is_gradient = n->op == &lehr_op_contract && n->place.backward;
    return is_gradient ? copy_with_repeats(g, p, p->nodes[n->id], *n)->out : LEHR_NO_VALUE;
}

void lehr_recompute_pointwise(lehr_graph *g) {
    *g = lehr_graph_copy(g, g->arena); /* without dead nodes, which would count as readers */
    planner p = {g->nodes.at, LEHR_NEW(g->arena, facts, g->nodes.count)};
    find_kept(&p, g->nodes.count);
    LEHR_EACH (n, g->nodes)
        p.of[(*n)->id].depth = depth_of(&p, *n);
    lehr_rewrite(g, read_repeats, &p, LEHR_KEEP_EQUAL_NODES);
}
