#include "runtime/recording.h"

#include "ops/checks.h"
#include "ops/unshard.h"
#include "runtime/context.h"
#include "runtime/sharding.h"
#include "runtime/symbols.h"

lehr_graph *lehr_begin(lehr_context *context) {
    if (!context)
        return NULL;
    lehr_recording *r = &context->recording;
    lehr_arena_reset(&r->arena);
    *r = (lehr_recording){.arena = r->arena, .latest_stamp = r->latest_stamp % UINT32_MAX + 1};
    r->graph = (lehr_graph){.arena = &r->arena, .sizes = &context->sizes, .stamp = r->latest_stamp, .context = context};
    r->graph.keys = lehr_keys_of_step(context, context->steps++);
    r->graph.precision = context->precision;
    r->graph.rank = lehr_rank(context);
    r->graph.rank_count = lehr_rank_count(context);
    lehr_unbind_symbols(&r->graph);
    return &r->graph;
}

void lehr_rewind_random_keys(lehr_context *context) {
    if (context->recording.graph.keys.stream == lehr_keys_of_step(context, context->steps - 1).stream)
        context->steps--;
}

lehr_context *lehr_graph_context(const lehr_graph *g) { return g ? g->context : NULL; }

bool lehr_check_tensor(lehr_graph *g, const char *op, const lehr_tensor *tensor) {
    if (!lehr_stopped(g) && (!tensor || tensor->context != g->context))
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op, "the tensor %s; pass one made with this graph's context",
                    tensor ? "belongs to another context" : "is NULL");
    return !lehr_stopped(g) && tensor;
}

static bool register_tensor(lehr_graph *g, const char *op, lehr_tensor *tensor) {
    if (!lehr_check_tensor(g, op, tensor))
        return false;
    if (tensor->recorded.stamp != g->stamp) {
        lehr_settle_sharding(tensor);
        tensor->recorded = (lehr_tensor_role){.stamp = g->stamp};
    }
    return !lehr_stopped(g);
}

lehr_value lehr_add_input(lehr_graph *g, lehr_recorded_input input, const lehr_type *type) {
    lehr_recording *r = &g->context->recording;
    const lehr_input_attributes slot = {r->inputs.count};
    LEHR_PUSH(g->arena, r->inputs, input);
    return lehr_emit(g, &lehr_op_input, LEHR_NO_OPERANDS, type, &slot);
}

static lehr_value refuse_two_roles(lehr_graph *g, const char *op) {
    return lehr_refuse(
        g, LEHR_ERROR_ARGUMENT, op,
        "the tensor is an output of this step, and has another part in it too; give each output a tensor "
        "of its own, and change an input with lehr_assign");
}

lehr_value lehr_local_input(lehr_graph *g, lehr_tensor *tensor) {
    if (!register_tensor(g, "input", tensor))
        return LEHR_NO_VALUE;
    if (tensor->recorded.is_output)
        return refuse_two_roles(g, "input");
    if (!lehr_has_value(tensor->recorded.input)) {
        const lehr_type type = lehr_bind_input(&g->context->recording, tensor);
        tensor->recorded.input = tensor->recorded.latest =
            lehr_add_input(g, (lehr_recorded_input){.tensor = tensor}, &type);
    }
    return tensor->recorded.latest;
}

static lehr_type whole_type(const lehr_tensor *tensor) {
    lehr_type type = {.dtype = tensor->dtype};
    for (int axis = 0; axis < tensor->sharding.rank; axis++)
        lehr_append_axis(&type, lehr_fixed(tensor->sharding.shape[axis]));
    return type;
}

lehr_value lehr_input(lehr_graph *g, lehr_tensor *tensor) {
    const lehr_value local = lehr_local_input(g, tensor);
    if (!lehr_has_value(local) || !lehr_is_sharded(tensor))
        return local;
    if (!lehr_has_value(tensor->recorded.whole)) {
        const lehr_type type = whole_type(tensor);
        tensor->recorded.whole = lehr_emit_unshard(g, local, &type, tensor->sharding.shard, tensor->weight_number);
    }
    return tensor->recorded.whole;
}

lehr_value lehr_number(lehr_graph *g, double number) {
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    return lehr_as_number(g,
                          lehr_add_input(g, (lehr_recorded_input){.number = number}, &(lehr_type){.dtype = LEHR_F64}));
}

void lehr_output(lehr_graph *g, lehr_tensor *tensor, lehr_value value) {
    const lehr_node *n = lehr_node_of(g, value);
    if (!n || !register_tensor(g, "output", tensor))
        return;
    if (tensor->recorded.is_output || lehr_has_value(tensor->recorded.input)) {
        refuse_two_roles(g, "output");
        return;
    }
    tensor->recorded.is_output = true;
    LEHR_PUSH(g->arena, g->outputs, n);
    LEHR_PUSH(g->arena, g->context->recording.outputs, tensor);
}

static lehr_value as_contents(lehr_graph *g, lehr_value value, const lehr_type *held) {
    const lehr_node *n = lehr_node_of(g, value);
    if (!n)
        return LEHR_NO_VALUE;
    if (n->is_number && (lehr_is_float(held->dtype) || !lehr_is_float(n->type.dtype)))
        value = lehr_cast(g, value, held->dtype);
    if (lehr_dtype_of(g, value) != held->dtype || !lehr_shapes_agree(g, "assign", &n->type, held))
        lehr_refuse(g, LEHR_ERROR_SHAPE, "assign", "the tensor is %s and the value is %s; cast or reshape the value",
                    lehr_type_text(g, held), lehr_type_text(g, &n->type));
    return lehr_emit_assume(g, value, held);
}

void lehr_local_assign(lehr_graph *g, lehr_tensor *tensor, lehr_value value) {
    const lehr_type *held = lehr_type_of(g, lehr_local_input(g, tensor));
    /* Later readers of the tensor see the new value, and no gradient flows through it. */
    value = lehr_detach(g, as_contents(g, value, held));
    if (!lehr_has_value(value))
        return;
    tensor->recorded.latest = value;
    tensor->recorded.whole = LEHR_NO_VALUE;
}

void lehr_assign(lehr_graph *g, lehr_tensor *tensor, lehr_value value) {
    if (lehr_has_value(lehr_local_input(g, tensor)) && lehr_is_sharded(tensor)) {
        const lehr_type type = whole_type(tensor);
        const lehr_range piece = lehr_own_piece(tensor);
        value = lehr_reshape(g, as_contents(g, value, &type), LEHR_SHAPE(lehr_fixed(tensor->sharding.count)));
        value = lehr_narrow(g, value, 0, lehr_fixed(piece.start), lehr_fixed(piece.count));
    }
    lehr_local_assign(g, tensor, value);
}
