#include "runtime/devices.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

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

static void use_device(lehr_context *context, lehr_backend backend, int index, const char *architecture) {
    lehr_device *device = lehr_open_device(context, backend, index, architecture);
    if (device)
        context->device = device;
}

void lehr_set_backend(lehr_context *context, lehr_backend backend) {
    if (!lehr_backend_ops(backend))
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "set_backend: %d is not a backend; use LEHR_BACKEND_CPU or LEHR_BACKEND_EAGER", (int)backend);
    else if (context)
        use_device(context, backend, 0, NULL);
}

/* The first kind of accelerator that the machine has, or else the CPU. */
static lehr_backend best_backend(void) {
    const lehr_device_ops *ops;
    for (lehr_backend backend = 0; (ops = lehr_backend_ops(backend)); backend++)
        if (ops->count && ops->count() > 0)
            return backend;
    return LEHR_BACKEND_CPU;
}

/* Reads "cuda:1" and the like. The index is -1 if the name has none. */
static bool parse_name(const char *name, lehr_backend *backend, int *index) {
    const size_t length = strcspn(name, ":");
    const lehr_device_ops *ops;
    for (*backend = 0; (ops = lehr_backend_ops(*backend)); ++*backend) {
        if (strlen(ops->name) != length || strncmp(name, ops->name, length) != 0)
            continue;
        *index = -1;
        if (!name[length])
            return true;
        char *end;
        const long number = strtol(name + length + 1, &end, 10);
        *index = number <= INT_MAX ? (int)number : INT_MAX;
        return ops->count && isdigit((unsigned char)name[length + 1]) && !*end;
    }
    return false;
}

void lehr_set_device_to_explain(lehr_context *context, const char *name, const char *architecture) {
    if (lehr_failed(context))
        return;
    lehr_backend backend;
    int index = -1;
    if (name && strcmp(name, "auto") == 0) {
        backend = best_backend();
    } else if (!name || !parse_name(name, &backend, &index)) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "device: \"%s\" is not a device; use cpu, cuda, cuda:N or auto",
                  name ? name : "");
        return;
    }
    const bool is_host = !lehr_backend_ops(backend)->count;
    use_device(context, backend, index < 0 ? 0 : index, is_host ? NULL : architecture);
}

void lehr_set_device(lehr_context *context, const char *name) { lehr_set_device_to_explain(context, name, NULL); }

void lehr_set_tf32(lehr_context *context, lehr_tf32 where) {
    if ((unsigned)where > LEHR_TF32_NEVER)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_tf32: %d is not a choice; use one such as LEHR_TF32_ALWAYS",
                  (int)where);
    else if (context)
        context->tf32 = where;
}
