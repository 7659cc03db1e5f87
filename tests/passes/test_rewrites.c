/* Each pass from graph to graph: one that it changes, as text, and one that it must leave alone. */
#include <string.h>

#include "passes/passes.h"
#include "support/stages.h"

static lehr_value gradient_of_sine(lehr_graph *g) {
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_SCALAR);
    return lehr_grad(g, lehr_sin(g, x), x);
}

/* Their gradients may differ, so they must stay apart until those are taken. */
static lehr_value twins(lehr_graph *g) {
    const lehr_value x = batch_in(g, LEHR_SCALAR);
    return lehr_add(g, lehr_exp(g, x), lehr_exp(g, x));
}

static lehr_value softmax(lehr_graph *g) { return lehr_softmax(g, batch_in(g, LEHR_INTS(5)), 1); }

static lehr_value attention(lehr_graph *g) {
    const lehr_value x = batch_in(g, LEHR_INTS(8));
    return lehr_attention(g, x, x, x, NULL);
}

static lehr_value reshapes(lehr_graph *g) {
    const lehr_value x = batch_in(g, LEHR_INTS(64)), flat = lehr_flatten(g, x, 0, 1);
    return lehr_reshape(g, flat, LEHR_SHAPE(lehr_size_of(g, x, 0), lehr_fixed(8), lehr_fixed(8)));
}

static lehr_value cut_from_padding(lehr_graph *g, int axis, int64_t start) {
    const lehr_value padded = lehr_pad(g, zeros_in(g, LEHR_F32, LEHR_INTS(4, 4)), 1, lehr_fixed(2), lehr_fixed(0), 0);
    return lehr_narrow(g, padded, axis, lehr_fixed(start), lehr_fixed(axis ? 4 : 2));
}

static lehr_value one_part(lehr_graph *g) { return cut_from_padding(g, 1, 2); }
static lehr_value some_of_two_parts(lehr_graph *g) { return cut_from_padding(g, 1, 1); }
static lehr_value rows_of_all_parts(lehr_graph *g) { return cut_from_padding(g, 0, 2); }

static lehr_value with_constant(lehr_graph *g, lehr_value (*op)(lehr_graph *, lehr_value, lehr_value), double number) {
    const lehr_value x = batch_in(g, LEHR_SCALAR);
    return op(g, x, lehr_full(g, lehr_shape_of(g, x), number, LEHR_F32));
}

static lehr_value times_one(lehr_graph *g) { return with_constant(g, lehr_mul, 1); }
/* NaN times zero is not zero. */
static lehr_value times_zero(lehr_graph *g) { return with_constant(g, lehr_mul, 0); }

static lehr_value convolution(lehr_graph *g) {
    const lehr_value x = batch_in(g, LEHR_INTS(3, 6, 6));
    return lehr_conv2d(g, x, zeros_in(g, LEHR_F32, LEHR_INTS(8, 3, 2, 2)), LEHR_NO_VALUE, NULL);
}

static lehr_value times_columns(lehr_graph *g, int64_t columns) {
    const lehr_value x = batch_in(g, LEHR_INTS(16));
    return lehr_matmul(g, x, zeros_in(g, LEHR_F32, LEHR_INTS(16, columns)));
}

static lehr_value thin_matmul(lehr_graph *g) { return times_columns(g, 2); }
static lehr_value wide_matmul(lehr_graph *g) { return times_columns(g, 32); }

static lehr_value dynamic_total(lehr_graph *g) { return lehr_sum(g, batch_in(g, LEHR_INTS(5)), LEHR_ALL_AXES, true); }
static lehr_value small_total(lehr_graph *g) {
    return lehr_sum(g, zeros_in(g, LEHR_F32, LEHR_INTS(4, 5)), LEHR_ALL_AXES, true);
}

#define CASE(pass, graph) #pass " of " #graph, lehr_##pass, graph

static const struct {
    const char *name;
    void (*pass)(lehr_graph *g);
    lehr_value (*record)(lehr_graph *g);
    const char *after; /* NULL: as before */
} cases[] = {
    {CASE(differentiate, gradient_of_sine), "%0 = constant 1 : f32[]\n"
                                            "%1 = input 0 : f32[]\n"
                                            "%2 = cos %1 : f32[]\n"
                                            "%3 = mul %0 %2 : f32[]\n"
                                            "%4 = cast %3 : f32[]\n"
                                            "output %4\n"},
    {CASE(differentiate, twins), NULL},
    {CASE(decompose, softmax), "%0 = input 0 : f32[B,5]\n"
                               "%1 = reduce_max(1) %0 : f32[B,1]\n"
                               "%2 = broadcast %1 : f32[B,5]\n"
                               "%3 = sub %0 %2 : f32[B,5]\n"
                               "%4 = exp %3 : f32[B,5]\n"
                               "%5 = reduce_add(1) %4 : f32[B,1]\n"
                               "%6 = broadcast %5 : f32[B,5]\n"
                               "%7 = div %4 %6 : f32[B,5]\n"
                               "output %7\n"},
    {CASE(decompose, wide_matmul), NULL},
    {CASE(simplify, reshapes), "%0 = input 0 : f32[B,64]\n"
                               "%1 = reshape %0 : f32[B,8,8]\n"
                               "output %1\n"},
    {CASE(simplify, twins), "%0 = input 0 : f32[B]\n"
                            "%1 = exp %0 : f32[B]\n"
                            "%2 = add %1 %1 : f32[B]\n"
                            "output %2\n"},
    {CASE(simplify, times_one), "%0 = input 0 : f32[B]\n"
                                "output %0\n"},
    {CASE(simplify, times_zero), NULL},
    {CASE(simplify, one_part), "%0 = input 0 : f32[4,4]\n"
                               "output %0\n"},
    {CASE(simplify, some_of_two_parts), NULL},
    {CASE(simplify, rows_of_all_parts), NULL},
    {CASE(unfold_windows, convolution),
     "%0 = input 0 : f32[B,3,6,6]\n"
     "%1 = unfold(2: stride 1 dilation 1 padding 0, 3: stride 1 dilation 1 padding 0) %0 : f32[B,3,5,5,2,2]\n"
     "%2 = input 1 : f32[8,3,2,2]\n"
     "%3 = contract(nchwij,ocij->nohw) %1 %2 : f32[B,8,5,5]\n"
     "output %3\n"},
    {CASE(unfold_windows, wide_matmul), NULL},
    {CASE(lower_small_contractions, thin_matmul), "%0 = input 0 : f32[B,16]\n"
                                                  "%1 = reshape %0 : f32[B,1,16]\n"
                                                  "%2 = broadcast %1 : f32[B,2,16]\n"
                                                  "%3 = input 1 : f32[16,2]\n"
                                                  "%4 = permute(1,0) %3 : f32[2,16]\n"
                                                  "%5 = reshape %4 : f32[1,2,16]\n"
                                                  "%6 = broadcast %5 : f32[B,2,16]\n"
                                                  "%7 = mul %2 %6 : f32[B,2,16]\n"
                                                  "%8 = reduce_add(2) %7 : f32[B,2,1]\n"
                                                  "%9 = reshape %8 : f32[B,2]\n"
                                                  "output %9\n"},
    {CASE(lower_small_contractions, wide_matmul), NULL},
    {CASE(lower_small_contractions, convolution), NULL},
    {CASE(split_reductions, dynamic_total), "%0 = input 0 : f32[B,5]\n"
                                            "%1 = reduce_add(1) %0 : f32[B,1]\n"
                                            "%2 = reduce_add(0) %1 : f32[1,1]\n"
                                            "output %2\n"},
    {CASE(split_reductions, small_total), NULL},
};

static lehr_graph *record(lehr_context *context, lehr_value (*result)(lehr_graph *g)) {
    lehr_graph *g = lehr_begin(context);
    output_of(g, result(g));
    return g;
}

static void passes_give_their_texts(void **state) {
    (void)state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_context *context = open_context(LEHR_BACKEND_EAGER);
        lehr_graph *g = record(context, cases[c].record);
        const char *before = text_after(g, NULL), *got = text_after(g, cases[c].pass);
        if (strcmp(got, cases[c].after ? cases[c].after : before) != 0)
            fail_msg("%s gave\n%sfrom\n%s", cases[c].name, got, before);
        close_context(context);
    }
}

static void a_long_vector_is_reduced_in_rows_and_a_rest(void **state) {
    enum { COUNT = 100003 };
    lehr_tensor *counting = lehr_tensor_create(*state, LEHR_I64, LEHR_INTS(1, COUNT));
    for (int i = 0; i < COUNT; i++)
        lehr_tensor_set(counting, i, i);
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *sum = output_of(g, lehr_sum(g, lehr_input(g, counting), LEHR_ALL_AXES, false));
    const lehr_tensor *largest = output_of(g, lehr_amax(g, lehr_input(g, counting), LEHR_ALL_AXES, false));
    assert_contains(text_after(g, lehr_split_reductions), "i64[6,1]");
    run_step(g);
    assert_true(lehr_tensor_get(sum, 0) == COUNT * (COUNT - 1.0) / 2 && lehr_tensor_get(largest, 0) == COUNT - 1);
}

static void only_the_eager_backend_takes_attention_apart(void **state) {
    lehr_graph *g = record(*state, attention);
    assert_contains(text_after(g, lehr_decompose), "attention(");
    assert_null(strstr(text_after(g, lehr_decompose_all), "attention("));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_give_their_texts),
        test_on(cpu, a_long_vector_is_reduced_in_rows_and_a_rest),
        context_test(only_the_eager_backend_takes_attention_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
