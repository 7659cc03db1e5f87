/* What a generated loop stands on. A block's threads are DEPTH teams of LANES each: thread (x, y) is lane x of team y.
 * Every reduction combines its terms in an order that follows from those two numbers alone. */
#pragma once

#include "prelude.cuh"

/* A block's part of a kernel's rows and columns. */
struct region {
    index row_begin, row_end, column_begin, column_end;
    index number; /* among the regions of these columns; it picks the slots of column reductions */
};

/* Blocks that follow one another go along the rows. */
INLINE region region_of_block(index number, index rows, index columns, index rows_per_block, index columns_per_block) {
    const index column = take_digit(number, greatest(pieces_of(columns, columns_per_block), 1)) * columns_per_block;
    const index row = number * rows_per_block;
    return {row, least(row + rows_per_block, rows), column, least(column + columns_per_block, columns), number};
}

/* A team that shares a row is a power of two of one warp's lanes, or else the whole block. */
template <int LANES> INLINE unsigned lanes_of_team() {
    return LANES >= WARP ? WHOLE_WARP : ((1U << LANES % WARP) - 1) << (threadIdx.x % WARP / LANES * LANES);
}

template <int LANES> INLINE void wait_for_team() {
    if (LANES > WARP)
        __syncthreads();
    else if (LANES > 1)
        __syncwarp(lanes_of_team<LANES>());
}

/* Combines one value from each lane of a team, and gives all of them the result. */
template <int LANES, class T, T (*COMBINE)(T, T)> INLINE T combine_across(T value) {
    constexpr int WIDTH = LANES < WARP ? LANES : WARP;
    const unsigned lanes = lanes_of_team<LANES>();
    UNROLLED
    for (int distance = WIDTH / 2; distance > 0; distance /= 2)
        value = COMBINE(value, (T)__shfl_down_sync(lanes, +value, distance, WIDTH));
    if constexpr (LANES > WARP) {
        __shared__ T of_warp[LANES / WARP];
        __syncthreads(); /* until all have read the previous reduction's */
        if (threadIdx.x % WARP == 0)
            of_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        value = of_warp[0];
        UNROLLED
        for (int warp = 1; warp < LANES / WARP; warp++)
            value = COMBINE(value, of_warp[warp]);
    } else if constexpr (LANES > 1) {
        value = (T)__shfl_sync(lanes, +value, 0, WIDTH);
    }
    return value;
}

/* Combines the values of each lane over all teams, and gives the result to team 0. The whole block must call it. */
template <int LANES, int DEPTH, class T, T (*COMBINE)(T, T)> INLINE T combine_down(T value) {
    if constexpr (DEPTH > 1) {
        __shared__ T of_thread[DEPTH * LANES];
        __syncthreads(); /* until all have read the previous reduction's */
        if (threadIdx.x < DEPTH * LANES)
            of_thread[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x < LANES) {
            UNROLLED_BY(DEPTH > 8 ? 3 : 8)
            for (int team = 1; team < DEPTH; team++)
                value = COMBINE(value, of_thread[team * LANES + threadIdx.x]);
        }
    }
    return value;
}

/* The same for WIDTH columns in each lane. The block's thread i gets the result for column i. */
template <int LANES, int DEPTH, class T, T (*COMBINE)(T, T), int WIDTH> INLINE T combine_down(pack<T, WIDTH> values) {
    static_assert(WIDTH <= DEPTH);
    __shared__ pack<T, WIDTH> of_thread[DEPTH * LANES];
    __syncthreads(); /* until all have read the previous reduction's */
    if (threadIdx.x < DEPTH * LANES)
        of_thread[threadIdx.x] = values;
    __syncthreads();
    const T *const column = (const T *)of_thread + modulo(threadIdx.x, LANES * WIDTH);
    T value = column[0];
    if (threadIdx.x < LANES * WIDTH) {
        UNROLLED_BY(4)
        for (int team = 1; team < DEPTH; team++)
            value = COMBINE(value, column[team * LANES * WIDTH]);
    }
    return value;
}

template <int WIDTH, class T> INLINE pack<T, WIDTH> repeat(T value) {
    pack<T, WIDTH> all;
    UNROLLED
    for (T &one : all.at)
        one = value;
    return all;
}

/* Loops that share a launch */

/* What the launch knows of each. `buffers` and `symbols` say where its own start among the launch's words. */
struct merged_loop {
    long long first_block, code, rows_per_block, buffers, symbols;
};

/* The launch's one parameter: the count of its loops, a merged_loop for each, and then their arguments. */
template <int WORDS> struct merged_loops {
    long long word[WORDS];

    /* The last loop that starts at or before this block. It goes by indices, since NVRTC 13.0 can hang on a loop that
     * moves a pointer through a parameter. */
    INLINE merged_loop of_block() const {
        constexpr int SIZE = sizeof(merged_loop) / sizeof *word;
        int at = 1;
        ROLLED
        for (unsigned count = word[0]; count > 1; count -= count / 2)
            at += (unsigned)word[at + count / 2 * SIZE] <= blockIdx.x ? count / 2 * SIZE : 0;
        return {word[at], word[at + 1], word[at + 2], word[at + 3], word[at + 4]};
    }

    template <class T> INLINE T *buffer(const merged_loop &of, int i) const {
        return (T *)__cvta_global_to_generic(word[(int)of.buffers + i]);
    }

    INLINE long long symbol(const merged_loop &of, int i) const { return word[(int)of.symbols + i]; }
};
