/* Prefetches for the arrays that a loop streams through. The processor's own prefetcher keeps up with one stream, but
 * not with several, nor with the pieces of rows that a product's block has. */
#include "backend/cpu/emitter.h"

#define TEXT(...) lehr_format(e->printer.arena, __VA_ARGS__)

enum {
    CACHED_ELEMENTS = 1 << 15, /* a smaller array is likely to be in cache */
    AHEAD_BYTES = 2048,
    LONG_ROW = 1024,
};

typedef struct {
    const lehr_buffer *buffer;
    lehr_size index;
    int stage; /* the first that touches it */
} stream;

typedef struct {
    lehr_emitter *e;
    int stage;
    LEHR_LIST(stream) streams;
} finder;

static void note_computed(const lehr_expr *expr, void *found) { (void)expr, *(bool *)found = true; }

static bool is_stream(lehr_emitter *e, const lehr_buffer *buffer, lehr_size index) {
    const lehr_exprs *exprs = e->printer.exprs;
    const lehr_loops loops = lehr_sizes_loops(exprs->sizes, index);
    bool is_computed = false;
    lehr_index_walk(exprs, index, &(lehr_map){.arena = e->printer.arena}, note_computed, &is_computed);
    return buffer->kind != LEHR_BUFFER_NONE && !lehr_at_most(buffer->count, CACHED_ELEMENTS) && !is_computed &&
           lehr_is_contiguous(e, index) &&
           (loops == LEHR_EVERY_LANE || (lehr_is(e->kernel->rows, 1) && loops == LEHR_LOOP(LEHR_LOOP_COLUMN)));
}

/* Of a window's taps, the furthest meets new lines first. */
static void note_access(finder *f, const lehr_buffer *buffer, lehr_size index) {
    lehr_sizes *sizes = f->e->printer.exprs->sizes;
    if (!is_stream(f->e, buffer, index))
        return;
    LEHR_EACH (s, f->streams)
        if (s->buffer == buffer) {
            if (s->stage == f->stage && lehr_sizes_nonnegative(sizes, lehr_sizes_sub(sizes, index, s->index)))
                s->index = index;
            return;
        }
    LEHR_PUSH(f->e->printer.arena, f->streams, {buffer, index, f->stage});
}

static void note_load(const lehr_expr *expr, void *f) {
    if (expr->kind == LEHR_EXPR_LOAD)
        note_access(f, expr->buffer, expr->index);
}

static void prefetch(lehr_emitter *e, const stream *s, const char *macro, const char *distance) {
    const lehr_access a = lehr_access_to(e, s->buffer, s->index, NULL);
    lehr_put(&e->printer, LEHR_EVERY_LANE, "%s(%s, %s + %s);", macro, a.pointer, a.index, distance);
}

void lehr_emit_prefetches(lehr_emitter *e, int stage) {
    const lehr_kernel *k = e->kernel;
    lehr_sizes *sizes = e->printer.exprs->sizes;
    finder f = {e};
    lehr_map seen = {.arena = e->printer.arena};
    for (f.stage = 1; f.stage <= stage; f.stage += 2)
        LEHR_EACH (s, k->statements)
            if (s->stage == f.stage) {
                lehr_statement_walk(e->printer.exprs, s, &seen, note_load, &f);
                if (s->kind == LEHR_STORE)
                    note_access(&f, s->buffer, s->index);
            }
    LEHR_EACH (s, f.streams) {
        const int ahead = AHEAD_BYTES / (int)lehr_dtype_bytes(s->buffer->dtype);
        lehr_size stride;
        const bool has_stride =
            lehr_sizes_stride(sizes, s->index, LEHR_LOOP(lehr_loop_for(e, LEHR_LOOP_ROW)), &stride) &&
            !lehr_sizes_loops(sizes, stride) && !lehr_is(stride, 0);
        const char *row = has_stride ? lehr_index_code(&e->printer, stride).text : NULL;
        if (s->stage == stage) {
            const char *distance =
                row ? TEXT("distance_ahead(%d, %s, column_end - column_begin)", ahead, row) : TEXT("%d", ahead);
            prefetch(e, s, "fetch", row ? lehr_define(&e->printer, LEHR_I64, (lehr_code){distance, 0}).text : distance);
        } else if (s->stage == stage - 2 && row && !lehr_at_most(k->columns, LONG_ROW)) {
            /* This sweep finds its row in cache, so memory is free to deliver the next. */
            prefetch(e, s, "fetch_early", TEXT("%d * (%s)", e->rows, row));
        }
    }
}
