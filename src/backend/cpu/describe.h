/* Tells lehr_explain about a program that has just been generated. Use it within lehr_protect. */
#ifndef LEHR_BACKEND_CPU_DESCRIBE_H
#define LEHR_BACKEND_CPU_DESCRIBE_H

#include "backend/cpu/program.h"

void lehr_cpu_describe(lehr_cpu_program *p, const lehr_graph *g, const lehr_schedule *schedule, const char *source,
                       lehr_description *description);

#endif
