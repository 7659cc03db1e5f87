#include "passes/describer.h"

#include <string.h>

#include "base/printable.h"
#include "kernel/routine.h"
#include "ops/ops.h"
#include "ops/transfer.h"
#include "passes/flops.h"

lehr_describer lehr_start_describing(lehr_description *description, lehr_backend backend, const lehr_graph *g) {
    description->backend = backend;
    description->kernels.count = 0;
    description->transfers.count = 0;
    description->sent_bytes = 0;
    bool *reads_input = LEHR_NEW(g->arena, bool, g->nodes.count);
    LEHR_EACH (node, g->nodes) {
        const lehr_node *n = *node;
        reads_input[n->id] = n->op == &lehr_op_input;
        for (int i = 0; i < n->in_count; i++)
            reads_input[n->id] = reads_input[n->id] || reads_input[n->in[i]->id];
    }
    return (lehr_describer){description, g, lehr_count_flops(g, description->symbols), .reads_input = reads_input};
}

static const char *name_of(const lehr_graph *g, const lehr_node *n) {
    if (n->op->routine && n->op->routine->on_host && n->op->describe) { /* the user's code, under the user's name */
        lehr_text text = {.arena = g->arena};
        n->op->describe(&text, g, n);
        return lehr_string(&text);
    }
    if (n->op == &lehr_op_pointwise)
        return lehr_functions[LEHR_ATTRIBUTES(pointwise, n)->function].name;
    if (n->op == &lehr_op_contract)
        return LEHR_ATTRIBUTES(contract, n)->in[0] ? "convolution" : "matmul";
    if (n->op != &lehr_op_reduce)
        return n->op->name;
    const lehr_function function = LEHR_ATTRIBUTES(reduce, n)->function;
    return function == LEHR_FN_ADD ? "sum" : function == LEHR_FN_MAX ? "amax" : "amin";
}

/* A kernel is named after its op of the highest rank. */
static int rank_of(const lehr_node *n) {
    enum { INDEXES = INT16_MAX + 1, COMBINES, CONTRACTS };
    if (n->op == &lehr_op_pointwise)
        return lehr_functions[LEHR_ATTRIBUTES(pointwise, n)->function].cost;
    return n->op == &lehr_op_contract ? CONTRACTS : n->op->kind == LEHR_OP_ELEMENT ? INDEXES : COMBINES;
}

static void add_op(lehr_describer *d, const lehr_node *n) {
    const char *name = lehr_printable(d->description->arena, name_of(d->g, n));
    if (!d->kernel.name || rank_of(n) > d->kernel.name_rank) {
        d->kernel.name = name;
        d->kernel.name_rank = rank_of(n);
    }
    LEHR_EACH (op, d->kernel.ops)
        if (strcmp(*op, name) == 0)
            return;
    LEHR_PUSH(d->description->arena, d->kernel.ops, name);
}

static void add_origin(lehr_describer *d, lehr_origin new) {
    new.module = lehr_printable(d->description->arena, new.module);
    new.file = lehr_printable(d->description->arena, new.file);
    LEHR_EACH (o, d->kernel.origins)
        if (o->line == new.line && o->is_backward == new.is_backward &&
            o->is_update == new.is_update &&strcmp(o->module, new.module) == 0 && strcmp(o->file, new.file) == 0)
            return;
    if (*new.module || *new.file || new.is_update)
        LEHR_PUSH(d->description->arena, d->kernel.origins, new);
}

void lehr_describe_place(lehr_describer *d, const lehr_node *n) {
    add_origin(d, (lehr_origin){n->place.module, n->place.file, n->place.line, .is_backward = n->place.backward});
}

void lehr_describe_node(lehr_describer *d, const lehr_node *n) {
    if (n->op->kind == LEHR_OP_SOURCE)
        return;
    if (n->op->kind != LEHR_OP_VIEW)
        add_op(d, n);
    if (d->reads_input[n->id]) /* other nodes are merged across layers, and have the first layer's place */
        lehr_describe_place(d, n);
    d->kernel.flops += d->uncounted_flops[n->id];
    d->uncounted_flops[n->id] = 0;
}

void lehr_describe_update(lehr_describer *d, const lehr_node *input) {
    add_origin(d, (lehr_origin){.module = input->place.module, .is_update = true});
}

void lehr_describe_transfer(lehr_describer *d, const lehr_node *n, bool starts, bool finishes) {
    lehr_description *description = d->description;
    const char *name = lehr_transfer_of(n, description->arena).name;
    d->kernel.name = starts ? n->op->name : "wait";
    LEHR_PUSH(description->arena, d->kernel.ops, d->kernel.name);
    add_origin(d, (lehr_origin){.module = name});
    const int kernel = description->kernels.count;
    if (starts) {
        LEHR_PUSH(description->arena, description->transfers, {LEHR_ATTRIBUTES(transfer, n)->bucket, kernel, kernel});
        description->sent_bytes += lehr_bytes_sent_by(n);
    }
    if (finishes)
        description->transfers.at[d->finished_transfers++].finish = kernel;
}

void lehr_describe_source(lehr_describer *d, int kernel) {
    LEHR_EACH (source, d->kernel.sources)
        if (*source == kernel)
            return;
    LEHR_PUSH(d->description->arena, d->kernel.sources, kernel);
}

int64_t lehr_add_bytes(lehr_error *error, int64_t bytes, double elements, lehr_dtype dtype) {
    const double more = elements * (double)lehr_dtype_bytes(dtype);
    if (more >= 0x1p63 || __builtin_add_overflow(bytes, (int64_t)more, &bytes))
        return lehr_error_no_memory(error, SIZE_MAX);
    return bytes;
}

void lehr_describe_traffic(lehr_describer *d, double elements, lehr_dtype dtype) {
    d->kernel.bytes = lehr_add_bytes(d->description->arena->error, d->kernel.bytes, elements, dtype);
}

void lehr_finish_kernel(lehr_describer *d) {
    const lehr_kernel_report report = {.name = d->kernel.name ? d->kernel.name : "copy",
                                       .ops = d->kernel.ops.at,
                                       .origins = d->kernel.origins.at,
                                       .sources = d->kernel.sources.at,
                                       .op_count = d->kernel.ops.count,
                                       .origin_count = d->kernel.origins.count,
                                       .source_count = d->kernel.sources.count,
                                       .flops = d->kernel.flops,
                                       .bytes = d->kernel.bytes};
    LEHR_PUSH(d->description->arena, d->description->kernels, report);
    memset(&d->kernel, 0, sizeof d->kernel);
}

void lehr_keep_listing(lehr_description *description, const char *name, const char *suffix, const char *text) {
    const lehr_listing listing = {
        lehr_format(description->arena, "%02d-%s.%s", description->listings.count, name, suffix),
        lehr_arena_string(description->arena, text)};
    LEHR_PUSH(description->arena, description->listings, listing);
}
