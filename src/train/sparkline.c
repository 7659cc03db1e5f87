#include "train/sparkline.h"

#include <math.h>

static int bin_of(double bins) { return (int)fmax(0, fmin(bins, LEHR_SPARKLINE_BINS - 1)); }

void lehr_sparkline_add(lehr_sparkline *line, double from, double to, double value) {
    const int last = bin_of(ceil(to * LEHR_SPARKLINE_BINS) - 1);
    for (int bin = bin_of(from * LEHR_SPARKLINE_BINS); bin <= last; bin++) {
        line->sum[bin] += value;
        line->count[bin]++;
    }
}

/* NaN where nothing was added, as before a resume. */
static double mean_of(const lehr_sparkline *line, int cell, int width) {
    double sum = 0, count = 0;
    for (int bin = cell * LEHR_SPARKLINE_BINS / width; bin < (cell + 1) * LEHR_SPARKLINE_BINS / width; bin++) {
        sum += line->sum[bin];
        count += line->count[bin];
    }
    return count > 0 ? sum / count : NAN;
}

void lehr_sparkline_write(const lehr_sparkline *line, lehr_text *text, int filled, int width) {
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const int top = LEHR_LENGTH(blocks) - 1;
    double low = INFINITY, high = -INFINITY;
    for (int cell = 0; cell < filled; cell++) {
        low = fmin(low, mean_of(line, cell, width));
        high = fmax(high, mean_of(line, cell, width));
    }
    for (int cell = 0; cell < filled; cell++) {
        const double mean = mean_of(line, cell, width), height = high > low ? (mean - low) / (high - low) : 1;
        lehr_append(text, "%s", isfinite(mean + height) ? blocks[lround(height * top)] : "▒");
    }
}
