/* What a user's code may ask about values, and do with sizes. */
#include <inttypes.h>

#include "ops/checks.h"

lehr_dtype lehr_dtype_of(lehr_graph *g, lehr_value x) { return lehr_type_of(g, x)->dtype; }

lehr_shape lehr_shape_of(lehr_graph *g, lehr_value x) {
    const lehr_type *type = lehr_type_of(g, x);
    return (lehr_shape){type->rank, type->size};
}

lehr_size lehr_size_of(lehr_graph *g, lehr_value x, int axis) {
    const lehr_type *type = lehr_type_of(g, x);
    return lehr_check_axis(g, "size_of", type->rank, &axis) ? type->size[axis] : lehr_fixed(0);
}

/* Nothing has to guard the number: whatever the user records from it is part of the graph, and so of its signature. */
int64_t lehr_size_now(lehr_graph *g, lehr_size size) {
    const int64_t number = lehr_peek_size(g, size);
    if (!lehr_is_fixed(size) && !lehr_stopped(g))
        lehr_constrain(g, LEHR_CONSTRAINT_SPECIALISED, "size_now", size, lehr_fixed(number));
    return number;
}

static lehr_size combine(lehr_graph *g, lehr_size (*how)(lehr_sizes *, lehr_size, lehr_size), lehr_size a,
                         lehr_size b) {
    return lehr_stopped(g) ? lehr_fixed(0) : how(g->sizes, a, b);
}

lehr_size lehr_size_add(lehr_graph *g, lehr_size a, lehr_size b) { return combine(g, lehr_sizes_add, a, b); }
lehr_size lehr_size_sub(lehr_graph *g, lehr_size a, lehr_size b) { return combine(g, lehr_sizes_sub, a, b); }
lehr_size lehr_size_mul(lehr_graph *g, lehr_size a, lehr_size b) { return combine(g, lehr_sizes_mul, a, b); }
lehr_size lehr_size_min(lehr_graph *g, lehr_size a, lehr_size b) { return combine(g, lehr_sizes_min, a, b); }
lehr_size lehr_size_max(lehr_graph *g, lehr_size a, lehr_size b) { return combine(g, lehr_sizes_max, a, b); }

lehr_size lehr_size_div(lehr_graph *g, lehr_size a, lehr_size b) {
    if (!lehr_stopped(g) && lehr_less_now(g, b, lehr_fixed(1)))
        lehr_refuse(g, LEHR_ERROR_SHAPE, "size_div", "the divisor is %" PRId64 "; it must be 1 or more",
                    lehr_peek_size(g, b));
    return combine(g, lehr_sizes_div, a, b);
}
