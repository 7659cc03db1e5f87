/* Gives loops that do not depend on each other one launch, in which they run side by side. Most of a step's loops are
 * over one vector or one scalar, and take less time than a launch does. */
#include <math.h>
#include <string.h>

#include "backend/cuda/loop.h"

enum { FARTHEST = 64 /* commands that a loop is moved past; this bounds the search */ };

/* Merging makes temporaries live longer. So those of a launch's loops, but for the largest loop's, have a limit. */
static const double most_added_elements = 1 << 23;

/* A command in the new order, or loops that are to become one. */
typedef struct {
    lehr_pending_command all; /* the lists are those of all the loops */
    lehr_gpu_loops loops;
    lehr_loop_function *function;
    int words;
    double elements, most_elements; /* of the temporaries of all loops, and of one */
} group;

typedef struct {
    lehr_gpu_compilation *c;
    group *order;
    int count;
} merger;

static bool overlap(const lehr_buffer *a, const lehr_buffer *b) {
    return a->id == b->id || (a->is_part && a->whole == b->id) || (b->is_part && b->whole == a->id);
}

static bool intersect(const merger *m, const lehr_ids *a, const lehr_ids *b) {
    const lehr_buffer *buffers = m->c->program->buffers.at;
    LEHR_EACH (x, *a)
        LEHR_EACH (y, *b)
            if (overlap(&buffers[*x], &buffers[*y]))
                return true;
    return false;
}

static bool needs_result_of(const merger *m, const lehr_pending_command *a, const lehr_pending_command *b) {
    return intersect(m, &a->command.buffers, &b->written) || intersect(m, &a->awaited, &b->written);
}

/* Nothing moves past a transfer, which uses its buffers from its start to its finish. */
static bool are_independent(const merger *m, const group *a, const group *b) {
    return !a->all.is_transfer && !b->all.is_transfer && !needs_result_of(m, &a->all, &b->all) &&
           !needs_result_of(m, &b->all, &a->all);
}

static bool have_room(const group *a, const group *b) {
    return a->loops.count > 0 && a->words + b->words < LEHR_MOST_WORDS &&
           a->elements + b->elements - fmax(a->most_elements, b->most_elements) <= most_added_elements;
}

static group group_of(const merger *m, const lehr_pending_command *pending) {
    group g = {*pending};
    if (!pending->loop)
        return g;
    LEHR_PUSH(m->c->g->arena, g.loops, pending->loop);
    g.words = lehr_words_of_loop(pending->loop);
    LEHR_EACH (id, pending->command.buffers) {
        const lehr_buffer *buffer = &m->c->program->buffers.at[*id];
        g.elements += buffer->kind == LEHR_BUFFER_TEMPORARY ? lehr_guess(m->c, buffer->count) : 0;
    }
    g.most_elements = g.elements;
    return g;
}

static void append_ids(lehr_arena *arena, lehr_ids *to, const lehr_ids *from) {
    LEHR_EACH (id, *from)
        LEHR_PUSH(arena, *to, *id);
}

static void join(const merger *m, group *to, const group *loop) {
    lehr_arena *arena = m->c->g->arena;
    append_ids(&m->c->program->arena, &to->all.command.kernels, &loop->all.command.kernels);
    append_ids(arena, &to->all.command.buffers, &loop->all.command.buffers);
    append_ids(arena, &to->all.written, &loop->all.written);
    append_ids(arena, &to->all.awaited, &loop->all.awaited);
    LEHR_PUSH(arena, to->loops, loop->loops.at[0]);
    to->words += loop->words;
    to->elements += loop->elements;
    to->most_elements = fmax(to->most_elements, loop->elements);
}

/* The launch that the loop can move up to, or NULL. Of the nearest row of such launches it is the first, which leaves
 * the others to loops that need this one. */
static group *earlier_launch_for(const merger *m, const group *loop) {
    const int reach = loop->elements <= most_added_elements ? FARTHEST : 1;
    group *found = NULL;
    for (int i = m->count - 1; i >= 0 && m->count - i <= reach; i--) {
        group *g = &m->order[i];
        if ((found && g->loops.count == 0) || !are_independent(m, g, loop))
            break;
        found = have_room(g, loop) ? g : found;
    }
    return found;
}

/* Moves the latest launch of loops to the end and returns it, if nothing after it needs it and the loop can join it. */
static group *defer_launch_for(merger *m, const group *loop) {
    int latest = m->count - 1;
    while (latest >= 0 && m->count - latest <= FARTHEST && m->order[latest].loops.count == 0)
        latest--;
    if (latest < 0)
        return NULL;
    const group deferred = m->order[latest];
    bool may_move =
        deferred.elements <= most_added_elements && have_room(&deferred, loop) && are_independent(m, &deferred, loop);
    for (int i = latest + 1; may_move && i < m->count; i++)
        may_move = are_independent(m, &deferred, &m->order[i]);
    if (!may_move)
        return NULL;
    memmove(&m->order[latest], &m->order[latest + 1], (size_t)(m->count - 1 - latest) * sizeof deferred);
    m->order[m->count - 1] = deferred;
    return &m->order[m->count - 1];
}

static void place(merger *m, const lehr_pending_command *pending) {
    const group next = group_of(m, pending);
    const bool may_merge = pending->loop && m->c->program->gpu->uses.merging;
    group *launch = may_merge ? earlier_launch_for(m, &next) : NULL;
    if (may_merge && !launch)
        launch = defer_launch_for(m, &next);
    if (launch)
        join(m, launch, &next);
    else
        m->order[m->count++] = next;
}

void lehr_merge_loops(lehr_gpu_compilation *c) {
    merger m = {c, LEHR_NEW(c->g->arena, group, c->commands.count)};
    LEHR_EACH (pending, c->commands)
        place(&m, pending);
    lehr_loop_functions functions = {0};
    for (group *g = m.order; g < m.order + m.count; g++)
        g->function = g->loops.count > 0 ? lehr_choose_loop_function(c, &functions, g->loops) : NULL;
    c->commands.count = 0;
    for (const group *g = m.order; g < m.order + m.count; g++) {
        if (g->loops.count == 0) {
            LEHR_PUSH(c->g->arena, c->commands, g->all);
            continue;
        }
        lehr_finish_loops(c, g->function, g->loops);
        c->commands.at[c->commands.count - 1].command.kernels = g->all.command.kernels;
    }
}
