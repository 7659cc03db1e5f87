#include "support/scratch.h"

#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"

struct saved_variable {
    const char *name, *value;
};

static void check(scratch *s) {
    const lehr_error found = s->error;
    s->error.status = LEHR_OK; /* so that the teardown can still do its work */
    if (found.status != LEHR_OK)
        fail_msg("%s", found.message);
}

scratch *scratch_create(void) {
    scratch *s = calloc(1, sizeof *s);
    assert_non_null(s);
    s->arena.error = &s->error;
    const char *parent = getenv("TMPDIR");
    char *path = lehr_arena_string(&s->arena, lehr_format(&s->arena, "%s/lehr-test-XXXXXX", parent ? parent : "/tmp"));
    s->path = mkdtemp(path);
    assert_non_null(s->path);
    return s;
}

static void set_variable(const char *name, const char *value) {
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

void scratch_setenv(scratch *s, const char *name, const char *value) {
    const char *old = getenv(name);
    const struct saved_variable saved = {lehr_arena_string(&s->arena, name),
                                         old ? lehr_arena_string(&s->arena, old) : NULL};
    assert_true(LEHR_PUSH(&s->arena, s->saved_variables, saved));
    set_variable(name, value);
}

void scratch_destroy(scratch *s) {
    for (int i = s->saved_variables.count - 1; i >= 0; i--)
        set_variable(s->saved_variables.at[i].name, s->saved_variables.at[i].value);
    scratch_remove(s, s->path);
    lehr_arena_release(&s->arena);
    free(s);
}

int scratch_setup(void **state) {
    *state = scratch_create();
    return 0;
}

int scratch_teardown(void **state) {
    scratch_destroy(*state);
    return 0;
}

const char *scratch_path(scratch *s, const char *name) {
    return *name == '/' ? name : lehr_format(&s->arena, "%s/%s", s->path, name);
}

const char *scratch_write(scratch *s, const char *name, const void *bytes, size_t size) {
    const char *path = scratch_path(s, name);
    const char *folder = lehr_format(&s->arena, "%.*s", (int)(strrchr(path, '/') - path), path);
    if (lehr_make_folders(folder, 0700, &s->error))
        lehr_write_file(path, bytes, size, &s->error);
    check(s);
    return path;
}

const char *scratch_write_text(scratch *s, const char *name, const char *text) {
    return scratch_write(s, name, text, strlen(text));
}

const char *scratch_write_script(scratch *s, const char *name, const char *shell_commands) {
    const char *path = scratch_write_text(s, name, lehr_format(&s->arena, "#!/bin/sh\n%s\n", shell_commands));
    assert_int_equal(chmod(path, 0700), 0);
    return path;
}

char *scratch_read(scratch *s, const char *name, size_t *size) {
    size_t count = 0;
    char *bytes = lehr_read_file(scratch_path(s, name), SIZE_MAX, &count, &s->error);
    char *copy = bytes ? lehr_arena_copy(&s->arena, bytes, count + 1) : NULL;
    free(bytes);
    check(s);
    if (size)
        *size = count;
    return copy;
}

bool scratch_exists(scratch *s, const char *name) { return access(scratch_path(s, name), F_OK) == 0; }

int scratch_find(scratch *s, const char *pattern, const char ***paths) {
    glob_t found = {0};
    const int status = glob(scratch_path(s, pattern), 0, NULL, &found);
    assert_true(status == 0 || status == GLOB_NOMATCH);
    const int count = (int)found.gl_pathc;
    if (paths) {
        *paths = LEHR_NEW(&s->arena, const char *, count + 1);
        for (int i = 0; i < count; i++)
            (*paths)[i] = lehr_arena_string(&s->arena, found.gl_pathv[i]);
    }
    globfree(&found);
    return count;
}

void scratch_remove(scratch *s, const char *name) {
    lehr_remove_tree(scratch_path(s, name), &s->error);
    check(s);
}

static const char *capture_path(scratch *s, scratch_child child, int descriptor) {
    return lehr_format(&s->arena, "%s/.child-%d-%d", s->path, child.number, descriptor);
}

scratch_child scratch_start(scratch *s, const char *const *arguments) {
    scratch_child child = {.number = s->child_count++};
    posix_spawn_file_actions_t actions;
    assert_int_equal(posix_spawn_file_actions_init(&actions), 0);
    assert_int_equal(posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0), 0);
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        const char *path = capture_path(s, child, descriptor);
        assert_int_equal(posix_spawn_file_actions_addopen(&actions, descriptor, path, O_WRONLY | O_CREAT, 0600), 0);
    }
    assert_int_equal(posix_spawn_file_actions_addchdir_np(&actions, s->path), 0);
    const int cause = posix_spawnp(&child.pid, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (cause)
        fail_msg("cannot start %s: %s", arguments[0], strerror(cause));
    return child;
}

static const char *take_capture(scratch *s, scratch_child child, int descriptor) {
    const char *path = capture_path(s, child, descriptor);
    const char *text = scratch_read(s, path, NULL);
    scratch_remove(s, path);
    return text;
}

scratch_result scratch_wait(scratch *s, scratch_child child) {
    int status;
    assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
    return (scratch_result){.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                            .out = take_capture(s, child, STDOUT_FILENO),
                            .err = take_capture(s, child, STDERR_FILENO)};
}

int count_lines(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

void assert_contains_at(const char *text, const char *part, const char *file, int line) {
    if (strstr(text, part))
        return;
    print_error("\"%s\" is not in \"%s\"\n", part, text);
    _fail(file, line);
}
