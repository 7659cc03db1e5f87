/* The primitive ops and their attributes, and builders that do not check their arguments. The public functions of
 * <lehr/ops.h> check the user's arguments, and then call these. */
#ifndef LEHR_OPS_OPS_H
#define LEHR_OPS_OPS_H

#include <lehr/ops.h>

#include "kernel/lowering.h"

#define LEHR_ATTRIBUTES(kind, n) ((const lehr_##kind##_attributes *)(n)->attributes)

/* Attributes are hashed as bytes. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

/* Sources */

extern const lehr_op lehr_op_constant, lehr_op_size, lehr_op_iota;
typedef struct {
    lehr_scalar number;
} lehr_constant_attributes;
typedef struct {
    lehr_size size;
} lehr_size_attributes;
typedef struct {
    lehr_axes axes; /* an element is its row-major position among these */
} lehr_iota_attributes;

lehr_value lehr_emit_constant(lehr_graph *g, const lehr_type *type, lehr_scalar number);
lehr_value lehr_emit_iota(lehr_graph *g, const lehr_type *type, lehr_axes axes);
/* In these two, a number of 16 bits keeps the precision of f32, in which it will be used. */
lehr_value lehr_full_like(lehr_graph *g, lehr_value x, double number);
lehr_value lehr_emit_size(lehr_graph *g, lehr_size size, lehr_dtype dtype);
/* Marks a scalar that was just added as a plain number. */
lehr_value lehr_as_number(lehr_graph *g, lehr_value x);

/* Pointwise: the operands have the result's shape, and one dtype but for the condition of `where`. */

extern const lehr_op lehr_op_pointwise;
typedef struct {
    lehr_function function;
} lehr_pointwise_attributes;

typedef struct {
    const char *name;
    double (*real)(double a, double b);       /* absent if the function takes only integers */
    int64_t (*integer)(int64_t a, int64_t b); /* absent if the function takes only floats */
    lehr_value (*grad)(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy);
    int cost; /* roughly, in additions */
    uint8_t arity;
    bool compares;
    bool takes_bools;
    bool takes_only_i64;
} lehr_function_rules;

extern const lehr_function_rules lehr_functions[LEHR_FN_COUNT];

lehr_value lehr_emit_pointwise(lehr_graph *g, lehr_function function, lehr_dtype dtype, lehr_operands in);
static inline bool lehr_applies(const lehr_node *n, lehr_function function) {
    return n->op == &lehr_op_pointwise && LEHR_ATTRIBUTES(pointwise, n)->function == function;
}
/* A cast from 16 bits to f32, which is exact. */
static inline bool lehr_is_widening(const lehr_node *n) {
    return lehr_applies(n, LEHR_FN_CAST) && lehr_is_half(n->in[0]->type.dtype) && n->type.dtype == LEHR_F32;
}

/* Like lehr_cast, but a conversion to 16 bits need not round. It is for an op's own scalars and counts. */
extern const lehr_op lehr_op_conversion;
lehr_value lehr_emit_conversion(lehr_graph *g, lehr_value x, lehr_dtype dtype);

lehr_value lehr_times(lehr_graph *g, lehr_value x, double factor);
lehr_value lehr_one_minus(lehr_graph *g, lehr_value x);
/* Evaluates a pointwise node on `count` elements of each operand. The results overwrite the first operand. */
void lehr_apply_pointwise(const lehr_node *n, lehr_scalar *const *operand, int64_t count);

/* Views */

/* `broadcast` adds leading axes and stretches those of size 1. `assume` renames sizes that are equal in every step
 * that records this graph, though they are not the same expression. */
extern const lehr_op lehr_op_reshape, lehr_op_permute, lehr_op_broadcast, lehr_op_assume;
typedef struct {
    lehr_layout order; /* the operand's axis for each of the result's */
} lehr_permute_attributes;

/* A view that has each element of its operand once. */
static inline bool lehr_only_rearranges(const lehr_node *n) {
    return n->op == &lehr_op_reshape || n->op == &lehr_op_permute || n->op == &lehr_op_assume;
}

/* Each gives x itself where nothing would change, and takes only the shape from `type`. */
lehr_value lehr_emit_view(lehr_graph *g, const lehr_op *op, lehr_value x, const lehr_type *type);
lehr_value lehr_emit_reshape(lehr_graph *g, lehr_value x, const lehr_type *type);
lehr_value lehr_emit_broadcast(lehr_graph *g, lehr_value x, const lehr_type *type);
lehr_value lehr_emit_assume(lehr_graph *g, lehr_value x, const lehr_type *type);
lehr_value lehr_emit_permute(lehr_graph *g, lehr_value x, lehr_layout order);
/* Removes axes of size 1. */
lehr_value lehr_emit_squeeze(lehr_graph *g, lehr_value x, lehr_axes axes);

extern const lehr_op lehr_op_slice, lehr_op_concat;
typedef struct {
    int64_t axis;
    lehr_size start;
} lehr_slice_attributes;
typedef struct {
    int axis;
} lehr_axis_attributes;

lehr_value lehr_emit_slice(lehr_graph *g, lehr_value x, int axis, lehr_size start, lehr_size length);

/* Sliding windows: tap t of window o lies at o * stride + t * dilation - padding. */

enum { LEHR_MAX_WINDOWS = 3 };
typedef struct {
    int64_t stride, dilation, padding;
} lehr_window;

/* `unfold` turns each windowed axis into its windows, and appends an axis of taps for each. A tap out of bounds reads
 * `fill`. `fold` is its transpose: it sums each tap into its place. */
extern const lehr_op lehr_op_unfold, lehr_op_fold;
typedef struct {
    int count, axis[LEHR_MAX_WINDOWS];
    lehr_window window[LEHR_MAX_WINDOWS];
    double fill;
} lehr_windows_attributes;

void lehr_write_window(lehr_text *text, const lehr_window *window);
/* Of an unfold or a fold: whether an element may lie in several windows. */
bool lehr_windows_overlap(lehr_graph *g, const lehr_node *n);
/* The extent of a window from its first tap to its last. */
lehr_size lehr_window_span(lehr_graph *g, const lehr_window *window, lehr_size taps);
/* How many windows fit an axis that is padded on both sides; refuses, for `op`, one that is too short for any. */
lehr_size lehr_window_count(lehr_graph *g, const char *op, const lehr_window *window, const lehr_type *x, int axis,
                            lehr_size taps);

/* Indexing. The index has the shape of the gathered or scattered elements. One or more of its axes, from `axis` on,
 * replace that one axis of the array. An index out of range reads 0 and writes nothing. */

extern const lehr_op lehr_op_gather /* array, index */, lehr_op_scatter_add /* array, index, source */;

/* The array's axis that an axis of the index belongs to. */
int lehr_indexed_axis(const lehr_node *n, int index_axis);
/* Whether each position along `axis`, which has size 1 in `index`, is the one that the index names. */
lehr_value lehr_emit_is_class(lehr_graph *g, lehr_value index, int axis, lehr_size classes);
/* The array's element that `at` picks; its guard gains the check of the index. */
lehr_point lehr_indexed_point(lehr_lowering *l, const lehr_node *n, const lehr_point *at);

/* Reductions. The axes stay, with size 1. */

extern const lehr_op lehr_op_reduce;
typedef struct {
    lehr_function function; /* add, max or min */
    lehr_axes axes;
    int first_takes_all; /* among equal extremes the first gets the gradient, as in pooling; otherwise they share it */
} lehr_reduce_attributes;

lehr_value lehr_emit_reduce(lehr_graph *g, lehr_function function, lehr_value x, lehr_axes axes);
lehr_value lehr_emit_first_max(lehr_graph *g, lehr_value x, lehr_axes axes);
/* The least `position` where `hit` is true, or the highest number of its dtype. */
lehr_value lehr_emit_first_true(lehr_graph *g, lehr_value hit, lehr_value position, lehr_axes axes);
lehr_value lehr_emit_mean(lehr_graph *g, lehr_value x, lehr_axes axes);
lehr_value lehr_emit_variance(lehr_graph *g, lehr_value x, lehr_axes axes, int correction);
/* It gives 0, not NaN, where the variance overflows. So the caller can name that cause. */
lehr_value lehr_standardize_unchecked(lehr_graph *g, lehr_value x, lehr_ints axes, double eps);
/* Reduces the node's operand over `axes` alone, by serial loops; `at` gives its other indices. */
const lehr_expr *lehr_lower_reduction(lehr_lowering *l, const lehr_node *n, lehr_axes axes, const lehr_point *at);

/* Contraction: matmul, and convolution with both of its gradients.
 *
 * As in einsum, each axis of the two operands and of the result has a letter, and a letter that the result lacks is
 * summed over. A plain letter occurs in at least two of the three arrays. A window ties three letters, one in each
 * array, by in = out * stride + tap * dilation - padding. The form is symmetric in the three arrays, so each gradient
 * is the same contraction with two of them swapped. After the autocast pass, 16-bit operands give an f32 result. */

extern const lehr_op lehr_op_contract;
enum { LEHR_RESULT = 2 };
typedef struct {
    char letters[3][LEHR_MAX_RANK + 2];
    char in[LEHR_MAX_WINDOWS + 1], out[LEHR_MAX_WINDOWS + 1], tap[LEHR_MAX_WINDOWS + 1];
    lehr_window window[LEHR_MAX_WINDOWS];
} lehr_contract_attributes;

/* The axis that has the letter in operand 0, operand 1 or LEHR_RESULT; -1 if none has. */
int lehr_letter_axis(const lehr_contract_attributes *c, int side, char letter);
lehr_size lehr_letter_size(const lehr_node *n, char letter);
/* The window that the letter belongs to, or -1. */
int lehr_letter_window(const lehr_contract_attributes *c, char letter);
/* The same value from unfold, fold and a contraction with no window. */
lehr_value lehr_contract_without_windows(lehr_graph *g, const lehr_node *n);
/* For one with no window, the same value from a product and a sum. */
lehr_value lehr_contract_as_sum(lehr_graph *g, const lehr_node *n);

/* Dropout: the scalars that decide one mask. An element stays if Philox of its column and row is at least the
 * threshold. */

typedef struct {
    lehr_value key, first_row, threshold, boost;
} lehr_drop;

/* They are inputs of the step, so a new mask or probability compiles nothing. */
lehr_drop lehr_draw_drop(lehr_graph *g, const char *op, double p, lehr_dtype dtype);
lehr_value lehr_emit_drop(lehr_graph *g, lehr_value x, const lehr_drop *drop);

/* Differentiation */

/* `grad` stands for the gradient of its first operand with respect to its second until the pass fills it in. */
extern const lehr_op lehr_op_grad, lehr_op_detach;

/* Adds the backward pass from `root`, whose gradient is `seed`, through the nodes from id `first` on. Returns their
 * gradients, indexed by id minus `first`. Use it within lehr_protect. */
lehr_value *lehr_backward(lehr_graph *g, const lehr_node *root, lehr_value seed, int first);
/* A new node with the same value, whose gradient is its own. */
lehr_value lehr_emit_unmerged_copy(lehr_graph *g, lehr_value x);
/* A gradient rule for a composite that has none of its own. */
lehr_value lehr_grad_of_decomposition(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy);

#pragma GCC diagnostic pop
#endif
