#include "kernel/kernel.h"

#include <string.h>

void lehr_statement_walk(const lehr_exprs *x, const lehr_statement *s, lehr_map *seen, lehr_expr_visitor *visit,
                         void *user) {
    lehr_expr_walk(x, s->value, seen, visit, user);
    lehr_expr_walk(x, s->guard, seen, visit, user);
    lehr_index_walk(x, s->index, seen, visit, user);
}

static const char *place_name(const lehr_node *n, lehr_arena *arena) {
    const char *module = n->place.module && *n->place.module ? n->place.module : "step";
    return n->place.backward ? lehr_format(arena, "%s'", module) : module;
}

const char *lehr_kernel_name(const lehr_kernel *k, lehr_arena *arena) {
    if (lehr_is_transfer(k))
        return lehr_format(arena, "%s %s", k->transfer->starts ? "start" : "finish", k->transfer->node->op->name);
    if (lehr_is_routine(k))
        return lehr_format(arena, "%s %s", k->invocation->node->op->name, place_name(k->invocation->node, arena));
    lehr_text text = {.arena = arena};
    lehr_map seen = {.arena = arena};
    lehr_append(&text, "%s", lehr_is_contraction(k) ? "contraction" : "loop");
    LEHR_EACH (s, k->statements) {
        const char *name = place_name(s->node, arena);
        void **mark = lehr_map_slot(&seen, name, strlen(name));
        if (!*mark)
            lehr_append(&text, "%s%s", seen.count == 1 ? " " : "+", name);
        *mark = &seen;
    }
    return lehr_string(&text);
}

static void write_buffer(lehr_text *text, const lehr_buffer *buffer) {
    static const char *const prefix[] = {[LEHR_BUFFER_INPUT] = "input",
                                         [LEHR_BUFFER_OUTPUT] = "output",
                                         [LEHR_BUFFER_TEMPORARY] = "buffer",
                                         [LEHR_BUFFER_NONE] = "register"};
    const bool has_slot = buffer->kind == LEHR_BUFFER_INPUT || buffer->kind == LEHR_BUFFER_OUTPUT;
    lehr_append(text, " %s%d", prefix[buffer->kind], has_slot ? buffer->slot : buffer->id);
}

static void write_if_load(const lehr_expr *e, void *text) {
    if (e->kind == LEHR_EXPR_LOAD)
        write_buffer(text, e->buffer);
}

static void write_statement(lehr_text *text, const lehr_schedule *schedule, const lehr_statement *s) {
    static const char *const kinds[] = {[LEHR_STORE] = "store",
                                        [LEHR_ROW_STORE] = "row store",
                                        [LEHR_ROW_REDUCE] = "row reduce",
                                        [LEHR_COLUMN_REDUCE] = "column reduce",
                                        [LEHR_SCATTER_ADD] = "scatter add"};
    lehr_append(text, "    stage %d: %s", s->stage, kinds[s->kind]);
    write_buffer(text, s->buffer);
    lehr_append(text, " from%s", s->value->kind == LEHR_EXPR_PRODUCT ? " the product" : "");
    lehr_map seen = {.arena = text->arena};
    lehr_statement_walk(&schedule->exprs, s, &seen, write_if_load, text);
    lehr_append(text, "\n");
}

const char *lehr_schedule_text(const lehr_schedule *schedule, lehr_arena *arena) {
    lehr_text text = {.arena = arena};
    for (int i = 0; i < schedule->kernels.count; i++) {
        const lehr_kernel *k = schedule->kernels.at[i];
        lehr_append(&text, "%d. %s: ", i, lehr_kernel_name(k, arena));
        for (int j = 0; lehr_is_routine(k) && j < k->invocation->operand_count + k->invocation->result_count; j++) {
            lehr_append(&text, "%s", j == k->invocation->operand_count ? " ->" : "");
            if (k->invocation->arrays[j].buffer)
                write_buffer(&text, k->invocation->arrays[j].buffer);
        }
        if (lehr_is_transfer(k))
            write_buffer(&text, k->transfer->starts ? k->transfer->whole : k->transfer->result);
        if (lehr_is_routine(k) || lehr_is_transfer(k)) {
            lehr_append(&text, "\n");
            continue;
        }
        lehr_sizes_write(&text, schedule->exprs.sizes, k->rows);
        lehr_append(&text, " x ");
        lehr_sizes_write(&text, schedule->exprs.sizes, k->columns);
        if (lehr_is_contraction(k)) {
            lehr_append(&text, ", of");
            write_buffer(&text, k->contraction->a);
            write_buffer(&text, k->contraction->b);
        }
        if (k->chain || k->sums_chain)
            lehr_append(&text, ", %s chain %d", k->chain ? "in" : "the tail of", k->chain + k->sums_chain);
        lehr_append(&text, "\n");
        LEHR_EACH (s, k->statements)
            write_statement(&text, schedule, s);
    }
    return lehr_string(&text);
}
