/* Runs a step: points the kernels at this step's memory, and hands their rounds of tasks to the threads. */
#include <omp.h>

#include "backend/cpu/program.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/sanitizer.h"

typedef struct {
    const lehr_cpu_program *p;
    char *arena;
    const lehr_arguments *arguments;
    const lehr_round *rounds;
    int count;
    bool is_timed;
    double turned;
} region;

/* Hands the loop the product's transpose, a piece at a time. */
static void call_flipped(const lehr_isa *isa, const lehr_compiled_kernel *c, const lehr_block *block) {
    enum { ROWS = 384 };
    _Alignas(LEHR_ALIGNMENT) float transposed[LEHR_STRIP_COLUMNS][ROWS];
    lehr_block flipped = *block;
    flipped.product = transposed[0];
    flipped.product_stride = ROWS;
    for (int64_t column = block->column_begin; column < block->column_end; column += LEHR_STRIP_COLUMNS)
        for (int64_t row = block->row_begin; row < block->row_end; row += ROWS) {
            const int64_t columns = lehr_min(LEHR_STRIP_COLUMNS, block->column_end - column),
                          rows = lehr_min(ROWS, block->row_end - row);
            isa->pack(&(lehr_packing){.from = block->product + (row - block->row_begin) * block->product_stride +
                                              (column - block->column_begin),
                                      .to = transposed[0],
                                      .steps = columns,
                                      .step_stride = 1,
                                      .columns = rows,
                                      .column_stride = block->product_stride,
                                      .width = lehr_round_up(rows, isa->lanes),
                                      .to_stride = ROWS});
            flipped.row_begin = column;
            flipped.row_end = column + columns;
            flipped.column_begin = row;
            flipped.column_end = row + rows;
            c->loop(&flipped);
        }
}

static void call_loop(const lehr_compiled_kernel *c, const lehr_block *block) {
    if (!c->runs_in_strips) {
        c->loop(block);
        return;
    }
    for (lehr_block strip = *block; strip.column_begin < block->column_end; strip.column_begin = strip.column_end) {
        strip.column_end = lehr_min(strip.column_begin + LEHR_STRIP_COLUMNS, block->column_end);
        strip.product = block->product ? block->product + (strip.column_begin - block->column_begin) : NULL;
        c->loop(&strip);
    }
}

/* A task's rows are spread evenly over its slots, so that each is written. */
static void run_loop(const region *r, const lehr_launch *l, int64_t row_piece, lehr_block *block) {
    block->buffers = l->buffers;
    block->symbols = l->symbols;
    block->math = r->p->isa->math;
    if (l->compiled->is_flipped) {
        call_flipped(r->p->isa, l->compiled, block);
        return;
    }
    if (l->slots_per_task == 0) {
        call_loop(l->compiled, block);
        return;
    }
    const lehr_block whole = *block;
    const int64_t rows = whole.row_end - whole.row_begin;
    for (int64_t i = 0; i < l->slots_per_task; i++) {
        const int64_t skipped = rows * i / l->slots_per_task;
        block->slot = row_piece * l->slots_per_task + i;
        block->row_begin = whole.row_begin + skipped;
        block->row_end = whole.row_begin + rows * (i + 1) / l->slots_per_task;
        block->product = whole.product ? whole.product + skipped * whole.product_stride : NULL;
        call_loop(l->compiled, block);
    }
}

static void run_transfer(const lehr_arguments *arguments, const lehr_launch *l) {
    lehr_transfer transfer = l->compiled->transfer;
    transfer.whole = l->buffers[0];
    transfer.shards = l->buffers[1];
    if (arguments->link && l->compiled->kernel.transfer->starts)
        lehr_start_transfer(arguments->link, &transfer, arguments->error);
    else if (arguments->link)
        lehr_finish_transfer(arguments->link, arguments->error);
}

static void run_loop_task(const region *r, const lehr_round *round, int64_t task) {
    const lehr_launch *l = round->launch;
    const int64_t row_piece = round->pieces.start + task / l->column_tasks;
    lehr_block block = {.row_begin = row_piece * l->rows_per_task,
                        .column_begin = task % l->column_tasks * l->columns_per_task};
    block.row_end = lehr_min(block.row_begin + l->rows_per_task, l->rows);
    block.column_end = lehr_min(block.column_begin + l->columns_per_task, l->columns);
    run_loop(r, l, row_piece, &block);
}

/* Tasks that follow one another go down the rows, and so share their columns of B. */
static void run_product_task(const region *r, const lehr_round *round, int64_t task, void *scratch) {
    const lehr_launch *l = round->launch;
    const lehr_product *p = l->product;
    void *const *operands = l->buffers + l->compiled->buffer_count - 2;
    const lehr_product_memory memory = {operands[0], operands[1], l->buffers[l->compiled->direct_index],
                                        (float *)(r->arena + l->shared_offset), scratch};
    if (round->kind == LEHR_ROUND_PACK) {
        lehr_pack_task(p, &memory, task);
        return;
    }
    const lehr_range rows = round->kind == LEHR_ROUND_TERMS ? (lehr_range){0, l->row_tasks} : round->pieces;
    const lehr_block_place at = {rows.start + task % rows.count, task / rows.count % p->column_blocks};
    const int64_t part = task / (rows.count * p->column_blocks);
    if (round->kind == LEHR_ROUND_TERMS) {
        lehr_multiply_more(p, &memory, at, round->pieces);
    } else if (round->kind == LEHR_ROUND_PARTS) {
        lehr_multiply_part(p, &memory, at, part);
    } else {
        lehr_block block = {0};
        lehr_finish_block(p, &memory, at, part, &block);
        if (!p->is_direct || !l->compiled->direct.is_all)
            run_loop(r, l, at.row_piece, &block);
    }
}

static void run_winograd_task(const region *r, const lehr_round *round, int64_t task, void *scratch) {
    const lehr_launch *l = round->launch;
    const lehr_winograd_tasks *tasks = r->p->isa->winograd;
    void *const *operands = l->buffers + l->compiled->buffer_count - 2;
    const lehr_winograd_memory memory = {operands[0], operands[1], (float *)(r->arena + l->shared_offset), scratch};
    if (round->kind != LEHR_ROUND_BLOCKS) {
        tasks->prepare(l->winograd, &memory, task);
        return;
    }
    const int64_t row_block = task % l->row_tasks;
    lehr_block block;
    tasks->finish(l->winograd, &memory, row_block, task / l->row_tasks, &block);
    run_loop(r, l, row_block, &block);
}

static void run_routine_task(const region *r, const lehr_round *round, int64_t task, void *scratch) {
    lehr_routine_call call = round->launch->call;
    call.round = round->number;
    call.shared = r->arena + round->launch->shared_offset;
    round->launch->compiled->routine->run(&call, task, scratch);
}

static void run_task(void *user, int number, int64_t task, int thread) {
    const region *r = user;
    const lehr_round *round = &r->rounds[number];
    char *scratch = r->arena + r->p->plan.arena_bytes + thread * r->p->plan.thread_bytes;
    const lehr_launch *l = round->launch;
    if (round->kind == LEHR_ROUND_TRANSFER) {
        run_transfer(r->arguments, l);
        return;
    }
    if (thread == 0)
        lehr_nudge_transfers(r->arguments->link);
    if (round->kind == LEHR_ROUND_ROUTINE)
        run_routine_task(r, round, task, scratch);
    else if (round->kind == LEHR_ROUND_LOOP)
        run_loop_task(r, round, task);
    else if (l->winograd)
        run_winograd_task(r, round, task, scratch);
    else
        run_product_task(r, round, task, scratch);
}

/* A chain's buffer holds only the rows at hand, so its kernels get the address that row 0 would have. */
static void point_at_rows(const region *r, const lehr_round *round) {
    const lehr_plan *plan = &r->p->plan;
    const lehr_launch *l = round->launch;
    for (int i = 0; i < l->compiled->buffer_count; i++) {
        const int id = l->compiled->buffers[i];
        if (plan->row_bytes[id])
            l->buffers[i] = r->arena + plan->offsets[id] - round->first_row * plan->row_bytes[id];
    }
}

/* Under AddressSanitizer a kernel may touch only its own buffers, so any stray access of generated code is caught. */
static void set_reach(const region *r, const lehr_launch *l, void (*mark)(void *, size_t)) {
    const lehr_plan *plan = &r->p->plan;
    if (mark == lehr_poison && r->arguments->link && r->arguments->link->in_flight > 0) /* a transfer may need them */
        return;
    for (int i = 0; i < l->compiled->buffer_count; i++)
        mark(r->arena + plan->offsets[l->compiled->buffers[i]], (size_t)plan->bytes[l->compiled->buffers[i]]);
    mark(r->arena + l->shared_offset, (size_t)l->shared_bytes);
}

static void turn(void *user, int next) {
    region *r = user;
    if (next < r->count && r->rounds[next].number > 0) /* a routine goes on */
        return;
    const double now = r->is_timed ? omp_get_wtime() : 0;
    if (next > 0) {
        set_reach(r, r->rounds[next - 1].launch, lehr_poison);
        r->rounds[next - 1].launch->compiled->seconds += now - r->turned;
        lehr_add_span(r->arguments->trace, r->rounds[next - 1].launch->compiled->name, r->turned, now);
    }
    if (next < r->count) {
        point_at_rows(r, &r->rounds[next]);
        set_reach(r, r->rounds[next].launch, lehr_unpoison);
    }
    r->turned = now;
}

static int64_t count_tasks(void *user, int round) { return ((const region *)user)->rounds[round].tasks; }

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
    return round->kind == LEHR_ROUND_TRANSFER ||
           (round->kind == LEHR_ROUND_ROUTINE && round->launch->compiled->routine->on_host);
}

/* One parallel region spans all rounds up to the next that calls the host. */
static bool run_regions(const lehr_cpu_program *p, const lehr_arguments *arguments, int threads, bool is_timed) {
    const lehr_plan *plan = &p->plan;
    const lehr_round *rounds = plan->rounds.at;
    for (int first = 0, end = 0; first < plan->rounds.count; first = end) {
        const bool calls_host = is_on_host(&rounds[end++]);
        while (!calls_host && end < plan->rounds.count && !is_on_host(&rounds[end]))
            end++;
        region r = {p, arguments->workspace->bytes, arguments, rounds + first, end - first, .is_timed = is_timed};
        lehr_run_team(&(lehr_team_work){r.count, plan->counts, count_tasks, run_task, turn, &r},
                      calls_host ? 1 : threads);
        if (arguments->error->status != LEHR_OK)
            return false;
    }
    return true;
}

static int threads_of(const lehr_plan *plan) { return plan->is_parallel ? plan->threads : 1; }

int64_t lehr_workspace_bytes(lehr_program *program, const lehr_arguments *arguments) {
    lehr_cpu_program *p = (lehr_cpu_program *)program;
    return lehr_plan_for(p, arguments) ? p->plan.arena_bytes + threads_of(&p->plan) * p->plan.thread_bytes : 0;
}

bool lehr_execute(lehr_program *program, const lehr_arguments *arguments) {
    lehr_cpu_program *p = (lehr_cpu_program *)program;
    const lehr_plan *plan = &p->plan;
    const int64_t bytes = lehr_workspace_bytes(program, arguments);
    if (arguments->error->status != LEHR_OK || !lehr_memory_reserve(arguments->workspace, bytes, 0, arguments->error))
        return false;
    char *arena = arguments->workspace->bytes;
    for (int i = 0; i < p->kernel_count; i++)
        point_at_buffers(p, &plan->launches[i], arguments);
    const bool is_logged = lehr_logs(p->logger, LEHR_LOG_PROFILE) && p->runs > 0; /* the first run meets cold pages */
    lehr_poison(arena, (size_t)plan->arena_bytes);
    const bool ok = run_regions(p, arguments, threads_of(plan),
                                is_logged || arguments->seconds || lehr_is_tracing(arguments->trace));
    lehr_unpoison(arena, (size_t)plan->arena_bytes);
    for (int i = 0; arguments->seconds && i < p->kernel_count; i++)
        arguments->seconds[i] = p->kernels[i].seconds;
    p->runs++;
    return ok;
}
