/* The elementwise rules beyond plain SGD and Adam, against references in float64. */
#include <math.h>

#include "support/one_weight.h"
#include "support/state.h"

typedef struct {
    double weight, mean, square, extra;
    int steps;
} reference;

typedef struct rule_case rule_case;
struct rule_case {
    const char *name;
    lehr_optimizer *(*create)(lehr_module *model, const rule_case *c);
    void (*step)(reference *r, const rule_case *c, double grad, double lr);
    lehr_dtype dtype;
    double weight_decay, momentum, alpha, eps, lr_decay, initial_sum;
    bool centered, maximize;
};

static lehr_optimizer *rmsprop(lehr_module *model, const rule_case *c) {
    return lehr_rmsprop(
        model, 1, &(lehr_rmsprop_options){c->alpha, c->eps, c->weight_decay, c->momentum, c->centered, c->maximize});
}

static void rmsprop_step(reference *r, const rule_case *c, double grad, double lr) {
    const double alpha = c->alpha != 0 ? c->alpha : 0.99;
    r->square += (1 - alpha) * (grad * grad - r->square);
    r->mean += c->centered ? (1 - alpha) * (grad - r->mean) : 0;
    r->extra = c->momentum * r->extra + grad / (sqrt(r->square - r->mean * r->mean) + (c->eps != 0 ? c->eps : 1e-8));
    r->weight -= lr * r->extra;
}

static lehr_optimizer *adagrad(lehr_module *model, const rule_case *c) {
    return lehr_adagrad(model, 1,
                        &(lehr_adagrad_options){c->lr_decay, c->weight_decay, c->initial_sum, c->eps, c->maximize});
}

static void adagrad_step(reference *r, const rule_case *c, double grad, double lr) {
    r->square += grad * grad;
    r->weight -= lr / (1 + (r->steps - 1) * c->lr_decay) * grad / (sqrt(r->square) + (c->eps != 0 ? c->eps : 1e-10));
}

static lehr_optimizer *amsgrad(lehr_module *model, const rule_case *c) {
    return lehr_adam(model, 1, c->weight_decay, &(lehr_adam_options){{0.9, 0.5}, c->eps, true, c->maximize});
}

static void amsgrad_step(reference *r, const rule_case *c, double grad, double lr) {
    r->mean += 0.1 * (grad - r->mean);
    r->square += 0.5 * (grad * grad - r->square);
    r->extra = fmax(r->extra, r->square);
    r->weight -= lr * r->mean / (1 - pow(0.9, r->steps)) / (sqrt(r->extra / (1 - pow(0.5, r->steps))) + c->eps);
}

static lehr_optimizer *sgd(lehr_module *model, const rule_case *c) {
    return lehr_sgd(model, 1, &(lehr_sgd_options){c->momentum, 0, c->weight_decay, .maximize = c->maximize});
}

static void sgd_step(reference *r, const rule_case *c, double grad, double lr) {
    r->extra = c->momentum * r->extra + grad;
    r->weight -= lr * r->extra;
}

static const rule_case cases[] = {
    {"rmsprop", rmsprop, rmsprop_step, LEHR_F64},
    {"centered rmsprop", rmsprop, rmsprop_step, LEHR_F32, 0.1, 0.5, 0.9, 0.1, .centered = true, .maximize = true},
    {"adagrad", adagrad, adagrad_step, LEHR_F64},
    {"adagrad with decays", adagrad, adagrad_step, LEHR_F32, 0.1, .eps = 0.1, 0.2, 0.7, .maximize = true},
    {"amsgrad", amsgrad, amsgrad_step, LEHR_F64, 0.1, .eps = 1e-3},
    {"amsgrad upwards", amsgrad, amsgrad_step, LEHR_F32, .eps = 1e-3, .maximize = true},
    {"sgd upwards", sgd, sgd_step, LEHR_F32, 0.1, 0.5, .maximize = true},
};

enum { COUNT = LEHR_LENGTH(cases) };

/* One program has all cases. In its refused step the loss is NaN. */
static void each_rule_follows_its_reference_past_a_refused_step(void **state) {
    enum { STEPS = 30, REFUSED = 4 };
    lehr_tensor *weights[COUNT];
    lehr_optimizer *optimizers[COUNT];
    reference want[COUNT];
    for (int c = 0; c < COUNT; c++) {
        weights[c] = lehr_tensor_create(*state, cases[c].dtype, c % 3 ? LEHR_INTS(19) : LEHR_SCALAR);
        lehr_tensor_fill(weights[c], 0.5);
        optimizers[c] = cases[c].create(holder(*state, weights[c]), &cases[c]);
        want[c] = (reference){.weight = 0.5, .square = cases[c].initial_sum};
    }
    for (int step = 0; step < STEPS; step++) {
        const double lr = 0.01 * (step % 7);
        lehr_graph *g = lehr_begin(*state);
        const lehr_value factor = lehr_number(g, step == REFUSED ? NAN : 1);
        for (int c = 0; c < COUNT; c++) {
            lehr_set_lr(optimizers[c], lr);
            lehr_minimize(g, optimizers[c], lehr_mul(g, sine_loss(g, weights[c]), factor));
        }
        assert_int_equal(lehr_run(g), step == REFUSED ? LEHR_ERROR_VALUE : LEHR_OK);
        for (int c = 0; c < COUNT && step != REFUSED; c++) {
            const rule_case *rule = &cases[c];
            reference *r = &want[c];
            r->steps++;
            rule->step(r, rule, (rule->maximize ? -1 : 1) * cos(r->weight) + rule->weight_decay * r->weight, lr);
            const double got = lehr_tensor_get(weights[c], lehr_tensor_count(weights[c]) - 1);
            if (!is_close(got, r->weight, rule->dtype == LEHR_F32 ? 1e-5 : 1e-12))
                fail_msg("%s, step %d: the weight is %.17g, want %.17g", rule->name, step, got, r->weight);
        }
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

/* The gradient is `slope`. */
static lehr_status step_on_slope(lehr_optimizer *optimizer, lehr_tensor *weight, double slope) {
    lehr_graph *g = lehr_begin(lehr_tensor_context(weight));
    const lehr_value zero = lehr_sub(g, lehr_input(g, weight), lehr_detach(g, lehr_input(g, weight)));
    lehr_minimize(g, optimizer, lehr_sum(g, lehr_mul(g, zero, lehr_number(g, slope)), LEHR_ALL_AXES, false));
    return lehr_run(g);
}

static void a_steady_gradient_gives_centered_rmsprop_no_nan(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer =
        lehr_rmsprop(holder(*state, weight), 1e-6, &(lehr_rmsprop_options){.alpha = 0.3, .centered = true});
    for (int step = 0; step < 200; step++)
        assert_int_equal(step_on_slope(optimizer, weight, 0.1 * (1 + (step >> 5))), LEHR_OK);
    assert_true(isfinite(lehr_tensor_get(weight, 0)));
}

static void huge_gradients_leave_everything_finite(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer = lehr_adagrad(holder(*state, weight), 0.1, NULL);
    for (int step = 0; step < 6; step++)
        assert_int_equal(step_on_slope(optimizer, weight, 1e19), LEHR_OK);
    assert_true(isfinite(lehr_tensor_get(lehr_optimizer_state(optimizer, weight, "sum"), 0)));
    /* With alpha 1 the average stays 0, and the step is the gradient over eps. */
    lehr_module *model = holder(*state, weight);
    optimizer = lehr_rmsprop(model, 1, &(lehr_rmsprop_options){.alpha = 1, .eps = 1e-22});
    const uint64_t before = digest_of_state(model, optimizer);
    assert_error(*state, step_on_slope(optimizer, weight, 1e18), LEHR_ERROR_VALUE, "the update could overflow");
    assert_true(digest_of_state(model, optimizer) == before);
}

static void one_group_may_maximize(void **state) {
    lehr_tensor *down = vector_of(*state, 0), *up = vector_of(*state, 0);
    lehr_module *model = holder(*state, down);
    lehr_add_parameter(model, "up", up);
    lehr_optimizer *optimizer = lehr_sgd(model, 0.5, NULL);
    lehr_set_setting(optimizer, lehr_add_group(optimizer, &up, 1), LEHR_MAXIMIZE, 1);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value first = sine_loss(g, down);
    lehr_minimize(g, optimizer, lehr_add(g, first, sine_loss(g, up)));
    run_step(g);
    assert_holds(down, -0.5);
    assert_holds(up, 0.5);
}

static void wrong_settings_are_refused(void **state) {
    lehr_module *model = holder(*state, vector_of(*state, 1));
    assert_null(lehr_rmsprop(model, 0.1, &(lehr_rmsprop_options){.alpha = 1.5}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "rmsprop: alpha is 1.5");
    assert_null(lehr_adagrad(model, 0.1, &(lehr_adagrad_options){.initial_accumulator_value = -1}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "adagrad: initial_accumulator_value is -1");
    assert_null(lehr_decoupled_sgdw(model, 0.1, &(lehr_sgd_options){.maximize = true}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "decoupled_sgdw has no maximize");
    lehr_optimizer *optimizer = lehr_adagrad(model, 0.1, NULL);
    lehr_set_setting(optimizer, 0, LEHR_MOMENTUM, 0.5);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "adagrad has no setting momentum");
    lehr_set_setting(optimizer, 0, LEHR_MAXIMIZE, 0.5);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "maximize is 0.5; use a whole number from 0 to 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(each_rule_follows_its_reference_past_a_refused_step),
        context_test(a_steady_gradient_gives_centered_rmsprop_no_nan),
        context_test(huge_gradients_leave_everything_finite),
        context_test(one_group_may_maximize),
        context_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
