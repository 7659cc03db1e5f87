/* Measures what the machine can do at best, on as many threads as a step has. */
#ifndef LEHR_BACKEND_CPU_PEAK_H
#define LEHR_BACKEND_CPU_PEAK_H

#include "backend/cpu/isa.h"
#include "base/error.h"

/* In f32. */
double lehr_peak_flops_per_second(const lehr_isa *isa);
/* Of main memory, read and written. 0 on failure. */
double lehr_peak_bytes_per_second(const lehr_isa *isa, lehr_error *error);

/* Of level 2 or 3; 0 if the system does not say. */
int64_t lehr_cache_bytes(int level);

#endif
