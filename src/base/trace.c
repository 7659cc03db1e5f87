#include "base/trace.h"

#include <stdio.h>

lehr_trace_span *lehr_add_span(lehr_trace *trace, const char *name, double start, double end) {
    if (!lehr_is_tracing(trace) || trace->count++ >= LEHR_MAX_SPANS)
        return NULL;
    lehr_trace_span *span = &trace->spans[trace->count - 1];
    *span = (lehr_trace_span){.start = start - trace->origin, .end = end - trace->origin};
    (void)snprintf(span->name, sizeof span->name, "%s", name);
    return span;
}
