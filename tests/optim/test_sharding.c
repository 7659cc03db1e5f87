/* Sharded parameters, in a loop of one's own. test_ranks.c compares whole runs with those of one process. */
#include <math.h>
#include <omp.h>
#include <stdio.h>

#include "support/ranks.h"
#include "support/steps.h"

enum { RANKS = 3, WIDTH = 50, ELEMENTS = WIDTH * WIDTH };

typedef struct {
    double elements[MAX_RANKS][ELEMENTS];
} findings;

static lehr_status read_whole(lehr_tensor *weight, findings *found) {
    lehr_context *context = lehr_tensor_context(weight);
    lehr_tensor *whole = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_graph *g = lehr_begin(context);
    lehr_output(g, whole, lehr_input(g, weight));
    const lehr_status status = lehr_run(g);
    for (int i = 0; status == LEHR_OK && i < ELEMENTS; i++)
        found->elements[lehr_rank(context)][i] = lehr_tensor_get(whole, i);
    return status;
}

/* Building. */

typedef struct {
    void (*change)(lehr_tensor *weight);
    findings found;
} building;

static void leave_alone(lehr_tensor *weight) { (void)weight; }
static void draw_again(lehr_tensor *weight) { lehr_tensor_fill_normal(weight, 1, 2); }
static void set_one(lehr_tensor *weight) { lehr_tensor_set(weight, ELEMENTS / 2, 7); }

static void mirror_through_pointer(lehr_tensor *weight) {
    float *elements = lehr_tensor_data(weight);
    for (int i = 0; elements && i < WIDTH; i++)
        elements[i] = elements[ELEMENTS - 1 - i];
}

static void scale_each(lehr_tensor *weight) {
    for (int i = 0; i < ELEMENTS; i++)
        lehr_tensor_set(weight, i, lehr_tensor_get(weight, i) / 2);
}

static void transpose_in_a_step_then_set(lehr_tensor *weight) {
    lehr_graph *g = lehr_begin(lehr_tensor_context(weight));
    lehr_assign(g, weight, lehr_transpose(g, lehr_input(g, weight), 0, 1));
    lehr_assign(g, weight,
                lehr_add(g, lehr_input(g, weight), lehr_amax(g, lehr_input(g, weight), LEHR_ALL_AXES, false)));
    if (lehr_run(g) == LEHR_OK)
        lehr_tensor_set(weight, ELEMENTS - 1, 7);
}

static lehr_status build(lehr_context *context, void *user) {
    building *b = user;
    lehr_shard_parameters(context);
    lehr_tensor *weight = lehr_get_tensor(lehr_nn_linear(context, WIDTH, WIDTH, true), "weight");
    b->change(weight);
    return read_whole(weight, &b->found);
}

static void a_model_starts_with_the_same_weights_however_it_sets_them(void **state) {
    (void)state;
    static void (*const changes[])(lehr_tensor *) = {
        leave_alone, draw_again, set_one, mirror_through_pointer, scale_each, transpose_in_a_step_then_set};
    static building alone, sharded;
    for (int i = 0; i < LEHR_LENGTH(changes); i++) {
        alone.change = sharded.change = changes[i];
        run_ranks_well(1, LEHR_BACKEND_EAGER, build, &alone);
        assert_true(run_ranks_well(RANKS, LEHR_BACKEND_EAGER, build, &sharded).transfers > 0);
        for (int rank = 0; rank < RANKS; rank++)
            for (int at = 0; at < ELEMENTS; at++)
                if (sharded.found.elements[rank][at] != alone.found.elements[0][at])
                    fail_msg("after change %d, rank %d reads another element %d", i, rank, at);
    }
}

/* Mistakes. */

static void expect_on_all_ranks(rank_main *work, lehr_status status, const char *part) {
    const rank_results results = run_ranks(RANKS, LEHR_BACKEND_EAGER, work, NULL);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(results.status[rank], status);
        assert_contains(results.message[rank], part);
    }
}

static lehr_status read_after_use(lehr_context *context, void *user) {
    (void)user;
    lehr_shard_parameters(context);
    lehr_module *layer = lehr_nn_linear(context, WIDTH, WIDTH, true);
    lehr_input(lehr_begin(context), lehr_get_tensor(layer, "weight"));
    const bool has_bias = lehr_tensor_data(lehr_get_tensor(layer, "bias")) != NULL;
    return has_bias && !lehr_tensor_data(lehr_get_tensor(layer, "weight")) ? lehr_take_status(context) : LEHR_OK;
}

static void a_piece_is_never_taken_for_the_whole(void **state) {
    (void)state;
    expect_on_all_ranks(read_after_use, LEHR_ERROR_ARGUMENT, "tensor_data: the parameter is sharded");
}

static lehr_status seed_by_rank(lehr_context *context, void *user) {
    (void)user;
    lehr_shard_parameters(context);
    lehr_manual_seed(context, (uint64_t)lehr_rank(context));
    return lehr_share_state(lehr_nn_linear(context, WIDTH, WIDTH, true));
}

static void ranks_must_draw_alike(void **state) {
    (void)state;
    expect_on_all_ranks(seed_by_rank, LEHR_ERROR_ARGUMENT, "drawn with the seed 1 where rank 0's has");
}

static lehr_value ones(lehr_graph *g, double times) {
    return lehr_full(g, LEHR_SHAPE(lehr_fixed(WIDTH)), times, LEHR_F32);
}

static lehr_status call_another_layer(lehr_context *context, void *user) {
    (void)user;
    lehr_shard_parameters(context);
    lehr_module *first = lehr_nn_linear(context, WIDTH, WIDTH, false);
    lehr_module *second = lehr_nn_linear(context, WIDTH, WIDTH, false);
    lehr_tensor *y = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_graph *g = lehr_begin(context);
    lehr_output(g, y, lehr_call(g, lehr_rank(context) == 2 ? second : first, ones(g, 1)));
    return lehr_run(g);
}

static void ranks_that_take_different_branches_are_refused(void **state) {
    (void)state;
    expect_on_all_ranks(call_another_layer, LEHR_ERROR_ARGUMENT, "ranks 0 and 2 use different weights");
}

/* A refused microbatch. */

typedef struct {
    bool has_bad_microbatch;
    char refusal[MAX_RANKS][LEHR_MESSAGE_BYTES];
    findings found;
} skipping;

static lehr_score score_of(lehr_graph *g, lehr_module *layer, double input) {
    const lehr_value y = lehr_call(g, layer, lehr_mul(g, ones(g, 1), lehr_number(g, input)));
    return (lehr_score){lehr_sum(g, lehr_mul(g, y, y), LEHR_ALL_AXES, false), lehr_constant(g, 1)};
}

static lehr_status skip_microbatch(lehr_context *context, void *user) {
    skipping *s = user;
    const int rank = lehr_rank(context);
    lehr_shard_parameters(context);
    lehr_module *layer = lehr_nn_linear(context, WIDTH, WIDTH, true);
    lehr_optimizer *optimizer = lehr_sgd(layer, 0.01, NULL);
    for (int microbatch = 0; microbatch <= s->has_bad_microbatch; microbatch++) {
        lehr_graph *g = lehr_begin(context);
        lehr_accumulate(g, optimizer, score_of(g, layer, microbatch == 1 && rank == 1 ? NAN : 1));
        if (lehr_run(g) != LEHR_OK)
            (void)snprintf(s->refusal[rank], sizeof *s->refusal, "%s", lehr_error_message(context));
    }
    lehr_graph *g = lehr_begin(context);
    lehr_minimize_score(g, optimizer, score_of(g, layer, rank));
    const lehr_status status = lehr_run(g);
    return status == LEHR_OK ? read_whole(lehr_get_tensor(layer, "weight"), &s->found) : status;
}

static void a_microbatch_that_one_rank_refuses_reaches_no_piece(void **state) {
    (void)state;
    static skipping clean, spoilt = {true};
    run_ranks_well(RANKS, LEHR_BACKEND_CPU, skip_microbatch, &clean);
    run_ranks_well(RANKS, LEHR_BACKEND_CPU, skip_microbatch, &spoilt);
    assert_memory_equal(&spoilt.found, &clean.found, sizeof clean.found);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_contains(spoilt.refusal[rank], "rank 1: ");
        assert_contains(spoilt.refusal[rank], "the loss is not finite");
    }
}

/* Memory and traffic. */

enum { LAYERS = 24, HIDDEN = 64, LAYER_BYTES = 7 * HIDDEN * HIDDEN * 4, MANY_RANKS = 8 };

typedef struct {
    lehr_precision precision;
    lehr_report report;
} explaining;

static lehr_status explain_llama(lehr_context *context, void *user) {
    explaining *e = user;
    if (lehr_rank(context) > 0)
        return LEHR_OK;
    lehr_shard_parameters(context);
    lehr_set_precision(context, e->precision);
    lehr_module *model = lehr_llama(context, &(lehr_llama_options){.vocab_size = HIDDEN,
                                                                   .hidden_size = HIDDEN,
                                                                   .intermediate_size = HIDDEN,
                                                                   .num_hidden_layers = LAYERS});
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, NULL);
    lehr_tensor *tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(1, 3));
    lehr_graph *g = lehr_begin(context);
    lehr_minimize(g, optimizer, lehr_mean(g, lehr_call(g, model, lehr_input(g, tokens)), LEHR_ALL_AXES, false));
    const lehr_report *report;
    const lehr_status status = lehr_explain(g, NULL, &report);
    if (report)
        e->report = *report;
    return status;
}

/* A rank sends its piece to the others twice, and their pieces of the gradient once. Weights travel in bf16. */
static void no_step_holds_the_whole_model(void **state) {
    (void)state;
    const struct {
        explaining settings;
        double sent;
    } cases[] = {{{LEHR_PRECISION_F32}, 3}, {{LEHR_PRECISION_BF16}, 2}};
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        explaining e = cases[i].settings;
        run_ranks_well(MANY_RANKS, LEHR_BACKEND_CPU, explain_llama, &e);
        const double bytes = (double)e.report.sharded_bytes;
        assert_int_equal(e.report.sharded_bytes, LAYERS * LAYER_BYTES + 2 * HIDDEN * HIDDEN * 4);
        assert_true((double)e.report.peak_bytes < 0.6 * bytes);
        assert_true(fabs((double)e.report.sent_bytes / bytes * MANY_RANKS / (MANY_RANKS - 1) - cases[i].sent) < 0.1);
    }
}

/* A language model, whose embedding and output layer are far larger than its other weights. */

enum { STEPS = 3 };

typedef struct {
    lehr_llama_options options;
    int64_t tokens;
    bool shards;
    double losses[STEPS];
    lehr_report report;
} language_model;

static lehr_optimizer *set_up(lehr_context *context, const language_model *m, lehr_module **model) {
    if (m->shards)
        lehr_shard_parameters(context);
    *model = lehr_llama(context, &m->options);
    return lehr_sgd(*model, 1, NULL);
}

static lehr_value loss_of(lehr_graph *g, const language_model *m, lehr_module *model) {
    lehr_context *context = lehr_graph_context(g);
    lehr_tensor *tokens = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(1, m->tokens));
    for (int64_t i = 0; i < m->tokens; i++)
        lehr_tensor_set(tokens, i, (double)((37 * i + lehr_rank(context)) % m->options.vocab_size));
    const lehr_value x = lehr_input(g, tokens);
    return lehr_cross_entropy(g, lehr_flatten(g, lehr_call(g, model, x), 0, 1), lehr_flatten(g, x, 0, 1), NULL);
}

static lehr_status train_language_model(lehr_context *context, void *user) {
    language_model *m = user;
    lehr_module *model;
    lehr_optimizer *optimizer = set_up(context, m, &model);
    lehr_tensor *loss = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_status status = LEHR_OK;
    for (int step = 0; step < STEPS && status == LEHR_OK; step++) {
        lehr_graph *g = lehr_begin(context);
        const lehr_value value = loss_of(g, m, model);
        lehr_output(g, loss, value);
        lehr_minimize(g, optimizer, value);
        status = lehr_run(g);
        if (lehr_rank(context) == 0)
            m->losses[step] = lehr_tensor_get(loss, 0);
    }
    return status;
}

static void postponed_and_recomputed_gradients_are_the_plain_ones(void **state) {
    (void)state;
    for (int is_tied = 0; is_tied < 2; is_tied++) {
        language_model plain = {{.vocab_size = 128,
                                 .hidden_size = 16,
                                 .intermediate_size = 24,
                                 .num_hidden_layers = 2,
                                 .tie_word_embeddings = is_tied},
                                .tokens = 5};
        language_model sharded = plain;
        sharded.shards = true;
        run_ranks_well(2, LEHR_BACKEND_EAGER, train_language_model, &plain);
        run_ranks_well(2, is_tied ? LEHR_BACKEND_EAGER : LEHR_BACKEND_CPU, train_language_model, &sharded);
        assert_true(plain.losses[STEPS - 1] < 0.99 * plain.losses[0]);
        for (int step = 0; step < STEPS; step++)
            assert_true(is_close(sharded.losses[step], plain.losses[step], 1e-5));
    }
}

static lehr_status explain_language_model(lehr_context *context, void *user) {
    language_model *m = user;
    if (lehr_rank(context) > 0)
        return LEHR_OK;
    omp_set_num_threads(1); /* each has scratch memory of its own */
    lehr_module *model;
    lehr_optimizer *optimizer = set_up(context, m, &model);
    lehr_graph *g = lehr_begin(context);
    lehr_minimize(g, optimizer, loss_of(g, m, model));
    const lehr_report *report;
    const lehr_status status = lehr_explain(g, NULL, &report);
    if (report)
        m->report = *report;
    return status;
}

/* A layer keeps q, k, v, the attention's result and the residual twice, and the two halves of SwiGLU. */
static void the_peak_is_the_activations_the_logits_and_one_weight(void **state) {
    (void)state;
    enum { FEATURES = 512, INNER = 1408, WORDS = 16384, DEPTH = 12, TOKENS = 512 };
    language_model m = {{.vocab_size = WORDS,
                         .hidden_size = FEATURES,
                         .intermediate_size = INNER,
                         .num_hidden_layers = DEPTH,
                         .num_attention_heads = 16},
                        TOKENS,
                        .shards = true};
    run_ranks_well(MANY_RANKS, LEHR_BACKEND_CPU, explain_language_model, &m);
    const double needed = 4.0 * (TOKENS * DEPTH * (6 * FEATURES + 2 * INNER) + TOKENS * WORDS + WORDS * FEATURES);
    assert_true((double)m.report.peak_bytes < (double)m.report.sharded_bytes / MANY_RANKS + 1.1 * needed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_starts_with_the_same_weights_however_it_sets_them),
        cmocka_unit_test(a_piece_is_never_taken_for_the_whole),
        cmocka_unit_test(ranks_must_draw_alike),
        cmocka_unit_test(ranks_that_take_different_branches_are_refused),
        cmocka_unit_test(a_microbatch_that_one_rank_refuses_reaches_no_piece),
        cmocka_unit_test(no_step_holds_the_whole_model),
        cmocka_unit_test(postponed_and_recomputed_gradients_are_the_plain_ones),
        cmocka_unit_test(the_peak_is_the_activations_the_logits_and_one_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
