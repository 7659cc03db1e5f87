/* Primary contexts, and each thread's stack of them. */
#include <pthread.h>

#include "driver/queue.h"
#include "machine/memory.h"

enum { MAX_DEPTH = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sim_context contexts[SIM_MAX_DEVICES];
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

int sim_lock(void) { return pthread_mutex_lock(&lock); }

void sim_unlock(const int *held) {
    (void)held;
    pthread_mutex_unlock(&lock);
}

int sim_current_device(void) { return (int)(stack[depth - 1] - contexts); }

CUresult sim_check_context(const char *call) {
    if (!sim_driver.is_started)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!depth)
        return sim_report(CUDA_ERROR_INVALID_CONTEXT, "%s: this thread has no current context", call);
    if (!stack[depth - 1]->references)
        return sim_report(CUDA_ERROR_INVALID_CONTEXT, "%s: the current context was released", call);
    SIM_TRY(sim_check_capture(call));
    return sim_driver.sticky_error;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    SIM_LOCK();
    SIM_TRY(sim_check_device(device));
    contexts[device].references++;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    SIM_LOCK();
    if (device < 0 || device >= SIM_MAX_DEVICES || !contexts[device].references)
        return sim_report(CUDA_ERROR_INVALID_CONTEXT, "the context of device %d is released too often", device);
    return --contexts[device].references ? CUDA_SUCCESS : sim_finish_device(device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    SIM_LOCK();
    SIM_TRY(sim_check_device(device));
    *flags = 0;
    *is_active = contexts[device].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = depth ? stack[depth - 1] : NULL;
    return sim_driver.is_started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    if ((uintptr_t)context - (uintptr_t)contexts >= sizeof contexts)
        return sim_report(CUDA_ERROR_INVALID_CONTEXT, "%p is no context", (void *)context);
    if (depth == MAX_DEPTH)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "%d contexts were pushed and never popped", depth);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    if (!depth)
        return sim_report(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context to pop");
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    SIM_ENTER();
    *device = sim_current_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    SIM_ENTER();
    return sim_finish_device(sim_current_device());
}
