/* One update while it is being recorded. */
#ifndef LEHR_OPTIM_DESCENT_H
#define LEHR_OPTIM_DESCENT_H

#include "ops/checks.h"
#include "optim/optimizer.h"

/* A parameter in the step. While the update is sharded, both arrays are this rank's piece, flat. */
typedef struct {
    lehr_value weight;  /* LEHR_NO_VALUE if it is frozen */
    lehr_value grad;    /* LEHR_NO_VALUE for none */
    lehr_value is_used; /* a bool scalar; LEHR_NO_VALUE if it surely is */
} lehr_stepped;

typedef struct {
    lehr_graph *g;
    lehr_optimizer *optimizer;
    lehr_stepped *parameters;
    lehr_value scale; /* turns a sum of gradients into their mean; LEHR_NO_VALUE for 1 */
} lehr_descent;

/* update.c */

/* Scales and clips all gradients by their joint norm, if the optimizer measures that. */
void lehr_clip_by_norm(lehr_descent *step);
/* Assigns the parameter's state, and leaves its new value as its weight. */
void lehr_update_parameter(lehr_descent *step, int parameter);
/* Both, for whole parameters, which it then assigns. */
void lehr_update_all(lehr_descent *step);
bool lehr_measures_norm(const lehr_optimizer *optimizer);

/* exchange.c: lehr_update_all from the gradients of all ranks. */
void lehr_exchange_and_update(lehr_descent *step);

#endif
