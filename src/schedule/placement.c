#include "schedule/placement.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"

enum {
    MAX_STATEMENTS = 24,   /* beyond that, registers run out */
    MAX_MOVED = 64,        /* kernels brought forward for one statement; this bounds the search */
    MAX_OTHER_READERS = 4, /* tried for each buffer */
};

typedef lehr_buffer_use use;

static use *use_of(const lehr_placement *p, const lehr_buffer *buffer) { return &p->uses.at[buffer->id]; }

lehr_buffer *lehr_new_buffer(lehr_placement *p, lehr_buffer_kind kind, lehr_dtype dtype, lehr_size count, int slot) {
    lehr_buffer *buffer = LEHR_NEW(p->arena, lehr_buffer, 1);
    *buffer = (lehr_buffer){kind, dtype, count, slot, .id = p->schedule->buffers.count};
    LEHR_PUSH(p->arena, p->schedule->buffers, buffer);
    LEHR_PUSH(p->arena, p->uses, (use){0});
    return buffer;
}

static void add_once(lehr_placement *p, lehr_placed_list *list, lehr_placed *k) {
    for (int i = list->count - 1; i >= 0; i--)
        if (list->at[i] == k)
            return;
    if (k)
        LEHR_PUSH(p->arena, *list, k);
}

typedef struct {
    lehr_arena *arena;
    lehr_loads found;
} collector;

static void collect_load(const lehr_expr *e, void *user) {
    collector *c = user;
    if (e->kind == LEHR_EXPR_LOAD)
        LEHR_PUSH(c->arena, c->found, e);
}

lehr_loads lehr_loads_of(lehr_placement *p, const lehr_statement *s) {
    collector c = {.arena = p->arena};
    lehr_map seen = {.arena = p->arena};
    lehr_statement_walk(&p->schedule->exprs, s, &seen, collect_load, &c);
    return c.found;
}

static int latest_first(const void *a, const void *b) {
    return (*(lehr_placed *const *)b)->position - (*(lehr_placed *const *)a)->position;
}

lehr_kernels lehr_likely_kernels(lehr_placement *p, const lehr_statement *s) {
    const lehr_loads loads = lehr_loads_of(p, s);
    lehr_placed_list found = {0};
    LEHR_EACH (load, loads)
        add_once(p, &found, use_of(p, (*load)->buffer)->writer);
    if (found.count > 1)
        qsort(found.at, (size_t)found.count, sizeof(lehr_placed *), latest_first);
    LEHR_EACH (load, loads) {
        const lehr_placed_list *readers = &use_of(p, (*load)->buffer)->readers;
        for (int i = readers->count - 1; (*load)->loops && i >= 0 && i >= readers->count - MAX_OTHER_READERS; i--)
            if (!lehr_is_contraction(&readers->at[i]->kernel))
                add_once(p, &found, readers->at[i]);
    }
    lehr_kernels kernels = {0};
    LEHR_EACH (k, found)
        LEHR_PUSH(p->arena, kernels, &(*k)->kernel);
    return kernels;
}

/* The kernels that write what the statement reads and, if it overwrites something, those that use the old contents. */
static lehr_placed_list needs_of(lehr_placement *p, const lehr_statement *s, const lehr_loads *loads) {
    lehr_placed_list needs = {0};
    LEHR_EACH (load, *loads)
        add_once(p, &needs, use_of(p, (*load)->buffer)->writer);
    if (s->waits_for)
        add_once(p, &needs, use_of(p, s->waits_for)->writer);
    add_once(p, &needs, use_of(p, s->buffer)->writer);
    LEHR_EACH (reader, use_of(p, s->buffer)->readers)
        add_once(p, &needs, *reader);
    return needs;
}

static bool is_per_row(const lehr_statement *s) { return s->kind == LEHR_ROW_STORE || s->kind == LEHR_ROW_REDUCE; }
static int stage_from(const lehr_statement *s, int earliest) {
    return s->kind == LEHR_ROW_STORE ? (int)lehr_round_up(earliest, 2) : earliest | 1;
}

/* Tasks run in any order, so two statements of a kernel may share a buffer only at the same index. */

/* Raises *stage past the kernel's statements whose results are loaded; false if one is loaded at another index. */
static bool follows_writers(lehr_placement *p, const lehr_placed *k, const lehr_loads *loads, int *stage, bool *gains) {
    LEHR_EACH (load, *loads) {
        const use *u = use_of(p, (*load)->buffer);
        if (u->writer != k)
            continue;
        const lehr_statement *w = &u->written_by;
        if (w->kind == LEHR_COLUMN_REDUCE || !lehr_same(w->index, (*load)->index))
            return false;
        *stage = (int)lehr_max(*stage, w->stage + (w->kind == LEHR_ROW_REDUCE));
        *gains = true;
    }
    return true;
}

/* Likewise past the statements that read what `s` overwrites. */
static bool follows_readers(lehr_placement *p, const lehr_placed *k, const lehr_statement *s, const lehr_loads *loads,
                            int *stage, bool *gains) {
    const lehr_contraction *c = lehr_is_contraction(&k->kernel) ? k->kernel.contraction : NULL;
    if (c && (c->a == s->buffer || c->b == s->buffer))
        return false;
    LEHR_EACH (earlier, k->kernel.statements) {
        const lehr_loads theirs = lehr_loads_of(p, earlier);
        LEHR_EACH (load, theirs) {
            if ((*load)->buffer == s->buffer && !lehr_same((*load)->index, s->index))
                return false;
            if ((*load)->buffer == s->buffer)
                *stage = (int)lehr_max(*stage, earlier->stage);
            LEHR_EACH (ours, *loads)
                *gains = *gains || (*ours == *load && (*load)->loops);
        }
    }
    return true;
}

/* Marks the kernels after `k` that `from` needs, itself included; false if it needs k, or too many. */
static bool mark_needed(lehr_placement *p, lehr_placed *from, const lehr_placed *k, int *marked) {
    if (from == k)
        return false;
    if (from->position < k->position || from->search == p->searches)
        return true;
    from->search = p->searches;
    if (++*marked > MAX_MOVED)
        return false;
    LEHR_EACH (need, from->needs)
        if (!mark_needed(p, *need, k, marked))
            return false;
    return true;
}

/* Reorders the kernels so that all of `needs` come before k; false if that is not possible. */
static bool bring_forward(lehr_placement *p, const lehr_placed_list *needs, lehr_placed *k) {
    p->searches++;
    int marked = 0, last = k->position;
    LEHR_EACH (need, *needs) {
        if (*need != k && !mark_needed(p, *need, k, &marked))
            return false;
        last = (int)lehr_max(last, (*need)->position);
    }
    lehr_kernel **order = p->schedule->kernels.at, *moved[MAX_MOVED];
    const int first = k->position;
    int to = last;
    for (int from = last, left = marked; from >= first; from--) {
        if (((lehr_placed *)order[from])->search == p->searches)
            moved[--left] = order[from];
        else
            order[to--] = order[from];
    }
    memcpy(order + first, moved, (size_t)marked * sizeof *moved);
    for (int i = first; i <= last; i++)
        ((lehr_placed *)order[i])->position = i;
    return true;
}

static void note_reader(lehr_placement *p, lehr_placed *k, const lehr_buffer *buffer, int stage) {
    use *u = use_of(p, buffer);
    add_once(p, &u->readers, k);
    const bool in_register = u->writer == k && (is_per_row(&u->written_by) || u->written_by.stage == stage);
    u->needs_memory = u->needs_memory || !in_register;
}

static void add_statement(lehr_placement *p, lehr_placed *k, lehr_statement s, const lehr_loads *loads,
                          const lehr_placed_list *needs) {
    LEHR_EACH (need, *needs)
        if (*need != k)
            add_once(p, &k->needs, *need);
    LEHR_EACH (load, *loads)
        note_reader(p, k, (*load)->buffer, s.stage);
    use *u = use_of(p, s.buffer);
    u->needs_memory = u->needs_memory || s.kind == LEHR_SCATTER_ADD;
    u->writer = k;
    u->written_by = s;
    k->kernel.whole_rows = k->kernel.whole_rows || is_per_row(&s);
    k->kernel.sums_columns = k->kernel.sums_columns || (s.kind == LEHR_COLUMN_REDUCE && s.function == LEHR_FN_ADD);
    LEHR_PUSH(p->arena, k->kernel.statements, s);
}

static bool has_room_for(const lehr_placement *p, const lehr_kernel *k, const lehr_statement *s) {
    if (lehr_is_routine(k) || lehr_is_transfer(k) || s->kind == LEHR_SCATTER_ADD ||
        k->statements.at[0].kind == LEHR_SCATTER_ADD)
        return false;
    /* a recomputed value would then live as long as the original */
    if (s->node->is_repeat && !k->statements.at[0].node->is_repeat)
        return false;
    if (is_per_row(s) && !k->whole_rows &&
        (s->kind == LEHR_ROW_STORE ||
         (lehr_is_contraction(k) && !lehr_at_most(k->columns, p->target->widest_reducing_epilogue))))
        return false;
    /* A store to an input or an output may still join a full kernel, to follow its value. */
    return k->statements.count < (s->buffer->kind == LEHR_BUFFER_TEMPORARY ? 1 : 2) * MAX_STATEMENTS;
}

bool lehr_try_to_join(lehr_placement *p, lehr_kernel *kernel, const lehr_statement *s) {
    lehr_placed *k = (lehr_placed *)kernel;
    const lehr_loads loads = lehr_loads_of(p, s);
    int stage = 0;
    bool gains = false;
    if (!has_room_for(p, kernel, s) || !follows_writers(p, k, &loads, &stage, &gains) ||
        !follows_readers(p, k, s, &loads, &stage, &gains) || !gains)
        return false;
    const lehr_placed_list needs = needs_of(p, s, &loads);
    if (!bring_forward(p, &needs, k))
        return false;
    lehr_statement staged = *s;
    staged.stage = stage_from(s, stage);
    add_statement(p, k, staged, &loads, &needs);
    return true;
}

static lehr_placed *append_kernel(lehr_placement *p, lehr_kernel kernel) {
    lehr_placed *k = LEHR_NEW(p->arena, lehr_placed, 1);
    *k = (lehr_placed){.kernel = kernel, .position = p->schedule->kernels.count};
    LEHR_PUSH(p->arena, p->schedule->kernels, &k->kernel);
    return k;
}

static void read_whole(lehr_placement *p, lehr_placed *k, const lehr_buffer *buffer) {
    add_once(p, &k->needs, use_of(p, buffer)->writer);
    note_reader(p, k, buffer, 0);
}

void lehr_invoke(lehr_placement *p, const lehr_invocation *invocation) {
    lehr_placed *k = append_kernel(p, (lehr_kernel){LEHR_KERNEL_ROUTINE, .invocation = invocation});
    for (int i = 0; i < invocation->operand_count + invocation->result_count; i++) {
        const lehr_buffer *buffer = invocation->arrays[i].buffer;
        if (i < invocation->operand_count)
            read_whole(p, k, buffer);
        else if (buffer)
            *use_of(p, buffer) = (use){.writer = k, .needs_memory = true};
    }
}

static lehr_placed *append_transfer(lehr_placement *p, const lehr_transfer_step *step, lehr_placed **latest) {
    lehr_placed *k = append_kernel(
        p, (lehr_kernel){LEHR_KERNEL_TRANSFER, .transfer = lehr_arena_copy(p->arena, step, sizeof *step)});
    add_once(p, &k->needs, *latest);
    *latest = k;
    return k;
}

void lehr_place_transfer(lehr_placement *p, lehr_transfer_step step) {
    step.starts = true;
    lehr_placed *start = append_transfer(p, &step, &p->latest_start);
    LEHR_EACH (source, step.sources)
        read_whole(p, start, *source);
    LEHR_EACH (reader, use_of(p, step.whole)->readers)
        add_once(p, &start->needs, *reader);
    read_whole(p, start, step.whole);
    step.starts = false;
    lehr_placed *finish = append_transfer(p, &step, &p->latest_finish);
    add_once(p, &finish->needs, start);
    *use_of(p, step.result) = (use){.writer = finish, .needs_memory = true};
}

lehr_kernel *lehr_start_kernel(lehr_placement *p, lehr_size rows, lehr_size columns,
                               const lehr_contraction *contraction, const lehr_statement *s) {
    lehr_placed *k = append_kernel(p, (lehr_kernel){contraction ? LEHR_KERNEL_CONTRACTION : LEHR_KERNEL_LOOP,
                                                    .contraction = contraction, .rows = rows, .columns = columns});
    if (contraction) {
        read_whole(p, k, contraction->a);
        read_whole(p, k, contraction->b);
    }
    const lehr_loads loads = lehr_loads_of(p, s);
    const lehr_placed_list needs = needs_of(p, s, &loads);
    lehr_statement staged = *s;
    staged.stage = stage_from(s, 0);
    add_statement(p, k, staged, &loads, &needs);
    return &k->kernel;
}

void lehr_finish_placement(lehr_placement *p) {
    LEHR_EACH (buffer, p->schedule->buffers) {
        const use *u = use_of(p, *buffer);
        if ((*buffer)->kind == LEHR_BUFFER_TEMPORARY && !u->needs_memory && u->written_by.kind != LEHR_COLUMN_REDUCE)
            (*buffer)->kind = LEHR_BUFFER_NONE;
    }
}
