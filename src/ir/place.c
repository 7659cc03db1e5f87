/* Where an error points: the module and the source line being recorded. */
#include <stdio.h>
#include <string.h>

#include "ir/graph.h"

void lehr_enter_line(lehr_graph *g, const char *file, int line) {
    if (!g || !LEHR_PUSH(g->arena, g->outer_lines, {g->place.file, g->place.line}))
        return;
    g->place.file = file;
    g->place.line = line;
}

lehr_value lehr_leave_line(lehr_graph *g, lehr_value result) {
    if (g && g->outer_lines.count > 0) {
        const lehr_source_line outer = g->outer_lines.at[--g->outer_lines.count];
        g->place.file = outer.file;
        g->place.line = outer.line;
    }
    return result;
}

const char *lehr_place_text(lehr_arena *arena, const lehr_place *place) {
    lehr_text text = {.arena = arena};
    if (place->module && *place->module)
        lehr_append(&text, " in %s", place->module);
    if (place->file) {
        const char *slash = strrchr(place->file, '/');
        lehr_append(&text, " (%s:%d)", slash ? slash + 1 : place->file, place->line);
    }
    return lehr_string(&text);
}

lehr_value lehr_refuse(lehr_graph *g, lehr_status status, const char *op, const char *format, ...) {
    if (!g || g->arena->error->status != LEHR_OK)
        return LEHR_NO_VALUE;
    char reason[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    const char *place = lehr_place_text(g->arena, &g->place);
    if (op || *place)
        lehr_error_set(g->arena->error, status, "%s%s: %s", op ? op : "step", place, reason);
    else
        lehr_error_set(g->arena->error, status, "%s", reason);
    return LEHR_NO_VALUE;
}
