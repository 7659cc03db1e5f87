/* Fourier transforms. One op transforms complex rows, and its gradient is the transform in the other direction. */
#include <inttypes.h>
#include <math.h>

#include <lehr/fft.h>

#include "ops/fft_routine.h"
#include "ops/index.h"
#include "ops/routines.h"

enum { LONGEST_IN_F64 = 2048 };

static lehr_value fft_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    (void)wrt;
    return lehr_emit(g, n->op, LEHR_OPERANDS(dy), &n->type,
                     &(lehr_fft_attributes){!LEHR_ATTRIBUTES(fft, n)->is_inverse});
}

static void fft_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "%s", LEHR_ATTRIBUTES(fft, n)->is_inverse ? "ifft" : "fft");
}

static const lehr_op fft_op = {.name = "fft",
                               .kind = LEHR_OP_ROUTINE,
                               .attribute_bytes = sizeof(lehr_fft_attributes),
                               .routine = &lehr_fft_routine,
                               .verify = lehr_has_operands,
                               .describe = fft_describe,
                               .grad = fft_grad};

/* KISS FFT has only f32. Whole turns are taken off each angle while it is still an integer. */
static lehr_value by_matrix(lehr_graph *g, lehr_value rows, bool is_inverse) {
    const lehr_size length = lehr_size_of(g, rows, -2);
    const lehr_value n = lehr_size_value(g, length), k = lehr_arange(g, length, LEHR_I64);
    const lehr_value steps = lehr_mul(g, lehr_unsqueeze(g, k, 1), k);
    const lehr_value rest = lehr_sub(g, steps, lehr_mul(g, lehr_floor_divide(g, steps, n), n));
    const lehr_value angle =
        lehr_times(g, lehr_div(g, lehr_cast(g, rest, LEHR_F64), n), is_inverse ? 2 * M_PI : -2 * M_PI);
    const lehr_value cosines = lehr_cos(g, angle), sines = lehr_sin(g, angle);
    const lehr_value from_real = lehr_complex(g, cosines, sines);
    const lehr_value from_imaginary = lehr_complex(g, lehr_neg(g, sines), cosines);
    const lehr_value of_real = lehr_matmul(g, lehr_real(g, rows), lehr_flatten(g, from_real, 1, 2));
    const lehr_value of_imaginary = lehr_matmul(g, lehr_imag(g, rows), lehr_flatten(g, from_imaginary, 1, 2));
    return lehr_emit_reshape(g, lehr_add(g, of_real, of_imaginary), lehr_type_of(g, rows));
}

typedef struct {
    const char *op;
    bool is_inverse;
    lehr_fft_norm norm;
} transform;

/* Along the last axis but the pairs. */
static lehr_value transform_rows(lehr_graph *g, lehr_value rows, transform t) {
    const lehr_type *type = lehr_type_of(g, rows);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    const lehr_size length = type->size[type->rank - 2];
    const int longest = type->dtype == LEHR_F64 ? LONGEST_IN_F64 : LEHR_LONGEST_FFT;
    if (lehr_less_now(g, length, lehr_fixed(1)) || lehr_less_now(g, lehr_fixed(longest), length))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, t.op, "the length is %" PRId64 "; in %s it must be 1 to %d",
                           lehr_peek_size(g, length), lehr_dtype_name(type->dtype), longest);
    if ((unsigned)t.norm > LEHR_FFT_FORWARD)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, t.op, "%d is not a norm; use one such as LEHR_FFT_BACKWARD",
                           (int)t.norm);
    const lehr_value y = type->dtype == LEHR_F64
                             ? by_matrix(g, rows, t.is_inverse)
                             : lehr_emit(g, &fft_op, LEHR_OPERANDS(rows), type, &(lehr_fft_attributes){t.is_inverse});
    if (t.norm == (t.is_inverse ? LEHR_FFT_FORWARD : LEHR_FFT_BACKWARD))
        return y;
    const lehr_value n = lehr_emit_size(g, length, type->dtype);
    return lehr_div(g, y, t.norm == LEHR_FFT_ORTHO ? lehr_sqrt(g, n) : n);
}

/* The complex z with the axis last, before its pairs. */
static lehr_value checked_rows(lehr_graph *g, const char *op, lehr_value z, int *axis) {
    const lehr_type *type = lehr_type_of(g, z);
    if (!lehr_check_float(g, op, z))
        return LEHR_NO_VALUE;
    if (type->rank < 2 || lehr_peek_size(g, type->size[type->rank - 1]) != 2)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "found %s; give it a last axis of pairs, as lehr_complex does",
                           lehr_type_text(g, type));
    if (!lehr_check_axis(g, op, type->rank - 1, axis))
        return LEHR_NO_VALUE;
    return lehr_move_axis(g, lehr_fix_axis(g, op, z, type->rank - 1), *axis, type->rank - 2);
}

static lehr_value complex_transform(lehr_graph *g, lehr_value z, int axis, transform t) {
    const lehr_value y = transform_rows(g, checked_rows(g, t.op, z, &axis), t);
    return lehr_stopped(g) ? LEHR_NO_VALUE : lehr_move_axis(g, y, lehr_type_of(g, y)->rank - 2, axis);
}

lehr_value lehr_fft(lehr_graph *g, lehr_value z, int axis, lehr_fft_norm norm) {
    return complex_transform(g, z, axis, (transform){"fft", false, norm});
}

lehr_value lehr_ifft(lehr_graph *g, lehr_value z, int axis, lehr_fft_norm norm) {
    return complex_transform(g, z, axis, (transform){"ifft", true, norm});
}

/* Real signals */

static lehr_size one_sided(lehr_graph *g, lehr_size length) {
    return lehr_size_add(g, lehr_size_div(g, length, lehr_fixed(2)), lehr_fixed(1));
}

/* [count, 1]: whether a frequency has a mirror image other than itself. The others have no imaginary part. */
static lehr_value has_mirror(lehr_graph *g, lehr_size count, lehr_size length) {
    const lehr_value k = lehr_unsqueeze(g, lehr_arange(g, count, LEHR_I64), 1), twice = lehr_add(g, k, k);
    return lehr_logical_and(g, k, lehr_ne(g, twice, lehr_size_value(g, length)));
}

static lehr_value without_impossible_parts(lehr_graph *g, lehr_value rows, lehr_size length) {
    const lehr_value is_real_part = lehr_logical_not(g, lehr_arange(g, lehr_fixed(2), LEHR_I64));
    const lehr_value stays = lehr_logical_or(g, is_real_part, has_mirror(g, lehr_size_of(g, rows, -2), length));
    return lehr_where(g, stays, rows, lehr_full_like(g, rows, 0));
}

lehr_value lehr_rfft(lehr_graph *g, lehr_value x, int axis, lehr_fft_norm norm) {
    const lehr_node *n = lehr_check_float(g, "rfft", x);
    if (!n || !lehr_check_axis(g, "rfft", n->type.rank, &axis))
        return LEHR_NO_VALUE;
    const int last = n->type.rank - 1;
    const lehr_size length = n->type.size[axis];
    const lehr_value column = lehr_unsqueeze(g, lehr_move_axis(g, x, axis, last), -1);
    const lehr_value all =
        transform_rows(g, lehr_pad(g, column, -1, lehr_fixed(0), lehr_fixed(1), 0), (transform){"rfft", false, norm});
    const lehr_value half = lehr_narrow(g, all, last, lehr_fixed(0), one_sided(g, length));
    return lehr_move_axis(g, without_impossible_parts(g, half, length), last, axis);
}

/* A frequency and its mirror image add up to twice its real part. */
lehr_value lehr_irfft(lehr_graph *g, lehr_value z, lehr_size length, int axis, lehr_fft_norm norm) {
    lehr_value rows = checked_rows(g, "irfft", z, &axis);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    if (lehr_less_now(g, length, lehr_fixed(1)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "irfft", "the length is %" PRId64 "; it must be 1 or more",
                           lehr_peek_size(g, length));
    const lehr_size count = lehr_size_min(g, lehr_size_of(g, rows, -2), one_sided(g, length));
    rows = without_impossible_parts(g, lehr_narrow(g, rows, -2, lehr_fixed(0), count), length);
    const lehr_value doubled = lehr_add(g, rows, rows);
    rows = lehr_where(g, has_mirror(g, count, length), doubled, rows);
    rows = lehr_pad(g, rows, -2, lehr_fixed(0), lehr_size_sub(g, length, count), 0);
    const lehr_value y = lehr_real(g, transform_rows(g, rows, (transform){"irfft", true, norm}));
    return lehr_stopped(g) ? LEHR_NO_VALUE : lehr_move_axis(g, y, lehr_type_of(g, y)->rank - 1, axis);
}

/* Short-time transforms */

typedef struct {
    int64_t n_fft, hop, margin;
    lehr_value window; /* [n_fft] */
    lehr_fft_norm norm;
} framing;

static bool check_framing(lehr_graph *g, const char *op, lehr_value x, const lehr_stft_options *options, framing *f) {
    const lehr_stft_options o = options ? *options : (lehr_stft_options){0};
    *f = (framing){o.n_fft, o.hop_length ? o.hop_length : o.n_fft / 4, o.no_center ? 0 : o.n_fft / 2, o.window,
                   o.normalized ? LEHR_FFT_ORTHO : LEHR_FFT_BACKWARD};
    if (f->n_fft < 1 || f->n_fft > LEHR_LONGEST_FFT || f->hop < 1 || f->hop > LEHR_LONGEST_FFT)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "n_fft is %" PRId64 " and hop_length %" PRId64 "; set each to 1 to %d",
                    f->n_fft, f->hop, LEHR_LONGEST_FFT);
    if (!lehr_has_value(f->window))
        f->window = lehr_full(g, LEHR_SHAPE(lehr_fixed(f->n_fft)), 1, lehr_dtype_of(g, x));
    if (!lehr_check_factors(g, op, x, f->window, LEHR_NO_VALUE))
        return false;
    const lehr_type *window = lehr_type_of(g, f->window);
    if (window->rank != 1 || lehr_less_now(g, lehr_fixed(f->n_fft), window->size[0])) {
        lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the window is %s; give a vector of at most n_fft = %" PRId64 " elements",
                    lehr_type_text(g, window), f->n_fft);
        return false;
    }
    const lehr_size spare = lehr_size_sub(g, lehr_fixed(f->n_fft), window->size[0]);
    const lehr_size before = lehr_size_div(g, spare, lehr_fixed(2));
    f->window = lehr_pad(g, f->window, 0, before, lehr_size_sub(g, spare, before), 0);
    return !lehr_stopped(g);
}

/* [frames, n_fft]: the sample that each element of each frame stands for. */
static lehr_value samples_of(lehr_graph *g, const framing *f, lehr_size frames) {
    const lehr_value frame = lehr_unsqueeze(g, lehr_arange(g, frames, LEHR_I64), 1);
    const lehr_value start = lehr_mul(g, frame, lehr_integer(g, f->hop)), margin = lehr_integer(g, f->margin);
    return lehr_sub(g, lehr_add(g, start, lehr_arange(g, lehr_fixed(f->n_fft), LEHR_I64)), margin);
}

lehr_value lehr_stft(lehr_graph *g, lehr_value x, const lehr_stft_options *options) {
    framing f;
    int axis = -1;
    const int rank = lehr_type_of(g, x)->rank;
    if (!check_framing(g, "stft", x, options, &f) || !lehr_check_axis(g, "stft", rank, &axis) ||
        !lehr_check_rank(g, "stft", rank + 2))
        return LEHR_NO_VALUE;
    const lehr_size length = lehr_size_of(g, x, axis);
    const int64_t least = f.margin ? f.margin + 1 : f.n_fft;
    if (lehr_less_now(g, length, lehr_fixed(least)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "stft", "the signal is %s; it needs at least %" PRId64 " samples",
                           lehr_type_text(g, lehr_type_of(g, x)), least);
    const lehr_size reach = lehr_size_add(g, length, lehr_fixed(2 * f.margin - f.n_fft + f.hop));
    const lehr_value sample = lehr_abs(g, samples_of(g, &f, lehr_size_div(g, reach, lehr_fixed(f.hop))));
    const lehr_value last = lehr_size_value(g, lehr_size_sub(g, length, lehr_fixed(1)));
    const lehr_value reflected = lehr_sub(g, last, lehr_abs(g, lehr_sub(g, last, sample)));
    const lehr_value frames = lehr_mul(g, lehr_emit_slices(g, x, axis, reflected), f.window);
    return lehr_transpose(g, lehr_rfft(g, frames, -1, f.norm), -3, -2);
}

/* From [..., frames, n_fft] to [..., length]. */
static lehr_value overlap_add(lehr_graph *g, lehr_value frames, lehr_value sample, lehr_size length) {
    const lehr_type *type = lehr_type_of(g, frames);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    lehr_type signal = lehr_without_axes(type, 3U << (type->rank - 2));
    lehr_append_axis(&signal, length);
    const lehr_value zeros = lehr_full(g, (lehr_shape){signal.rank, signal.size}, 0, type->dtype);
    return lehr_emit_scatter_add(g, zeros, signal.rank - 1, lehr_emit_broadcast(g, sample, type), frames);
}

lehr_value lehr_istft(lehr_graph *g, lehr_value z, lehr_size length, const lehr_stft_options *options) {
    framing f;
    if (!check_framing(g, "istft", z, options, &f))
        return LEHR_NO_VALUE;
    const lehr_type *type = lehr_type_of(g, z);
    if (type->rank < 3 || !lehr_sizes_agree(g, "istft", type->size[type->rank - 3], lehr_fixed(f.n_fft / 2 + 1)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "istft",
                           "found %s; give it [...,%" PRId64 ",frames,2], as lehr_stft does", lehr_type_text(g, type),
                           f.n_fft / 2 + 1);
    const lehr_value frames = lehr_irfft(g, lehr_transpose(g, z, -3, -2), lehr_fixed(f.n_fft), -1, f.norm);
    const lehr_value sample = samples_of(g, &f, type->size[type->rank - 2]);
    const lehr_value signal = overlap_add(g, lehr_mul(g, frames, f.window), sample, length);
    const lehr_value squares = lehr_emit_broadcast(g, lehr_mul(g, f.window, f.window), lehr_type_of(g, sample));
    const lehr_value cover = overlap_add(g, squares, sample, length);
    const lehr_value last_sample = lehr_amax(g, sample, LEHR_ALL_AXES, false);
    const lehr_value is_past_frames = lehr_gt(g, lehr_arange(g, length, LEHR_I64), last_sample);
    const lehr_value envelope = lehr_add(g, cover, is_past_frames);
    lehr_require_for(g, "istft", lehr_gt(g, envelope, lehr_constant(g, 1e-11)), envelope, "the windows leave a gap",
                     "use a shorter hop_length, or centred frames");
    return lehr_div(g, signal, envelope);
}
