/* What the files of this folder share, and the command needs of them. */
#ifndef LEHR_PRETRAINED_PRIVATE_H
#define LEHR_PRETRAINED_PRIVATE_H

#include <jansson.h>
#include <lehr/pretrained.h>
#include <lehr/run_folder.h>

#include "base/arena.h"
#include "data/formats/json_file.h"
#include "train/earlier_runs.h"

#define LEHR_CONFIG_FILE "config.json"
#define LEHR_TOKENIZER_FILE "tokenizer.json"
#define LEHR_INDEX_FILE "model.safetensors.index.json"
#define LEHR_GENERATION_FILE "generation_config.json"

enum { LEHR_COMMIT_DIGITS = 40 };

typedef LEHR_LIST(const char *) lehr_names;
typedef LEHR_LIST(lehr_run_file) lehr_run_files;

/* The small files that travel with a model's weights, but for its config. The list ends with NULL. */
extern const char *const lehr_companion_files[];

/* Serialises JSON for a file, into the context's arena. It releases `root`, which may be NULL. NULL on failure. */
const char *lehr_json_text(lehr_context *context, json_t *root);
const char *lehr_parent_folder(lehr_arena *arena, const char *path);
/* The path of a file in the model's folder; NULL if it is not there. */
const char *lehr_pretrained_file(lehr_context *context, const lehr_pretrained *pretrained, const char *name);

/* Adds the names of the files that an index lists, each once. */
bool lehr_list_shards(lehr_context *context, const char *index_path, lehr_names *shards);

/* lehr_load_pretrained, which leaves an error pending. A model that gets BlurPool afterwards also takes the weights of
 * one that had it. */
bool lehr_load_before_surgery(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                              const char *const *patterns, int count, bool gets_blurpool);

/* Whether the text has the form of a name on the Hub. */
bool lehr_is_hub_name(const char *source);
/* "NAME@COMMIT", which names the same files wherever a branch moves. With no commit it is `source`. */
const char *lehr_pinned_source(lehr_arena *arena, const char *source, const char *commit);
/* Downloads the model if needed, and returns its folder in Hugging Face's cache, which is named after the commit. */
const char *lehr_fetch_from_hub(lehr_context *context, const char *source);
/* Whether a file that the cache lacks may still be part of the model, because the Hub could not be reached. */
bool lehr_hub_may_have(lehr_context *context, const lehr_pretrained *pretrained, const char *name);

/* Whether a pattern of lehr/pretrained.h stands for the tensor of that name. */
bool lehr_pattern_matches(const char *pattern, const char *name);
/* Whether the name is the module's path, or that of something within it. The root's path is empty. */
bool lehr_is_within_module(const char *name, const char *path);
/* What Transformers 5 calls a module or a tensor in memory, which for a ViT is not its name in a file. */
const char *lehr_name_in_transformers(lehr_arena *arena, const lehr_module *model, const char *name);

/* The path of the layer that gives a ResNet's or a ViT's logits; NULL for another model. */
const char *lehr_head_of(const lehr_module *model);
/* The rows of such a head in the weights' files; 0 if they have none. */
int64_t lehr_stored_classes(lehr_context *context, const lehr_pretrained *pretrained);
/* BF16 or F16, if all the matrices in those files have that dtype; else F32. */
lehr_dtype lehr_stored_dtype(lehr_context *context, const lehr_pretrained *pretrained);
/* Changes the dtype of the frozen weights of linear layers and embeddings. Their values are lost, so call it before
 * loading them. */
void lehr_narrow_frozen_weights(lehr_module *model, lehr_dtype dtype);
/* Gives each class of the model the row of that head that `rows` names for it. */
bool lehr_load_head_rows(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                         const int64_t *rows);

/* The text of config.json, in the context's arena. `origin` may be NULL. */
const char *lehr_config_text(lehr_context *context, const lehr_model_config *config, const lehr_pretrained *origin);
/* Adds all that lehr_save_pretrained writes beside the weights. */
bool lehr_list_model_files(lehr_context *context, const lehr_model_config *config, const lehr_pretrained *origin,
                           lehr_run_files *files);

#endif
