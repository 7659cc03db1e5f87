/* Progress on standard error. On a terminal, the last line is a bar that is redrawn in place, and whose filled part
 * is the loss curve. While it is up, the context's messages pass through here and are written above it. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include <lehr/dist.h>
#include <lehr/train.h>

#include "base/clock.h"
#include "base/integers.h"
#include "base/text.h"
#include "runtime/context.h"
#include "train/messages.h"
#include "train/sparkline.h"
#include "train/terminal.h"

typedef struct {
    const lehr_train_state *state; /* NULL outside lehr_fit, and on all ranks but 0 */
    lehr_logger outer;             /* the logger that was active before */
    bool on_terminal, unicode, evaluating;
    lehr_error ignored; /* running out of memory while showing progress does not stop training */
    lehr_arena scratch;
    double shown_at;

    /* The pace leaves out evaluations, and steps that compiled. */
    double step_began, seconds, share;
    int64_t samples, graphs;
    int64_t samples_before; /* the current step */
    double share_before;

    int64_t epoch, epoch_steps;
    double epoch_loss;
    bool has_loss;
    lehr_sparkline curve;
} progress;

static double share_done(const progress *self) {
    return fmin(lehr_elapsed(self->state, self->state->options->max_duration), 1);
}

static const char *epoch_text(progress *self) {
    const int64_t epochs = lehr_ceil_div(self->state->max_steps, self->state->steps_per_epoch);
    if (epochs <= self->epoch)
        return lehr_format(&self->scratch, "epoch %" PRId64, self->epoch + 1);
    return lehr_format(&self->scratch, "epoch %" PRId64 "/%" PRId64, self->epoch + 1, epochs);
}

static void append_pace(const progress *self, lehr_text *text) {
    if (self->seconds <= 0)
        return;
    const double speed = (double)self->samples / self->seconds;
    lehr_append(text, "  %.*f samples/s", speed < 100 ? 1 : 0, speed);
    if (share_done(self) < 1 && self->share > 0)
        lehr_append_time_left(text, (1 - share_done(self)) * self->seconds / self->share);
}

/* All that follows the epoch and the bar. The step is padded, so that the line holds still. */
static const char *figures_text(progress *self, const char *label, double loss) {
    const lehr_train_state *state = self->state;
    lehr_text text = {.arena = &self->scratch};
    lehr_append(&text, "step %*" PRId64, snprintf(NULL, 0, "%" PRId64, state->max_steps), state->position.step);
    if (state->max_steps > 0)
        lehr_append(&text, "/%" PRId64, state->max_steps);
    if (self->evaluating) {
        lehr_append(&text, "  %s", state->is_sanity_check ? "sanity check" : "evaluating");
    } else if (!self->has_loss) {
        lehr_append(&text, "  compiling");
    } else {
        lehr_append(&text, "  %s %#.4g", label, loss);
        append_pace(self, &text);
    }
    return lehr_string(&text);
}

static const char *bar_text(progress *self, int width) {
    lehr_text text = {.arena = &self->scratch};
    const int filled = (int)(width * share_done(self));
    if (self->unicode)
        lehr_sparkline_write(&self->curve, &text, filled, width);
    for (int i = self->unicode ? filled : 0; i < width; i++)
        lehr_append(&text, "%s", i < filled ? "#" : self->unicode ? "░" : "-");
    return lehr_string(&text);
}

/* The last column stays free, as some terminals wrap on reaching it. Where room is short, the bar goes first, then the
 * epoch, and then the line is cut. */
static void draw(progress *self) {
    enum { USUAL_FIGURES = 56 }; /* room that is kept, so that the bar does not change its length with each figure */
    const char *epoch = epoch_text(self), *figures = figures_text(self, "loss", self->state->train_loss);
    const int room = lehr_terminal_columns() - 1, epoch_width = (int)strlen(epoch) + 2,
              figures_width = (int)strlen(figures);
    const int bar = (int)lehr_min(LEHR_MAX_BAR, room - epoch_width - 2 - lehr_max(figures_width, USUAL_FIGURES));
    if (bar >= LEHR_MIN_BAR)
        (void)fprintf(stderr, "\r%s  %s  %s\033[K", epoch, bar_text(self, bar), figures);
    else if (epoch_width + figures_width <= room)
        (void)fprintf(stderr, "\r%s  %s\033[K", epoch, figures);
    else
        (void)fprintf(stderr, "\r%.*s\033[K", room, figures);
    self->shown_at = lehr_seconds();
    lehr_arena_reset(&self->scratch);
}

static void write_above_bar(void *user, const char *message) {
    progress *self = user;
    (void)fputs(LEHR_ERASE_LINE, stderr);
    lehr_pass_message(&self->outer, message);
    draw(self);
}

static void write_line(progress *self, const char *figures) {
    (void)fprintf(stderr, "%s%s  %s\n", self->on_terminal ? LEHR_ERASE_LINE : "", epoch_text(self), figures);
    self->shown_at = lehr_seconds();
    lehr_arena_reset(&self->scratch);
}

static void write_results(progress *self) {
    const lehr_train_state *state = self->state;
    lehr_text text = {.arena = &self->scratch};
    lehr_append(&text, "%s", state->is_sanity_check ? "sanity check  " : "");
    for (int i = 0; i < state->result_count; i++)
        lehr_append(&text, "%s%s/eval %#.4g", i ? "  " : "", state->results[i].name, state->results[i].value);
    if (text.chars)
        lehr_make_printable(text.chars);
    write_line(self, lehr_string(&text));
}

static void write_mean_loss(progress *self) {
    if (self->epoch_steps > 0)
        write_line(self, figures_text(self, "mean loss", self->epoch_loss / (double)self->epoch_steps));
    self->epoch_loss = 0;
    self->epoch_steps = 0;
}

static void write_curve(progress *self) {
    enum { LABEL = 32 };
    const int width = (int)lehr_min(LEHR_MAX_BAR, lehr_terminal_columns() - LABEL);
    if (self->on_terminal && self->unicode && self->has_loss && width >= LEHR_MIN_BAR)
        write_line(self, lehr_format(&self->scratch, "loss/train %s", bar_text(self, width)));
}

static void start_step(progress *self) {
    self->step_began = lehr_seconds();
    self->samples_before = self->state->position.samples;
    self->share_before = share_done(self);
}

static void count_step(progress *self) {
    const lehr_train_state *state = self->state;
    if (state->train_graphs == self->graphs) {
        self->seconds += lehr_seconds() - self->step_began;
        self->samples += state->position.samples - self->samples_before;
        self->share += share_done(self) - self->share_before;
    }
    self->graphs = state->train_graphs;
    self->epoch_loss += state->train_loss;
    self->epoch_steps++;
    self->has_loss = true;
    lehr_sparkline_add(&self->curve, self->share_before, share_done(self), state->train_loss);
}

/* A run of many short epochs, as on a small table, prints a line only with each evaluation. */
static bool ends_shown_epoch(const lehr_train_state *state) {
    enum { MANY_EPOCHS = 50 };
    if (state->max_steps > MANY_EPOCHS * state->steps_per_epoch)
        return lehr_interval_passed(state, state->options->eval_interval);
    return state->position.sample_in_epoch == 0;
}

static void end_step(progress *self) {
    const bool is_first = !self->has_loss;
    const double unshown = lehr_seconds() - self->shown_at;
    count_step(self);
    if (ends_shown_epoch(self->state) || share_done(self) == 1)
        write_mean_loss(self);
    else if (self->on_terminal && unshown >= LEHR_SECONDS_BETWEEN_DRAWS)
        draw(self);
    else if (!self->on_terminal && (is_first || unshown >= LEHR_SECONDS_BETWEEN_LINES))
        write_line(self, figures_text(self, "loss", self->state->train_loss));
}

static void start(progress *self, const lehr_train_state *state) {
    *self = (progress){.state = state,
                       .outer = state->context->logger,
                       .on_terminal = lehr_has_terminal(),
                       .unicode = lehr_terminal_speaks_utf8(),
                       .scratch = {.error = &self->ignored},
                       .epoch = state->position.epoch};
    if (self->on_terminal)
        lehr_set_log_writer(state->context, write_above_bar, self);
}

static void finish(progress *self) {
    if (self->on_terminal) {
        (void)fputs(LEHR_ERASE_LINE, stderr);
        lehr_set_log_writer(self->state->context, self->outer.writer, self->outer.user);
    }
    lehr_arena_release(&self->scratch);
    self->state = NULL;
}

static void start_phase(progress *self, bool evaluating) {
    self->evaluating = evaluating;
    if (self->on_terminal)
        draw(self);
}

static void start_epoch(progress *self) {
    self->epoch = self->state->position.epoch;
    start_phase(self, false);
}

static void end_evaluation(progress *self) {
    write_results(self);
    start_phase(self, false);
}

static lehr_status on_event(void *data, lehr_event event, lehr_train_state *state) {
    progress *self = data;
    if (event == LEHR_EVENT_FIT_START && lehr_rank(state->context) == 0)
        start(self, state);
    else if (!self->state)
        return LEHR_OK;
    else if (event == LEHR_EVENT_EPOCH_START)
        start_epoch(self);
    else if (event == LEHR_EVENT_EVAL_START)
        start_phase(self, true);
    else if (event == LEHR_EVENT_BATCH_START)
        start_step(self);
    else if (event == LEHR_EVENT_BATCH_END)
        end_step(self);
    else if (event == LEHR_EVENT_EVAL_END)
        end_evaluation(self);
    else if (event == LEHR_EVENT_FIT_END)
        write_curve(self);
    else if (event == LEHR_EVENT_CLOSE)
        finish(self);
    return LEHR_OK;
}

lehr_callback *lehr_progress(lehr_context *context) {
    return lehr_callback_create(context, on_event, &(progress){0}, sizeof(progress));
}
