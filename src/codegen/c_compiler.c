#include "codegen/c_compiler.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <xxhash.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/signals.h"
#include "codegen/source_parts.h"

enum { SHOWN_NAME_BYTES = 300, OUTPUT_LIMIT = 16 << 20 };
/* The default time limit is dozens of times what GCC takes, so that a busy machine does not reach it. */
enum { BASE_SECONDS = 60, SOURCE_BYTES_PER_SECOND = 2000 };

static const char *const shared_object_flags[] = {
    "-shared",
    "-fPIC",
    /* Together these three save a third of GCC's fixed cost. The process already holds the C library. */
    "-nostdlib",
    "-fno-lto",
    "-pipe",
#ifdef LEHR_SANITIZE
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-g1",
#endif
    NULL,
};

static bool has_failed(const lehr_arena *arena) { return arena->error->status != LEHR_OK; }

static bool report(const lehr_c_compiler *compiler, const char *fault, const char *remedy) {
    return lehr_error_set(compiler->arena->error, LEHR_ERROR_FILE, "the C compiler \"%.*s\" %s; %s", SHOWN_NAME_BYTES,
                          compiler->name, fault, remedy);
}

bool lehr_c_compiler_blame(const lehr_c_compiler *compiler, const char *fault) {
    return report(compiler, fault, "set LEHR_CC to a working GCC or Clang, or see its output with LEHR_LOG=compiler");
}

static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* Searches as a shell would. NULL if there is no such program. */
static const char *find_program(lehr_arena *arena, const char *name) {
    if (strchr(name, '/'))
        return is_program(name) ? name : NULL;
    const char *folders = getenv("PATH");
    for (const char *rest = folders ? folders : "/usr/bin:/bin";; rest++) {
        const int length = (int)strcspn(rest, ":");
        const char *path = lehr_format(arena, "%.*s/%s", length ? length : 1, length ? rest : ".", name);
        if (is_program(path))
            return path;
        rest += length;
        if (!*rest)
            return NULL;
    }
}

static const char *skip_spaces(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Splits the name at spaces outside quotes. No other character is special. */
static bool split_words(lehr_c_compiler *compiler) {
    char *end = LEHR_NEW(compiler->arena, char, strlen(compiler->name) + 1);
    for (const char *at = compiler->name; end && *(at = skip_spaces(at)); end++) {
        LEHR_PUSH(compiler->arena, compiler->command, end);
        char quote = 0;
        for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
            if (*at == quote)
                quote = 0;
            else if (!quote && (*at == '"' || *at == '\''))
                quote = *at;
            else
                *end++ = *at;
        }
        if (quote)
            return report(compiler, "has a quote that is never closed", "correct LEHR_CC");
    }
    return !has_failed(compiler->arena);
}

static bool read_command(lehr_c_compiler *compiler) {
    const char *setting = getenv("LEHR_CC");
    compiler->name = setting && *skip_spaces(setting) ? setting : "cc";
    const bool is_one_word = find_program(compiler->arena, compiler->name) != NULL; /* a path may hold spaces */
    if (!(is_one_word ? LEHR_PUSH(compiler->arena, compiler->command, compiler->name) : split_words(compiler)))
        return false;
    const char *program = find_program(compiler->arena, compiler->command.at[0]);
    if (!program)
        return report(compiler, "was not found, or is not a program",
                      "install GCC or Clang, or set LEHR_CC to the path of one");
    compiler->command.at[0] = program;
    return true;
}

/* The file behind the links, with its size and time, tells one version from another without running it. */
static void describe_program(lehr_text *identity, const char *path) {
    char real_path[PATH_MAX];
    struct stat status;
    if (path && realpath(path, real_path) && stat(real_path, &status) == 0)
        lehr_append(identity, "%s %lld %lld.%09ld\n", real_path, (long long)status.st_size,
                    (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

static void add_flags(lehr_c_compiler *compiler, const char *const *flags) {
    for (; *flags; flags++)
        LEHR_PUSH(compiler->arena, compiler->command, *flags);
}

bool lehr_c_compiler_find(lehr_c_compiler *compiler, const char *const *flags) {
    if (!read_command(compiler))
        return false;
    lehr_text identity = {.arena = compiler->arena};
    LEHR_EACH (word, compiler->command) /* any word may be the compiler, as in "ccache gcc" */
        describe_program(&identity, find_program(compiler->arena, *word));
    add_flags(compiler, flags);
    add_flags(compiler, shared_object_flags);
    for (int i = 1; i < compiler->command.count; i++)
        lehr_append(&identity, "%zu %s\n", strlen(compiler->command.at[i]), compiler->command.at[i]);
    compiler->identity = lehr_string(&identity);
    return !has_failed(compiler->arena);
}

/* This process's environment with TMPDIR set to the folder, so that the compiler's temporary files are removed with it.
 */
static const char **environment_for(lehr_arena *arena, const char *folder) {
    LEHR_LIST(const char *) variables = {0};
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, "TMPDIR=", strlen("TMPDIR=")) != 0)
            LEHR_PUSH(arena, variables, *variable);
    LEHR_PUSH(arena, variables, lehr_format(arena, "TMPDIR=%s", folder));
    LEHR_PUSH(arena, variables, NULL);
    return variables.at;
}

/* One run of the compiler. */
typedef struct {
    LEHR_LIST(const char *) arguments;
    const char *output_path;
    pid_t child;
} command;

/* What the runs of one build share. */
typedef struct {
    const lehr_c_compiler *compiler;
    const char *folder;
    double start, limit; /* in seconds */
} build;

/* `last` ends with NULL. */
static command command_for(const build *b, const char *const *last, const char *output_name) {
    lehr_arena *arena = b->compiler->arena;
    command c = {.output_path = lehr_format(arena, "%s/%s", b->folder, output_name)};
    LEHR_EACH (word, b->compiler->command)
        LEHR_PUSH(arena, c.arguments, *word);
    for (; *last; last++)
        LEHR_PUSH(arena, c.arguments, *last);
    LEHR_PUSH(arena, c.arguments, NULL);
    return c;
}

/* The compiler leads a process group, so that its subprocesses can be killed with it. It blocks the signals that ask
 * training to stop, which Slurm sends to every process of a job: the current step still needs its code. */
static int start_in_own_group(pid_t *child, const char **arguments, const char **environment,
                              const posix_spawn_file_actions_t *actions) {
    posix_spawnattr_t attributes;
    int cause = posix_spawnattr_init(&attributes);
    if (cause)
        return cause;
    const sigset_t stops = lehr_stop_signals();
    cause = posix_spawnattr_setsigmask(&attributes, &stops);
    if (!cause)
        cause = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    if (!cause)
        cause = posix_spawn(child, arguments[0], actions, &attributes, (char *const *)arguments,
                            (char *const *)environment);
    posix_spawnattr_destroy(&attributes);
    return cause;
}

/* 0, or an errno. */
static int spawn(pid_t *child, const char **arguments, const char **environment, const char *output_path) {
    posix_spawn_file_actions_t actions;
    int cause = posix_spawn_file_actions_init(&actions);
    if (cause)
        return cause;
    cause = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!cause)
        cause = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output_path, O_WRONLY | O_CREAT, 0600);
    if (!cause)
        cause = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!cause)
        cause = start_in_own_group(child, arguments, environment, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

/* False if the child ran out of time, and its group was killed. It polls, as SIGCHLD belongs to the program.
 *
 * In a program that ignores SIGCHLD the status is lost once the child ends. That counts as success here, and the
 * object's absence then shows a failure. */
static bool wait_for(const build *b, pid_t child, int *status) {
    while (waitpid(child, status, WNOHANG) == 0) {
        const double waited = lehr_seconds() - b->start;
        if (waited > b->limit) {
            (void)kill(-child, SIGKILL);
            while (waitpid(child, status, 0) < 0 && errno == EINTR)
                continue;
            return false;
        }
        const double pause = fmin(0.001 + waited / 200, 0.1);
        (void)nanosleep(&(struct timespec){.tv_nsec = (long)(pause * 1e9)}, NULL);
    }
    return true;
}

/* In seconds; 0 on failure. */
static double time_limit(const lehr_c_compiler *compiler, const char *source) {
    const char *setting = getenv("LEHR_CC_TIMEOUT");
    if (!setting || !*skip_spaces(setting))
        return BASE_SECONDS + (double)strlen(source) / SOURCE_BYTES_PER_SECOND;
    char *end;
    const double seconds = strtod(setting, &end);
    if (seconds > 0 && !*skip_spaces(end))
        return seconds;
    report(compiler, lehr_format(compiler->arena, "cannot have the time limit \"%.50s\"", setting),
           "set LEHR_CC_TIMEOUT to a positive number of seconds");
    return 0;
}

/* A compiler that has hung is not run again with the same settings, or each program of a run would wait for it. */
static atomic_uint_least64_t hung_compiler;

static uint64_t hash_of_settings(const lehr_c_compiler *compiler) {
    const char *limit = getenv("LEHR_CC_TIMEOUT");
    const char *settings = lehr_format(compiler->arena, "%s%s", compiler->identity, limit ? limit : "");
    return XXH3_64bits(settings, strlen(settings));
}

static bool report_hang(const lehr_c_compiler *compiler) {
    return report(compiler, "did not finish within its time limit, and was stopped",
                  "set LEHR_CC to a working GCC or Clang, or LEHR_CC_TIMEOUT to more seconds");
}

static void log_run(const lehr_c_compiler *compiler, const char **arguments, const char *output_path) {
    if (!lehr_logs(compiler->logger, LEHR_LOG_COMPILER))
        return;
    lehr_text text = {.arena = compiler->arena};
    for (; *arguments; arguments++)
        lehr_append(&text, strchr(*arguments, ' ') ? " \"%s\"" : " %s", *arguments);
    lehr_log_detail(compiler->logger, LEHR_LOG_COMPILER, "ran%s", lehr_string(&text));

    lehr_error unread = {0};
    size_t size = 0;
    char *output = lehr_read_file(output_path, OUTPUT_LIMIT, &size, &unread);
    if (!output)
        lehr_log_detail(compiler->logger, LEHR_LOG_COMPILER, "%s", unread.message);
    else if (size)
        lehr_log_detail(compiler->logger, LEHR_LOG_COMPILER, "%.*s", (int)size - (output[size - 1] == '\n'), output);
    free(output);
}

/* Of several failures, the error keeps the first. */
static void finish(const build *b, const command *c) {
    const lehr_c_compiler *compiler = b->compiler;
    lehr_arena *arena = compiler->arena;
    int status = 0;
    const bool has_finished = wait_for(b, c->child, &status);
    log_run(compiler, c->arguments.at, c->output_path);
    if (!has_finished) {
        atomic_store(&hung_compiler, hash_of_settings(compiler));
        report_hang(compiler);
    } else if (WIFSIGNALED(status)) {
        lehr_c_compiler_blame(
            compiler, lehr_format(arena, "was ended by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status))));
    } else if (WEXITSTATUS(status) != 0) {
        lehr_c_compiler_blame(compiler, lehr_format(arena, "failed with exit status %d", WEXITSTATUS(status)));
    }
}

/* Runs the commands side by side, and waits for each that it has started. */
static bool run(const build *b, command *commands, int count) {
    const lehr_c_compiler *compiler = b->compiler;
    lehr_arena *arena = compiler->arena;
    const char **environment = environment_for(arena, b->folder);
    const uint64_t settings = hash_of_settings(compiler);
    if (has_failed(arena))
        return false;
    if (atomic_load(&hung_compiler) == settings)
        return report_hang(compiler);
    int started = 0;
    for (command *c = commands; started < count; c++, started++) {
        const int cause = spawn(&c->child, c->arguments.at, environment, c->output_path);
        if (cause) {
            report(compiler, lehr_format(arena, "could not be started: %s", strerror(cause)),
                   "set LEHR_CC to a working GCC or Clang");
            break;
        }
    }
    for (int i = 0; i < started; i++)
        finish(b, &commands[i]);
    return !has_failed(arena);
}

/* Gives its path. */
static const char *write_source(const build *b, const char *name, const char *source) {
    lehr_arena *arena = b->compiler->arena;
    const char *path = lehr_format(arena, "%s/%s.c", b->folder, name);
    if (!has_failed(arena))
        lehr_write_file(path, source, strlen(source), arena->error);
    return path;
}

/* Lists the paths of their objects. */
static bool compile_parts(const build *b, const lehr_source_parts *parts, const char **objects) {
    lehr_arena *arena = b->compiler->arena;
    command commands[LEHR_MOST_SOURCE_PARTS];
    for (int i = 0; i < parts->count; i++) {
        const char *name = lehr_format(arena, "part%d", i);
        objects[i] = lehr_format(arena, "%s/%s.o", b->folder, name);
        const char *const last[] = {"-c", write_source(b, name, parts->text[i]), "-o", objects[i], NULL};
        commands[i] = command_for(b, last, lehr_format(arena, "%s.txt", name));
    }
    return run(b, commands, parts->count);
}

const char *lehr_c_compiler_build(const lehr_c_compiler *compiler, const char *source, const char *folder) {
    lehr_arena *arena = compiler->arena;
    const build b = {compiler, folder, lehr_seconds(), time_limit(compiler, source)};
    const lehr_source_parts parts = lehr_split_source(source, lehr_team_size(), arena);
    const char *object_path = lehr_format(arena, "%s/kernels.so", folder);
    const char *const ending[] = {"-o", object_path, "-lgcc", NULL};
    const char *last[LEHR_MOST_SOURCE_PARTS + LEHR_LENGTH(ending)];
    if (parts.count == 1)
        last[0] = write_source(&b, "kernels", source);
    else if (!compile_parts(&b, &parts, last))
        return NULL;
    memcpy((void *)(last + parts.count), (const void *)ending, sizeof ending);
    command link = command_for(&b, last, LEHR_COMPILER_OUTPUT);
    if (!run(&b, &link, 1))
        return NULL;
    if (access(object_path, F_OK) == 0)
        return object_path;
    lehr_c_compiler_blame(compiler, "wrote no library");
    return NULL;
}
