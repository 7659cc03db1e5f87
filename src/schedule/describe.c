#include "schedule/describe.h"

#include <math.h>

#include "kernel/invocation.h"
#include "ops/ops.h"
#include "passes/describer.h"

typedef struct {
    int writer;  /* the latest kernel that wrote it, counted from 1 */
    int reader;  /* likewise */
    double read; /* elements, by that reader */
} buffer_use;

typedef struct {
    const lehr_graph *g;
    const lehr_schedule *schedule;
    const int64_t *symbols;
    lehr_describer describer;
    bool *is_stored;  /* by node */
    int *visitor;     /* by node: the latest kernel that reached it, counted from 1 */
    buffer_use *uses; /* by buffer */

    int number; /* of the current kernel, counted from 1 */
    double rows, columns;
} survey;

static double value_of(const survey *s, lehr_size size) {
    return (double)lehr_sizes_evaluate(s->g->sizes, size, s->symbols);
}

static void find_stored(survey *s) {
    LEHR_EACH (n, s->g->nodes)
        s->is_stored[(*n)->id] = (*n)->op->kind == LEHR_OP_ROUTINE || (*n)->op->kind == LEHR_OP_TRANSFER;
    LEHR_EACH (k, s->schedule->kernels)
        LEHR_EACH (statement, (*k)->statements)
            if (statement->buffer->kind != LEHR_BUFFER_OUTPUT && !statement->buffer->is_part)
                s->is_stored[statement->node->id] = true;
}

static const lehr_node *input_in(const survey *s, const lehr_buffer *buffer) {
    LEHR_EACH (assignment, s->g->assignments)
        if (LEHR_ATTRIBUTES(input, assignment->input)->slot == buffer->slot)
            return assignment->input;
    return NULL;
}

/* The node, after all that is inlined into it. */
static void add_nodes(survey *s, const lehr_node *n) {
    if (s->visitor[n->id] == s->number)
        return;
    const bool adds_up_parts = n->op == &lehr_op_reduce && s->visitor[n->id];
    const bool reads_by_strides = n->op == &lehr_op_contract || n->op->kind == LEHR_OP_ROUTINE;
    s->visitor[n->id] = s->number;
    for (int i = 0; !adds_up_parts && i < n->in_count; i++) {
        const lehr_node *x = n->in[i];
        while (reads_by_strides && x->op->kind == LEHR_OP_VIEW && !s->is_stored[x->id])
            x = x->in[0];
        if (!s->is_stored[x->id])
            add_nodes(s, x);
    }
    lehr_describe_node(&s->describer, n);
}

/* What the kernel has just written is still in a register or the nearest cache. */
static void add_read(survey *s, const lehr_buffer *buffer, double elements) {
    buffer_use *use = &s->uses[buffer->id];
    if (use->writer == s->number || buffer->kind == LEHR_BUFFER_NONE)
        return;
    if (use->writer)
        lehr_describe_source(&s->describer, use->writer - 1);
    if (use->reader != s->number)
        *use = (buffer_use){use->writer, s->number, 0};
    const double unread = fmin(elements, value_of(s, buffer->count) - use->read);
    use->read += unread;
    lehr_describe_traffic(&s->describer, unread, buffer->dtype);
}

static void add_write(survey *s, const lehr_buffer *buffer, double elements) {
    s->uses[buffer->id].writer = s->number;
    if (buffer->kind != LEHR_BUFFER_NONE)
        lehr_describe_traffic(&s->describer, fmin(elements, value_of(s, buffer->count)), buffer->dtype);
}

/* A bound on the elements that an access reaches, so that a few rows of an embedding do not count as the table. */
static double reach_of(const survey *s, lehr_loops loops) {
    if (loops & (LEHR_LOOP(LEHR_LOOP_COUNT) - LEHR_LOOP(LEHR_LOOP_SERIAL)))
        return INFINITY;
    return (loops & LEHR_LOOP(LEHR_LOOP_ROW) ? s->rows : 1) * (loops & LEHR_LOOP(LEHR_LOOP_COLUMN) ? s->columns : 1);
}

static void add_if_load(const lehr_expr *e, void *s) {
    if (e->kind == LEHR_EXPR_LOAD)
        add_read(s, e->buffer, reach_of(s, e->loops));
}

static void add_work(survey *s, const lehr_statement *statement) {
    const lehr_buffer *buffer = statement->buffer;
    const lehr_node *n = statement->node;
    const lehr_node *input = buffer->kind == LEHR_BUFFER_INPUT ? input_in(s, buffer) : NULL;
    if (input) {
        lehr_describe_update(&s->describer, input);
        return;
    }
    const bool starts_scatter = n->op == &lehr_op_scatter_add && statement->kind != LEHR_SCATTER_ADD;
    const lehr_node *computed = starts_scatter ? n->in[0] : n;
    const bool may_be_copy = starts_scatter || buffer->kind == LEHR_BUFFER_OUTPUT || buffer->is_part;
    if (!may_be_copy || !s->is_stored[computed->id])
        add_nodes(s, computed);
    lehr_describe_place(&s->describer, n);
}

static void add_statement(survey *s, const lehr_statement *statement, lehr_map *seen) {
    const lehr_buffer *buffer = statement->buffer;
    add_work(s, statement);
    lehr_statement_walk(&s->schedule->exprs, statement, seen, add_if_load, s);
    const bool scatters = statement->kind == LEHR_SCATTER_ADD;
    const double reach = scatters ? s->rows * s->columns : INFINITY;
    if (scatters)
        add_read(s, buffer, reach);
    add_write(s, buffer, reach);
}

static double distinct_elements(const lehr_routine_array *array) {
    double count = 1;
    for (int axis = 0; axis < array->rank; axis++)
        count *= array->stride[axis] || !array->size[axis] ? (double)array->size[axis] : 1;
    return count;
}

static void add_invocation(survey *s, const lehr_invocation *invocation) {
    const lehr_node *n = invocation->node;
    const lehr_routine_call call = lehr_call_of(invocation, n->attributes, s->g->sizes, s->symbols, s->g->arena);
    add_nodes(s, n);
    s->describer.kernel.flops += n->op->routine->flops ? n->op->routine->flops(&call) : 0;
    for (int i = 0; i < invocation->operand_count + invocation->result_count; i++) {
        const lehr_buffer *buffer = invocation->arrays[i].buffer;
        if (i < invocation->operand_count)
            add_read(s, buffer, distinct_elements(&call.operand[i]));
        else if (buffer)
            add_write(s, buffer, INFINITY);
    }
}

static void add_transfer(survey *s, const lehr_transfer_step *step) {
    lehr_describe_transfer(&s->describer, step->node, step->starts, !step->starts);
    LEHR_EACH (source, step->sources)
        if (step->starts)
            add_read(s, *source, 0);
    add_read(s, step->whole, 0);
    add_write(s, step->starts ? step->whole : step->result, 0);
}

static double extent_of(const survey *s, const lehr_product_axis *axes, int count, bool of_b) {
    double elements = 1;
    for (int i = 0; i < count; i++)
        elements *= lehr_is(of_b ? axes[i].b_stride : axes[i].a_stride, 0) ? 1 : value_of(s, axes[i].extent);
    return elements;
}

static void add_contraction(survey *s, const lehr_contraction *c) {
    double a = extent_of(s, c->row, c->row_rank, false) * extent_of(s, c->sum, c->sum_rank, false);
    for (int i = 0; i < c->window_count; i++)
        a *= value_of(s, c->window[i].extent);
    add_read(s, c->a, a);
    add_read(s, c->b, extent_of(s, c->row, c->row_rank, true) * extent_of(s, c->sum, c->sum_rank, true) * s->columns);
}

static void add_kernel(survey *s, int index) {
    const lehr_kernel *k = s->schedule->kernels.at[index];
    s->number = index + 1;
    s->rows = value_of(s, k->rows);
    s->columns = value_of(s, k->columns);
    if (lehr_is_routine(k))
        add_invocation(s, k->invocation);
    if (lehr_is_transfer(k))
        add_transfer(s, k->transfer);
    if (lehr_is_contraction(k))
        add_contraction(s, k->contraction);
    lehr_map seen = {.arena = s->g->arena};
    LEHR_EACH (statement, k->statements)
        add_statement(s, statement, &seen);
    lehr_finish_kernel(&s->describer);
}

lehr_kernel_report *lehr_describe_schedule(lehr_description *description, lehr_backend backend, const lehr_graph *g,
                                           const lehr_schedule *schedule, const int64_t *symbols) {
    survey s = {.g = g,
                .schedule = schedule,
                .symbols = symbols,
                .describer = lehr_start_describing(description, backend, g),
                .is_stored = LEHR_NEW(g->arena, bool, g->nodes.count),
                .visitor = LEHR_NEW(g->arena, int, g->nodes.count),
                .uses = LEHR_NEW(g->arena, buffer_use, schedule->buffers.count)};
    find_stored(&s);
    for (int i = 0; i < schedule->kernels.count; i++)
        add_kernel(&s, i);
    return description->kernels.at;
}
