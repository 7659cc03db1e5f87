/* A running sum along one axis of a dense array. */
#ifndef LEHR_OPS_SCAN_H
#define LEHR_OPS_SCAN_H

#include "ops/ops.h"

extern const lehr_op lehr_op_scan;
typedef struct {
    int axis;
    int from_end;
} lehr_scan_attributes;

#endif
