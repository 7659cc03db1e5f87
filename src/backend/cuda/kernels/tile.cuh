/* What contractions and attention share: tiles in shared memory, and a warp's product of two of them. */
#pragma once

#include "prelude.cuh"

constexpr int TILE_WARPS = 4, TILE_THREADS = TILE_WARPS * WARP;

/* The block's dynamic shared memory. */
template <class T> INLINE T *shared_memory_as() {
    extern __shared__ float4 shared_memory[];
    return (T *)shared_memory;
}

/* Copies from global to shared memory. A thread's copies form groups, which land in order. */

/* Of COUNT elements, which are zeros unless `exists`. Even then, `from` must be an address that could be read. cp.async
 * takes 4, 8 or 16 bytes, so a single 16-bit element goes through a register. */
template <int COUNT, class T> INLINE void start_copy(T *to, const T *from, bool exists) {
    constexpr int BYTES = COUNT * sizeof(T);
    const unsigned address = __cvta_generic_to_shared(to), read = exists ? BYTES : 0;
    const size_t source = __cvta_generic_to_global(from);
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(read) : "memory");
    else if constexpr (BYTES >= 4)
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source), "n"(BYTES), "r"(read)
                     : "memory");
    else
        *to = exists ? *from : T{};
}

INLINE void close_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/* Waits until all but the latest PENDING groups have landed, for every thread of the block. */
template <int PENDING> INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
    __syncthreads();
}

/* An operand of a product, in shared memory. A line is a row of A or a column of B, and its terms are summed over.
 * Reading it meets no bank conflict if STRIDE is an odd multiple of 16 bytes; or of 32, for floats whose lines are
 * adjacent. */
template <class T, bool TERMS_ARE_ADJACENT, int STRIDE> struct tile {
    using type = T;
    static constexpr int FRAGMENT_TERMS = 32 / sizeof(T);

    T *start;

    INLINE T *at(int line, int term) const {
        return start + (TERMS_ARE_ADJACENT ? line * STRIDE + term : term * STRIDE + line);
    }
    INLINE tile from_line(int line) const { return {at(line, 0)}; }
    INLINE tile<T, !TERMS_ARE_ADJACENT, STRIDE> transposed() const { return {start}; }

    /* The banks take 128 bytes at a time, and so several short runs of RUN elements. This reorders each eight runs so
     * that those which are written together fall into different banks. */
    template <int RUN> static INLINE int spread(int run) {
        constexpr int BYTES = RUN * sizeof(T), STRIDE_BYTES = STRIDE * sizeof(T);
        if constexpr (BYTES == 32 || BYTES == 64) {
            constexpr int TOGETHER = 128 / BYTES, SPACING = BYTES / (STRIDE_BYTES & -STRIDE_BYTES);
            const int within = modulo(run, TOGETHER * SPACING);
            return run - within + modulo(within, TOGETHER) * SPACING + divide(within, TOGETHER);
        }
        return run;
    }

    /* This lane's part of 16 lines of FRAGMENT_TERMS terms. With g = lane / 4 and t = lane % 4, it is the 32-bit words
     * t and t + 4 of the lines g and g + 8, in the order (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4). With IN_PAIRS,
     * floats 2t and 2t + 1 take the place of those words. Floats are rounded to TF32. */
    template <bool IN_PAIRS = false> INLINE void load_fragment(unsigned (&part)[4], int line, int term) const {
        const int lane = threadIdx.x % WARP;
        if constexpr (TERMS_ARE_ADJACENT) {
            static_assert(!IN_PAIRS);
            const unsigned address =
                __cvta_generic_to_shared(at(line + lane % 16, term + lane / 16 * FRAGMENT_TERMS / 2));
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(part[0]), "=r"(part[1]), "=r"(part[2]), "=r"(part[3])
                         : "r"(address)
                         : "memory");
        } else if constexpr (sizeof(T) == 2) {
            const unsigned address = __cvta_generic_to_shared(at(line + (lane & 8), term + lane / 16 * 8 + lane % 8));
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(part[0]), "=r"(part[1]), "=r"(part[2]), "=r"(part[3])
                         : "r"(address)
                         : "memory");
        } else {
            UNROLLED
            for (int i = 0; i < 4; i++) {
                const int own_term = IN_PAIRS ? lane % 4 * 2 + i / 2 : lane % 4 + i / 2 * 4;
                part[i] = __float_as_uint(*at(line + lane / 4 + i % 2 * 8, term + own_term));
            }
        }
        if constexpr (sizeof(T) == 4) {
            UNROLLED
            for (int i = 0; i < 4; i++)
                part[i] = to_tf32(__uint_as_float(part[i]));
        }
    }

    /* Two adjacent terms of one line of floats. */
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

/* A warp's ROWS x COLUMNS block of a product, in registers as the tensor cores hold it. Both are multiples of 16. All
 * lanes of the warp must call its functions. */
template <int ROWS, int COLUMNS> struct warp_block {
    static constexpr int LANE_ROWS = ROWS / 8, LANE_COLUMNS = COLUMNS / 4;

    /* sum[i][j] is the element at (row(i), column(j)). So four neighbouring lanes hold all of a row. */
    float sum[LANE_ROWS][LANE_COLUMNS] = {};

    static INLINE int row(int i) { return i * 8 + threadIdx.x % WARP / 4; }
    static INLINE int column(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

    /* Adds the products of TERMS terms. Only floats can do without the tensor cores. */
    template <bool ON_TENSOR_CORES, int TERMS, class A, class B> INLINE void add_product(A a, B b) {
        if constexpr (ON_TENSOR_CORES) {
            UNROLLED
            for (int term = 0; term < TERMS; term += A::FRAGMENT_TERMS) {
                unsigned of_a[ROWS / 16][4];
                UNROLLED
                for (int i = 0; i < ROWS / 16; i++)
                    a.load_fragment(of_a[i], i * 16, term);
                add_fragments<false>(of_a, b, term);
            }
        } else {
            ROLLED
            for (int term = 0; term < TERMS; term += 2)
                add_in_f32(a, b, term);
        }
    }

    /* The same on tensor cores, with another block as A. A lane's pairs of columns are just the terms that it must give
     * in 16 bits. In TF32 they are not, so B's terms are read in their order. */
    template <int TERMS, class B> INLINE void add_product_of_block(const warp_block<16, TERMS> &a, B b) {
        using T = typename B::type;
        UNROLLED
        for (int term = 0; term < TERMS; term += B::FRAGMENT_TERMS) {
            unsigned of_a[1][4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                const float *own = a.sum[i % 2] + term / 4;
                if constexpr (sizeof(T) == 2)
                    of_a[0][i] = T::pair_of(own[i / 2 * 2], own[i / 2 * 2 + 1]);
                else
                    of_a[0][i] = to_tf32(own[i / 2]);
            }
            add_fragments<sizeof(T) == 4>(of_a, b, term);
        }
    }

    template <int STRIDE> INLINE void store(tile<float, true, STRIDE> to) const {
        UNROLLED
        for (int i = 0; i < LANE_ROWS; i++)
            UNROLLED
        for (int j = 0; j < LANE_COLUMNS; j += 2)
            *(float2 *)to.at(row(i), column(j)) = make_float2(sum[i][j], sum[i][j + 1]);
    }

  private:
#define MMA(T, shape, types)                                                                                           \
    INLINE void mma(T, int i, int j, const unsigned(&a)[4], unsigned b_low, unsigned b_high) {                         \
        asm volatile("mma.sync.aligned." shape ".row.col.f32." types ".f32 "                                           \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                 \
                     : "+f"(sum[i][j]), "+f"(sum[i][j + 1]), "+f"(sum[i + 1][j]), "+f"(sum[i + 1][j + 1])              \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));                           \
    }

    /* Each adds to the 16 x 8 part of the block from sum[i][j] on. */
    MMA(float, "m16n8k8", "tf32.tf32")
    MMA(bf16, "m16n8k16", "bf16.bf16")
    MMA(f16, "m16n8k16", "f16.f16")

    template <bool IN_PAIRS, class B> INLINE void add_fragments(const unsigned (&of_a)[ROWS / 16][4], B b, int term) {
        UNROLLED
        for (int j = 0; j < COLUMNS / 16; j++) {
            unsigned of_b[4];
            b.template load_fragment<IN_PAIRS>(of_b, j * 16, term);
            UNROLLED
            for (int i = 0; i < ROWS / 16; i++) {
                mma(typename B::type{}, 2 * i, 4 * j, of_a[i], of_b[0], of_b[2]);
                mma(typename B::type{}, 2 * i, 4 * j + 2, of_a[i], of_b[1], of_b[3]);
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
