/* A contraction's tasks. Within a block, the rows whose windows have the same terms in bounds form a group, and each
 * group goes to the tile with its own list of terms. So padding costs nothing: it is never multiplied. */
#include "backend/cpu/product.h"

#include <string.h>

#include "base/integers.h"

/* A piece of a cut. */
typedef struct {
    lehr_series along[LEHR_MAX_RANK];
    int64_t start, count; /* its positions, counted row-major */
} box;

static box box_of(const lehr_cut *cut, int64_t piece) {
    box b;
    int64_t outer = piece / cut->ranges;
    const int64_t first = piece % cut->ranges * cut->range, extent = cut->axis[cut->split].extent;
    b.along[cut->split] = (lehr_series){first, lehr_min(cut->range, extent - first), 1};
    b.start = (outer * extent + first) * cut->inner;
    b.count = cut->size ? b.along[cut->split].count * cut->inner : 0;
    for (int i = cut->rank - 1; i > cut->split; i--)
        b.along[i] = (lehr_series){0, cut->axis[i].extent, 1};
    for (int i = cut->split - 1; i >= 0; i--) {
        const int64_t size = lehr_max(cut->axis[i].extent, 1);
        b.along[i] = (lehr_series){outer % size, lehr_min(cut->axis[i].extent, 1), 1};
        outer /= size;
    }
    return b;
}

/* The members of `s` within a range of step 1. */
static lehr_series intersect(lehr_series s, lehr_series range) {
    if (s.first >= range.first && s.first + (s.count - 1) * s.step < range.first + range.count)
        return s;
    const int64_t skipped = lehr_max(0, lehr_ceil_div(range.first - s.first, s.step));
    const int64_t end = lehr_min(s.count, lehr_ceil_div(range.first + range.count - s.first, s.step));
    return (lehr_series){s.first + skipped * s.step, lehr_max(0, end - skipped), s.step};
}

/* Nested loops over a pair of offsets. */
typedef struct {
    int depth;
    struct level {
        int64_t count;
        lehr_offsets step;
    } level[LEHR_MAX_RANK];
} nest;

static void add_level(nest *n, int64_t count, lehr_offsets step) {
    struct level *last = n->depth ? &n->level[n->depth - 1] : NULL;
    if (last && last->step.first == count * step.first && last->step.second == count * step.second)
        *last = (struct level){last->count * count, step};
    else if (count != 1)
        n->level[n->depth++] = (struct level){count, step};
}

/* Lists the offsets that the loops visit, and returns how many. */
static int64_t expand(const nest *n, lehr_offsets *list) {
    int64_t count = 1;
    list[0] = (lehr_offsets){0, 0};
    for (int i = n->depth - 1; i >= 0; i--) {
        const lehr_offsets step = n->level[i].step;
        for (int64_t repeat = 1; repeat < n->level[i].count; repeat++)
            for (int64_t j = 0; j < count; j++)
                list[repeat * count + j] =
                    (lehr_offsets){list[j].first + repeat * step.first, list[j].second + repeat * step.second};
        count *= n->level[i].count;
    }
    return count;
}

/* Takes out the loop that the tile is to run itself: the innermost, unless that is short and another longer. */
static struct level take_run(nest *n) {
    enum { LONG_ENOUGH = 8 };
    if (n->depth == 0)
        return (struct level){.count = 1};
    int best = n->depth - 1;
    for (int i = best - 1; i >= 0 && n->level[best].count < LONG_ENOUGH; i--)
        best = n->level[i].count > n->level[best].count ? i : best;
    const struct level run = n->level[best];
    memmove(&n->level[best], &n->level[best + 1], (size_t)(--n->depth - best) * sizeof run);
    return run;
}

/* One chunk of the sum, for one block. */
typedef struct {
    const lehr_product *p;
    box block, chunk;
    int64_t columns;
    lehr_tiles tiles; /* with a, b and c at their origins */
    int64_t a_origin; /* which for a staged A lies outside its copy */
    lehr_offsets *row_list, *run_list;
    lehr_series rows[LEHR_MAX_RANK], terms[LEHR_MAX_RANK]; /* of the group at hand */
} work;

static void multiply_group(const work *w) {
    const lehr_product *p = w->p;
    lehr_tiles t = w->tiles;
    nest rows = {0}, terms = {0};
    int64_t a = w->a_origin, b = p->packs == LEHR_PACK_IN_TASK ? -w->chunk.start * p->width : 0;
    int64_t c_row = -w->block.start, rows_after = p->rows.size;
    for (int i = 0; i < p->rows.rank; i++) {
        const lehr_bound_axis *axis = &p->rows.axis[i];
        const lehr_bound_window *window = axis->window;
        const lehr_series *s = &w->rows[i];
        rows_after /= axis->extent;
        c_row += s->first * rows_after;
        b += s->first * axis->b_stride;
        a += window ? (window->row_factor * s->first + window->sum_factor * w->terms[window->sum_axis].first +
                       window->shift) /
                          window->divisor * window->a_stride
                    : s->first * axis->a_stride;
        const int64_t a_step =
            window ? window->row_factor * s->step / window->divisor * window->a_stride : axis->a_stride;
        add_level(&rows, s->count, (lehr_offsets){a_step, s->step * rows_after * p->block_stride});
    }
    bool has_terms = true;
    for (int i = 0; i < p->sum.rank; i++) {
        const lehr_bound_axis *axis = &p->sum.axis[i];
        const lehr_bound_window *window = axis->window;
        const lehr_series *s = &w->terms[i];
        has_terms = has_terms && s->count > 0;
        a += s->first * axis->a_stride;
        b += s->first * axis->b_stride;
        const int64_t a_step =
            window ? window->sum_factor * s->step / window->divisor * window->a_stride : axis->a_stride;
        add_level(&terms, s->count, (lehr_offsets){a_step, s->step * axis->b_stride});
    }
    if (has_terms) {
        const struct level run = take_run(&terms);
        t.a += a;
        t.b += p->uses_dots ? 0 : b;
        t.steps = run.count;
        t.a_step = run.step.first;
        t.b_step = run.step.second;
        t.run_count = expand(&terms, w->run_list);
    } else if (t.accumulates) {
        return;
    }
    t.c += c_row * p->block_stride;
    t.row_count = expand(&rows, w->row_list);
    if (p->uses_dots)
        p->isa->multiply_by_dots(&t, &(lehr_columns){(const char *)t.b + b * lehr_stored_bytes(&p->b_reading),
                                                     w->columns, p->source_column_stride, p->b_reading});
    else
        p->isa->multiply(&t);
}

static void each_group(work *w, int i) {
    if (i == w->p->rows.rank) {
        multiply_group(w);
        return;
    }
    const lehr_bound_axis *axis = &w->p->rows.axis[i];
    const lehr_series range = w->block.along[i];
    if (axis->window) {
        LEHR_EACH (span, axis->window->spans) {
            w->rows[i] = intersect(span->rows, range);
            w->terms[axis->window->sum_axis] = intersect(span->terms, w->chunk.along[axis->window->sum_axis]);
            if (w->rows[i].count > 0)
                each_group(w, i + 1);
        }
    } else if (axis->b_stride) { /* each position has a B of its own */
        for (w->rows[i] = (lehr_series){range.first, 1, 1}; w->rows[i].first < range.first + range.count;
             w->rows[i].first++)
            each_group(w, i + 1);
    } else {
        w->rows[i] = range;
        each_group(w, i + 1);
    }
}

static const void *element_of(const void *operand, const lehr_reading *reading, int64_t index) {
    return (const char *)operand + index * lehr_stored_bytes(reading);
}

static void multiply_block(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, lehr_range chunks,
                           bool accumulates, float *c) {
    const int64_t first_panel = at.column_piece * p->panels_per_block;
    float *chunk_of_b = (float *)m->scratch + p->block_floats, *spare = chunk_of_b + p->chunk_floats;
    float *staged_a = spare + p->width, *packed_a = staged_a + p->staged_floats;
    const float *b = p->packs == LEHR_PACK_IN_TASK ? chunk_of_b
                     : p->packs == LEHR_PACK_AHEAD
                         ? m->shared + first_panel * p->panel_stride
                         : element_of(m->b, &p->b_reading, p->b_start + first_panel * p->panel_stride);
    work w = {.p = p, .block = box_of(&p->rows, at.row_piece)};
    w.columns = lehr_min(p->panels_per_block * p->width, p->columns - first_panel * p->width);
    w.row_list = (lehr_offsets *)(packed_a + p->a_floats);
    w.run_list = w.row_list + p->rows.range * p->rows.inner;
    w.tiles = (lehr_tiles){.a = p->stages_a ? staged_a : element_of(m->a, &p->a_reading, p->a_start),
                           .b = b,
                           .c = c,
                           .rows = w.row_list,
                           .runs = w.run_list,
                           .panels = lehr_min(p->panels_per_block, p->panels - first_panel),
                           .b_panel_stride = p->panel_stride,
                           .vectors = p->vectors,
                           .accumulates = accumulates,
                           .pairs = p->a_reading.pairs,
                           .spare = spare,
                           .packed_a = p->packs_a ? packed_a : NULL};
    if (p->is_direct)
        w.tiles.missing = (int)(w.tiles.panels * p->width - w.columns);
    for (int64_t chunk = chunks.start; chunk < chunks.start + chunks.count; chunk++) {
        w.chunk = box_of(&p->sum, chunk);
        memcpy(w.terms, w.chunk.along, (size_t)p->sum.rank * sizeof *w.terms);
        if (p->packs == LEHR_PACK_IN_TASK && w.tiles.panels > 0)
            lehr_pack_terms(p, m->b, (lehr_range){first_panel, w.tiles.panels}, w.chunk.along, chunk_of_b);
        if (p->stages_a && w.block.count > 0 && w.chunk.count > 0)
            w.a_origin = lehr_stage_a(p, m->a, w.block.along, w.chunk.along, staged_a);
        each_group(&w, 0);
        w.tiles.accumulates = true;
    }
}

static float *part_of(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, int64_t part) {
    const int64_t block = at.row_piece * p->column_blocks + at.column_piece;
    return m->shared + p->packed_floats + (block * p->parts + part) * p->block_floats;
}

void lehr_multiply_part(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, int64_t part) {
    const int64_t first = p->sum.pieces * part / p->parts, end = p->sum.pieces * (part + 1) / p->parts;
    multiply_block(p, m, at, (lehr_range){first, end - first}, false, part_of(p, m, at, part));
}

void lehr_multiply_more(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, lehr_range chunks) {
    multiply_block(p, m, at, chunks, chunks.start > 0, part_of(p, m, at, 0));
}

void lehr_finish_block(const lehr_product *p, const lehr_product_memory *m, lehr_block_place at, int64_t slice,
                       lehr_block *block) {
    const box rows = box_of(&p->rows, at.row_piece);
    const int64_t first = rows.count * slice / p->slices, end = rows.count * (slice + 1) / p->slices;
    block->row_begin = rows.start + first;
    block->row_end = rows.start + end;
    block->column_begin = at.column_piece * p->panels_per_block * p->width;
    block->column_end = lehr_min(block->column_begin + p->panels_per_block * p->width, p->columns);
    float *c = p->is_in_memory ? part_of(p, m, at, 0)
               : p->is_direct  ? m->direct + rows.start * p->block_stride + block->column_begin
                               : m->scratch;
    block->product = c + first * p->block_stride;
    block->product_stride = p->block_stride;
    if (!p->is_in_memory)
        multiply_block(p, m, at, (lehr_range){0, p->sum.pieces}, false, c);
    for (int64_t start = first * p->block_stride; p->parts > 1 && start < end * p->block_stride;
         start += p->block_stride)
        for (int64_t part = 1; part < p->parts; part++)
            p->isa->add(c + start, part_of(p, m, at, part) + start, block->column_end - block->column_begin);
}
