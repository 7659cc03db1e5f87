#include "train/logs/chart.h"

#include <math.h>
#include <string.h>

#include "train/logs/log_file.h"

/* A chart's frame. Its units are a tenth of a pixel, so that whole numbers are fine enough. */
enum { WIDTH = 5200, HEIGHT = 2800, LEFT = 620, RIGHT = WIDTH - 260, TOP = 120, BOTTOM = HEIGHT - 440 };
enum { ABOUT_TICKS = 5, TICK_DIGITS = 6 };

void lehr_append_escaped(lehr_text *page, const char *text) {
    char *lines = lehr_arena_string(page->arena, text);
    if (!lines)
        return;
    lehr_make_lines_printable(lines);
    for (const char *c = lines; *c; c++)
        lehr_append(page, strchr("&<>\"'", *c) ? "&#%d;" : "%c", *c);
}

lehr_axis lehr_axis_over(double low, double high, double least_tick) {
    const double size = fmax(fabs(low), fabs(high));
    if (high - low <= size * 1e-4) {
        low -= size > 0 ? size / 10 : 1;
        high += size > 0 ? size / 10 : 1;
    }
    const double rough = fmax((high - low) / ABOUT_TICKS, least_tick), power = pow(10, floor(log10(rough)));
    const double tick = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    return (lehr_axis){floor(low / tick) * tick, ceil(high / tick) * tick, tick};
}

static int place(lehr_axis a, double value, int from, int to) {
    const double share = (value - a.low) / (a.high - a.low);
    return from + (int)lround((to - from) * (isfinite(share) ? share : 0));
}

int lehr_chart_x(const lehr_chart *c, double value) { return place(c->x, value, LEFT, RIGHT); }
int lehr_chart_y(const lehr_chart *c, double value) { return place(c->y, value, BOTTOM, TOP); }

static int tick_count(lehr_axis a) { return (int)fmin(floor((a.high - a.low) / a.tick + 1e-6), 2 * ABOUT_TICKS); }
static double tick_at(lehr_axis a, int i) { return (round(a.low / a.tick) + i) * a.tick; }

void lehr_start_chart(const lehr_chart *c, const char *description, const char *x_title) {
    char label[LEHR_NUMBER_BYTES];
    lehr_append(c->page, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"", WIDTH, HEIGHT);
    lehr_append_escaped(c->page, description);
    lehr_append(c->page, "\">\n");
    for (int i = 0; i <= tick_count(c->y); i++) {
        const int y = lehr_chart_y(c, tick_at(c->y, i));
        lehr_append(
            c->page,
            "<line x1=\"%d\" x2=\"%d\" y1=\"%d\" y2=\"%d\"/><text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>\n",
            LEFT, RIGHT, y, y, LEFT - 70, y + 40, lehr_decimal_text(label, tick_at(c->y, i), TICK_DIGITS));
    }
    for (int i = 0; i <= tick_count(c->x); i++) {
        const double value = tick_at(c->x, i);
        lehr_append(c->page, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n", lehr_chart_x(c, value),
                    BOTTOM + 190, lehr_decimal_text(label, value, lehr_digits_for(value, value, TICK_DIGITS)));
    }
    lehr_append(c->page, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 50,
                x_title);
}
