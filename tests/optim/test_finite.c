/* A step that would write a number that is not finite changes nothing, and one that would not is taken. */
#include <math.h>
#include <stdio.h>

#include "support/one_weight.h"
#include "support/ranks.h"
#include "support/state.h"

enum { WIDE = 320, NARROW = 4 };

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *x, *under_root;
} setup;

static setup set_up(lehr_module *model, lehr_tensor *x) {
    lehr_context *context = lehr_module_context(model);
    return (setup){context, model, lehr_adamw(model, 0.01, 0.1, NULL), x,
                   lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR)};
}

static lehr_tensor *normal(lehr_context *context, lehr_ints shape) {
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, shape);
    lehr_tensor_fill_normal(x, 0, 1);
    return x;
}

static setup perceptron(lehr_context *context, int64_t rows, int64_t width) {
    return set_up(lehr_mlp(context, LEHR_INTS(width, width, width, width), NULL),
                  normal(context, LEHR_INTS(rows, width)));
}

/* The loss is finite. So is its gradient, unless `under_root` is 0. */
static lehr_score loss_of(lehr_graph *g, const setup *s) {
    const lehr_value y = lehr_call(g, s->model, lehr_input(g, s->x));
    const lehr_value zero = lehr_sub(g, y, lehr_detach(g, y));
    const lehr_value root = lehr_sqrt(g, lehr_add(g, zero, lehr_input(g, s->under_root)));
    return (lehr_score){lehr_mean(g, lehr_add(g, lehr_mul(g, y, y), root), LEHR_ALL_AXES, false), lehr_constant(g, 1)};
}

static lehr_status minimize(const setup *s, double under_root) {
    lehr_tensor_set(s->under_root, 0, under_root);
    lehr_graph *g = lehr_begin(s->context);
    lehr_minimize_score(g, s->optimizer, loss_of(g, s));
    return lehr_run(g);
}

static lehr_status accumulate(const setup *s, double under_root) {
    lehr_tensor_set(s->under_root, 0, under_root);
    lehr_graph *g = lehr_begin(s->context);
    lehr_accumulate(g, s->optimizer, loss_of(g, s));
    return lehr_run(g);
}

static uint64_t digest_of(const setup *s) { return digest_of_state(s->model, s->optimizer); }

static void expect_refusal_and_recovery(setup s, const char *parameter) {
    assert_int_equal(minimize(&s, 1), LEHR_OK);
    const uint64_t before = digest_of(&s);
    assert_error(s.context, minimize(&s, 0), LEHR_ERROR_VALUE, "the gradient is not finite", parameter);
    assert_true(digest_of(&s) == before);
    assert_int_equal(minimize(&s, 1), LEHR_OK);
    assert_true(digest_of(&s) != before);
}

static void a_gradient_that_is_stored_is_checked(void **state) {
    expect_refusal_and_recovery(perceptron(*state, 16, NARROW), "found inf for layers.4.bias");
}

/* These have no bias, whose gradient would give the fault away. */
static void a_gradient_that_is_never_stored_is_checked(void **state) {
    lehr_context *context = *state;
    for (int64_t rows = 1; rows <= 8; rows += 7)
        expect_refusal_and_recovery(
            set_up(lehr_nn_linear(context, 64, 64, false), normal(context, LEHR_INTS(rows, 64))), "for weight");
    lehr_module *convolution = lehr_nn_conv2d(context, 16, 16, 3, 3, false, NULL);
    expect_refusal_and_recovery(set_up(convolution, normal(context, LEHR_INTS(2, 16, 4, 4))), "for weight");
    lehr_tensor *tokens = tensor_of(context, LEHR_I64, LEHR_INTS(3), NUMBERS(5, 5, 40));
    expect_refusal_and_recovery(set_up(lehr_nn_embedding(context, 50, 8, NULL), tokens), "for weight");
}

static void clipping_hides_no_infinite_gradient(void **state) {
    const setup s = perceptron(*state, 16, NARROW);
    lehr_clip_grad_value(s.optimizer, 1);
    expect_refusal_and_recovery(s, "layers.4.bias");
}

static void a_refused_microbatch_leaves_the_others_as_they_were(void **state) {
    uint64_t digest[2];
    for (int refuses = 0; refuses < 2; refuses++) {
        lehr_manual_seed(*state, 1);
        const setup s = perceptron(*state, 16, NARROW);
        assert_int_equal(accumulate(&s, 1), LEHR_OK);
        if (refuses) {
            assert_error(*state, accumulate(&s, 0), LEHR_ERROR_VALUE, "the gradient is not finite");
            assert_error(*state, minimize(&s, 0), LEHR_ERROR_VALUE, "the gradient is not finite");
        }
        assert_int_equal(minimize(&s, 1), LEHR_OK);
        digest[refuses] = digest_of(&s);
    }
    assert_true(digest[0] == digest[1]);
}

/* Overflow */

/* The loss is 0, and the weight's gradient is `slope`. */
static lehr_score line(lehr_graph *g, lehr_tensor *weight, double slope) {
    const lehr_value w = lehr_input(g, weight), zero = lehr_sub(g, w, lehr_detach(g, w));
    return (lehr_score){lehr_sum(g, lehr_mul(g, zero, lehr_number(g, slope)), LEHR_ALL_AXES, false),
                        lehr_constant(g, 1)};
}

static lehr_status descend(lehr_optimizer *optimizer, lehr_tensor *weight, double slope) {
    lehr_graph *g = lehr_begin(lehr_tensor_context(weight));
    lehr_minimize_score(g, optimizer, line(g, weight, slope));
    return lehr_run(g);
}

static void a_gradient_is_too_large_only_for_an_update_that_overflows(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_module *model = holder(*state, weight);
    lehr_optimizer *adam = lehr_adam(model, 0.5, 0, NULL), *sgd = lehr_sgd(model, 1e-25, NULL);
    assert_error(*state, descend(adam, weight, 1e25), LEHR_ERROR_VALUE, "the update could overflow", "for weight");
    assert_holds(lehr_optimizer_state(adam, weight, "exp_avg_sq"), 0);
    assert_holds(lehr_optimizer_state(adam, weight, "step"), 0);
    assert_int_equal(descend(sgd, weight, -1e25), LEHR_OK);
    assert_holds(weight, 2);
    lehr_clip_grad_value(adam, 1);
    assert_int_equal(descend(adam, weight, 1e25), LEHR_OK);
    assert_holds(weight, 1.5);
    lehr_set_lr(sgd, 1e20);
    assert_error(*state, descend(sgd, weight, 1e20), LEHR_ERROR_VALUE, "the update could overflow");
    lehr_set_lr(sgd, 1e39);
    assert_error(*state, descend(sgd, weight, 0), LEHR_ERROR_VALUE, "the update could overflow");
    assert_holds(weight, 1.5);
}

static void finite_microbatches_whose_sum_overflows_are_refused(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer = lehr_sgd(holder(*state, weight), 0.1, NULL);
    for (int i = 0; i < 2; i++) {
        lehr_graph *g = lehr_begin(*state);
        lehr_accumulate(g, optimizer, (lehr_score){line(g, weight, 2e38).sum, lehr_constant(g, 1e30)});
        run_step(g);
    }
    assert_error(*state, descend(optimizer, weight, 0), LEHR_ERROR_VALUE, "the update could overflow");
    assert_holds(weight, 1);
}

static void a_decay_that_makes_weights_grow_stops_before_they_overflow(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer = lehr_adamw(holder(*state, weight), 1e5, 0.1, NULL);
    for (int step = 0; step < 9; step++)
        assert_int_equal(descend(optimizer, weight, 0), LEHR_OK);
    assert_error(*state, descend(optimizer, weight, 0), LEHR_ERROR_VALUE, "the update could overflow");
    assert_true(is_close(lehr_tensor_get(weight, 0) / pow(1 - 1e4, 9), 1, 1e-5));
}

static void adam_with_no_eps_leaves_a_weight_with_no_gradient(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer = lehr_adam(holder(*state, weight), 0.5, 0, NULL);
    lehr_set_setting(optimizer, 0, LEHR_EPS, 0);
    assert_int_equal(descend(optimizer, weight, 0), LEHR_OK);
    assert_holds(weight, 1);
}

static void a_rate_that_rounding_left_below_zero_trains(void **state) {
    lehr_tensor *weight = vector_of(*state, 1);
    lehr_optimizer *optimizer = lehr_adamw(holder(*state, weight), 0.1, 0.01, NULL);
    lehr_set_lr(optimizer, -1e-18);
    assert_int_equal(descend(optimizer, weight, 1), LEHR_OK);
    assert_holds(weight, 1);
    assert_holds(lehr_optimizer_state(optimizer, weight, "step"), 1);
}

static void a_variance_that_overflows_under_a_finite_loss_is_refused(void **state) {
    const setup s =
        set_up(lehr_nn_batch_norm(*state, 1, NULL), tensor_of(*state, LEHR_F32, LEHR_INTS(2, 1), NUMBERS(-1e20, 1e20)));
    const uint64_t before = digest_of(&s);
    assert_error(*state, minimize(&s, 1), LEHR_ERROR_VALUE, "batch_norm", "variance is not finite: found inf");
    assert_true(digest_of(&s) == before);
}

static void a_layer_norm_that_overflows_gives_no_finite_loss(void **state) {
    const setup s = set_up(lehr_nn_layer_norm(*state, LEHR_INTS(2), NULL),
                           tensor_of(*state, LEHR_F32, LEHR_INTS(2, 2), NUMBERS(1, 2, -1e20, 1e20)));
    const uint64_t before = digest_of(&s);
    assert_error(*state, minimize(&s, 1), LEHR_ERROR_VALUE, "loss is not finite");
    assert_true(digest_of(&s) == before);
}

/* Bounds */

/* If bounds went from layer to layer, each would be a hundred times looser than the last. */
static void a_deep_network_with_one_sample_is_not_refused(void **state) {
    enum { LAYERS = 12 };
    lehr_module *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++) {
        layers[i] = lehr_nn_linear(*state, WIDE, WIDE, false);
        lehr_tensor_fill_normal(lehr_get_tensor(layers[i], "weight"), 0, 1 / sqrt(WIDE));
    }
    const setup s = set_up(lehr_nn_sequential(*state, layers, LAYERS), normal(*state, LEHR_INTS(1, WIDE)));
    expect_refusal_and_recovery(s, "for 11.weight");
}

/* The second layer is frozen, so only the bound through its weight can tell of the first one's gradient. */
static void a_gradient_that_overflows_on_its_way_back_is_refused(void **state) {
    lehr_module *layers[] = {lehr_nn_linear(*state, WIDE, WIDE, false), lehr_nn_linear(*state, WIDE, WIDE, false)};
    lehr_tensor_fill(lehr_get_tensor(layers[0], "weight"), 0);
    lehr_tensor_fill(lehr_get_tensor(layers[1], "weight"), 1e30);
    lehr_set_frozen(lehr_get_tensor(layers[1], "weight"), true);
    const setup s = set_up(lehr_nn_sequential(*state, layers, 2), normal(*state, LEHR_INTS(1, WIDE)));
    const uint64_t before = digest_of(&s);
    assert_error(*state, minimize(&s, 1e-30), LEHR_ERROR_VALUE, "the gradient is not finite", "for 0.weight");
    assert_true(digest_of(&s) == before);
}

static void a_nan_that_reaches_no_weight_is_harmless(void **state) {
    const int64_t padding = 0;
    lehr_module *table = lehr_nn_embedding(*state, 50, 2, &(lehr_embedding_options){.padding_idx = &padding});
    lehr_optimizer *optimizer = lehr_sgd(table, 0.1, NULL);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value rows =
        lehr_call(g, table, lehr_input(g, tensor_of(*state, LEHR_I64, LEHR_INTS(2), NUMBERS(0, 7))));
    lehr_minimize(g, optimizer, lehr_sum(g, lehr_sqrt(g, lehr_mul(g, rows, rows)), LEHR_ALL_AXES, false));
    run_step(g);
    assert_true(lehr_tensor_get(lehr_get_tensor(table, "weight"), 0) == 0);
}

static void a_huge_gradient_that_meets_a_sample_of_zeros_is_harmless(void **state) {
    lehr_module *layer = lehr_nn_linear(*state, 64, 64, false);
    lehr_optimizer *optimizer = lehr_adam(layer, 0.1, 0, NULL);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value scale = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(2, 1), NUMBERS(0, 1e15)));
    const lehr_value slope = lehr_input(g, tensor_of(*state, LEHR_F32, LEHR_INTS(2, 1), NUMBERS(1e30, 1e-15)));
    const lehr_value y = lehr_call(g, layer, lehr_mul(g, lehr_input(g, normal(*state, LEHR_INTS(2, 64))), scale));
    lehr_minimize(g, optimizer, lehr_sum(g, lehr_mul(g, y, slope), LEHR_ALL_AXES, false));
    run_step(g);
}

/* The power's gradient is NaN or infinite at each 0, and the ReLU's discards it. */
static void a_nan_that_a_relu_discards_is_harmless(void **state) {
    lehr_module *layers[] = {lehr_nn_linear(*state, WIDE, WIDE, true), lehr_nn_linear(*state, WIDE, WIDE, true)};
    lehr_optimizer *optimizer = lehr_sgd(lehr_nn_sequential(*state, layers, 2), 0.1, NULL);
    lehr_graph *g = lehr_begin(*state);
    const lehr_value hidden = lehr_relu(g, lehr_call(g, layers[0], lehr_input(g, normal(*state, LEHR_INTS(WIDE)))));
    const lehr_value y = lehr_call(g, layers[1], lehr_pow(g, hidden, lehr_constant(g, 0.75)));
    lehr_minimize(g, optimizer, lehr_sum(g, y, LEHR_ALL_AXES, false));
    run_step(g);
}

/* Cost */

/* How often a step's traffic would move a network's one large weight. */
static double trips_to_memory(lehr_context *context, int64_t rows) {
    const int64_t width = 1024;
    lehr_module *model = lehr_mlp(context, LEHR_INTS(8, width, width, 8), NULL);
    const setup s = {context, model, lehr_sgd(model, 0.1, NULL), normal(context, LEHR_INTS(rows, 8)),
                     lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR)};
    lehr_graph *g = lehr_begin(context);
    lehr_minimize_score(g, s.optimizer, loss_of(g, &s));
    const lehr_report *report;
    assert_int_equal(lehr_explain(g, NULL, &report), LEHR_OK);
    return (double)report->bytes / (double)(4 * width * width);
}

/* With one sample the wide weight is read in the forward pass, and read and written in one more loop. With more, the
 * input gradient reads it too. A stored gradient would add two to each count. */
static void a_large_gradient_of_few_samples_never_reaches_memory(void **state) {
    assert_true(is_close(trips_to_memory(*state, 1), 3, 0.4));
    assert_true(is_close(trips_to_memory(*state, 8), 4, 0.4));
}

/* Ranks */

typedef struct {
    bool whole_state, clips, accumulates;
    bool is_unchanged[MAX_RANKS];
    uint64_t last_digest[MAX_RANKS];
    char message[MAX_RANKS][1024];
} trial;

static lehr_status meet_a_bad_gradient(lehr_context *context, void *user) {
    trial *t = user;
    const int rank = lehr_rank(context);
    lehr_module *model = lehr_mlp(context, LEHR_INTS(NARROW, 64, 64), NULL);
    const setup s = set_up(model, normal(context, LEHR_INTS(4, NARROW)));
    lehr_set_exchange(s.optimizer, &(lehr_exchange_options){.bucket_cap_mb = 1e-3, .whole_state = t->whole_state});
    lehr_clip_grad_norm(s.optimizer, t->clips);
    lehr_status status = t->accumulates ? accumulate(&s, 1) : minimize(&s, 1);
    const uint64_t before = digest_of(&s);
    if (status == LEHR_OK && minimize(&s, rank != 1) == LEHR_ERROR_VALUE)
        (void)snprintf(t->message[rank], sizeof *t->message, "%s", lehr_error_message(context));
    t->is_unchanged[rank] = digest_of(&s) == before;
    status = status == LEHR_OK ? minimize(&s, 1) : status;
    t->last_digest[rank] = digest_of(&s);
    return status;
}

static void a_bad_gradient_on_one_rank_changes_nothing_on_any(void **state) {
    (void)state;
    static const struct {
        int ranks;
        lehr_backend backend;
        bool whole_state, clips, accumulates;
    } cases[] = {
        {2, LEHR_BACKEND_CPU},
        {3, LEHR_BACKEND_CPU, .clips = true, .accumulates = true},
        {2, LEHR_BACKEND_EAGER, .accumulates = true},
        {3, LEHR_BACKEND_EAGER, .whole_state = true},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        trial t = {cases[c].whole_state, cases[c].clips, .accumulates = cases[c].accumulates};
        run_ranks_well(cases[c].ranks, cases[c].backend, meet_a_bad_gradient, &t);
        for (int rank = 0; rank < cases[c].ranks; rank++) {
            assert_contains(t.message[rank], "the gradient is not finite: found inf for layers.2.bias");
            assert_contains(t.message[rank], "rank 1: ");
            assert_true(t.is_unchanged[rank]);
            assert_true(t.last_digest[rank] == t.last_digest[0]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(a_gradient_that_is_stored_is_checked),
        backend_test(a_gradient_that_is_never_stored_is_checked),
        context_test(clipping_hides_no_infinite_gradient),
        backend_test(a_refused_microbatch_leaves_the_others_as_they_were),
        context_test(a_gradient_is_too_large_only_for_an_update_that_overflows),
        context_test(finite_microbatches_whose_sum_overflows_are_refused),
        backend_test(a_decay_that_makes_weights_grow_stops_before_they_overflow),
        backend_test(adam_with_no_eps_leaves_a_weight_with_no_gradient),
        context_test(a_rate_that_rounding_left_below_zero_trains),
        backend_test(a_variance_that_overflows_under_a_finite_loss_is_refused),
        backend_test(a_layer_norm_that_overflows_gives_no_finite_loss),
        test_on(cpu, a_deep_network_with_one_sample_is_not_refused),
        backend_test(a_gradient_that_overflows_on_its_way_back_is_refused),
        backend_test(a_nan_that_reaches_no_weight_is_harmless),
        test_on(cpu, a_huge_gradient_that_meets_a_sample_of_zeros_is_harmless),
        test_on(cpu, a_nan_that_a_relu_discards_is_harmless),
        test_on(cpu, a_large_gradient_of_few_samples_never_reaches_memory),
        cmocka_unit_test(a_bad_gradient_on_one_rank_changes_nothing_on_any),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
