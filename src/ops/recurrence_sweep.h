/* The sweeps of a recurrent layer over time, forward and backward. A task takes some samples through all steps.
 *
 * This is a template, for single f64s and for vectors of f32. Before including it, a file defines
 *   number, lanes and WIDTH   a scalar, what is computed at once, and how many scalars that is
 *   load and store            move up to `count` scalars between an array and lanes
 *   sigmoid, tangent (tanh) and if_positive
 *   padded, pack_weight and multiply, for the product with the weight
 * It then has sweep_tasks, sweep_scratch_bytes and sweep_run for its routine. */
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
    int64_t terms, columns;                /* of the product */
    int64_t most_rows;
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
    s.columns = s.hidden * (s.is_backward ? 1 : s.counts.gates);
    /* Each task reads the whole weight at each step. More rows amortise that, but leave work for fewer threads. */
    s.most_rows = s.samples <= 16 ? 8 : s.samples <= 256 ? 16 : LEHR_MOST_SWEPT_ROWS;
    return s;
}

/* Some neighbouring elements of one sample's state, at one step. */
typedef struct {
    int64_t count, sample;
    int64_t before, after; /* their places in the tape's first plane */
    int64_t column, row;   /* the row of the inputs, and of the backward result */
    const number *product; /* theirs for the first gate */
    number *carried;       /* backward: the gradient that does not pass through the weight */
} cell;

#define INLINE static inline __attribute__((always_inline))

/* Forward */

INLINE lanes from_input(const sweep *s, const cell *c, int gate) {
    return load(&s->inputs, c->row * s->columns + gate * s->hidden + c->column, c->count);
}

INLINE lanes from_hidden(const sweep *s, const cell *c, int gate) {
    const lanes bias = load(&s->bias, gate * s->hidden + c->column, c->count);
    return *(const lanes *)(c->product + gate * s->hidden) + bias;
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

/* From the layer's readers and from the later step. The last of a cell's states is the one that carries. */
INLINE lanes state_gradient(const sweep *s, const cell *c, int state) {
    lanes d = load(&s->dy, state * s->plane + c->after, c->count);
    if (state == H)
        d += *(const lanes *)c->product;
    if (state == s->counts.states - 1)
        d += *(const lanes *)c->carried;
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
        *(lanes *)c->carried = dc * f;
    } else if (s->a.cell == LEHR_CELL_GRU) {
        const lanes r = kept(s, c, RESET_GATE), z = kept(s, c, UPDATE_GATE), n = kept(s, c, NEW);
        const lanes dn = dh * (1 - z) * (1 - n * n);
        give(s, c, 0, dn * kept(s, c, NEW_FROM_HIDDEN) * (r * (1 - r)));
        give(s, c, 1, dh * (old_state(s, c, H) - n) * (z * (1 - z)));
        give(s, c, 2, dn * r);
        give(s, c, 3, dn);
        *(lanes *)c->carried = dh * z;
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
    int64_t first, rows;
    number *products, *carried, *weight;
} share;

static int64_t carried_stride(const sweep *s) { return lehr_round_up(s->hidden, WIDTH); }
/* The last lanes of a row may reach past its end. */
static int64_t products_count(const sweep *s) { return s->most_rows * padded(s->columns) + WIDTH; }

typedef enum { WRITE_INITIAL, OPEN_GATES, STEP_FORWARD, STEP_BACKWARD, GIVE_INITIAL } pass;

/* The step numbered T stands for the initial states. */
INLINE void visit(const sweep *s, const share *own, int64_t t, int64_t i, int64_t column, int64_t count,
                  const pass kind) {
    const int64_t sample = own->first + i;
    const int64_t after = t == s->steps ? s->a.reverse * s->steps : t + !s->a.reverse;
    const cell c = {count,
                    sample,
                    ((t + s->a.reverse) * s->samples + sample) * s->hidden + column,
                    (after * s->samples + sample) * s->hidden + column,
                    column,
                    t * s->samples + sample,
                    own->products + i * padded(s->columns) + column,
                    own->carried + i * carried_stride(s) + column};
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
    case STEP_BACKWARD:
        step_backward(s, &c);
        break;
    case GIVE_INITIAL:
        give_initial(s, &c);
        break;
    }
}

/* It takes copies, which the compiler knows that no store changes. */
INLINE void visit_cells(const sweep s, const share own, int64_t t, const pass kind) {
    for (int64_t i = 0; i < own.rows; i++) {
        int64_t column = 0;
        for (; column + WIDTH <= s.hidden; column += WIDTH)
            visit(&s, &own, t, i, column, WIDTH, kind);
        if (column < s.hidden)
            visit(&s, &own, t, i, column, s.hidden - column, kind);
    }
}

static void multiply_rows(const sweep *s, const share *own, int64_t time) {
    const int64_t stride = s->hidden * (s->is_backward ? s->counts.parts : 1);
    multiply(&s->result, (time * s->samples + own->first) * stride, stride, own->rows, s->terms, own->weight,
             s->columns, own->products);
}

static void sweep_forward(const sweep *s, const share *own) {
    visit_cells(*s, *own, s->steps, WRITE_INITIAL);
    for (int64_t i = 0; i < s->steps; i++) {
        const int64_t t = s->a.reverse ? s->steps - 1 - i : i;
        multiply_rows(s, own, t + s->a.reverse);
        visit_cells(*s, *own, t, OPEN_GATES);
        visit_cells(*s, *own, t, STEP_FORWARD);
    }
}

static void sweep_backward(const sweep *s, const share *own) {
    for (int64_t i = 0; i < s->steps; i++) {
        const int64_t t = s->a.reverse ? i : s->steps - 1 - i;
        visit_cells(*s, *own, t, STEP_BACKWARD);
        multiply_rows(s, own, t);
    }
    visit_cells(*s, *own, s->steps, GIVE_INITIAL);
}

static void sweep_run(const lehr_routine_call *call, int64_t task, void *scratch) {
    const sweep s = sweep_of(call);
    share own = {task * s.most_rows, lehr_min(s.most_rows, s.samples - task * s.most_rows), scratch};
    own.carried = own.products + products_count(&s);
    own.weight = own.carried + s.most_rows * carried_stride(&s);
    memset(scratch, 0, (size_t)(own.weight - own.products) * sizeof(number));
    pack_weight(&call->operand[LEHR_RECURRENT_WEIGHT], s.terms, s.columns, !s.is_backward, own.weight);
    (s.is_backward ? sweep_backward : sweep_forward)(&s, &own);
}

static int64_t sweep_tasks(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    return s.hidden ? lehr_ceil_div(s.samples, s.most_rows) : 0;
}

static int64_t sweep_scratch_bytes(const lehr_routine_call *call) {
    const sweep s = sweep_of(call);
    return (products_count(&s) + s.most_rows * carried_stride(&s) + s.terms * padded(s.columns)) *
           (int64_t)sizeof(number);
}

#endif
