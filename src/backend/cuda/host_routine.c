/* A routine that has no GPU kernel. It waits for the GPU, and runs on the host, on copies of its dense arrays. */
#include "backend/cuda/compile.h"
#include "backend/cuda/plan.h"
#include "backend/cuda/staging.h"
#include "kernel/invocation.h"

typedef struct {
    const lehr_routine *routine;
    const void *attributes;
    lehr_invocation invocation;
} host_routine;

typedef struct {
    const lehr_routine *routine;
    lehr_routine_call call;
    lehr_staged *arrays;
} planned_routine;

static bool run_routine(const lehr_gpu_run *run, const void *details) {
    const planned_routine *r = details;
    const int operands = r->call.operand_count, count = operands + r->call.result_count;
    for (int i = 0; i < count; i++) {
        r->call.operand[i].data = lehr_staging_address(run, r->arrays[i].on_host);
        if (i < operands && !lehr_download_staged(run, &r->arrays[i]))
            return false;
    }
    if (!lehr_run_routine(r->routine, &r->call, run->arguments->error))
        return false;
    for (int i = operands; i < count; i++)
        if (run->arguments->error->status != LEHR_OK || !lehr_upload_staged(run, &r->arrays[i]))
            return false;
    return true;
}

static void plan_routine(lehr_gpu_plan *plan, const void *details) {
    const host_routine *r = details;
    const int count = r->invocation.operand_count + r->invocation.result_count;
    planned_routine *planned = LEHR_NEW(&plan->arena, planned_routine, 1);
    *planned = (planned_routine){
        r->routine, lehr_call_of(&r->invocation, r->attributes, plan->program->sizes, plan->symbols, &plan->arena),
        LEHR_NEW(&plan->arena, lehr_staged, count)};
    int64_t end = plan->program->transfer_bytes;
    for (int i = 0; i < count; i++) {
        const lehr_strided *array = &r->invocation.arrays[i];
        const int64_t element = (int64_t)lehr_dtype_bytes(array->type.dtype);
        int64_t bytes = element;
        for (int axis = 0; axis < array->type.rank; axis++)
            bytes *= planned->call.operand[i].size[axis];
        planned->arrays[i] = (lehr_staged){array->buffer->id, lehr_planned(plan, array->start) * element, bytes, end};
        end += lehr_staging_bytes(bytes);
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
