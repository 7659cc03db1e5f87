/* A tensor's copy on a device. It is made when a step first needs it, and each side is updated only when it is read. A
 * failed copy leaves its error in the context. */
#ifndef LEHR_RUNTIME_MIRROR_H
#define LEHR_RUNTIME_MIRROR_H

#include <lehr/tensor.h>

#include "backend/device.h"

typedef enum { LEHR_HOST_IS_NEWER, LEHR_BOTH_ARE_CURRENT, LEHR_DEVICE_IS_NEWER } lehr_freshness;

typedef struct {
    lehr_device *device;
    char *bytes;
    int64_t capacity;
    lehr_freshness freshness;
    bool is_exposed; /* the user holds the host address, so both sides are synchronised around every run */
} lehr_mirror;

/* The elements on the host, for lehr's own code. Unlike lehr_tensor_data's, the address is good only until the next
 * step, so the tensor can stay on its device. */
const void *lehr_tensor_for_reading(const lehr_tensor *tensor);
void *lehr_tensor_for_writing(lehr_tensor *tensor);
/* Overwrites some bytes, and sends only those to a device that has the rest. */
void lehr_tensor_write_part(lehr_tensor *tensor, int64_t offset, const void *from, int64_t bytes);

/* Whether the tensor is small or borrowed. It then has no device copy, and is packed into the block of launch.c. */
bool lehr_travels_in_block(const lehr_tensor *tensor);
/* The address on the device, with the current elements unless they are all about to be overwritten. NULL on failure. */
char *lehr_mirror_on(lehr_device *device, lehr_tensor *tensor, bool is_overwritten);
/* Notes that a program wrote there. */
void lehr_mirror_was_written(lehr_tensor *tensor);
/* Starts an upload that overlaps the running step, which must not use the tensor. No one may still hold the address of
 * its host elements. */
void lehr_mirror_ahead(lehr_device *device, lehr_tensor *tensor);
void lehr_release_mirror(lehr_tensor *tensor);

/* Swaps the storage of two tensors of the same shape, on the host and on the device. */
void lehr_swap_storage(lehr_tensor *a, lehr_tensor *b);

#endif
