/* The frame and the axes of the report's charts, in SVG. */
#ifndef LEHR_TRAIN_LOGS_CHART_H
#define LEHR_TRAIN_LOGS_CHART_H

#include "base/text.h"

typedef struct {
    double low, high, tick;
} lehr_axis;

typedef struct {
    lehr_text *page;
    lehr_axis x, y;
} lehr_chart;

/* So that a user's text stays text in HTML. */
void lehr_append_escaped(lehr_text *page, const char *text);

/* Widens the range to ticks of 1, 2 or 5 times a power of ten. */
lehr_axis lehr_axis_over(double low, double high, double least_tick);
/* Opens the <svg>, and draws the axes. */
void lehr_start_chart(const lehr_chart *chart, const char *description, const char *x_title);
int lehr_chart_x(const lehr_chart *chart, double value);
int lehr_chart_y(const lehr_chart *chart, double value);

#endif
