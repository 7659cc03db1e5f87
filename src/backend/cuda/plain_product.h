/* A contraction of two plain matrices, which cuBLASLt multiplies if it is large. */
#ifndef LEHR_BACKEND_CUDA_PLAIN_PRODUCT_H
#define LEHR_BACKEND_CUDA_PLAIN_PRODUCT_H

#include "backend/cuda/product_form.h"

/* An operand. A line is a row of A or a column of B. */
typedef struct {
    int buffer;
    lehr_size start, line_stride, term_stride;
} lehr_plain_operand;

typedef struct {
    lehr_size rows, columns, terms;
    lehr_plain_operand a, b;
    lehr_dtype dtype; /* of both */
    bool uses_tf32;
    /* The buffers that get the library's result and the tile's. They differ if the epilogue only stores the product,
     * which the library then does. */
    int result, parts;
    int workspace;
    lehr_size workspace_bytes;
    int checks_left; /* 0 once the library's result has been compared with the tile's */
} lehr_plain_product;

/* A plain product at one set of sizes. */
struct lehr_library_product {
    lehr_plain_product *plain;
    lehr_cublas_product call;
    int64_t a_offset, b_offset;  /* in bytes */
    bool is_unsupported;         /* by the library */
    lehr_gpu_launch first_tiles; /* leaves the product's first rows in `parts` */
    int64_t first_elements;
};

/* NULL if the contraction is not a plain matmul. The program owns the result. */
lehr_plain_product *lehr_find_plain_product(lehr_gpu_compilation *c, const lehr_kernel *k,
                                            const lehr_product_form *form, const lehr_buffer *parts);
/* NULL if lehr's own kernel is better at the plan's sizes. The caller sets the last two fields. */
lehr_library_product *lehr_plan_library_product(lehr_gpu_plan *plan, lehr_plain_product *plain);

#endif
