/* Writes a kernel's loop as a C function in the terms of prelude.h. */
#ifndef LEHR_BACKEND_CPU_EMIT_H
#define LEHR_BACKEND_CPU_EMIT_H

#include "codegen/printer.h"

typedef struct {
    const char *body;      /* from brace to brace */
    lehr_printer *printer; /* which lists its buffers and symbols */
    bool is_strided;       /* it meets memory with its columns far apart */
    bool is_flipped;       /* it takes its block transposed, since its vectors run down the kernel's rows */
    int rows_at_once;
} lehr_loop_source;

enum { LEHR_MOST_ROWS_AT_ONCE = 2 };

/* No task takes fewer columns than this, if there are as many. */
enum { LEHR_NARROWEST_TASK = 64 };

/* Whether the loop always covers whole rows, whatever its block says; the C compiler then knows their length. */
static inline bool lehr_has_fixed_ends(const lehr_kernel *k) {
    return k->whole_rows || lehr_at_most(k->columns, LEHR_NARROWEST_TASK);
}

lehr_loop_source lehr_emit_loop(const lehr_kernel *k, const lehr_exprs *exprs, int lanes);

#endif
