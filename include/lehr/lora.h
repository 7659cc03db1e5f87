/* LoRA: training a product of two thin matrices beside each frozen linear layer, as PEFT does. Part of liblehr_train.
 * docs/language-models.md has more. */
#ifndef LEHR_LORA_H
#define LEHR_LORA_H

#include "pretrained.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A field left at zero takes its default. */
typedef struct {
    int64_t rank;   /* default 8 */
    double alpha;   /* the product is scaled by alpha / rank; default twice the rank */
    double dropout; /* of an adapter's input */
    /* A layer's last name, such as "q_proj", or a pattern of lehr/pretrained.h. By default all linear layers but a
     * language model's head. */
    const char *const *targets;
    int target_count;
} lehr_lora_options;

/* Adds the modules lora_A and lora_B to each target whose weight is frozen. They start with no effect on the output.
 * Freeze the model before this call, and make the optimizer after it. `options` may be NULL. */
void lehr_apply_lora(lehr_module *model, const lehr_lora_options *options);
/* Adds each adapter's product to its layer's weight, which becomes f32, and takes the adapter away. */
void lehr_merge_lora(lehr_module *model);

/* Writes the adapters, and all other modules that are not frozen, for PEFT's from_pretrained. `base` is the name or the
 * folder of the model that they belong to. lehr_save_pretrained writes the merged model. */
lehr_status lehr_save_adapter(lehr_context *context, lehr_module *model, const char *base, const char *folder);

#ifdef __cplusplus
}
#endif
#endif
