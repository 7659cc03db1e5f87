/* The step that is being recorded: its graph, and what the graph's inputs and outputs are this time. */
#ifndef LEHR_RUNTIME_RECORDING_H
#define LEHR_RUNTIME_RECORDING_H

#include <lehr/explain.h>

#include "ir/program.h"

typedef struct {
    lehr_tensor *tensor; /* NULL for a lehr_number */
    double number;
} lehr_recorded_input;

/* Where the user's code read a value in the middle of the step, and why that had to run a program. */
typedef struct {
    const char *reason;
    lehr_place place;
} lehr_graph_break;

/* The mode that a module was called in. */
typedef struct {
    const void *module;
    const char *name;
    bool training;
} lehr_module_mode;

/* An argument or a result of a kept step. Each run points the tensor at the caller's memory. */
typedef struct {
    lehr_tensor *tensor;
    const lehr_node *node;
    int released_at; /* the first stage that may not read the argument, or 0 if all may */
} lehr_given_array;

/* A pause between stages: how many outputs and requirements were recorded before it. */
typedef struct {
    int outputs, requirements;
} lehr_pause;

typedef struct {
    lehr_graph graph;
    lehr_arena arena; /* reset by each lehr_begin */
    uint32_t latest_stamp;
    LEHR_LIST(lehr_recorded_input) inputs; /* by slot */
    LEHR_LIST(lehr_tensor *) outputs;      /* parallel to the graph's first outputs */
    LEHR_LIST(lehr_graph_break) breaks;
    LEHR_LIST(lehr_module_mode) modes;
    LEHR_LIST(lehr_bucket_report) buckets; /* without their overlaps */
    int data_input_count;                  /* how many input tensors so far belong to no module or optimizer */

    /* Only for a kept step. */
    LEHR_LIST(lehr_size) sizes;
    LEHR_LIST(lehr_given_array) arguments, results;
    LEHR_LIST(lehr_pause) pauses;
    bool is_kept;
    lehr_program *program; /* that this run is to use */
} lehr_recording;

lehr_value lehr_add_input(lehr_graph *g, lehr_recorded_input input, const lehr_type *type);
/* lehr_input and lehr_assign for what this rank holds of a tensor: of a sharded one, its piece, as a vector. */
lehr_value lehr_local_input(lehr_graph *g, lehr_tensor *tensor);
void lehr_local_assign(lehr_graph *g, lehr_tensor *tensor, lehr_value value);
/* Rewinds the random stream, so that the next step draws the numbers that this recording would have drawn. */
void lehr_rewind_random_keys(lehr_context *context);

/* Completes the graph with its assignments and its gate. False if the recording has failed. */
bool lehr_close_recording(lehr_graph *g);
/* Checks that the tensor belongs to the graph's context. */
bool lehr_check_tensor(lehr_graph *g, const char *op, const lehr_tensor *tensor);

#endif
