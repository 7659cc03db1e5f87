/* A device that lehr shares with another library, such as PyTorch. That library owns the memory and the streams, and
 * steps work on its arrays where they lie. A run that hands nothing back to the host only queues its work. */
#ifndef LEHR_RUNTIME_SHARED_DEVICE_H
#define LEHR_RUNTIME_SHARED_DEVICE_H

#include <lehr/step.h>

#include "backend/allocator.h"

/* Has the context's device take all of its memory from the allocator, which is copied. Call it before the first run. */
lehr_status lehr_share_device(lehr_context *context, const lehr_allocator *allocator);
/* Later work goes on this stream, and follows all that lehr has queued on any other. Set it before each use of a shared
 * device, and before the context is destroyed: lehr keeps no stream alive. */
void lehr_set_stream(lehr_context *context, void *stream);

/* Like lehr_tensor_borrow, lehr_step_argument and lehr_step_result, for memory of the shared device, at a multiple of
 * LEHR_DEVICE_ALIGNMENT. Only steps may read and write it. The `memory` of a step that pauses is the device's too. */
void lehr_tensor_borrow_on_device(lehr_tensor *tensor, void *data);
lehr_value lehr_step_argument_on_device(lehr_graph *g, lehr_dtype dtype, lehr_shape shape);
void lehr_step_result_on_device(lehr_graph *g, lehr_value value);

#endif
