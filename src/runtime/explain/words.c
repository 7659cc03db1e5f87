/* How places and amounts are put into words, for the text and the picture alike. */
#include <limits.h>
#include <string.h>

#include "base/printable.h"
#include "runtime/explain/explain.h"

static bool same_role(const lehr_origin *a, const lehr_origin *b) {
    return a->is_backward == b->is_backward && a->is_update == b->is_update;
}
static bool same_module(const lehr_origin *a, const lehr_origin *b) {
    return same_role(a, b) && strcmp(a->module, b->module) == 0;
}
static bool same_file(const lehr_origin *a, const lehr_origin *b) {
    return same_role(a, b) && strcmp(a->file, b->file) == 0;
}

typedef struct {
    const lehr_origin *first, *end;
} origins;

static bool is_first_with(bool (*same)(const lehr_origin *, const lehr_origin *), origins all, const lehr_origin *o) {
    while (!same(all.first, o))
        all.first++;
    return all.first == o;
}

/* The file's least line after `line`, or INT_MAX. */
static int next_line(origins all, const lehr_origin *in_file, int line) {
    int next = INT_MAX;
    for (const lehr_origin *o = in_file; o < all.end; o++)
        if (same_file(o, in_file) && o->line > line && o->line < next)
            next = o->line;
    return next;
}

static void write_lines(lehr_text *text, origins all, const lehr_origin *first) {
    const char *slash = strrchr(first->file, '/');
    lehr_append(text, "%s%s", text->length ? ", " : "", slash ? slash + 1 : first->file);
    char before = ':';
    for (int line = next_line(all, first, 0); line < INT_MAX; line = next_line(all, first, line), before = ',')
        lehr_append(text, "%c%d", before, line);
}

/* Whether another origin names a module within this one's, and so names this one too. */
static bool is_implied(origins all, const lehr_origin *o) {
    const size_t length = strlen(o->module);
    for (const lehr_origin *other = all.first; other < all.end; other++)
        if (same_role(other, o) && strncmp(other->module, o->module, length) == 0 && other->module[length] == '.')
            return true;
    return false;
}

static void write_role(lehr_text *text, origins all, const lehr_origin *first) {
    lehr_text modules = {.arena = text->arena}, lines = {.arena = text->arena};
    for (const lehr_origin *o = first; o < all.end; o++) {
        if (same_role(o, first) && *o->module && is_first_with(same_module, all, o) && !is_implied(all, o))
            lehr_append(&modules, "%s%s", modules.length ? ", " : "", o->module);
        if (same_role(o, first) && *o->file && is_first_with(same_file, all, o))
            write_lines(&lines, all, o);
    }
    if (first->is_update && !modules.length)
        lehr_append(&modules, "state");
    const char *role = first->is_update ? "updates " : first->is_backward ? "backward " : "";
    lehr_append(text, "%s%s%s", text->length ? "; " : "", role, lehr_string(&modules));
    if (lines.length)
        lehr_append(text, modules.length ? " (%s)" : "%s", lehr_string(&lines));
}

const char *lehr_origins_text(lehr_arena *arena, const lehr_origin *first, int count) {
    lehr_text text = {.arena = arena};
    for (int i = 0; i < count; i++) {
        const origins all = {first, first + count};
        if (is_first_with(same_role, all, &first[i]))
            write_role(&text, all, &first[i]);
    }
    return lehr_string(&text);
}

static int decimals_for(double number) { return number < 9.995 ? 2 : number < 99.95 ? 1 : 0; }

const char *lehr_amount_text(lehr_arena *arena, double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    int i = 0;
    for (; amount >= 999.5 && i + 1 < LEHR_LENGTH(prefixes); i++)
        amount /= 1000;
    return lehr_format(arena, "%.*f%s%s%s", i ? decimals_for(amount) : 0, amount, i || *unit ? " " : "", prefixes[i],
                       unit);
}

const char *lehr_seconds_text(lehr_arena *arena, double seconds) {
    static const char *const units[] = {"s", "ms", "us"};
    int i = 0;
    for (; seconds < 0.9995 && i + 1 < LEHR_LENGTH(units); i++)
        seconds *= 1000;
    return lehr_format(arena, "%.*f %s", decimals_for(seconds), seconds, units[i]);
}

const char *lehr_wrap(lehr_arena *arena, const char *line, int columns, const char *between) {
    lehr_text text = {.arena = arena};
    for (int used = 0; *(line += strspn(line, " "));) {
        const size_t bytes = strcspn(line, " ");
        const int width = lehr_character_count(line, bytes);
        const bool fits = used + 1 + width <= columns;
        lehr_append(&text, "%s%.*s", !used ? "" : fits ? " " : between, (int)bytes, line);
        used = used && fits ? used + 1 + width : width;
        line += bytes;
    }
    return lehr_string(&text);
}

typedef struct {
    lehr_report_writer *write;
    const lehr_report *report;
    int columns;
    lehr_text text;
} writing;

static void do_writing(void *argument) {
    writing *w = argument;
    w->write(&w->text, w->report, w->columns);
}

const char *lehr_write_report(lehr_report_writer *write, const lehr_report *report, int columns) {
    if (!report)
        return NULL;
    writing w = {write, report, columns, {.arena = &report->context->report_arena}};
    return lehr_protect(&report->context->error, do_writing, &w) ? lehr_string(&w.text) : NULL;
}
