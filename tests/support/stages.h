/* Takes the graph that is being recorded through the compiler's stages, without running it. */
#ifndef LEHR_TESTS_STAGES_H
#define LEHR_TESTS_STAGES_H

#include "kernel/kernel.h"
#include "support/steps.h"

/* An f32 input whose first axis is the symbol B. */
lehr_value batch_in(lehr_graph *g, lehr_ints other_axes);

/* The results last as long as the recording. The pass may be NULL. */
const char *text_after(lehr_graph *g, void (*pass)(lehr_graph *g));
const lehr_schedule *schedule_of(lehr_graph *g);

#endif
