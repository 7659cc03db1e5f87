/* How a contraction maps onto kernels/contraction.cuh: the order of its axes, its tile, and how its operands are
 * copied. */
#ifndef LEHR_BACKEND_CUDA_PRODUCT_FORM_H
#define LEHR_BACKEND_CUDA_PRODUCT_FORM_H

#include "backend/cuda/compile.h"

/* Some axes of a contraction's rows or of its sum, flattened into one. */
typedef struct {
    int rank, axis[LEHR_MAX_RANK]; /* outermost first */
    lehr_size extent;
    lehr_size per_position; /* the extent of those after the windows' axes, if these come first; else 0 */
} lehr_axis_group;

typedef struct {
    int lines; /* of the tile */
    bool along_terms;
    int width; /* the elements that are copied at a time */
} lehr_operand_form;

typedef struct {
    lehr_axis_group batch, rows, terms; /* B varies along a batch, and not along the rows */
    lehr_operand_form a, b;
    bool b_is_scattered; /* neither its columns nor its terms are adjacent */
} lehr_product_form;

lehr_product_form lehr_product_form_of(const lehr_gpu_compilation *c, const lehr_kernel *k);
/* For the same kernel with another B. */
lehr_operand_form lehr_form_of_b(const lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_product_form *form);
/* Whether the tile counts through the rows in the kernel's own order. */
bool lehr_keeps_row_order(const lehr_contraction *p, const lehr_product_form *form);
bool lehr_uses_tf32(const lehr_gpu_compilation *c, const lehr_contraction *p);

/* In pack_operand.c. Adds a loop that copies B into a better layout, and points the contraction at the copy. */
void lehr_pack_b(lehr_gpu_compilation *c, lehr_contraction *p, const lehr_product_form *form, lehr_size columns);

#endif
