#include "ir/dtype.h"

#include <math.h>

#include "base/halves.h"

/* Defines a row's functions. An element lies in memory as `stored`, and is a scalar's `field`. `encode` makes one of a
 * number, and `decode` gives the number back. */
#define DEFINE_CONVERSIONS(name, stored, field, encode, decode)                                                        \
    static lehr_scalar round_##name(lehr_scalar number) {                                                              \
        return (lehr_scalar){.field = decode(encode(number.field))};                                                   \
    }                                                                                                                  \
    static lehr_scalar name##_from_integer(int64_t number) { return (lehr_scalar){.field = decode(encode(number))}; }  \
    static void load_##name(lehr_scalar *to, const void *from, int64_t stride, int64_t count) {                        \
        for (int64_t i = 0; i < count; i++)                                                                            \
            to[i].field = decode(((const stored *)from)[i * stride]);                                                  \
    }                                                                                                                  \
    static void store_##name(const lehr_scalar *from, void *to, int64_t stride, int64_t count) {                       \
        for (int64_t i = 0; i < count; i++)                                                                            \
            ((stored *)to)[i * stride] = encode(from[i].field);                                                        \
    }
#define DEFINE_PLAIN_CONVERSIONS(name, stored, field, type) DEFINE_CONVERSIONS(name, stored, field, (type), (type))
/* By way of f32, as in PyTorch. */
#define TO_BF16(number) lehr_to_bf16((float)(number))
#define TO_F16(number) lehr_to_f16((float)(number))
#define CONVERSIONS(name) round_##name, name##_from_integer, load_##name, store_##name
#define REALS                                                                                                          \
    {.real = -INFINITY}, { .real = INFINITY }
#define INTEGERS(lowest, highest)                                                                                      \
    {.integer = lowest}, { .integer = highest }

DEFINE_PLAIN_CONVERSIONS(f32, float, real, float)
DEFINE_PLAIN_CONVERSIONS(f64, double, real, double)
DEFINE_PLAIN_CONVERSIONS(i64, int64_t, integer, int64_t)
DEFINE_PLAIN_CONVERSIONS(i32, int32_t, integer, int32_t)
DEFINE_PLAIN_CONVERSIONS(u8, uint8_t, integer, uint8_t)
DEFINE_PLAIN_CONVERSIONS(truth, uint8_t, integer, bool)
DEFINE_CONVERSIONS(bf16, uint16_t, real, TO_BF16, lehr_from_bf16)
DEFINE_CONVERSIONS(f16, uint16_t, real, TO_F16, lehr_from_f16)

const lehr_dtype_row lehr_dtypes[LEHR_DTYPE_COUNT] = {
    [LEHR_F32] = {"f32", "float", "F32", LEHR_FLOAT, 4, REALS, CONVERSIONS(f32)},
    [LEHR_F64] = {"f64", "double", "F64", LEHR_FLOAT, 8, REALS, CONVERSIONS(f64)},
    [LEHR_I64] = {"i64", "long long", "I64", LEHR_SIGNED, 8, INTEGERS(INT64_MIN, INT64_MAX), CONVERSIONS(i64)},
    [LEHR_I32] = {"i32", "int", "I32", LEHR_SIGNED, 4, INTEGERS(INT32_MIN, INT32_MAX), CONVERSIONS(i32)},
    [LEHR_U8] = {"u8", "unsigned char", "U8", LEHR_UNSIGNED, 1, INTEGERS(0, UINT8_MAX), CONVERSIONS(u8)},
    [LEHR_BOOL] = {"bool", "bool", "BOOL", LEHR_TRUTH, 1, INTEGERS(0, 1), CONVERSIONS(truth)},
    [LEHR_BF16] = {"bf16", "unsigned short", "BF16", LEHR_BRAIN_FLOAT, 2, REALS, CONVERSIONS(bf16)},
    [LEHR_F16] = {"f16", "unsigned short", "F16", LEHR_FLOAT, 2, REALS, CONVERSIONS(f16)},
};

size_t lehr_dtype_bytes(lehr_dtype dtype) { return lehr_is_dtype(dtype) ? lehr_dtypes[dtype].bytes : 0; }
const char *lehr_dtype_name(lehr_dtype dtype) { return lehr_is_dtype(dtype) ? lehr_dtypes[dtype].name : "unknown"; }

lehr_scalar lehr_scalar_from_integer(lehr_dtype dtype, int64_t number) {
    return lehr_dtypes[dtype].from_integer(number);
}

lehr_scalar lehr_scalar_from_real(lehr_dtype dtype, double number) {
    if (lehr_is_float(dtype))
        return lehr_dtypes[dtype].round((lehr_scalar){.real = number});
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
