/* Turns sharded weights into transfers. A weight is gathered a little before each run of nodes that read it, and again
 * for the backward pass. So the memory plan can free it in between, and the transfer runs beside the earlier layer.
 *   before                       after
 *   %2 = unshard %0              %2 = all_gather %0
 *   %3 = contract %x %2          %3 = all_gather %1
 *   %4 = unshard %1              %4 = contract %x %2
 *   %5 = contract %3 %4          %5 = contract %4 %3
 *   ...                          ...
 *   %8 = contract %dy %2         %8 = all_gather %0
 *                                %9 = contract %dy %8
 * It is the last pass, so that recomputed layers gather their own weights, and no dead node costs a transfer.
 *
 * An outsized weight, such as a language model's output layer, decides the step's peak of memory. So no other weight is
 * held beside it, and its gradient waits for the end of the backward pass, when the activations have left. */
#include <stdlib.h>

#include "ops/unshard.h"
#include "passes/passes.h"

enum {
    BYTES_AHEAD = 32 << 20, /* are on their way while a weight is in use; or as many as it has, if that is fewer */
    KEPT_ACROSS = 1,        /* other gathers, by a weight that is then read again */
    OUTSIZED = 4,           /* times the elements of a typical weight */
};

typedef struct {
    const lehr_node *weight;
    int first_reader;
    int start; /* the node that it is to come before */
    const lehr_node *result;
} gather;

/* What is known of a node of the old graph. */
typedef struct {
    bool is_plain;    /* it is computed element by element from sources alone */
    bool is_deferred; /* it is a weight, or a view or a pointwise op of some, and is written anew for each reader */
    bool is_result, is_piece; /* the second is gathered, and may be computed from weights if the step assigned it */
    int reader_count;
    bool is_outsized;       /* it is a term of such a weight's gradient */
    bool is_postponed;      /* it is the reshard of that gradient, or adds up the result */
    bool is_late;           /* it only makes a gradient for a reshard, and is written right before that */
    int reader;             /* the latest that has reached it, counted from 1 */
    int gathers_by_then;    /* of a weight: how many there were when it was last read */
    const lehr_node *whole; /* of a weight: its gather that is in use */
    const lehr_node *image; /* in the new graph; if it is deferred, for that reader */
} facts;

typedef struct {
    lehr_graph before;
    facts *of;
    LEHR_LIST(gather) gathers;
    int started, in_use;     /* counts of gathers */
    int gathers_by_outsized; /* how many there were after the latest of an outsized weight */
    int64_t typical_count;   /* of a weight's elements */
    int last_reshard;        /* of those that are not outsized */
} planner;

bool lehr_has_sharded_weights(const lehr_graph *g) {
    LEHR_EACH (n, g->nodes)
        if ((*n)->op == &lehr_op_unshard || (*n)->op == &lehr_op_reshard)
            return true;
    return false;
}

/* A weight that is rounded for its readers is rounded before it travels. */
static bool is_rounded_weight(const lehr_node *n) {
    return lehr_applies(n, LEHR_FN_CAST) && n->in[0]->op == &lehr_op_unshard &&
           lehr_dtype_bytes(n->type.dtype) < lehr_dtype_bytes(n->in[0]->type.dtype);
}

static bool is_weight(const lehr_node *n) { return n->op == &lehr_op_unshard || is_rounded_weight(n); }
static const lehr_node *unshard_of(const lehr_node *weight) {
    return is_rounded_weight(weight) ? weight->in[0] : weight;
}

static int64_t bytes_of(const gather *x) {
    return LEHR_ATTRIBUTES(transfer, unshard_of(x->weight))->count * (int64_t)lehr_dtype_bytes(x->weight->type.dtype);
}

/* Planning. */

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* Weights of at most this size hold a third of all elements. */
static int64_t typical_count(const lehr_graph *g) {
    int64_t *counts = LEHR_NEW(g->arena, int64_t, g->nodes.count), total = 0;
    size_t weights = 0;
    LEHR_EACH (n, g->nodes)
        if ((*n)->op == &lehr_op_unshard)
            total += counts[weights++] = LEHR_ATTRIBUTES(transfer, *n)->count;
    qsort(counts, weights, sizeof *counts, ascending);
    for (int64_t held = *counts; 3 * held < total; held += *counts)
        counts++;
    return *counts;
}

static bool is_outsized(const planner *p, const lehr_node *transfer) {
    return LEHR_ATTRIBUTES(transfer, transfer)->count > OUTSIZED * p->typical_count;
}

static bool is_still_whole(const planner *p, const facts *weight) {
    return weight->gathers_by_then > 0 && p->gathers.count - weight->gathers_by_then <= KEPT_ACROSS &&
           weight->gathers_by_then >= p->gathers_by_outsized;
}

static void classify(const planner *p, const lehr_node *n) {
    bool is_light = n->op->kind == LEHR_OP_SOURCE || n->op->kind == LEHR_OP_VIEW || n->op == &lehr_op_pointwise;
    bool reads_weight = false;
    for (int i = 0; i < n->in_count; i++) {
        const facts *x = &p->of[n->in[i]->id];
        is_light = is_light && (x->is_plain || x->is_deferred);
        reads_weight = reads_weight || x->is_deferred;
    }
    p->of[n->id].is_plain = is_light && !reads_weight;
    p->of[n->id].is_deferred = (is_light && reads_weight && !p->of[n->id].is_piece) || n->op == &lehr_op_unshard;
}

static void note_read(planner *p, const lehr_node *n, int reader) {
    facts *f = &p->of[n->id];
    if (!f->is_deferred || f->reader == reader + 1)
        return;
    f->reader = reader + 1;
    if (!is_weight(n)) {
        for (int i = 0; i < n->in_count; i++)
            note_read(p, n->in[i], reader);
        return;
    }
    if (!is_still_whole(p, f)) {
        LEHR_PUSH(p->before.arena, p->gathers, {n, reader, reader});
        if (is_outsized(p, unshard_of(n)))
            p->gathers_by_outsized = p->gathers.count;
    }
    f->gathers_by_then = p->gathers.count;
}

static void find_gathers(planner *p) {
    LEHR_EACH (output, p->before.outputs)
        p->of[(*output)->id].is_result = true;
    LEHR_EACH (assignment, p->before.assignments)
        p->of[assignment->value->id].is_result = true;
    LEHR_EACH (n, p->before.nodes)
        if ((*n)->op == &lehr_op_unshard)
            p->of[(*n)->in[0]->id].is_piece = true;
    LEHR_EACH (node, p->before.nodes) {
        const lehr_node *n = *node;
        classify(p, n);
        if (p->of[n->id].is_result)
            note_read(p, n, n->id);
        for (int i = 0; !p->of[n->id].is_deferred && i < n->in_count; i++)
            note_read(p, n->in[i], n->id);
    }
    LEHR_EACH (n, p->before.nodes)
        p->of[(*n)->id].reader = 0;
}

static bool is_view_or_cast(const lehr_node *n) { return n->op->kind == LEHR_OP_VIEW || lehr_applies(n, LEHR_FN_CAST); }

/* A layer's input gradient then comes first, so that the weight has left memory when its own gradient takes some. */
static void find_late_gradients(const planner *p) {
    for (int id = p->before.nodes.count - 1; id >= 0; id--) {
        const lehr_node *n = p->before.nodes.at[id];
        facts *f = &p->of[id];
        f->is_outsized = n->op == &lehr_op_reshard ? is_outsized(p, n) : f->is_outsized;
        const bool passes_on = is_view_or_cast(n) || (f->is_outsized && lehr_applies(n, LEHR_FN_ADD));
        f->is_late = f->is_late && f->reader_count == 1 && !f->is_result && (passes_on || n->op == &lehr_op_contract);
        for (int i = 0; i < n->in_count; i++)
            f->is_late = f->is_late && !p->of[n->in[i]->id].is_deferred;
        for (int i = 0; i < n->in_count; i++) {
            facts *x = &p->of[n->in[i]->id];
            x->reader_count++;
            x->is_late = n->op == &lehr_op_reshard || (f->is_late && passes_on);
            x->is_outsized = x->is_late && f->is_outsized;
        }
    }
}

/* They go just before the last ordinary gradient, so that there is some work to run beside their transfer. */
static void postpone_outsized_gradients(planner *p) {
    LEHR_EACH (n, p->before.nodes)
        if ((*n)->op == &lehr_op_reshard && !is_outsized(p, *n))
            p->last_reshard = (*n)->id;
    for (int id = 0; id < p->last_reshard; id++) {
        const lehr_node *n = p->before.nodes.at[id];
        if (p->of[id].is_result)
            continue;
        if (n->op == &lehr_op_reshard)
            p->of[id].is_postponed = is_outsized(p, n) && p->of[n->in[0]->id].is_late;
        else if (is_view_or_cast(n) || n->op == &lehr_op_reduce)
            p->of[id].is_postponed = p->of[n->in[0]->id].is_postponed;
    }
}

static void start_ahead(const planner *p) {
    LEHR_EACH (used, p->gathers) {
        int64_t ahead = 0;
        const int64_t wanted = is_outsized(p, unshard_of(used->weight)) ? 0 : lehr_min(bytes_of(used), BYTES_AHEAD);
        for (gather *next = used + 1; next < p->gathers.at + p->gathers.count && ahead < wanted; next++) {
            next->start = (int)lehr_min(next->start, used->first_reader);
            ahead += bytes_of(next);
        }
    }
}

/* Rewriting. */

static const lehr_node *image_for(lehr_graph *g, const planner *p, const lehr_node *old, int reader);

static const lehr_node *copy_for(lehr_graph *g, const planner *p, const lehr_node *old, int reader) {
    lehr_node copy = *old;
    copy.in = LEHR_NEW(g->arena, const lehr_node *, old->in_count);
    for (int i = 0; i < old->in_count; i++)
        copy.in[i] = image_for(g, p, old->in[i], reader);
    copy.op = old->op == &lehr_op_reshard ? &lehr_op_all_to_all : old->op;
    g->place = old->place;
    return lehr_node_of(g, lehr_emit_copy(g, &copy));
}

/* A plain node is copied ahead of its turn if a gather needs it. */
static const lehr_node *image_for(lehr_graph *g, const planner *p, const lehr_node *old, int reader) {
    facts *f = &p->of[old->id];
    if (is_weight(old))
        return f->whole;
    if (f->is_deferred ? f->reader != reader + 1 : !f->image)
        f->image = copy_for(g, p, old, reader);
    f->reader = reader + 1;
    return f->image;
}

static void emit_gather(lehr_graph *g, const planner *p, gather *x, int reader) {
    const lehr_node *unshard = unshard_of(x->weight);
    const lehr_dtype dtype = x->weight->type.dtype;
    const lehr_value copies = image_for(g, p, unshard->in[0], reader)->out;
    g->place = unshard->place;
    g->place.backward = p->before.nodes.at[x->first_reader]->place.backward;
    const lehr_value piece = lehr_cast(g, lehr_emit_slice(g, copies, 0, lehr_fixed(0), lehr_fixed(1)), dtype);
    const lehr_value flat =
        lehr_emit_transfer(g, &lehr_op_all_gather, dtype, LEHR_OPERANDS(piece), unshard->attributes);
    x->result = lehr_node_of(g, lehr_emit_reshape(g, flat, &x->weight->type));
}

/* A piece that the step has assigned is gathered only once it has been computed. */
static bool may_start(const planner *p, const gather *x, int reader) {
    const lehr_node *copies = unshard_of(x->weight)->in[0];
    return x->start <= reader && (p->of[copies->id].is_plain || copies->id < reader);
}

static lehr_value rewrite(lehr_graph *g, const lehr_node *n, void *state) {
    planner *p = state;
    const facts *f = &p->of[n->id];
    if ((f->is_deferred && !f->is_result) || f->is_late || f->is_postponed)
        return LEHR_NO_VALUE; /* and nothing will read it */
    for (; p->started < p->gathers.count && may_start(p, &p->gathers.at[p->started], n->id); p->started++)
        emit_gather(g, p, &p->gathers.at[p->started], n->id);
    for (; p->in_use < p->started && p->gathers.at[p->in_use].first_reader <= n->id; p->in_use++)
        p->of[p->gathers.at[p->in_use].weight->id].whole = p->gathers.at[p->in_use].result;
    for (int id = 0; n->id == p->last_reshard && id < n->id; id++)
        if (p->of[id].is_postponed && p->before.nodes.at[id]->op == &lehr_op_reshard)
            image_for(g, p, p->before.nodes.at[id], n->id);
    return image_for(g, p, p->before.nodes.at[n->id], n->id)->out;
}

void lehr_gather_weights(lehr_graph *g) {
    *g = lehr_graph_copy(g, g->arena); /* without dead nodes, which would count as readers */
    planner p = {*g, LEHR_NEW(g->arena, facts, g->nodes.count), .typical_count = typical_count(g)};
    find_gathers(&p);
    find_late_gradients(&p);
    postpone_outsized_gradients(&p);
    start_ahead(&p);
    lehr_rewrite(g, rewrite, &p, LEHR_KEEP_EQUAL_NODES);
}
