/* Pretrained weights, in the folders that Hugging Face's libraries read and write. Part of liblehr_train.
 * docs/models.md has more. */
#ifndef LEHR_PRETRAINED_H
#define LEHR_PRETRAINED_H

#include "image.h"
#include "models.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The paths of a pretrained model's files. */
typedef struct {
    const char *folder;
    const char *weights;             /* a safetensors file, or the index of several */
    const char *config;              /* config.json; NULL if there is none */
    const char *tokenizer;           /* tokenizer.json; likewise */
    const char *commit;              /* of a model from the Hub, which "NAME@COMMIT" always gives again; else NULL */
    const char *const *ignored_keys; /* shell patterns for keys of its configs that lehr would refuse as unknown */
    int ignored_key_count;
} lehr_pretrained;

/* `source` is a folder, a safetensors file, or a name on the Hugging Face Hub such as "distilbert/distilgpt2", which
 * may end in "@REVISION". A name's files are fetched into Hugging Face's cache, unless they are there. */
const lehr_pretrained *lehr_find_pretrained(lehr_context *context, const char *source);

typedef enum { LEHR_NO_ARCHITECTURE, LEHR_GPT2, LEHR_LLAMA, LEHR_RESNET, LEHR_VIT } lehr_architecture;

/* A model's architecture, and the options of that one. */
typedef struct {
    lehr_architecture architecture;
    lehr_gpt2_options gpt2;
    lehr_llama_options llama;
    lehr_resnet_options resnet;
    int resnet_depth;
    lehr_vit_options vit;
    lehr_ints end_tokens;           /* at which a language model's text ends */
    const char *const *class_names; /* of a classifier's outputs */
    int64_t class_name_count;       /* 0 if they have no names */
    lehr_image_options images;      /* what lehr_save_pretrained states; by default what the origin does */
} lehr_model_config;

/* Reads Transformers' or timm's config.json, and refuses one that asks for what lehr's models do not do. The caller may
 * change the result, for less dropout or other classes. */
lehr_model_config lehr_read_model_config(lehr_context *context, const lehr_pretrained *pretrained);
/* How the model's images are prepared, as timm's pretrained_cfg, Transformers' preprocessor_config.json or a run's
 * preprocessing.json states it. All zeros if none does. */
lehr_image_options lehr_read_image_options(lehr_context *context, const lehr_pretrained *pretrained);
/* With new weights. */
lehr_module *lehr_model_from_config(lehr_context *context, const lehr_model_config *config);

/* A pattern is as in the shell, and stands for each tensor whose name it matches, and for all in and below each module
 * whose path it matches: "fc", "transformer.h.[0-3]", "*.bias". One that matches nothing is an error. */

/* lehr_load_state, which also takes shards and the names under which its own models are published. What the
 * patterns name keeps its values, and so does the head of a ResNet or a ViT that has other classes than the weights. */
lehr_status lehr_load_pretrained(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                                 const char *const *patterns, int count);
/* lehr_set_frozen for the parameters that the pattern names. */
void lehr_freeze_matching(lehr_module *model, const char *pattern, bool frozen);

/* Writes model.safetensors and config.json, for from_pretrained and lehr_find_pretrained. `origin` may be NULL. If not,
 * the rest of its config and its tokenizer's files are written too. */
lehr_status lehr_save_pretrained(lehr_context *context, lehr_module *model, const lehr_model_config *config,
                                 const lehr_pretrained *origin, const char *folder);

#ifdef __cplusplus
}
#endif
#endif
