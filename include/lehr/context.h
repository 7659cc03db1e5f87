/* The context, which owns everything else, and how errors and messages reach the caller. */
#ifndef LEHR_CONTEXT_H
#define LEHR_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of these headers, and of the library that the program runs with. */
#define LEHR_VERSION "0.2.0"
const char *lehr_version(void);

#ifdef __GNUC__
#define LEHR_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define LEHR_PRINTF(format_index)
#endif

/* Owns every tensor, module, optimizer and compiled program made with it. Use it from one thread at a time. */
typedef struct lehr_context lehr_context;

/* NULL when memory is short. */
lehr_context *lehr_context_create(void);
void lehr_context_destroy(lehr_context *context);

typedef enum {
    LEHR_OK,
    LEHR_ERROR_ARGUMENT, /* a call, a setting or a recipe is wrong in itself */
    LEHR_ERROR_SHAPE,    /* sizes or dtypes do not fit together */
    LEHR_ERROR_VALUE,    /* a step met a number that it refuses, and changed no state */
    LEHR_ERROR_FILE,     /* a file is missing or damaged, or cannot be written */
    LEHR_ERROR_MEMORY,
    LEHR_ERROR_RANKS,    /* the other ranks cannot be reached */
    LEHR_ERROR_INTERNAL, /* a fault of lehr's own */
    LEHR_ERROR_DEVICE,   /* a GPU, its driver or its compiler is missing or has failed */
} lehr_status;

/* Errors are sticky. A call that returns no status leaves its error pending in the context and gives NULL or
 * LEHR_NO_VALUE, which every call accepts. The next call that does return a status hands over the first pending error
 * instead of doing its work, and clears it. So a program builds a model and records a step, and checks once.
 *
 * lehr_take_status is that call with no work of its own. */
lehr_status lehr_take_status(lehr_context *context);
/* Whether an error is pending. It stays pending. */
bool lehr_failed(const lehr_context *context);
/* The latest error as one line: what, where, the value found and what to do. */
const char *lehr_error_message(const lehr_context *context);
/* Leaves an error of the caller's own pending, unless one is pending already. Always false, for `return lehr_fail`. */
bool lehr_fail(lehr_context *context, lehr_status status, const char *format, ...) LEHR_PRINTF(3);

/* Receives each warning, and each message that LEHR_LOG asks for, without a final newline. */
typedef void lehr_log_writer(void *user, const char *message);
/* NULL restores the default, which writes to standard error. */
void lehr_set_log_writer(lehr_context *context, lehr_log_writer *writer, void *user);
/* Writes "lehr: warning: " and the line. */
void lehr_warn(lehr_context *context, const char *format, ...) LEHR_PRINTF(2);

typedef enum {
    LEHR_BACKEND_CPU,   /* fused SIMD code on all cores; the default */
    LEHR_BACKEND_EAGER, /* op by op, with no C compiler */
    LEHR_BACKEND_CUDA,  /* fused kernels on an NVIDIA GPU */
} lehr_backend;

void lehr_set_backend(lehr_context *context, lehr_backend backend);

/* Where later steps run: "cpu", the default; "cuda" or "cuda:1"; or "auto" for a GPU if there is one. Tensors follow by
 * themselves, and can still be read and written on the host. A GPU that cannot be used is an error. */
void lehr_set_device(lehr_context *context, const char *name);

/* Which products of f32 a GPU may compute on tensor cores, from operands rounded to 10 bits of mantissa. */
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

/* For the steps that begin after it. */
void lehr_set_precision(lehr_context *context, lehr_precision precision);

/* Which axes of a step's inputs may change with no new compile. No mode changes a result beyond rounding, and only a
 * mark makes an axis of a parameter, a buffer or an optimizer's state dynamic. */
typedef enum {
    LEHR_DYNAMIC_AUTO,  /* the marked ones, and any other once it has changed; the default */
    LEHR_DYNAMIC_TRUE,  /* all that the step lets vary */
    LEHR_DYNAMIC_FALSE, /* none: marks are ignored, and each shape has its program */
} lehr_dynamic;

void lehr_set_dynamic(lehr_context *context, lehr_dynamic mode);
/* Makes a graph break an error. It is off in a new context. */
void lehr_set_fullgraph(lehr_context *context, bool fullgraph);

/* The bytes that a step's tensors and temporaries should stay within; 0, the default, for no limit. A step that would
 * take more computes parts of its forward pass twice. If even that is not enough, it runs after one warning. */
void lehr_set_memory_budget(lehr_context *context, int64_t bytes);

/* Seeds the initial values of the parameters made after it, and dropout. A new context has seed 0. */
void lehr_manual_seed(lehr_context *context, uint64_t seed);

/* How many programs the context has built, or loaded from the disk cache: one for each distinct graph. */
int64_t lehr_graph_count(const lehr_context *context);
/* How many threads a step runs on. OMP_NUM_THREADS sets it, and it never changes a result. */
int lehr_thread_count(void);

#ifdef __cplusplus
}
#endif
#endif
