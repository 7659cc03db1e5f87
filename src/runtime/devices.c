#include "runtime/devices.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/self_test.h"

enum { OWN_INDEX = -1 }; /* the device of this rank's number on its host */

static bool same_architecture(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

lehr_device *lehr_open_device(lehr_context *context, lehr_backend backend, int index, const char *architecture) {
    const lehr_device_ops *ops = lehr_backend_ops(backend);
    LEHR_EACH (open, context->devices)
        if ((*open)->ops == ops && (*open)->request.index == index &&
            same_architecture((*open)->request.architecture, architecture))
            return *open;
    const lehr_device_request request = {index, architecture ? lehr_arena_string(&context->arena, architecture) : NULL,
                                         &context->logger, &context->error};
    lehr_device *device = lehr_failed(context) ? NULL : ops->open(&request);
    if (!device || LEHR_PUSH(&context->arena, context->devices, device))
        return device;
    ops->close(device);
    return NULL;
}

static void use_device(lehr_context *context, const lehr_device_ops *ops, int index, const char *architecture) {
    if (index == OWN_INDEX) /* a launcher may show each rank only one; connecting rejects ranks that share one */
        index = ops->count && !architecture ? context->local_rank % (int)lehr_max(1, ops->count()) : 0;
    lehr_device *device = lehr_open_device(context, ops->backend, index, architecture);
    if (device && (device == context->device || !ops->count || architecture || lehr_self_test_once(device)))
        context->device = device;
}

void lehr_set_backend(lehr_context *context, lehr_backend backend) {
    if (!lehr_backend_ops(backend))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "set_backend: %d is not a backend; use LEHR_BACKEND_CPU or LEHR_BACKEND_EAGER", (int)backend);
    else if (context)
        use_device(context, lehr_backend_ops(backend), OWN_INDEX, NULL);
}

const char *lehr_device_name(lehr_arena *arena, const lehr_device_ops *ops, int index) {
    return ops->count ? lehr_format(arena, "%s:%d", ops->name, index) : ops->name;
}

const lehr_device_ops *lehr_best_backend(void) {
    const lehr_device_ops *ops;
    for (lehr_backend backend = 0; (ops = lehr_backend_ops(backend)); backend++)
        if (ops->count && ops->count() > 0)
            return ops;
    return lehr_backend_ops(LEHR_BACKEND_CPU);
}

static bool parse_index(const char *digits, int *index) {
    char *end;
    const long number = strtol(digits, &end, 10);
    *index = number <= INT_MAX ? (int)number : INT_MAX;
    return isdigit((unsigned char)*digits) && !*end;
}

/* Reads "cuda:1" and the like. NULL on failure. */
static const lehr_device_ops *parse_name(lehr_context *context, const char *name, int *index) {
    *index = OWN_INDEX;
    if (lehr_failed(context))
        return NULL;
    name = name ? name : "";
    if (strcmp(name, "auto") == 0)
        return lehr_best_backend();
    const size_t length = strcspn(name, ":");
    const lehr_device_ops *ops;
    for (lehr_backend backend = 0; (ops = lehr_backend_ops(backend)); backend++)
        if (backend != LEHR_BACKEND_EAGER && strlen(ops->name) == length && strncmp(name, ops->name, length) == 0 &&
            (!name[length] || (ops->count && parse_index(name + length + 1, index))))
            return ops;
    lehr_fail(context, LEHR_ERROR_ARGUMENT, "device is \"%s\"; use cpu, cuda, cuda:N or auto", name);
    return NULL;
}

void lehr_set_device(lehr_context *context, const char *name) {
    int index;
    const lehr_device_ops *ops = parse_name(context, name, &index);
    if (ops)
        use_device(context, ops, index, NULL);
}

void lehr_set_device_to_explain(lehr_context *context, const char *name, const char *architecture) {
    int index;
    const lehr_device_ops *ops = parse_name(context, name, &index);
    if (ops && !ops->count)
        use_device(context, ops, index, NULL);
    else if (ops)
        use_device(context, ops, index, architecture ? architecture : ops->count() == 0 ? "" : NULL);
}

void lehr_set_tf32(lehr_context *context, lehr_tf32 where) {
    if ((unsigned)where > LEHR_TF32_NEVER)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_tf32: %d is not a choice; use one such as LEHR_TF32_ALWAYS",
                  (int)where);
    else if (context)
        context->tf32 = where;
}
