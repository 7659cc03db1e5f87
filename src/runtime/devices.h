/* The devices that a context has opened. They stay open, since programs and tensors may still be on them. */
#ifndef LEHR_RUNTIME_DEVICES_H
#define LEHR_RUNTIME_DEVICES_H

#include "backend/device.h"

/* Opened now, or earlier. `architecture` is as in lehr_device_request. NULL on failure. */
lehr_device *lehr_open_device(lehr_context *context, lehr_backend backend, int index, const char *architecture);

/* Like lehr_set_device, but a device that is not the host's is opened only to compile for, and needs no hardware. */
void lehr_set_device_to_explain(lehr_context *context, const char *name, const char *architecture);

#endif
