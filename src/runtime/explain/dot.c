/* The report as a Graphviz picture: a box for each kernel, and an arrow to each that reads its result. */
#include <math.h>

#include "runtime/explain/explain.h"

enum {
    BOX_COLUMNS = 44,
    FAR = 48, /* kernels apart; many longer arrows would hide the picture, and take Graphviz minutes */
};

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

static void write_label(lehr_text *text, const lehr_report *r, int number, int columns) {
    const lehr_kernel_report *k = &r->kernels[number];
    lehr_arena *a = text->arena;
    lehr_text title = {.arena = a}, far = {.arena = a};
    lehr_append(&title, "%d. %s", number, k->op_count ? "" : k->name);
    for (int i = 0; i < k->op_count; i++)
        lehr_append(&title, "%s%s", i ? ", " : "", k->ops[i]);
    for (int i = 0; i < k->source_count; i++)
        if (number - k->sources[i] > FAR)
            lehr_append(&far, "%s%d", far.length ? ", " : "also reads ", k->sources[i]);
    write_label_lines(text, lehr_string(&title), columns);
    write_label_lines(text, k->where, columns);
    write_label_lines(text, lehr_string(&far), columns);
    lehr_append(text, "%s, %s%s%s\\l", lehr_amount_text(a, k->flops, "FLOP"),
                lehr_amount_text(a, (double)k->bytes, "B"), r->is_profile ? ", " : "",
                r->is_profile ? lehr_seconds_text(a, k->seconds) : "");
}

static void write_dot(lehr_text *text, const lehr_report *r, int columns) {
    double dearest = 0;
    for (int i = 0; i < r->kernel_count; i++)
        dearest = fmax(dearest, cost_of(r, &r->kernels[i]));
    lehr_append(text,
                "digraph step {\n"
                "  graph [fontname=Helvetica, labelloc=t, ranksep=0.3,\n"
                "         label=\"Blue is forward, and orange is backward or update. The deeper, the more %s.\"]\n"
                "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", color=gray40]\n"
                "  edge [color=gray55, arrowsize=0.6]\n",
                r->is_profile ? "time" : "FLOPs");
    for (int i = 0; i < r->kernel_count; i++) {
        const lehr_kernel_report *k = &r->kernels[i];
        const double depth = dearest > 0 ? sqrt(cost_of(r, k) / dearest) : 0;
        lehr_append(text, "  k%d [fillcolor=\"0.%02d 0.%02d 1\", label=\"", i, hue_of(k), 8 + (int)(55 * depth));
        write_label(text, r, i, columns);
        lehr_append(text, "\"]\n");
        for (int j = 0; j < k->source_count; j++)
            if (i - k->sources[j] <= FAR)
                lehr_append(text, "  k%d -> k%d\n", k->sources[j], i);
    }
    lehr_append(text, "}\n");
}

const char *lehr_report_dot(const lehr_report *report) { return lehr_write_report(write_dot, report, BOX_COLUMNS); }
