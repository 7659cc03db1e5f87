#include "backend/cuda/plan.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "schedule/plan_memory.h"

enum { ARENA_ALIGNMENT = 256, MIDDLING_SYMBOL = 128 };

/* It leaves room for a block that reaches past the end. */
static const double largest_narrow_index = 0x1p31 - 0x1p24;

static double magnitude_of_atom(const lehr_sizes *sizes, const lehr_atom *atom, const int64_t *symbols, double *met);

/* Returns a bound on x itself, and raises `met` to the bound of each step on the way. */
static double magnitude_of(const lehr_sizes *sizes, lehr_size x, const int64_t *symbols, double *met) {
    const lehr_polynomial *p = lehr_polynomial_of(sizes, x);
    double total = p ? 0 : fabs((double)x.code);
    for (int t = 0; p && t < p->count; t++) {
        double product = fabs((double)p->term[t].coefficient);
        for (int i = 0; i < p->term[t].degree; i++)
            product *= fmax(1, magnitude_of_atom(sizes, p->term[t].factor[i], symbols, met));
        total += product;
    }
    *met = fmax(*met, total);
    return total;
}

static double magnitude_of_atom(const lehr_sizes *sizes, const lehr_atom *atom, const int64_t *symbols, double *met) {
    if (atom->kind == LEHR_ATOM_SYMBOL)
        return symbols ? (double)symbols[atom->number] : MIDDLING_SYMBOL;
    const double a = magnitude_of(sizes, atom->a, symbols, met);
    if (atom->kind == LEHR_ATOM_VARIABLE)
        return a;
    const double b = magnitude_of(sizes, atom->b, symbols, met);
    if (atom->kind != LEHR_ATOM_DIV)
        return fmax(a, b);
    return ceil(a / fmax(1, symbols ? (double)lehr_sizes_evaluate(sizes, atom->b, symbols) : b));
}

double lehr_magnitude(const lehr_sizes *sizes, lehr_size x, const int64_t *symbols) {
    double met = 0;
    const double own = magnitude_of(sizes, x, symbols, &met);
    return symbols ? met : own;
}

/* Launches */

void lehr_set_symbol(lehr_gpu_plan *plan, lehr_size symbol, int64_t value) {
    if (!lehr_is_fixed(symbol))
        plan->symbols[lehr_atom_of(plan->program->sizes, symbol)->number] = value;
}

static lehr_index_width width_for(const lehr_gpu_plan *plan, const lehr_gpu_call *call) {
    LEHR_EACH (index, call->indices)
        if (lehr_magnitude(plan->program->sizes, *index, plan->symbols) > largest_narrow_index)
            return LEHR_WIDE;
    return LEHR_NARROW;
}

lehr_gpu_launch lehr_make_launch(lehr_gpu_plan *plan, const lehr_gpu_call *call, int64_t blocks,
                                 const int64_t *settings) {
    const lehr_gpu_program *p = plan->program;
    if (blocks > INT32_MAX)
        lehr_error_set(plan->arena.error, LEHR_ERROR_MEMORY,
                       "%s would take %" PRId64 " blocks, which is more than a GPU can run; use a smaller batch",
                       p->kernels.at[p->commands.at[plan->command].kernels.at[0]].name, blocks);
    const int count = call->setting_count + call->buffers.count + call->symbols.count;
    const lehr_gpu_launch launch = {.command = plan->command,
                                    .call = call,
                                    .width = width_for(plan, call),
                                    .blocks = blocks,
                                    .words = LEHR_NEW(&plan->arena, int64_t, lehr_max(count, call->struct_words)),
                                    .addresses = LEHR_NEW(&plan->arena, void *, count)};
    for (int i = 0; i < count; i++)
        launch.addresses[i] = &launch.words[i];
    for (int i = 0; i < call->setting_count; i++)
        launch.words[i] = settings[i];
    for (int i = 0; i < call->symbols.count; i++)
        launch.words[count - call->symbols.count + i] = plan->symbols[call->symbols.at[i]];
    return launch;
}

void lehr_add_launch(lehr_gpu_plan *plan, const lehr_gpu_call *call, int64_t blocks, const int64_t *settings) {
    if (blocks > 0)
        LEHR_PUSH(&plan->arena, plan->launches, lehr_make_launch(plan, call, blocks, settings));
}

void lehr_add_host_work(lehr_gpu_plan *plan, bool (*work)(const lehr_gpu_run *run, const void *details),
                        const void *details) {
    LEHR_PUSH(&plan->arena, plan->launches, {.command = plan->command, .on_host = work, .details = details});
}

/* Memory */

static void need_buffer(lehr_gpu_plan *plan, lehr_memory_needs *needs, int command, const lehr_buffer *buffer) {
    if (buffer->kind != LEHR_BUFFER_TEMPORARY)
        return;
    if (buffer->is_part)
        buffer = &plan->program->buffers.at[buffer->whole];
    int64_t bytes;
    if (__builtin_mul_overflow(lehr_planned(plan, buffer->count), lehr_dtype_bytes(buffer->dtype), &bytes))
        lehr_error_no_memory(plan->arena.error, SIZE_MAX);
    lehr_need_block(needs, buffer->id, command, command, bytes, &plan->offsets[buffer->id]);
}

static void place_buffers(lehr_gpu_plan *plan) {
    const lehr_gpu_program *p = plan->program;
    plan->offsets = LEHR_NEW(&plan->arena, int64_t, p->buffers.count);
    lehr_memory_needs needs = lehr_start_needs(p->buffers.count, &plan->arena);
    for (int i = 0; i < p->commands.count; i++)
        LEHR_EACH (id, p->commands.at[i].buffers)
            need_buffer(plan, &needs, i, &p->buffers.at[*id]);
    plan->arena_bytes = lehr_place_blocks(&needs, ARENA_ALIGNMENT);
    LEHR_EACH (b, p->buffers)
        if (b->is_part)
            plan->offsets[b->id] = plan->offsets[b->whole] + b->start * (int64_t)lehr_dtype_bytes(b->dtype);
}

/* The cache of plans */

static void make_plan(void *argument) {
    lehr_gpu_plan *plan = argument;
    const lehr_gpu_program *p = plan->program;
    plan->given = lehr_arena_copy(&plan->arena, plan->given, plan->given_bytes);
    plan->symbols = LEHR_NEW(&plan->arena, int64_t, p->symbol_count);
    memcpy(plan->symbols, plan->given, plan->given_bytes);
    plan->host_bytes = p->transfer_bytes;
    for (plan->command = 0; plan->command < p->commands.count; plan->command++)
        p->commands.at[plan->command].plan(plan, p->commands.at[plan->command].details);
    place_buffers(plan);
    plan->is_valid = true;
}

const lehr_gpu_plan *lehr_gpu_plan_for(lehr_gpu_program *p, const int64_t *symbols, int symbol_count) {
    int64_t count = lehr_min(p->symbol_count, symbol_count);
    while (count > 0 && symbols[count - 1] < 0) /* it has no value, like those that a compile has added */
        count--;
    const size_t bytes = (size_t)count * sizeof *symbols;
    lehr_gpu_plan *oldest = p->plans;
    for (lehr_gpu_plan *plan = p->plans; plan < p->plans + LEHR_KEPT_PLANS; plan++) {
        if (plan->is_valid && plan->given_bytes == bytes && (!bytes || memcmp(plan->given, symbols, bytes) == 0)) {
            plan->last_used = ++p->plans_asked_for;
            return plan;
        }
        oldest = plan->last_used < oldest->last_used ? plan : oldest;
    }
    lehr_arena_reset(&oldest->arena);
    p->plans_asked_for++;
    *oldest = (lehr_gpu_plan){{p->arena.error, oldest->arena.blocks},
                              p,
                              .serial = p->plans_asked_for,
                              .last_used = p->plans_asked_for,
                              .given = symbols,
                              .given_bytes = bytes};
    return lehr_protect(p->arena.error, make_plan, oldest) ? oldest : NULL;
}
