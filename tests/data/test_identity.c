#include <stdio.h>

#include <lehr/image.h>

#include "data/identity.h"
#include "support/datasets.h"

enum { MAX_SAMPLES = 8 };

typedef struct {
    uint64_t inputs[MAX_SAMPLES], targets[MAX_SAMPLES];
} ids;

static ids ids_of(const workspace *w, const lehr_dataset *data) {
    ids found = {0};
    assert_true(data && data->count <= MAX_SAMPLES && lehr_sample_ids(w->context, data, found.inputs, found.targets));
    return found;
}

static const lehr_dataset *table_of(const workspace *w, const char *text, const lehr_dataset *like) {
    return lehr_csv_dataset(w->context, scratch_write_text(w->files, "t.csv", text), like, NULL);
}

static void a_row_is_known_by_its_numbers(void **state) {
    const workspace *w = *state;
    const lehr_dataset *table = table_of(w, "a,b,y\n1700000001,2,cat\n1700000002,2,dog\n", NULL);
    const ids before = ids_of(w, table);
    const lehr_dataset *changed = table_of(w, "y;b;a\ndog;0;0\ncat;2,0;1700000002\ncat;2;1700000001\n", table);
    changed = lehr_normalize(w->context, changed, (lehr_normalization){1, (double[]){3}, (double[]){2}});
    const ids after = ids_of(w, lehr_select(w->context, changed, (int64_t[]){2, 1}, 2));
    assert_memory_equal(before.inputs, after.inputs, sizeof before.inputs);
    assert_true(before.inputs[0] != before.inputs[1]);
    assert_true(before.targets[0] == after.targets[0] && before.targets[1] != after.targets[1]);
}

static void an_image_is_known_by_its_bytes_even_if_it_is_damaged(void **state) {
    const workspace *w = *state;
    char *large = LEHR_NEW(&w->files->arena, char, 100000);
    write_png(w->files, "set/a/1.png", (test_image){1, 1, 1, .pixels = (uint8_t[]){7}});
    scratch_write(w->files, "set/a/2.png", large, 100000);
    large[50000] = 1;
    scratch_write(w->files, "set/b/3.png", large, 100000);
    const char *folder = scratch_path(w->files, "set");
    const ids before = ids_of(w, lehr_image_folder(w->context, folder, NULL, NULL));
    assert_int_equal(rename(scratch_path(w->files, "set/a/2.png"), scratch_path(w->files, "set/b/4.jpg")), 0);
    const ids after = ids_of(w, lehr_image_folder(w->context, folder, NULL, &(lehr_image_options){.resize = {4}}));
    assert_true(before.inputs[1] != before.inputs[2]);
    assert_true(before.inputs[1] == after.inputs[2] && before.inputs[2] == after.inputs[1]);
    assert_true(before.targets[1] != after.targets[2] && before.targets[2] == after.targets[2]);
}

static ids document_ids(const workspace *w, const char *lines) {
    return ids_of(w, lehr_jsonl_dataset(w->context, scratch_write_text(w->files, "t.jsonl", lines), NULL));
}

static void a_document_is_known_whatever_pads_it(void **state) {
    const workspace *w = *state;
    const ids alone = document_ids(w, "{\"text\": \"ab\"}");
    const ids second = document_ids(w, "{\"text\": \"abcdef\"}\n{\"text\": \"ab\"}");
    assert_true(alone.inputs[0] == second.inputs[1] && alone.inputs[0] != second.inputs[0]);
}

/* Runs have stored these. */
static void the_hashes_stay_as_they_are(void **state) {
    const workspace *w = *state;
    const ids row = ids_of(w, table_of(w, "a,b,y\n1.5,2,3\n", NULL));
    assert_int_equal(row.inputs[0], 0xd1f6fc89f872d25d);
    assert_int_equal(row.targets[0], 0x4d922029c1f42e7d);
    assert_int_equal(document_ids(w, "{\"text\": \"ab\"}").inputs[0], 0xcbf698ba0a9a3ad3);
    write_png(w->files, "set/a/1.png", (test_image){1, 1, 1, .pixels = (uint8_t[]){7}});
    scratch_write(w->files, "set/a/2.png", LEHR_NEW(&w->files->arena, char, 9000), 9000);
    assert_int_equal(ids_of(w, lehr_image_folder(w->context, scratch_path(w->files, "set"), NULL, NULL)).inputs[1],
                     0xbfaf30c3b3f03793);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(a_row_is_known_by_its_numbers),
        workspace_test(an_image_is_known_by_its_bytes_even_if_it_is_damaged),
        workspace_test(a_document_is_known_whatever_pads_it),
        workspace_test(the_hashes_stay_as_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
