/* Routines that have no decomposition run here as they are. Each has one result. */
#include <string.h>

#include "backend/eager/evaluate.h"
#include "kernel/routine.h"

static lehr_routine_array for_routine(const lehr_array *a) {
    lehr_routine_array array = {.data = a->data, .dtype = a->dtype, .rank = a->rank};
    memcpy(array.size, a->size, sizeof array.size);
    memcpy(array.stride, a->stride, sizeof array.stride);
    return array;
}

static bool make_dense(lehr_array *dense, const lehr_array *a, lehr_error *error) {
    if (lehr_array_is_dense(a)) {
        *dense = lehr_array_share(a);
        return true;
    }
    *dense = *a;
    dense->storage = NULL;
    if (!lehr_array_allocate(dense, error))
        return false;
    lehr_array_copy(dense, a);
    return true;
}

bool lehr_evaluate_routine(const lehr_evaluation *e, lehr_array *out) {
    const int count = e->node->in_count;
    lehr_error *error = e->arguments->error;
    lehr_arena scratch = {.error = error};
    lehr_array *dense = LEHR_NEW(&scratch, lehr_array, count);
    lehr_routine_array *arrays = LEHR_NEW(&scratch, lehr_routine_array, count + 1);
    bool ok = dense && arrays && lehr_array_allocate(out, error);
    for (int i = 0; ok && i < count; i++) {
        ok = make_dense(&dense[i], lehr_operand(e, i), error);
        arrays[i] = for_routine(&dense[i]);
    }
    if (ok) {
        arrays[count] = for_routine(out);
        const lehr_routine_call call = {e->node->attributes, count, 1, arrays, arrays + count};
        ok = lehr_run_routine(e->node->op->routine, &call, error);
    }
    for (int i = 0; dense && i < count; i++)
        lehr_array_release(&dense[i]);
    lehr_arena_release(&scratch);
    return ok;
}
