/* Statements and loops, as C. The row counter is i0, and the first column of the current vector i1. */
#include "backend/cpu/emitter.h"
#include "base/integers.h"

#define TEXT(...) lehr_format(e->printer.arena, __VA_ARGS__)

static const lehr_loops each_row = LEHR_LOOP(LEHR_LOOP_ROW);

static void store_vector(lehr_emitter *e, const lehr_statement *s) {
    const lehr_code value = lehr_value_code(&e->printer, s->value);
    if (s->buffer->kind != LEHR_BUFFER_NONE) {
        const lehr_access a = lehr_access_to(e, s->buffer, s->index, NULL);
        lehr_put(&e->printer, LEHR_EVERY_LANE, "%s",
                 lehr_store_text(e, s->buffer->dtype, &a, lehr_as_vector(e, s->buffer->dtype, value)));
    }
    lehr_remember(&e->printer, s->buffer, value);
}

static void store_for_row(lehr_emitter *e, const lehr_statement *s, lehr_code value) {
    if (s->buffer->kind != LEHR_BUFFER_NONE) {
        const lehr_access a = lehr_access_to(e, s->buffer, s->index, NULL);
        lehr_put(&e->printer, each_row, "store_one(%s, %s, %s, %s);", lehr_dtype_name(s->buffer->dtype), a.pointer,
                 a.index, value.text);
    }
    lehr_remember(&e->printer, s->buffer, value);
}

static const char *identity_vector(lehr_emitter *e, const lehr_statement *s) {
    const lehr_dtype dtype = s->buffer->dtype;
    return lehr_as_vector(e, dtype,
                          (lehr_code){lehr_number_text(&e->printer, dtype, lehr_identity(s->function, dtype)), 0});
}

/* Combines the statement's value with what memory holds. */
static const char *update_text(lehr_emitter *e, const lehr_statement *s, const lehr_access *a, lehr_function function) {
    const lehr_dtype dtype = s->buffer->dtype;
    const char *type = lehr_dtype_name(dtype),
               *value = lehr_as_vector(e, dtype, lehr_value_code(&e->printer, s->value));
    if (!a->is_contiguous) /* two lanes may hit one place */
        return TEXT("add_each(%s, %s, %s, %s, %s);", type, a->pointer, a->index, value, a->mask);
    const char *combined = TEXT("%s(v, %s, old, %s)", lehr_macro_for(e, function, dtype), type, value);
    return TEXT("{ const v%s old = %s, updated = %s; %s }", type, lehr_load_text(e, dtype, a), combined,
                lehr_store_text(e, dtype, a, "updated"));
}

static const char *column_loop(void) { return "for (si64 i1 = column_begin; i1 < column_end; i1 += LANES)"; }
static const char *live_lanes(const lehr_emitter *e) {
    return e->has_tail ? "const vbool live = lanes_below(column_end - i1);" : "";
}

static void reduce_column(lehr_emitter *e, const lehr_statement *s) {
    lehr_access a = lehr_access_to(e, s->buffer, s->index, NULL);
    const lehr_code start = {TEXT("block->slot * (%s)", lehr_index_code(&e->printer, e->kernel->columns).text), 0};
    a.index = TEXT("%s + %s", lehr_define(&e->printer, LEHR_I64, start).text, a.index);
    if (e->rows == e->source.rows_at_once && e->printer.copy == 0)
        lehr_put(&e->printer, 0, "%s { %s %s }", column_loop(), live_lanes(e),
                 lehr_store_text(e, s->buffer->dtype, &a, identity_vector(e, s)));
    lehr_put(&e->printer, LEHR_EVERY_LANE, "%s", update_text(e, s, &a, s->function));
}

static void scatter_add(lehr_emitter *e, const lehr_statement *s) {
    const lehr_access a = lehr_access_to(e, s->buffer, s->index, s->guard);
    const char *update = update_text(e, s, &a, LEHR_FN_ADD);
    lehr_put(&e->printer, LEHR_EVERY_LANE, "if (%s) %s", a.condition ? a.condition : "1", update);
}

static lehr_accumulator start_row_reduction(lehr_emitter *e, const lehr_statement *s) {
    const lehr_dtype dtype = s->buffer->dtype;
    const char *term = lehr_as_vector(e, dtype, lehr_value_code(&e->printer, s->value));
    const bool is_long = !lehr_at_most(e->kernel->columns, (int64_t)LEHR_SHORT_SUM * e->lanes);
    const lehr_accumulator a = lehr_start_accumulator(e, each_row, s->function, dtype, true, is_long);
    if (e->has_tail) {
        const char *masked = TEXT("v_where(%s, live, %s, %s)", lehr_dtype_name(dtype), term, identity_vector(e, s));
        term = lehr_define(&e->printer, dtype, (lehr_code){masked, LEHR_EVERY_LANE}).text;
    }
    lehr_accumulate_term(e, &a, LEHR_LOOP_COLUMN, term);
    return a;
}

static void finish_row_reduction(lehr_emitter *e, const lehr_statement *s, const lehr_accumulator *a) {
    const char *result = TEXT("across_%s(%s, %s, %s)", lehr_dtype_bytes(a->dtype) > sizeof(float) ? "wide" : "narrow",
                              lehr_macro_for(e, a->function, a->dtype), lehr_dtype_name(a->dtype), a->name);
    if (a->total)
        result = TEXT("(sf32)(across_wide(fn_add, f64, %s) + %s)", a->total, result);
    store_for_row(e, s, lehr_define(&e->printer, a->dtype, (lehr_code){result, each_row}));
}

#define EACH_ROW_AT_ONCE(e) for ((e)->printer.copy = 0; (e)->printer.copy < (e)->rows; (e)->printer.copy++)

static void sweep(lehr_emitter *e, int stage) {
    const lehr_kernel *k = e->kernel;
    lehr_accumulator *accumulators = LEHR_NEW(e->printer.arena, lehr_accumulator, k->statements.count * e->rows), *next;
    if (e->has_tail)
        lehr_put(&e->printer, LEHR_EVERY_LANE, "%s", live_lanes(e));
    next = accumulators;
    EACH_ROW_AT_ONCE(e)
    LEHR_EACH (s, k->statements) {
        if (s->stage != stage)
            continue;
        if (s->kind == LEHR_STORE)
            store_vector(e, s);
        else if (s->kind == LEHR_COLUMN_REDUCE)
            reduce_column(e, s);
        else if (s->kind == LEHR_SCATTER_ADD)
            scatter_add(e, s);
        else
            *next++ = start_row_reduction(e, s);
    }
    EACH_ROW_AT_ONCE(e)
    if (e->rows == e->source.rows_at_once)
        lehr_emit_prefetches(e, stage);
    lehr_close_loop(&e->printer, LEHR_LOOP_COLUMN, each_row, column_loop());
    next = accumulators;
    EACH_ROW_AT_ONCE(e)
    LEHR_EACH (s, k->statements)
        if (s->stage == stage && s->kind == LEHR_ROW_REDUCE)
            finish_row_reduction(e, s, next++);
}

static void emit_stage(lehr_emitter *e, int stage) {
    bool is_sweep = false;
    EACH_ROW_AT_ONCE(e)
    LEHR_EACH (s, e->kernel->statements) {
        if (s->stage == stage && s->kind == LEHR_ROW_STORE)
            store_for_row(e, s, lehr_value_code(&e->printer, s->value));
        is_sweep = is_sweep || (s->stage == stage && s->kind != LEHR_ROW_STORE);
    }
    if (is_sweep)
        sweep(e, stage);
}

/* Takes rows from i0 on, `rows` at a time, for as long as there are that many. */
static void emit_row_loop(lehr_emitter *e, int rows) {
    int64_t last_stage = 0;
    LEHR_EACH (s, e->kernel->statements)
        last_stage = lehr_max(last_stage, s->stage);
    e->rows = rows;
    for (int stage = 0; stage <= last_stage; stage++)
        emit_stage(e, stage);
    lehr_close_loop(&e->printer, LEHR_LOOP_ROW, 0, TEXT("for (; i0 + %d <= row_end; i0 += %d)", rows, rows));
}

/* `form` says whether to flip, and how many rows to take at once. */
static lehr_emitter *emit_in_form(const lehr_kernel *k, const lehr_exprs *exprs, int lanes, lehr_loop_source form) {
    lehr_emitter *e = LEHR_NEW(exprs->arena, lehr_emitter, 1);
    *e = (lehr_emitter){.printer = lehr_start_printing(&lehr_simd_dialect, exprs),
                        .kernel = k,
                        .source = form,
                        .lanes = lanes,
                        .has_tail = form.is_flipped || !lehr_is_fixed(k->columns) || k->columns.code % lanes != 0};

    const bool is_whole = lehr_has_fixed_ends(k) && !form.is_flipped;
    const char *end = is_whole ? lehr_index_code(&e->printer, k->columns).text : "block->column_end";
    lehr_put(&e->printer, 0, "const si64 row_begin = block->row_begin, row_end = block->row_end;");
    lehr_put(&e->printer, 0, "const si64 column_begin = %s, column_end = %s;", is_whole ? "0" : "block->column_begin",
             end);
    lehr_put(&e->printer, 0, "si64 i0 = row_begin;");
    emit_row_loop(e, form.rows_at_once);
    if (form.rows_at_once > 1)
        emit_row_loop(e, 1);
    e->source.body = TEXT("{\n%s}\n", lehr_string(&e->printer.scope[0].text));
    e->source.printer = &e->printer;
    return e;
}

static int count_statements(const lehr_kernel *k, lehr_statement_kind kind) {
    int count = 0;
    LEHR_EACH (s, k->statements)
        count += s->kind == kind;
    return count;
}

/* A light loop that reduces long rows waits for its one chain of additions. Two rows side by side are two chains, and
 * give the same bits. More would be more streams than memory serves well. */
static int rows_to_take(const lehr_emitter *plain) {
    enum { LONG_ROW = 1024, VECTORS_IN_ALL = 24 };
    const lehr_kernel *k = plain->kernel;
    const bool reduces = count_statements(k, LEHR_ROW_REDUCE) || count_statements(k, LEHR_COLUMN_REDUCE);
    if (!reduces || lehr_is_contraction(k) || plain->source.is_strided || count_statements(k, LEHR_SCATTER_ADD) ||
        !lehr_is_fixed(k->columns) || k->columns.code < LONG_ROW || lehr_at_most(k->rows, LEHR_MOST_ROWS_AT_ONCE))
        return 1;
    return LEHR_MOST_ROWS_AT_ONCE * plain->printer.vectors <= VECTORS_IN_ALL ? LEHR_MOST_ROWS_AT_ONCE : 1;
}

lehr_loop_source lehr_emit_loop(const lehr_kernel *k, const lehr_exprs *exprs, int lanes) {
    const lehr_emitter *plain = emit_in_form(k, exprs, lanes, (lehr_loop_source){.rows_at_once = 1});
    if (plain->source.is_strided && lehr_is_contraction(k) && count_statements(k, LEHR_STORE) == k->statements.count &&
        !k->whole_rows) {
        const lehr_emitter *flipped =
            emit_in_form(k, exprs, lanes, (lehr_loop_source){.is_flipped = true, .rows_at_once = 1});
        return flipped->source.is_strided ? plain->source : flipped->source;
    }
    const int rows = rows_to_take(plain);
    return rows == 1 ? plain->source : emit_in_form(k, exprs, lanes, (lehr_loop_source){.rows_at_once = rows})->source;
}
