/* Trades time for memory. The forward pass is cut into segments: the user's checkpoints or, under a memory budget,
 * stretches between which little passes. Only what passes is kept, and the backward pass computes each segment again
 * when it gets there.
 *   before                         after
 *   %1 = f %0                      %1 = f %0
 *   %2 = g %1     (a cut)          %2 = g %1
 *   ...                            ...
 *   %8 = g' %7 %1                  %8 = f %0     (a repeat)
 *                                  %9 = g' %7 %8
 * Dropout's masks depend on their keys alone, so they come out the same. */
#include <math.h>

#include "base/integers.h"
#include "kernel/routine.h"
#include "ops/ops.h"
#include "passes/flops.h"
#include "passes/passes.h"

enum {
    TYPICAL_SIZE = 64,     /* stands for every symbol, since no pass knows their values */
    SUMMARY = 8,           /* a reduction of this many elements to one is too small to be worth repeating */
    SMALL_TABLE = 1 << 14, /* elements */
};

typedef struct {
    const lehr_node *const *nodes;
    int forward_count; /* the nodes before the backward pass */
    /* By forward node: */
    double *elements;
    bool *follows_kernel;
    int *last_reader; /* in the forward pass */
    int *end_of;      /* the segment that it is repeated with; 0 if it is kept */
    const lehr_node **image, **repeat;
} planner;

static bool takes_memory(const lehr_node *n) { return n->op->kind == LEHR_OP_KERNEL || n->op->kind == LEHR_OP_ROUTINE; }

static bool is_checkpointed(const lehr_node *n) { return n->place.checkpoint && !n->place.backward; }

static bool reads_repeats(const planner *p, const lehr_node *n) {
    return n->place.backward && n->id >= p->forward_count;
}

static void measure(planner *p, const lehr_graph *g) {
    int64_t *symbols = LEHR_NEW(g->arena, int64_t, g->sizes->symbol_count);
    for (int i = 0; i < g->sizes->symbol_count; i++)
        symbols[i] = TYPICAL_SIZE;
    for (int id = 0; id < p->forward_count; id++) {
        const lehr_node *n = p->nodes[id];
        p->elements[id] = n->op->kind == LEHR_OP_SOURCE ? 0 : lehr_elements_of(g, n, symbols);
        if (n->op->kind == LEHR_OP_VIEW)
            p->elements[id] = fmin(p->elements[id], p->elements[n->in[0]->id]);
        p->follows_kernel[id] = takes_memory(n);
        for (int i = 0; i < n->in_count; i++) {
            p->last_reader[n->in[i]->id] = id;
            p->follows_kernel[id] |= p->follows_kernel[n->in[i]->id];
        }
    }
}

/* A table such as RoPE's angles is shared by all layers. The last layer's gradient would ask for it, and so have the
 * first segment computed at the start of the backward pass. */
static bool may_repeat(const planner *p, const lehr_node *n) {
    if (!p->follows_kernel[n->id] && p->elements[n->id] <= SMALL_TABLE)
        return false;
    if (n->op == &lehr_op_reduce)
        return p->elements[n->id] * SUMMARY > p->elements[n->in[0]->id];
    return n->op->kind != LEHR_OP_SOURCE && !n->op->is_collective && !(n->op->routine && n->op->routine->on_host);
}

static void repeat_segment(const planner *p, int first, int end) {
    for (int id = first; id < end; id++)
        if (p->last_reader[id] < end && may_repeat(p, p->nodes[id]))
            p->end_of[id] = end;
}

/* With n like activations, about sqrt(n) segments take least. The last is never repeated, since it is needed at once.
 */
static void choose_segments(const planner *p, lehr_arena *arena, double share) {
    /* Both by the position before a node: what has been computed so far, and what is still to be read. */
    double *made = LEHR_NEW(arena, double, p->forward_count + 1),
           *crossing = LEHR_NEW(arena, double, p->forward_count + 1);
    double squares = 0;
    for (int id = 0; id < p->forward_count; id++) {
        const double own = takes_memory(p->nodes[id]) ? p->elements[id] : 0;
        made[id + 1] = made[id] + own;
        squares += own * own;
        if (p->last_reader[id] > id) {
            crossing[id + 1] += p->elements[id];
            crossing[p->last_reader[id] + 1] -= p->elements[id];
        }
    }
    for (int id = 0; id < p->forward_count; id++)
        crossing[id + 1] += crossing[id];
    const double total = made[p->forward_count];
    const int segments = total > 0 ? (int)lehr_max(2, lround(total / sqrt(squares))) : 0;
    for (int cut = 1, first = 0; cut <= ceil(share * (segments - 1)); cut++) {
        int best = first;
        for (int at = first + 1; at < p->forward_count && made[at] <= total * (cut + 0.5) / segments; at++)
            if (best == first || made[best] < total * (cut - 0.5) / segments || crossing[at] <= crossing[best])
                best = at;
        repeat_segment(p, first, best);
        first = best;
    }
}

/* A node that the forward pass reads from outside its checkpoint is kept. */
static void follow_checkpoints(const planner *p, const lehr_graph *g) {
    for (int id = p->forward_count - 1, checkpoint = 0, end = 0; id >= 0; id--) {
        const lehr_node *n = p->nodes[id];
        if (n->place.checkpoint && n->place.checkpoint != checkpoint) {
            checkpoint = n->place.checkpoint;
            end = id + 1;
        }
        if (n->place.checkpoint && may_repeat(p, n))
            p->end_of[id] = end;
    }
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        for (int i = 0; !reads_repeats(p, n) && i < n->in_count; i++)
            if (n->in[i]->id < p->forward_count && n->in[i]->place.checkpoint != n->place.checkpoint)
                p->end_of[n->in[i]->id] = 0;
    }
}

static const lehr_node *add_copy(lehr_graph *g, const planner *p, const lehr_node *old, lehr_node copy, bool repeats) {
    const lehr_node **in = lehr_arena_copy(g->arena, copy.in, (size_t)copy.in_count * sizeof(lehr_node *));
    for (int i = 0; repeats && i < copy.in_count; i++)
        if (old->in[i]->id < p->forward_count && p->repeat[old->in[i]->id])
            in[i] = p->repeat[old->in[i]->id];
    copy.in = in;
    g->place = copy.place;
    return lehr_node_of(g, lehr_emit_copy(g, &copy));
}

static void add_segment(lehr_graph *g, const planner *p, int end) {
    for (int id = 0; id < end; id++)
        if (p->end_of[id] == end && p->image[id]) {
            lehr_node copy = *p->image[id];
            copy.is_repeat = true;
            p->repeat[id] = add_copy(g, p, p->nodes[id], copy, true);
        }
}

static lehr_value read_repeats(lehr_graph *g, const lehr_node *n, void *state) {
    const planner *p = state;
    const lehr_node *old = p->nodes[n->id];
    for (int i = 0; reads_repeats(p, old) && i < n->in_count; i++) {
        const int id = old->in[i]->id;
        if (id < p->forward_count && p->end_of[id] && !p->repeat[id])
            add_segment(g, p, p->end_of[id]);
    }
    const lehr_node *copy = add_copy(g, p, old, *n, reads_repeats(p, old));
    if (old->id < p->forward_count)
        p->image[old->id] = copy;
    return copy->out;
}

/* Zero if there is no checkpoint. */
static int end_of_checkpoints(const lehr_graph *g) {
    int end = g->nodes.count;
    while (end > 0 && !is_checkpointed(g->nodes.at[end - 1]))
        end--;
    return end;
}

void lehr_recompute(lehr_graph *g) {
    *g = lehr_graph_copy(g, g->arena); /* without dead nodes, which would count as readers */
    planner p = {.nodes = g->nodes.at, .forward_count = end_of_checkpoints(g)};
    const bool has_checkpoints = p.forward_count > 0;
    while (p.forward_count < g->nodes.count && !p.nodes[p.forward_count]->place.backward)
        p.forward_count++;
    p.elements = LEHR_NEW(g->arena, double, p.forward_count);
    p.follows_kernel = LEHR_NEW(g->arena, bool, p.forward_count);
    p.last_reader = LEHR_NEW(g->arena, int, p.forward_count);
    p.end_of = LEHR_NEW(g->arena, int, p.forward_count);
    p.image = LEHR_NEW(g->arena, const lehr_node *, p.forward_count);
    p.repeat = LEHR_NEW(g->arena, const lehr_node *, p.forward_count);
    measure(&p, g);
    if (has_checkpoints)
        follow_checkpoints(&p, g);
    else
        choose_segments(&p, g->arena, (double)g->recompute_level / LEHR_MAX_RECOMPUTE_LEVEL);
    lehr_rewrite(g, read_repeats, &p, LEHR_KEEP_EQUAL_NODES);
}
