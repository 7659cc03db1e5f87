/* The table of backends. */
#include "backend/cpu/device.h"
#include "backend/cuda/device.h"
#include "backend/eager/backend.h"

static const lehr_device_ops *const backends[] = {
    [LEHR_BACKEND_CPU] = &lehr_cpu_device,
    [LEHR_BACKEND_EAGER] = &lehr_eager_device,
    [LEHR_BACKEND_CUDA] = &lehr_cuda_device,
};

const lehr_device_ops *lehr_backend_ops(lehr_backend backend) {
    return (unsigned)backend < LEHR_LENGTH(backends) ? backends[backend] : NULL;
}
