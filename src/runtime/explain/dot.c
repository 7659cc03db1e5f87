/* The report as a Graphviz picture: a box for each kernel, and an arrow to each that reads its result. */
#include <math.h>

#include "runtime/explain/explain.h"

/* Arrows that are long or fan out widely would hide the picture, so a box names those sources instead. */
enum { FAR = 48, MOST_READERS = 10, BOX_COLUMNS = 44 };

typedef struct {
    lehr_text *text;
    const lehr_report *report;
    int columns;
    int *readers; /* by kernel */
    double dearest;
    int latest_loner; /* a kernel with no arrow at all; -1 before the first */
} picture;

static bool has_arrow(const picture *p, int source, int reader) {
    const lehr_kernel_report *k = &p->report->kernels[reader];
    bool is_nearest = true;
    for (int i = 0; i < k->source_count; i++)
        is_nearest = is_nearest && (k->sources[i] <= source || p->readers[k->sources[i]] > MOST_READERS);
    return p->readers[source] <= MOST_READERS && (reader - source <= FAR || is_nearest);
}

/* In a label, Graphviz gives a meaning to a backslash and to HTML's entities. */
static void write_label_lines(lehr_text *text, const char *line, int columns) {
    for (const char *at = lehr_wrap(text->arena, line, columns, "\n"); *at; at++) {
        if (*at == '\n')
            lehr_append(text, "\\l");
        else if (*at == '&')
            lehr_append(text, "&amp;");
        else
            lehr_append(text, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    }
    lehr_append(text, "%s", *line ? "\\l" : "");
}

static double cost_of(const lehr_report *r, const lehr_kernel_report *k) {
    return r->is_profile ? k->seconds : k->flops;
}

/* In hundredths, as the locale might write a fraction with a comma. */
static int hue_of(const lehr_kernel_report *k) {
    enum { ORANGE = 8, BLUE = 58 };
    for (int i = 0; i < k->origin_count; i++)
        if (k->origins[i].is_backward || k->origins[i].is_update)
            return ORANGE;
    return BLUE;
}

static void write_label(const picture *p, int number) {
    lehr_text *text = p->text;
    const lehr_report *r = p->report;
    const lehr_kernel_report *k = &r->kernels[number];
    lehr_arena *a = text->arena;
    lehr_text title = {.arena = a}, others = {.arena = a};
    lehr_append(&title, "%d. %s", number, k->op_count ? "" : k->name);
    for (int i = 0; i < k->op_count; i++)
        lehr_append(&title, "%s%s", i ? ", " : "", k->ops[i]);
    for (int i = 0; i < k->source_count; i++)
        if (!has_arrow(p, k->sources[i], number))
            lehr_append(&others, "%s%d", others.length ? ", " : "also reads ", k->sources[i]);
    write_label_lines(text, lehr_string(&title), p->columns);
    write_label_lines(text, k->where, p->columns);
    write_label_lines(text, lehr_string(&others), p->columns);
    lehr_append(text, "%s, %s%s%s\\l", lehr_amount_text(a, k->flops, "FLOP"),
                lehr_amount_text(a, (double)k->bytes, "B"), r->is_profile ? ", " : "",
                r->is_profile ? lehr_seconds_text(a, k->seconds) : "");
}

static void write_kernel(picture *p, int number) {
    const lehr_kernel_report *k = &p->report->kernels[number];
    const double depth = p->dearest > 0 ? sqrt(cost_of(p->report, k) / p->dearest) : 0;
    lehr_append(p->text, "  k%d [fillcolor=\"0.%02d 0.%02d 1\", label=\"", number, hue_of(k), 8 + (int)(55 * depth));
    write_label(p, number);
    lehr_append(p->text, "\"]\n");
    bool is_loner = p->readers[number] == 0;
    for (int i = 0; i < k->source_count; i++)
        if (has_arrow(p, k->sources[i], number)) {
            lehr_append(p->text, "  k%d -> k%d\n", k->sources[i], number);
            is_loner = false;
        }
    if (is_loner && p->latest_loner >= 0) /* they form a column, not one wide row */
        lehr_append(p->text, "  k%d -> k%d [style=invis]\n", p->latest_loner, number);
    if (is_loner)
        p->latest_loner = number;
}

static void write_dot(lehr_text *text, const lehr_report *r, int columns) {
    picture p = {text, r, columns, LEHR_NEW(text->arena, int, r->kernel_count), .latest_loner = -1};
    for (int i = 0; i < r->kernel_count; i++) {
        p.dearest = fmax(p.dearest, cost_of(r, &r->kernels[i]));
        for (int j = 0; j < r->kernels[i].source_count; j++)
            p.readers[r->kernels[i].sources[j]]++;
    }
    lehr_append(text,
                "digraph step {\n"
                "  graph [fontname=Helvetica, labelloc=t, ranksep=0.3,\n"
                "         label=\"Blue is forward, and orange is backward or update. The deeper, the more %s.\"]\n"
                "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", color=gray40]\n"
                "  edge [color=gray55, arrowsize=0.6]\n",
                r->is_profile ? "time" : "FLOPs");
    for (int i = 0; i < r->kernel_count; i++)
        write_kernel(&p, i);
    lehr_append(text, "}\n");
}

const char *lehr_report_dot(const lehr_report *report) { return lehr_write_report(write_dot, report, BOX_COLUMNS); }
