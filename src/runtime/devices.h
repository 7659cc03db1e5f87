/* The devices that a context has opened. They stay open, since programs and tensors may still be on them. */
#ifndef LEHR_RUNTIME_DEVICES_H
#define LEHR_RUNTIME_DEVICES_H

#include "backend/device.h"

/* Returns the open device, and opens it if needed. `architecture` is as in lehr_device_request. NULL on failure. */
lehr_device *lehr_open_device(lehr_context *context, lehr_backend backend, int index, const char *architecture);

/* Like lehr_set_device, for a context that only explains steps, and so needs no GPU. If the machine has none, or
 * `architecture` is not NULL, steps are compiled for that architecture or for the backend's default. */
void lehr_set_device_to_explain(lehr_context *context, const char *name, const char *architecture);

/* "cpu" or "cuda:1". */
const char *lehr_device_name(lehr_arena *arena, const lehr_device_ops *ops, int index);

/* The first kind of accelerator that the machine has, or else the CPU. */
const lehr_device_ops *lehr_best_backend(void);

#endif
