/* Conversions between types, and between spaces of addresses. The host's rounding mode is the instruction's. */
#include <math.h>

#include "execute/lanes.h"

CONVERSION(sign_extend, s64, s32, a)
CONVERSION(zero_extend, u64, u32, a)
CONVERSION(truncate, u32, u64, (u32)a)

HANDLER(integer_to_integer) {
    u64 values[SIM_LANES];
    widen(w, in, 1, values);
    extend(values, in->is.source_type);
    extend(values, in->is.type);
    set_result(w, in, 0, values);
}

CONVERSION(s32_to_f32, f32, s32, (f32)a)

#define INTEGER_TO(T)                                                                                                  \
    HANDLER(integer_to_##T) {                                                                                          \
        u64 values[SIM_LANES];                                                                                         \
        T *result = OPERAND(T, 0);                                                                                     \
        widen(w, in, 1, values);                                                                                       \
        extend(values, in->is.source_type);                                                                            \
        const bool is_signed = in->is.source_type.is_signed;                                                           \
        EACH_LANE(l) { result[l] = is_signed ? (T)(s64)values[l] : (T)values[l]; }                                     \
    }
INTEGER_TO(f32)
INTEGER_TO(f64)

/* A float's nearest integer, saturated. NaN gives 0, or the top bit alone if either type has 64 bits. */
HANDLER(float_to_integer) {
    const int bits = 8 * in->is.type.bytes;
    const bool is_signed = in->is.type.is_signed;
    const u64 largest = UINT64_MAX >> (64 - bits + is_signed);
    const u64 for_nan = bits == 64 || IS_WIDE(1) ? UINT64_C(1) << (bits - 1) : 0;
    const f64 limit = as_f64((u64)(1023 + bits - is_signed) << 52); /* the power of two above `largest` */
    const f64 lowest = is_signed ? -limit : 0;
    f64 x[SIM_LANES];
    u64 values[SIM_LANES];
    if (IS_WIDE(1))
        memcpy(x, OPERAND(f64, 1), sizeof x);
    else
        EACH_LANE(l) { x[l] = OPERAND(f32, 1)[l]; }
    EACH_LANE(l) {
        const f64 whole = nearbyint(x[l]), bounded = whole > lowest ? whole : lowest,
                  fitting = whole < limit ? bounded : 0;
        const u64 value = fitting < 0 ? (u64)(s64)fitting : (u64)fitting;
        values[l] = isnan(whole) ? for_nan : whole < limit ? value : largest;
    }
    set_result(w, in, 0, values);
}

SAME_TYPE(copy_f32, f32, a)
SAME_TYPE(round_f32, f32, nearbyintf(a))
SAME_TYPE(round_f64, f64, nearbyint(a))
CONVERSION(f32_to_f64, f64, f32, a)
CONVERSION(f64_to_f32, f32, f64, (f32)a)

INLINE bool is_nan(u32 bits) { return (bits & 0x7fffffff) > 0x7f800000; }
INLINE u32 to_bf16(u32 bits) { return is_nan(bits) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16; }

/* Adding a power of two leaves the host to round at the half's last bit. */
INLINE u32 to_f16(u32 bits) {
    const u32 exponent = SIM_MAX(bits & 0x7f800000, 0x38800000U);
    const f32 shifter = as_f32(exponent + (13 << 23)), magnitude = as_f32(bits & 0x7fffffff);
    const u32 half = ((exponent - 0x38800000) >> 13) + (as_u32(magnitude + shifter) - as_u32(shifter));
    return is_nan(bits) ? 0x7fff : (bits >> 16 & 0x8000) | (magnitude >= 65520 ? 0x7c00 : half);
}

SAME_TYPE(f32_to_bf16, u32, to_bf16(a))
SAME_TYPE(f32_to_bf16_pair, u32, to_bf16(a) << 16 | to_bf16(b))
SAME_TYPE(bf16_to_f32, u32, a << 16)
SAME_TYPE(f32_to_f16, u32, to_f16(a))
SAME_TYPE(f32_to_f16_pair, u32, to_f16(a) << 16 | to_f16(b))
CONVERSION(f16_to_f32, f32, u32, from_f16(a))
SAME_TYPE(f32_to_tf32_away, u32, (is_nan(a) ? 0x7fffffff : a + 0x1000) & ~0x1fffU)
SAME_TYPE(f32_to_tf32_even, u32, (is_nan(a) ? 0x7fffffff : a + 0xfff + (a >> 13 & 1)) & ~0x1fffU)

HANDLER(move_to_window) {
    const u64 distance = in->variant * SIM_WINDOW(in->is.space), *address = OPERAND(u64, 1);
    u64 *result = OPERAND(u64, 0);
    EACH_LANE(l) { result[l] = address[l] + distance; }
}

#define INTEGER "{u32,s32,u64,s64,u16,s16,u8,s8}"
#define ROUNDING "{rn,rz,rm,rp}"
#define TO_WHOLE "{rni,rzi,rmi,rpi}"

const sim_form FOR_ISA(sim_conversion_forms)[] = {
    {"cvt.{s64,u64}.s32", "d=w", sign_extend},
    {"cvt.{s64,u64}.u32", "d=w", zero_extend},
    {"cvt.{s32,u32}.{s64,u64}", "w=d", truncate},
    {"cvt." INTEGER "." INTEGER, "x=x", integer_to_integer},
    {"cvt." ROUNDING ".f32.s32", "w=w", s32_to_f32},
    {"cvt." ROUNDING ".f32." INTEGER, "w=x", integer_to_f32},
    {"cvt." ROUNDING ".f64." INTEGER, "d=x", integer_to_f64},
    {"cvt." TO_WHOLE "{.ftz,}{.sat,}." INTEGER ".f32", "x=w", float_to_integer},
    {"cvt." TO_WHOLE "{.sat,}." INTEGER ".f64", "x=d", float_to_integer},
    {"cvt{.ftz,}{.sat,}.f32.f32", "w=w", copy_f32},
    {"cvt." TO_WHOLE "{.ftz,}.f32.f32", "w=w", round_f32},
    {"cvt." TO_WHOLE ".f64.f64", "d=d", round_f64},
    {"cvt{.ftz,}.f64.f32", "d=w", f32_to_f64},
    {"cvt." ROUNDING "{.ftz,}.f32.f64", "w=d", f64_to_f32},
    {"cvt.rn.bf16.f32", "w=w", f32_to_bf16},
    {"cvt.rn.bf16x2.f32", "w=ww", f32_to_bf16_pair},
    {"cvt.f32.bf16", "w=w", bf16_to_f32},
    {"cvt.rn.f16.f32", "w=w", f32_to_f16},
    {"cvt.rn.f16x2.f32", "w=ww", f32_to_f16_pair},
    {"cvt.f32.f16", "w=w", f16_to_f32},
    {"cvt.rna.tf32.f32", "w=w", f32_to_tf32_away},
    {"cvt.rn.tf32.f32", "w=w", f32_to_tf32_even},
    {"cvta.{global,const,shared,local,param}.u64", "d=d", move_to_window, 1},
    {"cvta.to.{global,const,shared,local,param}.u64", "d=d", move_to_window, -1},
    {NULL},
};
