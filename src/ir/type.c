#include "ir/type.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name, *in_c;
    size_t bytes;
    lehr_scalar lowest, highest;
} dtypes[LEHR_DTYPE_COUNT] = {
    [LEHR_F32] = {"f32", "float", 4, {.real = -INFINITY}, {.real = INFINITY}},
    [LEHR_F64] = {"f64", "double", 8, {.real = -INFINITY}, {.real = INFINITY}},
    [LEHR_I64] = {"i64", "long long", 8, {.integer = INT64_MIN}, {.integer = INT64_MAX}},
    [LEHR_I32] = {"i32", "int", 4, {.integer = INT32_MIN}, {.integer = INT32_MAX}},
    [LEHR_U8] = {"u8", "unsigned char", 1, {.integer = 0}, {.integer = UINT8_MAX}},
    [LEHR_BOOL] = {"bool", "bool", 1, {.integer = 0}, {.integer = 1}},
};

size_t lehr_dtype_bytes(lehr_dtype dtype) { return lehr_is_dtype(dtype) ? dtypes[dtype].bytes : 0; }
const char *lehr_dtype_name(lehr_dtype dtype) { return lehr_is_dtype(dtype) ? dtypes[dtype].name : "unknown"; }
const char *lehr_dtype_in_c(lehr_dtype dtype) { return dtypes[dtype].in_c; }
lehr_scalar lehr_scalar_lowest(lehr_dtype dtype) { return dtypes[dtype].lowest; }
lehr_scalar lehr_scalar_highest(lehr_dtype dtype) { return dtypes[dtype].highest; }

lehr_scalar lehr_scalar_from_integer(lehr_dtype dtype, int64_t number) {
    switch (dtype) {
    case LEHR_F32:
        return (lehr_scalar){.real = (float)number};
    case LEHR_F64:
        return (lehr_scalar){.real = (double)number};
    case LEHR_I32:
        return (lehr_scalar){.integer = (int32_t)number};
    case LEHR_U8:
        return (lehr_scalar){.integer = (uint8_t)number};
    case LEHR_BOOL:
        return (lehr_scalar){.integer = number != 0};
    default:
        return (lehr_scalar){.integer = number};
    }
}

lehr_scalar lehr_scalar_from_real(lehr_dtype dtype, double number) {
    if (lehr_is_float(dtype))
        return (lehr_scalar){.real = dtype == LEHR_F32 ? (float)number : number};
    if (dtype == LEHR_BOOL)
        return (lehr_scalar){.integer = number != 0};
    const int64_t whole = isnan(number) ? 0 : number >= 0x1p63 ? INT64_MAX : (int64_t)fmax(number, -0x1p63);
    return lehr_scalar_from_integer(dtype, whole);
}

lehr_scalar lehr_scalar_cast(lehr_scalar x, lehr_dtype from, lehr_dtype to) {
    return lehr_is_float(from) ? lehr_scalar_from_real(to, x.real) : lehr_scalar_from_integer(to, x.integer);
}

void lehr_scalars_load(lehr_scalar *to, lehr_dtype dtype, const void *from, int64_t stride, int64_t count) {
    for (int64_t i = 0; dtype == LEHR_F32 && i < count; i++)
        to[i].real = ((const float *)from)[i * stride];
    for (int64_t i = 0; dtype == LEHR_F64 && i < count; i++)
        to[i].real = ((const double *)from)[i * stride];
    for (int64_t i = 0; dtype == LEHR_I64 && i < count; i++)
        to[i].integer = ((const int64_t *)from)[i * stride];
    for (int64_t i = 0; dtype == LEHR_I32 && i < count; i++)
        to[i].integer = ((const int32_t *)from)[i * stride];
    for (int64_t i = 0; dtype == LEHR_U8 && i < count; i++)
        to[i].integer = ((const uint8_t *)from)[i * stride];
    for (int64_t i = 0; dtype == LEHR_BOOL && i < count; i++)
        to[i].integer = ((const uint8_t *)from)[i * stride] != 0;
}

void lehr_scalars_store(const lehr_scalar *from, lehr_dtype dtype, void *to, int64_t stride, int64_t count) {
    for (int64_t i = 0; dtype == LEHR_F32 && i < count; i++)
        ((float *)to)[i * stride] = (float)from[i].real;
    for (int64_t i = 0; dtype == LEHR_F64 && i < count; i++)
        ((double *)to)[i * stride] = from[i].real;
    for (int64_t i = 0; dtype == LEHR_I64 && i < count; i++)
        ((int64_t *)to)[i * stride] = from[i].integer;
    for (int64_t i = 0; dtype == LEHR_I32 && i < count; i++)
        ((int32_t *)to)[i * stride] = (int32_t)from[i].integer;
    for (int64_t i = 0; dtype == LEHR_U8 && i < count; i++)
        ((uint8_t *)to)[i * stride] = (uint8_t)from[i].integer;
    for (int64_t i = 0; dtype == LEHR_BOOL && i < count; i++)
        ((uint8_t *)to)[i * stride] = from[i].integer != 0;
}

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
