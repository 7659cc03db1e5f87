/* The tasks of Winograd's convolution. With a vector for each pixel, along its channels:
 *
 *     tile = A' [ (G weights G') * (B' patch B) ] A             weight gradient = G' [ (A tile A') * (B' patch B) ] G
 *
 * where * is elementwise, and summed over the channels on the left, or over the tiles on the right. So each of the 36
 * points has a matrix product of its own.
 *
 * The transforms mix a whole patch. An infinity would thus spread as NaN, and a huge number would leave its rounding
 * error in pixels that do not depend on it. Both show in the results, which are then computed the plain way. */
#include "backend/cpu/winograd.h"

#include <math.h>
#include <string.h>

#include "backend/cpu/simd/dense.h"
#include "backend/cpu/simd/halves.h"
#include "backend/cpu/simd/matrix.h"
#include "backend/cpu/strides.h"

enum { TILE = LEHR_TILE_SIDE, TAPS = LEHR_TAPS_SIDE, PATCH = LEHR_PATCH_SIDE };

#define EACH_OF(i, count)                                                                                              \
    LEHR_UNROLLED                                                                                                      \
    for (int i = 0; (i) < (count); (i)++)

/* The transforms along one axis. They interpolate at 0, a, -a, b, -b and infinity. These a and b lose fewer digits than
 * the usual 1 and 2. */

static const float a = 0.625F, b = 1.5F;

/* B' */
LEHR_INLINE void transform_inputs(const lehr_vector *x, lehr_vector *to) {
    const lehr_vector even_a = x[4] - b * b * x[2], odd_a = x[3] - b * b * x[1];
    const lehr_vector even_b = x[4] - a * a * x[2], odd_b = x[3] - a * a * x[1];
    to[0] = a * a * b * b * x[0] + (x[4] - (a * a + b * b) * x[2]);
    to[1] = even_a + a * odd_a;
    to[2] = even_a - a * odd_a;
    to[3] = even_b + b * odd_b;
    to[4] = even_b - b * odd_b;
    to[5] = a * a * b * b * x[1] + (x[5] - (a * a + b * b) * x[3]);
}

/* A, and without its scales G: the values of a polynomial with `count` coefficients. */
LEHR_INLINE void evaluate(const lehr_vector *x, const int count, lehr_vector *to) {
    lehr_vector odd_a = x[1], odd_b = x[1];
    if (count > 3) {
        odd_a += a * a * x[3];
        odd_b += b * b * x[3];
    }
    const lehr_vector even_a = x[0] + a * a * x[2], even_b = x[0] + b * b * x[2];
    to[0] = x[0];
    to[1] = even_a + a * odd_a;
    to[2] = even_a - a * odd_a;
    to[3] = even_b + b * odd_b;
    to[4] = even_b - b * odd_b;
    to[5] = x[count - 1];
}

/* The transpose of that. */
LEHR_INLINE void combine(const lehr_vector *x, const int count, lehr_vector *to) {
    const lehr_vector even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4], odd_b = x[3] - x[4];
    to[0] = x[0] + even_a + even_b;
    to[1] = a * odd_a + b * odd_b;
    if (count > 3) {
        to[2] = a * a * even_a + b * b * even_b;
        to[3] = x[5] + a * a * a * odd_a + b * b * b * odd_b;
    } else {
        to[2] = x[5] + a * a * even_a + b * b * even_b;
    }
}

static double scale_along(int point) {
    const double aa = (double)a * a, bb = (double)b * b;
    return 1 / (point == 0 ? aa * bb : point <= 2 ? 2 * aa * (aa - bb) : point <= 4 ? 2 * bb * (bb - aa) : 1);
}

LEHR_INLINE float scale_of(int i, int j) { return (float)(scale_along(i) * scale_along(j)); }

/* Tiles */

typedef struct {
    int64_t image, top, left; /* in y */
} tile;

static tile tile_at(const lehr_winograd *w, int64_t number) {
    const int64_t strip = number / w->tiles_across;
    return (tile){strip / w->tiles_down, strip % w->tiles_down * TILE, number % w->tiles_across * TILE};
}

static tile next_tile(const lehr_winograd *w, tile t) {
    return t.left + TILE < w->y.width   ? (tile){t.image, t.top, t.left + TILE}
           : t.top + TILE < w->y.height ? (tile){t.image, t.top + TILE, 0}
                                        : (tile){t.image + 1, 0, 0};
}

/* Of the tile's first pixel, in the product. */
static int64_t row_of(const lehr_winograd *w, tile t) { return (t.image * w->y.height + t.top) * w->y.width + t.left; }

/* Some channels of a square of pixels, which may reach beyond its image. */
typedef struct {
    const char *corner;
    lehr_dtype dtype;
    int64_t row_bytes, column_bytes, channels;
    unsigned rows, columns; /* a bit for each that is inside */
} square;

static unsigned bits_inside(int64_t first, int side, int64_t extent) {
    return ((1U << lehr_bound(extent - first, 0, side)) - 1) & ~((1U << lehr_bound(-first, 0, side)) - 1);
}

LEHR_INLINE square square_at(const lehr_images *in, const void *data, tile t, int side, lehr_range channels) {
    const int64_t bytes = lehr_float_bytes(in->dtype);
    const int64_t corner = in->start + t.image * in->image_stride + t.top * in->row_stride + t.left * in->column_stride;
    return (square){(const char *)data + (corner + channels.start) * bytes,
                    in->dtype,
                    in->row_stride * bytes,
                    in->column_stride * bytes,
                    channels.count,
                    bits_inside(t.top, side, in->height),
                    bits_inside(t.left, side, in->width)};
}

LEHR_INLINE square patch_of(const lehr_winograd *w, const void *x, tile t, lehr_range channels) {
    return square_at(&w->x, x, (tile){t.image, t.top + w->top, t.left + w->left}, PATCH, channels);
}

LEHR_INLINE bool is_inside(const square *s, int i, int j) { return (s->rows >> i & 1) && (s->columns >> j & 1); }

/* Pixels of `stride` floats, with zeros outside the image and after the last channel. */
static void gather(const square *s, int side, float *to, int64_t stride) {
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++, to += stride)
            for (int64_t channel = 0; channel < stride; channel += LEHR_LANES) {
                lehr_vector x = {0};
                if (is_inside(s, i, j) && channel < s->channels)
                    x = lehr_load_first(s->corner + i * s->row_bytes + j * s->column_bytes +
                                            channel * lehr_float_bytes(s->dtype),
                                        s->dtype, s->channels - channel);
                lehr_store_first(to + channel, LEHR_F32, x, stride - channel);
            }
}

/* Whole vectors of a patch, or with a side of 4 of a tile of y. The points are numbered down the columns. */
LEHR_INLINE void transform_vectors(square s, const int side, const lehr_dtype dtype, float *to, int64_t point_stride) {
    for (; s.channels >= LEHR_LANES; s.channels -= LEHR_LANES, to += LEHR_LANES) {
        lehr_vector half[PATCH][PATCH], x[PATCH], points[PATCH];
        const char *row = s.corner;
        LEHR_ONE_POINTER(s.rows);
        LEHR_ONE_POINTER(s.columns);
        EACH_OF (i, side) {
            EACH_OF (j, side) {
                x[j] = lehr_splat(0);
                if (is_inside(&s, i, j))
                    x[j] = lehr_load_first(row + j * s.column_bytes, dtype, LEHR_LANES);
            }
            side == PATCH ? transform_inputs(x, half[i]) : evaluate(x, side, half[i]);
            row += s.row_bytes;
            LEHR_ONE_POINTER(row);
        }
        float *point = to;
        EACH_OF (j, PATCH) {
            EACH_OF (i, side)
                x[i] = half[i][j];
            side == PATCH ? transform_inputs(x, points) : evaluate(x, side, points);
            EACH_OF (i, PATCH) {
                *(lehr_vector *)point = points[i];
                point += point_stride;
                LEHR_ONE_POINTER(point);
            }
        }
        s.corner += LEHR_LANES * lehr_float_bytes(dtype);
    }
}

LEHR_INLINE void transform_stored(const square *s, const int side, float *to, int64_t point_stride) {
    if (s->dtype == LEHR_F32)
        transform_vectors(*s, side, LEHR_F32, to, point_stride);
    else if (s->dtype == LEHR_BF16)
        transform_vectors(*s, side, LEHR_BF16, to, point_stride);
    else
        transform_vectors(*s, side, LEHR_F16, to, point_stride);
}

static __attribute__((noinline)) void transform_whole(const square *s, int side, float *to, int64_t point_stride) {
    if (side == PATCH)
        transform_stored(s, PATCH, to, point_stride);
    else
        transform_stored(s, TILE, to, point_stride);
}

static void transform(const lehr_winograd *w, square s, int side, float *to) {
    const int64_t whole = s.channels / LEHR_LANES * LEHR_LANES;
    transform_whole(&s, side, to, w->point_stride);
    if (whole == s.channels)
        return;
    lehr_vector pixels[LEHR_POINTS];
    s.corner += whole * lehr_float_bytes(s.dtype);
    s.channels -= whole;
    gather(&s, side, (float *)pixels, LEHR_LANES);
    s = (square){(char *)pixels, LEHR_F32, side * (int64_t)sizeof *pixels, sizeof *pixels, LEHR_LANES, ~0U, ~0U};
    transform_whole(&s, side, to + whole, w->point_stride);
}

/* The way back, to a square of `side`. With a side of 3 it applies G's scales, and adds up the points' squares. */
LEHR_INLINE void combine_points(const float *from, int64_t point_stride, const int side, lehr_vector to[TILE][TILE],
                                lehr_vector *energy) {
    lehr_vector half[PATCH][TILE], x[PATCH];
    EACH_OF (j, PATCH) {
        EACH_OF (i, PATCH) {
            x[i] = *(const lehr_vector *)from;
            from += point_stride;
            LEHR_ONE_POINTER(from);
            if (side == TAPS) {
                x[i] *= scale_of(i, j);
                *energy += x[i] * x[i];
            }
        }
        combine(x, side, half[j]);
    }
    EACH_OF (i, side) {
        EACH_OF (j, PATCH)
            x[j] = half[j][i];
        combine(x, side, to[i]);
    }
}

/* Both are squares: of a result, and of all that was mixed into it. It is trusted if that is finite, and either zero or
 * in some channel at most a thousand times as large. */
LEHR_INLINE bool is_trusted(lehr_vector result, lehr_vector mixed) {
    return !lehr_any(~(mixed < INFINITY)) && (lehr_any(result > mixed * 0x1p-20F) || !lehr_any(mixed > 0));
}

static void multiply(lehr_dense_product product, lehr_prefetcher *ahead) {
    product.factor = 1;
    product.ahead = ahead;
    ahead->lines_per_tile = ahead->lines / lehr_max(product.rows / LEHR_TALLEST_DENSE_TILE, 1) + 1;
    LEHR_FOR_ISA(lehr_multiply_dense)(&product);
}

/* About the pixels that some tiles read, with `top` rows above their own and `side` in all. */
static lehr_memory_rows pixels_of(const lehr_winograd *w, const lehr_images *in, const void *data, lehr_range tiles,
                                  int64_t top, int side, lehr_range channels) {
    if (tiles.count <= 0 || in->column_stride <= 0)
        return (lehr_memory_rows){0};
    const tile first = tile_at(w, tiles.start), last = tile_at(w, tiles.start + tiles.count - 1);
    const int64_t start = first.image * in->image_stride + lehr_max(first.top + top, 0) * in->row_stride;
    const int64_t end = last.image * in->image_stride + lehr_min(last.top + top + side, in->height) * in->row_stride;
    const int64_t bytes = lehr_float_bytes(in->dtype);
    return (lehr_memory_rows){(const char *)data + (in->start + start + channels.start) * bytes,
                              lehr_min((end - start) / in->column_stride, tiles.count * LEHR_POINTS),
                              channels.count * bytes, in->column_stride * bytes};
}

/* In the order of their memory, they arrive far sooner than patch by patch. */
static void fetch_now(lehr_memory_rows pixels) {
    lehr_prefetcher all;
    lehr_start_prefetching(&all, INT64_MAX);
    lehr_want_rows(&all, pixels);
    lehr_prefetch_some(&all);
}

/* One point's share of them. */
static void want_share(lehr_prefetcher *ahead, lehr_memory_rows all, int point) {
    const int64_t first = all.rows * point / LEHR_POINTS;
    if (all.rows > 0)
        lehr_want_rows(ahead, (lehr_memory_rows){(const char *)all.start + first * all.stride_bytes,
                                                 all.rows * (point + 1) / LEHR_POINTS - first, all.row_bytes,
                                                 all.stride_bytes});
}

static int64_t vectors_of(int64_t channels) { return lehr_ceil_div(channels, LEHR_LANES); }

static lehr_range piece_of(int64_t count, int64_t size, int64_t number) {
    return (lehr_range){number * size, lehr_min(size, count - number * size)};
}

/* The output, and the input gradient. The weights are [panel][point, and then tap][input][column]. */

static float *weights_at(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t panel, int point) {
    return m->shared + (panel * (LEHR_POINTS + LEHR_TAPS) + point) * w->x.channels * w->width;
}

static lehr_vector round_in_place(float *at, lehr_dtype dtype) {
    lehr_vector *x = (lehr_vector *)at;
    if (dtype == LEHR_BF16)
        *x = lehr_round_bf16(*x);
    else if (dtype == LEHR_F16)
        *x = lehr_widen_f16(lehr_narrow_f16(*x));
    return *x;
}

static void transform_weights(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t task) {
    const int64_t panel = task % w->panels, point_stride = w->x.channels * w->width;
    const lehr_range outputs = piece_of(w->y.channels, w->width, panel);
    const lehr_range inputs = piece_of(w->x.channels, LEHR_LINE_FLOATS, task / w->panels);
    float *points = weights_at(w, m, panel, 0) + inputs.start * w->width, *taps = points + LEHR_POINTS * point_stride;
    for (int tap = 0; tap < LEHR_TAPS; tap++) {
        const int64_t start = w->weights.start + tap / TAPS * w->weights.row_stride +
                              tap % TAPS * w->weights.column_stride + inputs.start * w->weights.input_stride +
                              outputs.start * w->weights.output_stride;
        const lehr_matrix from = {(char *)m->b + start * lehr_float_bytes(w->weight_dtype),
                                  w->weight_dtype,
                                  inputs.count,
                                  outputs.count,
                                  w->weights.input_stride,
                                  w->weights.output_stride};
        LEHR_FOR_ISA(lehr_copy_matrix)
        (from, lehr_matrix_of_floats(taps + tap * point_stride, inputs.count, w->width, w->width));
    }
    for (int64_t at = 0; at < inputs.count * w->width; at += LEHR_LANES) {
        lehr_vector half[TAPS][PATCH], x[TAPS], column[PATCH];
        EACH_OF (i, TAPS) {
            EACH_OF (j, TAPS)
                x[j] = round_in_place(taps + (i * TAPS + j) * point_stride + at, w->dtype);
            evaluate(x, TAPS, half[i]);
        }
        EACH_OF (j, PATCH) {
            EACH_OF (i, TAPS)
                x[i] = half[i][j];
            evaluate(x, TAPS, column);
            EACH_OF (i, PATCH)
                *(lehr_vector *)(points + (j * PATCH + i) * point_stride + at) = column[i] * scale_of(i, j);
        }
    }
}

typedef struct {
    const lehr_winograd *w;
    const lehr_winograd_memory *m;
    lehr_range columns;
    float *points, *block, *plain;
    int64_t first_row;
} convolution;

/* The patches' points start one place up, so that each product overwrites the operand of the one before. */
static void multiply_points(const convolution *c, int64_t tiles, lehr_memory_rows next_pixels) {
    enum { LONGEST_SUM = 64, CACHED_FLOATS = 64 << 10 }; /* the way back magnifies the error of a long sum */
    const lehr_winograd *w = c->w;
    const int64_t inputs = w->x.channels, first_panel = c->columns.start / w->width;
    const int64_t panels = lehr_ceil_div(c->columns.count, w->width), row_bytes = w->width * (int64_t)sizeof(float);
    lehr_prefetcher ahead;
    for (int point = 0; point < LEHR_POINTS; point++)
        for (int64_t i = 0; i < panels; i++) {
            const float *weights = weights_at(w, c->m, first_panel + i, point);
            const float *next =
                weights_at(w, c->m, first_panel + (i + 1 < panels ? i + 1 : 0), point + (i + 1 == panels));
            for (int64_t first = 0; first < inputs; first += LONGEST_SUM) {
                const int64_t steps = lehr_min(LONGEST_SUM, inputs - first);
                lehr_start_prefetching(&ahead, 0);
                if (LEHR_POINTS * inputs * c->columns.count > CACHED_FLOATS)
                    lehr_want_rows(&ahead, (lehr_memory_rows){next + first * w->width, steps, row_bytes, row_bytes});
                if (i == 0 && first == 0)
                    want_share(&ahead, next_pixels, point);
                multiply((lehr_dense_product){c->points + (point + 1) * w->point_stride + first,
                                              weights + first * w->width,
                                              c->points + point * w->point_stride + i * w->width, w->x_stride, w->width,
                                              w->y_stride, .rows = tiles, .steps = steps,
                                              .vectors = vectors_of(piece_of(c->columns.count, w->width, i).count),
                                              .order = LEHR_A_BY_ROWS, .accumulates = first > 0},
                         &ahead);
            }
        }
}

LEHR_INLINE bool finish_as(const convolution *c, const float *points, float *to, int64_t height, int64_t width) {
    const int64_t stride = c->w->y_stride, row_stride = c->w->y.width * stride, point_stride = c->w->point_stride;
    for (int64_t channel = 0; channel < c->columns.count; channel += LEHR_LANES) {
        lehr_vector y[TILE][TILE], mixed = {0}, least = lehr_splat(INFINITY);
        combine_points(points + channel, point_stride, TILE, y, NULL);
        EACH_OF (i, TILE) {
            lehr_vector squares[TILE];
            EACH_OF (j, TILE) {
                squares[j] = y[i][j] * y[i][j];
                if (i < height && j < width) {
                    *(lehr_vector *)(to + i * row_stride + j * stride + channel) = y[i][j];
                    least = lehr_smaller(least, squares[j]);
                }
            }
            mixed += (squares[0] + squares[1]) + (squares[2] + squares[3]);
        }
        if (!is_trusted(least, mixed))
            return false;
    }
    return true;
}

static void convolve_plainly(const convolution *c, tile t, float *to, int64_t height, int64_t width) {
    const lehr_winograd *w = c->w;
    const int64_t inputs = w->x.channels;
    float *sums = c->plain, *pixels = sums + LEHR_TILE_PIXELS * w->y_stride;
    const square patch = patch_of(w, c->m->a, t, (lehr_range){0, inputs});
    gather(&patch, PATCH, pixels, inputs);
    for (int64_t i = 0; i < height; i++) {
        for (int64_t column = 0; column < c->columns.count; column += w->width)
            for (int row = 0; row < TAPS; row++)
                multiply((lehr_dense_product){pixels + (i + row) * PATCH * inputs,
                                              weights_at(w, c->m, (c->columns.start + column) / w->width,
                                                         LEHR_POINTS + row * TAPS),
                                              sums + column, inputs, w->width, w->y_stride, .rows = TILE,
                                              .steps = TAPS * inputs, .vectors = vectors_of(w->width),
                                              .order = LEHR_A_BY_ROWS, .accumulates = row > 0},
                         &(lehr_prefetcher){0});
        memcpy(to + i * w->y.width * w->y_stride, sums, (size_t)(width * w->y_stride) * sizeof(float));
    }
}

static void finish_tile(const convolution *c, tile t, const float *points) {
    const lehr_winograd *w = c->w;
    const int64_t height = lehr_min(TILE, w->y.height - t.top), width = lehr_min(TILE, w->y.width - t.left);
    float *to = c->block + (row_of(w, t) - c->first_row) * w->y_stride;
    if (!(height == TILE && width == TILE ? finish_as(c, points, to, TILE, TILE)
                                          : finish_as(c, points, to, height, width)))
        convolve_plainly(c, t, to, height, width);
}

static void convolve(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t row_block, int64_t column_block,
                     lehr_block *block) {
    const lehr_range tiles = piece_of(w->tiles, w->tiles_per_task, row_block), inputs = {0, w->x.channels};
    tile t = tile_at(w, tiles.start);
    convolution c = {w, m, piece_of(w->y.channels, w->panels_per_task * w->width, column_block), m->scratch,
                     .first_row = row_of(w, t)};
    c.block = c.points + (LEHR_POINTS + 1) * w->point_stride;
    c.plain = c.block + w->rows_per_block * w->y_stride;
    for (int64_t first = tiles.start; first < tiles.start + tiles.count; first += w->chunk) {
        const int64_t count = lehr_min(w->chunk, tiles.start + tiles.count - first),
                      padded = lehr_round_up(count, LEHR_DENSE_ROWS);
        fetch_now(pixels_of(w, &w->x, m->a, (lehr_range){first, count}, w->top, PATCH, inputs));
        tile reading = t;
        for (int64_t i = 0; i < padded; i++) { /* the padding repeats the last tile */
            transform(w, patch_of(w, m->a, reading, inputs), PATCH, c.points + w->point_stride + i * w->x_stride);
            reading = i + 1 < count ? next_tile(w, reading) : reading;
        }
        /* Past this block too, since a thread mostly takes the next task itself. */
        const lehr_range next = {first + count, lehr_min(w->chunk, w->tiles - first - count)};
        multiply_points(&c, padded, pixels_of(w, &w->x, m->a, next, w->top, PATCH, inputs));
        for (int64_t i = 0; i < count; i++, t = next_tile(w, t))
            finish_tile(&c, t, c.points + i * w->y_stride);
    }
    *block = (lehr_block){.row_begin = c.first_row,
                          .row_end = row_of(w, t),
                          .column_begin = c.columns.start,
                          .column_end = c.columns.start + c.columns.count,
                          .product = c.block,
                          .product_stride = w->y_stride};
}

/* The weight gradient. A part is [row of the product][column]. */

typedef struct {
    const lehr_winograd *w;
    const lehr_winograd_memory *m;
    lehr_range tiles, inputs, outputs;
    float *x_points, *y_points, *plain;
    float *sums; /* [point, or tap][input][column] */
    int64_t sums_stride;
    float *part; /* at the task's first column */
} gradient;

static int64_t part_floats(const lehr_winograd *w) { return LEHR_TAPS * w->x.channels * w->panels * w->width; }

static lehr_vector *place_in_part(const gradient *g, int64_t input, int i, int j, int64_t column) {
    const lehr_winograd *w = g->w;
    const int64_t row =
        (g->inputs.start + input) * w->weights.input_stride + i * w->weights.row_stride + j * w->weights.column_stride;
    return (lehr_vector *)(g->part + row * w->panels * w->width + column);
}

static void add_products(const gradient *g, const float *x, const float *y, int64_t steps, int64_t slot,
                         bool accumulates, lehr_prefetcher *ahead) {
    const lehr_winograd *w = g->w;
    multiply((lehr_dense_product){x, y, g->sums + slot * g->sums_stride, w->x_stride, w->y_stride, w->width,
                                  .rows = lehr_round_up(g->inputs.count, LEHR_DENSE_ROWS), .steps = steps,
                                  .vectors = vectors_of(g->outputs.count), .order = LEHR_A_BY_STEPS,
                                  .accumulates = accumulates},
             ahead);
}

static void sum_points(const gradient *g) {
    const lehr_winograd *w = g->w;
    tile t = tile_at(w, g->tiles.start);
    for (int64_t done = 0; done < g->tiles.count; done += w->chunk) {
        const int64_t count = lehr_min(w->chunk, g->tiles.count - done);
        const lehr_range now = {g->tiles.start + done, count};
        fetch_now(pixels_of(w, &w->x, g->m->a, now, w->top, PATCH, g->inputs));
        fetch_now(pixels_of(w, &w->y, g->m->b, now, 0, TILE, g->outputs));
        for (int64_t i = 0; i < count; i++, t = next_tile(w, t)) {
            transform(w, patch_of(w, g->m->a, t, g->inputs), PATCH, g->x_points + i * w->x_stride);
            transform(w, square_at(&w->y, g->m->b, t, TILE, g->outputs), TILE, g->y_points + i * w->y_stride);
        }
        const lehr_range next = {g->tiles.start + done + count, lehr_min(w->chunk, g->tiles.count - done - count)};
        const lehr_memory_rows next_x = pixels_of(w, &w->x, g->m->a, next, w->top, PATCH, g->inputs),
                               next_y = pixels_of(w, &w->y, g->m->b, next, 0, TILE, g->outputs);
        for (int point = 0; point < LEHR_POINTS; point++) {
            lehr_prefetcher ahead;
            lehr_start_prefetching(&ahead, 0);
            want_share(&ahead, next_x, point);
            want_share(&ahead, next_y, point);
            add_products(g, g->x_points + point * w->point_stride, g->y_points + point * w->point_stride, count, point,
                         done > 0, &ahead);
        }
    }
}

static bool finish_part(const gradient *g) {
    for (int64_t input = 0; input < g->inputs.count; input++)
        for (int64_t column = 0; column < g->outputs.count; column += LEHR_LANES) {
            lehr_vector taps[TILE][TILE], mixed = {0}, squares = {0};
            combine_points(g->sums + input * g->w->width + column, g->sums_stride, TAPS, taps, &mixed);
            EACH_OF (i, TAPS)
                EACH_OF (j, TAPS) {
                    *place_in_part(g, input, i, j, column) = taps[i][j];
                    squares += taps[i][j] * taps[i][j];
                }
            if (!is_trusted(squares, mixed))
                return false;
        }
    return true;
}

static void sum_plainly(const gradient *g) {
    const lehr_winograd *w = g->w;
    float *y = g->plain, *x = y + LEHR_TILE_PIXELS * w->y_stride;
    lehr_prefetcher nothing = {0};
    memset(g->sums, 0, (size_t)(LEHR_TAPS * g->sums_stride) * sizeof(float));
    tile t = tile_at(w, g->tiles.start);
    for (int64_t done = 0; done < g->tiles.count; done++, t = next_tile(w, t)) {
        const square patch = patch_of(w, g->m->a, t, g->inputs), of_y = square_at(&w->y, g->m->b, t, TILE, g->outputs);
        gather(&patch, PATCH, x, w->x_stride);
        gather(&of_y, TILE, y, w->y_stride);
        for (int tap = 0; tap < LEHR_TAPS; tap++)
            for (int64_t row = 0; row < lehr_min(TILE, w->y.height - t.top); row++)
                add_products(g, x + ((row + tap / TAPS) * PATCH + tap % TAPS) * w->x_stride,
                             y + row * TILE * w->y_stride, lehr_min(TILE, w->y.width - t.left), tap, true, &nothing);
    }
    for (int tap = 0; tap < LEHR_TAPS; tap++)
        for (int64_t input = 0; input < g->inputs.count; input++)
            memcpy(place_in_part(g, input, tap / TAPS, tap % TAPS, 0),
                   g->sums + tap * g->sums_stride + input * w->width, (size_t)w->width * sizeof(float));
}

static void sum_part(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t task) {
    const int64_t part = task / (w->panels * w->input_pieces);
    gradient g = {w,
                  m,
                  piece_of(w->tiles, w->tiles_per_task, part),
                  piece_of(w->x.channels, w->inputs_per_task, task / w->panels % w->input_pieces),
                  piece_of(w->y.channels, w->width, task % w->panels),
                  .x_points = m->scratch,
                  .sums_stride = lehr_spread_stride(w->inputs_per_task * w->width)};
    g.y_points = g.x_points + LEHR_POINTS * w->point_stride;
    g.sums = g.y_points + LEHR_POINTS * w->point_stride;
    g.plain = g.sums + LEHR_POINTS * g.sums_stride;
    g.part = m->shared + part * part_floats(w) + g.outputs.start;
    sum_points(&g);
    if (!finish_part(&g))
        sum_plainly(&g);
}

static void add_parts(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t row_block, lehr_block *block) {
    const lehr_range rows = piece_of(LEHR_TAPS * w->x.channels, w->rows_per_block, row_block);
    const int64_t stride = w->panels * w->width;
    float *total = m->shared + rows.start * stride;
    for (int64_t part = 1; part < w->parts; part++)
        for (float *row = total; row < total + rows.count * stride; row += stride)
            for (int64_t column = 0; column < w->y.channels; column += LEHR_LANES)
                *(lehr_vector *)(row + column) += *(lehr_vector *)(row + part * part_floats(w) + column);
    *block = (lehr_block){.row_begin = rows.start,
                          .row_end = rows.start + rows.count,
                          .column_end = w->y.channels,
                          .product = total,
                          .product_stride = stride};
}

static void prepare(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t task) {
    (w->is_weight_gradient ? sum_part : transform_weights)(w, m, task);
}

static void finish(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t row_block, int64_t column_block,
                   lehr_block *block) {
    if (w->is_weight_gradient)
        add_parts(w, m, row_block, block);
    else
        convolve(w, m, row_block, column_block, block);
}

const lehr_winograd_tasks LEHR_FOR_ISA(lehr_winograd) = {prepare, finish};
