#include <string.h>

#include "data/formats/archive.h"
#include "data/release_0_1.h"
#include "support/datasets.h"

#define HEADER(descr, shape) "'descr': '" descr "', 'fortran_order': False, 'shape': " shape

static void write_npy(const workspace *w, const char *name, const char *header, lehr_span elements) {
    const lehr_span bytes = npy_bytes(w->files, header, elements.bytes, elements.size);
    scratch_write(w->files, name, bytes.bytes, bytes.size);
}

static lehr_dataset *dataset_of(const workspace *w, const char *name, const lehr_array_options *options) {
    return lehr_array_dataset(w->context, scratch_path(w->files, name), options);
}

static void each_type_and_order_gives_the_same_numbers(void **state) {
    const struct {
        const char *header;
        lehr_span elements;
    } cases[] = {
        {HEADER("|i1", "(2, 2)"), LITERAL("\x01\xfe\x03\x00")},
        {HEADER(">i2", "(2L, 2L)"), LITERAL("\0\x01\xff\xfe\0\x03\0\0")},
        {HEADER("<f2", "(2,2)"), LITERAL("\0\x3c\0\xc0\0\x42\0\0")},
        {HEADER(">f4", "(2, 2)"), LITERAL("\x3f\x80\0\0\xc0\0\0\0\x40\x40\0\0\0\0\0\0")},
        {HEADER("<f8", "(2, 2)"), {(const char *)(double[]){1, -2, 3, 0}, 32}},
        {"\"shape\": (2, 2), \"fortran_order\": True, \"descr\": \"<f4\"", {(const char *)(float[]){1, 3, -2, 0}, 16}},
    };
    const workspace *w = *state;
    write_npy(w, "y.npy", HEADER(">u2", "(2, 1)"), LITERAL("\0\x04\0\x01"));
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_npy(w, "x.npy", cases[c].header, cases[c].elements);
        write_archive(w->files, "stored.npz", NAMES("y.npy", "x.npy"));
        write_archive(w->files, "deflated.zip", NAMES("x.npy", "y.npy"));
        for (const char *const *name = NAMES(".", "stored.npz", "deflated.zip"); *name; name++) {
            const lehr_dataset *data = dataset_of(w, *name, NULL);
            const lehr_batch batch = try_samples(w, data, LEHR_INTS(1, 0), (lehr_batch){0});
            assert_holds(batch.inputs, 3, 0, 1, -2);
            assert_holds(batch.targets, 1, 4);
            assert_shape(batch.targets, 2);
            assert_true(data->classes == 5 && data->input_dtype == LEHR_F32 && data->target_dtype == LEHR_I64);
        }
    }
}

static void safetensors_hold_arrays_too(void **state) {
    const workspace *w = *state;
    const lehr_span header = LITERAL("{\"in\":{\"dtype\":\"BF16\",\"shape\":[2],\"data_offsets\":[0,4]},"
                                     "\"out\":{\"dtype\":\"I8\",\"shape\":[2],\"data_offsets\":[4,6]}}");
    const lehr_span start = joined_spans(w->files, (lehr_span){(char *)&(uint64_t){header.size}, 8}, header);
    const lehr_span file = joined_spans(w->files, start, LITERAL("\x80\x3f\x20\xc0\x05\xff"));
    scratch_write(w->files, "a", file.bytes, file.size);
    const lehr_batch batch = all_samples(w, dataset_of(w, "a", &(lehr_array_options){"in", "out", false, true}));
    assert_holds(batch.inputs, 1, -2.5);
    assert_holds(batch.targets, 5, -1);
    assert_shape(batch.targets, 2, 1);
    assert_null(dataset_of(w, "a", NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "has no array x", "[in, out]");
}

static void bytes_are_images_and_integers_may_be_tokens(void **state) {
    const workspace *w = *state;
    const lehr_span six = LITERAL("\0\x33\x66\x99\xcc\xff");
    write_npy(w, "y.npy", HEADER("<f4", "(1, 2)"), (lehr_span){(const char *)(float[]){0.25F, 0.75F}, 8});
    write_npy(w, "x.npy", HEADER("|u1", "(1, 2, 1, 3)"), six);
    const lehr_dataset *data = dataset_of(w, ".", NULL);
    lehr_batch batch = all_samples(w, data);
    assert_shape(batch.inputs, 1, 3, 2, 1);
    assert_holds(prepared_inputs(w, data, batch), 0, 0.6, 0.2, 0.8, 0.4, 1);
    assert_holds(batch.targets, 0.25, 0.75);
    write_npy(w, "x.npy", HEADER("|u1", "(1, 2, 3)"), six);
    assert_shape(all_samples(w, dataset_of(w, ".", NULL)).inputs, 1, 1, 2, 3);

    write_npy(w, "ids.npy", HEADER("|i1", "(1, 2)"), LITERAL("\x07\x9c"));
    write_npy(w, "x.npy", HEADER("|u1", "(1, 2)"), LITERAL("\x03\x07"));
    data = dataset_of(w, ".", &(lehr_array_options){"x", "ids.npy", true, false});
    batch = all_samples(w, data);
    assert_holds(batch.targets, 7, LEHR_IGNORED_CLASS);
    assert_true(data->classes == 8 && data->input_dtype == LEHR_I64 && data->target_dtype == LEHR_I64);
}

static void targets_that_equal_their_tokens_are_shifted(void **state) {
    const workspace *w = *state;
    const lehr_array_options tokens = {.token_inputs = true};
    write_npy(w, "x.npy", HEADER("|u1", "(2, 3)"), LITERAL("\1\2\3\4\5\0"));
    write_npy(w, "y.npy", HEADER("|i1", "(2, 3)"), LITERAL("\x9c\2\3\4\5\x9c"));
    const lehr_batch batch = all_samples(w, dataset_of(w, ".", &tokens));
    assert_holds(batch.inputs, 1, 2, 4, 5);
    assert_holds(batch.targets, 2, 3, 5, LEHR_IGNORED_CLASS);
    assert_shape(all_samples(w, lehr_array_dataset_0_1(w->context, w->files->path, &tokens)).targets, 2, 3);

    write_npy(w, "x.npy", HEADER("|u1", "(1, 3)"), LITERAL("\1\1\2"));
    write_npy(w, "y.npy", HEADER("|i1", "(1, 3)"), LITERAL("\1\x9c\x9c"));
    assert_shape(all_samples(w, dataset_of(w, ".", &tokens)).targets, 1, 3);
}

static void wide_numbers_are_scaled_before_they_are_rounded(void **state) {
    const struct {
        const char *header;
        const void *elements;
        size_t size;
    } cases[] = {{HEADER("<f8", "(2,)"), (double[]){1700000001, 1700000006}, 16},
                 {HEADER("<i8", "(2,)"), (int64_t[]){1700000001, 1700000006}, 16},
                 {HEADER("<u4", "(2,)"), (uint32_t[]){1700000001, 1700000006}, 8}};
    const workspace *w = *state;
    const lehr_image_options options = {.normalization = {1, (double[]){1700000002}, (double[]){2}}};
    write_npy(w, "y.npy", HEADER("|u1", "(2,)"), LITERAL("\0\1"));
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_npy(w, "x.npy", cases[c].header, (lehr_span){cases[c].elements, cases[c].size});
        const lehr_dataset *data = lehr_transform_images(w->context, dataset_of(w, ".", NULL), &options);
        assert_holds(prepared_inputs(w, data, all_samples(w, data)), -0.5, 2);
    }
}

static void a_wrong_array_is_named(void **state) {
    static const struct {
        const char *header;
        lehr_status status;
        const char *message;
    } cases[] = {
        {HEADER("|O", "(2,)"), LEHR_ERROR_FILE, "holds |O, not plain numbers"},
        {"'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (2,)", LEHR_ERROR_FILE, "holds records"},
        {HEADER("<f4", "(2,)"), LEHR_ERROR_FILE, "is cut off: it has 4 bytes of data, where [2] takes 8"},
        {"'descr': '<f4'", LEHR_ERROR_FILE, "valid .npy header"},
        {HEADER("<f4", "(1,)"), LEHR_ERROR_SHAPE, "a row of numbers for each sample"},
        {HEADER("<f2", "(2,)"), LEHR_ERROR_FILE, "has the label 0.5 in row 1"},
    };
    const workspace *w = *state;
    write_npy(w, "x.npy", HEADER("|b1", "(2,)"), LITERAL("\0\1"));
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        write_npy(w, "y.npy", cases[c].header, LITERAL("\0\0\0\x38"));
        assert_null(dataset_of(w, ".", NULL));
        assert_pending(w->context, cases[c].status, "y.npy", cases[c].message);
    }
    assert_null(dataset_of(w, "x.npy", NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "is one array; name its folder");

    const lehr_span npz = read_span(w->files, write_archive(w->files, "a.npz", NAMES("y.npy")));
    ((char *)memmem(npz.bytes, npz.size, "\n\0\0\0\x38", 5))[1] = 1;
    scratch_write(w->files, "a.npz", npz.bytes, npz.size);
    assert_null(dataset_of(w, "a.npz", &(lehr_array_options){"y", "y", false, true}));
    assert_pending(w->context, LEHR_ERROR_FILE, "cannot unpack", "CRC");
}

/* Data that is larger than memory. */

static void a_store_moves_to_a_nameless_file_as_it_grows(void **state) {
    const workspace *w = *state;
    scratch_setenv(w->files, "TMPDIR", w->files->path);
    lehr_store *store = lehr_store_create(w->context, "numbers");
    store->memory_limit = 1000;
    for (int32_t i = 0; i < 5000; i++)
        assert_true(lehr_store_append(store, &i, sizeof i));
    assert_true(lehr_store_finish(store) && !store->memory.bytes && store->span.size == 5000 * sizeof(int32_t));
    for (int32_t i = 0; i < 5000; i++)
        assert_int_equal(((const int32_t *)store->span.bytes)[i], i);
    assert_int_equal(scratch_find(w->files, "*", NULL), 0);

    lehr_store_clear(store);
    scratch_setenv(w->files, "TMPDIR", scratch_path(w->files, "none"));
    assert_false(lehr_store_append(store, (char[1001]){0}, 1001));
    assert_pending(w->context, LEHR_ERROR_FILE, "cannot unpack numbers into", "set TMPDIR");
}

static void a_stored_member_is_not_copied_and_none_passes_the_limit(void **state) {
    enum { BYTES = 200000 };
    const workspace *w = *state;
    scratch_write(w->files, "zeros", LEHR_NEW(&w->files->arena, char, BYTES), BYTES);
    static const char *const names[] = {"a.npz", "a.tar", "a.zip", "a.tar.gz"};
    for (int i = 0; i < 2 * LEHR_LENGTH(names); i++) {
        const char *path = write_archive(w->files, names[i / 2], NAMES("zeros"));
        lehr_archive archive;
        lehr_span bytes = {0};
        const bool is_open = lehr_archive_open(&archive, w->context, path, i % 2 ? BYTES - 1 : 2 * BYTES);
        const lehr_store *store = is_open && lehr_archive_next(&archive) ? lehr_archive_read(&archive, &bytes) : NULL;
        lehr_archive_close(&archive);
        if (i % 2)
            assert_pending(w->context, LEHR_ERROR_FILE, "more than the limit of 199999 bytes");
        else
            assert_true(store && bytes.size == BYTES && (store->mapping != NULL) == (i / 2 < 2));
    }
}

static void a_random_subset_and_the_rest_share_no_sample(void **state) {
    const workspace *w = *state;
    lehr_tensor *counts = lehr_tensor_create(w->context, LEHR_I64, LEHR_INTS(100));
    for (int i = 0; i < 100; i++)
        lehr_tensor_set(counts, i, i);
    const lehr_dataset *whole = lehr_tensor_dataset(w->context, "counts", counts, counts);
    const lehr_tensor *kept = all_samples(w, lehr_random_subset(w->context, whole, 0, 80)).inputs;
    lehr_manual_seed(w->context, 9);
    const lehr_tensor *held = all_samples(w, lehr_random_subset(w->context, whole, 80, 20)).inputs;
    int times[100] = {0};
    for (int i = 0; i < 100; i++)
        assert_int_equal(++times[(int)lehr_tensor_get(i < 80 ? kept : held, i % 80)], 1);
    assert_true(lehr_tensor_get(held, 3) < 50 && lehr_tensor_get(held, 16) >= 50);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_type_and_order_gives_the_same_numbers),
        workspace_test(safetensors_hold_arrays_too),
        workspace_test(bytes_are_images_and_integers_may_be_tokens),
        workspace_test(targets_that_equal_their_tokens_are_shifted),
        workspace_test(wide_numbers_are_scaled_before_they_are_rounded),
        workspace_test(a_wrong_array_is_named),
        workspace_test(a_store_moves_to_a_nameless_file_as_it_grows),
        workspace_test(a_stored_member_is_not_copied_and_none_passes_the_limit),
        workspace_test(a_random_subset_and_the_rest_share_no_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
