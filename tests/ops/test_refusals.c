/* A wrong call gives one line: the op, the source line, what was found, and after a semicolon what to do. */
#include "support/steps.h"

#include <math.h>

#define F(...) zeros_in(g, LEHR_F32, LEHR_INTS(__VA_ARGS__))
#define AS(dtype, ...) zeros_in(g, LEHR_##dtype, LEHR_INTS(__VA_ARGS__))
#define N(number) lehr_fixed(number)
#define NO LEHR_NO_VALUE
#define TEN_AXES F(1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
#define CONV(...) (&(lehr_conv2d_options){__VA_ARGS__})
#define POOL(...) (&(lehr_pool2d_options){__VA_ARGS__})
#define LOSS(...) (&(lehr_cross_entropy_options){__VA_ARGS__})

static void check_refusal(lehr_graph *g, lehr_value result, const char *op, const char *found) {
    lehr_context *context = lehr_graph_context(g);
    if (lehr_has_value(result))
        fail_msg("%s accepted %s", op, found);
    const lehr_status status = lehr_run(g);
    assert_true(status == LEHR_ERROR_SHAPE || status == LEHR_ERROR_ARGUMENT);
    assert_error(context, status, status, op, "test_refusals.c:", found, "; ");
}

/* `found` is a part of the message. */
#define refuses(found, op, ...) (g = lehr_begin(*state), check_refusal(g, lehr_##op(g, __VA_ARGS__), #op, found))

static void pointwise_ops(void **state) {
    lehr_graph *g;
    refuses("[2,3]", add, F(2, 3), F(4));
    refuses("[4]", lt, F(2, 3), F(4));
    refuses("[0]", mul, F(0), F(2));
    refuses("[3]", where, AS(BOOL, 3), F(2), F(2));
    refuses("f32", where, F(2), F(2), F(2));
    refuses("bool", neg, AS(BOOL, 2));
    refuses("bool", sub, AS(BOOL, 2), AS(BOOL, 2));
    refuses("99", cast, F(2), (lehr_dtype)99);
}

static void movements(void **state) {
    lehr_graph *g;
    refuses("-2", full, LEHR_SHAPE(N(-2)), 0, LEHR_F32);
    refuses("-1", arange, N(-1), LEHR_I64);
    refuses("[2,3]", reshape, F(2, 3), LEHR_SHAPE(N(4), N(2)));
    refuses("[2,3]", reshape, F(2, 3), LEHR_SHAPE(N(4), N(-1)));
    refuses("-1", reshape, F(2, 3), LEHR_SHAPE(N(-1), N(-1)));
    refuses("-2", reshape, F(2, 3), LEHR_SHAPE(N(-2), N(-3)));
    refuses("2", flatten, F(2, 3, 4), 2, 1);
    refuses("-4", unsqueeze, F(2, 3), -4);
    refuses("10", unsqueeze, TEN_AXES, 0);
    refuses("1", permute, F(2, 3), LEHR_INTS(1, 1));
    refuses("[2,3]", permute, F(2, 3), LEHR_INTS(0));
    refuses("7", transpose, F(2, 3), 0, 7);
    refuses("[2,3]", broadcast_to, F(2, 3), LEHR_SHAPE(N(4), N(3)));
    refuses("[1,3]", broadcast_to, F(1, 3), LEHR_SHAPE(N(3)));
    refuses("[5]", narrow, F(5), 0, N(3), N(3));
    refuses("-1", narrow, F(5), 0, N(-1), N(1));
    refuses("-1", narrow, F(5), 0, N(1), N(-1));
    refuses("-1", pad, F(5), 0, N(-1), N(2), 0);
    refuses("[4,5]", cat, ((lehr_value[]){F(2, 3), F(4, 5)}), 2, 0);
    refuses("[3]", cat, ((lehr_value[]){F(2, 3), F(3)}), 2, 0);
    refuses("i64", cat, ((lehr_value[]){F(2), AS(I64, 2)}), 2, 0);
    refuses("no parts", cat, NULL, 0, 0);
}

static void indexing_and_reductions(void **state) {
    lehr_graph *g;
    refuses("f32", gather, F(3), 0, F(2));
    refuses("[2]", gather, F(3, 4), 0, AS(I64, 2));
    refuses("[2,5]", gather, F(3, 4), 0, AS(I64, 2, 5));
    refuses("bool", index_select, F(3), 0, AS(BOOL, 2));
    refuses("10", index_select, TEN_AXES, 0, AS(I64, 1, 1));
    refuses("[5]", scatter_add, F(3), 0, AS(I64, 2), F(5));
    refuses("[2,5]", scatter_add, F(3, 4), 0, AS(I64, 2, 5), F(2, 5));
    refuses("f32", one_hot, F(3), N(4), LEHR_F32);
    refuses("7", sum, F(2, 3), LEHR_INTS(7), false);
    refuses("1", sum, F(2, 3), LEHR_INTS(1, -1), false);
    refuses("4294967296", sum, F(2, 3), LEHR_INTS(INT64_C(1) << 32), false);
    refuses("i64", mean, AS(I64, 3), LEHR_ALL_AXES, false);
    refuses("i32", var, AS(I32, 3), LEHR_ALL_AXES, 1, false);
    refuses("[2,0]", amax, F(2, 0), LEHR_INTS(1), false);
    refuses("[2,0]", argmax, F(2, 0), 1, false);
    refuses("i64", softmax, AS(I64, 3), 0);
    refuses("-3", log_softmax, F(2, 3), -3);
    refuses("-1", standardize, F(2, 3), LEHR_INTS(0), -1);
}

static void products(void **state) {
    lehr_graph *g;
    refuses("[4,5]", matmul, F(2, 3), F(4, 5));
    refuses("[1,5]", matmul, F(2, 3), F(1, 5));
    refuses("[5,3,2]", matmul, F(4, 2, 3), F(5, 3, 2));
    refuses("[]", matmul, zeros_in(g, LEHR_F32, LEHR_SCALAR), F(3));
    refuses("i64", matmul, AS(I64, 2, 2), AS(I64, 2, 2));
    refuses("[5,4]", linear, F(2, 3), F(5, 4), NO);
    refuses("[4]", linear, F(2, 3), F(5, 3), F(4));
    refuses("[2,5,3]", linear, F(2, 3), F(2, 5, 3), NO);
    refuses("[8,8]", conv2d, F(8, 8), F(4, 1, 3, 3), NO, NULL);
    refuses("[4,2,3,3]", conv2d, F(1, 3, 8, 8), F(4, 2, 3, 3), NO, NULL);
    refuses("[5]", conv2d, F(1, 3, 8, 8), F(4, 3, 3, 3), F(5), NULL);
    refuses("[1,3,2,8]", conv2d, F(1, 3, 2, 8), F(4, 3, 3, 3), NO, CONV(.stride = {2, 2}));
    refuses("[5,2,3,3]", conv2d, F(1, 4, 8, 8), F(5, 2, 3, 3), NO, CONV(.groups = 2));
    refuses("0", conv2d, F(1, 3, 8, 8), F(4, 3, 0, 3), NO, NULL);
    refuses("-1", conv2d, F(1, 3, 8, 8), F(4, 3, 3, 3), NO, CONV(.stride = {-1, 1}));
    refuses("-1", conv2d, F(1, 3, 8, 8), F(4, 3, 3, 3), NO, CONV(.padding = {0, -1}));

    g = lehr_begin(*state);
    lehr_conv2d(g, F(1, 3, 8, 8), F(4, 3, 3, 3), NO, CONV(.dilation = {INT64_MAX, 1}, .padding = {1, INT64_MAX}));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "overflows");
}

static void pools_and_losses(void **state) {
    lehr_graph *g;
    refuses("kernel", max_pool2d, F(1, 4, 4), NULL);
    refuses("[4]", max_pool2d, F(4), POOL(.kernel = {2, 2}));
    refuses("[1,4,4]", avg_pool2d, F(1, 4, 4), POOL(.kernel = {5, 2}));
    refuses("padding", max_pool2d, F(1, 4, 4), POOL(.kernel = {3, 3}, .padding = {2, 0}));
    refuses("-2", adaptive_avg_pool2d, F(1, 4, 4), -2, 2);
    refuses("[1,0,4]", adaptive_avg_pool2d, F(1, 0, 4), 2, 2);
    refuses("[4]", cross_entropy, F(3, 5), AS(I64, 4), NULL);
    refuses("[3,1]", cross_entropy, F(3, 5), AS(I64, 3, 1), NULL);
    refuses("[3]", cross_entropy, F(3, 5), F(3), NULL);
    refuses("[3,1]", cross_entropy, F(3, 5), F(3, 1), NULL);
    refuses("i64", cross_entropy, AS(I64, 3, 5), AS(I64, 3), NULL);
    refuses("1.5", cross_entropy, F(3, 5), AS(I64, 3), LOSS(.label_smoothing = 1.5));
    refuses("nan", cross_entropy, F(3, 5), AS(I64, 3), LOSS(.label_smoothing = NAN));
    refuses("7", cross_entropy, F(3, 5), AS(I64, 3), LOSS(.reduction = (lehr_reduction)7));
    refuses("[2]", grad, F(2), F(2));
    refuses("i64", grad, zeros_in(g, LEHR_F32, LEHR_SCALAR), AS(I64, 2));
}

static void ops_of_layers(void **state) {
    lehr_graph *g;
    const int64_t five = 5;
    refuses("i64", gelu, AS(I64, 2));
    refuses("3 and 2", clamp, F(2), 3, 2);
    refuses("[2,3]", complex_abs, F(2, 3));
    refuses("[3]", complex, F(2), F(3));
    refuses("f32[3]", embedding, F(3), F(5, 2), NULL);
    refuses("[5]", embedding, AS(I64, 3), F(5), NULL);
    refuses("padding_idx is 5", embedding, AS(I64, 3), F(5, 2), &(lehr_embedding_options){&five});
    refuses("[4,3]", rope, F(4, 3), NULL);
    refuses("-2", rope, F(4, 2), &(lehr_rope_options){.base = -2});
    refuses("f32[3]", rope, F(4, 2), &(lehr_rope_options){.frequencies = F(3)});
    refuses("f32[4]", rope, F(4, 2), &(lehr_rope_options){.offset = F(4)});
    refuses("stride 2", conv1d, F(1, 3, 8), F(4, 3, 3), NO,
            (&(lehr_conv1d_options){.stride = 2, .same_padding = true}));
    refuses("dilation is 2", avg_pool1d, F(8), (&(lehr_pool1d_options){.kernel = 2, .dilation = 2}));
    refuses("f32[1]", max_pool1d, F(1), (&(lehr_pool1d_options){.kernel = 3, .stride = 2, .ceil_mode = true}));
    refuses("-1", rms_normalize, F(2), LEHR_ALL_AXES, -1);
    refuses("[3,1]", mse_loss, F(3, 1), F(3), LEHR_REDUCE_MEAN);
    refuses("7", l1_loss, F(3), F(3), (lehr_reduction)7);
    refuses("[4]", binary_cross_entropy, F(3), F(4), LEHR_REDUCE_MEAN);
    refuses("weight is f32[3]", cross_entropy, F(3, 5), AS(I64, 3), LOSS(.weight = F(3)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(pointwise_ops), context_test(movements),        context_test(indexing_and_reductions),
        context_test(products),      context_test(pools_and_losses), context_test(ops_of_layers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
