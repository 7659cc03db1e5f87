/* Gives each temporary its bytes and its lifetime for one set of sizes, and so its place in the arena. */
#include "backend/cpu/plan.h"
#include "base/integers.h"
#include "schedule/plan_memory.h"

typedef struct {
    lehr_cpu_program *p;
    lehr_memory_needs blocks; /* keyed by buffer, and then by kernel for its own memory */
    int *owner;               /* by buffer: the first one in its block */
} memory_needs;

static void need(memory_needs *m, int key, lehr_range kernels, int64_t bytes, int64_t *offset) {
    lehr_need_block(&m->blocks, key, (int)kernels.start, (int)(kernels.start + kernels.count - 1), bytes, offset);
}

static void need_buffer(memory_needs *m, lehr_range kernels, int id) {
    lehr_plan *plan = &m->p->plan;
    const lehr_buffer *buffer = &m->p->buffers[id];
    if (buffer->kind != LEHR_BUFFER_TEMPORARY)
        return;
    if (buffer->is_part)
        buffer = &m->p->buffers[id = buffer->whole];
    int64_t count = lehr_planned_size(m->p, buffer->count);
    const int64_t rows = plan->chain_rows[buffer->chain];
    if (rows)
        count = count / rows * LEHR_CHAIN_ROWS;
    if (__builtin_mul_overflow(count, lehr_dtype_bytes(buffer->dtype), &plan->bytes[id]))
        lehr_error_no_memory(plan->arena.error, SIZE_MAX);
    plan->row_bytes[id] = rows ? plan->bytes[id] / LEHR_CHAIN_ROWS : 0;
    need(m, m->owner[id], kernels, plan->bytes[id], &plan->offsets[m->owner[id]]);
}

/* Some of the kernel's buffers, and its own memory. */
static void need_all(memory_needs *m, lehr_range kernels, int kernel, int first, int end) {
    const lehr_compiled_kernel *c = &m->p->kernels[kernel];
    lehr_launch *l = &m->p->plan.launches[kernel];
    for (int j = first; j < end; j++)
        need_buffer(m, kernels, c->buffers[j]);
    if (lehr_is_contraction(&c->kernel) || l->shared_bytes)
        need(m, m->p->buffer_count + kernel, kernels, l->shared_bytes, &l->shared_offset);
}

/* All that a chain touches is alive throughout, since its kernels take turns. */
static void need_for_chain(memory_needs *m, lehr_range members) {
    const lehr_cpu_program *p = m->p;
    const int chain = p->kernels[members.start].kernel.chain;
    for (int i = (int)members.start; i < p->kernel_count; i++) {
        const lehr_compiled_kernel *c = &p->kernels[i];
        if (c->kernel.chain == chain || c->kernel.sums_chain == chain)
            need_all(m, members, i, c->kernel.chain ? 0 : c->buffer_count - 2, c->buffer_count);
    }
}

/* A product that is computed in its result's memory would overwrite the operand before the loop has read it. */
static int *find_owners(lehr_cpu_program *p) {
    int *owner = LEHR_NEW(&p->plan.arena, int, p->buffer_count);
    for (int id = 0; id < p->buffer_count; id++)
        owner[id] = id;
    LEHR_EACH (o, p->overwrites) {
        const lehr_product *product = p->plan.launches[o->kernel].product;
        if (!product || !product->is_direct || p->kernels[o->kernel].direct.buffer->id != o->result)
            owner[o->result] = owner[o->operand];
    }
    return owner;
}

void lehr_place_buffers(lehr_cpu_program *p) {
    lehr_plan *plan = &p->plan;
    plan->offsets = LEHR_NEW(&plan->arena, int64_t, p->buffer_count);
    plan->bytes = LEHR_NEW(&plan->arena, int64_t, p->buffer_count);
    plan->row_bytes = LEHR_NEW(&plan->arena, int64_t, p->buffer_count);
    memory_needs m = {p, lehr_start_needs(p->buffer_count + p->kernel_count, &plan->arena), find_owners(p)};
    for (int i = 0; i < p->kernel_count;) {
        const lehr_compiled_kernel *c = &p->kernels[i];
        const lehr_range together = lehr_kernels_with(p, i);
        if (plan->chain_rows[c->kernel.chain])
            need_for_chain(&m, together);
        else /* a tail is done with its operands by now */
            need_all(&m, together, i, 0, c->buffer_count - (plan->chain_rows[c->kernel.sums_chain] ? 2 : 0));
        i += (int)together.count;
    }
    plan->arena_bytes = lehr_place_blocks(&m.blocks, LEHR_ALIGNMENT);
    for (int id = 0; id < p->buffer_count; id++)
        plan->offsets[id] = plan->offsets[m.owner[id]];
    for (const lehr_buffer *b = p->buffers; b < p->buffers + p->buffer_count; b++)
        if (b->is_part) {
            const int64_t element = (int64_t)lehr_dtype_bytes(b->dtype);
            plan->offsets[b->id] = plan->offsets[b->whole] + b->start * element;
            plan->bytes[b->id] = lehr_planned_size(p, b->count) * element;
        }
}
