#include "runtime/run.h"

#include <inttypes.h>
#include <math.h>

#include "ops/checks.h"
#include "runtime/context.h"
#include "runtime/launch.h"
#include "runtime/ranks.h"
#include "runtime/sharding.h"

/* The two outputs of a requirement. */
typedef struct {
    int64_t position;
    lehr_scalar found;
} verdict;

static void add_assignments(lehr_recording *r) {
    lehr_graph *g = &r->graph;
    LEHR_EACH (input, r->inputs) {
        const lehr_tensor *tensor = input->tensor;
        if (tensor && lehr_is_assigned(tensor))
            LEHR_PUSH(g->arena, g->assignments,
                      {lehr_node_of(g, tensor->recorded.input), lehr_node_of(g, tensor->recorded.latest)});
    }
}

void lehr_add_requirement_outputs(lehr_graph *g, const lehr_requirement *requirement) {
    LEHR_PUSH(g->arena, g->outputs, requirement->position);
    LEHR_PUSH(g->arena, g->outputs, requirement->found);
}

/* The gate opens if every requirement holds. */
static void add_gate(lehr_graph *g) {
    lehr_value open = LEHR_NO_VALUE;
    LEHR_EACH (requirement, g->requirements) {
        const lehr_value holds = lehr_eq(g, requirement->position->out, lehr_integer(g, INT64_MAX));
        open = lehr_has_value(open) ? lehr_logical_and(g, open, holds) : holds;
        lehr_add_requirement_outputs(g, requirement);
    }
    if (lehr_has_value(open) && g->assignments.count > 0)
        g->gate = lehr_node_of(g, open);
}

static const char *position_text(lehr_graph *g, const lehr_requirement *requirement, int64_t position) {
    if (requirement->names)
        return lehr_format(g->arena, " for %s", requirement->names[position]);
    const lehr_type *type = &requirement->subject->type;
    const char *text = "";
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        const int64_t size = lehr_peek_size(g, type->size[axis]);
        text = lehr_format(g->arena, "%s%" PRId64 "%s", axis ? "," : " at [", position % size, *text ? text : "]");
        position /= size;
    }
    return text;
}

static void report(lehr_graph *g, const lehr_requirement *requirement, const verdict *v) {
    const lehr_type *type = &requirement->subject->type;
    const char *position = position_text(g, requirement, v->position);
    const char *found = lehr_is_float(type->dtype)
                            ? lehr_format(g->arena, "%g", isnan(v->found.real) ? NAN : v->found.real)
                            : lehr_format(g->arena, "%" PRId64, v->found.integer);
    g->place = requirement->place;
    lehr_refuse(g, LEHR_ERROR_VALUE, requirement->op, "%s: found %s%s; %s", requirement->what, found, position,
                requirement->remedy);
}

/* Reports the first requirement that failed, on whichever rank. */
static void report_first_failure(lehr_context *context, const lehr_requirement *requirements, const verdict *verdicts,
                                 int count) {
    bool others_know = false;
    int cause = -1;
    for (int i = 0; i < count; i++) {
        if (verdicts[i].position == INT64_MAX)
            continue;
        others_know = others_know || requirements[i].is_of_any_rank;
        if (!others_know && (cause < 0 || (requirements[cause].is_secondary && !requirements[i].is_secondary)))
            cause = i;
    }
    if (cause >= 0 && !lehr_failed(context))
        report(&context->recording.graph, &requirements[cause], &verdicts[cause]);
    if (others_know)
        lehr_agree_on_error(context);
}

void lehr_run_graph(lehr_context *context, const lehr_bound_graph *bound) {
    lehr_graph *g = &context->recording.graph;
    lehr_program *program = lehr_program_for(context, bound->graph);
    const lehr_binding *inputs = lehr_bind_inputs(g->arena, bound->inputs, bound->input_count);
    lehr_binding *outputs = LEHR_NEW(g->arena, lehr_binding, bound->graph->outputs.count);
    verdict *verdicts = LEHR_NEW(g->arena, verdict, bound->requirement_count);
    if (!program || !inputs || !outputs || !verdicts)
        return;
    for (int i = 0; i < bound->output_count; i++) {
        outputs[i].tensor = bound->outputs[i];
        lehr_tensor_take_type(g, bound->outputs[i], &bound->graph->outputs.at[i]->type);
    }
    for (int i = 0; i < bound->requirement_count; i++) {
        outputs[bound->output_count + 2 * i].number = &verdicts[i].position;
        outputs[bound->output_count + 2 * i + 1].number = &verdicts[i].found;
    }
    const lehr_bindings bindings = {bound->graph, inputs, outputs, bound->input_count};
    if (!lehr_stopped(g) && lehr_check_transfer_order(context, program) &&
        lehr_launch_program(context, program, &bindings))
        report_first_failure(context, bound->requirements, verdicts, bound->requirement_count);
}

/* A check that only one rank knew of could fail there while the other ranks update. */
static void refuse_late_requirement(lehr_graph *g) {
    if (g->agreed_requirements == 0 || g->agreed_requirements == g->requirements.count)
        return;
    const lehr_requirement *late = &g->requirements.at[g->agreed_requirements];
    g->place = late->place;
    lehr_refuse(
        g, LEHR_ERROR_ARGUMENT, late->op,
        "it checks values after lehr_minimize has told the other ranks of this one's checks; record it earlier");
}

bool lehr_close_recording(lehr_graph *g) {
    if (!lehr_stopped(g) && !g->is_whole_step) { /* a kept step is closed already */
        g->is_whole_step = true;
        refuse_late_requirement(g);
        add_assignments(&g->context->recording);
        add_gate(g);
    }
    return !lehr_stopped(g);
}

lehr_status lehr_run(lehr_graph *g) {
    if (!g)
        return lehr_take_status(NULL);
    lehr_recording *r = &g->context->recording;
    if (lehr_close_recording(g))
        lehr_run_graph(g->context, &(lehr_bound_graph){.graph = g,
                                                       .inputs = r->inputs.at,
                                                       .input_count = r->inputs.count,
                                                       .outputs = r->outputs.at,
                                                       .output_count = r->outputs.count,
                                                       .requirements = g->requirements.at,
                                                       .requirement_count = g->requirements.count});
    g->stamp = 0;
    return lehr_take_status(g->context);
}
