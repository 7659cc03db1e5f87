#include <math.h>
#include <string.h>

#include <lehr/lehr.h>

#include "support/workspace.h"

/* `header` has ' in place of ". The data is the floats 1, 2, 3 and so on. */
static const char *write_file(const workspace *w, const char *header, size_t data_bytes) {
    static const float data[] = {1, 2, 3, 4, 5, 6};
    const uint64_t length = strlen(header);
    char *bytes = LEHR_NEW(&w->files->arena, char, sizeof length + length + data_bytes);
    memcpy(bytes, &length, sizeof length);
    for (size_t i = 0; i < length; i++)
        bytes[sizeof length + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    memcpy(bytes + sizeof length + length, data, data_bytes);
    return scratch_write(w->files, "x.safetensors", bytes, sizeof length + length + data_bytes);
}

#define ENTRY(name, dtype, shape, offsets)                                                                             \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define WEIGHT(prefix) ENTRY(prefix "weight", "F32", "1,2", "0,8")
#define BIAS(prefix) ENTRY(prefix "bias", "F32", "1", "8,12")

static void invalid_files_are_refused(void **state) {
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *message;
    } cases[] = {
        {"", 0, "does not start with {"},
        {" {}", 0, "does not start with {"},
        {"{", 0, "has a fault"},
        {"{}x", 0, "has a fault"},
        {"{'\xff':1}", 0, "has a fault"},
        {"{" WEIGHT("") "," WEIGHT("") "}", 8, "duplicate"},
        {"{'__metadata__':{'a':1}}", 0, "strings to strings"},
        {"{'a':[]}", 0, "a lacks a proper"},
        {"{" ENTRY("a", "F32", "-1", "0,4") "}", 4, "a lacks a proper"},
        {"{" ENTRY("a", "F32", "1.0", "0,4") "}", 4, "a lacks a proper"},
        {"{" ENTRY("a", "F32", "1", "0,4,8") "}", 4, "a lacks a proper"},
        {"{" ENTRY("a", "F33", "1", "0,4") "}", 4, "unknown dtype F33"},
        {"{" ENTRY("a", "F32", "2", "0,4") "}", 4, "a is F32[2], which does not fill"},
        {"{" ENTRY("a", "F32", "1", "4,0") "}", 4, "does not fill"},
        {"{" ENTRY("a", "F32", "1", "-4,0") "}", 0, "does not fill"},
        {"{" ENTRY("a", "F4", "3", "0,1") "}", 1, "does not fill"},
        {"{" ENTRY("a", "F32", "4294967296,4294967296", "0,0") "}", 0, "does not fill"},
        {"{" ENTRY("a", "F32", "1", "4,8") "}", 8, "a starts at byte 4 of the data, not at 0"},
        {"{" WEIGHT("") "," ENTRY("b", "F32", "2", "4,12") "}", 12, "b starts at byte 4 of the data, not at 8"},
        {"{" WEIGHT("") "}", 7, "is cut off"},
        {"{" WEIGHT("") "}", 9, "is too long"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(lehr_read_safetensors(w->context, write_file(w, cases[c].header, cases[c].data_bytes)));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c].message);
    }
}

static void a_wrong_header_length_is_refused(void **state) {
    static const struct {
        uint64_t length;
        size_t size;
        const char *message;
    } cases[] = {{2, 7, "cut off before byte 8"},
                 {2, 8, "cut off within its header"},
                 {0x206E6F6973726576, 8, "only a pointer of Git LFS"},
                 {0x0808000004034B50, 8, "as torch.save writes one"}};
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        lehr_read_safetensors(w->context, scratch_write(w->files, "x", &cases[c].length, cases[c].size));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c].message);
    }
}

static void scalars_empty_tensors_and_any_order_are_read(void **state) {
    const workspace *w = *state;
    const char *header = "{" ENTRY("z", "F32", "", "8,12") "," ENTRY("none", "I64", "0,3", "8,8") "," WEIGHT(
        "") "," ENTRY("flags", "BOOL", "4", "12,16") ",'__metadata__':{'a':'b'}}   ";
    const lehr_tensor_file *file = lehr_read_safetensors(w->context, write_file(w, header, 16));
    expect_ok(w, lehr_take_status(w->context));
    assert_int_equal(lehr_tensor_shape(lehr_find_tensor(file, "z")).count, 0);
    assert_true(lehr_tensor_get(lehr_find_tensor(file, "z"), 0) == 3);
    assert_true(lehr_tensor_get(lehr_find_tensor(file, "weight"), 1) == 2);
    assert_int_equal(lehr_tensor_shape(lehr_find_tensor(file, "none")).at[1], 3);
    assert_memory_equal(lehr_tensor_data(lehr_find_tensor(file, "flags")), "\0\0\1\1", 4);
    assert_null(lehr_find_tensor(file, "other"));

    lehr_read_safetensors(w->context, write_file(w, "{" ENTRY("short", "I16", "2", "0,4") "}", 4));
    assert_pending(w->context, LEHR_ERROR_SHAPE, "short is I16");
}

static double half_value(int bits, int fraction_bits) {
    const int top = (1 << (15 - fraction_bits)) - 1, exponent = bits >> fraction_bits & top;
    const double fraction = ldexp(bits & ((1 << fraction_bits) - 1), -fraction_bits);
    const double size = exponent == top ? (fraction > 0 ? NAN : INFINITY)
                        : exponent == 0 ? ldexp(fraction, 1 - top / 2)
                                        : ldexp(1 + fraction, exponent - top / 2);
    return bits >> 15 ? -size : size;
}

static void every_half_float_is_widened_exactly(void **state) {
    enum { COUNT = 1 << 16 };
    const workspace *w = *state;
    for (int brain = 0; brain < 2; brain++) {
        const char *header =
            lehr_format(&w->files->arena, "{\"x\":{\"dtype\":\"%s\",\"shape\":[%d],\"data_offsets\":[0,%d]}}",
                        brain ? "BF16" : "F16", COUNT, 2 * COUNT);
        const uint64_t length = strlen(header), size = sizeof length + length + COUNT * sizeof(uint16_t);
        char *bytes = LEHR_NEW(&w->files->arena, char, size);
        memcpy(bytes, &length, sizeof length);
        memcpy(bytes + sizeof length, header, length + 1);
        for (size_t i = 0; i < COUNT; i++)
            memcpy(bytes + sizeof length + length + 2 * i, &(uint16_t){(uint16_t)i}, 2);
        const lehr_tensor *x =
            lehr_find_tensor(lehr_read_safetensors(w->context, scratch_write(w->files, "x", bytes, size)), "x");
        for (int i = 0; i < COUNT; i++)
            if (!is_close(lehr_tensor_get(x, i), half_value(i, brain ? 7 : 10), 0))
                fail_msg("%s: %#x gave %g", header, (unsigned)i, lehr_tensor_get(x, i));
    }
}

static void wrapper_prefixes_load(void **state) {
    static const char *const headers[] = {
        "{" WEIGHT("") "," BIAS("") "}",
        "{" WEIGHT("module.") "," BIAS("module.") "}",
        "{" WEIGHT("_orig_mod.module.") "," BIAS("module._orig_mod.") "}",
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(headers); c++) {
        lehr_module *linear = lehr_nn_linear(w->context, 2, 1, true);
        expect_ok(w, lehr_load_state(w->context, linear, write_file(w, headers[c], 12)));
        assert_true(lehr_tensor_get(lehr_get_tensor(linear, "weight"), 1) == 2);
        assert_true(lehr_tensor_get(lehr_get_tensor(linear, "bias"), 0) == 3);
    }
    lehr_module *outer = lehr_nn_sequential(w->context, NULL, 0);
    lehr_add_module(outer, "module", lehr_nn_linear(w->context, 2, 1, true));
    expect_ok(w, lehr_load_state(w->context, outer, write_file(w, headers[1], 12)));
    assert_true(lehr_tensor_get(lehr_get_tensor(outer, "module.bias"), 0) == 3);
}

static void a_tied_tensor_needs_one_of_its_names(void **state) {
    const workspace *w = *state;
    lehr_module *linear = lehr_nn_linear(w->context, 2, 1, true);
    lehr_add_parameter(linear, "twin", lehr_get_tensor(linear, "weight"));
    const char *header = "{" ENTRY("twin", "F32", "1,2", "0,8") "," BIAS("") "}";
    expect_ok(w, lehr_load_state(w->context, linear, write_file(w, header, 12)));
    assert_holds(lehr_get_tensor(linear, "weight"), 1, 2);
    header = "{" WEIGHT("") "," BIAS("") "," ENTRY("twin", "F32", "1,2", "12,20") "}";
    assert_error(w->context, lehr_load_state(w->context, linear, write_file(w, header, 20)), LEHR_ERROR_SHAPE,
                 "weight and twin differ");
}

static void a_mismatch_changes_nothing(void **state) {
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *message;
    } cases[] = {
        {"{" WEIGHT("") "}", 8, "lacks the model's bias"},
        {"{" WEIGHT("") "," BIAS("fc.") "}", 12, "has fc.bias, which the model lacks"},
        {"{" WEIGHT("") "," ENTRY("bias", "F32", "", "8,12") "}", 12, "bias is F32[], but the model's is F32[1]"},
        {"{" WEIGHT("") "," ENTRY("bias", "I32", "1", "8,12") "}", 12, "bias is I32[1], but the model's is F32[1]"},
        {"{" WEIGHT("") "," BIAS("") "," ENTRY("module.bias", "F32", "1", "12,16") "}", 16,
         "both bias and module.bias"},
    };
    const workspace *w = *state;
    lehr_module *linear = lehr_nn_linear(w->context, 2, 1, true);
    lehr_tensor_fill(lehr_get_tensor(linear, "weight"), 7);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *path = write_file(w, cases[c].header, cases[c].data_bytes);
        assert_error(w->context, lehr_load_state(w->context, linear, path), LEHR_ERROR_SHAPE, cases[c].message);
        assert_true(lehr_tensor_get(lehr_get_tensor(linear, "weight"), 0) == 7);
    }
}

static void a_saved_state_loads_and_is_aligned(void **state) {
    const workspace *w = *state;
    lehr_module *saved = lehr_mnist_model(w->context, 3), *loaded = lehr_mnist_model(w->context, 3);
    lehr_tensor_fill(lehr_get_tensor(saved, "bn.num_batches_tracked"), 41);
    const char *path = scratch_path(w->files, "a"), *again = scratch_path(w->files, "b");
    expect_ok(w, lehr_save_state(w->context, saved, path));
    expect_ok(w, lehr_load_state(w->context, loaded, path));
    expect_ok(w, lehr_save_state(w->context, loaded, again));

    size_t size, size_again;
    const char *bytes = scratch_read(w->files, path, &size), *bytes_again = scratch_read(w->files, again, &size_again);
    assert_int_equal(size, size_again);
    assert_memory_equal(bytes, bytes_again, size);
    assert_int_equal(bytes[0] % 8, 0);
    assert_contains(bytes + 8, "\"bn.num_batches_tracked\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[0,8]}");
    assert_true(lehr_tensor_get(lehr_get_tensor(loaded, "bn.num_batches_tracked"), 0) == 41);
    assert_int_equal(scratch_find(w->files, "*", NULL), 2);

    assert_error(w->context, lehr_save_state(w->context, saved, scratch_path(w->files, "no/folder")), LEHR_ERROR_FILE,
                 "no/folder");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(invalid_files_are_refused),
        workspace_test(a_wrong_header_length_is_refused),
        workspace_test(scalars_empty_tensors_and_any_order_are_read),
        workspace_test(every_half_float_is_widened_exactly),
        workspace_test(wrapper_prefixes_load),
        workspace_test(a_tied_tensor_needs_one_of_its_names),
        workspace_test(a_mismatch_changes_nothing),
        workspace_test(a_saved_state_loads_and_is_aligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
