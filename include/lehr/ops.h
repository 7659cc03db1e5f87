/* Operations on values. Each has the meaning, and where C allows the name and defaults, of PyTorch's.
 * An options pointer may be NULL, and a field left at zero takes its default. */
#ifndef LEHR_OPS_H
#define LEHR_OPS_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Element by element. Operands broadcast, and their dtypes are promoted. */

lehr_value lehr_neg(lehr_graph *g, lehr_value x);
lehr_value lehr_abs(lehr_graph *g, lehr_value x);
lehr_value lehr_exp(lehr_graph *g, lehr_value x);
lehr_value lehr_log(lehr_graph *g, lehr_value x);
lehr_value lehr_expm1(lehr_graph *g, lehr_value x);
lehr_value lehr_log1p(lehr_graph *g, lehr_value x);
lehr_value lehr_sqrt(lehr_graph *g, lehr_value x);
lehr_value lehr_rsqrt(lehr_graph *g, lehr_value x);
lehr_value lehr_sin(lehr_graph *g, lehr_value x);
lehr_value lehr_cos(lehr_graph *g, lehr_value x);
lehr_value lehr_tanh(lehr_graph *g, lehr_value x);
lehr_value lehr_erf(lehr_graph *g, lehr_value x);
lehr_value lehr_sigmoid(lehr_graph *g, lehr_value x);
lehr_value lehr_relu(lehr_graph *g, lehr_value x);
lehr_value lehr_isfinite(lehr_graph *g, lehr_value x);
lehr_value lehr_logical_not(lehr_graph *g, lehr_value x);

lehr_value lehr_add(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_sub(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_mul(lehr_graph *g, lehr_value a, lehr_value b);
/* True division: integers give f32. */
lehr_value lehr_div(lehr_graph *g, lehr_value a, lehr_value b);
/* Integers give f32. */
lehr_value lehr_pow(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_maximum(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_minimum(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_eq(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_ne(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_lt(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_le(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_gt(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_ge(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_logical_and(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_logical_or(lehr_graph *g, lehr_value a, lehr_value b);

lehr_value lehr_where(lehr_graph *g, lehr_value condition, lehr_value a, lehr_value b);
/* A float becomes an integer by truncation; the result is unspecified if it does not fit. */
lehr_value lehr_cast(lehr_graph *g, lehr_value x, lehr_dtype dtype);
/* x, but no gradient flows through it. */
lehr_value lehr_detach(lehr_graph *g, lehr_value x);

/* Of integers. A result that does not fit wraps around. */

/* Rounded down. A divisor of 0 fails the step. */
lehr_value lehr_floor_divide(lehr_graph *g, lehr_value a, lehr_value b);
/* A negative exponent gives 0, unless the base is 1 or -1. */
lehr_value lehr_integer_power(lehr_graph *g, lehr_value a, lehr_value b);
/* These three take bools too. */
lehr_value lehr_bitwise_and(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_bitwise_or(lehr_graph *g, lehr_value a, lehr_value b);
lehr_value lehr_bitwise_xor(lehr_graph *g, lehr_value a, lehr_value b);
/* A negative count shifts out all bits, as a large one does. A shift to the right keeps the sign. */
lehr_value lehr_shift_left(lehr_graph *g, lehr_value x, lehr_value count);
lehr_value lehr_shift_right(lehr_graph *g, lehr_value x, lehr_value count);

/* More activations, of floats. */

lehr_value lehr_silu(lehr_graph *g, lehr_value x);
lehr_value lehr_gelu(lehr_graph *g, lehr_value x);
/* GELU's approximation by tanh, as in GPT-2. */
lehr_value lehr_gelu_tanh(lehr_graph *g, lehr_value x);
lehr_value lehr_softplus(lehr_graph *g, lehr_value x);
lehr_value lehr_mish(lehr_graph *g, lehr_value x);
lehr_value lehr_relu6(lehr_graph *g, lehr_value x);
lehr_value lehr_hardsigmoid(lehr_graph *g, lehr_value x);
lehr_value lehr_hardswish(lehr_graph *g, lehr_value x);
lehr_value lehr_leaky_relu(lehr_graph *g, lehr_value x, double negative_slope);
lehr_value lehr_elu(lehr_graph *g, lehr_value x, double alpha);
/* A bound may be infinite. */
lehr_value lehr_clamp(lehr_graph *g, lehr_value x, double low, double high);

/* Complex numbers. One is a pair of floats along the last axis, as torch.view_as_real shows it, so sums and movement
 * need no ops of their own. */

lehr_value lehr_complex(lehr_graph *g, lehr_value real, lehr_value imag);
lehr_value lehr_real(lehr_graph *g, lehr_value z);
lehr_value lehr_imag(lehr_graph *g, lehr_value z);
/* Its gradient at 0 is 0. */
lehr_value lehr_complex_abs(lehr_graph *g, lehr_value z);

/* New arrays. */

lehr_value lehr_full(lehr_graph *g, lehr_shape shape, double number, lehr_dtype dtype);
/* 0, 1, ..., count - 1. */
lehr_value lehr_arange(lehr_graph *g, lehr_size count, lehr_dtype dtype);
/* Uniform in [0, 1), with 32 random bits each. Each call draws new numbers in each step, from the context's seed. */
lehr_value lehr_rand(lehr_graph *g, lehr_shape shape, lehr_dtype dtype);

/* Movement. */

/* One size may be lehr_fixed(-1), and is then inferred. */
lehr_value lehr_reshape(lehr_graph *g, lehr_value x, lehr_shape shape);
/* Merges the axes from `first` to `last`, both included. */
lehr_value lehr_flatten(lehr_graph *g, lehr_value x, int first, int last);
lehr_value lehr_unsqueeze(lehr_graph *g, lehr_value x, int axis);
lehr_value lehr_permute(lehr_graph *g, lehr_value x, lehr_ints axes);
lehr_value lehr_transpose(lehr_graph *g, lehr_value x, int a, int b);
lehr_value lehr_broadcast_to(lehr_graph *g, lehr_value x, lehr_shape shape);
/* `length` elements along an axis, from `start` >= 0. */
lehr_value lehr_narrow(lehr_graph *g, lehr_value x, int axis, lehr_size start, lehr_size length);
/* Adds `before` >= 0 and `after` >= 0 elements of `fill` along an axis. */
lehr_value lehr_pad(lehr_graph *g, lehr_value x, int axis, lehr_size before, lehr_size after, double fill);
/* The parts have one dtype. */
lehr_value lehr_cat(lehr_graph *g, const lehr_value *parts, int count, int axis);

/* Indexing, by i64 or i32. An index out of range fails the step. */

lehr_value lehr_gather(lehr_graph *g, lehr_value x, int axis, lehr_value index);
/* `index` may have any rank: its axes take the place of `axis`. */
lehr_value lehr_index_select(lehr_graph *g, lehr_value x, int axis, lehr_value index);
/* `index` has the shape of `source`, which has the shape of `x` except along the axis. */
lehr_value lehr_scatter_add(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source);
/* Gains a last axis of `classes` elements. */
lehr_value lehr_one_hot(lehr_graph *g, lehr_value index, lehr_size classes, lehr_dtype dtype);

typedef struct {
    const int64_t *padding_idx; /* a token whose row gets no gradient; default none */
} lehr_embedding_options;

/* weight is [tokens, width], and the result is `tokens` with a last axis of `width` elements. */
lehr_value lehr_embedding(lehr_graph *g, lehr_value tokens, lehr_value weight, const lehr_embedding_options *options);

typedef struct {
    double base;            /* default 10000 */
    lehr_value offset;      /* the first position, as a scalar; default 0 */
    lehr_value frequencies; /* [D/2], in place of base^(-2j/D); they get no gradient */
} lehr_rope_options;

/* Rotary position embedding of x [..., T, D], as in Llama: elements j and j + D/2 turn by position * base^(-2j/D). */
lehr_value lehr_rope(lehr_graph *g, lehr_value x, const lehr_rope_options *options);

/* Reductions. */

#define LEHR_ALL_AXES LEHR_ZEROED(lehr_ints)

/* Integers and bools are summed as i64. */
lehr_value lehr_sum(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim);
lehr_value lehr_mean(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim);
/* Divides by the count minus `correction`. */
lehr_value lehr_var(lehr_graph *g, lehr_value x, lehr_ints axes, int correction, bool keepdim);
lehr_value lehr_amax(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim);
lehr_value lehr_amin(lehr_graph *g, lehr_value x, lehr_ints axes, bool keepdim);
/* The position of the first largest element, or of the first NaN. */
lehr_value lehr_argmax(lehr_graph *g, lehr_value x, int axis, bool keepdim);
/* Running sums along an axis. Integers and bools are summed as i64, and f32 in f64. */
lehr_value lehr_cumsum(lehr_graph *g, lehr_value x, int axis);

/* Products, of floats. */

lehr_value lehr_matmul(lehr_graph *g, lehr_value a, lehr_value b);
/* x is [..., in], weight [out, in], and bias [out] or LEHR_NO_VALUE. */
lehr_value lehr_linear(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias);

/* Each pair is {height, width}. */
typedef struct {
    int64_t stride[2];   /* default 1 */
    int64_t padding[2];  /* zeros, on both sides */
    int64_t dilation[2]; /* default 1 */
    int64_t groups;      /* default 1 */
    bool same_padding;   /* pads so that the sizes stay; takes stride 1 and no other padding */
} lehr_conv2d_options;

/* x is [N, C, H, W], weight [out, C / groups, kh, kw], and bias [out] or LEHR_NO_VALUE. */
lehr_value lehr_conv2d(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias,
                       const lehr_conv2d_options *options);

typedef struct {
    int64_t stride, padding, dilation, groups;
    bool same_padding;
} lehr_conv1d_options;

/* Likewise, with x [N, C, L] and weight [out, C / groups, k]. */
lehr_value lehr_conv1d(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias,
                       const lehr_conv1d_options *options);

/* Each triple is {depth, height, width}. */
typedef struct {
    int64_t stride[3], padding[3], dilation[3], groups;
    bool same_padding;
} lehr_conv3d_options;

/* Likewise, with x [N, C, D, H, W] and weight [out, C / groups, kd, kh, kw]. */
lehr_value lehr_conv3d(lehr_graph *g, lehr_value x, lehr_value weight, lehr_value bias,
                       const lehr_conv3d_options *options);

/* Pooling, over the last two axes or the last one. */

typedef struct {
    int64_t kernel[2];    /* required */
    int64_t stride[2];    /* default: the kernel */
    int64_t padding[2];   /* at most half the kernel */
    int64_t dilation[2];  /* default 1; not for an average */
    bool ceil_mode;       /* keeps a last window that overhangs */
    bool exclude_padding; /* count_include_pad=False: an average does not count the padding as zeros */
} lehr_pool2d_options;

lehr_value lehr_max_pool2d(lehr_graph *g, lehr_value x, const lehr_pool2d_options *options);
lehr_value lehr_avg_pool2d(lehr_graph *g, lehr_value x, const lehr_pool2d_options *options);
lehr_value lehr_adaptive_avg_pool2d(lehr_graph *g, lehr_value x, int64_t height, int64_t width);
lehr_value lehr_adaptive_max_pool2d(lehr_graph *g, lehr_value x, int64_t height, int64_t width);

typedef struct {
    int64_t kernel, stride, padding, dilation;
    bool ceil_mode, exclude_padding;
} lehr_pool1d_options;

lehr_value lehr_max_pool1d(lehr_graph *g, lehr_value x, const lehr_pool1d_options *options);
lehr_value lehr_avg_pool1d(lehr_graph *g, lehr_value x, const lehr_pool1d_options *options);
lehr_value lehr_adaptive_avg_pool1d(lehr_graph *g, lehr_value x, int64_t length);
lehr_value lehr_adaptive_max_pool1d(lehr_graph *g, lehr_value x, int64_t length);

/* Attention and dropout. */

/* Zeroes each element with probability p, and scales the rest by 1 / (1 - p). Each call draws a new mask in each step,
 * from the context's seed. */
lehr_value lehr_dropout(lehr_graph *g, lehr_value x, double p);

typedef struct {
    lehr_value mask; /* broadcasts to the scores: bools, where true attends, or floats that are added to them */
    bool is_causal;  /* query i sees keys 0 to i; it may go with a mask */
    double scale;    /* default 1 / sqrt(D) */
    double dropout;
} lehr_attention_options;

/* scaled_dot_product_attention. q is [..., heads, T, D], k [..., kv_heads, S, D] and v [..., kv_heads, S, E], where
 * kv_heads divides heads. A query that sees no key gives zeros. In f32 on the CPU backend the T x S scores are never
 * stored, unless a gradient of the mask, or a gradient of a gradient, is asked for. */
lehr_value lehr_attention(lehr_graph *g, lehr_value q, lehr_value k, lehr_value v,
                          const lehr_attention_options *options);
/* The attention weights [..., heads, T, S]. Their dropout mask is drawn separately from lehr_attention's. */
lehr_value lehr_attention_weights(lehr_graph *g, lehr_value q, lehr_value k, const lehr_attention_options *options);

/* Normalisation and losses. */

lehr_value lehr_softmax(lehr_graph *g, lehr_value x, int axis);
lehr_value lehr_log_softmax(lehr_graph *g, lehr_value x, int axis);
/* (x - mean) / sqrt(variance + eps) over the axes, with the biased variance: the core of BatchNorm and LayerNorm.
 * It is NaN where the variance overflows. */
lehr_value lehr_standardize(lehr_graph *g, lehr_value x, lehr_ints axes, double eps);
/* x / sqrt(mean(x^2) + eps) over the axes: the core of RMSNorm. */
lehr_value lehr_rms_normalize(lehr_graph *g, lehr_value x, lehr_ints axes, double eps);

typedef enum { LEHR_REDUCE_MEAN, LEHR_REDUCE_SUM, LEHR_REDUCE_NONE } lehr_reduction;

/* In these four, the target has the input's shape, and is converted to its dtype. */
lehr_value lehr_mse_loss(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction);
lehr_value lehr_l1_loss(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction);
/* An input or a target outside [0, 1] fails the step. */
lehr_value lehr_binary_cross_entropy(lehr_graph *g, lehr_value input, lehr_value target, lehr_reduction reduction);
lehr_value lehr_binary_cross_entropy_with_logits(lehr_graph *g, lehr_value logits, lehr_value target,
                                                 lehr_reduction reduction);

typedef struct {
    double label_smoothing;
    lehr_reduction reduction;
    const int64_t *ignore_index; /* default -100 */
    lehr_value weight;           /* [K], of the classes; it gets no gradient */
} lehr_cross_entropy_options;

/* logits are [K] or [N, K, ...]. The target holds classes, as integers without the K axis, or probabilities, as floats
 * of the logits' shape. A class out of range fails the step. */
lehr_value lehr_cross_entropy(lehr_graph *g, lehr_value logits, lehr_value target,
                              const lehr_cross_entropy_options *options);

#ifdef __cplusplus
}
#endif
#endif
