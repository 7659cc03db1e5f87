#include "backend/cuda/gpu.h"

bool lehr_gpu_check(const lehr_gpu *gpu, CUresult result, const char *action) {
    if (result == LEHR_CUDA_SUCCESS)
        return true;
    const lehr_device_request *request = &gpu->base.request;
    if (result == LEHR_CUDA_ERROR_OUT_OF_MEMORY)
        return lehr_error_set(request->error, LEHR_ERROR_MEMORY,
                              "cuda:%d has too little memory left to %s; end other programs that use it, or choose "
                              "another GPU",
                              request->index, action);
    const char *remedy = !gpu->context ? "check nvidia-smi, or choose another device"
                         : gpu->waits_after_each_launch
                             ? "please report this, with the output of lehr doctor"
                             : "run lehr doctor, and set LEHR_CUDA_SYNC=1 to have a kernel at fault named";
    return lehr_error_set(request->error, LEHR_ERROR_DEVICE, "cuda:%d failed to %s: %s (error %u); %s", request->index,
                          action, lehr_driver_error_text(&gpu->driver, result), result, remedy);
}

bool lehr_gpu_enter(const lehr_gpu *gpu) {
    return lehr_gpu_check(gpu, gpu->driver.set_context(gpu->context), "become the current GPU");
}
