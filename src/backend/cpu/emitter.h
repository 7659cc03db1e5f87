/* What the parts of the emitter share: emit.c writes statements and loops, and emit_expr.c values. */
#ifndef LEHR_BACKEND_CPU_EMITTER_H
#define LEHR_BACKEND_CPU_EMITTER_H

#include "backend/cpu/emit.h"
#include "codegen/printer.h"

typedef struct {
    lehr_printer printer; /* whose copies are the rows that the open row loop takes at once */
    const lehr_kernel *kernel;
    lehr_loop_source source;
    int lanes;
    bool has_tail; /* a row may end within a vector */
    int rows;      /* how many the open row loop takes at once */
} lehr_emitter;

/* In it, what varies with the column loop is a vector. */
extern const lehr_dialect lehr_simd_dialect;

#define LEHR_EVERY_LANE (LEHR_LOOP(LEHR_LOOP_ROW) | LEHR_LOOP(LEHR_LOOP_COLUMN))
static inline bool lehr_is_vector(lehr_code code) { return code.loops & LEHR_LOOP(LEHR_LOOP_COLUMN); }

/* The generated loop that runs over one of the kernel's. */
int lehr_loop_for(const lehr_emitter *e, int loop);
/* Whether a vector's lanes are neighbours at the index. */
bool lehr_is_contiguous(lehr_emitter *e, lehr_size index);

const char *lehr_as_vector(lehr_emitter *e, lehr_dtype dtype, lehr_code code);
/* The prelude's macro for a function on operands of the dtype. */
const char *lehr_macro_for(lehr_emitter *e, lehr_function function, lehr_dtype dtype);

/* How the lanes of a vector meet memory. */
typedef struct {
    const char *pointer, *index;
    const char *condition; /* on all lanes at once; NULL for none */
    const char *mask;      /* on each lane; NULL if there is none but the row's end */
    bool is_contiguous;    /* otherwise the index uses the lane's number */
    lehr_loops loops;
} lehr_access;

lehr_access lehr_access_to(lehr_emitter *e, const lehr_buffer *buffer, lehr_size index, const lehr_expr *guard);
/* Vectors, regardless of the condition. The second gives a C statement. */
const char *lehr_load_text(lehr_emitter *e, lehr_dtype dtype, const lehr_access *a);
const char *lehr_store_text(lehr_emitter *e, lehr_dtype dtype, const lehr_access *a, const char *value);

/* For one row of the open sweep. */
void lehr_emit_prefetches(lehr_emitter *e, int stage);

/* A running result. A long f32 sum moves into an f64 total every few terms, or it would lose its digits. */
typedef struct {
    lehr_function function;
    lehr_dtype dtype;
    char form;                /* s or v */
    const char *name, *total; /* the total is NULL for a short one */
} lehr_accumulator;

/* Declares it within `outer`. */
lehr_accumulator lehr_start_accumulator(lehr_emitter *e, lehr_loops outer, lehr_function function, lehr_dtype dtype,
                                        bool is_vector, bool is_long);
void lehr_accumulate_term(lehr_emitter *e, const lehr_accumulator *a, int loop, const char *term);

enum { LEHR_SHORT_SUM = 128 };

#endif
