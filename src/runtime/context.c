#include "runtime/context.h"
#include "base/machine.h"

#include <stdlib.h>
#include <string.h>

lehr_context *lehr_context_create(void) {
    lehr_context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    context->arena.error = context->report_arena.error = context->recording.arena.error = &context->error;
    context->logger = lehr_logger_from_environment();
    context->link.table.rank_count = 1;
    context->sizes = lehr_sizes_in(&context->arena);
    context->program_by_signature.arena = context->input_histories.arena = context->warned.arena = &context->arena;
    lehr_set_backend(context, LEHR_BACKEND_EAGER); /* opened now, so that choosing it later cannot fail */
    lehr_set_backend(context, LEHR_BACKEND_CPU);
    if (!lehr_failed(context))
        return context;
    lehr_context_destroy(context);
    return NULL;
}

void lehr_context_destroy(lehr_context *context) {
    if (!context)
        return;
    for (int i = context->deferred.count - 1; i >= 0; i--)
        context->deferred.at[i].release(context->deferred.at[i].resource);
    if (context->link.table.close) /* first, since a transfer that failed may still point into the context's memory */
        context->link.table.close(context->link.table.user);
    free(context->trace.spans);
    LEHR_EACH (program, context->programs)
        (*program)->destroy(*program);
    while (context->kept_steps)
        lehr_step_destroy(context->kept_steps);
    while (context->tensors)
        lehr_tensor_destroy(context->tensors);
    LEHR_EACH (device, context->devices)
        (*device)->ops->close(*device);
    lehr_memory_release(&context->workspace);
    lehr_arena_release(&context->recording.arena);
    lehr_arena_release(&context->report_arena);
    lehr_arena_release(&context->arena);
    free(context);
}

bool lehr_defer(lehr_context *context, void (*release)(void *resource), void *resource) {
    if (LEHR_PUSH(&context->arena, context->deferred, {release, resource}))
        return true;
    release(resource);
    return false;
}

/* A NULL context means that lehr_context_create ran out of memory. */

lehr_status lehr_take_status(lehr_context *context) {
    if (!context)
        return LEHR_ERROR_MEMORY;
    const lehr_status status = context->error.status;
    context->error.status = LEHR_OK;
    if (status != LEHR_OK) /* the recording is incomplete, and must never run */
        context->recording.graph.stamp = 0;
    return status;
}

bool lehr_failed(const lehr_context *context) { return !context || context->error.status != LEHR_OK; }

const char *lehr_error_message(const lehr_context *context) {
    return context ? context->error.message : "there is no context, as memory was short; free some and try again";
}

bool lehr_fail(lehr_context *context, lehr_status status, const char *format, ...) {
    if (!context)
        return false;
    va_list arguments;
    va_start(arguments, format);
    lehr_error_vset(&context->error, status == LEHR_OK ? LEHR_ERROR_ARGUMENT : status, format, arguments);
    va_end(arguments);
    return false;
}

void lehr_set_log_writer(lehr_context *context, lehr_log_writer *writer, void *user) {
    if (!context)
        return;
    context->logger.writer = writer;
    context->logger.user = user;
}

void lehr_warn(lehr_context *context, const char *format, ...) {
    if (!context)
        return;
    va_list arguments;
    va_start(arguments, format);
    lehr_log_vwarning(&context->logger, format, arguments);
    va_end(arguments);
}

bool lehr_first_time(lehr_context *context, const char *line) {
    void **seen = lehr_map_slot(&context->warned, line, strlen(line));
    if (!seen || *seen)
        return false;
    *seen = context;
    return true;
}

void lehr_set_dynamic(lehr_context *context, lehr_dynamic mode) {
    if ((unsigned)mode > LEHR_DYNAMIC_FALSE)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_dynamic: %d is not a mode; use one such as LEHR_DYNAMIC_AUTO",
                  (int)mode);
    else if (context)
        context->dynamic = mode;
}

void lehr_set_precision(lehr_context *context, lehr_precision precision) {
    if ((unsigned)precision > LEHR_PRECISION_BF16)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "set_precision: %d is not a precision; use one such as LEHR_PRECISION_BF16", (int)precision);
    else if (context)
        context->precision = precision;
}

void lehr_set_fullgraph(lehr_context *context, bool fullgraph) {
    if (context)
        context->fullgraph = fullgraph;
}

void lehr_manual_seed(lehr_context *context, uint64_t seed) {
    if (!context)
        return;
    context->seed = seed;
    context->draws = context->steps = 0;
}

int64_t lehr_graph_count(const lehr_context *context) { return context ? context->programs.count : 0; }
int lehr_thread_count(void) { return lehr_team_size(); }
