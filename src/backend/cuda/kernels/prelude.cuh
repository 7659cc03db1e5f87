/* The head of all device code: indices, types, and the scalar functions. Generated code needs no header but these. */
#pragma once

/* A kernel is compiled with WIDE_INDICES only once it meets sizes that need them. */
#ifdef WIDE_INDICES
using index = long long;
using unsigned_index = unsigned long long;
#else
using index = int;
using unsigned_index = unsigned;
#endif

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED_BY(count) PRAGMA(unroll(count))

/* How the printer spells three constants. */
#ifndef __INT64_MAX__
#define __INT64_MAX__ 0x7FFFFFFFFFFFFFFFLL
#endif
#define __builtin_inf() __longlong_as_double(0x7FF0000000000000LL)
#define __builtin_nan(payload) __longlong_as_double(0x7FF8000000000000LL)

#define INFINITY __int_as_float(0x7F800000)

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFU;

/* Indices */

INLINE index least(index a, index b) { return a < b ? a : b; }
INLINE index greatest(index a, index b) { return a > b ? a : b; }
INLINE index quotient_of_positive(index a, index b) { return b <= 0 ? 0 : (unsigned_index)a / (unsigned_index)b; }
INLINE index quotient(index a, index b) {
    return b <= 0 ? 0 : a < 0 ? ~quotient_of_positive(~a, b) : quotient_of_positive(a, b);
}
INLINE bool is_within(index i, index limit) { return (unsigned_index)i < (unsigned_index)limit; }

/* Of things whose count is above 0. */
INLINE index divide(index a, index count) { return (unsigned_index)a / (unsigned_index)count; }
INLINE index modulo(index a, index count) { return (unsigned_index)a % (unsigned_index)count; }
INLINE index pieces_of(index count, index piece) { return divide(count + piece - 1, piece); }

/* Splits the last digit off a number in a mixed radix. */
INLINE index take_digit(index &number, index radix) {
    const index digit = modulo(number, radix);
    number = divide(number, radix);
    return digit;
}

/* Floats of 16 bits are only stored, and multiplied by the tensor cores. They round to nearest. */

#define HALF(name, widening)                                                                                           \
    struct name {                                                                                                      \
        unsigned short bits;                                                                                           \
                                                                                                                       \
        name() = default;                                                                                              \
        INLINE name(float x) { asm("cvt.rn." #name ".f32 %0, %1;" : "=h"(bits) : "f"(x)); }                            \
        INLINE operator float() const { return widening(bits); }                                                       \
        static INLINE unsigned pair_of(float low, float high) {                                                        \
            unsigned pair;                                                                                             \
            asm("cvt.rn." #name "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));                              \
            return pair;                                                                                               \
        }                                                                                                              \
    };

INLINE float widen_bf16(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }

INLINE float widen_f16(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

HALF(bf16, widen_bf16)
HALF(f16, widen_f16)

INLINE unsigned to_tf32(float x) {
    unsigned rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}

/* Adjacent elements that are loaded or stored together, up to 16 bytes in an instruction. */
template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) pack { T at[WIDTH]; };

template <int WIDTH, class T> INLINE pack<T, WIDTH> &pack_at(T *first) { return *(pack<T, WIDTH> *)first; }

/* The pointwise functions, which mean what src/ops/pointwise.c says. */

/* Integers wrap around, so their arithmetic is unsigned. */
template <class T> INLINE T wrapping(T a) { return a; }
INLINE unsigned wrapping(int a) { return a; }
INLINE unsigned long long wrapping(long long a) { return a; }

template <class T> INLINE T fn_neg(T a) { return -wrapping(a); }
template <class T> INLINE T fn_add(T a, T b) { return wrapping(a) + wrapping(b); }
template <class T> INLINE T fn_sub(T a, T b) { return wrapping(a) - wrapping(b); }
template <class T> INLINE T fn_mul(T a, T b) { return wrapping(a) * wrapping(b); }
template <class T> INLINE T fn_div(T a, T b) { return a / b; }
template <class T> INLINE bool fn_eq(T a, T b) { return a == b; }
template <class T> INLINE bool fn_ne(T a, T b) { return a != b; }
template <class T> INLINE bool fn_lt(T a, T b) { return a < b; }
template <class T> INLINE bool fn_le(T a, T b) { return a <= b; }
template <class T> INLINE T fn_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T fn_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T fn_relu(T a) { return fn_lt(a, T(0)) ? T(0) : a; }
template <class T> INLINE T fn_abs(T a) { return fn_le(a, T(0)) ? fn_sub(T(0), a) : a; }
template <class T> INLINE T fn_where(bool condition, T a, T b) { return condition ? a : b; }

#define FROM_LIBRARY(name)                                                                                             \
    INLINE float fn_##name(float a) { return name##f(a); }                                                             \
    INLINE double fn_##name(double a) { return name(a); }

FROM_LIBRARY(exp)
FROM_LIBRARY(log)
FROM_LIBRARY(expm1)
FROM_LIBRARY(log1p)
FROM_LIBRARY(sqrt)
FROM_LIBRARY(sin)
FROM_LIBRARY(cos)
FROM_LIBRARY(tanh)
FROM_LIBRARY(erf)

INLINE float fn_pow(float a, float b) { return powf(a, b); }
INLINE double fn_pow(double a, double b) { return pow(a, b); }
template <class T> INLINE T fn_rsqrt(T a) { return 1 / fn_sqrt(a); }
template <class T> INLINE T fn_sigmoid(T a) { return 1 / (1 + fn_exp(-a)); }

INLINE long long fn_floor_div(long long a, long long b) {
    return b == 0 ? 0 : b == -1 ? fn_neg(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE long long fn_integer_power(long long a, long long b) {
    unsigned long long power = 1;
    for (unsigned long long square = a, bits = b; bits; bits /= 2, square *= square)
        power *= bits % 2 ? square : 1;
    return power;
}

template <class T> INLINE T fn_bitwise_and(T a, T b) { return a & b; }
template <class T> INLINE T fn_bitwise_or(T a, T b) { return a | b; }
template <class T> INLINE T fn_bitwise_xor(T a, T b) { return a ^ b; }
INLINE long long fn_shift_left(long long a, long long b) { return wrapping(a) << (b & 63); }
INLINE long long fn_shift_right(long long a, long long b) { return a >> (b & 63); }

/* A float that no integer holds gives the nearest, and NaN gives 0. */
INLINE long long whole_part(float a) { return a != a ? 0 : __float2ll_rz(a); }
INLINE long long whole_part(double a) { return a != a ? 0 : __double2ll_rz(a); }

/* The first word of Philox 2x32-10. */
INLINE int fn_philox(unsigned x, unsigned y, unsigned key) {
    UNROLLED
    for (int round = 0; round < 10; round++, key += 0x9E3779B9U) {
        const unsigned long long product = x * 0xD256D193ULL;
        x = (unsigned)(product >> 32) ^ key ^ y;
        y = (unsigned)product;
    }
    return x;
}
