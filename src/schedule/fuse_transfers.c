/* Places transfers between ranks. Their operands are computed straight into the memory that travels. */
#include <limits.h>

#include "ops/transfer.h"
#include "schedule/pending_statement.h"

static bool may_be_inlined(const lehr_node *n) { return n->op->kind == LEHR_OP_VIEW || n->op->kind == LEHR_OP_ELEMENT; }

/* For each node, the latest one whose kernel may read it. */
static const int *last_readers(const lehr_graph *g) {
    int *last = LEHR_NEW(g->arena, int, g->nodes.count);
    LEHR_EACH (output, g->outputs)
        last[(*output)->id] = INT_MAX;
    LEHR_EACH (assignment, g->assignments)
        if (assignment->value->op == &lehr_op_input)
            last[assignment->value->id] = INT_MAX;
    for (int id = g->nodes.count - 1; id >= 0; id--) {
        const lehr_node *n = g->nodes.at[id];
        const int reader = may_be_inlined(n) ? (int)lehr_max(id, last[id]) : id;
        for (int i = 0; i < n->in_count; i++)
            last[n->in[i]->id] = (int)lehr_max(last[n->in[i]->id], reader);
    }
    return last;
}

void lehr_gather_in_place(lehr_fuser *f, const bool *gate_needs) {
    const int *last_reader = last_readers(f->g);
    LEHR_EACH (assignment, f->g->assignments) {
        const lehr_node *n = assignment->value;
        while (n->op == &lehr_op_reshape)
            n = n->in[0];
        if (n->op == &lehr_op_all_gather && n->in_count == 1 && may_be_inlined(n->in[0]) && !gate_needs[n->id] &&
            !f->overwritten[n->id] && last_reader[assignment->input->id] <= n->id) {
            f->overwritten[n->id] = assignment->input;
            f->is_gathered[assignment->input->id] = true;
            assignment->value = n->in[0];
        }
    }
}

static lehr_buffer *new_temporary(lehr_fuser *f, lehr_dtype dtype, lehr_size count) {
    return lehr_new_buffer(&f->placement, LEHR_BUFFER_TEMPORARY, dtype, count, 0);
}

static void compute_parts(lehr_fuser *f, const lehr_node *n, lehr_transfer_step *step) {
    step->whole = new_temporary(f, n->type.dtype, lehr_fixed(LEHR_ATTRIBUTES(transfer, n)->count));
    int64_t start = lehr_first_operand_at(n);
    for (int i = 0; i < n->in_count; i++) {
        lehr_buffer *part = new_temporary(f, n->type.dtype, lehr_element_count(f->g->sizes, &n->in[i]->type));
        part->is_part = true;
        part->whole = step->whole->id;
        part->start = start;
        start += part->count.code;
        lehr_pending_statement pending = lehr_pending_copy(f, n->in[i], part);
        pending.target = lehr_row_major();
        /* with the copy for an earlier gather, it would keep the whole alive from then on */
        if (lehr_gathers_briefly(n))
            lehr_place_statement_alone(f, &pending, NULL, &(lehr_axes){0});
        else
            lehr_place_statement(f, &pending);
        LEHR_PUSH(f->g->arena, step->sources, part);
    }
}

static void assign_own_shard(lehr_fuser *f, const lehr_node *n, lehr_transfer_step *step) {
    step->whole = f->lowering.storage[f->overwritten[n->id]->id].buffer;
    lehr_pending_statement pending = lehr_pending_assignment(f, n->in[0], step->whole);
    pending.start = lehr_fixed(lehr_first_operand_at(n));
    lehr_place_statement(f, &pending);
}

void lehr_fuse_transfer(lehr_fuser *f, const lehr_node *n) {
    lehr_transfer_step step = {.node = n};
    if (f->overwritten[n->id])
        assign_own_shard(f, n, &step);
    else
        compute_parts(f, n, &step);
    step.result = n->op == &lehr_op_all_gather
                      ? step.whole
                      : new_temporary(f, n->type.dtype, lehr_element_count(f->g->sizes, &n->type));
    f->lowering.storage[n->id].buffer = step.result;
    lehr_place_transfer(&f->placement, step);
}
