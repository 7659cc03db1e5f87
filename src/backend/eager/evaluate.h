/* The primitive ops, computed on whole arrays. */
#ifndef LEHR_BACKEND_EAGER_EVALUATE_H
#define LEHR_BACKEND_EAGER_EVALUATE_H

#include "backend/eager/array.h"
#include "ir/program.h"
#include "kernel/function.h"

typedef struct {
    const lehr_node *node;
    const lehr_array *values; /* by node */
    const lehr_sizes *sizes;
    const lehr_arguments *arguments;
} lehr_evaluation;

static inline const lehr_array *lehr_operand(const lehr_evaluation *e, int i) { return &e->values[e->node->in[i]->id]; }

/* `out` arrives with its dtype and sizes, and gets its elements: new storage, or a reference to an operand's. */
typedef bool lehr_evaluator(const lehr_evaluation *e, lehr_array *out);

lehr_evaluator lehr_evaluate_input, lehr_evaluate_constant, lehr_evaluate_size, lehr_evaluate_iota;
lehr_evaluator lehr_evaluate_reshape, lehr_evaluate_view, lehr_evaluate_slice, lehr_evaluate_concat;
lehr_evaluator lehr_evaluate_unfold, lehr_evaluate_fold, lehr_evaluate_gather, lehr_evaluate_scatter_add;
lehr_evaluator lehr_evaluate_pointwise, lehr_evaluate_reduce, lehr_evaluate_contract, lehr_evaluate_routine;
lehr_evaluator lehr_evaluate_transfer;

/* Combines each element of `from` into `totals`, which is f64 or i64 and may hold one place many times. */
void lehr_combine_into(const lehr_array *totals, const lehr_array *from, lehr_function function);
/* New storage like `shape`, in f64 or i64 as suits its dtype, and filled with `start`. */
bool lehr_allocate_totals(lehr_array *totals, const lehr_array *shape, lehr_scalar start, lehr_error *error);

#endif
