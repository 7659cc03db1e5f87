/* cumsum of an array [slabs, length, columns] along its middle axis.
 *
 * A lane takes one line of it, and each of a block's DEPTH teams one segment of that line. A thread first adds up its
 * segment, and then goes through it again from the total of the earlier ones. */
#pragma once

#include "prelude.cuh"

/* A running f32 total would stop growing near 2^24 equal terms, so Total is wider. */
template <int LANES, int DEPTH, class Total, class T>
INLINE void scan(const T *x, T *y, index slabs, index length, index columns, bool from_end) {
    __shared__ Total of_segment[DEPTH][LANES];
    const int lane = threadIdx.x % LANES, team = threadIdx.x / LANES;
    index slab = (index)blockIdx.x * LANES + lane;
    const index column = take_digit(slab, columns), segment = pieces_of(length, DEPTH);
    const index begin = team * segment, end = slab < slabs ? least(begin + segment, length) : 0;
    const auto offset = [&](index i) { return (slab * length + (from_end ? length - 1 - i : i)) * columns + column; };
    Total total = 0;
    if constexpr (DEPTH > 1) {
        for (index i = begin; i < end; i++)
            total = fn_add<Total>(total, x[offset(i)]);
        of_segment[team][lane] = total;
        __syncthreads();
        total = 0;
        for (int earlier = 0; earlier < team; earlier++)
            total = fn_add(total, of_segment[earlier][lane]);
    }
    for (index i = begin; i < end; i++)
        y[offset(i)] = total = fn_add<Total>(total, x[offset(i)]);
}
