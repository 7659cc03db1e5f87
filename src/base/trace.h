/* A record of when things ran, for lehr_write_trace. */
#ifndef LEHR_BASE_TRACE_H
#define LEHR_BASE_TRACE_H

#include <stdbool.h>
#include <stdint.h>

enum { LEHR_SPAN_NAME_BYTES = 108, LEHR_MAX_SPANS = 1 << 16 };

/* Holds no pointer, so that it can be sent between ranks. */
typedef struct {
    double start, end; /* in seconds since the trace began */
    int32_t is_transfer;
    char name[LEHR_SPAN_NAME_BYTES];
} lehr_trace_span;

/* It is off while `spans` is NULL. */
typedef struct {
    lehr_trace_span *spans; /* LEHR_MAX_SPANS of them */
    int64_t count;          /* including spans that were dropped because the trace was full */
    double origin;
} lehr_trace;

static inline bool lehr_is_tracing(const lehr_trace *trace) { return trace && trace->spans; }
/* The times are omp_get_wtime's. NULL if the trace is off or full. */
lehr_trace_span *lehr_add_span(lehr_trace *trace, const char *name, double start, double end);

#endif
