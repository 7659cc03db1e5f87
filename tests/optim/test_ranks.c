/* Ranks and microbatches end where one process ends that takes the whole batch at once. */
#include "support/ranks.h"

#include <math.h>

#include "support/steps.h"

enum { INPUTS = 5, HIDDEN = 40, OUTPUTS = 3, STEPS = 3, MOST_MICROBATCHES = 2, MOST_NUMBERS = 4096 };

/* Rows of data that go through one head. No rows and no head: none at all. */
typedef struct {
    int rows;
    const char *head;
} microbatch;

typedef struct {
    const char *name;
    int ranks;
    microbatch share[4][MOST_MICROBATCHES]; /* by rank */
    bool adam, whole_state, freezes, has_batch_norm;
    double cap_bytes, max_norm;
    bool on_cpu_too, shards, rank_invariant;
} scenario;

static const scenario scenarios[] = {
    {"unequal token counts as two ranks", 2, {{{10, "p"}}, {{100, "p"}}}, .on_cpu_too = true, .cap_bytes = 500},
    {"unequal token counts as two microbatches", 1, {{{10, "p"}, {100, "p"}}}, .on_cpu_too = true},
    {"a head that one rank uses, and one that none does", 2, {{{3, "p"}}, {{4, ""}}}, .adam = true, .cap_bytes = 700},
    {"accumulation with branches", 2, {{{3, "p"}, {2, "q"}}, {{1, "p"}, {5, "q"}}}, .adam = true, .on_cpu_too = true},
    {"ranks with unequal numbers of microbatches",
     3,
     {{{3, "p"}, {2, "p"}}, {{4, "q"}}, {{2, "q"}, {2, ""}}},
     .adam = false},
    {"a rank with an empty batch, and one with no model run",
     3,
     {{{0, "p"}}, {{6, "p"}}, {{0}}},
     .cap_bytes = 100,
     .on_cpu_too = true},
    {"more ranks than some buckets have elements",
     4,
     {{{1, "p"}}, {{2, "p"}}, {{3, "q"}}, {{4, "p"}}},
     .adam = true,
     .cap_bytes = 1},
    {"whole state", 3, {{{3, "p"}}, {{4, "q"}}, {{2, "p"}}}, .adam = true, .whole_state = true, .cap_bytes = 600},
    {"clipping of shards", 2, {{{3, "p"}}, {{4, "q"}}}, .max_norm = 0.05, .cap_bytes = 600, .on_cpu_too = true},
    {"clipping of whole state", 2, {{{3, "p"}, {1, "p"}}, {{4, "q"}}}, .whole_state = true, .max_norm = 0.05},
    {"freezing and thawing", 2, {{{3, "p"}}, {{4, "p"}}}, .adam = true, .freezes = true},
    {"synchronised BatchNorm", 3, {{{1, "p"}}, {{6, "p"}}, {{0, "p"}}}, .has_batch_norm = true, .on_cpu_too = true},
    {"sharded weights, with an empty batch and an unused head",
     3,
     {{{3, "p"}}, {{4, "p"}}, {{0, "p"}}},
     .adam = true,
     .max_norm = 0.05,
     .shards = true,
     .on_cpu_too = true},
    {"sharded weights in microbatches", 2, {{{3, "p"}, {2, "q"}}, {{1, "p"}, {5, "q"}}}, .shards = true},
    {"sharded weights that freeze and thaw",
     2,
     {{{3, "p"}}, {{4, "p"}}},
     .adam = true,
     .freezes = true,
     .shards = true},
    {"sharded weights with BatchNorm", 3, {{{1, "p"}}, {{6, "p"}}, {{0, "p"}}}, .has_batch_norm = true, .shards = true},
    {"sums in order, with branches and clipping",
     3,
     {{{3, "p"}, {2, "q"}}, {{1, "q"}, {5, ""}}, {{2, "p"}, {0, "p"}}},
     .adam = true,
     .cap_bytes = 600,
     .max_norm = 0.05,
     .rank_invariant = true,
     .on_cpu_too = true},
    {"sums in order, of sharded weights that freeze and thaw",
     2,
     {{{3, "p"}, {2, "q"}}, {{1, "p"}, {5, "q"}}},
     .freezes = true,
     .shards = true,
     .rank_invariant = true},
};

typedef struct {
    int count;
    double at[MOST_NUMBERS];
} outcome;

typedef struct {
    const scenario *scenario;
    outcome outcomes[MAX_RANKS];
} trial;

static lehr_module *create_model(lehr_context *context, const scenario *s) {
    if (s->shards)
        lehr_shard_parameters(context);
    else
        lehr_manual_seed(context, (uint64_t)lehr_rank(context)); /* only rank 0's values may count */
    lehr_module *model = lehr_module_create(context, "Heads", NULL);
    lehr_add_module(model, "trunk", lehr_nn_linear(context, INPUTS, HIDDEN, !s->has_batch_norm));
    lehr_add_module(model, "between",
                    s->has_batch_norm ? lehr_nn_batch_norm(context, HIDDEN, NULL) : lehr_nn_relu(context));
    lehr_add_module(model, "p", lehr_nn_linear(context, HIDDEN, OUTPUTS, true));
    lehr_add_module(model, "q", lehr_nn_linear(context, HIDDEN, OUTPUTS, true));
    lehr_sync_batch_norm(model);
    return model;
}

static lehr_score score_rows(lehr_graph *g, lehr_module *model, int first, microbatch m) {
    if (!m.head)
        return (lehr_score){lehr_full(g, (lehr_shape){0}, 0, LEHR_F32), lehr_constant(g, 0)};
    lehr_tensor *x = lehr_tensor_create(lehr_graph_context(g), LEHR_F32, LEHR_INTS(m.rows, INPUTS));
    lehr_mark_dynamic(x, 0, "rows");
    for (int i = 0; i < m.rows * INPUTS; i++)
        lehr_tensor_set(x, i, sin(0.37 * pow(first * INPUTS + i, 2)));
    lehr_value y = lehr_call(g, lehr_get_module(model, "trunk"), lehr_input(g, x));
    y = lehr_call(g, lehr_get_module(model, "between"), y);
    y = *m.head ? lehr_call(g, lehr_get_module(model, m.head), y) : y;
    const lehr_value errors = lehr_sub(g, y, lehr_constant(g, 1));
    return (lehr_score){lehr_sum(g, lehr_mul(g, errors, errors), LEHR_ALL_AXES, false),
                        lehr_size_value(g, lehr_size_of(g, y, 0))};
}

static lehr_status step_of_rank(const scenario *s, lehr_module *model, lehr_optimizer *optimizer, int first,
                                lehr_tensor *loss) {
    lehr_context *context = lehr_module_context(model);
    for (int rank = 0; rank < lehr_rank(context); rank++)
        first += s->share[rank][0].rows + s->share[rank][1].rows;
    const microbatch *m = s->share[lehr_rank(context)];
    lehr_graph *g = lehr_begin(context);
    if (m[1].head) {
        lehr_accumulate(g, optimizer, score_rows(g, model, first, *m));
        first += m++->rows;
        const lehr_status status = lehr_run(g);
        if (status != LEHR_OK)
            return status;
        g = lehr_begin(context);
    }
    lehr_output(g, loss, lehr_minimize_score(g, optimizer, score_rows(g, model, first, *m)));
    return lehr_run(g);
}

/* One loss over all rows, which takes none of the paths under test. */
static lehr_status step_of_all(const scenario *s, lehr_module *model, lehr_optimizer *optimizer, int first,
                               lehr_tensor *loss) {
    lehr_set_dynamic(lehr_module_context(model), LEHR_DYNAMIC_FALSE);
    lehr_graph *g = lehr_begin(lehr_module_context(model));
    lehr_value sum = lehr_constant(g, 0);
    int rows = 0;
    for (const microbatch *m = s->share[0]; m < s->share[0] + (size_t)s->ranks * MOST_MICROBATCHES; m++) {
        if (m->rows > 0 && !s->has_batch_norm)
            sum = lehr_add(g, sum, score_rows(g, model, first + rows, *m).sum);
        rows += m->rows;
    }
    if (s->has_batch_norm)
        sum = score_rows(g, model, first, (microbatch){rows, "p"}).sum;
    const lehr_value mean = lehr_div(g, sum, lehr_constant(g, rows));
    lehr_output(g, loss, mean);
    lehr_minimize(g, optimizer, mean);
    return lehr_run(g);
}

static bool collect(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)is_parameter;
    outcome *o = user;
    for (int64_t i = 0; i < lehr_tensor_count(tensor) && o->count < MOST_NUMBERS; i++)
        o->at[o->count++] = lehr_tensor_get(tensor, i);
    return true;
}

/* A step reads a sharded parameter whole. */
static bool collect_through_step(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    lehr_tensor *whole = lehr_tensor_create(lehr_tensor_context(tensor), LEHR_F32, LEHR_SCALAR);
    lehr_graph *g = lehr_begin(lehr_tensor_context(tensor));
    lehr_output(g, whole, lehr_input(g, tensor));
    return lehr_run(g) == LEHR_OK && collect(user, name, whole, is_parameter);
}

typedef lehr_status stepper(const scenario *s, lehr_module *model, lehr_optimizer *optimizer, int first,
                            lehr_tensor *loss);

static lehr_status train(lehr_context *context, const scenario *s, stepper *step, outcome *o) {
    lehr_module *model = create_model(context, s);
    lehr_status status = lehr_share_state(model);
    lehr_optimizer *optimizer = s->adam
                                    ? lehr_adamw(model, 0.01, 0.1, &(lehr_adam_options){.eps = 1e-3})
                                    : lehr_sgd(model, 0.01, &(lehr_sgd_options){.momentum = 0.9, .weight_decay = 0.1});
    const bool is_invariant = s->rank_invariant && step == step_of_rank;
    lehr_set_exchange(optimizer, &(lehr_exchange_options){s->cap_bytes / (1 << 20), s->whole_state, is_invariant});
    lehr_clip_grad_norm(optimizer, s->max_norm);
    lehr_tensor *loss = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    o->count = 0;
    for (int i = 0; i < STEPS && status == LEHR_OK; i++) {
        lehr_set_frozen(lehr_get_tensor(model, "trunk.weight"), s->freezes && i == 0);
        lehr_set_frozen(lehr_get_tensor(model, "p.weight"), s->freezes && i == 1);
        status = step(s, model, optimizer, 7 * i, loss);
        collect(o, "", loss, false);
        o->at[o->count++] = s->max_norm > 0 ? lehr_grad_norm(optimizer) : 0;
    }
    if (status != LEHR_OK)
        return status;
    lehr_visit_state(model, s->shards ? collect_through_step : collect, o);
    lehr_visit_optimizer_state(optimizer, collect, o);
    return lehr_take_status(context);
}

static lehr_status train_rank(lehr_context *context, void *user) {
    trial *t = user;
    return train(context, t->scenario, step_of_rank, &t->outcomes[lehr_rank(context)]);
}

static void check(const scenario *s, lehr_backend backend) {
    static trial t;
    static outcome want;
    lehr_context *context = open_context(LEHR_BACKEND_EAGER);
    assert_int_equal(train(context, s, step_of_all, &want), LEHR_OK);
    close_context(context);
    assert_in_range(want.count, INPUTS * HIDDEN, MOST_NUMBERS - 1);
    t.scenario = s;
    run_ranks_well(s->ranks, backend, train_rank, &t);
    for (const outcome *got = t.outcomes; got < t.outcomes + s->ranks; got++) {
        assert_int_equal(got->count, want.count);
        for (int i = 0; i < want.count; i++)
            if (!is_close(got->at[i], want.at[i], 2e-6 * (1 + fabs(want.at[i]))) || got->at[i] != t.outcomes[0].at[i])
                fail_msg("%s: number %d of rank %td is %.9g, of rank 0 %.9g, and of one process %.9g", s->name, i,
                         got - t.outcomes, got->at[i], t.outcomes[0].at[i], want.at[i]);
    }
}

static void every_scenario_ends_as_one_process_does(void **state) {
    (void)state;
    for (const scenario *s = scenarios; s < scenarios + LEHR_LENGTH(scenarios); s++) {
        check(s, LEHR_BACKEND_EAGER);
        if (s->on_cpu_too)
            check(s, LEHR_BACKEND_CPU);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_scenario_ends_as_one_process_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
