#include "optim/rule.h"

lehr_value lehr_complement(lehr_graph *g, lehr_value x) { return lehr_sub(g, lehr_constant(g, 1), x); }

lehr_value lehr_moving_average(lehr_graph *g, lehr_value running, lehr_value sample, lehr_value beta) {
    const lehr_value kept = lehr_mul(g, running, beta);
    return lehr_add(g, kept, lehr_mul(g, sample, lehr_complement(g, beta)));
}

/* With no eps, a gradient of 0 would give 0 / 0, and one whose square underflows would give infinity. The floor is
 * about the root of the smallest number, so it changes no other step. */
lehr_value lehr_positive_eps(lehr_graph *g, lehr_value eps, lehr_dtype dtype) {
    const lehr_value given = lehr_cast(g, eps, dtype);
    return lehr_maximum(g, given, lehr_constant(g, dtype == LEHR_F64 ? 0x1p-537 : 0x1p-75));
}

void lehr_decay_in_gradient(lehr_graph *g, lehr_update *u) {
    if (u->settings.at[LEHR_WEIGHT_DECAY] != 0)
        u->grad = lehr_add(g, u->grad, lehr_mul(g, u->weight, u->numbers[LEHR_WEIGHT_DECAY]));
}

static void shrink(lehr_graph *g, lehr_update *u, lehr_value factor) {
    u->weight = lehr_mul(g, u->weight, lehr_complement(g, lehr_mul(g, factor, u->numbers[LEHR_WEIGHT_DECAY])));
}

void lehr_decay_by_rate(lehr_graph *g, lehr_update *u) { shrink(g, u, u->numbers[LEHR_LR]); }

/* As in Composer, a group that starts at the rate 0 decays in full. */
void lehr_decay_by_schedule(lehr_graph *g, lehr_update *u) {
    if (u->settings.at[LEHR_WEIGHT_DECAY] == 0)
        return;
    const bool has_rate = u->settings.at[LEHR_INITIAL_LR] != 0;
    shrink(g, u, has_rate ? lehr_div(g, u->numbers[LEHR_LR], u->numbers[LEHR_INITIAL_LR]) : lehr_constant(g, 1));
}
