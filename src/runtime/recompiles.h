/* Says why a step needed another program, by comparing its graph with the nearest one that has a program. */
#ifndef LEHR_RUNTIME_RECOMPILES_H
#define LEHR_RUNTIME_RECOMPILES_H

#include "runtime/recording.h"

/* What is kept of the recording that a program was made for. */
typedef struct {
    lehr_graph graph;
    const lehr_device *device;
    lehr_tf32 tf32;
    bool is_prefix;
    int family; /* the position of the first graph that it is a variant of, or its own */
    LEHR_LIST(lehr_module_mode) modes;
    LEHR_LIST(lehr_constraint) specialisations; /* only their sizes */
} lehr_known_graph;

/* Logs what is new in `g`, which has just got a program, and keeps it for later comparisons. Use within lehr_protect.
 */
void lehr_note_new_graph(lehr_context *context, const lehr_graph *g, bool is_prefix);

#endif
