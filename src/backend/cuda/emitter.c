#include "backend/cuda/emitter.h"

#include "backend/cuda/vector_access.h"
#include "ops/ops.h"

#define TEXT(...) LEHR_TEXT(e, __VA_ARGS__)

/* The printer's loop that runs over one of the kernel's. */
static int loop_for(const lehr_cuda_emitter *e, int loop) {
    return e->columns_are_outer && loop <= LEHR_LOOP_COLUMN ? LEHR_LOOP_ROW + LEHR_LOOP_COLUMN - loop : loop;
}

const char *lehr_cuda_type(lehr_dtype dtype) {
    return lehr_is_half(dtype) ? lehr_dtype_name(dtype) : lehr_dtype_in_c(dtype);
}

/* A byte in memory that stands for true need not be 1. */
const char *lehr_cuda_element_type(const lehr_buffer *buffer) {
    return lehr_cuda_type(buffer->dtype == LEHR_BOOL ? LEHR_U8 : buffer->dtype);
}

/* Indices and memory */

void lehr_note_index(lehr_cuda_emitter *e, lehr_size bound) {
    LEHR_EACH (known, e->indices)
        if (lehr_same(*known, bound))
            return;
    LEHR_PUSH(e->printer.arena, e->indices, bound);
}

lehr_code lehr_cuda_index(lehr_cuda_emitter *e, lehr_size index) {
    lehr_note_index(e, index);
    return lehr_index_code(&e->printer, index);
}

static lehr_code variable_code(lehr_printer *p, const lehr_atom *atom, bool by_lane) {
    (void)by_lane;
    lehr_cuda_emitter *e = (lehr_cuda_emitter *)p;
    const lehr_expr *computed = lehr_computed_value(p->exprs, atom);
    if (!computed) {
        const lehr_loops loop = LEHR_LOOP(loop_for(e, atom->number));
        return atom->number == LEHR_LOOP_COLUMN && e->width > 1 && !e->locates_pack
                   ? (lehr_code){"(i1 + element)", loop | LEHR_LOOP(LEHR_IN_PACK)}
                   : (lehr_code){TEXT("i%d", atom->number), loop};
    }
    const lehr_code value = lehr_value_code(p, computed);
    return (lehr_code){TEXT("(index)%s", value.text), value.loops};
}

const char *lehr_cuda_pointer(lehr_cuda_emitter *e, const lehr_buffer *buffer) {
    lehr_note_index(e, buffer->count);
    return TEXT("p%d", lehr_place_of_buffer(&e->printer, buffer));
}

lehr_code lehr_cuda_element(lehr_cuda_emitter *e, const lehr_buffer *buffer, lehr_size index) {
    const char *pointer = lehr_cuda_pointer(e, buffer);
    const lehr_code at = lehr_cuda_index(e, index);
    return (lehr_code){TEXT("%s[%s]", pointer, at.text), at.loops};
}

lehr_code lehr_cuda_pack(lehr_cuda_emitter *e, const lehr_buffer *buffer, lehr_size index) {
    e->locates_pack = true;
    const lehr_code first = lehr_cuda_element(e, buffer, index);
    e->locates_pack = false;
    return (lehr_code){TEXT("pack_at<%d>(&%s)", e->width, first.text), first.loops};
}

/* Values. Each is defined with its type, which converts it: a byte to a bool, or a float to 16 bits. */

/* Loads the pack before the loop over its elements. */
static lehr_code element_of(lehr_cuda_emitter *e, lehr_code pack) {
    const char *name = lehr_new_name(&e->printer);
    lehr_put(&e->printer, pack.loops, "const auto %s = %s;", name, pack.text);
    return (lehr_code){TEXT("%s.at[element]", name), pack.loops | LEHR_LOOP(LEHR_IN_PACK)};
}

static lehr_code load_code(lehr_cuda_emitter *e, const lehr_expr *expr) {
    const lehr_expr *guard = expr->in[0];
    const bool is_packed = e->width > 1 && !(guard && guard->loops & LEHR_LOOP(LEHR_LOOP_COLUMN)) &&
                           lehr_lies_in_packs(e->c, expr->buffer, expr->index, e->width);
    lehr_code loaded = (is_packed ? lehr_cuda_pack : lehr_cuda_element)(e, expr->buffer, expr->index);
    if (guard) {
        const lehr_code holds = lehr_value_code(&e->printer, guard);
        const char *type = lehr_cuda_element_type(expr->buffer);
        const char *zero = is_packed ? TEXT("pack<%s, %d>{}", type, e->width) : TEXT("(%s)0", type);
        loaded = (lehr_code){TEXT("%s ? %s : %s", holds.text, loaded.text, zero), holds.loops | loaded.loops};
    }
    return is_packed ? element_of(e, loaded) : loaded;
}

static lehr_code product_code(lehr_cuda_emitter *e) {
    const lehr_loops both = LEHR_LOOP(LEHR_LOOP_ROW) | LEHR_LOOP(LEHR_LOOP_COLUMN);
    return e->width > 1 ? element_of(e, (lehr_code){TEXT("pack_at<%d>(&product.at(row, i1))", e->width), both})
                        : (lehr_code){"product.at(row, i1)", both};
}

static lehr_code in_range_code(lehr_cuda_emitter *e, const lehr_expr *expr) {
    const lehr_code index = lehr_cuda_index(e, expr->index);
    return (lehr_code){TEXT("is_within(%s, %s)", index.text, lehr_cuda_index(e, expr->limit).text), index.loops};
}

static lehr_code apply_code(lehr_cuda_emitter *e, const lehr_expr *expr) {
    const lehr_function_rules *rules = &lehr_functions[expr->function];
    lehr_text operands = {.arena = e->printer.arena};
    lehr_loops loops = 0;
    for (int i = 0; i < rules->arity; i++) {
        const lehr_code in = lehr_value_code(&e->printer, expr->in[i]);
        lehr_append(&operands, "%s%s", i ? ", " : "", in.text);
        loops |= in.loops;
    }
    if (expr->function != LEHR_FN_CAST)
        return (lehr_code){TEXT("fn_%s(%s)", rules->name, operands.chars), loops};
    const bool truncates = lehr_is_float(expr->in[0]->dtype) && !lehr_is_float(expr->dtype) && expr->dtype != LEHR_BOOL;
    return (lehr_code){truncates ? TEXT("whole_part(%s)", operands.chars) : operands.chars, loops};
}

lehr_cuda_accumulator lehr_declare_accumulator(lehr_cuda_emitter *e, lehr_loops outer, lehr_function function,
                                               lehr_dtype dtype, int64_t terms) {
    if (function == LEHR_FN_ADD && dtype == LEHR_F32 && (terms < 0 || terms > LEHR_MOST_F32_TERMS))
        dtype = LEHR_F64;
    const char *type = lehr_dtype_in_c(dtype);
    const lehr_cuda_accumulator a = {lehr_new_name(&e->printer), type,
                                     TEXT("fn_%s<%s>", lehr_functions[function].name, type)};
    lehr_put(&e->printer, outer, "%s %s = %s;", type, a.name,
             lehr_number_text(&e->printer, dtype, lehr_identity(function, dtype)));
    return a;
}

void lehr_add_term(lehr_cuda_emitter *e, const lehr_cuda_accumulator *a, int loop, const char *term) {
    lehr_put(&e->printer, LEHR_LOOP(loop), "%s = %s(%s, %s);", a->name, a->function, a->name, term);
}

void lehr_write_serial_loop(lehr_cuda_emitter *e, const lehr_expr *reduce, const lehr_cuda_accumulator *a,
                            lehr_loops outer, const char *first, int step) {
    const int i = reduce->loop;
    lehr_add_term(e, a, i, lehr_value_code(&e->printer, reduce->in[0]).text);
    const char *limit = lehr_cuda_index(e, reduce->limit).text;
    lehr_put(&e->printer, outer, "#pragma unroll %d", reduce->in[0]->kind == LEHR_EXPR_LOAD ? 4 : 1);
    lehr_close_loop(&e->printer, i, outer,
                    TEXT("for (index i%d = %s; i%d < %s; i%d += %d)", i, first, i, limit, i, step));
}

static lehr_code reduce_code(lehr_cuda_emitter *e, const lehr_expr *expr) {
    const lehr_loops outer = lehr_value_code(&e->printer, expr->in[0]).loops & ~LEHR_LOOP(expr->loop);
    const lehr_cuda_accumulator a = lehr_declare_accumulator(e, outer, expr->function, expr->dtype,
                                                             lehr_is_fixed(expr->limit) ? expr->limit.code : -1);
    lehr_write_serial_loop(e, expr, &a, outer, "0", 1);
    return (lehr_code){a.name, outer};
}

static lehr_code value_code(lehr_printer *p, const lehr_expr *expr) {
    lehr_cuda_emitter *e = (lehr_cuda_emitter *)p;
    switch (expr->kind) {
    case LEHR_EXPR_CONSTANT:
        return (lehr_code){lehr_number_text(p, expr->dtype, expr->number), 0};
    case LEHR_EXPR_INDEX:
        return lehr_cuda_index(e, expr->index);
    case LEHR_EXPR_IN_RANGE:
        return in_range_code(e, expr);
    case LEHR_EXPR_LOAD:
        return load_code(e, expr);
    case LEHR_EXPR_PRODUCT:
        return product_code(e);
    case LEHR_EXPR_APPLY:
        return apply_code(e, expr);
    case LEHR_EXPR_REDUCE:
        break;
    }
    return reduce_code(e, expr);
}

static const char *type_of(lehr_printer *p, lehr_dtype dtype, bool is_vector) {
    (void)p, (void)is_vector;
    return lehr_cuda_type(dtype);
}

static const lehr_dialect dialect = {
    .index_type = "index",
    .symbol_prefix = "symbol",
    .symbol_suffix = "",
    .type_of = type_of,
    .variable = variable_code,
    .value = value_code,
};

/* Functions */

lehr_cuda_emitter *lehr_start_function(lehr_gpu_compilation *c) {
    lehr_cuda_emitter *e = LEHR_NEW(c->g->arena, lehr_cuda_emitter, 1);
    *e = (lehr_cuda_emitter){lehr_start_printing(&dialect, &c->schedule->exprs), c, .width = 1};
    return e;
}

void lehr_close_lambda(lehr_cuda_emitter *e, int loop, const char *name, const char *parameters) {
    lehr_close_loop(&e->printer, loop, 0, TEXT("const auto %s = [&](%s)", name, parameters));
    lehr_text *text = &e->printer.scope[0].text;
    text->length--; /* the line's end, before which a declaration needs its semicolon */
    lehr_append(text, ";\n");
}

typedef struct {
    const char *type, *name;
} parameter;

typedef LEHR_LIST(parameter) parameter_list;

/* No two buffers of a kernel overlap. */
static parameter_list parameters_of(const lehr_cuda_emitter *e, const char *const *settings) {
    const lehr_printer *p = &e->printer;
    parameter_list list = {0};
    for (; *settings; settings++)
        LEHR_PUSH(p->arena, list, {"long long", *settings});
    for (int i = 0; i < p->buffers.count; i++)
        LEHR_PUSH(p->arena, list,
                  {TEXT("%s *", lehr_cuda_element_type(p->buffers.at[i])),
                   TEXT("%sp%d", e->has_barriers_on_memory ? "" : "__restrict__ ", i)});
    for (int i = 0; i < p->symbols.count; i++)
        LEHR_PUSH(p->arena, list, {"long long", TEXT("symbol%d", i)});
    return list;
}

const char *lehr_parameters_text(const lehr_cuda_emitter *e, const char *const *settings) {
    const parameter_list parameters = parameters_of(e, settings);
    lehr_text text = {.arena = e->printer.arena};
    LEHR_EACH (p, parameters)
        lehr_append(&text, "%s%s %s", p > parameters.at ? ", " : "", p->type, p->name);
    return lehr_string(&text);
}

static const char *head_with_table(const lehr_cuda_emitter *e, parameter_list parameters) {
    lehr_text text = {.arena = e->printer.arena};
    lehr_append(&text, "(const long long *table) {\n");
    LEHR_EACH (p, parameters)
        lehr_append(&text, "    %s %s = (%s)table[%d];\n", p->type, p->name, p->type, (int)(p - parameters.at));
    return lehr_string(&text);
}

void lehr_add_arguments(lehr_gpu_call *call, const lehr_cuda_emitter *e) {
    lehr_arena *kept = &e->c->program->arena;
    LEHR_EACH (buffer, e->printer.buffers) {
        LEHR_PUSH(kept, call->buffers, (*buffer)->id);
        lehr_use_buffer(e->c, *buffer);
    }
    LEHR_EACH (symbol, e->printer.symbols)
        LEHR_PUSH(kept, call->symbols, *symbol);
    LEHR_EACH (index, e->indices)
        LEHR_PUSH(kept, call->indices, *index);
}

lehr_gpu_call *lehr_finish_function(lehr_cuda_emitter *e, const lehr_function_family *family, int threads,
                                    int shared_bytes, const char *const *settings) {
    const lehr_printer *p = &e->printer;
    lehr_gpu_program *program = e->c->program;
    const parameter_list parameters = parameters_of(e, settings);
    lehr_gpu_call *call = LEHR_NEW(&program->arena, lehr_gpu_call, 1);
    call->setting_count = parameters.count - p->buffers.count - p->symbols.count;
    call->has_table = parameters.count > LEHR_MOST_WORDS;
    const char *head =
        call->has_table ? head_with_table(e, parameters) : TEXT("(%s) {\n", lehr_parameters_text(e, settings));
    const char *text = TEXT("%s%s}\n", head, lehr_string(&p->scope[0].text));
    call->function = lehr_add_function(&program->functions, (lehr_gpu_function){family, text, threads, shared_bytes});
    if (call->has_table) {
        const lehr_buffer *table = lehr_new_scratch(e->c, LEHR_I64, lehr_fixed(parameters.count));
        lehr_use_buffer(e->c, table);
        call->table = table->id;
    }
    lehr_add_arguments(call, e);
    return call;
}
