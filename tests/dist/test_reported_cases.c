/* Models on which data parallelism and compilation have been reported to clash elsewhere. Each trains under mpirun with
 * one graph and no break, to the weights of one eager process that takes the mean of all ranks' losses. */
#include <math.h>

#include "support/command.h"
#include "support/mpirun.h"
#include "support/steps.h"

enum { STEPS = 3, MAX_RANKS = 2, VOCABULARY = 19 };

/* With the sanitizers, compiling all of these would take minutes. tests/nn compiles small exchanges with them. */
#ifdef LEHR_SANITIZE
#define BACKEND LEHR_BACKEND_EAGER
#else
#define BACKEND LEHR_BACKEND_CPU
#endif

typedef struct {
    lehr_module *(*model)(lehr_context *context);
    void (*draw)(lehr_batch *batch, int rank, int step);
    lehr_value (*loss)(lehr_graph *g, lehr_value outputs, lehr_value targets);
    lehr_dtype inputs, targets;
    lehr_dynamic mode;
    bool marks_length;
    int graphs;
} task;

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_batch batches[MAX_RANKS];
} run;

static run start(const task *t, lehr_context *context) {
    run r = {.context = context, .model = t->model(context)};
    r.optimizer = lehr_sgd(r.model, 0.01, &(lehr_sgd_options){.momentum = 0.9});
    for (int rank = 0; rank < MAX_RANKS; rank++) {
        r.batches[rank] = (lehr_batch){.inputs = lehr_tensor_create(context, t->inputs, LEHR_INTS(0, 0)),
                                       .targets = lehr_tensor_create(context, t->targets, LEHR_INTS(0, 0))};
        if (t->marks_length && lehr_rank_count(context) > 1) {
            lehr_mark_dynamic(r.batches[rank].inputs, 1, LEHR_LENGTH_AXIS);
            lehr_mark_dynamic(r.batches[rank].targets, 1, LEHR_LENGTH_AXIS);
        }
    }
    return r;
}

/* On the batches of the ranks from `first` to `last`. */
static void take_step(const task *t, run *r, int step, int first, int last) {
    for (int rank = first; rank <= last; rank++) {
        lehr_manual_seed(r->context, (uint64_t)step * MAX_RANKS + (uint64_t)rank);
        t->draw(&r->batches[rank], rank, step);
    }
    lehr_graph *g = lehr_begin(r->context);
    lehr_value losses[MAX_RANKS];
    for (int rank = first; rank <= last; rank++) {
        const lehr_value outputs = lehr_call(g, r->model, lehr_input(g, r->batches[rank].inputs));
        losses[rank] = t->loss(g, outputs, lehr_input(g, r->batches[rank].targets));
    }
    const lehr_value loss =
        first == last ? losses[first] : lehr_mul(g, lehr_add(g, losses[0], losses[1]), lehr_constant(g, 0.5));
    lehr_minimize(g, r->optimizer, loss);
    run_step(g);
}

typedef struct {
    lehr_module *start, *want;
    double moved, off; /* squared distances */
} comparison;

static bool compare(void *user, const char *name, lehr_tensor *got, bool is_parameter) {
    comparison *c = user;
    const lehr_tensor *start = lehr_get_tensor(c->start, name), *want = lehr_get_tensor(c->want, name);
    for (int64_t i = 0; is_parameter && i < lehr_tensor_count(got); i++) {
        c->moved += pow(lehr_tensor_get(want, i) - lehr_tensor_get(start, i), 2);
        c->off += pow(lehr_tensor_get(want, i) - lehr_tensor_get(got, i), 2);
    }
    return true;
}

static void check(task t) {
    lehr_context *context = open_context(BACKEND), *untouched = open_context(LEHR_BACKEND_EAGER);
    assert_int_equal(lehr_join_ranks(context), LEHR_OK);
    const int rank = lehr_rank(context);
    lehr_manual_seed(context, (uint64_t)rank); /* so that only rank 0 starts with the right weights */
    lehr_set_fullgraph(context, true);
    lehr_set_dynamic(context, t.mode);
    run ranks = start(&t, context), alone = start(&t, open_context(LEHR_BACKEND_EAGER));
    assert_int_equal(lehr_share_state(ranks.model), LEHR_OK);
    for (int step = 0; step < STEPS; step++) {
        take_step(&t, &ranks, step, rank, rank);
        take_step(&t, &alone, step, 0, lehr_rank_count(context) - 1);
    }
    assert_int_equal(lehr_graph_count(context), t.graphs);
    comparison c = {.start = t.model(untouched), .want = alone.model};
    assert_true(lehr_visit_state(ranks.model, compare, &c));
    if (!(c.moved > 0 && sqrt(c.off) <= 1e-3 * sqrt(c.moved)))
        fail_msg("the weights moved by %g, and are off by %g", sqrt(c.moved), sqrt(c.off));
    close_context(untouched);
    close_context(alone.context);
    close_context(context);
}

static void draw_normal(lehr_tensor *tensor, lehr_ints shape) {
    assert_int_equal(lehr_tensor_resize(tensor, shape), LEHR_OK);
    lehr_tensor_fill_normal(tensor, 0, 1);
}

static void draw_classes(lehr_tensor *tensor, lehr_ints shape) {
    assert_int_equal(lehr_tensor_resize(tensor, shape), LEHR_OK);
    lehr_tensor_fill_uniform(tensor, 0, VOCABULARY);
}

/* ResNet-18 after BlurPool's surgery. */

static lehr_module *blurred_resnet(lehr_context *context) {
    lehr_module *model = lehr_resnet(context, 18, &(lehr_resnet_options){.num_classes = VOCABULARY, .width = 4});
    return lehr_apply_blurpool(model, &(lehr_blurpool_options){.min_channels = 4});
}

static void draw_images(lehr_batch *batch, int rank, int step) {
    (void)rank, (void)step;
    draw_normal(batch->inputs, LEHR_INTS(8, 3, 33, 33));
    draw_classes(batch->targets, LEHR_INTS(8));
}

static lehr_value entropy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    return lehr_cross_entropy(g, outputs, targets, NULL);
}

static void train_resnet(void) { check((task){blurred_resnet, draw_images, entropy, LEHR_F32, LEHR_I64, .graphs = 1}); }

static void resnet_trains_after_blurpool(void **state) { expect_success(run_role(*state, 2, train_resnet)); }

/* SpatialNet. */

static lehr_module *spatialnet(lehr_context *context) {
    return lehr_spatialnet(context, &(lehr_spatialnet_options){.input_size = 3, .hidden_size = 8, .num_layers = 1});
}

/* The weights count towards the result, so that they cannot be dropped. */
static lehr_value attend_with_weights(lehr_graph *g, lehr_module *self, lehr_value x) {
    lehr_value weights;
    const lehr_attend_options options = {.weights = &weights};
    const lehr_value y = lehr_attend(g, lehr_get_module(self, "attention"), x, x, x, &options);
    return lehr_add(g, y, lehr_matmul(g, weights, x));
}

static lehr_module *spatialnet_with_weights(lehr_context *context) {
    lehr_module *model = spatialnet(context), *layer = lehr_module_create(context, "Attend", attend_with_weights);
    lehr_add_module(layer, "attention", lehr_get_module(model, "layers.0.1"));
    lehr_replace_module(model, "layers.0.1", layer);
    return model;
}

static void draw_spectrogram(lehr_batch *batch, int rank, int step) {
    (void)rank, (void)step;
    draw_normal(batch->inputs, LEHR_INTS(1, 5, 7, 3));
    draw_normal(batch->targets, LEHR_INTS(1, 2, 5, 7));
}

static lehr_value complex_l1(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    const lehr_score score = lehr_score_complex_l1(g, outputs, targets);
    return lehr_div(g, score.sum, score.weight);
}

static void train_spatialnets(void) {
    check((task){spatialnet, draw_spectrogram, complex_l1, LEHR_F32, LEHR_F32, .graphs = 1});
    check((task){spatialnet_with_weights, draw_spectrogram, complex_l1, LEHR_F32, LEHR_F32, .graphs = 1});
}

static void spatialnet_trains_with_attention_weights_and_without(void **state) {
    for (int ranks = 1; ranks <= 2; ranks++)
        expect_success(run_role(*state, ranks, train_spatialnets));
}

/* The MLP, whose input is one vector, in buckets of 1 MiB. */

static void explain_mlp(void) {
    lehr_context *context = open_context(LEHR_BACKEND_CPU);
    assert_int_equal(lehr_join_ranks(context), LEHR_OK);
    lehr_module *model = lehr_mlp(context, LEHR_INTS(320, 640, 640, 320), &(lehr_mlp_options){.no_activation = true});
    lehr_optimizer *optimizer = lehr_sgd(model, 0.01, NULL);
    lehr_set_exchange(optimizer, &(lehr_exchange_options){.bucket_cap_mb = 1});
    lehr_graph *g = lehr_begin(context);
    const lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(320));
    lehr_minimize(g, optimizer, lehr_mse_loss(g, lehr_call(g, model, x), x, LEHR_REDUCE_MEAN));
    const lehr_report *report;
    assert_int_equal(lehr_explain(g, NULL, &report), LEHR_OK);
    assert_true(report->graphs == 1 && report->break_count == 0 && report->bucket_count == 3);
    assert_int_equal(report->buckets[1].bytes, 4 * 640 * 640);
    assert_true(report->buckets[0].overlap_count > 0);
    assert_contains(lehr_report_text(report, 120), report->buckets[1].parameters[0]);
    close_context(context);
}

static void the_mlp_is_explained_with_small_buckets(void **state) { expect_success(run_role(*state, 2, explain_mlp)); }

/* Language models, whose lengths differ between the ranks at every step. */

static lehr_module *embedhead(lehr_context *context) { return lehr_embedhead(context, VOCABULARY, 8); }

static lehr_module *llama(lehr_context *context) {
    const lehr_llama_options options = {
        .vocab_size = VOCABULARY, .hidden_size = 16, .intermediate_size = 12, .num_hidden_layers = 1};
    return lehr_llama(context, &options);
}

static void draw_tokens(lehr_batch *batch, int rank, int step) {
    static const int64_t lengths[MAX_RANKS][STEPS] = {{9, 21, 5}, {14, 3, 27}};
    draw_classes(batch->inputs, LEHR_INTS(2, lengths[rank][step]));
    draw_classes(batch->targets, LEHR_INTS(2, lengths[rank][step]));
}

static lehr_value token_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets) {
    outputs = lehr_flatten(g, outputs, 0, 1);
    return entropy(g, outputs, lehr_flatten(g, targets, 0, 1));
}

/* With no mark, `auto` has to see a length change: its second graph is then the last. */
static void check_modes(lehr_module *(*model)(lehr_context *)) {
    check((task){model, draw_tokens, token_entropy, LEHR_I64, LEHR_I64, .marks_length = true, .graphs = 1});
    check((task){model, draw_tokens, token_entropy, LEHR_I64, LEHR_I64, LEHR_DYNAMIC_TRUE, .graphs = 1});
    check((task){model, draw_tokens, token_entropy, LEHR_I64, LEHR_I64, LEHR_DYNAMIC_AUTO, .graphs = 2});
}

static void train_language_models(void) {
    check_modes(embedhead);
    check_modes(llama);
}

static void lengths_may_differ_between_ranks(void **state) {
    expect_success(run_role(*state, 2, train_language_models));
}

int main(int argc, char **argv) {
    const role roles[] = {ROLE(train_resnet), ROLE(train_spatialnets), ROLE(explain_mlp), ROLE(train_language_models)};
    if (argc > 1)
        return play_role(roles, LEHR_LENGTH(roles), argv[1]);
    const struct CMUnitTest tests[] = {
        scratch_test(resnet_trains_after_blurpool),
        scratch_test(spatialnet_trains_with_attention_weights_and_without),
        scratch_test(the_mlp_is_explained_with_small_buckets),
        scratch_test(lengths_may_differ_between_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
