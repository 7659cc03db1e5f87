/* On a device with its own memory, large tensors stay there between steps. Numbers, small tensors and borrowed ones are
 * packed into one block: first what is only read, then what is assigned, then the outputs. So one copy uploads the
 * first two parts, and one copy, which is the step's only wait, downloads the last two. A tensor in the memory of a
 * shared device is used in place. */
#include "runtime/launch.h"

#include <string.h>

#include "base/integers.h"
#include "ops/ops.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

enum { FIRST_BLOCK_BYTES = 4096 };

typedef enum { UNUSED, READ, ASSIGNED, OUTPUT } use;

typedef struct {
    lehr_binding binding;
    use use;
    int64_t offset; /* in the block */
} argument;

/* The inputs, and then the outputs. */
typedef struct {
    argument *at;
    void **addresses;
    int count;
} argument_list;

lehr_binding *lehr_bind_inputs(lehr_arena *arena, lehr_recorded_input *inputs, int count) {
    lehr_binding *bindings = LEHR_NEW(arena, lehr_binding, count);
    for (int slot = 0; bindings && slot < count; slot++)
        bindings[slot] = (lehr_binding){inputs[slot].tensor, &inputs[slot].number};
    return bindings;
}

static bool list_arguments(lehr_arena *arena, const lehr_bindings *b, argument_list *list) {
    const lehr_graph *g = b->graph;
    const int count = b->input_count + g->outputs.count;
    *list = (argument_list){LEHR_NEW(arena, argument, count), LEHR_NEW(arena, void *, count), count};
    if (!list->at || !list->addresses)
        return false;
    for (int i = 0; i < count; i++)
        list->at[i] =
            i < b->input_count ? (argument){b->inputs[i], UNUSED} : (argument){b->outputs[i - b->input_count], OUTPUT};
    LEHR_EACH (assignment, g->assignments)
        list->at[LEHR_ATTRIBUTES(input, assignment->input)->slot].use = ASSIGNED;
    return true;
}

/* Marks the inputs that the program reads, so that no others are uploaded. */
static bool mark_reads(lehr_arena *arena, const lehr_graph *g, argument_list list) {
    const bool *live = lehr_live_nodes(g, arena);
    if (!live)
        return false;
    LEHR_EACH (n, g->nodes) {
        argument *a = (*n)->op == &lehr_op_input && live[(*n)->id] ? &list.at[LEHR_ATTRIBUTES(input, *n)->slot] : NULL;
        if (a && a->use == UNUSED)
            a->use = READ;
    }
    return true;
}

static void *host_address(const argument *a) {
    lehr_tensor *tensor = a->binding.tensor;
    return !tensor          ? a->binding.number
           : a->use <= READ ? (void *)lehr_tensor_for_reading(tensor)
                            : lehr_tensor_for_writing(tensor);
}

static int64_t bytes_of(const argument *a) {
    return a->binding.tensor ? lehr_bytes_in(a->binding.tensor) : (int64_t)sizeof(lehr_scalar);
}

/* A borrowed tensor has no copy on a device. If its mirror names a device, the borrowed memory is on that device. */
static bool lies_on_device(const argument *a) {
    const lehr_tensor *tensor = a->binding.tensor;
    return tensor && tensor->is_borrowed && tensor->mirror.device;
}

static bool is_in_block(const argument *a) {
    return a->use != UNUSED && !lies_on_device(a) && (!a->binding.tensor || lehr_travels_in_block(a->binding.tensor));
}

static char *aligned_address(const lehr_tensor *tensor) {
    if (tensor->count > 0 && (uintptr_t)tensor->memory.bytes % LEHR_DEVICE_ALIGNMENT != 0)
        lehr_fail(tensor->context, LEHR_ERROR_ARGUMENT,
                  "run: an array on the device lies at %p; give one that starts at a multiple of %d bytes",
                  (void *)tensor->memory.bytes, LEHR_DEVICE_ALIGNMENT);
    return tensor->memory.bytes;
}

/* Gives the arguments of one use their offsets from `start` on, and returns where they end. */
static int64_t lay_out(argument_list list, use part, int64_t start) {
    LEHR_EACH (a, list)
        if (a->use == part && is_in_block(a)) {
            a->offset = start;
            start += lehr_round_up(bytes_of(a), LEHR_DEVICE_ALIGNMENT);
        }
    return start;
}

/* The block is a tensor of the context that only grows. After growing it is uploaded whole, so that no download reads
 * uninitialised padding. */
static char *reserve_block(lehr_context *context, lehr_device *device, int64_t bytes) {
    if (!context->block)
        context->block = lehr_tensor_create(context, LEHR_U8, LEHR_INTS(FIRST_BLOCK_BYTES));
    lehr_tensor *block = context->block;
    if (!block || (bytes > block->count && !lehr_tensor_reshape(block, LEHR_U8, LEHR_INTS(bytes))))
        return NULL;
    return lehr_mirror_on(device, block, false);
}

static bool run_on_device(lehr_context *context, lehr_program *program, const lehr_arguments *arguments,
                          argument_list list) {
    lehr_device *device = program->device;
    const lehr_memory_ops *memory = device->ops->memory;
    const int64_t assigned = lay_out(list, READ, 0), outputs = lay_out(list, ASSIGNED, assigned),
                  end = lay_out(list, OUTPUT, outputs);
    char *on_device = reserve_block(context, device, end);
    if (!on_device)
        return false;
    char *on_host = context->block->memory.bytes;
    for (int i = 0; i < list.count && !lehr_failed(context); i++) {
        const argument *a = &list.at[i];
        if (is_in_block(a)) {
            list.addresses[i] = on_device + a->offset;
            if (a->use != OUTPUT)
                memcpy(on_host + a->offset, host_address(a), (size_t)bytes_of(a));
        } else if (a->use != UNUSED) {
            list.addresses[i] = lies_on_device(a) ? aligned_address(a->binding.tensor)
                                                  : lehr_mirror_on(device, a->binding.tensor, a->use == OUTPUT);
        }
    }
    if (lehr_failed(context) || (outputs > 0 && !memory->upload(device, on_device, on_host, outputs)) ||
        !program->run(program, arguments))
        return false;
    if (context->while_running.call) {
        context->while_running.call(context->while_running.user);
        context->error.status = LEHR_OK; /* the step is already queued, and the next step will hit the error again */
    }
    const bool waits = end > assigned || !lehr_is_shared(device);
    const bool ok = !waits || memory->download(device, on_host + assigned, on_device + assigned, end - assigned);
    LEHR_EACH (a, list) {
        if (a->use <= READ || lies_on_device(a))
            continue;
        if (!is_in_block(a))
            lehr_mirror_was_written(a->binding.tensor);
        else if (ok)
            memcpy(host_address(a), on_host + a->offset, (size_t)bytes_of(a));
    }
    return !lehr_failed(context);
}

bool lehr_launch_program(lehr_context *context, lehr_program *program, const lehr_bindings *bindings) {
    const lehr_graph *recording = &context->recording.graph;
    const lehr_device *device = program->device;
    if (device->request.architecture)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "run: the step reads a value midway, so it must run to be explained; explain it where %s is, "
                         "with no gpu_arch",
                         device->ops->name);
    argument_list list;
    if (!list_arguments(recording->arena, bindings, &list))
        return false;
    const lehr_arguments arguments = {.symbols = recording->symbol_values.at,
                                      .symbol_count = recording->symbol_values.count,
                                      .inputs = list.addresses,
                                      .outputs = list.addresses + bindings->input_count,
                                      .workspace = &context->workspace,
                                      .seconds = bindings->seconds,
                                      .error = &context->error,
                                      .link = bindings->is_isolated ? NULL : &context->link,
                                      .trace = bindings->is_isolated ? NULL : &context->trace};
    context->link.activity.advances++;
    if (device->ops->memory)
        return mark_reads(recording->arena, bindings->graph, list) && run_on_device(context, program, &arguments, list);
    for (int i = 0; i < list.count; i++)
        list.addresses[i] = host_address(&list.at[i]);
    return !lehr_failed(context) && program->run(program, &arguments);
}
