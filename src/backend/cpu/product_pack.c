/* Packs a contraction's B, in which a term may have several axes. */
#include "backend/cpu/product.h"
#include "base/integers.h"

/* Where position `index` of some axes lies in B as it was given. With `batches`, only axes that B has are counted. */
static int64_t source_offset(const lehr_cut *cut, int64_t index, bool batches) {
    int64_t offset = 0;
    for (int i = cut->rank - 1; i >= 0; i--)
        if (!batches || cut->axis[i].source_stride) {
            offset += index % cut->axis[i].extent * cut->axis[i].source_stride;
            index /= cut->axis[i].extent;
        }
    return offset;
}

/* Whether any row uses the term's run along the sum's last axis. On a small map most taps are never used. */
static bool is_run_used(const lehr_cut *sum, int64_t term) {
    for (int i = sum->rank - 2; i >= 0; i--) {
        const lehr_bound_window *window = sum->axis[i].window;
        term /= sum->axis[i + 1].extent;
        const int64_t position = term % sum->axis[i].extent;
        if (window && (position < window->first_used || position >= window->end_of_used))
            return false;
    }
    return true;
}

void lehr_pack_terms(const lehr_product *p, const float *b, lehr_range panels, int64_t first, int64_t end, float *to) {
    const int64_t column = panels.start % p->panels * p->width;
    const float *from =
        b + p->b_start + source_offset(&p->rows, panels.start / p->panels, true) + column * p->source_column_stride;
    const lehr_bound_axis *last = &p->sum.axis[p->sum.rank - 1];
    lehr_packing packing = {.step_stride = last->source_stride,
                            .columns = lehr_min(panels.count * p->width, p->columns - column),
                            .column_stride = p->source_column_stride,
                            .width = p->width,
                            .to_stride = p->width,
                            .panel_stride = p->panel_stride};
    for (int64_t term = first; term < end; term += packing.steps) {
        packing.from = from + source_offset(&p->sum, term, false);
        packing.to = to + (term - first) * p->width;
        packing.steps = lehr_min(last->extent - term % last->extent, end - term);
        if (is_run_used(&p->sum, term))
            p->isa->pack(&packing);
    }
}

void lehr_pack_task(const lehr_product *p, const lehr_product_memory *m, int64_t task) {
    const int64_t piece = task % p->pack_pieces, group = task / p->pack_pieces,
                  groups = lehr_ceil_div(p->panels, p->panels_per_pack);
    lehr_range panels = lehr_shard_of(p->panels, p->panels_per_pack, (int)(group % groups));
    panels.start += group / groups * p->panels;
    const int64_t first = p->sum.size * piece / p->pack_pieces, end = p->sum.size * (piece + 1) / p->pack_pieces;
    lehr_pack_terms(p, m->b, panels, first, end, m->shared + panels.start * p->panel_stride + first * p->width);
}
