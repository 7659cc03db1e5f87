/* The CPU backend: fused kernels as generated SIMD code, on all cores. */
#ifndef LEHR_CPU_BACKEND_H
#define LEHR_CPU_BACKEND_H

#include "ir/program.h"

/* Fails with LEHR_ERROR_FILE if only the C compiler is at fault, so that the step could run without one. */
lehr_compiler lehr_cpu_compile;

#endif
