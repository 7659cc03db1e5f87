#include <string.h>

#include "base/printable.h"
#include "runtime/context.h"
#include "support/messages.h"
#include "support/workspace.h"

static const lehr_report *explained(lehr_graph *g, lehr_explain_options options) {
    const lehr_report *report;
    if (lehr_explain(g, &options, &report) != LEHR_OK)
        fail_msg("%s", lehr_error_message(lehr_graph_context(g)));
    return report;
}

#define explain(g, ...) explained(g, (lehr_explain_options){__VA_ARGS__})
#define floats(g, ...) zeros_in(g, LEHR_F32, LEHR_INTS(__VA_ARGS__))

static const lehr_kernel_report *kernel_named(const lehr_report *report, const char *name) {
    for (int i = 0; i < report->kernel_count; i++)
        if (strcmp(report->kernels[i].name, name) == 0)
            return &report->kernels[i];
    fail_msg("no kernel is named %s in\n%s", name, lehr_report_text(report, 120));
    return report->kernels;
}

static int relu_line;

static lehr_value block_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    x = lehr_call(g, lehr_get_module(self, lehr_module_config(self)), x);
    return relu_line = __LINE__, lehr_relu(g, x);
}

/* Linear(32, 48) under the name, and a relu. */
static lehr_module *block(lehr_context *context, const char *name) {
    lehr_module *model = lehr_module_create(context, "Block", block_forward);
    lehr_module_set_config(model, name, strlen(name) + 1);
    lehr_add_module(model, name, lehr_nn_linear(context, 32, 48, true));
    return model;
}

static lehr_graph *record_block(lehr_context *context, const char *name) {
    lehr_module *model = block(context, name);
    lehr_graph *g = lehr_begin(context);
    output_of(g, lehr_call(g, model, floats(g, 16, 32)));
    return g;
}

enum { BLOCK_FLOPS = 2 * 16 * 32 * 48 + 2 * 16 * 48, BLOCK_BYTES = 4 * (16 * 32 + 32 * 48 + 48 + 16 * 48) };

static void a_kernel_names_all_that_is_fused_into_it(void **state) {
    const workspace *w = *state;
    const lehr_report *r = explain(record_block(w->context, "fc"), 0);
    assert_true(r->backend == LEHR_BACKEND_CPU && r->graphs == 1 && r->break_count == 0 && r->symbol_count == 0);
    assert_int_equal(r->kernel_count, 1);
    const lehr_kernel_report *k = kernel_named(r, "matmul");
    assert_int_equal(k->op_count, 3);
    assert_string_equal(k->ops[1], "add");
    assert_string_equal(k->ops[2], "relu");
    assert_string_equal(k->where, lehr_format(&w->files->arena, "fc (test_explain.c:%d,%d)", relu_line - 1, relu_line));
    assert_int_equal(k->flops, BLOCK_FLOPS);
    assert_int_equal(k->bytes, BLOCK_BYTES);
    assert_int_equal(r->tensor_bytes, BLOCK_BYTES);
    assert_true(lehr_graph_count(w->context) == 0 && w->context->workspace.capacity == 0);
    run_step(record_block(w->context, "fc"));
    assert_int_equal(r->peak_bytes, BLOCK_BYTES + w->context->workspace.capacity);
}

/* Both norms divide by the same count of rows, which is computed once. */
static void a_layer_is_not_named_in_its_twins_kernels(void **state) {
    lehr_context *context = *state;
    lehr_module *model = lehr_module_create(context, "Twins", NULL);
    lehr_module *left = lehr_add_module(model, "left", lehr_nn_batch_norm(context, 16, NULL));
    lehr_module *right = lehr_add_module(model, "right", lehr_nn_batch_norm(context, 16, NULL));
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(4, 16));
    lehr_mark_dynamic(x, 0, "B");
    lehr_graph *g = lehr_begin(context);
    output_of(g, lehr_call(g, right, lehr_call(g, left, lehr_input(g, x))));
    const lehr_report *r = explain(g, 0);
    int found = 0;
    for (int i = 0; i < r->kernel_count; i++)
        if (strstr(r->kernels[i].where, "updates right") && found++ > 0) /* the first has the gate, which checks both */
            assert_null(strstr(r->kernels[i].where, "left"));
    assert_true(found > 1);
}

static void the_eager_backend_has_a_kernel_for_each_op(void **state) {
    const lehr_report *r = explain(record_block(*state, "fc"), 0);
    assert_true(r->backend == LEHR_BACKEND_EAGER);
    assert_int_equal(r->kernel_count, 3);
    assert_int_equal(r->flops, BLOCK_FLOPS);
    assert_int_equal(kernel_named(r, "add")->bytes, 4 * (48 + 2 * 16 * 48));
    assert_int_equal(kernel_named(r, "relu")->sources[0], 1);
    assert_int_equal(r->peak_bytes, BLOCK_BYTES + 2 * 4 * 16 * 48); /* an op's operand and its result */
}

/* The images are [2, 4, 5, 5], and there are 4 filters of 3 x 3. */
static void a_convolution_counts_its_taps_in_bounds(void **state) {
    static const struct {
        lehr_conv2d_options options;
        int64_t taps; /* along one axis, in all of its windows */
    } cases[] = {
        {{.groups = 1, .padding = {1, 1}}, 2 + 3 + 3 + 3 + 2},
        {{.groups = 1, .padding = {1, 1}, .stride = {2, 2}}, 2 + 3 + 2},
        {{.groups = 1, .padding = {2, 2}, .dilation = {2, 2}}, 2 + 2 + 3 + 2 + 2},
        {{.groups = 4, .padding = {1, 1}}, 2 + 3 + 3 + 3 + 2},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const int64_t channels = 4 / cases[c].options.groups;
        lehr_graph *g = lehr_begin(*state);
        output_of(
            g, lehr_conv2d(g, floats(g, 2, 4, 5, 5), floats(g, 4, channels, 3, 3), LEHR_NO_VALUE, &cases[c].options));
        assert_int_equal(explain(g, 0)->flops, cases[c].taps * cases[c].taps * channels * 2 * 4 * 2);
    }
}

static void each_gradient_of_a_convolution_costs_what_it_does(void **state) {
    static const int64_t groups[] = {1, 4};
    for (int c = 0; c < LEHR_LENGTH(groups); c++) {
        lehr_graph *g = lehr_begin(*state);
        const lehr_value x = floats(g, 2, 4, 5, 5), weight = floats(g, 4, 4 / groups[c], 3, 3);
        const lehr_value y =
            lehr_conv2d(g, x, weight, LEHR_NO_VALUE, &(lehr_conv2d_options){.padding = {1, 1}, .groups = groups[c]});
        const lehr_value loss = lehr_sum(g, lehr_mul(g, y, floats(g, 2, 4, 5, 5)), LEHR_ALL_AXES, false);
        output_of(g, lehr_grad(g, loss, x));
        output_of(g, lehr_grad(g, loss, weight));
        assert_int_equal(explain(g, 0)->flops, 2 * (4 / groups[c] * 2 * 2 * 4 * 13 * 13));
    }
}

static void an_embedding_reads_only_its_rows(void **state) {
    lehr_graph *g = lehr_begin(*state);
    output_of(g, lehr_embedding(g, zeros_in(g, LEHR_I64, LEHR_INTS(3)), floats(g, 1000, 16), NULL));
    assert_int_equal(kernel_named(explain(g, 0), "gather")->bytes, 3 * 8 + 2 * 3 * 16 * 4);
}

static void causal_attention_counts_the_pairs_that_it_sees(void **state) {
    lehr_graph *g = lehr_begin(*state);
    const lehr_value q = floats(g, 2, 6, 8), k = floats(g, 2, 6, 8), v = floats(g, 2, 6, 8);
    output_of(g, lehr_attention(g, q, k, v, &(lehr_attention_options){.is_causal = true}));
    assert_int_equal(kernel_named(explain(g, 0), "attention")->flops, 2 * (6 * 7 / 2) * 2 * (8 + 8));
}

static void sizes_past_32_bits_are_exact_and_need_no_memory(void **state) {
    const int64_t logits = INT64_C(3293642752), operands = INT64_C(4) * 8 * (64 * 1024 + 50257);
    lehr_graph *g = lehr_begin(*state);
    const lehr_tensor *out = output_of(g, lehr_linear(g, floats(g, 64, 1024, 8), floats(g, 50257, 8), LEHR_NO_VALUE));
    const lehr_report *r = explain(g, 0);
    assert_int_equal(r->flops, logits * 2 * 8);
    assert_int_equal(kernel_named(r, "matmul")->bytes, 4 * logits + operands);
    assert_int_equal(r->tensor_bytes, 4 * logits + operands);
    assert_true(lehr_tensor_count(out) <= 1);
}

static void a_symbol_comes_with_what_constrains_it(void **state) {
    lehr_context *context = *state;
    lehr_tensor *a = vector_of(context, 1, 2, 3), *b = vector_of(context, 4, 5, 6), *free = vector_of(context, 7, 8);
    lehr_mark_dynamic(a, 0, "A");
    lehr_mark_dynamic(b, 0, "B");
    lehr_mark_dynamic(free, 0, "F");
    lehr_graph *g = lehr_begin(context);
    output_of(g, lehr_exp(g, lehr_input(g, free)));
    const lehr_value x = lehr_input(g, a), y = lehr_input(g, b);
    output_of(g, lehr_add(g, x, y));
    const lehr_report *r = explain(g, 0);
    assert_int_equal(r->symbol_count, 3);
    assert_true(r->symbols[0].value == 2 && r->symbols[0].constraint_count == 0);
    assert_string_equal(r->symbols[2].name, "B");
    assert_int_equal(r->symbols[2].constraint_count, 1);
    assert_contains(lehr_report_text(r, 80), "- add needs B = A, at test_explain.c:");
    assert_int_equal(r->flops, 2 + 3);
}

static void ranges_pins_and_specialisations_show(void **state) {
    lehr_context *context = *state;
    lehr_set_dynamic(context, LEHR_DYNAMIC_TRUE);
    lehr_module *model = block(context, "fc");
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(16, 32));
    lehr_mark_dynamic_range(x, 0, "B", 2, 64);
    lehr_graph *g = lehr_begin(context);
    const lehr_value y = lehr_call(g, model, lehr_input(g, x));
    assert_int_equal(lehr_size_now(g, lehr_size_of(g, y, 0)), 16);
    output_of(g, y);
    const lehr_report *r = explain(g, 0);
    assert_int_equal(r->flops, BLOCK_FLOPS);
    const char *text = lehr_report_text(r, 200);
    assert_contains(text, "B is 16 here; may be 2 to 64\n");
    assert_contains(text, "- size_now reads B = 16");
    assert_contains(text, "input0.axis1 is 32 here; compiled in");
    assert_contains(text, "needs input0.axis1 = 32, at fc (test_explain.c:");
}

static void a_break_has_a_reason_and_a_place(void **state) {
    const workspace *w = *state;
    lehr_set_backend(w->context, LEHR_BACKEND_EAGER);
    lehr_graph *g = lehr_begin(w->context);
    const lehr_value total = lehr_sum(g, lehr_input(g, vector_of(w->context, 1, 2)), LEHR_ALL_AXES, false);
    const int line = __LINE__ + 1;
    output_of(g, lehr_item(g, total) > 0 ? lehr_exp(g, total) : total);
    const lehr_report *r = explain(g, 0);
    assert_true(r->graphs == 2 && r->break_count == 1 && r->flops == 2 + 1);
    assert_contains(r->breaks[0].reason, "lehr_item");
    assert_string_equal(r->breaks[0].where, lehr_format(&w->files->arena, "test_explain.c:%d", line));
    assert_contains(lehr_report_text(r, 120), r->breaks[0].reason);
}

static void count_call(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *calls) {
    (void)in, (void)count, (void)out;
    ++*(int *)calls;
}

static void routines_are_named_and_do_not_run(void **state) {
    int calls = 0;
    lehr_graph *g = lehr_begin(*state);
    const lehr_value sums = lehr_cumsum(g, floats(g, 3, 5), 1);
    output_of(g, lehr_custom(g, &(lehr_custom_op){.name = "mine", .compute = count_call, .user = &calls}, &sums, 1));
    const lehr_report *r = explain(g, 0);
    assert_int_equal(kernel_named(r, "cumsum")->flops, 15);
    assert_int_equal(kernel_named(r, "custom(mine)")->bytes, 2 * 15 * 4);
    assert_int_equal(calls, 0);
}

/* Trains two steps with dropout and momentum, and gives a weight. */
static double train(lehr_backend backend, bool profiles_between) {
    lehr_context *context = open_context(backend);
    lehr_module *model = block(context, "fc");
    lehr_optimizer *optimizer = lehr_sgd(model, 0.1, &(lehr_sgd_options){.momentum = 0.9});
    lehr_tensor *x = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(16, 32));
    lehr_tensor *loss = lehr_tensor_create(context, LEHR_F32, LEHR_SCALAR);
    lehr_tensor_fill_normal(x, 0, 1);
    for (int step = 0; step < 3; step++) {
        if (step == 1 && !profiles_between)
            continue;
        const double earlier_loss = lehr_tensor_get(loss, 0);
        lehr_graph *g = lehr_begin(context);
        const lehr_value y = lehr_call(g, model, lehr_dropout(g, lehr_input(g, x), 0.5));
        const lehr_value mean = lehr_mean(g, y, LEHR_ALL_AXES, false);
        lehr_output(g, loss, mean);
        lehr_minimize(g, optimizer, mean);
        if (step != 1) {
            run_step(g);
            continue;
        }
        const lehr_report *r = explain(g, .profile = true);
        assert_true(r->is_profile && r->seconds > 0 && r->peak_flops_per_second > 0 && r->peak_bytes_per_second > 0);
        assert_true(kernel_named(r, "matmul")->flops_share > 0 && kernel_named(r, "matmul")->bandwidth_share > 0);
        assert_true(lehr_tensor_get(loss, 0) == earlier_loss);
    }
    const double weight = lehr_tensor_get(lehr_get_tensor(model, "fc.weight"), 5);
    close_context(context);
    return weight;
}

static void a_profile_leaves_training_as_it_was(void **state) {
    (void)state;
    assert_true(train(LEHR_BACKEND_CPU, true) == train(LEHR_BACKEND_CPU, false));
    assert_true(train(LEHR_BACKEND_EAGER, true) == train(LEHR_BACKEND_EAGER, false));
}

static void a_users_name_stays_text(void **state) {
    const lehr_report *r = explain(record_block(*state, "\"größe\\N&lt;%s\n\x1b[2J\xff"), 0);
    assert_contains(lehr_report_text(r, 120), "\"größe\\N&lt;%s??[2J? (");
    assert_contains(lehr_report_dot(r), "\\\"größe\\\\N&amp;lt;%s??[2J?");
}

static void only_printable_utf8_passes(void **state) {
    static const char *const cases[][2] = {
        {"aé€😀", "aé€😀"},   {"\t\x7f", "??"},        {"\xc2\x9b", "??"},           {"\xc0\xaf", "??"},
        {"\xe2\x82", "??"}, {"\xed\xa0\x80", "???"}, {"\xf4\x90\x80\x80", "????"}, {NULL, ""},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_string_equal(lehr_printable(&((scratch *)*state)->arena, cases[c][0]), cases[c][1]);
}

static void without_a_compiler_it_explains_the_fallback(void **state) {
    const workspace *w = *state;
    lehr_text messages = {.arena = &w->files->arena};
    lehr_set_log_writer(w->context, collect_message, &messages);
    scratch_setenv(w->files, "LEHR_CACHE_DIR", scratch_path(w->files, "cache"));
    scratch_setenv(w->files, "LEHR_CC", scratch_write_script(w->files, "cc", "exit 1"));
    const lehr_report *r = explain(record_block(w->context, "fc"), .dump = scratch_path(w->files, "dump"));
    assert_true(r->backend == LEHR_BACKEND_EAGER && r->kernel_count == 3);
    assert_int_equal(count_lines(lehr_string(&messages)), 1);
    assert_int_equal(scratch_find(w->files, "dump/*-kernels.c", NULL), 1);
}

static void it_ends_the_recording_and_hands_over_errors(void **state) {
    lehr_context *context = *state;
    lehr_graph *g = lehr_begin(context);
    const lehr_report *r = explain(g, 0);
    assert_contains(lehr_report_text(r, 0), "kernels      0,");
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "the recording is over");
    g = lehr_begin(context);
    lehr_add(g, floats(g, 2), floats(g, 3));
    assert_error(context, lehr_explain(g, NULL, &r), LEHR_ERROR_SHAPE, "add");
    assert_true(!r && !lehr_report_text(r, 80) && !lehr_report_dot(r));
    assert_error(context, lehr_explain(lehr_begin(context), NULL, NULL), LEHR_ERROR_ARGUMENT, "`report` is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(a_kernel_names_all_that_is_fused_into_it),
        test_on(cpu, a_layer_is_not_named_in_its_twins_kernels),
        context_test(the_eager_backend_has_a_kernel_for_each_op),
        backend_test(a_convolution_counts_its_taps_in_bounds),
        test_on(cpu, each_gradient_of_a_convolution_costs_what_it_does),
        backend_test(an_embedding_reads_only_its_rows),
        test_on(cpu, causal_attention_counts_the_pairs_that_it_sees),
        backend_test(sizes_past_32_bits_are_exact_and_need_no_memory),
        context_test(a_symbol_comes_with_what_constrains_it),
        context_test(ranges_pins_and_specialisations_show),
        workspace_test(a_break_has_a_reason_and_a_place),
        backend_test(routines_are_named_and_do_not_run),
        cmocka_unit_test(a_profile_leaves_training_as_it_was),
        context_test(a_users_name_stays_text),
        scratch_test(only_printable_utf8_passes),
        workspace_test(without_a_compiler_it_explains_the_fallback),
        context_test(it_ends_the_recording_and_hands_over_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
