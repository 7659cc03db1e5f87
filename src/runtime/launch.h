/* Running a program on tensors, wherever its device keeps its memory. */
#ifndef LEHR_RUNTIME_LAUNCH_H
#define LEHR_RUNTIME_LAUNCH_H

#include "runtime/recording.h"

/* An input or an output of a program: a tensor, or else one number of 8 bytes on the host. */
typedef struct {
    lehr_tensor *tensor;
    void *number;
} lehr_binding;

typedef struct {
    const lehr_graph *graph; /* as recorded, for what it reads and assigns */
    const lehr_binding *inputs, *outputs;
    int input_count;
    double *seconds;  /* as in lehr_arguments */
    bool is_isolated; /* its transfers between ranks are left out, and it is not traced */
} lehr_bindings;

/* In the arena. NULL on failure. */
lehr_binding *lehr_bind_inputs(lehr_arena *arena, lehr_recorded_input *inputs, int count);

/* Runs the program at the sizes of the context's recording, and waits for it. */
bool lehr_launch_program(lehr_context *context, lehr_program *program, const lehr_bindings *bindings);

#endif
