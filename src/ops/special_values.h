/* The values of the special functions, with PyTorch's at their poles and outside their domains. */
#ifndef LEHR_OPS_SPECIAL_VALUES_H
#define LEHR_OPS_SPECIAL_VALUES_H

#include <lehr/special.h>

/* A function of one operand ignores `b`. */
double lehr_special_value(lehr_special_function function, double a, double b);

#endif
