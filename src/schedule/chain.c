/* Finds chains: kernels over the same rows that can run one block of rows at a time, so that the wide arrays between
 * them are never materialised in full. A linear layer and its cross-entropy form one:
 *
 *   logits = x W'   ->   loss, d logits   ->   dx = d logits W
 *                                         ->   dW = d logits' x
 *
 * The first three are *members*, and are moved next to each other. The last sums over the rows, and is a *tail*: it
 * accumulates its terms as the chain runs, and its epilogue runs in its original position, after the gate. */
#include <string.h>

#include "schedule/placement.h"

enum { WIDE = 2048 };

typedef enum { OUTSIDE, MEMBER, TAIL } role;

typedef struct {
    lehr_placement *p;
    lehr_sizes *sizes;
    lehr_size rows;
    LEHR_LIST(lehr_buffer *) wide;
    lehr_placed_list members, tails;
    /* By position: */
    role *roles;
    bool *comes_before;
} chain;

static lehr_placed *kernel_at(const chain *c, int position) {
    return (lehr_placed *)c->p->schedule->kernels.at[position];
}

/* Merges the axes into one, with a single stride in A or in B; false if that is not possible. */
static bool merge_axes(lehr_sizes *s, const lehr_product_axis *axes, int rank, bool of_b, lehr_size *extent,
                       lehr_size *stride) {
    *extent = lehr_fixed(1);
    for (const lehr_product_axis *axis = axes + rank; axis-- > axes;) {
        const lehr_size own = of_b ? axis->b_stride : axis->a_stride;
        if (lehr_is(*extent, 1))
            *stride = own;
        else if (!lehr_is(axis->extent, 1) && !lehr_same(own, lehr_sizes_mul(s, *extent, *stride)))
            return false;
        *extent = lehr_sizes_mul(s, *extent, axis->extent);
    }
    return !lehr_is(*extent, 1);
}

/* Whether the contraction's rows, or its summed axes, are the chain's rows. Also gives their stride in A. */
static bool runs_along(const chain *c, const lehr_contraction *x, bool by_terms, lehr_size *a_stride) {
    const lehr_product_axis *axes = by_terms ? x->sum : x->row;
    const int rank = by_terms ? x->sum_rank : x->row_rank;
    lehr_size extent, b_stride;
    return x->window_count == 0 && merge_axes(c->sizes, axes, rank, false, &extent, a_stride) &&
           merge_axes(c->sizes, axes, rank, true, &extent, &b_stride) && lehr_same(extent, c->rows) &&
           (by_terms || lehr_is(b_stride, 0));
}

/* An access stays in its row if it is in bounds in every row, and its row stride is the buffer's whole width. */
static bool is_width(const chain *c, const lehr_buffer *buffer, lehr_size stride) {
    return lehr_same(buffer->count, lehr_sizes_mul(c->sizes, c->rows, stride));
}

static bool stays_in_row(const chain *c, const lehr_buffer *buffer, lehr_size index) {
    lehr_size stride;
    return lehr_sizes_stride(c->sizes, index, LEHR_LOOP(LEHR_LOOP_ROW), &stride) && is_width(c, buffer, stride);
}

static bool can_be_member(const chain *c, const lehr_kernel *k) {
    return k->statements.count > 0 && k->statements.at[0].kind != LEHR_SCATTER_ADD && !k->chain && !k->sums_chain &&
           lehr_same(k->rows, c->rows) &&
           (!lehr_is_contraction(k) || runs_along(c, k->contraction, false, &(lehr_size){0}));
}

static bool can_be_tail(const chain *c, const lehr_kernel *k, const lehr_buffer *buffer) {
    lehr_size stride;
    return lehr_is_contraction(k) && k->contraction->a == buffer && !k->chain && !k->sums_chain &&
           runs_along(c, k->contraction, true, &stride) && is_width(c, buffer, stride);
}

static void add_member(chain *c, lehr_placed *k) {
    c->roles[k->position] = MEMBER;
    LEHR_PUSH(c->p->arena, c->members, k);
    if (!lehr_is_fixed(k->kernel.columns) || k->kernel.columns.code < WIDE)
        return;
    LEHR_EACH (s, k->kernel.statements)
        if (s->kind == LEHR_STORE && s->buffer->kind == LEHR_BUFFER_TEMPORARY && !s->buffer->is_part &&
            stays_in_row(c, s->buffer, s->index))
            LEHR_PUSH(c->p->arena, c->wide, s->buffer);
}

/* Adds every reader of every wide buffer to the chain; false if one cannot join. */
static bool grow(chain *c) {
    for (int i = 0; i < c->wide.count; i++) {
        const lehr_buffer *buffer = c->wide.at[i];
        LEHR_EACH (reader, c->p->uses.at[buffer->id].readers) {
            lehr_placed *k = *reader;
            if (c->roles[k->position] != OUTSIDE)
                continue;
            if (can_be_tail(c, &k->kernel, buffer)) {
                c->roles[k->position] = TAIL;
                LEHR_PUSH(c->p->arena, c->tails, k);
            } else if (can_be_member(c, &k->kernel)) {
                add_member(c, k);
            } else {
                return false;
            }
        }
    }
    return c->members.count + c->tails.count > 1;
}

static const lehr_placed *member_that_writes(const chain *c, const lehr_buffer *buffer) {
    const lehr_placed *writer = c->p->uses.at[buffer->id].writer;
    return writer && c->roles[writer->position] == MEMBER ? writer : NULL;
}

static bool is_wide(const chain *c, const lehr_buffer *buffer) {
    LEHR_EACH (wide, c->wide)
        if (*wide == buffer)
            return true;
    return false;
}

static bool is_written_by_rows(const chain *c, const lehr_buffer *buffer) {
    const lehr_statement *s = &c->p->uses.at[buffer->id].written_by;
    return buffer->kind == LEHR_BUFFER_TEMPORARY && s->kind != LEHR_COLUMN_REDUCE && stays_in_row(c, buffer, s->index);
}

/* Whether the kernel reads the members' results only in the current block of rows. */
static bool reads_by_rows(const chain *c, const lehr_placed *k) {
    const lehr_contraction *x = lehr_is_contraction(&k->kernel) ? k->kernel.contraction : NULL;
    const bool is_tail = c->roles[k->position] == TAIL;
    lehr_size stride;
    if (x && (member_that_writes(c, x->b) ||
              (member_that_writes(c, x->a) &&
               !(runs_along(c, x, is_tail, &stride) && is_width(c, x->a, stride) && is_written_by_rows(c, x->a)))))
        return false;
    LEHR_EACH (s, k->kernel.statements) {
        if (!is_tail && s->buffer->kind == LEHR_BUFFER_INPUT) /* another member may still read the old contents */
            return false;
        const lehr_loads loads = lehr_loads_of(c->p, s);
        LEHR_EACH (load, loads) {
            const lehr_buffer *buffer = (*load)->buffer;
            const lehr_placed *writer = member_that_writes(c, buffer);
            if (is_tail ? is_wide(c, buffer)
                        : writer && writer != k &&
                              ((*load)->in[0] || !stays_in_row(c, buffer, (*load)->index) ||
                               !is_written_by_rows(c, buffer)))
                return false;
        }
    }
    return true;
}

static void come_before(chain *c, const lehr_placed *k) {
    if (k && c->roles[k->position] != MEMBER)
        c->comes_before[k->position] = true;
}

/* Marks the kernels that the chain depends on; false if one of them depends on the chain. */
static bool find_predecessors(chain *c, int first) {
    LEHR_EACH (member, c->members)
        LEHR_EACH (need, (*member)->needs)
            come_before(c, *need);
    LEHR_EACH (tail, c->tails) {
        const lehr_buffer *b = (*tail)->kernel.contraction->b;
        if (b->kind == LEHR_BUFFER_INPUT && c->p->uses.at[b->id].writer &&
            c->p->uses.at[b->id].writer->position > (*tail)->position)
            continue;
        come_before(c, c->p->uses.at[b->id].writer);
    }
    for (int i = c->p->schedule->kernels.count - 1; i >= first; i--) {
        if (c->comes_before[i] && (c->roles[i] == TAIL || kernel_at(c, i)->kernel.chain))
            return false;
        for (int j = 0; c->comes_before[i] && j < kernel_at(c, i)->needs.count; j++) {
            const int need = kernel_at(c, i)->needs.at[j]->position;
            if (c->roles[need] == MEMBER)
                return false;
            c->comes_before[need] = true;
        }
    }
    return true;
}

static void move_together(chain *c, int first) {
    lehr_schedule *schedule = c->p->schedule;
    lehr_kernel **old =
        lehr_arena_copy(c->p->arena, schedule->kernels.at, (size_t)schedule->kernels.count * sizeof(lehr_kernel *));
    int next = first;
    for (int group = 0; group < 3; group++)
        for (int i = first; i < schedule->kernels.count; i++)
            if (group == (c->comes_before[i] ? 0 : c->roles[i] == MEMBER ? 1 : 2)) {
                ((lehr_placed *)old[i])->position = next;
                schedule->kernels.at[next++] = old[i];
            }
}

static bool try_chain(chain *c, lehr_placed *first, int number) {
    if (!can_be_member(c, &first->kernel))
        return false;
    add_member(c, first);
    if (!grow(c))
        return false;
    for (const lehr_placed_list *list = &c->members; list; list = list == &c->members ? &c->tails : NULL)
        LEHR_EACH (k, *list)
            if (!reads_by_rows(c, *k))
                return false;
    if (!find_predecessors(c, first->position))
        return false;
    move_together(c, first->position);
    LEHR_EACH (member, c->members)
        (*member)->kernel.chain = number;
    LEHR_EACH (tail, c->tails)
        (*tail)->kernel.sums_chain = number;
    LEHR_EACH (buffer, c->wide)
        (*buffer)->chain = number;
    return true;
}

void lehr_find_chains(lehr_placement *p) {
    const int count = p->schedule->kernels.count;
    role *roles = LEHR_NEW(p->arena, role, count);
    bool *comes_before = LEHR_NEW(p->arena, bool, count);
    for (int i = 0, number = 1; i < count; i++) {
        lehr_placed *k = (lehr_placed *)p->schedule->kernels.at[i];
        if (!lehr_is_contraction(&k->kernel) || lehr_at_most(k->kernel.columns, WIDE - 1) ||
            lehr_at_most(k->kernel.rows, 2 * p->target->chain_rows - 1))
            continue;
        memset(roles, 0, (size_t)count * sizeof *roles);
        memset(comes_before, 0, (size_t)count);
        chain c = {p, p->schedule->exprs.sizes, k->kernel.rows, .roles = roles, .comes_before = comes_before};
        number += try_chain(&c, k, number);
    }
}
