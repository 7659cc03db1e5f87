/* Floating-point arithmetic and comparisons. An instruction that is approximate on hardware is nearly exact here. */
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "execute/lanes.h"

/* Whatever NaN goes in, f32 arithmetic gives this one. */
INLINE f32 canonical(f32 x) { return isnan(x) ? as_f32(0x7fffffff) : x; }
#define SINGLE(name, expression) SAME_TYPE(name##_f32, f32, canonical(expression))
#define DOUBLE(name, expression) SAME_TYPE(name##_f64, f64, expression)
#define BOTH(name, expression) SINGLE(name, expression) DOUBLE(name, expression)

BOTH(add, a + b)
BOTH(subtract, a - b)
BOTH(multiply, (a * b))
BOTH(divide, a / b)
BOTH(reciprocal, 1 / a)
SINGLE(fused, fmaf(a, b, c))
DOUBLE(fused, fma(a, b, c))
SINGLE(root, sqrtf(a))
DOUBLE(root, sqrt(a))
SINGLE(reciprocal_root, (f32)(1 / sqrt((f64)a)))
DOUBLE(reciprocal_root, 1 / sqrt(a))
SAME_TYPE(negate_f32, f32, -a)
DOUBLE(negate, -a)
SAME_TYPE(absolute_f32, f32, fabsf(a))
DOUBLE(absolute, fabs(a))
SAME_TYPE(copy_sign_f32, f32, copysignf(b, a))
DOUBLE(copy_sign, copysign(b, a))

/* A number wins over NaN, and -0 is less than +0. */
SINGLE(minimum, a == b ? as_f32(as_u32(a) | as_u32(b)) : (a < b) | isnan(b) ? a : b)
SINGLE(maximum, a == b ? as_f32(as_u32(a) & as_u32(b)) : (a > b) | isnan(b) ? a : b)
DOUBLE(minimum, a == b ? as_f64(as_u64(a) | as_u64(b)) : (a < b) | isnan(b) ? a : b)
DOUBLE(maximum, a == b ? as_f64(as_u64(a) & as_u64(b)) : (a > b) | isnan(b) ? a : b)
SINGLE(minimum_or_nan, a == b ? as_f32(as_u32(a) | as_u32(b)) : (a < b) | isnan(a) ? a : b)
SINGLE(maximum_or_nan, a == b ? as_f32(as_u32(a) & as_u32(b)) : (a > b) | isnan(a) ? a : b)

INLINE f32 power_of_two(s32 n) { return as_f32((u32)(n + 127) << 23); }

/* Taylor's series on [-1/2, 1/2], which is good to an ulp. Two factors let the result be subnormal or overflow. */
INLINE f32 two_to_the(f32 x) {
    const f32 bounded = x > 160 ? 160 : x > -160 ? x : -160, whole = rintf(bounded), f = bounded - whole;
    f32 sum = 1.525273380e-5F;
    sum = fmaf(sum, f, 1.540353039e-4F);
    sum = fmaf(sum, f, 1.333355815e-3F);
    sum = fmaf(sum, f, 9.618129108e-3F);
    sum = fmaf(sum, f, 5.550410866e-2F);
    sum = fmaf(sum, f, 2.402265070e-1F);
    sum = fmaf(sum, f, 6.931471806e-1F);
    const s32 n = (s32)whole;
    return isnan(x) ? x : fmaf(sum, f, 1) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

SINGLE(exponential, two_to_the(a))
SINGLE(logarithm, log2f(a))
SINGLE(sine, sinf(a))
SINGLE(cosine, cosf(a))
SINGLE(hyperbolic_tangent, tanhf(a))
SINGLE(divide_roughly, fabsf(b) > 0x1p126F ? a * copysignf(0, b) : a / b)

/* These read and write only the upper half of a double. */
INLINE f64 upper_half(f64 x) { return fabs(x) < DBL_MIN ? copysign(0, x) : as_f64(as_u64(x) >> 32 << 32); }
DOUBLE(reciprocal_roughly, upper_half(1 / upper_half(a)))
DOUBLE(reciprocal_root_roughly, upper_half(1 / sqrt(upper_half(a))))

#define COMPARE(T)                                                                                                     \
    HANDLER(compare_##T) {                                                                                             \
        const T *a = OPERAND(T, 1), *b = OPERAND(T, 2);                                                                \
        const int holds = in->is.comparison;                                                                           \
        const u32 less = predicate(holds & SIM_LESS), equal = predicate(holds & SIM_EQUAL);                            \
        const u32 greater = predicate(holds & SIM_GREATER), unordered = predicate(holds & SIM_UNORDERED);              \
        u32 *result = OPERAND(u32, 0);                                                                                 \
        EACH_LANE(l) { result[l] = a[l] < b[l] ? less : a[l] == b[l] ? equal : a[l] > b[l] ? greater : unordered; }    \
    }
COMPARE(f32)
COMPARE(f64)

CONVERSION(is_finite_f32, u32, f32, predicate(fabsf(a) <= FLT_MAX))
CONVERSION(is_finite_f64, u32, f64, predicate(fabs(a) <= DBL_MAX))
CONVERSION(is_infinite_f32, u32, f32, predicate(fabsf(a) > FLT_MAX))
CONVERSION(is_infinite_f64, u32, f64, predicate(fabs(a) > DBL_MAX))

static void flush_subnormals(u32 *to, const u32 *from) {
    EACH_LANE(l) { to[l] = from[l] & 0x7f800000 ? from[l] : from[l] & 0x80000000; }
}

static bool is_f32(sim_type type) { return type.is_float && type.bytes == 4; }

void FOR_ISA(sim_run_modified)(sim_warp *w, const sim_instruction *in) {
    static const int host_modes[] = {[SIM_TO_ZERO] = FE_TOWARDZERO, [SIM_DOWN] = FE_DOWNWARD, [SIM_UP] = FE_UPWARD};
    sim_instruction flushed;
    if (in->is.flushes && is_f32(in->is.source_type)) {
        flushed = *in;
        for (int i = 1; i < in->operand_count; i++) {
            flushed.operand[i] = i * SIM_WIDE_BYTES; /* a scratch register */
            flush_subnormals((u32 *)(w->registers + flushed.operand[i]), OPERAND(u32, i));
        }
        in = &flushed;
    }
    if (in->is.rounding != SIM_NEAREST)
        (void)fesetround(host_modes[in->is.rounding]);
    in->inner(w, in);
    if (in->is.rounding != SIM_NEAREST)
        (void)fesetround(FE_TONEAREST);
    if (!is_f32(in->is.type))
        return;
    if (in->is.flushes && in->inner != compare_f32)
        flush_subnormals(OPERAND(u32, 0), OPERAND(u32, 0));
    f32 *result = OPERAND(f32, 0);
    if (in->is.saturates)
        EACH_LANE(l) { result[l] = result[l] > 1 ? 1 : result[l] > 0 ? result[l] : 0; }
}

#define ROUNDING "{.rn,.rz,.rm,.rp,}"
#define F32 "{.ftz,}{.sat,}.f32"
#define ORDER "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"

const sim_form FOR_ISA(sim_float_forms)[] = {
    {"fma" ROUNDING F32, "w=www", fused_f32},
    {"fma" ROUNDING ".f64", "d=ddd", fused_f64},
    {"mad" ROUNDING F32, "w=www", fused_f32},
    {"add" ROUNDING F32, "w=ww", add_f32},
    {"add" ROUNDING ".f64", "d=dd", add_f64},
    {"sub" ROUNDING F32, "w=ww", subtract_f32},
    {"sub" ROUNDING ".f64", "d=dd", subtract_f64},
    {"mul" ROUNDING F32, "w=ww", multiply_f32},
    {"mul" ROUNDING ".f64", "d=dd", multiply_f64},
    {"div{.rn,.rz,.rm,.rp,.full}" F32, "w=ww", divide_f32},
    {"div.approx" F32, "w=ww", divide_roughly_f32},
    {"div" ROUNDING ".f64", "d=dd", divide_f64},
    {"rcp{.rn,.rz,.rm,.rp,.approx}" F32, "w=w", reciprocal_f32},
    {"rcp" ROUNDING ".f64", "d=d", reciprocal_f64},
    {"rcp.approx.ftz.f64", "d=d", reciprocal_roughly_f64},
    {"sqrt{.rn,.rz,.rm,.rp,.approx}" F32, "w=w", root_f32},
    {"sqrt" ROUNDING ".f64", "d=d", root_f64},
    {"rsqrt.approx" F32, "w=w", reciprocal_root_f32},
    {"rsqrt.approx.f64", "d=d", reciprocal_root_f64},
    {"rsqrt.approx.ftz.f64", "d=d", reciprocal_root_roughly_f64},
    {"ex2.approx" F32, "w=w", exponential_f32},
    {"lg2.approx" F32, "w=w", logarithm_f32},
    {"sin.approx" F32, "w=w", sine_f32},
    {"cos.approx" F32, "w=w", cosine_f32},
    {"tanh.approx.f32", "w=w", hyperbolic_tangent_f32},
    {"neg" F32, "w=w", negate_f32},
    {"neg.f64", "d=d", negate_f64},
    {"abs" F32, "w=w", absolute_f32},
    {"abs.f64", "d=d", absolute_f64},
    {"copysign.f32", "w=ww", copy_sign_f32},
    {"copysign.f64", "d=dd", copy_sign_f64},
    {"min" F32, "w=ww", minimum_f32},
    {"min{.ftz,}.NaN.f32", "w=ww", minimum_or_nan_f32},
    {"min.f64", "d=dd", minimum_f64},
    {"max" F32, "w=ww", maximum_f32},
    {"max{.ftz,}.NaN.f32", "w=ww", maximum_or_nan_f32},
    {"max.f64", "d=dd", maximum_f64},
    {"setp." ORDER "{.ftz,}.f32", "p=ww", compare_f32},
    {"setp." ORDER ".f64", "p=dd", compare_f64},
    {"testp.finite.f32", "p=w", is_finite_f32},
    {"testp.finite.f64", "p=d", is_finite_f64},
    {"testp.infinite.f32", "p=w", is_infinite_f32},
    {"testp.infinite.f64", "p=d", is_infinite_f64},
    {NULL},
};
