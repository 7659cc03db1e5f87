/* Custom ops.
 *
 * The user's gradient function is called while the step is recorded, and never from a pass. So what it records is in
 * the signature, and nothing that it reads can go stale. It records against a stand-in for dy, and differentiation
 * repeats those nodes with the real one. */
#include <stdio.h>

#include <lehr/custom.h>

#include "ops/routines.h"

/* A gradient may use the op that it belongs to, so recording gradients of gradients has to stop somewhere. */
enum { GRADIENT_ORDERS = 2 };

typedef struct {
    void (*compute)(const lehr_custom_array *in, int count, const lehr_custom_array *out, void *user);
    void *user;
    char name[LEHR_OP_NAME_BYTES];
    int64_t has_grad;
} lehr_custom_attributes;

static lehr_value missing_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    const lehr_custom_attributes *a = n->attributes;
    return lehr_emit_missing_gradient(
        g, dy, &n->in[wrt]->type, a->name,
        a->has_grad ? "a custom op has first and second gradients only; write it with lehr's ops"
                    : "the custom op has no gradient; give it one, or stop gradients with lehr_detach");
}

/* custom */

static lehr_custom_array array_for_user(const lehr_routine_array *a) {
    lehr_custom_array array = {a->data, a->dtype, {a->rank, a->size}, 1};
    for (int axis = 0; axis < a->rank; axis++)
        array.count *= a->size[axis];
    return array;
}

static int64_t one_task(const lehr_routine_call *call) {
    (void)call;
    return 1;
}

static void call_user(const lehr_routine_call *call, int64_t task, void *scratch) {
    (void)task, (void)scratch;
    const lehr_custom_attributes *a = call->attributes;
    lehr_custom_array in[LEHR_MAX_CUSTOM_OPERANDS];
    for (int i = 0; i < call->operand_count; i++)
        in[i] = array_for_user(&call->operand[i]);
    const lehr_custom_array out = array_for_user(call->result);
    a->compute(in, call->operand_count, &out, a->user);
}

static void custom_describe(lehr_text *text, const lehr_graph *g, const lehr_node *n) {
    (void)g;
    lehr_append(text, "custom(%s)", LEHR_ATTRIBUTES(custom, n)->name);
}

static const lehr_routine custom_routine = {.tasks = one_task, .run = call_user, .wants_dense = true, .on_host = true};

static const lehr_op custom_op = {.name = "custom",
                                  .kind = LEHR_OP_ROUTINE,
                                  .attribute_bytes = sizeof(lehr_custom_attributes),
                                  .routine = &custom_routine,
                                  .verify = lehr_has_operands,
                                  .describe = custom_describe,
                                  .grad = missing_grad};

/* with_gradient is its first operand. Then come the stand-in for dy, and each float operand of the op with its
 * gradient. */

enum { RESULT, STAND_IN, FIRST_PAIR };

static lehr_value with_gradient_decompose(lehr_graph *g, const lehr_node *n) {
    (void)g;
    return n->in[RESULT]->out;
}

static lehr_value with_gradient_grad(lehr_graph *g, const lehr_node *n, int wrt, lehr_value dy) {
    if (wrt < FIRST_PAIR || (wrt - FIRST_PAIR) % 2)
        return LEHR_NO_VALUE;
    const lehr_node *recorded = n->in[wrt + 1];
    const int first = n->in[RESULT]->id;
    if (recorded->id < first)
        return recorded->out;
    /* By id less `first`; NULL for a node that can stay as it is. */
    const lehr_node **image = LEHR_NEW(g->arena, const lehr_node *, n->id - first);
    image[0] = n; /* so that a second gradient finds the rule again */
    image[n->in[STAND_IN]->id - first] = lehr_node_of(g, dy);
    for (int id = first; id <= recorded->id; id++) {
        lehr_node copy = *g->nodes.at[id];
        copy.in = lehr_arena_copy(g->arena, copy.in, (size_t)copy.in_count * sizeof(lehr_node *));
        bool is_new = false;
        for (int i = 0; i < copy.in_count; i++)
            if (copy.in[i]->id >= first && image[copy.in[i]->id - first]) {
                copy.in[i] = image[copy.in[i]->id - first];
                is_new = true;
            }
        if (is_new && !image[id - first])
            image[id - first] = lehr_node_of(g, lehr_emit_copy(g, &copy));
    }
    return (image[recorded->id - first] ? image[recorded->id - first] : recorded)->out;
}

static const lehr_op with_gradient_op = {.name = "with_gradient",
                                         .kind = LEHR_OP_COMPOSITE,
                                         .verify = lehr_has_operands,
                                         .grad = with_gradient_grad,
                                         .decompose = with_gradient_decompose};

/* The public function */

static lehr_value fit_gradient(lehr_graph *g, const char *name, lehr_value gradient, lehr_value x, int wrt) {
    if (!lehr_has_value(gradient))
        return lehr_full_like(g, x, 0);
    const lehr_type *found = lehr_type_of(g, gradient), *wanted = lehr_type_of(g, x);
    if (!lehr_is_float(found->dtype) || !lehr_shapes_agree(g, name, found, wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, name,
                           "the gradient of operand %d is %s, and the operand is %s; return floats of its shape", wrt,
                           lehr_type_text(g, found), lehr_type_text(g, wanted));
    return lehr_emit_assume(g, lehr_cast(g, gradient, wanted->dtype), wanted);
}

static lehr_value add_gradient(lehr_graph *g, const lehr_custom_op *op, const char *name, lehr_operands in,
                               lehr_value y) {
    lehr_value parts[FIRST_PAIR + 2 * LEHR_MAX_CUSTOM_OPERANDS] = {[RESULT] = y, [STAND_IN] = lehr_detach(g, y)};
    int count = FIRST_PAIR;
    g->custom_gradient_depth++;
    for (int i = 0; i < in.count && !lehr_stopped(g); i++) {
        if (!lehr_is_float(lehr_dtype_of(g, in.at[i])))
            continue;
        const lehr_value gradient = op->grad(g, in.at, in.count, y, i, parts[STAND_IN], op->user);
        parts[count++] = in.at[i];
        parts[count++] = fit_gradient(g, name, gradient, in.at[i], i);
    }
    g->custom_gradient_depth--;
    return lehr_emit(g, &with_gradient_op, (lehr_operands){count, parts}, lehr_type_of(g, y), NULL);
}

static bool result_type(lehr_graph *g, const lehr_custom_op *op, const char *name, lehr_operands in, lehr_type *type) {
    for (int i = in.count - 1; i >= 0; i--) /* checks each, and ends on the first */
        *type = *lehr_type_of(g, in.at[i]);
    if (!op->shape || lehr_stopped(g))
        return !lehr_stopped(g);
    lehr_custom_type given = {.dtype = type->dtype, .rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++)
        given.size[axis] = type->size[axis];
    op->shape(g, in.at, in.count, &given, op->user);
    type->dtype = given.dtype;
    return lehr_check_dtype(g, name, given.dtype) &&
           lehr_check_shape(g, name, (lehr_shape){given.rank, given.size}, type);
}

lehr_value lehr_custom(lehr_graph *g, const lehr_custom_op *op, const lehr_value *in, int count) {
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    if (!op || !op->name || !*op->name || !op->compute)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "custom", "the op lacks its name or its compute function; set both");
    if (!in || count < 1 || count > LEHR_MAX_CUSTOM_OPERANDS)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, op->name, "it was given %d operands; pass 1 to %d", in ? count : 0,
                           LEHR_MAX_CUSTOM_OPERANDS);
    lehr_custom_attributes a = {.compute = op->compute, .user = op->user, .has_grad = op->grad != NULL};
    (void)snprintf(a.name, sizeof a.name, "%s", op->name);
    lehr_make_printable(a.name);
    const char *name = lehr_arena_string(g->arena, a.name);
    const lehr_operands operands = {count, in};
    lehr_type type = {0};
    if (!name || !result_type(g, op, name, operands, &type))
        return LEHR_NO_VALUE;
    const lehr_value y = lehr_emit(g, &custom_op, operands, &type, &a);
    if (!op->grad || !lehr_is_float(type.dtype) || g->custom_gradient_depth == GRADIENT_ORDERS)
        return y;
    return add_gradient(g, op, name, operands, y);
}
