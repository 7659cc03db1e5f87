/* Statements and loops, as C. The row counter is i0, and the first column of the current vector i1. */
#include "base/integers.h"
#include "cpu/emitter.h"

#define TEXT(...) lehr_format(e->arena, __VA_ARGS__)

static const lehr_loops each_row = LEHR_LOOP(LEHR_LOOP_ROW);

static void store_vector(lehr_emitter *e, const lehr_statement *s) {
    const lehr_code value = lehr_value_code(e, s->value);
    if (s->buffer->kind != LEHR_BUFFER_NONE) {
        const lehr_access a = lehr_access_to(e, s->buffer, s->index, NULL);
        lehr_put(e, LEHR_EVERY_LANE, "%s",
                 lehr_store_text(e, s->buffer->dtype, &a, lehr_as_vector(e, s->buffer->dtype, value)));
    }
    lehr_forward_store(e, s->buffer, value);
}

static void store_for_row(lehr_emitter *e, const lehr_statement *s, lehr_code value) {
    if (s->buffer->kind != LEHR_BUFFER_NONE) {
        const lehr_access a = lehr_access_to(e, s->buffer, s->index, NULL);
        lehr_put(e, each_row, "store_one(%s, %s, %s, %s);", lehr_dtype_name(s->buffer->dtype), a.pointer, a.index,
                 value.text);
    }
    lehr_forward_store(e, s->buffer, value);
}

static const char *identity_vector(lehr_emitter *e, const lehr_statement *s) {
    const lehr_dtype dtype = s->buffer->dtype;
    return lehr_as_vector(e, dtype, (lehr_code){lehr_number_text(e, dtype, lehr_identity(s->function, dtype)), 0});
}

/* Combines the statement's value with what memory holds. */
static const char *update_text(lehr_emitter *e, const lehr_statement *s, const lehr_access *a, lehr_function function) {
    const lehr_dtype dtype = s->buffer->dtype;
    const char *type = lehr_dtype_name(dtype), *value = lehr_as_vector(e, dtype, lehr_value_code(e, s->value));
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
    const lehr_code start = {TEXT("block->slot * (%s)", lehr_index_code(e, e->kernel->columns).text), 0};
    a.index = TEXT("%s + %s", lehr_define(e, LEHR_I64, start).text, a.index);
    lehr_put(e, 0, "%s { %s %s }", column_loop(), live_lanes(e),
             lehr_store_text(e, s->buffer->dtype, &a, identity_vector(e, s)));
    lehr_put(e, LEHR_EVERY_LANE, "%s", update_text(e, s, &a, s->function));
}

static void scatter_add(lehr_emitter *e, const lehr_statement *s) {
    const lehr_access a = lehr_access_to(e, s->buffer, s->index, s->guard);
    const char *update = update_text(e, s, &a, LEHR_FN_ADD);
    lehr_put(e, LEHR_EVERY_LANE, "if (%s) %s", a.condition ? a.condition : "1", update);
}

static lehr_accumulator start_row_reduction(lehr_emitter *e, const lehr_statement *s, int lanes) {
    const lehr_dtype dtype = s->buffer->dtype;
    const char *term = lehr_as_vector(e, dtype, lehr_value_code(e, s->value));
    const bool is_long = !lehr_at_most(e->kernel->columns, (int64_t)LEHR_SHORT_SUM * lanes);
    const lehr_accumulator a = lehr_start_accumulator(e, each_row, s->function, dtype, true, is_long);
    if (e->has_tail) {
        const char *masked = TEXT("v_where(%s, live, %s, %s)", lehr_dtype_name(dtype), term, identity_vector(e, s));
        term = lehr_define(e, dtype, (lehr_code){masked, LEHR_EVERY_LANE}).text;
    }
    lehr_accumulate_term(e, &a, LEHR_LOOP_COLUMN, term);
    return a;
}

static void finish_row_reduction(lehr_emitter *e, const lehr_statement *s, const lehr_accumulator *a) {
    const char *result = TEXT("across_%s(%s, %s, %s)", lehr_dtype_bytes(a->dtype) > sizeof(float) ? "wide" : "narrow",
                              lehr_macro_for(e, a->function, a->dtype), lehr_dtype_name(a->dtype), a->name);
    if (a->total)
        result = TEXT("(sf32)(across_wide(fn_add, f64, %s) + %s)", a->total, result);
    store_for_row(e, s, lehr_define(e, a->dtype, (lehr_code){result, each_row}));
}

static void sweep(lehr_emitter *e, int stage, int lanes) {
    const lehr_kernel *k = e->kernel;
    lehr_accumulator *accumulators = LEHR_NEW(e->arena, lehr_accumulator, k->statements.count);
    if (e->has_tail)
        lehr_put(e, LEHR_EVERY_LANE, "%s", live_lanes(e));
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
            accumulators[s - k->statements.at] = start_row_reduction(e, s, lanes);
    }
    lehr_close_loop(e, LEHR_LOOP_COLUMN, each_row, column_loop());
    LEHR_EACH (s, k->statements)
        if (s->stage == stage && s->kind == LEHR_ROW_REDUCE)
            finish_row_reduction(e, s, &accumulators[s - k->statements.at]);
}

static void emit_stage(lehr_emitter *e, int stage, int lanes) {
    bool is_sweep = false;
    LEHR_EACH (s, e->kernel->statements) {
        if (s->stage == stage && s->kind == LEHR_ROW_STORE)
            store_for_row(e, s, lehr_value_code(e, s->value));
        is_sweep = is_sweep || (s->stage == stage && s->kind != LEHR_ROW_STORE);
    }
    if (is_sweep)
        sweep(e, stage, lanes);
}

lehr_loop_source lehr_emit_loop(const lehr_kernel *k, const lehr_exprs *exprs, int lanes) {
    lehr_emitter emitter = {.arena = exprs->arena,
                            .exprs = exprs,
                            .kernel = k,
                            .has_tail = !lehr_is_fixed(k->columns) || k->columns.code % lanes != 0,
                            .known = {.arena = exprs->arena}};
    lehr_emitter *e = &emitter;
    for (int i = 0; i < LEHR_LENGTH(e->scope); i++)
        e->scope[i].text.arena = e->arena;

    const bool is_whole = lehr_has_fixed_ends(k);
    const char *end = is_whole ? lehr_index_code(e, k->columns).text : "block->column_end";
    lehr_put(e, 0, "const si64 row_begin = block->row_begin, row_end = block->row_end;");
    lehr_put(e, 0, "const si64 column_begin = %s, column_end = %s;", is_whole ? "0" : "block->column_begin", end);
    int64_t last_stage = 0;
    LEHR_EACH (s, k->statements)
        last_stage = lehr_max(last_stage, s->stage);
    for (int stage = 0; stage <= last_stage; stage++)
        emit_stage(e, stage, lanes);
    lehr_close_loop(e, LEHR_LOOP_ROW, 0, "for (si64 i0 = row_begin; i0 < row_end; i0++)");
    e->source.body = TEXT("{\n%s}\n", lehr_string(&e->scope[0].text));
    return e->source;
}
