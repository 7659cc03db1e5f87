/* Cuts each kernel into tasks and places the buffers, for one set of sizes. The number of threads plays no part. */
#include <string.h>

#include "base/integers.h"
#include "cpu/emit.h"
#include "cpu/program.h"
#include "passes/plan_memory.h"

enum {
    TASK_ELEMENTS = 1 << 14, /* some microseconds of work */
    ENOUGH_TASKS = 64,
    FEWEST_ROWS_PER_SLOT = 32, /* or the slots would be a large part of what they sum */
};

static int64_t value_of(const lehr_cpu_program *p, lehr_size size) {
    return lehr_sizes_evaluate(p->sizes, size, p->plan.symbols);
}

static void add_round(lehr_plan *plan, lehr_round_kind kind, const lehr_launch *launch, int64_t tasks) {
    if (tasks > 0)
        LEHR_PUSH(&plan->arena, plan->rounds, {kind, launch, tasks});
    plan->is_parallel = plan->is_parallel || tasks > 1;
}

static void need_scratch(lehr_plan *plan, int64_t bytes) {
    plan->thread_bytes = lehr_max(plan->thread_bytes, lehr_round_up(bytes, LEHR_ALIGNMENT));
}

/* These two return into how many parts the rows are cut. */

static int64_t plan_loop(lehr_cpu_program *p, lehr_launch *l) {
    const lehr_kernel *k = &l->compiled->kernel;
    const int64_t elements = lehr_max(TASK_ELEMENTS / lehr_max(value_of(p, l->compiled->terms), 1), 1);
    l->rows_per_task = lehr_max(elements / lehr_max(l->columns, 1), lehr_is(k->slots, 0) ? 1 : FEWEST_ROWS_PER_SLOT);
    if (l->compiled->runs_in_strips)
        l->rows_per_task = lehr_max(l->rows_per_task, LEHR_STRIP_ROWS);
    if (k->whole_columns || l->rows_per_task > l->rows)
        l->rows_per_task = lehr_max(l->rows, 1);
    const int64_t row_tasks = lehr_ceil_div(l->rows, l->rows_per_task);
    const int64_t worthwhile = l->columns / lehr_max(elements / l->rows_per_task, 1);
    const int64_t pieces =
        k->whole_rows ? 1 : lehr_bound(worthwhile, 1, lehr_ceil_div(ENOUGH_TASKS, lehr_max(row_tasks, 1)));
    l->columns_per_task = lehr_round_up(lehr_max(lehr_ceil_div(l->columns, pieces), 1), LEHR_NARROWEST_TASK);
    l->column_tasks = lehr_max(lehr_ceil_div(l->columns, l->columns_per_task), 1);
    add_round(&p->plan, LEHR_ROUND_LOOP, l, row_tasks * l->column_tasks);
    return row_tasks;
}

static int64_t plan_contraction(lehr_cpu_program *p, lehr_launch *l) {
    lehr_plan *plan = &p->plan;
    lehr_product *product = l->product = LEHR_NEW(&plan->arena, lehr_product, 1);
    *product = lehr_plan_product(&l->compiled->kernel, p->sizes, plan->symbols, p->isa, &plan->arena);
    l->rows_per_task = product->rows.range * product->rows.inner;
    l->column_tasks = product->column_blocks;
    need_scratch(plan, product->thread_bytes);
    add_round(plan, LEHR_ROUND_PACK, l, product->blocks ? product->pack_tasks : 0);
    add_round(plan, LEHR_ROUND_PARTS, l, product->parts > 1 ? product->parts * product->blocks : 0);
    add_round(plan, LEHR_ROUND_BLOCKS, l, product->blocks);
    return product->blocks / product->column_blocks;
}

static void plan_invocation(lehr_cpu_program *p, lehr_launch *l) {
    lehr_plan *plan = &p->plan;
    const lehr_compiled_kernel *c = l->compiled;
    const lehr_invocation *invocation = c->kernel.invocation;
    const int count = invocation->operand_count + invocation->result_count;
    lehr_routine_array *arrays = LEHR_NEW(&plan->arena, lehr_routine_array, count);
    l->starts = LEHR_NEW(&plan->arena, int64_t, count);
    for (int i = 0; i < count; i++) {
        const lehr_strided *from = &invocation->arrays[i];
        arrays[i] = (lehr_routine_array){.dtype = from->type.dtype, .rank = from->type.rank};
        l->starts[i] = value_of(p, from->start);
        for (int axis = 0; axis < from->type.rank; axis++) {
            arrays[i].size[axis] = value_of(p, from->type.size[axis]);
            arrays[i].stride[axis] = value_of(p, from->stride[axis]);
        }
    }
    l->call = (lehr_routine_call){c->attributes, invocation->operand_count, invocation->result_count, arrays,
                                  arrays + invocation->operand_count};
    if (c->routine->scratch_bytes)
        need_scratch(plan, c->routine->scratch_bytes(&l->call));
    add_round(plan, LEHR_ROUND_ROUTINE, l, c->routine->tasks(&l->call));
}

static void plan_launch(lehr_cpu_program *p, lehr_compiled_kernel *c, lehr_launch *l) {
    lehr_plan *plan = &p->plan;
    *l = (lehr_launch){.compiled = c, .rows = value_of(p, c->kernel.rows), .columns = value_of(p, c->kernel.columns)};
    l->buffers = LEHR_NEW(&plan->arena, void *, c->buffer_count);
    if (c->kernel.transfer) {
        add_round(plan, LEHR_ROUND_TRANSFER, l, 1);
        return;
    }
    if (c->routine) {
        plan_invocation(p, l);
        return;
    }
    const int64_t row_tasks = c->kernel.contraction ? plan_contraction(p, l) : plan_loop(p, l);
    if (!lehr_is(c->kernel.slots, 0)) {
        l->slots_per_task = lehr_ceil_div(l->rows_per_task, LEHR_ROWS_PER_SLOT);
        plan->symbols[lehr_atom_of(p->sizes, c->kernel.slots)->number] = row_tasks * l->slots_per_task;
    }

    l->symbols = LEHR_NEW(&plan->arena, int64_t, c->symbol_count);
    for (int i = 0; i < c->symbol_count; i++)
        l->symbols[i] = plan->symbols[c->symbols[i]];
}

typedef struct {
    lehr_cpu_program *p;
    LEHR_LIST(lehr_lifetime) lifetimes;
    LEHR_LIST(int64_t *) offsets; /* where each one's offset goes */
    int *lifetime_of;             /* by buffer, counted from 1 */
} memory_needs;

static void need(memory_needs *m, int kernel, int64_t bytes, int64_t *offset) {
    LEHR_PUSH(&m->p->plan.arena, m->lifetimes, {.first = kernel, .last = kernel, .bytes = bytes});
    LEHR_PUSH(&m->p->plan.arena, m->offsets, offset);
}

static void note_use(memory_needs *m, int kernel, int id) {
    lehr_plan *plan = &m->p->plan;
    const lehr_buffer *buffer = &m->p->buffers[id];
    if (buffer->kind != LEHR_BUFFER_TEMPORARY)
        return;
    if (buffer->is_part) {
        id = buffer->whole;
        buffer = &m->p->buffers[id];
    }
    if (!m->lifetime_of[id]) {
        if (__builtin_mul_overflow(value_of(m->p, buffer->count), lehr_dtype_bytes(buffer->dtype), &plan->bytes[id]))
            lehr_error_no_memory(plan->arena.error, SIZE_MAX);
        need(m, kernel, plan->bytes[id], &plan->offsets[id]);
        m->lifetime_of[id] = m->lifetimes.count;
    }
    m->lifetimes.at[m->lifetime_of[id] - 1].last = kernel;
}

static void place_buffers(lehr_cpu_program *p) {
    lehr_plan *plan = &p->plan;
    plan->offsets = LEHR_NEW(&plan->arena, int64_t, p->buffer_count);
    plan->bytes = LEHR_NEW(&plan->arena, int64_t, p->buffer_count);
    memory_needs m = {.p = p, .lifetime_of = LEHR_NEW(&plan->arena, int, p->buffer_count)};
    for (int i = 0; i < p->kernel_count; i++) {
        const lehr_compiled_kernel *c = &p->kernels[i];
        for (int j = 0; j < c->buffer_count; j++)
            note_use(&m, i, c->buffers[j]);
        if (c->kernel.contraction)
            need(&m, i, plan->launches[i].product->shared_bytes, &plan->launches[i].shared_offset);
    }
    plan->arena_bytes = lehr_plan_memory(m.lifetimes.at, m.lifetimes.count, &plan->arena);
    for (int i = 0; i < m.lifetimes.count; i++)
        *m.offsets.at[i] = m.lifetimes.at[i].offset;
    for (const lehr_buffer *b = p->buffers; b < p->buffers + p->buffer_count; b++)
        if (b->is_part) {
            const int64_t element = (int64_t)lehr_dtype_bytes(b->dtype);
            plan->offsets[b->id] = plan->offsets[b->whole] + b->start * element;
            plan->bytes[b->id] = value_of(p, b->count) * element;
        }
}

typedef struct {
    lehr_cpu_program *p;
    const lehr_arguments *arguments;
} request;

static size_t given_bytes(const request *r) {
    return (size_t)lehr_min(r->p->symbol_count, r->arguments->symbol_count) * sizeof(int64_t);
}

static void make_plan(void *argument) {
    const request *r = argument;
    lehr_cpu_program *p = r->p;
    lehr_plan *plan = &p->plan;
    lehr_arena_reset(&plan->arena);
    *plan = (lehr_plan){.arena = plan->arena};
    plan->given = lehr_arena_copy(&plan->arena, r->arguments->symbols, given_bytes(r));
    plan->given_bytes = given_bytes(r);
    plan->symbols = LEHR_NEW(&plan->arena, int64_t, p->symbol_count);
    memcpy(plan->symbols, plan->given, plan->given_bytes);
    plan->launches = LEHR_NEW(&plan->arena, lehr_launch, p->kernel_count);
    for (int i = 0; i < p->kernel_count; i++)
        plan_launch(p, &p->kernels[i], &plan->launches[i]);
    plan->counts = LEHR_NEW(&plan->arena, lehr_task_counts, plan->rounds.count);
    place_buffers(p);
    plan->is_valid = true;
}

bool lehr_plan_for(lehr_cpu_program *p, const lehr_arguments *arguments) {
    request r = {p, arguments};
    const lehr_plan *plan = &p->plan;
    const size_t bytes = given_bytes(&r);
    if (plan->is_valid && plan->given_bytes == bytes && (!bytes || memcmp(plan->given, arguments->symbols, bytes) == 0))
        return true;
    return lehr_protect(arguments->error, make_plan, &r);
}
