#include "runtime/checkpointing.h"

#include "ir/graph.h"

void lehr_set_checkpoint(lehr_graph *g, int number) {
    if (lehr_stopped(g))
        return;
    g->place.checkpoint = number;
    if (number)
        g->recompute_level = LEHR_MAX_RECOMPUTE_LEVEL;
}

void lehr_begin_backward(lehr_graph *g) {
    if (!lehr_stopped(g))
        g->place.backward = true;
}
