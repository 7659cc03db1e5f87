#include <string.h>

#include "driver/queue.h"
#include "machine/memory.h"

CUresult gpu_sim_queue_call(CUstream stream, gpu_sim_function *function, const void *details, size_t detail_bytes,
                            const gpu_sim_range *ranges, size_t count) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    for (const gpu_sim_range *r = ranges; r < ranges + count; r++)
        if (r->size && !sim_is_allocated(r->address, r->size))
            return sim_report(CUDA_ERROR_INVALID_VALUE, "a library's call on %zu bytes is out of bounds, from %s",
                              (size_t)r->size, sim_describe_address(r->address).text);
    const sim_call call = {function, sim_duplicate(details, detail_bytes),
                           sim_duplicate(ranges, count * sizeof *ranges), count, detail_bytes};
    return sim_enqueue_or_capture(stream, (sim_work){SIM_CALL, .call = call});
}

CUresult sim_run_call(const sim_call *call) {
    if (sim_driver.settings.sample != SIM_NO_SAMPLE)
        return CUDA_SUCCESS;
    for (gpu_sim_range *r = call->ranges; r < call->ranges + call->count; r++) {
        r->bytes = sim_data_at(r->address);
        const uint8_t *shadow = sim_shadow_at(r->address);
        const uint8_t *unwritten = r->is_written || !r->size ? NULL : memchr(shadow, 0, r->size);
        if (unwritten)
            return sim_report(CUDA_ERROR_LAUNCH_FAILED, "a library's call reads what was never written, at %s",
                              sim_describe_address(r->address + (unwritten - shadow)).text);
    }
    SIM_TRY(call->function(call->details, call->ranges, call->count));
    for (const gpu_sim_range *r = call->ranges; r < call->ranges + call->count; r++)
        if (r->is_written && r->size)
            memset(sim_shadow_at(r->address), SIM_WRITTEN, r->size);
    return CUDA_SUCCESS;
}

void gpu_sim_end_hang(void) {
    CUresult hangs = CUDA_ERROR_NOT_READY;
    atomic_compare_exchange_strong(&sim_driver.sticky_error, &hangs, CUDA_SUCCESS);
}
