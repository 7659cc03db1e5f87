/* Sources, pointwise functions and reductions. */
#include "backend/eager/evaluate.h"
#include "ops/ops.h"

bool lehr_evaluate_input(const lehr_evaluation *e, lehr_array *out) {
    out->data = e->arguments->inputs[LEHR_ATTRIBUTES(input, e->node)->slot];
    lehr_array_make_dense(out);
    return true;
}

/* Storage for the given axes alone, which the others repeat. */
static bool allocate_axes(const lehr_evaluation *e, lehr_array *out, lehr_axes axes, lehr_array *stored) {
    *stored = *out;
    for (int axis = 0; axis < out->rank; axis++)
        stored->size[axis] = lehr_has_axis(axes, axis) ? out->size[axis] : 1;
    if (!lehr_array_allocate(stored, e->arguments->error))
        return false;
    out->storage = stored->storage;
    out->data = stored->data;
    for (int axis = 0; axis < out->rank; axis++)
        out->stride[axis] = lehr_has_axis(axes, axis) ? stored->stride[axis] : 0;
    return true;
}

static bool repeat(const lehr_evaluation *e, lehr_array *out, lehr_scalar number) {
    lehr_array one;
    if (!allocate_axes(e, out, 0, &one))
        return false;
    lehr_array_fill(&one, number);
    return true;
}

bool lehr_evaluate_constant(const lehr_evaluation *e, lehr_array *out) {
    return repeat(e, out, LEHR_ATTRIBUTES(constant, e->node)->number);
}

bool lehr_evaluate_size(const lehr_evaluation *e, lehr_array *out) {
    const int64_t size = lehr_sizes_evaluate(e->sizes, LEHR_ATTRIBUTES(size, e->node)->size, e->arguments->symbols);
    return repeat(e, out, lehr_scalar_from_integer(out->dtype, size));
}

bool lehr_evaluate_iota(const lehr_evaluation *e, lehr_array *out) {
    lehr_array counted;
    if (!allocate_axes(e, out, LEHR_ATTRIBUTES(iota, e->node)->axes, &counted))
        return false;
    const int64_t count = lehr_array_count(&counted), bytes = (int64_t)lehr_dtype_bytes(out->dtype);
    for (int64_t i = 0; i < count; i++) {
        const lehr_scalar position = lehr_scalar_from_integer(out->dtype, i);
        lehr_scalars_store(&position, out->dtype, counted.data + i * bytes, 1, 1);
    }
    return true;
}

static void pointwise_row(const lehr_row *row, const void *node) {
    const lehr_node *n = node;
    lehr_scalar numbers[LEHR_MAX_ARITY][LEHR_MAX_ROW];
    for (int i = 0; i < n->in_count; i++)
        lehr_row_load(row, 1 + i, numbers[i]);
    lehr_apply_pointwise(n, (lehr_scalar *const[]){numbers[0], numbers[1], numbers[2]}, row->count);
    lehr_row_store(row, 0, numbers[0]);
}

bool lehr_evaluate_pointwise(const lehr_evaluation *e, lehr_array *out) {
    if (!lehr_array_allocate(out, e->arguments->error))
        return false;
    const lehr_array *arrays[LEHR_MAX_ARRAYS] = {out};
    for (int i = 0; i < e->node->in_count; i++)
        arrays[1 + i] = lehr_operand(e, i);
    lehr_each_row(arrays, 1 + e->node->in_count, LEHR_IN_PARALLEL, pointwise_row, e->node);
    return true;
}

static void accumulate_row(const lehr_row *row, const void *function_rules) {
    const lehr_function_rules *rules = function_rules;
    lehr_scalar numbers[LEHR_MAX_ROW];
    lehr_row_load(row, 1, numbers);
    double *reals = (double *)row->data[0];
    int64_t *integers = (int64_t *)row->data[0];
    for (int64_t i = 0, at = 0; i < row->count; i++, at += row->stride[0]) {
        if (row->dtype[0] == LEHR_F64)
            reals[at] = rules->real(reals[at], numbers[i].real);
        else
            integers[at] = rules->integer(integers[at], numbers[i].integer);
    }
}

void lehr_combine_into(const lehr_array *totals, const lehr_array *from, lehr_function function) {
    lehr_each_row((const lehr_array *const[]){totals, from}, 2, LEHR_IN_ORDER, accumulate_row,
                  &lehr_functions[function]);
}

bool lehr_allocate_totals(lehr_array *totals, const lehr_array *shape, lehr_scalar start, lehr_error *error) {
    *totals = *shape;
    totals->storage = NULL;
    totals->dtype = lehr_is_float(shape->dtype) ? LEHR_F64 : LEHR_I64;
    if (!lehr_array_allocate(totals, error))
        return false;
    lehr_array_fill(totals, start);
    return true;
}

bool lehr_evaluate_reduce(const lehr_evaluation *e, lehr_array *out) {
    const lehr_reduce_attributes *r = e->node->attributes;
    const lehr_array *x = lehr_operand(e, 0);
    lehr_array totals;
    if (!lehr_array_allocate(out, e->arguments->error) ||
        !lehr_allocate_totals(&totals, out, lehr_identity(r->function, out->dtype), e->arguments->error))
        return false;
    lehr_array spread = totals;
    for (int axis = 0; axis < x->rank; axis++) {
        spread.size[axis] = x->size[axis];
        spread.stride[axis] = lehr_has_axis(r->axes, axis) ? 0 : totals.stride[axis];
    }
    lehr_combine_into(&spread, x, r->function);
    lehr_array_copy(out, &totals);
    lehr_array_release(&totals);
    return true;
}
