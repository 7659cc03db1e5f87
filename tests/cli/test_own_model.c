/* "model: FILE.c" */
#include <string.h>

#include "support/command.h"
#include "support/digits.h"

#define train(s, ...) run_lehr(s, "train", "recipe.yaml", "backend=eager", __VA_ARGS__)
#define HEAD                                                                                                           \
    "#include <lehr/lehr.h>\nlehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {\n"

static const char example[] = "model=" LEHR_SOURCE_DIR "/examples/models/perceptron.c";

static scratch *with_recipe(void **state) {
    write_digits_recipe(*state);
    scratch_setenv(*state, "TMPDIR", scratch_path(*state, "digits"));
    return *state;
}

static void the_example_trains_with_its_own_keys(void **state) {
    scratch *s = with_recipe(state);
    const scratch_result result = expect_success(train(s, example, "model.input_size=144", "model.hidden_size=7"));
    assert_null(strstr(result.err, "warning"));
    assert_contains(scratch_read(s, "run/model.safetensors", NULL) + sizeof(uint64_t),
                    "\"head.weight\":{\"dtype\":\"F32\",\"shape\":[10,7]");
    assert_contains(scratch_read(s, "run/resolved.yaml", NULL), "\n  dropout: 0.1\n");
    assert_int_equal(scratch_find(s, "digits/lehr-*", NULL), 0);
    expect_one_line(train(s, example, "model.hiden_size=7"), 2, "did you mean model.hidden_size?");
    expect_one_line(train(s, example, "model.hidden_size=big"), 2, "model.hidden_size is \"big\"");
    const scratch_result misfit = train(s, example);
    expect_one_line(misfit, 1, "does not fit the model");
    assert_contains(misfit.err, "in hidden (perceptron.c:9)");
}

static void it_may_include_its_neighbours_and_start_from_weights(void **state) {
    scratch *s = with_recipe(state);
    scratch_write_text(s, "my \"models\"/sizes.h", "#define PIXELS 144\n");
    scratch_write_text(
        s, "my \"models\"/net.c",
        "\ufeff#include <math.h>\r\n#include \"sizes.h\"\r\n" HEAD
        "const int64_t classes = lround(sqrt(recipe->number(recipe, \"square\", 4)));\n"
        "lehr_module *layers[] = {lehr_nn_flatten(context), lehr_nn_linear(context, PIXELS, classes, true)};\n"
        "return lehr_nn_sequential(context, layers, 2); }\n");
    expect_success(train(s, "model=my \"models\"/net.c", "out=first"));
    expect_success(train(s, "model=my \"models\"/net.c", "model.pretrained=first", "model.freeze=1",
                         "model.unfreeze=*.bias", "optimizer.lr=0", "seed=1"));
    assert_true(same_files(s, "first/model.safetensors", "run/model.safetensors"));
}

static void its_path_is_neither_an_option_nor_c(void **state) {
    static const char *const folders[] = {"-o", "@options", "a\"\n#error \\ $(b);'"};
    scratch *s = with_recipe(state);
    scratch_write_text(s, "options/net.c", "-DHEAD");
    scratch_setenv(s, "LEHR_CC", "clang");
    for (int i = 0; i < LEHR_LENGTH(folders); i++) {
        const char *path = lehr_format(&s->arena, "%s/net.c", folders[i]);
        scratch_write_text(s, path, HEAD "lehr_fail(context, LEHR_ERROR_ARGUMENT, \"it ran\"); return NULL; }");
        expect_one_line(train(s, lehr_format(&s->arena, "model=%s", path)), 2, "error: it ran");
    }
    scratch_write_text(s, "@net.c", "");
    expect_one_line(train(s, "model=./@net.c"), 2, "for a file of options");
}

static void a_faulty_file_is_named(void **state) {
    static const struct {
        const char *source, *shown, *last_line;
    } cases[] = {
        {HEAD "return lehr_nn_linaer(context, 1, 1, true); }", "model.c:3:", "model.c does not compile"},
        {"int x;", "", "model.c does not define the model"},
        {HEAD "lehr_module *elsewhere(void); return elsewhere(); }", "", "undefined symbol: elsewhere"},
        {HEAD "return NULL; }", "", "lehr_make_model gave NULL"},
        {HEAD "lehr_fail(context, LEHR_ERROR_ARGUMENT, \"not today\"); return NULL; }", "", "error: not today"},
    };
    scratch *s = with_recipe(state);
    expect_one_line(train(s, "model=model.c"), 2, "cannot read the model model.c");
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        scratch_write_text(s, "model.c", cases[c].source);
        const scratch_result result = train(s, "model=model.c");
        assert_int_equal(result.status, 2);
        assert_contains(result.err, cases[c].shown);
        assert_contains(strstr(result.err, "lehr: error: "), cases[c].last_line);
    }
    scratch_write_text(s, "model.c", HEAD "recipe->classes = 1; return lehr_nn_linear(context, 1, 1, true); }");
    expect_one_line(train(s, "model=model.c"), 1, "the model has the classes 0 to 0; give it more");
    scratch_setenv(s, "LEHR_CC", "no-such-compiler");
    expect_one_line(train(s, "model=model.c"), 1,
                    "cannot compile model.c: the C compiler \"no-such-compiler\" was not found");
    assert_false(scratch_exists(s, "run"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_example_trains_with_its_own_keys),
        scratch_test(it_may_include_its_neighbours_and_start_from_weights),
        scratch_test(its_path_is_neither_an_option_nor_c),
        scratch_test(a_faulty_file_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
