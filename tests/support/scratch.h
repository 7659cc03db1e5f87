/* A temporary folder for a test, files in it, and child processes. A helper that cannot do its job fails the test. */
#ifndef LEHR_TESTS_SCRATCH_H
#define LEHR_TESTS_SCRATCH_H

/* cmocka.h needs these four before it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/types.h>

#include "base/text.h"

/* Every string that the helpers give lives as long as the folder. */
typedef struct {
    const char *path;
    lehr_arena arena;
    lehr_error error;
    LEHR_LIST(struct saved_variable) saved_variables;
    int child_count;
} scratch;

scratch *scratch_create(void);
/* Removes the folder with all that is in it, and restores the environment. */
void scratch_destroy(scratch *s);

/* Lists a test whose *state is a fresh scratch. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)
int scratch_setup(void **state);
int scratch_teardown(void **state);

/* The full path of `name`. Here and below, a name is relative to the folder unless it starts with a slash. */
const char *scratch_path(scratch *s, const char *name);
/* These make any missing folders, and give the full path. */
const char *scratch_write(scratch *s, const char *name, const void *bytes, size_t size);
const char *scratch_write_text(scratch *s, const char *name, const char *text);
const char *scratch_write_script(scratch *s, const char *name, const char *shell_commands);
/* The file's bytes, with a NUL after them. `size` may be NULL. */
char *scratch_read(scratch *s, const char *name, size_t *size);
bool scratch_exists(scratch *s, const char *name);
/* The full paths that match a shell pattern, sorted and ended by NULL; gives their count. `paths` may be NULL. */
int scratch_find(scratch *s, const char *pattern, const char ***paths);
/* Removes a file, or a folder with all that is in it. */
void scratch_remove(scratch *s, const char *name);

/* Sets a variable of this process and its children until the folder is destroyed. NULL unsets it. */
void scratch_setenv(scratch *s, const char *name, const char *value);

typedef struct {
    pid_t pid;
    int number;
} scratch_child;

typedef struct {
    int status; /* the exit status, or 128 plus the signal */
    const char *out, *err;
} scratch_result;

/* Starts a command in the folder, with no shell and no input. `arguments` ends with NULL. */
scratch_child scratch_start(scratch *s, const char *const *arguments);
scratch_result scratch_wait(scratch *s, scratch_child child);
/* scratch_run(s, LEHR_COMMAND, "train", "recipe.yaml") starts a command and waits for it. */
#define scratch_run(s, ...) scratch_wait(s, scratch_start(s, (const char *const[]){__VA_ARGS__, NULL}))

/* Lets a test start its own program again, to see what it prints or to run many at once. */
#define THIS_PROGRAM "/proc/self/exe"

int count_lines(const char *text);
#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
void assert_contains_at(const char *text, const char *part, const char *file, int line);

#endif
