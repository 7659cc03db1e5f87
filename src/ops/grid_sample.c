/* grid_sample: a gather of the taps around each point, and their weighted sum. Values here are [N, 1, taps..., points],
 * with an axis of taps for each axis of the image. */
#include "ops/index.h"

static const char op[] = "grid_sample";

enum { FIRST_TAP_AXIS = 2 };

static lehr_value plus(lehr_graph *g, lehr_value x, double term) { return lehr_add(g, x, lehr_full_like(g, x, term)); }

/* It passes no gradient. */
static lehr_value floor_of(lehr_graph *g, lehr_value x) {
    const lehr_value truncated = lehr_cast(g, lehr_cast(g, x, LEHR_I64), lehr_dtype_of(g, x));
    return lehr_sub(g, truncated, lehr_cast(g, lehr_gt(g, truncated, x), lehr_dtype_of(g, x)));
}

static lehr_value is_odd(lehr_graph *g, lehr_value whole) {
    return lehr_ne(g, lehr_times(g, floor_of(g, lehr_times(g, whole, 0.5)), 2), whole);
}

/* A tie goes to the even number. */
static lehr_value nearest_of(lehr_graph *g, lehr_value x) {
    const lehr_value below = floor_of(g, x), rest = lehr_sub(g, x, below), half = lehr_full_like(g, x, 0.5);
    const lehr_value is_tie = lehr_eq(g, rest, half), is_nearer_above = lehr_gt(g, rest, half);
    return lehr_add(g, below, lehr_where(g, is_tie, is_odd(g, below), is_nearer_above));
}

/* Reflects x about both ends of [low, low + span], as often as it takes. */
static lehr_value reflect(lehr_graph *g, lehr_value x, double low, lehr_value span) {
    const lehr_value distance = lehr_abs(g, plus(g, x, -low)), flips = floor_of(g, lehr_div(g, distance, span));
    const lehr_value rest = lehr_sub(g, distance, lehr_mul(g, flips, span)), back = lehr_sub(g, span, rest);
    return plus(g, lehr_where(g, is_odd(g, flips), back, rest), low);
}

/* Brings a coordinate into the image, unless zeros lie around that. On the border it gets no gradient. */
static lehr_value bring_inside(lehr_graph *g, lehr_value x, lehr_value size, const lehr_grid_sample_options *o) {
    if (o->padding_mode == LEHR_OUTSIDE_ZEROS)
        return x;
    const lehr_value last = plus(g, size, -1), zero = lehr_full_like(g, x, 0);
    if (o->padding_mode == LEHR_OUTSIDE_REFLECTION && o->align_corners)
        x = reflect(g, x, 0, lehr_maximum(g, last, lehr_full_like(g, last, 1)));
    else if (o->padding_mode == LEHR_OUTSIDE_REFLECTION)
        x = reflect(g, x, -0.5, size);
    x = lehr_where(g, lehr_gt(g, x, zero), x, zero);
    return lehr_where(g, lehr_lt(g, x, last), x, last);
}

/* Keys' kernel with a = -3/4, at a distance of up to 1 for the inner taps, and of 1 to 2 for the outer ones. The outer
 * polynomial is in factors, as its terms would cancel most of their digits. */
static lehr_value cubic_weight(lehr_graph *g, lehr_value distance, lehr_value is_inner) {
    const double a = -0.75;
    const lehr_value d = distance, dd = lehr_mul(g, d, d);
    const lehr_value inner = plus(g, lehr_mul(g, plus(g, lehr_times(g, d, a + 2), -a - 3), dd), 1);
    const lehr_value rest = plus(g, d, -2);
    return lehr_where(g, is_inner, inner, lehr_mul(g, lehr_times(g, plus(g, d, -1), a), lehr_mul(g, rest, rest)));
}

/* The taps along one axis of the image. */
typedef struct {
    lehr_value place, weight;
} taps;

static taps taps_of(lehr_graph *g, lehr_value coordinate, lehr_value size, int tap_axis,
                    const lehr_grid_sample_options *o) {
    const lehr_value scale = lehr_times(g, plus(g, size, o->align_corners ? -1 : 0), 0.5);
    lehr_value x = plus(g, lehr_mul(g, plus(g, coordinate, 1), scale), o->align_corners ? 0 : -0.5);
    const bool is_cubic = o->mode == LEHR_SAMPLE_CUBIC; /* which brings each tap inside by itself */
    x = is_cubic ? x : bring_inside(g, x, size, o);
    if (o->mode == LEHR_SAMPLE_NEAREST)
        return (taps){nearest_of(g, x), lehr_full_like(g, size, 1)};
    const lehr_type ones = lehr_only_axes(lehr_type_of(g, x), 0);
    const lehr_type line = lehr_with_size(&ones, tap_axis, lehr_fixed(is_cubic ? 4 : 2));
    const lehr_value offset = plus(g, lehr_emit_iota(g, &line, 1U << tap_axis), is_cubic ? -1 : 0);
    const lehr_value below = floor_of(g, x), place = lehr_add(g, below, offset);
    const lehr_value ahead = lehr_sub(g, offset, lehr_sub(g, x, below)), behind = lehr_neg(g, ahead);
    const lehr_value distance = lehr_where(g, lehr_gt(g, offset, lehr_full_like(g, offset, 0)), ahead, behind);
    if (!is_cubic)
        return (taps){place, lehr_one_minus(g, distance)};
    const lehr_value weight = cubic_weight(g, distance, lehr_eq(g, lehr_mul(g, offset, offset), offset));
    return (taps){bring_inside(g, place, size, o), weight};
}

static bool check_arguments(lehr_graph *g, const lehr_type *image, const lehr_type *grid,
                            const lehr_grid_sample_options *o) {
    if ((image->rank != 4 && image->rank != 5) || grid->rank != image->rank ||
        !lehr_sizes_agree(g, op, image->size[0], grid->size[0]) ||
        !lehr_sizes_agree(g, op, grid->size[grid->rank - 1], lehr_fixed(image->rank - 2)))
        lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                    "x is %s and the grid is %s; give [N,C,H,W] and [N,H',W',2], or [N,C,D,H,W] and [N,D',H',W',3]",
                    lehr_type_text(g, image), lehr_type_text(g, grid));
    else if ((unsigned)o->mode > LEHR_SAMPLE_CUBIC || (unsigned)o->padding_mode > LEHR_OUTSIDE_REFLECTION)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                    "the mode is %d and the padding mode %d; use such as LEHR_SAMPLE_LINEAR and LEHR_OUTSIDE_ZEROS",
                    (int)o->mode, (int)o->padding_mode);
    return !lehr_stopped(g);
}

/* One of the grid's coordinates. It is not rounded to 16 bits, which could not tell the pixels apart. */
static lehr_value coordinate_of(lehr_graph *g, lehr_value grid, int which, lehr_size samples) {
    const lehr_type *type = lehr_type_of(g, grid);
    lehr_type shape = {.rank = 1, .size = {samples}};
    while (shape.rank < type->rank)
        lehr_append_axis(&shape, lehr_fixed(1));
    lehr_append_axis(&shape, lehr_axes_count(g->sizes, type, lehr_every_axis(type->rank - 2) << 1));
    const lehr_type renamed = lehr_with_size(type, 0, samples);
    grid = lehr_emit_slice(g, lehr_emit_assume(g, grid, &renamed), type->rank - 1, lehr_fixed(which), lehr_fixed(1));
    return lehr_cast(g, lehr_emit_reshape(g, grid, &shape), type->dtype == LEHR_F64 ? LEHR_F64 : LEHR_F32);
}

lehr_value lehr_grid_sample(lehr_graph *g, lehr_value x, lehr_value grid, const lehr_grid_sample_options *options) {
    const lehr_grid_sample_options o = options ? *options : (lehr_grid_sample_options){0};
    const lehr_type *image = lehr_type_of(g, x), *points = lehr_type_of(g, grid);
    if (!lehr_check_factors(g, op, x, grid, LEHR_NO_VALUE) || !check_arguments(g, image, points, &o))
        return LEHR_NO_VALUE;
    lehr_type result = *image;
    lehr_value place = lehr_integer(g, 0), weight = lehr_constant(g, 1), is_inside = lehr_integer(g, 1);
    for (int axis = FIRST_TAP_AXIS; axis < image->rank; axis++) {
        const lehr_value coordinate = coordinate_of(g, grid, image->rank - 1 - axis, image->size[0]);
        const lehr_value size = lehr_emit_size(g, image->size[axis], lehr_dtype_of(g, coordinate));
        const taps t = taps_of(g, coordinate, size, axis, &o);
        const lehr_value is_here = lehr_is_within(g, t.place, image->size[axis]);
        const lehr_value whole = lehr_cast(g, lehr_where(g, is_here, t.place, lehr_constant(g, 0)), LEHR_I64);
        place = lehr_add(g, lehr_mul(g, place, lehr_size_value(g, image->size[axis])), whole);
        is_inside = lehr_logical_and(g, is_inside, is_here);
        weight = lehr_mul(g, weight, t.weight);
        result.size[axis] = points->size[axis - 1];
    }
    place = lehr_where(g, is_inside, place, lehr_integer(g, -1));
    const lehr_type of_channels = lehr_with_size(lehr_type_of(g, place), 1, image->size[1]);
    place = lehr_emit_broadcast(g, place, &of_channels);
    const lehr_value terms = lehr_mul(g, lehr_emit_gather(g, lehr_flatten(g, x, 2, -1), 2, place), weight);
    const lehr_axes tap_axes = lehr_every_axis(image->rank - FIRST_TAP_AXIS) << FIRST_TAP_AXIS;
    return lehr_cast(g, lehr_emit_reshape(g, lehr_emit_reduce(g, LEHR_FN_ADD, terms, tap_axes), &result), image->dtype);
}
