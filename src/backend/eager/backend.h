/* The eager backend runs a graph op by op, in double precision within each op. It needs no C compiler, which makes it
 * the fallback, and it is too plain to hide a fault, which makes it the oracle of the tests. */
#ifndef LEHR_BACKEND_EAGER_BACKEND_H
#define LEHR_BACKEND_EAGER_BACKEND_H

#include "backend/device.h"

extern const lehr_device_ops lehr_eager_device;

#endif
