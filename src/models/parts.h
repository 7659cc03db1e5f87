/* What several models share. */
#ifndef LEHR_MODELS_PARTS_H
#define LEHR_MODELS_PARTS_H

#include <lehr/lehr.h>

/* A macro, so that a node keeps the line of the model that called. */
#define CALL(g, self, path, x) lehr_call(g, lehr_get_module(self, path), x)

/* Gives an option that was left at zero its default, and fails if it is negative or absurdly large. */
#define SETTLE(context, model, options, field, fallback)                                                               \
    lehr_settle_size(context, model, #field, &(options)->field, fallback)
void lehr_settle_size(lehr_context *context, const char *model, const char *name, int64_t *size, int64_t fallback);

#define LEHR_VIT_DEVIATION 0.02 /* of its initial weights */
#define LEHR_TIMM_VIT_EPS 1e-6

/* Fill in all of a model's defaults, and check its options. */
bool lehr_settle_gpt2(lehr_context *context, lehr_gpt2_options *options);
bool lehr_settle_llama(lehr_context *context, lehr_llama_options *options);
bool lehr_settle_resnet(lehr_context *context, lehr_resnet_options *options);
bool lehr_settle_vit(lehr_context *context, lehr_vit_options *options);

/* Fails unless the option `part` divides the option `whole`. Whether no error is pending. */
#define CHECK_DIVIDES(context, model, options, part, whole)                                                            \
    lehr_check_divides(context, model, #part, (options)->part, #whole, (options)->whole)
bool lehr_check_divides(lehr_context *context, const char *model, const char *part_name, int64_t part,
                        const char *whole_name, int64_t whole);

/* Adds a child that is named by its position, as in a Sequential. */
void lehr_add_numbered(lehr_module *list, int64_t position, lehr_module *child);
/* Reinitialises the layer's weight from a normal distribution with mean 0, and returns the layer. */
lehr_module *lehr_with_normal_weight(lehr_module *layer, double deviation);
/* A Linear without a bias, whose weight is the embedding's. */
lehr_module *lehr_tied_head(lehr_context *context, lehr_module *embedding);

/* From [N, T, heads * head_size] to [N, heads, T, head_size]. */
lehr_value lehr_split_heads(lehr_graph *g, lehr_value x, int64_t heads, int64_t head_size);
/* And back. */
lehr_value lehr_merge_heads(lehr_graph *g, lehr_value x);
/* From [N, T, ...] to [N, 1, ...]. */
lehr_value lehr_last_token(lehr_graph *g, lehr_value x);
/* Returns x, or an error that names the expected `form`, such as "[N,T]". */
lehr_value lehr_expect_rank(lehr_graph *g, const char *model, lehr_value x, int rank, const char *form);

#endif
