/* The paths of the GPU's kernels that the tables of the op tests are too small to reach, against the eager backend. */
#include <math.h>

#include "base/sanitizer.h"
#include "runtime/devices.h"
#include "support/steps.h"

enum { MOST_OPERANDS = 3, MOST_AXES = 4 };

typedef struct {
    const char *name;
    lehr_value (*record)(lehr_graph *g, const lehr_value *x);
    int64_t shapes[MOST_OPERANDS][MOST_AXES]; /* a 0 ends a shape; the first operand's first axis is dynamic */
    lehr_dtype dtype;
    bool uses_tf32;
    bool is_exact; /* its result has the bits of a serial loop */
    bool is_forward_only;
} path;

static lehr_value linear(lehr_graph *g, const lehr_value *x) { return lehr_linear(g, x[0], x[1], x[2]); }
static lehr_value classifier(lehr_graph *g, const lehr_value *x) { return lehr_log_softmax(g, linear(g, x), 1); }

static lehr_value strided_convolution(lehr_graph *g, const lehr_value *x) {
    return lehr_conv2d(g, x[0], x[1], LEHR_NO_VALUE, &(lehr_conv2d_options){.stride = {2, 2}, .padding = {1, 1}});
}

/* The first leaves the second an image with its channels last. */
static lehr_value two_convolutions(lehr_graph *g, const lehr_value *x) {
    return strided_convolution(g, (lehr_value[]){lehr_conv2d(g, x[0], x[2], LEHR_NO_VALUE, NULL), x[1]});
}

static lehr_value attention(lehr_graph *g, const lehr_value *x) {
    return lehr_attention(g, x[0], x[1], x[2], &(lehr_attention_options){.is_causal = true});
}

/* Numbers from 0 to 6, in no order. */
static lehr_value places_from(lehr_graph *g, lehr_value x) {
    const lehr_value whole = lehr_cast(g, lehr_mul(g, lehr_abs(g, x), lehr_constant(g, 4)), LEHR_I64);
    return lehr_minimum(g, whole, lehr_integer(g, 6));
}

static lehr_value scatter(lehr_graph *g, const lehr_value *x) {
    return lehr_scatter_add(g, x[1], 0, places_from(g, x[0]), x[0]);
}

static lehr_value pick_rows(lehr_graph *g, const lehr_value *x) {
    return lehr_index_select(g, x[1], 0, places_from(g, x[0]));
}

static lehr_value cumsum(lehr_graph *g, const lehr_value *x) { return lehr_cumsum(g, x[0], 1); }
static lehr_value column_norm(lehr_graph *g, const lehr_value *x) {
    return lehr_standardize(g, x[0], LEHR_INTS(0), 1e-5);
}

static lehr_value row_norm(lehr_graph *g, const lehr_value *x) {
    return lehr_mul(g, lehr_standardize(g, x[0], LEHR_INTS(1), 1e-5), x[1]);
}

static lehr_value transposition(lehr_graph *g, const lehr_value *x) {
    return lehr_mul(g, x[0], lehr_transpose(g, x[1], 0, 1));
}

/* The second part starts at an odd element. */
static lehr_value shifted_rows(lehr_graph *g, const lehr_value *x) {
    const lehr_size length = lehr_fixed(64);
    return lehr_mul(g, lehr_narrow(g, x[0], 1, lehr_fixed(8), length), lehr_narrow(g, x[0], 1, lehr_fixed(3), length));
}

static const path paths[] = {
    {"a scatter of elements whose sort merges runs", scatter, {{1100, 3}, {7, 3}}, .is_exact = true},
    {"a split sum under a reducing epilogue", classifier, {{9, 800}, {10, 800}, {10}}},
    {"a scatter of rows whose sort merges runs", pick_rows, {{2500}, {7, 5}}},
    {"a long cumsum", cumsum, {{2, 5000}}},
    {"many slots", column_norm, {{9000, 40}}},
    {"the largest tile in f32", linear, {{130, 20}, {16400, 20}, {16400}}, .is_forward_only = true},
    {"the largest tile in TF32", linear, {{130, 20}, {16400, 20}, {16400}}, .uses_tf32 = true, .is_forward_only = true},
    {"slices of padding, and packed weights",
     two_convolutions,
     {{64, 4, 3, 3}, {16, 64, 3, 3}, {64, 4, 1, 1}},
     .uses_tf32 = true},
    {"the widest head that fits a tile", attention, {{1, 2, 70, 128}, {1, 1, 70, 128}, {1, 1, 70, 128}}},
    {"a head in chunks", attention, {{1, 1, 70, 132}, {1, 1, 70, 132}, {1, 1, 70, 67}}},
    {"whole rows in packs", row_norm, {{70, 264}, {264}}},
    {"a transposition in packs", transposition, {{1, 72, 100}, {100, 72}}},
    {"rows that are not aligned", shifted_rows, {{70, 72}}},
    {"columns in packs of bf16", column_norm, {{300, 48}}, LEHR_BF16},
    {"each layout of a tile in bf16", linear, {{70, 72}, {200, 72}, {200}}, LEHR_BF16},
    {"narrow copies of f16", linear, {{33, 35}, {22, 35}, {22}}, LEHR_F16},
    {"convolutions in bf16", two_convolutions, {{64, 4, 3, 3}, {16, 64, 3, 3}, {64, 4, 1, 1}}, LEHR_BF16},
    {"attention in bf16", attention, {{1, 2, 150, 24}, {1, 1, 150, 24}, {1, 1, 150, 24}}, LEHR_BF16},
    {"an odd head of f16 in chunks", attention, {{1, 1, 40, 131}, {1, 1, 40, 131}, {1, 1, 40, 67}}, LEHR_F16},
};

static lehr_value operand_of(lehr_graph *g, const path *p, int number) {
    int rank = 0;
    while (rank < MOST_AXES && p->shapes[number][rank])
        rank++;
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), p->dtype, (lehr_ints){rank, p->shapes[number]});
    lehr_tensor_fill_normal(tensor, 0, 1);
    if (number == 0 && p->shapes[0][0] > 1)
        lehr_mark_dynamic(tensor, 0, "batch");
    return lehr_input(g, tensor);
}

/* Gives the result, and then the gradient of each operand. */
static void run_path(lehr_context *context, const path *p, const lehr_tensor **results) {
    lehr_manual_seed(context, 1);
    lehr_set_tf32(context, p->uses_tf32 ? LEHR_TF32_ALWAYS : LEHR_TF32_NEVER);
    lehr_graph *g = lehr_begin(context);
    lehr_value x[MOST_OPERANDS];
    int count = 0;
    for (; count < MOST_OPERANDS && p->shapes[count][0]; count++)
        x[count] = operand_of(g, p, count);
    const lehr_value y = p->record(g, x);
    results[0] = output_of(g, y);
    const lehr_value loss = lehr_sum(
        g, lehr_mul(g, lehr_cast(g, y, LEHR_F32), lehr_rand(g, lehr_shape_of(g, y), LEHR_F32)), LEHR_ALL_AXES, false);
    for (int i = 0; !p->is_forward_only && i < count; i++)
        results[1 + i] = output_of(g, lehr_grad(g, loss, x[i]));
    run_step(g);
}

static void compare(const path *p, int result, const lehr_tensor *got, const lehr_tensor *want) {
    double largest = 0;
    for (int64_t i = 0; i < lehr_tensor_count(want); i++)
        largest = fmax(largest, fabs(lehr_tensor_get(want, i)));
    const double tolerance = p->is_exact ? 0
                                         : largest * (p->dtype == LEHR_BF16                  ? 1.6e-2
                                                      : p->uses_tf32 || p->dtype == LEHR_F16 ? 2e-3
                                                                                             : 1e-5);
    for (int64_t i = 0; i < lehr_tensor_count(want); i++)
        if (!is_close(lehr_tensor_get(got, i), lehr_tensor_get(want, i), tolerance))
            fail_msg("%s: result %d has %.9g at %d, want %.9g", p->name, result, lehr_tensor_get(got, i), (int)i,
                     lehr_tensor_get(want, i));
}

/* The eager backend adds in f64, so an exact path is held against the CPU's. */
static void check_path(void **state) {
    const path *p = *state;
    lehr_context *gpu = open_context(LEHR_BACKEND_CUDA);
    lehr_context *reference = open_context(p->is_exact ? LEHR_BACKEND_CPU : LEHR_BACKEND_EAGER);
    const lehr_tensor *got[1 + MOST_OPERANDS] = {0}, *want[1 + MOST_OPERANDS] = {0};
    run_path(gpu, p, got);
    run_path(reference, p, want);
    for (int i = 0; i < LEHR_LENGTH(want) && want[i]; i++)
        compare(p, i, got[i], want[i]);
    close_context(gpu);
    close_context(reference);
}

/* No memory holds these sizes, so the kernels are only compiled. */
static void every_family_compiles_with_wide_indices(void **state) {
    lehr_set_device_to_explain(*state, "cuda", "sm_80");
    lehr_graph *g = lehr_begin(*state);
    const lehr_shape huge = LEHR_SHAPE(lehr_fixed(1 << 14), lehr_fixed(1 << 14), lehr_fixed(16));
    const lehr_value x = lehr_broadcast_to(g, zeros_in(g, LEHR_F32, LEHR_INTS(16)), huge);
    const lehr_value y = lehr_cumsum(g, lehr_matmul(g, x, zeros_in(g, LEHR_F32, LEHR_INTS(16, 16))), 1);
    const lehr_value table = zeros_in(g, LEHR_F32, LEHR_INTS(7, 1 << 14, 16));
    output_of(g, scatter(g, (lehr_value[]){attention(g, (lehr_value[]){y, y, y}), table}));
    const lehr_report *report;
    assert_int_equal(lehr_explain(g, NULL, &report), LEHR_OK);
    assert_true(report->peak_bytes > INT64_C(4) << 32);
    for (int i = 0; i < report->kernel_count; i++)
        assert_true(report->kernels[i].registers > 0);
}

int main(void) {
    /* The sanitizers see nothing of what a kernel does, so their build takes a few. */
    enum { PATHS = LEHR_RED_ZONE ? 2 : LEHR_LENGTH(paths) };
    struct CMUnitTest tests[PATHS + 1] = {context_test(every_family_compiles_with_wide_indices)};
    for (int i = 0; i < PATHS; i++)
        tests[1 + i] = (struct CMUnitTest){paths[i].name, check_path, .initial_state = (void *)&paths[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
