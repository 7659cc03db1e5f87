/* A value may be rounded if PyTorch would hold it in 16 bits: because that is its dtype, or under autocast. It is
 * rounded only where that saves memory, or where the difference would be visible:
 *   - a factor of a product, and a product's result after its epilogue;
 *   - a value that has several readers and is computed from several arrays, such as a residual sum;
 *   - an output, a new state, and the operand of a comparison or a maximum.
 * The choice is part of the graph, so a value is the same whether a kernel stores it or recomputes it. */
#include "passes/rounding.h"

#include "ops/attention.h"
#include "passes/tile_form.h"

/* Under autocast a result is as wide as its widest operand. Constants and statistics do not count. */
typedef enum { NEUTRAL, NARROW, WIDE } width;

typedef struct {
    width width;
    lehr_dtype storage; /* that it may be rounded to */
    /* From its readers, through any views: */
    int readers;
    bool leaves_epilogue; /* a reader is not pointwise, or reads other positions */
    bool feeds_product;   /* at any distance; a weight's gradient does not, and so stays in f32 */
    bool must_round;
    /* From its operands: */
    bool holds_product;      /* it is computed from a product that has not been rounded yet */
    const lehr_node *source; /* the array in memory that it is computed from */
    bool has_more_sources;
} facts;

static bool is_product(const lehr_node *n) { return n->op == &lehr_op_contract || lehr_is_attention(n); }

bool lehr_is_factor(const lehr_node *n, int operand) {
    return n->op == &lehr_op_contract ||
           (lehr_is_attention(n) && (operand <= LEHR_ATTENTION_V || operand == LEHR_ATTENTION_DY));
}

/* A contraction that becomes a loop gains nothing from rounding. */
lehr_dtype lehr_factor_dtype(lehr_graph *g, const lehr_node *n) {
    if (!is_product(n) || (n->op == &lehr_op_contract && !lehr_suits_tile(g, n)))
        return LEHR_F32;
    const lehr_dtype own = n->in[0]->type.dtype;
    return lehr_is_half(own) ? own : own == LEHR_F32 && g->precision == LEHR_PRECISION_BF16 ? LEHR_BF16 : LEHR_F32;
}

/* What may be rounded */

static bool is_extreme(const lehr_node *n) {
    return n->op == &lehr_op_reduce && LEHR_ATTRIBUTES(reduce, n)->function != LEHR_FN_ADD;
}

/* A bias, or a norm's scale. PyTorch applies both within the layer's op, whose result has its input's dtype. */
static bool is_layer_parameter(const lehr_node *n, int operand) {
    const lehr_node *x = n->in[operand];
    if (x->op != &lehr_op_broadcast || __builtin_popcount(lehr_long_axes(&x->in[0]->type)) > 1)
        return false;
    return lehr_applies(n, LEHR_FN_ADD) ||
           (lehr_applies(n, LEHR_FN_MUL) && n->in[!operand]->op->kind == LEHR_OP_COMPOSITE);
}

static width width_under_autocast(lehr_graph *g, const lehr_node *n, const facts *all) {
    if (!lehr_is_float(n->type.dtype) || !lehr_long_axes(&n->type))
        return NEUTRAL;
    if (n->type.dtype != LEHR_F32 || n->op == &lehr_op_input || n->op->needs_f32)
        return WIDE;
    if (is_product(n))
        return lehr_factor_dtype(g, n) == LEHR_BF16 || all[n->in[0]->id].width == NARROW ||
                       all[n->in[1]->id].width == NARROW
                   ? NARROW
                   : WIDE;
    if (n->op == &lehr_op_scatter_add || n->op->kind == LEHR_OP_ROUTINE || n->op->kind == LEHR_OP_TRANSFER)
        return WIDE;
    width widest = NEUTRAL;
    for (int i = 0; i < n->in_count; i++)
        if (!is_layer_parameter(n, i) && all[n->in[i]->id].width > widest)
            widest = all[n->in[i]->id].width;
    return widest == NARROW && n->op == &lehr_op_reduce && !is_extreme(n) ? NEUTRAL : widest;
}

static void find_storage(lehr_graph *g, facts *all) {
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        facts *f = &all[n->id];
        f->storage = LEHR_F32;
        if (lehr_is_normalizer(n))
            continue;
        if (g->precision == LEHR_PRECISION_BF16)
            f->width = width_under_autocast(g, n, all);
        if (lehr_is_half(n->type.dtype) || f->width == NARROW)
            f->storage = f->width == NARROW ? LEHR_BF16 : n->type.dtype;
    }
}

/* What is rounded */

static bool needs_rounded(const lehr_node *n, int operand) {
    const bool decides = n->op == &lehr_op_pointwise && !lehr_is_float(n->type.dtype);
    return lehr_is_factor(n, operand) || is_extreme(n) || (decides && lehr_is_half(n->in[operand]->type.dtype));
}

static void look_at_readers(const lehr_graph *g, facts *all) {
    LEHR_EACH (output, g->outputs)
        all[(*output)->id].must_round = lehr_is_half((*output)->type.dtype);
    LEHR_EACH (assignment, g->assignments)
        all[assignment->value->id].must_round = lehr_is_half(assignment->value->type.dtype);
    for (int id = g->nodes.count - 1; id >= 0; id--) {
        const lehr_node *n = g->nodes.at[id];
        const facts *f = &all[id];
        const bool is_view = n->op->kind == LEHR_OP_VIEW;
        for (int i = 0; i < n->in_count; i++) {
            facts *x = &all[n->in[i]->id];
            x->readers += is_view ? f->readers : 1;
            x->feeds_product = x->feeds_product || f->feeds_product || is_product(n);
            x->must_round = x->must_round || (is_view ? f->must_round : needs_rounded(n, i));
            x->leaves_epilogue =
                x->leaves_epilogue || (lehr_only_rearranges(n) ? f->leaves_epilogue : n->op != &lehr_op_pointwise);
        }
    }
}

static void look_at_operands(const lehr_node *n, facts *all) {
    facts *f = &all[n->id];
    f->holds_product = n->op == &lehr_op_contract;
    if (n->op == &lehr_op_input || n->op->kind == LEHR_OP_KERNEL || n->op->kind == LEHR_OP_ROUTINE) {
        f->source = lehr_long_axes(&n->type) ? n : NULL;
        return;
    }
    for (int i = 0; n->op != &lehr_op_broadcast && i < n->in_count; i++) {
        const facts *x = &all[n->in[i]->id];
        f->holds_product = f->holds_product || x->holds_product;
        f->has_more_sources =
            f->has_more_sources || x->has_more_sources || (f->source && x->source && f->source != x->source);
        f->source = f->source ? f->source : x->source;
    }
}

static bool should_round(const lehr_node *n, const facts *f) {
    if (n->op->kind == LEHR_OP_VIEW)
        return false;
    if (f->must_round || lehr_is_attention(n))
        return true;
    return f->feeds_product &&
           (f->holds_product ? f->readers > 1 || f->leaves_epilogue : f->readers > 1 && f->has_more_sources);
}

const lehr_dtype *lehr_choose_rounding(lehr_graph *g) {
    facts *all = LEHR_NEW(g->arena, facts, g->nodes.count);
    lehr_dtype *rounding = LEHR_NEW(g->arena, lehr_dtype, g->nodes.count);
    find_storage(g, all);
    look_at_readers(g, all);
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        facts *f = &all[n->id];
        look_at_operands(n, all);
        rounding[n->id] = should_round(n, f) ? f->storage : LEHR_F32;
        f->holds_product = f->holds_product && lehr_is_half(f->storage);
        if (lehr_is_half(rounding[n->id]) || (lehr_applies(n, LEHR_FN_CAST) && lehr_is_half(n->type.dtype)))
            *f = (facts){.source = lehr_long_axes(&n->type) ? n : NULL};
    }
    return rounding;
}
