/* A curve over the length of a run, in one line of text. */
#ifndef LEHR_TRAIN_SPARKLINE_H
#define LEHR_TRAIN_SPARKLINE_H

#include "base/text.h"

enum { LEHR_SPARKLINE_BINS = 240 };

/* Starts zeroed. */
typedef struct {
    double sum[LEHR_SPARKLINE_BINS], count[LEHR_SPARKLINE_BINS];
} lehr_sparkline;

/* Adds a value that held from the fraction `from` of the run to the fraction `to`. */
void lehr_sparkline_add(lehr_sparkline *line, double from, double to, double value);
/* Appends the first `filled` of `width` cells, as blocks from the lowest mean among them to the highest. */
void lehr_sparkline_write(const lehr_sparkline *line, lehr_text *text, int filled, int width);

#endif
