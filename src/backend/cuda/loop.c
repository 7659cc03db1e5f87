/* A loop as a launch of its own: the shape of its blocks, and how many rows each takes. */
#include "backend/cuda/loop.h"

#include "backend/cuda/plan.h"
#include "base/integers.h"

enum { WARP = 32, THREADS = 256 };

static const lehr_function_family family = {"loop", "loop.cuh", .per_module = 16};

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
static bool shares_serial_loops(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    enum { FEW_RESULTS = 1 << 15 };
    if (k->whole_rows || !lehr_is(k->slots, 0) || lehr_guess(c, k->rows) * lehr_guess(c, k->columns) > FEW_RESULTS)
        return false;
    LEHR_EACH (s, k->statements)
        if (s->kind == LEHR_STORE && lehr_may_share_terms(c, k, s))
            return true;
    return false;
}

static lehr_loop_shape shape_for(const lehr_gpu_compilation *c, const lehr_kernel *k) {
    const double rows = lehr_guess(c, k->rows), columns = lehr_guess(c, k->columns);
    if (shares_serial_loops(c, k)) {
        const int lanes = columns < WARP / 2.0 ? (int)lehr_max((int64_t)columns, 1) : WARP / 2;
        return (lehr_loop_shape){lanes, THREADS / lanes, true};
    }
    const int lanes = k->whole_rows ? lanes_for_whole_rows(rows, columns) : lanes_for_columns(k, rows);
    return (lehr_loop_shape){lanes,
                             lehr_at_most(k->rows, THREADS / lanes) ? (int)lehr_max(k->rows.code, 1) : THREADS / lanes};
}

lehr_gpu_loop lehr_emit_gpu_loop(lehr_gpu_compilation *c, const lehr_kernel *k) {
    const lehr_loop_shape shape = shape_for(c, k);
    lehr_cuda_emitter *e = lehr_start_function(c);
    const char *rows = lehr_cuda_index(e, k->rows).text, *columns = lehr_cuda_index(e, k->columns).text;
    lehr_put(&e->printer, 0, "const region block = region_of_block(%s, %s, rows_per_block, %s);", rows, columns,
             k->whole_rows ? LEHR_TEXT(e, "greatest(%s, 1)", columns) : LEHR_TEXT(e, "%d", shape.lanes));
    lehr_write_statements(e, k, shape);
    const char *const settings[] = {"rows_per_block", NULL};
    return (lehr_gpu_loop){lehr_finish_function(e, &family, shape.lanes * shape.depth, 0, settings),
                           k->rows,
                           k->columns,
                           k->slots,
                           shape,
                           k->whole_rows};
}

static int64_t rows_per_team(const lehr_gpu_loop *loop, int64_t rows, int64_t column_blocks) {
    enum { BLOCKS = 4 * LEHR_ENOUGH_BLOCKS, FEWEST_PER_SLOT = 8, MOST_WITHOUT_SLOTS = 8 };
    const int64_t share = lehr_ceil_div(rows, loop->shape.depth) / lehr_ceil_div(BLOCKS, column_blocks);
    if (!lehr_is(loop->slots, 0))
        return lehr_bound(share, FEWEST_PER_SLOT, LEHR_MOST_F32_TERMS);
    return loop->whole_rows ? 1 : lehr_bound(share, 1, MOST_WITHOUT_SLOTS);
}

void lehr_plan_gpu_loop(lehr_gpu_plan *plan, const void *details) {
    const lehr_gpu_loop *loop = details;
    const int64_t rows = lehr_planned(plan, loop->rows);
    const int64_t column_blocks =
        loop->whole_rows ? 1 : lehr_ceil_div(lehr_planned(plan, loop->columns), loop->shape.lanes);
    const int64_t rows_per_block =
        loop->shape.shares_serial_loops ? 1 : loop->shape.depth * rows_per_team(loop, rows, lehr_max(column_blocks, 1));
    const int64_t regions = lehr_ceil_div(rows, rows_per_block);
    lehr_set_symbol(plan, loop->slots, regions * lehr_slots_per_region(loop->whole_rows, loop->shape));
    lehr_add_launch(plan, loop->call, regions * column_blocks, &rows_per_block);
}

void lehr_compile_loop(lehr_gpu_compilation *c, const lehr_kernel *k) {
    const lehr_gpu_loop loop = lehr_emit_gpu_loop(c, k);
    lehr_plan_with(c, lehr_plan_gpu_loop, &loop, sizeof loop);
}
