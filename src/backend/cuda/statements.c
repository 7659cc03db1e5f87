/* A kernel's statements, in one of two forms. The row counter is i0, and the column counter i1.
 *
 * If the kernel has whole rows, a team goes through its rows one by one, and sweeps each in stages. Otherwise a thread
 * keeps one column and goes down the rows, so that its column's reductions stay in registers. In both, a thread may
 * take a pack of adjacent columns in the place of one. */
#include "backend/cuda/loop.h"
#include "backend/cuda/vector_access.h"
#include "base/integers.h"
#include "ops/ops.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

/* The printer's two loops. */
enum { OUTER = LEHR_LOOP_ROW, INNER = LEHR_LOOP_COLUMN };
static const lehr_loops in_outer = LEHR_LOOP(OUTER), in_inner = LEHR_LOOP(OUTER) | LEHR_LOOP(INNER);

typedef struct {
    lehr_cuda_emitter *e;
    lehr_printer *p;
    const lehr_kernel *k;
    lehr_loop_shape shape;
    lehr_loops in_element;               /* the loops around one element's work */
    lehr_cuda_accumulator *accumulators; /* by statement */
    lehr_text *pack_stores;              /* that follow the loop over a pack */
} writer;

static lehr_cuda_accumulator *accumulator_of(const writer *w, const lehr_statement *s) {
    return &w->accumulators[s - w->k->statements.at];
}

/* What both forms share */

/* A light body waits for its loads, so several rounds of it are in flight at once. A heavy one would only take long to
 * compile, and a pack is several rounds already. */
static int unrolling_for(const writer *w, int stage) {
    if (w->shape.width > 1)
        return 1;
    const int cost = lehr_cost_of_sweep(w->e->c, w->k, stage);
    return cost <= LEHR_LIGHT_COST ? 4 : cost <= 3 * LEHR_LIGHT_COST ? 2 : 1;
}

static void open_rows(const writer *w, lehr_loops loops) {
    lehr_put(w->p, loops, "const index i0 = %s;", lehr_is_contraction(w->k) ? "row_in_kernel(row)" : "row");
}

static void close_rows(const writer *w, int loop, lehr_loops outer, int unrolling) {
    lehr_put(w->p, outer, "#pragma unroll %d", unrolling);
    lehr_close_loop(
        w->p, loop, outer,
        LEHR_TEXT(w->e, "for (index row = block.row_begin + y; row < block.row_end; row += %d)", w->shape.depth));
}

/* Gives the element's place in a pack that starts as `start`, and that is stored in `target` once it is full. */
static const char *element_to_store(const writer *w, const lehr_buffer *buffer, const char *target, const char *start) {
    lehr_cuda_emitter *e = w->e;
    const char *name = lehr_new_name(w->p);
    lehr_put(w->p, in_inner, "pack<%s, %d> %s = %s;", lehr_cuda_element_type(buffer), w->shape.width, name, start);
    lehr_append(w->pack_stores, "%s = %s; ", target, name);
    return TEXT("%s.at[element]", name);
}

static void close_pack(const writer *w) {
    if (w->shape.width == 1)
        return;
    lehr_close_loop(w->p, LEHR_IN_PACK, in_inner,
                    LEHR_TEXT(w->e, "UNROLLED for (int element = 0; element < %d; element++)", w->shape.width));
    lehr_put(w->p, in_inner, "%s", lehr_string(w->pack_stores));
    *w->pack_stores = (lehr_text){.arena = w->p->arena};
}

static const char *target_of(const writer *w, const lehr_statement *s) {
    if (w->shape.width > 1 && lehr_lies_in_packs(w->e->c, s->buffer, s->index, w->shape.width))
        return element_to_store(w, s->buffer, lehr_cuda_pack(w->e, s->buffer, s->index).text, "{}");
    return lehr_cuda_element(w->e, s->buffer, s->index).text;
}

static void store(const writer *w, const lehr_statement *s) {
    const lehr_code value = lehr_value_code(w->p, s->value);
    if (s->buffer->kind != LEHR_BUFFER_NONE)
        lehr_put(w->p, w->in_element, "%s = %s;", target_of(w, s), value.text);
    lehr_remember(w->p, s->buffer, value);
}

/* The element of column i1 in a column reduction's buffer, in the slot of that number. */
static const char *slot_text(const writer *w, const lehr_statement *s, const char *slot) {
    lehr_cuda_emitter *e = w->e;
    const char *pointer = lehr_cuda_pointer(e, s->buffer), *columns = lehr_cuda_index(e, w->k->columns).text;
    e->locates_pack = true;
    const char *column = lehr_cuda_index(e, s->index).text;
    e->locates_pack = false;
    return TEXT("%s[%s * (%s) + %s]", pointer, slot, columns, column);
}

static int innermost_loop(const writer *w) { return w->shape.width > 1 ? LEHR_IN_PACK : INNER; }

/* Whole rows */

/* Every lane has the value. Some may still have to read what an assignment overwrites. */
static void store_for_row(const writer *w, const lehr_statement *s, lehr_code value) {
    if (s->buffer->kind == LEHR_BUFFER_INPUT && w->shape.lanes > 1) {
        lehr_put(w->p, in_outer, "wait_for_team<%d>();", w->shape.lanes);
        w->e->has_barriers_on_memory = true;
    }
    if (s->buffer->kind != LEHR_BUFFER_NONE)
        lehr_put(w->p, in_outer, "if (x == 0) %s = %s;", lehr_cuda_element(w->e, s->buffer, s->index).text, value.text);
    lehr_remember(w->p, s->buffer, value);
}

static void close_sweep(const writer *w, lehr_loops outer, int unrolling) {
    lehr_cuda_emitter *e = w->e;
    const char *columns = lehr_cuda_index(e, w->k->columns).text;
    close_pack(w);
    lehr_put(w->p, outer, "#pragma unroll %d", unrolling);
    lehr_close_loop(w->p, INNER, outer,
                    TEXT("for (index i1 = x; i1 < %s; i1 += %d)", columns, w->shape.lanes * w->shape.width));
}

/* A lane has several columns, so a team reduces them in memory, in a slot of its own. */
static const char *slot_of_team(const writer *w, const lehr_statement *s, bool is_read) {
    lehr_cuda_emitter *e = w->e;
    const char *slot = slot_text(w, s, TEXT("(block.number * %d + y)", w->shape.depth));
    const char *pack = TEXT("pack_at<%d>(&%s)", w->shape.width, slot);
    return w->shape.width > 1 ? element_to_store(w, s->buffer, pack, is_read ? pack : "{}") : slot;
}

static void clear_slots(const writer *w) {
    LEHR_EACH (s, w->k->statements)
        if (s->kind == LEHR_COLUMN_REDUCE) {
            const lehr_dtype dtype = s->buffer->dtype;
            lehr_put(w->p, w->in_element, "%s = (%s)%s;", slot_of_team(w, s, false), lehr_dtype_in_c(dtype),
                     lehr_number_text(w->p, dtype, lehr_identity(s->function, dtype)));
        }
    if (!lehr_is(w->k->slots, 0))
        close_sweep(w, 0, 1);
}

static void add_to_sweep(const writer *w, const lehr_statement *s) {
    if (s->kind == LEHR_STORE) {
        store(w, s);
        return;
    }
    const char *term = lehr_value_code(w->p, s->value).text;
    const lehr_size columns = w->k->columns;
    if (s->kind == LEHR_ROW_REDUCE) {
        const int64_t terms = lehr_is_fixed(columns) ? lehr_ceil_div(columns.code, w->shape.lanes) : -1;
        *accumulator_of(w, s) = lehr_declare_accumulator(w->e, in_outer, s->function, s->buffer->dtype, terms);
        lehr_add_term(w->e, accumulator_of(w, s), innermost_loop(w), term);
    } else {
        const char *slot = slot_of_team(w, s, true);
        lehr_put(w->p, w->in_element, "%s = fn_%s<%s>(%s, %s);", slot, lehr_functions[s->function].name,
                 lehr_dtype_in_c(s->buffer->dtype), slot, term);
    }
}

static void finish_row_reduction(const writer *w, const lehr_statement *s) {
    const lehr_cuda_accumulator *a = accumulator_of(w, s);
    const char *total =
        LEHR_TEXT(w->e, "combine_across<%d, %s, %s>(%s)", w->shape.lanes, a->type, a->function, a->name);
    store_for_row(w, s, lehr_define(w->p, s->buffer->dtype, (lehr_code){total, in_outer}));
}

static void write_stage(const writer *w, int stage) {
    bool is_sweep = false;
    LEHR_EACH (s, w->k->statements) {
        if (s->stage == stage && s->kind == LEHR_ROW_STORE)
            store_for_row(w, s, lehr_value_code(w->p, s->value));
        else if (s->stage == stage)
            add_to_sweep(w, s);
        is_sweep = is_sweep || (s->stage == stage && s->kind != LEHR_ROW_STORE);
    }
    if (is_sweep)
        close_sweep(w, in_outer,
                    lehr_at_most(w->k->columns, 2L * w->shape.lanes * w->shape.width) ? 1 : unrolling_for(w, stage));
    LEHR_EACH (s, w->k->statements)
        if (s->stage == stage && s->kind == LEHR_ROW_REDUCE)
            finish_row_reduction(w, s);
}

static void write_whole_rows(const writer *w) {
    int64_t last_stage = 0;
    LEHR_EACH (s, w->k->statements)
        last_stage = lehr_max(last_stage, s->stage);
    clear_slots(w);
    open_rows(w, in_outer);
    for (int stage = 0; stage <= last_stage; stage++)
        write_stage(w, stage);
    close_rows(w, OUTER, 0, 1);
}

/* A column for each thread */

/* `place` is the thread's column within the region. */
static void close_column(const writer *w, const char *place, const char *condition) {
    lehr_cuda_emitter *e = w->e;
    const char *bounds = TEXT("index i1 = block.column_begin + %s; i1 < block.column_end && %s", place, condition);
    lehr_close_loop(w->p, OUTER, 0,
                    w->shape.sweeps_columns ? TEXT("ROLLED for (%s; i1 += %d)", bounds, w->shape.lanes * w->shape.width)
                                            : TEXT("if (const %s)", bounds));
}

static const char *total_of_teams(const writer *w, const lehr_statement *s) {
    const lehr_cuda_accumulator *a = accumulator_of(w, s);
    const char *total = LEHR_TEXT(w->e, "combine_down<%d, %d, %s, %s>(%s)", w->shape.lanes, w->shape.depth, a->type,
                                  a->function, a->name);
    return lehr_define(w->p, s->value->dtype, (lehr_code){total, 0}).text;
}

typedef struct {
    const lehr_kernel *k;
    bool is_found;
} search;

static void find_own_result(const lehr_expr *expr, void *user) {
    search *for_load = user;
    LEHR_EACH (s, for_load->k->statements)
        for_load->is_found = for_load->is_found || (expr->kind == LEHR_EXPR_LOAD && expr->buffer == s->buffer);
}

/* Shared terms are added before any statement runs, so they may not read what one of them writes. */
bool lehr_may_share_terms(const lehr_gpu_compilation *c, const lehr_kernel *k, const lehr_statement *s) {
    enum { MANY_TERMS = 32 };
    if (s->value->kind != LEHR_EXPR_REDUCE || lehr_guess(c, s->value->limit) < MANY_TERMS)
        return false;
    search for_load = {k};
    lehr_expr_walk(&c->schedule->exprs, s->value, &(lehr_map){.arena = c->g->arena}, find_own_result, &for_load);
    return !for_load.is_found;
}

static void share_serial_loops(const writer *w) {
    lehr_put(w->p, in_inner, "const index i0 = block.row_begin;");
    LEHR_EACH (s, w->k->statements)
        if (lehr_may_share_terms(w->e->c, w->k, s)) {
            *accumulator_of(w, s) = lehr_declare_accumulator(w->e, 0, s->value->function, s->value->dtype, -1);
            lehr_write_serial_loop(w->e, s->value, accumulator_of(w, s), in_inner, "y", w->shape.depth);
        }
    lehr_close_loop(w->p, INNER, in_outer, "/* the one row */");
    close_column(w, "x", "true");
    LEHR_EACH (s, w->k->statements)
        if (accumulator_of(w, s)->name)
            lehr_remember(w->p, s->value, (lehr_code){total_of_teams(w, s), in_inner});
}

/* No other element of this kernel goes to the same place. */
static void add_in_place(const writer *w, const lehr_statement *s) {
    const char *guard = lehr_value_code(w->p, s->guard).text, *term = lehr_value_code(w->p, s->value).text;
    const char *element = lehr_cuda_element(w->e, s->buffer, s->index).text;
    lehr_put(w->p, in_inner, "if (%s) %s = fn_add(%s, %s);", guard, element, element, term);
}

static void add_to_column(const writer *w, const lehr_statement *s) {
    lehr_cuda_accumulator *a = accumulator_of(w, s);
    *a = lehr_declare_accumulator(w->e, 0, s->function, s->buffer->dtype, LEHR_MOST_F32_TERMS);
    lehr_cuda_accumulator own = *a;
    if (w->shape.width > 1) {
        a->name = lehr_new_name(w->p);
        lehr_put(w->p, 0, "auto %s = repeat<%d>(%s);", a->name, w->shape.width, own.name);
        own.name = LEHR_TEXT(w->e, "%s.at[element]", a->name);
    }
    lehr_add_term(w->e, &own, innermost_loop(w), lehr_value_code(w->p, s->value).text);
}

static void write_columns(const writer *w) {
    lehr_cuda_emitter *e = w->e;
    if (w->shape.shares_serial_loops)
        share_serial_loops(w);
    open_rows(w, in_inner);
    LEHR_EACH (s, w->k->statements) {
        if (s->kind == LEHR_STORE)
            store(w, s);
        else if (s->kind == LEHR_SCATTER_ADD)
            add_in_place(w, s);
        else
            add_to_column(w, s);
    }
    close_pack(w);
    const bool is_one_round = w->shape.shares_serial_loops || lehr_at_most(w->k->rows, 2L * w->shape.depth);
    close_rows(w, INNER, in_outer, is_one_round ? 1 : unrolling_for(w, 1));
    close_column(w, "x", TEXT("y < least(%d, block.row_end - block.row_begin)", w->shape.depth));
    LEHR_EACH (s, w->k->statements)
        if (s->kind == LEHR_COLUMN_REDUCE)
            lehr_put(w->p, in_outer, "%s = %s;", slot_text(w, s, "block.number"), total_of_teams(w, s));
    if (!lehr_is(w->k->slots, 0))
        close_column(w, "threadIdx.x", TEXT("threadIdx.x < %d", w->shape.lanes * w->shape.width));
}

void lehr_write_statements(lehr_cuda_emitter *e, const lehr_kernel *k, lehr_loop_shape shape) {
    const writer w = {e,
                      &e->printer,
                      k,
                      shape,
                      in_inner | (shape.width > 1 ? LEHR_LOOP(LEHR_IN_PACK) : 0),
                      LEHR_NEW(e->printer.arena, lehr_cuda_accumulator, k->statements.count),
                      &(lehr_text){.arena = e->printer.arena}};
    e->columns_are_outer = !k->whole_rows;
    e->width = shape.width;
    lehr_note_index(e, k->rows);
    lehr_note_index(e, k->columns);
    lehr_put(w.p, 0, "const int x = threadIdx.x %% %d * %d, y = threadIdx.x / %d;", shape.lanes, shape.width,
             shape.lanes);
    (k->whole_rows ? write_whole_rows : write_columns)(&w);
}
