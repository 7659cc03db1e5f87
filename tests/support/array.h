/* Row-major arrays of doubles, for references that share no code with the library. */
#ifndef LEHR_TESTS_ARRAY_H
#define LEHR_TESTS_ARRAY_H

#include <lehr/tensor.h>

#include "base/arena.h"

/* One integer for each axis: a shape, or the coordinates of an element. */
typedef struct {
    int rank;
    int64_t at[LEHR_MAX_RANK];
} tuple;

typedef struct {
    tuple shape;
    int64_t count;
    double *at; /* NULL for an operand that is left out */
} array;

array array_zeros(lehr_arena *arena, tuple shape);
array array_copy(lehr_arena *arena, const array *a);

/* Counts a negative axis from the end. */
int axis_of(tuple shape, int64_t axis);
tuple tuple_without(tuple t, int axis);
tuple tuple_with(tuple t, int axis, int64_t inserted);
tuple broadcast_shape(tuple a, tuple b);

tuple coordinates(const array *a, int64_t position);
/* Broadcasts: surplus leading coordinates are ignored, and so are those along an axis of size 1. */
double *element(const array *a, tuple where);

#endif
