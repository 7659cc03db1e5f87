#include "backend/cuda/plain_product.h"

#include "backend/cuda/plan.h"
#include "backend/cuda/vector_access.h"
#include "base/integers.h"

/* Finding one */

/* Whether the group's axes are one axis of the operand, whose stride it then sets. */
static bool find_stride(lehr_sizes *s, const lehr_product_axis *axes, const lehr_axis_group *group, bool of_b,
                        lehr_size *stride) {
    lehr_size inner = lehr_fixed(1); /* the extent of the axes so far */
    *stride = lehr_fixed(0);
    for (int i = group->rank - 1; i >= 0; i--) {
        const lehr_product_axis *x = &axes[group->axis[i]];
        const lehr_size own = of_b ? x->b_stride : x->a_stride;
        if (lehr_is(inner, 1))
            *stride = own;
        else if (!lehr_is(x->extent, 1) && !lehr_same(own, lehr_sizes_mul(s, *stride, inner)))
            return false;
        inner = lehr_sizes_mul(s, inner, x->extent);
    }
    return true;
}

/* Whether the value is the product, as it is or rounded to the operands' dtype. */
static bool is_product(const lehr_kernel *k, const lehr_expr *value) {
    if (value->kind == LEHR_EXPR_APPLY && value->function == LEHR_FN_CAST && value->dtype == k->contraction->dtype)
        return is_product(k, value->in[0]);
    LEHR_EACH (s, k->statements)
        if (value->kind == LEHR_EXPR_LOAD && value->buffer == s->buffer && s->buffer->kind == LEHR_BUFFER_NONE)
            return is_product(k, s->value);
    return value->kind == LEHR_EXPR_PRODUCT;
}

/* The buffer that gets the product row by row, if that is all that the epilogue does; or NULL. */
static const lehr_buffer *direct_output(lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_product_form *form) {
    const lehr_statement *only = NULL;
    LEHR_EACH (s, k->statements) {
        if (s->kind != LEHR_STORE || (only && s->buffer->kind != LEHR_BUFFER_NONE))
            return NULL;
        only = s->buffer->kind != LEHR_BUFFER_NONE ? s : only;
    }
    const bool is_direct = only && is_product(k, only->value) && lehr_same(only->index, lehr_dense_index(c, k)) &&
                           lehr_keeps_row_order(k->contraction, form) &&
                           lehr_is_aligned(only->buffer, LEHR_VECTOR_BYTES);
    return is_direct ? only->buffer : NULL;
}

lehr_plain_product *lehr_find_plain_product(lehr_gpu_compilation *c, const lehr_kernel *k,
                                            const lehr_product_form *form, const lehr_buffer *parts) {
    /* A check of rows that hold only zeros or NaN shows nothing, and is repeated in the next step. */
    enum { MOST_CHECKS = 4 };
    const lehr_contraction *p = k->contraction;
    lehr_sizes *s = c->g->sizes;
    lehr_plain_product plain = {form->rows.extent,
                                k->columns,
                                form->terms.extent,
                                {p->a->id, p->a_start},
                                {p->b->id, p->b_start, p->b_column_stride},
                                p->dtype,
                                lehr_uses_tf32(c, p)};
    if (p->window_count > 0 || !lehr_is(form->batch.extent, 1) || !lehr_is_aligned(p->a, LEHR_VECTOR_BYTES) ||
        !lehr_is_aligned(p->b, LEHR_VECTOR_BYTES) ||
        !find_stride(s, p->row, &form->rows, false, &plain.a.line_stride) ||
        !find_stride(s, p->sum, &form->terms, false, &plain.a.term_stride) ||
        !find_stride(s, p->sum, &form->terms, true, &plain.b.term_stride))
        return NULL;
    const lehr_buffer *output = direct_output(c, k, form);
    plain.result = output ? output->id : parts->id;
    plain.parts = parts->id;
    plain.workspace_bytes = lehr_new_planned_size(c);
    const lehr_buffer *workspace = lehr_new_scratch(c, LEHR_U8, plain.workspace_bytes);
    lehr_use_buffer(c, workspace);
    plain.workspace = workspace->id;
    plain.checks_left = MOST_CHECKS;
    return lehr_arena_copy(&c->program->arena, &plain, sizeof plain);
}

/* Planning one */

/* The library is large, so it is loaded only once a product wants it. With no GPU it is taken to be there. */
static bool has_library(lehr_gpu *gpu) {
    if (gpu->uses.cublas && gpu->context && !gpu->cublas.handle)
        gpu->uses.cublas = lehr_gpu_enter(gpu) && lehr_open_cublas(&gpu->cublas, gpu->nvrtc.major);
    return gpu->uses.cublas;
}

/* An epilogue has to read the library's result back from memory, which only a long sum makes up for. */
static bool is_large(int64_t rows, int64_t columns, int64_t terms, bool has_epilogue) {
    enum { SHORTEST_SIDE = 128, SHORTEST_SUM_WITH_EPILOGUE = 1024, FEWEST_MULTIPLIES = 1 << 29 };
    return lehr_min(rows, columns) >= SHORTEST_SIDE &&
           terms >= (has_epilogue ? SHORTEST_SUM_WITH_EPILOGUE : SHORTEST_SIDE) &&
           (double)rows * (double)columns * (double)terms >= FEWEST_MULTIPLIES;
}

static bool suits_library(const lehr_cublas_matrix *m, int64_t offset) {
    return m->stride >= m->rows && lehr_max(m->stride, m->columns) <= INT32_MAX && offset % LEHR_VECTOR_BYTES == 0 &&
           m->stride * (int64_t)lehr_dtype_bytes(m->dtype) % LEHR_VECTOR_BYTES == 0;
}

/* The matrix with the element (i, j) at i * down + j * across. It has a stride of 0 if neither is 1. */
static lehr_cublas_matrix matrix_of(lehr_dtype dtype, int64_t rows, int64_t columns, int64_t down, int64_t across) {
    return down == 1 ? (lehr_cublas_matrix){dtype, rows, columns, across}
                     : (lehr_cublas_matrix){dtype, columns, rows, across == 1 ? down : 0, true};
}

/* The library's matrices are column-major, so it makes the product's transpose from B's and A's. */
lehr_library_product *lehr_plan_library_product(lehr_gpu_plan *plan, lehr_plain_product *plain) {
    const int64_t rows = lehr_planned(plan, plain->rows), columns = lehr_planned(plan, plain->columns),
                  terms = lehr_planned(plan, plain->terms), bytes = (int64_t)lehr_dtype_bytes(plain->dtype);
    const lehr_plain_operand *a = &plain->a, *b = &plain->b;
    const lehr_library_product product = {
        plain,
        {{matrix_of(plain->dtype, columns, terms, lehr_planned(plan, b->line_stride),
                    lehr_planned(plan, b->term_stride)),
          matrix_of(plain->dtype, terms, rows, lehr_planned(plan, a->term_stride), lehr_planned(plan, a->line_stride)),
          matrix_of(plan->program->buffers.at[plain->result].dtype, columns, rows, 1, columns)},
         plain->uses_tf32},
        lehr_planned(plan, a->start) * bytes,
        lehr_planned(plan, b->start) * bytes};
    const lehr_cublas_matrix *m = product.call.matrix;
    const bool is_taken = is_large(rows, columns, terms, plain->result == plain->parts) &&
                          suits_library(&m[0], product.b_offset) && suits_library(&m[1], product.a_offset) &&
                          suits_library(&m[2], 0) && has_library(plan->program->gpu);
    lehr_set_symbol(plan, plain->workspace_bytes, is_taken ? LEHR_CUBLAS_WORKSPACE_BYTES : 0);
    return is_taken ? lehr_arena_copy(&plan->arena, &product, sizeof product) : NULL;
}
