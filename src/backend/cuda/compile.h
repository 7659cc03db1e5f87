/* From a recorded graph to a program for a GPU. */
#ifndef LEHR_BACKEND_CUDA_COMPILE_H
#define LEHR_BACKEND_CUDA_COMPILE_H

#include "backend/cuda/program.h"

/* The most columns of a product that one block holds. */
enum { LEHR_WIDEST_TILE = 128 };

lehr_program *lehr_cuda_compile(lehr_device *device, const lehr_graph *recorded, lehr_description *description);

typedef struct lehr_gpu_loop lehr_gpu_loop;

/* A command whose position in the launch order is not final. */
typedef struct {
    lehr_gpu_command command;
    lehr_ids written;
    lehr_ids awaited; /* it runs after their writers, though it may not read them */
    bool is_transfer;
    const lehr_gpu_loop *loop; /* if set, it has no function yet, since it may share one */
} lehr_pending_command;

/* What the kinds of kernel share while they are compiled, which is within lehr_protect. */
typedef struct {
    lehr_gpu_program *program;
    lehr_graph *g;
    lehr_schedule *schedule;
    int kernel; /* the current one */
    LEHR_LIST(lehr_pending_command) commands;
    lehr_ids used; /* by the next command */
    int scratch_symbols;
    int started_transfers, finished_transfers;
    int64_t finished_transfer_bytes; /* of the host's workspace */
} lehr_gpu_compilation;

/* Each compiles the current kernel, and is in a file of its name. */
void lehr_compile_loop(lehr_gpu_compilation *c, const lehr_kernel *k);
void lehr_compile_contraction(lehr_gpu_compilation *c, const lehr_kernel *k);
void lehr_compile_scatter(lehr_gpu_compilation *c, const lehr_kernel *k);
void lehr_compile_attention(lehr_gpu_compilation *c, const lehr_invocation *invocation);
void lehr_compile_scan(lehr_gpu_compilation *c, const lehr_invocation *invocation);
void lehr_compile_host_routine(lehr_gpu_compilation *c, const lehr_invocation *invocation);
void lehr_compile_transfer(lehr_gpu_compilation *c, const lehr_transfer_step *step);

/* Reorders the commands once all kernels are compiled, and gives the loops their functions. */
void lehr_merge_loops(lehr_gpu_compilation *c);

/* Notes that the next command reads or writes the buffer. */
void lehr_use_buffer(lehr_gpu_compilation *c, const lehr_buffer *buffer);
/* Adds a command for the current kernel. The details are copied. */
void lehr_plan_with(lehr_gpu_compilation *c, void (*plan)(lehr_gpu_plan *plan, const void *details),
                    const void *details, size_t bytes);
/* The same for a loop, which may be one of the backend's own. */
void lehr_add_loop_command(lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_gpu_loop *loop);
/* A temporary that the schedule does not know of. */
lehr_buffer *lehr_new_scratch(lehr_gpu_compilation *c, lehr_dtype dtype, lehr_size count);
/* A size that each plan sets. */
lehr_size lehr_new_planned_size(lehr_gpu_compilation *c);
/* An estimate of a symbolic size, from typical values of its symbols. Block shapes are chosen for it. */
double lehr_guess(const lehr_gpu_compilation *c, lehr_size size);
/* The index of the kernel's element in a dense array of its rows and columns. */
lehr_size lehr_dense_index(const lehr_gpu_compilation *c, const lehr_kernel *k);
/* Whether the size is provably a multiple of the factor. */
bool lehr_is_multiple(const lehr_gpu_compilation *c, lehr_size size, int64_t factor);

#endif
