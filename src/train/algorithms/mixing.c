#include "train/algorithms/mixing.h"

#include <math.h>

lehr_mixing lehr_start_mixing(lehr_context *context, const char *algorithm, double alpha) {
    if (!(alpha >= 0 && isfinite(alpha)))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: alpha is %g; use a finite number of 0 or more", algorithm, alpha);
    lehr_tensor *partners = lehr_tensor_create(context, LEHR_I64, LEHR_INTS(0));
    lehr_mark_dynamic(partners, 0, LEHR_BATCH_AXIS);
    return (lehr_mixing){.alpha = alpha, .partners = partners};
}

lehr_status lehr_draw_partners(const lehr_mixing *mixing, lehr_train_state *state) {
    const lehr_status status = lehr_tensor_resize(mixing->partners, LEHR_INTS(state->batch_size));
    if (status == LEHR_OK)
        lehr_random_permutation(&state->random, lehr_tensor_data(mixing->partners), state->batch_size);
    return status;
}

double lehr_draw_lambda(const lehr_mixing *mixing, lehr_train_state *state) {
    return mixing->alpha > 0 ? lehr_random_beta(&state->random, mixing->alpha, mixing->alpha) : 0;
}

lehr_value lehr_of_partners(const lehr_mixing *mixing, lehr_graph *g, lehr_value x) {
    return lehr_index_select(g, x, 0, lehr_input(g, mixing->partners));
}

static lehr_value blend(const lehr_mixing *mixing, lehr_graph *g, lehr_value own, lehr_value partners) {
    own = lehr_mul(g, own, lehr_number(g, mixing->kept));
    return lehr_add(g, own, lehr_mul(g, partners, lehr_number(g, 1 - mixing->kept)));
}

lehr_value lehr_mix(const lehr_mixing *mixing, lehr_graph *g, lehr_value x) {
    return blend(mixing, g, x, lehr_of_partners(mixing, g, x));
}

/* The partners' targets are a permutation of the microbatch's own, so both losses have one weight. */
lehr_value lehr_mixed_loss_sum(const lehr_mixing *mixing, const lehr_train_state *state) {
    lehr_graph *g = state->graph;
    const lehr_score partners = state->options->loss(g, state->outputs, lehr_of_partners(mixing, g, state->targets));
    return blend(mixing, g, state->loss.sum, partners.sum);
}
