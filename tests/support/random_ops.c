/* The ops of random graphs. Each keeps its operands within its domain, and bounds its result. */
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "support/random_builder.h"

#define ONE_OF(b, table) ((table)[below(b, LEHR_LENGTH(table))])

typedef lehr_value unary_op(lehr_graph *g, lehr_value x);
typedef lehr_value binary_op(lehr_graph *g, lehr_value x, lehr_value y);

static item moved(item x, lehr_value value) { return (item){value, x.bound, x.grain}; }
static item rounded(lehr_value value, double bound) { return (item){value, bound, 0}; }
static item either(item x, item y, lehr_value value) {
    return (item){value, fmax(x.bound, y.bound), fmin(x.grain, y.grain)};
}

static lehr_shape shape_of(const lehr_type *type) { return (lehr_shape){type->rank, type->size}; }
static int some_axis(builder *b, item x) { return below(b, type_of(b, x).rank); }
static lehr_size size_of(builder *b, item x, int axis) { return lehr_size_of(b->g, x.value, axis); }
static item cast_like(builder *b, item x, item model) {
    return moved(x, lehr_cast(b->g, x.value, lehr_dtype_of(b->g, model.value)));
}
static item as_real(builder *b, item x) { return is_real(b, x) ? x : moved(x, lehr_cast(b->g, x.value, b->real)); }
static item as_number(builder *b, item x) { return type_of(b, x).dtype == LEHR_BOOL ? as_real(b, x) : x; }

/* Where a gradient jumps, rounding could choose the side. */
static lehr_value at_kink(builder *b, item x, bool is_safe) { return is_safe ? x.value : lehr_detach(b->g, x.value); }

/* A float of at most that magnitude. */
static item tamed(builder *b, item x, double limit) {
    x = as_real(b, x);
    if (x.bound <= limit)
        return x;
    const double factor = exp2(floor(log2(limit / x.bound)));
    return (item){lehr_mul(b->g, x.value, lehr_constant(b->g, factor)), x.bound * factor, x.grain * factor};
}

/* From 1/2 to 17. */
static lehr_value positive(builder *b, item x) {
    const lehr_value small = tamed(b, x, 4).value;
    return lehr_add(b->g, lehr_mul(b->g, small, small), lehr_constant(b->g, 0.5));
}

/* A value that broadcasts with x. */
static item partner(builder *b, item x) {
    lehr_type type = type_of(b, x);
    const int kind = below(b, 10);
    if (kind == 0 && is_real(b, x))
        return (item){one_in(b, 2) ? lehr_number(b->g, -0.75) : lehr_constant(b->g, 1), 1, 0.25};
    if (kind == 1)
        return moved(x, shuffled(b, x.value));
    if (one_in(b, 10))
        type.dtype = (lehr_dtype)(LEHR_I64 + below(b, 4));
    for (int axis = 0; kind < 6 && axis < type.rank; axis++) {
        if (lehr_is(type.size[axis], 1) && one_in(b, 2))
            type.size[axis] = size_beside(b, &type);
        else if (one_in(b, 2))
            type.size[axis] = lehr_fixed(1);
    }
    if (type.rank > 0 && lehr_is(type.size[0], 1) && one_in(b, 2))
        type = lehr_without_axes(&type, 1);
    return item_like(b, type);
}

/* Pointwise */

static item squash(builder *b, item x) {
    static unary_op *const ops[] = {lehr_sin, lehr_cos, lehr_tanh, lehr_erf, lehr_sigmoid};
    unary_op *op = ONE_OF(b, ops);
    return rounded(op(b->g, tamed(b, x, 32).value), 1);
}

static item exponential(builder *b, item x) {
    x = tamed(b, x, 4);
    return rounded((one_in(b, 3) ? lehr_expm1 : lehr_exp)(b->g, x.value), exp(x.bound));
}

static item activation(builder *b, item x) {
    static unary_op *const smooth[] = {lehr_silu, lehr_gelu, lehr_gelu_tanh, lehr_softplus, lehr_mish};
    static unary_op *const kinked[] = {lehr_relu6, lehr_hardsigmoid, lehr_hardswish};
    x = tamed(b, x, 16);
    const int kind = below(b, is_exact(x) ? 8 : 4);
    const lehr_value value = kind < 4    ? ONE_OF(b, smooth)(b->g, x.value)
                             : kind == 4 ? lehr_leaky_relu(b->g, x.value, 0.125)
                             : kind == 5 ? lehr_elu(b->g, x.value, 0.5)
                             : kind == 6 ? lehr_clamp(b->g, x.value, -1, 0.5)
                                         : ONE_OF(b, kinked)(b->g, x.value);
    return rounded(value, x.bound + 1);
}

static item dropout(builder *b, item x) {
    return (item){lehr_dropout(b->g, as_real(b, x).value, 0.5), 2 * x.bound, x.grain};
}

static item magnitude(builder *b, item x) {
    x = tamed(b, x, 4);
    const lehr_value imag = positive(b, cast_like(b, item_like(b, type_of(b, x)), x));
    return rounded(lehr_complex_abs(b->g, lehr_complex(b->g, x.value, imag)), 18);
}

static item of_positive(builder *b, item x) {
    static unary_op *const ops[] = {lehr_log, lehr_log1p, lehr_sqrt, lehr_rsqrt};
    unary_op *op = ONE_OF(b, ops);
    return rounded(op(b->g, positive(b, x)), 5);
}

static item kink(builder *b, item x) {
    static unary_op *const ops[] = {lehr_relu, lehr_relu, lehr_abs, lehr_neg};
    unary_op *op = ONE_OF(b, ops);
    return moved(x, op(b->g, at_kink(b, as_number(b, x), op == lehr_neg || is_exact(x))));
}

static item add(builder *b, item x) {
    const item y = as_number(b, partner(b, x));
    const lehr_value value = one_in(b, 2) ? lehr_add(b->g, x.value, y.value) : lehr_sub(b->g, y.value, x.value);
    return (item){value, x.bound + y.bound, fmin(x.grain, y.grain)};
}

static item multiply(builder *b, item x) {
    const item y = partner(b, x);
    return (item){lehr_mul(b->g, x.value, y.value), x.bound * y.bound, x.grain * y.grain};
}

static item divide(builder *b, item x) {
    x = as_real(b, x);
    return rounded(lehr_div(b->g, x.value, positive(b, partner(b, x))), 2 * x.bound);
}

static item power(builder *b, item x) {
    const lehr_value exponent = one_in(b, 3) ? lehr_constant(b->g, 2) : tamed(b, partner(b, as_real(b, x)), 2).value;
    return rounded(lehr_pow(b->g, positive(b, x), exponent), 17 * 17);
}

static item extreme_of_two(builder *b, item x) {
    const item y = partner(b, x);
    const bool is_safe = is_exact(x) && is_exact(y);
    binary_op *op = one_in(b, 2) ? lehr_maximum : lehr_minimum;
    return either(x, y, op(b->g, at_kink(b, x, is_safe), at_kink(b, y, is_safe)));
}

static item compare(builder *b, item x) {
    static binary_op *const ops[] = {lehr_eq, lehr_ne, lehr_lt,          lehr_le,
                                     lehr_gt, lehr_ge, lehr_logical_and, lehr_logical_or};
    const item y = partner(b, x);
    binary_op *op = ONE_OF(b, ops);
    return is_exact(x) && is_exact(y) ? (item){op(b->g, x.value, y.value), 1, 1} : NO_ITEM;
}

static item choose(builder *b, item x) {
    item condition = compare(b, x);
    if (!lehr_has_value(condition.value)) {
        const lehr_type type = type_of(b, x);
        condition = new_input(b, lehr_with_dtype(&type, LEHR_BOOL), 1);
    }
    const item y = partner(b, moved(x, lehr_where(b->g, condition.value, x.value, x.value)));
    return either(x, y, lehr_where(b->g, condition.value, x.value, y.value));
}

static item cast(builder *b, item x) {
    const lehr_dtype dtype = (lehr_dtype)below(b, LEHR_BOOL + 1);
    if (lehr_is_float(dtype))
        return moved(x, lehr_cast(b->g, x.value, dtype == LEHR_F32 ? b->real : dtype));
    if (!is_exact(x) || (dtype == LEHR_U8 && is_real(b, x)))
        return NO_ITEM;
    return (item){lehr_cast(b->g, x.value, dtype), x.bound, 1};
}

static item add_positions(builder *b, item x) {
    const int axis = some_axis(b, x);
    const lehr_type type = type_of(b, x), line = lehr_only_axes(&type, 1U << axis);
    const lehr_dtype dtype = type.dtype == LEHR_BOOL ? LEHR_I32 : type.dtype;
    const lehr_value term = one_in(b, 3)
                                ? lehr_size_value(b->g, type.size[axis])
                                : lehr_reshape(b->g, lehr_arange(b->g, type.size[axis], dtype), shape_of(&line));
    return (item){lehr_add(b->g, x.value, term), x.bound + (double)most(b, type.size[axis]), fmin(x.grain, 1)};
}

/* Movement */

static lehr_value permuted(builder *b, lehr_value x) {
    int64_t order[LEHR_MAX_RANK];
    const int rank = lehr_type_of(b->g, x)->rank;
    lehr_random_permutation(&b->choices, order, rank);
    return lehr_permute(b->g, x, (lehr_ints){rank, order});
}

/* From 0 to `size`. */
static lehr_size part_of(builder *b, lehr_size size) {
    const int kind = below(b, 4);
    if (kind == 0)
        return lehr_size_div(b->g, size, lehr_fixed(2 + below(b, 2)));
    const lehr_size amount = kind == 1 ? some_size(b, most(b, size)) : lehr_fixed(below(b, least(b, size) + 1));
    return lehr_size_min(b->g, size, amount);
}

lehr_value shuffled(builder *b, lehr_value x) {
    const lehr_type type = *lehr_type_of(b->g, x);
    if (type.rank == 0)
        return x;
    if (type.rank > 1 && one_in(b, 2))
        return lehr_reshape(b->g, permuted(b, x), shape_of(&type));
    const int axis = below(b, type.rank);
    const lehr_size head = part_of(b, type.size[axis]), tail = lehr_size_sub(b->g, type.size[axis], head);
    const lehr_value parts[] = {lehr_narrow(b->g, x, axis, head, tail),
                                lehr_narrow(b->g, x, axis, lehr_fixed(0), head)};
    return lehr_cat(b->g, parts, LEHR_LENGTH(parts), axis);
}

static item permute(builder *b, item x) { return moved(x, permuted(b, x.value)); }

static item flatten(builder *b, item x) {
    const int rank = type_of(b, x).rank, first = below(b, rank - 1);
    return moved(x, lehr_flatten(b->g, x.value, first, first + 1 + below(b, rank - 1 - first)));
}

static lehr_type with_axis(const lehr_type *type, int place, lehr_size size) {
    lehr_type wider = {.dtype = type->dtype};
    for (int axis = 0; axis <= type->rank; axis++)
        lehr_append_axis(&wider, axis == place ? size : type->size[axis - (axis > place)]);
    return wider;
}

/* Moves a factor of one size to a new axis, or deals all sizes out anew. */
static item reshape(builder *b, item x) {
    const lehr_type from = type_of(b, x);
    if (one_in(b, 3))
        return moved(x, lehr_reshape(b->g, x.value, lehr_shape_of(b->g, permuted(b, x.value))));
    const int axis = some_axis(b, x);
    lehr_size factor = lehr_fixed(2 + below(b, 7)), rest;
    for (;; factor.code--) {
        rest = lehr_size_div(b->g, from.size[axis], factor);
        if (always_equal(b, lehr_size_mul(b->g, rest, factor), from.size[axis]))
            break;
    }
    const lehr_type divided = lehr_with_size(&from, axis, rest);
    const lehr_type to = with_axis(&divided, one_in(b, 2) ? axis + 1 : below(b, from.rank + 1), factor);
    return moved(x, lehr_reshape(b->g, x.value, shape_of(&to)));
}

static item broadcast(builder *b, item x) {
    const lehr_type from = type_of(b, x);
    const int axis = below(b, from.rank + 1);
    const lehr_type to = with_axis(&from, axis, size_beside(b, &from));
    return moved(x, lehr_broadcast_to(b->g, lehr_unsqueeze(b->g, x.value, axis), shape_of(&to)));
}

static item narrow(builder *b, item x) {
    const int axis = some_axis(b, x);
    const lehr_size size = size_of(b, x, axis), start = one_in(b, 3) ? lehr_fixed(0) : part_of(b, size);
    const lehr_size rest = lehr_size_sub(b->g, size, start);
    const lehr_size length = one_in(b, 2) ? rest : lehr_size_sub(b->g, rest, part_of(b, rest));
    return most(b, length) > 0 ? moved(x, lehr_narrow(b->g, x.value, axis, start, length)) : NO_ITEM;
}

static item pad(builder *b, item x) {
    const int axis = some_axis(b, x), fill = below(b, 2);
    const lehr_size before = one_in(b, 3) ? lehr_fixed(0) : some_size(b, 17);
    const lehr_size after = one_in(b, 3) ? lehr_fixed(0) : some_size(b, 5);
    return either(x, (item){.bound = 1, .grain = 1}, lehr_pad(b->g, x.value, axis, before, after, fill));
}

static item concatenate(builder *b, item x) {
    enum { MANY = 10 };
    const int axis = some_axis(b, x), count = one_in(b, 15) ? MANY : 2 + below(b, 2), own = below(b, count);
    const lehr_type type = type_of(b, x);
    lehr_value parts[MANY];
    item all = x;
    for (int i = 0; i < count; i++) {
        const lehr_size length = one_in(b, 2) ? type.size[axis] : some_size(b, most(b, type.size[axis]) + 2);
        const item part = i == own ? x : item_like(b, lehr_with_size(&type, axis, length));
        parts[i] = cast_like(b, part, x).value;
        all = either(all, part, LEHR_NO_VALUE);
    }
    return moved(all, lehr_cat(b->g, parts, count, axis));
}

static void reverse_elements(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user) {
    (void)count, (void)user;
    const size_t bytes = lehr_dtype_bytes(in->dtype), total = (size_t)in->count * bytes;
    for (size_t done = 0; done < total; done += bytes)
        memcpy((char *)out->data + done, (const char *)in->data + total - done - bytes, bytes);
}

static const lehr_custom_op reversal;

static lehr_value reverse_gradient(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt,
                                   lehr_value dy, void *user) {
    (void)in, (void)count, (void)out, (void)wrt, (void)user;
    return lehr_custom(g, &reversal, &dy, 1);
}

static const lehr_custom_op reversal = {.name = "reverse", .compute = reverse_elements, .grad = reverse_gradient};

static item reverse(builder *b, item x) { return moved(x, lehr_custom(b->g, &reversal, &x.value, 1)); }

/* Indexing */

/* As in PyTorch, terms that are scattered onto one place are added one by one in f32, so many of them lose digits. */
static bool is_crowded(builder *b, lehr_size picks, lehr_size places) {
    enum { PICKS_PER_PLACE = 100 };
    return most(b, lehr_size_sub(b->g, picks, lehr_size_mul(b->g, places, lehr_fixed(PICKS_PER_PLACE)))) > 0;
}

static item gather(builder *b, item x) {
    const int axis = some_axis(b, x), kind = below(b, 5);
    const lehr_type type = type_of(b, x), rest = lehr_without_axes(&type, 1U << axis);
    if (least(b, type.size[axis]) == 0)
        return NO_ITEM;
    if (kind == 0 && is_exact(x))
        return moved(x, lehr_gather(b->g, x.value, axis, lehr_argmax(b->g, as_number(b, x).value, axis, true)));
    lehr_type picked = lehr_with_size(&type, axis, size_beside(b, &rest)), list = {0};
    if (is_crowded(b, picked.size[axis], type.size[axis]))
        return NO_ITEM;
    if (kind < 3)
        return moved(x, lehr_gather(b->g, x.value, axis, new_indices(b, picked, type.size[axis])));
    picked = rest;
    for (int rank = below(b, 3); rank > 0; rank--) {
        lehr_append_axis(&list, size_beside(b, &picked));
        lehr_append_axis(&picked, list.size[list.rank - 1]);
    }
    if (is_crowded(b, lehr_element_count(b->g->sizes, &list), type.size[axis]))
        return NO_ITEM;
    return moved(x, lehr_index_select(b->g, x.value, axis, new_indices(b, list, type.size[axis])));
}

static item scatter_add(builder *b, item x) {
    x = as_number(b, x);
    const int axis = some_axis(b, x);
    const lehr_type type = type_of(b, x), rest = lehr_without_axes(&type, 1U << axis);
    const item other =
        item_like(b, lehr_with_size(&type, axis, one_in(b, 2) ? type.size[axis] : size_beside(b, &rest)));
    const bool is_source = one_in(b, 2);
    const item target = is_source ? cast_like(b, other, x) : x, source = is_source ? x : cast_like(b, other, x);
    if (is_crowded(b, size_of(b, source, axis), size_of(b, target, axis)))
        return NO_ITEM;
    const lehr_value index = new_indices(b, type_of(b, source), size_of(b, target, axis));
    const double bound = type.dtype == LEHR_U8 ? UINT8_MAX : fmax(x.bound, other.bound);
    return (item){lehr_scatter_add(b->g, target.value, axis, index, source.value),
                  bound * (double)(1 + most(b, size_of(b, source, axis))), fmin(x.grain, other.grain)};
}

/* Reductions */

typedef struct {
    lehr_ints list;
    lehr_size count; /* of the elements that they span */
} axes;

static axes some_axes(builder *b, item x) {
    const lehr_type type = type_of(b, x);
    const lehr_axes set = one_in(b, 2) ? 1U << some_axis(b, x) : 1U + (unsigned)below(b, lehr_every_axis(type.rank));
    int64_t *list = LEHR_NEW(b->arena, int64_t, type.rank);
    int count = 0;
    for (int axis = 0; axis < type.rank; axis++)
        if (lehr_has_axis(set, axis))
            list[count++] = axis;
    return (axes){{count, list}, lehr_axes_count(b->g->sizes, &type, set)};
}

static item sum(builder *b, item x) {
    const axes over = some_axes(b, x);
    return (item){lehr_sum(b->g, x.value, over.list, one_in(b, 2)), x.bound * (double)most(b, over.count), x.grain};
}

static item statistic(builder *b, item x) {
    const axes over = some_axes(b, x);
    const bool keepdim = one_in(b, 2);
    const int kind = below(b, 5);
    if (least(b, over.count) == 0)
        return NO_ITEM;
    if (kind == 0)
        return rounded(lehr_mean(b->g, as_real(b, x).value, over.list, keepdim), x.bound);
    if (kind == 1)
        return rounded(lehr_var(b->g, as_real(b, x).value, over.list, least(b, over.count) > 1, keepdim),
                       2 * x.bound * x.bound);
    if (kind == 2 && is_exact(x))
        return (item){lehr_argmax(b->g, as_number(b, x).value, (int)over.list.at[0], keepdim),
                      (double)most(b, over.count), 1};
    return moved(x, (kind == 3 ? lehr_amax : lehr_amin)(b->g, at_kink(b, x, is_exact(x)), over.list, keepdim));
}

static item cumsum(builder *b, item x) {
    const int axis = some_axis(b, x);
    return (item){lehr_cumsum(b->g, x.value, axis), x.bound * (double)most(b, size_of(b, x, axis)), x.grain};
}

/* A reduction that is broadcast back over its operand. */
static item centre(builder *b, item x) {
    const axes over = some_axes(b, x);
    x = as_number(b, x);
    return (item){lehr_sub(b->g, x.value, lehr_sum(b->g, x.value, over.list, true)),
                  x.bound * (double)(1 + most(b, over.count)), x.grain};
}

static item normalize(builder *b, item x) {
    const axes over = some_axes(b, x);
    const int kind = below(b, 5);
    x = tamed(b, x, 32);
    if (kind == 0)
        return rounded(lehr_softmax(b->g, x.value, some_axis(b, x)), 1);
    if (kind == 1)
        return rounded(lehr_log_softmax(b->g, x.value, some_axis(b, x)), 2 * x.bound + 12);
    return rounded((kind == 2 ? lehr_rms_normalize : lehr_standardize)(b->g, x.value, over.list, 0.0625), 8 * x.bound);
}

static item cross_entropy(builder *b, item x) {
    x = tamed(b, x, 32);
    const lehr_type type = type_of(b, x);
    if (least(b, type.size[1]) == 0)
        return NO_ITEM;
    const lehr_value classes = new_indices(b, lehr_without_axes(&type, 1U << 1), type.size[1]);
    lehr_cross_entropy_options options = {.label_smoothing = 0.125 * below(b, 2)};
    options.reduction = one_in(b, 2) ? LEHR_REDUCE_SUM : LEHR_REDUCE_NONE;
    options.ignore_index = one_in(b, 2) ? &(int64_t){1} : NULL;
    const double terms = options.reduction == LEHR_REDUCE_SUM ? (double)most_elements(b, &type) : 1;
    return rounded(lehr_cross_entropy(b->g, x.value, classes, &options), terms * (2 * x.bound + 12));
}

/* Products and windows */

/* Mostly an input that keeps a product of `terms` terms near the size of x. It may lie in memory any way round. */
static item weight_for(builder *b, item x, lehr_type type, int64_t terms) {
    type.dtype = type_of(b, x).dtype;
    if (one_in(b, 4))
        return cast_like(b, item_like(b, type), x);
    const double scale = exp2(-round(log2((double)lehr_max(terms, 1)) / 2));
    if (!one_in(b, 3))
        return new_input(b, type, scale);
    const int i = below(b, type.rank), j = below(b, type.rank);
    const lehr_type half = lehr_with_size(&type, i, type.size[j]);
    const item stored = new_input(b, lehr_with_size(&half, j, type.size[i]), scale);
    return moved(stored, lehr_transpose(b->g, stored.value, i, j));
}

static item product(lehr_value value, item x, item weight, int64_t terms, item bias) {
    const double grain = x.grain * weight.grain;
    return (item){value, x.bound * weight.bound * (double)terms + bias.bound,
                  lehr_has_value(bias.value) ? fmin(grain, bias.grain) : grain};
}

static item some_bias(builder *b, item x, lehr_size size) {
    return one_in(b, 2) ? NO_ITEM : new_input(b, (lehr_type){type_of(b, x).dtype, 1, {size}}, 1);
}

/* A size to take the place of an axis of x, such that neither the result nor a weight is too large. */
static lehr_size features(builder *b, const lehr_type *type, int axis, int64_t weights_each) {
    const lehr_type rest = lehr_without_axes(type, 1U << axis);
    return some_size(b, b->max_elements / lehr_max(lehr_max(most_elements(b, &rest), weights_each), 1));
}

static item linear(builder *b, item x) {
    x = as_real(b, x);
    const lehr_type type = type_of(b, x);
    const lehr_size in = type.size[type.rank - 1], out = features(b, &type, type.rank - 1, most(b, in));
    const item weight = weight_for(b, x, (lehr_type){.rank = 2, .size = {out, in}}, most(b, in));
    const item bias = some_bias(b, x, out);
    return product(lehr_linear(b->g, x.value, weight.value, bias.value), x, weight, most(b, in), bias);
}

static item matmul(builder *b, item x) {
    x = as_real(b, x);
    const lehr_type type = type_of(b, x);
    const bool is_left = one_in(b, 2);
    const int summed = type.rank - (is_left ? 1 : 2), kept = type.rank - (is_left ? 2 : 1);
    const int64_t terms = most(b, type.size[summed]);
    if (one_in(b, 8)) {
        const lehr_value mirror = lehr_transpose(b->g, x.value, summed, kept);
        return product(is_left ? lehr_matmul(b->g, x.value, mirror) : lehr_matmul(b->g, mirror, x.value), x, x, terms,
                       NO_ITEM);
    }
    lehr_type other = lehr_with_size(&type, kept, type.size[summed]);
    for (int axis = 0; axis < type.rank - 2; axis++)
        other.size[axis] = one_in(b, 3) ? lehr_fixed(1) : other.size[axis];
    other.size[summed] = lehr_fixed(1);
    other.size[summed] = features(b, &type, summed, most_elements(b, &other));
    const item y = weight_for(b, x, one_in(b, 10) ? (lehr_type){.rank = 1, .size = {type.size[summed]}} : other, terms);
    return product(is_left ? lehr_matmul(b->g, x.value, y.value) : lehr_matmul(b->g, y.value, x.value), x, y, terms,
                   NO_ITEM);
}

static item convolve(builder *b, item x) {
    while (type_of(b, x).rank < 4)
        x.value = lehr_unsqueeze(b->g, x.value, one_in(b, 2) ? 0 : -2);
    x = as_real(b, x);
    const lehr_type type = type_of(b, x);
    lehr_conv2d_options options = {.groups = lehr_is_fixed(type.size[1]) && one_in(b, 3) ? 1 + below(b, 8) : 1};
    while (options.groups > 1 && type.size[1].code % options.groups)
        options.groups--;
    lehr_type filter = {.rank = 4,
                        .size = {lehr_fixed(1), lehr_size_div(b->g, type.size[1], lehr_fixed(options.groups))}};
    for (int i = 0; i < 2; i++) {
        options.stride[i] = one_in(b, 2) ? 1 : 1 + below(b, 3);
        options.padding[i] = below(b, 3);
        options.dilation[i] = one_in(b, 2) ? 1 : 1 + below(b, 3);
        const int64_t room = least(b, type.size[2 + i]) + 2 * options.padding[i];
        if (type.rank > 4 || room == 0)
            return NO_ITEM;
        filter.size[2 + i] = lehr_fixed(lehr_min(1 + below(b, 4), (room - 1) / options.dilation[i] + 1));
    }
    const int64_t terms = most_elements(b, &filter);
    const lehr_size wanted = features(b, &type, 1, terms), groups = lehr_fixed(options.groups);
    if (options.groups > 1 && most(b, wanted) < options.groups)
        filter.size[0] = groups;
    else
        filter.size[0] = lehr_size_mul(b->g, lehr_size_div(b->g, wanted, groups), groups);
    const item weight = weight_for(b, x, filter, terms), bias = some_bias(b, x, filter.size[0]);
    return product(lehr_conv2d(b->g, x.value, weight.value, bias.value, &options), x, weight, terms, bias);
}

static item rotate(builder *b, item x) {
    x = as_real(b, x);
    const lehr_size width = size_of(b, x, -1);
    if (!lehr_is_fixed(width) || width.code == 0 || width.code % 2 != 0 || most(b, size_of(b, x, -2)) > 64)
        return NO_ITEM;
    return rounded(lehr_rope(b->g, x.value, NULL), 2 * x.bound);
}

static lehr_value some_mask(builder *b, item x, lehr_type scores) {
    for (int axis = 0; axis < scores.rank; axis++)
        scores.size[axis] = one_in(b, 3) ? lehr_fixed(1) : scores.size[axis];
    if (one_in(b, 2))
        return new_input(b, lehr_with_dtype(&scores, LEHR_BOOL), 1).value;
    return cast_like(b, tamed(b, item_like(b, scores), 4), x).value;
}

/* x is the queries, and the keys and the values too if their shapes happen to fit. */
static item attend(builder *b, item x) {
    x = tamed(b, x, 4);
    const lehr_type queries = type_of(b, x);
    const int width = queries.rank - 1, length = width - 1, heads = length - 1;
    lehr_type keys = queries;
    if (least(b, queries.size[width]) == 0)
        return NO_ITEM;
    if (one_in(b, 2))
        keys.size[length] = features(b, &queries, length, most_elements(b, &queries) / most(b, queries.size[width]));
    for (int64_t group = 1 + below(b, 4); heads >= 0 && lehr_is_fixed(keys.size[heads]) && group > 1; group--)
        if (keys.size[heads].code % group == 0)
            keys.size[heads].code /= group;
    const lehr_type scores = lehr_with_size(&queries, width, keys.size[length]);
    if (most_elements(b, &scores) > 4 * b->max_elements)
        return NO_ITEM;
    const lehr_type values = one_in(b, 2) ? keys : lehr_with_size(&keys, width, features(b, &keys, width, 1));
    const item k = tamed(b, weight_for(b, x, keys, 1), 4), v = weight_for(b, x, values, 1);
    lehr_attention_options options = {.is_causal = one_in(b, 2)};
    options.scale = one_in(b, 4) ? 0.125 : 0;
    options.dropout = one_in(b, 5) ? 0.5 : 0;
    options.mask = one_in(b, 2) ? some_mask(b, x, scores) : LEHR_NO_VALUE;
    if (one_in(b, 8))
        return rounded(lehr_attention_weights(b->g, x.value, k.value, &options), 2);
    return rounded(lehr_attention(b->g, x.value, k.value, v.value, &options), 2 * v.bound);
}

static item pool(builder *b, item x) {
    x = as_real(b, x);
    lehr_pool2d_options options = {0};
    for (int i = 0; i < 2; i++) {
        const int64_t size = least(b, size_of(b, x, i - 2));
        if (size == 0)
            return NO_ITEM;
        options.kernel[i] = 1 + below(b, lehr_min(size + 1, 4));
        options.stride[i] = below(b, 4);
        options.padding[i] = options.kernel[i] > size ? 1 : below(b, options.kernel[i] / 2 + 1);
    }
    options.ceil_mode = one_in(b, 4);
    if (one_in(b, 12))
        return moved(x,
                     lehr_adaptive_max_pool2d(b->g, at_kink(b, x, is_exact(x)), options.kernel[0], options.kernel[1]));
    if (one_in(b, 8))
        return rounded(lehr_adaptive_avg_pool2d(b->g, x.value, options.kernel[0], options.kernel[1]), x.bound);
    if (one_in(b, 3)) {
        options.exclude_padding = one_in(b, 2);
        return rounded(lehr_avg_pool2d(b->g, x.value, &options), x.bound);
    }
    for (int i = 0; i < 2; i++)
        if (least(b, size_of(b, x, i - 2)) >= 2 * options.kernel[i] && !options.ceil_mode)
            options.dilation[i] = 1 + below(b, 2);
    return moved(x, lehr_max_pool2d(b->g, at_kink(b, x, is_exact(x)), &options));
}

static const struct {
    item (*apply)(builder *b, item x);
    int least_rank;
    int16_t weight;
    bool may_fail;
} kinds[] = {
    {squash, 0, 3, false},     {exponential, 0, 1, false}, {activation, 0, 2, false},  {dropout, 0, 1, false},
    {magnitude, 0, 1, false},  {of_positive, 0, 1, false}, {kink, 0, 4, false},        {add, 0, 7, false},
    {multiply, 0, 6, false},   {divide, 0, 1, false},      {power, 0, 1, false},       {extreme_of_two, 0, 2, false},
    {compare, 0, 2, false},    {choose, 0, 2, false},      {cast, 0, 3, false},        {add_positions, 1, 1, false},
    {permute, 2, 7, false},    {flatten, 2, 3, false},     {reshape, 1, 5, false},     {broadcast, 0, 2, false},
    {narrow, 1, 5, false},     {pad, 1, 3, false},         {concatenate, 1, 3, false}, {gather, 1, 6, true},
    {scatter_add, 1, 4, true}, {sum, 1, 4, false},         {statistic, 1, 4, false},   {cumsum, 1, 3, false},
    {reverse, 0, 1, false},    {centre, 1, 2, false},      {normalize, 1, 3, false},   {cross_entropy, 2, 2, true},
    {linear, 1, 4, false},     {matmul, 2, 6, false},      {convolve, 3, 9, false},    {rotate, 2, 2, false},
    {attend, 2, 5, false},     {pool, 2, 4, false},
};

item apply_some_op(builder *b, item x) {
    enum { HEAVIEST = 9 };
    const int i = below(b, LEHR_LENGTH(kinds));
    const bool suits = type_of(b, x).rank >= kinds[i].least_rank && (may_fail(b->seed) || !kinds[i].may_fail);
    return suits && below(b, HEAVIEST) < kinds[i].weight ? kinds[i].apply(b, x) : NO_ITEM;
}
