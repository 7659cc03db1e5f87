/* Cuts each kernel into rounds of tasks, for one set of sizes. */
#include "backend/cpu/plan.h"

#include <string.h>

#include "backend/cpu/emit.h"
#include "base/integers.h"
#include "base/machine.h"
#include "kernel/invocation.h"

enum {
    TASK_ELEMENTS = 1 << 14, /* some microseconds of work */
    LONG_TASK_ELEMENTS = 1 << 17,
    TASKS_PER_THREAD = 4,
    LONG_TASKS_PER_THREAD = 16,
    MANY_THREADS = 16,
    FEWEST_ROWS_PER_SLOT = 32, /* or the slots would be a large part of what they sum */
};

static void need_scratch(lehr_plan *plan, int64_t bytes) {
    plan->thread_bytes = lehr_max(plan->thread_bytes, lehr_round_up(bytes, LEHR_ALIGNMENT));
}

/* A task's first elements are not prefetched, so a large loop gets long tasks. */
static int64_t elements_per_task(const lehr_cpu_program *p, const lehr_launch *l) {
    const lehr_kernel *k = &l->compiled->kernel;
    const int64_t rows = p->plan.chain_rows[k->chain] ? LEHR_CHAIN_ROWS : l->rows;
    const int threads = lehr_is(k->slots, 0) ? p->plan.threads : MANY_THREADS; /* the cut decides the sums' bits */
    const double share = (double)rows * (double)l->columns / (LONG_TASKS_PER_THREAD * threads);
    const int64_t longest = share < LONG_TASK_ELEMENTS ? (int64_t)share : LONG_TASK_ELEMENTS;
    return lehr_max(lehr_max(TASK_ELEMENTS, longest) / lehr_max(lehr_planned_size(p, l->compiled->terms), 1), 1);
}

static void plan_loop(lehr_cpu_program *p, lehr_launch *l) {
    const lehr_kernel *k = &l->compiled->kernel;
    const int64_t elements = elements_per_task(p, l);
    const int64_t fewest =
        lehr_bound(l->rows / TASKS_PER_THREAD / MANY_THREADS, FEWEST_ROWS_PER_SLOT, LEHR_ROWS_PER_SLOT);
    l->rows_per_task = lehr_max(elements / lehr_max(l->columns, 1), lehr_is(k->slots, 0) ? 1 : fewest);
    if (l->compiled->runs_in_strips)
        l->rows_per_task = lehr_max(l->rows_per_task, LEHR_STRIP_ROWS);
    l->rows_per_task = lehr_round_up(l->rows_per_task, l->compiled->rows_at_once);
    if (k->whole_columns || l->rows_per_task > l->rows)
        l->rows_per_task = lehr_max(l->rows, 1);
    while (p->plan.chain_rows[k->chain] && LEHR_CHAIN_ROWS % l->rows_per_task != 0)
        l->rows_per_task--;
    const int64_t row_tasks = l->row_tasks = lehr_ceil_div(l->rows, l->rows_per_task);
    const int64_t worthwhile = l->columns / lehr_max(elements / l->rows_per_task, 1);
    const int64_t pieces =
        k->whole_rows ? 1
                      : lehr_bound(worthwhile, 1,
                                   lehr_ceil_div(TASKS_PER_THREAD * (int64_t)p->plan.threads, lehr_max(row_tasks, 1)));
    l->columns_per_task = lehr_round_up(lehr_max(lehr_ceil_div(l->columns, pieces), 1), LEHR_NARROWEST_TASK);
    l->column_tasks = lehr_max(lehr_ceil_div(l->columns, l->columns_per_task), 1);
    l->kind = LEHR_ROUND_LOOP;
}

static void plan_contraction(lehr_cpu_program *p, lehr_launch *l) {
    lehr_plan *plan = &p->plan;
    lehr_product *product = l->product = LEHR_NEW(&plan->arena, lehr_product, 1);
    const lehr_kernel *k = &l->compiled->kernel;
    const lehr_product_setting setting = {p->isa, plan->threads, &l->compiled->direct,
                                          .is_member = plan->chain_rows[k->chain] > 0,
                                          .is_tail = plan->chain_rows[k->sums_chain] > 0};
    *product = lehr_plan_product(k, p->sizes, plan->symbols, &setting, &plan->arena);
    l->rows_per_task = product->rows.range * product->rows.inner;
    l->column_tasks = product->column_blocks;
    need_scratch(plan, product->thread_bytes);
    l->shared_bytes = product->shared_bytes;
    l->row_tasks = product->blocks / product->column_blocks;
    l->kind = LEHR_ROUND_BLOCKS;
}

static void plan_winograd(lehr_plan *plan, lehr_launch *l, const lehr_winograd *w) {
    l->winograd = lehr_arena_copy(&plan->arena, w, sizeof *w);
    l->rows_per_task = w->rows_per_block;
    l->row_tasks = w->row_blocks;
    l->column_tasks = w->column_blocks;
    l->shared_bytes = w->shared_bytes;
    need_scratch(plan, w->thread_bytes);
    l->kind = LEHR_ROUND_BLOCKS;
}

static void plan_invocation(lehr_cpu_program *p, lehr_launch *l) {
    lehr_plan *plan = &p->plan;
    const lehr_compiled_kernel *c = l->compiled;
    const lehr_invocation *invocation = c->kernel.invocation;
    const int count = invocation->operand_count + invocation->result_count;
    l->starts = LEHR_NEW(&plan->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        l->starts[i] = lehr_planned_size(p, invocation->arrays[i].start);
    l->call = lehr_call_of(invocation, c->attributes, p->sizes, plan->symbols, &plan->arena);
    l->call.threads = plan->threads;
    const lehr_routine_needs needs = lehr_needs_of(c->routine, &l->call);
    need_scratch(plan, needs.scratch_bytes);
    l->shared_bytes = needs.shared_bytes;
    l->row_tasks = needs.tasks;
    l->routine_rounds = needs.rounds;
    l->kind = LEHR_ROUND_ROUTINE;
}

static void plan_launch(lehr_cpu_program *p, lehr_compiled_kernel *c, lehr_launch *l) {
    lehr_plan *plan = &p->plan;
    *l = (lehr_launch){.compiled = c,
                       .row_tasks = 1,
                       .column_tasks = 1,
                       .rows = lehr_planned_size(p, c->kernel.rows),
                       .columns = lehr_planned_size(p, c->kernel.columns)};
    l->buffers = LEHR_NEW(&plan->arena, void *, c->buffer_count);
    if (lehr_is_transfer(&c->kernel)) {
        l->kind = LEHR_ROUND_TRANSFER;
        return;
    }
    if (c->routine) {
        plan_invocation(p, l);
        return;
    }
    lehr_winograd winograd;
    if (!lehr_is_contraction(&c->kernel))
        plan_loop(p, l);
    else if (lehr_plan_winograd(&c->kernel, p->sizes, plan->symbols, p->isa, &winograd))
        plan_winograd(plan, l, &winograd);
    else
        plan_contraction(p, l);
    if (!lehr_is(c->kernel.slots, 0)) {
        l->slots_per_task = lehr_ceil_div(l->rows_per_task, LEHR_ROWS_PER_SLOT);
        plan->symbols[lehr_atom_of(p->sizes, c->kernel.slots)->number] = l->row_tasks * l->slots_per_task;
    }

    l->symbols = LEHR_NEW(&plan->arena, int64_t, c->symbol_count);
    for (int i = 0; i < c->symbol_count; i++)
        l->symbols[i] = plan->symbols[c->symbols[i]];
}

/* Rounds */

static void add_round(lehr_plan *plan, lehr_round round) {
    if (round.tasks > 0)
        LEHR_PUSH(&plan->arena, plan->rounds, round);
    plan->is_parallel = plan->is_parallel || round.tasks > 1;
}

static void add_packing(lehr_plan *plan, const lehr_launch *l) {
    if (l->product && l->product->blocks)
        add_round(plan, (lehr_round){LEHR_ROUND_PACK, l, .tasks = l->product->pack_tasks});
    if (l->winograd)
        add_round(plan, (lehr_round){l->winograd->is_weight_gradient ? LEHR_ROUND_PARTS : LEHR_ROUND_PACK, l,
                                     .tasks = l->winograd->first_tasks});
}

/* For the rows from `first_row` on, which lie in `pieces`. */
static void add_rounds(lehr_plan *plan, const lehr_launch *l, lehr_range pieces, int64_t first_row) {
    const lehr_product *product = l->product;
    const int64_t blocks = pieces.count * l->column_tasks;
    if (product && product->parts > 1)
        add_round(plan, (lehr_round){LEHR_ROUND_PARTS, l, blocks * product->parts, pieces, first_row});
    add_round(plan, (lehr_round){l->kind, l, blocks * (product ? product->slices : 1), pieces, first_row});
}

static lehr_range pieces_within(int64_t first_row, int64_t rows_per_piece, int64_t pieces) {
    return lehr_shard_of(pieces, LEHR_CHAIN_ROWS / rows_per_piece, (int)(first_row / LEHR_CHAIN_ROWS));
}

static void add_chain(lehr_cpu_program *p, lehr_range members) {
    lehr_plan *plan = &p->plan;
    const int chain = p->kernels[members.start].kernel.chain;
    LEHR_LIST(const lehr_launch *) launches = {0};
    for (int i = (int)members.start; i < p->kernel_count; i++)
        if (p->kernels[i].kernel.chain == chain || p->kernels[i].kernel.sums_chain == chain) {
            LEHR_PUSH(&plan->arena, launches, &plan->launches[i]);
            add_packing(plan, &plan->launches[i]);
        }
    for (int64_t row = 0; row < plan->chain_rows[chain]; row += LEHR_CHAIN_ROWS)
        LEHR_EACH (launch, launches) {
            const lehr_launch *l = *launch;
            if (l->compiled->kernel.chain)
                add_rounds(plan, l, pieces_within(row, l->rows_per_task, l->row_tasks), row);
            else
                add_round(plan, (lehr_round){LEHR_ROUND_TERMS, l, l->product->blocks,
                                             pieces_within(row, l->product->sum.range * lehr_terms_per_word(l->product),
                                                           l->product->sum.pieces),
                                             row});
        }
}

lehr_range lehr_kernels_with(const lehr_cpu_program *p, int first) {
    const int chain = p->kernels[first].kernel.chain;
    int end = first + 1;
    while (p->plan.chain_rows[chain] && end < p->kernel_count && p->kernels[end].kernel.chain == chain)
        end++;
    return (lehr_range){first, end - first};
}

static void add_all_rounds(lehr_cpu_program *p) {
    lehr_plan *plan = &p->plan;
    for (int i = 0; i < p->kernel_count; i += (int)lehr_kernels_with(p, i).count) {
        const lehr_launch *l = &plan->launches[i];
        if (plan->chain_rows[l->compiled->kernel.chain]) {
            add_chain(p, lehr_kernels_with(p, i));
            continue;
        }
        if (l->kind == LEHR_ROUND_ROUTINE) {
            for (int64_t round = 0; round < l->routine_rounds; round++)
                add_round(plan, (lehr_round){l->kind, l, l->row_tasks, .number = round});
            continue;
        }
        if (!plan->chain_rows[l->compiled->kernel.sums_chain])
            add_packing(plan, l);
        add_rounds(plan, l, (lehr_range){0, l->row_tasks}, 0);
    }
}

/* A chain's tails keep their products in memory, and read and write them in every pass. So it is used only where it
 * saves a good deal more than they take. */
static void choose_chains(lehr_cpu_program *p) {
    lehr_plan *plan = &p->plan;
    int64_t *rows = plan->chain_rows = LEHR_NEW(&plan->arena, int64_t, p->kernel_count + 1);
    double *gain = LEHR_NEW(&plan->arena, double, p->kernel_count + 1);
    for (const lehr_compiled_kernel *c = p->kernels; c < p->kernels + p->kernel_count; c++) {
        const lehr_kernel *k = &c->kernel;
        if (k->chain)
            rows[k->chain] = lehr_planned_size(p, k->rows);
        if (k->sums_chain)
            gain[k->sums_chain] -= 2 * (double)lehr_planned_size(p, k->rows) * (double)lehr_planned_size(p, k->columns);
    }
    for (const lehr_buffer *b = p->buffers; b < p->buffers + p->buffer_count; b++)
        if (b->chain && rows[b->chain])
            gain[b->chain] += (double)lehr_planned_size(p, b->count) * (1 - LEHR_CHAIN_ROWS / (double)rows[b->chain]);
    for (int chain = 1; chain <= p->kernel_count; chain++)
        if (rows[chain] <= LEHR_CHAIN_ROWS || gain[chain] <= 0)
            rows[chain] = 0;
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
    *plan = (lehr_plan){.arena = plan->arena, .threads = lehr_team_size()};
    plan->given = lehr_arena_copy(&plan->arena, r->arguments->symbols, given_bytes(r));
    plan->given_bytes = given_bytes(r);
    plan->symbols = LEHR_NEW(&plan->arena, int64_t, p->symbol_count);
    memcpy(plan->symbols, plan->given, plan->given_bytes);
    choose_chains(p);
    plan->launches = LEHR_NEW(&plan->arena, lehr_launch, p->kernel_count);
    for (int i = 0; i < p->kernel_count; i++)
        plan_launch(p, &p->kernels[i], &plan->launches[i]);
    add_all_rounds(p);
    plan->counts = LEHR_NEW(&plan->arena, lehr_task_counts, plan->rounds.count);
    lehr_place_buffers(p);
    plan->is_valid = true;
}

bool lehr_plan_for(lehr_cpu_program *p, const lehr_arguments *arguments) {
    request r = {p, arguments};
    const lehr_plan *plan = &p->plan;
    const size_t bytes = given_bytes(&r);
    if (plan->is_valid && plan->threads == lehr_team_size() && plan->given_bytes == bytes &&
        (!bytes || memcmp(plan->given, arguments->symbols, bytes) == 0))
        return true;
    return lehr_protect(arguments->error, make_plan, &r);
}
