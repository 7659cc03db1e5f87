#include "ops/attention.h"

#include <math.h>

#include "kernel/routine.h"

enum { Q = LEHR_ATTENTION_Q, K = LEHR_ATTENTION_K, V = LEHR_ATTENTION_V, BIAS = LEHR_ATTENTION_BIAS };
enum { RESULT_Y, RESULT_NORMALIZER };

typedef struct {
    lehr_value in[LEHR_ATTENTION_BACKWARD_OPERANDS];
    lehr_attention_attributes a;
} parts;

static parts parts_of(const lehr_node *n) {
    parts p = {.a = *LEHR_ATTRIBUTES(attention, n)};
    for (int i = 0; i < n->in_count; i++)
        p.in[i] = n->in[i]->out;
    return p;
}

bool lehr_is_normalizer(const lehr_node *n) {
    return n->op == &lehr_op_attention && LEHR_ATTRIBUTES(attention, n)->result == RESULT_NORMALIZER;
}

static lehr_axes last_axis_of(lehr_graph *g, lehr_value x) { return ~(lehr_every_axis(lehr_type_of(g, x)->rank) >> 1); }

/* The meaning. Query heads that share a key head are rows of one matrix to it. */

static lehr_value in_groups(lehr_graph *g, lehr_value x, lehr_value k) {
    const lehr_type *from = lehr_type_of(g, x);
    const int heads = from->rank - 3;
    if (heads < 0 || lehr_same(from->size[heads], lehr_type_of(g, k)->size[heads]))
        return x;
    lehr_type to = lehr_with_size(from, heads, lehr_type_of(g, k)->size[heads]);
    to.size[heads + 1] = lehr_size_mul(g, lehr_size_div(g, from->size[heads], to.size[heads]), from->size[heads + 1]);
    return lehr_emit_reshape(g, x, &to);
}

/* x has the queries' heads, and `matrix` the keys'. */
static lehr_value times(lehr_graph *g, lehr_value x, lehr_value matrix) {
    const lehr_type *type = lehr_type_of(g, x);
    const lehr_type result = lehr_with_size(type, type->rank - 1, lehr_size_of(g, matrix, -1));
    return lehr_emit_reshape(g, lehr_matmul(g, in_groups(g, x, matrix), matrix), &result);
}

static lehr_value transposed(lehr_graph *g, lehr_value x) { return lehr_transpose(g, x, -2, -1); }

static lehr_value scores(lehr_graph *g, const lehr_value *in, const lehr_attention_attributes *a) {
    lehr_value s = times(g, lehr_mul(g, in[Q], in[LEHR_ATTENTION_SCALE]), transposed(g, in[K]));
    if (a->has_bias)
        s = lehr_add(g, s, in[BIAS]);
    if (!a->is_causal || lehr_stopped(g))
        return s;
    const lehr_type places = lehr_with_dtype(lehr_type_of(g, s), LEHR_I32);
    const lehr_value query = lehr_emit_iota(g, &places, 1U << (places.rank - 2));
    const lehr_value is_seen = lehr_le(g, lehr_emit_iota(g, &places, 1U << (places.rank - 1)), query);
    return lehr_where(g, is_seen, s, lehr_full_like(g, s, -INFINITY));
}

static lehr_value replace(lehr_graph *g, lehr_value x, double number, double by) {
    const lehr_value matches = lehr_eq(g, x, lehr_full_like(g, x, number));
    return lehr_where(g, matches, lehr_full_like(g, x, by), x);
}

/* A softmax in its parts, chosen so that a row of -inf gives zeros. */
typedef struct {
    lehr_value shift, powers, total;
} softmax;

static softmax softmax_of(lehr_graph *g, lehr_value s) {
    softmax m;
    m.shift = replace(g, lehr_detach(g, lehr_emit_reduce(g, LEHR_FN_MAX, s, last_axis_of(g, s))), -INFINITY, 0);
    m.powers = lehr_exp(g, lehr_sub(g, s, m.shift));
    m.total = replace(g, lehr_emit_reduce(g, LEHR_FN_ADD, m.powers, last_axis_of(g, s)), 0, INFINITY);
    return m;
}

static lehr_value probabilities(lehr_graph *g, const lehr_value *in, const lehr_attention_attributes *a) {
    const softmax m = softmax_of(g, scores(g, in, a));
    return lehr_div(g, m.powers, m.total);
}

static lehr_value dropped(lehr_graph *g, const lehr_value *in, const lehr_attention_attributes *a, lehr_value x) {
    const lehr_drop drop = {in[LEHR_ATTENTION_DROP_KEY], in[LEHR_ATTENTION_DROP_FIRST_ROW],
                            in[LEHR_ATTENTION_DROP_THRESHOLD], in[LEHR_ATTENTION_DROP_BOOST]};
    return a->has_dropout ? lehr_emit_drop(g, x, &drop) : x;
}

lehr_value lehr_emit_attention_weights(lehr_graph *g, const lehr_value *in, const lehr_attention_attributes *a) {
    return dropped(g, in, a, probabilities(g, in, a));
}

static lehr_value forward_decompose(lehr_graph *g, const lehr_node *n) {
    const parts p = parts_of(n);
    if (p.a.result == RESULT_Y)
        return times(g, lehr_emit_attention_weights(g, p.in, &p.a), p.in[V]);
    const softmax m = softmax_of(g, scores(g, p.in, &p.a));
    return lehr_cat(g, (lehr_value[]){m.shift, lehr_log(g, m.total)}, 2, -1);
}

static lehr_value score_gradients(lehr_graph *g, const parts *p) {
    const lehr_value of_weights = dropped(g, p->in, &p->a, times(g, p->in[LEHR_ATTENTION_DY], transposed(g, p->in[V])));
    const lehr_value centred = lehr_sub(g, of_weights, p->in[LEHR_ATTENTION_DELTA]);
    return lehr_mul(g, probabilities(g, p->in, &p->a), centred);
}

static lehr_value backward_decompose(lehr_graph *g, const lehr_node *n) {
    const parts p = parts_of(n);
    const bool of_v = p.a.result == V;
    const lehr_value by_key = of_v ? lehr_emit_attention_weights(g, p.in, &p.a)
                                   : lehr_mul(g, score_gradients(g, &p), p.in[LEHR_ATTENTION_SCALE]);
    if (p.a.result == Q)
        return times(g, by_key, p.in[K]);
    const lehr_value by_query = in_groups(g, p.in[of_v ? LEHR_ATTENTION_DY : Q], p.in[K]);
    return lehr_matmul(g, transposed(g, in_groups(g, by_key, p.in[K])), by_query);
}

/* The other rules */

static lehr_value forward_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    parts p = parts_of(n);
    if (p.a.result != RESULT_Y || (wrt > V && !(wrt == BIAS && p.a.has_bias)))
        return LEHR_NO_VALUE;
    p.in[LEHR_ATTENTION_DY] = dy;
    p.in[LEHR_ATTENTION_DELTA] = lehr_emit_reduce(g, LEHR_FN_ADD, lehr_mul(g, dy, n->out), last_axis_of(g, dy));
    if (wrt == BIAS)
        return score_gradients(g, &p);
    p.a.result = RESULT_NORMALIZER;
    lehr_type pairs = lehr_with_size(&n->type, n->type.rank - 1, lehr_fixed(2));
    pairs.dtype = lehr_compute_dtype(pairs.dtype);
    p.in[LEHR_ATTENTION_NORMALIZER] =
        lehr_emit(g, &lehr_op_attention, (lehr_operands){n->in_count, p.in}, &pairs, &p.a);
    p.a.result = wrt;
    return lehr_emit(g, &lehr_op_attention_backward, (lehr_operands){LEHR_LENGTH(p.in), p.in}, &n->in[wrt]->type, &p.a);
}

static bool attention_verify(lehr_graph *g, const lehr_node *n) {
    (void)g;
    const bool is_forward = n->op == &lehr_op_attention;
    const int64_t result = LEHR_ATTRIBUTES(attention, n)->result;
    if (n->in_count != (is_forward ? LEHR_ATTENTION_FORWARD_OPERANDS : LEHR_ATTENTION_BACKWARD_OPERANDS) ||
        n->type.rank < 2)
        return false;
    const int last = n->type.rank - 1;
    const lehr_size width = result == RESULT_Y ? n->in[V]->type.size[last] : lehr_fixed(2);
    lehr_type wanted = is_forward ? lehr_with_size(&n->in[Q]->type, last, width) : n->in[result]->type;
    if (lehr_is_normalizer(n))
        wanted.dtype = lehr_compute_dtype(wanted.dtype);
    return lehr_same_type(&n->type, &wanted) && lehr_same(n->in[Q]->type.size[last], n->in[K]->type.size[last]) &&
           lehr_same(n->in[K]->type.size[last - 1], n->in[V]->type.size[last - 1]);
}

static void attention_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    const lehr_attention_attributes *a = n->attributes;
    lehr_append(text, "%s(result %d%s%s%s)", n->op->name, (int)a->result, a->is_causal ? ", causal" : "",
                a->has_bias ? ", bias" : "", a->has_dropout ? ", dropout" : "");
}

/* A result lies like the operand that it corresponds to, so that heads that were split merge again for free. */
static int attention_source_axis(lehr_graph *g, const lehr_node *n, int operand, int axis) {
    (void)g;
    return operand == (n->op == &lehr_op_attention ? Q : LEHR_ATTRIBUTES(attention, n)->result) ? axis : -1;
}

/* Of products with each of Q's and V's widths, for each pair of a query and a key that it sees. */
static double flops_for(const lehr_routine_call *call, int of_q_width, int of_v_width) {
    const lehr_routine_array *q = &call->operand[Q], *v = &call->operand[V];
    const int rows = q->rank - 2;
    const double t = (double)q->size[rows], s = (double)v->size[rows], both = fmin(t, s);
    const bool is_causal = ((const lehr_attention_attributes *)call->attributes)->is_causal;
    double pairs = is_causal ? both * (both + 1) / 2 + (t - both) * s : t * s;
    for (int axis = 0; axis < rows; axis++)
        pairs *= (double)q->size[axis];
    return 2 * pairs * (double)(of_q_width * q->size[rows + 1] + of_v_width * v->size[rows + 1]);
}

static double forward_flops(const lehr_routine_call *call) { return flops_for(call, 1, 1); }
static double backward_flops(const lehr_routine_call *call) { return flops_for(call, 3, 2); }

/* Each backend brings its own code. */
static const lehr_routine forward_routine = {.flops = forward_flops}, backward_routine = {.flops = backward_flops};

const lehr_op lehr_op_attention = {.name = "attention",
                                   .kind = LEHR_OP_ROUTINE,
                                   .attribute_bytes = sizeof(lehr_attention_attributes),
                                   .results = 2,
                                   .routine = &forward_routine,
                                   .verify = attention_verify,
                                   .describe = attention_describe,
                                   .grad = forward_grad,
                                   .decompose = forward_decompose,
                                   .source_axis = attention_source_axis};

const lehr_op lehr_op_attention_backward = {.name = "attention_backward",
                                            .kind = LEHR_OP_ROUTINE,
                                            .attribute_bytes = sizeof(lehr_attention_attributes),
                                            .results = 3,
                                            .routine = &backward_routine,
                                            .verify = attention_verify,
                                            .describe = attention_describe,
                                            .grad = lehr_grad_of_decomposition,
                                            .decompose = backward_decompose,
                                            .source_axis = attention_source_axis};
