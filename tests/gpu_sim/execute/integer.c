/* Integer arithmetic, logic, moves and comparisons. */
#include "execute/lanes.h"

__extension__ typedef unsigned __int128 u128;
__extension__ typedef __int128 s128;

#define BOTH_WIDTHS(name, expression) SAME_TYPE(name##_32, u32, expression) SAME_TYPE(name##_64, u64, expression)

BOTH_WIDTHS(move, a)
BOTH_WIDTHS(add, a + b)
BOTH_WIDTHS(subtract, a - b)
BOTH_WIDTHS(negate, -a)
BOTH_WIDTHS(multiply, (a * b))
BOTH_WIDTHS(multiply_add, (a * b) + c)
BOTH_WIDTHS(bit_and, (a & b))
BOTH_WIDTHS(bit_or, a | b)
BOTH_WIDTHS(bit_xor, a ^ b)
BOTH_WIDTHS(bit_not, ~a)
LANEWISE(select_32, u32, u32, u32, u32, c ? a : b)
LANEWISE(select_64, u64, u64, u64, u32, c ? a : b)

/* Division by zero gives some value, and no fault. A double divides 32-bit integers exactly, and in vectors. */
INLINE u32 quotient_u32(u32 a, u32 b) { return (u32)((f64)a / (f64)(b ? b : 1)) | predicate(!b); }
INLINE u32 quotient_s32(s32 a, s32 b) {
    return b == -1 ? -(u32)a : (s32)((f64)a / (b > 0 || b < -1 ? b : 1)) | predicate(!b);
}
INLINE u64 quotient_u64(u64 a, u64 b) { return b ? a / b : UINT64_MAX; }
INLINE u64 quotient_s64(s64 a, s64 b) { return b == -1 ? -(u64)a : b ? (u64)(a / b) : UINT64_MAX; }

/* What depends on the type `T`, which is held in registers of `R`, and has products of `Long`. */
#define TYPED(T, R, Long, quotient)                                                                                    \
    SAME_TYPE(minimum_##T, R, (T)a < (T)b ? a : b)                                                                     \
    SAME_TYPE(maximum_##T, R, (T)a > (T)b ? a : b)                                                                     \
    SAME_TYPE(divide_##T, R, quotient((T)a, (T)b))                                                                     \
    SAME_TYPE(remainder_##T, R, a - b * quotient((T)a, (T)b))                                                          \
    SAME_TYPE(multiply_high_##T, R, (R)((Long)(T)a * (T)b >> 8 * sizeof(T)))                                           \
    HANDLER(compare_##T) {                                                                                             \
        const R *a = OPERAND(R, 1), *b = OPERAND(R, 2);                                                                \
        const u32 less = predicate(in->is.comparison & SIM_LESS), equal = predicate(in->is.comparison & SIM_EQUAL);    \
        const u32 greater = predicate(in->is.comparison & SIM_GREATER);                                                \
        u32 *result = OPERAND(u32, 0);                                                                                 \
        EACH_LANE(l) { result[l] = (T)a[l] < (T)b[l] ? less : (T)a[l] == (T)b[l] ? equal : greater; }                  \
    }
TYPED(u16, u32, u32, quotient_u32)
TYPED(s16, u32, s32, quotient_s32)
TYPED(u32, u32, u64, quotient_u32)
TYPED(s32, u32, s64, quotient_s32)
TYPED(u64, u64, u128, quotient_u64)
TYPED(s64, u64, s128, quotient_s64)

SAME_TYPE(absolute_16, u32, (s16)a < 0 ? -a : a)
SAME_TYPE(absolute_32, u32, (s32)a < 0 ? -a : a)
SAME_TYPE(absolute_64, u64, (s64)a < 0 ? -a : a)

SAME_TYPE(multiply_wide_u16, u32, (a & 0xffff) * (b & 0xffff))
SAME_TYPE(multiply_wide_s16, u32, (s16)a *(s16)b)
SAME_TYPE(multiply_add_wide_u16, u32, (a & 0xffff) * (b & 0xffff) + c)
SAME_TYPE(multiply_add_wide_s16, u32, (s16)a *(s16)b + c)
CONVERSION(multiply_wide_u32, u64, u32, (u64)a *b)
CONVERSION(multiply_wide_s32, s64, s32, (s64)a *b)
LANEWISE(multiply_add_wide_u32, u64, u32, u32, u64, (u64)a *b + c)
LANEWISE(multiply_add_wide_s32, u64, s32, s32, u64, (s64)a *b + c)
SAME_TYPE(multiply_add_high_u32, u32, (u32)((u64)a *b >> 32) + c)
SAME_TYPE(multiply_add_high_s32, u32, (u32)((s64)(s32)a *(s32)b >> 32) + c)

/* A shift by the width or more empties the register. */
SAME_TYPE(shift_left_32, u32, (a << (b & 31)) & predicate(b < 32))
SAME_TYPE(shift_right_u16, u32, (a & 0xffff) >> SIM_MIN(b, 31))
SAME_TYPE(shift_right_s16, u32, (s16)a >> SIM_MIN(b, 31))
SAME_TYPE(shift_right_u32, u32, (a >> (b & 31)) & predicate(b < 32))
SAME_TYPE(shift_right_s32, u32, (s32)a >> SIM_MIN(b, 31))
LANEWISE(shift_left_64, u64, u64, u32, u32, (a << ((u64)b & 63)) & -(u64)((u64)b < 64))
LANEWISE(shift_right_u64, u64, u64, u32, u32, (a >> ((u64)b & 63)) & -(u64)((u64)b < 64))
LANEWISE(shift_right_s64, s64, s64, u32, u32, a >> SIM_MIN((u64)b, 63))
SAME_TYPE(funnel_left_wrap, u32, (u32)(((u64)b << 32 | a) << (c & 31) >> 32))
SAME_TYPE(funnel_right_wrap, u32, (u32)(((u64)b << 32 | a) >> (c & 31)))
SAME_TYPE(funnel_left_clamp, u32, (u32)(((u64)b << 32 | a) << SIM_MIN(c, 32) >> 32))
SAME_TYPE(funnel_right_clamp, u32, (u32)(((u64)b << 32 | a) >> SIM_MIN(c, 32)))

INLINE u32 leading_zeros(u64 x) { return x ? __builtin_clzll(x) : 64; }

INLINE u64 reversed(u64 x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}

CONVERSION(count_ones_32, u32, u32, __builtin_popcount(a))
CONVERSION(count_ones_64, u32, u64, __builtin_popcountll(a))
CONVERSION(count_zeros_32, u32, u32, leading_zeros(a) - 32)
CONVERSION(count_zeros_64, u32, u64, leading_zeros(a))
CONVERSION(find_bit_32, u32, u32, 63 - leading_zeros(a))
CONVERSION(find_bit_64, u32, u64, 63 - leading_zeros(a))
CONVERSION(find_shift_32, u32, u32, (leading_zeros(a) - 32) | predicate(!a))
CONVERSION(find_shift_64, u32, u64, leading_zeros(a) | predicate(!a))
SAME_TYPE(reverse_32, u32, reversed(a) >> 32)
SAME_TYPE(reverse_64, u64, reversed(a))

INLINE u64 low_bits(u32 count) { return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX; }
INLINE u64 field(u64 x, u32 start, u32 length) { return start < 64 ? x >> start & low_bits(length) : 0; }

INLINE u64 signed_field(s64 x, u32 start, u32 length) {
    const int unused = 64 - SIM_MIN(length, 64);
    return length ? (s64)((u64)(x >> SIM_MIN(start, 63)) << unused) >> unused : 0;
}

SAME_TYPE(extract_u32, u32, field(a, b & 255, c & 255))
SAME_TYPE(extract_s32, u32, signed_field((s32)a, b & 255, c & 255))
LANEWISE(extract_u64, u64, u64, u32, u32, field(a, b & 255, c & 255))
LANEWISE(extract_s64, u64, s64, u32, u32, signed_field(a, b & 255, c & 255))

HANDLER(insert_field) {
    u64 part[SIM_LANES], whole[SIM_LANES];
    const u32 *start = OPERAND(u32, 3), *length = OPERAND(u32, 4);
    widen(w, in, 1, part);
    widen(w, in, 2, whole);
    EACH_LANE(l) {
        const u64 mask = low_bits(length[l] & 255) << (start[l] & 63) & -(u64)((start[l] & 255) < 64);
        whole[l] = (whole[l] & ~mask) | (part[l] << (start[l] & 63) & mask);
    }
    set_result(w, in, 0, whole);
}

/* Each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign. */
INLINE u32 picked_byte(u32 a, u32 b, u32 selector, int position) {
    const u32 nibble = selector >> 4 * position, byte = (nibble & 4 ? b : a) >> 8 * (nibble & 3) & 255;
    return (nibble & 8 ? (byte >> 7) * 255 : byte) << 8 * position;
}
SAME_TYPE(permute, u32,
          picked_byte(a, b, c, 0) | picked_byte(a, b, c, 1) | picked_byte(a, b, c, 2) | picked_byte(a, b, c, 3))

/* dp4a adds to c the products of a's bytes and b's. dp2a takes a's halves, and the low or the high two of b's bytes. */
#define BYTE(type, x, i) ((u32)(type##8)((x) >> 8 * (i)))
#define HALF(type, x, i) ((u32)(type##16)((x) >> 16 * (i)))
#define DOT_PRODUCTS(A, B)                                                                                             \
    SAME_TYPE(dot_4_##A##B, u32,                                                                                       \
              c + BYTE(A, a, 0) * BYTE(B, b, 0) + BYTE(A, a, 1) * BYTE(B, b, 1) + BYTE(A, a, 2) * BYTE(B, b, 2) +      \
                  BYTE(A, a, 3) * BYTE(B, b, 3))                                                                       \
    SAME_TYPE(dot_low_##A##B, u32, c + HALF(A, a, 0) * BYTE(B, b, 0) + HALF(A, a, 1) * BYTE(B, b, 1))                  \
    SAME_TYPE(dot_high_##A##B, u32, c + HALF(A, a, 0) * BYTE(B, b, 2) + HALF(A, a, 1) * BYTE(B, b, 3))
DOT_PRODUCTS(u, u)
DOT_PRODUCTS(u, s)
DOT_PRODUCTS(s, u)
DOT_PRODUCTS(s, s)

SAME_TYPE(pack_16, u32, (a & 0xffff) | b << 16)
CONVERSION(pack_32, u64, u32, a | (u64)b << 32)

#define UNPACK(name, T)                                                                                                \
    HANDLER(name) {                                                                                                    \
        u32 *low = OPERAND(u32, 0), *high = OPERAND(u32, 1);                                                           \
        const T *whole = OPERAND(T, 2);                                                                                \
        EACH_LANE(l) {                                                                                                 \
            const T x = whole[l];                                                                                      \
            low[l] = (u32)x;                                                                                           \
            high[l] = (u32)(x >> 4 * sizeof x);                                                                        \
        }                                                                                                              \
    }
UNPACK(unpack_16, u32)
UNPACK(unpack_32, u64)

enum { SUM, DIFFERENCE, LOW_PRODUCT, HIGH_PRODUCT, OPERATION_BITS = 3, TAKES_CARRY = 4 };

/* The carry is a register, which is the second result if it is set and the last source if it is taken. */
HANDLER(with_carry) {
    const int first = in->result_count, bits = 8 * in->is.type.bytes, operation = in->variant & OPERATION_BITS;
    const u32 *carry_in = OPERAND(u32, in->operand_count - 1);
    u64 a[SIM_LANES], b[SIM_LANES], c[SIM_LANES];
    widen(w, in, first, a);
    widen(w, in, first + 1, b);
    widen(w, in, first + 2, c);
    for (int l = 0; l < SIM_LANES; l++) {
        const u128 carry = in->variant & TAKES_CARRY ? carry_in[l] : 0, product = (u128)a[l] * b[l];
        u128 total = (operation == HIGH_PRODUCT ? product >> bits : product & low_bits(bits)) + c[l] + carry;
        if (operation == SUM || operation == DIFFERENCE)
            total = operation == SUM ? carry + a[l] + b[l] : a[l] - carry - b[l];
        a[l] = (u64)total;
        if (in->result_count == 2)
            OPERAND(u32, 1)[l] = total >> bits & 1;
    }
    set_result(w, in, 0, a);
}

#define NARROW "{s32,u32,s16,u16}"
#define WIDE "{s64,u64}"
#define ORDER "{eq,ne,lt,le,gt,ge,lo,ls,hi,hs}"
// clang-format off
#define LOGIC(name, handler) \
    {name ".{b32,b16}", "w=ww", handler##_32}, {name ".b64", "d=dd", handler##_64}, {name ".pred", "p=pp", handler##_32}
#define EACH_TYPE(name, handler) \
    {name ".s32", "w=ww", handler##_s32}, {name ".u32", "w=ww", handler##_u32}, {name ".s64", "d=dd", handler##_s64}, \
    {name ".u64", "d=dd", handler##_u64}, {name ".s16", "w=ww", handler##_s16}, {name ".u16", "w=ww", handler##_u16}
#define CARRYING(name, part, narrow, wide, operation) \
    {name part ".cc.u32", "wc=" narrow, with_carry, operation}, {name part ".cc.u64", "dc=" wide, with_carry, operation}, \
    {name "c" part ".cc.u32", "wc=" narrow "c", with_carry, operation | TAKES_CARRY}, \
    {name "c" part ".cc.u64", "dc=" wide "c", with_carry, operation | TAKES_CARRY}, \
    {name "c" part ".u32", "w=" narrow "c", with_carry, operation | TAKES_CARRY}, \
    {name "c" part ".u64", "d=" wide "c", with_carry, operation | TAKES_CARRY}
// clang-format on

const sim_form FOR_ISA(sim_integer_forms)[] = {
    {"mov.{b32,u32,s32,f32,b16,u16,s16}", "w=w", move_32},
    {"mov.{b64,u64,s64,f64}", "d=d", move_64},
    {"mov.pred", "p=p", move_32},
    {"mov.b32", "w=WW", pack_16},
    {"mov.b64", "d=WW", pack_32},
    {"mov.b32", "WW=w", unpack_16},
    {"mov.b64", "WW=d", unpack_32},
    {"selp.{b32,u32,s32,f32,b16,u16,s16}", "w=wwp", select_32},
    {"selp.{b64,u64,s64,f64}", "d=ddp", select_64},
    {"setp." ORDER ".s32", "p=ww", compare_s32},
    {"setp." ORDER ".{u32,b32}", "p=ww", compare_u32},
    {"setp." ORDER ".s64", "p=dd", compare_s64},
    {"setp." ORDER ".{u64,b64}", "p=dd", compare_u64},
    {"setp." ORDER ".s16", "p=ww", compare_s16},
    {"setp." ORDER ".{u16,b16}", "p=ww", compare_u16},

    {"add." NARROW, "w=ww", add_32},
    {"add." WIDE, "d=dd", add_64},
    {"sub." NARROW, "w=ww", subtract_32},
    {"sub." WIDE, "d=dd", subtract_64},
    {"neg.{s32,s16}", "w=w", negate_32},
    {"neg.s64", "d=d", negate_64},
    {"abs.s16", "w=w", absolute_16},
    {"abs.s32", "w=w", absolute_32},
    {"abs.s64", "d=d", absolute_64},
    {"mul.lo." NARROW, "w=ww", multiply_32},
    {"mul.lo." WIDE, "d=dd", multiply_64},
    {"mul.wide.s32", "d=ww", multiply_wide_s32},
    {"mul.wide.u32", "d=ww", multiply_wide_u32},
    {"mul.wide.s16", "w=ww", multiply_wide_s16},
    {"mul.wide.u16", "w=ww", multiply_wide_u16},
    {"mad.lo." NARROW, "w=www", multiply_add_32},
    {"mad.lo." WIDE, "d=ddd", multiply_add_64},
    {"mad.hi.s32", "w=www", multiply_add_high_s32},
    {"mad.hi.u32", "w=www", multiply_add_high_u32},
    {"mad.wide.s32", "d=wwd", multiply_add_wide_s32},
    {"mad.wide.u32", "d=wwd", multiply_add_wide_u32},
    {"mad.wide.s16", "w=www", multiply_add_wide_s16},
    {"mad.wide.u16", "w=www", multiply_add_wide_u16},
    EACH_TYPE("mul.hi", multiply_high),
    EACH_TYPE("div", divide),
    EACH_TYPE("rem", remainder),
    EACH_TYPE("min", minimum),
    EACH_TYPE("max", maximum),
    CARRYING("add", "", "ww", "dd", SUM),
    CARRYING("sub", "", "ww", "dd", DIFFERENCE),
    CARRYING("mad", ".lo", "www", "ddd", LOW_PRODUCT),
    CARRYING("mad", ".hi", "www", "ddd", HIGH_PRODUCT),
    {"add.cc.s64", "dc=dd", with_carry, SUM},
    {"addc.cc.s64", "dc=ddc", with_carry, SUM | TAKES_CARRY},
    {"sub.cc.s64", "dc=dd", with_carry, DIFFERENCE},
    {"subc.cc.s64", "dc=ddc", with_carry, DIFFERENCE | TAKES_CARRY},

    LOGIC("and", bit_and),
    LOGIC("or", bit_or),
    LOGIC("xor", bit_xor),
    {"not.{b32,b16}", "w=w", bit_not_32},
    {"not.b64", "d=d", bit_not_64},
    {"not.pred", "p=p", bit_not_32},
    {"shl.{b32,b16}", "w=ww", shift_left_32},
    {"shl.b64", "d=dw", shift_left_64},
    {"shr.{u32,b32}", "w=ww", shift_right_u32},
    {"shr.s32", "w=ww", shift_right_s32},
    {"shr.{u64,b64}", "d=dw", shift_right_u64},
    {"shr.s64", "d=dw", shift_right_s64},
    {"shr.{u16,b16}", "w=ww", shift_right_u16},
    {"shr.s16", "w=ww", shift_right_s16},
    {"shf.l.wrap.b32", "w=www", funnel_left_wrap},
    {"shf.r.wrap.b32", "w=www", funnel_right_wrap},
    {"shf.l.clamp.b32", "w=www", funnel_left_clamp},
    {"shf.r.clamp.b32", "w=www", funnel_right_clamp},
    {"popc.b32", "w=w", count_ones_32},
    {"popc.b64", "w=d", count_ones_64},
    {"clz.b32", "w=w", count_zeros_32},
    {"clz.b64", "w=d", count_zeros_64},
    {"bfind.u32", "w=w", find_bit_32},
    {"bfind.u64", "w=d", find_bit_64},
    {"bfind.shiftamt.u32", "w=w", find_shift_32},
    {"bfind.shiftamt.u64", "w=d", find_shift_64},
    {"brev.b32", "w=w", reverse_32},
    {"brev.b64", "d=d", reverse_64},
    {"bfe.u32", "w=www", extract_u32},
    {"bfe.s32", "w=www", extract_s32},
    {"bfe.u64", "d=dww", extract_u64},
    {"bfe.s64", "d=dww", extract_s64},
    {"bfi.b32", "w=wwww", insert_field},
    {"bfi.b64", "d=ddww", insert_field},
    {"prmt.b32", "w=www", permute},
    {"dp4a.u32.u32", "w=www", dot_4_uu},
    {"dp4a.u32.s32", "w=www", dot_4_us},
    {"dp4a.s32.u32", "w=www", dot_4_su},
    {"dp4a.s32.s32", "w=www", dot_4_ss},
    {"dp2a.lo.u32.u32", "w=www", dot_low_uu},
    {"dp2a.lo.u32.s32", "w=www", dot_low_us},
    {"dp2a.lo.s32.u32", "w=www", dot_low_su},
    {"dp2a.lo.s32.s32", "w=www", dot_low_ss},
    {"dp2a.hi.u32.u32", "w=www", dot_high_uu},
    {"dp2a.hi.u32.s32", "w=www", dot_high_us},
    {"dp2a.hi.s32.u32", "w=www", dot_high_su},
    {"dp2a.hi.s32.s32", "w=www", dot_high_ss},
    {NULL},
};
