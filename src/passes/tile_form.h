/* How a contraction maps onto the register tile, which multiplies single elements of A by vectors of B. */
#ifndef LEHR_PASSES_TILE_FORM_H
#define LEHR_PASSES_TILE_FORM_H

#include "kernel/kernel.h"
#include "ops/ops.h"

typedef struct {
    char column; /* the result's letter that the vectors run along; 0 if none can be */
    int a, b;    /* which operand is which: B has the column letter */
} lehr_tile_form;

lehr_tile_form lehr_tile_form_of(const lehr_node *contraction);
/* Whether both operands are used often enough for a tile to pay, and there is one for their dtype. */
bool lehr_suits_tile(lehr_graph *g, const lehr_node *n);
/* The side's axis that has the letter, or another letter of its window; -1 if none has. */
int lehr_counterpart_axis(const lehr_contract_attributes *c, int side, char letter);

/* Finds the node as a strided view of a stored one; false if it is not such a view. */
bool lehr_strides_of(lehr_lowering *l, const lehr_node *n, lehr_strided *view);
/* The same, but the buffer may have another dtype, whose elements give the node's by one conversion. */
bool lehr_strides_before_conversion(lehr_lowering *l, const lehr_node *n, lehr_strided *view);
/* `views` are the two operands. The rows follow the node's layout, whose innermost axis is the column. */
lehr_contraction lehr_contraction_of(const lehr_lowering *l, const lehr_node *n, const lehr_strided *views);

#endif
