/* Products that are computed in the buffer which their loop then overwrites, against the eager backend. */
#include "backend/cpu/direct_output.h"
#include "support/stages.h"

enum { ROWS = 203, WIDTH = 192 }; /* whole panels for every tile, and a last tile that lacks rows */

typedef struct {
    const char *name;
    lehr_value (*first)(lehr_graph *g, lehr_value product), (*second)(lehr_graph *g, lehr_value product);
    bool is_direct;
} use;

static lehr_value itself(lehr_graph *g, lehr_value x) { return (void)g, x; }
static lehr_value square(lehr_graph *g, lehr_value x) { return lehr_mul(g, x, x); }
static lehr_value softmax(lehr_graph *g, lehr_value x) { return lehr_softmax(g, x, 1); }
static lehr_value row_sums(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_INTS(1), false); }
static lehr_value column_sums(lehr_graph *g, lehr_value x) { return lehr_sum(g, x, LEHR_INTS(0), false); }
static lehr_value flipped(lehr_graph *g, lehr_value x) { return lehr_transpose(g, x, 0, 1); }

static const use uses[] = {
    {"a copy", itself, NULL, true},
    {"two results", lehr_relu, square, true},
    {"a result and sums", lehr_tanh, column_sums, true},
    {"a result and later sweeps", square, softmax, true},
    {"sums alone", row_sums, NULL, false},
    {"a transpose", flipped, NULL, false},
};

static lehr_graph *record(lehr_context *context, const use *u, lehr_tensor *const operands[2],
                          lehr_tensor *results[2]) {
    lehr_graph *g = lehr_begin(context);
    const lehr_value product = lehr_matmul(g, lehr_input(g, operands[0]), lehr_input(g, operands[1]));
    results[0] = output_of(g, u->first(g, product));
    results[1] = u->second ? output_of(g, u->second(g, product)) : results[0];
    return g;
}

static void check_use(lehr_context *context, const use *u, lehr_tensor *const operands[2]) {
    lehr_tensor *got[2], *want[2];
    lehr_schedule *schedule = (lehr_schedule *)schedule_of(record(context, u, operands, got));
    if ((lehr_find_direct_output(schedule->kernels.at[0], &schedule->exprs).buffer != NULL) != u->is_direct)
        fail_msg("%s %s a direct output", u->name, u->is_direct ? "lacks" : "has");
    lehr_set_backend(context, LEHR_BACKEND_CPU);
    run_step(record(context, u, operands, got));
    lehr_set_backend(context, LEHR_BACKEND_EAGER);
    run_step(record(context, u, operands, want));
    for (int r = 0; r < 2; r++)
        for (int64_t i = 0; i < lehr_tensor_count(want[r]); i++)
            if (!is_close(lehr_tensor_get(got[r], i), lehr_tensor_get(want[r], i), 1e-4))
                fail_msg("%s: element %d of result %d differs", u->name, (int)i, r);
}

static void a_loop_never_reads_what_it_has_overwritten(void **state) {
    lehr_context *context = *state;
    lehr_tensor *const operands[] = {lehr_tensor_create(context, LEHR_F32, LEHR_INTS(ROWS, 9)),
                                     lehr_tensor_create(context, LEHR_F32, LEHR_INTS(9, WIDTH))};
    for (int i = 0; i < LEHR_LENGTH(operands); i++)
        lehr_tensor_fill_uniform(operands[i], -1, 1);
    for (int i = 0; i < LEHR_LENGTH(uses); i++)
        check_use(context, &uses[i], operands);
}

int main(void) {
    const struct CMUnitTest tests[] = {context_test(a_loop_never_reads_what_it_has_overwritten)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
