/* ld, st and cp.async: between registers and the spaces of memory. */
#include "execute/access.h"
#include "machine/memory.h"

static void check_private(sim_warp *w, const sim_instruction *in, const sim_access *access, u32 size,
                          const char *what) {
    SIM_EACH_BIT(l, access->lanes) {
        const u64 address = access->address[l];
        if (address % access->size)
            sim_fault(w, in, l, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access, at offset %lld of the %s",
                      (long long)address, what);
        if (address >= size || address + access->size > size)
            sim_fault(w, in, l, CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds, at offset %lld of the %u bytes of %s",
                      (long long)address, size, what);
    }
}

INLINE void transfer_local(sim_warp *w, const sim_access *access, u8 *values, bool is_store, size_t size) {
    const size_t frame = w->block->launch->kernel->local_bytes;
    SIM_EACH_BIT(l, access->lanes) {
        u8 *place = w->local + l * frame + access->address[l];
        memcpy(is_store ? place : values + l * size, is_store ? values + l * size : place, size);
    }
}

INLINE void read_parameters(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values, size_t size) {
    const sim_launch *launch = w->block->launch;
    const u64 first = access->address[0];
    u64 differences = 0;
    for (int l = 0; l < SIM_LANES; l++)
        differences |= access->address[l] ^ first;
    if (differences || first % size || first >= UINT32_MAX || first + size > launch->kernel->parameter_bytes) {
        check_private(w, in, access, launch->kernel->parameter_bytes, "parameters");
        for (int l = 0; l < SIM_LANES; l++)
            memcpy(values + l * size, launch->parameters + access->address[l], size);
        return;
    }
    u8 value[16];
    memcpy(value, launch->parameters + first, size);
    for (int l = 0; l < SIM_LANES; l++)
        memcpy(values + l * size, value, size);
}

static void transfer_generic(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values,
                             bool is_store);

INLINE void transfer(sim_warp *w, const sim_instruction *in, sim_space space, const sim_access *access, u8 *values,
                     bool is_store) {
    switch (space) {
    case SIM_GENERIC:
        transfer_generic(w, in, access, values, is_store);
        break;
    case SIM_GLOBAL:
        is_store ? sim_write_global(w, in, access, values) : sim_read_global(w, in, access, values);
        break;
    case SIM_SHARED:
        is_store ? sim_write_shared(w, in, access, values, false) : sim_read_shared(w, in, access, values);
        break;
    case SIM_LOCAL:
        check_private(w, in, access, w->block->launch->kernel->local_bytes, "local memory");
        WITH_CONSTANT(size, access->size, transfer_local(w, access, values, is_store, size))
        break;
    case SIM_PARAMETER:
        if (is_store)
            sim_fault(w, in, __builtin_ctz(access->lanes), CUDA_ERROR_ILLEGAL_ADDRESS, "write to a parameter");
        WITH_CONSTANT(size, access->size, read_parameters(w, in, access, values, size))
        break;
    }
}

/* Each lane's address may lie in another space. */
static void transfer_generic(sim_warp *w, const sim_instruction *in, const sim_access *access, u8 *values,
                             bool is_store) {
    for (u32 left = access->lanes; left;) {
        const u64 window = access->address[__builtin_ctz(left)] >> 56;
        const sim_space space = window >= SIM_SHARED && window <= SIM_PARAMETER ? (sim_space)window : SIM_GLOBAL;
        sim_access part = {.size = access->size};
        u32 inside[SIM_LANES];
        EACH_LANE(l) {
            inside[l] = predicate(access->address[l] >> 56 == window);
            part.address[l] = access->address[l] - SIM_WINDOW(space);
        }
        limit_to_lanes(&part, lanes_where(inside) & left);
        left &= ~part.lanes;
        _Alignas(64) u8 loaded[SIM_ACCESS_BYTES];
        const bool is_direct = is_store || part.lanes == access->lanes;
        transfer(w, in, space, &part, is_direct ? values : loaded, is_store);
        SIM_EACH_BIT(l, is_direct ? 0 : part.lanes) {
            memcpy(values + (size_t)l * part.size, loaded + (size_t)l * part.size, part.size);
        }
    }
}

static void load_values(sim_warp *w, const sim_instruction *in, u8 *values) {
    sim_access access;
    access.size = in->is.type.bytes * in->is.vector;
    find_addresses(w, in, in->result_count, 0, &access);
    transfer(w, in, in->is.space, &access, values, false);
}

static void store_values(sim_warp *w, const sim_instruction *in, u8 *values) {
    sim_access access;
    access.size = in->is.type.bytes * in->is.vector;
    find_addresses(w, in, 0, 0, &access);
    transfer(w, in, in->is.space, &access, values, true);
}

/* A scalar that fills its register lies there just as an access wants it. */
HANDLER(load_scalar) { load_values(w, in, OPERAND(u8, 0)); }
HANDLER(store_scalar) { store_values(w, in, OPERAND(u8, 1)); }

HANDLER(load_four_words) {
    _Alignas(64) u32 values[SIM_LANES][4];
    u32 *x = OPERAND(u32, 0), *y = OPERAND(u32, 1), *z = OPERAND(u32, 2), *t = OPERAND(u32, 3);
    load_values(w, in, (u8 *)values);
    EACH_LANE(l) { x[l] = values[l][0], y[l] = values[l][1], z[l] = values[l][2], t[l] = values[l][3]; }
}

HANDLER(store_four_words) {
    _Alignas(64) u32 values[SIM_LANES][4];
    const u32 *x = OPERAND(u32, 1), *y = OPERAND(u32, 2), *z = OPERAND(u32, 3), *t = OPERAND(u32, 4);
    EACH_LANE(l) { values[l][0] = x[l], values[l][1] = y[l], values[l][2] = z[l], values[l][3] = t[l]; }
    store_values(w, in, (u8 *)values);
}

HANDLER(load_two_words) {
    _Alignas(64) u32 values[SIM_LANES][2];
    u32 *x = OPERAND(u32, 0), *y = OPERAND(u32, 1);
    load_values(w, in, (u8 *)values);
    EACH_LANE(l) { x[l] = values[l][0], y[l] = values[l][1]; }
}

HANDLER(store_two_words) {
    _Alignas(64) u32 values[SIM_LANES][2];
    const u32 *x = OPERAND(u32, 1), *y = OPERAND(u32, 2);
    EACH_LANE(l) { values[l][0] = x[l], values[l][1] = y[l]; }
    store_values(w, in, (u8 *)values);
}

HANDLER(load_any) {
    _Alignas(64) u8 values[SIM_ACCESS_BYTES + 8];
    const size_t bytes = in->is.type.bytes, count = in->is.vector;
    load_values(w, in, values);
    for (size_t i = 0; i < count; i++) {
        u64 elements[SIM_LANES];
        for (size_t l = 0; l < SIM_LANES; l++)
            memcpy(&elements[l], values + (l * count + i) * bytes, 8);
        extend(elements, in->is.type);
        set_result(w, in, i, elements);
    }
}

HANDLER(store_any) {
    _Alignas(64) u8 values[SIM_ACCESS_BYTES];
    const size_t count = in->is.vector;
    for (size_t i = 0; i < count; i++) {
        u64 elements[SIM_LANES];
        widen(w, in, 1 + i, elements);
        WITH_CONSTANT(
            bytes, in->is.type.bytes,
            EACH_LANE(l) { memcpy(values + (l * count + i) * bytes, &elements[l], SIM_MIN(bytes, 8)); })
    }
    store_values(w, in, values);
}

enum { WHOLE_SOURCE, SOURCE_SIZE, IGNORES_SOURCE };

/* Reads as many bytes of each lane's source as the fourth operand allows. The rest are zeros. */
static void read_source(sim_warp *w, const sim_instruction *in, u32 size, u8 *values) {
    const u32 *limit = OPERAND(u32, 3);
    u32 bytes[SIM_LANES], is_whole[SIM_LANES];
    EACH_LANE(l) {
        bytes[l] = in->variant == SOURCE_SIZE ? limit[l] : in->variant == IGNORES_SOURCE && limit[l] ? 0 : size;
        is_whole[l] = predicate(bytes[l] == size);
    }
    sim_access source;
    source.size = size;
    find_addresses(w, in, 1, 1, &source);
    const u32 whole = lanes_where(is_whole) & w->active;
    sim_access part = source;
    if (whole) {
        limit_to_lanes(&part, whole);
        sim_read_global(w, in, &part, values);
    }
    SIM_EACH_BIT(l, w->active & ~whole) {
        WITH_CONSTANT(constant_size, size, memset(values + l * constant_size, 0, constant_size))
        if (bytes[l] > size)
            sim_fault(w, in, l, CUDA_ERROR_ILLEGAL_INSTRUCTION, "it reads %u bytes for a copy of %u", bytes[l], size);
        if (bytes[l]) {
            sim_check_global(w, in, l, source.address[l], bytes[l], size, SIM_READS);
            memcpy(values + (size_t)l * size, sim_data_at(source.address[l]), bytes[l]);
        }
    }
}

/* The bytes move at once, but count as in flight until they are waited for. Touching them before that is a fault. */
HANDLER(copy_async) {
    _Alignas(64) u8 values[SIM_ACCESS_BYTES];
    sim_access target;
    target.size = OPERAND(u32, 2)[0];
    if (target.size != 4 && target.size != 8 && target.size != 16)
        sim_fault(w, in, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "it copies %u bytes, not 4, 8 or 16", target.size);
    read_source(w, in, target.size, values);
    find_addresses(w, in, 0, 0, &target);
    sim_write_shared(w, in, &target, values, true);
    sim_async_copy *copy = &SIM_APPEND(w->copies);
    copy->lanes = target.lanes;
    copy->size = target.size;
    EACH_LANE(l) { copy->address[l] = (u32)target.address[l]; }
    memcpy(copy->group, w->committed_groups, sizeof copy->group);
}

HANDLER(commit_group) {
    const u32 active = w->active;
    (void)in;
    EACH_LANE(l) { w->committed_groups[l] += (active & lane_bits[l]) != 0; }
}

INLINE void land(sim_warp *w, const sim_async_copy *copy, u32 lanes, size_t cells) {
    const sim_shared shared = w->block->shared;
    const u32 stamp = w->clock.now | w->first_thread;
    SIM_EACH_BIT(l, lanes) {
        u32 *written = shared.written + (copy->address[l] >> shared.cell_shift);
        for (size_t i = 0; i < cells; i++)
            written[i] = stamp + l;
    }
}

static void wait_for_groups(sim_warp *w, u32 may_be_pending) {
    size_t kept = 0;
    for (size_t i = 0; i < w->copies.count; i++) {
        sim_async_copy *copy = &w->copies.items[i];
        u32 is_due[SIM_LANES];
        EACH_LANE(l) { is_due[l] = predicate(w->committed_groups[l] - copy->group[l] > may_be_pending); }
        const u32 due = lanes_where(is_due) & copy->lanes & w->active;
        WITH_CONSTANT(cells, copy->size >> w->block->shared.cell_shift, land(w, copy, due, cells))
        copy->lanes &= ~due;
        if (copy->lanes)
            w->copies.items[kept++] = *copy;
    }
    w->copies.count = kept;
    w->clock.has_accessed = true;
}

HANDLER(wait_group) { wait_for_groups(w, OPERAND(u32, 0)[0]); }

HANDLER(wait_all) {
    commit_group(w, in);
    wait_for_groups(w, 0);
}

#define SPACE "{.volatile,}{.global,.shared,.shared::cta,.param,.local,.const,}"
#define HINTS "{.L1::evict_first,.L1::evict_last,.L1::no_allocate,}{.L2::64B,.L2::128B,.L2::256B,}"
#define LOAD "ld" SPACE "{.ca,.cg,.cs,.lu,.cv,}{.nc,}" HINTS
#define STORE "st" SPACE "{.wb,.cg,.cs,.wt,}" HINTS
#define WORD ".{f32,u32,b32,s32}"
#define LONG ".{u64,b64,s64,f64}"
#define SMALL ".{f32,u32,b32,s32,u16,b16,s16,u8,b8,s8}"
#define COPY "cp.async.{ca,cg}.{shared,shared::cta}.global" HINTS

const sim_form FOR_ISA(sim_memory_forms)[] = {
    {LOAD WORD, "w=a", load_scalar},
    {LOAD LONG, "d=a", load_scalar},
    {LOAD ".v2" WORD, "WW=a", load_two_words},
    {LOAD ".v4" WORD, "WWWW=a", load_four_words},
    {LOAD ".v2" LONG, "DD=a", load_any},
    {LOAD "{.v2,.v4,}" SMALL, "v=a", load_any},
    {STORE WORD, "aw", store_scalar},
    {STORE LONG, "ad", store_scalar},
    {STORE ".v2" WORD, "aWW", store_two_words},
    {STORE ".v4" WORD, "aWWWW", store_four_words},
    {STORE ".v2" LONG, "aDD", store_any},
    {STORE "{.v2,.v4,}" SMALL, "av", store_any},
    {COPY, "aaw", copy_async, WHOLE_SOURCE},
    {COPY, "aaww", copy_async, SOURCE_SIZE},
    {COPY, "aawp", copy_async, IGNORES_SOURCE},
    {"cp.async.commit_group", "", commit_group},
    {"cp.async.wait_group", "w", wait_group},
    {"cp.async.wait_all", "", wait_all},
    {NULL},
};
