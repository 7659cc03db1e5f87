/* BatchNorm, for inputs of any rank from 2 up. */
#include <inttypes.h>
#include <math.h>

#include <lehr/dist.h>

#include "nn/module.h"
#include "ops/checks.h"

typedef struct {
    int64_t channels;
    double eps, momentum;
    bool is_synchronised;
} batch_norm_config;

/* A tensor of the layer as [channels, 1, ...], which broadcasts against x. */
static lehr_value per_channel(lehr_graph *g, lehr_module *self, const char *name, lehr_value x) {
    const batch_norm_config *config = self->config;
    lehr_size size[LEHR_MAX_RANK] = {lehr_fixed(config->channels)};
    const int rank = lehr_shape_of(g, x).rank - 1;
    for (int axis = 1; axis < rank; axis++)
        size[axis] = lehr_fixed(1);
    return lehr_reshape(g, lehr_parameter(g, self, name), (lehr_shape){rank, size});
}

static void move_average(lehr_graph *g, lehr_module *self, const char *name, lehr_value of_batch, lehr_value moves) {
    const batch_norm_config *config = self->config;
    lehr_tensor *running = lehr_get_tensor(self, name);
    const lehr_value old = lehr_input(g, running);
    const lehr_value kept = lehr_mul(g, old, lehr_constant(g, 1 - config->momentum));
    const lehr_value moved = lehr_add(g, kept, lehr_mul(g, of_batch, lehr_constant(g, config->momentum)));
    lehr_assign(g, running, lehr_where(g, moves, moved, old));
}

/* A variance can overflow under a finite loss, since the output is then 0. It is finite only if the mean is too. Gives
 * whether the running statistics may take it in. */
static lehr_value check_variance(lehr_graph *g, lehr_value variance, lehr_value has_samples) {
    const lehr_value largest = lehr_amax(g, variance, LEHR_ALL_AXES, false), is_finite = lehr_isfinite(g, largest);
    if (g->agreed_requirements > 0) /* after lehr_minimize, other ranks could not learn of a refusal */
        return lehr_logical_and(g, has_samples, is_finite);
    lehr_require_for(g, "batch_norm", lehr_logical_or(g, is_finite, lehr_logical_not(g, has_samples)), largest,
                     "the batch's variance is not finite", "scale the inputs down, or lower the learning rate");
    if (!lehr_stopped(g))
        g->requirements.at[g->requirements.count - 1].is_secondary = true;
    return has_samples;
}

/* An empty batch has no statistics, and leaves the running ones as they are. */
static void track(lehr_graph *g, lehr_module *self, lehr_value mean, lehr_value variance, lehr_value has_samples) {
    const lehr_value moves = check_variance(g, variance, has_samples);
    move_average(g, self, "running_mean", mean, moves);
    move_average(g, self, "running_var", variance, moves);
    lehr_tensor *batches = lehr_get_tensor(self, "num_batches_tracked");
    const lehr_value so_far = lehr_input(g, batches);
    lehr_assign(g, batches, lehr_add(g, so_far, lehr_integer(g, 1)));
}

/* The mean over `axes` and over the ranks, which hold `count` samples in all. */
static lehr_value mean_of_all_ranks(lehr_graph *g, lehr_value x, lehr_ints axes, lehr_value count) {
    const lehr_value sum = lehr_sum_over_ranks(g, lehr_sum(g, x, axes, true));
    return lehr_div(g, sum, lehr_maximum(g, count, lehr_constant(g, 1)));
}

static lehr_value standardize_by_all_ranks(lehr_graph *g, lehr_module *self, lehr_value x, lehr_ints axes,
                                           lehr_size samples) {
    const batch_norm_config *config = self->config;
    const lehr_value total = lehr_sum_over_ranks(g, lehr_size_value(g, samples));
    lehr_require_for(g, "batch_norm", lehr_ne(g, total, lehr_integer(g, 1)), total,
                     "training needs more than one value per channel",
                     "use a larger batch, or drop the last short one");
    const lehr_value count = lehr_emit_conversion(g, total, lehr_dtype_of(g, x));
    const lehr_value mean = mean_of_all_ranks(g, x, axes, count);
    const lehr_value centred = lehr_sub(g, x, mean);
    const lehr_value variance = mean_of_all_ranks(g, lehr_mul(g, centred, centred), axes, count);
    const lehr_value unbiased = lehr_mul(g, variance, lehr_div(g, count, lehr_sub(g, count, lehr_constant(g, 1))));
    const lehr_value has_samples = lehr_gt(g, total, lehr_integer(g, 0));
    track(g, self, lehr_flatten(g, mean, 0, -1), lehr_flatten(g, unbiased, 0, -1), has_samples);
    return lehr_mul(g, centred, lehr_rsqrt(g, lehr_add(g, variance, lehr_constant(g, config->eps))));
}

static lehr_value standardize_by_batch(lehr_graph *g, lehr_module *self, lehr_value x) {
    const batch_norm_config *config = self->config;
    const lehr_shape shape = lehr_shape_of(g, x);
    int64_t other_axes[LEHR_MAX_RANK] = {0};
    lehr_size samples = shape.size[0];
    for (int axis = 2; axis < shape.rank; axis++) {
        other_axes[axis - 1] = axis;
        samples = lehr_size_mul(g, samples, shape.size[axis]);
    }
    const lehr_ints axes = {shape.rank - 1, other_axes};
    if (config->is_synchronised && g->rank_count > 1)
        return standardize_by_all_ranks(g, self, x, axes, samples);
    if (lehr_peek_size(g, samples) == 1)
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "batch_norm",
                           "training needs more than one value per channel, and x is %s; use a larger batch, drop the "
                           "last short one, or switch to evaluation",
                           lehr_type_text(g, lehr_type_of(g, x)));
    const lehr_value count = lehr_size_value(g, samples);
    const lehr_value has_samples = lehr_gt(g, count, lehr_integer(g, 0));
    const lehr_value mean = lehr_mean(g, x, axes, false);
    track(g, self, mean, lehr_var(g, x, axes, 1, false), has_samples);
    return lehr_standardize_unchecked(g, x, axes, config->eps);
}

static lehr_value standardize_by_history(lehr_graph *g, lehr_module *self, lehr_value x) {
    const batch_norm_config *config = self->config;
    const lehr_value centred = lehr_sub(g, x, per_channel(g, self, "running_mean", x));
    const lehr_value variance = per_channel(g, self, "running_var", x);
    return lehr_mul(g, centred, lehr_rsqrt(g, lehr_add(g, variance, lehr_constant(g, config->eps))));
}

static lehr_value batch_norm_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const batch_norm_config *config = self->config;
    const lehr_shape shape = lehr_shape_of(g, x);
    if (lehr_stopped(g))
        return LEHR_NO_VALUE;
    if (shape.rank < 2 || !lehr_sizes_agree(g, "batch_norm", shape.size[1], lehr_fixed(config->channels)))
        return lehr_refuse(g, LEHR_ERROR_SHAPE, "batch_norm",
                           "the layer has %" PRId64 " channels, and x is %s; give it [N,%" PRId64 ",...]",
                           config->channels, lehr_type_text(g, lehr_type_of(g, x)), config->channels);
    const lehr_value y = self->training ? standardize_by_batch(g, self, x) : standardize_by_history(g, self, x);
    const lehr_value scaled = lehr_mul(g, y, per_channel(g, self, "weight", x));
    return lehr_add(g, scaled, per_channel(g, self, "bias", x));
}

static lehr_tensor *filled(lehr_context *context, int64_t channels, double value) {
    lehr_tensor *tensor = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(channels));
    lehr_tensor_fill(tensor, value);
    return tensor;
}

static bool check_config(lehr_context *context, const batch_norm_config *config) {
    if (config->channels < 1)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT, "nn_batch_norm: it has %" PRId64 " channels; use at least 1",
                         config->channels);
    if (!(isfinite(config->eps) && config->eps > 0))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "nn_batch_norm: eps is %g; use a small positive number, such as 1e-5", config->eps);
    if (!(config->momentum > 0 && config->momentum <= 1))
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "nn_batch_norm: momentum is %g; use a number above 0 and at most 1, such as 0.1",
                         config->momentum);
    return true;
}

lehr_module *lehr_nn_batch_norm(lehr_context *context, int64_t channels, const lehr_batch_norm_options *options) {
    const batch_norm_config config = {
        .channels = channels,
        .eps = options && options->eps != 0 ? options->eps : 1e-5,
        .momentum = options && options->momentum != 0 ? options->momentum : 0.1,
    };
    if (!check_config(context, &config))
        return NULL;
    lehr_module *layer = lehr_layer_create(context, "BatchNorm", batch_norm_forward, &config, sizeof config);
    lehr_add_filled(layer, "weight", LEHR_INTS(channels), 1);
    lehr_add_filled(layer, "bias", LEHR_INTS(channels), 0);
    lehr_add_buffer(layer, "running_mean", filled(context, channels, 0));
    lehr_add_buffer(layer, "running_var", filled(context, channels, 1));
    lehr_add_buffer(layer, "num_batches_tracked", lehr_tensor_create(context, LEHR_I64, LEHR_SCALAR));
    return lehr_layer_finish(layer);
}

static bool synchronise(void *user, const char *path, lehr_module *module) {
    (void)user, (void)path;
    if (module->forward == batch_norm_forward) {
        batch_norm_config config = *(const batch_norm_config *)module->config;
        config.is_synchronised = true;
        lehr_module_set_config(module, &config, sizeof config);
    }
    return true;
}

void lehr_sync_batch_norm(lehr_module *model) {
    if (model && synchronise(NULL, "", model))
        lehr_visit_modules(model, synchronise, NULL);
}
