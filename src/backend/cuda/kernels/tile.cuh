/* What contractions and attention share: tiles in shared memory, and a warp's product of two of them. */
#pragma once

#include "prelude.cuh"

constexpr int TILE_WARPS = 4, TILE_THREADS = TILE_WARPS * WARP;

/* The block's dynamic shared memory. */
INLINE float *shared_floats() {
    extern __shared__ float4 shared_memory[];
    return (float *)shared_memory;
}

/* Copies that pass no register. A thread's copies form groups, which land in order. */

/* Of 1 or 4 floats, which are zeros unless `exists`. Even then, `from` must be an address that could be read. */
template <int FLOATS> INLINE void start_copy(float *to, const float *from, bool exists) {
    const unsigned address = __cvta_generic_to_shared(to);
    const size_t source = __cvta_generic_to_global(from);
    if constexpr (FLOATS == 4)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(exists ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(source), "r"(exists ? 4 : 0)
                     : "memory");
}

INLINE void close_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits until all but the latest PENDING groups have landed, for every thread of the block. */
template <int PENDING> INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
    __syncthreads();
}

/* An operand of a product, in shared memory. A line is a row of A or a column of B, and its terms are summed over.
 * Lanes meet no bank conflict if terms are adjacent and STRIDE is 4 times an odd number, or else if it is 8 times one.
 */
template <bool TERMS_ARE_ADJACENT, int STRIDE> struct tile {
    float *start;

    INLINE float *at(int line, int term) const {
        return start + (TERMS_ARE_ADJACENT ? line * STRIDE + term : term * STRIDE + line);
    }
    INLINE tile from_line(int line) const { return {at(line, 0)}; }
    INLINE tile<!TERMS_ARE_ADJACENT, STRIDE> transposed() const { return {start}; }

    /* This lane's part of 16 lines of 8 terms, rounded to TF32: for g = lane / 4 and t = lane % 4, it is
     * (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4). */
    INLINE void load_fragment(unsigned (&part)[4], int line, int term) const {
        const int lane = threadIdx.x % WARP;
        if constexpr (TERMS_ARE_ADJACENT) {
            const unsigned address = __cvta_generic_to_shared(at(line + lane % 16, term + lane / 16 * 4));
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(part[0]), "=r"(part[1]), "=r"(part[2]), "=r"(part[3])
                         : "r"(address)
                         : "memory");
        } else {
            UNROLLED
            for (int i = 0; i < 4; i++)
                part[i] = __float_as_uint(*at(line + lane / 4 + i % 2 * 8, term + lane % 4 + i / 2 * 4));
        }
        UNROLLED
        for (int i = 0; i < 4; i++)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(part[i]) : "f"(__uint_as_float(part[i])));
    }

    /* Two adjacent terms of one line. */
    INLINE float2 pair_at(int line, int term) const {
        return TERMS_ARE_ADJACENT ? *(const float2 *)at(line, term) : make_float2(*at(line, term), *at(line, term + 1));
    }

    /* The same for two adjacent lines, of which the first is even. */
    INLINE void load_square(float2 (&of_line)[2], int line, int term) const {
        if constexpr (TERMS_ARE_ADJACENT) {
            of_line[0] = pair_at(line, term);
            of_line[1] = pair_at(line + 1, term);
        } else {
            const float2 first = *(const float2 *)at(line, term), second = *(const float2 *)at(line, term + 1);
            of_line[0] = make_float2(first.x, second.x);
            of_line[1] = make_float2(first.y, second.y);
        }
    }
};

/* A warp's ROWS x COLUMNS block of a product, in registers as the tensor cores hold it. Both are multiples of 16. */
template <int ROWS, int COLUMNS> struct warp_block {
    static constexpr int LANE_ROWS = ROWS / 8, LANE_COLUMNS = COLUMNS / 4;

    /* sum[i][j] is the element at (row(i), column(j)). So four neighbouring lanes hold all of a row. */
    float sum[LANE_ROWS][LANE_COLUMNS] = {};

    static INLINE int row(int i) { return i * 8 + threadIdx.x % WARP / 4; }
    static INLINE int column(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

    /* Adds the products of TERMS terms. All lanes of the warp must call it. */
    template <bool TF32, int TERMS, class A, class B> INLINE void add_product(A a, B b) {
        if constexpr (TF32) {
            UNROLLED
            for (int term = 0; term < TERMS; term += 8)
                add_on_tensor_cores(a, b, term);
        } else {
            ROLLED
            for (int term = 0; term < TERMS; term += 2)
                add_in_f32(a, b, term);
        }
    }

    template <int STRIDE> INLINE void store(tile<true, STRIDE> to) const {
        UNROLLED
        for (int i = 0; i < LANE_ROWS; i++)
            UNROLLED
        for (int j = 0; j < LANE_COLUMNS; j += 2)
            *(float2 *)to.at(row(i), column(j)) = make_float2(sum[i][j], sum[i][j + 1]);
    }

  private:
    /* A 16 x 8 part of the block, from sum[i][j] on. */
    INLINE void mma(int i, int j, const unsigned (&a)[4], unsigned b_low, unsigned b_high) {
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sum[i][j]), "+f"(sum[i][j + 1]), "+f"(sum[i + 1][j]), "+f"(sum[i + 1][j + 1])
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
    }

    template <class A, class B> INLINE void add_on_tensor_cores(A a, B b, int term) {
        unsigned of_a[ROWS / 16][4], of_b[4];
        UNROLLED
        for (int i = 0; i < ROWS / 16; i++)
            a.load_fragment(of_a[i], i * 16, term);
        UNROLLED
        for (int j = 0; j < COLUMNS / 16; j++) {
            b.load_fragment(of_b, j * 16, term);
            UNROLLED
            for (int i = 0; i < ROWS / 16; i++) {
                mma(2 * i, 4 * j, of_a[i], of_b[0], of_b[2]);
                mma(2 * i, 4 * j + 2, of_a[i], of_b[1], of_b[3]);
            }
        }
    }

    template <class A, class B> INLINE void add_in_f32(A a, B b, int term) {
        float2 of_a[LANE_ROWS], of_b[2];
        UNROLLED
        for (int i = 0; i < LANE_ROWS; i++)
            of_a[i] = a.pair_at(row(i), term);
        UNROLLED
        for (int j = 0; j < LANE_COLUMNS; j++) {
            if (j % 2 == 0)
                b.load_square(of_b, column(j), term);
            UNROLLED
            for (int i = 0; i < LANE_ROWS; i++)
                sum[i][j] = fmaf(of_a[i].y, of_b[j % 2].y, fmaf(of_a[i].x, of_b[j % 2].x, sum[i][j]));
        }
    }
};
