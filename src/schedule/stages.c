/* Layout and storage are planned for the whole graph, which is then cut. A stored value is computed by the first stage
 * that needs it, and is carried to later ones in its own layout. Every other value is recomputed by each stage that
 * reads it. An input that the caller releases cannot be read again, so the part that later stages use is carried
 * too. */
#include "schedule/stages.h"

#include <limits.h>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "schedule/fuse.h"

enum { NOT_CARRIED = -1, NEVER = INT_MAX };

typedef struct {
    lehr_graph *g;
    const int *stage_of_output;
    int first_free_slot;
    lehr_stages stages;
    /* By node: */
    lehr_node_plan *plans;
    int *first_stage;
    int *released_at; /* of the input that the node is, or selects from; 0 if there is none */
    int *carried_as;
    /* The stage whose graph is being made. */
    int stage;
} cutter;

static void lower_to(int *stage, int earlier) { *stage = earlier < *stage ? earlier : *stage; }

static int *first_stage_of_invocation(lehr_map *invocations, const lehr_node *n) {
    lehr_words key = {0};
    LEHR_PUSH(invocations->arena, key, (int64_t)(intptr_t)n->op);
    for (int i = 0; i < n->in_count; i++)
        LEHR_PUSH(invocations->arena, key, n->in[i]->id);
    void **slot = lehr_map_slot(invocations, key.at, (size_t)key.count * sizeof *key.at);
    if (!*slot)
        *slot = lehr_arena_copy(invocations->arena, &(int){NEVER}, sizeof(int));
    return *slot;
}

/* One invocation computes all of its results, so all belong to the first stage that needs any. */
static void keep_results_together(cutter *c) {
    lehr_map invocations = {.arena = c->g->arena};
    LEHR_EACH (n, c->g->nodes)
        if ((*n)->op->results > 1)
            lower_to(first_stage_of_invocation(&invocations, *n), c->first_stage[(*n)->id]);
    LEHR_EACH (n, c->g->nodes)
        if ((*n)->op->results > 1)
            c->first_stage[(*n)->id] = *first_stage_of_invocation(&invocations, *n);
}

static void find_first_stages(cutter *c) {
    const lehr_graph *g = c->g;
    for (int id = 0; id < g->nodes.count; id++)
        c->first_stage[id] = NEVER;
    for (int i = 0; i < g->outputs.count; i++)
        lower_to(&c->first_stage[g->outputs.at[i]->id], c->stage_of_output[i]);
    for (int id = g->nodes.count - 1; id >= 0; id--)
        for (int i = 0; i < g->nodes.at[id]->in_count; i++)
            lower_to(&c->first_stage[g->nodes.at[id]->in[i]->id], c->first_stage[id]);
    keep_results_together(c);
}

/* A view that repeats no element. */
static bool selects(const lehr_node *n) {
    return n->op->kind == LEHR_OP_VIEW && n->op != &lehr_op_broadcast && n->op != &lehr_op_unfold;
}

/* A released input and the views that select from it are needed no later than the last stage that may read it. */
static void find_releases(cutter *c, const int *released_at) {
    LEHR_EACH (node, c->g->nodes) {
        const lehr_node *n = *node;
        if (n->op == &lehr_op_input)
            c->released_at[n->id] = released_at[LEHR_ATTRIBUTES(input, n)->slot];
        else if (selects(n))
            c->released_at[n->id] = c->released_at[n->in[0]->id];
        if (c->released_at[n->id])
            lower_to(&c->first_stage[n->id], c->released_at[n->id] - 1);
    }
}

/* Whether the node is the input, a slice of it or some of its rows, and the stage may not read that input. */
static bool is_part_of_released(const cutter *c, const lehr_node *n, int stage) {
    const lehr_node *part = n->op == &lehr_op_gather ? n->in[0] : n;
    const int released_at = c->released_at[part->id];
    return (n->op == &lehr_op_input || n->op == &lehr_op_slice || n->op == &lehr_op_gather) && released_at &&
           c->first_stage[n->id] < released_at && released_at <= stage;
}

static bool comes_from_earlier(const cutter *c, const lehr_node *n, int stage) {
    return is_part_of_released(c, n, stage) ||
           (c->plans[n->id].is_stored && n->op != &lehr_op_input && c->first_stage[n->id] < stage);
}

static void carry(cutter *c, const lehr_node *n) {
    lehr_carried carried = {n->type, c->first_stage[n->id]};
    for (int axis = 0; axis < n->type.rank; axis++)
        carried.type.size[axis] = n->type.size[c->plans[n->id].layout.axis[axis]];
    c->carried_as[n->id] = c->stages.carried.count;
    LEHR_PUSH(c->g->arena, c->stages.carried, carried);
}

/* Numbers the carried values in the order of their nodes. */
static void find_carried(cutter *c, int stage_count) {
    const lehr_graph *g = c->g;
    int *last_stage = LEHR_NEW(g->arena, int, g->nodes.count);
    bool *is_carried = LEHR_NEW(g->arena, bool, g->nodes.count);
    for (int stage = 1; stage < stage_count; stage++) {
        for (int i = 0; i < g->outputs.count; i++)
            if (c->stage_of_output[i] == stage)
                last_stage[g->outputs.at[i]->id] = stage;
        for (int id = g->nodes.count - 1; id >= 0; id--) {
            const lehr_node *n = g->nodes.at[id];
            if (last_stage[id] != stage)
                continue;
            is_carried[id] = is_carried[id] || comes_from_earlier(c, n, stage);
            for (int i = 0; !comes_from_earlier(c, n, stage) && i < n->in_count; i++)
                last_stage[n->in[i]->id] = stage;
        }
    }
    LEHR_EACH (n, g->nodes) {
        c->carried_as[(*n)->id] = NOT_CARRIED;
        if (is_carried[(*n)->id])
            carry(c, *n);
    }
}

/* A rewrite's copy of a node still has the original's id. */
static lehr_value read_if_carried(lehr_graph *g, const lehr_node *n, void *state) {
    const cutter *c = state;
    if (n->id >= c->g->nodes.count || c->carried_as[n->id] == NOT_CARRIED || c->first_stage[n->id] >= c->stage)
        return LEHR_NO_VALUE;
    const int number = c->carried_as[n->id];
    const lehr_input_attributes slot = {c->first_free_slot + number};
    const lehr_value x = lehr_emit(g, &lehr_op_input, LEHR_NO_OPERANDS, &c->stages.carried.at[number].type, &slot);
    lehr_layout back = lehr_row_major();
    for (int axis = 0; axis < n->type.rank; axis++)
        back.axis[c->plans[n->id].layout.axis[axis]] = (int8_t)axis;
    return lehr_emit_permute(g, x, back);
}

static lehr_graph graph_of_stage(cutter *c, int stage) {
    const lehr_graph *whole = c->g;
    lehr_graph g = {.arena = whole->arena, .sizes = whole->sizes, .stamp = whole->stamp};
    LEHR_EACH (n, whole->nodes)
        LEHR_PUSH(g.arena, g.nodes, *n);
    LEHR_EACH (n, whole->nodes) {
        const int id = (*n)->id;
        if (c->carried_as[id] == NOT_CARRIED || c->first_stage[id] != stage)
            continue;
        g.place = (*n)->place;
        const lehr_node *as_it_lies = lehr_node_of(&g, lehr_emit_permute(&g, (*n)->out, c->plans[id].layout));
        LEHR_PUSH(g.arena, g.outputs, as_it_lies);
    }
    for (int i = 0; i < whole->outputs.count; i++)
        if (c->stage_of_output[i] == stage)
            LEHR_PUSH(g.arena, g.outputs, whole->outputs.at[i]);
    c->stage = stage;
    lehr_rewrite(&g, read_if_carried, c, LEHR_KEEP_EQUAL_NODES);
    return lehr_graph_copy(&g, g.arena); /* without what only the carried values needed */
}

lehr_stages lehr_cut_into_stages(lehr_graph *g, const int *stage_of_output, int stage_count, const int *released_at,
                                 int slot_count) {
    cutter c = {.g = g,
                .stage_of_output = stage_of_output,
                .first_free_slot = slot_count,
                .stages.graphs = LEHR_NEW(g->arena, lehr_graph, stage_count),
                .plans = LEHR_NEW(g->arena, lehr_node_plan, g->nodes.count),
                .first_stage = LEHR_NEW(g->arena, int, g->nodes.count),
                .released_at = LEHR_NEW(g->arena, int, g->nodes.count),
                .carried_as = LEHR_NEW(g->arena, int, g->nodes.count)};
    lehr_lay_out(g, c.plans);
    lehr_choose_stored(g, c.plans);
    find_first_stages(&c);
    find_releases(&c, released_at);
    find_carried(&c, stage_count);
    for (int stage = 0; stage < stage_count; stage++)
        c.stages.graphs[stage] = graph_of_stage(&c, stage);
    return c.stages;
}
