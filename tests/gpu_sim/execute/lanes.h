/* How handlers are written. Each works on all 32 lanes at once, in loops that the compiler vectorizes.
 * This folder is compiled once for each of the host's instruction sets, which SIM_ISA names. */
#ifndef GPU_SIM_LANES_H
#define GPU_SIM_LANES_H

#include <string.h>

#include "machine/block.h"
#include "ptx/forms.h"

#define JOIN_(name, isa) name##_##isa
#define JOIN(name, isa) JOIN_(name, isa)
#define FOR_ISA(name) JOIN(name, SIM_ISA)

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define HANDLER(name) static void name(sim_warp *w, const sim_instruction *in)
#define OPERAND(type, i) ((type *)(w->registers + in->operand[i]))
#define IS_WIDE(i) (in->wide >> (i)&1)

/* For lanes that do not depend on each other. A result may be the same register as a source. */
#define EACH_LANE(l) _Pragma("omp simd") for (int l = 0; l < SIM_LANES; l++)

/* Defines a handler whose result is an expression of the sources a, b and c. */
#define LANEWISE(name, R, A, B, C, expression)                                                                         \
    HANDLER(name) {                                                                                                    \
        R *result = OPERAND(R, 0);                                                                                     \
        const A *first = OPERAND(A, 1);                                                                                \
        const B *second = OPERAND(B, 2);                                                                               \
        const C *third = OPERAND(C, 3);                                                                                \
        EACH_LANE(l) {                                                                                                 \
            const A a = first[l];                                                                                      \
            const B b = second[l];                                                                                     \
            const C c = third[l];                                                                                      \
            (void)a, (void)b, (void)c;                                                                                 \
            result[l] = expression;                                                                                    \
        }                                                                                                              \
    }
#define SAME_TYPE(name, T, expression) LANEWISE(name, T, T, T, T, expression)
#define CONVERSION(name, R, A, expression) LANEWISE(name, R, A, A, A, expression)

#define BIT_CAST(name, To, From)                                                                                       \
    INLINE To name(From x) {                                                                                           \
        To bits;                                                                                                       \
        memcpy(&bits, &x, sizeof bits);                                                                                \
        return bits;                                                                                                   \
    }
BIT_CAST(as_f32, f32, u32)
BIT_CAST(as_f64, f64, u64)
BIT_CAST(as_u32, u32, f32)
BIT_CAST(as_u64, u64, f64)

INLINE u32 predicate(bool holds) { return holds ? UINT32_MAX : 0; }

#define FOUR_BITS(first) 1U << (first), 2U << (first), 4U << (first), 8U << (first)
static const u32 lane_bits[SIM_LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                         FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};

INLINE u32 lanes_where(const u32 *predicates) {
    u32 lanes = 0;
    for (int l = 0; l < SIM_LANES; l++)
        lanes |= predicates[l] & lane_bits[l];
    return lanes;
}

/* Reads an operand of either width. */
INLINE void widen(const sim_warp *w, const sim_instruction *in, int i, u64 *values) {
    const u32 *narrow = OPERAND(u32, i);
    if (IS_WIDE(i))
        memcpy(values, narrow, SIM_WIDE_BYTES);
    else
        EACH_LANE(l) { values[l] = narrow[l]; }
}

/* Writes a result of either width. */
INLINE void set_result(sim_warp *w, const sim_instruction *in, int i, const u64 *values) {
    u32 *narrow = OPERAND(u32, i);
    if (IS_WIDE(i))
        memcpy(narrow, values, SIM_WIDE_BYTES);
    else
        EACH_LANE(l) { narrow[l] = (u32)values[l]; }
}

/* Extends the low bits of each value, as many as its type has, to all 64. */
INLINE void extend(u64 *values, sim_type type) {
    const u64 mask = UINT64_MAX >> (64 - 8 * type.bytes), sign = type.is_signed ? mask / 2 + 1 : 0;
    EACH_LANE(l) { values[l] = ((values[l] & mask) ^ sign) - sign; }
}

INLINE f32 from_f16(u32 half) {
    const u32 magnitude = (half & 0x7fff) << 13;
    const u32 bits = (half & 0x7c00) == 0x7c00 ? magnitude | 0x7f800000 : as_u32(as_f32(magnitude) * 0x1p112F);
    return as_f32(bits | (half & 0x8000) << 16);
}

extern const sim_form FOR_ISA(sim_integer_forms)[], FOR_ISA(sim_float_forms)[], FOR_ISA(sim_conversion_forms)[],
    FOR_ISA(sim_memory_forms)[], FOR_ISA(sim_atomic_forms)[], FOR_ISA(sim_collective_forms)[],
    FOR_ISA(sim_matrix_forms)[];
sim_handler FOR_ISA(sim_run_modified);

#endif
