/* Chains give what whole arrays give, in less memory. */
#include "support/stages.h"

#include <math.h>
#include <omp.h>
#include <string.h>

enum { WIDTH = 8, CLASSES = 2051, BATCH = 3, LONG = 530, SHORT = 20, ROWS = BATCH * LONG };

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *tokens, *loss, *extra;
} language_model;

static language_model create(lehr_backend backend) {
    language_model m = {.context = open_context(backend)};
    lehr_module *layers[] = {lehr_nn_embedding(m.context, CLASSES, WIDTH, NULL),
                             lehr_nn_linear(m.context, WIDTH, CLASSES, true)};
    m.model = lehr_nn_sequential(m.context, layers, LEHR_LENGTH(layers));
    m.optimizer = lehr_sgd(m.model, 100, NULL);
    m.tokens = lehr_tensor_create(m.context, LEHR_I64, LEHR_INTS(BATCH, 0));
    m.loss = lehr_tensor_create(m.context, LEHR_F32, LEHR_SCALAR);
    m.extra = lehr_tensor_create(m.context, LEHR_F32, LEHR_SCALAR);
    lehr_mark_dynamic(m.tokens, 1, "T");
    return m;
}

/* Something more that reads the logits. */
typedef lehr_value reader(lehr_graph *g, lehr_value logits);

static lehr_value row_maxima(lehr_graph *g, lehr_value logits) { return lehr_amax(g, logits, LEHR_INTS(1), false); }
static lehr_value centred_columns(lehr_graph *g, lehr_value logits) {
    return lehr_amax(g, lehr_sub(g, logits, lehr_mean(g, logits, LEHR_INTS(0), true)), LEHR_INTS(1), false);
}
static lehr_value next_rows(lehr_graph *g, lehr_value logits) {
    const lehr_size rows = lehr_size_of(g, logits, 0);
    const lehr_value next =
        lehr_narrow(g, lehr_pad(g, logits, 0, lehr_fixed(0), lehr_fixed(1), 0), 0, lehr_fixed(1), rows);
    return row_maxima(g, lehr_sub(g, next, logits));
}

static lehr_graph *record(const language_model *m, int64_t length, reader *read) {
    assert_int_equal(lehr_tensor_resize(m->tokens, LEHR_INTS(BATCH, length)), LEHR_OK);
    for (int64_t i = 0; i < BATCH * length; i++)
        lehr_tensor_set(m->tokens, i, (double)(i * i % CLASSES));
    lehr_graph *g = lehr_begin(m->context);
    const lehr_value tokens = lehr_input(g, m->tokens), logits = lehr_flatten(g, lehr_call(g, m->model, tokens), 0, 1);
    const lehr_value loss = lehr_cross_entropy(g, logits, lehr_flatten(g, tokens, 0, 1), NULL);
    lehr_output(g, m->loss, loss);
    lehr_output(g, m->extra, lehr_mul(g, read(g, logits), lehr_constant(g, 2)));
    lehr_minimize(g, m->optimizer, loss);
    return g;
}

static void assert_alike(const lehr_tensor *got, const lehr_tensor *want, double tolerance) {
    assert_int_equal(lehr_tensor_count(got), lehr_tensor_count(want));
    for (int64_t i = 0; i < lehr_tensor_count(want); i++)
        if (!is_close(lehr_tensor_get(got, i), lehr_tensor_get(want, i),
                      tolerance * (1 + fabs(lehr_tensor_get(want, i)))))
            fail_msg("element %lld is %.9g, not %.9g", (long long)i, lehr_tensor_get(got, i), lehr_tensor_get(want, i));
}

static void assert_models_alike(const language_model *got, const language_model *want, double tolerance) {
    static const char *const names[] = {"0.weight", "1.weight", "1.bias"};
    for (int i = 0; i < LEHR_LENGTH(names); i++)
        assert_alike(lehr_get_tensor(got->model, names[i]), lehr_get_tensor(want->model, names[i]), tolerance);
    assert_alike(got->loss, want->loss, tolerance);
    assert_alike(got->extra, want->extra, tolerance);
}

static int64_t workspace_of(lehr_graph *g) {
    const lehr_report *report;
    assert_int_equal(lehr_explain(g, NULL, &report), LEHR_OK);
    return report->peak_bytes - report->tensor_bytes;
}

static void the_logits_are_never_whole_unless_a_reader_crosses_rows(void **state) {
    (void)state;
    static const struct {
        reader *read;
        bool chains;
    } cases[] = {{row_maxima, true}, {centred_columns, false}, {next_rows, false}};
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        const language_model got = create(LEHR_BACKEND_CPU), want = create(LEHR_BACKEND_EAGER);
        for (int64_t length = LONG; length > 0; length -= LONG - SHORT) {
            run_step(record(&got, length, cases[i].read));
            run_step(record(&want, length, cases[i].read));
            assert_models_alike(&got, &want, 1e-5);
        }
        assert_int_equal(lehr_graph_count(got.context), 1);
        const int64_t logits_bytes = (int64_t)sizeof(float) * 10 * ROWS * CLASSES;
        assert_int_equal(workspace_of(record(&got, 10L * LONG, cases[i].read)) < logits_bytes / 4, cases[i].chains);
        close_context(got.context);
        close_context(want.context);
    }
}

static void many_threads_cut_smaller_blocks_and_change_no_bit(void **state) {
    (void)state;
    const int usual = omp_get_max_threads();
    const language_model one = create(LEHR_BACKEND_CPU), many = create(LEHR_BACKEND_CPU);
    omp_set_num_threads(1);
    run_step(record(&one, LONG, row_maxima));
    omp_set_num_threads(64);
    run_step(record(&many, LONG, row_maxima));
    omp_set_num_threads(usual);
    assert_models_alike(&many, &one, 0);
    close_context(one.context);
    close_context(many.context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_logits_are_never_whole_unless_a_reader_crosses_rows),
        cmocka_unit_test(many_threads_cut_smaller_blocks_and_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
