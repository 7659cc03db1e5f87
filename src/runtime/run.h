/* Running a recording: all of it, or the part that a graph break needs. */
#ifndef LEHR_RUNTIME_RUN_H
#define LEHR_RUNTIME_RUN_H

#include "runtime/recording.h"

/* A graph with its inputs and outputs bound. Its outputs are the tensors' values, and then two for each requirement. */
typedef struct {
    const lehr_graph *graph;
    lehr_recorded_input *inputs;
    lehr_tensor *const *outputs;
    const lehr_requirement *requirements;
    int input_count, output_count, requirement_count;
} lehr_bound_graph;

/* Adds the two outputs that tell whether the requirement held. */
void lehr_add_requirement_outputs(lehr_graph *g, const lehr_requirement *requirement);
/* Finds the graph's program, runs it, and reports the first requirement that fails. */
void lehr_run_graph(lehr_context *context, const lehr_bound_graph *bound);

#endif
