#include "codegen/printer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define TEXT(...) lehr_format(p->arena, __VA_ARGS__)

static const lehr_loops real_loops = LEHR_LOOP(LEHR_LOOP_COUNT) - 1;

static int scope_of(lehr_loops loops) { return loops & real_loops ? 1 + lehr_last_axis(loops & real_loops) : 0; }
static bool is_vector(const lehr_printer *p, lehr_code code) { return code.loops & p->dialect->vector_loops; }

lehr_printer lehr_start_printing(const lehr_dialect *dialect, const lehr_exprs *exprs) {
    lehr_printer p = {.dialect = dialect, .arena = exprs->arena, .exprs = exprs, .known = {.arena = exprs->arena}};
    for (int i = 0; i < LEHR_LENGTH(p.scope); i++)
        p.scope[i].text.arena = p.arena;
    return p;
}

void lehr_put(lehr_printer *p, lehr_loops loops, const char *format, ...) {
    const int scope = scope_of(loops);
    lehr_text *text = &p->scope[scope].text;
    va_list arguments;
    va_start(arguments, format);
    lehr_append(text, "%*s", 4 * (scope + 1), "");
    lehr_vappend(text, format, arguments);
    lehr_append(text, "\n");
    va_end(arguments);
}

void lehr_close_loop(lehr_printer *p, int loop, lehr_loops outer, const char *header) {
    lehr_scope *scope = &p->scope[1 + loop];
    lehr_put(p, outer, "%s {\n%s%*s}", header, lehr_string(&scope->text), 4 * (scope_of(outer) + 1), "");
    *scope = (lehr_scope){.text = {.arena = p->arena}, .opening = scope->opening + 1};
}

const char *lehr_new_name(lehr_printer *p) { return TEXT("t%d", p->names++); }

static lehr_code define_as(lehr_printer *p, const char *type, lehr_code code) {
    const lehr_code named = {lehr_new_name(p), code.loops};
    p->vectors += is_vector(p, code);
    lehr_put(p, code.loops, "const %s %s = %s;", type, named.text, code.text);
    return named;
}

lehr_code lehr_define(lehr_printer *p, lehr_dtype dtype, lehr_code code) {
    return define_as(p, p->dialect->type_of(p, dtype, is_vector(p, code)), code);
}

/* What is known by name */

typedef struct {
    lehr_code code;
    int opening;
} known_code;

static void **slot_for(lehr_printer *p, const void *thing) {
    const intptr_t key[] = {(intptr_t)thing, p->copy};
    return lehr_map_slot(&p->known, key, sizeof key);
}

lehr_code lehr_remember(lehr_printer *p, const void *expr_or_buffer, lehr_code code) {
    const known_code known = {code, p->scope[scope_of(code.loops)].opening};
    *slot_for(p, expr_or_buffer) = lehr_arena_copy(p->arena, &known, sizeof known);
    return code;
}

static const lehr_code *recall(lehr_printer *p, const void *thing) {
    const known_code *known = *slot_for(p, thing);
    return known && known->opening == p->scope[scope_of(known->code.loops)].opening ? &known->code : NULL;
}

int lehr_place_of_buffer(lehr_printer *p, const lehr_buffer *buffer) {
    for (int i = 0; i < p->buffers.count; i++)
        if (p->buffers.at[i] == buffer)
            return i;
    LEHR_PUSH(p->arena, p->buffers, buffer);
    return p->buffers.count - 1;
}

/* Indices */

typedef struct {
    lehr_printer *p;
    bool by_lane;
    lehr_loops loops;
} index_writer;

static lehr_code atom_code(lehr_printer *p, const lehr_atom *atom, bool by_lane) {
    const lehr_dialect *dialect = p->dialect;
    if (atom->kind == LEHR_ATOM_VARIABLE)
        return dialect->variable(p, atom, by_lane);
    const lehr_code *known = recall(p, atom);
    if (known)
        return *known;
    lehr_code code;
    if (atom->kind == LEHR_ATOM_SYMBOL) {
        code = (lehr_code){TEXT("%s%d%s", dialect->symbol_prefix, p->symbols.count, dialect->symbol_suffix), 0};
        LEHR_PUSH(p->arena, p->symbols, atom->number);
    } else {
        const char *division = atom->nonnegative ? "quotient_of_positive" : "quotient";
        const char *function = atom->kind == LEHR_ATOM_DIV   ? division
                               : atom->kind == LEHR_ATOM_MIN ? "least"
                                                             : "greatest";
        const lehr_code a = lehr_lane_index_code(p, atom->a, by_lane), b = lehr_lane_index_code(p, atom->b, by_lane);
        code = (lehr_code){TEXT("%s(%s, %s)", function, a.text, b.text), a.loops | b.loops};
    }
    return is_vector(p, code) ? code : lehr_remember(p, atom, define_as(p, dialect->index_type, code));
}

static void write_atom(lehr_text *text, const lehr_atom *atom, void *user) {
    index_writer *w = user;
    const lehr_code code = atom_code(w->p, atom, w->by_lane);
    w->loops |= code.loops;
    lehr_append(text, "%s", code.text);
}

lehr_code lehr_lane_index_code(lehr_printer *p, lehr_size index, bool by_lane) {
    lehr_text text = {.arena = p->arena};
    index_writer w = {.p = p, .by_lane = by_lane};
    lehr_sizes_write_with(&text, p->exprs->sizes, index, write_atom, &w);
    return (lehr_code){lehr_string(&text), w.loops};
}

lehr_code lehr_index_code(lehr_printer *p, lehr_size index) { return lehr_lane_index_code(p, index, false); }

/* Values */

const char *lehr_number_text(lehr_printer *p, lehr_dtype dtype, lehr_scalar number) {
    if (dtype == LEHR_BOOL)
        return number.integer ? "-1" : "0";
    if (!lehr_is_float(dtype))
        return number.integer == INT64_MIN ? "~__INT64_MAX__" : TEXT("%" PRId64, number.integer);
    if (!isfinite(number.real))
        return isnan(number.real) ? "__builtin_nan(\"\")" : number.real < 0 ? "-__builtin_inf()" : "__builtin_inf()";
    /* From its bits, since printf's floats follow the locale's decimal point. */
    int exponent;
    const double mantissa = ldexp(frexp(fabs(number.real), &exponent), DBL_MANT_DIG);
    return TEXT("%s0x%" PRIx64 "p%d", signbit(number.real) ? "-" : "", (uint64_t)mantissa, exponent - DBL_MANT_DIG);
}

lehr_code lehr_value_code(lehr_printer *p, const lehr_expr *expr) {
    const lehr_code *known = recall(p, expr);
    if (!known && expr->kind == LEHR_EXPR_LOAD)
        known = recall(p, expr->buffer);
    return known ? *known : lehr_remember(p, expr, lehr_define(p, expr->dtype, p->dialect->value(p, expr)));
}
