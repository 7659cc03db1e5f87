/* From a recorded graph to a loaded library of loops. */
#ifndef LEHR_BACKEND_CPU_COMPILE_H
#define LEHR_BACKEND_CPU_COMPILE_H

#include "backend/cpu/isa.h"
#include "ir/program.h"

/* As lehr_device_ops' compile. */
lehr_program *lehr_cpu_compile(const lehr_graph *recorded, const lehr_target *target, const lehr_isa *isa,
                               const lehr_logger *logger, lehr_description *description);

#endif
