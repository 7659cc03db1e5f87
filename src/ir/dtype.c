#include "ir/dtype.h"

#include <math.h>

#include "base/halves.h"

/* Defines a row's functions. An element is a `stored` in memory, and a scalar's `field` once loaded. `encode` converts
 * a number to an element, and `decode` converts it back. */
#define DEFINE_CONVERSIONS(name, stored, field, encode, decode)                                                        \
    static lehr_scalar name##_from_integer(int64_t number) { return (lehr_scalar){.field = decode(encode(number))}; }  \
    static void load_##name(lehr_scalar *to, const void *from, int64_t stride, int64_t count) {                        \
        for (int64_t i = 0; i < count; i++)                                                                            \
            to[i].field = decode(((const stored *)from)[i * stride]);                                                  \
    }                                                                                                                  \
    static void store_##name(const lehr_scalar *from, void *to, int64_t stride, int64_t count) {                       \
        for (int64_t i = 0; i < count; i++)                                                                            \
            ((stored *)to)[i * stride] = encode(from[i].field);                                                        \
    }
#define DEFINE_FLOAT(name, stored, encode, decode)                                                                     \
    DEFINE_CONVERSIONS(name, stored, real, encode, decode)                                                             \
    static double round_##name(double number) { return decode(encode(number)); }
#define DEFINE_INTEGER(name, stored, type) DEFINE_CONVERSIONS(name, stored, integer, (type), (type))
/* Converts through f32, as PyTorch does. */
#define TO_BF16(number) lehr_to_bf16((float)(number))
#define TO_F16(number) lehr_to_f16((float)(number))
/* A row's fields from `lowest` on. */
#define CONVERSIONS(name) name##_from_integer, load_##name, store_##name
#define FLOAT(name) {.real = -INFINITY}, {.real = INFINITY}, round_##name, CONVERSIONS(name)
#define INTEGER(name, lowest, highest) {.integer = (lowest)}, {.integer = (highest)}, NULL, CONVERSIONS(name)

DEFINE_FLOAT(f32, float, (float), (float))
DEFINE_FLOAT(f64, double, (double), (double))
DEFINE_FLOAT(bf16, uint16_t, TO_BF16, lehr_from_bf16)
DEFINE_FLOAT(f16, uint16_t, TO_F16, lehr_from_f16)
DEFINE_INTEGER(i64, int64_t, int64_t)
DEFINE_INTEGER(i32, int32_t, int32_t)
DEFINE_INTEGER(u8, uint8_t, uint8_t)
DEFINE_INTEGER(boolean, uint8_t, bool)

const lehr_dtype_row lehr_dtypes[LEHR_DTYPE_COUNT] = {
    [LEHR_F32] = {"f32", "float", "F32", LEHR_FLOAT, 4, FLOAT(f32)},
    [LEHR_F64] = {"f64", "double", "F64", LEHR_FLOAT, 8, FLOAT(f64)},
    [LEHR_I64] = {"i64", "long long", "I64", LEHR_SIGNED, 8, INTEGER(i64, INT64_MIN, INT64_MAX)},
    [LEHR_I32] = {"i32", "int", "I32", LEHR_SIGNED, 4, INTEGER(i32, INT32_MIN, INT32_MAX)},
    [LEHR_U8] = {"u8", "unsigned char", "U8", LEHR_UNSIGNED, 1, INTEGER(u8, 0, UINT8_MAX)},
    [LEHR_BOOL] = {"bool", "bool", "BOOL", LEHR_BOOLEAN, 1, INTEGER(boolean, 0, 1)},
    [LEHR_BF16] = {"bf16", "unsigned short", "BF16", LEHR_BRAIN_FLOAT, 2, FLOAT(bf16)},
    [LEHR_F16] = {"f16", "unsigned short", "F16", LEHR_FLOAT, 2, FLOAT(f16)},
};

size_t lehr_dtype_bytes(lehr_dtype dtype) { return lehr_is_dtype(dtype) ? lehr_dtypes[dtype].bytes : 0; }
const char *lehr_dtype_name(lehr_dtype dtype) { return lehr_is_dtype(dtype) ? lehr_dtypes[dtype].name : "unknown"; }

lehr_scalar lehr_scalar_from_integer(lehr_dtype dtype, int64_t number) {
    return lehr_dtypes[dtype].from_integer(number);
}

lehr_scalar lehr_scalar_from_real(lehr_dtype dtype, double number) {
    if (lehr_is_float(dtype))
        return (lehr_scalar){.real = lehr_dtypes[dtype].round(number)};
    if (dtype == LEHR_BOOL)
        return (lehr_scalar){.integer = number != 0};
    const int64_t whole = isnan(number) ? 0 : number >= 0x1p63 ? INT64_MAX : (int64_t)fmax(number, -0x1p63);
    return lehr_scalar_from_integer(dtype, whole);
}

lehr_scalar lehr_scalar_cast(lehr_scalar x, lehr_dtype from, lehr_dtype to) {
    return lehr_is_float(from) ? lehr_scalar_from_real(to, x.real) : lehr_scalar_from_integer(to, x.integer);
}

void lehr_scalars_load(lehr_scalar *to, lehr_dtype dtype, const void *from, int64_t stride, int64_t count) {
    lehr_dtypes[dtype].load(to, from, stride, count);
}

void lehr_scalars_store(const lehr_scalar *from, lehr_dtype dtype, void *to, int64_t stride, int64_t count) {
    lehr_dtypes[dtype].store(from, to, stride, count);
}
