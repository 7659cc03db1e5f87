/* Records random graphs. A seed gives the same graph in every take: at each of its sizes, and in any precision.
 *
 * Inputs are small multiples of a power of two, and each value carries a proof of whether it is exact in f32. Only
 * exact values are compared, or differentiated through a kink. So ties are common, and rounding never decides one. */
#ifndef LEHR_TESTS_RANDOM_GRAPH_H
#define LEHR_TESTS_RANDOM_GRAPH_H

#include "support/steps.h"

enum {
    SIZE_SETS = 3,
    GRAPHS_PER_PROGRAM = 8, /* since starting the C compiler costs more than a graph does */
};

/* Only every other program has ops that can fail a step, and so a gate before its assignments. */
static inline bool may_fail(uint64_t seed) { return seed / GRAPHS_PER_PROGRAM % 2; }

typedef enum {
    OWN_PRECISION, /* f32 or f64, as the seed has it */
    ALL_F64,
    JITTERED_F32, /* each inexact value is off by some ulps, which shows how far rounding can move a result */
} precision;

typedef struct {
    int size_set;
    precision precision;
    int jitter_seed;
} take;

/* The graph's inputs and outputs. They belong to the context. */
typedef struct {
    LEHR_LIST(lehr_tensor *) tensors;
    lehr_dtype real; /* the seed's own precision */
    bool is_dynamic; /* otherwise all sets of sizes are the same */
} random_graph;

/* Adds to the recording a graph that shares nothing with those of other seeds. */
random_graph record_random_graph(lehr_graph *g, uint64_t seed, take how, lehr_arena *arena);

#endif
