#include "ir/rewrite.h"

static lehr_graph rebuild(const lehr_graph *from, lehr_arena *arena, lehr_rule *rule, void *state,
                          lehr_merging merging) {
    lehr_map shared = {.arena = arena};
    lehr_graph g = {.arena = arena, .sizes = from->sizes, .stamp = from->stamp % UINT32_MAX + 1};
    g.shared = merging == LEHR_MERGE_EQUAL_NODES ? &shared : NULL;
    g.target = from->target;
    g.tf32 = from->tf32;
    g.precision = from->precision;
    const bool *live = lehr_live_nodes(from, arena);
    const lehr_node **image = LEHR_NEW(arena, const lehr_node *, from->nodes.count);

    for (int id = 0; id < from->nodes.count; id++) {
        if (!live[id])
            continue;
        lehr_node n = *from->nodes.at[id];
        n.in = LEHR_NEW(arena, const lehr_node *, n.in_count);
        for (int i = 0; i < n.in_count; i++)
            n.in[i] = image[from->nodes.at[id]->in[i]->id];
        n.out = LEHR_NO_VALUE;
        n.is_number = false; /* type promotion is done, and the flag must not keep equal nodes from merging */
        g.place = n.place;
        const lehr_value replacement = rule(&g, &n, state);
        image[id] = lehr_node_of(&g, lehr_has_value(replacement) ? replacement : lehr_emit_copy(&g, &n));
    }

    LEHR_EACH (output, from->outputs)
        LEHR_PUSH(arena, g.outputs, image[(*output)->id]);
    LEHR_EACH (assignment, from->assignments)
        LEHR_PUSH(arena, g.assignments, {image[assignment->input->id], image[assignment->value->id]});
    g.gate = from->gate ? image[from->gate->id] : NULL;
    g.is_whole_step = from->is_whole_step;
    g.recompute_level = from->recompute_level;
    g.shared = NULL;
    return g;
}

void lehr_rewrite(lehr_graph *g, lehr_rule *rule, void *state, lehr_merging merging) {
    *g = rebuild(g, g->arena, rule, state, merging);
}

static const char *own_string(lehr_map *strings, const char *string) {
    if (!string)
        return NULL;
    void **slot = lehr_map_slot(strings, (const void *)&string, sizeof string);
    if (!*slot)
        *slot = lehr_arena_string(strings->arena, string);
    return *slot;
}

static lehr_value own_place(lehr_graph *g, const lehr_node *n, void *strings) {
    g->place.module = own_string(strings, n->place.module);
    g->place.file = own_string(strings, n->place.file);
    return LEHR_NO_VALUE;
}

lehr_graph lehr_graph_copy(const lehr_graph *g, lehr_arena *arena) {
    lehr_map strings = {.arena = arena};
    return rebuild(g, arena, own_place, &strings, LEHR_KEEP_EQUAL_NODES);
}
