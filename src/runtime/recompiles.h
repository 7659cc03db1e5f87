/* Explains a recompile, by comparing the new graph with the most similar one that was compiled before. */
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

/* Logs what is new in `g`, which has just been compiled, and keeps it for later comparisons. Use it in lehr_protect. */
void lehr_note_new_graph(lehr_context *context, const lehr_graph *g, bool is_prefix);

#endif
