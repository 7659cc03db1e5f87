/* From the labels of a table to the numbers of its classes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/datasets/table.h"
#include "data/table/cells.h"
#include "runtime/context.h"

enum { MAX_CLASSES = 1 << 20 };

static const char *target_name(const lehr_table *t) { return t->names[t->targets.at[0]]; }

/* NaN unless the label is a whole number that f64 holds exactly. It is never -0. */
static double whole_number(const lehr_table *t, lehr_span label) {
    const double number = lehr_csv_number(&t->csv, label);
    return number == floor(number) && fabs(number) < 0x1p53 ? number + 0.0 : NAN;
}

/* Labels that are missing. */

static bool refuse_missing(const lehr_table *t, const lehr_csv *row, lehr_span label) {
    return lehr_csv_refuse(row, "column %.80s has \"%.*s\", which is no class; give the row a label or remove it%s",
                           target_name(t), LEHR_SHOW(label),
                           label.size > 0 ? ", or if it is one, list all labels as classes" : "");
}

/* Labels that may be one class in two spellings. */

static const char *likeness_of(lehr_table *t, const char *label) {
    const double number = whole_number(t, lehr_span_of(label));
    return isnan(number) ? lehr_likeness(&t->scratch, label) : lehr_format(&t->scratch, "%.0f", number);
}

static bool check_spellings(lehr_table *t) {
    lehr_map seen = {.arena = &t->scratch};
    LEHR_EACH (name, t->class_names) {
        const char *key = likeness_of(t, *name);
        void **first = lehr_map_slot(&seen, key, strlen(key));
        if (!first || *first)
            return first && lehr_fail(t->context, LEHR_ERROR_FILE,
                                      "column %.80s of %s has both \"%.80s\" and \"%.80s\"; spell them alike, or if "
                                      "they are two classes, list all labels as classes",
                                      target_name(t), t->csv.file->name, *(const char **)*first, *name);
        *first = name;
    }
    return !lehr_failed(t->context);
}

/* What two labels of one class have in common: the number if all are numbers, and otherwise the composed text. */
static const char *meaning_of(lehr_table *t, const char *label, bool are_numbers) {
    const double number = are_numbers ? whole_number(t, lehr_span_of(label)) : NAN;
    return isnan(number) ? lehr_composed(&t->scratch, label) : lehr_format(&t->scratch, "%.0f", number);
}

/* Of "-1" and "-1.0", the shorter stays, wherever each comes in the file. */
static bool merge_equal_labels(lehr_table *t, bool are_numbers) {
    lehr_map seen = {.arena = &t->scratch};
    const char **end = t->class_names.at;
    LEHR_EACH (name, t->class_names) {
        const char *meaning = meaning_of(t, *name, are_numbers);
        void **place = meaning ? lehr_map_slot(&seen, meaning, strlen(meaning)) : NULL;
        if (!place)
            return false;
        const char **kept = *place;
        if (!kept)
            *place = kept = end++;
        else if (strlen(*kept) <= strlen(*name))
            continue;
        *kept = *name;
    }
    t->class_names.count = (int)(end - t->class_names.at);
    return true;
}

/* Finding the classes. */

typedef struct {
    int numbers, words;
    bool are_indices; /* all are whole numbers from 0 */
    lehr_csv placeholder_row;
    lehr_span placeholder;
} census;

static bool count_label(lehr_table *t, census *c, const lehr_csv *row, lehr_span label) {
    const double number = lehr_csv_number(row, label);
    c->are_indices &= number >= 0 && number < MAX_CLASSES && number == floor(number);
    if (lehr_is_placeholder(label) && !c->placeholder.bytes) {
        c->placeholder = label;
        c->placeholder_row = *row;
    }
    c->numbers += !isnan(number);
    c->words += isnan(number) && !lehr_is_placeholder(label);
    if ((lehr_is_missing(label) || lehr_span_is(label, "None")) && !t->reads_as_0_1)
        return refuse_missing(t, row, label);
    if (number > floor(number) && t->class_names.count + 1 == c->numbers)
        return lehr_csv_refuse(row,
                               "column %.80s has \"%.*s\", which is no class; name another column as targets, or "
                               "choose a loss for numbers, such as mse",
                               target_name(t), LEHR_SHOW(label));
    if (t->class_names.count == MAX_CLASSES)
        return lehr_csv_refuse(row, "column %.80s has more than the limit of %d classes; name another as targets",
                               target_name(t), MAX_CLASSES);
    return LEHR_PUSH(&t->context->arena, t->class_names, lehr_csv_string(&t->context->arena, label));
}

static bool collect_labels(lehr_table *t, census *c) {
    lehr_csv ahead = lehr_csv_ahead(&t->csv);
    lehr_map seen = {.arena = &t->scratch};
    while (lehr_csv_next(&ahead)) {
        const lehr_span label = ahead.cells.at[t->targets.at[0]];
        void **is_seen = lehr_map_slot(&seen, label.bytes, label.size);
        if (!is_seen || (!*is_seen && !count_label(t, c, &ahead, label)))
            return false;
        *is_seen = t;
    }
    return !lehr_failed(t->context);
}

static int by_bytes(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static void sort_names(lehr_table *t) {
    qsort(t->class_names.at, (size_t)t->class_names.count, sizeof *t->class_names.at, by_bytes);
}

/* Labels that are all whole numbers from 0 are the classes themselves. Others are names, and are sorted. */
static bool find_classes(lehr_table *t) {
    census c = {.are_indices = true};
    if (!collect_labels(t, &c))
        return false;
    if (c.are_indices) {
        t->class_names.count = 0;
        return true;
    }
    sort_names(t);
    if (t->reads_as_0_1)
        return true;
    if (c.placeholder.bytes && c.numbers > 0 && c.words == 0)
        return refuse_missing(t, &c.placeholder_row, c.placeholder);
    const bool are_numbers = c.numbers == t->class_names.count;
    if (!merge_equal_labels(t, are_numbers))
        return false;
    sort_names(t);
    return are_numbers || check_spellings(t);
}

/* Looking them up. */

static bool index_classes(lehr_table *t) {
    t->class_of_name = t->class_of_meaning = t->class_of_cell = (lehr_map){.arena = &t->scratch};
    LEHR_EACH (name, t->class_names) {
        const char *meaning = meaning_of(t, *name, true);
        void **by_name = lehr_map_slot(&t->class_of_name, *name, strlen(*name));
        void **by_meaning = meaning ? lehr_map_slot(&t->class_of_meaning, meaning, strlen(meaning)) : NULL;
        if (!by_name || !by_meaning)
            return false;
        if (*by_name && !t->like && t->options.classes)
            return lehr_fail(t->context, LEHR_ERROR_ARGUMENT, "classes has \"%.80s\" twice; list each once", *name);
        *by_name = *by_meaning = name;
    }
    return !lehr_failed(t->context);
}

/* NULL if it is none. Each spelling is worked out once. */
static const char **find_class(lehr_table *t, lehr_span cell) {
    void **known = lehr_map_slot(&t->class_of_cell, cell.bytes, cell.size);
    if (!known || *known)
        return known ? *known : NULL;
    const char *name = lehr_csv_string(&t->scratch, cell), *meaning = meaning_of(t, name, true);
    *known = lehr_map_find(&t->class_of_name, name, strlen(name));
    if (!*known && meaning)
        *known = lehr_map_find(&t->class_of_meaning, meaning, strlen(meaning));
    return *known;
}

bool lehr_choose_classes(lehr_table *t) {
    lehr_arena *arena = &t->context->arena;
    if (t->like)
        for (int64_t i = 0; t->like->class_names && i < t->like->classes; i++)
            LEHR_PUSH(arena, t->class_names, t->like->class_names[i]);
    else if (t->options.classes && *t->options.classes)
        for (const char *const *name = t->options.classes; *name; name++)
            LEHR_PUSH(arena, t->class_names, lehr_arena_string(arena, *name));
    else
        find_classes(t);
    return !lehr_failed(t->context) && index_classes(t);
}

bool lehr_read_class(lehr_table *t, double *label) {
    const lehr_span cell = t->csv.cells.at[t->targets.at[0]];
    if (t->class_names.count > 0) {
        const char **name = find_class(t, cell);
        *label = name ? (double)(name - t->class_names.at) : NAN;
    } else {
        *label = whole_number(t, cell);
    }
    return *label >= 0 || *label == LEHR_IGNORED_CLASS ||
           lehr_csv_refuse(&t->csv, "\"%.*s\" is no class of %s; spell it like one, or remove the row", LEHR_SHOW(cell),
                           t->like ? t->like->name : "those that are listed");
}
