/* A layer with an adapter, and the files that PEFT reads. */
#ifndef LEHR_PRETRAINED_LORA_H
#define LEHR_PRETRAINED_LORA_H

#include <lehr/lora.h>

#define LEHR_ADAPTER_FOLDER "adapter"
#define LEHR_ADAPTER_CONFIG_FILE "adapter_config.json"
#define LEHR_ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

/* The adapted layer has the base layer's parameters under their own names, and the children lora_A and lora_B. */
typedef struct {
    lehr_module *base;
    int64_t rank;
    double alpha, dropout;
    bool is_transposed; /* the weight is [inputs, outputs], as in GPT-2 */
} lehr_adapter;

/* NULL for a module of any other kind. */
const lehr_adapter *lehr_adapter_of(const lehr_module *layer);
bool lehr_has_adapters(lehr_module *model);
/* Whether a tensor of that name is an adapter's. */
bool lehr_is_adapter_name(const char *name);
/* A new tensor with the elements as f32, sharded if this one is. NULL on failure. */
lehr_tensor *lehr_widened(const lehr_tensor *tensor);
/* Adds the product of the layer's adapter to an f32 weight, unless an error is pending. Collective if it is sharded. */
void lehr_add_adapter(lehr_tensor *weight, lehr_module *layer);

/* Each leaves an error pending. */

/* In the context's arena; NULL on failure, as when PEFT has no way to say what is trained. */
const char *lehr_adapter_config_text(lehr_context *context, lehr_module *model, const char *base);
bool lehr_save_adapter_weights(lehr_context *context, lehr_module *model, const char *path);
/* lehr_save_state for the model as it would be after lehr_merge_lora, with all floats of 16 bits as f32. It holds one
 * tensor at a time. */
bool lehr_save_merged(lehr_context *context, lehr_module *model, const char *path);

#endif
