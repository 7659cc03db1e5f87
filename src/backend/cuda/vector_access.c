#include "backend/cuda/vector_access.h"

#include "base/integers.h"
#include "ops/ops.h"

static const lehr_loops by_row = LEHR_LOOP(LEHR_LOOP_ROW), by_column = LEHR_LOOP(LEHR_LOOP_COLUMN);

static int bytes_of(const lehr_buffer *buffer) { return (int)lehr_dtype_bytes(buffer->dtype); }

bool lehr_is_aligned(const lehr_buffer *buffer, int bytes) {
    return !buffer->is_part || buffer->start * bytes_of(buffer) % bytes == 0;
}

bool lehr_lies_in_packs(const lehr_gpu_compilation *c, const lehr_buffer *buffer, lehr_size index, int width) {
    lehr_size stride;
    if (!lehr_sizes_stride(c->g->sizes, index, by_column, &stride) || !lehr_is(stride, 1))
        return false;
    const lehr_polynomial *p = lehr_polynomial_of(c->g->sizes, index);
    for (const lehr_term *t = p->term; t < p->term + p->count; t++)
        if (t->coefficient % width != 0 && !(t->degree == 1 && t->factor[0]->loops & by_column))
            return false;
    return lehr_is_aligned(buffer, (int)lehr_min((int64_t)width * bytes_of(buffer), LEHR_VECTOR_BYTES));
}

static void add_cost(const lehr_expr *expr, void *total) {
    enum { OF_LOAD = 4, OF_LOOP = 1000 };
    if (expr->kind == LEHR_EXPR_REDUCE)
        *(int *)total += OF_LOOP;
    else if (expr->loops & (by_row | by_column))
        *(int *)total += expr->kind == LEHR_EXPR_APPLY  ? lehr_functions[expr->function].cost
                         : expr->kind == LEHR_EXPR_LOAD ? OF_LOAD
                                                        : 0;
}

int lehr_cost_of_sweep(const lehr_gpu_compilation *c, const lehr_kernel *k, int stage) {
    int cost = 0;
    lehr_map seen = {.arena = c->g->arena};
    LEHR_EACH (s, k->statements)
        if (stage == 0 || s->stage == stage)
            lehr_statement_walk(&c->schedule->exprs, s, &seen, add_cost, &cost);
    return cost;
}

/* A kernel's accesses to memory, for one width. */
typedef struct {
    const lehr_gpu_compilation *c;
    int width;
    int streamed_bytes; /* of the largest element that is in packs, and that differs from row to row */
    int crossing_bytes;
    bool is_irregular;
} survey;

static void add_access(survey *s, const lehr_buffer *buffer, lehr_size index, const lehr_expr *guard) {
    enum { NEAR = 4 /* neighbouring columns at such a stride still share sectors */ };
    lehr_sizes *sizes = s->c->g->sizes;
    const lehr_loops loops = lehr_sizes_loops(sizes, index);
    lehr_size stride;
    if (buffer->kind == LEHR_BUFFER_NONE || !(loops & by_column))
        return;
    if (lehr_lies_in_packs(s->c, buffer, index, s->width) && !(guard && guard->loops & by_column))
        s->streamed_bytes = (int)lehr_max(s->streamed_bytes, loops & by_row ? bytes_of(buffer) : 0);
    else if (loops & by_row && lehr_sizes_stride(sizes, index, by_column, &stride) && !lehr_at_most(stride, NEAR))
        s->crossing_bytes = (int)lehr_min(s->crossing_bytes ? s->crossing_bytes : INT32_MAX, bytes_of(buffer));
    else
        s->is_irregular = true;
}

static void add_expr(const lehr_expr *expr, void *user) {
    survey *s = user;
    s->is_irregular = s->is_irregular || expr->kind == LEHR_EXPR_REDUCE;
    if (expr->kind == LEHR_EXPR_LOAD)
        add_access(s, expr->buffer, expr->index, expr->in[0]);
}

static survey survey_of(const lehr_gpu_compilation *c, const lehr_kernel *k, int width) {
    enum { FEW_ROWS = 16 };
    survey s = {c, width, .is_irregular = !lehr_is_multiple(c, k->columns, width)};
    lehr_map seen = {.arena = c->g->arena};
    LEHR_EACH (statement, k->statements) {
        lehr_statement_walk(&c->schedule->exprs, statement, &seen, add_expr, &s);
        add_access(&s, statement->buffer, statement->index, NULL);
        s.is_irregular = s.is_irregular || statement->kind == LEHR_SCATTER_ADD;
    }
    const bool may_cross = !k->whole_rows && lehr_is(k->slots, 0) && lehr_guess(c, k->rows) >= FEW_ROWS;
    s.is_irregular = s.is_irregular || (s.crossing_bytes && !may_cross);
    return s;
}

/* A wide body is slow to compile, so it must be worth that. */
lehr_vector_form lehr_vector_form_of(const lehr_gpu_compilation *c, const lehr_kernel *k, int widest) {
    enum { FEW_ELEMENTS = 4096, NARROWEST = 4, MOST_COST = 640 };
    const int cost = lehr_cost_of_sweep(c, k, 0);
    const bool may_pay =
        c->program->gpu->uses.vectors && lehr_guess(c, k->rows) * lehr_guess(c, k->columns) >= FEW_ELEMENTS;
    for (int width = widest; may_pay && width >= NARROWEST; width /= 2) {
        const survey s = survey_of(c, k, width);
        const bool is_too_wide =
            width > NARROWEST && (width * s.streamed_bytes != LEHR_VECTOR_BYTES || cost > 2 * LEHR_LIGHT_COST);
        if (!s.is_irregular && !is_too_wide && width * cost <= MOST_COST)
            return (lehr_vector_form){width, s.crossing_bytes, cost};
    }
    return (lehr_vector_form){1, 0, cost};
}
