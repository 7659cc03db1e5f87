/* Two kernels that do nothing but multiply, and nothing but read: the peaks that a profile is measured against. */
#pragma once

#include "tile.cuh"

/* Each warp makes `rounds` products of 64 x 64 x 16. */
INLINE void only_multiply(float *result, index rounds) {
    constexpr int LINES = 64, TERMS = 16;
    const tile<float, true, TERMS + 4> zeros{shared_memory_as<float>()};
    for (int i = threadIdx.x; i < LINES * TERMS; i += TILE_THREADS)
        *zeros.at(i / TERMS, i % TERMS) = 0;
    __syncthreads();
    warp_block<LINES, LINES> block;
    ROLLED
    for (index round = 0; round < rounds; round++)
        block.add_product<true, TERMS>(zeros, zeros);
    float total = 0;
    UNROLLED
    for (const auto &row : block.sum)
        UNROLLED
    for (const float sum : row)
        total += sum;
    if (total != 0) /* never, but the compiler cannot know that */
        *result = total;
}

INLINE void only_read(float4 *zeros, index count) {
    float total = 0;
    UNROLLED_BY(4)
    for (index i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        const float4 four = zeros[i];
        total += four.x + four.y + four.z + four.w;
    }
    if (total != 0)
        zeros->x = total;
}
