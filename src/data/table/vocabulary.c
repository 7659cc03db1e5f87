#include "data/table/vocabulary.h"

#include <math.h>
#include <string.h>

static void add(lehr_map *map, const char *key, lehr_category *category) {
    void **slot = lehr_map_slot(map, key, strlen(key));
    if (slot && !*slot)
        *slot = category;
}

lehr_vocabulary lehr_vocabulary_of(lehr_arena *arena, const lehr_column *column) {
    lehr_vocabulary v = {column, {.arena = arena}, {.arena = arena}};
    LEHR_EACH (category, column->categories) {
        add(&v.by_name, category->name, category);
        add(&v.by_likeness, lehr_likeness(arena, category->name), category);
    }
    return v;
}

static double truth_of(const char *word) {
    lehr_reading r;
    if (!lehr_read_numeral(lehr_span_of(word), &r))
        return lehr_read_boolean(lehr_span_of(word));
    const double number = r.value[isnan(r.value[0])];
    return number == 0 || number == 1 ? number : NAN;
}

double lehr_look_up(const lehr_vocabulary *v, const char *word) {
    const lehr_category *first = v->column->categories.at, *found = lehr_map_find(&v->by_name, word, strlen(word));
    const char *likeness = found ? NULL : lehr_likeness(v->by_name.arena, word);
    found = found ? found : lehr_map_find(&v->by_likeness, likeness, strlen(likeness));
    if (found)
        return (double)(found - first);
    if (v->column->categories.count == 2 && truth_of(first[0].name) + truth_of(first[1].name) == 1 &&
        !isnan(truth_of(word)))
        return truth_of(word) == truth_of(first[1].name);
    return NAN;
}
