/* How a contraction meets the register tile, which multiplies single elements of A by vectors of B. */
#ifndef LEHR_PASSES_TILE_FORM_H
#define LEHR_PASSES_TILE_FORM_H

#include "ops/ops.h"

typedef struct {
    char column; /* the result's letter that the vectors run along; 0 if none can be */
    int a, b;    /* which operand is which: B has the column letter */
} lehr_tile_form;

lehr_tile_form lehr_tile_form_of(const lehr_node *contraction);

#endif
