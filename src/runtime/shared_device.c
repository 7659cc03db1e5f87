#include "runtime/shared_device.h"

#include "runtime/context.h"
#include "runtime/tensor.h"

lehr_status lehr_share_device(lehr_context *context, const lehr_allocator *allocator) {
    if (lehr_failed(context))
        return lehr_take_status(context);
    lehr_device *device = context->device;
    if (!device->ops->memory || device->request.architecture || device->peak_bytes > 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "share_device: %s has no memory of its own, or has allocated some already; share a GPU before its "
                  "first step",
                  device->ops->name);
    else
        device->allocator = *allocator;
    return lehr_take_status(context);
}

void lehr_set_stream(lehr_context *context, void *stream) {
    if (lehr_is_shared(context->device))
        context->device->ops->memory->use_stream(context->device, stream);
}

void lehr_tensor_borrow_on_device(lehr_tensor *tensor, void *data) {
    lehr_tensor_borrow(tensor, data);
    if (tensor && tensor->is_borrowed)
        tensor->mirror.device = tensor->context->device;
}

lehr_value lehr_step_argument_on_device(lehr_graph *g, lehr_dtype dtype, lehr_shape shape) {
    const lehr_value x = lehr_step_argument(g, dtype, shape);
    const lehr_recording *r = &g->context->recording;
    if (!lehr_stopped(g))
        r->arguments.at[r->arguments.count - 1].tensor->mirror.device = g->context->device;
    return x;
}

void lehr_step_result_on_device(lehr_graph *g, lehr_value value) {
    lehr_step_result(g, value);
    const lehr_recording *r = &g->context->recording;
    if (!lehr_stopped(g))
        r->results.at[r->results.count - 1].tensor->mirror.device = g->context->device;
}
