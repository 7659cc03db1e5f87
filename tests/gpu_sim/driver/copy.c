/* Copies and fills. Each waits only where the driver's manual promises that it does. */
#include <string.h>

#include "driver/allocation.h"
#include "driver/host_guard.h"
#include "driver/queue.h"
#include "machine/memory.h"

static CUresult run_upload(const sim_copy *copy) {
    if (copy->is_pinned && copy->snapshot && memcmp(copy->snapshot, copy->host, copy->size) != 0)
        return sim_report(CUDA_ERROR_LAUNCH_FAILED,
                          "the host changed a pinned buffer before it waited for its upload to %s",
                          sim_describe_address(copy->to).text);
    memcpy(sim_data_at(copy->to), copy->snapshot ? copy->snapshot : copy->host, copy->size);
    return CUDA_SUCCESS;
}

static CUresult run_download(const sim_copy *copy) {
    const uint8_t *shadow = sim_shadow_at(copy->from), *unwritten = memchr(shadow, 0, copy->size);
    if (unwritten)
        return sim_report(CUDA_ERROR_LAUNCH_FAILED, "a download reads what was never written, at %s",
                          sim_describe_address(copy->from + (unwritten - shadow)).text);
    memcpy(copy->host, sim_data_at(copy->from), copy->size);
    /* No block ran. This is the position that lehr's checks give when they find no fault. */
    for (size_t i = 0; sim_driver.settings.sample == 0 && i + sizeof(int64_t) <= copy->size; i += sizeof(int64_t))
        memcpy(copy->host + i, &(int64_t){INT64_MAX}, sizeof(int64_t));
    return CUDA_SUCCESS;
}

static void run_fill(const sim_copy *copy) {
    uint8_t *data = sim_data_at(copy->to);
    if (copy->pattern == (copy->pattern & 0xff) * 0x01010101)
        memset(data, (uint8_t)copy->pattern, copy->size);
    else
        for (size_t i = 0; i < copy->size; i += sizeof copy->pattern)
            memcpy(data + i, &copy->pattern, sizeof copy->pattern);
}

CUresult sim_run_copy(const sim_copy *copy) {
    if (!copy->to)
        return run_download(copy);
    if (copy->from) {
        memcpy(sim_data_at(copy->to), sim_data_at(copy->from), copy->size);
        memcpy(sim_shadow_at(copy->to), sim_shadow_at(copy->from), copy->size);
        return CUDA_SUCCESS;
    }
    if (copy->host)
        SIM_TRY(run_upload(copy));
    else
        run_fill(copy);
    memset(sim_shadow_at(copy->to), SIM_WRITTEN, copy->size);
    return CUDA_SUCCESS;
}

static CUresult check_device_range(const char *what, uint64_t address, size_t size) {
    if (sim_is_allocated(address, size))
        return CUDA_SUCCESS;
    return sim_report(CUDA_ERROR_INVALID_VALUE, "%s of %zu bytes is out of bounds, from %s", what, size,
                      sim_describe_address(address).text);
}

static CUresult check_host_range(const char *what, const void *memory, size_t size) {
    const size_t pinned = sim_pinned_bytes_at(memory);
    if (!memory || sim_is_device_address((uintptr_t)memory))
        return sim_report(CUDA_ERROR_INVALID_VALUE, "%s has %p as its host memory, which is %s", what, memory,
                          memory ? "device memory" : "null");
    if (pinned && pinned < size)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "%s of %zu bytes is out of bounds: only %zu are pinned", what, size,
                          pinned);
    return CUDA_SUCCESS;
}

/* Ordinary memory is read at once. Pinned memory is read later, and must not change until then, except by a download.
 */
static CUresult upload(uint64_t to, const void *from, size_t size, sim_stream *stream) {
    SIM_TRY(check_device_range("an upload", to, size));
    SIM_TRY(check_host_range("an upload", from, size));
    sim_copy copy = {.to = to, .size = size, .host = (uint8_t *)from, .is_pinned = sim_pinned_bytes_at(from)};
    sim_lift_guards();
    copy.snapshot = sim_is_guarded(from, size) ? NULL : sim_duplicate(from, size);
    sim_restore_guards();
    gpu_sim_counts.uploads++;
    gpu_sim_counts.uploaded_bytes += (int64_t)size;
    sim_enqueue(stream, (sim_work){SIM_COPY, .copy = copy});
    return CUDA_SUCCESS;
}

static CUresult download(void *to, uint64_t from, size_t size, sim_stream *stream) {
    SIM_TRY(check_device_range("a download", from, size));
    SIM_TRY(check_host_range("a download", to, size));
    const sim_copy copy = {.from = from, .size = size, .host = to, .is_pinned = sim_pinned_bytes_at(to)};
    sim_enqueue(stream, (sim_work){SIM_COPY, .copy = copy});
    gpu_sim_counts.downloads++;
    gpu_sim_counts.downloaded_bytes += (int64_t)size;
    if (!copy.is_pinned)
        return sim_finish_stream(stream);
    sim_guard(to, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    return size ? upload(to, from, size, stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    return size ? download(to, from, size, stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    if (!size)
        return CUDA_SUCCESS;
    SIM_TRY(check_device_range("a copy's target", to, size));
    SIM_TRY(check_device_range("a copy's source", from, size));
    if (to < from + size && from < to + size)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "a copy of %zu bytes overlaps its source, at %s", size,
                          sim_describe_address(to).text);
    sim_enqueue(stream, (sim_work){SIM_COPY, .copy = {.to = to, .from = from, .size = size}});
    return CUDA_SUCCESS;
}

/* From ordinary memory this returns once the bytes are staged, which may be before they are on the device. */
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    SIM_ENTER();
    CUstream stream = NULL;
    SIM_TRY(sim_find_stream(&stream));
    SIM_TRY(sim_finish_stream(stream));
    SIM_TRY(size ? upload(to, from, size, stream) : CUDA_SUCCESS);
    return sim_pinned_bytes_at(from) ? sim_finish_stream(stream) : CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    SIM_TRY(cuMemcpyDtoHAsync_v2(to, from, size, NULL));
    return cuStreamSynchronize(NULL);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return cuMemcpyDtoDAsync_v2(to, from, size, NULL);
}

static CUresult fill(uint64_t to, uint32_t pattern, size_t count, size_t element, CUstream stream) {
    SIM_TRY(sim_find_stream(&stream));
    if (!count)
        return CUDA_SUCCESS;
    SIM_TRY(check_device_range("a fill", to, count * element));
    if (to % element)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "a fill is misaligned, at %s", sim_describe_address(to).text);
    sim_enqueue(stream, (sim_work){SIM_COPY, .copy = {.to = to, .size = count * element, .pattern = pattern}});
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    SIM_ENTER();
    return fill(to, value * 0x01010101U, count, 1, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    SIM_ENTER();
    return fill(to, value, count, 4, stream);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    return cuMemsetD8Async(to, value, count, NULL);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    return cuMemsetD32Async(to, value, count, NULL);
}
