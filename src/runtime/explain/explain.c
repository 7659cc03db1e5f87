/* lehr_explain: compiles the recording with a description, and adds what only the recording knows. */
#include "runtime/explain/explain.h"

#include <string.h>

#include "base/files.h"
#include "base/printable.h"
#include "passes/describer.h"
#include "passes/flops.h"
#include "runtime/symbols.h"
#include "runtime/tensor.h"

typedef struct {
    const lehr_recording *recording;
    lehr_description description;
    lehr_report *report;
} explanation;

static const char *place_text(lehr_arena *arena, const lehr_place *place) {
    const lehr_origin origin = {lehr_printable(arena, place->module), lehr_printable(arena, place->file),
                                .line = place->line};
    return lehr_origins_text(arena, &origin, 1);
}

static void add_breaks(explanation *e) {
    lehr_arena *arena = e->description.arena;
    lehr_break_report *breaks = LEHR_NEW(arena, lehr_break_report, e->recording->breaks.count);
    e->report->breaks = breaks;
    LEHR_EACH (b, e->recording->breaks)
        breaks[e->report->break_count++] =
            (lehr_break_report){lehr_printable(arena, b->reason), place_text(arena, &b->place)};
    e->report->graphs = 1 + e->report->break_count;
}

static lehr_constraint_report constraint_report(lehr_arena *arena, const lehr_sizes *sizes, const lehr_constraint *c) {
    lehr_text relation = {.arena = arena};
    lehr_sizes_write(&relation, sizes, c->a);
    lehr_append(&relation, " = ");
    lehr_sizes_write(&relation, sizes, c->b);
    return (lehr_constraint_report){lehr_printable(arena, lehr_string(&relation)), lehr_printable(arena, c->op),
                                    place_text(arena, &c->place), c->kind == LEHR_CONSTRAINT_SPECIALISED};
}

static lehr_symbol_report symbol_report(lehr_arena *arena, const lehr_graph *g, const lehr_symbol *s) {
    LEHR_LIST(lehr_constraint_report) constraints = {0};
    LEHR_EACH (c, g->constraints)
        if (lehr_sizes_mention(g->sizes, c->a, s->number) || lehr_sizes_mention(g->sizes, c->b, s->number))
            LEHR_PUSH(arena, constraints, constraint_report(arena, g->sizes, c));
    return (lehr_symbol_report){.name = lehr_printable(arena, s->name),
                                .value = g->symbol_values.at[s->number],
                                .min = s->min,
                                .max = s->max,
                                .is_pinned = s->is_pinned,
                                .constraints = constraints.at,
                                .constraint_count = constraints.count};
}

static void add_symbols(explanation *e) {
    const lehr_graph *g = &e->recording->graph;
    lehr_symbol_report *symbols = LEHR_NEW(e->description.arena, lehr_symbol_report, g->symbols.count);
    e->report->symbols = symbols;
    LEHR_EACH (s, g->symbols)
        symbols[e->report->symbol_count++] = symbol_report(e->description.arena, g, s);
}

static void add_kernels(explanation *e) {
    lehr_arena *arena = e->description.arena;
    lehr_report *r = e->report;
    r->kernels = e->description.kernels.at;
    r->kernel_count = e->description.kernels.count;
    LEHR_EACH (k, e->description.kernels) {
        k->where = lehr_origins_text(arena, k->origins, k->origin_count);
        r->flops += k->flops;
        r->bytes = lehr_add_bytes(arena->error, r->bytes, (double)k->bytes, LEHR_U8);
    }
}

static void add_overlaps(const explanation *e, int number, const bool *computes, lehr_bucket_report *bucket) {
    LEHR_LIST(int) overlaps = {0};
    LEHR_EACH (t, e->description.transfers)
        for (int kernel = t->start; t->bucket == number && kernel < t->finish; kernel++)
            if (computes[kernel])
                LEHR_PUSH(e->description.arena, overlaps, kernel);
    bucket->overlaps = overlaps.at;
    bucket->overlap_count = overlaps.count;
}

static void add_buckets(explanation *e) {
    lehr_arena *arena = e->description.arena;
    bool *computes = LEHR_NEW(arena, bool, e->report->kernel_count);
    memset(computes, true, (size_t)e->report->kernel_count);
    LEHR_EACH (t, e->description.transfers)
        computes[t->start] = computes[t->finish] = false;
    const int count = e->report->bucket_count = e->recording->buckets.count;
    lehr_bucket_report *buckets = lehr_arena_copy(arena, e->recording->buckets.at, (size_t)count * sizeof *buckets);
    e->report->buckets = buckets;
    for (int i = 0; i < count; i++) {
        const char **names = LEHR_NEW(arena, const char *, buckets[i].parameter_count);
        for (int j = 0; j < buckets[i].parameter_count; j++)
            names[j] = lehr_printable(arena, buckets[i].parameters[j]);
        buckets[i].parameters = names;
        add_overlaps(e, i, computes, &buckets[i]);
    }
}

static void add_memory(explanation *e) {
    const lehr_graph *g = &e->recording->graph;
    lehr_error *error = g->arena->error;
    int64_t bytes = 0;
    LEHR_EACH (input, e->recording->inputs)
        if (input->tensor)
            bytes = lehr_add_bytes(error, bytes, (double)input->tensor->count, input->tensor->dtype);
    LEHR_EACH (input, e->recording->inputs)
        if (input->tensor && input->tensor->weight_number > 0)
            e->report->sharded_bytes = lehr_add_bytes(error, e->report->sharded_bytes,
                                                      (double)input->tensor->sharding.count, input->tensor->dtype);
    for (int i = 0; i < e->recording->outputs.count; i++)
        bytes = lehr_add_bytes(error, bytes, lehr_elements_of(g, g->outputs.at[i], g->symbol_values.at),
                               g->outputs.at[i]->type.dtype);
    e->report->tensor_bytes = bytes;
    e->report->peak_bytes = lehr_add_bytes(error, bytes, (double)e->description.workspace_bytes, LEHR_U8);
}

static void make_report(void *argument) {
    explanation *e = argument;
    e->report = LEHR_NEW(e->description.arena, lehr_report, 1);
    *e->report = (lehr_report){.context = e->recording->graph.context,
                               .backend = e->description.backend,
                               .launches = e->description.launches,
                               .sent_bytes = e->description.sent_bytes,
                               .threads = lehr_thread_count()};
    add_breaks(e);
    add_symbols(e);
    add_kernels(e);
    add_buckets(e);
    add_memory(e);
}

static bool dump(const lehr_description *description, const char *folder) {
    lehr_error *error = description->arena->error;
    if (!lehr_make_folders(folder, 0777, error))
        return false;
    LEHR_EACH (listing, description->listings) {
        const char *path = lehr_format(description->arena, "%s/%s", folder, listing->file_name);
        char *text = lehr_arena_string(description->arena, listing->text);
        if (!*path || !text)
            return false;
        lehr_make_lines_printable(text);
        if (!lehr_write_file(path, text, strlen(text), error))
            return false;
    }
    return true;
}

static const lehr_report *explain(lehr_context *context, const lehr_explain_options *options) {
    const lehr_graph *g = &context->recording.graph;
    explanation e = {.recording = &context->recording,
                     .description = {.arena = &context->report_arena,
                                     .symbols = g->symbol_values.at,
                                     .symbol_count = g->symbol_values.count,
                                     .wants_listings = options->dump != NULL}};
    lehr_graph pinned;
    if (!lehr_pin_symbols(&context->recording) || !lehr_pinned_graph(&context->recording, g, &pinned))
        return NULL;
    lehr_program *program = lehr_compile(context, &pinned, &e.description);
    if (!program)
        return NULL;
    const bool ok = lehr_protect(&context->error, make_report, &e) &&
                    (!options->dump || dump(&e.description, options->dump)) &&
                    (!options->profile || lehr_profile(program, e.report, e.description.kernels.at));
    program->destroy(program);
    return ok ? e.report : NULL;
}

lehr_status lehr_explain(lehr_graph *g, const lehr_explain_options *options, const lehr_report **report) {
    if (report)
        *report = NULL;
    if (!g)
        return lehr_take_status(NULL);
    lehr_context *context = g->context;
    lehr_arena_reset(&context->report_arena);
    if (!report)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "explain: `report` is NULL; pass the address of a pointer");
    else if (options && options->dump && !*options->dump)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "explain: the folder to dump into has an empty name; give it one");
    else if (lehr_close_recording(g)) {
        *report = explain(context, options ? options : &(lehr_explain_options){0});
        lehr_rewind_random_keys(context);
    }
    g->stamp = 0;
    return lehr_take_status(context);
}
