/* What a pretrained model brings to a new run besides its weights: its preprocessing, its tokens and the names of its
 * classes. A trained run has its own, so for one these do nothing. */
#ifndef LEHR_RECIPE_PUBLISHED_H
#define LEHR_RECIPE_PUBLISHED_H

#include "recipe/catalog.h"

/* Reads the keys that name the pretrained model, and finds it unless the plan has it. Collective. */
void lehr_find_published(lehr_run_plan *plan, lehr_setting *model);
/* Puts the model's preprocessing into the keys of `data` that the recipe leaves open. `channels` are those of the
 * images, or 0 for files, which are read into any. */
void lehr_take_published_preprocessing(lehr_run_plan *plan, lehr_setting *data, int64_t channels);
/* The path of the model's tokenizer.json, or NULL for bytes. It fails if the model needs a tokenizer and has none. */
const char *lehr_published_tokenizer(const lehr_run_plan *plan);
/* The path of the layer that gives a ResNet's or a ViT's logits; NULL for another model. */
const char *lehr_published_head(const lehr_run_plan *plan);
/* Whether the plan is to predict with a language model's published weights, as its recipe has not been trained. */
bool lehr_predicts_as_published(const lehr_run_plan *plan);
/* Adds LoRA to a built model, for a trained run too. Then it loads the weights, but for those that `fresh` names, and
 * for a head whose classes have names. */
void lehr_load_published(lehr_run_plan *plan, lehr_texts fresh);
/* Once the data is built, gives each of its classes that class's row of such a head. */
void lehr_match_published_classes(lehr_run_plan *plan);

#endif
