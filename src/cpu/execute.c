/* Runs a step's rounds of tasks, all within one parallel region. */
#include <omp.h>

#include "base/integers.h"
#include "base/sanitizer.h"
#include "base/threads.h"
#include "cpu/program.h"

typedef struct {
    const lehr_cpu_program *p;
    char *arena, *scratch;
    bool is_first;
} worker;

/* A task's rows are spread evenly over its slots, so that each is written. */
static void run_loop(const worker *w, const lehr_launch *l, int64_t task, lehr_block *block) {
    block->buffers = l->buffers;
    block->symbols = l->symbols;
    block->math = w->p->isa->math;
    if (l->slots_per_task == 0) {
        l->compiled->loop(block);
        return;
    }
    const lehr_block whole = *block;
    const int64_t rows = whole.row_end - whole.row_begin;
    for (int64_t i = 0; i < l->slots_per_task; i++) {
        const int64_t skipped = rows * i / l->slots_per_task;
        block->slot = task / l->column_tasks * l->slots_per_task + i;
        block->row_begin = whole.row_begin + skipped;
        block->row_end = whole.row_begin + rows * (i + 1) / l->slots_per_task;
        block->product = whole.product ? whole.product + skipped * whole.product_stride : NULL;
        l->compiled->loop(block);
    }
}

static void run_task(const worker *w, const lehr_round *round, int64_t task) {
    const lehr_launch *l = round->launch;
    lehr_block block = {0};
    if (round->kind == LEHR_ROUND_ROUTINE) {
        l->compiled->routine->run(&l->call, task, w->scratch);
        return;
    }
    if (round->kind == LEHR_ROUND_LOOP) {
        block.row_begin = task / l->column_tasks * l->rows_per_task;
        block.row_end = lehr_min(block.row_begin + l->rows_per_task, l->rows);
        block.column_begin = task % l->column_tasks * l->columns_per_task;
        block.column_end = lehr_min(block.column_begin + l->columns_per_task, l->columns);
        run_loop(w, l, task, &block);
        return;
    }
    void *const *operands = l->buffers + l->compiled->buffer_count - 2;
    const lehr_product_memory memory = {operands[0], operands[1], (float *)(w->arena + l->shared_offset), w->scratch};
    if (round->kind == LEHR_ROUND_PACK) {
        lehr_pack_task(l->product, &memory, task);
    } else if (round->kind == LEHR_ROUND_PARTS) {
        lehr_part_task(l->product, &memory, task);
    } else {
        lehr_finish_block(l->product, &memory, task, &block);
        run_loop(w, l, task, &block);
    }
}

/* Under AddressSanitizer a kernel may touch only its own buffers, so any stray access of generated code is caught. */
static void set_reach(const worker *w, const lehr_launch *l, void (*mark)(void *, size_t)) {
    const lehr_plan *plan = &w->p->plan;
    for (int i = 0; i < l->compiled->buffer_count; i++)
        mark(w->arena + plan->offsets[l->compiled->buffers[i]], (size_t)plan->bytes[l->compiled->buffers[i]]);
    if (l->product)
        mark(w->arena + l->shared_offset, (size_t)l->product->shared_bytes);
}

/* Thread 0 runs the rounds of one task by itself, and the others wait only once for a series of them. */
static void run_rounds(const worker *w, const lehr_round *first, const lehr_round *end, bool is_timed) {
    const bool is_first = w->is_first, has_red_zones = LEHR_RED_ZONE > 0;
    bool must_wait = false;
    for (const lehr_round *round = first; round < end; round++) {
        const double start = is_timed ? omp_get_wtime() : 0;
        if (has_red_zones && is_first)
            set_reach(w, round->launch, lehr_unpoison);
        if (round->tasks == 1) {
            if (is_first)
                run_task(w, round, 0);
        } else {
            if (must_wait || has_red_zones) {
#pragma omp barrier
            }
#pragma omp for schedule(dynamic)
            for (int64_t task = 0; task < round->tasks; task++)
                run_task(w, round, task);
        }
        must_wait = round->tasks == 1;
        if (has_red_zones && is_first)
            set_reach(w, round->launch, lehr_poison);
        if (is_timed && is_first)
            round->launch->compiled->seconds += omp_get_wtime() - start;
    }
}

static void point_at_buffers(const lehr_cpu_program *p, const lehr_launch *l, const lehr_arguments *arguments) {
    for (int i = 0; i < l->compiled->buffer_count; i++) {
        const lehr_buffer *b = &p->buffers[l->compiled->buffers[i]];
        l->buffers[i] = b->kind == LEHR_BUFFER_INPUT    ? arguments->inputs[b->slot]
                        : b->kind == LEHR_BUFFER_OUTPUT ? arguments->outputs[b->slot]
                                                        : arguments->workspace->bytes + p->plan.offsets[b->id];
    }
    lehr_routine_array *arrays = l->call.operand;
    for (int i = 0, used = 0; i < l->call.operand_count + l->call.result_count; i++)
        if (l->compiled->kernel.invocation->arrays[i].buffer)
            arrays[i].data = (char *)l->buffers[used++] + l->starts[i] * (int64_t)lehr_dtype_bytes(arrays[i].dtype);
}

static bool is_on_host(const lehr_round *round) {
    return round->kind == LEHR_ROUND_ROUTINE && round->launch->compiled->routine->on_host;
}

/* One parallel region spans all rounds up to the next that calls the host. */
static void run_regions(const lehr_cpu_program *p, char *arena, int threads, bool is_timed) {
    const lehr_plan *plan = &p->plan;
    const lehr_round *rounds = plan->rounds.at;
    for (int first = 0, end = 0; first < plan->rounds.count; first = end) {
        if (is_on_host(&rounds[end++])) {
            run_rounds(&(worker){p, arena, arena + plan->arena_bytes, true}, rounds + first, rounds + end, is_timed);
            continue;
        }
        while (end < plan->rounds.count && !is_on_host(&rounds[end]))
            end++;
#pragma omp parallel num_threads(threads)
        {
            const int thread = omp_get_thread_num();
            const lehr_float_mode callers = lehr_float_mode_enter();
            run_rounds(&(worker){p, arena, arena + plan->arena_bytes + thread * plan->thread_bytes, thread == 0},
                       rounds + first, rounds + end, is_timed);
            lehr_float_mode_leave(&callers);
        }
    }
}

bool lehr_execute(lehr_program *program, const lehr_arguments *arguments) {
    lehr_cpu_program *p = (lehr_cpu_program *)program;
    const lehr_plan *plan = &p->plan;
    if (!lehr_plan_for(p, arguments))
        return false;
    const int threads = plan->is_parallel ? omp_get_max_threads() : 1;
    if (!lehr_memory_reserve(arguments->workspace, plan->arena_bytes + threads * plan->thread_bytes, 0,
                             arguments->error))
        return false;
    char *arena = arguments->workspace->bytes;
    for (int i = 0; i < p->kernel_count; i++)
        point_at_buffers(p, &plan->launches[i], arguments);
    const bool is_timed = lehr_logs(p->logger, LEHR_LOG_PROFILE) && p->runs > 0; /* the first run meets cold pages */
    lehr_poison(arena, (size_t)plan->arena_bytes);
    run_regions(p, arena, threads, is_timed);
    lehr_unpoison(arena, (size_t)plan->arena_bytes);
    p->runs++;
    return true;
}
