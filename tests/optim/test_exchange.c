/* What ranks do beyond the arithmetic of test_ranks.c: refusals, sharing, overlap, saved state and reports. */
#include "support/ranks.h"

#include <math.h>
#include <string.h>

#include <jansson.h>

#include "support/steps.h"

enum { WIDTH = 24, LAYERS = 4, WEIGHT_BYTES = WIDTH * WIDTH * 4, STATE_NUMBERS = LAYERS * (1 + 2 * WIDTH * WIDTH) };

typedef struct {
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *x, *y;
} setup;

/* Each weight is a bucket of its own. */
static setup set_up(lehr_context *context) {
    lehr_module *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        layers[i] = lehr_nn_linear(context, WIDTH, WIDTH, false);
    setup s = {.model = lehr_nn_sequential(context, layers, LAYERS),
               .x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(4, WIDTH)),
               .y = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(4))};
    s.optimizer = lehr_adamw(s.model, 0.01, 0.1, NULL);
    lehr_set_exchange(s.optimizer, &(lehr_exchange_options){.bucket_cap_mb = (double)WEIGHT_BYTES / (1 << 20)});
    lehr_tensor_fill_normal(s.x, lehr_rank(context), 1);
    return s;
}

static lehr_graph *record(const setup *s) {
    lehr_graph *g = lehr_begin(lehr_module_context(s->model));
    const lehr_value logits = lehr_call(g, s->model, lehr_input(g, s->x));
    lehr_minimize(g, s->optimizer, lehr_cross_entropy(g, logits, lehr_input(g, s->y), NULL));
    return g;
}

typedef struct {
    int count;
    double at[2 * STATE_NUMBERS];
} snapshot;

static bool save(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)is_parameter;
    snapshot *s = user;
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        s->at[s->count++] = lehr_tensor_get(tensor, i);
    return true;
}

static bool load(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)is_parameter;
    const double **next = user;
    for (int64_t i = 0; i < lehr_tensor_count(tensor); i++)
        lehr_tensor_set(tensor, i, *(*next)++);
    return true;
}

static void take_snapshot(const setup *s, snapshot *into) {
    memset(into, 0, sizeof *into);
    lehr_visit_optimizer_state(s->optimizer, save, into);
    lehr_visit_state(s->model, save, into);
}

static void assert_same(const snapshot *a, const snapshot *b) {
    assert_int_equal(a->count, STATE_NUMBERS + LAYERS * WIDTH * WIDTH);
    assert_memory_equal(a->at, b->at, sizeof a->at);
}

static struct {
    snapshot before[MAX_RANKS], after[MAX_RANKS];
    char message[MAX_RANKS][1024];
    double number[MAX_RANKS];
} seen;

static lehr_status meet_a_bad_class(lehr_context *context, void *user) {
    (void)user;
    const int rank = lehr_rank(context);
    const setup s = set_up(context);
    lehr_status status = lehr_run(record(&s));
    take_snapshot(&s, &seen.before[rank]);
    lehr_tensor_set(s.y, 2, rank == 1 ? 99 : 0);
    if (status == LEHR_OK && lehr_run(record(&s)) == LEHR_ERROR_VALUE)
        (void)snprintf(seen.message[rank], sizeof *seen.message, "%s", lehr_error_message(context));
    take_snapshot(&s, &seen.after[rank]);
    lehr_tensor_set(s.y, 2, 0);
    return status == LEHR_OK ? lehr_run(record(&s)) : status;
}

static void a_step_that_one_rank_refuses_changes_nothing_on_any(void **state) {
    (void)state;
    for (lehr_backend backend = LEHR_BACKEND_CPU; backend <= LEHR_BACKEND_EAGER; backend++) {
        memset(&seen, 0, sizeof seen);
        run_ranks_well(2, backend, meet_a_bad_class, NULL);
        for (int rank = 0; rank < 2; rank++) {
            assert_contains(seen.message[rank], "rank 1: cross_entropy");
            assert_contains(seen.message[rank], "found 99 at [2]");
            assert_same(&seen.before[rank], &seen.after[rank]);
        }
    }
}

static lehr_status take_a_step(lehr_context *context, void *user) {
    (void)user;
    const setup s = set_up(context);
    return lehr_run(record(&s));
}

static void transfers_are_in_flight_and_nudged_while_kernels_run(void **state) {
    const rank_results overlapped = run_ranks_well(2, LEHR_BACKEND_CPU, take_a_step, NULL);
    assert_int_equal(overlapped.transfers, 1 + 2 * LAYERS);
    assert_in_range(overlapped.most_in_flight, 2, 4);
    assert_true(overlapped.nudges >= LAYERS);
    scratch_setenv(*state, "LEHR_OVERLAP", "0");
    const rank_results serial = run_ranks_well(2, LEHR_BACKEND_CPU, take_a_step, NULL);
    assert_int_equal(serial.most_in_flight, 1);
    assert_int_equal(serial.nudges, 0);
}

/* The new weights are gathered in place, unless something reads the old ones afterwards. */
static lehr_status read_old_weights_late(lehr_context *context, void *user) {
    (void)user;
    const setup s = set_up(context);
    lehr_tensor *weight = lehr_get_tensor(s.model, "1.weight"),
                *change = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    const int last = WIDTH * WIDTH - 1;
    const double old = lehr_tensor_get(weight, last);
    lehr_graph *g = lehr_begin(context);
    const lehr_value before = lehr_input(g, weight);
    lehr_minimize(g, s.optimizer, lehr_mean(g, lehr_call(g, s.model, lehr_input(g, s.x)), LEHR_ALL_AXES, false));
    lehr_output(g, change, lehr_sub(g, lehr_input(g, weight), before));
    const lehr_status status = lehr_run(g);
    seen.number[lehr_rank(context)] = lehr_tensor_get(change, last) / (lehr_tensor_get(weight, last) - old);
    return status;
}

static void old_weights_can_be_read_after_the_update(void **state) {
    (void)state;
    run_ranks_well(2, LEHR_BACKEND_CPU, read_old_weights_late, NULL);
    assert_true(is_close(seen.number[0], 1, 1e-5) && is_close(seen.number[1], 1, 1e-5));
}

static lehr_status train_and_save(lehr_context *context, void *user) {
    (void)user;
    const setup s = set_up(context);
    const lehr_status status = lehr_run(record(&s));
    take_snapshot(&s, &seen.before[lehr_rank(context)]);
    return status;
}

static lehr_status load_and_save(lehr_context *context, void *user) {
    (void)user;
    const setup s = set_up(context);
    const double *next = seen.before[0].at;
    lehr_visit_optimizer_state(s.optimizer, load, (void *)&next);
    lehr_visit_state(s.model, load, (void *)&next);
    take_snapshot(&s, &seen.after[lehr_rank(context)]);
    return lehr_take_status(context);
}

static void state_moves_to_another_number_of_ranks(void **state) {
    (void)state;
    run_ranks_well(4, LEHR_BACKEND_EAGER, train_and_save, NULL);
    assert_true(seen.before[0].at[0] == 1 && seen.before[0].at[STATE_NUMBERS - 1] > 0);
    for (int ranks = 1; ranks <= 7; ranks += 3) {
        run_ranks_well(ranks, LEHR_BACKEND_EAGER, load_and_save, NULL);
        assert_same(&seen.before[3], &seen.after[ranks - 1]);
    }
}

static lehr_value scaled_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value y = lehr_call(g, lehr_get_module(self, "fc"), x);
    return lehr_mul(g, y, lehr_parameter(g, self, "scale"));
}

static lehr_status forward_twice(lehr_context *context, void *user) {
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(2, 256));
    lehr_tensor_fill_normal(x, 0, 1);
    lehr_module *model = lehr_module_create(context, "Scaled", scaled_forward);
    lehr_add_module(model, "fc", lehr_nn_linear(context, 256, 32, true));
    lehr_tensor *scale = lehr_add_buffer(model, "scale", lehr_tensor_create(context, LEHR_F32, LEHR_INTS(1, 32)));
    for (int i = 0; i < 32 && lehr_rank(context) == 0; i++)
        lehr_tensor_set(scale, i, i + 1);
    const lehr_status shared = lehr_share_state(model);
    lehr_graph *g = lehr_begin(context);
    const lehr_value first = lehr_call(g, model, lehr_input(g, x)), second = lehr_call(g, model, lehr_input(g, x));
    lehr_minimize(g, lehr_sgd(model, 1, NULL), lehr_sum(g, lehr_add(g, first, second), LEHR_ALL_AXES, false));
    const lehr_status status = shared == LEHR_OK ? lehr_run(g) : shared;
    ((double *)user)[lehr_rank(context)] = lehr_tensor_get(lehr_get_tensor(model, "fc.bias"), 31);
    return status;
}

static void a_buffer_comes_from_rank_0_and_survives_two_forward_passes(void **state) {
    (void)state;
    double alone = 0, together[2] = {0};
    run_ranks_well(1, LEHR_BACKEND_EAGER, forward_twice, &alone);
    run_ranks_well(2, LEHR_BACKEND_EAGER, forward_twice, together);
    assert_true(is_close(alone, -2 * 2 * 32, 0.1));
    assert_true(together[0] == alone && together[1] == alone);
}

static lehr_status share_unlike_models(lehr_context *context, void *user) {
    (void)user;
    return lehr_share_state(lehr_nn_linear(context, 3, lehr_rank(context) == 2 ? 5 : 4, true));
}

static lehr_status check_too_late(lehr_context *context, void *user) {
    (void)user;
    const setup s = set_up(context);
    lehr_graph *g = record(&s);
    lehr_index_select(g, lehr_input(g, s.x), 0, lehr_input(g, s.y));
    return lehr_run(g);
}

static lehr_status leave_early(lehr_context *context, void *user) {
    return lehr_rank(context) == 1 ? LEHR_OK : take_a_step(context, user);
}

static void what_would_part_the_ranks_is_an_error(void **state) {
    (void)state;
    const rank_results unlike = run_ranks(3, LEHR_BACKEND_EAGER, share_unlike_models, NULL);
    for (int rank = 0; rank < 3; rank++)
        assert_contains(unlike.message[rank], "rank 2: the model has the parameter weight of f32[5,3] where rank 0's "
                                              "has the parameter weight of f32[4,3]");
    assert_contains(run_ranks(2, LEHR_BACKEND_EAGER, check_too_late, NULL).message[1], "record it earlier");
    for (lehr_backend backend = LEHR_BACKEND_CPU; backend <= LEHR_BACKEND_EAGER; backend++)
        assert_int_equal(run_ranks(2, backend, leave_early, NULL).status[0], LEHR_ERROR_RANKS);
}

static lehr_status drop(lehr_context *context, void *user) {
    (void)user;
    lehr_graph *g = lehr_begin(context);
    const lehr_value kept = lehr_dropout(g, lehr_arange(g, lehr_fixed(1000), LEHR_F64), 0.5);
    const lehr_value own = lehr_sum(g, kept, LEHR_ALL_AXES, false);
    seen.number[lehr_rank(context)] = lehr_item(g, own);
    seen.number[2 + lehr_rank(context)] = lehr_item(g, lehr_sum_over_ranks(g, own));
    return lehr_take_status(context);
}

static void ranks_drop_other_elements_and_can_read_a_sum_mid_step(void **state) {
    (void)state;
    run_ranks_well(2, LEHR_BACKEND_EAGER, drop, NULL);
    assert_true(seen.number[0] != seen.number[1]);
    assert_true(seen.number[2] == seen.number[0] + seen.number[1] && seen.number[3] == seen.number[2]);
}

static lehr_status explain_step(lehr_context *context, void *user) {
    const setup s = set_up(context);
    const lehr_report *report;
    const lehr_status status = lehr_explain(record(&s), NULL, &report);
    if (status == LEHR_OK && lehr_rank(context) == 0) {
        lehr_append(user, "%s", lehr_report_text(report, 200));
        for (int i = 0; i < report->bucket_count; i++) {
            seen.number[i] = 0;
            for (int j = 0; j < report->buckets[i].overlap_count; j++)
                seen.number[i] += strcmp(report->kernels[report->buckets[i].overlaps[j]].name, "matmul") == 0;
        }
    }
    return status;
}

static void explain_lists_the_buckets_and_what_they_overlap(void **state) {
    lehr_text text = {.arena = &((scratch *)*state)->arena};
    assert_int_equal(run_ranks_well(2, LEHR_BACKEND_CPU, explain_step, &text).transfers, 0);
    assert_contains(lehr_string(&text), "buckets      0. 2.30 kB, overlaps kernels ");
    assert_contains(lehr_string(&text), ": 3.weight\n");
    for (int i = 0; i < LAYERS - 1; i++)
        assert_true(seen.number[i] >= 1);
}

static lehr_status trace_a_step(lehr_context *context, void *path) {
    lehr_status status = lehr_start_trace(context);
    status = status == LEHR_OK ? take_a_step(context, NULL) : status;
    return status == LEHR_OK ? lehr_write_trace(context, path) : status;
}

static void a_trace_has_the_kernels_and_transfers_of_all_ranks(void **state) {
    const char *path = scratch_path(*state, "trace.json");
    run_ranks_well(2, LEHR_BACKEND_CPU, trace_a_step, (void *)path);
    json_t *trace = json_load_file(path, 0, NULL);
    const json_t *events = json_object_get(trace, "traceEvents");
    int counts[2][128] = {{0}};
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        counts[json_integer_value(json_object_get(event, "pid"))]
              [(int)*json_string_value(json_object_get(event, "ph"))]++;
    }
    json_decref(trace);
    for (int rank = 0; rank < 2; rank++) {
        assert_true(counts[rank]['X'] > 3 * LAYERS);
        assert_int_equal(counts[rank]['b'], 1 + 2 * LAYERS);
        assert_int_equal(counts[rank]['e'], 1 + 2 * LAYERS);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_that_one_rank_refuses_changes_nothing_on_any),
        scratch_test(transfers_are_in_flight_and_nudged_while_kernels_run),
        cmocka_unit_test(old_weights_can_be_read_after_the_update),
        cmocka_unit_test(state_moves_to_another_number_of_ranks),
        cmocka_unit_test(a_buffer_comes_from_rank_0_and_survives_two_forward_passes),
        cmocka_unit_test(what_would_part_the_ranks_is_an_error),
        cmocka_unit_test(ranks_drop_other_elements_and_can_read_a_sum_mid_step),
        scratch_test(explain_lists_the_buckets_and_what_they_overlap),
        scratch_test(a_trace_has_the_kernels_and_transfers_of_all_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
