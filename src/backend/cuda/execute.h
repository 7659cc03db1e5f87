/* Runs a step: finds its plan and its memory, and queues its launches. */
#ifndef LEHR_BACKEND_CUDA_EXECUTE_H
#define LEHR_BACKEND_CUDA_EXECUTE_H

#include "backend/cuda/program.h"

bool lehr_gpu_execute(lehr_program *program, const lehr_arguments *arguments);
/* 0 on failure. */
int64_t lehr_gpu_workspace_bytes(lehr_program *program, const lehr_arguments *arguments);

/* Builds whatever variants of functions the plan needs and the program lacks. `description` may be NULL. */
bool lehr_build_for_plan(lehr_gpu_program *p, const lehr_gpu_plan *plan, lehr_description *description);
/* On the device. */
char *lehr_address_of_buffer(const lehr_gpu_run *run, int id);

#endif
