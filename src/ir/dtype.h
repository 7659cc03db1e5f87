/* The table of dtypes, and numbers of any of them. */
#ifndef LEHR_IR_DTYPE_H
#define LEHR_IR_DTYPE_H

#include <lehr/tensor.h>

enum { LEHR_DTYPE_COUNT = LEHR_F16 + 1 };

/* A number of any dtype: `real` for floats, and `integer` for the rest. */
typedef union {
    double real;
    int64_t integer;
} lehr_scalar;

/* With a count of bytes, this is how NumPy names a type. */
typedef enum { LEHR_UNSIGNED, LEHR_SIGNED, LEHR_FLOAT, LEHR_BRAIN_FLOAT, LEHR_BOOLEAN } lehr_element_kind;

typedef struct {
    const char *name, *in_c, *in_safetensors; /* `in_c` is valid in CUDA too, and needs no header */
    lehr_element_kind kind;
    size_t bytes;
    lehr_scalar lowest, highest;
    double (*round)(double number); /* to the nearest value of a float dtype; NULL for the others */
    lehr_scalar (*from_integer)(int64_t number);
    void (*load)(lehr_scalar *to, const void *from, int64_t stride, int64_t count);
    void (*store)(const lehr_scalar *from, void *to, int64_t stride, int64_t count);
} lehr_dtype_row;

extern const lehr_dtype_row lehr_dtypes[LEHR_DTYPE_COUNT];

static inline bool lehr_is_dtype(lehr_dtype dtype) { return (unsigned)dtype < LEHR_DTYPE_COUNT; }
static inline bool lehr_is_float(lehr_dtype dtype) {
    return lehr_is_dtype(dtype) &&
           (lehr_dtypes[dtype].kind == LEHR_FLOAT || lehr_dtypes[dtype].kind == LEHR_BRAIN_FLOAT);
}
static inline bool lehr_is_half(lehr_dtype dtype) { return dtype == LEHR_BF16 || dtype == LEHR_F16; }
/* The dtype that arithmetic on it uses. */
static inline lehr_dtype lehr_compute_dtype(lehr_dtype dtype) { return lehr_is_half(dtype) ? LEHR_F32 : dtype; }
static inline const char *lehr_dtype_in_c(lehr_dtype dtype) { return lehr_dtypes[dtype].in_c; }
static inline lehr_scalar lehr_scalar_lowest(lehr_dtype dtype) { return lehr_dtypes[dtype].lowest; }
static inline lehr_scalar lehr_scalar_highest(lehr_dtype dtype) { return lehr_dtypes[dtype].highest; }

/* Convert a number to the dtype. A float beyond the range of i64 saturates, and NaN becomes the integer 0. */
lehr_scalar lehr_scalar_from_real(lehr_dtype dtype, double number);
lehr_scalar lehr_scalar_from_integer(lehr_dtype dtype, int64_t number);
lehr_scalar lehr_scalar_cast(lehr_scalar x, lehr_dtype from, lehr_dtype to);

/* Move `count` numbers between scalars and elements that lie `stride` elements apart. */
void lehr_scalars_load(lehr_scalar *to, lehr_dtype dtype, const void *from, int64_t stride, int64_t count);
void lehr_scalars_store(const lehr_scalar *from, lehr_dtype dtype, void *to, int64_t stride, int64_t count);

#endif
