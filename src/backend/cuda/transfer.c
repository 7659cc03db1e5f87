/* A transfer between ranks within a step. With NCCL it is only queued. Otherwise it waits for the GPU, and goes through
 * host memory. */
#include "ops/transfer.h"
#include "backend/cuda/compile.h"
#include "backend/cuda/data_link.h"
#include "backend/cuda/plan.h"
#include "backend/cuda/staging.h"

typedef struct {
    lehr_transfer transfer;
    bool starts;
    int number; /* in the step */
    int64_t whole_on_host;
    lehr_staged sent, received;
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
    transfer.whole = lehr_staging_address(run, t->whole_on_host);
    transfer.shards = lehr_staging_address(run, t->received.on_host);
    return lehr_download_staged(run, &t->sent) &&
           lehr_start_transfer(run->arguments->link, &transfer, run->arguments->error);
}

/* With no link the result is undefined, but later kernels still read it. */
static bool finish_transfer(const lehr_gpu_run *run, const void *details) {
    const host_transfer *t = details;
    const lehr_staged *received = &t->received;
    lehr_gpu *gpu = run->program->gpu;
    if (run->arguments->link && gpu->data_link.uses_nccl)
        return lehr_order_after_transfer(gpu, t->number);
    if (run->arguments->link)
        return lehr_finish_transfer(run->arguments->link, run->arguments->error) && lehr_upload_staged(run, received);
    if (run->program->buffers.at[received->buffer].kind == LEHR_BUFFER_INPUT || received->bytes == 0)
        return true;
    const CUdeviceptr result = lehr_device_address(lehr_address_of_buffer(run, received->buffer));
    return lehr_gpu_check(gpu, gpu->driver.fill(result, 0, (size_t)received->bytes, gpu->work.stream), "clear memory");
}

static void plan_transfer(lehr_gpu_plan *plan, const void *details) {
    lehr_add_host_work(plan, ((const host_transfer *)details)->starts ? start_transfer : finish_transfer, details);
}

/* Transfers finish in the order that they start, so running counts give a start and its finish the same staging memory
 * and number. */
void lehr_compile_transfer(lehr_gpu_compilation *c, const lehr_transfer_step *step) {
    int64_t *used = step->starts ? &c->program->transfer_bytes : &c->finished_transfer_bytes;
    const int64_t element = (int64_t)lehr_dtype_bytes(step->whole->dtype);
    host_transfer t = {lehr_transfer_of(step->node, &c->program->arena), step->starts,
                       step->starts ? c->started_transfers++ : c->finished_transfers++, *used};
    t.sent = t.received = (lehr_staged){step->whole->id, 0, t.transfer.bytes, *used};
    *used += lehr_staging_bytes(t.transfer.bytes);
    if (t.transfer.kind == LEHR_ALL_GATHER) {
        const lehr_range own = lehr_own_shard(step->node->attributes);
        t.sent = (lehr_staged){step->whole->id, own.start * element, own.count * element,
                               t.whole_on_host + own.start * element};
    } else {
        t.received = (lehr_staged){step->result->id, 0, step->result->count.code * element, *used};
        *used += lehr_staging_bytes(t.received.bytes);
    }
    lehr_use_buffer(c, step->whole);
    lehr_use_buffer(c, step->result);
    lehr_plan_with(c, plan_transfer, &t, sizeof t);
}
