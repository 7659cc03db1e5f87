/* Makes a statement of each stored node, with all unstored nodes inlined, and places it in a kernel. */
#include "schedule/fuse.h"

#include <string.h>

#include "kernel/routine.h"
#include "passes/tile_form.h"
#include "schedule/pending_statement.h"

enum { FEW_ROWS = 32 /* so few rows are summed serially, without partial results in slots */ };

static lehr_buffer *new_buffer(lehr_fuser *f, lehr_buffer_kind kind, const lehr_node *n, int64_t slot) {
    return lehr_new_buffer(&f->placement, kind, n->type.dtype, lehr_element_count(f->g->sizes, &n->type), (int)slot);
}

static lehr_size target_index(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at) {
    return lehr_offset(f->g->sizes, &pending->statement.node->type, &pending->target, at);
}

static void write_element(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at, lehr_axes serial,
                          lehr_statement *s) {
    (void)serial;
    s->index = target_index(f, pending, at);
    s->value = lehr_element(&f->lowering, pending->domain, at);
}

lehr_pending_statement lehr_pending_copy(lehr_fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    const lehr_axes all = lehr_every_axis(n->type.rank);
    return (lehr_pending_statement){.statement = {.kind = LEHR_STORE, .buffer = buffer, .node = n},
                                    .domain = n,
                                    .row_axes = all,
                                    .column_axes = all,
                                    .write = write_element,
                                    .target = buffer->kind == LEHR_BUFFER_TEMPORARY ? *lehr_layout_of(f, n)
                                                                                    : lehr_row_major()};
}

static void write_reduction(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at,
                            lehr_axes serial, lehr_statement *s) {
    s->index = target_index(f, pending, at);
    s->value = lehr_lower_reduction(&f->lowering, s->node, serial, at);
}

static const lehr_expr *slot_element(lehr_lowering *l, const lehr_size *slot, lehr_point *at, const void *user) {
    const lehr_pending_statement *pending = user;
    const lehr_size column = lehr_offset(l->g->sizes, &pending->domain->type, &pending->target, at);
    const lehr_size index = lehr_size_add(l->g, lehr_size_mul(l->g, *slot, pending->statement.buffer->count), column);
    return lehr_expr_load(l->exprs, pending->source, index, NULL);
}

static void write_total_of_slots(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at,
                                 lehr_axes serial, lehr_statement *s) {
    (void)serial;
    s->index = target_index(f, pending, at);
    s->value = lehr_reduce_serially(
        &f->lowering, &(lehr_serial_reduction){s->function, 1, {pending->slots}, slot_element, pending}, at);
}

/* Writes partial results to a buffer of slots, and turns `total` into the statement that combines them. */
static void reduce_columns(lehr_fuser *f, lehr_pending_statement parts, lehr_pending_statement *total) {
    lehr_buffer *slots = parts.statement.buffer = new_buffer(f, LEHR_BUFFER_TEMPORARY, total->domain, 0);
    parts.statement.kind = LEHR_COLUMN_REDUCE;
    lehr_kernel *k = lehr_place_statement(f, &parts);
    if (lehr_is(k->slots, 0)) /* no user's symbol starts like this */
        k->slots = lehr_sizes_symbol(f->g->sizes, lehr_format(f->g->arena, "#slots%d", f->column_reductions++));
    slots->count = lehr_size_mul(f->g, k->slots, slots->count);
    total->write = write_total_of_slots;
    total->source = slots;
    total->slots = k->slots;
}

/* The operand's innermost axis stays along the vectors, whether it is reduced or kept. */
static lehr_pending_statement pending_reduction(lehr_fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    const lehr_reduce_attributes *r = n->attributes;
    const lehr_type *from = &n->in[0]->type;
    const int innermost = lehr_innermost_axis(from, lehr_layout_of(f, n->in[0]));
    const lehr_axes kept = lehr_long_axes(&n->type);
    lehr_pending_statement in_place = lehr_pending_copy(f, n, buffer);
    in_place.statement.function = r->function;
    lehr_pending_statement across = in_place;
    across.domain = n->in[0];
    across.write = write_reduction;
    if (lehr_has_axis(r->axes, innermost)) {
        across.statement.kind = LEHR_ROW_REDUCE;
        across.row_axes = kept;
        across.column_axes = r->axes;
        return across;
    }
    if (kept == 1U << innermost && !lehr_at_most(lehr_axes_count(f->g->sizes, from, r->axes), FEW_ROWS)) {
        across.row_axes = r->axes;
        across.column_axes = kept;
        reduce_columns(f, across, &in_place);
    }
    return in_place;
}

static void write_scatter(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at, lehr_axes serial,
                          lehr_statement *s) {
    (void)serial;
    const lehr_point to = lehr_indexed_point(&f->lowering, s->node, at);
    s->index = target_index(f, pending, &to);
    s->guard = to.guard;
    s->value = lehr_element(&f->lowering, pending->domain, at);
}

static void scatter(lehr_fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    lehr_pending_statement start = lehr_pending_copy(f, n->in[0], buffer), add = lehr_pending_copy(f, n->in[2], buffer);
    start.statement.node = add.statement.node = n;
    start.target = add.target = *lehr_layout_of(f, n);
    lehr_place_statement(f, &start);
    add.statement.kind = LEHR_SCATTER_ADD;
    add.write = write_scatter;
    lehr_axes columns;
    lehr_kernel *k = lehr_place_statement_alone(f, &add, NULL, &columns);
    const lehr_axes rows = lehr_long_axes(&add.domain->type) & ~columns;
    /* Elements that differ only along the indexed axes may collide, so one task takes them all, in order. */
    for (int axis = 0; axis < add.domain->type.rank; axis++)
        if (lehr_indexed_axis(n, axis) == LEHR_ATTRIBUTES(axis, n)->axis) {
            k->whole_columns = k->whole_columns || lehr_has_axis(rows, axis);
            k->whole_rows = k->whole_rows || lehr_has_axis(columns, axis);
        }
}

static void store(lehr_fuser *f, const lehr_node *n);

static void write_product(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at, lehr_axes serial,
                          lehr_statement *s) {
    (void)serial;
    s->index = target_index(f, pending, at);
    s->value = lehr_expr_product(f->lowering.exprs);
}

/* The node as a view of a buffer. It is stored now if it is not such a view already. */
static lehr_strided in_memory(lehr_fuser *f, const lehr_node *n) {
    lehr_strided view;
    if (!lehr_strides_of(&f->lowering, n, &view)) {
        store(f, n);
        lehr_strides_of(&f->lowering, n, &view);
    }
    return view;
}

static lehr_strided in_row_major_memory(lehr_fuser *f, const lehr_node *n) {
    const lehr_strided view = in_memory(f, n);
    lehr_strided dense = view;
    lehr_size stride = lehr_fixed(1);
    for (int axis = n->type.rank - 1; axis >= 0; axis--) {
        dense.stride[axis] = lehr_is(n->type.size[axis], 1) ? view.stride[axis] : stride;
        stride = lehr_size_mul(f->g, stride, n->type.size[axis]);
    }
    if (memcmp(dense.stride, view.stride, sizeof view.stride) == 0)
        return view;
    dense.buffer = new_buffer(f, LEHR_BUFFER_TEMPORARY, n, 0);
    dense.start = lehr_fixed(0);
    lehr_pending_statement copy = lehr_pending_copy(f, n, dense.buffer);
    copy.target = lehr_row_major();
    lehr_place_statement(f, &copy);
    return dense;
}

/* The list, by result number, of the nodes that share `n`'s invocation. */
static const lehr_node **results_with(lehr_fuser *f, const lehr_node *n) {
    lehr_node any = *n;
    any.type = (lehr_type){0};
    if (n->op->results > 1)
        any.attributes =
            memset(lehr_arena_copy(f->g->arena, n->attributes, n->op->attribute_bytes), 0, sizeof(int64_t));
    else
        any.type = n->type;
    lehr_words key = {0};
    lehr_node_words(f->g->arena, &any, NULL, &key);
    void **slot = lehr_map_slot(&f->results, key.at, (size_t)key.count * sizeof *key.at);
    if (!*slot)
        *slot = LEHR_NEW(f->g->arena, const lehr_node *, n->op->results + 1);
    return *slot;
}

static void invoke(lehr_fuser *f, const lehr_node *n) {
    lehr_invocation *call = LEHR_NEW(f->g->arena, lehr_invocation, 1);
    *call = (lehr_invocation){n, n->in_count, n->op->results > 1 ? n->op->results : 1, NULL};
    call->arrays = LEHR_NEW(f->g->arena, lehr_strided, call->operand_count + call->result_count);
    const bool wants_dense = n->op->routine && n->op->routine->wants_dense;
    for (int i = 0; i < n->in_count; i++)
        call->arrays[i] = wants_dense ? in_row_major_memory(f, n->in[i]) : in_memory(f, n->in[i]);
    const lehr_node **results = results_with(f, n);
    for (int i = 0; i < call->result_count; i++)
        if (results[i]) {
            f->lowering.storage[results[i]->id].buffer = new_buffer(f, LEHR_BUFFER_TEMPORARY, results[i], 0);
            call->arrays[n->in_count + i] = in_memory(f, results[i]);
        }
    lehr_invoke(&f->placement, call);
}

static void contract(lehr_fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    lehr_strided views[2];
    for (int i = 0; i < 2; i++)
        if (!f->g->target->converts_operands || !lehr_strides_before_conversion(&f->lowering, n->in[i], &views[i]))
            views[i] = in_memory(f, n->in[i]);
    const lehr_contraction c = lehr_contraction_of(&f->lowering, n, views);
    lehr_pending_statement pending = lehr_pending_copy(f, n, buffer);
    pending.write = write_product;
    lehr_place_statement_alone(f, &pending, lehr_arena_copy(f->g->arena, &c, sizeof c), &(lehr_axes){0});
}

static lehr_buffer *compute(lehr_fuser *f, const lehr_node *n) {
    lehr_buffer *buffer = new_buffer(f, LEHR_BUFFER_TEMPORARY, n, 0);
    if (n->op == &lehr_op_contract) {
        contract(f, n, buffer);
    } else if (n->op == &lehr_op_scatter_add) {
        scatter(f, n, buffer);
    } else {
        lehr_pending_statement pending =
            n->op == &lehr_op_reduce ? pending_reduction(f, n, buffer) : lehr_pending_copy(f, n, buffer);
        /* Order the new value after the gate, so that its assignment can be fused into the same kernel. */
        if (f->is_assigned[n->id] && f->g->gate)
            pending.statement.waits_for = f->lowering.storage[f->g->gate->id].buffer;
        lehr_place_statement(f, &pending);
    }
    return buffer;
}

static void store(lehr_fuser *f, const lehr_node *n) {
    f->lowering.storage[n->id].buffer =
        n->op == &lehr_op_input ? new_buffer(f, LEHR_BUFFER_INPUT, n, LEHR_ATTRIBUTES(input, n)->slot) : compute(f, n);
}

static void write_assignment(lehr_fuser *f, const lehr_pending_statement *pending, const lehr_point *at,
                             lehr_axes serial, lehr_statement *s) {
    (void)serial;
    lehr_exprs *x = f->lowering.exprs;
    s->index = lehr_size_add(f->g, pending->start, target_index(f, pending, at));
    const lehr_expr *is_open = f->g->gate ? lehr_element(&f->lowering, f->g->gate, at) : NULL;
    const lehr_size source = lehr_offset(x->sizes, &pending->domain->type, lehr_layout_of(f, pending->domain), at);
    s->value = lehr_expr_where(x, is_open, lehr_expr_load(x, pending->source, source, NULL),
                               lehr_expr_load(x, s->buffer, s->index, NULL));
}

lehr_pending_statement lehr_pending_assignment(lehr_fuser *f, const lehr_node *value, lehr_buffer *buffer) {
    lehr_pending_statement pending = lehr_pending_copy(f, value, buffer);
    pending.write = write_assignment;
    pending.source = value->op == &lehr_op_input ? compute(f, value) : f->lowering.storage[value->id].buffer;
    return pending;
}

/* Assignments come last, when all readers of the old contents are known. Most then join the kernel of their value. */
static void assign(lehr_fuser *f) {
    LEHR_LIST(lehr_pending_statement) assignments = {0};
    LEHR_EACH (a, f->g->assignments)
        if (!f->is_gathered[a->input->id])
            LEHR_PUSH(f->g->arena, assignments,
                      lehr_pending_assignment(f, a->value, f->lowering.storage[a->input->id].buffer));
    LEHR_EACH (pending, assignments)
        lehr_place_statement(f, pending);
}

static void store_all(lehr_fuser *f, const lehr_node_plan *plans, const bool *chosen) {
    LEHR_EACH (node, f->g->nodes) {
        const lehr_node *n = *node;
        if (!chosen[n->id] || !plans[n->id].is_stored || f->lowering.storage[n->id].buffer)
            continue;
        if (n->op->kind == LEHR_OP_ROUTINE)
            invoke(f, n);
        else if (n->op->kind == LEHR_OP_TRANSFER)
            lehr_fuse_transfer(f, n);
        else
            store(f, n);
    }
}

/* An output that is a dense, row-major temporary is computed directly into the output's memory. A transfer's result
 * cannot be, as other temporaries are slices of it. */
static bool take_over_temporary(lehr_fuser *f, const lehr_node *n, int slot) {
    lehr_strided view;
    if (!lehr_strides_of(&f->lowering, n, &view) || view.buffer->kind != LEHR_BUFFER_TEMPORARY ||
        !lehr_is(view.start, 0) || lehr_is_transfer(&f->placement.uses.at[view.buffer->id].writer->kernel))
        return false;
    lehr_size stride = lehr_fixed(1);
    for (int axis = n->type.rank - 1; axis >= 0; axis--) {
        if (!lehr_is(n->type.size[axis], 1) && !lehr_same(view.stride[axis], stride))
            return false;
        stride = lehr_size_mul(f->g, stride, n->type.size[axis]);
    }
    if (!lehr_same(stride, view.buffer->count))
        return false;
    lehr_buffer *buffer = f->placement.schedule->buffers.at[view.buffer->id];
    buffer->kind = LEHR_BUFFER_OUTPUT;
    buffer->slot = slot;
    return true;
}

lehr_schedule *lehr_fuse(lehr_graph *g) {
    lehr_arena *arena = g->arena;
    lehr_schedule *schedule = LEHR_NEW(arena, lehr_schedule, 1);
    schedule->exprs = (lehr_exprs){.arena = arena, .sizes = g->sizes, .map = {.arena = arena}};
    lehr_fuser f = {.g = g,
                    .lowering = {g, &schedule->exprs, LEHR_NEW(arena, lehr_storage, g->nodes.count), {.arena = arena}},
                    .placement = {.schedule = schedule, .target = g->target, .arena = arena},
                    .is_assigned = LEHR_NEW(arena, bool, g->nodes.count),
                    .overwritten = LEHR_NEW(arena, const lehr_node *, g->nodes.count),
                    .is_gathered = LEHR_NEW(arena, bool, g->nodes.count),
                    .results = {.arena = arena}};
    const bool *gate_needs =
        lehr_live_nodes(&(lehr_graph){.nodes = {g->nodes.at, g->nodes.count}, .gate = g->gate}, arena);
    lehr_gather_in_place(&f, gate_needs);
    lehr_node_plan *plans = LEHR_NEW(arena, lehr_node_plan, g->nodes.count);
    lehr_lay_out(g, plans);
    lehr_choose_stored(g, plans);
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        f.lowering.storage[n->id].layout = plans[n->id].layout;
        if (n->op->kind == LEHR_OP_ROUTINE)
            results_with(&f, n)[n->op->results > 1 ? *(const int64_t *)n->attributes : 0] = n;
    }
    LEHR_EACH (assignment, g->assignments)
        f.is_assigned[assignment->value->id] = true;
    /* First what the gate needs, and then the rest: the updates, and the gradients that the gate only bounds. */
    store_all(&f, plans, gate_needs);
    store_all(&f, plans, lehr_live_nodes(g, arena));
    for (int slot = 0; slot < g->outputs.count; slot++) {
        const lehr_node *n = g->outputs.at[slot];
        if (take_over_temporary(&f, n, slot))
            continue;
        const lehr_pending_statement pending = lehr_pending_copy(&f, n, new_buffer(&f, LEHR_BUFFER_OUTPUT, n, slot));
        lehr_place_statement(&f, &pending);
    }
    assign(&f);
    lehr_finish_placement(&f.placement);
    lehr_overlap_transfers(&f.placement);
    if (g->target->chain_rows > 0)
        lehr_find_chains(&f.placement);
    return schedule;
}
