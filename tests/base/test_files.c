#include "support/scratch.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

static void assert_refused(bool succeeded, lehr_error *error, const char *cause) {
    assert_false(succeeded);
    assert_int_equal(error->status, LEHR_ERROR_FILE);
    assert_contains(error->message, cause);
    *error = (lehr_error){0};
}

static void folders_are_made_with_their_parents(void **state) {
    scratch *s = *state;
    lehr_error error = {0};
    for (int round = 0; round < 2; round++)
        assert_true(lehr_make_folders(scratch_path(s, "a//b c/../d/"), 0700, &error));
    assert_true(scratch_exists(s, "a/d/."));

    scratch_write_text(s, "file", "");
    assert_refused(lehr_make_folders(scratch_path(s, "file"), 0700, &error), &error, "file: Not a directory");
    assert_refused(lehr_make_folders(scratch_path(s, "file/a"), 0700, &error), &error, "file/a: Not a directory");
    assert_refused(lehr_make_folders("", 0700, &error), &error, "cannot make the folder \"\"");
}

static void a_path_that_is_too_long_keeps_its_cause(void **state) {
    scratch *s = *state;
    lehr_error error = {0};
    const char *path = lehr_format(&s->arena, "%s/%0*d", s->path, 2 * PATH_MAX, 0);
    assert_refused(lehr_make_folders(path, 0700, &error), &error, "use a shorter path");
    assert_refused(lehr_write_file(path, "", 0, &error), &error, "use a shorter path");
    assert_refused(lehr_read_file(path, 1, NULL, &error), &error, "use a shorter path");
}

static void removing_a_tree_follows_no_link(void **state) {
    scratch *s = *state;
    lehr_error error = {0};
    scratch_write_text(s, "kept/file", "");
    scratch_write_text(s, "tree/branch/leaf", "");
    assert_int_equal(symlink("../kept", scratch_path(s, "tree/link")), 0);
    assert_true(lehr_remove_tree(scratch_path(s, "tree"), &error));
    assert_false(scratch_exists(s, "tree"));
    assert_true(scratch_exists(s, "kept/file"));
}

static void a_file_is_read_whole_up_to_the_limit(void **state) {
    scratch *s = *state;
    static const size_t sizes[] = {0, 1, 4095, 4096, 4097, 100000};
    for (int i = 0; i < LEHR_LENGTH(sizes); i++) {
        char *want = LEHR_NEW(&s->arena, char, sizes[i] + 1);
        for (size_t at = 0; at < sizes[i]; at++)
            want[at] = (char)(at % 101);
        const char *path = scratch_write(s, "file", want, sizes[i]);
        lehr_error error = {0};
        size_t size = 0;
        char *got = lehr_read_file(path, sizes[i], &size, &error);
        assert_int_equal(size, sizes[i]);
        assert_memory_equal(got, want, size + 1);
        free(got);
        if (size)
            assert_refused(lehr_read_file(path, size - 1, NULL, &error), &error, "larger than the limit");
    }
}

static void a_stream_of_unknown_size_is_read_too(void **state) {
    scratch *s = *state;
    const char *pipe = scratch_path(s, "pipe");
    assert_int_equal(mkfifo(pipe, 0600), 0);
    const scratch_child writer = scratch_start(s, (const char *[]){"sh", "-c", "seq 20000 >pipe", NULL});
    assert_int_equal(count_lines(scratch_read(s, pipe, NULL)), 20000);
    assert_int_equal(scratch_wait(s, writer).status, 0);

    lehr_error error = {0};
    assert_refused(lehr_read_file("/dev/zero", 100000, NULL, &error), &error, "limit of 100000 bytes");
}

static void what_is_no_file_is_refused(void **state) {
    scratch *s = *state;
    lehr_error error = {0};
    assert_refused(lehr_read_file(scratch_path(s, "absent"), 9, NULL, &error), &error, "absent: No such file");
    assert_refused(lehr_read_file(s->path, 9, NULL, &error), &error, "name a file, not a folder");
    assert_refused(lehr_write_file(scratch_path(s, "absent/file"), "", 0, &error), &error, "No such file");
    scratch_write_text(s, "folder/file", "");
    assert_refused(lehr_write_file(scratch_path(s, "folder"), "", 0, &error), &error, "name a file, not a folder");
    assert_int_equal(scratch_find(s, "*", NULL), 1);
}

static void a_new_file_replaces_the_old_only_at_its_commit(void **state) {
    scratch *s = *state;
    lehr_error error = {0};
    const char *path = scratch_write_text(s, "file", "old");
    lehr_new_file kept, dropped;
    assert_true(lehr_new_file_open(&kept, path, &error));
    assert_true(lehr_new_file_open(&dropped, path, &error));
    lehr_new_file_write(&kept, "ne", 2);
    lehr_new_file_write(&dropped, "other", 5);
    lehr_new_file_write(&kept, "w", 1);
    lehr_new_file_discard(&dropped);
    assert_string_equal(scratch_read(s, path, NULL), "old");
    assert_true(lehr_new_file_commit(&kept, &error));
    assert_string_equal(scratch_read(s, path, NULL), "new");
    assert_int_equal(scratch_find(s, "*", NULL), 1);
}

/* A limit on the size of files stands in for a full disk. A small write fails at the flush, and a large one at once. */
static void a_failed_write_keeps_the_old_file(void **state) {
    scratch *s = *state;
    const char *path = scratch_write_text(s, "file", "old");
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    for (size_t size = 100; size <= 100000; size *= 1000) {
        lehr_error error = {0};
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, usual.rlim_max}), 0);
        const bool written = lehr_write_file(path, LEHR_NEW(&s->arena, char, size), size, &error);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
        assert_refused(written, &error, "File too large");
        assert_string_equal(scratch_read(s, path, NULL), "old");
        assert_int_equal(scratch_find(s, "*", NULL), 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(folders_are_made_with_their_parents),
        scratch_test(a_path_that_is_too_long_keeps_its_cause),
        scratch_test(removing_a_tree_follows_no_link),
        scratch_test(a_file_is_read_whole_up_to_the_limit),
        scratch_test(a_stream_of_unknown_size_is_read_too),
        scratch_test(what_is_no_file_is_refused),
        scratch_test(a_new_file_replaces_the_old_only_at_its_commit),
        scratch_test(a_failed_write_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
