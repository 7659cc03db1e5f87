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
#include "runtime/sharding.h"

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
    const bool is_new = !tensor->memory.bytes;
    if (!lehr_memory_reserve(&tensor->memory, bytes, kept, &tensor->context->error))
        return false;
    if (is_new)
        lehr_memory_clear(&tensor->memory, bytes);
    else
        memset(tensor->memory.bytes + kept, 0, (size_t)(bytes - kept));
    return true;
}

bool lehr_tensor_reshape(lehr_tensor *tensor, lehr_dtype dtype, lehr_ints shape) {
    int64_t count = 0;
    if (!lehr_need_whole(tensor, "tensor") || !count_elements(tensor->context, dtype, shape, &count) ||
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
    if (lehr_tensor_reshape(tensor, dtype, shape)) {
        tensor->is_as_filled = true;
        return tensor;
    }
    lehr_tensor_destroy(tensor);
    return NULL;
}

void lehr_tensor_borrow(lehr_tensor *tensor, void *data) {
    static char nothing;
    if (!tensor || !lehr_need_whole(tensor, "tensor_borrow"))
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

int64_t lehr_tensor_count(const lehr_tensor *tensor) {
    return !tensor ? 0 : lehr_is_sharded(tensor) ? tensor->sharding.count : tensor->count;
}

lehr_ints lehr_tensor_shape(const lehr_tensor *tensor) {
    if (tensor && lehr_is_sharded(tensor))
        return (lehr_ints){tensor->sharding.rank, tensor->sharding.shape};
    return tensor ? (lehr_ints){tensor->rank, tensor->shape} : LEHR_SCALAR;
}

static bool has_element(const lehr_tensor *tensor, int64_t position) {
    return tensor &&
           ((position >= 0 && position < lehr_tensor_count(tensor)) ||
            lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                      "tensor: there is no element %" PRId64 " among %" PRId64 "; count from 0, in row-major order",
                      position, lehr_tensor_count(tensor)));
}

static int64_t byte_offset(const lehr_tensor *tensor, int64_t position) {
    return position * (int64_t)lehr_dtype_bytes(tensor->dtype);
}

double lehr_tensor_get(const lehr_tensor *tensor, int64_t position) {
    if (!has_element(tensor, position) || !lehr_need_whole((lehr_tensor *)tensor, "tensor_get"))
        return NAN;
    const char *elements = lehr_tensor_for_reading(tensor);
    lehr_scalar number;
    lehr_scalars_load(&number, tensor->dtype, elements + byte_offset(tensor, position), 1, 1);
    return lehr_scalar_cast(number, tensor->dtype, LEHR_F64).real;
}

/* All ranks make the same calls on a sharded tensor, and each keeps what falls in its piece. */
void lehr_tensor_set(lehr_tensor *tensor, int64_t position, double value) {
    if (!has_element(tensor, position))
        return;
    if (!lehr_make_whole(tensor))
        position -= lehr_own_piece(tensor).start;
    char *elements = lehr_tensor_for_writing(tensor);
    const lehr_scalar number = lehr_scalar_from_real(tensor->dtype, value);
    if (position >= 0 && position < tensor->count)
        lehr_scalars_store(&number, tensor->dtype, elements + byte_offset(tensor, position), 1, 1);
}

/* Each block of the whole has a place of its own in the stream, so neither threads nor sharding change a number. */
void lehr_repeat_fill(lehr_tensor *tensor) {
    enum { BLOCK = 1024, POSITIONS_PER_BLOCK = 4 * BLOCK, WORTH_THREADS = 64 * BLOCK };
    const lehr_fill f = tensor->fill;
    const lehr_range own = lehr_own_piece(tensor);
    const int64_t end = own.start + own.count;
    tensor->mirror.freshness = LEHR_HOST_IS_NEWER;
    tensor->is_as_filled = !tensor->mirror.is_exposed;
#pragma omp parallel for schedule(static) if (tensor->count >= WORTH_THREADS) num_threads(lehr_team_size())
    for (int64_t start = own.start / BLOCK * BLOCK; start < end; start += BLOCK) {
        lehr_random random = f.stream;
        random.position = (uint64_t)(start / BLOCK) * POSITIONS_PER_BLOCK;
        lehr_scalar numbers[BLOCK];
        const int64_t count = lehr_min(BLOCK, end - start), skipped = lehr_max(own.start - start, 0);
        for (int64_t i = 0; i < count; i++)
            numbers[i] = lehr_scalar_from_real(tensor->dtype, f.draw ? f.offset + f.scale * f.draw(&random) : f.offset);
        lehr_scalars_store(numbers + skipped, tensor->dtype,
                           tensor->memory.bytes + byte_offset(tensor, start + skipped - own.start), 1, count - skipped);
    }
}

static void fill(lehr_tensor *tensor, double (*draw)(lehr_random *random), double offset, double scale) {
    if (!tensor)
        return;
    const lehr_random stream = draw ? (lehr_random){tensor->context->seed, tensor->context->draws++} : (lehr_random){0};
    if (draw && tensor->context->skips_draws)
        return;
    tensor->fill = (lehr_fill){draw, offset, scale, stream};
    lehr_repeat_fill(tensor);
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
