/* A 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), which needs 36 multiplications for a tile of 4x4 pixels
 * where the plain way needs 144. It stands in for a contraction's product wherever the sizes make it clearly faster.
 *
 * The output and the input gradient run in two rounds: one transforms the weights, and in the other each task computes
 * some strips of tiles. So does the weight gradient: each task sums some tiles, and then the parts are added in order.
 * Every cut follows from the sizes alone. */
#ifndef LEHR_BACKEND_CPU_WINOGRAD_H
#define LEHR_BACKEND_CPU_WINOGRAD_H

#include "backend/cpu/isa.h"
#include "ir/link.h"
#include "kernel/kernel.h"

enum {
    LEHR_TILE_SIDE = 4,
    LEHR_TAPS_SIDE = 3,
    LEHR_PATCH_SIDE = LEHR_TILE_SIDE + LEHR_TAPS_SIDE - 1, /* of the inputs that a tile needs */
    LEHR_TILE_PIXELS = LEHR_TILE_SIDE * LEHR_TILE_SIDE,
    LEHR_TAPS = LEHR_TAPS_SIDE * LEHR_TAPS_SIDE,
    LEHR_POINTS = LEHR_PATCH_SIDE * LEHR_PATCH_SIDE, /* of a transformed patch, tile or weight */
};

/* A pixel's channels are neighbours. */
typedef struct {
    lehr_dtype dtype;
    int64_t height, width, channels;
    int64_t start, image_stride, row_stride, column_stride;
} lehr_images;

typedef struct lehr_winograd {
    bool is_weight_gradient;
    lehr_dtype dtype, weight_dtype; /* of the factors, and of the weights before they are rounded to that */
    lehr_images x, y;               /* y is an operand of the weight gradient; otherwise only its sizes count */
    int64_t top, left;              /* the pixel of x that y's first pixel meets with the first tap */
    /* Where the weights lie in B; or for their gradient, which rows of the product they are. */
    struct {
        int64_t start, row_stride, column_stride, input_stride, output_stride;
    } weights;

    int64_t tiles_down, tiles_across, tiles;
    int64_t width, panels;                    /* of y's channels */
    int64_t panels_per_task, inputs_per_task; /* the second of x's channels */
    int64_t column_pieces, input_pieces;
    int64_t tiles_per_task, parts; /* how the tiles are cut */
    int64_t chunk;                 /* how many are transformed at a time */
    int64_t x_stride, y_stride;    /* between transformed tiles */
    int64_t point_stride;          /* between their points */

    /* The first round, and the second as the blocks that the kernel's loop gets. */
    int64_t first_tasks, rows_per_block, row_blocks, column_blocks;
    int64_t shared_bytes, thread_bytes;
} lehr_winograd;

/* False if the contraction is no such convolution, or would not gain. */
bool lehr_plan_winograd(const lehr_kernel *k, const lehr_sizes *sizes, const int64_t *symbols, const lehr_isa *isa,
                        lehr_winograd *w);

typedef struct {
    const void *a, *b;
    float *shared;  /* the transformed weights, or the parts */
    float *scratch; /* the thread's own */
} lehr_winograd_memory;

typedef struct lehr_winograd_tasks {
    void (*prepare)(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t task);
    /* Computes a block, and says in `block` where it lies. */
    void (*finish)(const lehr_winograd *w, const lehr_winograd_memory *m, int64_t row_block, int64_t column_block,
                   lehr_block *block);
} lehr_winograd_tasks;

#endif
