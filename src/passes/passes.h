/* The passes from graph to graph. Each lives in a file of its name, and runs within lehr_protect. */
#ifndef LEHR_PASSES_PASSES_H
#define LEHR_PASSES_PASSES_H

#include "base/log.h"
#include "ir/description.h"
#include "ir/rewrite.h"

/* Fills in each `grad` with the backward pass. */
void lehr_differentiate(lehr_graph *g);
/* Whether the graph has values of 16 bits, or a precision that asks for some. */
bool lehr_uses_halves(const lehr_graph *g);
/* Makes all arithmetic f32, with casts wherever a value is rounded to 16 bits. */
void lehr_autocast(lehr_graph *g);
/* Replaces each `magnitude` by the cheaper of a measurement and a bound from the factors of a product. */
void lehr_bound_magnitudes(lehr_graph *g);
/* Replaces composites, and routines that the target does not run, by their decompositions. */
void lehr_decompose(lehr_graph *g);
/* Also replaces every routine that has a decomposition. */
void lehr_decompose_all(lehr_graph *g);
/* Applies each op's own simplifications, and merges equal nodes. */
void lehr_simplify(lehr_graph *g);
/* Turns convolutions into matmuls, by unfolding their windows. */
void lehr_unfold_windows(lehr_graph *g);
/* Turns contractions that do not suit a register tile into a product and a sum. */
void lehr_lower_small_contractions(lehr_graph *g);
/* Splits a large reduction to one number into two, so that it runs on many threads. */
void lehr_split_reductions(lehr_graph *g);
/* Has the backward pass compute parts of the forward pass again, as the graph's recompute_level asks. */
void lehr_recompute(lehr_graph *g);
/* Has the backward pass compute again those pointwise results whose operands it keeps anyway. */
void lehr_recompute_pointwise(lehr_graph *g);
/* Gathers each sharded weight shortly before the nodes that read it. */
void lehr_gather_weights(lehr_graph *g);
bool lehr_has_sharded_weights(const lehr_graph *g);

/* A copy of the recorded graph in `arena`, taken through the passes that the target needs and verified after each. */
lehr_graph lehr_run_passes(const lehr_graph *recorded, const lehr_target *target, lehr_arena *arena,
                           const lehr_logger *logger, lehr_description *description);

#endif
