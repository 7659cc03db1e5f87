/* The report for a terminal. The long list of kernels comes first, so that the totals stay on the screen. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/printable.h"
#include "runtime/explain/explain.h"

enum {
    FEWEST_COLUMNS = 40,
    ROOM_FOR_ORIGINS = 36, /* with less beside the numbers, they get lines of their own */
    LABEL_COLUMNS = 13,
    DEAREST = 8,
};

typedef struct {
    lehr_text *text;
    lehr_arena *arena;
    const lehr_report *report;
    int columns;
    int number_columns, name_columns;
} page;

static int width_of(const char *string) { return lehr_character_count(string, strlen(string)); }

/* Continues a line that has reached the column `indent`, and ends it. */
static void write_hanging(const page *p, int indent, const char *line) {
    lehr_append(p->text, "%s\n",
                lehr_wrap(p->arena, line, p->columns - indent, lehr_format(p->arena, "\n%*s", indent, "")));
}

static const char *title_of(const page *p, const lehr_kernel_report *k) {
    return k->op_count > 1 ? lehr_format(p->arena, "%s +%d", k->name, k->op_count - 1) : k->name;
}

typedef struct {
    const char *number, *name, *flops, *bytes, *where;
    const char *time, *flops_share, *bandwidth_share;
} row;

static void write_row(const page *p, const row *r) {
    lehr_text line = {.arena = p->arena};
    lehr_append(&line, "%*s  %s%*s %7s %8s", p->number_columns, r->number, r->name, p->name_columns - width_of(r->name),
                "", r->flops, r->bytes);
    if (p->report->is_profile)
        lehr_append(&line, " %8s %4s %6s", r->time, r->flops_share, r->bandwidth_share);
    const int used = width_of(line.chars) + 2, below = p->number_columns + 4;
    const bool is_beside = p->columns - used >= ROOM_FOR_ORIGINS || used + width_of(r->where) <= p->columns;
    if (!*r->where)
        lehr_append(p->text, "%s", line.chars);
    else if (is_beside)
        lehr_append(p->text, "%s  ", line.chars);
    else
        lehr_append(p->text, "%s\n%*s", line.chars, below, "");
    write_hanging(p, is_beside ? used : below, r->where);
}

static void write_heading(const page *p, const char *title) {
    lehr_append(p->text, "%s\n", title);
    write_row(p, &(row){"#", "kernel", "FLOPs", "bytes", "where", "time", "FMA", "memory"});
}

static void write_kernel(const page *p, const lehr_kernel_report *k) {
    lehr_arena *a = p->arena;
    write_row(p, &(row){lehr_format(a, "%td", k - p->report->kernels), title_of(p, k),
                        lehr_amount_text(a, k->flops, ""), lehr_amount_text(a, (double)k->bytes, "B"), k->where,
                        lehr_seconds_text(a, k->seconds), lehr_format(a, "%.0f%%", 100 * k->flops_share),
                        lehr_format(a, "%.0f%%", 100 * k->bandwidth_share)});
}

static int dearest_first(const void *first, const void *second) {
    const lehr_kernel_report *a = *(const lehr_kernel_report *const *)first;
    const lehr_kernel_report *b = *(const lehr_kernel_report *const *)second;
    const double lead = a->seconds != b->seconds ? a->seconds - b->seconds : a->flops - b->flops;
    return lead > 0 ? -1 : lead < 0 ? 1 : (int)(a - b);
}

static void write_dearest(const page *p) {
    const lehr_report *r = p->report;
    const lehr_kernel_report **order = LEHR_NEW(p->arena, const lehr_kernel_report *, r->kernel_count);
    for (int i = 0; i < r->kernel_count; i++)
        order[i] = &r->kernels[i];
    qsort(order, (size_t)r->kernel_count, sizeof(lehr_kernel_report *), dearest_first);
    write_heading(p, r->is_profile ? "The slowest kernels" : "The kernels with the most FLOPs");
    for (int i = 0; i < DEAREST; i++)
        write_kernel(p, order[i]);
    lehr_append(p->text, "\n");
}

static void write_kernels(page *p) {
    const lehr_report *r = p->report;
    p->number_columns = width_of(lehr_format(p->arena, "%d", r->kernel_count - 1));
    p->name_columns = width_of("kernel");
    for (int i = 0; i < r->kernel_count; i++)
        p->name_columns = (int)lehr_max(p->name_columns, width_of(title_of(p, &r->kernels[i])));
    write_heading(p, "Kernels in order; +N is how many other ops are fused in");
    for (int i = 0; i < r->kernel_count; i++)
        write_kernel(p, &r->kernels[i]);
    lehr_append(p->text, "\n");
    if (r->kernel_count > 3 * DEAREST)
        write_dearest(p);
}

LEHR_PRINTF(3) static void write_fact(const page *p, const char *label, const char *format, ...) {
    lehr_text line = {.arena = p->arena};
    va_list arguments;
    va_start(arguments, format);
    lehr_vappend(&line, format, arguments);
    va_end(arguments);
    lehr_append(p->text, "%-*s", LABEL_COLUMNS, label);
    write_hanging(p, LABEL_COLUMNS, lehr_string(&line));
}

static const char *at(const page *p, const char *where) {
    return *where ? lehr_format(p->arena, ", at %s", where) : "";
}

static const char *range_of(const page *p, const lehr_symbol_report *s) {
    if (s->is_pinned)
        return "compiled in, so another value compiles again";
    return s->max == INT64_MAX ? lehr_format(p->arena, "may be %" PRId64 " or more", s->min)
                               : lehr_format(p->arena, "may be %" PRId64 " to %" PRId64, s->min, s->max);
}

static void write_constraint(const page *p, const lehr_constraint_report *c) {
    if (c->is_specialised)
        write_fact(p, "", "- %s reads %s%s; what is recorded from it compiles again for each value", c->op, c->relation,
                   at(p, c->where));
    else
        write_fact(p, "", "- %s needs %s%s", c->op, c->relation, at(p, c->where));
}

static void write_symbols(const page *p) {
    if (p->report->symbol_count == 0)
        write_fact(p, "symbols", "none");
    for (int i = 0; i < p->report->symbol_count; i++) {
        const lehr_symbol_report *s = &p->report->symbols[i];
        write_fact(p, i ? "" : "symbols", "%s is %" PRId64 " here; %s", s->name, s->value, range_of(p, s));
        for (int j = 0; j < s->constraint_count; j++)
            write_constraint(p, &s->constraints[j]);
    }
}

static void write_breaks(const page *p) {
    if (p->report->break_count == 0)
        write_fact(p, "breaks", "none");
    for (int i = 0; i < p->report->break_count; i++)
        write_fact(p, i ? "" : "breaks", "%d. %s%s", i + 1, p->report->breaks[i].reason,
                   at(p, p->report->breaks[i].where));
}

/* "kernels 3-5, 9" */
static const char *overlaps_of(const page *p, const lehr_bucket_report *b) {
    lehr_text text = {.arena = p->arena};
    for (int first = 0, end = 0; first < b->overlap_count; first = end) {
        for (end++; end < b->overlap_count && b->overlaps[end] == b->overlaps[end - 1] + 1;)
            end++;
        lehr_append(&text, "%s%d", first ? ", " : b->overlap_count > 1 ? "kernels " : "kernel ", b->overlaps[first]);
        if (end - first > 1)
            lehr_append(&text, "-%d", b->overlaps[end - 1]);
    }
    return b->overlap_count ? lehr_string(&text) : "no kernel";
}

static void write_buckets(const page *p) {
    for (int i = 0; i < p->report->bucket_count; i++) {
        const lehr_bucket_report *b = &p->report->buckets[i];
        lehr_text names = {.arena = p->arena};
        for (int j = 0; j < b->parameter_count; j++)
            lehr_append(&names, "%s%s", j ? ", " : "", b->parameters[j]);
        write_fact(p, i ? "" : "buckets", "%d. %s, overlaps %s: %s", i,
                   lehr_amount_text(p->arena, (double)b->bytes, "B"), overlaps_of(p, b), lehr_string(&names));
    }
}

static void write_exchange(const page *p) {
    const lehr_report *r = p->report;
    if (r->sharded_bytes > 0)
        write_fact(p, "sharded", "%s of parameters, of which a rank holds 1/%d",
                   lehr_amount_text(p->arena, (double)r->sharded_bytes, "B"), lehr_rank_count(r->context));
    if (r->sent_bytes > 0)
        write_fact(p, "traffic", "a rank sends %s, and receives as much",
                   lehr_amount_text(p->arena, (double)r->sent_bytes, "B"));
}

static void write_profile(const page *p) {
    const lehr_report *r = p->report;
    lehr_arena *a = p->arena;
    const double rate = r->seconds > 0 ? r->flops / r->seconds : 0;
    write_fact(p, "time", "%s, at %s, which is %.0f%% of the peak", lehr_seconds_text(a, r->seconds),
               lehr_amount_text(a, rate, "FLOP/s"), 100 * rate / r->peak_flops_per_second);
    write_fact(p, "roofline", "%.0f%%: the kernels' FLOPs or bytes would take %s; %.1f%% of the time is serial",
               100 * r->roofline_share, lehr_seconds_text(a, r->roofline_share * r->seconds), 100 * r->serial_share);
    const char *where = lehr_backend_ops(r->backend)->memory
                            ? "the GPU"
                            : lehr_format(a, "%d thread%s", r->threads, r->threads == 1 ? "" : "s");
    write_fact(p, "machine", "peaks at %s (FMA) and %s (memory) on %s",
               lehr_amount_text(a, r->peak_flops_per_second, "FLOP/s"),
               lehr_amount_text(a, r->peak_bytes_per_second, "B/s"), where);
}

static void write_totals(const page *p) {
    const lehr_report *r = p->report;
    lehr_arena *a = p->arena;
    const bool is_eager = r->backend == LEHR_BACKEND_EAGER;
    write_fact(p, "backend", "%s",
               is_eager ? "eager, which runs op by op and fuses nothing" : lehr_backend_ops(r->backend)->name);
    write_fact(p, "graphs", "%d", r->graphs);
    write_breaks(p);
    write_symbols(p);
    write_buckets(p);
    write_exchange(p);
    write_fact(p, "kernels", "%d, which do %s and move %s", r->kernel_count, lehr_amount_text(a, r->flops, "FLOP"),
               lehr_amount_text(a, (double)r->bytes, "B"));
    write_fact(p, "peak memory", "%s%s: %s of tensors, and %s for the step's own use", is_eager ? "about " : "",
               lehr_amount_text(a, (double)r->peak_bytes, "B"), lehr_amount_text(a, (double)r->tensor_bytes, "B"),
               lehr_amount_text(a, (double)(r->peak_bytes - r->tensor_bytes), "B"));
    if (r->is_profile)
        write_profile(p);
}

static void write_text(lehr_text *text, const lehr_report *report, int columns) {
    page p = {.text = text, .arena = text->arena, .report = report, .columns = (int)lehr_max(columns, FEWEST_COLUMNS)};
    if (report->kernel_count > 0)
        write_kernels(&p);
    write_totals(&p);
}

const char *lehr_report_text(const lehr_report *report, int columns) {
    return lehr_write_report(write_text, report, columns);
}
