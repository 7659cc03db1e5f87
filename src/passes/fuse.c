/* Makes a statement of each stored node, with all that is not stored inlined, and finds it a kernel.
 *
 * A statement is first written in the rows and columns that suit it best. If a neighbouring kernel covers the same
 * elements, it is written again in that kernel's terms, and joins it if it can. */
#include "passes/fuse.h"

#include <string.h>

#include "kernel/routine.h"
#include "passes/placement.h"
#include "passes/tile_form.h"

enum {
    WIDEST_VECTOR = 16,
    LONG_ROW = 128, /* from here on a part-filled last vector hardly matters */
    FEW_ROWS = 32,  /* summed in place sooner than through slots */
};

typedef struct {
    lehr_graph *g;
    lehr_lowering lowering;
    lehr_placement placement;
    int column_reductions;
    lehr_map results; /* the nodes of each invocation */
} fuser;

/* A statement that is yet to be written. */
typedef struct job job;
struct job {
    lehr_statement statement; /* without its index, value and guard */
    const lehr_node *domain;  /* the loops run over its elements, in its layout */
    lehr_axes row_axes;       /* may be rows; an axis that is neither a row nor a column is reduced serially */
    lehr_axes column_axes;    /* may be columns, as far as they are innermost */
    void (*write)(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s);
    lehr_layout target; /* of the statement's buffer */
    lehr_buffer *source;
    lehr_size slots;
};

/* A job, written for one choice of columns. */
typedef struct {
    lehr_statement statement;
    lehr_axes row_axes, column_axes;
    lehr_size rows, columns;
} draft;

static const lehr_layout *layout_of(const fuser *f, const lehr_node *n) { return &f->lowering.storage[n->id].layout; }

/* The job's `count` innermost axes; false if it has not as many that may be columns. */
static bool shape_draft(fuser *f, const job *j, int count, draft *d) {
    const lehr_type *type = &j->domain->type;
    *d = (draft){.statement = j->statement};
    for (int i = type->rank - 1; i >= 0 && count > 0; i--) {
        const int8_t axis = layout_of(f, j->domain)->axis[i];
        if (lehr_is(type->size[axis], 1))
            continue;
        if (!lehr_has_axis(j->column_axes, axis))
            return false;
        d->column_axes |= 1U << axis;
        count--;
    }
    d->row_axes = j->row_axes & ~d->column_axes;
    d->rows = lehr_axes_count(f->g->sizes, type, d->row_axes);
    d->columns = lehr_axes_count(f->g->sizes, type, d->column_axes);
    if (!d->column_axes && d->statement.kind == LEHR_STORE)
        d->statement.kind = LEHR_ROW_STORE;
    return count == 0;
}

static void write_draft(fuser *f, const job *j, draft *d) {
    const lehr_type *type = &j->domain->type;
    lehr_exprs *x = f->lowering.exprs;
    lehr_point at = {0};
    lehr_unravel(x->sizes, type, layout_of(f, j->domain), d->row_axes, lehr_loop_counter(x, LEHR_LOOP_ROW, d->rows),
                 &at);
    lehr_unravel(x->sizes, type, layout_of(f, j->domain), d->column_axes,
                 lehr_loop_counter(x, LEHR_LOOP_COLUMN, d->columns), &at);
    j->write(f, j, &at, lehr_long_axes(type) & ~d->row_axes & ~d->column_axes, &d->statement);
}

typedef struct {
    lehr_sizes *sizes;
    int count;
} tally;

static void tally_index(tally *t, lehr_size index) {
    lehr_size stride;
    t->count += !lehr_sizes_stride(t->sizes, index, LEHR_LOOP(LEHR_LOOP_COLUMN), &stride) ||
                !(lehr_is(stride, 0) || lehr_is(stride, 1));
}

static void tally_expr(const lehr_expr *e, void *t) { tally_index(t, e->index); }

/* How many of the statement's indices must be worked out lane by lane. */
static int scattered_indices(fuser *f, const lehr_statement *s) {
    tally t = {.sizes = f->g->sizes};
    lehr_map seen = {.arena = f->g->arena};
    lehr_statement_walk(f->lowering.exprs, s, &seen, tally_expr, &t);
    tally_index(&t, s->index);
    return t.count;
}

/* The innermost axis makes the columns. If that leaves vectors part empty, more axes do, for as long as it is free. */
static draft best_draft(fuser *f, const job *j) {
    draft best, wider;
    if (!shape_draft(f, j, 1, &best))
        shape_draft(f, j, 0, &best);
    write_draft(f, j, &best);
    for (int count = 2; lehr_at_most(best.columns, LONG_ROW) && best.columns.code % WIDEST_VECTOR != 0 &&
                        shape_draft(f, j, count, &wider);
         count++) {
        write_draft(f, j, &wider);
        if (scattered_indices(f, &wider.statement) > scattered_indices(f, &best.statement))
            break;
        best = wider;
    }
    return best;
}

static bool join(fuser *f, const job *j, const draft *best, lehr_kernel *k) {
    draft d;
    for (int count = j->statement.kind != LEHR_STORE; shape_draft(f, j, count, &d); count++) {
        if (!lehr_same(d.rows, k->rows) || (count > 0 && !lehr_same(d.columns, k->columns)))
            continue;
        write_draft(f, j, &d);
        return scattered_indices(f, &d.statement) <= scattered_indices(f, &best->statement) &&
               lehr_try_to_join(&f->placement, k, &d.statement);
    }
    return false;
}

static lehr_kernel *place(fuser *f, const job *j) {
    const draft best = best_draft(f, j);
    const lehr_kernels likely = lehr_likely_kernels(&f->placement, &best.statement);
    LEHR_EACH (k, likely)
        if (join(f, j, &best, *k))
            return *k;
    return lehr_start_kernel(&f->placement, best.rows, best.columns, NULL, &best.statement);
}

/* The jobs */

static lehr_buffer *new_buffer(fuser *f, lehr_buffer_kind kind, const lehr_node *n, int64_t slot) {
    return lehr_new_buffer(&f->placement, kind, n->type.dtype, lehr_element_count(f->g->sizes, &n->type), (int)slot);
}

static lehr_size target_index(fuser *f, const job *j, const lehr_point *at) {
    return lehr_offset(f->g->sizes, &j->statement.node->type, &j->target, at);
}

static void write_element(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s) {
    (void)serial;
    s->index = target_index(f, j, at);
    s->value = lehr_element(&f->lowering, j->domain, at);
}

/* Copies the elements of `n`, which are computed on the spot unless it is stored. */
static job element_job(fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    const lehr_axes all = lehr_every_axis(n->type.rank);
    return (job){.statement = {.kind = LEHR_STORE, .buffer = buffer, .node = n},
                 .domain = n,
                 .row_axes = all,
                 .column_axes = all,
                 .write = write_element,
                 .target = buffer->kind == LEHR_BUFFER_TEMPORARY ? *layout_of(f, n) : lehr_row_major()};
}

static void write_reduction(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s) {
    s->index = target_index(f, j, at);
    s->value = lehr_lower_reduction(&f->lowering, s->node, serial, at);
}

static void write_total_of_slots(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s) {
    (void)serial;
    lehr_point inner = *at;
    lehr_size slot;
    const int loop = lehr_open_serial_loop(&f->lowering, &inner, j->slots, &slot);
    s->index = target_index(f, j, at);
    const lehr_size part = lehr_size_add(f->g, lehr_size_mul(f->g, slot, s->buffer->count), s->index);
    s->value = lehr_expr_reduce(f->lowering.exprs, s->function, loop, j->slots,
                                lehr_expr_load(f->lowering.exprs, j->source, part, NULL));
}

/* Leaves the parts in a buffer of slots, and turns `total` into the job that combines them. */
static void reduce_columns(fuser *f, job parts, job *total) {
    lehr_buffer *slots = parts.statement.buffer = new_buffer(f, LEHR_BUFFER_TEMPORARY, total->domain, 0);
    parts.statement.kind = LEHR_COLUMN_REDUCE;
    lehr_kernel *k = place(f, &parts);
    if (lehr_is(k->slots, 0)) /* no user's symbol starts like this */
        k->slots = lehr_sizes_symbol(f->g->sizes, lehr_format(f->g->arena, "#slots%d", f->column_reductions++));
    slots->count = lehr_size_mul(f->g, k->slots, slots->count);
    total->write = write_total_of_slots;
    total->source = slots;
    total->slots = k->slots;
}

/* The operand's innermost axis stays along the vectors, whether it is reduced or kept. */
static job reduction_job(fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    const lehr_reduce_attributes *r = n->attributes;
    const lehr_type *from = &n->in[0]->type;
    const int innermost = lehr_innermost_axis(from, layout_of(f, n->in[0]));
    const lehr_axes kept = lehr_long_axes(&n->type);
    job in_place = element_job(f, n, buffer);
    in_place.statement.function = r->function;
    job across = in_place;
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

static void write_scatter(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s) {
    (void)serial;
    const lehr_point to = lehr_indexed_point(&f->lowering, s->node, at);
    s->index = target_index(f, j, &to);
    s->guard = to.guard;
    s->value = lehr_element(&f->lowering, j->domain, at);
}

static void scatter(fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    job start = element_job(f, n->in[0], buffer), add = element_job(f, n->in[2], buffer);
    start.statement.node = add.statement.node = n;
    start.target = add.target = *layout_of(f, n);
    place(f, &start);
    add.statement.kind = LEHR_SCATTER_ADD;
    add.write = write_scatter;
    const draft d = best_draft(f, &add);
    lehr_kernel *k = lehr_start_kernel(&f->placement, d.rows, d.columns, NULL, &d.statement);
    /* Elements that differ only along the indexed axes may land on one place, so one task takes them all, in order. */
    for (int axis = 0; axis < add.domain->type.rank; axis++)
        if (lehr_indexed_axis(n, axis) == LEHR_ATTRIBUTES(axis, n)->axis) {
            k->whole_columns = k->whole_columns || lehr_has_axis(d.row_axes, axis);
            k->whole_rows = k->whole_rows || lehr_has_axis(d.column_axes, axis);
        }
}

static void store(fuser *f, const lehr_node *n);

static void write_product(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s) {
    (void)serial;
    s->index = target_index(f, j, at);
    s->value = lehr_expr_product(f->lowering.exprs);
}

/* The node in memory: where it lies already, or else stored now. */
static lehr_strided in_memory(fuser *f, const lehr_node *n) {
    lehr_strided view;
    if (!lehr_strides_of(&f->lowering, n, &view)) {
        store(f, n);
        lehr_strides_of(&f->lowering, n, &view);
    }
    return view;
}

static lehr_strided in_row_major_memory(fuser *f, const lehr_node *n) {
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
    job copy = element_job(f, n, dense.buffer);
    copy.target = lehr_row_major();
    place(f, &copy);
    return dense;
}

/* Where the nodes of all results of the invocation that `n` belongs to are kept. */
static const lehr_node **results_with(fuser *f, const lehr_node *n) {
    lehr_node any = *n;
    any.type = (lehr_type){0};
    if (n->op->results > 1)
        any.attributes =
            memset(lehr_arena_copy(f->g->arena, n->attributes, n->op->attribute_bytes), 0, sizeof(int64_t));
    else
        any.type = n->type;
    lehr_words key = {0};
    lehr_node_words(f->g->arena, &any, &key);
    void **slot = lehr_map_slot(&f->results, key.at, (size_t)key.count * sizeof *key.at);
    if (!*slot)
        *slot = LEHR_NEW(f->g->arena, const lehr_node *, n->op->results + 1);
    return *slot;
}

static void invoke(fuser *f, const lehr_node *n) {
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

static void contract(fuser *f, const lehr_node *n, lehr_buffer *buffer) {
    lehr_strided views[2];
    for (int i = 0; i < 2; i++)
        views[i] = in_memory(f, n->in[i]);
    const lehr_contraction c = lehr_contraction_of(&f->lowering, n, views);
    job j = element_job(f, n, buffer);
    j.write = write_product;
    draft d;
    shape_draft(f, &j, 1, &d);
    write_draft(f, &j, &d);
    lehr_start_kernel(&f->placement, d.rows, d.columns, lehr_arena_copy(f->g->arena, &c, sizeof c), &d.statement);
}

static lehr_buffer *compute(fuser *f, const lehr_node *n) {
    lehr_buffer *buffer = new_buffer(f, LEHR_BUFFER_TEMPORARY, n, 0);
    if (n->op == &lehr_op_contract) {
        contract(f, n, buffer);
    } else if (n->op == &lehr_op_scatter_add) {
        scatter(f, n, buffer);
    } else {
        const job j = n->op == &lehr_op_reduce ? reduction_job(f, n, buffer) : element_job(f, n, buffer);
        place(f, &j);
    }
    return buffer;
}

static void store(fuser *f, const lehr_node *n) {
    f->lowering.storage[n->id].buffer =
        n->op == &lehr_op_input ? new_buffer(f, LEHR_BUFFER_INPUT, n, LEHR_ATTRIBUTES(input, n)->slot) : compute(f, n);
}

static void write_assignment(fuser *f, const job *j, const lehr_point *at, lehr_axes serial, lehr_statement *s) {
    (void)serial;
    lehr_exprs *x = f->lowering.exprs;
    s->index = target_index(f, j, at);
    const lehr_expr *is_open = f->g->gate ? lehr_element(&f->lowering, f->g->gate, at) : NULL;
    const lehr_size source = lehr_offset(x->sizes, &j->domain->type, layout_of(f, j->domain), at);
    s->value = lehr_expr_where(x, is_open, lehr_expr_load(x, j->source, source, NULL),
                               lehr_expr_load(x, s->buffer, s->index, NULL));
}

/* Assignments come last, when all readers of the old contents are known. Most then join the kernel of their value. */
static void assign(fuser *f) {
    const lehr_graph *g = f->g;
    const lehr_storage *storage = f->lowering.storage;
    job *jobs = LEHR_NEW(g->arena, job, g->assignments.count);
    for (int i = 0; i < g->assignments.count; i++) {
        const lehr_node *value = g->assignments.at[i].value;
        jobs[i] = element_job(f, value, storage[g->assignments.at[i].input->id].buffer);
        jobs[i].write = write_assignment;
        jobs[i].source = value->op == &lehr_op_input ? compute(f, value) : storage[value->id].buffer;
    }
    for (int i = 0; i < g->assignments.count; i++)
        place(f, &jobs[i]);
}

lehr_schedule *lehr_fuse(lehr_graph *g) {
    lehr_arena *arena = g->arena;
    lehr_node_plan *plans = LEHR_NEW(arena, lehr_node_plan, g->nodes.count);
    lehr_lay_out(g, plans);
    lehr_choose_stored(g, plans);

    lehr_schedule *schedule = LEHR_NEW(arena, lehr_schedule, 1);
    schedule->exprs = (lehr_exprs){.arena = arena, .sizes = g->sizes, .map = {.arena = arena}};
    fuser f = {.g = g,
               .lowering = {g, &schedule->exprs, LEHR_NEW(arena, lehr_storage, g->nodes.count), {.arena = arena}},
               .placement = {.schedule = schedule, .arena = arena},
               .results = {.arena = arena}};
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        f.lowering.storage[n->id].layout = plans[n->id].layout;
        if (n->op->kind == LEHR_OP_ROUTINE)
            results_with(&f, n)[n->op->results > 1 ? *(const int64_t *)n->attributes : 0] = n;
    }
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        if (!plans[n->id].is_stored || f.lowering.storage[n->id].buffer)
            continue;
        if (n->op->kind == LEHR_OP_ROUTINE)
            invoke(&f, n);
        else
            store(&f, n);
    }
    for (int slot = 0; slot < g->outputs.count; slot++) {
        const lehr_node *n = g->outputs.at[slot];
        const job j = element_job(&f, n, new_buffer(&f, LEHR_BUFFER_OUTPUT, n, slot));
        place(&f, &j);
    }
    assign(&f);
    lehr_finish_placement(&f.placement);
    return schedule;
}
