/* The CPU backend: fused kernels as generated SIMD code, on all cores. */
#ifndef LEHR_BACKEND_CPU_BACKEND_H
#define LEHR_BACKEND_CPU_BACKEND_H

#include "backend/cpu/isa.h"
#include "ir/program.h"

/* Fails with LEHR_ERROR_FILE if only the C compiler is at fault, so that the step could run without one. */
lehr_program *lehr_cpu_compile(const lehr_graph *recorded, const lehr_isa *isa, const lehr_logger *logger,
                               lehr_description *description);

#endif
