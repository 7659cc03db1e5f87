/* Graph breaks. Reading a value runs the pure prefix of the recording that it needs, as a separate graph. Only the
 * value is kept, so the recording continues, and its graph is still the whole step. */
#include <math.h>

#include "ir/rewrite.h"
#include "ops/checks.h"
#include "runtime/context.h"
#include "runtime/run.h"
#include "runtime/tensor.h"

typedef struct {
    const lehr_recording *recording;
    const lehr_node *value;
    lehr_graph graph;
    LEHR_LIST(lehr_recorded_input) inputs;
    LEHR_LIST(lehr_requirement) requirements;
} prefix;

/* Numbers the prefix's inputs from 0, so that inputs which it does not read stay out of its cache key. */
static lehr_value renumber_input(lehr_graph *g, const lehr_node *n, void *state) {
    prefix *p = state;
    if (n->op != &lehr_op_input)
        return LEHR_NO_VALUE;
    const lehr_input_attributes slot = {p->inputs.count};
    LEHR_PUSH(g->arena, p->inputs, p->recording->inputs.at[LEHR_ATTRIBUTES(input, n)->slot]);
    return lehr_emit(g, n->op, LEHR_NO_OPERANDS, &n->type, &slot);
}

static void cut(void *argument) {
    prefix *p = argument;
    const lehr_graph *whole = &p->recording->graph;
    lehr_graph *g = &p->graph;
    *g = (lehr_graph){.arena = whole->arena, .sizes = whole->sizes, .nodes = whole->nodes, .stamp = whole->stamp};
    g->precision = whole->precision;
    LEHR_PUSH(g->arena, g->outputs, p->value);
    const bool *live = lehr_live_nodes(g, g->arena);
    LEHR_EACH (requirement, whole->requirements)
        if (live[requirement->subject->id]) {
            LEHR_PUSH(g->arena, p->requirements, *requirement);
            lehr_add_requirement_outputs(g, requirement);
        }
    lehr_rewrite(g, renumber_input, p, LEHR_KEEP_EQUAL_NODES);
}

static bool note_break(lehr_graph *g, const char *op, const lehr_node *value) {
    lehr_context *context = g->context;
    if (g->custom_gradient_depth > 0) {
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                    "a custom op's gradient is recorded before its values exist; choose with lehr_where, or compute it "
                    "with another custom op");
        return false;
    }
    if (context->fullgraph) {
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, op,
                    "reading a value breaks the graph, and fullgraph is on; read it after the step with lehr_output, "
                    "choose by it with lehr_where, or turn fullgraph off");
        return false;
    }
    const char *reason =
        lehr_format(g->arena, "lehr_%s reads a value of %s mid-step", op, lehr_dtype_name(value->type.dtype));
    LEHR_PUSH(g->arena, context->recording.breaks, {reason, g->place});
    if (lehr_logs(&context->logger, LEHR_LOG_GRAPH_BREAKS)) {
        const char *line = lehr_format(g->arena, "%s%s", reason, lehr_place_text(g->arena, &g->place));
        if (lehr_first_time(context, line))
            lehr_log_line(&context->logger, LEHR_LOG_GRAPH_BREAKS, "%s", line);
    }
    return !lehr_stopped(g);
}

static bool read_into(lehr_graph *g, const char *op, lehr_tensor *tensor, const lehr_node *value) {
    lehr_context *context = g->context;
    prefix p = {.recording = &context->recording, .value = value};
    if (note_break(g, op, value) && lehr_protect(&context->error, cut, &p))
        lehr_run_graph(context, &(lehr_bound_graph){.graph = &p.graph,
                                                    .inputs = p.inputs.at,
                                                    .input_count = p.inputs.count,
                                                    .outputs = &tensor,
                                                    .output_count = 1,
                                                    .requirements = p.requirements.at,
                                                    .requirement_count = p.requirements.count});
    return !lehr_stopped(g);
}

void lehr_read(lehr_graph *g, lehr_tensor *tensor, lehr_value value) {
    const lehr_node *n = lehr_node_of(g, value);
    if (!n || !lehr_check_tensor(g, "read", tensor))
        return;
    if (tensor->recorded.stamp == g->stamp)
        lehr_refuse(g, LEHR_ERROR_ARGUMENT, "read",
                    "the tensor is an input or an output of this step; read into a tensor of its own");
    else
        read_into(g, "read", tensor, n);
}

double lehr_item(lehr_graph *g, lehr_value value) {
    const lehr_node *n = lehr_node_of(g, value);
    if (!n)
        return NAN;
    if (lehr_peek_size(g, lehr_element_count(g->sizes, &n->type)) != 1) {
        lehr_refuse(g, LEHR_ERROR_SHAPE, "item", "the value is %s; reduce it to one element, or use lehr_read",
                    lehr_type_text(g, &n->type));
        return NAN;
    }
    lehr_tensor *tensor = lehr_tensor_create(g->context, n->type.dtype, LEHR_SCALAR);
    const double number = tensor && read_into(g, "item", tensor, n) ? lehr_tensor_get(tensor, 0) : NAN;
    lehr_tensor_destroy(tensor);
    return number;
}
