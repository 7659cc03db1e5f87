/* Sorting, searching, and reading and writing by index. An index is i64 or i32, and one out of range fails the step.
 * As in ops.h, each op has the meaning of PyTorch's, and an options pointer may be NULL. */
#ifndef LEHR_INDEXING_H
#define LEHR_INDEXING_H

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sorting. NaN counts as the largest number. An op gives the elements, and its "arg" form their positions; a step that
 * has both sorts once. */

typedef struct {
    bool descending;
    bool stable; /* equal elements keep their order; otherwise they get the one that PyTorch gives them on a CPU */
} lehr_sort_options;

lehr_value lehr_sort(lehr_graph *g, lehr_value x, int axis, const lehr_sort_options *options);
lehr_value lehr_argsort(lehr_graph *g, lehr_value x, int axis, const lehr_sort_options *options);

typedef struct {
    bool smallest; /* in place of the largest */
    bool unsorted; /* they may come in any order */
} lehr_topk_options;

lehr_value lehr_topk(lehr_graph *g, lehr_value x, lehr_size k, int axis, const lehr_topk_options *options);
lehr_value lehr_argtopk(lehr_graph *g, lehr_value x, lehr_size k, int axis, const lehr_topk_options *options);

/* Where each value would be inserted along the last axis of `sorted`: before the elements that equal it, or with
 * `right` after them. `sorted` is a vector, or has the leading axes of `values`. */
lehr_value lehr_searchsorted(lehr_graph *g, lehr_value sorted, lehr_value values, bool right);

/* Counting. */

/* How often each of 0 to bins - 1 occurs, as i64. With weights, of the index's shape, it is their sum for each. */
lehr_value lehr_bincount(lehr_graph *g, lehr_value index, lehr_value weights, lehr_size bins);
/* A histogram of floats, in their dtype, whose equal bins reach from `low` to `high`. If those two are equal, the bins
 * reach from the least element to the greatest. */
lehr_value lehr_histc(lehr_graph *g, lehr_value x, lehr_size bins, double low, double high);

/* Writing by index. `source` has the dtype of x, and the same shape except along the axis. If several elements are
 * written to one position, the last wins, and each gets that position's gradient. */

/* `index` has the shape of `source`, or the size 1 on axes along which it does not vary. */
lehr_value lehr_scatter(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source);

typedef enum {
    LEHR_SCATTER_SUM,
    LEHR_SCATTER_MEAN,
    LEHR_SCATTER_PROD,
    LEHR_SCATTER_AMAX,
    LEHR_SCATTER_AMIN,
} lehr_scatter_reduction;

/* Like lehr_scatter, but reduces the elements for each position; with `include_self`, also the element of x. */
lehr_value lehr_scatter_reduce(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source,
                               lehr_scatter_reduction reduction, bool include_self);
/* In these two, `index` is a vector, with a place for each slice of `source`. */
lehr_value lehr_index_copy(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source);
lehr_value lehr_index_add(lehr_graph *g, lehr_value x, int axis, lehr_value index, lehr_value source);
/* x[indices[0], indices[1], ...] = values, or += with `accumulate`. The indices and the values broadcast. */
lehr_value lehr_index_put(lehr_graph *g, lehr_value x, const lehr_value *indices, int count, lehr_value values,
                          bool accumulate);

/* Layers that read by index. */

/* The products of a mixture of experts. x is [rows, in], `weights` [groups, in, out], and the result [rows, out]. Group
 * i has the rows from ends[i - 1] up to ends[i], and rows past the last group give zeros. */
lehr_value lehr_grouped_matmul(lehr_graph *g, lehr_value x, lehr_value weights, lehr_value ends);

typedef enum { LEHR_BAG_MEAN, LEHR_BAG_SUM, LEHR_BAG_MAX } lehr_bag_mode;

typedef struct {
    lehr_value per_sample_weights; /* of the tokens' shape; only for a sum */
    const int64_t *padding_idx;    /* a token that is left out; default none */
    lehr_bag_mode mode;
    bool include_last_offset; /* the last offset ends the last bag, and starts none */
} lehr_embedding_bag_options;

/* Gives [bags, width], with zeros for an empty bag. `tokens` is a vector, in which `offsets` has the start of each bag,
 * or [bags, length] with LEHR_NO_VALUE for the offsets. */
lehr_value lehr_embedding_bag(lehr_graph *g, lehr_value tokens, lehr_value offsets, lehr_value weight,
                              const lehr_embedding_bag_options *options);

typedef enum { LEHR_SAMPLE_LINEAR, LEHR_SAMPLE_NEAREST, LEHR_SAMPLE_CUBIC } lehr_sampling_mode;
typedef enum { LEHR_OUTSIDE_ZEROS, LEHR_OUTSIDE_BORDER, LEHR_OUTSIDE_REFLECTION } lehr_sampling_padding;

typedef struct {
    lehr_sampling_mode mode;
    lehr_sampling_padding padding_mode;
    bool align_corners;
} lehr_grid_sample_options;

/* x is [N, C, H, W] and `grid` [N, H', W', 2], with pairs (x, y) from -1 to 1. Or both have a depth, and triples. */
lehr_value lehr_grid_sample(lehr_graph *g, lehr_value x, lehr_value grid, const lehr_grid_sample_options *options);

#ifdef __cplusplus
}
#endif
#endif
