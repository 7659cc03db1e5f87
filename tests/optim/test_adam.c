#include "support/one_weight.h"

#include <math.h>

typedef struct {
    bool is_decoupled;
    double weight_decay;
    lehr_adam_options options;
} settings;

typedef struct {
    double weight, mean, square;
    int steps;
} reference;

static void reference_step(reference *r, const settings *s, double lr) {
    const bool has_options = s->options.eps != 0;
    const double beta1 = has_options ? s->options.betas[0] : 0.9, beta2 = has_options ? s->options.betas[1] : 0.999;
    const double grad = cos(r->weight) + (s->is_decoupled ? 0 : s->weight_decay * r->weight);
    r->steps++;
    r->mean += (1 - beta1) * (grad - r->mean);
    r->square += (1 - beta2) * (grad * grad - r->square);
    const double mean = r->mean / (1 - pow(beta1, r->steps)), square = r->square / (1 - pow(beta2, r->steps));
    r->weight *= s->is_decoupled ? 1 - lr * s->weight_decay : 1;
    r->weight -= lr * mean / (sqrt(square) + (has_options ? s->options.eps : 1e-8));
}

static void a_new_rate_at_every_step_compiles_nothing(void **state) {
    static const struct {
        settings settings;
        lehr_dtype dtype;
        int rank;
    } cases[] = {
        {{.weight_decay = 0.1}, LEHR_F64, 1},
        {{.is_decoupled = true, .weight_decay = 0.1}, LEHR_F64, 0},
        {{.is_decoupled = true, .weight_decay = 0.01}, LEHR_F32, 1},
        {{.options = {{0, 0.9}, 0.1}}, LEHR_F32, 0},
    };
    enum { COUNT = LEHR_LENGTH(cases) };
    lehr_tensor *weights[COUNT];
    lehr_optimizer *optimizers[COUNT];
    reference want[COUNT];
    for (int c = 0; c < COUNT; c++) {
        const settings *s = &cases[c].settings;
        weights[c] = lehr_tensor_create(*state, cases[c].dtype, cases[c].rank ? LEHR_INTS(19) : LEHR_SCALAR);
        lehr_tensor_fill(weights[c], 0.5);
        optimizers[c] =
            (s->is_decoupled ? lehr_adamw : lehr_adam)(holder(*state, weights[c]), 1, s->weight_decay, &s->options);
        want[c] = (reference){.weight = 0.5};
    }
    for (int step = 0; step < 50; step++) {
        const double lr = 0.01 * (step % 7);
        lehr_graph *g = lehr_begin(*state);
        for (int c = 0; c < COUNT; c++) {
            lehr_set_lr(optimizers[c], lr);
            lehr_minimize(g, optimizers[c], sine_loss(g, weights[c]));
            reference_step(&want[c], &cases[c].settings, lr);
        }
        run_step(g);
        for (int c = 0; c < COUNT; c++) {
            const double got = lehr_tensor_get(weights[c], lehr_tensor_count(weights[c]) - 1);
            if (!is_close(got, want[c].weight, cases[c].dtype == LEHR_F32 ? 1e-5 : 1e-13))
                fail_msg("case %d, step %d: the weight is %.17g, want %.17g", c, step, got, want[c].weight);
        }
    }
    assert_int_equal(lehr_graph_count(*state), 1);
    /* Where PyTorch ends. */
    assert_true(is_close(lehr_tensor_get(weights[0], 0), -0.9177766737805437, 1e-13));
    assert_true(is_close(lehr_tensor_get(weights[1], 0), -0.9142973842943887, 1e-13));
}

/* A thawed parameter goes on from its own step count. */
static void a_frozen_parameter_waits_with_its_state(void **state) {
    const settings s = {.is_decoupled = true, .weight_decay = 0.1};
    lehr_tensor *weights[] = {vector_of(*state, 0.5), vector_of(*state, 0.25)};
    lehr_module *model = holder(*state, weights[0]);
    lehr_module *child = lehr_add_module(model, "child", holder(*state, weights[1]));
    lehr_optimizer *optimizer = lehr_adamw(model, 0.1, s.weight_decay, NULL);
    reference want[] = {{.weight = 0.5}, {.weight = 0.25}};
    for (int step = 0; step < 6; step++) {
        lehr_set_all_frozen(model, step % 2 == 0);
        lehr_set_frozen(weights[0], false);
        assert_int_equal(lehr_is_frozen(lehr_get_tensor(child, "weight")), step % 2 == 0);
        lehr_graph *g = lehr_begin(*state);
        const lehr_value first = sine_loss(g, weights[0]);
        lehr_minimize(g, optimizer, lehr_add(g, first, sine_loss(g, weights[1])));
        run_step(g);
        for (int i = 0; i < 2; i++) {
            if (i == 0 || step % 2 != 0)
                reference_step(&want[i], &s, 0.1);
            assert_true(is_close(lehr_tensor_get(weights[i], 0), want[i].weight, 1e-6));
        }
    }
    assert_int_equal(lehr_graph_count(*state), 2);
}

typedef struct {
    lehr_module *model;
    lehr_optimizer *optimizer;
} learner;

static learner create_learner(lehr_context *context) {
    lehr_manual_seed(context, 1);
    lehr_module *model = lehr_nn_sequential(context, NULL, 0);
    lehr_add_module(model, "embed", lehr_nn_embedding(context, 5, 4, NULL));
    lehr_add_module(model, "head", lehr_nn_linear(context, 4, 7, true));
    return (learner){model, lehr_adamw(model, 0.1, 0.01, NULL)};
}

static lehr_status learn(const learner *l, numbers tokens, numbers classes) {
    lehr_context *context = lehr_module_context(l->model);
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = lehr_input(g, tensor_of(context, LEHR_I64, LEHR_INTS(2, 2), tokens));
    const lehr_value logits = lehr_flatten(g, lehr_call(g, l->model, x), 0, 1);
    const lehr_value target = lehr_input(g, tensor_of(context, LEHR_I64, LEHR_INTS(4), classes));
    lehr_minimize(g, l->optimizer, lehr_cross_entropy(g, logits, target, NULL));
    return lehr_run(g);
}

static bool equals_twin(void *twin, const char *name, lehr_tensor *tensor, bool is_parameter) {
    assert_memory_equal(lehr_tensor_data(tensor), lehr_tensor_data(lehr_get_tensor(twin, name)),
                        (size_t)lehr_tensor_count(tensor) * sizeof(float));
    return is_parameter;
}

/* A change to a moment or a step count would show in the next good step. */
static void a_bad_token_or_class_changes_nothing(void **state) {
    const learner spared = create_learner(*state), tried = create_learner(*state);
    const numbers tokens = NUMBERS(0, 4, 2, 2), classes = NUMBERS(6, 0, 1, 3);
    for (int step = 0; step < 3; step++) {
        assert_error(*state, learn(&tried, NUMBERS(0, 4, 5, 2), classes), LEHR_ERROR_VALUE, "embedding in embed",
                     "5 at [1,0]");
        assert_error(*state, learn(&tried, NUMBERS(0, -3, 2, 2), classes), LEHR_ERROR_VALUE, "-3 at [0,1]");
        assert_error(*state, learn(&tried, tokens, NUMBERS(6, 0, 1, 9)), LEHR_ERROR_VALUE, "cross_entropy", "9 at [3]");
        assert_true(lehr_visit_state(tried.model, equals_twin, spared.model));
        assert_int_equal(learn(&tried, tokens, classes), LEHR_OK);
        assert_int_equal(learn(&spared, tokens, classes), LEHR_OK);
        assert_true(lehr_visit_state(tried.model, equals_twin, spared.model));
    }
}

static void wrong_settings_are_refused(void **state) {
    lehr_module *model = holder(*state, vector_of(*state, 1));
    assert_null(lehr_adam(model, 0.1, 0, &(lehr_adam_options){.betas = {0.9, 1}}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "adam:", "betas is 1");
    assert_null(lehr_adamw(model, 0.1, -1, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "adamw:", "weight_decay is -1");
    assert_null(lehr_adamw(model, 0.1, 0, &(lehr_adam_options){.eps = NAN}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "eps is nan");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_new_rate_at_every_step_compiles_nothing),
        backend_test(a_frozen_parameter_waits_with_its_state),
        backend_test(a_bad_token_or_class_changes_nothing),
        context_test(wrong_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
