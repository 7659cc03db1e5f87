/* Times such as "2ep", and where a run stands among them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "train/trainer.h"

/* Reading. */

static const struct {
    const char *suffix;
    lehr_time_unit unit;
} units[] = {{"", LEHR_EPOCHS},    {"ep", LEHR_EPOCHS},   {"ba", LEHR_BATCHES},  {"sp", LEHR_SAMPLES},
             {"tok", LEHR_TOKENS}, {"sec", LEHR_SECONDS}, {"dur", LEHR_DURATION}};

/* Gives what follows the number and its spaces; NULL if there is no decimal number, or a negative one. */
static const char *read_amount(const char *text, double *amount) {
    char *end;
    *amount = strtod(text, &end);
    const bool is_decimal = end > text && end <= text + strspn(text, "0123456789.eE+-");
    return is_decimal && isfinite(*amount) && *amount >= 0 ? end + strspn(end, " ") : NULL;
}

/* Hours, minutes and seconds, in that order, of which any may be left out. */
static bool parse_clock_time(const char *text, lehr_time *time) {
    static const struct {
        const char *letter;
        double seconds;
    } parts[] = {{"h", 3600}, {"m", 60}, {"s", 1}};
    double seconds = 0, amount;
    for (int i = 0; i < LEHR_LENGTH(parts); i++) {
        const char *suffix = read_amount(text, &amount);
        if (suffix && strncasecmp(suffix, parts[i].letter, 1) == 0) {
            seconds += amount * parts[i].seconds;
            text = suffix + 1 + strspn(suffix + 1, " ");
        }
    }
    if (*text || !isfinite(seconds))
        return false;
    *time = (lehr_time){seconds, LEHR_SECONDS};
    return true;
}

bool lehr_parse_time(const char *text, lehr_time *time) {
    double amount;
    const char *suffix = read_amount(text, &amount);
    if (!suffix)
        return false;
    for (int i = 0; i < LEHR_LENGTH(units); i++) {
        const bool may_be_fraction = units[i].unit == LEHR_SECONDS || units[i].unit == LEHR_DURATION;
        if (strcasecmp(suffix, units[i].suffix) == 0 && (may_be_fraction || amount == floor(amount))) {
            *time = (lehr_time){amount, units[i].unit};
            return true;
        }
    }
    return parse_clock_time(text, time);
}

/* Measuring. Epochs are measured by their batches, so that all counts but the seconds are whole. */

static double count_at(const lehr_train_state *state, const lehr_position *at, lehr_time_unit unit) {
    if (unit == LEHR_TOKENS && !state->options->per_token)
        lehr_fail(state->context, LEHR_ERROR_ARGUMENT,
                  "a time is given in tokens, but the model is no language model; use ep, ba or sp, or set per_token");
    const int64_t batch_in_epoch = at->sample_in_epoch / state->options->batch_size;
    switch (unit) {
    case LEHR_EPOCHS:
        return (double)at->epoch * (double)state->steps_per_epoch + (double)batch_in_epoch;
    case LEHR_BATCHES:
        return (double)at->step;
    case LEHR_SAMPLES:
        return (double)at->samples;
    case LEHR_TOKENS:
        return (double)at->tokens;
    default:
        return at->seconds;
    }
}

/* A time as the count that count_at must reach. */
typedef struct {
    double count;
    lehr_time_unit unit;
} mark;

static mark mark_of(const lehr_train_state *state, lehr_time time) {
    if (time.unit != LEHR_DURATION)
        return (mark){time.amount * (time.unit == LEHR_EPOCHS ? (double)state->steps_per_epoch : 1), time.unit};
    const mark whole = mark_of(state, state->options->max_duration);
    const double count = time.amount * whole.count, slack = 1e-6; /* 0.29 * 100 falls just short of 29 */
    return (mark){whole.unit == LEHR_SECONDS ? count : floor(count + slack), whole.unit};
}

double lehr_elapsed(const lehr_train_state *state, lehr_time time) {
    const mark m = mark_of(state, time);
    const double now = count_at(state, &state->position, m.unit);
    return m.count > 0 ? now / m.count : INFINITY;
}

double lehr_step_share(const lehr_train_state *state, lehr_time time) {
    const mark m = mark_of(state, time);
    return (m.unit == LEHR_EPOCHS || m.unit == LEHR_BATCHES) && m.count > 0 ? 1 / m.count : 0;
}

bool lehr_interval_passed(const lehr_train_state *state, lehr_time interval) {
    const mark m = mark_of(state, interval);
    const double now = count_at(state, &state->position, m.unit);
    const double before = count_at(state, &lehr_trainer_of(state)->previous, m.unit);
    return interval.amount > 0 && (m.count > 0 ? floor(now / m.count) > floor(before / m.count) : now > before);
}
