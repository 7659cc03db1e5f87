/* One update while it is being recorded. */
#ifndef LEHR_OPTIM_DESCENT_H
#define LEHR_OPTIM_DESCENT_H

#include "ops/checks.h"
#include "optim/optimizer.h"

/* A parameter's values in the step. In a sharded update, both arrays become this rank's piece, flattened. */
typedef struct {
    lehr_value weight;  /* LEHR_NO_VALUE if it is frozen */
    lehr_value grad;    /* LEHR_NO_VALUE for none */
    bool has_own_grad;  /* this rank's loss depends on it */
    lehr_value is_used; /* if not, a bool scalar: whether another rank's did, or an earlier microbatch's */
} lehr_stepped;

typedef struct {
    lehr_graph *g;
    lehr_optimizer *optimizer;
    lehr_stepped *parameters;
    lehr_value scale; /* turns a sum of gradients into their mean; LEHR_NO_VALUE for 1 */
    int first_bucket; /* the number of its first bucket in the recording, which may hold other optimizers' too */
} lehr_descent;

/* tally.c: a tally is an f64 vector. */

/* This batch's. If it is for all ranks, it counts whether any check so far has failed. */
lehr_value lehr_own_tally(const lehr_descent *step, lehr_score loss, lehr_value magnitudes, bool is_for_all_ranks);
/* That of the microbatches since the latest update. The first call makes its tensor. */
lehr_value lehr_pending_tally(const lehr_descent *step);
lehr_score lehr_tally_score(lehr_graph *g, lehr_value tally);
lehr_value lehr_tally_counts_use(lehr_graph *g, lehr_value tally, int parameter);
lehr_value lehr_tally_magnitudes(const lehr_descent *step, lehr_value tally);
/* Fails the step on all ranks if the total counts a failure on any. */
void lehr_require_no_failure(lehr_graph *g, lehr_value tally);

/* clip.c */

/* Scales and clips all gradients by their joint norm, if the optimizer measures that. */
void lehr_clip_by_norm(lehr_descent *step);

/* update.c */

/* x times a scalar, in the dtype of x. `factor` is LEHR_NO_VALUE for 1. */
lehr_value lehr_scaled(lehr_graph *g, lehr_value x, lehr_value factor);
/* Assigns the parameter's state, and replaces its `weight` with the updated value, which the caller assigns. */
void lehr_update_parameter(lehr_descent *step, int parameter);
/* Clips, updates and assigns all parameters, when none is sharded. */
void lehr_update_all(lehr_descent *step);

/* finite.c */

/* Bounds on the gradients' magnitudes, as an f64 vector with an element for each parameter. The bounds of microbatches
 * and of ranks add up. */
lehr_value lehr_gradient_magnitudes(const lehr_descent *step);
void lehr_require_finite_gradients(const lehr_descent *step, lehr_value magnitudes);
/* Requires that gradients within those bounds leave the weights and the state finite. Call it before clipping. */
void lehr_check_update(const lehr_descent *step, lehr_value magnitudes);

/* exchange.c: an update from the gradients of all ranks, in two halves. The ranks agree on the gate in between. */

/* Replaces each gradient in a bucket with this rank's piece of its sum over the ranks. With rank_invariant that is not
 * yet summed, and has a row for each rank. */
void lehr_reduce_scatter(lehr_descent *step);
void lehr_update_and_gather(lehr_descent *step);

#endif
