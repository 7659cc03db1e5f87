/* Allocating device memory and pinned memory. Freeing either waits for the device, as it does on hardware. */
#include "driver/allocation.h"

#include <string.h>
#include <sys/mman.h>

#include "driver/host_guard.h"
#include "driver/queue.h"
#include "machine/memory.h"

typedef struct {
    uint8_t *start;
    size_t size;
} pinned_block;

static SIM_ARRAY(pinned_block) pinned;

static uint64_t available_bytes(void) {
    const uint64_t total = sim_driver.settings.memory_bytes;
    return total - SIM_MIN(total, sim_memory.used[sim_current_device()]);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    SIM_ENTER();
    *available = available_bytes();
    *total = sim_driver.settings.memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    SIM_ENTER();
    if (!size)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "cuMemAlloc: the size is 0");
    sim_install_guard();
    *address = size <= available_bytes() ? sim_memory_allocate(sim_current_device(), size) : 0;
    gpu_sim_counts.allocations += *address != 0;
    if (*address && sim_driver.settings.sample != SIM_NO_SAMPLE) /* most blocks will not write their part */
        memset(sim_shadow_at(*address), SIM_WRITTEN, size);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    SIM_ENTER();
    SIM_TRY(sim_finish_device(sim_current_device()));
    if (address && !sim_memory_free(address))
        return sim_report(CUDA_ERROR_INVALID_VALUE, "cuMemFree: no allocation starts at %s",
                          sim_describe_address(address).text);
    gpu_sim_counts.frees += address != 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
    SIM_ENTER();
    (void)flags;
    *memory = size ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    if (*memory == MAP_FAILED) {
        *memory = NULL;
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    gpu_sim_counts.allocations += size != 0;
    if (size)
        SIM_APPEND(pinned) = (pinned_block){memset(*memory, 0xff, size), size}; /* It need not start as zeros. */
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **memory, size_t size) { return cuMemHostAlloc(memory, size, 0); }

CUresult cuMemFreeHost(void *memory) {
    SIM_ENTER();
    SIM_TRY(sim_finish_device(sim_current_device()));
    for (size_t i = 0; i < pinned.count; i++) {
        if (pinned.items[i].start == memory) {
            gpu_sim_counts.frees++;
            munmap(memory, pinned.items[i].size);
            pinned.items[i] = pinned.items[--pinned.count];
            return CUDA_SUCCESS;
        }
    }
    return memory ? sim_report(CUDA_ERROR_INVALID_VALUE, "cuMemFreeHost: %p is not pinned", memory) : CUDA_SUCCESS;
}

size_t sim_pinned_bytes_at(const void *memory) {
    for (size_t i = 0; i < pinned.count; i++) {
        const size_t offset = (uintptr_t)memory - (uintptr_t)pinned.items[i].start;
        if (offset < pinned.items[i].size)
            return pinned.items[i].size - offset;
    }
    return 0;
}
