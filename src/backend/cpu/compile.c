#include "backend/cpu/compile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "backend/cpu/describe.h"
#include "backend/cpu/emit.h"
#include "backend/cpu/in_place.h"
#include "codegen/source_parts.h"
#include "ops/attention.h"
#include "ops/grouped_matmul.h"
#include "ops/recurrence.h"
#include "ops/transfer.h"
#include "passes/passes.h"
#include "schedule/fuse.h"

extern const char lehr_prelude[];

typedef struct {
    lehr_cpu_program *program;
    const lehr_graph *recorded;
    const lehr_target *target;
    lehr_description *description;
    lehr_arena scratch;
    lehr_text source;
    lehr_map function_by_body;
} compilation;

static int function_for(compilation *c, const char *body) {
    void **slot = lehr_map_slot(&c->function_by_body, body, strlen(body));
    if (!*slot) {
        const int number = (int)c->function_by_body.count - 1;
        *slot = lehr_arena_copy(&c->scratch, &number, sizeof number);
        lehr_append(&c->source, LEHR_SECTION_BREAK "void loop%d(const lehr_block *block) %s", number, body);
    }
    return *(const int *)*slot;
}

static lehr_size serial_terms(lehr_sizes *sizes, const lehr_kernel *k) {
    lehr_size most = lehr_fixed(1);
    LEHR_EACH (s, k->statements) {
        lehr_size terms = lehr_fixed(1);
        for (const lehr_expr *e = s->value; e->kind == LEHR_EXPR_REDUCE; e = e->in[0])
            terms = lehr_sizes_mul(sizes, terms, e->limit);
        most = lehr_sizes_max(sizes, most, terms);
    }
    return most;
}

/* The instruction set's own, where it has one. */
static const lehr_routine *routine_for(const lehr_isa *isa, const lehr_node *n) {
    if (lehr_is_attention(n))
        return n->op == &lehr_op_attention ? isa->attention : isa->attention_backward;
    if (n->op == &lehr_op_grouped_matmul)
        return isa->grouped_matmul;
    return n->op->routine == &lehr_portable_recurrence && n->type.dtype == LEHR_F32 ? isa->recurrence : n->op->routine;
}

static lehr_compiled_kernel keep_invocation(compilation *c, const lehr_kernel *k) {
    lehr_cpu_program *p = c->program;
    lehr_invocation *kept = lehr_arena_copy(&p->arena, k->invocation, sizeof *kept);
    const lehr_op *op = kept->node->op;
    const int count = kept->operand_count + kept->result_count;
    lehr_compiled_kernel compiled = {.kernel = {LEHR_KERNEL_ROUTINE, .invocation = kept},
                                     .name = lehr_arena_string(&p->arena, lehr_kernel_name(k, &c->scratch)),
                                     .routine = routine_for(p->isa, kept->node),
                                     .attributes =
                                         lehr_arena_copy(&p->arena, kept->node->attributes, op->attribute_bytes),
                                     .buffers = LEHR_NEW(&p->arena, int, count)};
    kept->node = NULL;
    kept->arrays = lehr_arena_copy(&p->arena, kept->arrays, (size_t)count * sizeof *kept->arrays);
    for (lehr_strided *array = kept->arrays; array < kept->arrays + count; array++)
        if (array->buffer) {
            array->buffer = &p->buffers[array->buffer->id];
            compiled.buffers[compiled.buffer_count++] = array->buffer->id;
        }
    return compiled;
}

static lehr_compiled_kernel keep_transfer(compilation *c, const lehr_kernel *k) {
    lehr_arena *arena = &c->program->arena;
    const lehr_transfer_step kept = {.starts = k->transfer->starts};
    const int buffers[] = {k->transfer->whole->id, k->transfer->result->id};
    return (lehr_compiled_kernel){
        .kernel = {LEHR_KERNEL_TRANSFER, .transfer = lehr_arena_copy(arena, &kept, sizeof kept)},
        .name = lehr_kernel_name(k, arena),
        .transfer = lehr_transfer_of(k->transfer->node, arena),
        .buffer_count = LEHR_LENGTH(buffers),
        .buffers = lehr_arena_copy(arena, buffers, sizeof buffers)};
}

static lehr_compiled_kernel compile_loop(compilation *c, lehr_schedule *schedule, const lehr_kernel *k) {
    lehr_cpu_program *p = c->program;
    lehr_loop_source source = lehr_emit_loop(k, &schedule->exprs, p->isa->lanes);
    lehr_compiled_kernel compiled = {.kernel = *k,
                                     .name = lehr_arena_string(&p->arena, lehr_kernel_name(k, &c->scratch)),
                                     .terms = serial_terms(schedule->exprs.sizes, k),
                                     .runs_in_strips = source.is_strided && !lehr_has_fixed_ends(k),
                                     .is_flipped = source.is_flipped,
                                     .rows_at_once = source.rows_at_once,
                                     .function = function_for(c, source.body)};
    memset(&compiled.kernel.statements, 0, sizeof k->statements);
    if (lehr_is_contraction(k)) {
        lehr_contraction *kept = lehr_arena_copy(&p->arena, k->contraction, sizeof *kept);
        LEHR_PUSH(&c->scratch, source.printer->buffers, kept->a);
        LEHR_PUSH(&c->scratch, source.printer->buffers, kept->b);
        kept->a = &p->buffers[kept->a->id];
        kept->b = &p->buffers[kept->b->id];
        compiled.kernel.contraction = kept;
        compiled.direct = lehr_find_direct_output(k, &schedule->exprs);
    }
    compiled.buffers = LEHR_NEW(&p->arena, int, source.printer->buffers.count);
    LEHR_EACH (buffer, source.printer->buffers) {
        const int id = (*buffer)->id;
        if (*buffer == compiled.direct.buffer) {
            compiled.direct.buffer = &p->buffers[id];
            compiled.direct_index = compiled.buffer_count;
        }
        compiled.buffers[compiled.buffer_count++] = id;
    }
    compiled.symbol_count = source.printer->symbols.count;
    compiled.symbols =
        lehr_arena_copy(&p->arena, source.printer->symbols.at, (size_t)source.printer->symbols.count * sizeof(int));
    return compiled;
}

static lehr_compiled_kernel compile_kernel(compilation *c, lehr_schedule *schedule, const lehr_kernel *k) {
    switch (k->kind) {
    case LEHR_KERNEL_ROUTINE:
        return keep_invocation(c, k);
    case LEHR_KERNEL_TRANSFER:
        return keep_transfer(c, k);
    case LEHR_KERNEL_LOOP:
    case LEHR_KERNEL_CONTRACTION:
        break;
    }
    return compile_loop(c, schedule, k);
}

static void generate(void *argument) {
    compilation *c = argument;
    lehr_cpu_program *p = c->program;
    lehr_graph g = lehr_run_passes(c->recorded, c->target, &c->scratch, p->logger, c->description);
    lehr_schedule *schedule = lehr_fuse(&g);
    if (lehr_logs(p->logger, LEHR_LOG_KERNELS))
        lehr_log_detail(p->logger, LEHR_LOG_KERNELS, "the schedule\n%s", lehr_schedule_text(schedule, &c->scratch));

    p->symbol_count = g.sizes->symbol_count;
    p->buffers = LEHR_NEW(&p->arena, lehr_buffer, schedule->buffers.count);
    LEHR_EACH (buffer, schedule->buffers)
        p->buffers[p->buffer_count++] = **buffer;
    lehr_append(&c->source, "%s", lehr_prelude);
    p->kernels = LEHR_NEW(&p->arena, lehr_compiled_kernel, schedule->kernels.count);
    LEHR_EACH (k, schedule->kernels)
        p->kernels[p->kernel_count++] = compile_kernel(c, schedule, *k);
    lehr_find_overwrites(p, schedule);
    lehr_log_detail(p->logger, LEHR_LOG_CODE, "the generated C\n%s", lehr_string(&c->source));
    if (c->description)
        lehr_cpu_describe(p, &g, schedule, lehr_string(&c->source), c->description);
}

static bool load(lehr_cpu_program *p, const char *source, lehr_error *error) {
    p->library = lehr_library_load(source, p->isa->flags, p->logger, error);
    if (!p->library)
        return false;
    for (lehr_compiled_kernel *k = p->kernels; k < p->kernels + p->kernel_count; k++) {
        if (k->routine || lehr_is_transfer(&k->kernel))
            continue;
        char name[32];
        (void)snprintf(name, sizeof name, "loop%d", k->function);
        k->loop = (lehr_loop *)lehr_library_symbol(p->library, name);
        if (!k->loop)
            return lehr_error_set(error, LEHR_ERROR_FILE,
                                  "the C compiler's output lacks the kernels; set LEHR_CC to GCC or Clang");
    }
    return true;
}

static void destroy(lehr_program *program) {
    lehr_cpu_program *p = (lehr_cpu_program *)program;
    for (int i = 0; p->runs > 1 && i < p->kernel_count; i++)
        lehr_log_detail(p->logger, LEHR_LOG_PROFILE, "%9.3f ms  %d. %s",
                        1e3 * p->kernels[i].seconds / (double)(p->runs - 1), i, p->kernels[i].name);
    lehr_library_close(p->library);
    lehr_arena_release(&p->plan.arena);
    lehr_arena_release(&p->arena);
    free(p);
}

/* malloc would keep the compiler's memory, tens of MB, through the step's peak. This affects the whole process, so it
 * is done only where the user has asked to save memory. */
static void return_free_memory(const lehr_graph *g) {
#ifdef __GLIBC__
    if (g->recompute_level > 0 || lehr_has_sharded_weights(g))
        (void)malloc_trim(0);
#else
    (void)g;
#endif
}

lehr_program *lehr_cpu_compile(const lehr_graph *recorded, const lehr_target *target, const lehr_isa *isa,
                               const lehr_logger *logger, lehr_description *description) {
    lehr_error *error = recorded->arena->error;
    lehr_cpu_program *p = malloc(sizeof *p);
    if (!p) {
        lehr_error_no_memory(error, sizeof *p);
        return NULL;
    }
    *p = (lehr_cpu_program){.base = {.run = lehr_execute, .destroy = destroy, .workspace_bytes = lehr_workspace_bytes},
                            .arena = {.error = error},
                            .sizes = recorded->sizes,
                            .isa = isa,
                            .logger = logger,
                            .plan.arena = {.error = error}};
    compilation c = {
        .program = p, .recorded = recorded, .target = target, .description = description, .scratch = {.error = error}};
    c.source.arena = c.function_by_body.arena = &c.scratch;
    const bool ok = lehr_protect(error, generate, &c) && load(p, lehr_string(&c.source), error);
    lehr_arena_release(&c.scratch);
    return_free_memory(recorded);
    if (ok)
        return &p->base;
    destroy(&p->base);
    return NULL;
}
