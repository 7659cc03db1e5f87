/* What CutMix and MixUp share: each sample gets a partner, and the targets or the losses mix as the inputs did. */
#ifndef LEHR_TRAIN_ALGORITHMS_MIXING_H
#define LEHR_TRAIN_ALGORITHMS_MIXING_H

#include <lehr/lehr.h>

typedef struct {
    double alpha;
    lehr_tensor *partners; /* a permutation of the microbatch */
    double kept;           /* the weight of each sample's own data in the mix */
} lehr_mixing;

lehr_mixing lehr_start_mixing(lehr_context *context, const char *algorithm, double alpha);
lehr_status lehr_draw_partners(const lehr_mixing *mixing, lehr_train_state *state);
/* From Beta(alpha, alpha); 0 if alpha is. */
double lehr_draw_lambda(const lehr_mixing *mixing, lehr_train_state *state);

lehr_value lehr_of_partners(const lehr_mixing *mixing, lehr_graph *g, lehr_value x);
/* `x` mixed with its partners' rows. */
lehr_value lehr_mix(const lehr_mixing *mixing, lehr_graph *g, lehr_value x);
/* The state's loss sum, mixed with that for the partners' targets. */
lehr_value lehr_mixed_loss_sum(const lehr_mixing *mixing, const lehr_train_state *state);

#endif
