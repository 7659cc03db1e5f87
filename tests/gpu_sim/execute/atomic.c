/* Atomics on integers. Those on floats are a fault, since their sums depend on the order in which threads come. */
#include "execute/access.h"
#include "machine/memory.h"

typedef enum { ADD, MINIMUM, MAXIMUM, AND, OR, XOR, EXCHANGE, COMPARE_AND_SWAP, INCREMENT } operation;

static u64 updated(operation what, bool is_signed, u64 old, u64 b, u64 c) {
    const bool is_less = is_signed ? (s64)old < (s64)b : old < b;
    switch (what) {
    case ADD:
        return old + b;
    case MINIMUM:
        return is_less ? old : b;
    case MAXIMUM:
        return is_less ? b : old;
    case AND:
        return old & b;
    case OR:
        return old | b;
    case XOR:
        return old ^ b;
    case EXCHANGE:
        return b;
    case COMPARE_AND_SWAP:
        return old == b ? c : old;
    case INCREMENT:
        return is_less ? old + 1 : 0;
    }
    return old;
}

static u8 *checked_place(sim_warp *w, const sim_instruction *in, int lane, u64 address) {
    const u32 size = in->is.type.bytes;
    const bool is_in_window = in->is.space == SIM_GENERIC && address >> 56 == SIM_SHARED;
    if (in->is.space != SIM_SHARED && !is_in_window) {
        sim_check_global(w, in, lane, address, size, size, SIM_READS | SIM_WRITES);
        return sim_data_at(address);
    }
    address -= is_in_window ? SIM_WINDOW(SIM_SHARED) : 0;
    sim_check_shared_bounds(w, in, lane, address, size);
    sim_note_shared_atomic(w, in, lane, address, size);
    return w->block->shared.data + address;
}

HANDLER(atomic) {
    const sim_type type = in->is.type;
    sim_access access;
    u64 old[SIM_LANES] = {0}, b[SIM_LANES], c[SIM_LANES];
    find_addresses(w, in, in->result_count, 0, &access);
    widen(w, in, in->result_count + 1, b);
    widen(w, in, in->result_count + 2, c);
    extend(b, type);
    SIM_EACH_BIT(l, w->active) {
        u8 *place = checked_place(w, in, l, access.address[l]);
        old[l] = type.bytes == 8 ? *(u64 *)place : type.is_signed ? (u64) * (s32 *)place : *(u32 *)place;
        const u64 value = updated(in->variant, type.is_signed, old[l], b[l], c[l]);
        memcpy(place, &value, type.bytes);
    }
    if (in->result_count)
        set_result(w, in, 0, old);
}

HANDLER(float_atomic) {
    sim_fault(w, in, __builtin_ctz(w->active), CUDA_ERROR_ILLEGAL_INSTRUCTION,
              "a floating-point atomic, whose sum would change from run to run");
}

#define WHERE "{.global,.shared,}{.relaxed,.acquire,.release,.acq_rel,}{.cta,.gpu,.sys,}{.global,.shared,}"
#define INTEGER ".{b32,u32,s32,b64,u64,s64}"
// clang-format off
#define ATOMIC(name, what) {"atom" WHERE name INTEGER, "x=ax", atomic, what}, {"red" WHERE name INTEGER, "ax", atomic, what}
// clang-format on

const sim_form FOR_ISA(sim_atomic_forms)[] = {
    ATOMIC(".add", ADD),
    ATOMIC(".min", MINIMUM),
    ATOMIC(".max", MAXIMUM),
    ATOMIC(".and", AND),
    ATOMIC(".or", OR),
    ATOMIC(".xor", XOR),
    ATOMIC(".exch", EXCHANGE),
    ATOMIC(".inc", INCREMENT),
    {"atom" WHERE ".cas" INTEGER, "x=axx", atomic, COMPARE_AND_SWAP},
    {"atom" WHERE ".add.{f32,f64}", "x=ax", float_atomic},
    {"red" WHERE ".add.{f32,f64}", "ax", float_atomic},
    {NULL},
};
