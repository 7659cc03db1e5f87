/* What a step compiles to, and what it costs. docs/explain.md says how each number is counted. */
#ifndef LEHR_EXPLAIN_H
#define LEHR_EXPLAIN_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every string of a report is one line of printable UTF-8, and is empty where nothing is known. */

/* A part of the user's model that a kernel computes. */
typedef struct {
    const char *module, *file;
    int line;
    bool is_backward; /* the gradient of what was recorded there */
    bool is_update;   /* the kernel overwrites a tensor that the module, if there is one, reads */
} lehr_origin;

typedef struct {
    const char *name;  /* its most expensive op */
    const char *where; /* its origins, as text */
    const char *const *ops;
    const lehr_origin *origins;
    const int *sources; /* the earlier kernels whose results it reads */
    int op_count, origin_count, source_count;
    double flops;
    int64_t bytes; /* read and written */
    int64_t tasks; /* how many tasks its main work is split into at this thread count; 0 on the eager backend */
    int64_t registers, spill_bytes, shared_bytes; /* on a GPU; shared_bytes is for a block, the others for a thread */

    /* Set only in a profile. A share is a fraction of the machine's peak. */
    double seconds, flops_share, bandwidth_share;
} lehr_kernel_report;

typedef struct {
    const char *reason, *where;
} lehr_break_report;

/* A relation between sizes, such as "T = 2*S". Sizes that break it cause a recompile or an error. */
typedef struct {
    const char *relation, *op, *where;
    bool is_specialised; /* no op needs it: lehr_size_now gave the number to the user's code */
} lehr_constraint_report;

typedef struct {
    const char *name;
    int64_t value, min, max; /* max is INT64_MAX if there is no limit */
    bool is_pinned;          /* the value is compiled in */
    const lehr_constraint_report *constraints;
    int constraint_count;
} lehr_symbol_report;

/* Gradients that are sent between ranks in one transfer. */
typedef struct {
    int64_t bytes;
    const char *const *parameters;
    const int *overlaps; /* the kernels that run while the bucket, or its updated weights, are in transit */
    int parameter_count, overlap_count;
} lehr_bucket_report;

typedef struct {
    lehr_context *context;
    lehr_backend backend; /* eager too if the C compiler failed */
    int graphs;           /* the step, and one for each break */
    const lehr_break_report *breaks;
    const lehr_symbol_report *symbols;
    const lehr_kernel_report *kernels; /* in the order that they run */
    const lehr_bucket_report *buckets; /* in the order that they are sent; none with one rank */
    int break_count, symbol_count, kernel_count, bucket_count;
    int launches; /* on a GPU, where a kernel may take several or none */
    double flops;
    int64_t bytes;
    int64_t peak_bytes, tensor_bytes; /* tensor_bytes is the part of the peak that inputs and outputs take */
    int64_t sharded_bytes;            /* of the step's sharded parameters, if they were whole */
    int64_t sent_bytes;               /* to other ranks */

    bool is_profile;
    int threads;
    double seconds, peak_flops_per_second, peak_bytes_per_second;
    double roofline_share; /* the least time that the kernels' FLOPs or bytes allow, divided by their measured time */
    double serial_share;   /* the fraction of the time spent in kernels that have one task */
} lehr_report;

typedef struct {
    bool profile;     /* time the kernels, on copies of what the step would change */
    const char *dump; /* a folder for the IR after each pass, the schedule and the generated C */
} lehr_explain_options;

/* Ends the recording as lehr_run does, but only compiles it: no tensor changes, and the next step draws the random
 * numbers that this one would have. `options` may be NULL. The report is NULL on an error, and otherwise lasts until
 * the context's next lehr_explain. */
lehr_status lehr_explain(lehr_graph *g, const lehr_explain_options *options, const lehr_report **report);

/* Render the report for a terminal of that width, or as a Graphviz DOT graph. The text lives as long as the report, and
 * is NULL on an error. */
const char *lehr_report_text(const lehr_report *report, int columns);
const char *lehr_report_dot(const lehr_report *report);

/* Record when each kernel and each transfer runs, and have rank 0 write all ranks' events as a Chrome trace. Writing
 * stops the tracing. Every rank must call both. */
lehr_status lehr_start_trace(lehr_context *context);
lehr_status lehr_write_trace(lehr_context *context, const char *path);

#ifdef __cplusplus
}
#endif
#endif
