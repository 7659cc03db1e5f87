#include "backend/eager/describe.h"

#include <math.h>

#include "base/integers.h"
#include "kernel/routine.h"
#include "ops/ops.h"
#include "passes/describer.h"
#include "passes/flops.h"

typedef struct {
    const lehr_node *owner; /* of its memory */
    int kernel;             /* that computed it, counted from 1 */
    int last_use;           /* through any view */
    int64_t freed_after;    /* bytes */
} facts;

static bool is_dense(const lehr_node *n) {
    return n->op == &lehr_op_assume ? is_dense(n->in[0]) : n->op == &lehr_op_reshape || n->op->kind != LEHR_OP_VIEW;
}

static bool shares_memory(const lehr_node *n) {
    return n->op->kind == LEHR_OP_VIEW && (n->op != &lehr_op_reshape || is_dense(n->in[0]));
}

/* Plays the step through. What an op needs only while it runs is left out. */
static int64_t peak_bytes(const lehr_graph *g, facts *all, const int64_t *symbols) {
    int64_t held = 0, peak = 0;
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        const facts *f = &all[n->id];
        if (f->owner == n && n->op != &lehr_op_input && n->op != &lehr_op_constant) {
            const int64_t before = held;
            held = lehr_add_bytes(g->arena->error, held, lehr_elements_of(g, n, symbols), n->type.dtype);
            all[f->last_use].freed_after += held - before;
        }
        peak = lehr_max(peak, held);
        held -= f->freed_after;
    }
    return peak;
}

static double routine_flops(const lehr_graph *g, const lehr_node *n, const int64_t *symbols) {
    lehr_routine_array *arrays = LEHR_NEW(g->arena, lehr_routine_array, n->in_count + 1);
    for (int i = 0; i <= n->in_count; i++) {
        const lehr_type *type = i < n->in_count ? &n->in[i]->type : &n->type;
        arrays[i] = (lehr_routine_array){.dtype = type->dtype, .rank = type->rank};
        for (int axis = 0; axis < type->rank; axis++)
            arrays[i].size[axis] = lehr_sizes_evaluate(g->sizes, type->size[axis], symbols);
    }
    return n->op->routine->flops(&(lehr_routine_call){n->attributes, n->in_count, 1, arrays, arrays + n->in_count});
}

static void add_kernel(lehr_describer *d, const lehr_graph *g, const lehr_node *n, const facts *all) {
    const int64_t *symbols = d->description->symbols;
    if (n->op->kind == LEHR_OP_TRANSFER)
        lehr_describe_transfer(d, n, true, true);
    else {
        lehr_describe_node(d, n);
        lehr_describe_place(d, n);
    }
    if (n->op->routine && n->op->routine->flops)
        d->kernel.flops += routine_flops(g, n, symbols);
    for (int i = 0; i < n->in_count; i++) {
        const lehr_node *x = n->in[i], *owner = all[x->id].owner;
        if (all[x->id].kernel)
            lehr_describe_source(d, all[x->id].kernel - 1);
        const double read = lehr_elements_of(g, n->op == &lehr_op_gather ? n : x, symbols);
        if (owner->op != &lehr_op_constant)
            lehr_describe_traffic(d, fmin(read, lehr_elements_of(g, owner, symbols)), x->type.dtype);
    }
    lehr_describe_traffic(d, lehr_elements_of(g, n, symbols), n->type.dtype);
    lehr_finish_kernel(d);
}

void lehr_eager_describe(const lehr_graph *g, const int *last_reader, lehr_description *description) {
    lehr_describer d = lehr_start_describing(description, LEHR_BACKEND_EAGER, g);
    facts *all = LEHR_NEW(g->arena, facts, g->nodes.count + 1); /* the last stands for the end of the step */
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        facts *f = &all[n->id];
        f->owner = shares_memory(n) ? all[n->in[0]->id].owner : n;
        all[f->owner->id].last_use = (int)lehr_max(all[f->owner->id].last_use, last_reader[n->id]);
        if (lehr_is_eager_kernel(n)) {
            add_kernel(&d, g, n, all);
            f->kernel = description->kernels.count;
        } else if (n->in_count > 0) {
            f->kernel = all[n->in[0]->id].kernel;
        }
    }
    description->workspace_bytes = peak_bytes(g, all, description->symbols);
}
