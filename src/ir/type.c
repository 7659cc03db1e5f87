#include "ir/type.h"

#include <string.h>

bool lehr_same_shape(const lehr_type *a, const lehr_type *b) {
    return a->rank == b->rank && memcmp(a->size, b->size, (size_t)a->rank * sizeof *a->size) == 0;
}

bool lehr_same_type(const lehr_type *a, const lehr_type *b) { return a->dtype == b->dtype && lehr_same_shape(a, b); }

lehr_type lehr_with_dtype(const lehr_type *type, lehr_dtype dtype) {
    lehr_type changed = *type;
    changed.dtype = dtype;
    return changed;
}

lehr_type lehr_with_size(const lehr_type *type, int axis, lehr_size size) {
    lehr_type changed = *type;
    changed.size[axis] = size;
    return changed;
}

lehr_type lehr_only_axes(const lehr_type *type, lehr_axes axes) {
    lehr_type changed = *type;
    for (int axis = 0; axis < type->rank; axis++)
        if (!lehr_has_axis(axes, axis))
            changed.size[axis] = lehr_fixed(1);
    return changed;
}

lehr_type lehr_without_axes(const lehr_type *type, lehr_axes axes) {
    lehr_type changed = {.dtype = type->dtype};
    for (int axis = 0; axis < type->rank; axis++)
        if (!lehr_has_axis(axes, axis))
            lehr_append_axis(&changed, type->size[axis]);
    return changed;
}

void lehr_append_axis(lehr_type *type, lehr_size size) { type->size[type->rank++] = size; }

lehr_size lehr_element_count(lehr_sizes *s, const lehr_type *type) {
    return lehr_sizes_product(s, type->size, type->rank);
}

lehr_size lehr_axes_count(lehr_sizes *s, const lehr_type *type, lehr_axes axes) {
    lehr_size count = lehr_fixed(1);
    for (int axis = 0; axis < type->rank; axis++)
        if (lehr_has_axis(axes, axis))
            count = lehr_sizes_mul(s, count, type->size[axis]);
    return count;
}

lehr_axes lehr_long_axes(const lehr_type *type) {
    lehr_axes axes = 0;
    for (int axis = 0; axis < type->rank; axis++)
        axes |= (lehr_axes)!lehr_is(type->size[axis], 1) << axis;
    return axes;
}

void lehr_write_type(lehr_text *text, const lehr_sizes *s, const lehr_type *type) {
    lehr_append(text, "%s[", lehr_dtype_name(type->dtype));
    for (int axis = 0; axis < type->rank; axis++) {
        lehr_append(text, "%s", axis ? "," : "");
        lehr_sizes_write(text, s, type->size[axis]);
    }
    lehr_append(text, "]");
}

void lehr_write_axes(lehr_text *text, lehr_axes axes) {
    lehr_append(text, "(");
    for (; axes; axes &= axes - 1)
        lehr_append(text, "%d%s", __builtin_ctz(axes), axes & (axes - 1) ? "," : "");
    lehr_append(text, ")");
}
