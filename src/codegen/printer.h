/* Prints a kernel's values and indices as C, in the dialect of a backend. Use it within lehr_protect.
 *
 * Each open loop has its own text, which is appended to its parent's when the loop closes. A value is written into the
 * innermost loop that it varies with, so everything loop-invariant is hoisted. */
#ifndef LEHR_CODEGEN_PRINTER_H
#define LEHR_CODEGEN_PRINTER_H

#include "kernel/kernel.h"

/* A piece of C, and the loops that it varies with. */
typedef struct {
    const char *text;
    lehr_loops loops;
} lehr_code;

typedef struct lehr_printer lehr_printer;

/* Every dialect's prelude defines least, greatest, quotient and quotient_of_positive on indices. */
typedef struct {
    const char *index_type;
    const char *symbol_prefix, *symbol_suffix; /* around a symbol's place in the printer's list */
    lehr_loops vector_loops;                   /* what varies with one of these is a vector */
    const char *(*type_of)(lehr_printer *p, lehr_dtype dtype, bool is_vector);
    /* A loop's counter, or a computed index. */
    lehr_code (*variable)(lehr_printer *p, const lehr_atom *atom, bool by_lane);
    /* An expression that has no name yet. */
    lehr_code (*value)(lehr_printer *p, const lehr_expr *expr);
} lehr_dialect;

typedef struct {
    lehr_text text;
    int opening; /* counts how often the loop was opened, so that names from an earlier time are not used */
} lehr_scope;

/* It is the first member of a backend's emitter. */
struct lehr_printer {
    const lehr_dialect *dialect;
    lehr_arena *arena;
    const lehr_exprs *exprs;
    lehr_scope scope[1 + LEHR_LOOP_COUNT]; /* the function's, and then each loop's */
    int copy;                              /* of an unrolled body; each has names of its own */
    int names, vectors;                    /* defined so far */
    lehr_map known;                        /* the code for expressions, atoms and buffers just written */
    /* Code refers to these by their index in the lists, so that equal layers get equal text. */
    LEHR_LIST(const lehr_buffer *) buffers;
    LEHR_LIST(int) symbols;
};

lehr_printer lehr_start_printing(const lehr_dialect *dialect, const lehr_exprs *exprs);

/* Appends a line to the innermost of the loops. */
void lehr_put(lehr_printer *p, lehr_loops loops, const char *format, ...) LEHR_PRINTF(3);
/* Wraps the loop's text in `header`, and moves it to the innermost of `outer`. */
void lehr_close_loop(lehr_printer *p, int loop, lehr_loops outer, const char *header);
const char *lehr_new_name(lehr_printer *p);
/* Assigns the code to a new variable. */
lehr_code lehr_define(lehr_printer *p, lehr_dtype dtype, lehr_code code);
/* While the code's loops stay open, it is reused for the expression, or for any load of the buffer. */
lehr_code lehr_remember(lehr_printer *p, const void *expr_or_buffer, lehr_code code);

lehr_code lehr_value_code(lehr_printer *p, const lehr_expr *expr);
/* The index, which among vectors is that of the first lane. */
lehr_code lehr_index_code(lehr_printer *p, lehr_size index);
/* The same, or with `by_lane` that of each lane. */
lehr_code lehr_lane_index_code(lehr_printer *p, lehr_size index, bool by_lane);
/* A number as a C literal. A true bool is -1, as in a vector mask. */
const char *lehr_number_text(lehr_printer *p, lehr_dtype dtype, lehr_scalar number);
/* The buffer's index in the list. A new buffer is appended. */
int lehr_place_of_buffer(lehr_printer *p, const lehr_buffer *buffer);

#endif
