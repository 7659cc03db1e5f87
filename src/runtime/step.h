/* The definition of a kept step. It owns its recording, and installs it in the context for each run. */
#ifndef LEHR_RUNTIME_STEP_H
#define LEHR_RUNTIME_STEP_H

#include <lehr/step.h>

#include "runtime/run.h"
#include "runtime/tensor.h"

typedef struct {
    lehr_program *program;
    lehr_bound_graph bound; /* only of a step that pauses */
    const bool *reads;      /* by input slot */
} lehr_stage;

/* An input that is a tensor, as the recording knew it. */
typedef struct {
    lehr_tensor *tensor;
    const lehr_type *type;
    lehr_tensor_role role;
} lehr_kept_input;

typedef struct {
    lehr_tensor *tensor;
    const lehr_type *type;
} lehr_kept_array;

struct lehr_step {
    lehr_context *context;
    lehr_step *previous, *next;
    lehr_recording recording; /* its arena holds all of the rest */
    lehr_stage *stages;
    int stage_count;
    LEHR_LIST(lehr_kept_input) tensors; /* the caller's own */
    LEHR_LIST(lehr_kept_array) carried;
};

/* A tensor in the recording's arena that never owns memory: each run points it at the caller's. NULL on failure. */
lehr_tensor *lehr_placeholder_tensor(lehr_graph *g, lehr_dtype dtype);

#endif
