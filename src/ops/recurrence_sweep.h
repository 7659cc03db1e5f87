/* The sweeps of a recurrent layer over time, forward and backward.
 *
 * This is a template, for single f64s and for vectors of f32. Before including it, a file defines
 *   number, lanes and WIDTH   a scalar, what is computed at once, and how many scalars that is
 *   load and store            move up to `count` scalars between an array and lanes
 *   sigmoid, tangent (tanh) and if_positive
 *   PANEL_WIDTH, pack and multiply, for the product with the weight
 * It then has SWEEP_ROUTINE, the members of its routine. */
#ifndef LEHR_OPS_RECURRENCE_SWEEP_H
#define LEHR_OPS_RECURRENCE_SWEEP_H

#include <string.h>

#include "base/integers.h"
#include "ops/recurrence.h"

typedef struct {
    lehr_routine_array inputs, bias, initial; /* of the forward sweep */
    lehr_routine_array dy, tape, result;
    lehr_recurrence_attributes a;
    lehr_cell_counts counts;
    bool is_backward;
    int64_t steps, samples, hidden, plane; /* the last is the size of one of the tape's */
    /* The packed weight is a row of panels, each [terms, PANEL_WIDTH]. Some hidden features have a group of them side
     * by side: one for each gate going forward, and one alone going backward. */
    int64_t terms, groups, group_panels;
} sweep;

static sweep sweep_of(const lehr_routine_call *call) {
    sweep s = {.result = *call->result,
               .a = *(const lehr_recurrence_attributes *)call->attributes,
               .is_backward = call->result->rank == 3};
    if (s.is_backward) {
        s.dy = call->operand[LEHR_RECURRENT_DY];
        s.tape = call->operand[LEHR_RECURRENT_TAPE];
    } else {
        s.inputs = call->operand[LEHR_RECURRENT_INPUTS];
        s.bias = call->operand[LEHR_RECURRENT_BIAS];
        s.initial = call->operand[LEHR_RECURRENT_INITIAL];
        s.tape = s.result;
    }
    s.counts = lehr_counts_of(s.a.cell);
    s.steps = s.tape.size[1] - 1;
    s.samples = s.tape.size[2];
    s.hidden = s.tape.size[3];
    s.plane = (s.steps + 1) * s.samples * s.hidden;
    s.terms = s.hidden * (s.is_backward ? s.counts.gates : 1);
    s.groups = lehr_ceil_div(s.hidden, PANEL_WIDTH);
    s.group_panels = s.is_backward ? 1 : s.counts.gates;
    return s;
}

/* Some neighbouring elements of one sample's state, at one step. */
typedef struct {
    int64_t count, sample;
    int64_t before, after; /* their places in the tape's first plane */
    int64_t column, row;   /* the row of the inputs, and of the backward result */
    const number *product; /* theirs for the first gate */
} cell;

#define INLINE static inline __attribute__((always_inline))

/* Forward */

INLINE lanes from_input(const sweep *s, const cell *c, int gate) {
    return load(&s->inputs, (c->row * s->counts.gates + gate) * s->hidden + c->column, c->count);
}

INLINE lanes from_hidden(const sweep *s, const cell *c, int gate) {
    const lanes bias = load(&s->bias, gate * s->hidden + c->column, c->count);
    return *(const lanes *)(c->product + (int64_t)gate * PANEL_WIDTH) + bias;
}

INLINE lanes sum_of(const sweep *s, const cell *c, int gate) {
    return from_input(s, c, gate) + from_hidden(s, c, gate);
}

INLINE lanes old_state(const sweep *s, const cell *c, int plane) {
    return load(&s->tape, plane * s->plane + c->before, c->count);
}

INLINE lanes keep(const sweep *s, const cell *c, int plane, lanes x) {
    store(&s->tape, plane * s->plane + c->after, c->count, x);
    return x;
}

INLINE lanes kept(const sweep *s, const cell *c, int plane) {
    return load(&s->tape, plane * s->plane + c->after, c->count);
}

enum { H, C, INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE };
enum { RESET_GATE = 1, UPDATE_GATE, NEW, NEW_FROM_HIDDEN };

/* A step takes two passes, since one long chain of results that wait for each other would keep the processor idle. */
INLINE void open_gates(const sweep *s, const cell *c) {
    if (s->a.cell == LEHR_CELL_LSTM) {
        const lanes i = sum_of(s, c, 0), f = sum_of(s, c, 1), g = sum_of(s, c, 2), o = sum_of(s, c, 3);
        keep(s, c, INPUT_GATE, sigmoid(i));
        keep(s, c, FORGET_GATE, sigmoid(f));
        keep(s, c, CANDIDATE, tangent(g));
        keep(s, c, OUTPUT_GATE, sigmoid(o));
    } else if (s->a.cell == LEHR_CELL_GRU) {
        keep(s, c, RESET_GATE, sigmoid(sum_of(s, c, 0)));
        keep(s, c, UPDATE_GATE, sigmoid(sum_of(s, c, 1)));
    }
}

INLINE void step_forward(const sweep *s, const cell *c) {
    if (s->a.cell == LEHR_CELL_LSTM) {
        const lanes i = kept(s, c, INPUT_GATE), f = kept(s, c, FORGET_GATE), g = kept(s, c, CANDIDATE);
        keep(s, c, H, kept(s, c, OUTPUT_GATE) * tangent(keep(s, c, C, f * old_state(s, c, C) + i * g)));
    } else if (s->a.cell == LEHR_CELL_GRU) {
        const lanes r = kept(s, c, RESET_GATE), z = kept(s, c, UPDATE_GATE);
        const lanes n =
            keep(s, c, NEW, tangent(from_input(s, c, 2) + r * keep(s, c, NEW_FROM_HIDDEN, from_hidden(s, c, 2))));
        keep(s, c, H, (old_state(s, c, H) - n) * z + n);
    } else {
        const lanes sum = sum_of(s, c, 0);
        keep(s, c, H, s->a.cell == LEHR_CELL_TANH ? tangent(sum) : if_positive(sum, sum));
    }
}

INLINE void write_initial(const sweep *s, const cell *c) {
    for (int plane = 0; plane < s->counts.planes; plane++) {
        const int64_t at = (plane * s->samples + c->sample) * s->hidden + c->column;
        keep(s, c, plane, plane < s->counts.states ? load(&s->initial, at, c->count) : (lanes){0});
    }
}

/* Backward */

/* The gradient that does not pass through the weight is carried in the place of the initial state's. */
INLINE int64_t carried_at(const sweep *s, const cell *c) {
    return ((s->steps * s->samples + c->sample) * s->counts.parts + s->counts.states - 1) * s->hidden + c->column;
}

INLINE void carry(const sweep *s, const cell *c, lanes x) { store(&s->result, carried_at(s, c), c->count, x); }

/* From the layer's readers and from the later step. The last of a cell's states is the one that carries. */
INLINE lanes state_gradient(const sweep *s, const cell *c, int state) {
    lanes d = load(&s->dy, state * s->plane + c->after, c->count);
    if (state == H)
        d += *(const lanes *)c->product;
    if (state == s->counts.states - 1)
        d += load(&s->result, carried_at(s, c), c->count);
    return d;
}

INLINE void give(const sweep *s, const cell *c, int part, lanes x) {
    store(&s->result, (c->row * s->counts.parts + part) * s->hidden + c->column, c->count, x);
}

INLINE void step_backward(const sweep *s, const cell *c) {
    const lanes dh = state_gradient(s, c, H);
    if (s->a.cell == LEHR_CELL_LSTM) {
        const lanes i = kept(s, c, INPUT_GATE), f = kept(s, c, FORGET_GATE), g = kept(s, c, CANDIDATE);
        const lanes o = kept(s, c, OUTPUT_GATE), squashed = tangent(kept(s, c, C));
        const lanes dc = state_gradient(s, c, C) + dh * o * (1 - squashed * squashed);
        give(s, c, 0, dc * g * (i * (1 - i)));
        give(s, c, 1, dc * old_state(s, c, C) * (f * (1 - f)));
        give(s, c, 2, dc * i * (1 - g * g));
        give(s, c, 3, dh * squashed * (o * (1 - o)));
        carry(s, c, dc * f);
    } else if (s->a.cell == LEHR_CELL_GRU) {
        const lanes r = kept(s, c, RESET_GATE), z = kept(s, c, UPDATE_GATE), n = kept(s, c, NEW);
        const lanes dn = dh * (1 - z) * (1 - n * n);
        give(s, c, 0, dn * kept(s, c, NEW_FROM_HIDDEN) * (r * (1 - r)));
        give(s, c, 1, dh * (old_state(s, c, H) - n) * (z * (1 - z)));
        give(s, c, 2, dn * r);
        give(s, c, 3, dn);
        carry(s, c, dh * z);
    } else if (s->a.cell == LEHR_CELL_TANH) {
        give(s, c, 0, dh * (1 - kept(s, c, H) * kept(s, c, H)));
    } else {
        give(s, c, 0, if_positive(kept(s, c, H), dh));
    }
}

INLINE void give_initial(const sweep *s, const cell *c) {
    for (int part = 0; part < s->counts.parts; part++)
        give(s, c, part, part < s->counts.states ? state_gradient(s, c, part) : (lanes){0});
}

/* The task */

typedef struct {
    int64_t first_row, rows, first_group, end_group;
    number *products, *weight;
    int64_t product_stride;
} share;

static lehr_sweep_split split_of(const sweep *s, const lehr_routine_call *call) {
    return lehr_split_sweep(s->samples, s->counts.gates * s->hidden * s->hidden, s->groups, call->threads);
}

/* Rows that lie a power of two apart would share cache sets. */
static int64_t product_stride(const sweep *s, lehr_sweep_split split) {
    return (lehr_ceil_div(s->groups, split.column_blocks) * s->group_panels | 1) * PANEL_WIDTH;
}

static int64_t group_size(const sweep *s) { return s->group_panels * s->terms * PANEL_WIDTH; }

typedef enum { WRITE_INITIAL, OPEN_GATES, STEP_FORWARD, CARRY_NOTHING, STEP_BACKWARD, GIVE_INITIAL } pass;

/* The step numbered T stands for the initial states. */
INLINE void visit(const sweep *s, const share *own, int64_t t, int64_t i, int64_t column, int64_t count,
                  const pass kind) {
    const int64_t sample = own->first_row + i, within = (int64_t)((uint64_t)column % PANEL_WIDTH);
    const int64_t after = t == s->steps ? s->a.reverse * s->steps : t + !s->a.reverse;
    const cell c = {count,
                    sample,
                    ((t + s->a.reverse) * s->samples + sample) * s->hidden + column,
                    (after * s->samples + sample) * s->hidden + column,
                    column,
                    t * s->samples + sample,
                    own->products + i * own->product_stride +
                        (column - within - own->first_group * PANEL_WIDTH) * s->group_panels + within};
    switch (kind) {
    case WRITE_INITIAL:
        write_initial(s, &c);
        break;
    case OPEN_GATES:
        open_gates(s, &c);
        break;
    case STEP_FORWARD:
        step_forward(s, &c);
        break;
    case CARRY_NOTHING:
        carry(s, &c, (lanes){0});
        break;
    case STEP_BACKWARD:
        step_backward(s, &c);
        break;
    case GIVE_INITIAL:
        give_initial(s, &c);
        break;
    }
}

static int64_t end_column(const sweep *s, const share *own) {
    return lehr_min(own->end_group * PANEL_WIDTH, s->hidden);
}

/* It takes copies, which the compiler knows that no store changes. */
INLINE void visit_cells(const sweep s, const share own, int64_t t, const pass kind) {
    const int64_t end = end_column(&s, &own);
    for (int64_t i = 0; i < own.rows; i++) {
        int64_t column = own.first_group * PANEL_WIDTH;
        for (; column + WIDTH <= end; column += WIDTH)
            visit(&s, &own, t, i, column, WIDTH, kind);
        if (column < end)
            visit(&s, &own, t, i, column, end - column, kind);
    }
}

static void multiply_rows(const sweep *s, const share *own, int64_t time) {
    const int64_t stride = s->hidden * (s->is_backward ? s->counts.parts : 1);
    multiply(&(lehr_sweep_product){.a = &s->result,
                                   .start = (time * s->samples + own->first_row) * stride,
                                   .stride = stride,
                                   .rows = own->rows,
                                   .terms = s->terms,
                                   .columns = end_column(s, own) - own->first_group * PANEL_WIDTH,
                                   .group_panels = s->group_panels,
                                   .panels = own->weight + own->first_group * group_size(s),
                                   .products = own->products,
                                   .product_stride = own->product_stride});
}

/* A sweep has T + 1 turns. Each but the first starts with a product, of what the turn before has written. */
static void turn_forward(const sweep *s, const share *own, int64_t turn) {
    const int64_t t = s->a.reverse ? s->steps - turn : turn - 1;
    if (turn == 0) {
        visit_cells(*s, *own, s->steps, WRITE_INITIAL);
        return;
    }
    multiply_rows(s, own, t + s->a.reverse);
    visit_cells(*s, *own, t, OPEN_GATES);
    visit_cells(*s, *own, t, STEP_FORWARD);
}

static void turn_backward(const sweep *s, const share *own, int64_t turn) {
    const int64_t t = s->a.reverse ? turn : s->steps - 1 - turn;
    if (turn == 0) {
        memset(own->products, 0, (size_t)(own->rows * own->product_stride) * sizeof(number));
        visit_cells(*s, *own, s->steps, CARRY_NOTHING);
    } else {
        multiply_rows(s, own, s->a.reverse ? t - 1 : t + 1);
    }
    if (turn < s->steps)
        visit_cells(*s, *own, t, STEP_BACKWARD);
    else
        visit_cells(*s, *own, s->steps, GIVE_INITIAL);
}

static void pack_groups(const sweep *s, const lehr_routine_array *weight, int64_t first, int64_t end, number *to) {
    const int64_t column = first * PANEL_WIDTH;
    for (int64_t gate = 0; first < end && gate < s->group_panels; gate++)
        pack(&(lehr_sweep_packing){.weight = weight,
                                   .start = s->is_backward ? column : (gate * s->hidden + column) * s->hidden,
                                   .terms = s->terms,
                                   .term_stride = s->is_backward ? s->hidden : 1,
                                   .columns = lehr_min(end * PANEL_WIDTH, s->hidden) - column,
                                   .column_stride = s->is_backward ? 1 : s->hidden,
                                   .panels = to + first * group_size(s) + gate * s->terms * PANEL_WIDTH,
                                   .panel_stride = group_size(s)});
}

/* The first round packs the weight, and takes the turn that needs none. */
static void sweep_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    const sweep s = sweep_of(call);
    const lehr_sweep_split split = split_of(&s, call);
    const int64_t first_row = task % split.row_blocks * split.rows, block = task / split.row_blocks;
    const share own = {.first_row = first_row,
                       .rows = lehr_min(split.rows, s.samples - first_row),
                       .first_group = s.groups * block / split.column_blocks,
                       .end_group = s.groups * (block + 1) / split.column_blocks,
                       .products = scratch,
                       .weight = call->shared,
                       .product_stride = product_stride(&s, split)};
    const int64_t tasks = split.row_blocks * split.column_blocks;
    if (call->round == 0)
        pack_groups(&s, &call->operand[LEHR_RECURRENT_WEIGHT], s.groups * task / tasks, s.groups * (task + 1) / tasks,
                    own.weight);
    const int64_t last = call->round == 0 || split.column_blocks > 1 ? call->round : s.steps;
    for (int64_t turn = call->round; turn <= last; turn++)
        (s.is_backward ? turn_backward : turn_forward)(&s, &own, turn);
}

static int64_t sweep_tasks(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    const lehr_sweep_split split = split_of(&s, call);
    return split.row_blocks * split.column_blocks;
}

static int64_t sweep_rounds(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    return split_of(&s, call).column_blocks > 1 ? 1 + s.steps : 2;
}

static int64_t sweep_scratch_bytes(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    const lehr_sweep_split split = split_of(&s, call);
    return split.rows * product_stride(&s, split) * (int64_t)sizeof(number);
}

static int64_t sweep_shared_bytes(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    return s.groups * group_size(&s) * (int64_t)sizeof(number);
}

#define SWEEP_ROUTINE                                                                                                  \
    .tasks = sweep_tasks, .run = sweep_run, .rounds = sweep_rounds, .scratch_bytes = sweep_scratch_bytes,              \
    .shared_bytes = sweep_shared_bytes

#endif
