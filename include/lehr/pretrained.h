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
    const char *weights;   /* a safetensors file, or the index of several */
    const char *config;    /* config.json; NULL if there is none */
    const char *tokenizer; /* tokenizer.json; likewise */
    const char *commit;    /* of a model from the Hub, so that "NAME@COMMIT" fetches the same files; else NULL */
    /* shell patterns for config keys to ignore, instead of rejecting them as unknown */
    const char *const *ignored_keys;
    int ignored_key_count;
} lehr_pretrained;

/* `source` is a folder, a safetensors file, or a name on the Hugging Face Hub such as "distilbert/distilgpt2", which
 * may end in "@REVISION". A name's files are fetched into Hugging Face's cache, unless they are there. */
const lehr_pretrained *lehr_find_pretrained(lehr_context *context, const char *source);

typedef enum { LEHR_NO_ARCHITECTURE, LEHR_GPT2, LEHR_LLAMA, LEHR_RESNET, LEHR_VIT } lehr_architecture;

/* A model's architecture. Only the options of that architecture are used. */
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
    lehr_image_options images;      /* the preprocessing that lehr_save_pretrained writes; default that of `origin` */
} lehr_model_config;

/* Reads a config.json of Transformers or timm, and rejects one that needs features that lehr's models lack. The caller
 * may change the result, for example its dropout or its classes. */
lehr_model_config lehr_read_model_config(lehr_context *context, const lehr_pretrained *pretrained);
/* How the model's images are prepared, as timm's pretrained_cfg, Transformers' preprocessor_config.json or a run's
 * preprocessing.json states it. All zeros if none does. */
lehr_image_options lehr_read_image_options(lehr_context *context, const lehr_pretrained *pretrained);
/* Builds the model with newly initialised weights. */
lehr_module *lehr_model_from_config(lehr_context *context, const lehr_model_config *config);

/* A pattern is a shell glob. It selects each tensor whose name matches, and all tensors in and below each module whose
 * path matches: "fc", "transformer.h.[0-3]", "*.bias". A pattern that matches nothing is an error. */

/* Like lehr_load_state, but also reads sharded files, and the tensor names under which lehr's models are published.
 * Tensors that the patterns select keep their values. So does the head of a ResNet or a ViT whose number of classes
 * differs from the file's. */
lehr_status lehr_load_pretrained(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                                 const char *const *patterns, int count);
/* lehr_set_frozen for the parameters that the pattern names. */
void lehr_freeze_matching(lehr_module *model, const char *pattern, bool frozen);

/* Writes model.safetensors and config.json, for from_pretrained and lehr_find_pretrained. If `origin` is not NULL, the
 * rest of its config and its tokenizer's files are written too. */
lehr_status lehr_save_pretrained(lehr_context *context, lehr_module *model, const lehr_model_config *config,
                                 const lehr_pretrained *origin, const char *folder);

#ifdef __cplusplus
}
#endif
#endif
