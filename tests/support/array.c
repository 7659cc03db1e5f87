#include "support/array.h"

#include <string.h>

#include "support/scratch.h"

array array_zeros(lehr_arena *arena, tuple shape) {
    array a = {.shape = shape, .count = 1};
    for (int axis = 0; axis < shape.rank; axis++)
        a.count *= shape.at[axis];
    a.at = LEHR_NEW(arena, double, a.count);
    assert_non_null(a.at);
    return a;
}

array array_copy(lehr_arena *arena, const array *a) {
    const array copy = array_zeros(arena, a->shape);
    memcpy(copy.at, a->at, (size_t)a->count * sizeof *a->at);
    return copy;
}

int axis_of(tuple shape, int64_t axis) { return (int)(axis < 0 ? axis + shape.rank : axis); }

tuple tuple_without(tuple t, int axis) {
    t.rank--;
    for (int i = axis; i < t.rank; i++)
        t.at[i] = t.at[i + 1];
    return t;
}

tuple tuple_with(tuple t, int axis, int64_t inserted) {
    for (int i = t.rank++; i > axis; i--)
        t.at[i] = t.at[i - 1];
    t.at[axis] = inserted;
    return t;
}

tuple broadcast_shape(tuple a, tuple b) {
    while (a.rank < b.rank)
        a = tuple_with(a, 0, 1);
    for (int i = 1; i <= b.rank; i++)
        if (a.at[a.rank - i] == 1)
            a.at[a.rank - i] = b.at[b.rank - i];
    return a;
}

tuple coordinates(const array *a, int64_t position) {
    tuple where = {.rank = a->shape.rank};
    for (int axis = where.rank - 1; axis >= 0; axis--) {
        where.at[axis] = position % a->shape.at[axis];
        position /= a->shape.at[axis];
    }
    return where;
}

double *element(const array *a, tuple where) {
    const int surplus = where.rank - a->shape.rank;
    int64_t position = 0;
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (a->shape.at[axis] != 1)
            position = position * a->shape.at[axis] + where.at[surplus + axis];
    return &a->at[position];
}
