/* MultiheadAttention: the projections and masks of torch.nn's layer, around lehr_attention. */
#include <inttypes.h>
#include <math.h>

#include "nn/module.h"
#include "ops/checks.h"

static const char op[] = "multihead_attention";

enum { QUERY, KEY, VALUE, ROLES };
static const char *const role_names[ROLES] = {"query", "key", "value"};
static const char *const separate_weights[ROLES] = {"q_proj_weight", "k_proj_weight", "v_proj_weight"};

typedef struct {
    int64_t width[ROLES], heads;
    double dropout;
    bool batch_first;
} attention_config;

/* The sizes of one call. With no batch axis, the batch is 1. */
typedef struct {
    bool is_batched;
    lehr_size batch, heads, queries, keys;
} call_sizes;

static bool check_inputs(lehr_graph *g, const attention_config *config, const lehr_value *in, call_sizes *sizes) {
    const lehr_type *type[ROLES];
    for (int role = 0; role < ROLES; role++) {
        const lehr_type *t = type[role] = lehr_type_of(g, in[role]);
        if (t->rank < 2 || t->rank > 3 || t->rank != type[QUERY]->rank ||
            !lehr_sizes_agree(g, op, t->size[t->rank - 1], lehr_fixed(config->width[role])))
            lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the %s is %s; give it [%s,%" PRId64 "], or all three no N",
                        role_names[role], lehr_type_text(g, t), config->batch_first ? "N,T" : "T,N",
                        config->width[role]);
    }
    const bool is_batched = type[QUERY]->rank == 3;
    const int time = is_batched && config->batch_first, batch = !time;
    *sizes = (call_sizes){is_batched, is_batched ? type[QUERY]->size[batch] : lehr_fixed(1), lehr_fixed(config->heads),
                          type[QUERY]->size[time], type[KEY]->size[time]};
    bool agree = lehr_sizes_agree(g, op, type[VALUE]->size[time], sizes->keys);
    for (int role = KEY; is_batched && role < ROLES; role++)
        agree = agree && lehr_sizes_agree(g, op, type[role]->size[batch], sizes->batch);
    if (!agree)
        lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                    "the query is %s, the key %s and the value %s; give all one batch size, and the last two one "
                    "length (batch_first is %s)",
                    lehr_type_text(g, type[QUERY]), lehr_type_text(g, type[KEY]), lehr_type_text(g, type[VALUE]),
                    config->batch_first ? "on" : "off");
    return !lehr_stopped(g);
}

/* Projections */

/* A role's third of a parameter that all three share, if the layer has it. */
static lehr_value third_of(lehr_graph *g, lehr_module *self, const char *name, int role) {
    const attention_config *config = self->config;
    const int64_t width = config->width[QUERY];
    const lehr_value all = lehr_parameter(g, self, name);
    return lehr_has_value(all) ? lehr_narrow(g, all, 0, lehr_fixed(role * width), lehr_fixed(width)) : all;
}

/* Gives [N, heads, T, width / heads]. */
static lehr_value project(lehr_graph *g, lehr_module *self, int role, lehr_value x) {
    const attention_config *config = self->config;
    lehr_value weight = third_of(g, self, "in_proj_weight", role);
    if (!lehr_has_value(weight))
        weight = lehr_parameter(g, self, separate_weights[role]);
    lehr_value y = lehr_linear(g, x, weight, third_of(g, self, "in_proj_bias", role));
    if (lehr_type_of(g, y)->rank == 2)
        y = lehr_unsqueeze(g, y, config->batch_first ? 0 : 1);
    const lehr_size *size = lehr_type_of(g, y)->size, head_width = lehr_fixed(config->width[QUERY] / config->heads);
    y = lehr_reshape(g, y, LEHR_SHAPE(size[0], size[1], lehr_fixed(config->heads), head_width));
    return lehr_permute(g, y, config->batch_first ? LEHR_INTS(0, 2, 1, 3) : LEHR_INTS(1, 2, 0, 3));
}

static lehr_value join_heads(lehr_graph *g, const attention_config *config, const call_sizes *sizes, lehr_value y) {
    y = lehr_flatten(g, lehr_permute(g, y, config->batch_first ? LEHR_INTS(0, 2, 1, 3) : LEHR_INTS(2, 0, 1, 3)), 2, 3);
    return sizes->is_batched ? y : lehr_flatten(g, y, 0, 1);
}

/* Masks. Here, as in torch.nn, true hides a key; for lehr_attention it shows one. */

/* The mask, which must have the shape `given`, as `spread` and with lehr_attention's meaning. */
static lehr_value fit_mask(lehr_graph *g, const char *name, lehr_value mask, lehr_shape given, lehr_shape spread) {
    const lehr_type *type = lehr_type_of(g, mask);
    lehr_type wanted = {.dtype = lehr_is_float(type->dtype) ? type->dtype : LEHR_BOOL};
    if (!lehr_check_shape(g, op, given, &wanted))
        return LEHR_NO_VALUE;
    if (type->dtype != wanted.dtype || !lehr_shapes_agree(g, op, type, &wanted))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "%s is %s; for these inputs make it %s", name,
                           lehr_type_text(g, type), lehr_type_text(g, &wanted));
    mask = lehr_reshape(g, lehr_emit_assume(g, mask, &wanted), spread);
    return type->dtype == LEHR_BOOL ? lehr_logical_not(g, mask) : mask;
}

static lehr_value fit_padding_mask(lehr_graph *g, const call_sizes *s, lehr_value mask) {
    const lehr_size one = lehr_fixed(1);
    return fit_mask(g, "key_padding_mask", mask, s->is_batched ? LEHR_SHAPE(s->batch, s->keys) : LEHR_SHAPE(s->keys),
                    LEHR_SHAPE(s->batch, one, one, s->keys));
}

static lehr_value fit_attention_mask(lehr_graph *g, const call_sizes *s, lehr_value mask) {
    if (lehr_type_of(g, mask)->rank < 3)
        return fit_mask(g, "attn_mask", mask, LEHR_SHAPE(s->queries, s->keys), LEHR_SHAPE(s->queries, s->keys));
    return fit_mask(g, "attn_mask", mask, LEHR_SHAPE(lehr_size_mul(g, s->batch, s->heads), s->queries, s->keys),
                    LEHR_SHAPE(s->batch, s->heads, s->queries, s->keys));
}

static lehr_value both_masks(lehr_graph *g, lehr_value a, lehr_value b) {
    if (!lehr_has_value(a) || !lehr_has_value(b))
        return lehr_has_value(a) ? a : b;
    const bool a_is_bool = lehr_dtype_of(g, a) == LEHR_BOOL, b_is_bool = lehr_dtype_of(g, b) == LEHR_BOOL;
    if (a_is_bool == b_is_bool)
        return a_is_bool ? lehr_logical_and(g, a, b) : lehr_add(g, a, b);
    return lehr_where(g, a_is_bool ? a : b, a_is_bool ? b : a, lehr_constant(g, -INFINITY));
}

static lehr_value mask_of(lehr_graph *g, const call_sizes *sizes, const lehr_attend_options *o) {
    lehr_value padding = o->key_padding_mask, pairs = o->attn_mask;
    if (lehr_has_value(padding))
        padding = fit_padding_mask(g, sizes, padding);
    if (lehr_has_value(pairs))
        pairs = fit_attention_mask(g, sizes, pairs);
    return both_masks(g, padding, pairs);
}

/* Calling */

static lehr_value attend(lehr_graph *g, lehr_module *self, const lehr_value *in, const lehr_attend_options *o) {
    const attention_config *config = self->config;
    call_sizes sizes;
    if (!check_inputs(g, config, in, &sizes))
        return LEHR_NO_VALUE;
    lehr_value heads[ROLES], y;
    for (int role = 0; role < ROLES; role++)
        heads[role] = project(g, self, role, in[role]);
    const lehr_attention_options options = {
        .mask = mask_of(g, &sizes, o), .is_causal = o->is_causal, .dropout = self->training ? config->dropout : 0};
    if (o->weights) {
        const lehr_value weights = lehr_attention_weights(g, heads[QUERY], heads[KEY], &options);
        y = lehr_matmul(g, weights, heads[VALUE]);
        const lehr_value shown = o->weights_per_head ? weights : lehr_mean(g, weights, LEHR_INTS(1), false);
        *o->weights = sizes.is_batched ? shown : lehr_flatten(g, shown, 0, 1);
    } else {
        y = lehr_attention(g, heads[QUERY], heads[KEY], heads[VALUE], &options);
    }
    return lehr_call(g, lehr_get_module(self, "out_proj"), join_heads(g, config, &sizes, y));
}

static lehr_value self_attention_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return attend(g, self, (const lehr_value[]){x, x, x}, &(lehr_attend_options){0});
}

lehr_value lehr_attend(lehr_graph *g, lehr_module *layer, lehr_value query, lehr_value key, lehr_value value,
                       const lehr_attend_options *options) {
    const lehr_attend_options o = options ? *options : (lehr_attend_options){0};
    if (o.weights)
        *o.weights = LEHR_NO_VALUE;
    if (!lehr_check_callable(g, "attend", layer))
        return LEHR_NO_VALUE;
    if (layer->forward != self_attention_forward)
        return lehr_refuse(g, LEHR_ERROR_ARGUMENT, "attend",
                           "the module is a %s; pass one made by lehr_nn_multihead_attention", layer->kind);
    const char *const caller = lehr_enter_module(g, layer);
    const lehr_value y = attend(g, layer, (const lehr_value[]){query, key, value}, &o);
    g->place.module = caller;
    return y;
}

/* Making */

static bool check_config(lehr_context *context, const attention_config *config) {
    const int64_t *width = config->width;
    if (width[QUERY] < 1 || width[KEY] < 1 || width[VALUE] < 1 || width[QUERY] > INT32_MAX)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "nn_%s: the widths are %" PRId64 ", %" PRId64 " and %" PRId64 "; use 1 to %d", op,
                         width[QUERY], width[KEY], width[VALUE], INT32_MAX);
    if (config->heads < 1 || width[QUERY] % config->heads != 0)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "nn_%s: width %" PRId64 " does not split into %" PRId64 " heads; use a positive divisor", op,
                         width[QUERY], config->heads);
    return lehr_check_dropout(context, "nn_multihead_attention", config->dropout);
}

static void add_xavier(lehr_module *layer, const char *name, int64_t outputs, int64_t inputs) {
    const double bound = sqrt(6 / ((double)outputs + (double)inputs));
    lehr_tensor_fill_uniform(lehr_add_filled(layer, name, LEHR_INTS(outputs, inputs), 0), -bound, bound);
}

lehr_module *lehr_nn_multihead_attention(lehr_context *context, int64_t width, int64_t heads,
                                         const lehr_multihead_attention_options *options) {
    const lehr_multihead_attention_options o = options ? *options : (lehr_multihead_attention_options){0};
    const attention_config config = {
        {width, o.kdim ? o.kdim : width, o.vdim ? o.vdim : width}, heads, o.dropout, o.batch_first};
    if (!check_config(context, &config))
        return NULL;
    lehr_module *layer =
        lehr_layer_create(context, "MultiheadAttention", self_attention_forward, &config, sizeof config);
    if (config.width[KEY] == width && config.width[VALUE] == width)
        add_xavier(layer, "in_proj_weight", ROLES * width, width);
    else
        for (int role = 0; role < ROLES; role++)
            add_xavier(layer, separate_weights[role], width, config.width[role]);
    lehr_module *out = lehr_add_module(layer, "out_proj", lehr_nn_linear(context, width, width, !o.no_bias));
    if (!o.no_bias) {
        lehr_add_filled(layer, "in_proj_bias", LEHR_INTS(ROLES * width), 0);
        lehr_tensor_fill(lehr_get_tensor(out, "bias"), 0);
    }
    return lehr_layer_finish(layer);
}
