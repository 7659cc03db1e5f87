/* The norms that keep no history: LayerNorm, RMSNorm and GroupNorm. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "nn/module.h"
#include "ops/checks.h"

typedef struct {
    lehr_type shape; /* of the weight */
    int64_t groups;
    double eps;
} norm_config;

typedef struct {
    const char *call, *kind;
    lehr_forward *forward;
    double default_eps;
    bool has_bias;
} norm_kind;

/* Applies the weight and the bias, if the layer has them, along the axes of y from `first` on. */
static lehr_value affine(lehr_graph *g, lehr_module *self, lehr_value y, int first) {
    const norm_config *config = self->config;
    lehr_type spread = config->shape;
    while (first + spread.rank < lehr_type_of(g, y)->rank)
        lehr_append_axis(&spread, lehr_fixed(1));
    const lehr_shape shape = {spread.rank, spread.size};
    const lehr_value weight = lehr_parameter(g, self, "weight"), bias = lehr_parameter(g, self, "bias");
    if (lehr_has_value(weight))
        y = lehr_mul(g, y, lehr_reshape(g, weight, shape));
    return lehr_has_value(bias) ? lehr_add(g, y, lehr_reshape(g, bias, shape)) : y;
}

typedef lehr_value normalization(lehr_graph *g, lehr_value x, lehr_ints axes, double eps);

static lehr_value over_last_axes(lehr_graph *g, lehr_module *self, lehr_value x, const char *op,
                                 normalization *normalize) {
    const norm_config *config = self->config;
    const lehr_node *n = lehr_check_float(g, op, x);
    if (!n)
        return LEHR_NO_VALUE;
    const int first = n->type.rank - config->shape.rank;
    int64_t axes[LEHR_MAX_RANK];
    for (int i = 0; i < config->shape.rank; i++) {
        axes[i] = first + i;
        if (first < 0 || !lehr_sizes_agree(g, op, n->type.size[first + i], config->shape.size[i]))
            return lehr_refuse(g, LEHR_ERROR_SHAPE, op, "the layer is for %s, and x is %s; make x end in those sizes",
                               lehr_type_text(g, &config->shape), lehr_type_text(g, &n->type));
    }
    const double epsilon = n->type.dtype == LEHR_F64 ? DBL_EPSILON : (double)FLT_EPSILON;
    const lehr_value y =
        normalize(g, x, (lehr_ints){config->shape.rank, axes}, config->eps != 0 ? config->eps : epsilon);
    return affine(g, self, y, first);
}

static lehr_value layer_norm_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return over_last_axes(g, self, x, "layer_norm", lehr_standardize);
}

static lehr_value rms_norm_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    return over_last_axes(g, self, x, "rms_norm", lehr_rms_normalize);
}

/* Only the channels are split, so that the other axes keep whatever layout suits their neighbours. */
static lehr_value group_norm_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const char *op = "group_norm";
    const norm_config *config = self->config;
    const lehr_size channels = config->shape.size[0];
    const lehr_node *n = lehr_check_float(g, op, x);
    if (!n || !lehr_check_rank(g, op, n->type.rank + 1))
        return LEHR_NO_VALUE;
    if (n->type.rank < 2 || !lehr_sizes_agree(g, op, n->type.size[1], channels))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, op,
                           "the layer has %" PRId64 " channels, and x is %s; give it [N,%" PRId64 ",...]",
                           channels.code, lehr_type_text(g, &n->type), channels.code);
    const lehr_type whole = lehr_with_size(&n->type, 1, channels);
    lehr_size split[LEHR_MAX_RANK] = {whole.size[0], lehr_fixed(config->groups),
                                      lehr_fixed(channels.code / config->groups)};
    int64_t within_group[LEHR_MAX_RANK] = {2};
    for (int axis = 2; axis < whole.rank; axis++) {
        split[axis + 1] = whole.size[axis];
        within_group[axis - 1] = axis + 1;
    }
    const lehr_value groups = lehr_reshape(g, lehr_emit_assume(g, x, &whole), (lehr_shape){whole.rank + 1, split});
    const lehr_value y = lehr_standardize(g, groups, (lehr_ints){whole.rank - 1, within_group}, config->eps);
    return affine(g, self, lehr_reshape(g, y, (lehr_shape){whole.rank, whole.size}), 1);
}

static bool check_settings(lehr_context *context, const char *call, lehr_ints shape, double eps) {
    if (shape.count < 1 || shape.count > LEHR_MAX_RANK || !shape.at)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: the shape has %d sizes; give 1 to %d, as in LEHR_INTS(768)",
                         call, shape.count, LEHR_MAX_RANK);
    for (int i = 0; i < shape.count; i++)
        if (shape.at[i] < 1)
            return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: a size is %" PRId64 "; use at least 1", call,
                             shape.at[i]);
    if (!(isfinite(eps) && eps >= 0))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: eps is %g; use a small positive number, such as 1e-5", call,
                         eps);
    return true;
}

static lehr_module *create_norm(lehr_context *context, const norm_kind *kind, lehr_ints shape, int64_t groups,
                                const lehr_norm_options *options) {
    const lehr_norm_options o = options ? *options : (lehr_norm_options){0};
    if (!check_settings(context, kind->call, shape, o.eps))
        return NULL;
    norm_config config = {.groups = groups, .eps = o.eps != 0 ? o.eps : kind->default_eps};
    for (int i = 0; i < shape.count; i++)
        lehr_append_axis(&config.shape, lehr_fixed(shape.at[i]));
    lehr_module *layer = lehr_layer_create(context, kind->kind, kind->forward, &config, sizeof config);
    if (!o.no_affine)
        lehr_add_filled(layer, "weight", shape, 1);
    if (!o.no_affine && !o.no_bias && kind->has_bias)
        lehr_add_filled(layer, "bias", shape, 0);
    return lehr_layer_finish(layer);
}

lehr_module *lehr_nn_layer_norm(lehr_context *context, lehr_ints shape, const lehr_norm_options *options) {
    static const norm_kind kind = {"nn_layer_norm", "LayerNorm", layer_norm_forward, 1e-5, true};
    return create_norm(context, &kind, shape, 1, options);
}

lehr_module *lehr_nn_rms_norm(lehr_context *context, lehr_ints shape, const lehr_norm_options *options) {
    static const norm_kind kind = {"nn_rms_norm", "RMSNorm", rms_norm_forward, 0 /* that of x's dtype */, false};
    return create_norm(context, &kind, shape, 1, options);
}

lehr_module *lehr_nn_group_norm(lehr_context *context, int64_t groups, int64_t channels,
                                const lehr_norm_options *options) {
    static const norm_kind kind = {"nn_group_norm", "GroupNorm", group_norm_forward, 1e-5, true};
    if (groups < 1 || channels % groups != 0) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "nn_group_norm: %" PRId64 " channels do not split into %" PRId64 " groups; use a positive divisor",
                  channels, groups);
        return NULL;
    }
    return create_norm(context, &kind, LEHR_INTS(channels), groups, options);
}
