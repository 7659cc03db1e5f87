#include "support/steps.h"

#include <stdio.h>
#include <string.h>

static lehr_module *container(lehr_context *context) { return lehr_nn_sequential(context, NULL, 0); }

typedef struct {
    char text[512];
    int visits_left;
} listing;

static bool list_state(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    listing *list = user;
    const size_t used = strlen(list->text);
    (void)snprintf(list->text + used, sizeof list->text - used, "%s%s:%d ", is_parameter ? "" : "+", name,
                   (int)lehr_tensor_count(tensor));
    return --list->visits_left > 0;
}

static void state_has_the_names_and_order_of_a_state_dict(void **state) {
    lehr_context *context = *state;
    lehr_module *model = container(context), *shared = lehr_nn_linear(context, 2, 3, false);
    lehr_module *layers[] = {lehr_nn_linear(context, 1, 2, true), lehr_nn_relu(context),
                             lehr_nn_batch_norm(context, 2, NULL), shared};
    lehr_add_module(model, "body", lehr_nn_sequential(context, layers, LEHR_LENGTH(layers)));
    lehr_add_buffer(model, "mask", vector_of(context, 1));
    lehr_add_module(model, "head", shared);
    lehr_add_parameter(model, "scale", vector_of(context, 1));
    listing all = {.visits_left = 100}, two = {.visits_left = 2};
    assert_true(lehr_visit_state(model, list_state, &all));
    assert_string_equal(all.text, "scale:1 +mask:1 body.0.weight:2 body.0.bias:2 body.2.weight:2 body.2.bias:2 "
                                  "+body.2.running_mean:2 +body.2.running_var:2 +body.2.num_batches_tracked:1 "
                                  "body.3.weight:6 head.weight:6 ");
    assert_false(lehr_visit_state(model, list_state, &two));
    assert_string_equal(two.text, "scale:1 +mask:1 ");
    assert_ptr_equal(lehr_get_module(model, "body.3"), shared);
    assert_ptr_equal(lehr_get_tensor(model, "body.3.weight"), lehr_get_tensor(model, "head.weight"));
}

static void a_missing_name_is_answered_with_those_that_exist(void **state) {
    lehr_context *context = *state;
    lehr_module *model = lehr_module_create(context, "Net", NULL);
    lehr_add_module(lehr_add_module(model, "body", container(context)), "fc", lehr_nn_linear(context, 1, 1, true));
    lehr_module *wide = lehr_add_module(model, "wide", container(context));
    for (char name[] = "a"; name[0] <= 'z'; name[0]++)
        lehr_add_module(wide, name, lehr_nn_relu(context));
    static const struct {
        bool is_module;
        const char *path, *message;
    } cases[] = {
        {true, "bdoy.fc", "get_module: Net has no module \"bdoy\"; use one of body, wide"},
        {false, "body.fc.wieght", "body.fc (Linear) has no parameter or buffer \"wieght\"; use one of weight, bias"},
        {true, "body.fc.weight", "body.fc (Linear) has no module \"weight\"; it has none"},
        {false, "body", "Net has no parameter or buffer \"body\""},
        {true, "body.", "body (Sequential) has no module \"\"; use one of fc"},
        {true, "wide.aa", "k, l and 14 more"},
        {true, NULL, "Net has no module \"\""},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        if (cases[c].is_module)
            assert_null(lehr_get_module(model, cases[c].path));
        else
            assert_null(lehr_get_tensor(model, cases[c].path));
        assert_pending(context, LEHR_ERROR_ARGUMENT, cases[c].message);
    }
    assert_non_null(lehr_add_module(model, "bdoy", container(context)));
}

static void wrong_members_are_refused(void **state) {
    lehr_context *context = *state;
    lehr_module *model = container(context);
    lehr_tensor *tensor = lehr_add_buffer(model, "taken", vector_of(context, 1));
    assert_null(lehr_add_module(model, "taken", container(context)));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "add_module", "\"taken\" already");
    assert_null(lehr_add_parameter(model, "a.b", tensor));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "add_parameter", "\"a.b\"", "no dot");
    assert_null(lehr_add_buffer(model, NULL, tensor));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "add_buffer", "not empty");
    assert_null(lehr_add_module(model, "child", NULL));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "\"child\"", "NULL");
    assert_null(lehr_add_parameter(model, "steps", lehr_tensor_create(context, LEHR_I64, LEHR_SCALAR)));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "\"steps\"", "i64", "lehr_add_buffer");

    lehr_context *other = open_context(LEHR_BACKEND_EAGER);
    assert_null(lehr_add_module(model, "stranger", container(other)));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "another context");
    assert_null(lehr_add_buffer(model, "stranger", vector_of(other, 1)));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "another context");
    close_context(other);
}

static void a_cycle_is_refused(void **state) {
    lehr_context *context = *state;
    lehr_module *first = container(context), *second = container(context), *shared = container(context);
    assert_null(lehr_add_module(first, "self", first));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "contain itself");
    lehr_add_module(first, "shared", shared);
    lehr_add_module(second, "shared", shared);
    lehr_module *leaf = lehr_add_module(shared, "leaf", container(context));
    assert_null(lehr_add_module(leaf, "back", second));
    assert_pending(context, LEHR_ERROR_ARGUMENT, "contain itself");
    assert_non_null(lehr_add_module(first, "second", second));
}

static void the_mode_reaches_all_below(void **state) {
    lehr_module *model = container(*state), *block = lehr_add_module(model, "block", container(*state));
    const lehr_module *leaf = lehr_add_module(block, "leaf", lehr_nn_relu(*state));
    assert_true(lehr_is_training(leaf));
    lehr_set_training(model, false);
    assert_false(lehr_is_training(leaf));
    lehr_set_training(block, true);
    assert_true(lehr_is_training(leaf));
    assert_false(lehr_is_training(model));
}

static lehr_value scale_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_mul(g, x, lehr_constant(g, *(const double *)lehr_module_config(self)));
}

static void a_module_keeps_copies_of_its_kind_and_config(void **state) {
    char kind[] = "Scale";
    double factor = 3;
    lehr_module *scale = lehr_module_create(*state, kind, scale_forward);
    lehr_module_set_config(scale, &factor, sizeof factor);
    memset(kind, 0, sizeof kind);
    memset(&factor, 0, sizeof factor);
    assert_string_equal(lehr_module_kind(scale), "Scale");
    lehr_module *layers[] = {scale, lehr_nn_relu(*state), scale};
    lehr_graph *g = lehr_begin(*state);
    const lehr_value x = lehr_input(g, vector_of(*state, -1, 2));
    const lehr_tensor *y = output_of(g, lehr_call(g, lehr_nn_sequential(*state, layers, 3), x));
    run_step(g);
    assert_holds(y, 0, 18);
}

static void an_error_names_the_module_that_is_recording(void **state) {
    lehr_context *context = *state;
    lehr_module *model = container(context), *body = lehr_add_module(model, "body", container(context));
    lehr_add_module(body, "fc", lehr_nn_linear(context, 3, 2, true));
    lehr_graph *g = lehr_begin(context);
    lehr_call(g, model, zeros_in(g, LEHR_F32, LEHR_INTS(5, 4)));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "linear", "body.fc", "test_modules.c:", "[5,4]", "[2,3]");

    g = lehr_begin(context);
    lehr_transpose(g, lehr_call(g, model, zeros_in(g, LEHR_F32, LEHR_INTS(5, 3))), 0, 7);
    assert_int_not_equal(lehr_run(g), LEHR_OK);
    assert_null(strstr(lehr_error_message(context), "body"));

    g = lehr_begin(context);
    lehr_call(g, lehr_module_create(context, "List", NULL), zeros_in(g, LEHR_F32, LEHR_SCALAR));
    assert_error(context, lehr_run(g), LEHR_ERROR_ARGUMENT, "List has no forward function");
}

typedef struct {
    lehr_module *root;
    char paths[128];
} surgery;

static bool wrap_convolutions(void *user, const char *path, lehr_module *module) {
    surgery *s = user;
    const size_t used = strlen(s->paths);
    (void)snprintf(s->paths + used, sizeof s->paths - used, "%s ", path);
    if (!lehr_conv2d_options_of(module))
        return true;
    lehr_module *wrapper = container(lehr_module_context(module));
    lehr_add_module(wrapper, "inner", module);
    return lehr_replace_module(s->root, path, wrapper) == wrapper;
}

static void surgery_reaches_each_place_once_and_renames_what_it_wraps(void **state) {
    lehr_context *context = *state;
    lehr_module *model = container(context), *shared = lehr_add_module(model, "first", container(context));
    lehr_module *conv = lehr_add_module(shared, "conv", lehr_nn_conv2d(context, 3, 3, 1, 1, false, NULL));
    lehr_add_module(shared, "relu", lehr_nn_relu(context));
    lehr_add_module(model, "again", shared);
    lehr_set_training(model, false);
    surgery s = {.root = model};
    assert_true(lehr_visit_modules(model, wrap_convolutions, &s));
    assert_string_equal(s.paths, "first.conv first.relu first again ");
    assert_ptr_equal(lehr_get_module(model, "again.conv.inner"), conv);
    assert_false(lehr_is_training(lehr_get_module(model, "first.conv")));
    lehr_graph *g = lehr_begin(context);
    lehr_call(g, model, zeros_in(g, LEHR_F32, LEHR_INTS(1, 2, 1, 1)));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "conv2d in first.conv.inner ");

    assert_ptr_equal(lehr_replace_module(model, "first.conv", conv), conv);
    g = lehr_begin(context);
    lehr_call(g, model, zeros_in(g, LEHR_F32, LEHR_INTS(1, 2, 1, 1)));
    assert_error(context, lehr_run(g), LEHR_ERROR_SHAPE, "conv2d in first.conv ");
}

static void a_wrong_replacement_leaves_the_tree_as_it_was(void **state) {
    lehr_module *model = container(*state), *relu = lehr_add_module(model, "relu", lehr_nn_relu(*state));
    assert_null(lehr_replace_module(model, "gelu", relu));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "replace_module", "no module \"gelu\"");
    assert_null(lehr_replace_module(model, "relu", NULL));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "replace_module", "NULL");
    assert_null(lehr_replace_module(model, "relu", model));
    assert_pending(*state, LEHR_ERROR_ARGUMENT, "replace_module", "contain itself");
    assert_ptr_equal(lehr_get_module(model, "relu"), relu);
}

static void built_in_layers_show_their_options(void **state) {
    const lehr_module *conv = lehr_nn_conv2d(*state, 1, 1, 3, 3, true, &(lehr_conv2d_options){.stride = {2, 0}});
    const lehr_module *pool = lehr_nn_max_pool2d(*state, &(lehr_pool2d_options){.kernel = {2, 3}});
    assert_memory_equal(lehr_conv2d_options_of(conv)->stride, ((int64_t[]){2, 1}), 2 * sizeof(int64_t));
    assert_memory_equal(lehr_max_pool2d_options_of(pool)->stride, ((int64_t[]){2, 3}), 2 * sizeof(int64_t));
    assert_null(lehr_max_pool2d_options_of(conv));
    assert_null(lehr_conv2d_options_of(lehr_module_create(*state, "Conv2d", NULL)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(state_has_the_names_and_order_of_a_state_dict),
        context_test(a_missing_name_is_answered_with_those_that_exist),
        context_test(wrong_members_are_refused),
        context_test(a_cycle_is_refused),
        context_test(the_mode_reaches_all_below),
        context_test(a_module_keeps_copies_of_its_kind_and_config),
        context_test(an_error_names_the_module_that_is_recording),
        context_test(surgery_reaches_each_place_once_and_renames_what_it_wraps),
        context_test(a_wrong_replacement_leaves_the_tree_as_it_was),
        context_test(built_in_layers_show_their_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
