#include <string.h>

#include "data/formats/pickle.h"
#include "support/datasets.h"

enum { PIXELS = 3072 };

static const char *pack(const workspace *w, const char *name, const char *folder, const char *ending) {
    static const char *const batches[] = {"data_batch_4", "test_batch",   "data_batch_3",
                                          "data_batch_1", "data_batch_5", "data_batch_2"};
    const char *members[8] = {lehr_format(&w->files->arena, "%s/batches.meta%s", folder, *ending ? ".txt" : "")};
    for (int i = 0; i < LEHR_LENGTH(batches); i++)
        members[1 + i] = lehr_format(&w->files->arena, "%s/%s%s", folder, batches[i], ending);
    return write_archive(w->files, name, members);
}

static void each_form_gives_the_same_images(void **state) {
    const workspace *w = *state;
    write_cifar10(w->files, "bin/cifar-10-batches-bin", false);
    write_cifar10(w->files, "py/cifar-10-batches-py", true);
    pack(w, "packed/cifar-10-python.tar.gz", "py/cifar-10-batches-py", "");
    pack(w, "any name.tar.gz", "bin/cifar-10-batches-bin", ".bin");
    pack(w, "a.zip", "py/cifar-10-batches-py", "");
    static const char *const places[] = {"bin", "py", "py/cifar-10-batches-py", "packed", "any name.tar.gz", "a.zip"};
    for (int i = 0; i < 2 * LEHR_LENGTH(places); i++) {
        const int first = i % 2 ? 0 : 10, count = i % 2 ? 10 : 2;
        const lehr_dataset *data = lehr_cifar_dataset(w->context, scratch_path(w->files, places[i / 2]), 10, i % 2);
        const lehr_batch batch = all_samples(w, data);
        assert_shape(batch.inputs, count, 3, 32, 32);
        const uint8_t *pixels = lehr_tensor_data(batch.inputs);
        for (int k = 0; k < count * PIXELS; k++)
            assert_int_equal(pixels[k], cifar_pixel(first + k / PIXELS, k % PIXELS));
        assert_int_equal(lehr_tensor_get(batch.targets, count - 1), count - 1);
        assert_true(data->classes == 10 && data->class_names && strcmp(data->class_names[9], "j") == 0);
    }
}

static void cifar100_has_fine_and_coarse_labels(void **state) {
    const workspace *w = *state;
    const uint8_t record[2 + PIXELS] = {19, 99, 255};
    scratch_write(w->files, "cifar-100-binary/train.bin", record, sizeof record);
    const lehr_dataset *data = lehr_cifar_dataset(w->context, w->files->path, 100, true);
    const lehr_batch batch = all_samples(w, data);
    assert_holds(batch.targets, 99);
    assert_true(lehr_tensor_get(prepared_inputs(w, data, batch), 0) == 1 && !data->class_names);
    assert_holds(all_samples(w, lehr_cifar_dataset(w->context, w->files->path, 20, true)).targets, 19);
}

static void expect_refusal(const workspace *w, const char *name, int classes, const char *message) {
    assert_null(lehr_cifar_dataset(w->context, scratch_path(w->files, name), classes, false));
    assert_pending(w->context, LEHR_ERROR_FILE, message);
}

static void damage_is_named(void **state) {
    const workspace *w = *state;
    write_cifar10(w->files, "py", true);
    const lehr_span archive = read_span(w->files, pack(w, "a.tar.gz", "py", ""));
    expect_refusal(w, "py", 100, "there is no CIFAR-100 at");
    expect_refusal(w, "a.tar.gz", 100, "has no test or test.bin");
    scratch_write(w->files, "a.tar.gz", archive.bytes, archive.size / 2);
    expect_refusal(w, "a.tar.gz", 10, "it is cut off");
    ((char *)archive.bytes)[archive.size - 6] ^= 1;
    scratch_write(w->files, "a.tar.gz", archive.bytes, archive.size);
    expect_refusal(w, "a.tar.gz", 10, "incorrect data check");
    scratch_write(w->files, "py/test_batch", read_span(w->files, "py/test_batch").bytes, 1000);
    expect_refusal(w, "py", 10, "test_batch is cut off, or no pickle of plain data");
    scratch_write_text(w->files, "py/test_batch", "\x80\x02}U\004datacnumpy\n_frombuffer\n)Rs."); /* with no dtype */
    expect_refusal(w, "py", 10, "no array of numbers");
    scratch_write(w->files, "bin/test_batch.bin", (uint8_t[2 + PIXELS]){10}, 2 + PIXELS);
    expect_refusal(w, "bin", 10, "has 3074 bytes");
    scratch_write(w->files, "bin/test_batch.bin", (uint8_t[1 + PIXELS]){10}, 1 + PIXELS);
    expect_refusal(w, "bin", 10, "has the label 10");
}

static void a_pickle_s_call_is_only_noted(void **state) {
    const workspace *w = *state;
    const char *mark = scratch_path(w->files, "ran");
    const char *pickle =
        lehr_format(&w->files->arena, "\x80\x02}U\004datacos\nmkdir\nU%c%s\x85Rs.", (char)strlen(mark), mark);
    scratch_write_text(w->files, "py/test_batch", pickle);
    expect_refusal(w, "py", 10, "is missing, or no array of numbers");
    assert_false(scratch_exists(w->files, "ran"));
}

/* The bytes 1, 2, 3 and 200 in a [2,2] of Fortran order, under a key of bytes, in Python 3's oldest and newest ways. */
static void python_3_s_arrays_are_read(void **state) {
    const lehr_span pickles[] = {
        LITERAL("\x80\x02}c_codecs\nencode\nq\x01X\x01\0\0\0kX\x06\0\0\0latin1q\x03\x86Rcnumpy._core.multiarray\n"
                "_reconstruct\n)R(K\x01K\x02K\x02\x86"
                "cnumpy\ndtype\nX\x02\0\0\0u1\x89\x88\x87R\x88h\x01X\x05\0\0\0\x01\x02\x03\xc3\x88h\x03\x86Rtbs."),
        LITERAL(
            "\x80\x05\x95\0\0\0\0\0\0\0\0}\x94(C\x01k\x94\x8c\x05numpy\x8c\x0b_frombuffer\x93(\x96\x04\0\0\0\0\0\0\0"
            "\x01\x02\x03\xc8\x8c\x05numpy\x8c\005dtype\x93\x8c\x02u1\x85RK\x02K\x02\x86\x8c\001FtRu."),
    };
    const workspace *w = *state;
    for (int i = 0; i < LEHR_LENGTH(pickles); i++) {
        lehr_arena *arena = &w->files->arena;
        lehr_array array = {.name = "k", .store = lehr_store_create(w->context, "pickle")};
        assert_true(lehr_pickled_array(arena, lehr_pickled_entry(lehr_unpickle(arena, "p", pickles[i]), "k"), &array));
        uint8_t row[2];
        lehr_read_row(&array, 1, LEHR_U8, row);
        assert_memory_equal(row, "\x02\xc8", 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_form_gives_the_same_images),
        workspace_test(cifar100_has_fine_and_coarse_labels),
        workspace_test(damage_is_named),
        workspace_test(a_pickle_s_call_is_only_noted),
        workspace_test(python_3_s_arrays_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
