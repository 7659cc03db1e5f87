/* Chooses the nodes that are computed once and stored. Every other node is inlined into each of its readers.
 *
 * Storing is free if all readers end up in the kernel that stores, since the buffer is then dropped. */
#include "base/integers.h"
#include "ops/transfer.h"
#include "schedule/fuse.h"

enum {
    WORTH_REPEATING = 24, /* an exp and a few additions: cheaper than a store and a load */
    LARGEST_EXPRESSION = 256,
    COST_OF_INDEXING = 4,
    DEEPEST_VIEWS = 40,    /* lowering recurses through them */
    DEPTH_OF_A_MERGE = 16, /* each multiplies the length and the coefficients of an index */
};

typedef struct {
    int readers;             /* through any views */
    bool wanted;             /* by a reader for which inlining it would be wasteful */
    bool is_invoked_on;      /* by a routine, which reads it from memory */
    bool multiplied;         /* by a contraction, which also reads it from memory */
    int cost;                /* of one element, from stored values */
    int depth;               /* of the longest chain of views above a stored value */
    const lehr_node *source; /* the stored value of its own size that it reads */
    bool has_more_sources;
} facts;

static bool reads_again(lehr_graph *g, const lehr_node *n, int operand) {
    return n->op->wants_stored && n->op->wants_stored(g, n, operand);
}

/* Whether the very same element is read by an earlier operand. */
static bool repeats_operand(const lehr_node *n, int operand) {
    for (int i = 0; n->op == &lehr_op_pointwise && i < operand; i++)
        if (n->in[i] == n->in[operand])
            return true;
    return false;
}

static void count_readers(lehr_graph *g, const lehr_node_plan *plans, facts *all) {
    LEHR_EACH (output, g->outputs)
        all[(*output)->id].readers++;
    for (int id = g->nodes.count - 1; id >= 0; id--) {
        const lehr_node *n = g->nodes.at[id];
        const bool is_transparent = (n->op->kind == LEHR_OP_VIEW || lehr_is_widening(n)) && !plans[id].is_stored;
        for (int i = 0; i < n->in_count; i++) {
            facts *x = &all[n->in[i]->id];
            x->readers += repeats_operand(n, i) ? 0 : is_transparent ? all[id].readers : 1;
            x->wanted = x->wanted || reads_again(g, n, i) || (is_transparent && all[id].wanted);
            x->is_invoked_on =
                x->is_invoked_on || n->op->kind == LEHR_OP_ROUTINE || (is_transparent && all[id].is_invoked_on);
            x->multiplied = x->multiplied || n->op == &lehr_op_contract || (is_transparent && all[id].multiplied);
        }
    }
}

static int own_cost(const lehr_node *n) {
    if (n->op == &lehr_op_pointwise)
        return lehr_functions[LEHR_ATTRIBUTES(pointwise, n)->function].cost;
    return n->op->kind == LEHR_OP_ELEMENT ? COST_OF_INDEXING * n->in_count : 0;
}

static void add_up(const lehr_node *n, facts *all) {
    facts *f = &all[n->id];
    f->cost = own_cost(n);
    for (int i = 0; n->op != &lehr_op_broadcast && i < n->in_count; i++) {
        const facts *x = &all[n->in[i]->id];
        f->cost += repeats_operand(n, i) ? 0 : x->cost;
        f->has_more_sources =
            f->has_more_sources || x->has_more_sources || (f->source && x->source && f->source != x->source);
        f->source = f->source ? f->source : x->source;
    }
}

static int depth_of(lehr_graph *g, const lehr_node *n, const facts *all) {
    int depth = 0;
    for (int i = 0; i < n->in_count; i++)
        depth = (int)lehr_max(depth, all[n->in[i]->id].depth);
    const bool merges_axes = n->op == &lehr_op_reshape && reads_again(g, n, 0);
    return depth + (merges_axes ? DEPTH_OF_A_MERGE : n->op->kind == LEHR_OP_VIEW);
}

static bool is_narrowing(const lehr_node *n) { return lehr_applies(n, LEHR_FN_CAST) && lehr_is_half(n->type.dtype); }

/* Whether a contraction can do this cast as it loads: any widening, or the rounding of an input. */
static bool is_converted_on_reading(const lehr_graph *g, const lehr_node *n) {
    if (!g->target->converts_operands || !is_narrowing(n))
        return g->target->converts_operands && lehr_is_widening(n);
    do
        n = n->in[0];
    while (n->op->kind == LEHR_OP_VIEW || lehr_is_widening(n));
    return n->op == &lehr_op_input;
}

/* If an embedding's rows were recomputed in the backward pass, its whole gathered table would stay in memory. */
static bool reads_gathered_weight(const lehr_node *n) {
    for (int i = 0; i < n->in_count; i++) {
        const lehr_node *x = n->in[i];
        while (x->op->kind == LEHR_OP_VIEW || lehr_is_widening(x))
            x = x->in[0];
        if (lehr_gathers_weight(x))
            return true;
    }
    return false;
}

static bool is_worth_storing(lehr_graph *g, const lehr_node *n, const facts *f) {
    if (f->depth > DEEPEST_VIEWS)
        return true;
    if (n->op->kind != LEHR_OP_ELEMENT)
        return n->op->kind == LEHR_OP_KERNEL || n->op->kind == LEHR_OP_ROUTINE || n->op->kind == LEHR_OP_TRANSFER ||
               n->op == &lehr_op_input;
    if (f->is_invoked_on || (f->multiplied && !is_converted_on_reading(g, n)))
        return true;
    if (lehr_is_widening(n))
        return false;
    if (f->wanted || reads_gathered_weight(n))
        return true;
    if (is_narrowing(n) && f->source && f->source->op->kind == LEHR_OP_KERNEL)
        return true; /* in place of the kernel's f32 result */
    const bool is_expensive = f->has_more_sources || f->cost > WORTH_REPEATING;
    return (f->readers > 1 && is_expensive) || f->cost > LARGEST_EXPRESSION ||
           (n->op == &lehr_op_fold && lehr_windows_overlap(g, n));
}

void lehr_choose_stored(lehr_graph *g, lehr_node_plan *plans) {
    /* An assignment then reads only its own old value, so no assignment can see another's result. */
    LEHR_EACH (assignment, g->assignments)
        plans[assignment->value->id].is_stored = true;
    if (g->gate)
        plans[g->gate->id].is_stored = true;
    facts *all = LEHR_NEW(g->arena, facts, g->nodes.count);
    count_readers(g, plans, all);
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        add_up(n, all);
        all[n->id].depth = depth_of(g, n, all);
        plans[n->id].is_stored = plans[n->id].is_stored || is_worth_storing(g, n, &all[n->id]);
        if (plans[n->id].is_stored)
            all[n->id] = (facts){.source = lehr_long_axes(&n->type) ? n : NULL};
    }
}
