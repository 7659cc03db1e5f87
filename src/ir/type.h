/* The type of a value: a dtype and a list of sizes. It has no strides; layout is the compiler's choice. */
#ifndef LEHR_IR_TYPE_H
#define LEHR_IR_TYPE_H

#include "ir/dtype.h"
#include "ir/size.h"

/* Sizes past the rank are zero, so that types can be compared and hashed as bytes. */
typedef struct {
    lehr_dtype dtype;
    int rank;
    lehr_size size[LEHR_MAX_RANK];
} lehr_type;

/* A set of axes, one bit each. */
typedef uint32_t lehr_axes;
static inline bool lehr_has_axis(lehr_axes axes, int axis) { return axes >> axis & 1U; }
static inline lehr_axes lehr_every_axis(int rank) { return (1U << rank) - 1; }
/* Of a set that is not empty. */
static inline int lehr_last_axis(lehr_axes axes) { return 31 - __builtin_clz(axes); }

bool lehr_same_shape(const lehr_type *a, const lehr_type *b);
bool lehr_same_type(const lehr_type *a, const lehr_type *b);
lehr_type lehr_with_dtype(const lehr_type *type, lehr_dtype dtype);
lehr_type lehr_with_size(const lehr_type *type, int axis, lehr_size size);
/* With size 1 on all other axes. */
lehr_type lehr_only_axes(const lehr_type *type, lehr_axes axes);
lehr_type lehr_without_axes(const lehr_type *type, lehr_axes axes);
/* The rank must leave room. */
void lehr_append_axis(lehr_type *type, lehr_size size);
lehr_size lehr_element_count(lehr_sizes *s, const lehr_type *type);
/* The product of the sizes of some axes. */
lehr_size lehr_axes_count(lehr_sizes *s, const lehr_type *type, lehr_axes axes);
/* The axes whose size is not fixed at 1. */
lehr_axes lehr_long_axes(const lehr_type *type);

/* "f32[B,32]" */
void lehr_write_type(lehr_text *text, const lehr_sizes *s, const lehr_type *type);
/* "(0,2)" */
void lehr_write_axes(lehr_text *text, lehr_axes axes);

#endif
