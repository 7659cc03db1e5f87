#include "train/logs/curves.h"

#include <math.h>
#include <string.h>

lehr_curve *lehr_find_curve(const lehr_curves *curves, const char *name) {
    LEHR_EACH (curve, *curves) {
        if (strcmp((*curve)->name, name) == 0)
            return *curve;
    }
    return NULL;
}

static lehr_curve *add_curve(lehr_arena *arena, lehr_curves *curves, const char *name) {
    lehr_curve *curve = LEHR_NEW(arena, lehr_curve, 1);
    if (!curve)
        return NULL;
    curve->name = lehr_arena_string(arena, name);
    curve->values_per_bin = 1;
    return curve->name && LEHR_PUSH(arena, *curves, curve) ? curve : NULL;
}

static lehr_curve_bin joined(lehr_curve_bin a, lehr_curve_bin b) {
    return (lehr_curve_bin){a.step_sum + b.step_sum, a.sum + b.sum, fmin(a.low, b.low), fmax(a.high, b.high),
                            a.count + b.count};
}

static void halve(lehr_curve *curve) {
    curve->bin_count /= 2;
    curve->values_per_bin *= 2;
    for (ptrdiff_t i = 0; i < curve->bin_count; i++)
        curve->bins[i] = joined(curve->bins[2 * i], curve->bins[2 * i + 1]);
}

bool lehr_extend_curve(lehr_arena *arena, lehr_curves *curves, const char *name, lehr_point point) {
    lehr_curve *curve = lehr_find_curve(curves, name);
    if (!curve && !(curve = add_curve(arena, curves, name)))
        return false;
    curve->last = point;
    if (!isfinite(point.value))
        return true;
    const bool is_first = curve->bin_count == 0;
    if (is_first || point.value < curve->lowest.value)
        curve->lowest = point;
    if (is_first || point.value > curve->highest.value)
        curve->highest = point;
    const lehr_curve_bin single = {(double)point.step, point.value, point.value, point.value, 1};
    lehr_curve_bin *newest = is_first ? NULL : &curve->bins[curve->bin_count - 1];
    if (newest && newest->count < curve->values_per_bin) {
        *newest = joined(*newest, single);
        return true;
    }
    if (curve->bin_count == LEHR_MAX_BINS)
        halve(curve);
    curve->bins[curve->bin_count++] = single;
    return true;
}
