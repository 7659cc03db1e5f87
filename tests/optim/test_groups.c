/* Parameter groups, clipping and accumulation in one process, against numbers worked out from their formulas. */
#include "support/steps.h"

#include <math.h>

typedef struct {
    lehr_tensor *a, *b;
    lehr_optimizer *optimizer;
} pair;

static pair create_pair(lehr_context *context, double momentum) {
    lehr_module *model = lehr_module_create(context, "Pair", NULL);
    pair p = {.a = lehr_add_parameter(model, "a", vector_of(context, 3, 0))};
    p.b = lehr_add_parameter(model, "b", vector_of(context, -4));
    p.optimizer = lehr_sgd(model, 0.5, &(lehr_sgd_options){.momentum = momentum});
    return p;
}

/* Each gradient is its weight. */
static lehr_value half_of_squares(lehr_graph *g, const pair *p) {
    const lehr_value parts[] = {lehr_input(g, p->a), lehr_input(g, p->b)}, all = lehr_cat(g, parts, 2, 0);
    return lehr_div(g, lehr_sum(g, lehr_mul(g, all, all), LEHR_ALL_AXES, false), lehr_constant(g, 2));
}

static void step(lehr_context *context, const pair *p) {
    lehr_graph *g = lehr_begin(context);
    lehr_minimize(g, p->optimizer, half_of_squares(g, p));
    run_step(g);
}

static void each_group_has_its_own_settings(void **state) {
    const pair p = create_pair(*state, 0);
    assert_int_equal(lehr_add_group(p.optimizer, &p.b, 1), 1);
    lehr_set_setting(p.optimizer, 1, LEHR_WEIGHT_DECAY, 0.5);
    step(*state, &p);
    assert_holds(p.a, 1.5, 0);
    assert_holds(p.b, -1);
    lehr_set_setting(p.optimizer, 1, LEHR_LR, 0.1);
    step(*state, &p);
    assert_holds(p.a, 0.75, 0);
    assert_holds(p.b, -0.85);
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void patterns_choose_a_group_by_any_name(void **state) {
    lehr_module *const layers[] = {lehr_nn_linear(*state, 1, 1, true), lehr_nn_linear(*state, 1, 1, true)};
    lehr_module *model = lehr_nn_sequential(*state, layers, 2);
    lehr_add_parameter(model, "tied", lehr_get_tensor(model, "1.weight"));
    lehr_optimizer *optimizer = lehr_sgd(model, 1, NULL);
    lehr_set_setting(optimizer, lehr_add_group_by_name(optimizer, (const char *[]){"*.bias", "1.w*"}, 2), LEHR_LR, 2);
    lehr_set_setting(optimizer, lehr_add_group_by_name(optimizer, (const char *[]){"[1-9].bias"}, 1), LEHR_LR, 3);
    static const char *const names[] = {"0.weight", "0.bias", "1.weight", "1.bias"};
    static const double rates[] = {1, 2, 2, 3};
    lehr_graph *g = lehr_begin(*state);
    lehr_value loss = lehr_constant(g, 0);
    for (int i = 0; i < LEHR_LENGTH(names); i++) {
        lehr_tensor_fill(lehr_get_tensor(model, names[i]), 0);
        loss = lehr_sub(g, loss, lehr_sum(g, lehr_input(g, lehr_get_tensor(model, names[i])), LEHR_ALL_AXES, false));
    }
    lehr_minimize(g, optimizer, loss);
    run_step(g);
    for (int i = 0; i < LEHR_LENGTH(names); i++)
        assert_holds(lehr_get_tensor(model, names[i]), rates[i]);
    assert_int_equal(lehr_add_group_by_name(optimizer, (const char *[]){"*.bias", "bias"}, 2), -1);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "no parameter's name matches \"bias\"");
}

/* The gradient is the weight, which starts at 2. The rate is 1/2 and then 1/4, so the decay takes 1/10 and then 1/20.
 */
static void decoupled_decay_follows_the_rate_over_its_start(void **state) {
    const double after_sgd = 2 * 0.9 - 0.5 * 2, after_adam = 2 * 0.9 - 0.5;
    const double mean = (0.9 * 0.1 * 2 + 0.1 * after_adam) / (1 - 0.9 * 0.9);
    const double square = (0.95 * 0.05 * 4 + 0.05 * after_adam * after_adam) / (1 - 0.95 * 0.95);
    const double want[] = {after_sgd * 0.95 - 0.25 * (0.5 * 2 + after_sgd),
                           after_adam * 0.95 - 0.25 * mean / sqrt(square)};
    for (int is_adam = 0; is_adam <= 1; is_adam++) {
        lehr_module *model = lehr_module_create(*state, "Pair", NULL);
        pair p = {.a = lehr_add_parameter(model, "a", vector_of(*state, 2))};
        p.b = lehr_add_parameter(model, "b", vector_of(*state, 2));
        p.optimizer = is_adam
                          ? lehr_decoupled_adamw(model, 0.5, 0.1, NULL)
                          : lehr_decoupled_sgdw(model, 0.5, &(lehr_sgd_options){.momentum = 0.5, .weight_decay = 0.1});
        const int idle = lehr_add_group(p.optimizer, &p.b, 1);
        lehr_set_setting(p.optimizer, idle, LEHR_LR, 0);
        lehr_set_setting(p.optimizer, idle, LEHR_INITIAL_LR, 0);
        step(*state, &p);
        lehr_set_setting(p.optimizer, 0, LEHR_LR, 0.25);
        step(*state, &p);
        assert_holds(p.a, want[is_adam]);
        assert_holds(p.b, 2 * 0.9 * 0.9); /* as in Composer, a group that starts at the rate 0 decays in full */
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

static void a_momentum_can_be_turned_on_later(void **state) {
    const pair p = create_pair(*state, 0);
    step(*state, &p);
    assert_null(lehr_optimizer_state(p.optimizer, p.b, "momentum_buffer"));
    lehr_set_setting(p.optimizer, 0, LEHR_MOMENTUM, 0.5);
    step(*state, &p);
    step(*state, &p);
    assert_holds(lehr_optimizer_state(p.optimizer, p.b, "momentum_buffer"), -2);
    assert_holds(p.b, 0);
}

static void gradients_are_clipped_by_norm_and_then_by_value(void **state) {
    const pair p = create_pair(*state, 0);
    assert_true(isnan(lehr_grad_norm(p.optimizer)));
    lehr_clip_grad_norm(p.optimizer, 1);
    lehr_clip_grad_value(p.optimizer, 0.7);
    step(*state, &p);
    assert_true(lehr_grad_norm(p.optimizer) == 5);
    assert_holds(p.a, 3 - 0.5 * 0.6, 0);
    assert_holds(p.b, -4 + 0.5 * 0.7);
    lehr_clip_grad_norm(p.optimizer, INFINITY);
    lehr_clip_grad_value(p.optimizer, INFINITY);
    step(*state, &p);
    assert_holds(p.a, 2.7 / 2, 0);
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_norm_that_is_not_finite_fails_the_step(void **state) {
    const pair p = create_pair(*state, 0);
    lehr_clip_grad_norm(p.optimizer, 1);
    lehr_graph *g = lehr_begin(*state);
    lehr_minimize(g, p.optimizer,
                  lehr_sum(g, lehr_mul(g, lehr_input(g, p.a), lehr_constant(g, 1e20)), LEHR_ALL_AXES, false));
    assert_error(*state, lehr_run(g), LEHR_ERROR_VALUE, "norm is not finite", "found inf");
    assert_holds(p.a, 3, 0);
}

static void zero_grad_forgets_the_microbatches(void **state) {
    const pair p = create_pair(*state, 0);
    lehr_graph *g = lehr_begin(*state);
    lehr_accumulate(g, p.optimizer, (lehr_score){half_of_squares(g, &p), lehr_constant(g, 100)});
    run_step(g);
    assert_holds(p.a, 3, 0);
    lehr_zero_grad(p.optimizer);
    step(*state, &p);
    assert_holds(p.a, 1.5, 0);
}

static void wrong_uses_are_refused(void **state) {
    const pair p = create_pair(*state, 0.9);
    lehr_tensor *stranger = vector_of(*state, 1);
    assert_int_equal(lehr_add_group(p.optimizer, &stranger, 1), -1);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "add_group", "none of the optimizer's parameters");
    lehr_set_setting(p.optimizer, 0, LEHR_BETA2, 0.5);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "sgd has no setting");
    lehr_clip_grad_norm(p.optimizer, -1);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "the limit is -1");
    lehr_graph *g = lehr_begin(*state);
    lehr_minimize(g, p.optimizer, half_of_squares(g, &p));
    lehr_set_setting(p.optimizer, 0, LEHR_WEIGHT_DECAY, 0.5);
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "one of its settings changed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(each_group_has_its_own_settings),
        context_test(patterns_choose_a_group_by_any_name),
        backend_test(decoupled_decay_follows_the_rate_over_its_start),
        context_test(a_momentum_can_be_turned_on_later),
        backend_test(gradients_are_clipped_by_norm_and_then_by_value),
        context_test(a_norm_that_is_not_finite_fails_the_step),
        context_test(zero_grad_forgets_the_microbatches),
        context_test(wrong_uses_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
