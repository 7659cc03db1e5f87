/* Progress of any counted work, on standard error: a bar on a terminal, and elsewhere a line every 10 seconds. */
#ifndef LEHR_TRAIN_METER_H
#define LEHR_TRAIN_METER_H

#include <stdbool.h>
#include <stdint.h>

/* One that is zeroed shows nothing. */
typedef struct {
    const char *unit; /* such as "rows" */
    int64_t total, done;
    bool on_terminal;
    double started_at, shown_at;
} lehr_meter;

/* With `prints_results` it shows nothing if standard output is a terminal, where a bar would garble the results. */
lehr_meter lehr_meter_start(int64_t total, const char *unit, bool prints_results);
void lehr_meter_advance(lehr_meter *meter, int64_t count);
/* Erases the bar. */
void lehr_meter_finish(lehr_meter *meter);

#endif
