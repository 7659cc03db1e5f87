/* The CUDA backend: generated kernels on an NVIDIA GPU. */
#ifndef LEHR_BACKEND_CUDA_DEVICE_H
#define LEHR_BACKEND_CUDA_DEVICE_H

#include "backend/device.h"

extern const lehr_device_ops lehr_cuda_device;

#endif
