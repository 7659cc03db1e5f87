/* Another library's allocator for a device's memory. */
#ifndef LEHR_BACKEND_ALLOCATOR_H
#define LEHR_BACKEND_ALLOCATOR_H

#include <stdint.h>

/* The alignment of every array that a program is given in device memory. */
enum { LEHR_DEVICE_ALIGNMENT = 16 };

/* Both are ordered on the current stream, so a block may be released while work on that stream still uses it. */
typedef struct {
    /* Leaves `*block` NULL on failure. */
    void (*allocate)(void *user, int64_t bytes, void **block);
    void (*release)(void *user, void *block);
    void *user;
} lehr_allocator;

#endif
