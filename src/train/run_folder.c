/* The callback that writes a run's results. Rank 0 owns the files, and the trainer's syncs spread its errors. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include <lehr/dist.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "data/support.h"
#include "runtime/context.h"
#include "train/checkpoints/folder.h"
#include "train/checkpoints/saver.h"
#include "train/earlier_runs.h"
#include "train/logs/logs.h"
#include "train/logs/report.h"
#include "train/messages.h"

#define SECONDS_BETWEEN_REPORTS 30.0

enum { DEFAULT_KEPT_CHECKPOINTS = 2 };

/* When to save. It must be the same on all ranks. */
typedef struct {
    lehr_time interval;
    bool is_off, higher_is_better;
    char best_metric[LEHR_MAX_VALUE_NAME + sizeof "/train"];
} saving_rule;

/* The elements of the tensor that carries the best value across a resume. */
enum { BEST_STEP, BEST_VALUE, BEST_CRITERION, BEST_ELEMENTS };

typedef struct {
    lehr_context *context;
    const char *path;
    lehr_run_folder_options options;
    saving_rule rule;
    lehr_tensor *best;
    bool has_best_metric, has_warned; /* whether it has been logged yet */
    int64_t saved_step;
    bool holds_this_run, is_fitting, has_ended;

    /* Rank 0's, within lehr_fit. */
    lehr_lock lock;
    lehr_arena scratch;
    lehr_run_logs logs;
    lehr_saver saver;
    double reported_at;
} run_folder;

static bool writes(const run_folder *self) { return lehr_rank(self->context) == 0 && !lehr_failed(self->context); }
static bool has_logs(const run_folder *self) { return self->logs.jsonl.stream != NULL; }

static const char *path_of(run_folder *self, const char *name) {
    return lehr_format(&self->scratch, "%s/%s", self->path, name);
}

/* The best checkpoint. */

static int64_t best_step(const run_folder *self) { return (int64_t)lehr_tensor_get(self->best, BEST_STEP); }

/* Forgets the best value if the metric or its direction has changed, since later values could not be compared with
 * it. */
static void settle_criterion(const run_folder *self) {
    const char *metric = self->rule.best_metric;
    const double criterion = (double)crc32_z(self->rule.higher_is_better, (const Bytef *)metric, strlen(metric));
    if (lehr_tensor_get(self->best, BEST_CRITERION) != criterion)
        lehr_tensor_fill(self->best, 0);
    lehr_tensor_set(self->best, BEST_CRITERION, criterion);
}

static void consider(run_folder *self, int64_t step, double value) {
    const double best = lehr_tensor_get(self->best, BEST_VALUE);
    self->has_best_metric = true;
    if (isfinite(value) && (best_step(self) == 0 || (self->rule.higher_is_better ? value > best : value < best))) {
        lehr_tensor_set(self->best, BEST_STEP, (double)step);
        lehr_tensor_set(self->best, BEST_VALUE, value);
    }
}

static void look_for_best(run_folder *self, const lehr_train_state *state) {
    bool is_evaluation = false;
    for (const lehr_result *each = state->logged; each < state->logged + state->logged_count; each++) {
        is_evaluation |= strcmp(each->name, "loss/eval") == 0;
        if (strcmp(each->name, self->rule.best_metric) == 0)
            consider(self, state->position.step, each->value);
    }
    if (is_evaluation && !self->has_best_metric && !self->has_warned && writes(self))
        lehr_warn(self->context,
                  "no checkpoint can be the best, as the run logs no %s; set best_metric to one that it does, such as "
                  "loss/eval",
                  self->rule.best_metric);
    self->has_warned |= is_evaluation;
}

/* Checkpoints. */

static lehr_checkpoint_folder checkpoints_of(run_folder *self) {
    return (lehr_checkpoint_folder){self->context, &self->scratch, path_of(self, LEHR_CHECKPOINTS_FOLDER)};
}

static bool is_due(const run_folder *self, const lehr_train_state *state) {
    return state->interrupted || (!self->rule.is_off && (state->stop || best_step(self) == state->position.step ||
                                                         lehr_interval_passed(state, self->rule.interval)));
}

static const char *prepare_path(run_folder *self, const lehr_train_state *state) {
    const lehr_checkpoint_folder checkpoints = checkpoints_of(self);
    if (writes(self) && !lehr_is_folder(checkpoints.path) &&
        lehr_make_folders(checkpoints.path, ACCESSPERMS, &self->context->error))
        lehr_sync_name(checkpoints.path, &self->context->error);
    return lehr_checkpoint_path(checkpoints, state->position.step);
}

static void wait_for_saver(run_folder *self) {
    if (!lehr_wait_for_saver(&self->saver, self->context))
        self->saved_step = 0;
}

/* The last step's checkpoint needs no copy in memory, since no training overlaps its writing. */
static void save(run_folder *self, lehr_train_state *state) {
    lehr_context *context = self->context;
    wait_for_saver(self);
    const double room = writes(self) && !state->stop ? lehr_room_for_checkpoint(context) : 0;
    lehr_save job = {.logs = {self->logs.jsonl, self->logs.events},
                     .keep = self->options.keep_checkpoints,
                     .best_step = best_step(self)};
    (void)snprintf(job.folder, sizeof job.folder, "%s", checkpoints_of(self).path);
    if (!lehr_draft_checkpoint(lehr_trainer_of(state), prepare_path(self, state), room, &job.draft) || !job.draft)
        return;
    lehr_start_saving(&self->saver, context, &job);
    self->saved_step = lehr_failed(context) ? 0 : state->position.step;
}

/* Whether the latest step is on the disk, as rank 0 knows. A save that has failed is tried once more. */
static bool is_saved(run_folder *self, const lehr_train_state *state) {
    wait_for_saver(self);
    (void)lehr_take_status(self->context);
    bool is_there = self->saved_step == state->position.step;
    lehr_check(self->context, lehr_broadcast_bytes(self->context, 0, &is_there, sizeof is_there));
    return is_there;
}

/* The logs may be what failed, so their errors are ignored. Older checkpoints are kept, as this one may be close to a
 * divergence. */
static void save_after_failure(run_folder *self, lehr_train_state *state) {
    if (!lehr_sync_ranks(lehr_trainer_of(state)) || is_saved(self, state))
        return;
    if (has_logs(self) && !lehr_run_logs_sync(&self->logs))
        (void)lehr_take_status(self->context);
    if (!lehr_write_checkpoint(lehr_trainer_of(state), prepare_path(self, state)))
        return;
    self->saved_step = state->position.step;
    lehr_say(self->context, "saved step %" PRId64 " in %s; once the error is mended, resume=true goes on from it",
             state->position.step, checkpoints_of(self).path);
}

static void attach_files(const run_folder *self, lehr_trainer *t) {
    lehr_arena *arena = &self->context->arena;
    for (int i = 0; i < self->options.file_count; i++) {
        const lehr_run_file *file = &self->options.files[i];
        if (file->bytes && lehr_is_utf8(file->name))
            LEHR_PUSH(arena, t->attachments,
                      {lehr_format(arena, LEHR_CHECKPOINT_FILE "%s", file->name),
                       lehr_tensor_wrap(self->context, LEHR_U8, LEHR_INTS((int64_t)file->size), (void *)file->bytes)});
    }
}

/* What rank 0 found in the folder, and tells the others. */
typedef struct {
    saving_rule rule;
    bool resumes, is_own; /* the checkpoint is the folder's */
} opening;

/* Gives the checkpoint to go on from, or NULL. */
static const char *open_folder(run_folder *self, opening *found) {
    const lehr_run_folder_options *o = &self->options;
    if (!lehr_claim_folder(self->context, self->path, o, &self->lock) || self->holds_this_run)
        return NULL;
    const char *latest = o->resume ? lehr_latest_checkpoint(checkpoints_of(self)) : NULL;
    found->is_own = latest != NULL;
    if (latest || !o->resume_from || lehr_failed(self->context))
        return latest;
    lehr_check_checkpoint(self->context, o->resume_from);
    return o->resume_from;
}

/* Nothing in the folder changes until the checkpoint has proved to fit. */
static void load(run_folder *self, lehr_train_state *state) {
    lehr_context *context = self->context;
    opening found = {.rule = self->rule};
    const char *checkpoint = writes(self) ? open_folder(self, &found) : NULL;
    found.resumes = checkpoint != NULL;
    if (!lehr_sync_ranks(lehr_trainer_of(state)) ||
        !lehr_check(context, lehr_broadcast_bytes(context, 0, &found, sizeof found)) ||
        (found.resumes && !lehr_read_checkpoint(lehr_trainer_of(state), checkpoint)))
        return;
    self->rule = found.rule;
    if (!self->holds_this_run && !found.is_own)
        lehr_tensor_fill(self->best, 0);
    settle_criterion(self);
    if (checkpoint)
        lehr_say(context, "resuming after step %" PRId64 ", from %s", state->position.step, checkpoint);
    if (writes(self) && !self->holds_this_run &&
        (found.is_own ? lehr_prune_checkpoints(checkpoints_of(self), self->options.keep_checkpoints, best_step(self))
                      : lehr_clear_folder(context, self->path, &self->options)))
        lehr_write_run_files(context, self->path, &self->options);
    self->holds_this_run = !lehr_failed(context);
}

/* The report. */

static void report(run_folder *self, const lehr_train_state *state, const char *verb) {
    const lehr_position *at = &state->position;
    const int64_t seconds = (int64_t)at->seconds;
    lehr_text status = {.arena = &self->scratch};
    lehr_append(&status, "%s step %" PRId64, verb, at->step);
    if (state->max_steps > 0)
        lehr_append(&status, " of %" PRId64, state->max_steps);
    lehr_append(&status, ", with %" PRId64 " samples in %" PRId64 ":%02d:%02d.", at->samples, seconds / 3600,
                (int)(seconds / 60 % 60), (int)(seconds % 60));
    if (best_step(self) > 0)
        lehr_append(&status, " The best checkpoint by %s is that of step %" PRId64 ".", self->rule.best_metric,
                    best_step(self));
    const lehr_run_report page = {self->path,
                                  lehr_string(&status),
                                  self->options.recipe,
                                  &self->logs.curves,
                                  &lehr_trainer_of(state)->outcomes,
                                  state->options->eval_data};
    lehr_write_run_report(&page, path_of(self, LEHR_REPORT_FILE), &self->context->error);
    self->reported_at = lehr_seconds();
}

/* Events. */

static void start(run_folder *self, const lehr_train_state *state) {
    self->is_fitting = true;
    self->has_ended = false;
    self->reported_at = lehr_seconds();
    if (writes(self) && !lehr_run_logs_open(&self->logs, self->path, state->position.step, &self->context->error))
        lehr_run_logs_close(&self->logs);
}

static void log_values(run_folder *self, const lehr_train_state *state) {
    if (self->is_fitting && !self->rule.is_off && *self->rule.best_metric)
        look_for_best(self, state);
    if (has_logs(self))
        lehr_run_logs_write(&self->logs, &(lehr_record){state->position.step, state->logged, state->logged_count});
}

/* The sync spreads a `stop` that an earlier callback has just set on some rank. */
static void end_step(run_folder *self, lehr_train_state *state) {
    if (self->saver.has_ended)
        wait_for_saver(self);
    if (lehr_sync_ranks(lehr_trainer_of(state)) && is_due(self, state))
        save(self, state);
    if (writes(self) && lehr_seconds() - self->reported_at >= SECONDS_BETWEEN_REPORTS)
        report(self, state, "Running, at");
    lehr_arena_reset(&self->scratch);
}

static void end(run_folder *self, lehr_train_state *state) {
    wait_for_saver(self);
    if (!(self->context->sharded_weights > 0 ? lehr_sync_ranks(lehr_trainer_of(state)) : writes(self)))
        return;
    const lehr_run_folder_options *o = &self->options;
    lehr_module *model = state->options->model;
    self->has_ended = lehr_check(
        self->context, o->save_weights ? o->save_weights(o->user, model, self->path)
                                       : lehr_save_state(self->context, model, path_of(self, LEHR_WEIGHTS_FILE)));
}

static void close_folder(run_folder *self, const lehr_train_state *state) {
    wait_for_saver(self);
    if (has_logs(self))
        report(self, state,
               !self->has_ended     ? "Failed after"
               : state->interrupted ? "Interrupted after"
                                    : "Finished after");
    lehr_run_logs_close(&self->logs);
    lehr_arena_release(&self->scratch);
    lehr_release_lock(&self->lock);
    self->is_fitting = false;
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    run_folder *self = data;
    if (event == LEHR_EVENT_INIT) {
        lehr_keep_tensor(state, "run_folder.best", self->best);
        attach_files(self, lehr_trainer_of(state));
        lehr_trainer_of(state)->outcomes.is_reported = true;
        lehr_elapsed(state, self->rule.interval); /* fails now on a time that this run cannot measure */
    } else if (event == LEHR_EVENT_LOAD) {
        load(self, state);
    } else if (event == LEHR_EVENT_FIT_START) {
        start(self, state);
    } else if (event == LEHR_EVENT_LOG) {
        log_values(self, state);
    } else if (event == LEHR_EVENT_CHECKPOINT) {
        end_step(self, state);
    } else if (event == LEHR_EVENT_FIT_END) {
        end(self, state);
    } else if (event == LEHR_EVENT_FAILURE) {
        save_after_failure(self, state);
    } else if (event == LEHR_EVENT_CLOSE) {
        close_folder(self, state);
    }
    return LEHR_OK;
}

/* Options. */

static const char *fault_of(const char *folder, const lehr_run_folder_options *o) {
    if (!folder || !*folder)
        return "name a folder";
    if (!(o->save_interval.amount >= 0))
        return "set save_interval to a time that is not negative";
    if (o->best_metric && strlen(o->best_metric) >= sizeof(saving_rule){0}.best_metric)
        return "set best_metric to a name that the run logs";
    for (int i = 0; i < o->file_count; i++)
        if (!o->files || !o->files[i].name || !lehr_is_run_file_name(o->files[i].name))
            return "give each file a path within the folder, of which no part starts with a dot";
    return o->file_count < 0 ? "no count may be negative" : NULL;
}

static const char *copy_of(lehr_arena *arena, const char *text) { return text ? lehr_arena_string(arena, text) : NULL; }

static lehr_run_folder_options copy_options(lehr_arena *arena, lehr_run_folder_options o) {
    lehr_run_file *files = LEHR_NEW(arena, lehr_run_file, o.file_count);
    for (int i = 0; files && i < o.file_count; i++) {
        const lehr_run_file *file = &o.files[i];
        files[i] = (lehr_run_file){copy_of(arena, file->name),
                                   file->bytes ? lehr_arena_copy(arena, file->bytes, file->size) : NULL, file->size,
                                   file->is_saved_with_weights};
    }
    o.files = files;
    o.recipe = copy_of(arena, o.recipe);
    o.resume_from = copy_of(arena, o.resume_from);
    o.keep_checkpoints = o.keep_checkpoints ? o.keep_checkpoints : DEFAULT_KEPT_CHECKPOINTS;
    return o;
}

lehr_callback *lehr_run_folder(lehr_context *context, const char *folder, const lehr_run_folder_options *options) {
    const lehr_run_folder_options o = options ? *options : (lehr_run_folder_options){0};
    const char *fault = fault_of(folder, &o);
    if (fault)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "the run folder's options are wrong: %s", fault);
    if (fault || lehr_failed(context))
        return NULL;
    run_folder self = {
        .context = context,
        .path = lehr_arena_string(&context->arena, folder),
        .options = copy_options(&context->arena, o),
        .rule = {.interval = o.save_interval.amount > 0 ? o.save_interval : (lehr_time){1, LEHR_EPOCHS},
                 .is_off = o.no_checkpoints,
                 .higher_is_better = o.higher_is_better},
        .best = lehr_tensor_create(context, LEHR_F64, LEHR_INTS(BEST_ELEMENTS)),
        .lock.descriptor = -1,
        .scratch = {.error = &context->error},
    };
    (void)snprintf(self.rule.best_metric, sizeof self.rule.best_metric, "%s",
                   o.best_metric ? o.best_metric : "loss/eval");
    return lehr_callback_create(context, on_event, &self, sizeof self);
}
