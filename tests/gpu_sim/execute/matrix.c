/* The tensor cores' instructions, with the layouts of the PTX ISA's sections on fragments.
 *
 * With g = lane / 4 and t = lane % 4, a lane holds:
 *            m16n8k8 of TF32           m16n8k16 of 16-bit pairs
 *   a0..a3   A[g + 8i][t + 4j]         A[g + 8i][2t + 8j], and the next column      in register i + 2j
 *   b0, b1   B[t + 4j][g]              B[2t + 8j][g], and the next row              in register j
 *   c0..c3   C[g + 8i][2t + j]         likewise                                     in register 2i + j */
#include "execute/access.h"

typedef f32 floats __attribute__((vector_size(4 * SIM_VECTOR_WORDS)));
typedef u32 words __attribute__((vector_size(4 * SIM_VECTOR_WORDS)));
enum { VECTORS = SIM_LANES / SIM_VECTOR_WORDS };

#define FOUR(x) x, x, x, x
#if SIM_VECTOR_WORDS == 16
#define REPEATED(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
#define IN_EACH_GROUP(t) FOUR(t), FOUR(4 + t), FOUR(8 + t), FOUR(12 + t)
#elif SIM_VECTOR_WORDS == 8
#define REPEATED(...) __VA_ARGS__, __VA_ARGS__
#define IN_EACH_GROUP(t) FOUR(t), FOUR(4 + t)
#else
#define REPEATED(...) __VA_ARGS__
#define IN_EACH_GROUP(t) FOUR(t)
#endif

typedef enum { TF32, BF16_LOW, BF16_HIGH, F16_LOW, F16_HIGH } element;

INLINE floats value_of(words bits, element kind) {
    if (kind == TF32)
        return (floats)(bits & ~0x1fffU);
    if (kind == BF16_LOW || kind == BF16_HIGH)
        return (floats)(kind == BF16_LOW ? bits << 16 : bits & 0xffff0000U);
    floats values;
    for (int i = 0; i < SIM_VECTOR_WORDS; i++)
        values[i] = from_f16(kind == F16_LOW ? bits[i] : bits[i] >> 16);
    return values;
}

/* Gives each lane what lane `t` of its group of four has. */
INLINE words from_lane(words x, int t) {
    return t == 0   ? __builtin_shufflevector(x, x, IN_EACH_GROUP(0))
           : t == 1 ? __builtin_shufflevector(x, x, IN_EACH_GROUP(1))
           : t == 2 ? __builtin_shufflevector(x, x, IN_EACH_GROUP(2))
                    : __builtin_shufflevector(x, x, IN_EACH_GROUP(3));
}

/* Gives each lane b[first + 8t], where t is its place in its group. GCC builds the widest vector badly from scalars. */
INLINE words every_eighth(const u32 *b, int first) {
#if SIM_VECTOR_WORDS == 16 && !defined(__clang__)
    return __builtin_shuffle(((const words *)b)[0], ((const words *)b)[1], (words){REPEATED(0, 8, 16, 24)} + first);
#else
    return (words){REPEATED(b[first], b[first + 8], b[first + 16], b[first + 24])};
#endif
}

/* Adds the terms that one register of B takes part in. Each product is exact in f32, so nothing need be fused. */
INLINE void add_terms(floats sum[4][VECTORS], const words *a[2], const u32 *b, element first, element last) {
#pragma GCC unroll 4
    for (int t = 0; t < 4; t++) {
        const words even = every_eighth(b, t), odd = every_eighth(b, 4 + t);
#pragma GCC unroll 2
        for (size_t i = 0; i < 2; i++) {
#pragma GCC unroll 8
            for (int v = 0; v < VECTORS; v++) {
                const words row = from_lane(a[i][v], t);
#pragma GCC unroll 2
                for (element kind = first; kind <= last; kind++) {
                    sum[2 * i][v] += value_of(row, kind) * value_of(even, kind);
                    sum[2 * i + 1][v] += value_of(row, kind) * value_of(odd, kind);
                }
            }
        }
    }
}

static void require_whole_warp(const sim_warp *w, const sim_instruction *in) {
    if (w->active != SIM_ALL_LANES)
        sim_fault(w, in, __builtin_ctz(w->active), CUDA_ERROR_LAUNCH_FAILED,
                  "thread %u never reaches this instruction of the warp: it has returned, or does not exist",
                  w->first_thread + __builtin_ctz(~w->active));
}

/* The operands are 4 of D, 2 * depth of A, depth of B, and 4 of C. */
INLINE void multiply(sim_warp *w, const sim_instruction *in, int depth, element first, element last) {
    floats sum[4][VECTORS];
    require_whole_warp(w, in);
    for (int i = 0; i < 4; i++)
        for (int v = 0; v < VECTORS; v++)
            sum[i][v] = OPERAND(floats, 4 + 3 * depth + i)[v];
#pragma GCC unroll 2
    for (int j = 0; j < depth; j++) {
        const words *a[2] = {OPERAND(words, 4 + 2 * j), OPERAND(words, 5 + 2 * j)};
        add_terms(sum, a, OPERAND(u32, 4 + 2 * depth + j), first, last);
    }
    for (int i = 0; i < 4; i++)
        for (int v = 0; v < VECTORS; v++)
            OPERAND(floats, i)[v] = sum[i][v];
}

HANDLER(multiply_tf32_k4) { multiply(w, in, 1, TF32, TF32); }
HANDLER(multiply_tf32_k8) { multiply(w, in, 2, TF32, TF32); }
HANDLER(multiply_bf16_k8) { multiply(w, in, 1, BF16_LOW, BF16_HIGH); }
HANDLER(multiply_bf16_k16) { multiply(w, in, 2, BF16_LOW, BF16_HIGH); }
HANDLER(multiply_f16_k16) { multiply(w, in, 2, F16_LOW, F16_HIGH); }

/* Lane 8i + r names row r of matrix i, of 8 x 8 halves. Each lane gets M[g][2t] and M[g][2t + 1] of each matrix. */
HANDLER(load_matrices) {
    _Alignas(64) u16 matrices[4][8][8];
    const int count = in->is.vector;
    sim_access rows;
    rows.size = 16;
    require_whole_warp(w, in);
    find_addresses(w, in, count, 0, &rows);
    limit_to_lanes(&rows, SIM_ALL_LANES >> (32 - 8 * count));
    if (in->is.space == SIM_GENERIC)
        EACH_LANE(l) { rows.address[l] -= SIM_WINDOW(SIM_SHARED); }
    sim_read_shared(w, in, &rows, (u8 *)matrices);
    for (int i = 0; i < count; i++) {
        u16(*result)[8] = (u16(*)[8])OPERAND(u16, i);
        if (!in->variant)
            memcpy(result, matrices[i], sizeof matrices[i]);
        else
            for (int row = 0; row < 8; row++)
                for (int column = 0; column < 8; column++)
                    result[column][row] = matrices[i][row][column];
    }
}

#define MMA "mma.sync.aligned.m16n8"
#define SHALLOW "WWWW=WWwWWWW"
#define DEEP "WWWW=WWWWWWWWWW"

const sim_form FOR_ISA(sim_matrix_forms)[] = {
    {MMA "k4.row.col.f32.tf32.tf32.f32", SHALLOW, multiply_tf32_k4, 0, SIM_WHOLE_WARP},
    {MMA "k8.row.col.f32.tf32.tf32.f32", DEEP, multiply_tf32_k8, 0, SIM_WHOLE_WARP},
    {MMA "k8.row.col.f32.bf16.bf16.f32", SHALLOW, multiply_bf16_k8, 0, SIM_WHOLE_WARP},
    {MMA "k16.row.col.f32.bf16.bf16.f32", DEEP, multiply_bf16_k16, 0, SIM_WHOLE_WARP},
    {MMA "k16.row.col.f32.f16.f16.f32", DEEP, multiply_f16_k16, 0, SIM_WHOLE_WARP},
    {"ldmatrix.sync.aligned{.m8n8,}.{x1,x2,x4}{.m8n8,}{.shared,.shared::cta,}.b16", "v=a", load_matrices, false,
     SIM_WHOLE_WARP},
    {"ldmatrix.sync.aligned{.m8n8,}.{x1,x2,x4}.trans{.m8n8,}{.shared,.shared::cta,}.b16", "v=a", load_matrices, true,
     SIM_WHOLE_WARP},
    {NULL},
};
