/* From a graph of primitives to kernels. These run within lehr_protect. */
#ifndef LEHR_SCHEDULE_FUSE_H
#define LEHR_SCHEDULE_FUSE_H

#include "kernel/kernel.h"
#include "kernel/lowering.h"

/* What is decided for each node before any kernel is made. */
typedef struct {
    lehr_layout layout; /* the order of its loops, and of its buffer if it has one */
    bool is_stored;
} lehr_node_plan;

/* Each fills in its part of `plans`, which is by node. */
void lehr_lay_out(lehr_graph *g, lehr_node_plan *plans);
void lehr_choose_stored(lehr_graph *g, lehr_node_plan *plans);

/* The schedule lives in the graph's arena. */
lehr_schedule *lehr_fuse(lehr_graph *g);

#endif
