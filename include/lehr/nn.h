/* Modules: a tree of named parameters and buffers with a forward function, as in torch.nn. */
#ifndef LEHR_NN_H
#define LEHR_NN_H

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_module lehr_module;
typedef lehr_value lehr_forward(lehr_graph *g, lehr_module *self, lehr_value x);

/* Creates a custom module, in training mode. `kind` is its class name, such as "Block". `forward` may be NULL for a
 * module that only holds others. */
lehr_module *lehr_module_create(lehr_context *context, const char *kind, lehr_forward *forward);
const char *lehr_module_kind(const lehr_module *module);
lehr_context *lehr_module_context(const lehr_module *module);
/* Stores a copy of the forward function's settings, which lehr_module_config returns. */
void lehr_module_set_config(lehr_module *module, const void *config, size_t bytes);
const void *lehr_module_config(const lehr_module *module);

/* Names hold no dot, and are unique within a module. Each call returns what it added. Adding a module or a tensor under
 * several names ties them; no module may come to contain itself. A parameter is f32 or f64. */
lehr_module *lehr_add_module(lehr_module *module, const char *name, lehr_module *child);
lehr_tensor *lehr_add_parameter(lehr_module *module, const char *name, lehr_tensor *tensor);
lehr_tensor *lehr_add_buffer(lehr_module *module, const char *name, lehr_tensor *tensor);

/* Look up a name, or a dotted path such as "layer1.0.conv1". One that is not there is an error. */
lehr_module *lehr_get_module(lehr_module *module, const char *path);
lehr_tensor *lehr_get_tensor(lehr_module *module, const char *path);
/* The module's own parameter or buffer as an input of the step; LEHR_NO_VALUE, and no error, if it has none such. */
lehr_value lehr_parameter(lehr_graph *g, lehr_module *module, const char *name);

/* Records the module's forward function. */
lehr_value lehr_call(lehr_graph *g, lehr_module *module, lehr_value x);

/* Sets the mode of the module and of all below it. */
void lehr_set_training(lehr_module *module, bool training);
bool lehr_is_training(const lehr_module *module);

/* A frozen parameter gets no gradient and no update, from the next recording until it is unfrozen. */
void lehr_set_frozen(lehr_tensor *parameter, bool frozen);
bool lehr_is_frozen(const lehr_tensor *parameter);
/* lehr_set_frozen for all parameters in and below the module. */
void lehr_set_all_frozen(lehr_module *module, bool frozen);

/* Returns false to end the walk. `name` is valid during the call. */
typedef bool lehr_state_visitor(void *user, const char *name, lehr_tensor *tensor, bool is_parameter);
/* Visits the parameters and buffers with the names and in the order of PyTorch's state_dict, so a tied tensor once
 * for each of its names. False if the visitor ended the walk, or on an error. */
bool lehr_visit_state(lehr_module *module, lehr_state_visitor *visit, void *user);

/* Surgery. Do it before making the optimizer, if it adds parameters. */

/* Returns false to end the walk. `path` is valid during the call. */
typedef bool lehr_module_visitor(void *user, const char *path, lehr_module *module);
/* Visits each submodule below `root`, once for each place that holds it, and children before their parent. So the
 * visitor may replace the module that it is given, and is not called on the replacement. Returns false if the visitor
 * ended the walk, or on an error. */
bool lehr_visit_modules(lehr_module *root, lehr_module_visitor *visit, void *user);
/* Replaces the module at `path`. `replacement` takes its training mode, and may contain it. Returns `replacement`. */
lehr_module *lehr_replace_module(lehr_module *root, const char *path, lehr_module *replacement);
/* A built-in layer's options, with the defaults filled in; NULL, and no error, for a module of any other kind. A
 * convolution's sizes are those of its "weight". */
const lehr_conv2d_options *lehr_conv2d_options_of(const lehr_module *module);
const lehr_pool2d_options *lehr_max_pool2d_options_of(const lehr_module *module);

/* Layers, in f32, with PyTorch's parameter names and initial distributions. Options are copied. */

/* Calls its children in the order they were added. These are named "0", "1" and so on; lehr_add_module adds more. */
lehr_module *lehr_nn_sequential(lehr_context *context, lehr_module *const *layers, int count);
lehr_module *lehr_nn_linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias);
lehr_module *lehr_nn_embedding(lehr_context *context, int64_t tokens, int64_t width,
                               const lehr_embedding_options *options);
lehr_module *lehr_nn_conv1d(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel, bool bias,
                            const lehr_conv1d_options *options);
lehr_module *lehr_nn_conv2d(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel_height,
                            int64_t kernel_width, bool bias, const lehr_conv2d_options *options);

typedef struct {
    double eps;      /* default 1e-5 */
    double momentum; /* default 0.1 */
} lehr_batch_norm_options;

/* BatchNorm1d, 2d and 3d in one: x is [N, channels, ...]. Training refuses a batch with one value per channel. */
lehr_module *lehr_nn_batch_norm(lehr_context *context, int64_t channels, const lehr_batch_norm_options *options);

typedef struct {
    double eps;     /* default 1e-5; for RMSNorm, the epsilon of x's dtype */
    bool no_affine; /* leaves out the weight and the bias */
    bool no_bias;
} lehr_norm_options;

/* These two normalise over the last axes of x, whose sizes are `shape`. */
lehr_module *lehr_nn_layer_norm(lehr_context *context, lehr_ints shape, const lehr_norm_options *options);
lehr_module *lehr_nn_rms_norm(lehr_context *context, lehr_ints shape, const lehr_norm_options *options);
/* x is [N, channels, ...]. */
lehr_module *lehr_nn_group_norm(lehr_context *context, int64_t groups, int64_t channels,
                                const lehr_norm_options *options);

typedef struct {
    double dropout;     /* of the attention weights, in training */
    int64_t kdim, vdim; /* the widths of keys and values; default `width` */
    bool batch_first;   /* inputs are [N, T, width], and otherwise [T, N, width]; [T, width] is one sample */
    bool no_bias;
} lehr_multihead_attention_options;

/* lehr_call has x attend to itself, with no mask. */
lehr_module *lehr_nn_multihead_attention(lehr_context *context, int64_t width, int64_t heads,
                                         const lehr_multihead_attention_options *options);

/* For T queries and S keys. A float mask is added to the scores. In a bool mask true HIDES a key, as in PyTorch's
 * layer and unlike in lehr_attention. Both masks and is_causal may be combined. */
typedef struct {
    lehr_value key_padding_mask; /* [N, S] */
    lehr_value attn_mask;        /* [T, S] or [N * heads, T, S] */
    bool is_causal;
    lehr_value *weights;   /* if set, receives the attention weights [N, T, S], averaged over the heads */
    bool weights_per_head; /* makes those [N, heads, T, S] */
} lehr_attend_options;

/* Records a MultiheadAttention layer's forward function, with all of its arguments. */
lehr_value lehr_attend(lehr_graph *g, lehr_module *layer, lehr_value query, lehr_value key, lehr_value value,
                       const lehr_attend_options *options);

/* Any function of one value as a layer: lehr_nn_activation(context, "GELU", lehr_gelu). */
typedef lehr_value lehr_activation(lehr_graph *g, lehr_value x);
lehr_module *lehr_nn_activation(lehr_context *context, const char *kind, lehr_activation *function);
lehr_module *lehr_nn_relu(lehr_context *context);
lehr_module *lehr_nn_leaky_relu(lehr_context *context, double negative_slope);
lehr_module *lehr_nn_elu(lehr_context *context, double alpha);
/* Does nothing outside training. */
lehr_module *lehr_nn_dropout(lehr_context *context, double p);
/* Merges all axes but the first. */
lehr_module *lehr_nn_flatten(lehr_context *context);
lehr_module *lehr_nn_max_pool2d(lehr_context *context, const lehr_pool2d_options *options);
lehr_module *lehr_nn_avg_pool2d(lehr_context *context, const lehr_pool2d_options *options);
lehr_module *lehr_nn_adaptive_avg_pool2d(lehr_context *context, int64_t height, int64_t width);
lehr_module *lehr_nn_adaptive_max_pool2d(lehr_context *context, int64_t height, int64_t width);
lehr_module *lehr_nn_max_pool1d(lehr_context *context, const lehr_pool1d_options *options);
lehr_module *lehr_nn_avg_pool1d(lehr_context *context, const lehr_pool1d_options *options);
lehr_module *lehr_nn_adaptive_avg_pool1d(lehr_context *context, int64_t length);
lehr_module *lehr_nn_adaptive_max_pool1d(lehr_context *context, int64_t length);

#ifdef __cplusplus
}
#endif
#endif
