#include "runtime/symbols.h"

#include <inttypes.h>

#include "ir/rewrite.h"
#include "ops/checks.h"
#include "runtime/context.h"
#include "runtime/tensor.h"

/* Binding */

enum { UNBOUND = -1 };

static bool cover_all_symbols(lehr_graph *g) {
    while (g->symbol_values.count < g->sizes->symbol_count)
        if (!LEHR_PUSH(g->arena, g->symbol_values, UNBOUND))
            return false;
    return true;
}

void lehr_unbind_symbols(lehr_graph *g) {
    g->symbol_values.count = 0;
    cover_all_symbols(g);
}

/* NULL on failure. */
static lehr_symbol *bind(lehr_graph *g, lehr_size size, int axis, int64_t value) {
    const lehr_atom *atom = lehr_atom_of(g->sizes, size);
    if (!atom || !cover_all_symbols(g))
        return NULL;
    int64_t *bound = &g->symbol_values.at[atom->number];
    if (*bound == UNBOUND)
        LEHR_PUSH(g->arena, g->symbols,
                  {.size = size, .name = atom->name, .number = atom->number, .max = INT64_MAX, .place = g->place});
    else if (*bound != value)
        lehr_refuse(g, LEHR_ERROR_SHAPE, "input",
                    "the dynamic size %s is %" PRId64 " on axis %d, and %" PRId64
                    " on an earlier axis; make them equal, or give them different names",
                    atom->name, value, axis, *bound);
    *bound = value;
    for (int i = g->symbols.count - 1; i >= 0; i--)
        if (g->symbols.at[i].number == atom->number)
            return &g->symbols.at[i];
    return NULL;
}

static lehr_size bind_marked(lehr_graph *g, const lehr_mark *mark, int axis, int64_t value) {
    lehr_symbol *symbol = bind(g, mark->symbol, axis, value);
    if (!symbol)
        return lehr_fixed(value);
    symbol->is_marked = true;
    symbol->min = mark->min > symbol->min ? mark->min : symbol->min;
    symbol->max = mark->max < symbol->max ? mark->max : symbol->max;
    if (value < mark->min || value > mark->max)
        lehr_refuse(g, LEHR_ERROR_SHAPE, "input",
                    "the dynamic size %s is %" PRId64 " on axis %d, and was marked as at %s %" PRId64
                    "; keep it in range, or widen the range",
                    symbol->name, value, axis, value < mark->min ? "least" : "most",
                    value < mark->min ? mark->min : mark->max);
    return mark->symbol;
}

lehr_size lehr_bind_named(lehr_graph *g, const char *name, int64_t value) {
    return bind_marked(g, &(lehr_mark){lehr_sizes_symbol(g->sizes, name), 0, INT64_MAX}, 0, value);
}

/* The shapes that an input had in earlier steps. */
typedef struct {
    int64_t first_shape[LEHR_MAX_RANK];
    lehr_axes varied;
    lehr_size symbol[LEHR_MAX_RANK]; /* fixed until it is needed */
} history;

/* An input is identified by its position in the step, not by its tensor, which may be new every time. Confusing two
 * inputs only costs an unneeded symbol, and never changes a result. */
static history *history_of(lehr_recording *r, const lehr_tensor *tensor) {
    lehr_context *context = tensor->context;
    const int key[] = {r->data_input_count, r->graph.place.line, (int)tensor->dtype, tensor->rank};
    void **slot = lehr_map_slot(&context->input_histories, key, sizeof key);
    if (slot && !*slot) {
        history first = {0};
        for (int axis = 0; axis < tensor->rank; axis++)
            first.first_shape[axis] = tensor->shape[axis];
        *slot = lehr_arena_copy(&context->arena, &first, sizeof first);
    }
    return slot ? *slot : NULL;
}

static lehr_size bind_unmarked(lehr_recording *r, history *h, int axis, int64_t value) {
    lehr_graph *g = &r->graph;
    h->varied |= (lehr_axes)(value != h->first_shape[axis]) << axis;
    const bool has_varied = lehr_has_axis(h->varied, axis);
    /* An axis that has never been anything but 1 is most likely there to broadcast. */
    if (!has_varied && (g->context->dynamic != LEHR_DYNAMIC_TRUE || value == 1))
        return lehr_fixed(value);
    if (lehr_is_fixed(h->symbol[axis])) /* no mark's name holds a dot */
        h->symbol[axis] =
            lehr_sizes_symbol(g->sizes, lehr_format(g->arena, "input%d.axis%d", r->data_input_count, axis));
    lehr_symbol *symbol = bind(g, h->symbol[axis], axis, value);
    if (symbol)
        symbol->has_varied = has_varied;
    return h->symbol[axis];
}

lehr_type lehr_bind_input(lehr_recording *r, const lehr_tensor *tensor) {
    const bool may_vary = tensor->context->dynamic != LEHR_DYNAMIC_FALSE;
    history *h = may_vary && !tensor->is_state ? history_of(r, tensor) : NULL;
    lehr_type type = {.dtype = tensor->dtype};
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t value = tensor->shape[axis];
        /* With sharded weights, a rank whose batch is empty must gather them as the others do. */
        if ((may_vary || tensor->context->shards_parameters) && lehr_is_marked(tensor, axis))
            lehr_append_axis(&type, bind_marked(&r->graph, &tensor->mark[axis], axis, value));
        else
            lehr_append_axis(&type, h ? bind_unmarked(r, h, axis, value) : lehr_fixed(value));
    }
    r->data_input_count += !tensor->is_state;
    return type;
}

/* Pinning */

/* Whether the equality would hold if the symbol were `step` larger. */
static bool survives(lehr_graph *g, const lehr_constraint *c, const lehr_symbol *symbol, int step) {
    int64_t *value = &g->symbol_values.at[symbol->number];
    if (*value + step < 0)
        return false;
    *value += step;
    const bool holds = lehr_peek_size(g, c->a) == lehr_peek_size(g, c->b);
    *value -= step;
    return holds;
}

enum { IN_A = 1, IN_B = 2, IN_BOTH = IN_A | IN_B };

static int sides_of(const lehr_graph *g, const lehr_constraint *c, const lehr_symbol *symbol) {
    if (symbol->is_pinned)
        return 0;
    return (lehr_sizes_mention(g->sizes, c->a, symbol->number) ? IN_A : 0) |
           (lehr_sizes_mention(g->sizes, c->b, symbol->number) ? IN_B : 0);
}

static bool is_on_one_side(const lehr_graph *g, const lehr_constraint *c, const lehr_symbol *symbol) {
    return sides_of(g, c, symbol) == IN_A || sides_of(g, c, symbol) == IN_B;
}

/* How many symbols the constraint ties to a number, as in H*W = 784, or B*F = 32*B once B is cancelled. It is 0 if the
 * constraint ties symbols to each other, or only requires one to be a multiple of something. */
static int count_tied(lehr_graph *g, const lehr_constraint *c) {
    int count = 0, sides = 0;
    LEHR_EACH (symbol, g->symbols) {
        if (is_on_one_side(g, c, symbol)) {
            sides |= sides_of(g, c, symbol);
            count++;
        } else if (sides_of(g, c, symbol) == IN_BOTH && !survives(g, c, symbol, 1)) {
            return 0;
        }
    }
    return c->kind == LEHR_CONSTRAINT_EQUAL && sides != IN_BOTH ? count : 0;
}

/* Whether the number may be the size of another input, which could change together with the marked one. */
static bool is_size_of_unmarked_data(const lehr_recording *r, int64_t number) {
    LEHR_EACH (input, r->inputs) {
        const lehr_tensor *tensor = input->tensor;
        for (int axis = 0; tensor && !tensor->is_state && !lehr_is_assigned(tensor) && axis < tensor->rank; axis++)
            if (!lehr_is_marked(tensor, axis) && tensor->shape[axis] == number)
                return true;
    }
    return false;
}

static bool is_specialised(const lehr_graph *g, const lehr_symbol *symbol) {
    LEHR_EACH (c, g->constraints)
        if (c->kind == LEHR_CONSTRAINT_SPECIALISED && lehr_sizes_mention(g->sizes, c->a, symbol->number))
            return true;
    return false;
}

static void refuse_if_forced(lehr_recording *r, const lehr_constraint *c, const lehr_symbol *symbol) {
    lehr_graph *g = &r->graph;
    const int64_t value = g->symbol_values.at[symbol->number];
    if (symbol->min == symbol->max || survives(g, c, symbol, 1) || survives(g, c, symbol, -1) ||
        is_specialised(g, symbol) || is_size_of_unmarked_data(r, value) ||
        is_size_of_unmarked_data(r, lehr_peek_size(g, c->b)))
        return;
    g->place = c->place;
    lehr_refuse(g, LEHR_ERROR_SHAPE, c->op,
                "the size %s is marked dynamic, but can only be %" PRId64
                " here; remove the mark, or take this op's sizes from lehr_size_of",
                symbol->name, value);
}

static void check_marks(lehr_recording *r) {
    lehr_graph *g = &r->graph;
    LEHR_EACH (c, g->constraints) {
        if (count_tied(g, c) != 1)
            continue;
        LEHR_EACH (symbol, g->symbols)
            if (symbol->is_marked && is_on_one_side(g, c, symbol))
                refuse_if_forced(r, c, symbol);
    }
}

/* A tensor that the step updates is state, even if no module owns it. */
static void pin_assigned(lehr_recording *r) {
    lehr_graph *g = &r->graph;
    LEHR_EACH (input, r->inputs) {
        if (!input->tensor || input->tensor->is_state || !lehr_is_assigned(input->tensor))
            continue;
        const lehr_type *type = lehr_type_of(g, input->tensor->recorded.input);
        LEHR_EACH (symbol, g->symbols)
            for (int axis = 0; axis < type->rank; axis++)
                symbol->is_pinned |=
                    !symbol->is_marked && !symbol->has_varied && lehr_same(type->size[axis], symbol->size);
    }
}

/* Whether it pinned any. */
static bool pin_tied(lehr_graph *g) {
    bool pinned = false;
    LEHR_EACH (c, g->constraints) {
        if (count_tied(g, c) == 0)
            continue;
        LEHR_EACH (symbol, g->symbols)
            if (!symbol->is_marked && is_on_one_side(g, c, symbol))
                pinned = symbol->is_pinned = true;
    }
    return pinned;
}

bool lehr_pin_symbols(lehr_recording *r) {
    lehr_graph *g = &r->graph;
    if (!r->is_kept && r->arguments.count + r->results.count > 0) /* every compile passes through here */
        return lehr_fail(g->context, LEHR_ERROR_ARGUMENT,
                         "the step has arguments or results, which only lehr_step_run gives; end it with lehr_keep");
    LEHR_EACH (symbol, g->symbols)
        symbol->is_pinned = false;
    check_marks(r);
    pin_assigned(r);
    for (bool goes_on = true; goes_on;)
        goes_on = pin_tied(g);
    return !lehr_stopped(g);
}

static lehr_value substitute_pins(lehr_graph *g, const lehr_node *n, void *pins) {
    lehr_node pinned = *n;
    for (int axis = 0; axis < n->type.rank; axis++)
        pinned.type.size[axis] = lehr_sizes_substitute(g->sizes, n->type.size[axis], pins);
    if (n->op == &lehr_op_assume)
        return lehr_emit_assume(g, n->in[0]->out, &pinned.type);
    if (n->op == &lehr_op_size)
        return lehr_emit_size(g, lehr_sizes_substitute(g->sizes, LEHR_ATTRIBUTES(size, n)->size, pins), n->type.dtype);
    if (n->op != &lehr_op_slice)
        return lehr_emit_copy(g, &pinned);
    const lehr_slice_attributes *slice = n->attributes;
    return lehr_emit_slice(g, n->in[0]->out, (int)slice->axis, lehr_sizes_substitute(g->sizes, slice->start, pins),
                           pinned.type.size[slice->axis]);
}

typedef struct {
    const lehr_graph *recorded;
    lehr_graph *pinned;
} pinning;

static void rewrite_with_pins(void *argument) {
    const pinning *p = argument;
    const lehr_graph *g = p->recorded;
    int64_t *pins = LEHR_NEW(g->arena, int64_t, g->sizes->symbol_count);
    for (int number = 0; number < g->sizes->symbol_count; number++)
        pins[number] = UNBOUND;
    LEHR_EACH (symbol, g->symbols)
        if (symbol->is_pinned)
            pins[symbol->number] = g->symbol_values.at[symbol->number];
    lehr_rewrite(p->pinned, substitute_pins, pins, LEHR_KEEP_EQUAL_NODES);
}

bool lehr_pinned_graph(const lehr_recording *r, const lehr_graph *g, lehr_graph *pinned) {
    *pinned = *g;
    return lehr_protect(g->arena->error, rewrite_with_pins, &(pinning){&r->graph, pinned});
}
