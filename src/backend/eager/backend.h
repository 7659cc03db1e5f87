/* The eager backend runs a graph op by op, in double precision within each op. It needs no C compiler, so it is the
 * fallback. It is simple enough to trust, so the tests use it as their reference. */
#ifndef LEHR_BACKEND_EAGER_BACKEND_H
#define LEHR_BACKEND_EAGER_BACKEND_H

#include "backend/device.h"

extern const lehr_device_ops lehr_eager_device;

#endif
