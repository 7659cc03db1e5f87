#include "data/split.h"

#include <stdlib.h>
#include <string.h>

#include "data/identity.h"
#include "runtime/context.h"

/* The first copies of the same inputs stay on one side, as a copy in training would give the answer away. Inputs that
 * occur more often are a common case, as in a table of a few categories, and their further copies are divided. */
enum { COPIES_ON_ONE_SIDE = 10, SKETCH_SIZE = 256 };

typedef struct lehr_keyed_sample {
    uint64_t inputs, targets, key;
    int64_t index, copy;
} sample;

/* The finalizer of SplitMix64, over both numbers. */
static uint64_t combine(uint64_t a, uint64_t b) {
    uint64_t x = a + (b + 1) * 0x9E3779B97F4A7C15U;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return x ^ x >> 31;
}

static int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }
static int by_value(const void *a, const void *b) { return compare(*(const uint64_t *)a, *(const uint64_t *)b); }

static int by_contents(const void *left, const void *right) {
    const sample *a = left, *b = right;
    return a->inputs != b->inputs     ? compare(a->inputs, b->inputs)
           : a->targets != b->targets ? compare(a->targets, b->targets)
                                      : compare((uint64_t)a->index, (uint64_t)b->index);
}

static const uint64_t *find(const lehr_hashes *hashes, uint64_t hash) {
    return hashes->count > 0 ? bsearch(&hash, hashes->at, (size_t)hashes->count, sizeof hash, by_value) : NULL;
}

/* Drops repeats too. */
static void sort(lehr_hashes *hashes) {
    if (hashes->count == 0)
        return;
    qsort(hashes->at, (size_t)hashes->count, sizeof *hashes->at, by_value);
    int kept = 1;
    for (int i = 1; i < hashes->count; i++)
        if (hashes->at[i] != hashes->at[kept - 1])
            hashes->at[kept++] = hashes->at[i];
    hashes->count = kept;
}

static bool identify(lehr_sides *sides) {
    const int64_t count = sides->data->count;
    lehr_arena scratch = {.error = &sides->context->error};
    uint64_t *inputs = LEHR_NEW(&scratch, uint64_t, count), *targets = LEHR_NEW(&scratch, uint64_t, count);
    const bool ok = inputs && targets && lehr_sample_ids(sides->context, sides->data, inputs, targets);
    for (int64_t i = 0; ok && i < count; i++) {
        sides->samples[i] = (sample){inputs[i], targets[i], .index = i};
        sides->digest = combine(combine(sides->digest, inputs[i]), targets[i]);
    }
    lehr_arena_release(&scratch);
    return ok;
}

bool lehr_open_sides(lehr_sides *sides, lehr_context *context, const lehr_dataset *data, double fraction) {
    *sides = (lehr_sides){context, data, fraction, .arena.error = &context->error};
    sides->samples = LEHR_NEW(&sides->arena, sample, data->count);
    sides->is_held = LEHR_NEW(&sides->arena, bool, data->count);
    if (!sides->samples || !sides->is_held || !identify(sides))
        return false;
    qsort(sides->samples, (size_t)data->count, sizeof(sample), by_contents);
    for (sample *s = sides->samples; s < sides->samples + data->count; s++) {
        s->copy = s > sides->samples && s[-1].inputs == s->inputs ? s[-1].copy + 1 : 0;
        s->key = combine(s->inputs, (uint64_t)s->copy);
    }
    return true;
}

void lehr_release_sides(lehr_sides *sides) { lehr_arena_release(&sides->arena); }

/* Choosing. */

#define EACH_SAMPLE(s, sides)                                                                                          \
    for (const sample *s = (sides)->samples; (s) < (sides)->samples + (sides)->data->count; (s)++)

/* The sample whose side this one takes. */
static const sample *leader_of(const sample *s) { return s->copy < COPIES_ON_ONE_SIDE ? s - s->copy : s; }

/* In [0, 1). */
static double draw_of(const sample *s) { return (double)(leader_of(s)->key >> 11) * 0x1p-53; }

int64_t lehr_held_count(double fraction, int64_t count) { return (int64_t)(fraction * (double)count); }

void lehr_hold_out_end(lehr_sides *sides) {
    const int64_t count = sides->data->count;
    for (int64_t i = count - lehr_held_count(sides->fraction, count); i < count; i++)
        sides->is_held[i] = true;
}

void lehr_hold_out_by_hash(lehr_sides *sides) {
    if (lehr_held_count(sides->fraction, sides->data->count) == 0)
        return;
    double lowest = 1, highest = 0;
    EACH_SAMPLE(s, sides) {
        lowest = draw_of(s) < lowest ? draw_of(s) : lowest;
        highest = draw_of(s) > highest ? draw_of(s) : highest;
    }
    EACH_SAMPLE(s, sides)
    sides->is_held[s->index] = draw_of(s) < highest && (draw_of(s) < sides->fraction || draw_of(s) == lowest);
    if (lowest == highest) /* all are copies of one */
        lehr_hold_out_end(sides);
}

/* For a sample that the split does not list, once its leader has a side. */
static bool is_held_by_default(const lehr_sides *sides, const lehr_data_split *split, const sample *s) {
    return leader_of(s) != s ? sides->is_held[leader_of(s)->index] : split->is_by_hash && draw_of(s) < sides->fraction;
}

int64_t lehr_recall_sides(lehr_sides *sides, const lehr_data_split *split, bool holds_new) {
    int64_t missing = split->held.count;
    EACH_SAMPLE(s, sides) {
        const bool was_held = find(&split->held, s->key) != NULL;
        missing -= was_held;
        sides->is_held[s->index] =
            was_held || (holds_new && !find(&split->trained, s->key) && is_held_by_default(sides, split, s));
    }
    return missing;
}

/* Remembering. */

double lehr_surviving_share(const lehr_sides *sides, const lehr_data_split *split) {
    bool is_found[SKETCH_SIZE] = {0};
    int found = 0;
    EACH_SAMPLE(s, sides) {
        const uint64_t *place = find(&split->sketch, combine(s->inputs, s->targets));
        if (place && place - split->sketch.at < SKETCH_SIZE && !is_found[place - split->sketch.at]) {
            is_found[place - split->sketch.at] = true;
            found++;
        }
    }
    return split->sketch.count > 0 ? (double)found / split->sketch.count : 1;
}

static void shrink_sketch(lehr_hashes *sketch, uint64_t *bound) {
    sort(sketch);
    if (sketch->count >= SKETCH_SIZE) {
        sketch->count = SKETCH_SIZE;
        *bound = sketch->at[SKETCH_SIZE - 1];
    }
}

bool lehr_note_sides(const lehr_sides *sides, lehr_data_split *split) {
    lehr_arena *arena = &sides->context->arena;
    uint64_t bound = UINT64_MAX;
    split->sketch.count = 0;
    EACH_SAMPLE(s, sides) {
        if (sides->is_held[s->index])
            LEHR_PUSH(arena, split->held, s->key);
        else if (is_held_by_default(sides, split, s) || (split->is_by_hash && draw_of(s) < sides->fraction))
            LEHR_PUSH(arena, split->trained, s->key);
        if (combine(s->inputs, s->targets) <= bound)
            LEHR_PUSH(arena, split->sketch, combine(s->inputs, s->targets));
        if (split->sketch.count == 2 * SKETCH_SIZE)
            shrink_sketch(&split->sketch, &bound);
    }
    shrink_sketch(&split->sketch, &bound);
    sort(&split->held);
    sort(&split->trained);
    split->digest = sides->digest;
    split->count = sides->data->count;
    return !lehr_failed(sides->context);
}

lehr_dataset *lehr_take_side(lehr_sides *sides, bool held) {
    int64_t *indices = LEHR_NEW(&sides->arena, int64_t, sides->data->count), count = 0;
    for (int64_t i = 0; indices && i < sides->data->count; i++)
        if (sides->is_held[i] == held)
            indices[count++] = i;
    return count > 0 ? lehr_select(sides->context, sides->data, indices, count) : NULL;
}
