/* Kept steps: a step that is recorded once and run many times, with the memory and sizes that each run passes in. They
 * are for callers that find recording expensive, such as bindings for another language. */
#ifndef LEHR_STEP_H
#define LEHR_STEP_H

#include "explain.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sizes, arguments and results are each numbered from 0, in the order of these calls. */

/* A dynamic size that each run passes in, named as in lehr_mark_dynamic. Recording checks ops against `example`. */
lehr_size lehr_step_size(lehr_graph *g, const char *name, int64_t example);
/* An input that each run passes in, as a dense, row-major array. The step never writes to it. */
lehr_value lehr_step_argument(lehr_graph *g, lehr_dtype dtype, lehr_shape shape);
/* An output that each run provides dense, row-major memory for. It must not overlap any other memory of the run. */
void lehr_step_result(lehr_graph *g, lehr_value value);

/* Ends a stage and starts the next. Stages run one by one, so the caller can compute a stage's arguments from the
 * results of earlier ones: a forward pass can pause for the gradients of its results. They are optimised together, and
 * may use each other's values. A step that pauses may assign nothing, and exchange nothing between ranks. */
void lehr_step_pause(lehr_graph *g);
/* Lets the caller change or free the argument at the next pause. What later stages need of it is saved for them. */
void lehr_step_release(lehr_graph *g, int argument);

typedef struct lehr_step lehr_step;

/* Ends the recording like lehr_run, but compiles the step and keeps it instead of running it. `*step` is NULL on an
 * error. The recorded tensors must outlive the step. Each run uses their current contents, and their current sizes on
 * dynamic axes. A lehr_number keeps its recorded value. */
lehr_status lehr_keep(lehr_graph *g, lehr_step **step);
/* Frees a step now. Otherwise its context frees it. */
void lehr_step_destroy(lehr_step *step);

/* A pointer may be NULL if the stage has no use for it. */
typedef struct {
    const int64_t *sizes;
    const void *const *arguments;
    void *const *results;
    void *memory; /* holds values between the stages of one run; best aligned to 64 bytes */
} lehr_step_call;

/* Runs a stage, and drops any unfinished recording. Stage 0 starts a run, and draws new dropout masks. A later stage
 * needs the same sizes and memory as the earlier ones, and may be repeated. Sizes that would have recorded a different
 * graph, or an error, give LEHR_ERROR_SHAPE and run nothing. */
lehr_status lehr_step_run(lehr_step *step, int stage, const lehr_step_call *call);
/* How much `memory` a run needs: 0 if the step has no pause, and -1 on an error. */
int64_t lehr_step_memory_bytes(lehr_step *step, const int64_t *sizes);
/* Whether the stage reads the argument. If several do, it must not change between them. */
bool lehr_step_reads(const lehr_step *step, int stage, int argument);

/* lehr_explain for all stages together. It needs the sizes of `call`, and for a profile also the arguments. */
lehr_status lehr_step_explain(lehr_step *step, const lehr_step_call *call, const lehr_explain_options *options,
                              const lehr_report **report);

#ifdef __cplusplus
}
#endif
#endif
