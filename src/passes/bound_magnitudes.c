/* Chooses how each `magnitude` is computed. The gate needs the magnitudes of all gradients, and no update may start
 * before the gate. So a gradient that is measured must be stored. A gradient that is a product can be bounded from its
 * factors instead: the factors are kept, and the product runs after the gate, fused with its update. The pass picks
 * whichever keeps fewer bytes.
 *   before                                after
 *   %2 = contract(bo,bi->oi) %0 %1        %2 = contract(bo,bi->oi) %0 %1
 *   %3 = magnitude %2                     %3 = sum over b of (max over o of |%0|) * (max over i of |%1|)
 * In a matmul each term of that sum is a term of some element of the product. So the bound nears overflow only if the
 * product's own arithmetic does, even if a huge gradient is paired with a sample of zeros. */
#include "ops/checks.h"
#include "ops/magnitude.h"
#include "passes/flops.h"
#include "passes/passes.h"
#include "passes/tile_form.h"

enum {
    TYPICAL_SIZE = 64,      /* stands for every symbol, since no pass knows their values */
    LARGE_MATRIX = 1 << 16, /* elements; a smaller one is read twice from cache */
    MAX_DEPTH = 8,          /* of the search for products */
};

typedef struct {
    lehr_graph *g;
    const int64_t *symbols;
    bool saves_memory;
    const lehr_node *last_matvec; /* in the new graph; see is_backward_matvec */
} bounder;

typedef struct {
    lehr_value bound; /* LEHR_NO_VALUE if there is none */
    double kept;      /* how many bytes stay in memory until the gate */
} estimate;

static double elements_of(const bounder *b, const lehr_node *n) { return lehr_elements_of(b->g, n, b->symbols); }

static double bytes_of(const bounder *b, const lehr_node *n) {
    return elements_of(b, n) * (double)lehr_dtype_bytes(n->type.dtype);
}

static lehr_value widened(lehr_graph *g, const lehr_node *n) {
    return lehr_cast(g, n->out, lehr_compute_dtype(n->type.dtype));
}

/* Skips views and copies, to the node that has the same set of absolute values. */
static const lehr_node *source_of(const lehr_node *n) {
    while (lehr_only_rearranges(n) || n->op == &lehr_op_broadcast || n->op == &lehr_op_detach ||
           (lehr_applies(n, LEHR_FN_CAST) && n->in[0]->type.dtype == n->type.dtype))
        n = n->in[0];
    return n;
}

/* A contraction's rows are reduced first, since that reduction can fuse into its kernel at any width. */
static lehr_value measure(const bounder *b, const lehr_node *n) {
    lehr_axes rows = 0;
    if (n->op == &lehr_op_contract && lehr_tile_form_of(n).column)
        rows = lehr_every_axis(n->type.rank) &
               ~(1U << lehr_letter_axis(n->attributes, LEHR_RESULT, lehr_tile_form_of(n).column));
    return lehr_emit_largest_magnitude(b->g, widened(b->g, n), rows);
}

static lehr_value bound_array(const bounder *b, const lehr_node *n);

/* An operand's magnitude for each sample, in f64. The samples are the summed letters that both operands have, and are
 * written to `letters`. */
static lehr_value bound_each_sample(const bounder *b, const lehr_node *n, int side, char *letters) {
    const lehr_contract_attributes *c = n->attributes;
    const lehr_node *x = n->in[side];
    lehr_axes others = 0;
    for (int axis = 0, count = 0; axis < x->type.rank; axis++) {
        const char letter = c->letters[side][axis];
        if (lehr_letter_axis(c, !side, letter) >= 0 && lehr_letter_axis(c, LEHR_RESULT, letter) < 0 &&
            !lehr_is(x->type.size[axis], 1))
            letters[count++] = letter;
        else
            others |= 1U << axis;
    }
    if (!*letters)
        return bound_array(b, x);
    const lehr_value largest = lehr_emit_reduce(b->g, LEHR_FN_MAX, lehr_abs(b->g, widened(b->g, x)), others);
    return lehr_cast(b->g, lehr_relu(b->g, lehr_emit_squeeze(b->g, largest, others)), LEHR_F64);
}

/* An upper bound on the terms that each sample adds to an element of the contraction. It is 1 without windows. */
static lehr_size terms_per_sample(lehr_graph *g, const lehr_node *n) {
    const lehr_contract_attributes *c = n->attributes;
    lehr_size count = lehr_fixed(1);
    for (const char *letter = c->letters[0]; *letter; letter++)
        if (lehr_letter_window(c, *letter) >= 0)
            count = lehr_size_mul(g, count, lehr_letter_size(n, *letter));
    return count;
}

static lehr_value bound_contraction(const bounder *b, const lehr_node *n) {
    lehr_graph *g = b->g;
    lehr_contract_attributes over_samples = {0};
    const lehr_node *bounds[2];
    for (int side = 0; side < 2; side++)
        bounds[side] = lehr_node_of(g, bound_each_sample(b, n, side, over_samples.letters[side]));
    const lehr_node dot = {&lehr_op_contract, {.dtype = LEHR_F64}, &over_samples, bounds, .in_count = 2};
    return lehr_mul(g, lehr_contract_as_sum(g, &dot), lehr_emit_size(g, terms_per_sample(g, n), LEHR_F64));
}

/* With one sample, a layer's input gradient can share a loop with its weight's update, which is memory-bound. For that
 * the gate must not wait for the input gradient, so it is bounded too, from the weight's magnitude. Only the last such
 * product is treated this way: the slack would compound from layer to layer, until good steps failed. */
static bool is_backward_matvec(const bounder *b, const lehr_node *n) {
    if (n->op != &lehr_op_contract || !n->place.backward || __builtin_popcount(lehr_long_axes(&n->type)) > 1)
        return false;
    for (int side = 0; side < 2; side++) {
        const lehr_node *matrix = source_of(n->in[side]);
        if (matrix->op == &lehr_op_input && __builtin_popcount(lehr_long_axes(&n->in[!side]->type)) <= 1 &&
            elements_of(b, matrix) >= LARGE_MATRIX)
            return true;
    }
    return false;
}

/* A bound that does not need the last matvec's result, for that result and for an activation's gradient after it. It
 * does not look for a product within a `where`, which may be there to discard the product's NaNs. */
static lehr_value bound_through_matvec(const bounder *b, const lehr_node *n, int depth) {
    n = source_of(n);
    if (n == b->last_matvec)
        return bound_contraction(b, n);
    const bool selects = lehr_applies(n, LEHR_FN_WHERE);
    if (!b->last_matvec || n->id < b->last_matvec->id || depth == MAX_DEPTH ||
        !(selects || lehr_applies(n, LEHR_FN_MUL)))
        return LEHR_NO_VALUE;
    const lehr_node *const *operands = n->in + selects;
    for (int i = 0; i < 2; i++) {
        const lehr_value bound = bound_through_matvec(b, operands[i], selects ? MAX_DEPTH : depth + 1);
        if (lehr_has_value(bound))
            return (selects ? lehr_maximum : lehr_mul)(b->g, bound, measure(b, source_of(operands[!i])));
    }
    return LEHR_NO_VALUE;
}

static lehr_value bound_array(const bounder *b, const lehr_node *n) {
    const lehr_value bound = bound_through_matvec(b, n, 0);
    return lehr_has_value(bound) ? bound : measure(b, source_of(n));
}

/* Under a memory budget, only factors of a known size are kept: TYPICAL_SIZE could be far too low. */
static bool may_keep(const bounder *b, const lehr_node *n) {
    return !b->saves_memory || lehr_is_fixed(lehr_element_count(b->g->sizes, &n->type));
}

static estimate estimate_contraction(const bounder *b, const lehr_node *n) {
    const lehr_node *first = source_of(n->in[0]), *second = source_of(n->in[1]);
    if (!may_keep(b, first) || !may_keep(b, second))
        return (estimate){0};
    return (estimate){bound_contraction(b, n), bytes_of(b, first) + bytes_of(b, second)};
}

/* An embedding's gradient. At worst all terms are added to one element. Terms with an index out of range are
 * dropped. */
static estimate estimate_scatter(const bounder *b, const lehr_node *n) {
    lehr_graph *g = b->g;
    const lehr_node *array = n->in[0], *index = n->in[1], *terms = n->in[2];
    if (source_of(array)->op != &lehr_op_constant || !may_keep(b, terms))
        return (estimate){0};
    const int axis = LEHR_ATTRIBUTES(axis, n)->axis;
    lehr_axes samples = 0;
    for (int i = 0; i < index->type.rank; i++)
        samples |= (lehr_axes)(lehr_indexed_axis(n, i) == axis) << i;
    const lehr_value count = lehr_emit_size(g, lehr_axes_count(g->sizes, &index->type, samples), LEHR_F64);
    const lehr_value lands = lehr_is_within(g, index->out, array->type.size[axis]);
    const lehr_value added = lehr_where(g, lands, terms->out, lehr_full_like(g, terms->out, 0));
    const lehr_value total = lehr_mul(g, count, lehr_emit_largest_magnitude(g, added, samples));
    const lehr_value start = lehr_emit_constant(g, &(lehr_type){.dtype = array->type.dtype},
                                                LEHR_ATTRIBUTES(constant, source_of(array))->number);
    return (estimate){lehr_add(g, lehr_emit_largest_magnitude(g, start, 0), total), bytes_of(b, terms)};
}

/* For a product, or a sum of them, as the gradient of a tied weight is. */
static estimate estimate_products(const bounder *b, const lehr_node *n, int depth) {
    n = source_of(n);
    if (n->op == &lehr_op_contract && n != b->last_matvec)
        return estimate_contraction(b, n);
    if (n->op == &lehr_op_scatter_add)
        return estimate_scatter(b, n);
    if (!lehr_applies(n, LEHR_FN_ADD) || depth == MAX_DEPTH)
        return (estimate){0};
    const estimate first = estimate_products(b, n->in[0], depth + 1);
    const estimate second = lehr_has_value(first.bound) ? estimate_products(b, n->in[1], depth + 1) : first;
    if (!lehr_has_value(second.bound))
        return (estimate){0};
    return (estimate){lehr_add(b->g, first.bound, second.bound), first.kept + second.kept};
}

static lehr_value bound_magnitude(lehr_graph *g, const lehr_node *n, void *state) {
    bounder *b = state;
    b->g = g;
    if (is_backward_matvec(b, n)) {
        b->last_matvec = lehr_node_of(g, lehr_emit_copy(g, n));
        return b->last_matvec->out;
    }
    if (n->op != &lehr_op_magnitude)
        return LEHR_NO_VALUE;
    const estimate products = estimate_products(b, n->in[0], 0);
    if (lehr_has_value(products.bound) && products.kept <= bytes_of(b, n->in[0]))
        return products.bound;
    return bound_array(b, n->in[0]);
}

void lehr_bound_magnitudes(lehr_graph *g) {
    int64_t *symbols = LEHR_NEW(g->arena, int64_t, g->sizes->symbol_count);
    for (int i = 0; i < g->sizes->symbol_count; i++)
        symbols[i] = TYPICAL_SIZE;
    bounder b = {.symbols = symbols, .saves_memory = g->recompute_level > 0};
    lehr_rewrite(g, bound_magnitude, &b, LEHR_MERGE_EQUAL_NODES);
}
