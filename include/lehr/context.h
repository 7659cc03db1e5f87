/* The context, which owns everything else, and how errors and messages reach the caller. */
#ifndef LEHR_CONTEXT_H
#define LEHR_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of these headers. lehr_version gives that of the library that is loaded. */
#define LEHR_VERSION "0.2.0"
const char *lehr_version(void);

#ifdef __GNUC__
#define LEHR_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define LEHR_PRINTF(format_index)
#endif

/* Owns every tensor, module, optimizer and compiled program made with it. Use it from one thread at a time. */
typedef struct lehr_context lehr_context;

/* Returns NULL if out of memory. */
lehr_context *lehr_context_create(void);
void lehr_context_destroy(lehr_context *context);

typedef enum {
    LEHR_OK,
    LEHR_ERROR_ARGUMENT, /* a call, a setting or a recipe is invalid */
    LEHR_ERROR_SHAPE,    /* sizes or dtypes do not fit together */
    LEHR_ERROR_VALUE,    /* a check in the step failed, as on a NaN loss; no state was changed */
    LEHR_ERROR_FILE,     /* a file is missing or damaged, or cannot be written */
    LEHR_ERROR_MEMORY,
    LEHR_ERROR_RANKS,    /* the other ranks cannot be reached */
    LEHR_ERROR_INTERNAL, /* a bug in lehr */
    LEHR_ERROR_DEVICE,   /* a GPU, its driver or its compiler is missing or has failed */
} lehr_status;

/* Errors are sticky. A call that returns no status leaves its error pending in the context and returns NULL or
 * LEHR_NO_VALUE, which every call accepts. The next call that does return a status skips its work, returns the first
 * pending error and clears it. So a program can build a model, record a step, and check for errors once.
 *
 * lehr_take_status only returns and clears the pending error. */
lehr_status lehr_take_status(lehr_context *context);
/* Whether an error is pending. It stays pending. */
bool lehr_failed(const lehr_context *context);
/* The latest error as one line: what, where, the value found and what to do. */
const char *lehr_error_message(const lehr_context *context);
/* Sets the pending error, unless there is one already. Always returns false, for `return lehr_fail(...)`. */
bool lehr_fail(lehr_context *context, lehr_status status, const char *format, ...) LEHR_PRINTF(3);

/* Receives each warning, and each message that LEHR_LOG asks for, without a final newline. */
typedef void lehr_log_writer(void *user, const char *message);
/* NULL restores the default, which writes to standard error. */
void lehr_set_log_writer(lehr_context *context, lehr_log_writer *writer, void *user);
/* Logs one line, prefixed with "lehr: warning: ". */
void lehr_warn(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

typedef enum {
    LEHR_BACKEND_CPU,   /* fused SIMD code on all cores; the default */
    LEHR_BACKEND_EAGER, /* op by op, with no C compiler */
    LEHR_BACKEND_CUDA,  /* fused kernels on an NVIDIA GPU */
} lehr_backend;

void lehr_set_backend(lehr_context *context, lehr_backend backend);

/* Selects the device for later steps: "cpu" (the default), "cuda", "cuda:1", or "auto" for a GPU if there is one.
 * Tensors move there automatically, and can still be read and written on the host. An unusable GPU is an error. */
void lehr_set_device(lehr_context *context, const char *name);

/* Which f32 products a GPU may compute on tensor cores, with operands rounded to 10 bits of mantissa. */
typedef enum {
    LEHR_TF32_CONVOLUTIONS, /* the default, as in PyTorch */
    LEHR_TF32_ALWAYS,
    LEHR_TF32_NEVER,
} lehr_tf32;

void lehr_set_tf32(lehr_context *context, lehr_tf32 where);

typedef enum {
    LEHR_PRECISION_F32, /* the default */
    /* Mixed precision, like torch.autocast: matmul, convolution and attention multiply in bf16 and add in f32, and the
     * activations between them are stored in bf16. Every value and tensor keeps its dtype. */
    LEHR_PRECISION_BF16,
} lehr_precision;

/* Applies to steps that begin after this call. */
void lehr_set_precision(lehr_context *context, lehr_precision precision);

/* Which axes of a step's inputs may change size without a recompile. No mode changes a result beyond rounding. An axis
 * of a parameter, a buffer or optimizer state is dynamic only if lehr_mark_dynamic marks it. */
typedef enum {
    LEHR_DYNAMIC_AUTO,  /* marked axes, and any other once its size has changed; the default */
    LEHR_DYNAMIC_TRUE,  /* every axis that the step allows to vary */
    LEHR_DYNAMIC_FALSE, /* none: marks are ignored, and each shape compiles its own program */
} lehr_dynamic;

void lehr_set_dynamic(lehr_context *context, lehr_dynamic mode);
/* Makes a graph break an error. It is off in a new context. */
void lehr_set_fullgraph(lehr_context *context, bool fullgraph);

/* Limits the bytes of a step's tensors and temporaries; 0, the default, means no limit. A step that would exceed it
 * recomputes parts of its forward pass. If that is not enough, the step runs anyway, after one warning. */
void lehr_set_memory_budget(lehr_context *context, int64_t bytes);

/* Seeds dropout, and the initial values of parameters made after this call. A new context has seed 0. */
void lehr_manual_seed(lehr_context *context, uint64_t seed);

/* How many programs the context has built, or loaded from the disk cache: one for each distinct graph. */
int64_t lehr_graph_count(const lehr_context *context);
/* How many threads a step runs on. OMP_NUM_THREADS sets it, and it never changes a result. */
int lehr_thread_count(void);

#ifdef __cplusplus
}
#endif
#endif
