/* Shares a recurrent layer's sweep among the threads.
 *
 * Tasks with samples of their own never wait for each other, but each reads the whole weight at each step. Tasks with
 * hidden features of their own read only their part of it, but meet after each step. */
#include <math.h>

#include "base/integers.h"
#include "ops/recurrence.h"

enum {
    ROWS_WORTH_THE_WEIGHT = 16,
    PRODUCTS_OF_A_MEETING = 16 << 10, /* what each task adds to its time, in multiplications */
};

static lehr_sweep_split split_into(int64_t samples, int64_t row_blocks, int64_t column_blocks) {
    const int64_t rows = lehr_round_up(lehr_ceil_div(samples, row_blocks), LEHR_SWEPT_TILE_ROWS);
    return (lehr_sweep_split){rows, lehr_ceil_div(samples, rows), column_blocks};
}

lehr_sweep_split lehr_split_sweep(int64_t samples, int64_t weights, int64_t most_column_blocks, int threads) {
    if (samples == 0 || weights == 0)
        return (lehr_sweep_split){.column_blocks = 1};
    const int64_t tiles = lehr_ceil_div(samples, LEHR_SWEPT_TILE_ROWS),
                  fewest_blocks = lehr_ceil_div(samples, LEHR_MOST_SWEPT_ROWS);
    /* A step takes products / tasks + tasks * a meeting, which is least at this root. */
    const double products = (double)(tiles * LEHR_SWEPT_TILE_ROWS) * (double)weights;
    const int64_t tasks = (int64_t)fmin(threads, sqrt(products / PRODUCTS_OF_A_MEETING));
    if (samples >= (int64_t)ROWS_WORTH_THE_WEIGHT * threads || tasks < lehr_min(tiles, threads))
        return split_into(samples, lehr_round_up(fewest_blocks, threads), 1);
    const int64_t column_blocks = lehr_min(most_column_blocks, tasks / fewest_blocks);
    return split_into(samples, tasks / column_blocks, column_blocks);
}
