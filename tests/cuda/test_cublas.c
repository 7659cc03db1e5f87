/* Large plain products go to cuBLASLt, which must agree with lehr's own kernels. */
#include <math.h>
#include <string.h>

#include "backend/cuda/gpu.h"
#include "runtime/context.h"
#include "support/steps.h"

/* The smallest that the library takes, and no two alike. */
enum { ROWS = 4104, COLUMNS = 128, TERMS = 1032 };

static lehr_cublas real;
static int calls;
static float wrong_factor;
static cublasStatus_t forced_status;

static cublasStatus_t watched_multiply(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,
                                       const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                                       cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                                       cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                                       const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t bytes,
                                       CUstream stream) {
    calls++;
    return forced_status ? forced_status
                         : real.multiply(handle, operation, wrong_factor != 0 ? &wrong_factor : alpha, a, a_layout, b,
                                         b_layout, beta, c, c_layout, d, d_layout, algorithm, workspace, bytes, stream);
}

static void keep_message(void *text, const char *message) { lehr_append(text, "%s\n", message); }

typedef struct {
    lehr_context *context;
    lehr_text log;
} machine;

static void open_machine(scratch *s, machine *m) {
    *m = (machine){open_context(LEHR_BACKEND_CUDA), {.arena = &s->arena}};
    lehr_set_log_writer(m->context, keep_message, &m->log);
    lehr_gpu *gpu = (lehr_gpu *)m->context->device;
    if (!lehr_open_cublas(&gpu->cublas, gpu->nvrtc.major))
        fail_msg("cuBLASLt for CUDA %d was not found, or does not start", gpu->nvrtc.major);
    real = gpu->cublas;
    gpu->cublas.multiply = watched_multiply;
    calls = 0, wrong_factor = 0, forced_status = 0;
}

typedef struct {
    const char *name;
    lehr_dtype dtype;
    bool uses_tf32, transposes_a, transposes_b, has_bias;
} product;

/* Small whole numbers, whose products and sums are exact in every dtype but a result of 16 bits. */
static int element_of(int64_t line, int64_t term, int salt) {
    return (int)((line * salt + term * term + line / 7) % 5) - 2;
}

static lehr_tensor *operand(lehr_context *context, lehr_dtype dtype, int64_t lines, bool terms_first, int salt) {
    lehr_tensor *x =
        lehr_tensor_create(context, dtype, terms_first ? LEHR_INTS(TERMS, lines) : LEHR_INTS(lines, TERMS));
    for (int64_t line = 0; line < lines; line++)
        for (int64_t term = 0; term < TERMS; term++)
            lehr_tensor_set(x, terms_first ? term * lines + line : line * TERMS + term, element_of(line, term, salt));
    return x;
}

/* Runs the step that many times, and checks a spread of the last result's elements. */
static void multiply(lehr_context *context, const product *p, int steps) {
    enum { SPREAD = 97, BIAS = 3 };
    lehr_set_tf32(context, p->uses_tf32 ? LEHR_TF32_ALWAYS : LEHR_TF32_NEVER);
    lehr_tensor *a = operand(context, p->dtype, ROWS, p->transposes_a, 3);
    lehr_tensor *b = operand(context, p->dtype, COLUMNS, !p->transposes_b, 2);
    lehr_tensor *result = lehr_tensor_create(context, p->dtype, LEHR_SCALAR);
    for (int step = 0; step < steps; step++) {
        lehr_graph *g = lehr_begin(context);
        const lehr_value x = lehr_input(g, a), w = lehr_input(g, b);
        const lehr_value y = lehr_matmul(g, p->transposes_a ? lehr_transpose(g, x, 0, 1) : x,
                                         p->transposes_b ? lehr_transpose(g, w, 0, 1) : w);
        lehr_output(g, result, p->has_bias ? lehr_add(g, y, lehr_constant(g, BIAS)) : y);
        run_step(g);
    }
    for (int64_t i = 0; i < (int64_t)ROWS * COLUMNS; i += SPREAD) {
        double want = p->has_bias ? BIAS : 0;
        for (int64_t term = 0; term < TERMS; term++)
            want += element_of(i / COLUMNS, term, 3) * element_of(i % COLUMNS, term, 2);
        if (!is_close(lehr_tensor_get(result, i), want, p->dtype == LEHR_F32 ? 0 : 0x1p-8 * fabs(want)))
            fail_msg("%s: %g at %d, want %g", p->name, lehr_tensor_get(result, i), (int)i, want);
    }
}

static const product products[] = {
    {"bf16", LEHR_BF16},
    {"f32, with an epilogue", LEHR_F32, .transposes_b = true, .has_bias = true},
    {"TF32", LEHR_F32, .uses_tf32 = true, .transposes_a = true},
    {"f16", LEHR_F16, .transposes_a = true, .transposes_b = true},
};

static void each_layout_and_dtype_is_multiplied_by_the_library(void **state) {
    machine m;
    open_machine(*state, &m);
    for (int i = 0; i < LEHR_LENGTH(products); i++) {
        multiply(m.context, &products[i], 2);
        assert_int_equal(calls, 2 * (i + 1));
    }
    assert_string_equal(lehr_string(&m.log), "");
    close_context(m.context);
}

static void wrong_numbers_are_noticed_and_never_used(void **state) {
    machine m;
    open_machine(*state, &m);
    wrong_factor = 1.05F;
    multiply(m.context, products, 1);
    assert_contains(lehr_string(&m.log), "cuBLASLt gave wrong numbers");
    assert_false(((lehr_gpu *)m.context->device)->uses.cublas);
    close_context(m.context);
}

static void a_product_that_it_does_not_support_is_left_to_the_tile(void **state) {
    machine m;
    open_machine(*state, &m);
    forced_status = LEHR_CUBLAS_STATUS_NOT_SUPPORTED;
    multiply(m.context, products, 1);
    assert_int_equal(calls, 1);
    assert_string_equal(lehr_string(&m.log), "");
    close_context(m.context);
}

static void a_switch_turns_it_off(void **state) {
    machine m;
    scratch_setenv(*state, "LEHR_CUBLASLT", "0");
    open_machine(*state, &m);
    multiply(m.context, products, 1);
    assert_int_equal(calls, 0);
    close_context(m.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_layout_and_dtype_is_multiplied_by_the_library),
        scratch_test(wrong_numbers_are_noticed_and_never_used),
        scratch_test(a_product_that_it_does_not_support_is_left_to_the_tile),
        scratch_test(a_switch_turns_it_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
