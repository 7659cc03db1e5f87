/* Chooses a contraction's blocking from its sizes. */
#include <stdlib.h>

#include "backend/cpu/emit.h"
#include "backend/cpu/peak.h"
#include "backend/cpu/product.h"
#include "base/integers.h"
#include "base/memory.h"

enum {
    BLOCK_COLUMNS = 256,
    MAX_BLOCK_ROWS = 1024,
    PACKED_BLOCK_COLUMNS = 1024, /* where A is packed, which each block does for itself */
    PACKED_BLOCK_ROWS = 384,
    SMALL_BLOCK_FLOATS = 128 * 128, /* whose packing still costs little beside its products */
    ROWS_WORTH_A_COPY = 128,        /* of B, in each task */
    CHUNK_TERMS = 256,
    TILE_ROWS = 24, /* a multiple of every tile's */
    STRIP_FLOATS = 12 << 10,
    ENOUGH_TASKS = 32,
    TASKS_PER_THREAD = 6,
    TASK_PRODUCTS = 1 << 20, /* fewer are not worth a task */
    SLICE_FLOATS = 32 << 10,
    LONG_SUM = 1536,
    PART_TERMS = 512,
    NEAR = 128, /* rows of B this close together are as good as packed */
    PACK_TASK_FLOATS = 32 << 10,
    PAGE_FLOATS = 1024,
};

typedef struct {
    const lehr_sizes *sizes;
    const int64_t *symbols;
    lehr_arena *arena;
} binder;

static int64_t value_of(const binder *b, lehr_size size) { return lehr_sizes_evaluate(b->sizes, size, b->symbols); }

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a < 0 ? -a : a; }

static lehr_series terms_in_bounds(const lehr_bound_window *w, int64_t row, int64_t terms) {
    lehr_series found = {.step = w->divisor / gcd(w->sum_factor, w->divisor)};
    for (int64_t k = 0; k < terms; k++) {
        const int64_t scaled = w->row_factor * row + w->sum_factor * k + w->shift;
        if (scaled >= 0 && scaled < w->extent * w->divisor && scaled % w->divisor == 0 && found.count++ == 0)
            found.first = k;
    }
    return found;
}

/* An input gradient's taps run backwards through A. Reversed, they continue the channels, which makes longer runs. */
static void reverse_taps(const binder *b, lehr_contraction *c, lehr_product_window *w, int64_t *b_start) {
    lehr_product_axis *taps = &c->sum[w->sum_axis];
    const int64_t last = lehr_max(value_of(b, taps->extent) - 1, 0), b_stride = value_of(b, taps->b_stride);
    w->shift += w->sum_factor * last;
    w->sum_factor = -w->sum_factor;
    *b_start += last * b_stride;
    taps->b_stride = lehr_fixed(-b_stride);
}

/* Windows that neither overlap nor meet padding, such as an image's patches, are two plain axes of A. Those can be
 * paired and merged. Gives false, and changes nothing, for any other window. */
static bool flatten_window(const binder *b, lehr_contraction *c, const lehr_product_window *w, int64_t *a_start) {
    lehr_product_axis *row = &c->row[w->row_axis], *term = &c->sum[w->sum_axis];
    const int64_t rows = value_of(b, row->extent), terms = value_of(b, term->extent);
    if (w->divisor != 1 || w->row_factor <= 0 || w->sum_factor <= 0 || rows < 2 || terms < 2)
        return false;
    const int64_t by_rows = w->row_factor * (rows - 1), by_terms = w->sum_factor * (terms - 1);
    const bool overlaps = by_terms >= w->row_factor && by_rows >= w->sum_factor;
    if (overlaps || w->shift < 0 || w->shift + by_rows + by_terms >= value_of(b, w->extent))
        return false;
    const int64_t stride = value_of(b, w->a_stride);
    row->a_stride = lehr_fixed(w->row_factor * stride);
    term->a_stride = lehr_fixed(w->sum_factor * stride);
    *a_start += w->shift * stride;
    return true;
}

static lehr_bound_window *bind_window(const binder *b, const lehr_contraction *c, const lehr_product_window *from) {
    lehr_bound_window *w = LEHR_NEW(b->arena, lehr_bound_window, 1);
    *w = (lehr_bound_window){from->row_factor,
                             from->sum_factor,
                             from->shift,
                             from->divisor,
                             .a_stride = value_of(b, from->a_stride),
                             .extent = value_of(b, from->extent)};
    const int64_t rows = value_of(b, c->row[from->row_axis].extent), terms = value_of(b, c->sum[from->sum_axis].extent);
    const int64_t period = w->divisor / gcd(w->row_factor, w->divisor);
    for (int64_t phase = 0; phase < lehr_min(period, rows); phase++)
        for (int64_t row = phase; row < rows; row += period) {
            const lehr_series found = terms_in_bounds(w, row, terms);
            lehr_span *last = row == phase ? NULL : &w->spans.at[w->spans.count - 1];
            if (last && last->terms.first == found.first && last->terms.count == found.count)
                last->rows.count++;
            else
                LEHR_PUSH(b->arena, w->spans, {{row, 1, period}, found});
        }
    w->first_used = terms;
    LEHR_EACH (span, w->spans)
        if (span->terms.count > 0) {
            w->first_used = lehr_min(w->first_used, span->terms.first);
            w->end_of_used =
                lehr_max(w->end_of_used, span->terms.first + (span->terms.count - 1) * span->terms.step + 1);
        }
    return w;
}

/* Drops an axis of one position, and merges one that continues the last in both operands. */
static void append_axis(const binder *b, lehr_cut *cut, const lehr_product_axis *from, lehr_bound_window *window) {
    const int64_t b_stride = value_of(b, from->b_stride);
    const lehr_bound_axis next = {value_of(b, from->extent), value_of(b, from->a_stride), b_stride, b_stride, window};
    cut->size *= next.extent;
    if (next.extent == 1 && !window)
        return;
    lehr_bound_axis *last = cut->rank ? &cut->axis[cut->rank - 1] : NULL;
    if (last && !last->window && !window && last->a_stride == next.a_stride * next.extent &&
        last->b_stride == next.b_stride * next.extent)
        *last = (lehr_bound_axis){last->extent * next.extent, next.a_stride, b_stride, b_stride, NULL};
    else
        cut->axis[cut->rank++] = next;
}

static void bind_axes(const binder *b, const lehr_contraction *given, lehr_product *p) {
    lehr_contraction *c = lehr_arena_copy(b->arena, given, sizeof *given);
    lehr_bound_window *of_row[LEHR_MAX_RANK] = {0}, *of_sum[LEHR_MAX_RANK] = {0};
    for (lehr_product_window *w = c->window; w < c->window + c->window_count; w++) {
        if (flatten_window(b, c, w, &p->a_start))
            continue;
        if (w->sum_factor < 0)
            reverse_taps(b, c, w, &p->b_start);
        of_row[w->row_axis] = of_sum[w->sum_axis] = bind_window(b, c, w);
    }
    p->rows.size = p->sum.size = 1;
    for (int i = 0; i < c->row_rank; i++)
        append_axis(b, &p->rows, &c->row[i], of_row[i]);
    for (int i = 0; i < c->sum_rank; i++) {
        append_axis(b, &p->sum, &c->sum[i], of_sum[i]);
        if (of_sum[i])
            of_sum[i]->sum_axis = p->sum.rank - 1;
    }
    for (lehr_cut *cut = &p->rows; cut; cut = cut == &p->rows ? &p->sum : NULL)
        if (cut->rank == 0)
            cut->axis[cut->rank++].extent = 1;
    p->batches = 1;
    for (int i = 0; i < p->rows.rank; i++)
        p->batches *= p->rows.axis[i].b_stride ? p->rows.axis[i].extent : 1;
}

/* Into pieces of about `target` positions and at most half as many again. A range is a multiple of
 * `unit` where it can be. There is always a piece, if only an empty one. */
static void cut_into(lehr_cut *cut, int64_t target, int64_t unit) {
    cut->split = cut->rank - 1;
    cut->inner = 1;
    while (cut->size && cut->split > 0 && cut->inner * cut->axis[cut->split].extent <= target + target / 2)
        cut->inner *= cut->axis[cut->split--].extent;
    const int64_t extent = lehr_max(cut->axis[cut->split].extent, 1);
    const int64_t even = lehr_ceil_div(extent, lehr_ceil_div(extent, lehr_max(target / cut->inner, 1)));
    cut->range = cut->inner == 1 ? lehr_round_up(even, unit) : even > unit && even < extent ? even / unit * unit : even;
    cut->ranges = lehr_ceil_div(extent, cut->range);
    cut->pieces = cut->size ? cut->size / (extent * cut->inner) * cut->ranges : 1;
}

/* How far apart B's rows may lie before a copy pays. */
static int64_t farthest_rows_in_place(const lehr_product *p) {
    if (p->rows.size <= p->batches * TILE_ROWS) /* each is read about once */
        return PAGE_FLOATS / 2;
    return p->packs_a && p->sum.size > PACK_TASK_FLOATS / lehr_max(p->columns, 1) ? p->width : NEAR;
}

static int outermost_in_b(const lehr_cut *sum) {
    int outermost = 0;
    for (int i = 1; i < sum->rank; i++)
        if (llabs(sum->axis[i].source_stride) * (sum->axis[i].extent - 1) >
            llabs(sum->axis[outermost].source_stride) * (sum->axis[outermost].extent - 1))
            outermost = i;
    return outermost;
}

/* A copy of a huge B, such as a language model's output layer, would take as much memory again and stay in no cache. If
 * few blocks of rows read it, each packs for itself what it needs. */
static bool has_few_rows_for_huge_b(const lehr_product *p) {
    enum { HUGE_FLOATS = 8 << 20, FEW_ROWS = 1024 };
    return (double)p->sum.size * (double)p->columns >= HUGE_FLOATS && p->rows.size <= FEW_ROWS;
}

static bool should_pack_in_task(const lehr_product *p) {
    return p->batches == 1 &&
           (p->rows.pieces == 1 || (has_few_rows_for_huge_b(p) && p->rows.range * p->rows.inner >= ROWS_WORTH_A_COPY));
}

/* Packed, B is [batch][panel][term][column]. */
static void plan_packing(lehr_product *p) {
    p->panel_stride = p->uses_dots ? p->width * p->source_column_stride : p->width;
    if (p->uses_dots)
        return;
    if (!lehr_converts(&p->b_reading) && p->source_column_stride == 1 && p->columns % p->width == 0 &&
        llabs(p->sum.axis[p->sum.rank - 1].b_stride) <= farthest_rows_in_place(p))
        return;
    int64_t stride = p->width;
    for (int i = p->sum.rank - 1; i >= 0; i--) {
        p->sum.axis[i].b_stride = stride;
        stride *= p->sum.axis[i].extent;
    }
    if (should_pack_in_task(p)) {
        p->packs = LEHR_PACK_IN_TASK;
        p->panel_stride = p->sum.range * p->sum.inner * p->width;
        p->chunk_floats = p->panels_per_block * p->panel_stride;
        return;
    }
    p->packs = LEHR_PACK_AHEAD;
    p->panel_stride = stride;
    stride *= p->panels;
    for (int i = p->rows.rank - 1; i >= 0; i--)
        if (p->rows.axis[i].source_stride) {
            p->rows.axis[i].b_stride = stride;
            stride *= p->rows.axis[i].extent;
        }
    p->packed_floats = stride;
    p->panels_per_pack = p->source_column_stride == 1 ? lehr_bound(p->panels, 1, BLOCK_COLUMNS / p->width) : 1;
    p->pack_axis = outermost_in_b(&p->sum);
    p->pack_pieces = lehr_min(lehr_ceil_div(p->panel_stride * p->panels_per_pack, PACK_TASK_FLOATS),
                              p->sum.axis[p->pack_axis].extent);
    p->pack_tasks = p->batches * lehr_ceil_div(p->panels, p->panels_per_pack) * p->pack_pieces;
}

/* A block of the product and a chunk of B, of this size each, share the second-level cache with the rest. */
static int64_t cached_floats(void) {
    enum { USUAL = 256 << 10 };
    const int64_t cache = lehr_cache_bytes(2);
    return (cache ? lehr_bound(USUAL, cache / 4, lehr_max(cache / 2, USUAL / 2)) : USUAL) / (int64_t)sizeof(float);
}

/* So that each pass of a chain has whole pieces. The cut has one axis. */
static void fit_chain(lehr_cut *cut, int64_t positions_in_pass, int64_t unit) {
    while (positions_in_pass % cut->range != 0)
        cut->range -= unit;
    cut->pieces = cut->ranges = lehr_ceil_div(cut->size, cut->range);
}

static void cut_blocks(lehr_product *p, const lehr_product_setting *setting, int64_t rows, int64_t panels) {
    p->panels_per_block = lehr_ceil_div(p->panels, lehr_max(1, lehr_ceil_div(p->panels, lehr_max(panels, 1))));
    p->column_blocks = p->panels ? lehr_ceil_div(p->panels, p->panels_per_block) : 1;
    cut_into(&p->rows, rows, TILE_ROWS);
    if (setting->is_member)
        fit_chain(&p->rows, LEHR_CHAIN_ROWS, TILE_ROWS);
    p->blocks = p->rows.size ? p->rows.pieces * p->column_blocks : 0;
}

static bool has_windows(const lehr_cut *cut) {
    for (int i = 0; i < cut->rank; i++)
        if (cut->axis[i].window)
            return true;
    return false;
}

static int64_t worthwhile_tasks(const lehr_product *p, int64_t most) {
    const double products = (double)p->rows.size * (double)p->columns * (double)p->sum.size;
    return products > (double)most * TASK_PRODUCTS ? most : 1 + (int64_t)products / TASK_PRODUCTS;
}

/* The tasks that run at one time. */
static int64_t blocks_in_round(const lehr_product *p, const lehr_product_setting *setting) {
    return setting->is_member ? LEHR_CHAIN_ROWS / p->rows.range * p->column_blocks : p->blocks;
}

/* How far apart in A two terms, or two rows, lie that follow one another. */
static int64_t step_in_a(const lehr_product *p, const lehr_cut *cut) {
    const lehr_bound_axis *axis = &cut->axis[cut->rank - 1];
    const lehr_bound_window *w = axis->window;
    return llabs(!w ? axis->a_stride : (cut == &p->sum ? w->sum_factor : w->row_factor) * w->a_stride);
}

/* Transposing B into panels pays only if many rows use them, or if the sum is too short to hide the adding of lanes. */
static bool should_use_dots(const lehr_product *p) {
    enum { FEW_ROWS = 48, FEW_ROWS_FOR_PAIRS = 8, TERMS_PER_ROW = 8, SHORTEST = 64 };
    const bool could_pair = p->isa->multiplies_pairs && p->a_reading.factor == LEHR_BF16;
    const lehr_bound_axis *terms = p->sum.axis;
    return p->sum.rank == 1 && !terms->window && terms->a_stride == 1 && terms->b_stride == 1 &&
           terms->extent >= SHORTEST &&
           p->rows.size <=
               p->batches * lehr_min(terms->extent / TERMS_PER_ROW, could_pair ? FEW_ROWS_FOR_PAIRS : FEW_ROWS);
}

/* A copy of A pays if many panels use it, or if a few do and it lies badly, which a staged A never does. */
static bool should_pack_a(const lehr_product *p) {
    if (!p->stages_a && step_in_a(p, &p->sum) >= LEHR_FAR_STEP)
        return p->panels > 1;
    const bool rows_share_cache_sets = !p->stages_a && step_in_a(p, &p->rows) % PAGE_FLOATS == 0;
    return p->rows.size >= PACKED_BLOCK_ROWS / 3 && p->sum.size >= CHUNK_TERMS / 4 &&
           p->columns >= (rows_share_cache_sets ? BLOCK_COLUMNS : 2 * BLOCK_COLUMNS);
}

static int64_t terms_of(const lehr_product *p) { return p->sum.size * lehr_terms_per_word(p); }

/* Few blocks with a long sum are too few tasks, as is one block that is too small to cut. Each part of the sum takes as
 * much memory as the result, so a result that makes enough tasks in smaller blocks is cut into those instead. */
static int64_t count_parts(const lehr_product *p, const lehr_product_setting *setting) {
    const int64_t blocks = blocks_in_round(p, setting);
    const bool is_small = p->rows.size < 2L * TILE_ROWS && p->columns < 2L * LEHR_NARROWEST_TASK;
    const bool is_large = p->packs_a && !setting->is_member &&
                          (double)p->rows.size * (double)p->columns >= ENOUGH_TASKS * SMALL_BLOCK_FLOATS;
    if (!blocks || blocks > ENOUGH_TASKS / 2 || is_large || setting->is_tail || (terms_of(p) < LONG_SUM && !is_small))
        return 1;
    const int64_t most = lehr_bound(lehr_ceil_div(terms_of(p), PART_TERMS), 1, p->sum.pieces);
    return lehr_min(lehr_ceil_div(worthwhile_tasks(p, ENOUGH_TASKS), blocks), most);
}

/* All that decides how sums are grouped. */
static void plan_blocks(lehr_product *p, const lehr_kernel *k, const lehr_product_setting *setting) {
    p->uses_dots = should_use_dots(p);
    lehr_choose_words(p);
    p->packs_a = !p->uses_dots && should_pack_a(p);
    /* Long runs of an A that is read in place stream best. */
    const bool streams = !p->packs_a && !p->stages_a && step_in_a(p, &p->sum) == 1 && !k->whole_rows;
    if (p->uses_dots)
        cut_into(&p->sum, LEHR_DOT_TERMS, p->isa->lanes);
    else
        cut_into(&p->sum, streams ? 2 * CHUNK_TERMS : CHUNK_TERMS, 1);
    if (setting->is_tail)
        fit_chain(&p->sum, LEHR_CHAIN_ROWS / lehr_terms_per_word(p), 1);
    const int64_t cached = cached_floats(), terms = lehr_max(p->sum.range * p->sum.inner, CHUNK_TERMS);
    const int64_t widest = streams ? lehr_min(cached / terms, BLOCK_COLUMNS) : BLOCK_COLUMNS;
    cut_blocks(p, setting, TILE_ROWS, k->whole_rows ? p->panels : lehr_max(widest, LEHR_NARROWEST_TASK) / p->width);
    const int64_t columns = lehr_max(1, p->panels_per_block) * p->width, wanted = worthwhile_tasks(p, ENOUGH_TASKS);

    int64_t rows = lehr_bound(cached / columns, TILE_ROWS, MAX_BLOCK_ROWS);
    if (terms_of(p) < LONG_SUM)
        rows = lehr_bound(p->rows.size * p->column_blocks / wanted, 4L * TILE_ROWS, rows);
    /* With one chunk, B stays in cache from task to task, and a small block leaves it the room. */
    if (p->sum.pieces == 1 && !has_windows(&p->rows) && p->rows.size > 8L * TILE_ROWS)
        rows = lehr_min(rows, lehr_max(STRIP_FLOATS / columns, 2L * TILE_ROWS));
    if (p->stages_a && !has_windows(&p->rows))
        rows = lehr_min(rows, PACKED_BLOCK_ROWS);
    cut_blocks(p, setting, rows, p->panels_per_block);
    p->parts = count_parts(p, setting);
    /* With column sums, more threads cannot have shorter blocks. */
    const bool starts_short = k->sums_columns && !has_few_rows_for_huge_b(p);
    if (p->packs_a && p->parts == 1)
        cut_blocks(p, setting, starts_short ? PACKED_BLOCK_ROWS / 4 : PACKED_BLOCK_ROWS,
                   k->whole_rows ? p->panels : PACKED_BLOCK_COLUMNS / p->width);
}

/* Smaller blocks are slower, but leave no thread idle. Column sums are grouped by the rows of a block, which then stay.
 */
static void cut_for_threads(lehr_product *p, const lehr_kernel *k, const lehr_product_setting *setting) {
    int64_t wanted = setting->threads > 1 ? worthwhile_tasks(p, (int64_t)TASKS_PER_THREAD * setting->threads) : 1;
    if (wanted > setting->threads) /* three tasks take two threads as long as four do */
        wanted = lehr_round_up(wanted, setting->threads);
    for (int64_t before = 0; p->blocks > before && blocks_in_round(p, setting) * p->parts < wanted;) {
        const int64_t rows = p->rows.range * p->rows.inner, columns = p->panels_per_block * p->width;
        const bool may_narrow = !lehr_has_fixed_ends(k) && columns >= 2L * LEHR_NARROWEST_TASK;
        const int64_t shortest = has_few_rows_for_huge_b(p) && may_narrow ? ROWS_WORTH_A_COPY : TILE_ROWS;
        const bool may_shorten = !k->sums_columns && rows >= 2 * shortest;
        before = p->blocks;
        if (may_shorten && (!may_narrow || 2 * rows > columns)) {
            cut_blocks(p, setting, rows / 2, p->panels_per_block);
        } else if (may_narrow) {
            p->panels_per_block = lehr_ceil_div(p->panels_per_block, 2);
            p->column_blocks = lehr_ceil_div(p->panels, p->panels_per_block);
            p->blocks = p->rows.pieces * p->column_blocks;
        }
    }
}

static void lay_out_blocks(lehr_product *p, const lehr_kernel *k, const lehr_product_setting *setting) {
    const int64_t rows = p->rows.range * p->rows.inner, columns = lehr_max(1, p->panels_per_block) * p->width;
    /* An odd number of cache lines keeps a tile's rows out of one another's sets. */
    p->block_stride = columns >= NEAR ? lehr_round_up(columns, 32) + 16 : columns;
    p->block_floats = lehr_round_up(rows * p->block_stride, LEHR_ALIGNMENT);
    p->is_in_memory = p->parts > 1 || setting->is_tail;
    p->slices =
        p->is_in_memory && lehr_is(k->slots, 0) ? lehr_bound(rows * columns * p->parts / SLICE_FLOATS, 1, rows) : 1;
}

/* A block that several chunks add to is better off in scratch, whose rows lie close. Rows that end within a panel are
 * delicate: a loop and the tile of dots go past their end, and blocks that lie side by side share cache lines. */
static void use_direct_output(const binder *b, lehr_product *p, const lehr_direct_output *direct) {
    const bool fits = p->columns % p->width == 0 || (direct->is_all && !p->uses_dots && p->column_blocks == 1);
    p->is_direct = direct->buffer && fits && !p->is_in_memory && p->sum.pieces == 1;
    if (p->is_direct) {
        p->block_stride = value_of(b, direct->row_stride);
        p->block_floats = 0;
    }
}

lehr_product lehr_plan_product(const lehr_kernel *k, const lehr_sizes *sizes, const int64_t *symbols,
                               const lehr_product_setting *setting, lehr_arena *arena) {
    const lehr_isa *isa = setting->isa;
    const binder b = {sizes, symbols, arena};
    const lehr_contraction *c = k->contraction;
    lehr_product p = {.isa = isa,
                      .a_reading = {c->a->dtype, c->dtype},
                      .b_reading = {c->b->dtype, c->dtype},
                      .a_start = value_of(&b, c->a_start),
                      .b_start = value_of(&b, c->b_start),
                      .columns = value_of(&b, k->columns),
                      .source_column_stride = value_of(&b, c->b_column_stride)};
    bind_axes(&b, c, &p);
    p.vectors = isa->choose_vectors(p.columns);
    p.width = (int64_t)p.vectors * isa->lanes;
    p.panels = lehr_ceil_div(p.columns, p.width);
    plan_blocks(&p, k, setting);
    cut_for_threads(&p, k, setting);
    lay_out_blocks(&p, k, setting);
    use_direct_output(&b, &p, setting->direct);
    plan_packing(&p);

    const int64_t rows = p.rows.range * p.rows.inner, terms = p.sum.range * p.sum.inner;
    p.packed_floats = lehr_round_up(p.packed_floats, LEHR_ALIGNMENT);
    p.shared_bytes =
        (p.packed_floats + (p.is_in_memory ? p.parts * p.blocks * p.block_floats : 0)) * (int64_t)sizeof(float);
    p.a_floats = p.packs_a ? lehr_round_up(rows, TILE_ROWS) * terms : 0;
    if (p.stages_a)
        lehr_plan_staging(&p);
    p.thread_bytes =
        (p.block_floats + p.chunk_floats + p.width + p.staged_floats + p.a_floats) * (int64_t)sizeof(float) +
        (rows + terms) * (int64_t)sizeof(lehr_offsets);
    return p;
}
