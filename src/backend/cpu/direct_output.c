#include "backend/cpu/direct_output.h"

typedef struct {
    const lehr_buffer *buffer;
    bool reads_product, reads_buffer;
} reads;

static void note_read(const lehr_expr *e, void *user) {
    reads *r = user;
    r->reads_product = r->reads_product || e->kind == LEHR_EXPR_PRODUCT;
    r->reads_buffer = r->reads_buffer || (e->kind == LEHR_EXPR_LOAD && e->buffer == r->buffer);
}

static reads reads_of(const lehr_exprs *exprs, const lehr_statement *s) {
    reads r = {.buffer = s->buffer};
    lehr_statement_walk(exprs, s, &(lehr_map){.arena = exprs->arena}, note_read, &r);
    return r;
}

/* A sweep loads each vector of the product once, for the first statement that reads it. A later sweep loads it again.
 */
static bool is_done_with_product(const lehr_kernel *k, const lehr_exprs *exprs, const lehr_statement *store) {
    bool is_loaded = false;
    LEHR_EACH (s, k->statements) {
        if (s->stage < store->stage || !reads_of(exprs, s).reads_product)
            continue;
        if (s->stage > store->stage)
            return false;
        is_loaded = is_loaded || s <= store;
    }
    return is_loaded;
}

static bool lies_by_rows(const lehr_kernel *k, lehr_exprs *exprs, lehr_size index, lehr_size *row_stride) {
    lehr_sizes *sizes = exprs->sizes;
    const lehr_size row = lehr_loop_counter(exprs, LEHR_LOOP_ROW, k->rows),
                    column = lehr_loop_counter(exprs, LEHR_LOOP_COLUMN, k->columns);
    return lehr_sizes_stride(sizes, index, LEHR_LOOP(LEHR_LOOP_ROW), row_stride) &&
           !lehr_sizes_loops(sizes, *row_stride) &&
           lehr_same(index, lehr_sizes_add(sizes, lehr_sizes_mul(sizes, row, *row_stride), column));
}

lehr_direct_output lehr_find_direct_output(const lehr_kernel *k, lehr_exprs *exprs) {
    LEHR_EACH (s, k->statements) {
        const lehr_buffer *b = s->buffer;
        if (s->kind != LEHR_STORE || b->dtype != LEHR_F32 ||
            (b->kind != LEHR_BUFFER_TEMPORARY && b->kind != LEHR_BUFFER_OUTPUT))
            continue;
        lehr_direct_output direct = {b, .is_all = k->statements.count == 1 && s->value->kind == LEHR_EXPR_PRODUCT};
        if (!reads_of(exprs, s).reads_buffer && is_done_with_product(k, exprs, s) &&
            lies_by_rows(k, exprs, s->index, &direct.row_stride))
            return direct;
    }
    return (lehr_direct_output){0};
}
