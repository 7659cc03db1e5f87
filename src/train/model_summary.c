/* A table of the model's parts and their parameters. A tied parameter counts once in each row, and once in the
 * total. */
#include <inttypes.h>
#include <string.h>

#include <lehr/dist.h>
#include <lehr/train.h>

#include "base/integers.h"
#include "base/map.h"
#include "base/printable.h"
#include "data/support.h"
#include "nn/module.h"
#include "runtime/context.h"
#include "train/messages.h"

typedef struct {
    lehr_map seen;
    int64_t all, frozen, bytes;
} parameter_counts;

typedef struct {
    const char *name, *kind, *parameters;
} row;

typedef struct {
    lehr_arena *arena;
    LEHR_LIST(row) rows;
} table;

static bool count_tensor(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name;
    parameter_counts *c = user;
    void **seen = lehr_map_slot(&c->seen, (const void *)&tensor, sizeof(lehr_tensor *));
    if (seen && !*seen && is_parameter) {
        *seen = tensor;
        c->all += lehr_tensor_count(tensor);
        c->frozen += lehr_is_frozen(tensor) ? lehr_tensor_count(tensor) : 0;
        c->bytes += (int64_t)lehr_tensor_bytes(tensor);
    }
    return seen != NULL;
}

static parameter_counts count_parameters(lehr_arena *arena, lehr_module *module) {
    parameter_counts c = {.seen = {.arena = arena}};
    lehr_visit_state(module, count_tensor, &c);
    return c;
}

/* As in "21,610". */
static const char *count_text(lehr_arena *arena, int64_t count) {
    return count < 1000 ? lehr_format(arena, "%" PRId64, count)
                        : lehr_format(arena, "%s,%03d", count_text(arena, count / 1000), (int)(count % 1000));
}

static void add_row(table *t, const char *name, const char *kind, int64_t parameters) {
    const row r = {lehr_printable(t->arena, name), lehr_printable(t->arena, kind), count_text(t->arena, parameters)};
    LEHR_PUSH(t->arena, t->rows, r);
}

static void add_members(table *t, const lehr_module *module, const char *prefix, int depth) {
    LEHR_EACH (each, module->members) {
        const lehr_member *member = *each;
        const char *name = lehr_format(t->arena, "%s%s", prefix, member->name);
        if (member->role == LEHR_MEMBER_PARAMETER && !*prefix)
            add_row(t, name, "Parameter", lehr_tensor_count(member->tensor));
        if (member->module)
            add_row(t, name, member->module->kind, count_parameters(t->arena, member->module).all);
        if (member->module && depth > 1)
            add_members(t, member->module, lehr_format(t->arena, "%s.", name), depth - 1);
    }
}

static void write_table(const table *t, const lehr_logger *logger) {
    int64_t names = 0, kinds = 0, counts = 0;
    LEHR_EACH (r, t->rows) {
        names = lehr_max(names, (int64_t)strlen(r->name));
        kinds = lehr_max(kinds, (int64_t)strlen(r->kind));
        counts = lehr_max(counts, (int64_t)strlen(r->parameters));
    }
    LEHR_EACH (r, t->rows)
        lehr_pass_message(logger, lehr_format(t->arena, "%-*s  %-*s  %*s", (int)names, r->name, (int)kinds, r->kind,
                                              (int)counts, r->parameters));
}

static void write_summary(lehr_context *context, lehr_module *model, int depth) {
    lehr_arena scratch = {.error = &context->error};
    table t = {.arena = &scratch};
    LEHR_PUSH(&scratch, t.rows, {"Name", "Type", "Parameters"});
    add_members(&t, model, "", depth);
    const parameter_counts c = count_parameters(&scratch, model);
    const char *totals =
        lehr_format(&scratch, "%s has %s parameters (%.2f MB): %s trainable, %s frozen",
                    lehr_printable(&scratch, model->kind), count_text(&scratch, c.all), (double)c.bytes / 1e6,
                    count_text(&scratch, c.all - c.frozen), count_text(&scratch, c.frozen));
    if (!lehr_failed(context)) {
        write_table(&t, &context->logger);
        lehr_pass_message(&context->logger, totals);
    }
    lehr_arena_release(&scratch);
}

static lehr_status on_event(void *depth, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_FIT_START && lehr_rank(state->context) == 0)
        write_summary(state->context, state->options->model, *(const int *)depth);
    return LEHR_OK;
}

lehr_callback *lehr_model_summary(lehr_context *context, int depth) {
    if (depth < 1)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "model_summary: depth is %d; use 1 or more", depth);
    return lehr_callback_create(context, on_event, &depth, sizeof depth);
}
