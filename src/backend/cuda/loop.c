/* Loops as launches: the shape of their blocks, how many rows each takes, and which loops share a launch. */
#include "backend/cuda/loop.h"

#include "backend/cuda/plan.h"
#include "base/integers.h"

enum { WARP = 32, THREADS = 256 };

static const lehr_function_family family = {"loop", "loop.cuh", .per_module = 16};

typedef struct {
    const lehr_gpu_call *call;
    lehr_size rows, columns, slots;
    lehr_loop_shape shape;
    bool whole_rows;
} gpu_loop;

/* Shapes */

int lehr_lanes_for_row(double columns) {
    int lanes = 1;
    while (lanes < WARP && lanes < columns)
        lanes *= 2;
    return lanes;
}

/* A warp's reductions need no barrier, so the whole block takes a row only if that is long, or if rows are few. */
static int lanes_for_whole_rows(double rows, double columns) {
    enum { LONG_ROW = 2048, FEW_ROWS = 64 };
    return columns >= LONG_ROW || (rows < FEW_ROWS && columns > 2 * WARP) ? THREADS : lehr_lanes_for_row(columns);
}

/* Narrow rows lie end to end in a warp. A block that reduces columns is deep, so that there are few slots. */
static int lanes_for_columns(const lehr_kernel *k, double rows) {
    if (lehr_at_most(k->columns, 2L * WARP))
        return (int)lehr_max(k->columns.code, 1);
    if (!lehr_is(k->slots, 0))
        return WARP;
    if (!lehr_is_fixed(k->columns))
        return rows * WARP < THREADS ? THREADS : WARP;
    int lanes = THREADS;
    while (lanes > WARP && lehr_round_up(k->columns.code, lanes) > k->columns.code + k->columns.code / 8)
        lanes /= 2;
    return lanes;
}

/* Few results of many terms each, such as the totals of slots, would leave most threads idle. */
static bool wants_shared_terms(const lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_statement *s) {
    enum { FEW_RESULTS = 1 << 15 };
    return s->kind == LEHR_STORE && lehr_guess(c, k->rows) * lehr_guess(c, k->columns) <= FEW_RESULTS &&
           lehr_may_share_terms(c, k, s);
}

static bool can_share_terms(const lehr_kernel *k) { return !k->whole_rows && lehr_is(k->slots, 0); }

static bool shares_serial_loops(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    LEHR_EACH (s, k->statements)
        if (can_share_terms(k) && wants_shared_terms(c, k, s))
            return true;
    return false;
}

static lehr_loop_shape shape_for(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    const double rows = lehr_guess(c, k->rows), columns = lehr_guess(c, k->columns);
    if (shares_serial_loops(c, k)) {
        const int lanes = columns <= WARP ? (int)lehr_max((int64_t)columns, 1) : WARP / 2;
        return (lehr_loop_shape){lanes, THREADS / lanes, true};
    }
    const int lanes = k->whole_rows ? lanes_for_whole_rows(rows, columns) : lanes_for_columns(k, rows);
    return (lehr_loop_shape){lanes,
                             lehr_at_most(k->rows, THREADS / lanes) ? (int)lehr_max(k->rows.code, 1) : THREADS / lanes};
}

/* A loop in a launch of its own */

static int64_t rows_per_team(const gpu_loop *loop, int64_t rows, int64_t column_blocks) {
    enum { BLOCKS = 4 * LEHR_ENOUGH_BLOCKS, FEWEST_PER_SLOT = 8, MOST_WITHOUT_SLOTS = 8 };
    const int64_t share = lehr_ceil_div(rows, loop->shape.depth) / lehr_ceil_div(BLOCKS, column_blocks);
    if (!lehr_is(loop->slots, 0))
        return lehr_bound(share, FEWEST_PER_SLOT, LEHR_MOST_F32_TERMS);
    return loop->whole_rows ? 1 : lehr_bound(share, 1, MOST_WITHOUT_SLOTS);
}

static void plan_loop(lehr_gpu_plan *plan, const void *details) {
    const gpu_loop *loop = details;
    const int64_t rows = lehr_planned(plan, loop->rows);
    const int64_t column_blocks =
        loop->whole_rows ? 1 : lehr_ceil_div(lehr_planned(plan, loop->columns), loop->shape.lanes);
    const int64_t rows_per_block =
        loop->shape.shares_serial_loops ? 1 : loop->shape.depth * rows_per_team(loop, rows, lehr_max(column_blocks, 1));
    const int64_t regions = lehr_ceil_div(rows, rows_per_block);
    lehr_set_symbol(plan, loop->slots, regions * lehr_slots_per_region(loop->whole_rows, loop->shape));
    lehr_add_launch(plan, loop->call, regions * column_blocks, &rows_per_block);
}

static void compile_alone(lehr_gpu_compilation *c, const lehr_kernel *k) {
    const lehr_loop_shape shape = shape_for(c, k);
    lehr_cuda_emitter *e = lehr_start_function(c);
    const char *rows = lehr_cuda_index(e, k->rows).text, *columns = lehr_cuda_index(e, k->columns).text;
    lehr_put(&e->printer, 0, "const region block = region_of_block(%s, %s, rows_per_block, %s);", rows, columns,
             k->whole_rows ? LEHR_TEXT(e, "greatest(%s, 1)", columns) : LEHR_TEXT(e, "%d", shape.lanes));
    lehr_write_statements(e, k, shape);
    const char *const settings[] = {"rows_per_block", NULL};
    const gpu_loop loop = {lehr_finish_function(e, &family, shape.lanes * shape.depth, 0, settings),
                           k->rows,
                           k->columns,
                           k->slots,
                           shape,
                           k->whole_rows};
    lehr_plan_with(c, plan_loop, &loop, sizeof loop);
}

/* Small loops, which take less time than a launch does. One block runs several, with a barrier after each. */

bool lehr_is_small_loop(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    enum { FEW_ELEMENTS = 1024 };
    if (k->kind != LEHR_KERNEL_LOOP || !lehr_is(k->slots, 0) || !lehr_is_fixed(k->rows) || k->rows.code == 0)
        return false;
    if (shares_serial_loops(c, k))
        return k->rows.code == 1 && lehr_at_most(k->columns, WARP);
    return (k->whole_rows && k->rows.code == 1) || lehr_at_most(k->columns, FEW_ELEMENTS / k->rows.code);
}

static void write_small_loop(lehr_cuda_emitter *e, const lehr_kernel *k) {
    lehr_printer *p = &e->printer;
    lehr_loop_shape shape = shape_for(e->c, k);
    if (!k->whole_rows && !shape.shares_serial_loops) {
        shape.lanes = (int)lehr_bound(k->columns.code, 1, THREADS);
        shape.depth = THREADS / shape.lanes;
    }
    if (k->whole_rows)
        lehr_put(p, 0, "if (threadIdx.x < %d) {", shape.lanes * shape.depth);
    else
        lehr_put(p, 0, "ROLLED for (index first = 0; first < %s; first += %d) {", lehr_cuda_index(e, k->columns).text,
                 shape.lanes);
    const char *rows = lehr_cuda_index(e, k->rows).text;
    if (k->whole_rows)
        lehr_put(p, 0, "const region block{0, %s};", rows);
    else
        lehr_put(p, 0, "const region block{0, %s, first, least(first + %d, %s)};", rows, shape.lanes,
                 lehr_cuda_index(e, k->columns).text);
    lehr_write_statements(e, k, shape);
    lehr_put(p, 0, "}");
    lehr_put(p, 0, "__syncthreads();");
    p->scope[0].opening++; /* its names went out of scope */
}

static void plan_one_block(lehr_gpu_plan *plan, const void *call) { lehr_add_launch(plan, call, 1, NULL); }

static void compile_together(lehr_gpu_compilation *c) {
    lehr_cuda_emitter *e = lehr_start_function(c);
    e->has_barriers_on_memory = true;
    LEHR_EACH (k, c->small_loops)
        write_small_loop(e, *k);
    lehr_gpu_call *call = lehr_finish_function(e, &family, THREADS, 0, (const char *[]){NULL});
    call->earlier_kernels = (int)(c->last_small - c->first_small);
    lehr_plan_with(c, plan_one_block, call, sizeof *call);
}

void lehr_flush_small_loops(lehr_gpu_compilation *c) {
    lehr_gpu_kernel *in_hand = c->kernel;
    c->kernel = c->last_small;
    if (c->small_loops.count == 1)
        compile_alone(c, c->small_loops.at[0]);
    else if (c->small_loops.count > 1)
        compile_together(c);
    c->small_loops.count = 0;
    c->kernel = in_hand;
}

static void add_loop(lehr_gpu_compilation *c, const lehr_kernel *k) {
    enum { MOST_TOGETHER = 8 };
    if (!lehr_is_small_loop(c, k) || c->small_loops.count == MOST_TOGETHER)
        lehr_flush_small_loops(c);
    if (!lehr_is_small_loop(c, k)) {
        compile_alone(c, k);
        return;
    }
    c->first_small = c->small_loops.count ? c->first_small : c->kernel;
    c->last_small = c->kernel;
    LEHR_PUSH(c->g->arena, c->small_loops, lehr_arena_copy(c->g->arena, k, sizeof *k));
}

/* If the kernel's teams cannot share long serial reductions, a loop before it does, and leaves the totals in memory. */
void lehr_compile_loop(lehr_gpu_compilation *c, const lehr_kernel *k) {
    lehr_exprs *x = &c->schedule->exprs;
    lehr_kernel totals = {.rows = k->rows, .columns = k->columns}, rest = *k;
    rest.statements.at =
        lehr_arena_copy(x->arena, k->statements.at, (size_t)k->statements.count * sizeof(lehr_statement));
    LEHR_EACH (s, rest.statements) {
        if (can_share_terms(k) || !wants_shared_terms(c, k, s))
            continue;
        const lehr_statement total = lehr_store_in_scratch(c, &totals, s->value);
        s->value = lehr_expr_load(x, total.buffer, total.index, NULL);
    }
    if (totals.statements.count > 0)
        add_loop(c, &totals);
    add_loop(c, &rest);
}

lehr_statement lehr_store_in_scratch(lehr_gpu_compilation *c, lehr_kernel *k, const lehr_expr *value) {
    lehr_exprs *x = &c->schedule->exprs;
    const lehr_size row_start = lehr_sizes_mul(x->sizes, lehr_loop_counter(x, LEHR_LOOP_ROW, k->rows), k->columns);
    const lehr_statement s = {
        LEHR_STORE, .stage = 1,
        .buffer = lehr_new_scratch(c, value->dtype, lehr_sizes_mul(x->sizes, k->rows, k->columns)),
        .index = lehr_sizes_add(x->sizes, row_start, lehr_loop_counter(x, LEHR_LOOP_COLUMN, k->columns)),
        .value = value};
    LEHR_PUSH(x->arena, k->statements, s);
    return s;
}
