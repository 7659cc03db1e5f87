/* A step under a memory budget. It has a program for each level of recomputation, compiled when it is first wanted, and
 * runs the lowest level that fits this step's sizes. */
#include "runtime/budget.h"

#include <stdlib.h>

#include "ir/rewrite.h"
#include "passes/describer.h"
#include "passes/flops.h"
#include "runtime/sharding.h"

enum { MEBIBYTE = 1 << 20 };

typedef struct {
    lehr_program base;
    lehr_context *context;
    lehr_arena arena;
    lehr_graph graph;
    lehr_program *by_level[LEHR_MAX_RECOMPUTE_LEVEL + 1];
} budgeted;

void lehr_set_memory_budget(lehr_context *context, int64_t bytes) {
    if (bytes < 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "set_memory_budget: it is %lld bytes; use a size, or 0 for no limit",
                  (long long)bytes);
    else if (context)
        context->memory_budget = bytes;
}

int64_t lehr_node_bytes(const lehr_graph *g, const lehr_node *n, const int64_t *symbols) {
    return lehr_add_bytes(g->arena->error, 0, lehr_elements_of(g, n, symbols), n->type.dtype);
}

static double tensor_bytes(const lehr_graph *g, const int64_t *symbols) {
    double bytes = 0;
    LEHR_EACH (n, g->nodes)
        bytes += (*n)->op == &lehr_op_input ? (double)lehr_node_bytes(g, *n, symbols) : 0;
    LEHR_EACH (n, g->outputs)
        bytes += (double)lehr_node_bytes(g, *n, symbols);
    return bytes;
}

/* NULL on an error. */
static lehr_program *program_at(budgeted *b, int level) {
    b->graph.recompute_level = level;
    if (!b->by_level[level])
        b->by_level[level] = lehr_compile_on(b->context, b->base.device, &b->graph, NULL);
    return b->by_level[level];
}

/* The first that fits, or else the smallest. -1 on an error. */
static int choose_level(budgeted *b, const lehr_arguments *arguments, double *peak) {
    lehr_context *context = b->context;
    const double tensors = tensor_bytes(&b->graph, arguments->symbols);
    int best = 0;
    for (int level = 0; level <= LEHR_MAX_RECOMPUTE_LEVEL; level++) {
        lehr_program *program = program_at(b, level);
        if (!program)
            return -1;
        const double bytes =
            program->workspace_bytes ? tensors + (double)program->workspace_bytes(program, arguments) : 0;
        if (lehr_failed(context))
            return -1;
        if (level == 0 || bytes < *peak) {
            best = level;
            *peak = bytes;
        }
        if (context->memory_budget == 0 || bytes <= (double)context->memory_budget)
            break;
    }
    return best;
}

static bool run(lehr_program *program, const lehr_arguments *arguments) {
    budgeted *b = (budgeted *)program;
    lehr_context *context = b->context;
    double peak = 0;
    int level = choose_level(b, arguments, &peak);
    if (level < 0)
        return false;
    if (context->memory_budget && peak > (double)context->memory_budget && lehr_first_time(context, "over the budget"))
        lehr_warn(context,
                  "a step takes %.4g MiB at the least, and the memory budget is %.4g MiB; it runs all the same, so use "
                  "smaller microbatches or raise the budget",
                  peak / MEBIBYTE, (double)context->memory_budget / MEBIBYTE);
    /* A recomputed layer gathers its weights again, so all ranks must use the same level. */
    const bool is_collective = arguments->link && context->shards_parameters && b->by_level[0]->transfer_order;
    if (is_collective)
        level = (int)lehr_max_over_ranks(context, level);
    lehr_program *chosen = program_at(b, level);
    return chosen && (!is_collective || lehr_check_transfer_order(context, chosen)) && chosen->run(chosen, arguments);
}

static void destroy(lehr_program *program) {
    budgeted *b = (budgeted *)program;
    for (int level = 0; level <= LEHR_MAX_RECOMPUTE_LEVEL; level++)
        if (b->by_level[level])
            b->by_level[level]->destroy(b->by_level[level]);
    lehr_arena_release(&b->arena);
    free(b);
}

static void own_graph(void *argument) {
    budgeted *b = argument;
    b->graph = lehr_graph_copy(&b->graph, &b->arena);
}

/* A description is for one set of sizes, so this returns the program of the chosen level. */
static lehr_program *describe_choice(budgeted *b, lehr_description *description) {
    const lehr_arguments sizes = {
        .symbols = description->symbols, .symbol_count = description->symbol_count, .error = &b->context->error};
    b->graph.recompute_level = choose_level(b, &sizes, &(double){0});
    lehr_program *program =
        b->graph.recompute_level < 0 ? NULL : lehr_compile_on(b->context, b->base.device, &b->graph, description);
    destroy(&b->base);
    return program;
}

lehr_program *lehr_compile_within_budget(lehr_context *context, const lehr_graph *g, lehr_description *description) {
    budgeted *b = malloc(sizeof *b);
    if (!b) {
        lehr_error_no_memory(&context->error, sizeof *b);
        return NULL;
    }
    *b = (budgeted){
        {.run = run, .destroy = destroy, .device = context->device}, context, {.error = &context->error}, .graph = *g};
    if (!lehr_protect(&context->error, own_graph, b)) {
        destroy(&b->base);
        return NULL;
    }
    return description ? describe_choice(b, description) : &b->base;
}
