/* The ops that move elements: views where strides can say it, and copies otherwise. */
#include <string.h>

#include "backend/eager/evaluate.h"
#include "base/integers.h"
#include "ops/ops.h"

static void share_storage(lehr_array *out, const lehr_array *x) {
    out->storage = lehr_array_share(x).storage;
    out->data = x->data;
}

bool lehr_evaluate_reshape(const lehr_evaluation *e, lehr_array *out) {
    const lehr_array *x = lehr_operand(e, 0);
    if (lehr_array_is_dense(x)) {
        share_storage(out, x);
        lehr_array_make_dense(out);
        return true;
    }
    if (!lehr_array_allocate(out, e->arguments->error))
        return false;
    lehr_array dense = *x;
    dense.data = out->data;
    lehr_array_make_dense(&dense);
    lehr_array_copy(&dense, x);
    return true;
}

/* permute, broadcast and assume */
bool lehr_evaluate_view(const lehr_evaluation *e, lehr_array *out) {
    const lehr_array *x = lehr_operand(e, 0);
    share_storage(out, x);
    for (int axis = 0; axis < out->rank; axis++) {
        const int source = e->node->op == &lehr_op_permute ? LEHR_ATTRIBUTES(permute, e->node)->order.axis[axis]
                                                           : axis - (out->rank - x->rank);
        out->stride[axis] = source >= 0 && x->size[source] != 1 ? x->stride[source] : 0;
    }
    return true;
}

bool lehr_evaluate_slice(const lehr_evaluation *e, lehr_array *out) {
    const lehr_slice_attributes *slice = e->node->attributes;
    const int64_t start = lehr_sizes_evaluate(e->sizes, slice->start, e->arguments->symbols);
    const lehr_array part = lehr_array_part(lehr_operand(e, 0), (int)slice->axis, start, out->size[slice->axis]);
    *out = lehr_array_share(&part);
    return true;
}

bool lehr_evaluate_concat(const lehr_evaluation *e, lehr_array *out) {
    if (!lehr_array_allocate(out, e->arguments->error))
        return false;
    const int axis = LEHR_ATTRIBUTES(axis, e->node)->axis;
    int64_t start = 0;
    for (int i = 0; i < e->node->in_count; i++) {
        const lehr_array *x = lehr_operand(e, i);
        const lehr_array part = lehr_array_part(out, axis, start, x->size[axis]);
        lehr_array_copy(&part, x);
        start += x->size[axis];
    }
    return true;
}

/* Windows are a strided view of a padded array. */

static lehr_array padded_shape(const lehr_windows_attributes *w, const lehr_array *plain, const lehr_array *unfolded) {
    lehr_array padded = *plain;
    padded.storage = NULL;
    for (int i = 0; i < w->count; i++) {
        const lehr_window *window = &w->window[i];
        const int64_t reach = (unfolded->size[w->axis[i]] - 1) * window->stride +
                              (unfolded->size[plain->rank + i] - 1) * window->dilation + 1;
        padded.size[w->axis[i]] = lehr_max(reach, window->padding + plain->size[w->axis[i]]);
    }
    return padded;
}

static lehr_array without_padding(const lehr_windows_attributes *w, const lehr_array *padded, const lehr_array *plain) {
    lehr_array inner = *padded;
    for (int i = 0; i < w->count; i++)
        inner = lehr_array_part(&inner, w->axis[i], w->window[i].padding, plain->size[w->axis[i]]);
    return inner;
}

static lehr_array windows_of(const lehr_windows_attributes *w, const lehr_array *padded, const lehr_array *unfolded) {
    lehr_array view = *padded;
    view.rank = unfolded->rank;
    memcpy(view.size, unfolded->size, sizeof view.size);
    for (int i = 0; i < w->count; i++) {
        view.stride[w->axis[i]] = padded->stride[w->axis[i]] * w->window[i].stride;
        view.stride[padded->rank + i] = padded->stride[w->axis[i]] * w->window[i].dilation;
    }
    return view;
}

bool lehr_evaluate_unfold(const lehr_evaluation *e, lehr_array *out) {
    const lehr_windows_attributes *w = e->node->attributes;
    const lehr_array *x = lehr_operand(e, 0);
    lehr_array padded = padded_shape(w, x, out);
    if (!lehr_array_allocate(&padded, e->arguments->error))
        return false;
    lehr_array_fill(&padded, lehr_scalar_from_real(x->dtype, w->fill));
    const lehr_array inner = without_padding(w, &padded, x);
    lehr_array_copy(&inner, x);
    *out = windows_of(w, &padded, out);
    return true;
}

bool lehr_evaluate_fold(const lehr_evaluation *e, lehr_array *out) {
    const lehr_windows_attributes *w = e->node->attributes;
    const lehr_array *taps = lehr_operand(e, 0);
    const lehr_array shape = padded_shape(w, out, taps);
    lehr_array totals;
    if (!lehr_array_allocate(out, e->arguments->error) ||
        !lehr_allocate_totals(&totals, &shape, (lehr_scalar){0}, e->arguments->error))
        return false;
    const lehr_array places = windows_of(w, &totals, taps), inner = without_padding(w, &totals, out);
    lehr_combine_into(&places, taps, LEHR_FN_ADD);
    lehr_array_copy(out, &inner);
    lehr_array_release(&totals);
    return true;
}

/* Indexing walks the index, and the array's first element along the indexed axis beside it. */

typedef struct {
    int64_t size, stride;
} indexed_axis;

static indexed_axis line_up(const lehr_node *n, const lehr_array *array, const lehr_array *index, lehr_array *start) {
    const int indexed = LEHR_ATTRIBUTES(axis, n)->axis;
    *start = (lehr_array){.data = array->data, .dtype = array->dtype};
    for (int axis = 0; axis < index->rank; axis++) {
        const int of_array = lehr_indexed_axis(n, axis);
        start->stride[axis] = of_array == indexed ? 0 : array->stride[of_array];
    }
    return (indexed_axis){array->size[indexed], array->stride[indexed]};
}

enum { INDEX, PICKED, ARRAY };

/* NULL for an index out of range. */
static char *indexed_element(const lehr_row *row, const indexed_axis *axis, int64_t i) {
    const int64_t index = ((const int64_t *)row->data[INDEX])[i * row->stride[INDEX]];
    if (index < 0 || index >= axis->size)
        return NULL;
    return row->data[ARRAY] +
           (i * row->stride[ARRAY] + index * axis->stride) * (int64_t)lehr_dtype_bytes(row->dtype[ARRAY]);
}

static void gather_row(const lehr_row *row, const void *axis) {
    lehr_scalar numbers[LEHR_MAX_ROW];
    for (int64_t i = 0; i < row->count; i++) {
        const char *element = indexed_element(row, axis, i);
        numbers[i] = (lehr_scalar){0};
        if (element)
            lehr_scalars_load(&numbers[i], row->dtype[ARRAY], element, 1, 1);
    }
    lehr_row_store(row, PICKED, numbers);
}

bool lehr_evaluate_gather(const lehr_evaluation *e, lehr_array *out) {
    if (!lehr_array_allocate(out, e->arguments->error))
        return false;
    lehr_array start;
    const indexed_axis axis = line_up(e->node, lehr_operand(e, 0), lehr_operand(e, 1), &start);
    lehr_each_row((const lehr_array *const[]){lehr_operand(e, 1), out, &start}, 3, LEHR_IN_PARALLEL, gather_row, &axis);
    return true;
}

static void scatter_row(const lehr_row *row, const void *axis) {
    lehr_scalar numbers[LEHR_MAX_ROW];
    lehr_row_load(row, PICKED, numbers);
    for (int64_t i = 0; i < row->count; i++) {
        void *total = indexed_element(row, axis, i);
        if (total && row->dtype[ARRAY] == LEHR_F64)
            *(double *)total += numbers[i].real;
        else if (total)
            *(uint64_t *)total += (uint64_t)numbers[i].integer;
    }
}

bool lehr_evaluate_scatter_add(const lehr_evaluation *e, lehr_array *out) {
    lehr_array totals, start;
    if (!lehr_array_allocate(out, e->arguments->error) ||
        !lehr_allocate_totals(&totals, out, (lehr_scalar){0}, e->arguments->error))
        return false;
    lehr_array_copy(&totals, lehr_operand(e, 0));
    const indexed_axis axis = line_up(e->node, &totals, lehr_operand(e, 1), &start);
    lehr_each_row((const lehr_array *const[]){lehr_operand(e, 1), lehr_operand(e, 2), &start}, 3, LEHR_IN_ORDER,
                  scatter_row, &axis);
    lehr_array_copy(out, &totals);
    lehr_array_release(&totals);
    return true;
}
