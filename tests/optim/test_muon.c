/* Muon: its update against a reference in float64, which parameters it takes, and ranks that hold pieces. */
#include <math.h>
#include <string.h>

#include "support/one_weight.h"
#include "support/ranks.h"

enum { MOST = 24, ELEMENTS = MOST * MOST };

static const char *const all[] = {"*"};

/* The reference. */

static double to_bf16(double x) {
    int exponent;
    const double fraction = frexp(x, &exponent);
    return ldexp(nearbyint(fraction * 256), exponent - 8);
}

typedef struct {
    int rows, columns;
    double at[MOST][MOST];
} matrix;

static matrix transposed(const matrix *x) {
    matrix y = {x->columns, x->rows};
    for (int i = 0; i < x->rows; i++)
        for (int j = 0; j < x->columns; j++)
            y.at[j][i] = x->at[i][j];
    return y;
}

/* beta * x + alpha * (left @ right), in bf16. */
static matrix addmm(double beta, const matrix *x, double alpha, const matrix *left, const matrix *right) {
    matrix y = {left->rows, right->columns};
    for (int i = 0; i < y.rows; i++)
        for (int j = 0; j < y.columns; j++) {
            double sum = 0;
            for (int k = 0; k < left->columns; k++)
                sum += left->at[i][k] * right->at[k][j];
            y.at[i][j] = to_bf16(beta * x->at[i][j] + alpha * sum);
        }
    return y;
}

static matrix orthogonalized(const matrix *direction, const lehr_muon_options *o) {
    const bool is_tall = direction->rows > direction->columns;
    matrix x = is_tall ? transposed(direction) : *direction;
    double norm = 0;
    for (int i = 0; i < ELEMENTS; i++)
        norm = hypot(norm, to_bf16(x.at[i / MOST][i % MOST]));
    for (int i = 0; i < ELEMENTS; i++)
        x.at[i / MOST][i % MOST] = to_bf16(to_bf16(x.at[i / MOST][i % MOST]) / to_bf16(fmax(norm, o->eps)));
    for (int step = 0; step < o->ns_steps; step++) {
        const matrix flipped = transposed(&x), gram = addmm(0, &x, 1, &x, &flipped);
        const matrix polynomial = addmm(o->ns_coefficients[1], &gram, o->ns_coefficients[2], &gram, &gram);
        x = addmm(o->ns_coefficients[0], &x, 1, &polynomial, &x);
    }
    return is_tall ? transposed(&x) : x;
}

typedef struct {
    int rows, columns;
    lehr_dtype dtype;
    double adjustment; /* of the rate */
    lehr_muon_options options;
} muon_case;

static const double rate = 0.1, decay = 0.2;

static double slope_at(int step, int element) { return sin(0.37 * pow(element + 3 * step + 1, 2)); }

static void reference_step(const muon_case *c, int step, matrix *weight, matrix *momentum) {
    const lehr_muon_options standard = {0.95, {3.4445, -4.775, 2.0315}, 1e-7, 5};
    const lehr_muon_options *o = c->options.ns_steps ? &c->options : &standard;
    matrix direction = {c->rows, c->columns};
    for (int i = 0; i < c->rows; i++)
        for (int j = 0; j < c->columns; j++) {
            const double grad = slope_at(step, i * c->columns + j);
            const double mean = momentum->at[i][j] += (1 - o->momentum) * (grad - momentum->at[i][j]);
            direction.at[i][j] = o->no_nesterov ? mean : grad + o->momentum * (mean - grad);
        }
    direction = orthogonalized(&direction, o);
    for (int i = 0; i < c->rows; i++)
        for (int j = 0; j < c->columns; j++)
            weight->at[i][j] = weight->at[i][j] * (1 - rate * decay) - rate * c->adjustment * direction.at[i][j];
}

static lehr_value loss_on_slope(lehr_graph *g, lehr_tensor *weight, int step) {
    lehr_tensor *slope =
        lehr_tensor_create(lehr_graph_context(g), lehr_tensor_dtype(weight), lehr_tensor_shape(weight));
    for (int i = 0; i < lehr_tensor_count(slope); i++)
        lehr_tensor_set(slope, i, slope_at(step, i));
    const lehr_value x = lehr_input(g, weight);
    return lehr_sum(g, lehr_mul(g, x, lehr_input(g, slope)), LEHR_ALL_AXES, false);
}

/* A sum in f32 may round to the other bf16 than the exact one does, and the iteration spreads that. So the tolerance is
 * a few units in the last place of bf16, on a direction whose elements are near 0.3. */
static void the_update_follows_the_reference(void **state) {
    static const muon_case cases[] = {
        {6, 24, LEHR_F32, 1, {.match = all, 1}},
        {24, 6, LEHR_F64, 2, {0.5, {1.5, -0.5, 0.01}, 1e-7, 2, LEHR_ADJUST_ORIGINAL, true, all, 1}},
        {1, 16, LEHR_F32, 0.8, {0.9, {2, -1, 0}, 100, 1, LEHR_ADJUST_MATCH_RMS_ADAMW, false, all, 1}},
        {4, 16, LEHR_F32, 0.5, {0.9, {2, -1, 0}, 1e-7, 1, LEHR_ADJUST_SPECTRAL_UNCLAMPED, false, all, 1}},
    };
    enum { COUNT = LEHR_LENGTH(cases) };
    static matrix want[COUNT], momenta[COUNT];
    memset(want, 0, sizeof want);
    memset(momenta, 0, sizeof momenta);
    lehr_tensor *weights[COUNT];
    lehr_optimizer *optimizers[COUNT];
    for (int c = 0; c < COUNT; c++) {
        weights[c] = lehr_tensor_create(*state, cases[c].dtype, LEHR_INTS(cases[c].rows, cases[c].columns));
        optimizers[c] = lehr_muon(holder(*state, weights[c]), rate, decay, &cases[c].options);
    }
    for (int step = 0; step < 3; step++) {
        lehr_graph *g = lehr_begin(*state);
        for (int c = 0; c < COUNT; c++)
            lehr_minimize(g, optimizers[c], loss_on_slope(g, weights[c], step));
        run_step(g);
        for (int c = 0; c < COUNT; c++) {
            reference_step(&cases[c], step, &want[c], &momenta[c]);
            const lehr_tensor *momentum = lehr_optimizer_state(optimizers[c], weights[c], "momentum_buffer");
            for (int i = 0, columns = cases[c].columns; i < lehr_tensor_count(weights[c]); i++) {
                const double got = lehr_tensor_get(weights[c], i), wanted = want[c].at[i / columns][i % columns];
                if (!is_close(got, wanted, rate / 128))
                    fail_msg("case %d, step %d: element %d is %.9g, want %.9g", c, step, i, got, wanted);
                assert_true(is_close(lehr_tensor_get(momentum, i), momenta[c].at[i / columns][i % columns], 1e-6));
            }
        }
    }
    assert_int_equal(lehr_graph_count(*state), 1);
}

static void a_gradient_of_zeros_only_decays(void **state) {
    lehr_tensor *weight = tensor_of(*state, LEHR_F32, LEHR_INTS(2, 2), NUMBERS(1, 2, 3, 4));
    lehr_optimizer *optimizer = lehr_muon(holder(*state, weight), 0.5, 1, &(lehr_muon_options){.match = all, 1});
    lehr_set_setting(optimizer, 0, LEHR_EPS, 0);
    lehr_graph *g = lehr_begin(*state);
    lehr_minimize(g, optimizer, lehr_mul(g, sine_loss(g, weight), lehr_number(g, 0)));
    run_step(g);
    assert_holds(weight, 0.5, 1, 1.5, 2);
}

/* Which parameters it takes. */

static bool is_muons(lehr_optimizer *optimizer, lehr_module *model, const char *name) {
    return lehr_optimizer_state(optimizer, lehr_get_tensor(model, name), "exp_avg") == NULL;
}

static void adamw_takes_all_but_the_hidden_matrices(void **state) {
    lehr_module *model = lehr_llama(*state, &(lehr_llama_options){16, 8, 8, 1});
    lehr_optimizer *optimizer = lehr_muon(model, 0.02, 0.3, NULL);
    assert_true(is_muons(optimizer, model, "model.layers.0.self_attn.q_proj.weight"));
    assert_true(is_muons(optimizer, model, "model.layers.0.mlp.down_proj.weight"));
    assert_false(is_muons(optimizer, model, "model.embed_tokens.weight"));
    assert_false(is_muons(optimizer, model, "model.norm.weight"));
    assert_false(is_muons(optimizer, model, "lm_head.weight"));
    assert_true(lehr_get_setting(optimizer, 1, LEHR_LR) == 1e-3);
    assert_true(lehr_get_setting(optimizer, 1, LEHR_WEIGHT_DECAY) == 0.3);

    const int norms = lehr_add_group_by_name(optimizer, (const char *[]){"*norm*"}, 1);
    assert_true(lehr_get_setting(optimizer, norms, LEHR_BETA2) == 0.999);
    assert_int_equal(lehr_add_group_by_name(optimizer, (const char *[]){"model.layers.*"}, 1), -1);
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "muon trains model.layers.0.", "add a group for each");

    optimizer = lehr_muon(
        model, 0.02, 0,
        &(lehr_muon_options){.adjust_lr_fn = LEHR_ADJUST_MATCH_RMS_ADAMW, .match = (const char *[]){"lm_*"}, 1});
    assert_true(is_muons(optimizer, model, "lm_head.weight"));
    assert_false(is_muons(optimizer, model, "model.layers.0.mlp.down_proj.weight"));
    assert_true(lehr_get_setting(optimizer, 1, LEHR_LR) == 0.02);
}

static void what_it_cannot_train_is_refused(void **state) {
    lehr_module *layer = lehr_nn_linear(*state, 3, 3, true);
    assert_null(lehr_muon(layer, 0.1, 0, NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "muon: Linear has no 2-D weight but");
    assert_null(lehr_muon(layer, 0.1, 0, &(lehr_muon_options){.match = (const char *[]){"bias"}, 1}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "is 2-D");
    assert_null(lehr_muon(layer, 0.1, 0, &(lehr_muon_options){.ns_steps = 100}));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "ns_steps is 100");
    lehr_optimizer *optimizer =
        lehr_muon(layer, 0.1, 0, &(lehr_muon_options){.ns_coefficients = {3, 4, 2}, .match = all, 1});
    lehr_graph *g = lehr_begin(*state);
    lehr_minimize(g, optimizer, sine_loss(g, lehr_get_tensor(layer, "weight")));
    assert_error(*state, lehr_run(g), LEHR_ERROR_ARGUMENT, "muon", "3, 4 and 2 diverge");
}

/* Ranks. The second matrix is so small that most ranks have no piece of it. Only the last rank has a gradient, so the
 * sums are exact, and all ways must give the bits of one process. */

static const char *const names[] = {"0.weight", "0.bias", "1.weight", "2.weight"};

typedef struct {
    int ranks;
    bool shards;
    lehr_exchange_options exchange;
    double found[MAX_RANKS][LEHR_LENGTH(names)][ELEMENTS];
} trial;

static lehr_status train_rank(lehr_context *context, void *user) {
    trial *t = user;
    if (t->shards)
        lehr_shard_parameters(context);
    lehr_module *model = lehr_nn_sequential(context, NULL, 0);
    lehr_add_module(model, "0", lehr_nn_linear(context, 7, 23, true));
    lehr_add_module(model, "1", lehr_nn_linear(context, 2, 2, false));
    lehr_add_module(model, "2", lehr_nn_linear(context, 9, 5, false));
    lehr_optimizer *optimizer = lehr_muon(model, rate, decay, &(lehr_muon_options){.ns_steps = 2});
    lehr_set_exchange(optimizer, &t->exchange);
    const double share = lehr_rank(context) == t->ranks - 1;
    lehr_status status = LEHR_OK;
    for (int step = 0; step < 2 && status == LEHR_OK; step++) {
        lehr_graph *g = lehr_begin(context);
        lehr_value loss = lehr_constant(g, 0);
        for (int i = 0; i < LEHR_LENGTH(names); i++)
            loss = lehr_add(g, loss, loss_on_slope(g, lehr_get_tensor(model, names[i]), step));
        const lehr_value weight = lehr_number(g, share);
        lehr_minimize_score(g, optimizer, (lehr_score){lehr_mul(g, loss, weight), weight});
        status = lehr_run(g);
    }
    lehr_graph *g = lehr_begin(context);
    lehr_tensor *whole[LEHR_LENGTH(names)];
    for (int i = 0; i < LEHR_LENGTH(names); i++)
        lehr_output(g, whole[i] = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR),
                    lehr_input(g, lehr_get_tensor(model, names[i])));
    status = status == LEHR_OK ? lehr_run(g) : status;
    for (int i = 0; status == LEHR_OK && i < LEHR_LENGTH(names); i++)
        for (int at = 0; at < lehr_tensor_count(whole[i]); at++)
            t->found[lehr_rank(context)][i][at] = lehr_tensor_get(whole[i], at);
    return status;
}

static void ranks_with_pieces_end_as_one_process_does(void **state) {
    (void)state;
    static const struct {
        int ranks;
        bool shards, whole_state, rank_invariant, on_cpu_too;
    } cases[] = {{1, .on_cpu_too = true},  {2, .on_cpu_too = true},     {3, .shards = true, .on_cpu_too = true},
                 {3, .whole_state = true}, {1, .rank_invariant = true}, {4, .rank_invariant = true},
                 {2, true, false, true}};
    static trial alone, t;
    if (compiled_backend() != LEHR_BACKEND_CPU)
        skip(); /* tests/cuda has ranks on GPUs */
    for (int on_cpu = 0; on_cpu <= 1; on_cpu++)
        for (int c = 0; c < LEHR_LENGTH(cases); c++) {
            if (on_cpu && !cases[c].on_cpu_too)
                continue;
            t = (trial){cases[c].ranks, cases[c].shards, {0, cases[c].whole_state, cases[c].rank_invariant}};
            run_ranks_well(t.ranks, on_cpu ? LEHR_BACKEND_CPU : LEHR_BACKEND_EAGER, train_rank, &t);
            if (c == 0)
                alone = t;
            for (int rank = 0; rank < t.ranks; rank++)
                assert_memory_equal(t.found[rank], alone.found[0], sizeof *alone.found);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        backend_test(the_update_follows_the_reference),
        context_test(a_gradient_of_zeros_only_decays),
        context_test(adamw_takes_all_but_the_hidden_matrices),
        context_test(what_it_cannot_train_is_refused),
        cmocka_unit_test(ranks_with_pieces_end_as_one_process_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
