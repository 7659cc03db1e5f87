/* Cuts a graph into stages that run one after another. */
#ifndef LEHR_SCHEDULE_STAGES_H
#define LEHR_SCHEDULE_STAGES_H

#include "ir/graph.h"

/* A value that one stage computes and a later one reads. It is an output of the first, and an input of the others. */
typedef struct {
    lehr_type type; /* with its axes in the order of its memory */
    int stage;
} lehr_carried;

typedef struct {
    lehr_graph *graphs;              /* by stage; each gives its carried values, and then its share of the outputs */
    LEHR_LIST(lehr_carried) carried; /* their input slots follow each other */
} lehr_stages;

/* `g` has been through the passes and assigns nothing. `released_at` has, for each input slot, the first stage that may
 * not read it, or 0 if all may. Use it within lehr_protect. */
lehr_stages lehr_cut_into_stages(lehr_graph *g, const int *stage_of_output, int stage_count, const int *released_at,
                                 int slot_count);

#endif
