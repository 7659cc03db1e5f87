#include "runtime/tensor.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <lehr/random.h>

#include "base/integers.h"
#include "base/machine.h"
#include "ops/checks.h"
#include "runtime/context.h"

static bool count_elements(lehr_context *context, lehr_dtype dtype, lehr_ints shape, int64_t *count) {
    if (!lehr_is_dtype(dtype))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "tensor: %d is not a dtype; use one such as LEHR_F32",
                         (int)dtype);
    if (shape.count < 0 || shape.count > LEHR_MAX_RANK)
        return lehr_fail(context, LEHR_ERROR_SHAPE, "tensor: it would have %d axes; use at most %d", shape.count,
                         LEHR_MAX_RANK);
    int64_t bound = sizeof(double); /* on its bytes, even if another axis is empty */
    *count = 1;
    for (int axis = 0; axis < shape.count; axis++) {
        if (shape.at[axis] < 0)
            return lehr_fail(context, LEHR_ERROR_SHAPE, "tensor: axis %d would have size %" PRId64 "; use 0 or more",
                             axis, shape.at[axis]);
        if (__builtin_mul_overflow(bound, lehr_max(shape.at[axis], 1), &bound))
            return lehr_error_no_memory(&context->error, SIZE_MAX);
        *count *= shape.at[axis];
    }
    return true;
}

static bool make_room(lehr_tensor *tensor, int64_t bytes) {
    if (bytes != lehr_bytes_in(tensor))
        lehr_tensor_for_writing(tensor);
    if (tensor->is_borrowed)
        return bytes <= tensor->memory.capacity ||
               lehr_fail(tensor->context, LEHR_ERROR_SHAPE,
                         "tensor: it would need %" PRId64 " bytes, and has borrowed %" PRId64 "; wrap a larger array",
                         bytes, tensor->memory.capacity);
    const int64_t kept = lehr_min(bytes, lehr_bytes_in(tensor));
    if (!lehr_memory_reserve(&tensor->memory, bytes, kept, &tensor->context->error))
        return false;
    memset(tensor->memory.bytes + kept, 0, (size_t)(bytes - kept));
    return true;
}

bool lehr_tensor_reshape(lehr_tensor *tensor, lehr_dtype dtype, lehr_ints shape) {
    int64_t count = 0;
    if (!count_elements(tensor->context, dtype, shape, &count) ||
        !make_room(tensor, count * (int64_t)lehr_dtype_bytes(dtype)))
        return false;
    if (shape.count != tensor->rank)
        memset(tensor->mark, 0, sizeof tensor->mark);
    for (int axis = 0; axis < shape.count; axis++)
        tensor->shape[axis] = shape.at[axis];
    tensor->dtype = dtype;
    tensor->rank = shape.count;
    tensor->count = count;
    return true;
}

bool lehr_tensor_take_type(lehr_graph *g, lehr_tensor *tensor, const lehr_type *type) {
    int64_t shape[LEHR_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = lehr_peek_size(g, type->size[axis]);
    return !lehr_stopped(g) && lehr_tensor_reshape(tensor, type->dtype, (lehr_ints){type->rank, shape});
}

lehr_tensor *lehr_tensor_create(lehr_context *context, lehr_dtype dtype, lehr_ints shape) {
    if (lehr_failed(context))
        return NULL;
    lehr_tensor *tensor = malloc(sizeof *tensor);
    if (!tensor) {
        lehr_error_no_memory(&context->error, sizeof *tensor);
        return NULL;
    }
    *tensor = (lehr_tensor){.context = context, .next = context->tensors};
    if (context->tensors)
        context->tensors->previous = tensor;
    context->tensors = tensor;
    if (lehr_tensor_reshape(tensor, dtype, shape))
        return tensor;
    lehr_tensor_destroy(tensor);
    return NULL;
}

void lehr_tensor_borrow(lehr_tensor *tensor, void *data) {
    static char nothing;
    if (!tensor)
        return;
    if ((!data && tensor->count > 0) || (uintptr_t)data % lehr_dtype_bytes(tensor->dtype) != 0) {
        lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                  "tensor: it cannot borrow the address %p; give one that is not NULL and is aligned for %s", data,
                  lehr_dtype_name(tensor->dtype));
        return;
    }
    lehr_release_mirror(tensor);
    if (!tensor->is_borrowed)
        lehr_memory_release(&tensor->memory);
    tensor->memory = (lehr_memory){data ? data : &nothing, lehr_bytes_in(tensor)};
    tensor->is_borrowed = true;
}

lehr_tensor *lehr_tensor_wrap(lehr_context *context, lehr_dtype dtype, lehr_ints shape, void *data) {
    lehr_tensor *tensor = lehr_tensor_create(context, dtype, LEHR_INTS(0));
    if (!tensor)
        return NULL;
    lehr_tensor_borrow(tensor, NULL);
    tensor->memory.capacity = INT64_MAX;
    if (lehr_tensor_reshape(tensor, dtype, shape))
        lehr_tensor_borrow(tensor, data);
    if (!lehr_failed(context))
        return tensor;
    lehr_tensor_destroy(tensor);
    return NULL;
}

void lehr_tensor_destroy(lehr_tensor *tensor) {
    if (!tensor)
        return;
    lehr_graph *g = &tensor->context->recording.graph;
    if (tensor->recorded.stamp == g->stamp) /* the recording would read freed memory */
        g->stamp = 0;
    *(tensor->previous ? &tensor->previous->next : &tensor->context->tensors) = tensor->next;
    if (tensor->next)
        tensor->next->previous = tensor->previous;
    lehr_release_mirror(tensor);
    if (!tensor->is_borrowed)
        lehr_memory_release(&tensor->memory);
    free(tensor);
}

static bool is_being_recorded(const lehr_tensor *tensor) {
    const uint32_t stamp = tensor->context->recording.graph.stamp;
    return stamp != 0 && tensor->recorded.stamp == stamp && !tensor->recorded.is_output;
}

lehr_status lehr_tensor_resize(lehr_tensor *tensor, lehr_ints shape) {
    if (!tensor)
        return LEHR_ERROR_ARGUMENT;
    if (is_being_recorded(tensor)) /* the recording has its old shape */
        tensor->context->recording.graph.stamp = 0;
    if (!lehr_failed(tensor->context))
        lehr_tensor_reshape(tensor, tensor->dtype, shape);
    return lehr_take_status(tensor->context);
}

lehr_context *lehr_tensor_context(const lehr_tensor *tensor) { return tensor ? tensor->context : NULL; }
lehr_dtype lehr_tensor_dtype(const lehr_tensor *tensor) { return tensor ? tensor->dtype : LEHR_F32; }
int64_t lehr_tensor_count(const lehr_tensor *tensor) { return tensor ? tensor->count : 0; }

lehr_ints lehr_tensor_shape(const lehr_tensor *tensor) {
    return tensor ? (lehr_ints){tensor->rank, tensor->shape} : LEHR_SCALAR;
}

static char *element_at(const lehr_tensor *tensor, int64_t position) {
    if (!tensor)
        return NULL;
    if (position >= 0 && position < tensor->count)
        return tensor->memory.bytes + position * (int64_t)lehr_dtype_bytes(tensor->dtype);
    lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
              "tensor: there is no element %" PRId64 " among %" PRId64 "; count from 0, in row-major order", position,
              tensor->count);
    return NULL;
}

double lehr_tensor_get(const lehr_tensor *tensor, int64_t position) {
    const char *element = element_at(tensor, position);
    if (!element)
        return NAN;
    lehr_tensor_for_reading(tensor);
    lehr_scalar number;
    lehr_scalars_load(&number, tensor->dtype, element, 1, 1);
    return lehr_scalar_cast(number, tensor->dtype, LEHR_F64).real;
}

void lehr_tensor_set(lehr_tensor *tensor, int64_t position, double value) {
    char *element = element_at(tensor, position);
    if (!element)
        return;
    lehr_tensor_for_writing(tensor);
    const lehr_scalar number = lehr_scalar_from_real(tensor->dtype, value);
    lehr_scalars_store(&number, tensor->dtype, element, 1, 1);
}

typedef double distribution(lehr_random *random);

/* offset + scale * draw. Each block has a place of its own in the tensor's stream, so threads change nothing. */
static void fill(lehr_tensor *tensor, distribution *draw, double offset, double scale) {
    enum { BLOCK = 1024, POSITIONS_PER_BLOCK = 4 * BLOCK, WORTH_THREADS = 64 * BLOCK };
    if (!tensor)
        return;
    const lehr_random stream = {.seed = tensor->context->seed, .stream = draw ? tensor->context->draws++ : 0};
    if (draw && tensor->context->skips_draws)
        return;
    tensor->mirror.freshness = LEHR_HOST_IS_NEWER;
#pragma omp parallel for schedule(static) if (tensor->count >= WORTH_THREADS) num_threads(lehr_team_size())
    for (int64_t start = 0; start < tensor->count; start += BLOCK) {
        lehr_random random = stream;
        random.position = (uint64_t)(start / BLOCK) * POSITIONS_PER_BLOCK;
        lehr_scalar numbers[BLOCK];
        const int64_t count = lehr_min(BLOCK, tensor->count - start);
        for (int64_t i = 0; i < count; i++)
            numbers[i] = lehr_scalar_from_real(tensor->dtype, draw ? offset + scale * draw(&random) : offset);
        lehr_scalars_store(numbers, tensor->dtype, element_at(tensor, start), 1, count);
    }
}

void lehr_tensor_fill(lehr_tensor *tensor, double value) { fill(tensor, NULL, value, 0); }

void lehr_tensor_fill_uniform(lehr_tensor *tensor, double low, double high) {
    fill(tensor, lehr_random_uniform, low, high - low);
}

void lehr_tensor_fill_normal(lehr_tensor *tensor, double mean, double deviation) {
    fill(tensor, lehr_random_normal, mean, deviation);
}

bool lehr_is_size_name(const char *name) {
    return name && (isalpha((unsigned char)*name) || *name == '_' || (unsigned char)*name > SCHAR_MAX) &&
           !strchr(name, '.');
}

void lehr_mark_dynamic(lehr_tensor *tensor, int axis, const char *name) {
    lehr_mark_dynamic_range(tensor, axis, name, 0, INT64_MAX);
}

void lehr_mark_dynamic_range(lehr_tensor *tensor, int axis, const char *name, int64_t min, int64_t max) {
    if (!tensor || lehr_failed(tensor->context))
        return;
    if (axis < -tensor->rank || axis >= tensor->rank)
        lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                  "mark_dynamic: the tensor has %d axes, so no axis %d; count from 0", tensor->rank, axis);
    else if (!lehr_is_size_name(name))
        lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                  "mark_dynamic: axis %d needs a name that starts with a letter and holds no dot, such as \"B\"", axis);
    else if (min < 0 || min > max)
        lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                  "mark_dynamic: the range of %s is %" PRId64 " to %" PRId64 "; use 0 <= min <= max", name, min, max);
    else
        tensor->mark[axis < 0 ? axis + tensor->rank : axis] =
            (lehr_mark){lehr_sizes_symbol(&tensor->context->sizes, name), min, max};
}
