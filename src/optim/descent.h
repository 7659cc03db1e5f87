/* One update while it is being recorded. */
#ifndef LEHR_OPTIM_DESCENT_H
#define LEHR_OPTIM_DESCENT_H

#include "ops/checks.h"
#include "optim/optimizer.h"

/* A parameter's values in the step. In a sharded update, both arrays become this rank's piece, flattened. */
typedef struct {
    lehr_value weight;  /* LEHR_NO_VALUE if it is frozen */
    lehr_value grad;    /* LEHR_NO_VALUE for none */
    lehr_value is_used; /* a bool scalar; LEHR_NO_VALUE if this rank's loss depends on it */
} lehr_stepped;

typedef struct {
    lehr_graph *g;
    lehr_optimizer *optimizer;
    lehr_stepped *parameters;
    lehr_value scale; /* turns a sum of gradients into their mean; LEHR_NO_VALUE for 1 */
    int first_bucket; /* the number of its first bucket in the recording, which may hold other optimizers' too */
} lehr_descent;

/* update.c */

/* Scales and clips all gradients by their joint norm, if the optimizer measures that. */
void lehr_clip_by_norm(lehr_descent *step);
/* Assigns the parameter's state, and replaces its `weight` with the updated value, which the caller assigns. */
void lehr_update_parameter(lehr_descent *step, int parameter);
/* Clips, updates and assigns all parameters, when none is sharded. */
void lehr_update_all(lehr_descent *step);
bool lehr_measures_norm(const lehr_optimizer *optimizer);

/* finite.c */

/* Requires this batch's gradients to be finite. Gives bounds on their magnitudes, as an f64 vector with an element for
 * each parameter. The bounds of microbatches and of ranks add up. */
lehr_value lehr_check_gradients(const lehr_descent *step);
/* Requires that gradients within those bounds leave the weights and the state finite. Call it before clipping. */
void lehr_check_update(const lehr_descent *step, lehr_value magnitudes);

/* exchange.c: an update from the gradients of all ranks, in two halves. The ranks agree on the gate in between. */

/* Replaces each gradient with this rank's piece of its sum over the ranks. */
void lehr_reduce_scatter(lehr_descent *step);
void lehr_update_and_gather(lehr_descent *step);

#endif
