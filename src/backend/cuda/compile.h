/* From a recorded graph to a program for a GPU. */
#ifndef LEHR_BACKEND_CUDA_COMPILE_H
#define LEHR_BACKEND_CUDA_COMPILE_H

#include "backend/cuda/program.h"

/* The most columns of a product that one block holds. */
enum { LEHR_WIDEST_TILE = 128 };

lehr_program *lehr_cuda_compile(lehr_device *device, const lehr_graph *recorded, lehr_description *description);

/* What the kinds of kernel share while they are compiled, which is within lehr_protect. */
typedef struct {
    lehr_gpu_program *program;
    lehr_graph *g;
    lehr_schedule *schedule;
    lehr_gpu_kernel *kernel; /* the one in hand */
    /* Loops that wait to become one launch, and the kernels that the first and the last of them belong to. */
    LEHR_LIST(const lehr_kernel *) small_loops;
    lehr_gpu_kernel *first_small, *last_small;
    int scratch_symbols;
    int started_transfers, finished_transfers;
    int64_t finished_transfer_bytes; /* of the host's workspace */
} lehr_gpu_compilation;

/* Reorders the schedule, before any kernel is compiled. */
void lehr_gather_small_loops(lehr_gpu_compilation *c);

/* Each compiles the kernel in hand, and is in a file of its name. */
void lehr_compile_loop(lehr_gpu_compilation *c, const lehr_kernel *k);
void lehr_compile_contraction(lehr_gpu_compilation *c, const lehr_kernel *k);
void lehr_compile_scatter(lehr_gpu_compilation *c, const lehr_kernel *k);
void lehr_compile_attention(lehr_gpu_compilation *c, const lehr_invocation *invocation);
void lehr_compile_scan(lehr_gpu_compilation *c, const lehr_invocation *invocation);
/* These two are in host_work.c. */
void lehr_compile_host_routine(lehr_gpu_compilation *c, const lehr_invocation *invocation);
void lehr_compile_transfer(lehr_gpu_compilation *c, const lehr_transfer_step *step);
/* lehr_compile_loop holds small loops back. This compiles them, as it must be before any other launch is added. */
void lehr_flush_small_loops(lehr_gpu_compilation *c);

/* Adds to how the kernel in hand is planned. The details are copied. */
void lehr_plan_with(lehr_gpu_compilation *c, void (*plan)(lehr_gpu_plan *plan, const void *details),
                    const void *details, size_t bytes);
/* The kernel in hand reads or writes it. */
void lehr_use_buffer(lehr_gpu_compilation *c, const lehr_buffer *buffer);
/* A temporary that the schedule does not know of. */
lehr_buffer *lehr_new_scratch(lehr_gpu_compilation *c, lehr_dtype dtype, lehr_size count);
/* A size that each plan sets. */
lehr_size lehr_new_planned_size(lehr_gpu_compilation *c);
/* Sizes are symbolic, so a kernel's shape is chosen for middling ones. */
double lehr_guess(const lehr_gpu_compilation *c, lehr_size size);
/* Whether that can be proved. */
bool lehr_is_multiple(const lehr_gpu_compilation *c, lehr_size size, int64_t factor);

#endif
