/* Kept steps: a step that is recorded once and run many times, on memory and sizes that each run names. They are for
 * callers to whom recording is dear, such as another language. */
#ifndef LEHR_STEP_H
#define LEHR_STEP_H

#include "explain.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sizes, arguments and results are each numbered from 0, in the order of these calls. */

/* A dynamic size that each run gives, as if a mark had named it. The ops that are recorded check `example`. */
lehr_size lehr_step_size(lehr_graph *g, const char *name, int64_t example);
/* An input that each run gives, as a dense, row-major array. The step never writes to it. */
lehr_value lehr_step_argument(lehr_graph *g, lehr_dtype dtype, lehr_shape shape);
/* An output that each run has room for, likewise. It may overlap nothing else that the run is given. */
void lehr_step_result(lehr_graph *g, lehr_value value);

/* Ends a stage and starts the next. Stages run one by one, so the caller can compute a stage's arguments from the
 * results of earlier ones: a forward pass can pause for the gradients of its results. They are optimised together, and
 * may use each other's values. A step that pauses may assign nothing, and exchange nothing between ranks. */
void lehr_step_pause(lehr_graph *g);
/* Lets the caller change or free the argument at the next pause. What later stages need of it is handed on to them. */
void lehr_step_release(lehr_graph *g, int argument);

typedef struct lehr_step lehr_step;

/* Ends the recording as lehr_run does, but compiles and keeps it. `*step` is NULL on an error. The tensors that were
 * recorded must outlive the step, and each run uses them as they are then, with new sizes on their dynamic axes. A
 * lehr_number keeps its value. */
lehr_status lehr_keep(lehr_graph *g, lehr_step **step);
/* Frees a step sooner than its context would. */
void lehr_step_destroy(lehr_step *step);

/* A pointer may be NULL if the stage has no use for it. */
typedef struct {
    const int64_t *sizes;
    const void *const *arguments;
    void *const *results;
    void *memory; /* what the stages of one run hand on to each other; best aligned to 64 bytes */
} lehr_step_call;

/* Runs a stage, and drops any unfinished recording. Stage 0 starts a run, and draws new dropout masks. A later stage
 * needs the sizes and the memory that the earlier ones had, and may be repeated. Sizes for which the step would have
 * been recorded otherwise, or refused, give LEHR_ERROR_SHAPE and run nothing. */
lehr_status lehr_step_run(lehr_step *step, int stage, const lehr_step_call *call);
/* How much `memory` a run needs: 0 if the step has no pause, and -1 on an error. */
int64_t lehr_step_memory_bytes(lehr_step *step, const int64_t *sizes);
/* Whether the stage reads the argument. If several do, it must not change between them. */
bool lehr_step_reads(const lehr_step *step, int stage, int argument);

/* lehr_explain for all stages as one. Only a profile needs more of `call` than its sizes: the arguments. */
lehr_status lehr_step_explain(lehr_step *step, const lehr_step_call *call, const lehr_explain_options *options,
                              const lehr_report **report);

#ifdef __cplusplus
}
#endif
#endif
