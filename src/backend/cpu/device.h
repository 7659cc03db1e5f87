/* The CPU backend: fused kernels as generated SIMD code, on all cores. */
#ifndef LEHR_BACKEND_CPU_DEVICE_H
#define LEHR_BACKEND_CPU_DEVICE_H

#include "backend/device.h"

extern const lehr_device_ops lehr_cpu_device;

#endif
