/* Finds the temporaries that a loop can store over an operand which it is the last to read. The stores then meet lines
 * that are in cache already, and the step needs less memory. */
#ifndef LEHR_BACKEND_CPU_IN_PLACE_H
#define LEHR_BACKEND_CPU_IN_PLACE_H

#include "backend/cpu/program.h"

/* Fills in the program's `overwrites`, once its kernels are known. */
void lehr_find_overwrites(lehr_cpu_program *p, const lehr_schedule *schedule);

#endif
