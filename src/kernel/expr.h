/* Scalar expressions: one element of a value, in terms of loads and indices. Equal expressions are one object. */
#ifndef LEHR_KERNEL_EXPR_H
#define LEHR_KERNEL_EXPR_H

#include "ir/graph.h"
#include "kernel/function.h"

/* A kernel's loops, outermost first. Each is a variable of that number, and a bit of lehr_loops. */
enum {
    LEHR_LOOP_ROW,    /* split among tasks */
    LEHR_LOOP_COLUMN, /* vectorised */
    LEHR_LOOP_SERIAL, /* the first of the nested loops of LEHR_EXPR_REDUCE */
    LEHR_LOOP_COUNT = LEHR_LOOP_SERIAL + LEHR_MAX_RANK,
};

#define LEHR_LOOP(number) ((lehr_loops)1 << (number))

typedef struct lehr_buffer lehr_buffer;

typedef enum {
    LEHR_EXPR_CONSTANT, /* number */
    LEHR_EXPR_INDEX,    /* index, as an integer */
    LEHR_EXPR_IN_RANGE, /* 0 <= index < limit */
    LEHR_EXPR_LOAD,     /* buffer[index]; if in[0] is given and false, 0 without touching memory */
    LEHR_EXPR_PRODUCT,  /* the element that the kernel's contraction has just finished */
    LEHR_EXPR_APPLY,    /* function(in...) */
    LEHR_EXPR_REDUCE,   /* in[0] combined by function, as the counter of `loop` runs up to limit */
} lehr_expr_kind;

typedef struct lehr_expr lehr_expr;
struct lehr_expr {
    lehr_expr_kind kind;
    lehr_dtype dtype;
    lehr_function function;
    int loop;
    lehr_scalar number;
    lehr_size index, limit;
    lehr_buffer *buffer;
    const lehr_expr *in[LEHR_MAX_ARITY];

    /* Derived from the fields above. */
    int id;
    lehr_loops loops;
};

/* Owns the expressions of one program. */
typedef struct {
    lehr_arena *arena;
    lehr_sizes *sizes;
    lehr_map map;
    LEHR_LIST(const lehr_expr *) all; /* by id */
} lehr_exprs;

const lehr_expr *lehr_expr_constant(lehr_exprs *x, lehr_dtype dtype, lehr_scalar number);
/* The dtype is i64, or i32 for an index known to fit. */
const lehr_expr *lehr_expr_index(lehr_exprs *x, lehr_dtype dtype, lehr_size index);
const lehr_expr *lehr_expr_in_range(lehr_exprs *x, lehr_size index, lehr_size limit);
const lehr_expr *lehr_expr_load(lehr_exprs *x, lehr_buffer *buffer, lehr_size index, const lehr_expr *guard);
const lehr_expr *lehr_expr_product(lehr_exprs *x);
/* Operands past the function's arity are NULL. */
const lehr_expr *lehr_expr_apply(lehr_exprs *x, lehr_function function, lehr_dtype dtype, const lehr_expr *a,
                                 const lehr_expr *b, const lehr_expr *c);
const lehr_expr *lehr_expr_reduce(lehr_exprs *x, lehr_function function, int loop, lehr_size limit,
                                  const lehr_expr *body);

/* In these two, a NULL condition is true. */
const lehr_expr *lehr_expr_and(lehr_exprs *x, const lehr_expr *a, const lehr_expr *b);
const lehr_expr *lehr_expr_where(lehr_exprs *x, const lehr_expr *condition, const lehr_expr *a, const lehr_expr *b);

/* The counter of a loop, as an index. */
lehr_size lehr_loop_counter(lehr_exprs *x, int loop, lehr_size extent);
/* An integer that was loaded or computed, as an index. Use it only under a guard that it is in [0, extent). */
lehr_size lehr_computed_index(lehr_exprs *x, const lehr_expr *value, lehr_size extent);
/* The value behind a computed index, or NULL if the variable is a loop's counter. */
const lehr_expr *lehr_computed_value(const lehr_exprs *x, const lehr_atom *variable);

/* Calls `visit` once on each expression that `root` needs, itself included, and that has no mark in `seen`. */
typedef void lehr_expr_visitor(const lehr_expr *e, void *user);
void lehr_expr_walk(const lehr_exprs *x, const lehr_expr *root, lehr_map *seen, lehr_expr_visitor *visit, void *user);
/* The same for the computed values within an index. */
void lehr_index_walk(const lehr_exprs *x, lehr_size index, lehr_map *seen, lehr_expr_visitor *visit, void *user);

#endif
