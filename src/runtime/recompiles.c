#include "runtime/recompiles.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/rewrite.h"
#include "ops/checks.h"
#include "runtime/context.h"

/* Training, evaluation and a few sizes that become dynamic need far fewer programs than this. */
enum { VARIANTS_WORTH_A_WARNING = 10 };

/* The nearest graph */

static bool same_attributes(const lehr_node *a, const lehr_node *b) {
    return a->op == b->op && memcmp(a->attributes, b->attributes, a->op->attribute_bytes) == 0;
}

static bool same_node(const lehr_node *a, const lehr_node *b) {
    bool same = same_attributes(a, b) && lehr_same_type(&a->type, &b->type) && a->in_count == b->in_count;
    for (int i = 0; same && i < a->in_count; i++)
        same = a->in[i]->id == b->in[i]->id;
    return same;
}

typedef struct {
    int other_ops;   /* between the ops that both start with and those that both end with */
    int other_nodes; /* among the first, with other sizes, constants or operands */
} distance;

static distance distance_between(const lehr_graph *a, const lehr_graph *b) {
    const int shorter = a->nodes.count < b->nodes.count ? a->nodes.count : b->nodes.count;
    int head = 0, tail = 0, other_nodes = 0;
    for (; head < shorter && a->nodes.at[head]->op == b->nodes.at[head]->op; head++)
        other_nodes += !same_node(a->nodes.at[head], b->nodes.at[head]);
    while (head + tail < shorter &&
           a->nodes.at[a->nodes.count - 1 - tail]->op == b->nodes.at[b->nodes.count - 1 - tail]->op)
        tail++;
    return (distance){a->nodes.count + b->nodes.count - 2 * (head + tail), other_nodes};
}

/* The most similar known graph, and the latest among equals. NULL if there is none of its kind. */
static const lehr_known_graph *nearest_to(const lehr_context *context, const lehr_known_graph *now) {
    const lehr_known_graph *nearest = NULL;
    distance least = {0};
    LEHR_EACH (known, context->known_graphs) {
        const distance d = distance_between(&known->graph, &now->graph);
        if (known->is_prefix == now->is_prefix &&
            (!nearest || d.other_ops < least.other_ops ||
             (d.other_ops == least.other_ops && d.other_nodes <= least.other_nodes))) {
            nearest = known;
            least = d;
        }
    }
    return nearest;
}

/* What changed */

/* `what` is NULL for no change. */
typedef struct {
    const char *what, *remedy;
} change;

static const char same_ops[] = "record the same ops at every step, and choose between values with lehr_where";

static const char *size_text(lehr_graph *g, lehr_size size) { return lehr_sizes_text(g->arena, g->sizes, size); }

static const char *type_text(lehr_graph *g, const lehr_node *n) {
    lehr_text text = {.arena = g->arena};
    lehr_write_type(&text, g->sizes, &n->type);
    return lehr_string(&text);
}

static const char *op_text(lehr_graph *g, const lehr_node *n) {
    lehr_text text = {.arena = g->arena};
    if (!n->op->describe)
        return n->op->name;
    n->op->describe(&text, g, n);
    return lehr_string(&text);
}

/* Prints the constant with the fewest digits that read back as the same number. */
static const char *constant_text(lehr_graph *g, const lehr_node *n) {
    const lehr_scalar number = LEHR_ATTRIBUTES(constant, n)->number;
    if (!lehr_is_float(n->type.dtype))
        return lehr_format(g->arena, "%" PRId64, number.integer);
    const char *text = NULL;
    for (int digits = 6; digits <= 17; digits++) {
        text = lehr_format(g->arena, "%.*g", digits, number.real);
        if (lehr_scalar_from_real(n->type.dtype, strtod(text, NULL)).real == number.real)
            break;
    }
    return text;
}

static change changed(lehr_graph *g, const char *subject, const lehr_place *place, const char *from, const char *to,
                      const char *remedy) {
    return (change){
        lehr_format(g->arena, "%s%s changed from %s to %s", subject, lehr_place_text(g->arena, place), from, to),
        remedy};
}

static change change_of_input(lehr_graph *g, const lehr_node *old, const lehr_node *now) {
    change c = changed(g, op_text(g, now), &now->place, type_text(g, old), lehr_type_text(g, &now->type),
                       "keep its dtype and rank, and let its sizes vary: set dynamic to auto, and mark their axes");
    for (int axis = 0; axis < now->type.rank && old->type.rank == now->type.rank; axis++)
        if (lehr_is_fixed(old->type.size[axis]) && !lehr_is_fixed(now->type.size[axis]))
            c.what = lehr_format(g->arena, "%s, and axis %d is dynamic now", c.what, axis);
    return c;
}

static change change_of_node(lehr_graph *g, const lehr_node *old, const lehr_node *now) {
    if (old->op == &lehr_op_input && same_attributes(old, now))
        return change_of_input(g, old, now);
    if (old->op == &lehr_op_constant && now->op == old->op && !same_attributes(old, now))
        return changed(g, "a constant", &now->place, constant_text(g, old), constant_text(g, now),
                       "pass a number that changes as lehr_number");
    if (!same_attributes(old, now))
        return changed(g, "the op", &now->place, op_text(g, old), op_text(g, now), same_ops);
    if (!lehr_same_type(&old->type, &now->type))
        return changed(g, op_text(g, now), &now->place, type_text(g, old), type_text(g, now),
                       "take sizes that change from lehr_size_of");
    return (change){
        lehr_format(g->arena, "%s%s reads other values", op_text(g, now), lehr_place_text(g->arena, &now->place)),
        same_ops};
}

static change change_of_mode(lehr_graph *g, const lehr_known_graph *old, const lehr_recording *r) {
    static const char *const modes[] = {"evaluation", "training"};
    for (int i = 0; i < old->modes.count && i < r->modes.count; i++) {
        const lehr_module_mode *was = &old->modes.at[i], *is = &r->modes.at[i];
        if (was->module == is->module && was->training != is->training)
            return changed(g, lehr_format(g->arena, "the mode of %s", is->name), &(lehr_place){0}, modes[was->training],
                           modes[is->training], "switch the modes of modules together");
    }
    return (change){0};
}

static change change_of_specialisation(lehr_graph *g, const lehr_known_graph *old) {
    LEHR_EACH (is, g->constraints)
        LEHR_EACH (was, old->specialisations)
            if (is->kind == was->kind && lehr_same(is->a, was->a) && !lehr_same(is->b, was->b))
                return changed(g, lehr_format(g->arena, "lehr_size_now of %s", size_text(g, is->a)), &is->place,
                               size_text(g, was->b), size_text(g, is->b),
                               "compute with the size itself, or with lehr_size_value");
    return (change){0};
}

static change change_of_nodes(lehr_graph *g, const lehr_known_graph *old, const lehr_graph *now) {
    const lehr_graph *before = &old->graph;
    int id = 0;
    while (id < before->nodes.count && id < now->nodes.count && same_node(before->nodes.at[id], now->nodes.at[id]))
        id++;
    if (id < before->nodes.count && id < now->nodes.count) {
        const change of_size = now->nodes.at[id]->op == &lehr_op_input ? (change){0} : change_of_specialisation(g, old);
        return of_size.what ? of_size : change_of_node(g, before->nodes.at[id], now->nodes.at[id]);
    }
    if (before->nodes.count == now->nodes.count)
        return (change){"other values are handed back or assigned", same_ops};
    const bool is_longer = id < now->nodes.count;
    const lehr_node *first = (is_longer ? now : before)->nodes.at[id];
    return (change){lehr_format(g->arena, "the ops from %s%s on are %s", op_text(g, first),
                                lehr_place_text(g->arena, &first->place), is_longer ? "new" : "gone"),
                    same_ops};
}

static change change_between(lehr_recording *r, const lehr_known_graph *old, const lehr_known_graph *now) {
    lehr_graph *g = &r->graph;
    if (old->device != now->device)
        return changed(g, "the backend", &(lehr_place){0}, old->device->ops->name, now->device->ops->name,
                       "keep to one backend");
    if (old->tf32 != now->tf32 && now->device->ops->memory)
        return (change){"the use of TF32 changed", "keep to one setting"};
    if (old->graph.precision != now->graph.precision)
        return (change){"the precision changed", "keep to one precision"};
    const change of_mode = change_of_mode(g, old, r);
    return of_mode.what ? of_mode : change_of_nodes(g, old, &now->graph);
}

/* The log */

static lehr_known_graph keep(lehr_context *context, const lehr_graph *g, bool is_prefix) {
    lehr_graph own_ops = *g;
    own_ops.gate = NULL; /* its ops come last, and would be compared with those that the user has added */
    lehr_known_graph known = {.graph = lehr_graph_copy(&own_ops, &context->arena),
                              .device = context->device,
                              .tf32 = context->tf32,
                              .is_prefix = is_prefix,
                              .family = context->known_graphs.count};
    LEHR_EACH (mode, context->recording.modes)
        LEHR_PUSH(&context->arena, known.modes, {.module = mode->module, .training = mode->training});
    LEHR_EACH (c, context->recording.graph.constraints)
        if (c->kind == LEHR_CONSTRAINT_SPECIALISED)
            LEHR_PUSH(&context->arena, known.specialisations, {.kind = c->kind, .a = c->a, .b = c->b});
    return known;
}

static void log_specialisations(lehr_context *context) {
    lehr_graph *g = &context->recording.graph;
    LEHR_EACH (c, g->constraints) {
        if (c->kind != LEHR_CONSTRAINT_SPECIALISED)
            continue;
        const char *line =
            lehr_format(g->arena, "lehr_size_now%s turns %s into a number, which is compiled in if it is recorded",
                        lehr_place_text(g->arena, &c->place), size_text(g, c->a));
        if (lehr_first_time(context, line))
            lehr_log_line(&context->logger, LEHR_LOG_RECOMPILES, "%s", line);
    }
}

static void warn_if_many(lehr_context *context, int family, change latest) {
    int variants = 1;
    LEHR_EACH (known, context->known_graphs)
        variants += known->family == family;
    if (variants == VARIANTS_WORTH_A_WARNING && !context->recording.is_kept) /* kept steps are compiled on purpose */
        lehr_warn(context,
                  "a step keeps recompiling: it has %d programs, and this time %s; %s (LEHR_LOG=recompiles shows each)",
                  variants, latest.what, latest.remedy);
}

void lehr_note_new_graph(lehr_context *context, const lehr_graph *g, bool is_prefix) {
    lehr_known_graph now = keep(context, g, is_prefix);
    const lehr_known_graph *old = nearest_to(context, &now);
    const char *name =
        lehr_format(g->arena, "graph %d%s", context->known_graphs.count + 1, is_prefix ? ", up to a break," : "");
    if (old) {
        const change c = change_between(&context->recording, old, &now);
        lehr_log_line(&context->logger, LEHR_LOG_RECOMPILES, "%s differs from graph %d: %s", name,
                      (int)(old - context->known_graphs.at) + 1, c.what);
        const int all_ops = old->graph.nodes.count + now.graph.nodes.count;
        if (distance_between(&old->graph, &now.graph).other_ops <= all_ops / 2)
            now.family = old->family;
        warn_if_many(context, now.family, c);
    } else {
        lehr_log_line(&context->logger, LEHR_LOG_RECOMPILES, "%s is new, with %d ops", name, now.graph.nodes.count);
    }
    log_specialisations(context);
    LEHR_PUSH(&context->arena, context->known_graphs, now);
}
