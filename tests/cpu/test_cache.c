/* The C compiler's driver and the disk cache, through cpu/library.h. */
#include "support/scratch.h"

#include <fcntl.h>
#include <omp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/machine.h"
#include "codegen/disk_cache.h"
#include "codegen/library.h"
#include "codegen/source_parts.h"
#include "support/compiler.h"
#include "support/messages.h"

enum { NOBODY = 65534 };

#define ANSWER(n) "int answer(void) { return " #n "; }"

static const char *const usual_flags[] = {"-O1", NULL};

typedef struct {
    int answer; /* -1 if the library did not load */
    lehr_error error;
    const char *messages;
} outcome;

static int call_answer(const lehr_library *library) {
    int (*answer)(void) = (int (*)(void))lehr_library_symbol(library, "answer");
    return answer ? answer() : -1;
}

static outcome load_with(scratch *s, const char *source, const char *const *flags, unsigned topics) {
    lehr_text messages = {.arena = &s->arena};
    const lehr_logger logger = {.writer = collect_message, .user = &messages, .topics = topics};
    outcome result = {0};
    lehr_library *library = lehr_library_load(source, flags, &logger, &result.error);
    result.answer = library ? call_answer(library) : -1;
    result.messages = lehr_string(&messages);
    lehr_library_close(library);
    assert_int_equal(scratch_find(s, "tmp/*", NULL), 0);
    return result;
}

static outcome load(scratch *s, const char *source) { return load_with(s, source, usual_flags, 0); }

static void assert_quiet_answer(outcome result, int answer) {
    assert_string_equal(result.error.message, "");
    assert_string_equal(result.messages, "");
    assert_int_equal(result.answer, answer);
}

static const char *only_entry(scratch *s) {
    const char **entries;
    assert_int_equal(scratch_find(s, CACHE_ENTRIES, &entries), 1);
    return entries[0];
}

static void set_age(const char *path, time_t seconds) {
    const struct timespec then = {.tv_sec = time(NULL) - seconds};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static void a_second_load_starts_no_compiler(void **state) {
    scratch *s = *state;
    for (int round = 0; round < 3; round++)
        assert_quiet_answer(load(s, ANSWER(42)), 42);
    assert_int_equal(compiler_runs(s), 1);
    assert_int_equal(scratch_find(s, "cache/kernels/*", NULL), 1);
}

static void the_key_covers_source_flags_and_compiler(void **state) {
    scratch *s = *state;
    assert_quiet_answer(load_with(s, ANSWER(N), (const char *[]){"-DN=1", NULL}, 0), 1);
    assert_quiet_answer(load_with(s, ANSWER(N), (const char *[]){"-DN=2", NULL}, 0), 2);
    assert_quiet_answer(load_with(s, ANSWER(N + 1), (const char *[]){"-DN=2", NULL}, 0), 3);

    scratch_setenv(s, "LEHR_CC", "cc -DN=4");
    assert_quiet_answer(load(s, ANSWER(N)), 4);
    scratch_setenv(s, "LEHR_CC", "cc -DN=5");
    assert_quiet_answer(load(s, ANSWER(N)), 5);
}

static void an_upgrade_behind_a_launcher_and_a_link_is_seen(void **state) {
    scratch *s = *state;
    assert_int_equal(symlink("real-cc", scratch_path(s, "linked-cc")), 0);
    scratch_setenv(s, "PATH", lehr_format(&s->arena, "%s:%s", s->path, getenv("PATH")));
    scratch_setenv(s, "LEHR_CC", "env linked-cc");
    for (int version = 1; version <= 2; version++) {
        const char *script = lehr_format(&s->arena, "exec cc -DVERSION=%d \"$@\"", version);
        set_age(scratch_write_script(s, "real-cc", script), 100 / version);
        assert_quiet_answer(load(s, ANSWER(VERSION)), version);
    }
}

static void the_compiler_may_be_named_in_many_ways(void **state) {
    scratch *s = *state;
    const char *spaced = write_counting_compiler(s, "my tools/it's cc");
    const char *const names[] = {
        NULL, "", " ", "gcc", "clang", " env\tcc  -w ", spaced, lehr_format(&s->arena, "\"%s\" '-DA=b c'", spaced)};
    static const char source[] = "static char from[999] = {7}, to[999];\n"
                                 "volatile __SIZE_TYPE__ size = sizeof to;\n"
                                 "volatile __int128 six = 6, one = 1;\n"
                                 "int answer(void) { __builtin_memcpy(to, from, size); return *to * (six / one); }";
    for (int i = 0; i < LEHR_LENGTH(names); i++) {
        scratch_setenv(s, "LEHR_CC", names[i]);
        assert_quiet_answer(load(s, source), 42);
        scratch_remove(s, "cache");
    }
    assert_int_equal(compiler_runs(s), 2);
}

static void no_shell_reads_the_name(void **state) {
    scratch *s = *state;
    const char *trace = scratch_path(s, "trace");
    scratch_setenv(s, "LEHR_CC", lehr_format(&s->arena, "cc $(touch %s) ; touch %s", trace, trace));
    assert_int_equal(load(s, ANSWER(1)).answer, -1);
    assert_false(scratch_exists(s, trace));
}

static void a_failure_is_one_line_with_cause_and_remedy(void **state) {
    scratch *s = *state;
    const char *no_interpreter = scratch_write_text(s, "no-interpreter", "words\n");
    assert_int_equal(chmod(no_interpreter, 0700), 0);
    const struct {
        const char *compiler, *source, *cause;
    } cases[] = {
        {"false", ANSWER(1), "\"false\" failed with exit status 1"},
        {"true", ANSWER(1), "wrote no library"},
        {"lehr-absent-cc -O2", ANSWER(1), "was not found"},
        {"two\nlines", ANSWER(1), "\"two?lines\" was not found"},
        {"''", ANSWER(1), "was not found"},
        {s->path, ANSWER(1), "is not a program"},
        {"'cc", ANSWER(1), "quote that is never closed"},
        {no_interpreter, ANSWER(1), "could not be started"},
        {scratch_write_script(s, "killed", "kill -9 $$"), ANSWER(1), "signal 9"},
        {lehr_format(&s->arena, "timeout -s KILL 0.1 '%s'", scratch_write_script(s, "slow", "sleep 99")), ANSWER(1),
         "signal 9"},
        {"cc -E", ANSWER(1), "cannot be loaded"},
        {"cc", "int absent(void); " ANSWER(absent()), "undefined symbol: absent"},
        {"cc", "not C", "failed with exit status 1"},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        scratch_setenv(s, "LEHR_CC", cases[i].compiler);
        const outcome result = load(s, cases[i].source);
        assert_contains(result.error.message, cases[i].cause);
        assert_contains(result.error.message, "LEHR_CC");
        assert_int_equal(result.error.status, LEHR_ERROR_FILE);
        assert_int_equal(result.answer, -1);
        assert_string_equal(result.messages, "");
        assert_int_equal(scratch_find(s, "cache/kernels/*", NULL), 0);
    }
}

/* The pipe's other end closes only when the script and its child are both gone. */
static void a_compiler_that_hangs_is_killed_with_its_children_and_not_run_again(void **state) {
    scratch *s = *state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    scratch_setenv(s, "LEHR_CC", scratch_write_script(s, "hangs", "sleep 99 & wait"));
    scratch_setenv(s, "LEHR_CC_TIMEOUT", "0.2");
    const outcome first = load(s, ANSWER(1));
    assert_int_equal(first.error.status, LEHR_ERROR_FILE);
    assert_contains(first.error.message, "did not finish within its time limit");
    assert_int_equal(close(ends[1]), 0);
    assert_int_equal(poll(&(struct pollfd){ends[0], .events = POLLIN}, 1, 20000), 1);
    assert_int_equal(close(ends[0]), 0);

    const outcome second = load_with(s, ANSWER(2), usual_flags, 1U << LEHR_LOG_COMPILER);
    assert_string_equal(second.error.message, first.error.message);
    assert_null(strstr(second.messages, "compiler: ran"));

    scratch_setenv(s, "LEHR_CC", "cc");
    scratch_setenv(s, "LEHR_CC_TIMEOUT", "5 minutes");
    assert_contains(load(s, ANSWER(3)).error.message, "set LEHR_CC_TIMEOUT to a positive number of seconds");
    scratch_setenv(s, "LEHR_CC_TIMEOUT", "300");
    assert_quiet_answer(load(s, ANSWER(3)), 3);
}

/* Its answer is 42, and each of its three sections is long enough for a process of its own. */
static const char *long_source(scratch *s, const char *second_section) {
    return lehr_format(&s->arena,
                       "int six(void), seven(void);" LEHR_SECTION_BREAK
                       "int six(void) { return 6; }%9000s" LEHR_SECTION_BREAK "%9000s" LEHR_SECTION_BREAK
                       "int answer(void) { return six() * seven(); }%9000s",
                       "", second_section, "");
}

static void a_long_source_is_compiled_in_parts_under_one_key(void **state) {
    scratch *s = *state;
    const char *source = long_source(s, "int seven(void) { return 7; }");
    assert_int_equal(lehr_split_source(source, 1, &s->arena).count, 1);
    assert_int_equal(lehr_split_source(source, 2, &s->arena).count, 2);
    assert_int_equal(lehr_split_source(source, 99, &s->arena).count, 3);

    const int threads = omp_get_max_threads();
    omp_set_num_threads(3);
    const outcome built = load_with(s, source, usual_flags, 1U << LEHR_LOG_COMPILER);
    assert_int_equal(built.answer, 42);
    assert_int_equal(strstr(built.messages, "part1.c") != NULL, lehr_team_size() > 1);
    assert_contains(load(s, long_source(s, "no C")).error.message, "failed with exit status 1");
    const int runs = compiler_runs(s);
    omp_set_num_threads(1);
    assert_quiet_answer(load(s, source), 42);
    assert_int_equal(compiler_runs(s), runs);
    omp_set_num_threads(threads);
}

static void the_log_shows_the_command_the_output_and_the_cache(void **state) {
    scratch *s = *state;
    const unsigned topics = 1U << LEHR_LOG_COMPILER;
    const char *messages = load_with(s, "#error out of cheese\n", usual_flags, topics).messages;
    assert_contains(messages, "counting-cc -O1 -shared");
    assert_contains(messages, "out of cheese");
    assert_contains(load_with(s, ANSWER(1), usual_flags, topics).messages, "lehr: compiler: building ");
    assert_contains(load_with(s, ANSWER(1), usual_flags, topics).messages, "lehr: compiler: loaded ");
}

static void a_program_that_ignores_its_children_can_compile(void **state) {
    scratch *s = *state;
    assert_true(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
    const outcome good = load(s, ANSWER(1)), bad = load(s, "not C");
    assert_true(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    assert_quiet_answer(good, 1);
    assert_int_equal(bad.error.status, LEHR_ERROR_FILE);
}

static void a_damaged_entry_is_rebuilt(void **state) {
    scratch *s = *state;
    assert_quiet_answer(load(s, ANSWER(42)), 42);
    const char *entry = only_entry(s);
    size_t size;
    const char *sound = scratch_read(s, entry, &size);
    char *flipped = scratch_read(s, entry, NULL);
    flipped[size / 2] ^= 1;
    const struct {
        const char *bytes;
        size_t size;
    } cases[] = {{sound, 0}, {sound, 7}, {sound, size / 2}, {sound, size - 1}, {sound, size + 1}, {flipped, size}};
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        scratch_write(s, entry, cases[i].bytes, cases[i].size);
        for (int round = 0; round < 2; round++)
            assert_quiet_answer(load(s, ANSWER(42)), 42);
        assert_int_equal(compiler_runs(s), i + 2);
    }
}

static void an_entry_under_another_name_is_rebuilt(void **state) {
    scratch *s = *state;
    assert_quiet_answer(load(s, ANSWER(1)), 1);
    const char *first = only_entry(s);
    scratch_remove(s, first);
    assert_quiet_answer(load(s, ANSWER(2)), 2);
    assert_int_equal(rename(only_entry(s), first), 0);
    assert_quiet_answer(load(s, ANSWER(1)), 1);
}

static void unfinished_files_are_never_read_and_old_ones_go(void **state) {
    scratch *s = *state;
    assert_quiet_answer(load(s, ANSWER(42)), 42);
    const char *entry = only_entry(s);
    const char *whole = lehr_format(&s->arena, "%s.%d-0.tmp", entry, getpid()); /* the name that we would pick next */
    assert_int_equal(rename(entry, whole), 0);
    const char *old = scratch_write_text(s, lehr_format(&s->arena, "%s.1-0.tmp", entry), "\177ELF");
    const char *old_entry = scratch_write_text(s, "cache/kernels/0123.so", "\177ELF");
    set_age(old, 100000);
    set_age(old_entry, 100000);

    assert_quiet_answer(load(s, ANSWER(42)), 42);
    assert_int_equal(compiler_runs(s), 2);
    assert_true(scratch_exists(s, whole));
    assert_true(scratch_exists(s, old_entry));
    assert_false(scratch_exists(s, old));
}

/* It has no data, so it takes no room on the disk. */
static const char *write_old_file(scratch *s, const char *name, off_t bytes, time_t age) {
    const char *path = scratch_write_text(s, lehr_format(&s->arena, "cache/kernels/%s", name), "");
    assert_int_equal(truncate(path, bytes), 0);
    set_age(path, age);
    return path;
}

static void a_full_cache_drops_what_has_been_unused_the_longest(void **state) {
    scratch *s = *state;
    assert_quiet_answer(load(s, ANSWER(1)), 1);
    const char *used = only_entry(s), *others[4];
    set_age(used, 9000);
    for (int i = 0; i < LEHR_LENGTH(others); i++)
        others[i] = write_old_file(s, lehr_format(&s->arena, "%032d.so", i), LEHR_CACHE_BYTES / 3, 1000L * (i + 1));
    const char *stranger = write_old_file(s, "mine.so", LEHR_CACHE_BYTES, 9000);

    assert_quiet_answer(load(s, ANSWER(1)), 1);
    assert_quiet_answer(load(s, ANSWER(2)), 2);
    for (int i = 0; i < LEHR_LENGTH(others); i++)
        assert_int_equal(scratch_exists(s, others[i]), i < 2);
    assert_true(scratch_exists(s, used) && scratch_exists(s, stranger));
}

static void a_loaded_library_outlives_its_entry(void **state) {
    scratch *s = *state;
    const lehr_logger logger = {0};
    lehr_library *library = lehr_library_load(ANSWER(42), usual_flags, &logger, &s->error);
    assert_non_null(library);
    scratch_remove(s, "cache");
    assert_quiet_answer(load(s, ANSWER(42)), 42);
    assert_int_equal(call_answer(library), 42);
    assert_null(lehr_library_symbol(library, "question"));
    lehr_library_close(library);
}

static void the_folder_follows_the_environment_and_is_private(void **state) {
    scratch *s = *state;
    const struct {
        const char *chosen, *caches, *folder;
    } cases[] = {
        {scratch_path(s, "a b/$c/"), scratch_path(s, "xdg"), "a b/$c"},
        {"", scratch_path(s, "xdg"), "xdg/lehr"},
        {NULL, "relative", "home/.cache/lehr"},
        {NULL, NULL, "home/.cache/lehr"},
    };
    scratch_setenv(s, "HOME", scratch_path(s, "home"));
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        scratch_setenv(s, "LEHR_CACHE_DIR", cases[i].chosen);
        scratch_setenv(s, "XDG_CACHE_HOME", cases[i].caches);
        const mode_t mask = umask(0);
        const outcome result = load(s, ANSWER(1));
        umask(mask);
        assert_quiet_answer(result, 1);
        assert_int_equal(scratch_find(s, lehr_format(&s->arena, "%s/kernels/*.so", cases[i].folder), NULL), 1);
        struct stat status;
        assert_int_equal(stat(scratch_path(s, cases[i].folder), &status), 0);
        assert_int_equal(status.st_mode & 0777, 0700);
        scratch_remove(s, cases[i].folder);
    }
}

static void a_wrong_tmpdir_does_no_harm(void **state) {
    scratch *s = *state;
    scratch_setenv(s, "TMPDIR", scratch_path(s, "absent"));
    scratch_setenv(s, "LEHR_CC", "clang"); /* GCC would find another folder by itself */
    assert_quiet_answer(load(s, ANSWER(1)), 1);
}

static void assert_one_warning(scratch *s, const char *cause) {
    const outcome first = load(s, ANSWER(1));
    assert_int_equal(first.answer, 1);
    assert_int_equal(count_lines(first.messages), 1);
    assert_contains(first.messages, "lehr: warning: ");
    assert_contains(first.messages, "LEHR_CACHE_DIR");
    assert_contains(first.messages, cause);
    assert_quiet_answer(load(s, ANSWER(2)), 2);
}

static void a_cache_with_no_place_costs_one_warning(void **state) {
    scratch *s = *state;
    scratch_write_text(s, "cache", "a file");
    assert_one_warning(s, "Not a directory");
    scratch_setenv(s, "LEHR_CACHE_DIR", NULL);
    scratch_setenv(s, "XDG_CACHE_HOME", NULL);
    scratch_setenv(s, "HOME", NULL);
    assert_one_warning(s, "HOME is not set");
}

/* Fills a new cache with the entry that assert_one_warning asks for first, and gives the path of `part` of it. */
static const char *fill_new_cache(scratch *s, const char *name, const char *part) {
    scratch_setenv(s, "LEHR_CACHE_DIR", scratch_path(s, name));
    assert_quiet_answer(load(s, ANSWER(1)), 1);
    return lehr_format(&s->arena, "%s/%s/%s", s->path, name, part);
}

static void a_cache_that_others_can_write_is_not_read(void **state) {
    scratch *s = *state;
    assert_int_equal(chmod(fill_new_cache(s, "open", "."), 0777), 0);
    assert_one_warning(s, "can be written by other users");
    assert_int_equal(chmod(fill_new_cache(s, "inner", "kernels"), 0770), 0);
    assert_one_warning(s, "can be written by other users");
    assert_int_equal(compiler_runs(s), 6);

    assert_int_equal(chmod(fill_new_cache(s, "sticky", "."), 01777), 0);
    assert_quiet_answer(load(s, ANSWER(1)), 1);
    assert_int_equal(chmod(fill_new_cache(s, "group", "."), 0775), 0);
    assert_quiet_answer(load(s, ANSWER(1)), 1);
    assert_int_equal(compiler_runs(s), 8);
}

static void the_cache_of_another_user_is_not_read(void **state) {
    scratch *s = *state;
    if (chown(fill_new_cache(s, "outer", "."), NOBODY, NOBODY) != 0)
        skip(); /* only root can give a folder away */
    assert_one_warning(s, "belongs to another user");
    assert_int_equal(chown(fill_new_cache(s, "inner", "kernels"), NOBODY, NOBODY), 0);
    assert_one_warning(s, "belongs to another user");
    assert_int_equal(compiler_runs(s), 6);
}

/* A folder in the entry's place stops the write for root too, whom permissions do not bind. */
static void a_cache_that_refuses_a_write_still_serves_its_entries(void **state) {
    scratch *s = *state;
    assert_quiet_answer(load(s, ANSWER(1)), 1);
    const char *blocked = only_entry(s);
    assert_quiet_answer(load(s, ANSWER(2)), 2);
    scratch_remove(s, blocked);
    assert_int_equal(mkdir(blocked, 0700), 0);
    assert_one_warning(s, "cannot write");
    assert_int_equal(compiler_runs(s), 3);
    assert_int_equal(scratch_find(s, "cache/kernels/*.tmp", NULL), 0);
}

/* What this program does when it is given a source. */
static int print_answer(const char *source) {
    const lehr_logger logger = {0};
    lehr_error error = {0};
    lehr_library *library = lehr_library_load(source, usual_flags, &logger, &error);
    if (library)
        printf("%d\n", call_answer(library));
    else
        puts(error.message);
    lehr_library_close(library);
    return error.status != LEHR_OK;
}

static void the_compiler_never_writes_to_the_terminal(void **state) {
    scratch *s = *state;
    scratch_setenv(s, "LEHR_CC", scratch_write_script(s, "noisy-cc", "echo out; echo err >&2; exec cc \"$@\""));
    const scratch_result result = scratch_run(s, THIS_PROGRAM, ANSWER(42));
    assert_string_equal(result.out, "42\n");
    assert_string_equal(result.err, "");
}

#ifdef LEHR_SANITIZE
static void generated_code_is_sanitized(void **state) {
    scratch *s = *state;
    static const struct {
        const char *source, *report;
    } cases[] = {
        {"int row[4]; int *volatile start = row; " ANSWER(start[4]), "global-buffer-overflow"},
        {"volatile int most = __INT_MAX__; " ANSWER(most + 1), "signed integer overflow"},
    };
    for (int i = 0; i < LEHR_LENGTH(cases); i++) {
        const scratch_result result = scratch_run(s, THIS_PROGRAM, cases[i].source);
        assert_int_not_equal(result.status, 0);
        assert_contains(result.err, cases[i].report);
    }
}
#endif

int main(int argc, char **argv) {
    if (argc > 1)
        return print_answer(argv[1]);
    const struct CMUnitTest tests[] = {
        cache_test(a_second_load_starts_no_compiler),
        cache_test(the_key_covers_source_flags_and_compiler),
        cache_test(an_upgrade_behind_a_launcher_and_a_link_is_seen),
        cache_test(the_compiler_may_be_named_in_many_ways),
        cache_test(no_shell_reads_the_name),
        cache_test(a_failure_is_one_line_with_cause_and_remedy),
        cache_test(a_compiler_that_hangs_is_killed_with_its_children_and_not_run_again),
        cache_test(a_long_source_is_compiled_in_parts_under_one_key),
        cache_test(the_log_shows_the_command_the_output_and_the_cache),
        cache_test(a_program_that_ignores_its_children_can_compile),
        cache_test(a_damaged_entry_is_rebuilt),
        cache_test(an_entry_under_another_name_is_rebuilt),
        cache_test(unfinished_files_are_never_read_and_old_ones_go),
        cache_test(a_full_cache_drops_what_has_been_unused_the_longest),
        cache_test(a_loaded_library_outlives_its_entry),
        cache_test(the_folder_follows_the_environment_and_is_private),
        cache_test(a_wrong_tmpdir_does_no_harm),
        cache_test(a_cache_with_no_place_costs_one_warning),
        cache_test(a_cache_that_others_can_write_is_not_read),
        cache_test(the_cache_of_another_user_is_not_read),
        cache_test(a_cache_that_refuses_a_write_still_serves_its_entries),
        cache_test(the_compiler_never_writes_to_the_terminal),
#ifdef LEHR_SANITIZE
        cache_test(generated_code_is_sanitized),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
