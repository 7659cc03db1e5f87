/* Checks a table of ops against references in plain loops, on each backend.
 *
 * All cases of a table go into one graph, since each graph costs a run of the C compiler. A result must equal the
 * reference's. In a floating dtype the gradient of sum(result * noise) with respect to every floating operand must also
 * equal central differences of the reference, taken in f64. */
#ifndef LEHR_TESTS_OPS_CHECK_H
#define LEHR_TESTS_OPS_CHECK_H

#include "support/array.h"
#include "support/steps.h"

enum { MAX_OPERANDS = 3 };

/* In an operand's shape these stand for dynamic axes. A table that has any runs at several sizes, with one program. */
enum {
    ANY = -1,  /* 0 and 1 among them */
    SOME = -2, /* from 1 up */
    WIDE = -3, /* from 5 up */
};

typedef struct {
    bool is_given, has_own_dtype;
    lehr_dtype dtype;
    lehr_ints shape;
    double low, high; /* of seeded random elements */
    int64_t bound;    /* of indices; may be dynamic */
    numbers listed;   /* instead of random elements, repeated to fill the shape. The case's gradient goes unchecked. */
} operand;

/* An operand of the table's dtype, with random elements. The functions below vary it. */
#define X(...) ((operand){.is_given = true, .shape = LEHR_INTS(__VA_ARGS__)})
#define X_SCALAR ((operand){.is_given = true})
operand within(double low, double high, operand x);
operand listing(numbers elements, operand x);
operand typed(lehr_dtype dtype, operand x);
operand indices(lehr_dtype dtype, int64_t bound, operand x);

/* `with` is the case's own argument, of whatever type the op likes. */
typedef struct {
    lehr_value (*record)(lehr_graph *g, const lehr_value *in, const void *with);
    array (*reference)(lehr_arena *arena, const array *in, const void *with);
    /* Optional. Adds to the gradients, and replaces finite differences in f32, so that such a table can be large. */
    void (*gradient)(const array *in, const void *with, const array *dy, const array *grad);
} op_under_test;

/* The dtype of a result, given the table's. */
typedef enum { SAME_DTYPE, GIVES_FLOAT, GIVES_SUM, GIVES_BOOL, GIVES_I64 } result_rule;

/* Sets of dtypes. */
enum {
    F32 = 1 << LEHR_F32,
    F64 = 1 << LEHR_F64,
    I64 = 1 << LEHR_I64,
    I32 = 1 << LEHR_I32,
    U8 = 1 << LEHR_U8,
    BOOL = 1 << LEHR_BOOL,
    FLOATS = F32 | F64,
    NOT_FLOATS = I64 | I32 | U8 | BOOL,
    ALL_DTYPES = FLOATS | NOT_FLOATS,
    EVERY_ISA = 1 << 8, /* also runs f32 with each lesser instruction set */
    TF32_TOO = 1 << 9,  /* and on a GPU, with its tensor cores */
};

typedef struct {
    const char *name;
    const op_under_test *op;
    const void *with;
    operand in[MAX_OPERANDS];
    result_rule result;
    unsigned not_for; /* dtypes that skip this case */
    double ulps; /* bounds the result's relative error; without it, errors are measured against a typical element */
    bool twice;  /* also checks the gradient of the first operand's gradient */
} op_case;

#define check_ops(cases, dtypes) check_op_table(cases, LEHR_LENGTH(cases), dtypes)
void check_op_table(const op_case *cases, int count, unsigned dtypes);

#endif
