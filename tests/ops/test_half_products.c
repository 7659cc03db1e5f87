/* Matmul and convolution in all three directions, with factors of 16 bits in each way that they can lie in memory.
 * Every element is -1, 0 or 1, so each sum is exact in any order, and must equal the eager backend's in f32. */
#include <stdlib.h>

#include <lehr/random.h>

#include "base/arena.h"
#include "support/steps.h"

typedef struct {
    lehr_ints x, w;
    enum { LINEAR, MATMUL, CONV } op;
    lehr_conv2d_options options;
    int64_t skipped; /* leading elements of x's last axis, so that its pairs start at odd places */
} product;

#define PADDED .padding = {1, 1}

typedef struct {
    lehr_dtype x, w, multiplied; /* as stored, and as recorded */
    lehr_precision precision;
} mixture;

static const mixture mixtures[] = {
    {LEHR_BF16, LEHR_BF16, LEHR_BF16},                   /* a model in bf16 */
    {LEHR_F32, LEHR_F32, LEHR_F32, LEHR_PRECISION_BF16}, /* mixed precision */
    {LEHR_F32, LEHR_BF16, LEHR_F32},                     /* frozen weights */
    {LEHR_F32, LEHR_F16, LEHR_F32, LEHR_PRECISION_BF16}, /* both */
    {LEHR_F16, LEHR_F32, LEHR_F16},                      /* PyTorch's autocast in f16 */
    {LEHR_F32, LEHR_F16, LEHR_F32},
};
static const mixture exact = {LEHR_F32, LEHR_F32, LEHR_F32};

/* With `excess`, each is a little too large, by less than rounding to 16 bits removes. */
static lehr_value signs(lehr_graph *g, lehr_random *random, lehr_dtype dtype, lehr_ints shape, bool excess) {
    lehr_tensor *tensor = lehr_tensor_create(lehr_graph_context(g), dtype, shape);
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, ((double)(lehr_random_bits(random) % 3) - 1) * (excess ? 1 + 0x1p-13 : 1));
    return lehr_input(g, tensor);
}

enum { RESULT, OF_X, OF_W, OUTPUTS };

static void record(lehr_graph *g, const product *p, const mixture *m, lehr_tensor **outputs) {
    lehr_random random = {.seed = 7};
    const bool rounds = m->precision == LEHR_PRECISION_BF16 || m->multiplied != LEHR_F32;
    lehr_value x = lehr_cast(g, signs(g, &random, m->x, p->x, rounds), m->multiplied);
    x = lehr_narrow(g, x, -1, lehr_fixed(p->skipped), lehr_fixed(p->x.at[p->x.count - 1] - 2 * p->skipped));
    const lehr_value w = lehr_cast(g, signs(g, &random, m->w, p->w, rounds), m->multiplied);
    const lehr_value y = p->op == LINEAR   ? lehr_linear(g, x, w, LEHR_NO_VALUE)
                         : p->op == MATMUL ? lehr_matmul(g, x, w)
                                           : lehr_conv2d(g, x, w, LEHR_NO_VALUE, &p->options);
    const lehr_shape shape = lehr_shape_of(g, y);
    int64_t sizes[LEHR_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        sizes[axis] = lehr_size_now(g, shape.size[axis]);
    const lehr_value dy = signs(g, &random, m->multiplied, (lehr_ints){shape.rank, sizes}, rounds);
    const lehr_value loss = lehr_sum(g, lehr_mul(g, y, dy), LEHR_ALL_AXES, false);
    outputs[RESULT] = output_of(g, y);
    const bool is_loop = p->op == CONV && p->x.at[1] == 1; /* which autocast leaves in f32 */
    outputs[OF_X] = output_of(g, is_loop ? y : lehr_grad(g, loss, x));
    outputs[OF_W] = output_of(g, lehr_grad(g, loss, w));
}

static lehr_tensor *(*run(lehr_context *context, const product *products, int count, const mixture *m))[OUTPUTS] {
    lehr_tensor *(*outputs)[OUTPUTS] = test_calloc((size_t)count, sizeof *outputs);
    lehr_set_precision(context, m->precision);
    lehr_set_dynamic(context, LEHR_DYNAMIC_FALSE);
    lehr_graph *g = lehr_begin(context);
    for (int i = 0; i < count; i++)
        record(g, &products[i], m, outputs[i]);
    run_step(g);
    return outputs;
}

static void check_mixture(const product *products, int count, const mixture *m, const char *isa,
                          lehr_tensor *(*want)[OUTPUTS]) {
    setenv("LEHR_ISA", isa, 1);
    lehr_context *context = open_context(LEHR_BACKEND_CPU);
    unsetenv("LEHR_ISA");
    lehr_tensor *(*got)[OUTPUTS] = run(context, products, count, m);
    for (int i = 0; i < count; i++)
        for (int output = 0; output < OUTPUTS; output++)
            for (int64_t at = 0; at < lehr_tensor_count(want[i][output]); at++)
                if (lehr_tensor_get(got[i][output], at) != lehr_tensor_get(want[i][output], at))
                    fail_msg("LEHR_ISA=%s, mixture %d, product %d, output %d: %g at %d, want %g", isa,
                             (int)(m - mixtures), i, output, lehr_tensor_get(got[i][output], at), (int)at,
                             lehr_tensor_get(want[i][output], at));
    test_free(got);
    close_context(context);
}

/* The best instruction set takes every mixture, and each of the others two. */
static void check(lehr_context *eager, const product *products, int count) {
#ifdef __x86_64__
    static const char *const others[] = {"avx512_bf16_emulated", "avx2", "baseline"};
#else
    static const char *const others[] = {"baseline"};
#endif
    if (compiled_backend() != LEHR_BACKEND_CPU) /* the cases follow the CPU's ways of packing */
        skip();
    lehr_tensor *(*want)[OUTPUTS] = run(eager, products, count, &exact);
    for (int i = 0; i < LEHR_LENGTH(mixtures); i++) {
        check_mixture(products, count, &mixtures[i], "", want);
        if (i / 2 < LEHR_LENGTH(others))
            check_mixture(products, count, &mixtures[i], others[i / 2], want);
    }
    test_free(want);
}

static void matmuls(void **state) {
    const product products[] = {
        {LEHR_INTS(37, 66), LEHR_INTS(50, 66)},
        {LEHR_INTS(19, 33), LEHR_INTS(17, 33)},
        {LEHR_INTS(2, 9, 34), LEHR_INTS(16, 32), .skipped = 1},
        {LEHR_INTS(3, 1101), LEHR_INTS(21, 1101)},
        {LEHR_INTS(7, 128), LEHR_INTS(30, 128)},
        {LEHR_INTS(131, 128), LEHR_INTS(520, 128)},
        {LEHR_INTS(1301, 20), LEHR_INTS(70, 20)},
        {LEHR_INTS(9, 3301), LEHR_INTS(3301, 11), MATMUL},
        {LEHR_INTS(3, 21, 18), LEHR_INTS(3, 18, 35), MATMUL},
        {LEHR_INTS(21, 7), LEHR_INTS(2, 7, 5), MATMUL},
    };
    check(*state, products, LEHR_LENGTH(products));
}

static void convolutions(void **state) {
    const product products[] = {
        {LEHR_INTS(3, 16, 7, 6), LEHR_INTS(32, 16, 3, 3), CONV, {PADDED}},
        {LEHR_INTS(2, 3, 13, 14), LEHR_INTS(17, 3, 7, 7), CONV, {.stride = {2, 2}, .padding = {3, 3}}},
        {LEHR_INTS(1, 17, 9, 8), LEHR_INTS(18, 17, 3, 2), CONV, {.dilation = {2, 3}, .stride = {2, 1}, PADDED}},
        {LEHR_INTS(4, 1, 28, 28), LEHR_INTS(16, 1, 3, 3), CONV},
        {LEHR_INTS(5, 64, 8, 8), LEHR_INTS(66, 64, 3, 3), CONV, {.stride = {2, 2}, PADDED}},
        {LEHR_INTS(19, 70, 1, 1), LEHR_INTS(48, 70, 3, 3), CONV, {PADDED}},
        {LEHR_INTS(3, 18, 8, 7), LEHR_INTS(20, 18, 1, 1), CONV, {.stride = {2, 2}}},
        {LEHR_INTS(2, 20, 5, 6), LEHR_INTS(24, 10, 3, 3), CONV, {.groups = 2, PADDED}},
        {LEHR_INTS(3, 6, 37, 35), LEHR_INTS(10, 6, 3, 3), CONV, {PADDED}},
        {LEHR_INTS(2, 6, 4, 3), LEHR_INTS(16, 6, 3, 2), CONV, {.padding = {4, 5}}},
        {LEHR_INTS(3, 3, 16, 21), LEHR_INTS(18, 3, 5, 4), CONV, {.stride = {5, 4}}},
        {LEHR_INTS(2, 8, 12, 7), LEHR_INTS(34, 4, 2, 3), CONV, {.groups = 2, .stride = {4, 1}, .dilation = {2, 1}}},
    };
    check(*state, products, LEHR_LENGTH(products));
}

int main(void) {
    const struct CMUnitTest tests[] = {context_test(matmuls), context_test(convolutions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
