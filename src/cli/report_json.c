/* Each builder gives NULL when memory is short, and Jansson passes that on. */
#include "cli/report_json.h"

#include "backend/device.h"

typedef json_t *builder(const void *item);

static json_t *list_of(builder *build, const void *items, size_t item_bytes, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        list = lehr_json_appended(list, build((const char *)items + (size_t)i * item_bytes));
    return list;
}

#define LIST(build, items, count) list_of(build, items, sizeof *(items), count)

/* Takes both. */
static json_t *joined(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *count_json(double count) { return count < 0x1p63 ? json_integer((json_int_t)count) : json_real(count); }

static json_t *string_json(const void *item) { return json_string(*(const char *const *)item); }
static json_t *int_json(const void *item) { return json_integer(*(const int *)item); }

static json_t *origin_json(const void *item) {
    const lehr_origin *o = item;
    return json_pack("{s:s, s:s, s:i, s:b, s:b}", "module", o->module, "file", o->file, "line", o->line, "backward",
                     o->is_backward, "update", o->is_update);
}

static bool is_on_gpu(const lehr_report *r) { return lehr_backend_ops(r->backend)->memory != NULL; }

static json_t *kernel_json(const lehr_kernel_report *k) {
    return json_pack("{s:s, s:s, s:o, s:I, s:I, s:o, s:o, s:o}", "name", k->name, "where", k->where, "flops",
                     count_json(k->flops), "bytes", (json_int_t)k->bytes, "tasks", (json_int_t)k->tasks, "ops",
                     LIST(string_json, k->ops, k->op_count), "origins", LIST(origin_json, k->origins, k->origin_count),
                     "sources", LIST(int_json, k->sources, k->source_count));
}

static json_t *kernels_json(const lehr_report *r) {
    json_t *list = json_array();
    for (const lehr_kernel_report *k = r->kernels; k < r->kernels + r->kernel_count; k++) {
        json_t *object = kernel_json(k);
        if (is_on_gpu(r))
            object = joined(object, json_pack("{s:I, s:I, s:I}", "registers", (json_int_t)k->registers, "spill_bytes",
                                              (json_int_t)k->spill_bytes, "shared_bytes", (json_int_t)k->shared_bytes));
        if (r->is_profile)
            object = joined(object, json_pack("{s:f, s:f, s:f}", "seconds", k->seconds, "flops_share", k->flops_share,
                                              "bandwidth_share", k->bandwidth_share));
        list = lehr_json_appended(list, object);
    }
    return list;
}

static json_t *break_json(const void *item) {
    const lehr_break_report *b = item;
    return json_pack("{s:s, s:s}", "reason", b->reason, "where", b->where);
}

static json_t *constraint_json(const void *item) {
    const lehr_constraint_report *c = item;
    return json_pack("{s:s, s:s, s:s, s:b}", "relation", c->relation, "op", c->op, "where", c->where, "specialised",
                     c->is_specialised);
}

static json_t *symbol_json(const void *item) {
    const lehr_symbol_report *s = item;
    return json_pack("{s:s, s:I, s:I, s:o, s:b, s:o}", "name", s->name, "value", (json_int_t)s->value, "min",
                     (json_int_t)s->min, "max", s->max == INT64_MAX ? json_null() : json_integer(s->max), "pinned",
                     s->is_pinned, "constraints", LIST(constraint_json, s->constraints, s->constraint_count));
}

static json_t *bucket_json(const void *item) {
    const lehr_bucket_report *b = item;
    return json_pack("{s:I, s:o, s:o}", "bytes", (json_int_t)b->bytes, "parameters",
                     LIST(string_json, b->parameters, b->parameter_count), "overlaps",
                     LIST(int_json, b->overlaps, b->overlap_count));
}

char *lehr_report_json(const lehr_report *r) {
    json_t *object = json_pack("{s:s, s:i, s:o, s:o, s:o, s:o}", "backend", lehr_backend_ops(r->backend)->name,
                               "graphs", r->graphs, "breaks", LIST(break_json, r->breaks, r->break_count), "symbols",
                               LIST(symbol_json, r->symbols, r->symbol_count), "kernels", kernels_json(r), "buckets",
                               LIST(bucket_json, r->buckets, r->bucket_count));
    object = joined(object, json_pack("{s:o, s:I, s:I, s:I, s:i}", "flops", count_json(r->flops), "bytes",
                                      (json_int_t)r->bytes, "peak_bytes", (json_int_t)r->peak_bytes, "tensor_bytes",
                                      (json_int_t)r->tensor_bytes, "threads", r->threads));
    object = joined(object, json_pack("{s:I, s:I}", "sharded_bytes", (json_int_t)r->sharded_bytes, "sent_bytes",
                                      (json_int_t)r->sent_bytes));
    if (is_on_gpu(r))
        object = joined(object, json_pack("{s:i}", "launches", r->launches));
    if (r->is_profile)
        object = joined(object, json_pack("{s:f, s:f, s:f, s:f, s:f}", "seconds", r->seconds, "roofline_share",
                                          r->roofline_share, "serial_share", r->serial_share, "peak_flops_per_second",
                                          r->peak_flops_per_second, "peak_bytes_per_second", r->peak_bytes_per_second));
    char *text = json_dumps(object, JSON_REAL_PRECISION(6));
    json_decref(object);
    return text;
}
