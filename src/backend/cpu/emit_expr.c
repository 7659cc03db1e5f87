/* Values, indices and accesses to memory, as C. */
#include "backend/cpu/emitter.h"
#include "ops/ops.h"

#define TEXT(...) lehr_format(e->printer.arena, __VA_ARGS__)

static char form_of(lehr_code code) { return lehr_is_vector(code) ? 'v' : 's'; }

static const char *type_of(lehr_printer *p, lehr_dtype dtype, bool is_vector) {
    return lehr_format(p->arena, "%c%s", is_vector ? 'v' : 's', lehr_dtype_name(dtype));
}

static const char *pointer_to(lehr_emitter *e, const lehr_buffer *buffer) {
    const int known = e->printer.buffers.count, i = lehr_place_of_buffer(&e->printer, buffer);
    if (i == known)
        lehr_put(&e->printer, 0, "m%s *const p%d = block->buffers[%d];", lehr_dtype_name(buffer->dtype), i, i);
    return TEXT("p%d", i);
}

/* Indices */

int lehr_loop_for(const lehr_emitter *e, int loop) {
    return e->source.is_flipped && loop <= LEHR_LOOP_COLUMN ? LEHR_LOOP_ROW + LEHR_LOOP_COLUMN - loop : loop;
}

static lehr_code counter_code(lehr_emitter *e, int loop, bool by_lane) {
    const char *text = loop == LEHR_LOOP_COLUMN && by_lane        ? "(i1 + l)"
                       : loop == LEHR_LOOP_ROW && e->printer.copy ? TEXT("(i0 + %d)", e->printer.copy)
                                                                  : TEXT("i%d", loop);
    return (lehr_code){text, LEHR_LOOP(loop)};
}

static lehr_code variable_code(lehr_printer *p, const lehr_atom *atom, bool by_lane) {
    lehr_emitter *e = (lehr_emitter *)p;
    const lehr_expr *computed = lehr_computed_value(e->printer.exprs, atom);
    if (!computed)
        return counter_code(e, lehr_loop_for(e, atom->number), by_lane);
    const lehr_code value = lehr_value_code(&e->printer, computed);
    return (lehr_code){lehr_is_vector(value) ? TEXT("%s[l]", value.text) : value.text, value.loops};
}

bool lehr_is_contiguous(lehr_emitter *e, lehr_size index) {
    lehr_size stride;
    return lehr_sizes_stride(e->printer.exprs->sizes, index, LEHR_LOOP(lehr_loop_for(e, LEHR_LOOP_COLUMN)), &stride) &&
           lehr_is(stride, 1);
}

static const char *lane_by_lane(lehr_emitter *e, lehr_dtype dtype, const char *element) {
    return TEXT("({ v%s each = {0}; EACH_LANE each[l] = %s; each; })", lehr_dtype_name(dtype), element);
}

static lehr_code position_code(lehr_emitter *e, const lehr_expr *expr) {
    const char *type = lehr_dtype_name(expr->dtype);
    const bool counts_up = lehr_is_contiguous(e, expr->index);
    lehr_code code = lehr_lane_index_code(&e->printer, expr->index, !counts_up);
    if (counts_up)
        code.text = TEXT("(s%s)(%s) + v_convert(%s, LANE_NUMBERS)", type, code.text, type);
    else if (lehr_is_vector(code))
        code.text = lane_by_lane(e, expr->dtype, code.text);
    return code;
}

static lehr_code in_range_code(lehr_emitter *e, const lehr_expr *expr) {
    const bool counts_up = lehr_is_contiguous(e, expr->index);
    lehr_code code = lehr_lane_index_code(&e->printer, expr->index, !counts_up);
    code.text = TEXT("%s(%s, %s)", counts_up ? "lanes_within" : "is_within", code.text,
                     lehr_index_code(&e->printer, expr->limit).text);
    if (!counts_up && lehr_is_vector(code))
        code.text = lane_by_lane(e, LEHR_BOOL, code.text);
    return code;
}

/* Memory */

lehr_access lehr_access_to(lehr_emitter *e, const lehr_buffer *buffer, lehr_size index, const lehr_expr *guard) {
    lehr_access a = {.pointer = pointer_to(e, buffer), .is_contiguous = lehr_is_contiguous(e, index)};
    const lehr_code at = lehr_lane_index_code(&e->printer, index, !a.is_contiguous);
    a.index = at.text;
    a.loops = at.loops;
    if (guard) {
        const lehr_code allowed = lehr_value_code(&e->printer, guard);
        a.loops |= allowed.loops;
        if (lehr_is_vector(allowed))
            a.mask = e->has_tail ? TEXT("%s & live", allowed.text) : allowed.text;
        else
            a.condition = allowed.text;
    }
    e->source.is_strided = e->source.is_strided || (!a.is_contiguous && lehr_is_vector(at));
    if (!a.is_contiguous && !a.mask)
        a.mask = e->has_tail ? "live" : "splat(bool, -1)";
    return a;
}

static const char *manner_of(const lehr_emitter *e, const lehr_access *a) {
    return !a->is_contiguous ? "each" : a->mask ? "some" : e->has_tail ? "live" : "all";
}

static const char *mask_argument(lehr_emitter *e, const lehr_access *a) { return a->mask ? TEXT(", %s", a->mask) : ""; }

const char *lehr_load_text(lehr_emitter *e, lehr_dtype dtype, const lehr_access *a) {
    return TEXT("load_%s(%s, %s, %s%s)", manner_of(e, a), lehr_dtype_name(dtype), a->pointer, a->index,
                mask_argument(e, a));
}

const char *lehr_store_text(lehr_emitter *e, lehr_dtype dtype, const lehr_access *a, const char *value) {
    return TEXT("store_%s(%s, %s, %s, %s%s);", manner_of(e, a), lehr_dtype_name(dtype), a->pointer, a->index, value,
                mask_argument(e, a));
}

static lehr_code load_code(lehr_emitter *e, const lehr_expr *expr) {
    const char *type = lehr_dtype_name(expr->dtype);
    const lehr_access a = lehr_access_to(e, expr->buffer, expr->index, expr->in[0]);
    lehr_code code = {.loops = a.loops};
    code.text = lehr_is_vector(code) ? lehr_load_text(e, expr->dtype, &a)
                                     : TEXT("load_one(%s, %s, %s)", type, a.pointer, a.index);
    if (a.condition)
        code.text = TEXT("%s ? %s : %c_number(%s, 0)", a.condition, code.text, form_of(code), type);
    return code;
}

/* Arithmetic */

const char *lehr_as_vector(lehr_emitter *e, lehr_dtype dtype, lehr_code code) {
    return lehr_is_vector(code) ? code.text : TEXT("splat(%s, %s)", lehr_dtype_name(dtype), code.text);
}

const char *lehr_macro_for(lehr_emitter *e, lehr_function function, lehr_dtype dtype) {
    return TEXT("%s_%s", dtype == LEHR_BOOL ? "bool" : "fn", lehr_functions[function].name);
}

static const char *cast_text(lehr_emitter *e, lehr_code x, lehr_dtype from, lehr_dtype to) {
    if (lehr_is_half(to))
        return TEXT("%c_round_%s(%s)", form_of(x), lehr_dtype_name(to), x.text);
    if (to == LEHR_BOOL)
        return TEXT("%c_truth(%s != 0)", form_of(x), x.text);
    return TEXT("%c_convert(%s, %s%s)", form_of(x), lehr_dtype_name(to), x.text, from == LEHR_BOOL ? " & 1" : "");
}

static lehr_code apply_code(lehr_emitter *e, const lehr_expr *expr) {
    const int arity = lehr_functions[expr->function].arity;
    const lehr_dtype dtype = expr->in[arity - 1]->dtype;
    lehr_code in[LEHR_MAX_ARITY] = {0}, code = {0};
    for (int i = 0; i < arity; i++) {
        in[i] = lehr_value_code(&e->printer, expr->in[i]);
        code.loops |= in[i].loops;
    }
    if (expr->function == LEHR_FN_CAST) {
        code.text = cast_text(e, in[0], dtype, expr->dtype);
    } else if (expr->function == LEHR_FN_WHERE && lehr_is_vector(code) && !lehr_is_vector(in[0])) {
        code.text =
            TEXT("(%s ? %s : %s)", in[0].text, lehr_as_vector(e, dtype, in[1]), lehr_as_vector(e, dtype, in[2]));
    } else {
        code.text = TEXT("%s(%c, %s", lehr_macro_for(e, expr->function, dtype), form_of(code), lehr_dtype_name(dtype));
        for (int i = 0; i < arity; i++)
            code.text = TEXT("%s, %s", code.text,
                             lehr_is_vector(code) ? lehr_as_vector(e, expr->in[i]->dtype, in[i]) : in[i].text);
        code.text = TEXT("%s)", code.text);
    }
    if (expr->dtype == LEHR_U8)
        code.text = TEXT("255 & %s", code.text);
    return code;
}

/* Reductions */

lehr_accumulator lehr_start_accumulator(lehr_emitter *e, lehr_loops outer, lehr_function function, lehr_dtype dtype,
                                        bool is_vector, bool is_long) {
    lehr_accumulator a = {function, dtype, is_vector ? 'v' : 's', lehr_new_name(&e->printer), NULL};
    const char *type = lehr_dtype_name(dtype);
    lehr_put(&e->printer, outer, "%c%s %s = %c_number(%s, %s);", a.form, type, a.name, a.form, type,
             lehr_number_text(&e->printer, dtype, lehr_identity(function, dtype)));
    if (is_long && function == LEHR_FN_ADD && dtype == LEHR_F32) {
        a.total = lehr_new_name(&e->printer);
        lehr_put(&e->printer, outer, "%cf64 %s = {0};", a.form, a.total);
    }
    return a;
}

void lehr_accumulate_term(lehr_emitter *e, const lehr_accumulator *a, int loop, const char *term) {
    lehr_put(&e->printer, LEHR_LOOP(loop), "%s = %s(%c, %s, %s, %s);", a->name,
             lehr_macro_for(e, a->function, a->dtype), a->form, lehr_dtype_name(a->dtype), a->name, term);
    if (a->total)
        lehr_put(&e->printer, LEHR_LOOP(loop),
                 "if (i%d %% (%d%s) == 0) %s += %c_convert(f64, %s), %s = %c_number(f32, 0);", loop, LEHR_SHORT_SUM,
                 loop == LEHR_LOOP_COLUMN ? " * LANES" : "", a->total, a->form, a->name, a->name, a->form);
}

static lehr_code reduce_code(lehr_emitter *e, const lehr_expr *expr) {
    const lehr_code term = lehr_value_code(&e->printer, expr->in[0]), limit = lehr_index_code(&e->printer, expr->limit);
    const lehr_loops outer = term.loops & ~LEHR_LOOP(expr->loop);
    const lehr_accumulator a = lehr_start_accumulator(e, outer, expr->function, expr->dtype, lehr_is_vector(term),
                                                      !lehr_at_most(expr->limit, LEHR_SHORT_SUM));
    lehr_accumulate_term(e, &a, expr->loop, term.text);
    lehr_close_loop(&e->printer, expr->loop, outer,
                    TEXT("for (si64 i%d = 0; i%d < %s; i%d++)", expr->loop, expr->loop, limit.text, expr->loop));
    return (lehr_code){
        a.total ? TEXT("%c_convert(f32, %s + %c_convert(f64, %s))", a.form, a.total, a.form, a.name) : a.name, outer};
}

static lehr_code new_code(lehr_printer *p, const lehr_expr *expr) {
    lehr_emitter *e = (lehr_emitter *)p;
    switch (expr->kind) {
    case LEHR_EXPR_CONSTANT:
        return (lehr_code){lehr_number_text(&e->printer, expr->dtype, expr->number), 0};
    case LEHR_EXPR_INDEX:
        return position_code(e, expr);
    case LEHR_EXPR_IN_RANGE:
        return in_range_code(e, expr);
    case LEHR_EXPR_LOAD:
        return load_code(e, expr);
    case LEHR_EXPR_PRODUCT:
        lehr_put(&e->printer, 0, "const float *const product = block->product;");
        lehr_put(&e->printer, 0, "const si64 product_stride = block->product_stride;");
        return (lehr_code){"load_all(f32, product, (i0 - row_begin) * product_stride + i1 - column_begin)",
                           expr->loops};
    case LEHR_EXPR_APPLY:
        return apply_code(e, expr);
    default:
        return reduce_code(e, expr);
    }
}

const lehr_dialect lehr_simd_dialect = {
    .index_type = "si64",
    .symbol_prefix = "block->symbols[",
    .symbol_suffix = "]",
    .vector_loops = LEHR_LOOP(LEHR_LOOP_COLUMN),
    .type_of = type_of,
    .variable = variable_code,
    .value = new_code,
};
