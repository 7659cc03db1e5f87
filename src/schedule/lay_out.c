/* Chooses the order of each value's axes in memory.
 *
 * Inputs are row-major, and a contraction puts its vector axis innermost, which makes convolutions channels-last. A
 * forward sweep gives every other node the layout of the operand with the strongest `reason`. A backward sweep then
 * gives each node that has no strong reason the layout of its reader. */
#include "kernel/routine.h"
#include "passes/tile_form.h"
#include "schedule/fuse.h"

typedef enum { NO_REASON, GUESSED, FROM_INPUT, FROM_CONTRACTION } reason;

enum { NOWHERE = -1, FEW = 8 };

static int position_in(const lehr_layout *layout, int axis) {
    int position = 0;
    while (layout->axis[position] != axis)
        position++;
    return position;
}

/* Axes in the order of their keys; equal ones keep their logical order. */
static lehr_layout sorted_by(const int *key, int rank) {
    lehr_layout layout = lehr_row_major();
    for (int i = 1; i < rank; i++)
        for (int j = i; j > 0 && key[layout.axis[j - 1]] > key[layout.axis[j]]; j--) {
            const int8_t swapped = layout.axis[j];
            layout.axis[j] = layout.axis[j - 1];
            layout.axis[j - 1] = swapped;
        }
    return layout;
}

static lehr_layout of_contraction(const lehr_node *n, const lehr_node_plan *plans) {
    const lehr_contract_attributes *c = n->attributes;
    const lehr_tile_form form = lehr_tile_form_of(n);
    int key[LEHR_MAX_RANK];
    /* A convolution weight's gradient keeps the weight's order, so that a block of it updates whole cache lines. */
    const bool is_of_weight = c->tap[0] && lehr_letter_axis(c, LEHR_RESULT, c->tap[0]) >= 0;
    for (int axis = 0; axis < n->type.rank; axis++) {
        const char letter = c->letters[LEHR_RESULT][axis];
        const int of_a = lehr_counterpart_axis(c, form.a, letter);
        key[axis] = letter == form.column      ? LEHR_MAX_RANK
                    : of_a < 0 || is_of_weight ? NOWHERE
                                               : position_in(&plans[n->in[form.a]->id].layout, of_a);
    }
    return sorted_by(key, n->type.rank);
}

/* Orders the axes of `to` like their partners in `from`. Those with no partner, which it returns, go just outside the
 * innermost. */
static lehr_axes follow(const lehr_type *from, const lehr_layout *model, const lehr_type *to, const int *partner,
                        lehr_layout *layout) {
    int key[LEHR_MAX_RANK], innermost = NOWHERE;
    lehr_axes alone = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        const bool is_paired =
            partner[axis] >= 0 && !lehr_is(from->size[partner[axis]], 1) && !lehr_is(to->size[axis], 1);
        key[axis] = is_paired ? 2 * position_in(model, partner[axis]) : NOWHERE;
        innermost = key[axis] > innermost ? key[axis] : innermost;
        alone |= (lehr_axes)!is_paired << axis;
    }
    for (int axis = 0; axis < to->rank; axis++)
        key[axis] = lehr_has_axis(alone, axis) ? innermost - 1 : key[axis];
    *layout = sorted_by(key, to->rank);
    return alone & lehr_long_axes(to);
}

static bool are_short(const lehr_type *type, lehr_axes axes) {
    for (int axis = 0; axis < type->rank; axis++)
        if (lehr_has_axis(axes, axis) && !lehr_at_most(type->size[axis], FEW))
            return false;
    return true;
}

static int source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    return n->op->source_axis ? n->op->source_axis(g, n, operand, axis) : axis;
}

static reason follow_operands(lehr_graph *g, const lehr_node *n, lehr_node_plan *plans, const reason *reasons) {
    reason best = NO_REASON;
    for (int i = 0; i < n->in_count; i++) {
        const lehr_node *x = n->in[i];
        if (reasons[x->id] <= best)
            continue;
        int partner[LEHR_MAX_RANK];
        for (int axis = 0; axis < n->type.rank; axis++)
            partner[axis] = source_axis(g, n, i, axis);
        lehr_layout layout;
        const lehr_axes new_axes = follow(&x->type, &plans[x->id].layout, &n->type, partner, &layout);
        const reason why = !new_axes || n->op == &lehr_op_unfold ? reasons[x->id]
                           : are_short(&n->type, new_axes)       ? GUESSED
                                                                 : NO_REASON;
        if (why > best) {
            best = why;
            plans[n->id].layout = layout;
        }
    }
    return best;
}

/* A broadcast value is read many times, so it is worth a copy that is contiguous along its reader's vectors. */
static bool is_read_across(const lehr_node *reader, const lehr_node *x, const lehr_layout *now,
                           const lehr_layout *wanted) {
    return reader->op == &lehr_op_broadcast && (x->op->kind == LEHR_OP_VIEW || x->op->kind == LEHR_OP_ELEMENT) &&
           lehr_innermost_axis(&x->type, now) != lehr_innermost_axis(&x->type, wanted);
}

static void lead_operand(lehr_graph *g, const lehr_node *n, int operand, lehr_node_plan *plans, reason *reasons) {
    const lehr_node *x = n->in[operand];
    int partner[LEHR_MAX_RANK];
    for (int axis = 0; axis < x->type.rank; axis++)
        partner[axis] = NOWHERE;
    for (int axis = 0; axis < n->type.rank; axis++)
        if (source_axis(g, n, operand, axis) >= 0)
            partner[source_axis(g, n, operand, axis)] = axis;
    lehr_layout wanted;
    const lehr_axes alone = follow(&n->type, &plans[n->id].layout, &x->type, partner, &wanted);
    if (!are_short(&x->type, alone) && n->op != &lehr_op_fold)
        return;
    const bool runs_along =
        partner[lehr_innermost_axis(&x->type, &wanted)] == lehr_innermost_axis(&n->type, &plans[n->id].layout);
    if (reasons[x->id] <= GUESSED) {
        plans[x->id].layout = wanted;
        reasons[x->id] = reasons[n->id];
    } else if (runs_along && is_read_across(n, x, &plans[x->id].layout, &wanted)) {
        plans[x->id] = (lehr_node_plan){.layout = wanted, .is_stored = true};
    }
}

static bool is_row_major(const lehr_node *n) {
    return n->op == &lehr_op_input || n->op->kind == LEHR_OP_TRANSFER ||
           (n->op->routine && n->op->routine->wants_dense);
}

/* A contraction can write its rows in any order, which spares the copy for a routine that wants them dense. */
static void lead_contractions(const lehr_node *n, lehr_node_plan *plans) {
    const lehr_layout dense = lehr_row_major();
    for (int i = 0; i < n->in_count; i++) {
        const lehr_node *x = n->in[i];
        if (x->op == &lehr_op_contract &&
            lehr_innermost_axis(&x->type, &plans[x->id].layout) == lehr_innermost_axis(&x->type, &dense))
            plans[x->id].layout = dense;
    }
}

static bool has_a_choice(const lehr_node *n) { return __builtin_popcount(lehr_long_axes(&n->type)) > 1; }

void lehr_lay_out(lehr_graph *g, lehr_node_plan *plans) {
    reason *reasons = LEHR_NEW(g->arena, reason, g->nodes.count);
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        plans[n->id].layout = n->op == &lehr_op_contract ? of_contraction(n, plans) : lehr_row_major();
        if (has_a_choice(n))
            reasons[n->id] = n->op == &lehr_op_contract ? FROM_CONTRACTION
                             : is_row_major(n)          ? FROM_INPUT
                                                        : follow_operands(g, n, plans, reasons);
    }
    for (int id = g->nodes.count - 1; id >= 0; id--) {
        const lehr_node *n = g->nodes.at[id];
        if (n->op->routine && n->op->routine->wants_dense)
            lead_contractions(n, plans);
        const bool leads =
            n->op != &lehr_op_contract && n->op->kind != LEHR_OP_ROUTINE && n->op->kind != LEHR_OP_TRANSFER;
        for (int i = 0; leads && reasons[id] > GUESSED && i < n->in_count; i++)
            if (has_a_choice(n->in[i]))
                lead_operand(g, n, i, plans, reasons);
    }
}
