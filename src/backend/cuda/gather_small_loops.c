/* Moves each small loop up to the previous one, if nothing between the two has to come first, so that they share a
 * launch. An optimizer has such a loop before each parameter's update, to count its steps. */
#include <string.h>

#include "backend/cuda/loop.h"

enum { FARTHEST = 256 /* kernels that a loop is moved past; this bounds the search */ };

typedef LEHR_LIST(int) buffer_ids;

typedef struct {
    lehr_kernel *kernel;
    bool is_small;
    buffer_ids read, written;
} footprint;

typedef struct {
    lehr_arena *arena;
    footprint *of_kernel;
} collector;

static void add_buffer(lehr_arena *arena, buffer_ids *ids, const lehr_buffer *buffer) {
    if (buffer)
        LEHR_PUSH(arena, *ids, buffer->id);
}

static void add_if_load(const lehr_expr *e, void *user) {
    const collector *c = user;
    add_buffer(c->arena, &c->of_kernel->read, e->kind == LEHR_EXPR_LOAD ? e->buffer : NULL);
}

static footprint footprint_of(const lehr_gpu_compilation *c, lehr_kernel *k) {
    lehr_arena *arena = c->g->arena;
    footprint f = {k, lehr_is_small_loop(c, k)};
    lehr_map seen = {.arena = arena};
    LEHR_EACH (s, k->statements) {
        lehr_statement_walk(&c->schedule->exprs, s, &seen, add_if_load, &(collector){arena, &f});
        add_buffer(arena, &f.read, s->waits_for);
        add_buffer(arena, &f.written, s->buffer);
    }
    if (lehr_is_contraction(k)) {
        add_buffer(arena, &f.read, k->contraction->a);
        add_buffer(arena, &f.read, k->contraction->b);
    }
    return f;
}

static bool intersect(const buffer_ids *a, const buffer_ids *b) {
    LEHR_EACH (x, *a)
        LEHR_EACH (y, *b)
            if (*x == *y)
                return true;
    return false;
}

/* Nothing moves past a routine or a transfer, whose buffers a footprint lacks. */
static bool may_swap(const footprint *earlier, const footprint *later) {
    return !lehr_is_routine(earlier->kernel) && !lehr_is_transfer(earlier->kernel) &&
           !intersect(&earlier->written, &later->read) && !intersect(&earlier->read, &later->written) &&
           !intersect(&earlier->written, &later->written);
}

void lehr_gather_small_loops(lehr_gpu_compilation *c) {
    lehr_schedule *schedule = c->schedule;
    footprint *order = LEHR_NEW(c->g->arena, footprint, schedule->kernels.count);
    for (int i = 0; i < schedule->kernels.count; i++) {
        const footprint next = footprint_of(c, schedule->kernels.at[i]);
        int place = i;
        while (next.is_small && place > 0 && i - place < FARTHEST && !order[place - 1].is_small &&
               may_swap(&order[place - 1], &next))
            place--;
        if (place == 0 || !order[place - 1].is_small)
            place = i;
        memmove(&order[place + 1], &order[place], (size_t)(i - place) * sizeof *order);
        order[place] = next;
    }
    for (int i = 0; i < schedule->kernels.count; i++)
        schedule->kernels.at[i] = order[i].kernel;
}
