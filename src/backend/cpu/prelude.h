/* The head of all generated code. lehr itself includes it too, for the first part: how a loop is called. */
#ifndef LEHR_BACKEND_CPU_PRELUDE_H
#define LEHR_BACKEND_CPU_PRELUDE_H

enum {
    LEHR_MATH_exp,
    LEHR_MATH_log,
    LEHR_MATH_expm1,
    LEHR_MATH_log1p,
    LEHR_MATH_sin,
    LEHR_MATH_cos,
    LEHR_MATH_tanh,
    LEHR_MATH_erf,
    LEHR_MATH_pow,
    LEHR_MATH_COUNT
};

/* Generated code links to nothing, and is handed these: f32's take a vector, and f64's a number. */
typedef struct {
    void (*f32[LEHR_MATH_COUNT])(void), (*f64[LEHR_MATH_COUNT])(void);
} lehr_math;

/* A part of a kernel's rows and columns. It starts at a whole vector. */
typedef struct {
    void *const *buffers;
    const __INT64_TYPE__ *symbols;
    const lehr_math *math;
    __INT64_TYPE__ row_begin, row_end, column_begin, column_end;
    __INT64_TYPE__ slot;
    const float *product; /* its first element; each row is padded to whole vectors */
    __INT64_TYPE__ product_stride;
} lehr_block;

typedef void lehr_loop(const lehr_block *block);

/* The first word of Philox 2x32-10 in each lane. WORDS is a vector of unsigned 32-bit lanes, and PAIRS one of that size
 * with 64-bit lanes. */
#define LEHR_PHILOX(WORDS, PAIRS, first, second, key)                                                                  \
    ({                                                                                                                 \
        WORDS philox_x = (WORDS)(first), philox_y = (WORDS)(second), philox_key = (WORDS)(key);                        \
        for (int philox_round = 0; philox_round < 10; philox_round++, philox_key += 0x9E3779B9U) {                     \
            const PAIRS even = ((PAIRS)philox_x & 0xFFFFFFFFU) * 0xD256D193U,                                          \
                        odd = ((PAIRS)philox_x >> 32) * 0xD256D193U;                                                   \
            philox_x = (WORDS)(even >> 32 | odd >> 32 << 32) ^ philox_key ^ philox_y;                                  \
            philox_y = (WORDS)((even & 0xFFFFFFFFU) | odd << 32);                                                      \
        }                                                                                                              \
        philox_x;                                                                                                      \
    })

#ifdef LANES

/* Each dtype T has three types: sT for a value that is the same in all lanes, vT for one that is not, and mT in memory.
 * Bytes are widened in registers, where true has all bits set, and floats of 16 bits are f32 there. A macro's parameter
 * P is s or v. */

#define VECTOR(type) __attribute__((vector_size(LANES * sizeof(type))))
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int l = 0; l < LANES; l++)

typedef float sf32, mf32, sbf16, sf16, vf32 VECTOR(float);
typedef double sf64, mf64, vf64 VECTOR(double);
typedef __INT64_TYPE__ si64, mi64, vi64 VECTOR(si64);
typedef int si32, mi32, su8, sbool, vi32 VECTOR(int);
typedef unsigned char mu8, mbool, vbytes VECTOR(char);
typedef unsigned short mbf16, mf16, vhalves VECTOR(short);
typedef unsigned vwords VECTOR(int);
typedef vf32 vbf16, vf16;
typedef vi32 vu8, vbool, bits_f32, bits_bf16, bits_f16, bits_i32, bits_u8, bits_bool;
typedef vi64 bits_f64, bits_i64;
typedef vf32 packed_f32 __attribute__((aligned(4)));
typedef vf64 packed_f64 __attribute__((aligned(8)));
typedef vi64 packed_i64 __attribute__((aligned(8)));
typedef vi32 packed_i32 __attribute__((aligned(4)));
typedef vhalves packed_bf16 __attribute__((aligned(2))), packed_f16 __attribute__((aligned(2)));
typedef vbytes packed_u8 __attribute__((aligned(1))), packed_bool __attribute__((aligned(1)));

#if LANES == 16
#define LANE_NUMBERS ((vi32){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})
#elif LANES == 8
#define LANE_NUMBERS ((vi32){0, 1, 2, 3, 4, 5, 6, 7})
#else
#define LANE_NUMBERS ((vi32){0, 1, 2, 3})
#endif

/* Indices */

INLINE si64 least(si64 a, si64 b) { return a < b ? a : b; }
INLINE si64 greatest(si64 a, si64 b) { return a > b ? a : b; }
INLINE si64 quotient(si64 a, si64 b) {
    return b <= 0 ? 0 : a < 0 ? ~(si64)((__UINT64_TYPE__)~a / b) : (si64)((__UINT64_TYPE__)a / b);
}
INLINE si64 quotient_of_positive(si64 a, si64 b) { return b <= 0 ? 0 : (si64)((__UINT64_TYPE__)a / b); }
INLINE sbool is_within(si64 index, si64 limit) { return -((__UINT64_TYPE__)index < (__UINT64_TYPE__)limit); }
INLINE vbool lanes_below(si64 count) { return LANE_NUMBERS < (int)greatest(0, least(count, LANES)); }
INLINE vbool lanes_within(si64 first, si64 limit) { return ~lanes_below(-first) & lanes_below(limit - first); }

/* What differs between one value and a vector of them */

#define splat(T, x) ((s##T)(x) - (v##T){0})
#define s_truth(comparison) (-(sbool)(comparison))
#define v_truth(comparison) __builtin_convertvector(comparison, vbool)
#define s_convert(T, x) ((s##T)(x))
#define v_convert(T, x) __builtin_convertvector(x, v##T)
#define s_where(T, m, a, b) ((m) ? (a) : (b))
#define v_where(T, m, a, b)                                                                                            \
    ((v##T)(((bits_##T)(a) & __builtin_convertvector(m, bits_##T)) |                                                   \
            ((bits_##T)(b) & ~__builtin_convertvector(m, bits_##T))))
#define s_number(T, x) ((s##T)(x))
#define v_number(T, x) splat(T, x)

#define s_compare(T, a, op, b) s_truth((a)op(b))
#define v_compare(T, a, op, b) compare_##T(T, a, op, b)
#define compare_whole(T, a, op, b) v_truth((a)op(b))
#ifdef __clang__
#define compare_halves compare_whole
#else
/* A vector of 64-bit lanes fills two registers. GCC would compare it lane by lane, in code that is slow to compile. */
typedef sf64 half_f64 VECTOR(int);
typedef si64 half_i64 VECTOR(int);
#define compare_halves(T, a, op, b)                                                                                    \
    ({                                                                                                                 \
        const union {                                                                                                  \
            v##T whole;                                                                                                \
            half_##T half[2];                                                                                          \
        } left = {a}, right = {b};                                                                                     \
        __builtin_shuffle((vi32)(left.half[0] op right.half[0]), (vi32)(left.half[1] op right.half[1]),                \
                          2 * LANE_NUMBERS);                                                                           \
    })
#endif
#define compare_f64 compare_halves
#define compare_i64 compare_halves
#define compare_f32 compare_whole
#define compare_bf16 compare_whole
#define compare_f16 compare_whole
#define compare_i32 compare_whole
#define compare_u8 compare_whole
#define compare_bool compare_whole

/* One f32 goes through the vector function as well, so that a value has the same bits wherever it is computed. */
#define v_math_f32(name, a, b) ((vf32(*)(vf32, vf32))block->math->f32[LEHR_MATH_##name])(a, b)
#define s_math_f32(name, a, b) v_math_f32(name, splat(f32, a), splat(f32, b))[0]
#define s_math_f64(name, a, b) ((sf64(*)(sf64, sf64))block->math->f64[LEHR_MATH_##name])(a, b)
#define v_math_f64(name, a, b)                                                                                         \
    ({                                                                                                                 \
        vf64 each = a;                                                                                                 \
        EACH_LANE each[l] = s_math_f64(name, each[l], (b)[l]);                                                         \
        each;                                                                                                          \
    })

#if LANES == 16
#define fused(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4 /* the current rounding */)
#elif LANES == 8
#define fused(a, b, c) __builtin_ia32_vfmaddps256(a, b, c)
#else
#define fused(a, b, c) ((a) * (b) + (c))
#endif

/* b, if either is NaN. */
#ifdef __AVX__
#define pick(instruction, comparison, a, b)                                                                            \
    ({                                                                                                                 \
        vf32 picked;                                                                                                   \
        __asm__(instruction " %2, %1, %0" : "=v"(picked) : "v"(a), "v"(b));                                            \
        picked;                                                                                                        \
    })
#else
#define pick(instruction, comparison, a, b) v_where(f32, (a)comparison(b), a, b)
#endif

/* 2^n exp(r), by a polynomial fitted on |r| <= ln(2) / 2: within 1 ulp. Without an instruction for it, 2^n is applied
 * in two halves, so that the result overflows and underflows as it should. What is sure to be 0 is not computed, since
 * some processors underflow slowly. */
INLINE vf32 v_exp_f32(vf32 a) {
    const vi32 is_low = a < -104.F;
    const vf32 x = pick("vminps", <, splat(f32, 89), (vf32)((vi32)a & ~is_low));
    const vf32 rounder = splat(f32, 0x1.8p23F + 2 * 127); /* leaves n and both halves' bias in the lowest bits */
    const vf32 rounded = fused(x, splat(f32, 1.44269504F), rounder), n = rounded - rounder;
    const vf32 r = fused(n, splat(f32, 2.12194440e-4F), fused(n, splat(f32, -0x1.63p-1F), x)), square = r * r;
    const vf32 high =
        fused(square, splat(f32, 0.00138144672F), fused(r, splat(f32, 0.00836878084F), splat(f32, 0.0416683927F)));
    const vf32 low = fused(r, splat(f32, 0.166665196F), splat(f32, 0.49999994F));
    const vf32 sum = fused(fused(high, square, low), square, r) + 1;
#if LANES == 16
    return (vf32)(~is_low & (vi32)__builtin_ia32_scalefps512_mask(sum, n, sum, -1, 4));
#else
    const vwords power = (vwords)rounded, half = power >> 1;
    return (vf32)(~is_low & (vi32)(sum * (vf32)(half << 23) * (vf32)((power - half) << 23)));
#endif
}
#define s_exp_f32(a) v_exp_f32(splat(f32, a))[0]
#define s_exp_f64(a) s_math_f64(exp, a, a)
#define v_exp_f64(a) v_math_f64(exp, a, a)

/* Within 2 ulp, by two fitted polynomials: of erf(x) / x - 1 below 1, and of (1 - erf(x))^(1/4) from there to 4. */
INLINE vf32 v_erf_f32(vf32 a) {
    const vi32 sign = (vi32)a & ~0x7FFFFFFF;
    const vf32 x = pick("vminps", <, splat(f32, 4), (vf32)((vi32)a ^ sign)), square = x * x, beyond = x - 1;
    vf32 near = fused(square, splat(f32, 7.85367956e-5F), splat(f32, -8.01014481e-4F));
    near = fused(near, square, splat(f32, 0.00518832263F));
    near = fused(near, square, splat(f32, -0.0268538091F));
    near = fused(near, square, splat(f32, 0.112835854F));
    near = fused(near, square, splat(f32, -0.37612626F));
    near = fused(near, square, splat(f32, 0.128379166F));
    vf32 far = fused(beyond, splat(f32, -2.04314965e-5F), splat(f32, -9.55921678e-6F));
    far = fused(far, beyond, splat(f32, 0.00141194998F));
    far = fused(far, beyond, splat(f32, -0.00560350297F));
    far = fused(far, beyond, splat(f32, -0.0036509037F));
    far = fused(far, beyond, splat(f32, 0.0507821366F));
    far = fused(far, beyond, splat(f32, 0.00432873052F));
    far = fused(far, beyond, splat(f32, -0.41548565F));
    far = fused(far, beyond, splat(f32, 0.629769504F));
    near = fused(near, x, x);
    far *= far;
    far = fused(-far, far, splat(f32, 1));
    return (vf32)(sign | (vi32)v_where(f32, x < 1, near, far));
}
#define s_erf_f32(a) v_erf_f32(splat(f32, a))[0]
#define s_erf_f64(a) s_math_f64(erf, a, a)
#define v_erf_f64(a) v_math_f64(erf, a, a)

#define s_sqrt_f32 __builtin_sqrtf
#define s_sqrt_f64 __builtin_sqrt
#define v_sqrt_f64(a)                                                                                                  \
    ({                                                                                                                 \
        vf64 each = a;                                                                                                 \
        EACH_LANE each[l] = __builtin_sqrt(each[l]);                                                                   \
        each;                                                                                                          \
    })
INLINE vf32 v_sqrt_f32(vf32 a) {
#if defined __AVX__
    __asm__("vsqrtps %0, %0" : "+v"(a));
#elif defined __SSE__
    __asm__("sqrtps %0, %0" : "+x"(a));
#elif defined __aarch64__
    __asm__("fsqrt %0.4s, %0.4s" : "+w"(a));
#else
    EACH_LANE a[l] = __builtin_sqrtf(a[l]);
#endif
    return a;
}

/* A running maximum waits for this at every step. */
#define any_max(P, T, a, b) P##_where(T, P##_compare(T, a, >, b) | P##_compare(T, a, !=, a), a, b)
#define s_max(T, a, b) any_max(s, T, a, b)
#define v_max(T, a, b) v_max_##T(v, T, a, b)
#define v_max_f32(P, T, a, b) ((vf32)((vi32)pick("vmaxps", >, a, b) | ((a) != (a))))
#define v_max_f64 any_max
#define v_max_i64 any_max
#define v_max_i32 any_max
#define v_max_u8 any_max
#define any_abs(P, T, a) P##_where(T, P##_compare(T, a, <=, P##_number(T, 0)), 0 - (a), a)
#define s_abs_f32 __builtin_fabsf
#define v_abs_f32(a) ((vf32)((vi32)(a)&0x7FFFFFFF))
#define abs_f32(P, T, a) P##_abs_f32(a)
#define abs_f64 any_abs
#define abs_i64 any_abs
#define abs_i32 any_abs
#define abs_u8 any_abs
INLINE si64 s_floor_div(si64 a, si64 b) {
    return b == 0 ? 0 : b == -1 ? (si64)(0 - (__UINT64_TYPE__)a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
INLINE si64 s_integer_power(si64 a, si64 b) {
    __UINT64_TYPE__ power = 1;
    for (__UINT64_TYPE__ square = a, bits = b; bits; bits /= 2, square *= square)
        power *= bits % 2 ? square : 1;
    return (si64)power;
}
#define s_by_lanes(function, a, b) function(a, b)
#define v_by_lanes(function, a, b)                                                                                     \
    ({                                                                                                                 \
        vi64 each = a;                                                                                                 \
        EACH_LANE each[l] = function(each[l], (b)[l]);                                                                 \
        each;                                                                                                          \
    })

/* The pointwise functions. T is the dtype of the operands. */

#define fn_neg(P, T, a) (-(a))
#define fn_abs(P, T, a) abs_##T(P, T, a)
#define fn_exp(P, T, a) P##_exp_##T(a)
#define fn_log(P, T, a) P##_math_##T(log, a, a)
#define fn_expm1(P, T, a) P##_math_##T(expm1, a, a)
#define fn_log1p(P, T, a) P##_math_##T(log1p, a, a)
#define fn_sqrt(P, T, a) P##_sqrt_##T(a)
#define fn_rsqrt(P, T, a) (1 / fn_sqrt(P, T, a))
#define fn_sin(P, T, a) P##_math_##T(sin, a, a)
#define fn_cos(P, T, a) P##_math_##T(cos, a, a)
#define fn_tanh(P, T, a) P##_math_##T(tanh, a, a)
#define fn_erf(P, T, a) P##_erf_##T(a)
#define fn_sigmoid(P, T, a) (1 / (1 + fn_exp(P, T, -(a))))
#define fn_relu(P, T, a) P##_where(T, P##_compare(T, a, <, P##_number(T, 0)), P##_number(T, 0), a)
#define fn_add(P, T, a, b) ((a) + (b))
#define fn_sub(P, T, a, b) ((a) - (b))
#define fn_mul(P, T, a, b) ((a) * (b))
#define fn_div(P, T, a, b) ((a) / (b))
#define fn_floor_div(P, T, a, b) P##_by_lanes(s_floor_div, a, b)
#define fn_integer_power(P, T, a, b) P##_by_lanes(s_integer_power, a, b)
#define fn_bitwise_and(P, T, a, b) ((a) & (b))
#define fn_bitwise_or(P, T, a, b) ((a) | (b))
#define fn_bitwise_xor(P, T, a, b) ((a) ^ (b))
#define fn_shift_left(P, T, a, b) ((a) << ((b)&63))
#define fn_shift_right(P, T, a, b) ((a) >> ((b)&63))
#define fn_pow(P, T, a, b) P##_math_##T(pow, a, b)
#define fn_max(P, T, a, b) P##_max(T, a, b)
#define fn_min(P, T, a, b) P##_where(T, P##_compare(T, a, <, b) | P##_compare(T, a, !=, a), a, b)
#define fn_eq(P, T, a, b) P##_compare(T, a, ==, b)
#define fn_ne(P, T, a, b) P##_compare(T, a, !=, b)
#define fn_lt(P, T, a, b) P##_compare(T, a, <, b)
#define fn_le(P, T, a, b) P##_compare(T, a, <=, b)
#define fn_where(P, T, m, a, b) P##_where(T, m, a, b)

typedef __UINT64_TYPE__ vpairs VECTOR(int);
#define v_philox(a, b, key) ((vi32)LEHR_PHILOX(vwords, vpairs, a, b, key))
#define s_philox(a, b, key) v_philox(splat(i32, a), splat(i32, b), splat(i32, key))[0]
#define fn_philox(P, T, a, b, key) P##_philox(a, b, key)

/* On bools, where true is -1, the order is reversed. */
#define bool_max(P, T, a, b) ((a) | (b))
#define bool_min(P, T, a, b) ((a) & (b))
#define bool_eq fn_eq
#define bool_ne fn_ne
#define bool_lt(P, T, a, b) (~(a) & (b))
#define bool_le(P, T, a, b) (~(a) | (b))
#define bool_where fn_where

/* Combines the lanes of x. */

#ifdef __clang__
#define exchange(x, distance) __builtin_shufflevector(x, LANE_NUMBERS ^ (distance))
#else
#define exchange(x, distance) __builtin_shuffle(x, LANE_NUMBERS ^ (distance))
#endif
#define halve(function, T, x, distance)                                                                                \
    if (LANES > (distance)) {                                                                                          \
        const v##T other = exchange(x, distance);                                                                      \
        (x) = function(v, T, x, other);                                                                                \
    }
#define across_narrow(function, T, x)                                                                                  \
    ({ halve(function, T, x, 8) halve(function, T, x, 4) halve(function, T, x, 2) halve(function, T, x, 1)(x)[0]; })
#define across_wide(function, T, x)                                                                                    \
    ({                                                                                                                 \
        s##T all = (x)[0];                                                                                             \
        for (int l = 1; l < LANES; l++)                                                                                \
            all = function(s, T, all, (x)[l]);                                                                         \
        all;                                                                                                           \
    })

/* Floats of 16 bits. What is written has been rounded already. */

#if LANES > 4
/* GCC makes several instructions of each of these conversions. */
#define convert_by(text, type, x)                                                                                      \
    ({                                                                                                                 \
        type converted;                                                                                                \
        __asm__(text " %1, %0" : "=v"(converted) : "v"(x));                                                            \
        converted;                                                                                                     \
    })
INLINE vf32 v_read_bf16(vhalves x) { return (vf32)(convert_by("vpmovzxwd", vwords, x) << 16); }
INLINE vf32 v_read_f16(vhalves x) { return convert_by("vcvtph2ps", vf32, x); }
INLINE vhalves v_written_f16(vf32 x) { return convert_by("vcvtps2ph $0,", vhalves, x); }
INLINE vf32 v_round_f16(vf32 x) { return v_read_f16(v_written_f16(x)); }
#else
INLINE vf32 v_read_bf16(vhalves x) { return (vf32)(__builtin_convertvector(x, vwords) << 16); }
INLINE vf32 v_read_f16(vhalves x) {
    const vwords half = __builtin_convertvector(x, vwords), size = (half & 0x7FFF) << 13;
    const vwords special = (vwords)(size >= 0x0F800000) & 0x7F800000;
    return (vf32)((vwords)((vf32)size * 0x1p112F) | special | half >> 15 << 31);
}
INLINE vhalves v_written_f16(vf32 x) {
    const vwords scaled = (vwords)(x * 0x1p-112F);
    return __builtin_convertvector((scaled >> 13 & 0x7FFF) | scaled >> 31 << 15, vhalves);
}
/* Adding a power of two that is 2^13 times as large drops the bits that f16 has no room for. */
INLINE vf32 v_round_f16(vf32 x) {
    const vwords sign = (vwords)x & 0x80000000;
    const vf32 size = (vf32)((vwords)x ^ sign), power = (vf32)((vwords)x & 0x7F800000);
    const vf32 large = v_where(f32, power > 0x1p-14F, power, splat(f32, 0x1p-14F)) * 0x1p13F;
    return (vf32)(sign | (vwords)v_where(f32, size >= 65520, splat(f32, __builtin_inff()), size + large - large));
}
#endif
#if LANES == 16
INLINE vhalves v_written_bf16(vf32 x) { return convert_by("vpmovdw", vhalves, (vwords)x >> 16); }
#elif LANES == 8
INLINE vhalves v_written_bf16(vf32 x) {
    vhalves packed;
    __asm__("vextracti128 $1, %1, %0; vpackusdw %0, %x1, %0" : "=&x"(packed) : "x"((vwords)x >> 16));
    return packed;
}
#else
INLINE vhalves v_written_bf16(vf32 x) { return __builtin_convertvector((vwords)x >> 16, vhalves); }
#endif
INLINE vf32 v_round_bf16(vf32 x) {
    return (vf32)((((vwords)x + 0x7FFF + ((vwords)x >> 16 & 1)) | (vwords)(x != x)) & 0xFFFF0000);
}
INLINE float s_read_bf16(mbf16 x) { return ((vf32)(vwords){(unsigned)x << 16})[0]; }
INLINE mbf16 s_written_bf16(float x) { return ((vwords)(vf32){x})[0] >> 16; }
INLINE float s_read_f16(mf16 x) { return v_read_f16((vhalves){x})[0]; }
INLINE mf16 s_written_f16(float x) { return v_written_f16((vf32){x})[0]; }
#define s_round_bf16(x) v_round_bf16(splat(f32, x))[0]
#define s_round_f16(x) v_round_f16(splat(f32, x))[0]

/* Bytes, which GCC would convert one by one. */

#define s_widen(x) ((si32)(x))
#define s_narrow(x) ((mu8)(x))
#if LANES == 16
#define v_widen(x) convert_by("vpmovzxbd", vi32, x)
#elif LANES == 8
typedef si64 two_i64 __attribute__((vector_size(16)));
#define v_widen(x) convert_by("vpmovzxbd", vi32, ((two_i64){(si64)(x)}))
#elif defined __aarch64__
#define v_widen(x) (splat(i32, (si32)(x)) >> 8 * LANE_NUMBERS & 255)
#else
#define v_widen(x) v_convert(i32, x)
#endif
#if LANES == 8
INLINE vbytes v_narrow(vi32 x) {
    x &= 255;
    __asm__("vpackssdw %0, %0, %0; vpackuswb %0, %0, %0" : "+x"(x));
    return (vbytes)((unsigned)x[0] | (__UINT64_TYPE__)x[4] << 32);
}
#else
#define v_narrow(x) __builtin_convertvector(x, vbytes)
#endif

/* Memory */

#define read_f32(P, x) (x)
#define read_f64(P, x) (x)
#define read_bf16(P, x) P##_read_bf16(x)
#define read_f16(P, x) P##_read_f16(x)
#define read_i64(P, x) (x)
#define read_i32(P, x) (x)
#define read_u8(P, x) P##_widen(x)
#define read_bool(P, x) P##_truth(P##_widen(x) != 0)
#define written_f32(P, x) (x)
#define written_f64(P, x) (x)
#define written_bf16(P, x) P##_written_bf16(x)
#define written_f16(P, x) P##_written_f16(x)
#define written_i64(P, x) (x)
#define written_i32(P, x) (x)
#define written_u8(P, x) P##_narrow(x)
#define written_bool(P, x) P##_narrow((x)&1)

#define load_one(T, p, i) read_##T(s, (p)[i])
#define store_one(T, p, i, x) ((p)[i] = written_##T(s, x))
#define load_all(T, p, i) read_##T(v, *(const packed_##T *)((p) + (i)))
#define store_all(T, p, i, x) (*(packed_##T *)((p) + (i)) = written_##T(v, x))
/* In these, the index may use the lane's number, l. */
#define load_each(T, p, i, mask)                                                                                       \
    ({                                                                                                                 \
        v##T each = {0};                                                                                               \
        const vbool on = mask;                                                                                         \
        EACH_LANE if (on[l]) each[l] = load_one(T, p, i);                                                              \
        each;                                                                                                          \
    })
#define store_each(T, p, i, x, mask)                                                                                   \
    ({                                                                                                                 \
        const v##T each = x;                                                                                           \
        const vbool on = mask;                                                                                         \
        EACH_LANE if (on[l]) store_one(T, p, i, each[l]);                                                              \
    })
#define add_each(T, p, i, x, mask)                                                                                     \
    ({                                                                                                                 \
        const v##T each = x;                                                                                           \
        const vbool on = mask;                                                                                         \
        EACH_LANE if (on[l])(p)[i] += each[l];                                                                         \
    })

/* Neighbouring elements, of which only some may be touched. The sanitizers cannot see masked instructions. */
#define load_some(T, p, i, mask) load_some_##T(T, p, i, mask)
#define store_some(T, p, i, x, mask) store_some_##T(T, p, i, x, mask)
#define load_by_lane(T, p, i, mask) load_each(T, p, (i) + l, mask)
#define store_by_lane(T, p, i, x, mask) store_each(T, p, (i) + l, x, mask)
#if LANES == 16 && !defined SANITIZED
#define load_some_f32(T, p, i, mask)                                                                                   \
    (v##T) __builtin_ia32_loadups512_mask((const float *)((p) + (i)), (vf32){0}, __builtin_ia32_cvtd2mask512(mask))
#define store_some_f32(T, p, i, x, mask)                                                                               \
    __builtin_ia32_storeups512_mask((float *)((p) + (i)), (vf32)(x), __builtin_ia32_cvtd2mask512(mask))
#elif LANES == 8 && !defined SANITIZED
#define load_some_f32(T, p, i, mask) (v##T) __builtin_ia32_maskloadps256((const vf32 *)((p) + (i)), mask)
#define store_some_f32(T, p, i, x, mask) __builtin_ia32_maskstoreps256((vf32 *)((p) + (i)), mask, (vf32)(x))
#else
#define load_some_f32 load_by_lane
#define store_some_f32 store_by_lane
#endif
#if LANES == 16 && !defined SANITIZED
typedef short vshorts VECTOR(short);
#define load_some_bf16(T, p, i, mask)                                                                                  \
    read_##T(v, (vhalves)__builtin_ia32_loaddquhi256_mask((void *)((p) + (i)), (vshorts){0},                           \
                                                          __builtin_ia32_cvtd2mask512(mask)))
#define store_some_bf16(T, p, i, x, mask)                                                                              \
    __builtin_ia32_storedquhi256_mask((void *)((p) + (i)), (vshorts)written_##T(v, x),                                 \
                                      __builtin_ia32_cvtd2mask512(mask))
#elif LANES == 8
/* AVX2 cannot mask 16-bit lanes. Most masks have all lanes on, or none. */
#define lanes_on(mask) __builtin_ia32_movmskps256((vf32)(mask))
#define load_some_bf16(T, p, i, mask)                                                                                  \
    (lanes_on(mask) == 255 ? load_all(T, p, i) : lanes_on(mask) ? load_by_lane(T, p, i, mask) : (v##T){0})
#define store_some_bf16(T, p, i, x, mask)                                                                              \
    ({                                                                                                                 \
        if (lanes_on(mask) == 255)                                                                                     \
            store_all(T, p, i, x);                                                                                     \
        else                                                                                                           \
            store_by_lane(T, p, i, x, mask);                                                                           \
    })
#else
#define load_some_bf16 load_by_lane
#define store_some_bf16 store_by_lane
#endif
#define load_some_f16 load_some_bf16
#define store_some_f16 store_some_bf16
#define load_some_i32 load_some_f32
#define store_some_i32 store_some_f32
#define load_some_f64 load_by_lane
#define store_some_f64 store_by_lane
#define load_some_i64 load_by_lane
#define store_some_i64 store_by_lane
#define load_some_u8 load_by_lane
#define store_some_u8 store_by_lane
#define load_some_bool load_by_lane
#define store_some_bool store_by_lane

/* With narrow vectors, prefetches would ask for each line many times. */
#if LANES > 4
#define fetch(p, i) __builtin_prefetch((p) + (i))
#define fetch_early(p, i) __builtin_prefetch((p) + (i), 0, 2)
#else
#define fetch(p, i)
#define fetch_early(p, i)
#endif
/* From an element to the one that a block reaches about `count` elements later. */
#define distance_ahead(count, row_stride, columns)                                                                     \
    ((columns) >= 2 * (count) || (columns) == (row_stride) ? (count) : (row_stride) * (1 + (count) / ((columns) + 1)))

/* For a row that may end within a vector. `live` marks the lanes before its end. */
#define IS_WHOLE __builtin_expect(i1 + LANES <= column_end, 1)
#define load_live(T, p, i) (IS_WHOLE ? load_all(T, p, i) : load_some(T, p, i, live))
#define store_live(T, p, i, x)                                                                                         \
    ({                                                                                                                 \
        if (IS_WHOLE)                                                                                                  \
            store_all(T, p, i, x);                                                                                     \
        else                                                                                                           \
            store_some(T, p, i, x, live);                                                                              \
    })

#endif
#endif
