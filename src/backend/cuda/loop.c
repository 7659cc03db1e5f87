/* A loop's body, and the shape of its blocks. */
#include "backend/cuda/loop.h"

#include "backend/cuda/vector_access.h"
#include "base/integers.h"

enum { WARP = 32, THREADS = 256 };

int lehr_lanes_for_row(double columns) {
    int lanes = 1;
    while (lanes < WARP && lanes < columns)
        lanes *= 2;
    return lanes;
}

/* A warp's reductions need no barrier, so the whole block takes a row only if that is long, or if rows are few. */
static int lanes_for_whole_rows(double rows, double columns, int width) {
    enum { LONG_ROW = 2048, FEW_ROWS = 64 };
    return columns >= LONG_ROW || (rows < FEW_ROWS && columns > 2 * WARP) ? THREADS
                                                                          : lehr_lanes_for_row(columns / width);
}

/* Narrow rows lie end to end in a warp. A block that reduces columns is deep, so that there are few slots. */
static int lanes_for_columns(const lehr_kernel *k, double rows, int width) {
    const bool reduces = !lehr_is(k->slots, 0);
    const int64_t packs = k->columns.code / width;
    if (lehr_is_fixed(k->columns) && packs <= (reduces && width > 1 ? WARP : 2 * WARP))
        return (int)lehr_max(packs, 1);
    if (reduces)
        return WARP;
    if (!lehr_is_fixed(k->columns))
        return rows * WARP < THREADS ? THREADS : WARP;
    int lanes = THREADS;
    while (lanes > WARP && lehr_round_up(packs, lanes) > packs + packs / 8)
        lanes /= 2;
    return lanes;
}

/* In a transposition, a warp's rows fill whole sectors of the arrays that lie across its columns. */
static int lanes_for_crossing(int element_bytes) {
    enum { SECTOR = 32 };
    return (int)lehr_bound(WARP * element_bytes / SECTOR, 2, 4);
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
        return (lehr_loop_shape){lanes, THREADS / lanes, 1, .shares_serial_loops = true};
    }
    const lehr_vector_form form = lehr_vector_form_of(c, k, LEHR_VECTOR_BYTES / 2);
    const int lanes = k->whole_rows         ? lanes_for_whole_rows(rows, columns, form.width)
                      : form.crossing_bytes ? lanes_for_crossing(form.crossing_bytes)
                                            : lanes_for_columns(k, rows, form.width);
    const int fewest_teams = k->whole_rows || lehr_is(k->slots, 0) ? 1 : form.width; /* a thread for each column */
    const int depth =
        lehr_at_most(k->rows, THREADS / lanes) ? (int)lehr_max(k->rows.code, fewest_teams) : THREADS / lanes;
    return (lehr_loop_shape){lanes, depth, form.width};
}

static void add_loop(lehr_gpu_compilation *c, const lehr_kernel *k) {
    const lehr_loop_shape shape = shape_for(c, k);
    lehr_cuda_emitter *e = lehr_start_function(c);
    const char *rows = lehr_cuda_index(e, k->rows).text, *columns = lehr_cuda_index(e, k->columns).text;
    lehr_put(&e->printer, 0, "const region block = region_of_block(block_number, %s, %s, rows_per_block, %s);", rows,
             columns,
             k->whole_rows ? LEHR_TEXT(e, "greatest(%s, 1)", columns) : LEHR_TEXT(e, "%d", shape.lanes * shape.width));
    lehr_write_statements(e, k, shape);
    LEHR_EACH (buffer, e->printer.buffers)
        lehr_use_buffer(c, *buffer);
    const lehr_gpu_loop loop = {{k->rows, k->columns, k->slots, k->whole_rows, shape}, e};
    lehr_add_loop_command(c, k, lehr_arena_copy(c->g->arena, &loop, sizeof loop));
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
    const lehr_statement s = {LEHR_STORE, .stage = 1,
                              .buffer =
                                  lehr_new_scratch(c, value->dtype, lehr_sizes_mul(x->sizes, k->rows, k->columns)),
                              .index = lehr_dense_index(c, k), .value = value};
    LEHR_PUSH(x->arena, k->statements, s);
    return s;
}
