#include "train/meter.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integers.h"
#include "train/terminal.h"

enum { FIGURES_WIDTH = 52 };

static void append_bar(const lehr_meter *meter, lehr_text *line, int width) {
    const bool unicode = lehr_terminal_speaks_utf8();
    const int64_t filled = width * meter->done / meter->total;
    for (int i = 0; i < width; i++)
        lehr_append(line, "%s", i < filled ? (unicode ? "█" : "#") : (unicode ? "░" : "-"));
    lehr_append(line, "  ");
}

/* Running out of memory while showing progress does not stop the work. */
static void show(lehr_meter *meter) {
    lehr_arena scratch = {.error = &(lehr_error){0}};
    lehr_text bar = {.arena = &scratch}, figures = bar;
    meter->shown_at = lehr_seconds();
    lehr_append(&figures, "%" PRId64 "/%" PRId64 " %s", meter->done, meter->total, meter->unit);
    if (meter->done > 0) {
        const double speed = (double)meter->done / (meter->shown_at - meter->started_at);
        lehr_append(&figures, "  %.*f/s", speed < 100 ? 1 : 0, speed);
        lehr_append_time_left(&figures, (double)(meter->total - meter->done) / speed);
    }
    const int room = lehr_terminal_columns() - 1, width = (int)lehr_min(LEHR_MAX_BAR, room - FIGURES_WIDTH - 2);
    if (width >= LEHR_MIN_BAR)
        append_bar(meter, &bar, width);
    if (meter->on_terminal)
        (void)fprintf(stderr, "\r%s%.*s\033[K", lehr_string(&bar), (int)lehr_min(room, FIGURES_WIDTH),
                      lehr_string(&figures));
    else
        (void)fprintf(stderr, "%s\n", lehr_string(&figures));
    lehr_arena_release(&scratch);
}

lehr_meter lehr_meter_start(int64_t total, const char *unit, bool prints_results) {
    if (total == 0 || (prints_results && isatty(STDOUT_FILENO)))
        return (lehr_meter){0};
    lehr_meter meter = {unit, total, .on_terminal = lehr_has_terminal(), .started_at = lehr_seconds()};
    meter.shown_at = meter.started_at;
    if (meter.on_terminal)
        show(&meter);
    return meter;
}

void lehr_meter_advance(lehr_meter *meter, int64_t count) {
    meter->done += count;
    const double pause = meter->on_terminal ? LEHR_SECONDS_BETWEEN_DRAWS : LEHR_SECONDS_BETWEEN_LINES;
    if (meter->done < meter->total && lehr_seconds() - meter->shown_at >= pause)
        show(meter);
}

void lehr_meter_finish(lehr_meter *meter) {
    if (meter->on_terminal)
        (void)fputs(LEHR_ERASE_LINE, stderr);
    *meter = (lehr_meter){0};
}
