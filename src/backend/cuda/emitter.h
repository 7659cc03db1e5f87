/* Writes one __global__ function: its values as scalar CUDA C in the terms of kernels/prelude.cuh, and its parameters.
 * Use it within lehr_protect. */
#ifndef LEHR_BACKEND_CUDA_EMITTER_H
#define LEHR_BACKEND_CUDA_EMITTER_H

#include "backend/cuda/compile.h"
#include "codegen/printer.h"

typedef struct {
    lehr_printer printer;
    lehr_gpu_compilation *c;
    bool columns_are_outer;      /* the printer's loop of rows then runs over the kernel's columns, and the reverse */
    bool has_barriers_on_memory; /* global memory; __restrict__ would let the compiler move loads across them */
    /* How many adjacent columns (a *pack*) a thread takes. If more than one, i1 is the first, and LEHR_IN_PACK iterates
     * over them. */
    int width;
    bool locates_pack; /* an index is that of its first column */
    LEHR_LIST(lehr_size) indices;
} lehr_cuda_emitter;

/* The loop of `element`. A kernel that has it has no serial loop. */
enum { LEHR_IN_PACK = LEHR_LOOP_SERIAL };

#define LEHR_TEXT(e, ...) lehr_format((e)->printer.arena, __VA_ARGS__)

lehr_cuda_emitter *lehr_start_function(lehr_gpu_compilation *c);
/* `settings` names the first parameters, and ends with NULL. The body is all that the function's scope holds. */
lehr_gpu_call *lehr_finish_function(lehr_cuda_emitter *e, const lehr_function_family *family, int threads,
                                    int shared_bytes, const char *const *settings);

/* Its parts, for a function that holds several bodies. */
const char *lehr_parameters_text(const lehr_cuda_emitter *e, const char *const *settings);
void lehr_add_arguments(lehr_gpu_call *call, const lehr_cuda_emitter *e);

/* The types of a value, and of a buffer's element. */
const char *lehr_cuda_type(lehr_dtype dtype);
const char *lehr_cuda_element_type(const lehr_buffer *buffer);

/* The code for a size or an index. It is recorded for the check that indices fit 32 bits. */
lehr_code lehr_cuda_index(lehr_cuda_emitter *e, lehr_size index);
/* Notes a bound on numbers that the function's header computes. */
void lehr_note_index(lehr_cuda_emitter *e, lehr_size bound);
const char *lehr_cuda_pointer(lehr_cuda_emitter *e, const lehr_buffer *buffer);
/* "p0[i1]" */
lehr_code lehr_cuda_element(lehr_cuda_emitter *e, const lehr_buffer *buffer, lehr_size index);
/* "pack_at<4>(&p0[i1])": this thread's columns, which must lie in a pack. */
lehr_code lehr_cuda_pack(lehr_cuda_emitter *e, const lehr_buffer *buffer, lehr_size index);

/* Takes all that was written within the loop's scope, as the body of a lambda with that name. */
void lehr_close_lambda(lehr_cuda_emitter *e, int loop, const char *name, const char *parameters);

/* A reduction's accumulator. A long f32 sum is kept in f64, or it would lose precision. */
typedef struct {
    const char *name, *type, *function;
} lehr_cuda_accumulator;

/* Declares it within `outer`. `terms` is how many it may get, or -1 if that is not known. */
lehr_cuda_accumulator lehr_declare_accumulator(lehr_cuda_emitter *e, lehr_loops outer, lehr_function function,
                                               lehr_dtype dtype, int64_t terms);
void lehr_add_term(lehr_cuda_emitter *e, const lehr_cuda_accumulator *a, int loop, const char *term);
/* Writes the loop of a serial reduction, whose counter starts at `first` and grows by `step`, within `outer`. */
void lehr_write_serial_loop(lehr_cuda_emitter *e, const lehr_expr *reduce, const lehr_cuda_accumulator *a,
                            lehr_loops outer, const char *first, int step);

enum { LEHR_MOST_F32_TERMS = 128 };

#endif
