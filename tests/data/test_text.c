#include <sys/stat.h>
#include <unistd.h>

#include <zlib.h>

#include "data/loader.h"
#include "data/release_0_1.h"
#include "support/workspace.h"

#define LENGTHS(shortest, longest) (&(lehr_text_options){.min_length = (shortest), .max_length = (longest)})

static lehr_loader loader_of(const workspace *w, const lehr_dataset *data, int64_t batch_size) {
    expect_ok(w, lehr_take_status(w->context));
    lehr_loader loader = {.context = w->context, .data = data, .batch_size = batch_size};
    assert_true(lehr_loader_start(&loader));
    return loader;
}

/* Checks that a row goes on with the text at `*position`, and then pads. Gives the passage's length. */
static int64_t follow_row(lehr_batch batch, int64_t row, const uint8_t *text, int64_t *position) {
    const int64_t width = lehr_tensor_shape(batch.inputs).at[1];
    const int64_t *inputs = (int64_t *)lehr_tensor_data(batch.inputs) + row * width;
    const int64_t *targets = (int64_t *)lehr_tensor_data(batch.targets) + row * width;
    int64_t length = 0;
    for (; length < width && targets[length] != LEHR_IGNORED_CLASS; length++) {
        assert_int_equal(inputs[length], text[*position]);
        assert_int_equal(targets[length], text[++*position]);
    }
    for (int64_t i = length; i < width; i++)
        assert_true(inputs[i] == 0 && targets[i] == LEHR_IGNORED_CLASS);
    return length;
}

static void an_epoch_predicts_each_byte_but_the_first_once(void **state) {
    static const struct {
        int bytes, min_length, max_length;
    } cases[] = {{2, 1, 1}, {2, 5, 9}, {9, 4, 4}, {10, 4, 4}, {700, 1, 2}, {701, 3, 8}, {999, 1, 12}};
    const workspace *w = *state;
    uint8_t text[1000];
    for (int i = 0; i < LEHR_LENGTH(text); i++)
        text[i] = (uint8_t)(' ' + i * 11 % 224);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *path = scratch_write(w->files, "text", text, (size_t)cases[c].bytes);
        lehr_loader loader =
            loader_of(w, lehr_text_dataset(w->context, path, LENGTHS(cases[c].min_length, cases[c].max_length)), 3);
        int64_t position = 0, widths = 0;
        for (int64_t start = 0; start < loader.epoch_size; start += loader.batch_size) {
            assert_true(lehr_loader_load(&loader, 0, start, 0));
            const lehr_ints shape = lehr_tensor_shape(loader.batch.inputs);
            for (int64_t row = 0; row < shape.at[0]; row++) {
                const int64_t length = follow_row(loader.batch, row, text, &position);
                assert_in_range(length, position == cases[c].bytes - 1 ? 1 : cases[c].min_length, cases[c].max_length);
            }
            widths |= (int64_t)1 << shape.at[1];
        }
        assert_int_equal(position, cases[c].bytes - 1);
        assert_true(cases[c].bytes < 701 || __builtin_popcountll((uint64_t)widths) >= 4);
    }
}

static void a_subset_starts_at_its_first_sample_and_a_byte_order_mark_is_skipped(void **state) {
    const workspace *w = *state;
    const lehr_dataset *whole =
        lehr_text_dataset(w->context, scratch_write_text(w->files, "t", "\ufeffabcdefg"), LENGTHS(2, 2));
    lehr_loader loader = loader_of(w, lehr_subset(w->context, whole, 1, 2), 5);
    assert_true(lehr_loader_load(&loader, 0, 0, 0));
    assert_holds(loader.batch.inputs, 'c', 'd', 'e', 'f');
    assert_null(lehr_subset(w->context, whole, 2, 2));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "2 samples from sample 2", "within the 3");
}

static void gzip_is_undone_before_the_text_is_decoded(void **state) {
    const workspace *w = *state;
    const char *path = scratch_path(w->files, "t.txt.gz");
    for (int part = 0; part < 2; part++) {
        gzFile file = gzopen(path, "ab");
        assert_true(gzwrite(file, part ? "\r\0\n\0b\0" : "\xff\xfe\x61\0\x65\0", 6) == 6 && gzclose(file) == Z_OK);
    }
    lehr_loader loader = loader_of(w, lehr_text_dataset(w->context, path, NULL), 1);
    assert_true(lehr_loader_load(&loader, 0, 0, 0));
    assert_holds(loader.batch.targets, 'e', '\n', 'b');
}

static void only_a_stored_run_takes_random_bytes_for_text(void **state) {
    const workspace *w = *state;
    uint8_t bytes[200];
    lehr_random random = {0};
    for (int i = 0; i < LEHR_LENGTH(bytes); i++)
        bytes[i] = (uint8_t)lehr_random_below(&random, UINT8_MAX + 1);
    const char *path = scratch_write(w->files, "t.xz", bytes, sizeof bytes);
    assert_non_null(lehr_text_dataset_0_1(w->context, path, NULL));
    assert_null(lehr_text_dataset(w->context, path, NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "t.xz is no text");
    assert_non_null(
        lehr_text_dataset(w->context, scratch_write_text(w->files, "log", "\x1b[1m_\bA\x1b[0m\f\x1a"), NULL));
}

static void what_is_no_text_is_named(void **state) {
    static const struct {
        const char *name, *contents, *message;
    } cases[] = {
        {"empty", "", "fewer than 2 bytes"},
        {"mark", "\ufeffa", "fewer than 2 bytes"},
        {"wide", "\xff\xfeh", "starts as UTF-16, but is cut off or damaged at byte 2"},
        {"rich", "{\\rtf1 a}", "is rich text"},
        {"pointer", "version https://git-lfs.github.com/spec/v1", "git lfs pull"},
        {"packed", "\x1f\x8b\x08", "it is cut off"},
        {"sheet", "PK\3\4\x14\1\6\1\x08", "is no text"},
        {"none", NULL, "cannot read"},
        {".", NULL, "is a folder"},
        {"pipe", NULL, "a pipe or a device"},
    };
    const workspace *w = *state;
    assert_int_equal(mkfifo(scratch_path(w->files, "pipe"), S_IRWXU), 0);
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        if (cases[c].contents)
            scratch_write_text(w->files, cases[c].name, cases[c].contents);
        assert_null(lehr_text_dataset(w->context, scratch_path(w->files, cases[c].name), LENGTHS(1, 4)));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c].name, cases[c].message);
    }
    assert_null(lehr_text_dataset(w->context, "any", LENGTHS(5, 4)));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "min_length is 5 and max_length is 4");
}

static void a_file_that_shrinks_is_an_error(void **state) {
    const workspace *w = *state;
    const char *path = scratch_write_text(w->files, "text", "abcdefg");
    lehr_loader loader = loader_of(w, lehr_text_dataset(w->context, path, LENGTHS(2, 2)), 5);
    assert_int_equal(truncate(path, 4), 0);
    assert_false(lehr_loader_load(&loader, 0, 0, 0));
    assert_pending(w->context, LEHR_ERROR_FILE, "shorter than its 7 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(an_epoch_predicts_each_byte_but_the_first_once),
        workspace_test(a_subset_starts_at_its_first_sample_and_a_byte_order_mark_is_skipped),
        workspace_test(gzip_is_undone_before_the_text_is_decoded),
        workspace_test(only_a_stored_run_takes_random_bytes_for_text),
        workspace_test(what_is_no_text_is_named),
        workspace_test(a_file_that_shrinks_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
