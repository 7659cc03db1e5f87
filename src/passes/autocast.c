/* Mixed precision. Floats of 16 bits are storage, so every computation becomes f32, between casts where rounding.c
 * wants a value rounded. Only products keep 16-bit operands, and they add in f32. A graph of 16-bit values and a graph
 * of f32 under LEHR_PRECISION_BF16 both come out like this:
 *   before                                 after
 *   %2 = contract %0 %1 : bf16[B,64]       %2 = contract %0 %1 : f32[B,64]
 *   %3 = relu %2        : bf16[B,64]       %3 = relu %2        : f32[B,64]
 *   %5 = contract %3 %4 : bf16[B,10]       %4 = cast %3        : bf16[B,64]
 *                                          %6 = contract %4 %5 : f32[B,10]
 * While it rewrites, each 16-bit value is represented by its widening to f32. */
#include "kernel/routine.h"
#include "ops/attention.h"
#include "passes/passes.h"
#include "passes/rounding.h"

typedef struct {
    lehr_graph before;
    const lehr_dtype *rounding;
} state;

bool lehr_uses_halves(const lehr_graph *g) {
    LEHR_EACH (n, g->nodes)
        if (lehr_is_half((*n)->type.dtype))
            return true;
    return g->precision != LEHR_PRECISION_F32;
}

static const lehr_node *cast(lehr_graph *g, const lehr_node *x, lehr_dtype dtype) {
    const bool goes_back = lehr_is_widening(x) && x->in[0]->type.dtype == dtype;
    return goes_back ? x->in[0] : lehr_node_of(g, lehr_cast(g, x->out, dtype));
}

/* A copy of `n` with another dtype and other operands. */
static const lehr_node *retyped(lehr_graph *g, const lehr_node *n, lehr_dtype dtype, const lehr_node **in) {
    lehr_node copy = *n;
    copy.type.dtype = dtype;
    copy.in = in;
    return lehr_node_of(g, lehr_emit_copy(g, &copy));
}

/* x in the given dtype, for a reader that needs it in memory. The cast goes below any views, so that all views of one
 * array share it. */
static const lehr_node *in_memory_as(lehr_graph *g, const lehr_node *x, lehr_dtype dtype) {
    if (lehr_is_widening(x) && (dtype == LEHR_F32 || dtype == x->in[0]->type.dtype))
        x = x->in[0];
    if (x->type.dtype == dtype)
        return x;
    if (!lehr_only_rearranges(x) && x->op != &lehr_op_broadcast)
        return cast(g, x, dtype);
    return retyped(g, x, dtype, (const lehr_node *[]){in_memory_as(g, x->in[0], dtype)});
}

static bool target_multiplies(const lehr_graph *g, const lehr_node *n, lehr_dtype dtype) {
    if (n->op == &lehr_op_contract)
        return g->target->multiplies >> dtype & 1;
    lehr_node asked = *n, query = *n->in[LEHR_ATTENTION_Q];
    asked.type.dtype = query.type.dtype = dtype;
    asked.in = lehr_arena_copy(g->arena, n->in, (size_t)n->in_count * sizeof(lehr_node *));
    asked.in[LEHR_ATTENTION_Q] = &query;
    return g->target->fuses && g->target->runs_routine(&asked);
}

/* A contraction or a routine. `factors` is the 16-bit dtype that it multiplies in, or f32. */
static const lehr_node *rewrite_kernel(lehr_graph *g, const lehr_node *n, lehr_dtype factors) {
    const bool is_narrow = lehr_is_half(factors) && target_multiplies(g, n, factors);
    for (int i = 0; i < n->in_count; i++) {
        const bool rounds = lehr_is_half(factors) && lehr_is_factor(n, i);
        if (rounds)
            n->in[i] = in_memory_as(g, n->in[i], factors);
        if (!(rounds && is_narrow))
            n->in[i] = in_memory_as(g, n->in[i], lehr_compute_dtype(n->in[i]->type.dtype));
    }
    const bool gives_narrow = is_narrow && lehr_is_attention(n) && !lehr_is_normalizer(n);
    return retyped(g, n, gives_narrow ? factors : lehr_compute_dtype(n->type.dtype), n->in);
}

/* Inputs, transfers and custom ops keep the dtypes that they were recorded with. */
static bool keeps_dtypes(const lehr_node *n) {
    return n->op == &lehr_op_input || n->op->kind == LEHR_OP_TRANSFER || (n->op->routine && n->op->routine->on_host);
}

static const lehr_node *rewrite(lehr_graph *g, const lehr_node *n, const lehr_node *original) {
    const lehr_dtype wide = lehr_compute_dtype(n->type.dtype);
    if (keeps_dtypes(n)) {
        for (int i = 0; i < n->in_count; i++)
            n->in[i] = in_memory_as(g, n->in[i], original->in[i]->type.dtype);
        return retyped(g, n, n->type.dtype, n->in);
    }
    if (n->op == &lehr_op_contract || n->op->kind == LEHR_OP_ROUTINE)
        return rewrite_kernel(g, n, lehr_factor_dtype(g, original));
    if (n->op == &lehr_op_conversion)
        return cast(g, n->in[0], wide);
    if (lehr_applies(n, LEHR_FN_CAST))
        return cast(g, cast(g, n->in[0], wide), n->type.dtype);
    if ((n->op->kind == LEHR_OP_VIEW || n->op == &lehr_op_gather) && lehr_is_widening(n->in[0])) {
        n->in[0] = n->in[0]->in[0]; /* only the elements that are picked get widened */
        return retyped(g, n, n->in[0]->type.dtype, n->in);
    }
    return retyped(g, n, wide, n->in);
}

static lehr_value widen(lehr_graph *g, const lehr_node *n, void *user) {
    const state *s = user;
    const lehr_node *y = rewrite(g, n, s->before.nodes.at[n->id]);
    if (lehr_is_half(s->rounding[n->id]))
        y = cast(g, y, s->rounding[n->id]);
    return cast(g, y, lehr_compute_dtype(y->type.dtype))->out;
}

static void restore_dtype(lehr_graph *g, const lehr_node **result, const lehr_node *original) {
    g->place = (*result)->place;
    if (lehr_is_half(original->type.dtype))
        *result = in_memory_as(g, *result, original->type.dtype);
}

void lehr_autocast(lehr_graph *g) {
    lehr_simplify(g); /* equal values must be rounded alike */
    state s = {.before = lehr_graph_copy(g, g->arena)};
    s.rounding = lehr_choose_rounding(&s.before);
    *g = s.before;
    lehr_rewrite(g, widen, &s, LEHR_MERGE_EQUAL_NODES);
    for (int i = 0; i < g->outputs.count; i++)
        restore_dtype(g, &g->outputs.at[i], s.before.outputs.at[i]);
    for (int i = 0; i < g->assignments.count; i++) {
        restore_dtype(g, &g->assignments.at[i].input, s.before.assignments.at[i].input);
        restore_dtype(g, &g->assignments.at[i].value, s.before.assignments.at[i].value);
    }
    g->precision = LEHR_PRECISION_F32;
}
