/* Values that are made from nothing: constants, sizes and positions. */
#include <inttypes.h>

#include "ops/checks.h"

static bool has_no_operands(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in_count == 0;
}

/* constant */

static void constant_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_scalar number = LEHR_ATTRIBUTES(constant, n)->number;
    if (lehr_is_float(n->type.dtype))
        lehr_append(text, "constant %g", number.real);
    else
        lehr_append(text, "constant %" PRId64, number.integer);
}

static const lehr_expr *constant_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    (void)at;
    return lehr_expr_constant(l->exprs, n->type.dtype, LEHR_ATTRIBUTES(constant, n)->number);
}

const lehr_op lehr_op_constant = {.name = "constant",
                                  .kind = LEHR_OP_SOURCE,
                                  .attribute_bytes = sizeof(lehr_constant_attributes),
                                  .verify = has_no_operands,
                                  .describe = constant_describe,
                                  .lower = constant_lower};

lehr_value lehr_emit_constant(lehr_graph *g, const lehr_type *type, lehr_scalar number) {
    return lehr_emit(g, &lehr_op_constant, LEHR_NO_OPERANDS, type, &(lehr_constant_attributes){number});
}

lehr_value lehr_full_like(lehr_graph *g, lehr_value x, double number) {
    const lehr_type *type = lehr_type_of(g, x);
    return lehr_emit_constant(g, type, lehr_scalar_from_real(lehr_compute_dtype(type->dtype), number));
}

lehr_value lehr_full(lehr_graph *g, lehr_shape shape, double number, lehr_dtype dtype) {
    lehr_type type = {.dtype = dtype};
    if (!lehr_check_dtype(g, "full", dtype) || !lehr_check_shape(g, "full", shape, &type))
        return LEHR_NO_VALUE;
    return lehr_emit_constant(g, &type, lehr_scalar_from_real(dtype, number));
}

lehr_value lehr_as_number(lehr_graph *g, lehr_value x) {
    const lehr_node *n = lehr_node_of(g, x);
    if (!n || n->is_number)
        return x;
    if (!g->shared) { /* nothing else refers to the node yet */
        ((lehr_node *)n)->is_number = true;
        return x;
    }
    lehr_node number = *n;
    number.is_number = true;
    return lehr_emit_copy(g, &number);
}

lehr_value lehr_constant(lehr_graph *g, double number) {
    return lehr_as_number(g, lehr_emit_constant(g, &(lehr_type){.dtype = LEHR_F64}, (lehr_scalar){.real = number}));
}

lehr_value lehr_integer(lehr_graph *g, int64_t number) {
    return lehr_as_number(g, lehr_emit_constant(g, &(lehr_type){.dtype = LEHR_I64}, (lehr_scalar){.integer = number}));
}

/* size */

static void size_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    lehr_append(text, "size ");
    lehr_sizes_write(text, g->sizes, LEHR_ATTRIBUTES(size, n)->size);
}

static const lehr_expr *size_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    (void)at;
    const lehr_expr *size = lehr_expr_index(l->exprs, LEHR_I64, LEHR_ATTRIBUTES(size, n)->size);
    return lehr_expr_apply(l->exprs, LEHR_FN_CAST, n->type.dtype, size, NULL, NULL);
}

const lehr_op lehr_op_size = {.name = "size",
                              .kind = LEHR_OP_SOURCE,
                              .attribute_bytes = sizeof(lehr_size_attributes),
                              .verify = has_no_operands,
                              .describe = size_describe,
                              .lower = size_lower};

lehr_value lehr_emit_size(lehr_graph *g, lehr_size size, lehr_dtype dtype) {
    const lehr_type scalar = {.dtype = dtype};
    if (lehr_is_fixed(size))
        return lehr_emit_constant(g, &scalar, lehr_scalar_from_integer(lehr_compute_dtype(dtype), size.code));
    return lehr_emit(g, &lehr_op_size, LEHR_NO_OPERANDS, &scalar, &(lehr_size_attributes){size});
}

lehr_value lehr_size_value(lehr_graph *g, lehr_size size) {
    (void)lehr_peek_size(g, size); /* refuses a size that this step does not define */
    return lehr_as_number(g, lehr_emit_size(g, size, LEHR_I64));
}

/* iota */

static void iota_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "iota");
    lehr_write_axes(text, LEHR_ATTRIBUTES(iota, n)->axes);
}

static const lehr_expr *iota_lower(lehr_lowering *l, const lehr_node *n, const lehr_point *at) {
    const lehr_type counted = lehr_only_axes(&n->type, LEHR_ATTRIBUTES(iota, n)->axes);
    const lehr_layout order = lehr_row_major();
    const bool is_narrow =
        n->type.dtype == LEHR_I32 ||
        (n->type.dtype != LEHR_I64 && lehr_at_most(lehr_element_count(l->g->sizes, &counted), INT32_MAX));
    const lehr_expr *position =
        lehr_expr_index(l->exprs, is_narrow ? LEHR_I32 : LEHR_I64, lehr_offset(l->g->sizes, &counted, &order, at));
    return lehr_expr_apply(l->exprs, LEHR_FN_CAST, n->type.dtype, position, NULL, NULL);
}

const lehr_op lehr_op_iota = {.name = "iota",
                              .kind = LEHR_OP_SOURCE,
                              .attribute_bytes = sizeof(lehr_iota_attributes),
                              .verify = has_no_operands,
                              .describe = iota_describe,
                              .lower = iota_lower};

lehr_value lehr_emit_iota(lehr_graph *g, const lehr_type *type, lehr_axes axes) {
    return lehr_emit(g, &lehr_op_iota, LEHR_NO_OPERANDS, type, &(lehr_iota_attributes){axes});
}

lehr_value lehr_arange(lehr_graph *g, lehr_size count, lehr_dtype dtype) {
    lehr_type type = {.dtype = dtype};
    if (!lehr_check_dtype(g, "arange", dtype) || !lehr_check_shape(g, "arange", LEHR_SHAPE(count), &type))
        return LEHR_NO_VALUE;
    return lehr_emit_iota(g, &type, lehr_every_axis(1));
}
