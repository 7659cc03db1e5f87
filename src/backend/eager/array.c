#include "backend/eager/array.h"

#include <stdlib.h>

#include "base/integers.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/threads.h"

struct lehr_array_storage {
    int users;
    lehr_memory memory;
};

int64_t lehr_array_count(const lehr_array *a) {
    int64_t count = 1;
    for (int axis = 0; axis < a->rank; axis++)
        count *= a->size[axis];
    return count;
}

void lehr_array_make_dense(lehr_array *a) {
    int64_t stride = 1;
    for (int axis = a->rank - 1; axis >= 0; axis--) {
        a->stride[axis] = stride;
        stride *= a->size[axis];
    }
}

bool lehr_array_is_dense(const lehr_array *a) {
    lehr_array dense = *a;
    lehr_array_make_dense(&dense);
    for (int axis = 0; axis < a->rank; axis++)
        if (a->size[axis] > 1 && a->stride[axis] != dense.stride[axis])
            return false;
    return true;
}

bool lehr_array_allocate(lehr_array *a, lehr_error *error) {
    int64_t bytes = (int64_t)lehr_dtype_bytes(a->dtype);
    for (int axis = 0; axis < a->rank; axis++)
        if (__builtin_mul_overflow(bytes, a->size[axis], &bytes))
            return lehr_error_no_memory(error, SIZE_MAX);
    a->storage = calloc(1, sizeof *a->storage);
    if (!a->storage)
        return lehr_error_no_memory(error, sizeof *a->storage);
    a->storage->users = 1;
    if (!lehr_memory_reserve(&a->storage->memory, bytes, 0, error)) {
        lehr_array_release(a);
        return false;
    }
    a->data = a->storage->memory.bytes;
    lehr_array_make_dense(a);
    return true;
}

lehr_array lehr_array_share(const lehr_array *a) {
    if (a->storage)
        a->storage->users++;
    return *a;
}

void lehr_array_release(lehr_array *a) {
    if (a->storage && --a->storage->users == 0) {
        lehr_memory_release(&a->storage->memory);
        free(a->storage);
    }
    a->storage = NULL;
}

lehr_array lehr_array_part(const lehr_array *a, int axis, int64_t start, int64_t length) {
    lehr_array part = *a;
    part.size[axis] = length;
    if (lehr_array_count(&part) > 0)
        part.data += start * a->stride[axis] * (int64_t)lehr_dtype_bytes(a->dtype);
    return part;
}

void lehr_row_load(const lehr_row *row, int array, lehr_scalar *numbers) {
    lehr_scalars_load(numbers, row->dtype[array], row->data[array], row->stride[array], row->count);
}

void lehr_row_store(const lehr_row *row, int array, const lehr_scalar *numbers) {
    lehr_scalars_store(numbers, row->dtype[array], row->data[array], row->stride[array], row->count);
}

/* The arrays with neighbouring axes merged where all of them allow it, and one axis chosen for the rows. */
typedef struct {
    lehr_array array[LEHR_MAX_ARRAYS];
    int count, along;
    int64_t pieces; /* rows along that axis */
    lehr_row_work *work;
    const void *user;
} walk;

static void merge_axes(walk *w, const lehr_array *const *arrays) {
    int rank = 0;
    for (int axis = 0; axis < arrays[0]->rank; axis++) {
        const int64_t size = arrays[0]->size[axis];
        if (size == 1)
            continue;
        bool merges = rank > 0;
        for (int i = 0; merges && i < w->count; i++)
            merges = w->array[i].stride[rank - 1] == arrays[i]->stride[axis] * size;
        rank += !merges;
        w->array[0].size[rank - 1] = merges ? w->array[0].size[rank - 1] * size : size;
        for (int i = 0; i < w->count; i++)
            w->array[i].stride[rank - 1] = arrays[i]->stride[axis];
    }
    w->array[0].rank = rank ? rank : 1;
    w->array[0].size[0] = rank ? w->array[0].size[0] : 1;
}

/* The innermost axis that is worth a call, or else the longest. */
static int row_axis(const lehr_array *shape) {
    enum { WORTH_A_CALL = 12 };
    int best = shape->rank - 1;
    for (int axis = best - 1; axis >= 0 && shape->size[best] < WORTH_A_CALL; axis--)
        best = shape->size[axis] > shape->size[best] ? axis : best;
    return best;
}

static void visit_row(const walk *w, int64_t number) {
    const lehr_array *shape = &w->array[0];
    const int64_t start = number % w->pieces * LEHR_MAX_ROW;
    int64_t index[LEHR_MAX_RANK];
    number /= w->pieces;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = axis == w->along ? start : number % shape->size[axis];
        number /= axis == w->along ? 1 : shape->size[axis];
    }
    lehr_row row = {.count = lehr_min(LEHR_MAX_ROW, shape->size[w->along] - start)};
    for (int i = 0; i < w->count; i++) {
        const lehr_array *a = &w->array[i];
        int64_t offset = 0;
        for (int axis = 0; axis < shape->rank; axis++)
            offset += index[axis] * a->stride[axis];
        row.data[i] = a->data + offset * (int64_t)lehr_dtype_bytes(a->dtype);
        row.stride[i] = a->stride[w->along];
        row.dtype[i] = a->dtype;
    }
    w->work(&row, w->user);
}

void lehr_each_row(const lehr_array *const *arrays, int count, lehr_row_order order, lehr_row_work *work,
                   const void *user) {
    enum { WORTH_THREADS = 1 << 15 };
    const int64_t elements = lehr_array_count(arrays[0]);
    if (elements == 0)
        return;
    walk w = {.count = count, .work = work, .user = user};
    for (int i = 0; i < count; i++)
        w.array[i] = (lehr_array){.data = arrays[i]->data, .dtype = arrays[i]->dtype};
    merge_axes(&w, arrays);
    w.along = row_axis(&w.array[0]);
    w.pieces = lehr_ceil_div(w.array[0].size[w.along], LEHR_MAX_ROW);
    const int64_t rows = elements / w.array[0].size[w.along] * w.pieces;
#pragma omp parallel if (order == LEHR_IN_PARALLEL && elements >= WORTH_THREADS) num_threads(lehr_team_size())
    {
        const lehr_float_mode callers = lehr_float_mode_enter();
#pragma omp for schedule(static) nowait
        for (int64_t row = 0; row < rows; row++)
            visit_row(&w, row);
        lehr_float_mode_leave(&callers);
    }
}

static void copy_row(const lehr_row *row, const void *unused) {
    (void)unused;
    lehr_scalar numbers[LEHR_MAX_ROW];
    lehr_row_load(row, 1, numbers);
    lehr_row_store(row, 0, numbers);
}

void lehr_array_copy(const lehr_array *to, const lehr_array *from) {
    lehr_each_row((const lehr_array *const[]){to, from}, 2, LEHR_IN_PARALLEL, copy_row, NULL);
}

void lehr_array_fill(const lehr_array *to, lehr_scalar number) {
    const lehr_array everywhere = {.data = (char *)&number, .dtype = lehr_is_float(to->dtype) ? LEHR_F64 : LEHR_I64};
    lehr_array_copy(to, &everywhere);
}
