/* Which columns of a table are its inputs, and which its targets. */
#include <math.h>
#include <string.h>

#include "data/datasets/table.h"
#include "data/formats/csv_header.h"
#include "data/formats/text_file.h"
#include "runtime/context.h"

enum { MAX_LISTED_BYTES = 200, MAX_INDICES = 8 };

/* Columns by name. */

/* A name that is not found may only be in another encoding. */
static bool refuse_column(lehr_table *t, const char *name, bool is_repeated) {
    lehr_text all = {.arena = &t->scratch};
    for (int i = 0; i < t->csv.width && all.length < MAX_LISTED_BYTES; i++)
        lehr_append(&all, "%s%.80s", i ? ", " : "", t->names[i]);
    lehr_require_utf8(t->context, t->csv.file->name, lehr_span_between(t->csv.file->span.bytes, t->csv.at));
    return lehr_fail(t->context, LEHR_ERROR_FILE, "%s has %s column \"%.80s\"; its columns are %s%s", t->csv.file->name,
                     is_repeated ? "more than one" : "no", name, lehr_string(&all),
                     all.length < MAX_LISTED_BYTES ? "" : " and so on");
}

typedef struct {
    lehr_columns columns;
    int taken;
} namesakes;

/* A name that several columns have must be listed once for each, and takes them in their order. */
static bool add_named(lehr_table *t, const char *const *names, lehr_columns *list) {
    lehr_map by_name = {.arena = &t->scratch};
    for (int i = 0; i < t->csv.width; i++) {
        void **place = lehr_map_slot(&by_name, t->names[i], strlen(t->names[i]));
        if (place && !*place)
            *place = LEHR_NEW(&t->scratch, namesakes, 1);
        namesakes *n = place ? *place : NULL;
        if (!n || !LEHR_PUSH(&t->scratch, n->columns, i))
            return false;
    }
    for (const char *const *name = names; *name; name++) {
        namesakes *n = lehr_map_find(&by_name, *name, strlen(*name));
        if (!n)
            return refuse_column(t, *name, false);
        if (!LEHR_PUSH(&t->scratch, *list, n->columns.at[n->taken++ % n->columns.count]))
            return false;
    }
    for (const char *const *name = names; *name; name++) {
        const namesakes *n = lehr_map_find(&by_name, *name, strlen(*name));
        if (n->taken < n->columns.count)
            return refuse_column(t, *name, true);
    }
    return true;
}

/* Indices. */

/* An index, or what follows a last separator. */
static bool is_unnamed(const lehr_table *t, int column) {
    const char *name = t->names[column];
    if (t->reads_as_0_1)
        return !*name || strcmp(name, "Unnamed: 0") == 0;
    return lehr_is_made_up_name(name);
}

static bool holds_row_numbers(const lehr_table *t, int column, bool must_rise) {
    lehr_csv ahead = lehr_csv_ahead(&t->csv);
    for (double previous = -1; lehr_csv_next(&ahead);) {
        const double number = lehr_csv_number(&ahead, ahead.cells.at[column]);
        if (number != floor(number) || number <= previous)
            return false;
        previous = must_rise ? number : previous;
    }
    return true;
}

/* reset_index in pandas writes "index" and "level_0", and read.csv in R calls row names "X" and "X.1". Data can have
 * those names too, so the cells decide. */
static bool is_named_index(const lehr_table *t, int column) {
    const char *name = t->names[column];
    if (strcmp(name, "index") == 0 || lehr_is_numbered(name, "level_"))
        return holds_row_numbers(t, column, false);
    return (strcmp(name, "X") == 0 || lehr_is_numbered(name, "X.") ||
            lehr_span_is_among(lehr_span_of(name), (const char *const[]){"id", "index", "idx", NULL})) &&
           holds_row_numbers(t, column, true);
}

/* An index stands before the data, and is never all of it. */
static void drop_named_indices(lehr_table *t) {
    for (int dropped = 0; dropped < MAX_INDICES && t->inputs.count > 1 && is_named_index(t, t->inputs.at[0]);
         dropped++) {
        t->inputs.at++;
        t->inputs.count--;
    }
}

/* The choice. */

static bool choose_targets(lehr_table *t) {
    const char *const *names = t->like && t->like->target_names ? t->like->target_names : t->options.targets;
    if (names && *names)
        return add_named(t, names, &t->targets);
    int last = t->csv.width - 1;
    while (last >= 0 && is_unnamed(t, last))
        last--;
    if (last < 0 || t->reads_as_0_1)
        return last < 0 || LEHR_PUSH(&t->scratch, t->targets, last);
    return add_named(t, (const char *const[]){t->names[last], NULL}, &t->targets);
}

static bool choose_inputs(lehr_table *t) {
    const char *const *names = t->like && t->like->input_names ? t->like->input_names : t->options.inputs;
    bool *is_target = LEHR_NEW(&t->scratch, bool, t->csv.width);
    if (!is_target || (names && !add_named(t, names, &t->inputs)))
        return false;
    LEHR_EACH (target, t->targets)
        is_target[*target] = true;
    LEHR_EACH (input, t->inputs) {
        if (is_target[*input])
            return lehr_fail(t->context, LEHR_ERROR_ARGUMENT,
                             "the column %.80s of %s would be both an input and a target; name the targets apart",
                             t->names[*input], t->csv.file->name);
    }
    for (int i = 0; !names && i < t->csv.width; i++)
        if (!is_unnamed(t, i) && !is_target[i] && !LEHR_PUSH(&t->scratch, t->inputs, i))
            return false;
    if (!names && !t->reads_as_0_1)
        drop_named_indices(t);
    return !lehr_failed(t->context);
}

bool lehr_choose_columns(lehr_table *t) {
    t->names = lehr_csv_names(&t->csv, &t->context->arena, t->options.no_header, t->reads_as_0_1);
    if (!t->names || !choose_targets(t) || !choose_inputs(t))
        return false;
    if (t->inputs.count > 0 && t->targets.count > 0 && (t->options.real_targets || t->targets.count == 1))
        return true;
    lehr_fail(t->context, LEHR_ERROR_ARGUMENT,
              "%s would have %d columns of inputs and %d of targets; choose some of each, and only one of classes",
              t->csv.file->name, t->inputs.count, t->targets.count);
    return false;
}
