/* Traces, in the JSON format of Chrome's and Perfetto's viewers. Each rank is a process in them. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "runtime/ranks.h"

static const double microseconds = 1e6;

lehr_status lehr_start_trace(lehr_context *context) {
    if (!context)
        return LEHR_ERROR_MEMORY;
    free(context->trace.spans);
    context->trace = (lehr_trace){0};
    context->link.next_span = 0;
    lehr_trace_span *spans = calloc(LEHR_MAX_SPANS, sizeof *spans);
    if (!spans)
        lehr_error_no_memory(&context->error, LEHR_MAX_SPANS * sizeof *spans);
    if (lehr_agree_on_error(context)) /* which all ranks leave at about one time, whatever their clocks say */
        context->trace = (lehr_trace){.spans = spans, .origin = omp_get_wtime()};
    else
        free(spans);
    return lehr_take_status(context);
}

static void write_name(FILE *out, lehr_trace_span span) {
    lehr_make_printable(span.name);
    (void)fputs("\"name\":\"", out);
    for (const char *c = span.name; *c; c++)
        (void)fprintf(out, *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    (void)fputc('"', out);
}

/* Transfers overlap each other, so each is a pair of asynchronous events. */
static void write_span(FILE *out, const lehr_trace_span *span, int rank, int64_t id) {
    for (const char *phase = span->is_transfer ? "be" : "X"; *phase; phase++) {
        (void)fprintf(out, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":0,\"ts\":%.0f,", *phase, rank,
                      microseconds * (*phase == 'e' ? span->end : span->start));
        if (span->is_transfer)
            (void)fprintf(out, "\"cat\":\"transfer\",\"id\":%lld,", (long long)id);
        else /* in nanoseconds, since a decimal point would follow the locale */
            (void)fprintf(out, "\"cat\":\"kernel\",\"dur\":%.0fe-3,", 1e9 * (span->end - span->start));
        write_name(out, *span);
        (void)fputc('}', out);
    }
}

static void write_spans(lehr_context *context, const char *path, const lehr_trace_span *spans, int64_t per_rank) {
    lehr_new_file file;
    if (!lehr_new_file_open(&file, path, &context->error))
        return;
    for (int rank = 0; rank < lehr_rank_count(context); rank++) {
        (void)fprintf(file.stream,
                      "%s{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"rank %d\"}}",
                      rank ? ",\n" : "{\"traceEvents\":[\n", rank, rank);
        for (int64_t id = rank * per_rank; id < (rank + 1) * per_rank && *spans[id].name; id++)
            write_span(file.stream, &spans[id], rank, id);
    }
    lehr_new_file_write(&file, "\n]}\n", strlen("\n]}\n"));
    lehr_new_file_commit(&file, &context->error);
}

/* -1 on all ranks if any has failed. */
static int64_t most_spans(lehr_context *context, int64_t mine, lehr_arena *scratch) {
    const int ranks = lehr_rank_count(context);
    int64_t *counts = LEHR_NEW(scratch, int64_t, ranks), most = 0;
    if (!lehr_agree_on_error(context) || !counts)
        return -1;
    counts[lehr_rank(context)] = mine;
    lehr_gather_shards(context, counts, ranks * (int64_t)sizeof *counts, sizeof *counts);
    for (int rank = 0; rank < ranks; rank++)
        most = lehr_max(most, counts[rank]);
    return most;
}

static void gather_and_write(lehr_context *context, const lehr_trace *trace, const char *path, lehr_arena *scratch) {
    const int64_t most = most_spans(context, trace->count, scratch), per_rank = lehr_min(most, LEHR_MAX_SPANS);
    if (most < 0)
        return;
    const int64_t bytes = per_rank * (int64_t)sizeof(lehr_trace_span);
    lehr_trace_span *all = LEHR_NEW(scratch, lehr_trace_span, per_rank * lehr_rank_count(context));
    if (!lehr_agree_on_error(context) || !all || !trace->spans)
        return;
    memcpy(all + lehr_rank(context) * per_rank, trace->spans, (size_t)bytes);
    if (lehr_gather_shards(context, all, bytes * lehr_rank_count(context), bytes) && lehr_rank(context) == 0) {
        if (most > LEHR_MAX_SPANS)
            lehr_warn(context, "the trace holds only each rank's first %d events; trace fewer steps", LEHR_MAX_SPANS);
        write_spans(context, path, all, per_rank);
    }
    lehr_agree_on_error(context);
}

lehr_status lehr_write_trace(lehr_context *context, const char *path) {
    if (!context)
        return LEHR_ERROR_MEMORY;
    const lehr_trace trace = context->trace;
    context->trace = (lehr_trace){0};
    if (!trace.spans || !path)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "write_trace: %s",
                  path ? "nothing is being traced; call lehr_start_trace first" : "the path is NULL; name a file");
    lehr_arena scratch = {.error = &context->error};
    gather_and_write(context, &trace, path, &scratch);
    lehr_arena_release(&scratch);
    free(trace.spans);
    return lehr_take_status(context);
}
