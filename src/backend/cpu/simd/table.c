/* One instruction set's entry. */
#include <math.h>
#include <sleef.h>

#include "backend/cpu/simd/simd.h"
#include "backend/cpu/winograd.h"

#if LEHR_LANES == 16
#define SLEEF(function) Sleef_##function##f16_u10avx512f
#define TARGET "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma", "-mf16c", "-DLANES=16"
#elif LEHR_LANES == 8
#define SLEEF(function) Sleef_##function##f8_u10avx2
#define TARGET "-mavx2", "-mfma", "-mf16c", "-DLANES=8"
#else
#define SLEEF(function) Sleef_##function##f4_u10
#define TARGET "-DLANES=4"
#endif

#ifdef LEHR_SANITIZE
#define CHECKS "-DSANITIZED",
#else
#define CHECKS
#endif

/* Generated code passes two arguments to each. */
#define UNARY(function)                                                                                                \
    static lehr_vector function##_f32(lehr_vector a, lehr_vector b) { return (void)b, SLEEF(function)(a); }            \
    static double function##_f64(double a, double b) { return (void)b, function(a); }
UNARY(exp)
UNARY(log)
UNARY(expm1)
UNARY(sin)
UNARY(cos)
UNARY(tanh)
UNARY(erf)
/* SLEEF's gives infinity above 1e38, so a quarter of such a number stands in for it. */
static lehr_vector log1p_f32(lehr_vector a, lehr_vector b) {
    (void)b;
    const lehr_vector minus_one_if_large = __builtin_convertvector(a > 1e37F, lehr_vector);
    return SLEEF(log1p)(a * (1 + minus_one_if_large * 0.75F)) - minus_one_if_large * (float)(2 * M_LN2);
}
static double log1p_f64(double a, double b) { return (void)b, log1p(a); }
static lehr_vector pow_f32(lehr_vector a, lehr_vector b) { return SLEEF(pow)(a, b); }
static double pow_f64(double a, double b) { return pow(a, b); }

#define ENTRY(function)                                                                                                \
    .f32[LEHR_MATH_##function] = (void (*)(void))function##_f32,                                                       \
    .f64[LEHR_MATH_##function] = (void (*)(void))function##_f64
static const lehr_math math = {ENTRY(exp), ENTRY(log),  ENTRY(expm1), ENTRY(log1p), ENTRY(sin),
                               ENTRY(cos), ENTRY(tanh), ENTRY(erf),   ENTRY(pow)};

/* With no contraction of a*b+c, a value has the same bits in every kernel that computes it. */
static const char *const flags[] = {
    TARGET,    CHECKS "-O1",           "-std=gnu17", "-ffp-contract=off", "-fno-math-errno",
    "-fwrapv", "-fno-strict-aliasing", "-w",         "-Wno-psabi",        NULL};

#define QUOTE_NOW(word) #word
#define QUOTE(word) QUOTE_NOW(word)

const lehr_isa LEHR_FOR_ISA(lehr_isa) = {.name = QUOTE(LEHR_ISA),
                                         .lanes = LEHR_LANES,
                                         .multiplies_pairs = LEHR_MULTIPLIES_PAIRS,
                                         .choose_vectors = LEHR_FOR_ISA(lehr_choose_vectors),
                                         .multiply = LEHR_FOR_ISA(lehr_multiply),
                                         .multiply_by_dots = LEHR_FOR_ISA(lehr_multiply_by_dots),
                                         .pack = LEHR_FOR_ISA(lehr_pack),
                                         .add = LEHR_FOR_ISA(lehr_add_floats),
                                         .spin = LEHR_FOR_ISA(lehr_spin),
                                         .attention = &LEHR_FOR_ISA(lehr_attention_forward),
                                         .attention_backward = &LEHR_FOR_ISA(lehr_attention_backward),
                                         .grouped_matmul = &LEHR_FOR_ISA(lehr_grouped_matmul_routine),
                                         .recurrence = &LEHR_FOR_ISA(lehr_recurrence_routine),
                                         .winograd = &LEHR_FOR_ISA(lehr_winograd),
                                         .math = &math,
                                         .flags = flags};
