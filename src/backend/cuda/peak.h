/* Measures a GPU's peaks: TF32 products by mma.sync, and reads of its main memory. */
#ifndef LEHR_BACKEND_CUDA_PEAK_H
#define LEHR_BACKEND_CUDA_PEAK_H

#include "backend/device.h"

bool lehr_measure_gpu_peaks(lehr_device *device, lehr_peaks *peaks);

#endif
