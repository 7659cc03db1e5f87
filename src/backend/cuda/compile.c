#include "backend/cuda/compile.h"

#include <stdlib.h>

#include "backend/cuda/execute.h"
#include "backend/cuda/plan.h"
#include "backend/cuda/replay.h"
#include "base/integers.h"
#include "kernel/routine.h"
#include "ops/attention.h"
#include "ops/scan.h"
#include "passes/describer.h"
#include "passes/passes.h"
#include "schedule/describe.h"
#include "schedule/fuse.h"

typedef struct {
    lehr_gpu_compilation shared;
    const lehr_graph *recorded;
    lehr_description *description;
    lehr_arena scratch;
    lehr_graph g;
    const lehr_gpu_plan *plan; /* for the description's sizes */
} compilation;

void lehr_use_buffer(lehr_gpu_compilation *c, const lehr_buffer *buffer) {
    LEHR_PUSH(&c->program->arena, c->used, buffer->id);
}

static void add_id(const lehr_gpu_compilation *c, lehr_ids *ids, const lehr_buffer *buffer) {
    if (buffer)
        LEHR_PUSH(c->g->arena, *ids, buffer->id);
}

static lehr_pending_command *add_command(lehr_gpu_compilation *c, const lehr_kernel *k) {
    lehr_pending_command pending = {.command.buffers = c->used, .is_transfer = lehr_is_transfer(k)};
    c->used = (lehr_ids){0};
    LEHR_PUSH(&c->program->arena, pending.command.kernels, c->kernel);
    LEHR_EACH (s, k->statements) {
        add_id(c, &pending.written, s->buffer);
        add_id(c, &pending.awaited, s->waits_for);
    }
    for (int i = 0; lehr_is_routine(k) && i < k->invocation->result_count; i++)
        add_id(c, &pending.written, k->invocation->arrays[k->invocation->operand_count + i].buffer);
    LEHR_PUSH(c->g->arena, c->commands, pending);
    return &c->commands.at[c->commands.count - 1];
}

/* Such a command is taken to write all scratch that it uses. */
void lehr_plan_with(lehr_gpu_compilation *c, void (*plan)(lehr_gpu_plan *plan, const void *details),
                    const void *details, size_t bytes) {
    lehr_pending_command *pending = add_command(c, c->schedule->kernels.at[c->kernel]);
    pending->command.plan = plan;
    pending->command.details = lehr_arena_copy(&c->program->arena, details, bytes);
    LEHR_EACH (id, pending->command.buffers)
        if (*id >= c->schedule->buffers.count)
            LEHR_PUSH(c->g->arena, pending->written, *id);
}

void lehr_add_loop_command(lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_gpu_loop *loop) {
    add_command(c, k)->loop = loop;
}

lehr_buffer *lehr_new_scratch(lehr_gpu_compilation *c, lehr_dtype dtype, lehr_size count) {
    lehr_gpu_program *p = c->program;
    const lehr_buffer buffer = {LEHR_BUFFER_TEMPORARY, dtype, count, .id = p->buffers.count};
    LEHR_PUSH(&p->arena, p->buffers, buffer);
    return lehr_arena_copy(c->g->arena, &buffer, sizeof buffer);
}

lehr_size lehr_new_planned_size(lehr_gpu_compilation *c) { /* no user's symbol starts like this */
    return lehr_sizes_symbol(c->g->sizes, lehr_format(c->g->arena, "#scratch%d", c->scratch_symbols++));
}

double lehr_guess(const lehr_gpu_compilation *c, lehr_size size) { return lehr_magnitude(c->g->sizes, size, NULL); }

lehr_size lehr_dense_index(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    lehr_exprs *x = &c->schedule->exprs;
    const lehr_size row_start = lehr_sizes_mul(x->sizes, lehr_loop_counter(x, LEHR_LOOP_ROW, k->rows), k->columns);
    return lehr_sizes_add(x->sizes, row_start, lehr_loop_counter(x, LEHR_LOOP_COLUMN, k->columns));
}

bool lehr_is_multiple(const lehr_gpu_compilation *c, lehr_size size, int64_t factor) {
    const lehr_polynomial *p = lehr_polynomial_of(c->g->sizes, size);
    for (int i = 0; p && i < p->count; i++)
        if (p->term[i].coefficient % factor != 0)
            return false;
    return p || size.code % factor == 0;
}

static void compile_routine(lehr_gpu_compilation *c, const lehr_invocation *invocation) {
    const lehr_op *op = invocation->node->op;
    if (op == &lehr_op_attention || op == &lehr_op_attention_backward)
        lehr_compile_attention(c, invocation);
    else if (op == &lehr_op_scan)
        lehr_compile_scan(c, invocation);
    else
        lehr_compile_host_routine(c, invocation);
}

static void compile_kernel(lehr_gpu_compilation *c, const lehr_kernel *k) {
    switch (k->kind) {
    case LEHR_KERNEL_LOOP:
        (k->statements.at[0].kind == LEHR_SCATTER_ADD ? lehr_compile_scatter : lehr_compile_loop)(c, k);
        break;
    case LEHR_KERNEL_CONTRACTION:
        lehr_compile_contraction(c, k);
        break;
    case LEHR_KERNEL_ROUTINE:
        compile_routine(c, k->invocation);
        break;
    case LEHR_KERNEL_TRANSFER:
        lehr_compile_transfer(c, k->transfer);
        break;
    }
}

static void keep_commands(const lehr_gpu_compilation *c) {
    lehr_gpu_program *p = c->program;
    bool *is_listed = LEHR_NEW(c->g->arena, bool, p->buffers.count);
    LEHR_EACH (pending, c->commands) {
        LEHR_PUSH(&p->arena, p->commands, pending->command);
        LEHR_EACH (id, pending->command.buffers) {
            if (!is_listed[*id] && p->buffers.at[*id].kind != LEHR_BUFFER_TEMPORARY)
                LEHR_PUSH(&p->arena, p->arguments, *id);
            is_listed[*id] = true;
        }
    }
    p->replay_key = LEHR_NEW(&p->arena, intptr_t, LEHR_FIXED_WORDS_OF_KEY + p->arguments.count);
}

static void generate(void *argument) {
    compilation *c = argument;
    lehr_gpu_program *p = c->shared.program;
    const lehr_logger *logger = p->gpu->base.request.logger;
    c->g = lehr_run_passes(c->recorded, p->gpu->base.ops->target, &c->scratch, logger, c->description);
    c->shared.g = &c->g;
    const lehr_schedule *schedule = c->shared.schedule = lehr_fuse(&c->g);
    if (lehr_logs(logger, LEHR_LOG_KERNELS))
        lehr_log_detail(logger, LEHR_LOG_KERNELS, "the schedule\n%s", lehr_schedule_text(schedule, &c->scratch));
    if (lehr_wants_listings(c->description))
        lehr_keep_listing(c->description, "schedule", "txt", lehr_schedule_text(schedule, &c->scratch));
    LEHR_EACH (buffer, schedule->buffers)
        LEHR_PUSH(&p->arena, p->buffers, **buffer);
    LEHR_EACH (k, schedule->kernels)
        LEHR_PUSH(&p->arena, p->kernels, {.name = lehr_arena_string(&p->arena, lehr_kernel_name(*k, &c->scratch))});
    for (int i = 0; i < p->kernels.count; i++) {
        c->shared.kernel = i;
        compile_kernel(&c->shared, schedule->kernels.at[i]);
    }
    lehr_merge_loops(&c->shared);
    keep_commands(&c->shared);
    p->symbol_count = c->g.sizes->symbol_count;
}

/* A kernel of several launches is reported with the most that any of them takes. */
static void add_launch_to(lehr_kernel_report *report, const lehr_gpu_launch *l) {
    report->tasks = lehr_max(report->tasks, l->call ? l->blocks : 1);
    if (!l->call)
        return;
    const lehr_gpu_function *f = l->call->function;
    const lehr_kernel_resources *used = &f->variant[l->width].resources;
    report->registers = lehr_max(report->registers, used->registers);
    report->spill_bytes = lehr_max(report->spill_bytes, used->spill_bytes);
    report->shared_bytes = lehr_max(report->shared_bytes, used->shared_bytes + f->shared_bytes);
}

static void describe(void *argument) {
    const compilation *c = argument;
    lehr_description *description = c->description;
    lehr_kernel_report *reports =
        lehr_describe_schedule(description, LEHR_BACKEND_CUDA, &c->g, c->shared.schedule, c->plan->symbols);
    description->workspace_bytes = c->plan->arena_bytes;
    description->launches = 0;
    LEHR_EACH (l, c->plan->launches) {
        LEHR_EACH (kernel, c->shared.program->commands.at[l->command].kernels)
            add_launch_to(&reports[*kernel], l);
        description->launches += l->call != NULL;
    }
}

static bool build(compilation *c) {
    lehr_gpu_program *p = c->shared.program;
    lehr_description *description = c->description;
    if (!lehr_protect(p->arena.error, generate, c) || !lehr_build_functions(&p->functions, description))
        return false;
    if (!description)
        return true;
    c->plan = lehr_gpu_plan_for(p, description->symbols, description->symbol_count);
    return c->plan && lehr_build_for_plan(p, c->plan, description) && lehr_protect(p->arena.error, describe, c);
}

static void destroy(lehr_program *program) {
    lehr_gpu_program *p = (lehr_gpu_program *)program;
    for (int i = 0; p->runs > 1 && i < p->kernels.count; i++)
        lehr_log_detail(p->gpu->base.request.logger, LEHR_LOG_PROFILE, "%9.3f ms  %d. %s",
                        1e3 * p->kernels.at[i].seconds / (double)(p->runs - 1), i, p->kernels.at[i].name);
    if (p->gpu->context)
        (void)p->gpu->driver.set_context(p->gpu->context);
    lehr_forget_replays(p);
    lehr_unload_functions(&p->functions);
    LEHR_EACH (event, p->events)
        (void)p->gpu->driver.destroy_event(*event);
    for (int i = 0; i < LEHR_KEPT_PLANS; i++)
        lehr_arena_release(&p->plans[i].arena);
    lehr_arena_release(&p->arena);
    free(p);
}

lehr_program *lehr_cuda_compile(lehr_device *device, const lehr_graph *recorded, lehr_description *description) {
    lehr_error *error = recorded->arena->error;
    lehr_gpu *gpu = (lehr_gpu *)device;
    lehr_gpu_program *p = malloc(sizeof *p);
    if (!p) {
        lehr_error_no_memory(error, sizeof *p);
        return NULL;
    }
    *p = (lehr_gpu_program){
        .base = {.run = lehr_gpu_execute, .destroy = destroy, .workspace_bytes = lehr_gpu_workspace_bytes},
        .arena = {.error = error},
        .gpu = gpu,
        .sizes = recorded->sizes,
        .functions = {gpu, &p->arena}};
    compilation c = {.shared.program = p, .recorded = recorded, .description = description, .scratch.error = error};
    const bool ok = build(&c);
    lehr_arena_release(&c.scratch);
    if (ok)
        return &p->base;
    destroy(&p->base);
    return NULL;
}
