/* Chooses how a contraction's operands become the words that the tile multiplies. A word is an f32, or two bf16 of
 * neighbouring terms. Pairing halves one axis of the sum, and the rest of the plan then counts pairs as terms. */
#include <stdlib.h>

#include "backend/cpu/product.h"
#include "base/integers.h"

/* An axis with no window, so that both terms of a pair are in bounds together: one along A's memory, or else the
 * longest. NULL if there is none. */
static lehr_bound_axis *axis_to_pair(lehr_cut *sum) {
    lehr_bound_axis *best = NULL;
    for (lehr_bound_axis *axis = sum->axis; axis < sum->axis + sum->rank; axis++) {
        if (axis->window || axis->extent < 2)
            continue;
        if (axis->a_stride == 1 && axis->extent % 2 == 0)
            return axis;
        best = !best || axis->extent > best->extent ? axis : best;
    }
    return best;
}

static int64_t *stride_in_a(lehr_bound_axis *axis) { return axis->window ? &axis->window->a_stride : &axis->a_stride; }

/* The strides of A, in which each window counts once. Gives how many there are. */
static int list_strides(lehr_product *p, int64_t **strides) {
    int count = 0;
    for (int i = 0; i < p->rows.rank; i++)
        strides[count++] = stride_in_a(&p->rows.axis[i]);
    for (int i = 0; i < p->sum.rank; i++)
        if (!p->sum.axis[i].window)
            strides[count++] = &p->sum.axis[i].a_stride;
    return count;
}

/* If A's pairs lie in its memory as whole words, makes its strides count words. */
static bool read_pairs_in_place(lehr_product *p, const lehr_bound_axis *paired) {
    int64_t *strides[2 * LEHR_MAX_RANK];
    const int count = list_strides(p, strides);
    if (p->a_reading.stored != LEHR_BF16 || p->a_reading.partner != 1 || paired->ends_alone)
        return false;
    for (int i = 0; i < count; i++)
        if (*strides[i] % 2 != 0)
            return false;
    for (int i = 0; i < count; i++)
        *strides[i] /= 2;
    return true;
}

void lehr_choose_words(lehr_product *p) {
    p->stages_a = lehr_converts(&p->a_reading);
    lehr_bound_axis *axis = p->isa->multiplies_pairs && p->a_reading.factor == LEHR_BF16 && !p->uses_dots && p->sum.size
                                ? axis_to_pair(&p->sum)
                                : NULL;
    if (!axis)
        return;
    p->a_reading.pairs = p->b_reading.pairs = true;
    p->a_reading.partner = axis->a_stride;
    p->b_reading.partner = axis->source_stride;
    const int64_t pairs = lehr_ceil_div(axis->extent, 2);
    p->sum.size = p->sum.size / axis->extent * pairs;
    *axis = (lehr_bound_axis){pairs, 2 * axis->a_stride, 2 * axis->b_stride, 2 * axis->source_stride,
                              .ends_alone = axis->extent % 2};
    p->stages_a = !read_pairs_in_place(p, axis);
}

/* Staging */

/* The most positions that a piece has along an axis. */
static int64_t longest_along(const lehr_cut *cut, int axis) {
    const int64_t extent = cut->axis[axis].extent;
    return axis < cut->split ? 1 : axis == cut->split ? lehr_min(cut->range, extent) : extent;
}

static int64_t longest_staged(const lehr_product *p, const lehr_staged_axis *s) {
    if (s->row < 0 || s->term < 0)
        return s->row < 0 ? longest_along(&p->sum, s->term) : longest_along(&p->rows, s->row);
    const lehr_bound_window *w = p->rows.axis[s->row].window;
    const int64_t span = llabs(w->row_factor) * (longest_along(&p->rows, s->row) - 1) +
                         llabs(w->sum_factor) * (longest_along(&p->sum, s->term) - 1);
    return lehr_min(span / w->divisor + 1, w->extent);
}

/* Keeps the list in the order of A's memory, innermost first. */
static void add_staged(lehr_product *p, lehr_staged_axis s) {
    int at = p->staged_rank++;
    for (; at > 0 && llabs(p->staged[at - 1].source_stride) > llabs(s.source_stride); at--)
        p->staged[at] = p->staged[at - 1];
    p->staged[at] = s;
}

void lehr_plan_staging(lehr_product *p) {
    enum { LINE_WORDS = 16, CROWDED_TERMS = 64, CROWDED_ROWS = 512 };
    for (int i = 0; i < p->sum.rank; i++)
        if (!p->sum.axis[i].window)
            add_staged(p, (lehr_staged_axis){-1, i, p->sum.axis[i].a_stride});
    for (int i = 0; i < p->rows.rank; i++) {
        lehr_bound_axis *axis = &p->rows.axis[i];
        if (axis->window || axis->a_stride)
            add_staged(p, (lehr_staged_axis){i, axis->window ? axis->window->sum_axis : -1, *stride_in_a(axis)});
    }
    /* A tile's reads must not crowd into a few sets of the cache. */
    const int64_t crowded = p->staged->term < 0 ? CROWDED_TERMS : CROWDED_ROWS;
    int64_t stride = 1;
    for (lehr_staged_axis *s = p->staged; s < p->staged + p->staged_rank; s++) {
        s->stride = *stride_in_a(s->row < 0 ? &p->sum.axis[s->term] : &p->rows.axis[s->row]) = stride;
        stride *= lehr_max(longest_staged(p, s), 1);
        stride += s == p->staged && stride % crowded == 0 ? LINE_WORDS : 0;
    }
    p->staged_floats = lehr_round_up(stride, LINE_WORDS);
}
