/* Helpers for ops that are routines over dense arrays. Such an op needs no backend code: a GPU runs it on the host. */
#ifndef LEHR_OPS_ROUTINES_H
#define LEHR_OPS_ROUTINES_H

#include "kernel/routine.h"
#include "ops/checks.h"

/* Recording */

bool lehr_has_operands(lehr_graph *g, const lehr_node *n);
lehr_value lehr_move_axis(lehr_graph *g, lehr_value x, int from, int to);
/* As f64 or i64, so that a routine needs only two forms. */
lehr_value lehr_as_widest(lehr_graph *g, lehr_value x);
/* Broadcasts two operands to one shape and one floating dtype, as a division would. */
bool lehr_fit_floats(lehr_graph *g, const char *op, lehr_value *a, lehr_value *b);

enum { LEHR_OP_NAME_BYTES = 32 };

/* A gradient that is not implemented. The backward pass also makes gradients that are never used, so this is an error
 * only if it stays live. `reason` must outlive the context. */
lehr_value lehr_emit_missing_gradient(lehr_graph *g, lehr_value dy, const lehr_type *type, const char *op,
                                      const char *reason);
/* The gradient rule of an op that only a gradient of a gradient reaches. */
lehr_value lehr_lacks_second_gradient(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy);

/* Running. A row is an array's last axis. */

static inline int64_t lehr_row_length(const lehr_routine_array *a) { return a->size[a->rank - 1]; }
/* The product of the sizes of the first axes. */
int64_t lehr_leading_count(const lehr_routine_array *a, int axes);

typedef struct {
    int64_t first, end;
} lehr_rows;

/* These two share the rows of the result among tasks. */
int64_t lehr_row_tasks(const lehr_routine_call *call);
lehr_rows lehr_rows_of_task(const lehr_routine_call *call, int64_t task);

/* An element of f32 or f64. */
static inline double lehr_real_at(const lehr_routine_array *a, int64_t i) {
    return a->dtype == LEHR_F32 ? ((const float *)a->data)[i] : ((const double *)a->data)[i];
}

static inline void lehr_set_real(const lehr_routine_array *a, int64_t i, double x) {
    if (a->dtype == LEHR_F32)
        ((float *)a->data)[i] = (float)x;
    else
        ((double *)a->data)[i] = x;
}

#endif
