#include "support/one_weight.h"

#include <math.h>

typedef struct {
    double weight, velocity;
    bool started;
} reference;

static void reference_step(reference *r, const lehr_sgd_options *o, double lr, double grad) {
    grad += o->weight_decay * r->weight;
    if (o->momentum != 0) {
        r->velocity = r->started ? o->momentum * r->velocity + (1 - o->dampening) * grad : grad;
        r->started = true;
        grad = o->nesterov ? grad + o->momentum * r->velocity : r->velocity;
    }
    r->weight -= lr * grad;
}

static void a_new_rate_at_every_step_compiles_nothing(void **state) {
    static const struct {
        lehr_sgd_options options;
        lehr_dtype dtype;
        int rank;
    } cases[] = {
        {{.momentum = 0}, LEHR_F32, 1},
        {{.weight_decay = 0.1}, LEHR_F64, 1},
        {{.momentum = 0.9}, LEHR_F32, 1},
        {{.momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1}, LEHR_F32, 0},
        {{.momentum = 0.8, .dampening = 0.3}, LEHR_F64, 1},
        {{.momentum = 0.8, .weight_decay = 0.05, .nesterov = true}, LEHR_F32, 1},
    };
    enum { COUNT = LEHR_LENGTH(cases) };
    lehr_tensor *weights[COUNT];
    lehr_optimizer *optimizers[COUNT];
    reference want[COUNT];
    for (int c = 0; c < COUNT; c++) {
        weights[c] = lehr_tensor_create(*state, cases[c].dtype, cases[c].rank ? LEHR_INTS(19) : LEHR_SCALAR);
        lehr_tensor_fill(weights[c], 0.5);
        optimizers[c] = lehr_sgd(holder(*state, weights[c]), 1, &cases[c].options);
        want[c] = (reference){.weight = 0.5};
    }
    for (int step = 0; step < 50; step++) {
        const double lr = 0.01 * (step % 7);
        lehr_graph *g = lehr_begin(*state);
        for (int c = 0; c < COUNT; c++) {
            lehr_set_lr(optimizers[c], lr);
            lehr_minimize(g, optimizers[c], sine_loss(g, weights[c]));
            reference_step(&want[c], &cases[c].options, lr, cos(want[c].weight));
        }
        run_step(g);
        for (int c = 0; c < COUNT; c++) {
            const double got = lehr_tensor_get(weights[c], lehr_tensor_count(weights[c]) - 1);
            if (!is_close(got, want[c].weight, cases[c].dtype == LEHR_F32 ? 1e-5 : 1e-13))
                fail_msg("case %d, step %d: the weight is %.17g, want %.17g", c, step, got, want[c].weight);
        }
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static const lehr_sgd_options every_setting = {.momentum = 0.9, .dampening = 0.25, .weight_decay = 0.1};

static void a_tied_weight_has_one_state_and_one_update(void **state) {
    lehr_module *first = lehr_nn_linear(*state, 1, 1, false), *other = holder(*state, lehr_get_tensor(first, "weight"));
    lehr_module *model = lehr_nn_sequential(*state, (lehr_module *[]){first, first}, 2);
    lehr_module *all = lehr_nn_sequential(*state, (lehr_module *[]){model, other}, 2);
    lehr_tensor *weight = lehr_get_tensor(other, "weight"), *one = vector_of(*state, 1);
    lehr_tensor_fill(weight, 0.5);
    lehr_optimizer *optimizer = lehr_sgd(all, 0.1, &every_setting);
    reference want = {.weight = 0.5};
    for (int step = 0; step < 3; step++) {
        lehr_graph *g = lehr_begin(*state);
        lehr_minimize(g, optimizer, lehr_sum(g, lehr_call(g, model, lehr_input(g, one)), LEHR_ALL_AXES, false));
        run_step(g);
        reference_step(&want, &every_setting, 0.1, 2 * want.weight);
        assert_holds(weight, want.weight);
    }
}

static void an_unused_parameter_and_its_state_are_left_alone(void **state) {
    lehr_tensor *weights[] = {vector_of(*state, 1), vector_of(*state, 2)};
    lehr_module *model = holder(*state, weights[0]);
    lehr_add_parameter(model, "other", weights[1]);
    lehr_tensor *buffer = lehr_add_buffer(model, "buffer", vector_of(*state, 3));
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, &every_setting);
    reference want[] = {{.weight = 1}, {.weight = 2}};
    for (int step = 0; step < 6; step++) {
        const int used = step / 2 % 2;
        lehr_graph *g = lehr_begin(*state);
        const lehr_value loss = sine_loss(g, weights[used]);
        lehr_minimize(g, optimizer, lehr_add(g, loss, sine_loss(g, buffer)));
        run_step(g);
        reference_step(&want[used], &every_setting, 0.1, cos(want[used].weight));
        assert_holds(weights[0], want[0].weight);
        assert_holds(weights[1], want[1].weight);
    }
    assert_holds(buffer, 3);
}

static void a_loss_that_is_not_finite_changes_nothing(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer = lehr_sgd(holder(*state, weight), 0.1, &every_setting);
    reference want = {.weight = 1};
    const double factors[] = {NAN, 1, INFINITY, 1};
    for (int step = 0; step < LEHR_LENGTH(factors); step++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value loss = sine_loss(g, weight);
        lehr_minimize(g, optimizer, lehr_mul(g, loss, lehr_number(g, factors[step])));
        if (isfinite(factors[step])) {
            run_step(g);
            reference_step(&want, &every_setting, 0.1, cos(want.weight));
        } else {
            assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "loss is not finite", step ? "inf" : "nan");
        }
        assert_holds(weight, want.weight);
    }
}

static void wrong_settings_are_refused(void **state) {
    static const struct {
        double lr;
        lehr_sgd_options options;
        const char *message;
    } cases[] = {
        {-1, {.momentum = 0}, "lr is -1"},
        {NAN, {.momentum = 0}, "lr is nan"},
        {1, {.momentum = -0.5}, "momentum is -0.5"},
        {1, {.weight_decay = INFINITY}, "weight_decay is inf"},
        {1, {.nesterov = true}, "nesterov is on with momentum 0"},
        {1, {.momentum = 0.9, .dampening = 0.1, .nesterov = true}, "dampening 0.1"},
    };
    lehr_tensor *weight = vector_of(*state, 1, 2);
    lehr_module *model = holder(*state, weight);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(lehr_sgd(model, cases[c].lr, &cases[c].options));
        assert_pending(*state, LEHR_ERROR_ARGUMENT, "sgd", cases[c].message);
    }
    assert_null(lehr_sgd(lehr_nn_relu(*state), 1, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "ReLU has no parameters");

    lehr_optimizer *optimizer = lehr_sgd(model, 0.5, NULL);
    lehr_set_lr(optimizer, -2);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "set_lr", "-2");
    assert_true(lehr_get_lr(optimizer) == 0.5);
    lehr_graph *g = lehr_begin(*state);
    lehr_minimize(g, optimizer, lehr_input(g, weight));
    assert_error(*state, lehr_run(g), LEHR_ERROR_SHAPE, "[2]", "scalar");

    g = lehr_begin(*state);
    const lehr_value loss = lehr_sum(g, lehr_input(g, weight), LEHR_ALL_AXES, false);
    lehr_assign(g, weight, lehr_neg(g, lehr_input(g, weight)));
    lehr_minimize(g, optimizer, loss);
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "assigned after the loss had read it");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_new_rate_at_every_step_compiles_nothing),
        backend_test(a_tied_weight_has_one_state_and_one_update),
        backend_test(an_unused_parameter_and_its_state_are_left_alone),
        backend_test(a_loss_that_is_not_finite_changes_nothing),
        context_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
