/* Runs a product through cuBLASLt. The first time, lehr's own tile makes its first rows too, and the two must agree. */
#include <math.h>

#include "backend/cuda/execute.h"
#include "backend/cuda/launch.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/plain_product.h"
#include "base/integers.h"

static bool is_for_library(const lehr_gpu_run *run, const lehr_gpu_launch *l) {
    return l->product && run->program->gpu->uses.cublas && !l->product->is_unsupported;
}

bool lehr_awaits_check(const lehr_gpu_run *run, const lehr_gpu_launch *l) {
    return is_for_library(run, l) && l->product->plain->checks_left > 0;
}

static void give_up_library(const lehr_gpu_run *run, const lehr_gpu_launch *l, const char *fault) {
    const lehr_gpu_program *p = run->program;
    p->gpu->uses.cublas = false;
    lehr_log_warning(p->gpu->base.request.logger,
                     "cuda: cuBLASLt %s in %s, so lehr's own kernels take its place; please report this, with the "
                     "output of lehr doctor",
                     fault, p->kernels.at[p->commands.at[l->command].kernels.at[0]].name);
}

/* Whether the library took the product. */
static bool multiply(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream) {
    lehr_library_product *product = l->product;
    const lehr_plain_product *plain = product->plain;
    char *const addresses[] = {lehr_address_of_buffer(run, plain->b.buffer) + product->b_offset,
                               lehr_address_of_buffer(run, plain->a.buffer) + product->a_offset,
                               lehr_address_of_buffer(run, plain->result)};
    const cublasStatus_t status = lehr_cublas_multiply(&run->program->gpu->cublas, &product->call, addresses,
                                                       lehr_address_of_buffer(run, plain->workspace), stream);
    product->is_unsupported = status == LEHR_CUBLAS_STATUS_NOT_SUPPORTED;
    if (status != LEHR_CUBLAS_STATUS_SUCCESS && !product->is_unsupported)
        give_up_library(run, l, "failed");
    return status == LEHR_CUBLAS_STATUS_SUCCESS;
}

/* The check */

/* The buffer's first elements; NULL on failure. */
static const lehr_scalar *fetch(const lehr_gpu_run *run, int buffer, int64_t count, lehr_arena *arena) {
    const lehr_dtype dtype = run->program->buffers.at[buffer].dtype;
    const int64_t bytes = count * (int64_t)lehr_dtype_bytes(dtype);
    char *elements = LEHR_NEW(arena, char, bytes);
    lehr_scalar *numbers = LEHR_NEW(arena, lehr_scalar, count);
    if (!elements || !numbers ||
        !lehr_gpu_memory.download(&run->program->gpu->base, elements, lehr_address_of_buffer(run, buffer), bytes))
        return NULL;
    lehr_scalars_load(numbers, dtype, elements, 1, count);
    return numbers;
}

typedef enum { AGREE, DIFFER, SHOW_NOTHING } verdict;

static verdict compare(const lehr_cublas_product *call, const lehr_scalar *got, const lehr_scalar *want,
                       int64_t count) {
    const lehr_dtype dtype = call->matrix[2].dtype;
    const double least_f16 = 0x1p-24, share = call->uses_tf32 || lehr_is_half(dtype) ? 0x1p-6 : 0x1p-10;
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(want[i].real) ? fmax(largest, fabs(want[i].real)) : INFINITY;
    const double tolerance = share * largest + (dtype == LEHR_F16 ? least_f16 : 0);
    if (largest == 0 || isinf(lehr_scalar_from_real(dtype, largest + tolerance).real))
        return SHOW_NOTHING;
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(got[i].real - want[i].real) <= tolerance))
            return DIFFER;
    return AGREE;
}

/* Whether the library's result stands. */
static bool multiply_and_check(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream, lehr_arena *arena) {
    enum { MOST_COMPARED = 1 << 20 };
    const lehr_library_product *product = l->product;
    lehr_plain_product *plain = product->plain;
    const int64_t count = lehr_min(product->first_elements, MOST_COMPARED);
    const lehr_scalar *want =
        lehr_queue_kernel(run, &product->first_tiles, stream) ? fetch(run, plain->parts, count, arena) : NULL;
    const lehr_scalar *got = want && multiply(run, l, stream) ? fetch(run, plain->result, count, arena) : NULL;
    if (!got)
        return false;
    const verdict found = compare(&product->call, got, want, count);
    plain->checks_left = found == SHOW_NOTHING ? plain->checks_left - 1 : 0;
    if (found == DIFFER)
        give_up_library(run, l, "gave wrong numbers");
    return found != DIFFER;
}

bool lehr_queue_library_product(const lehr_gpu_run *run, const lehr_gpu_launch *l, CUstream stream) {
    lehr_arena arena = {.error = run->arguments->error};
    const bool is_done = lehr_awaits_check(run, l) ? multiply_and_check(run, l, stream, &arena)
                                                   : is_for_library(run, l) && multiply(run, l, stream);
    lehr_arena_release(&arena);
    return is_done || (run->arguments->error->status == LEHR_OK && lehr_queue_kernel(run, l, stream));
}
