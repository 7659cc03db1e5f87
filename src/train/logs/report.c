#include "train/logs/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "train/logs/chart.h"
#include "train/logs/log_file.h"
#include "train/logs/mistakes.h"

enum { MOST_DOTS = 40, SHOWN_DIGITS = 5 };

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2330;--dim:#5b6576;--rule:#e1e5eb;--page:#f6f7f9;--card:#fff;"
    "--c0:#2364c4;--c1:#d1600a;--c2:#15855c}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ef;--dim:#9aa5b5;--rule:#303846;--page:#12161d;--card:#1b212b;"
    "--c0:#6aa7ff;--c1:#ffa057;--c2:#4fd1a1}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);max-width:1140px;margin:auto;"
    "padding:24px 16px;overflow-wrap:anywhere}\n"
    "h1{font-size:24px;margin:0}h2{font-size:17px;margin:28px 0 8px}p{color:var(--dim);margin:2px 0 20px}\n"
    "main{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(440px,100%),1fr));gap:16px}\n"
    "figure,.card{margin:0;padding:12px 16px;background:var(--card);border:1px solid var(--rule);border-radius:8px;"
    "overflow-x:auto}\n"
    "figcaption span{margin-right:16px;font-weight:600;color:var(--c)}\n"
    "svg{display:block;width:100%}text{font-size:125px;fill:var(--dim)}line{stroke:var(--rule);stroke-width:10}\n"
    "polyline{fill:none;stroke:var(--c);stroke-width:18;stroke-linejoin:round}circle{fill:var(--c)}"
    "polygon{fill:var(--c);opacity:.18}\n"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums;white-space:nowrap}\n"
    "th,td{padding:5px 10px;text-align:right}th:first-child,td:first-child{text-align:left}"
    "td{border-top:1px solid var(--rule)}small{color:var(--dim)}pre{font-size:13px}\n"
    "h2+p{margin:0 0 8px}.matrix{width:auto}.matrix td{min-width:28px;border:1px solid var(--rule)}"
    ".matrix td,.matrix th+th{text-align:center}.matrix td:last-child{border:0}\n";

/* Curves. */

static int x_of(const lehr_chart *c, const lehr_curve_bin *bin) {
    return lehr_chart_x(c, bin->step_sum / (double)bin->count);
}
static double mean_of(const lehr_curve_bin *bin) { return bin->sum / (double)bin->count; }

/* Where a point is the mean of several values, a band shows their range. */
static void draw_curve(const lehr_chart *c, const lehr_curve *curve, int colour) {
    const lehr_curve_bin *first = curve->bins, *end = first + curve->bin_count;
    lehr_append(c->page, "<g style=\"--c:var(--c%d)\">", colour);
    if (curve->values_per_bin > 1) {
        lehr_append(c->page, "<polygon points=\"");
        for (const lehr_curve_bin *bin = first; bin < end; bin++)
            lehr_append(c->page, "%d,%d ", x_of(c, bin), lehr_chart_y(c, bin->high));
        for (const lehr_curve_bin *bin = end; bin > first; bin--)
            lehr_append(c->page, "%d,%d ", x_of(c, bin - 1), lehr_chart_y(c, bin[-1].low));
        lehr_append(c->page, "\"/>\n");
    }
    lehr_append(c->page, "<polyline points=\"");
    for (const lehr_curve_bin *bin = first; bin < end; bin++)
        lehr_append(c->page, "%d,%d ", x_of(c, bin), lehr_chart_y(c, mean_of(bin)));
    lehr_append(c->page, "\"/>\n");
    char value[LEHR_NUMBER_BYTES];
    for (const lehr_curve_bin *bin = first; curve->bin_count <= MOST_DOTS && bin < end; bin++)
        lehr_append(c->page, "<circle cx=\"%d\" cy=\"%d\" r=\"32\"><title>%s at step %.0f</title></circle>\n",
                    x_of(c, bin), lehr_chart_y(c, mean_of(bin)), lehr_decimal_text(value, mean_of(bin), SHOWN_DIGITS),
                    bin->step_sum);
    lehr_append(c->page, "</g>\n");
}

/* "loss/train" and "loss/eval" share a chart. */
static size_t family_length(const char *name) {
    const char *slash = strrchr(name, '/');
    return slash && (strcmp(slash, "/train") == 0 || strcmp(slash, "/eval") == 0) ? (size_t)(slash - name)
                                                                                  : strlen(name);
}

static bool belongs_with(const lehr_curve *curve, const lehr_curve *other) {
    const size_t length = family_length(other->name);
    return curve->bin_count > 0 && family_length(curve->name) == length &&
           strncmp(curve->name, other->name, length) == 0;
}

static int colour_of(const lehr_curve *curve) {
    const char *phase = curve->name + family_length(curve->name);
    return strcmp(phase, "/train") == 0 ? 0 : *phase ? 1 : 2;
}

static void draw_chart(lehr_text *page, const lehr_curves *curves, const lehr_curve *head, int64_t last_step) {
    double low = INFINITY, high = -INFINITY;
    lehr_append(page, "<figure><figcaption>");
    LEHR_EACH (curve, *curves) {
        if (!belongs_with(*curve, head))
            continue;
        low = fmin(low, (*curve)->lowest.value);
        high = fmax(high, (*curve)->highest.value);
        lehr_append(page, "<span style=\"--c:var(--c%d)\">", colour_of(*curve));
        lehr_append_escaped(page, (*curve)->name);
        lehr_append(page, "</span>");
    }
    lehr_append(page, "</figcaption>\n");
    lehr_chart c = {page, lehr_axis_over(0, fmax((double)last_step, 1), 1), lehr_axis_over(low, high, 0)};
    c.x.high = fmax((double)last_step, 1);
    lehr_start_chart(&c, lehr_format(page->arena, "%.*s by step", (int)family_length(head->name), head->name), "step");
    LEHR_EACH (curve, *curves)
        if (belongs_with(*curve, head))
            draw_curve(&c, *curve, colour_of(*curve));
    lehr_append(page, "</svg></figure>\n");
}

static void draw_charts(lehr_text *page, const lehr_curves *curves) {
    int64_t last_step = 0;
    LEHR_EACH (curve, *curves)
        last_step = (*curve)->last.step > last_step ? (*curve)->last.step : last_step;
    lehr_append(page, "<main>\n");
    LEHR_EACH (curve, *curves) {
        bool is_drawn = (*curve)->bin_count == 0;
        for (lehr_curve **earlier = curves->at; earlier < curve; earlier++)
            is_drawn |= belongs_with(*earlier, *curve);
        if (!is_drawn)
            draw_chart(page, curves, *curve, last_step);
    }
    lehr_append(page, "</main>\n");
}

/* The page. */

static void append_cell(lehr_text *page, lehr_point point, bool exists) {
    char value[LEHR_NUMBER_BYTES];
    if (exists)
        lehr_append(page, "<td>%s <small>at %" PRId64 "</small></td>",
                    lehr_decimal_text(value, point.value, SHOWN_DIGITS), point.step);
    else
        lehr_append(page, "<td></td>");
}

static void append_table(lehr_text *page, const lehr_curves *curves) {
    lehr_append(page, "<h2>Values</h2>\n<div class=\"card\"><table>\n"
                      "<tr><th>Name</th><th>Last</th><th>Lowest</th><th>Highest</th></tr>\n");
    LEHR_EACH (curve, *curves) {
        lehr_append(page, "<tr><td>");
        lehr_append_escaped(page, (*curve)->name);
        lehr_append(page, "</td>");
        append_cell(page, (*curve)->last, true);
        append_cell(page, (*curve)->lowest, (*curve)->bin_count > 0);
        append_cell(page, (*curve)->highest, (*curve)->bin_count > 0);
        lehr_append(page, "</tr>\n");
    }
    lehr_append(page, "</table></div>\n");
}

bool lehr_write_run_report(const lehr_run_report *report, const char *path, lehr_error *error) {
    lehr_arena arena = {.error = error};
    lehr_text page = {.arena = &arena}, title = page;
    lehr_append_escaped(&title, report->title);
    lehr_append(&page,
                "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                "<title>%s</title>\n<style>\n%s</style>\n<h1>%s</h1>\n<p>",
                lehr_string(&title), style, lehr_string(&title));
    lehr_append_escaped(&page, report->status);
    lehr_append(&page, "</p>\n");
    if (report->curves->count > 0) {
        draw_charts(&page, report->curves);
        append_table(&page, report->curves);
    }
    if (report->outcomes && report->outcomes->count > 0)
        lehr_append_mistakes(&page, report->outcomes, report->eval_data);
    if (report->settings) {
        lehr_append(&page, "<h2>Recipe</h2>\n<pre class=\"card\">");
        lehr_append_escaped(&page, report->settings);
        lehr_append(&page, "</pre>\n");
    }
    lehr_append(&page, "</html>\n");
    const bool written = error->status == LEHR_OK && lehr_write_file(path, lehr_string(&page), page.length, error);
    lehr_arena_release(&arena);
    return written;
}
