#include "backend/eager/backend.h"

#include <omp.h>
#include <stdlib.h>

#include "backend/eager/describe.h"
#include "backend/eager/evaluate.h"
#include "base/threads.h"
#include "ops/ops.h"
#include "passes/passes.h"

static const struct {
    const lehr_op *op;
    lehr_evaluator *evaluate;
} evaluators[] = {
    {&lehr_op_input, lehr_evaluate_input},         {&lehr_op_constant, lehr_evaluate_constant},
    {&lehr_op_size, lehr_evaluate_size},           {&lehr_op_iota, lehr_evaluate_iota},
    {&lehr_op_pointwise, lehr_evaluate_pointwise}, {&lehr_op_reshape, lehr_evaluate_reshape},
    {&lehr_op_permute, lehr_evaluate_view},        {&lehr_op_broadcast, lehr_evaluate_view},
    {&lehr_op_assume, lehr_evaluate_view},         {&lehr_op_slice, lehr_evaluate_slice},
    {&lehr_op_concat, lehr_evaluate_concat},       {&lehr_op_unfold, lehr_evaluate_unfold},
    {&lehr_op_fold, lehr_evaluate_fold},           {&lehr_op_gather, lehr_evaluate_gather},
    {&lehr_op_reduce, lehr_evaluate_reduce},       {&lehr_op_scatter_add, lehr_evaluate_scatter_add},
    {&lehr_op_contract, lehr_evaluate_contract},
};

typedef struct {
    lehr_program base;
    lehr_arena arena;
    lehr_graph graph;
    /* By node: */
    lehr_evaluator **evaluator;
    int *last_reader; /* past the last node for what the step hands back */
    lehr_array *values;
} eager_program;

static bool evaluate(eager_program *p, const lehr_node *n, const lehr_arguments *arguments) {
    lehr_array *out = &p->values[n->id];
    *out = (lehr_array){.dtype = n->type.dtype, .rank = n->type.rank};
    int64_t count = 1;
    for (int axis = 0; axis < out->rank; axis++) {
        out->size[axis] = lehr_sizes_evaluate(p->graph.sizes, n->type.size[axis], arguments->symbols);
        if (__builtin_mul_overflow(count, out->size[axis], &count))
            return lehr_error_no_memory(arguments->error, SIZE_MAX);
    }
    const lehr_evaluation e = {n, p->values, p->graph.sizes, arguments};
    if (arguments->error->status != LEHR_OK || !p->evaluator[n->id](&e, out))
        return false;
    for (int i = 0; i < n->in_count; i++)
        if (p->last_reader[n->in[i]->id] == n->id)
            lehr_array_release(&p->values[n->in[i]->id]);
    return true;
}

static void write_dense(void *to, const lehr_array *value) {
    lehr_array dense = *value;
    dense.data = to;
    lehr_array_make_dense(&dense);
    lehr_array_copy(&dense, value);
}

/* A new value may be a mere view of an input that is about to change. */
static bool separate_from_inputs(lehr_array *value, lehr_error *error) {
    if (value->storage)
        return true;
    const lehr_array view = *value;
    if (!lehr_array_allocate(value, error))
        return false;
    lehr_array_copy(value, &view);
    return true;
}

static bool hand_back(eager_program *p, const lehr_arguments *arguments) {
    const lehr_graph *g = &p->graph;
    for (int i = 0; i < g->outputs.count; i++)
        write_dense(arguments->outputs[i], &p->values[g->outputs.at[i]->id]);
    if (g->gate && !*p->values[g->gate->id].data)
        return true;
    LEHR_EACH (assignment, g->assignments)
        if (!separate_from_inputs(&p->values[assignment->value->id], arguments->error))
            return false;
    LEHR_EACH (assignment, g->assignments)
        write_dense(arguments->inputs[LEHR_ATTRIBUTES(input, assignment->input)->slot],
                    &p->values[assignment->value->id]);
    return true;
}

static bool run(lehr_program *program, const lehr_arguments *arguments) {
    eager_program *p = (eager_program *)program;
    const lehr_float_mode callers = lehr_float_mode_enter();
    bool ok = true;
    double *seconds = arguments->seconds, start = seconds ? omp_get_wtime() : 0;
    for (int id = 0; ok && id < p->graph.nodes.count; id++) {
        ok = evaluate(p, p->graph.nodes.at[id], arguments);
        if (seconds && lehr_is_eager_kernel(p->graph.nodes.at[id])) {
            const double end = omp_get_wtime();
            *seconds++ += end - start;
            start = end;
        }
    }
    ok = ok && hand_back(p, arguments);
    for (int id = 0; id < p->graph.nodes.count; id++)
        lehr_array_release(&p->values[id]);
    lehr_float_mode_leave(&callers);
    return ok;
}

static void destroy(lehr_program *program) {
    lehr_arena_release(&((eager_program *)program)->arena);
    free(program);
}

static lehr_evaluator *evaluator_for(lehr_graph *g, const lehr_op *op) {
    if (op->routine)
        return lehr_evaluate_routine;
    if (op->kind == LEHR_OP_TRANSFER)
        return lehr_evaluate_transfer;
    for (int i = 0; i < LEHR_LENGTH(evaluators); i++)
        if (evaluators[i].op == op)
            return evaluators[i].evaluate;
    lehr_error_set(g->arena->error, LEHR_ERROR_INTERNAL, "the eager backend lacks %s; please report this", op->name);
    return NULL;
}

typedef struct {
    eager_program *program;
    const lehr_graph *recorded;
    const lehr_logger *logger;
    lehr_description *description;
    lehr_arena scratch;
} compilation;

static const lehr_target target = {.fuses = false};

static void prepare(void *argument) {
    compilation *c = argument;
    eager_program *p = c->program;
    const lehr_graph ready = lehr_run_passes(c->recorded, &target, &c->scratch, c->logger, c->description);
    lehr_graph *g = &p->graph;
    *g = lehr_graph_copy(&ready, &p->arena);
    const int count = g->nodes.count;
    p->evaluator = LEHR_NEW(&p->arena, lehr_evaluator *, count);
    p->last_reader = LEHR_NEW(&p->arena, int, count);
    p->values = LEHR_NEW(&p->arena, lehr_array, count);
    for (int id = 0; id < count; id++) {
        const lehr_node *n = g->nodes.at[id];
        p->evaluator[id] = evaluator_for(g, n->op);
        for (int i = 0; i < n->in_count; i++)
            p->last_reader[n->in[i]->id] = id;
    }
    LEHR_EACH (output, g->outputs)
        p->last_reader[(*output)->id] = count;
    LEHR_EACH (assignment, g->assignments)
        p->last_reader[assignment->value->id] = count;
    if (g->gate)
        p->last_reader[g->gate->id] = count;
    if (c->description)
        lehr_eager_describe(g, p->last_reader, c->description);
}

static lehr_program *compile(lehr_device *device, const lehr_graph *recorded, lehr_description *description) {
    lehr_error *error = recorded->arena->error;
    eager_program *p = malloc(sizeof *p);
    if (!p) {
        lehr_error_no_memory(error, sizeof *p);
        return NULL;
    }
    *p = (eager_program){.base = {.run = run, .destroy = destroy}, .arena = {.error = error}};
    compilation c = {p, recorded, device->request.logger, description, {.error = error}};
    const bool ok = lehr_protect(error, prepare, &c);
    lehr_arena_release(&c.scratch);
    if (ok)
        return &p->base;
    destroy(&p->base);
    return NULL;
}

static lehr_device *open_eager(const lehr_device_request *request) {
    lehr_device *device = malloc(sizeof *device);
    if (device)
        *device = (lehr_device){&lehr_eager_device, *request, "op by op"};
    else
        lehr_error_no_memory(request->error, sizeof *device);
    return device;
}

static void close_eager(lehr_device *device) { free(device); }

const lehr_device_ops lehr_eager_device = {
    .name = "eager",
    .backend = LEHR_BACKEND_EAGER,
    .target = &target,
    .open = open_eager,
    .close = close_eager,
    .compile = compile,
};
