/* The step that is being recorded: its graph, and what the graph's inputs and outputs are this time. */
#ifndef LEHR_RUNTIME_RECORDING_H
#define LEHR_RUNTIME_RECORDING_H

#include "ir/graph.h"

typedef struct {
    lehr_tensor *tensor; /* NULL for a lehr_number */
    double number;
} lehr_recorded_input;

/* Where the user's code read a value in the middle of the step, and why that had to run a program. */
typedef struct {
    const char *reason;
    lehr_place place;
} lehr_graph_break;

typedef struct {
    lehr_graph graph;
    lehr_arena arena; /* reset by each lehr_begin */
    uint32_t latest_stamp;
    LEHR_LIST(lehr_recorded_input) inputs; /* by slot */
    LEHR_LIST(lehr_tensor *) outputs;      /* beside the graph's first outputs */
    LEHR_LIST(lehr_graph_break) breaks;
} lehr_recording;

/* Completes the graph with its assignments and its gate. False if the recording has failed. */
bool lehr_close_recording(lehr_graph *g);
/* By slot, in the recording's arena. NULL on failure. */
void **lehr_input_addresses(lehr_recording *r);

#endif
