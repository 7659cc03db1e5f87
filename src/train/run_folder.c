/* The folder that takes a run's results: metrics.jsonl as it goes, and model.safetensors at the end. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "train/one_rank.h"
#include <jansson.h>
#include <lehr/train.h>

#include "base/files.h"
#include "base/text.h"
#include "runtime/context.h"
#include "train/messages.h"

#define METRICS "metrics.jsonl"
#define WEIGHTS "model.safetensors"

enum { FOLDER_MODE = 0777, FLOAT_DIGITS = 9 };

static const char *const result_files[] = {WEIGHTS, METRICS};

typedef struct {
    lehr_context *context;
    const char *path;
    int lock; /* the open folder, or -1 */
    FILE *metrics;
    bool holds_this_run;
} run_folder;

static const char *path_of(const run_folder *self, const char *name) {
    return lehr_format(&self->context->arena, "%s/%s", self->path, name);
}

static bool refuse(const run_folder *self, const char *action, const char *path) {
    return lehr_file_error(&self->context->error, action, path, errno);
}

/* A file system that has no locks is no reason to stop. */
static bool lock(run_folder *self) {
    self->lock = open(self->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->lock < 0)
        return refuse(self, "open", self->path);
    return flock(self->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           lehr_fail(self->context, LEHR_ERROR_FILE,
                     "another run is writing to %s; wait for it to end, or use another folder", self->path);
}

static bool has_results(const run_folder *self) {
    struct stat status;
    for (int i = 0; i < LEHR_LENGTH(result_files); i++)
        if (fstatat(self->lock, result_files[i], &status, AT_SYMLINK_NOFOLLOW) == 0)
            return true;
    return false;
}

/* Makes earlier/N for the first N that is free, and gives its path. */
static const char *make_archive(const run_folder *self) {
    const char *earlier = path_of(self, "earlier");
    if (!lehr_make_folders(earlier, FOLDER_MODE, &self->context->error))
        return NULL;
    for (int number = 1; !lehr_failed(self->context); number++) {
        const char *archive = lehr_format(&self->context->arena, "%s/%d", earlier, number);
        if (mkdir(archive, FOLDER_MODE) == 0)
            return archive;
        if (errno != EEXIST)
            refuse(self, "make the folder", archive);
    }
    return NULL;
}

static bool move_results_aside(const run_folder *self) {
    const char *archive = make_archive(self);
    if (!archive)
        return false;
    for (int i = 0; i < LEHR_LENGTH(result_files); i++) {
        const char *from = path_of(self, result_files[i]);
        const char *to = lehr_format(&self->context->arena, "%s/%s", archive, result_files[i]);
        if (lehr_failed(self->context) || (rename(from, to) != 0 && errno != ENOENT))
            return refuse(self, "move", from);
    }
    char line[LEHR_MESSAGE_BYTES];
    (void)snprintf(line, sizeof line, "lehr: moved the results of an earlier run to %s", archive);
    lehr_make_printable(line);
    lehr_pass_message(&self->context->logger, line);
    return true;
}

/* Making metrics.jsonl also proves, before any work is done, that the weights can be written. */
static bool open_folder(run_folder *self) {
    if (!lehr_make_folders(self->path, FOLDER_MODE, &self->context->error) || !lock(self))
        return false;
    if (!self->holds_this_run && has_results(self) && !move_results_aside(self))
        return false;
    const char *path = path_of(self, METRICS);
    self->metrics = fopen(path, "ae");
    if (!self->metrics)
        return refuse(self, "write", path);
    self->holds_this_run = true;
    return true;
}

static void close_folder(run_folder *self) {
    if (self->metrics && fclose(self->metrics) != 0)
        refuse(self, "write", path_of(self, METRICS));
    if (self->lock >= 0)
        (void)close(self->lock);
    self->metrics = NULL;
    self->lock = -1;
}

/* JSON has no NaN or infinity, so these become null. */
static bool add_result(json_t *record, const lehr_result *result, const char *phase) {
    char key[LEHR_MESSAGE_BYTES];
    (void)snprintf(key, sizeof key, "%s/%s", result->name, phase);
    return json_object_set_new(record, key, isfinite(result->value) ? json_real(result->value) : json_null()) == 0;
}

/* Each line is flushed, so that the file can be followed and outlives a crash. */
static void write_record(const run_folder *self, int64_t step, const char *phase, const lehr_result *results,
                         int count) {
    json_t *record = json_pack("{s:I}", "step", (json_int_t)step);
    bool whole = record != NULL;
    for (int i = 0; whole && i < count; i++)
        whole = add_result(record, &results[i], phase);
    if (!whole)
        lehr_fail(self->context, LEHR_ERROR_ARGUMENT,
                  "cannot write %s: a metric's name is not UTF-8, or memory is short; check the names",
                  path_of(self, METRICS));
    else if (json_dumpf(record, self->metrics, JSON_REAL_PRECISION(FLOAT_DIGITS)) != 0 ||
             fputc('\n', self->metrics) == EOF || fflush(self->metrics) != 0)
        refuse(self, "write", path_of(self, METRICS));
    json_decref(record);
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    run_folder *self = data;
    if (lehr_rank(state->context) != 0)
        return LEHR_OK;
    if (event == LEHR_EVENT_FIT_START)
        open_folder(self);
    else if (event == LEHR_EVENT_BATCH_END)
        write_record(self, state->position.step, "train", &(lehr_result){"loss", state->train_loss}, 1);
    else if (event == LEHR_EVENT_EVAL_END && self->metrics && !state->is_sanity_check)
        write_record(self, state->position.step, "eval", state->results, state->result_count);
    else if (event == LEHR_EVENT_FIT_END)
        return lehr_save_state(self->context, state->options->model, path_of(self, WEIGHTS));
    else if (event == LEHR_EVENT_CLOSE)
        close_folder(self);
    return LEHR_OK;
}

lehr_callback *lehr_run_folder(lehr_context *context, const char *folder) {
    if (lehr_failed(context))
        return NULL;
    run_folder self = {.context = context, .path = lehr_arena_string(&context->arena, folder), .lock = -1};
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
