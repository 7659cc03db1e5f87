/* Has each op remember the line that called it, so that an error can point there. An op `f` is still a function:
 * `(f)(...)` and `&f` reach it. These macros evaluate their first argument more than once.
 * Define LEHR_NO_SOURCE_LINES before including lehr.h to do without. */
#ifndef LEHR_SOURCE_LINES_H
#define LEHR_SOURCE_LINES_H

#include "custom.h"
#include "dist.h"
#include "nn.h"
#include "optim.h"

#define LEHR_HERE_WITH(leave, f, g, ...) leave(g, (lehr_enter_line(g, __FILE__, __LINE__), (f)(g, __VA_ARGS__)))
#define LEHR_HERE(...) LEHR_HERE_WITH(lehr_leave_line, __VA_ARGS__)
#define LEHR_HERE_VOID(f, g, ...)                                                                                      \
    ((void)lehr_leave_line(g, (lehr_enter_line(g, __FILE__, __LINE__), (f)(g, __VA_ARGS__), LEHR_NO_VALUE)))

static inline int64_t lehr_leave_line_with_integer(lehr_graph *g, int64_t result) {
    const lehr_value none = {0, 0};
    lehr_leave_line(g, none);
    return result;
}

static inline double lehr_leave_line_with_real(lehr_graph *g, double result) {
    lehr_leave_line_with_integer(g, 0);
    return result;
}

#define lehr_size_now(...) LEHR_HERE_WITH(lehr_leave_line_with_integer, lehr_size_now, __VA_ARGS__)
#define lehr_item(...) LEHR_HERE_WITH(lehr_leave_line_with_real, lehr_item, __VA_ARGS__)

#define lehr_read(...) LEHR_HERE_VOID(lehr_read, __VA_ARGS__)
#define lehr_output(...) LEHR_HERE_VOID(lehr_output, __VA_ARGS__)
#define lehr_assign(...) LEHR_HERE_VOID(lehr_assign, __VA_ARGS__)
#define lehr_require(...) LEHR_HERE_VOID(lehr_require, __VA_ARGS__)
#define lehr_minimize(...) LEHR_HERE_VOID(lehr_minimize, __VA_ARGS__)
#define lehr_accumulate(...) LEHR_HERE_VOID(lehr_accumulate, __VA_ARGS__)
#define lehr_minimize_score(...) LEHR_HERE(lehr_minimize_score, __VA_ARGS__)
#define lehr_sum_over_ranks(...) LEHR_HERE(lehr_sum_over_ranks, __VA_ARGS__)

#define lehr_input(...) LEHR_HERE(lehr_input, __VA_ARGS__)
#define lehr_grad(...) LEHR_HERE(lehr_grad, __VA_ARGS__)
#define lehr_call(...) LEHR_HERE(lehr_call, __VA_ARGS__)
#define lehr_neg(...) LEHR_HERE(lehr_neg, __VA_ARGS__)
#define lehr_abs(...) LEHR_HERE(lehr_abs, __VA_ARGS__)
#define lehr_exp(...) LEHR_HERE(lehr_exp, __VA_ARGS__)
#define lehr_log(...) LEHR_HERE(lehr_log, __VA_ARGS__)
#define lehr_sqrt(...) LEHR_HERE(lehr_sqrt, __VA_ARGS__)
#define lehr_rsqrt(...) LEHR_HERE(lehr_rsqrt, __VA_ARGS__)
#define lehr_sin(...) LEHR_HERE(lehr_sin, __VA_ARGS__)
#define lehr_cos(...) LEHR_HERE(lehr_cos, __VA_ARGS__)
#define lehr_tanh(...) LEHR_HERE(lehr_tanh, __VA_ARGS__)
#define lehr_erf(...) LEHR_HERE(lehr_erf, __VA_ARGS__)
#define lehr_sigmoid(...) LEHR_HERE(lehr_sigmoid, __VA_ARGS__)
#define lehr_relu(...) LEHR_HERE(lehr_relu, __VA_ARGS__)
#define lehr_isfinite(...) LEHR_HERE(lehr_isfinite, __VA_ARGS__)
#define lehr_logical_not(...) LEHR_HERE(lehr_logical_not, __VA_ARGS__)
#define lehr_add(...) LEHR_HERE(lehr_add, __VA_ARGS__)
#define lehr_sub(...) LEHR_HERE(lehr_sub, __VA_ARGS__)
#define lehr_mul(...) LEHR_HERE(lehr_mul, __VA_ARGS__)
#define lehr_div(...) LEHR_HERE(lehr_div, __VA_ARGS__)
#define lehr_pow(...) LEHR_HERE(lehr_pow, __VA_ARGS__)
#define lehr_maximum(...) LEHR_HERE(lehr_maximum, __VA_ARGS__)
#define lehr_minimum(...) LEHR_HERE(lehr_minimum, __VA_ARGS__)
#define lehr_eq(...) LEHR_HERE(lehr_eq, __VA_ARGS__)
#define lehr_ne(...) LEHR_HERE(lehr_ne, __VA_ARGS__)
#define lehr_lt(...) LEHR_HERE(lehr_lt, __VA_ARGS__)
#define lehr_le(...) LEHR_HERE(lehr_le, __VA_ARGS__)
#define lehr_gt(...) LEHR_HERE(lehr_gt, __VA_ARGS__)
#define lehr_ge(...) LEHR_HERE(lehr_ge, __VA_ARGS__)
#define lehr_logical_and(...) LEHR_HERE(lehr_logical_and, __VA_ARGS__)
#define lehr_logical_or(...) LEHR_HERE(lehr_logical_or, __VA_ARGS__)
#define lehr_where(...) LEHR_HERE(lehr_where, __VA_ARGS__)
#define lehr_cast(...) LEHR_HERE(lehr_cast, __VA_ARGS__)
#define lehr_detach(...) LEHR_HERE(lehr_detach, __VA_ARGS__)
#define lehr_full(...) LEHR_HERE(lehr_full, __VA_ARGS__)
#define lehr_rand(...) LEHR_HERE(lehr_rand, __VA_ARGS__)
#define lehr_arange(...) LEHR_HERE(lehr_arange, __VA_ARGS__)
#define lehr_reshape(...) LEHR_HERE(lehr_reshape, __VA_ARGS__)
#define lehr_flatten(...) LEHR_HERE(lehr_flatten, __VA_ARGS__)
#define lehr_unsqueeze(...) LEHR_HERE(lehr_unsqueeze, __VA_ARGS__)
#define lehr_permute(...) LEHR_HERE(lehr_permute, __VA_ARGS__)
#define lehr_transpose(...) LEHR_HERE(lehr_transpose, __VA_ARGS__)
#define lehr_broadcast_to(...) LEHR_HERE(lehr_broadcast_to, __VA_ARGS__)
#define lehr_narrow(...) LEHR_HERE(lehr_narrow, __VA_ARGS__)
#define lehr_pad(...) LEHR_HERE(lehr_pad, __VA_ARGS__)
#define lehr_cat(...) LEHR_HERE(lehr_cat, __VA_ARGS__)
#define lehr_gather(...) LEHR_HERE(lehr_gather, __VA_ARGS__)
#define lehr_index_select(...) LEHR_HERE(lehr_index_select, __VA_ARGS__)
#define lehr_scatter_add(...) LEHR_HERE(lehr_scatter_add, __VA_ARGS__)
#define lehr_one_hot(...) LEHR_HERE(lehr_one_hot, __VA_ARGS__)
#define lehr_sum(...) LEHR_HERE(lehr_sum, __VA_ARGS__)
#define lehr_mean(...) LEHR_HERE(lehr_mean, __VA_ARGS__)
#define lehr_var(...) LEHR_HERE(lehr_var, __VA_ARGS__)
#define lehr_amax(...) LEHR_HERE(lehr_amax, __VA_ARGS__)
#define lehr_amin(...) LEHR_HERE(lehr_amin, __VA_ARGS__)
#define lehr_argmax(...) LEHR_HERE(lehr_argmax, __VA_ARGS__)
#define lehr_cumsum(...) LEHR_HERE(lehr_cumsum, __VA_ARGS__)
#define lehr_custom(...) LEHR_HERE(lehr_custom, __VA_ARGS__)
#define lehr_matmul(...) LEHR_HERE(lehr_matmul, __VA_ARGS__)
#define lehr_linear(...) LEHR_HERE(lehr_linear, __VA_ARGS__)
#define lehr_conv2d(...) LEHR_HERE(lehr_conv2d, __VA_ARGS__)
#define lehr_max_pool2d(...) LEHR_HERE(lehr_max_pool2d, __VA_ARGS__)
#define lehr_avg_pool2d(...) LEHR_HERE(lehr_avg_pool2d, __VA_ARGS__)
#define lehr_adaptive_avg_pool2d(...) LEHR_HERE(lehr_adaptive_avg_pool2d, __VA_ARGS__)
#define lehr_dropout(...) LEHR_HERE(lehr_dropout, __VA_ARGS__)
#define lehr_attention(...) LEHR_HERE(lehr_attention, __VA_ARGS__)
#define lehr_attention_weights(...) LEHR_HERE(lehr_attention_weights, __VA_ARGS__)
#define lehr_softmax(...) LEHR_HERE(lehr_softmax, __VA_ARGS__)
#define lehr_log_softmax(...) LEHR_HERE(lehr_log_softmax, __VA_ARGS__)
#define lehr_standardize(...) LEHR_HERE(lehr_standardize, __VA_ARGS__)
#define lehr_expm1(...) LEHR_HERE(lehr_expm1, __VA_ARGS__)
#define lehr_log1p(...) LEHR_HERE(lehr_log1p, __VA_ARGS__)
#define lehr_silu(...) LEHR_HERE(lehr_silu, __VA_ARGS__)
#define lehr_gelu(...) LEHR_HERE(lehr_gelu, __VA_ARGS__)
#define lehr_gelu_tanh(...) LEHR_HERE(lehr_gelu_tanh, __VA_ARGS__)
#define lehr_softplus(...) LEHR_HERE(lehr_softplus, __VA_ARGS__)
#define lehr_mish(...) LEHR_HERE(lehr_mish, __VA_ARGS__)
#define lehr_relu6(...) LEHR_HERE(lehr_relu6, __VA_ARGS__)
#define lehr_hardsigmoid(...) LEHR_HERE(lehr_hardsigmoid, __VA_ARGS__)
#define lehr_hardswish(...) LEHR_HERE(lehr_hardswish, __VA_ARGS__)
#define lehr_leaky_relu(...) LEHR_HERE(lehr_leaky_relu, __VA_ARGS__)
#define lehr_elu(...) LEHR_HERE(lehr_elu, __VA_ARGS__)
#define lehr_clamp(...) LEHR_HERE(lehr_clamp, __VA_ARGS__)
#define lehr_complex(...) LEHR_HERE(lehr_complex, __VA_ARGS__)
#define lehr_real(...) LEHR_HERE(lehr_real, __VA_ARGS__)
#define lehr_imag(...) LEHR_HERE(lehr_imag, __VA_ARGS__)
#define lehr_complex_abs(...) LEHR_HERE(lehr_complex_abs, __VA_ARGS__)
#define lehr_embedding(...) LEHR_HERE(lehr_embedding, __VA_ARGS__)
#define lehr_rope(...) LEHR_HERE(lehr_rope, __VA_ARGS__)
#define lehr_conv1d(...) LEHR_HERE(lehr_conv1d, __VA_ARGS__)
#define lehr_rms_normalize(...) LEHR_HERE(lehr_rms_normalize, __VA_ARGS__)
#define lehr_mse_loss(...) LEHR_HERE(lehr_mse_loss, __VA_ARGS__)
#define lehr_l1_loss(...) LEHR_HERE(lehr_l1_loss, __VA_ARGS__)
#define lehr_binary_cross_entropy(...) LEHR_HERE(lehr_binary_cross_entropy, __VA_ARGS__)
#define lehr_binary_cross_entropy_with_logits(...) LEHR_HERE(lehr_binary_cross_entropy_with_logits, __VA_ARGS__)
#define lehr_attend(...) LEHR_HERE(lehr_attend, __VA_ARGS__)
#define lehr_adaptive_max_pool2d(...) LEHR_HERE(lehr_adaptive_max_pool2d, __VA_ARGS__)
#define lehr_max_pool1d(...) LEHR_HERE(lehr_max_pool1d, __VA_ARGS__)
#define lehr_avg_pool1d(...) LEHR_HERE(lehr_avg_pool1d, __VA_ARGS__)
#define lehr_adaptive_avg_pool1d(...) LEHR_HERE(lehr_adaptive_avg_pool1d, __VA_ARGS__)
#define lehr_adaptive_max_pool1d(...) LEHR_HERE(lehr_adaptive_max_pool1d, __VA_ARGS__)
#define lehr_cross_entropy(...) LEHR_HERE(lehr_cross_entropy, __VA_ARGS__)

#endif
