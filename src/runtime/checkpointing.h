/* Activation checkpointing, as torch.utils.checkpoint asks for it. passes/recompute.c carries it out. */
#ifndef LEHR_RUNTIME_CHECKPOINTING_H
#define LEHR_RUNTIME_CHECKPOINTING_H

#include <lehr/graph.h>

/* Puts the nodes that are recorded next into the checkpoint of this number, or into none for 0. What only its own nodes
 * and the backward pass read is not kept, and the backward pass computes it again. */
void lehr_set_checkpoint(lehr_graph *g, int number);
/* Says that the rest of the recording is a backward pass, for a caller that differentiates by itself. */
void lehr_begin_backward(lehr_graph *g);

#endif
