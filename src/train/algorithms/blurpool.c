/* BlurPool: a low-pass filter before each downsampling, so that a small shift of the image changes little. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <lehr/lehr.h>

enum { TAPS = 3, DEFAULT_MIN_CHANNELS = 16 };
static const char blur_conv_kind[] = "BlurConv2d";

/* [1 2 1] by [1 2 1], over 16, for each channel. */
static lehr_tensor *make_filter(lehr_context *context, int64_t channels) {
    static const double taps[TAPS] = {0.25, 0.5, 0.25};
    lehr_tensor *filter = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(channels, 1, TAPS, TAPS));
    for (int64_t i = 0; filter && i < lehr_tensor_count(filter); i++)
        lehr_tensor_set(filter, i, taps[i / TAPS % TAPS] * taps[i % TAPS]);
    return filter;
}

static lehr_value blur(lehr_graph *g, lehr_value x, lehr_tensor *filter, const int64_t stride[2]) {
    const int64_t channels = lehr_size_now(g, lehr_size_of(g, x, 1));
    const lehr_shape shape = LEHR_SHAPE(lehr_fixed(channels), lehr_fixed(1), lehr_fixed(TAPS), lehr_fixed(TAPS));
    const lehr_value weight = lehr_broadcast_to(g, lehr_cast(g, lehr_input(g, filter), lehr_dtype_of(g, x)), shape);
    const lehr_conv2d_options options = {.stride = {stride[0], stride[1]}, .padding = {1, 1}, .groups = channels};
    return lehr_conv2d(g, x, weight, LEHR_NO_VALUE, &options);
}

/* Pooling. */

typedef struct {
    lehr_pool2d_options pool;
    lehr_tensor *filter;
} blur_pool;

static lehr_value blur_pool_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const blur_pool *config = lehr_module_config(self);
    lehr_pool2d_options dense = config->pool;
    dense.stride[0] = dense.stride[1] = 1;
    return blur(g, lehr_max_pool2d(g, x, &dense), config->filter, config->pool.stride);
}

static lehr_module *make_blur_pool(lehr_module *pool, const lehr_blurpool_options *options) {
    lehr_context *context = lehr_module_context(pool);
    const blur_pool config = {*lehr_max_pool2d_options_of(pool), make_filter(context, 1)};
    lehr_module *module = lehr_module_create(context, "BlurMaxPool2d", blur_pool_forward);
    lehr_module_set_config(module, &config, sizeof config);
    if (!options->keep_names)
        lehr_add_buffer(module, "filt2d", config.filter);
    return module;
}

/* Convolution. */

static bool adopt_parameter(void *module, const char *name, lehr_tensor *tensor, bool is_parameter) {
    return !is_parameter || lehr_add_parameter(module, name, tensor);
}

static lehr_value dense_conv_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_value weight = lehr_parameter(g, self, "weight");
    return lehr_conv2d(g, x, weight, lehr_parameter(g, self, "bias"), lehr_module_config(self));
}

/* The convolution at stride 1, with the very same parameters, which an optimizer may already hold. */
static lehr_module *without_stride(lehr_module *conv) {
    lehr_conv2d_options options = *lehr_conv2d_options_of(conv);
    options.stride[0] = options.stride[1] = 1;
    lehr_module *dense = lehr_module_create(lehr_module_context(conv), "Conv2d", dense_conv_forward);
    lehr_module_set_config(dense, &options, sizeof options);
    lehr_visit_state(conv, adopt_parameter, dense);
    return dense;
}

typedef struct {
    bool blur_last;
    int64_t stride[2];
    lehr_tensor *filter;
    lehr_module *unlisted_conv; /* with keep_names, where it is no child */
} blur_conv;

static lehr_value blur_conv_forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const blur_conv *config = lehr_module_config(self);
    lehr_module *conv = config->unlisted_conv ? config->unlisted_conv : lehr_get_module(self, "conv");
    if (config->blur_last)
        return blur(g, lehr_call(g, conv, x), config->filter, config->stride);
    return lehr_call(g, conv, blur(g, x, config->filter, (const int64_t[]){1, 1}));
}

static int64_t outputs_of(lehr_module *conv) { return lehr_tensor_shape(lehr_get_tensor(conv, "weight")).at[0]; }

static int64_t inputs_of(lehr_module *conv) {
    return lehr_tensor_shape(lehr_get_tensor(conv, "weight")).at[1] * lehr_conv2d_options_of(conv)->groups;
}

static lehr_module *make_blur_conv(lehr_module *conv, const lehr_blurpool_options *options) {
    lehr_context *context = lehr_module_context(conv);
    const int64_t *stride = lehr_conv2d_options_of(conv)->stride;
    lehr_module *inner = options->blur_last ? without_stride(conv) : conv;
    const blur_conv config = {
        .blur_last = options->blur_last,
        .stride = {stride[0], stride[1]},
        .filter = make_filter(context, options->blur_last ? outputs_of(conv) : inputs_of(conv)),
        .unlisted_conv = options->keep_names ? inner : NULL,
    };
    lehr_module *module = lehr_module_create(context, blur_conv_kind, blur_conv_forward);
    lehr_module_set_config(module, &config, sizeof config);
    if (options->keep_names) {
        lehr_visit_state(conv, adopt_parameter, module);
    } else {
        lehr_add_module(module, "conv", inner);
        lehr_add_buffer(module, "blur_filter", config.filter);
    }
    return module;
}

/* The surgery. */

typedef struct {
    lehr_module *model;
    lehr_blurpool_options options;
    int replaced;
} surgery;

/* Whether an earlier surgery has wrapped the convolution at `path`. */
static bool is_blurred(lehr_module *model, const char *path) {
    const char *dot = strrchr(path, '.');
    char *parent_path = dot ? strndup(path, (size_t)(dot - path)) : NULL;
    if (dot && !parent_path)
        lehr_fail(lehr_module_context(model), LEHR_ERROR_MEMORY, "blurpool: out of memory; use a smaller model");
    const lehr_module *parent = parent_path ? lehr_get_module(model, parent_path) : model;
    free(parent_path);
    return strcmp(lehr_module_kind(parent), blur_conv_kind) == 0;
}

static bool wants_conv(const surgery *s, const char *path, lehr_module *module) {
    const lehr_conv2d_options *conv = lehr_conv2d_options_of(module);
    return conv && !s->options.keep_convs && (conv->stride[0] > 1 || conv->stride[1] > 1) &&
           inputs_of(module) >= s->options.min_channels && !is_blurred(s->model, path);
}

static bool operate(void *user, const char *path, lehr_module *module) {
    surgery *s = user;
    const bool wants_pool = lehr_max_pool2d_options_of(module) && !s->options.keep_maxpools;
    if (!wants_pool && !wants_conv(s, path, module))
        return true;
    s->replaced++;
    lehr_module *blurred = wants_pool ? make_blur_pool(module, &s->options) : make_blur_conv(module, &s->options);
    return lehr_replace_module(s->model, path, blurred);
}

lehr_module *lehr_apply_blurpool(lehr_module *model, const lehr_blurpool_options *options) {
    if (!model)
        return NULL;
    lehr_context *context = lehr_module_context(model);
    surgery s = {.model = model, .options = options ? *options : (lehr_blurpool_options){0}};
    if (s.options.min_channels < 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "blurpool: min_channels is %" PRId64 "; use 1 or more",
                  s.options.min_channels);
    if (s.options.min_channels == 0)
        s.options.min_channels = DEFAULT_MIN_CHANNELS;
    if (lehr_failed(context) || !lehr_visit_modules(model, operate, &s) || lehr_failed(context))
        return NULL;
    if (s.replaced == 0)
        lehr_warn(context,
                  "blurpool changed nothing in %s; it replaces MaxPool2d modules, and Conv2d modules with a stride and "
                  "at least %" PRId64 " input channels",
                  lehr_module_kind(model), s.options.min_channels);
    return model;
}

static lehr_status on_event(void *options, lehr_event event, lehr_train_state *state) {
    if (event == LEHR_EVENT_INIT)
        lehr_apply_blurpool(state->options->model, options);
    return lehr_take_status(state->context);
}

lehr_callback *lehr_blurpool(lehr_context *context, const lehr_blurpool_options *options) {
    lehr_blurpool_options copy = options ? *options : (lehr_blurpool_options){0};
    return lehr_callback_create(context, on_event, &copy, sizeof copy);
}
