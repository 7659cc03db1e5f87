/* Copies a contraction's operands: B into panels, and a block's part of A into scratch. Either is a box of some axes,
 * which is walked in the order of its source. */
#include <stdlib.h>

#include "backend/cpu/product.h"
#include "base/integers.h"

typedef struct {
    int64_t count, from_stride, to_stride;
    bool ends_alone; /* it runs over pairs, and the last has no second term */
} copy_axis;

/* The first axis is the columns of lehr_packing. */
typedef struct {
    const lehr_isa *isa;
    lehr_packing packing;
    int rank;
    copy_axis axis[1 + 2 * LEHR_MAX_RANK];
} copy;

static const void *moved(const lehr_packing *packing, const void *from, int64_t elements) {
    return (const char *)from + elements * lehr_stored_bytes(&packing->reading);
}

static void skip(copy *c, const copy_axis *axis, int64_t positions) {
    c->packing.from = moved(&c->packing, c->packing.from, positions * axis->from_stride);
    c->packing.to += positions * axis->to_stride;
}

static void add_axis(copy *c, copy_axis axis, int64_t first) {
    skip(c, &axis, first);
    c->axis[c->rank++] = axis;
}

static bool continues(const copy_axis *outer, const copy_axis *inner) {
    return outer->from_stride == inner->count * inner->from_stride &&
           outer->to_stride == inner->count * inner->to_stride;
}

/* Leaves the axes after the columns as few as can be, with the shortest stride in the source first. */
static void simplify(copy *c) {
    const int given = c->rank;
    c->rank = 1;
    for (int i = 1; i < given; i++) {
        copy_axis axis = c->axis[i];
        if (axis.count == 1)
            continue;
        if (axis.from_stride < 0) {
            skip(c, &axis, axis.count - 1);
            axis = (copy_axis){axis.count, -axis.from_stride, -axis.to_stride};
        }
        int at = c->rank++;
        for (; at > 1 && c->axis[at - 1].from_stride > axis.from_stride; at--)
            c->axis[at] = c->axis[at - 1];
        c->axis[at] = axis;
    }
    const int sorted = c->rank, first_to_merge = c->packing.width ? 1 : 0; /* panels have their own columns */
    c->rank = 1;
    for (int i = 1; i < sorted; i++)
        if (c->rank > first_to_merge && continues(&c->axis[i], &c->axis[c->rank - 1]))
            c->axis[c->rank - 1].count *= c->axis[i].count;
        else
            c->axis[c->rank++] = c->axis[i];
}

static void walk(const copy *c, int axis, lehr_packing packing) {
    if (axis < 2) {
        c->isa->pack(&packing);
        return;
    }
    for (int64_t i = 0; i < c->axis[axis].count; i++) {
        walk(c, axis - 1, packing);
        packing.from = moved(&packing, packing.from, c->axis[axis].from_stride);
        packing.to += c->axis[axis].to_stride;
    }
}

/* With no width, the columns make one panel. */
static void run(copy c) {
    for (int i = 0; i < c.rank; i++)
        if (c.axis[i].count <= 0)
            return;
    for (int i = 0; i < c.rank; i++)
        if (c.axis[i].ends_alone) {
            c.axis[i].ends_alone = false;
            c.axis[i].count--;
            run(c);
            skip(&c, &c.axis[i], c.axis[i].count);
            c.axis[i].count = 1;
            c.packing.reading.lacks_partner = true;
        }
    simplify(&c);
    const copy_axis steps = c.rank > 1 ? c.axis[1] : (copy_axis){.count = 1};
    c.packing.columns = c.axis[0].count;
    c.packing.column_stride = c.axis[0].from_stride;
    c.packing.width = c.packing.width ? c.packing.width : c.packing.columns;
    c.packing.steps = steps.count;
    c.packing.step_stride = steps.from_stride;
    c.packing.to_stride = steps.to_stride;
    walk(&c, c.rank - 1, c.packing);
}

static bool ends_alone(const lehr_bound_axis *axis, lehr_series terms) {
    return axis->ends_alone && terms.first + terms.count == axis->extent;
}

/* B */

/* Where a batch starts in B as it was given. */
static int64_t batch_offset(const lehr_cut *rows, int64_t batch) {
    int64_t offset = 0;
    for (int i = rows->rank - 1; i >= 0; i--)
        if (rows->axis[i].source_stride) {
            offset += batch % rows->axis[i].extent * rows->axis[i].source_stride;
            batch /= rows->axis[i].extent;
        }
    return offset;
}

/* On a small map, most taps meet only padding. */
static lehr_series used_terms(const lehr_bound_axis *axis, lehr_series terms) {
    if (!axis->window)
        return terms;
    const int64_t first = lehr_max(terms.first, axis->window->first_used);
    return (lehr_series){first, lehr_min(terms.first + terms.count, axis->window->end_of_used) - first, 1};
}

void lehr_pack_terms(const lehr_product *p, const void *b, lehr_range panels, const lehr_series *terms, float *to) {
    const int64_t column = panels.start % p->panels * p->width;
    copy c = {p->isa, {.to = to, .width = p->width, .panel_stride = p->panel_stride, .reading = p->b_reading}};
    c.packing.from = moved(&c.packing, b, p->b_start + batch_offset(&p->rows, panels.start / p->panels));
    add_axis(&c, (copy_axis){lehr_min(panels.count * p->width, p->columns - column), p->source_column_stride}, column);
    for (int i = 0; i < p->sum.rank; i++) {
        const lehr_bound_axis *axis = &p->sum.axis[i];
        const lehr_series used = used_terms(axis, terms[i]);
        c.packing.to -= terms[i].first * axis->b_stride;
        add_axis(&c, (copy_axis){used.count, axis->source_stride, axis->b_stride, ends_alone(axis, used)}, used.first);
    }
    run(c);
}

void lehr_pack_task(const lehr_product *p, const lehr_product_memory *m, int64_t task) {
    const int64_t piece = task % p->pack_pieces, group = task / p->pack_pieces,
                  groups = lehr_ceil_div(p->panels, p->panels_per_pack);
    lehr_range panels = lehr_shard_of(p->panels, p->panels_per_pack, (int)(group % groups));
    panels.start += group / groups * p->panels;
    lehr_series terms[LEHR_MAX_RANK];
    for (int i = 0; i < p->sum.rank; i++)
        terms[i] = (lehr_series){0, p->sum.axis[i].extent, 1};
    const lehr_bound_axis *cut = &p->sum.axis[p->pack_axis];
    const int64_t first = cut->extent * piece / p->pack_pieces, end = cut->extent * (piece + 1) / p->pack_pieces;
    terms[p->pack_axis] = (lehr_series){first, end - first, 1};
    lehr_pack_terms(p, m->b, panels, terms, m->shared + panels.start * p->panel_stride + first * cut->b_stride);
}

/* A */

/* The positions in bounds that a window's rows meet with those terms. */
static lehr_series positions_in_window(const lehr_bound_window *w, lehr_series rows, lehr_series terms) {
    const int64_t corner = w->row_factor * rows.first + w->sum_factor * terms.first + w->shift;
    const int64_t by_rows = w->row_factor * (rows.count - 1), by_terms = w->sum_factor * (terms.count - 1);
    const int64_t first = lehr_max(lehr_ceil_div(corner + lehr_min(by_rows, 0) + lehr_min(by_terms, 0), w->divisor), 0);
    const int64_t last = lehr_floor_div(corner + lehr_max(by_rows, 0) + lehr_max(by_terms, 0), w->divisor);
    return (lehr_series){first, lehr_min(last + 1, w->extent) - first, 1};
}

int64_t lehr_stage_a(const lehr_product *p, const void *a, const lehr_series *rows, const lehr_series *terms,
                     float *to) {
    copy c = {p->isa, {.to = to, .reading = p->a_reading}};
    c.packing.from = moved(&c.packing, a, p->a_start);
    int64_t origin = 0;
    for (const lehr_staged_axis *s = p->staged; s < p->staged + p->staged_rank; s++) {
        const lehr_series along = s->row < 0 ? terms[s->term]
                                  : s->term < 0
                                      ? rows[s->row]
                                      : positions_in_window(p->rows.axis[s->row].window, rows[s->row], terms[s->term]);
        origin -= along.first * s->stride;
        add_axis(&c,
                 (copy_axis){along.count, s->source_stride, s->stride,
                             s->row < 0 && ends_alone(&p->sum.axis[s->term], along)},
                 along.first);
    }
    c.packing.to = to;
    run(c);
    return origin;
}
