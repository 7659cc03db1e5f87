/* The helpers that record leave the source line at the model's own. */
#define LEHR_NO_SOURCE_LINES
#include "models/parts.h"

#include <inttypes.h>
#include <stdio.h>

#include "nn/module.h"

/* Small enough that the product of two sizes and a small factor cannot overflow. */
enum { MAX_SIZE = 1 << 28 };

void lehr_settle_size(lehr_context *context, const char *model, const char *name, int64_t *size, int64_t fallback) {
    if (*size < 0 || *size > MAX_SIZE)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is %" PRId64 "; use 1 to %d", model, name, *size, MAX_SIZE);
    if (*size <= 0 || *size > MAX_SIZE)
        *size = fallback;
}

bool lehr_check_divides(lehr_context *context, const char *model, const char *part_name, int64_t part,
                        const char *whole_name, int64_t whole) {
    if (whole % part != 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "%s: %s is %" PRId64 " and %s is %" PRId64 "; make the first a multiple of the second", model,
                  whole_name, whole, part_name, part);
    return !lehr_failed(context);
}

void lehr_add_numbered(lehr_module *list, int64_t position, lehr_module *child) {
    char name[sizeof "-9223372036854775808"];
    (void)snprintf(name, sizeof name, "%" PRId64, position);
    lehr_add_module(list, name, child);
}

lehr_module *lehr_with_normal_weight(lehr_module *layer, double deviation) {
    lehr_tensor_fill_normal(lehr_get_tensor(layer, "weight"), 0, deviation);
    return layer;
}

static lehr_value tied_head_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return lehr_linear(g, x, lehr_layer_weight(g, self), LEHR_NO_VALUE);
}

lehr_module *lehr_tied_head(lehr_context *context, lehr_module *embedding) {
    lehr_module *head = lehr_module_create(context, "Linear", tied_head_forward);
    lehr_add_parameter(head, "weight", lehr_get_tensor(embedding, "weight"));
    return head;
}

lehr_value lehr_split_heads(lehr_graph *g, lehr_value x, int64_t heads, int64_t head_size) {
    const lehr_size batch = lehr_size_of(g, x, 0), length = lehr_size_of(g, x, 1);
    x = lehr_reshape(g, x, LEHR_SHAPE(batch, length, lehr_fixed(heads), lehr_fixed(head_size)));
    return lehr_transpose(g, x, 1, 2);
}

lehr_value lehr_merge_heads(lehr_graph *g, lehr_value x) { return lehr_flatten(g, lehr_transpose(g, x, 1, 2), 2, 3); }

lehr_value lehr_last_token(lehr_graph *g, lehr_value x) {
    return lehr_narrow(g, x, 1, lehr_size_sub(g, lehr_size_of(g, x, 1), lehr_fixed(1)), lehr_fixed(1));
}

lehr_value lehr_expect_rank(lehr_graph *g, const char *model, lehr_value x, int rank, const char *form) {
    const int found = lehr_shape_of(g, x).rank;
    return found == rank ? x
                         : lehr_refuse(g, LEHR_ERROR_SHAPE, model, "the input has %d axes; give it %s", found, form);
}
