#include "support/steps.h"

#include <math.h>
#include <omp.h>
#include <pthread.h>

/* exp, whose gradient reads its result. */

static void exp_compute(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user) {
    (void)count, (void)user;
    for (int64_t i = 0; i < out->count; i++)
        ((float *)out->data)[i] = expf(((const float *)in->data)[i]);
}

static lehr_value exp_grad(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt, lehr_value dy,
                           void *scale) {
    (void)in, (void)count, (void)wrt;
    const lehr_value dx = lehr_mul(g, dy, out);
    return scale ? lehr_mul(g, dx, lehr_constant(g, *(const double *)scale)) : dx;
}

static const lehr_custom_op my_exp = {.name = "my_exp", .compute = exp_compute, .grad = exp_grad};

/* A flip, which is its own gradient. */

static void flip_compute(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user) {
    (void)count, (void)user;
    for (int64_t i = 0; i < out->count; i++)
        ((float *)out->data)[i] = ((const float *)in->data)[out->count - 1 - i];
}

static lehr_value flip(lehr_graph *g, lehr_value x);

static lehr_value flip_grad(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt, lehr_value dy,
                            void *user) {
    (void)in, (void)count, (void)out, (void)wrt, (void)user;
    return flip(g, dy);
}

static lehr_value flip(lehr_graph *g, lehr_value x) {
    const lehr_custom_op op = {.name = "flip", .compute = flip_compute, .grad = flip_grad};
    return lehr_custom(g, &op, &x, 1);
}

/* An outer product, which has a shape rule and notes who calls it. */

typedef struct {
    pthread_t thread;
    int calls, calls_from_elsewhere;
} callers;

static void outer_compute(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user) {
    callers *c = user;
    c->calls++;
    c->calls_from_elsewhere += count != 2 || omp_get_level() != 0 || !pthread_equal(c->thread, pthread_self());
    const int64_t width = out->shape.at[1];
    for (int64_t i = 0; i < out->count; i++)
        ((float *)out->data)[i] = ((const float *)in[0].data)[i / width] * ((const float *)in[1].data)[i % width];
}

static void outer_shape(lehr_graph *g, const lehr_value *in, int count, lehr_custom_type *out, void *user) {
    (void)count, (void)user;
    if (out->rank != 1)
        lehr_refuse(g, LEHR_ERROR_SHAPE, "outer", "it takes vectors");
    out->rank = 2;
    out->size[1] = lehr_size_of(g, in[1], 0);
}

static lehr_value outer_grad(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt, lehr_value dy,
                             void *user) {
    (void)count, (void)out, (void)user;
    return wrt == 0 ? lehr_matmul(g, dy, in[1]) : lehr_matmul(g, in[0], dy);
}

static lehr_value outer(lehr_graph *g, lehr_value a, lehr_value b, callers *c) {
    const lehr_custom_op op = {"outer", outer_compute, outer_shape, outer_grad, c};
    return lehr_custom(g, &op, (const lehr_value[]){a, b}, 2);
}

static lehr_value total(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_ALL_AXES, false); }

static void it_runs_within_one_program_for_every_size(void **state) {
    static const int64_t lengths[] = {3, 0, 1, 300};
    callers c = {.thread = pthread_self()};
    lehr_set_fullgraph(*state, true);
    for (int round = 0; round < LEHR_LENGTH(lengths); round++) {
        const int64_t n = lengths[round];
        lehr_tensor *twos = lehr_tensor_create(*state, LEHR_F32, LEHR_INTS(n));
        lehr_tensor_fill(twos, 2);
        lehr_mark_dynamic(twos, 0, "n");
        lehr_graph *g = lehr_begin(*state);
        const lehr_value a = lehr_input(g, twos), b = lehr_input(g, vector_of(*state, 1, 3));
        const lehr_value y = outer(g, lehr_neg(g, a), b, &c), loss = total(g, lehr_mul(g, y, y));
        const lehr_tensor *product = output_of(g, y), *da = output_of(g, lehr_grad(g, loss, a));
        const lehr_tensor *db = output_of(g, lehr_grad(g, loss, b));
        run_step(g);
        assert_shape(product, n, 2);
        for (int64_t i = 0; i < n; i++)
            assert_true(lehr_tensor_get(product, 2 * i + 1) == -6 && lehr_tensor_get(da, i) == 40);
        assert_holds(db, 8 * (double)n, 24 * (double)n);
    }
    assert_int_equal(c.calls, LEHR_LENGTH(lengths));
    assert_int_equal(c.calls_from_elsewhere, 0);
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void operands_come_dense(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(2, 3), NUMBERS(1, 2, 3, 4, 5, 6)));
    const lehr_tensor *y = output_of(g, flip(g, lehr_transpose(g, x, 0, 1)));
    const lehr_value repeated =
        lehr_broadcast_to(g, lehr_narrow(g, x, 1, lehr_fixed(1), lehr_fixed(1)), lehr_shape_of(g, x));
    const lehr_tensor *z = output_of(g, flip(g, repeated));
    run_step(g);
    assert_holds(y, 6, 3, 5, 2, 4, 1);
    assert_holds(z, 5, 5, 5, 2, 2, 2);
}

static void gradients_of_gradients(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 0, 1)), w = lehr_input(g, vector_of(*state, 2, 3));
    const lehr_value y = flip(g, lehr_custom(g, &my_exp, &x, 1));
    const lehr_value dx = lehr_grad(g, total(g, lehr_mul(g, lehr_mul(g, y, y), w)), x);
    const lehr_tensor *first = output_of(g, dx), *second = output_of(g, lehr_grad(g, total(g, dx), x));
    run_step(g);
    assert_holds(first, 6, 4 * exp(2));
    assert_holds(second, 12, 8 * exp(2));
}

static void what_the_gradient_reads_never_goes_stale(void **state) {
    double scale;
    lehr_custom_op op = my_exp;
    op.user = &scale;
    for (int step = 1; step <= 2; step++) {
        scale = step;
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = lehr_input(g, vector_of(*state, 0));
        const lehr_tensor *dx = output_of(g, lehr_grad(g, total(g, lehr_custom(g, &op, &x, 1)), x));
        run_step(g);
        assert_holds(dx, scale);
    }
}

static void a_missing_gradient_is_an_error_only_if_it_is_needed(void **state) {
    const lehr_custom_op op = {.name = "no_grad", .compute = exp_compute};
    for (int of_x = 0; of_x <= 1; of_x++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = lehr_input(g, vector_of(*state, 1)), w = lehr_input(g, vector_of(*state, 2));
        const lehr_value loss = total(g, lehr_mul(g, lehr_custom(g, &op, &x, 1), w));
        const lehr_tensor *gradient = output_of(g, lehr_grad(g, loss, of_x ? x : w));
        if (of_x) {
            assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "no_grad (test_custom.c:", "has no gradient");
            continue;
        }
        run_step(g);
        assert_holds(gradient, exp(1));
    }
}

static lehr_value wrong_grad(lehr_graph *g, const lehr_value *in, int count, lehr_value out, int wrt, lehr_value dy,
                             void *reads) {
    (void)in, (void)count, (void)out, (void)wrt;
    return reads ? lehr_constant(g, lehr_item(g, total(g, dy))) : total(g, dy);
}

static void faults_are_refused(void **state) {
    const struct {
        lehr_custom_op op;
        int count;
        lehr_status status;
        const char *message;
    } cases[] = {
        {{.name = "f"}, 1, LEHR_ERROR_ARGUMENT, "compute function"},
        {my_exp, 0, LEHR_ERROR_ARGUMENT, "0 operands"},
        {my_exp, 2, LEHR_ERROR_ARGUMENT, "LEHR_NO_VALUE"},
        {{"f", exp_compute, outer_shape, NULL, NULL}, 1, LEHR_ERROR_SHAPE, "outer (test_custom.c:"},
        {{"f", exp_compute, NULL, wrong_grad, NULL},
         1,
         LEHR_ERROR_SHAPE,
         "operand 0 is f32[], and the operand is f32[2,2]"},
        {{"f", exp_compute, NULL, wrong_grad, state}, 1, LEHR_ERROR_ARGUMENT, "before its values exist"},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value in[2] = {zeros_in(g, LEHR_F32, LEHR_INTS(2, 2))};
        lehr_custom(g, &cases[i].op, in, cases[i].count);
        assert_error(*state, lehr_run(g), cases[i].status, cases[i].message);
    }
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, 1, 2));
    lehr_value y = flip(g, x);
    for (int order = 1; order <= 3; order++)
        y = lehr_grad(g, total(g, lehr_exp(g, y)), x);
    output_of(g, y);
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "flip", "first and second gradients only");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(it_runs_within_one_program_for_every_size),
        backend_test(operands_come_dense),
        backend_test(gradients_of_gradients),
        context_test(what_the_gradient_reads_never_goes_stale),
        backend_test(a_missing_gradient_is_an_error_only_if_it_is_needed),
        context_test(faults_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
