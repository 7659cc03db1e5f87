/* Finds the contractions that Winograd's method suits, and cuts them into tasks. */
#include <stdlib.h>

#include "backend/cpu/strides.h"
#include "backend/cpu/winograd.h"

enum {
    PANEL_COLUMNS = 64,
    PANELS_PER_TASK = 2,
    CHUNK_TILES = 24, /* a multiple of every tile's rows */
    GRADIENT_CHUNK_TILES = 32,
    PART_TILES = 128, /* fewer are not worth a part's own transform and memory */
    ENOUGH_TASKS = 32,
    GRADIENT_BLOCK_ROWS = 128,
};

typedef struct {
    const lehr_contraction *c;
    const lehr_sizes *sizes;
    const int64_t *symbols;
} binder;

static int64_t value_of(const binder *b, lehr_size size) { return lehr_sizes_evaluate(b->sizes, size, b->symbols); }

/* The axes of a contraction's rows or of its sum: the two that have windows, and one more. */
typedef struct {
    struct axis {
        int64_t extent, a_stride, b_stride;
        int64_t inner; /* how many positions the later axes have */
    } down, across, other;
} three_axes;

static bool find_axes(const binder *b, const lehr_product_axis *axes, int rank, int down, int across,
                      three_axes *found) {
    *found = (three_axes){.other.extent = 1};
    int64_t inner = 1;
    for (int i = rank - 1; i >= 0; i--) {
        const struct axis next = {value_of(b, axes[i].extent), value_of(b, axes[i].a_stride),
                                  value_of(b, axes[i].b_stride), inner};
        inner *= next.extent;
        if (i == down || i == across)
            *(i == down ? &found->down : &found->across) = next;
        else if (next.extent != 1 && found->other.extent != 1)
            return false;
        else if (next.extent != 1)
            found->other = next;
    }
    return inner > 0;
}

static bool are_taps(const three_axes *axes) {
    return axes->down.extent == LEHR_TAPS_SIDE && axes->across.extent == LEHR_TAPS_SIDE && axes->other.a_stride == 1;
}

/* An input gradient is a convolution whose taps run backwards. */
static void reverse_taps(lehr_winograd *w, int64_t *first_pixel, int64_t *stride) {
    *first_pixel -= LEHR_TAPS_SIDE - 1;
    w->weights.start += (LEHR_TAPS_SIDE - 1) * *stride;
    *stride = -*stride;
}

static bool is_rounded(const lehr_contraction *c, const lehr_buffer *b) {
    return c->dtype != LEHR_F32 && b->dtype != c->dtype;
}

static bool match(const binder *b, lehr_size columns, lehr_winograd *w, int64_t *images) {
    const lehr_contraction *c = b->c;
    if (c->window_count != 2)
        return false;
    const bool is_swapped = c->window[0].row_axis > c->window[1].row_axis;
    const lehr_product_window *down = &c->window[is_swapped], *across = &c->window[!is_swapped];
    three_axes rows, sum;
    if (down->divisor != 1 || down->row_factor != 1 || llabs(down->sum_factor) != 1 || across->divisor != 1 ||
        across->row_factor != 1 || llabs(across->sum_factor) != 1 ||
        !find_axes(b, c->row, c->row_rank, down->row_axis, across->row_axis, &rows) ||
        !find_axes(b, c->sum, c->sum_rank, down->sum_axis, across->sum_axis, &sum) || rows.other.b_stride != 0)
        return false;

    const bool of_weights = !are_taps(&sum);
    const three_axes *taps = of_weights ? &rows : &sum, *pixels = of_weights ? &sum : &rows;
    *images = pixels->other.extent;
    *w = (lehr_winograd){of_weights,
                         c->dtype,
                         c->b->dtype,
                         .x = {c->a->dtype, value_of(b, down->extent), value_of(b, across->extent), taps->other.extent,
                               value_of(b, c->a_start), pixels->other.a_stride, value_of(b, down->a_stride),
                               value_of(b, across->a_stride)},
                         .y = {c->b->dtype, pixels->down.extent, pixels->across.extent, value_of(b, columns),
                               value_of(b, c->b_start), pixels->other.b_stride, pixels->down.b_stride,
                               pixels->across.b_stride},
                         .top = down->shift,
                         .left = across->shift};
    if (!are_taps(taps) || is_rounded(c, c->a))
        return false;
    if (of_weights) {
        w->weights.row_stride = rows.down.inner;
        w->weights.column_stride = rows.across.inner;
        w->weights.input_stride = rows.other.inner;
        return down->sum_factor == 1 && across->sum_factor == 1 && value_of(b, c->b_column_stride) == 1 &&
               !is_rounded(c, c->b);
    }
    w->weights.start = w->y.start;
    w->weights.row_stride = sum.down.b_stride;
    w->weights.column_stride = sum.across.b_stride;
    w->weights.input_stride = sum.other.b_stride;
    w->weights.output_stride = value_of(b, c->b_column_stride);
    if (down->sum_factor < 0)
        reverse_taps(w, &w->top, &w->weights.row_stride);
    if (across->sum_factor < 0)
        reverse_taps(w, &w->left, &w->weights.column_stride);
    return rows.across.inner == 1 && rows.down.inner == w->y.width; /* the rows are whole images */
}

/* The size of each piece, if `count` is cut evenly into pieces of at most `most`, which is a multiple of `unit`. */
static int64_t even_piece(int64_t count, int64_t most, int64_t unit) {
    return lehr_round_up(lehr_ceil_div(count, lehr_ceil_div(count, most)), unit);
}

static int64_t bytes_of(int64_t floats) { return floats * (int64_t)sizeof(float); }

/* A patch and a tile, for what must be computed the plain way. */
static int64_t plain_floats(const lehr_winograd *w) {
    return LEHR_POINTS * w->x_stride + LEHR_TILE_PIXELS * w->y_stride;
}

static void cut_tiles(lehr_winograd *w, int64_t tiles_per_task, int64_t largest_chunk) {
    w->tiles_per_task = tiles_per_task;
    w->parts = lehr_ceil_div(w->tiles, tiles_per_task);
    w->chunk = even_piece(tiles_per_task, largest_chunk, 4);
    w->column_pieces = lehr_ceil_div(w->panels, w->panels_per_task);
    w->input_pieces = lehr_ceil_div(w->x.channels, w->inputs_per_task);
    w->x_stride = lehr_spread_stride(w->inputs_per_task);
    w->y_stride = lehr_spread_stride(w->panels_per_task * w->width);
    w->point_stride = lehr_spread_stride(w->chunk * lehr_max(w->x_stride, w->y_stride));
}

/* A task has whole strips of tiles, so that its pixels are consecutive rows of the product. */
static void plan_convolution(lehr_winograd *w, const lehr_kernel *k) {
    w->panels_per_task = k->whole_rows ? w->panels : even_piece(w->panels, PANELS_PER_TASK, 1);
    w->inputs_per_task = w->x.channels;
    int64_t strips = lehr_ceil_div(CHUNK_TILES, w->tiles_across);
    while (strips * w->tiles_across % 4 != 0 && (strips + 1) * w->tiles_across <= 2L * CHUNK_TILES)
        strips++;
    cut_tiles(w, strips * w->tiles_across, CHUNK_TILES + CHUNK_TILES / 2);
    w->first_tasks = w->panels * lehr_ceil_div(w->x.channels, LEHR_LINE_FLOATS);
    w->rows_per_block = strips * LEHR_TILE_SIDE * w->y.width;
    w->row_blocks = w->parts;
    w->column_blocks = w->column_pieces;
    w->shared_bytes = bytes_of(w->panels * (LEHR_POINTS + LEHR_TAPS) * w->x.channels * w->width);
    w->thread_bytes = bytes_of((LEHR_POINTS + 1) * w->point_stride + w->rows_per_block * w->y_stride + plain_floats(w));
}

static void plan_weight_gradient(lehr_winograd *w) {
    w->panels_per_task = 1;
    w->inputs_per_task = even_piece(w->x.channels, PANEL_COLUMNS, LEHR_LINE_FLOATS);
    const int64_t pieces = w->panels * lehr_ceil_div(w->x.channels, w->inputs_per_task);
    const int64_t parts = lehr_bound(w->tiles / PART_TILES, 1, lehr_ceil_div(ENOUGH_TASKS, pieces));
    cut_tiles(w, lehr_ceil_div(w->tiles, parts), GRADIENT_CHUNK_TILES);
    w->first_tasks = w->parts * pieces;
    w->rows_per_block = GRADIENT_BLOCK_ROWS;
    w->row_blocks = lehr_ceil_div(LEHR_TAPS * w->x.channels, GRADIENT_BLOCK_ROWS);
    w->column_blocks = 1;
    w->shared_bytes = bytes_of(w->parts * LEHR_TAPS * w->x.channels * w->panels * w->width);
    w->thread_bytes = bytes_of(LEHR_POINTS * (2 * w->point_stride + lehr_spread_stride(w->inputs_per_task * w->width)) +
                               plain_floats(w));
}

/* How many pairs of a pixel and a tap meet no padding, along one axis. */
static double pairs_in_bounds(int64_t outputs, int64_t inputs, int64_t first) {
    int64_t pairs = 0;
    for (int64_t tap = first; tap < first + LEHR_TAPS_SIDE; tap++)
        pairs += lehr_max(0, lehr_min(outputs, inputs - tap) - lehr_max(0, -tap));
    return (double)pairs;
}

/* Times are in multiply-adds of a vector. The method is a little less exact, so a small gain does not count. It always
 * multiplies in f32, since transformed numbers would lose too much in 16 bits. */
static bool is_faster(const lehr_winograd *w, int64_t images, const lehr_isa *isa) {
    enum {
        TRANSFORM = 400,
        WEIGHT = 80,
        WEIGHT_VECTOR = 600,
        SMALLEST = 1 << 18,
        PERCENT = 75,
        PERCENT_AGAINST_PAIRS = 50
    };
    const double inputs = (double)w->x.channels, outputs = (double)w->y.channels;
    const double x_vectors = (double)lehr_ceil_div(w->x.channels, isa->lanes),
                 y_vectors = (double)lehr_ceil_div(w->y.channels, isa->lanes);
    const double plain = (double)images * pairs_in_bounds(w->y.height, w->x.height, w->top) *
                         pairs_in_bounds(w->y.width, w->x.width, w->left) * inputs * y_vectors;
    const double transforms = x_vectors * (double)w->column_pieces + y_vectors * (double)w->input_pieces;
    const double weights = w->is_weight_gradient ? (double)w->parts * inputs * y_vectors * WEIGHT_VECTOR
                                                 : inputs * (outputs * WEIGHT + y_vectors * WEIGHT_VECTOR);
    const double own = (double)w->tiles * (LEHR_POINTS * inputs * y_vectors + TRANSFORM * transforms) + weights;
    return plain >= SMALLEST &&
           100 * own <= (isa->multiplies_pairs && w->dtype == LEHR_BF16 ? PERCENT_AGAINST_PAIRS : PERCENT) * plain;
}

bool lehr_plan_winograd(const lehr_kernel *k, const lehr_sizes *sizes, const int64_t *symbols, const lehr_isa *isa,
                        lehr_winograd *w) {
    int64_t images;
    if (k->chain || k->sums_chain || !match(&(binder){k->contraction, sizes, symbols}, k->columns, w, &images) ||
        w->y.channels == 0)
        return false;
    w->tiles_down = lehr_ceil_div(w->y.height, LEHR_TILE_SIDE);
    w->tiles_across = lehr_ceil_div(w->y.width, LEHR_TILE_SIDE);
    w->tiles = images * w->tiles_down * w->tiles_across;
    w->width = even_piece(w->y.channels, PANEL_COLUMNS, LEHR_LINE_FLOATS);
    w->panels = lehr_ceil_div(w->y.channels, w->width);
    if (w->is_weight_gradient)
        plan_weight_gradient(w);
    else
        plan_convolution(w, k);
    return is_faster(w, images, isa);
}
