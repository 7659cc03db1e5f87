#include "train/logs/mistakes.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "data/identity.h"
#include "train/logs/chart.h"
#include "train/logs/log_file.h"

enum { SHOWN_CLASSES = 20, SHOWN_MISTAKES = 10, SHOWN_PLOTS = 4, SHOWN_DOTS = 1000, SHOWN_DIGITS = 6 };

typedef struct {
    lehr_text *page;
    const lehr_outcomes *outcomes;
    const lehr_dataset *data;
} writer;

static const char *class_name(const writer *w, int64_t class) {
    if (w->outcomes->kind == LEHR_CLASS_OUTCOMES && w->data->class_names && class < w->data->classes)
        return w->data->class_names[class];
    return lehr_format(w->page->arena, "%" PRId64, class);
}

static const char *target_name(const writer *w, int64_t output) {
    const char *const *name = w->data->target_names;
    for (int64_t i = 0; name && *name && i < output; i++)
        name++;
    return name && *name ? *name : lehr_format(w->page->arena, "output %" PRId64, output);
}

static void append_cell(const writer *w, const char *tag, const char *text) {
    lehr_append(w->page, "<%s>", tag);
    lehr_append_escaped(w->page, text);
    lehr_append(w->page, "</%s>", tag);
}

typedef struct {
    double label, predicted, label_probability, predicted_probability;
} choice;

/* A flag is a choice between the classes 0 and 1. */
static choice choice_at(const lehr_outcomes *o, int64_t row, int64_t flag) {
    if (o->kind == LEHR_CLASS_OUTCOMES) {
        const lehr_class_outcome *c = lehr_class_outcome_at(o, row);
        return (choice){c->label, c->predicted, c->label_probability, c->predicted_probability};
    }
    const double logit = lehr_outcome_values(o, row)[flag],
                 label = lehr_outcome_values(o, row)[o->outputs + flag] >= 0.5;
    return (choice){label, logit > 0, 1 / (1 + exp(label ? -logit : logit)), 1 / (1 + exp(-fabs(logit)))};
}

/* How many things of a sample can be wrong. */
static int64_t answers_of(const lehr_outcomes *o) { return o->kind == LEHR_CLASS_OUTCOMES ? 1 : o->outputs; }

/* The confusion matrix. */

typedef struct {
    int64_t class, samples, mistakes;
} class_count;

static int most_confused_first(const void *left, const void *right) {
    const class_count *a = left, *b = right;
    const int64_t order = a->mistakes != b->mistakes ? b->mistakes - a->mistakes
                          : a->samples != b->samples ? b->samples - a->samples
                                                     : a->class - b->class;
    return (order > 0) - (order < 0);
}

static int by_class(const void *left, const void *right) {
    const class_count *a = left, *b = right;
    return (a->class > b->class) - (a->class < b->class);
}

/* The first `shown` are in their order. */
static class_count *choose_classes(const writer *w, int64_t classes, int64_t shown) {
    const lehr_outcomes *o = w->outcomes;
    class_count *counts = LEHR_NEW(w->page->arena, class_count, classes);
    if (!counts)
        return NULL;
    for (int64_t i = 0; i < classes; i++)
        counts[i].class = i;
    for (int64_t i = 0; i < o->count * answers_of(o); i++) {
        const choice c = choice_at(o, i / answers_of(o), i % answers_of(o));
        counts[(int64_t)c.label].samples++;
        counts[(int64_t)c.label].mistakes += c.label != c.predicted;
        counts[(int64_t)c.predicted].mistakes += c.label != c.predicted;
    }
    qsort(counts, (size_t)classes, sizeof *counts, most_confused_first);
    qsort(counts, (size_t)shown, sizeof *counts, by_class);
    return counts;
}

/* `shown` for a class that is not. */
static int64_t place_of(const class_count *counts, int64_t shown, double class) {
    const class_count *found =
        bsearch(&(class_count){.class = (int64_t) class}, counts, (size_t)shown, sizeof *counts, by_class);
    return found ? found - counts : shown;
}

/* A cell is shaded by its share of the row. */
static void append_matrix_row(const writer *w, class_count count, const int64_t *cells, int64_t columns,
                              int64_t diagonal) {
    lehr_append(w->page, "<tr>");
    append_cell(w, "th", class_name(w, count.class));
    for (int64_t i = 0; i < columns; i++) {
        if (cells[i] == 0)
            lehr_append(w->page, "<td><small>0</small></td>");
        else
            lehr_append(w->page, "<td style=\"background:rgb(%s/%d%%)\">%" PRId64 "</td>",
                        i == diagonal ? "50 120 220" : "235 110 20", (int)(12 + 48 * cells[i] / count.samples),
                        cells[i]);
    }
    if (count.samples > 0)
        lehr_append(w->page, "<td><small>%" PRId64 "%%</small></td>", 100 * cells[diagonal] / count.samples);
    lehr_append(w->page, "</tr>\n");
}

static void append_matrix(const writer *w) {
    const lehr_outcomes *o = w->outcomes;
    const int64_t classes = o->kind == LEHR_CLASS_OUTCOMES ? o->outputs : 2, shown = lehr_min(classes, SHOWN_CLASSES);
    const class_count *counts = choose_classes(w, classes, shown);
    int64_t cells[SHOWN_CLASSES + 1][SHOWN_CLASSES + 1] = {0};
    if (!counts)
        return;
    for (int64_t i = 0; i < o->count * answers_of(o); i++) {
        const choice c = choice_at(o, i / answers_of(o), i % answers_of(o));
        cells[place_of(counts, shown, c.label)][place_of(counts, shown, c.predicted)]++;
    }
    lehr_append(w->page,
                "<h2>Confusion matrix</h2>\n<p>Of the %" PRId64
                " samples of the latest evaluation. A row is a true class, and a column a predicted one.",
                o->count);
    if (shown < classes)
        lehr_append(w->page, " These are the %" PRId64 " of %" PRId64 " classes with the most mistakes.", shown,
                    classes);
    lehr_append(w->page, "</p>\n<div class=\"card\"><table class=\"matrix\">\n<tr><th></th>");
    for (int64_t i = 0; i < shown; i++)
        append_cell(w, "th", class_name(w, counts[i].class));
    lehr_append(w->page, "%s<th><small>recall</small></th></tr>\n",
                shown < classes ? "<th><small>others</small></th>" : "");
    for (int64_t i = 0; i < shown; i++)
        append_matrix_row(w, counts[i], cells[i], shown + (shown < classes), i);
    lehr_append(w->page, "</table></div>\n");
}

/* Residuals. */

static double residual_at(const lehr_outcomes *o, int64_t row, int64_t output) {
    return lehr_outcome_values(o, row)[o->outputs + output] - lehr_outcome_values(o, row)[output];
}

static void draw_residuals(const writer *w, int64_t output) {
    const lehr_outcomes *o = w->outcomes;
    const int64_t step = lehr_ceil_div(o->count, SHOWN_DOTS);
    double low = INFINITY, high = -INFINITY, widest = 0;
    for (int64_t row = 0; row < o->count; row += step) {
        if (isfinite(residual_at(o, row, output))) {
            low = fmin(low, lehr_outcome_values(o, row)[output]);
            high = fmax(high, lehr_outcome_values(o, row)[output]);
            widest = fmax(widest, fabs(residual_at(o, row, output)));
        }
    }
    if (low > high)
        return;
    const lehr_chart chart = {w->page, lehr_axis_over(low, high, 0), lehr_axis_over(-widest, widest, 0)};
    lehr_append(w->page, "<figure style=\"--c:var(--c1)\"><figcaption>");
    append_cell(w, "span", target_name(w, output));
    lehr_append(w->page, "<small>true less predicted</small></figcaption>\n");
    lehr_start_chart(&chart, "residuals by prediction", "predicted");
    lehr_append(w->page, "<polyline style=\"--c:var(--dim)\" points=\"%d,%d %d,%d\"/>\n<g opacity=\".6\">",
                lehr_chart_x(&chart, chart.x.low), lehr_chart_y(&chart, 0), lehr_chart_x(&chart, chart.x.high),
                lehr_chart_y(&chart, 0));
    for (int64_t row = 0; row < o->count; row += step)
        if (isfinite(residual_at(o, row, output)))
            lehr_append(w->page, "<circle cx=\"%d\" cy=\"%d\" r=\"26\"/>\n",
                        lehr_chart_x(&chart, lehr_outcome_values(o, row)[output]),
                        lehr_chart_y(&chart, residual_at(o, row, output)));
    lehr_append(w->page, "</g></svg></figure>\n");
}

static void append_plots(const writer *w) {
    const lehr_outcomes *o = w->outcomes;
    lehr_append(w->page, "<h2>Residuals</h2>\n<p>Of %s %" PRId64 " samples of the latest evaluation.</p>\n<main>\n",
                o->count > SHOWN_DOTS ? "an even part of the" : "the", o->count);
    for (int64_t output = 0; output < lehr_min(o->outputs, SHOWN_PLOTS); output++)
        draw_residuals(w, output);
    lehr_append(w->page, "</main>\n");
}

/* The worst mistakes. */

typedef struct {
    int64_t row, output;
    double size; /* above 0 for a mistake */
} mistake;

/* Numbers of several units are compared in the units that they were trained in. */
static double size_of_mistake(const writer *w, int64_t row, int64_t output) {
    const lehr_normalization n = w->data->target_normalization;
    if (w->outcomes->kind == LEHR_NUMBER_OUTCOMES)
        return fabs(residual_at(w->outcomes, row, output)) / (n.count > 0 ? n.std[output % n.count] : 1);
    const choice c = choice_at(w->outcomes, row, output);
    return c.label == c.predicted ? 0 : -log(c.label_probability);
}

static void find_worst(const writer *w, mistake worst[SHOWN_MISTAKES]) {
    for (int64_t row = 0; row < w->outcomes->count; row++) {
        for (int64_t output = 0; output < answers_of(w->outcomes); output++) {
            const mistake m = {row, output, size_of_mistake(w, row, output)};
            for (int i = SHOWN_MISTAKES - 1; i >= 0 && m.size > worst[i].size; i--) {
                if (i + 1 < SHOWN_MISTAKES)
                    worst[i + 1] = worst[i];
                worst[i] = m;
            }
        }
    }
}

static void append_choice(const writer *w, double class, double probability) {
    char number[LEHR_NUMBER_BYTES];
    lehr_append(w->page, "<td>");
    lehr_append_escaped(w->page, class_name(w, (int64_t) class));
    lehr_append(w->page, " <small>%s%%</small></td>",
                lehr_decimal_text(number, round(1000 * probability) / 10, SHOWN_DIGITS));
}

static void append_mistake(const writer *w, mistake m) {
    const lehr_outcomes *o = w->outcomes;
    lehr_append(w->page, "<tr>");
    append_cell(w, "td", lehr_sample_name(w->page->arena, w->data, lehr_outcome_index(o, m.row)));
    if (answers_of(o) > 1)
        append_cell(w, "td", target_name(w, m.output));
    if (o->kind == LEHR_NUMBER_OUTCOMES) {
        const double *values = lehr_outcome_values(o, m.row);
        const double shown[] = {values[o->outputs + m.output], values[m.output], residual_at(o, m.row, m.output)};
        char number[LEHR_NUMBER_BYTES];
        for (int i = 0; i < LEHR_LENGTH(shown); i++)
            append_cell(w, "td",
                        lehr_decimal_text(number, shown[i], lehr_digits_for(shown[i], shown[2], SHOWN_DIGITS)));
    } else {
        const choice c = choice_at(o, m.row, m.output);
        append_choice(w, c.label, c.label_probability);
        append_choice(w, c.predicted, c.predicted_probability);
    }
    lehr_append(w->page, "</tr>\n");
}

static void append_worst(const writer *w) {
    mistake worst[SHOWN_MISTAKES] = {0};
    find_worst(w, worst);
    if (worst[0].size == 0)
        return;
    lehr_append(w->page,
                "<h2>Worst mistakes</h2>\n<div "
                "class=\"card\"><table>\n<tr><th>Sample</th>%s<th>True</th><th>Predicted</th>%s</tr>\n",
                answers_of(w->outcomes) > 1 ? "<th>Target</th>" : "",
                w->outcomes->kind == LEHR_NUMBER_OUTCOMES ? "<th>Residual</th>" : "");
    for (int i = 0; i < SHOWN_MISTAKES && worst[i].size > 0; i++)
        append_mistake(w, worst[i]);
    lehr_append(w->page, "</table></div>\n");
}

void lehr_append_mistakes(lehr_text *page, const lehr_outcomes *outcomes, const lehr_dataset *data) {
    const writer w = {page, outcomes, data};
    (outcomes->kind == LEHR_NUMBER_OUTCOMES ? append_plots : append_matrix)(&w);
    append_worst(&w);
}
