#include <stdio.h>
#include <string.h>

#include <lehr/lehr.h>

#include "support/digits.h"
#include "support/workspace.h"

#define BYTES(text) text, sizeof(text) - 1

static const digits few = {.count = 5, .side = 6, .classes = 3};

static void every_element_type_is_read(void **state) {
    static const struct {
        const char *bytes;
        size_t size;
        lehr_dtype dtype;
        double values[2];
    } cases[] = {
        {BYTES("\0\0\x08\1\0\0\0\2\x01\xff"), LEHR_U8, {1, 255}},
        {BYTES("\0\0\x09\1\0\0\0\2\x7f\x80"), LEHR_I32, {127, -128}},
        {BYTES("\0\0\x0b\1\0\0\0\2\x01\x02\xff\xfe"), LEHR_I32, {258, -2}},
        {BYTES("\0\0\x0c\1\0\0\0\2\0\1\0\0\xff\xff\xff\xfd"), LEHR_I32, {65536, -3}},
        {BYTES("\0\0\x0d\1\0\0\0\2\x3f\xc0\0\0\xc0\0\0\0"), LEHR_F32, {1.5, -2}},
        {BYTES("\0\0\x0e\1\0\0\0\2\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"), LEHR_F64, {1.5, -2}},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_tensor *t = lehr_read_idx(w->context, scratch_write(w->files, "x", cases[c].bytes, cases[c].size));
        expect_ok(w, lehr_take_status(w->context));
        assert_int_equal(lehr_tensor_dtype(t), cases[c].dtype);
        assert_int_equal(lehr_tensor_count(t), 2);
        assert_true(lehr_tensor_get(t, 0) == cases[c].values[0] && lehr_tensor_get(t, 1) == cases[c].values[1]);
    }
}

static void a_file_of_many_chunks_is_read_plain_and_gzipped(void **state) {
    enum { ROWS = 700, COLUMNS = 301, COUNT = ROWS * COLUMNS };
    const workspace *w = *state;
    uint8_t *bytes = LEHR_NEW(&w->files->arena, uint8_t, COUNT);
    for (int i = 0; i < COUNT; i++)
        bytes[i] = (uint8_t)(i % 251);
    for (int gzipped = 0; gzipped < 2; gzipped++) {
        const char *path = write_idx(w->files, gzipped ? "x.gz" : "x", LEHR_INTS(ROWS, COLUMNS), bytes);
        const lehr_tensor *t = lehr_read_idx(w->context, path);
        expect_ok(w, lehr_take_status(w->context));
        assert_int_equal(lehr_tensor_shape(t).count, 2);
        assert_int_equal(lehr_tensor_shape(t).at[1], COLUMNS);
        assert_memory_equal(lehr_tensor_data(t), bytes, COUNT);
    }
}

static void expect_refused(const workspace *w, const void *bytes, size_t size, const char *part) {
    const char *path = scratch_write(w->files, "damaged", bytes, size);
    assert_null(lehr_read_idx(w->context, path));
    assert_pending(w->context, LEHR_ERROR_FILE, part);
    assert_contains(lehr_error_message(w->context), path);
}

static void a_cut_at_any_byte_is_found(void **state) {
    const workspace *w = *state;
    const uint8_t elements[12] = {1, 2, 3};
    for (int gzipped = 0; gzipped < 2; gzipped++) {
        size_t size;
        const char *bytes =
            scratch_read(w->files, write_idx(w->files, gzipped ? "x.gz" : "x", LEHR_INTS(3, 4), elements), &size);
        for (size_t cut = 0; cut < size; cut++)
            expect_refused(w, bytes, cut, "is cut off");
    }
}

/* A large read goes past zlib's buffer, and so takes another way to the trailer. */
static void the_checksum_of_a_large_file_is_checked(void **state) {
    enum { COUNT = 3 << 16, TRAILER = 8 };
    const workspace *w = *state;
    size_t size;
    const char *path = write_idx(w->files, "x.gz", LEHR_INTS(COUNT), LEHR_NEW(&w->files->arena, uint8_t, COUNT));
    char *bytes = scratch_read(w->files, path, &size);
    for (size_t cut = 1; cut <= TRAILER; cut++)
        expect_refused(w, bytes, size - cut, "is cut off");
    bytes[size - TRAILER] ^= 1;
    expect_refused(w, bytes, size, "is corrupt: gzip reports \"incorrect data check\"");
}

static void damaged_headers_are_refused(void **state) {
    const workspace *w = *state;
    expect_refused(w, BYTES("<!DOCTYPE html>"), "not an IDX file: it starts with 3c 21 44 4f");
    expect_refused(w, BYTES("\0\0\x08\xff"), "not an IDX file");
    expect_refused(w, BYTES("\0\0\x08\1\0\0\0\1xy"), "goes on after the elements of [1]");
    expect_refused(w, BYTES("\0\0\x08\2\0\x04\0\0\0\x01\0\0\1\2\3"), "holds 3 of the");
    expect_refused(w, BYTES("\0\0\x08\3\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"), "overflow");
    expect_refused(w, BYTES("\0\0\x08\2\0\x04\0\0\0\x01\0\x01"), "the limit is 16 GiB");
    lehr_read_idx(w->context, w->files->path);
    assert_pending(w->context, LEHR_ERROR_FILE, "Is a directory");
}

static void a_dataset_gives_scaled_images_and_classes(void **state) {
    const workspace *w = *state;
    const char *images = write_idx(w->files, "images", LEHR_INTS(3, 1, 2), (uint8_t[]){0, 51, 1, 2, 102, 255});
    const char *labels = write_idx(w->files, "labels", LEHR_INTS(3), (uint8_t[]){4, 9, 2});
    const lehr_dataset *data = lehr_idx_dataset(w->context, images, labels);
    expect_ok(w, lehr_take_status(w->context));
    assert_int_equal(data->count, 3);
    assert_int_equal(data->classes, 10);

    const lehr_batch batch = {.inputs = lehr_tensor_create(w->context, data->input_dtype, LEHR_INTS(0)),
                              .targets = lehr_tensor_create(w->context, data->target_dtype, LEHR_INTS(0))};
    expect_ok(w, data->load(data->user, (int64_t[]){2, 0}, 2, batch));
    assert_memory_equal(lehr_tensor_shape(batch.inputs).at, ((int64_t[]){2, 1, 1, 2}), 4 * sizeof(int64_t));
    assert_memory_equal(lehr_tensor_data(batch.targets), ((int64_t[]){2, 4}), 2 * sizeof(int64_t));

    lehr_tensor *seen = lehr_tensor_create(w->context, LEHR_F32, LEHR_SCALAR);
    lehr_graph *g = lehr_begin(w->context);
    lehr_output(g, seen, data->prepare(data->user, g, lehr_input(g, batch.inputs)));
    expect_ok(w, lehr_run(g));
    assert_memory_equal(lehr_tensor_data(seen), ((float[]){0.4F, 1, 0, 0.2F}), 4 * sizeof(float));
}

static void files_that_do_not_belong_together_are_refused(void **state) {
    const workspace *w = *state;
    const uint8_t zeros[12] = {0};
    const char *images = write_idx(w->files, "images", LEHR_INTS(3, 2, 2), zeros);
    const char *labels = write_idx(w->files, "labels", LEHR_INTS(2), zeros);
    const char *negative = scratch_write(w->files, "negative", BYTES("\0\0\x09\1\0\0\0\3\0\xff\0"));
    lehr_idx_dataset(w->context, images, labels);
    assert_pending(w->context, LEHR_ERROR_SHAPE, "has 3 images but");
    lehr_idx_dataset(w->context, labels, images);
    assert_pending(w->context, LEHR_ERROR_SHAPE, "holds [2], not images");
    lehr_idx_dataset(w->context, images, images);
    assert_pending(w->context, LEHR_ERROR_SHAPE, "holds [3,2,2], not labels");
    lehr_idx_dataset(w->context, images, negative);
    assert_pending(w->context, LEHR_ERROR_FILE, "the label -1 at position 1");
}

static void expect_found(const workspace *w, const char *folder) {
    const lehr_dataset *data = lehr_mnist_dataset(w->context, scratch_path(w->files, folder), true);
    expect_ok(w, lehr_take_status(w->context));
    assert_int_equal(data->count, few.count);
}

static void the_usual_layouts_are_found(void **state) {
    const workspace *w = *state;
    write_digits(w->files, "root/MNIST/raw", "train", ".gz", few);
    expect_found(w, "root");
    expect_found(w, "root/MNIST");
    expect_found(w, "root/MNIST/raw");

    write_digits(w->files, "dots", "train", "", few);
    const char *dashed = scratch_path(w->files, "dots/train-images-idx3-ubyte");
    assert_int_equal(rename(dashed, scratch_path(w->files, "dots/train-images.idx3-ubyte")), 0);
    scratch_write_text(w->files, "dots/train-images-idx3-ubyte/unpacked", "");
    expect_found(w, "dots");
}

static void a_missing_or_ambiguous_folder_is_named(void **state) {
    const workspace *w = *state;
    const char *root = scratch_path(w->files, "root");
    lehr_mnist_dataset(w->context, root, true);
    assert_pending(w->context, LEHR_ERROR_FILE, "there is no folder");
    write_digits(w->files, "root/MNIST/raw", "train", "", few);
    lehr_mnist_dataset(w->context, root, false);
    assert_pending(w->context, LEHR_ERROR_FILE, "MNIST/raw has no t10k-images-idx3-ubyte");
    write_digits(w->files, "root/FashionMNIST/raw", "train", "", few);
    lehr_mnist_dataset(w->context, root, true);
    assert_pending(w->context, LEHR_ERROR_FILE, "name one of them");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(every_element_type_is_read),
        workspace_test(a_file_of_many_chunks_is_read_plain_and_gzipped),
        workspace_test(a_cut_at_any_byte_is_found),
        workspace_test(the_checksum_of_a_large_file_is_checked),
        workspace_test(damaged_headers_are_refused),
        workspace_test(a_dataset_gives_scaled_images_and_classes),
        workspace_test(files_that_do_not_belong_together_are_refused),
        workspace_test(the_usual_layouts_are_found),
        workspace_test(a_missing_or_ambiguous_folder_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
