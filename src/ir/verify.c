#include "ir/graph.h"

static bool belongs(const lehr_graph *g, const lehr_node *n, int before) {
    return n && n->id < before && g->nodes.at[n->id] == n;
}

static const char *node_fault(lehr_graph *g, const lehr_node *n) {
    if (!lehr_is_dtype(n->type.dtype) || n->type.rank < 0 || n->type.rank > LEHR_MAX_RANK)
        return "has no valid type";
    for (int axis = 0; axis < n->type.rank; axis++)
        if (lehr_at_most(n->type.size[axis], -1) || lehr_sizes_loops(g->sizes, n->type.size[axis]))
            return "has an impossible size";
    for (int i = 0; i < n->in_count; i++)
        if (!belongs(g, n->in[i], n->id))
            return "reads a value that does not come before it";
    return n->op->verify(g, n) ? NULL : "does not fit its operands";
}

static const char *results_fault(const lehr_graph *g) {
    LEHR_EACH (output, g->outputs)
        if (!belongs(g, *output, g->nodes.count))
            return "an output is not in the graph";
    LEHR_EACH (a, g->assignments)
        if (!belongs(g, a->input, g->nodes.count) || !belongs(g, a->value, g->nodes.count) ||
            a->input->op != &lehr_op_input || !lehr_same_type(&a->input->type, &a->value->type))
            return "an assignment does not fit its input";
    if (g->gate && (!belongs(g, g->gate, g->nodes.count) || g->gate->type.dtype != LEHR_BOOL || g->gate->type.rank))
        return "the gate is not a bool scalar";
    return NULL;
}

bool lehr_verify(lehr_graph *g, const char *stage) {
    const char *fault = results_fault(g);
    for (int id = 0; !fault && id < g->nodes.count; id++) {
        const lehr_node *n = g->nodes.at[id];
        if ((fault = node_fault(g, n)))
            fault = lehr_format(g->arena, "%s%s %s", n->op->name, lehr_place_text(g->arena, &n->place), fault);
    }
    return !fault || lehr_error_set(g->arena->error, LEHR_ERROR_INTERNAL,
                                    "after %s, %s; this is a fault in lehr, please report it", stage, fault);
}
