#include "ir/graph.h"

#include <inttypes.h>
#include <string.h>

static bool input_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 0;
}

static void input_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "input %" PRId64, ((const lehr_input_attributes *)n->attributes)->slot);
}

const lehr_op lehr_op_input = {.name = "input",
                               .kind = LEHR_OP_SOURCE,
                               .attribute_bytes = sizeof(lehr_input_attributes),
                               .verify = input_verify,
                               .describe = input_describe};

bool lehr_stopped(lehr_graph *g) {
    if (!g || g->arena->error->status != LEHR_OK)
        return true;
    if (g->stamp == 0)
        lehr_error_set(g->arena->error, LEHR_ERROR_ARGUMENT,
                       "the recording is over: it has run or failed, one of its tensors was resized or destroyed, or "
                       "one of its settings changed; "
                       "start each step with lehr_begin");
    return g->stamp == 0;
}

const lehr_node *lehr_node_of(lehr_graph *g, lehr_value x) {
    if (lehr_stopped(g))
        return NULL;
    if (x.recording == g->stamp && x.node >= 1 && x.node <= (uint32_t)g->nodes.count)
        return g->nodes.at[x.node - 1];
    lehr_refuse(g, LEHR_ERROR_ARGUMENT, "an operand", "%s",
                lehr_has_value(x) ? "the value is from another recording; keep it in a tensor with lehr_output"
                                  : "found LEHR_NO_VALUE; pass a value");
    return NULL;
}

const lehr_type *lehr_type_of(lehr_graph *g, lehr_value x) {
    static const lehr_type scalar = {.dtype = LEHR_F32};
    const lehr_node *n = lehr_node_of(g, x);
    return n ? &n->type : &scalar;
}

void lehr_node_words(lehr_arena *arena, const lehr_node *n, const int *numbers, lehr_words *words) {
    LEHR_PUSH(arena, *words, (int64_t)(intptr_t)n->op);
    LEHR_PUSH(arena, *words,
              (int64_t)n->in_count << 24 | n->type.rank << 16 | (int)n->type.dtype << 8 | n->is_repeat << 1 |
                  n->is_number);
    for (int axis = 0; axis < n->type.rank; axis++)
        LEHR_PUSH(arena, *words, n->type.size[axis].code);
    for (int i = 0; i < n->in_count; i++)
        LEHR_PUSH(arena, *words, numbers ? numbers[n->in[i]->id] : n->in[i]->id);
    for (size_t done = 0; done < n->op->attribute_bytes; done += sizeof(int64_t)) {
        int64_t word = 0;
        const size_t left = n->op->attribute_bytes - done;
        memcpy(&word, (const char *)n->attributes + done, left < sizeof word ? left : sizeof word);
        LEHR_PUSH(arena, *words, word);
    }
}

static lehr_node *append_node(lehr_graph *g, const lehr_node *model) {
    lehr_node *n = lehr_arena_copy(g->arena, model, sizeof *n);
    if (!n)
        return NULL;
    n->in = lehr_arena_copy(g->arena, model->in, (size_t)model->in_count * sizeof(lehr_node *));
    n->attributes = lehr_arena_copy(g->arena, model->attributes, model->op->attribute_bytes);
    n->id = g->nodes.count;
    n->out = (lehr_value){(uint32_t)n->id + 1, g->stamp};
    n->place = g->place;
    return n->in && n->attributes && LEHR_PUSH(g->arena, g->nodes, n) ? n : NULL;
}

lehr_value lehr_emit_copy(lehr_graph *g, const lehr_node *model) {
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    void *unshared = NULL, **slot = &unshared;
    if (g->shared && !model->op->is_collective) {
        int64_t room[32];
        lehr_words words = {.at = room, .capacity = LEHR_LENGTH(room)};
        lehr_node_words(g->arena, model, NULL, &words);
        slot = lehr_map_slot(g->shared, words.at, (size_t)words.count * sizeof *words.at);
    }
    if (slot && !*slot)
        *slot = append_node(g, model);
    return slot && *slot ? ((const lehr_node *)*slot)->out : LEHR_NO_VALUE;
}

lehr_value lehr_emit(lehr_graph *g, const lehr_op *op, lehr_operands in, const lehr_type *type,
                     const void *attributes) {
    const lehr_node **operands = lehr_stopped(g) ? NULL : LEHR_NEW(g->arena, const lehr_node *, in.count);
    if (!operands)
        return LEHR_NO_VALUE;
    for (int i = 0; i < in.count; i++)
        operands[i] = lehr_node_of(g, in.at[i]);
    return lehr_emit_copy(
        g, &(lehr_node){.op = op, .type = *type, .attributes = attributes, .in = operands, .in_count = in.count});
}

const bool *lehr_live_nodes(const lehr_graph *g, lehr_arena *arena) {
    bool *live = LEHR_NEW(arena, bool, g->nodes.count);
    if (!live)
        return NULL;
    LEHR_EACH (output, g->outputs)
        live[(*output)->id] = true;
    LEHR_EACH (assignment, g->assignments)
        live[assignment->input->id] = live[assignment->value->id] = true;
    if (g->gate)
        live[g->gate->id] = true;
    bool needs_collectives = g->is_whole_step;
    for (int id = g->nodes.count - 1; id >= 0; id--) {
        const lehr_node *n = g->nodes.at[id];
        if (n->op->is_collective)
            needs_collectives = live[id] = live[id] || needs_collectives;
        for (int i = 0; live[id] && i < n->in_count; i++)
            live[n->in[i]->id] = true;
    }
    return live;
}
