/* A device's self-test: each family of kernel, forward and backward, against the eager backend. */
#ifndef LEHR_RUNTIME_SELF_TEST_H
#define LEHR_RUNTIME_SELF_TEST_H

#include "backend/device.h"

/* It runs in a context of its own. A mismatch is LEHR_ERROR_DEVICE, and goes to the device's error like any failure. */
bool lehr_self_test(const lehr_device *device);
/* Like lehr_self_test, but skipped if the disk cache says that this build has passed on a device of that identity. */
bool lehr_self_test_once(const lehr_device *device);

#endif
