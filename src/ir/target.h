/* A target: what the passes and the scheduler know of the backend that they compile for. */
#ifndef LEHR_IR_TARGET_H
#define LEHR_IR_TARGET_H

#include "ir/op.h"

typedef struct {
    /* A bit for each 16-bit dtype that its contractions take. Operands of any other are widened to f32 first. */
    unsigned multiplies;
    /* Whether the graph becomes fused kernels. If not, it runs op by op, and the rest of this struct is unused. */
    bool fuses;
    /* Whether a contraction converts between f32 and 16 bits as it reads an operand, so that no cast of a weight is
     * stored. */
    bool converts_operands;
    /* Whether it has a kernel for this node of a routine that could also be decomposed. */
    bool (*runs_routine)(const lehr_node *n);
    /* The most columns for which a contraction's epilogue may reduce along its rows. */
    int64_t widest_reducing_epilogue;
    /* How many rows a chain of kernels (schedule/chain.c) processes at a time; 0 to form no chains. */
    int64_t chain_rows;
} lehr_target;

#endif
