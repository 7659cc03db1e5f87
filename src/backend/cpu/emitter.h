/* What the two halves of the emitter share: emit.c writes statements and loops, and emit_expr.c values.
 *
 * Each open loop has a text of its own, which joins its parent's when the loop closes. A value is written into the text
 * of the innermost loop that it varies with, so whatever can be hoisted is. */
#ifndef LEHR_BACKEND_CPU_EMITTER_H
#define LEHR_BACKEND_CPU_EMITTER_H

#include "backend/cpu/emit.h"

/* A piece of C, and the loops that it varies with. It is a vector if the column loop is among them. */
typedef struct {
    const char *text;
    lehr_loops loops;
} lehr_code;

typedef struct {
    lehr_text text;
    int opening; /* counts how often the loop was opened, so that names from an earlier time are not used */
} lehr_scope;

typedef struct {
    lehr_arena *arena;
    const lehr_exprs *exprs;
    const lehr_kernel *kernel;
    lehr_loop_source source;
    int lanes;
    bool has_tail;      /* a row may end within a vector */
    int rows, row;      /* how many the open row loop takes at once, and which of them is being written */
    int names, vectors; /* defined so far */
    lehr_scope scope[1 + LEHR_LOOP_COUNT];  /* the function's, and then each loop's */
    lehr_map known[LEHR_MOST_ROWS_AT_ONCE]; /* by row, the code for expressions, atoms and buffers just written */
} lehr_emitter;

#define LEHR_EVERY_LANE (LEHR_LOOP(LEHR_LOOP_ROW) | LEHR_LOOP(LEHR_LOOP_COLUMN))
static inline bool lehr_is_vector(lehr_code code) { return code.loops & LEHR_LOOP(LEHR_LOOP_COLUMN); }

/* Appends a line to the innermost of the loops. */
void lehr_put(lehr_emitter *e, lehr_loops loops, const char *format, ...) LEHR_PRINTF(3);
const char *lehr_new_name(lehr_emitter *e);
/* Gives the code a name. */
lehr_code lehr_define(lehr_emitter *e, lehr_dtype dtype, lehr_code code);
/* Wraps the loop's text in `header`, and moves it to the innermost of `outer`. */
void lehr_close_loop(lehr_emitter *e, int loop, lehr_loops outer, const char *header);

lehr_code lehr_value_code(lehr_emitter *e, const lehr_expr *expr);
lehr_code lehr_index_code(lehr_emitter *e, lehr_size index);
const char *lehr_as_vector(lehr_emitter *e, lehr_dtype dtype, lehr_code code);
const char *lehr_number_text(lehr_emitter *e, lehr_dtype dtype, lehr_scalar number);
/* The prelude's macro for a function on operands of the dtype. */
const char *lehr_macro_for(lehr_emitter *e, lehr_function function, lehr_dtype dtype);
/* Has later loads of the buffer, for as long as the code's loops stay open, use the code. */
void lehr_forward_store(lehr_emitter *e, const lehr_buffer *buffer, lehr_code code);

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
