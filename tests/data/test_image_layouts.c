#include <string.h>

#include "data/release_0_1.h"
#include "support/datasets.h"

/* Writes an image into each of the folders, which are parted by spaces, and gives their root. */
static const char *lay_out(const workspace *w, int number, const char *folders) {
    lehr_arena *arena = &w->files->arena;
    char *rest;
    for (char *folder = strtok_r(lehr_arena_string(arena, folders), " ", &rest); folder;
         folder = strtok_r(NULL, " ", &rest))
        write_png(w->files, lehr_format(arena, "%d/%s/1.png", number, folder),
                  (test_image){1, 1, 1, .pixels = (uint8_t[]){7}});
    return scratch_path(w->files, lehr_format(arena, "%d", number));
}

static void sets_are_told_from_classes(void **state) {
    static const struct {
        const char *folders, *train, *eval;
    } cases[] = {
        {"train/a train/b test/a val/a", "/train", "/val"},
        {"Train/a Train/b Test/a", "/Train", "/Test"},
        {"TRAINING/a TRAINING/b Testing/a Validation/a", "/TRAINING", "/Validation"},
        {"seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred/seg_pred", "/seg_train",
         "/seg_test"},
        {"archive/pets/train/a archive/pets/train/b archive/pets/dev/a", "/archive/pets/train", "/archive/pets/dev"},
        {"train/a train/b train_extra/a train_more/a test", "/train", NULL},
        {"train/a train/b samples", "/train", NULL},
        {"TrainingSet/a TrainingSet/b test/a samples", "/TrainingSet", "/test"},
        {"archive/a archive/b", "/archive", NULL},
        {"car train", "", NULL},
        {"car train train/old", "", NULL},
        {"beach/b train_station/platform", "", NULL},
        {"invalid valid", "", NULL},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *root = lay_out(w, c, cases[c].folders);
        lehr_image_sets sets;
        assert_true(lehr_find_image_sets(w->context, root, NULL, &sets));
        assert_string_equal(sets.train + strlen(root), cases[c].train);
        assert_string_equal(sets.eval ? sets.eval + strlen(root) : "none", cases[c].eval ? cases[c].eval : "none");
        const lehr_dataset *train = lehr_image_folder(w->context, sets.train, NULL, NULL);
        assert_true(train && train->classes == 2);
        assert_true(!sets.eval || lehr_image_folder(w->context, sets.eval, train, NULL)->count == 1);
    }
}

static void sets_never_become_classes(void **state) {
    static const char *const cases[][2] = {
        {"Train/a Test/a", "holds sets, not classes; name one of them"},
        {"Train Test", "Test are sets, not classes"},
        {"train test samples", "test are sets, not classes"},
        {"train_a/x train_b/x test_a/x", "train_b could be the training set"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(lehr_image_folder(w->context, lay_out(w, c, cases[c][0]), NULL, NULL));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c][1]);
    }
}

static void a_known_class_is_no_wrapper(void **state) {
    const workspace *w = *state;
    const lehr_dataset like = {.name = "the run", .classes = 2, .class_names = NAMES("a", "b")};
    assert_holds(all_samples(w, lehr_image_folder(w->context, lay_out(w, 0, "b/a"), &like, NULL)).targets, 1);
}

static void a_stored_run_s_folder_is_read_as_it_was(void **state) {
    const workspace *w = *state;
    const char *root = lay_out(w, 0, "Train/a Train/b Test/a");
    scratch_write_text(w->files, "0/Train/a/2.webp", "");
    lehr_image_sets sets;
    assert_true(lehr_find_image_sets_0_1(w->context, root, &sets) && sets.train == root && !sets.eval);
    assert_holds(all_samples(w, lehr_image_folder_0_1(w->context, root, NULL, NULL)).targets, 0, 1, 1);
    assert_true(lehr_find_image_sets_0_1(w->context, lay_out(w, 1, "train/a dev/a test/a"), &sets));
    assert_string_equal(lehr_file_name(sets.eval), "test");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(sets_are_told_from_classes),
        workspace_test(sets_never_become_classes),
        workspace_test(a_known_class_is_no_wrapper),
        workspace_test(a_stored_run_s_folder_is_read_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
