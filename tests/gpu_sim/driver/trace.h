/* The file that GPU_SIM_TRACE names: a line of JSON for each kernel that runs, and for each wait of the host. */
#ifndef GPU_SIM_TRACE_H
#define GPU_SIM_TRACE_H

#include "machine/launch.h"

CUresult sim_start_trace(const char *path); /* with null or "", there is none */
bool sim_is_tracing(void);
void sim_trace_kernel(const sim_launch *launch);
void sim_trace_wait(void);

#endif
