/* Modules: a tree of named parameters and buffers with a forward function, as in torch.nn. */
#ifndef LEHR_NN_H
#define LEHR_NN_H

#include "ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_module lehr_module;
typedef lehr_value lehr_forward(lehr_graph *g, lehr_module *self, lehr_value x);

/* A module of the caller's own, in training mode. `kind` is its class name, such as "Block".
 * `forward` may be NULL for a module that only holds others. */
lehr_module *lehr_module_create(lehr_context *context, const char *kind, lehr_forward *forward);
const char *lehr_module_kind(const lehr_module *module);
/* Keeps a copy of what the forward function needs to know, for lehr_module_config to give back. */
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

/* Records the module's forward function. */
lehr_value lehr_call(lehr_graph *g, lehr_module *module, lehr_value x);

/* Sets the mode of the module and of all below it. */
void lehr_set_training(lehr_module *module, bool training);
bool lehr_is_training(const lehr_module *module);

/* Returns false to end the walk. `name` is valid during the call. */
typedef bool lehr_state_visitor(void *user, const char *name, lehr_tensor *tensor, bool is_parameter);
/* Visits the parameters and buffers with the names and in the order of PyTorch's state_dict, so a tied tensor once
 * for each of its names. False if the visitor ended the walk, or on an error. */
bool lehr_visit_state(lehr_module *module, lehr_state_visitor *visit, void *user);

/* Layers, in f32, with PyTorch's parameter names and initial distributions. Options are copied. */

/* Calls its children in the order they were added. These are named "0", "1" and so on; lehr_add_module adds more. */
lehr_module *lehr_nn_sequential(lehr_context *context, lehr_module *const *layers, int count);
lehr_module *lehr_nn_linear(lehr_context *context, int64_t inputs, int64_t outputs, bool bias);
lehr_module *lehr_nn_conv2d(lehr_context *context, int64_t inputs, int64_t outputs, int64_t kernel_height,
                            int64_t kernel_width, bool bias, const lehr_conv2d_options *options);

typedef struct {
    double eps;      /* default 1e-5 */
    double momentum; /* default 0.1 */
} lehr_batch_norm_options;

/* BatchNorm1d, 2d and 3d in one: x is [N, channels, ...]. Training refuses a batch with one value per channel. */
lehr_module *lehr_nn_batch_norm(lehr_context *context, int64_t channels, const lehr_batch_norm_options *options);
lehr_module *lehr_nn_relu(lehr_context *context);
/* Merges all axes but the first. */
lehr_module *lehr_nn_flatten(lehr_context *context);
lehr_module *lehr_nn_max_pool2d(lehr_context *context, const lehr_pool2d_options *options);
lehr_module *lehr_nn_avg_pool2d(lehr_context *context, const lehr_pool2d_options *options);
lehr_module *lehr_nn_adaptive_avg_pool2d(lehr_context *context, int64_t height, int64_t width);

#ifdef __cplusplus
}
#endif
#endif
