/* A language model trains on sequences of any length with one program, and as it does on the eager backend. */
#include "support/steps.h"

enum { LENGTHS = 50, ROWS = 2, VOCABULARY = 19 };

typedef struct {
    lehr_context *context;
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_tensor *tokens, *targets, *loss;
} run;

static run start(lehr_backend backend, lehr_module *(*make)(lehr_context *)) {
    run r = {.context = open_context(backend)};
    r.model = make(r.context);
    /* With one token the queries' gradient is 0, and Adam divides the rounding that is left in its place by eps. */
    r.optimizer = lehr_adamw(r.model, 1e-3, 0.01, &(lehr_adam_options){.eps = 1e-5});
    r.tokens = lehr_tensor_create(r.context, LEHR_I64, LEHR_INTS(ROWS, 0));
    r.targets = lehr_tensor_create(r.context, LEHR_I64, LEHR_INTS(ROWS, 0));
    r.loss = lehr_tensor_create(r.context, LEHR_F32, LEHR_SCALAR);
    lehr_mark_dynamic(r.tokens, 1, LEHR_LENGTH_AXIS);
    lehr_mark_dynamic(r.targets, 1, LEHR_LENGTH_AXIS);
    return r;
}

static lehr_value draw(lehr_graph *g, lehr_tensor *tensor, int64_t length) {
    assert_int_equal(lehr_tensor_resize(tensor, LEHR_INTS(ROWS, length)), LEHR_OK);
    lehr_tensor_fill_uniform(tensor, 0, VOCABULARY);
    return lehr_input(g, tensor);
}

static double take_step(const run *r, int64_t length) {
    lehr_graph *g = lehr_begin(r->context);
    const lehr_value logits = lehr_flatten(g, lehr_call(g, r->model, draw(g, r->tokens, length)), 0, 1);
    const lehr_value loss = lehr_cross_entropy(g, logits, lehr_flatten(g, draw(g, r->targets, length), 0, 1), NULL);
    lehr_output(g, r->loss, loss);
    lehr_minimize(g, r->optimizer, loss);
    run_step(g);
    return lehr_tensor_get(r->loss, 0);
}

/* A step moves a weight by about 1e-3, so one wrong step in the 50 would show. */
static bool matches_eager(void *eager_model, const char *name, lehr_tensor *got, bool is_parameter) {
    (void)is_parameter;
    const lehr_tensor *want = lehr_get_tensor(eager_model, name);
    for (int64_t i = 0; i < lehr_tensor_count(got); i++)
        if (!is_close(lehr_tensor_get(got, i), lehr_tensor_get(want, i), 1e-6))
            fail_msg("%s has %.9g, and not %.9g", name, lehr_tensor_get(got, i), lehr_tensor_get(want, i));
    return true;
}

static void check_lengths(lehr_module *(*make)(lehr_context *)) {
    const run cpu = start(LEHR_BACKEND_CPU, make), eager = start(LEHR_BACKEND_EAGER, make);
    for (int step = 0; step < LENGTHS; step++) {
        const int length = 1 + step * 37 % 101; /* all different, and 1 first, where a compiler might specialise */
        const double got = take_step(&cpu, length), want = take_step(&eager, length);
        if (!is_close(got, want, 1e-5))
            fail_msg("at length %d the loss is %.9g, and not %.9g", length, got, want);
    }
    assert_int_equal(lehr_graph_count(cpu.context), 1);
    assert_true(lehr_visit_state(cpu.model, matches_eager, eager.model));
    close_context(cpu.context);
    close_context(eager.context);
}

static lehr_module *embedhead(lehr_context *context) { return lehr_embedhead(context, VOCABULARY, 24); }

static lehr_module *llama(lehr_context *context) {
    const lehr_llama_options options = {.vocab_size = VOCABULARY,
                                        .hidden_size = 24,
                                        .intermediate_size = 20,
                                        .num_hidden_layers = 2,
                                        .num_key_value_heads = 2,
                                        .tie_word_embeddings = true};
    return lehr_llama(context, &options);
}

static void embedhead_compiles_once(void **state) {
    (void)state;
    check_lengths(embedhead);
}

static void llama_compiles_once(void **state) {
    (void)state;
    check_lengths(llama);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embedhead_compiles_once),
        cmocka_unit_test(llama_compiles_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
