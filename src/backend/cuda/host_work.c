/* What the host does in the midst of a step: routines that have no kernel, and transfers between ranks. Each waits for
 * the GPU, and copies its arrays through the host's workspace, but for a transfer that NCCL carries, which is only
 * queued. */
#include "backend/cuda/compile.h"
#include "backend/cuda/data_link.h"
#include "backend/cuda/execute.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/plan.h"
#include "base/integers.h"
#include "kernel/invocation.h"
#include "ops/transfer.h"

/* Some bytes of a buffer, and their place in the workspace. */
typedef struct {
    int buffer;
    int64_t start, bytes, on_host;
} staged;

static char *host_address(const lehr_gpu_run *run, int64_t offset) { return run->arguments->workspace->bytes + offset; }

static bool fetch(const lehr_gpu_run *run, const staged *s) {
    return lehr_gpu_memory.download(&run->program->gpu->base, host_address(run, s->on_host),
                                    lehr_address_of_buffer(run, s->buffer) + s->start, s->bytes);
}

static bool send(const lehr_gpu_run *run, const staged *s) {
    return lehr_gpu_memory.upload(&run->program->gpu->base, lehr_address_of_buffer(run, s->buffer) + s->start,
                                  host_address(run, s->on_host), s->bytes);
}

/* At least one line, so that even an empty array has an address. */
static int64_t room_for(int64_t bytes) { return lehr_round_up(lehr_max(bytes, 1), LEHR_ALIGNMENT); }

/* Routines, whose arrays are dense */

typedef struct {
    const lehr_routine *routine;
    const void *attributes;
    lehr_invocation invocation;
} host_routine;

typedef struct {
    const lehr_routine *routine;
    lehr_routine_call call;
    staged *arrays;
} planned_routine;

static bool run_routine(const lehr_gpu_run *run, const void *details) {
    const planned_routine *r = details;
    const int operands = r->call.operand_count, count = operands + r->call.result_count;
    for (int i = 0; i < count; i++) {
        r->call.operand[i].data = host_address(run, r->arrays[i].on_host);
        if (i < operands && !fetch(run, &r->arrays[i]))
            return false;
    }
    if (!lehr_run_routine(r->routine, &r->call, run->arguments->error))
        return false;
    for (int i = operands; i < count; i++)
        if (run->arguments->error->status != LEHR_OK || !send(run, &r->arrays[i]))
            return false;
    return true;
}

static void plan_routine(lehr_gpu_plan *plan, const void *details) {
    const host_routine *r = details;
    const int count = r->invocation.operand_count + r->invocation.result_count;
    planned_routine *planned = LEHR_NEW(&plan->arena, planned_routine, 1);
    *planned = (planned_routine){
        r->routine, lehr_call_of(&r->invocation, r->attributes, plan->program->sizes, plan->symbols, &plan->arena),
        LEHR_NEW(&plan->arena, staged, count)};
    int64_t end = plan->program->transfer_bytes;
    for (int i = 0; i < count; i++) {
        const lehr_strided *array = &r->invocation.arrays[i];
        const int64_t element = (int64_t)lehr_dtype_bytes(array->type.dtype);
        int64_t bytes = element;
        for (int axis = 0; axis < array->type.rank; axis++)
            bytes *= planned->call.operand[i].size[axis];
        planned->arrays[i] = (staged){array->buffer->id, lehr_planned(plan, array->start) * element, bytes, end};
        end += room_for(bytes);
    }
    plan->host_bytes = lehr_max(plan->host_bytes, end);
    lehr_add_host_work(plan, run_routine, planned);
}

void lehr_compile_host_routine(lehr_gpu_compilation *c, const lehr_invocation *invocation) {
    lehr_arena *kept = &c->program->arena;
    const lehr_node *n = invocation->node;
    const int count = invocation->operand_count + invocation->result_count;
    lehr_strided *arrays = lehr_arena_copy(kept, invocation->arrays, (size_t)count * sizeof *arrays);
    for (lehr_strided *array = arrays; array < arrays + count; array++) {
        lehr_use_buffer(c, array->buffer);
        array->buffer = lehr_arena_copy(kept, array->buffer, sizeof *array->buffer);
    }
    const host_routine r = {n->op->routine,
                            lehr_arena_copy(kept, n->attributes, n->op->attribute_bytes),
                            {NULL, invocation->operand_count, invocation->result_count, arrays}};
    lehr_plan_with(c, plan_routine, &r, sizeof r);
}

/* Transfers */

typedef struct {
    lehr_transfer transfer;
    bool starts;
    int number; /* in the step */
    int64_t whole_on_host;
    staged sent, received;
} host_transfer;

static bool start_transfer(const lehr_gpu_run *run, const void *details) {
    const host_transfer *t = details;
    lehr_transfer transfer = t->transfer;
    lehr_gpu *gpu = run->program->gpu;
    if (!run->arguments->link)
        return true;
    if (gpu->data_link.uses_nccl) {
        transfer.whole = lehr_address_of_buffer(run, t->sent.buffer);
        transfer.shards = lehr_address_of_buffer(run, t->received.buffer);
        return lehr_queue_transfer(gpu, &transfer, t->number);
    }
    transfer.whole = host_address(run, t->whole_on_host);
    transfer.shards = host_address(run, t->received.on_host);
    return fetch(run, &t->sent) && lehr_start_transfer(run->arguments->link, &transfer, run->arguments->error);
}

/* With no link the result means nothing, but later kernels still read it. */
static bool finish_transfer(const lehr_gpu_run *run, const void *details) {
    const host_transfer *t = details;
    const staged *received = &t->received;
    lehr_gpu *gpu = run->program->gpu;
    if (run->arguments->link && gpu->data_link.uses_nccl)
        return lehr_order_after_transfer(gpu, t->number);
    if (run->arguments->link)
        return lehr_finish_transfer(run->arguments->link, run->arguments->error) && send(run, received);
    if (run->program->buffers.at[received->buffer].kind == LEHR_BUFFER_INPUT || received->bytes == 0)
        return true;
    const CUdeviceptr result = lehr_device_address(lehr_address_of_buffer(run, received->buffer));
    return lehr_gpu_check(gpu, gpu->driver.fill(result, 0, (size_t)received->bytes, gpu->work.stream), "clear memory");
}

static void plan_transfer(lehr_gpu_plan *plan, const void *details) {
    lehr_add_host_work(plan, ((const host_transfer *)details)->starts ? start_transfer : finish_transfer, details);
}

/* Transfers finish in the order that they start, so both ends of one get the same room and number from running counts.
 */
void lehr_compile_transfer(lehr_gpu_compilation *c, const lehr_transfer_step *step) {
    int64_t *used = step->starts ? &c->program->transfer_bytes : &c->finished_transfer_bytes;
    const int64_t element = (int64_t)lehr_dtype_bytes(step->whole->dtype);
    host_transfer t = {lehr_transfer_of(step->node, &c->program->arena), step->starts,
                       step->starts ? c->started_transfers++ : c->finished_transfers++, *used};
    t.sent = t.received = (staged){step->whole->id, 0, t.transfer.bytes, *used};
    *used += room_for(t.transfer.bytes);
    if (t.transfer.kind == LEHR_ALL_GATHER) {
        const lehr_range own = lehr_own_shard(step->node->attributes);
        t.sent =
            (staged){step->whole->id, own.start * element, own.count * element, t.whole_on_host + own.start * element};
    } else {
        t.received = (staged){step->result->id, 0, step->result->count.code * element, *used};
        *used += room_for(t.received.bytes);
    }
    lehr_use_buffer(c, step->whole);
    lehr_use_buffer(c, step->result);
    lehr_plan_with(c, plan_transfer, &t, sizeof t);
}
