/* A statement is first drafted with the rows and columns that suit it best. If a neighbouring kernel covers the same
 * elements, it is drafted again with that kernel's loops, and fused into it if possible. */
#include "schedule/pending_statement.h"

enum {
    WIDEST_VECTOR = 16,
    LONG_ROW = 128, /* from this length on, a partly filled last vector hardly matters */
};

/* A pending statement, written for one choice of columns. */
typedef struct {
    lehr_statement statement;
    lehr_axes row_axes, column_axes;
    lehr_size rows, columns;
} draft;

/* Makes the statement's `count` innermost axes the columns; false if fewer than that may be columns. */
static bool shape_draft(lehr_fuser *f, const lehr_pending_statement *pending, int count, draft *d) {
    const lehr_type *type = &pending->domain->type;
    *d = (draft){.statement = pending->statement};
    for (int i = type->rank - 1; i >= 0 && count > 0; i--) {
        const int8_t axis = lehr_layout_of(f, pending->domain)->axis[i];
        if (lehr_is(type->size[axis], 1))
            continue;
        if (!lehr_has_axis(pending->column_axes, axis))
            return false;
        d->column_axes |= 1U << axis;
        count--;
    }
    d->row_axes = pending->row_axes & ~d->column_axes;
    d->rows = lehr_axes_count(f->g->sizes, type, d->row_axes);
    d->columns = lehr_axes_count(f->g->sizes, type, d->column_axes);
    if (!d->column_axes && d->statement.kind == LEHR_STORE)
        d->statement.kind = LEHR_ROW_STORE;
    return count == 0;
}

static void write_draft(lehr_fuser *f, const lehr_pending_statement *pending, draft *d) {
    const lehr_type *type = &pending->domain->type;
    lehr_exprs *x = f->lowering.exprs;
    lehr_point at = {0};
    lehr_unravel(x->sizes, type, lehr_layout_of(f, pending->domain), d->row_axes,
                 lehr_loop_counter(x, LEHR_LOOP_ROW, d->rows), &at);
    lehr_unravel(x->sizes, type, lehr_layout_of(f, pending->domain), d->column_axes,
                 lehr_loop_counter(x, LEHR_LOOP_COLUMN, d->columns), &at);
    pending->write(f, pending, &at, lehr_long_axes(type) & ~d->row_axes & ~d->column_axes, &d->statement);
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
static int scattered_indices(lehr_fuser *f, const lehr_statement *s) {
    tally t = {.sizes = f->g->sizes};
    lehr_map seen = {.arena = f->g->arena};
    lehr_statement_walk(f->lowering.exprs, s, &seen, tally_expr, &t);
    tally_index(&t, s->index);
    return t.count;
}

/* The innermost axis forms the columns. If that leaves vectors partly empty, more axes are added, as long as no more
 * indices become scattered. */
static draft best_draft(lehr_fuser *f, const lehr_pending_statement *pending) {
    draft best, wider;
    if (!shape_draft(f, pending, 1, &best))
        shape_draft(f, pending, 0, &best);
    write_draft(f, pending, &best);
    for (int count = 2; lehr_at_most(best.columns, LONG_ROW) && best.columns.code % WIDEST_VECTOR != 0 &&
                        shape_draft(f, pending, count, &wider);
         count++) {
        write_draft(f, pending, &wider);
        if (scattered_indices(f, &wider.statement) > scattered_indices(f, &best.statement))
            break;
        best = wider;
    }
    return best;
}

static bool join(lehr_fuser *f, const lehr_pending_statement *pending, const draft *best, lehr_kernel *k) {
    draft d;
    for (int count = pending->statement.kind != LEHR_STORE; shape_draft(f, pending, count, &d); count++) {
        if (!lehr_same(d.rows, k->rows) || (count > 0 && !lehr_same(d.columns, k->columns)))
            continue;
        write_draft(f, pending, &d);
        return scattered_indices(f, &d.statement) <= scattered_indices(f, &best->statement) &&
               lehr_try_to_join(&f->placement, k, &d.statement);
    }
    return false;
}

lehr_kernel *lehr_place_statement(lehr_fuser *f, const lehr_pending_statement *pending) {
    const draft best = best_draft(f, pending);
    const lehr_kernels likely = lehr_likely_kernels(&f->placement, &best.statement);
    LEHR_EACH (k, likely)
        if (join(f, pending, &best, *k))
            return *k;
    return lehr_start_kernel(&f->placement, best.rows, best.columns, NULL, &best.statement);
}

lehr_kernel *lehr_place_statement_alone(lehr_fuser *f, const lehr_pending_statement *pending,
                                        const lehr_contraction *contraction, lehr_axes *column_axes) {
    draft d;
    if (contraction && shape_draft(f, pending, 1, &d))
        write_draft(f, pending, &d);
    else
        d = best_draft(f, pending);
    *column_axes = d.column_axes;
    return lehr_start_kernel(&f->placement, d.rows, d.columns, contraction, &d.statement);
}
