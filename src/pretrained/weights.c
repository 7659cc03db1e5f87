/* Loading published weights, whose names differ here and there from those of the model. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/formats/safetensors.h"
#include "data/state.h"
#include "pretrained/lora.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"
#include "runtime/sharding.h"
#include "train/messages.h"

/* Names. */

/* What follows the prefix; NULL if the text is NULL or starts otherwise. */
static const char *after(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool ends_with(const char *text, const char *suffix) {
    return strlen(text) >= strlen(suffix) && strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

/* A model that was saved without its head lacks the name of its body. */
static const char *with_body(lehr_arena *arena, const char *body, const char *name) {
    return after(name, body) || after(name, "lm_head.") ? name : lehr_format(arena, "%s%s", body, name);
}

static const char *gpt2_name(lehr_arena *arena, const char *name) {
    const bool is_mask = ends_with(name, ".attn.bias") || ends_with(name, ".attn.masked_bias");
    return is_mask ? NULL : with_body(arena, "transformer.", name);
}

static const char *llama_name(lehr_arena *arena, const char *name) {
    return ends_with(name, ".rotary_emb.inv_freq") ? NULL : with_body(arena, "model.", name);
}

/* What follows the prefix, a number and a dot. */
static const char *after_numbered(const char *text, const char *prefix, long *number) {
    char *end = NULL;
    const char *digits = after(text, prefix);
    *number = digits ? strtol(digits, &end, 10) : 0;
    return digits && end > digits && *number >= 0 && *number < INT32_MAX ? after(end, ".") : NULL;
}

/* Transformers pairs each convolution with its BatchNorm, in one module. */
static const char *pair_name(lehr_arena *arena, const char *rest, const char *block, const char *conv,
                             const char *norm) {
    const char *of_conv = after(rest, "convolution."), *of_norm = after(rest, "normalization.");
    return lehr_format(arena, "%s%s.%s", block, of_conv ? conv : norm, of_conv ? of_conv : of_norm ? of_norm : rest);
}

/* From Transformers' names to torchvision's. */
static const char *resnet_name(lehr_arena *arena, const char *name) {
    const char *body = after(name, "resnet.") ? after(name, "resnet.") : name, *rest;
    if ((rest = after(name, "classifier.1.")))
        return lehr_format(arena, "fc.%s", rest);
    if ((rest = after(body, "embedder.embedder.")))
        return pair_name(arena, rest, "", "conv1", "bn1");
    long stage, position, layer;
    const char *in_block = after_numbered(after_numbered(body, "encoder.stages.", &stage), "layers.", &position);
    const char *block = lehr_format(arena, "layer%ld.%ld.", stage + 1, position);
    if ((rest = after(in_block, "shortcut.")))
        return pair_name(arena, rest, block, "downsample.0", "downsample.1");
    if ((rest = after_numbered(in_block, "layer.", &layer)))
        return pair_name(arena, rest, block, lehr_format(arena, "conv%ld", layer + 1),
                         lehr_format(arena, "bn%ld", layer + 1));
    return name;
}

/* Parts of a ViT's names: in files, and in the memory of Transformers 5. */
static const char *const vit_parts[][2] = {
    {".encoder.layer.", ".layers."},
    {".attention.attention.query", ".attention.q_proj"},
    {".attention.attention.key", ".attention.k_proj"},
    {".attention.attention.value", ".attention.v_proj"},
    {".attention.output.dense", ".attention.o_proj"},
    {".intermediate.dense", ".mlp.fc1"},
    {".output.dense", ".mlp.fc2"},
};

static const char *with_vit_parts(lehr_arena *arena, const char *name, bool as_in_memory) {
    for (int i = 0; i < LEHR_LENGTH(vit_parts); i++) {
        const char *from = vit_parts[i][!as_in_memory], *at = strstr(name, from);
        if (at)
            name =
                lehr_format(arena, "%.*s%s%s", (int)(at - name), name, vit_parts[i][as_in_memory], at + strlen(from));
    }
    return name;
}

/* A classifier uses neither the pooler nor the token for masked patches. */
static const char *vit_name(lehr_arena *arena, const char *name) {
    name = after(name, "classifier.") ? name : with_body(arena, "vit.", name);
    return after(name, "vit.pooler.") || ends_with(name, ".mask_token") ? NULL : with_vit_parts(arena, name, false);
}

/* BlurPool adds filters, which are constant, and puts each convolution that it replaces into a module of its own. */
static const char *name_before_blurpool(lehr_arena *arena, const char *name) {
    if (ends_with(name, ".blur_filter") || ends_with(name, ".filt2d"))
        return NULL;
    if (!ends_with(name, ".conv.weight") && !ends_with(name, ".conv.bias"))
        return name;
    const char *last = strrchr(name, '.');
    return lehr_format(arena, "%.*s%s", (int)(last - strlen(".conv") - name), name, last);
}

static bool is_kind(const lehr_module *model, const char *kind) { return strcmp(lehr_module_kind(model), kind) == 0; }

const char *lehr_name_in_transformers(lehr_arena *arena, const lehr_module *model, const char *name) {
    return is_kind(model, "ViTForImageClassification") ? with_vit_parts(arena, name, true) : name;
}

/* By the kind of module. */
static const struct published_model {
    const char *kind;
    const char *(*rename)(lehr_arena *arena, const char *name);
    const char *head; /* of a classifier */
} published_models[] = {
    {"GPT2LMHeadModel", gpt2_name, NULL}, {"LlamaForCausalLM", llama_name, NULL},
    {"ResNet", resnet_name, "fc"},        {"ViTForImageClassification", vit_name, "classifier"},
    {"VisionTransformer", NULL, "head"},  {0},
};

static const struct published_model *published_model_of(const lehr_module *model) {
    const struct published_model *row = published_models;
    while (row->kind && !is_kind(model, row->kind))
        row++;
    return row;
}

const char *lehr_head_of(const lehr_module *model) { return published_model_of(model)->head; }

/* The name within any classifier's head; NULL for a tensor of its body. */
static const char *head_name(lehr_arena *arena, const char *name) {
    const char *own = resnet_name(arena, name), *rest = NULL;
    for (const struct published_model *row = published_models; row->kind && !rest; row++)
        rest = row->head ? after(after(own, row->head), ".") : NULL;
    return rest;
}

/* Patterns. */

typedef struct {
    lehr_arena *arena;
    const char *pattern;
    bool of_parameters;
    LEHR_LIST(lehr_tensor *) found;
    const char *example;
} search;

bool lehr_pattern_matches(const char *pattern, const char *name) {
    char path[LEHR_MESSAGE_BYTES];
    (void)snprintf(path, sizeof path, "%s", name);
    for (char *end = path + strlen(path); end; end = strrchr(path, '.')) {
        *end = '\0';
        if (fnmatch(pattern, path, 0) == 0)
            return true;
    }
    return false;
}

bool lehr_is_within_module(const char *name, const char *path) {
    const char *rest = after(name, path);
    return rest && (!*path || !*rest || *rest == '.');
}

static bool find_one(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    search *s = user;
    s->example = s->example ? s->example : lehr_arena_string(s->arena, name);
    return (s->of_parameters && !is_parameter) || !lehr_pattern_matches(s->pattern, name) ||
           LEHR_PUSH(s->arena, s->found, tensor);
}

static bool find_some(lehr_module *model, search *s) {
    return lehr_visit_state(model, find_one, s) &&
           (s->found.count > 0 ||
            lehr_fail(lehr_module_context(model), LEHR_ERROR_ARGUMENT,
                      "the pattern \"%s\" matches nothing in the model; use its own names, such as %s", s->pattern,
                      s->example ? s->example : "fc.weight"));
}

void lehr_freeze_matching(lehr_module *model, const char *pattern, bool frozen) {
    if (!model)
        return;
    lehr_arena arena = {.error = &lehr_module_context(model)->error};
    search s = {.arena = &arena, .pattern = pattern ? pattern : "", .of_parameters = true};
    find_some(model, &s);
    LEHR_EACH (tensor, s.found)
        lehr_set_frozen(*tensor, frozen);
    lehr_arena_release(&arena);
}

/* Loading. */

/* Files from before PyTorch 0.4 have no count of batches, and it lets them pass. Adapters start as no change. */
static lehr_tensor_need need_of(const void *user, const char *name) {
    LEHR_EACH (pattern, *(const lehr_names *)user) {
        if (lehr_pattern_matches(*pattern, name))
            return LEHR_TENSOR_UNTOUCHED;
    }
    return ends_with(name, ".num_batches_tracked") || lehr_is_adapter_name(name) ? LEHR_TENSOR_OPTIONAL
                                                                                 : LEHR_TENSOR_REQUIRED;
}

static bool list_paths(lehr_context *context, const lehr_pretrained *pretrained, lehr_names *paths) {
    if (!ends_with(pretrained->weights, ".json"))
        return LEHR_PUSH(&context->arena, *paths, pretrained->weights);
    lehr_list_shards(context, pretrained->weights, paths);
    LEHR_EACH (path, *paths)
        *path = lehr_format(&context->arena, "%s/%s", pretrained->folder, *path);
    return !lehr_failed(context);
}

typedef struct {
    int64_t classes;
    lehr_dtype dtype;
} stored_facts;

static bool is_head_weight(lehr_arena *arena, const char *name) {
    const char *own = resnet_name(arena, name);
    return ends_with(own, "fc.weight") || ends_with(own, "classifier.weight") || ends_with(own, "head.weight");
}

static stored_facts facts_of(lehr_context *context, const lehr_pretrained *pretrained) {
    lehr_names paths = {0};
    list_paths(context, pretrained, &paths);
    int64_t classes = 0, matrices = 0, of_bf16 = 0, of_f16 = 0;
    LEHR_EACH (path, paths) {
        lehr_safetensors file;
        if (lehr_safetensors_open(&file, context, *path))
            LEHR_EACH (stored, file.tensors) {
                if (stored->shape.count != 2)
                    continue;
                classes = is_head_weight(&file.arena, stored->name) ? stored->shape.at[0] : classes;
                matrices++;
                of_bf16 += strcmp(stored->dtype, "BF16") == 0;
                of_f16 += strcmp(stored->dtype, "F16") == 0;
            }
        lehr_safetensors_close(&file);
    }
    return (stored_facts){classes, of_bf16 == matrices ? LEHR_BF16 : of_f16 == matrices ? LEHR_F16 : LEHR_F32};
}

int64_t lehr_stored_classes(lehr_context *context, const lehr_pretrained *pretrained) {
    return facts_of(context, pretrained).classes;
}

lehr_dtype lehr_stored_dtype(lehr_context *context, const lehr_pretrained *pretrained) {
    return facts_of(context, pretrained).dtype;
}

/* Those layers read their weight through lehr_layer_weight, which widens it. */
static bool narrow_weight(void *dtype, const char *path, lehr_module *layer) {
    (void)path;
    if (!is_kind(layer, "Linear") && !is_kind(layer, "Conv1D") && !is_kind(layer, "Embedding") &&
        !lehr_adapter_of(layer))
        return true;
    lehr_tensor *weight = lehr_get_tensor(layer, "weight");
    if (!lehr_is_frozen(weight) || weight->dtype != LEHR_F32)
        return weight != NULL;
    lehr_tensor *narrow = lehr_zeros_like(weight, *(lehr_dtype *)dtype);
    if (narrow)
        lehr_take_storage(weight, narrow);
    return narrow != NULL;
}

void lehr_narrow_frozen_weights(lehr_module *model, lehr_dtype dtype) {
    if (lehr_is_half(dtype))
        lehr_visit_modules(model, narrow_weight, &dtype);
}

static void keep_new_head(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                          lehr_names *untouched) {
    const int64_t stored = lehr_stored_classes(context, pretrained);
    const char *head = lehr_head_of(model), *name = lehr_format(&context->arena, "%s.weight", head);
    const lehr_tensor *weight = need_of(untouched, name) == LEHR_TENSOR_REQUIRED ? lehr_get_tensor(model, name) : NULL;
    if (!weight || lehr_failed(context) || lehr_tensor_shape(weight).at[0] == stored)
        return;
    LEHR_PUSH(&context->arena, *untouched, head);
    lehr_say(context, "the pretrained weights have %" PRId64 " classes and the model has %" PRId64 ", so %s is new",
             stored, lehr_tensor_shape(weight).at[0], head);
}

static bool load(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained, lehr_names *untouched,
                 bool gets_blurpool) {
    lehr_names paths = {0};
    if (!list_paths(context, pretrained, &paths))
        return false;
    if (lehr_head_of(model))
        keep_new_head(context, model, pretrained, untouched);
    const lehr_state_rules rules = {
        .rename = published_model_of(model)->rename,
        .rename_again = gets_blurpool ? name_before_blurpool : NULL,
        .need = need_of,
        .user = untouched,
        .remedy = "give the model the sizes of the weights, or list the layer under reinitialize",
    };
    return lehr_load_shards(context, model, pretrained->weights, paths.at, paths.count, &rules);
}

static void copy_rows(const lehr_tensor *from, const int64_t *rows, lehr_tensor *to) {
    const int64_t count = lehr_tensor_shape(to).at[0], width = lehr_tensor_count(to) / count;
    for (int64_t i = 0; i < count * width; i++)
        lehr_tensor_set(to, i, lehr_tensor_get(from, rows[i / width] * width + i % width));
}

bool lehr_load_head_rows(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                         const int64_t *rows) {
    lehr_module *head = lehr_get_module(model, lehr_head_of(model));
    lehr_tensor *weight = lehr_get_tensor(head, "weight"), *bias = lehr_get_tensor(head, "bias");
    lehr_names paths = {0};
    if (!weight || !bias || !list_paths(context, pretrained, &paths))
        return false;
    lehr_module *stored =
        lehr_nn_linear(context, lehr_tensor_shape(weight).at[1], lehr_stored_classes(context, pretrained), true);
    if (stored) /* each rank picks rows from it */
        lehr_make_whole(lehr_get_tensor(stored, "weight"));
    if (!lehr_load_shards(context, stored, pretrained->weights, paths.at, paths.count,
                          &(lehr_state_rules){.rename = head_name}))
        return false;
    copy_rows(lehr_get_tensor(stored, "weight"), rows, weight);
    copy_rows(lehr_get_tensor(stored, "bias"), rows, bias);
    return !lehr_failed(context);
}

bool lehr_load_before_surgery(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                              const char *const *patterns, int count, bool gets_blurpool) {
    if (!model || !pretrained || !pretrained->weights)
        return lehr_fail(context, LEHR_ERROR_ARGUMENT,
                         "load_pretrained: the model or its weights are NULL; make them first");
    lehr_names untouched = {0};
    for (int i = 0; i < count; i++)
        if (find_some(model, &(search){.arena = &context->arena, .pattern = patterns[i]}))
            LEHR_PUSH(&context->arena, untouched, patterns[i]);
    return !lehr_failed(context) && load(context, model, pretrained, &untouched, gets_blurpool);
}

lehr_status lehr_load_pretrained(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                                 const char *const *patterns, int count) {
    lehr_load_before_surgery(context, model, pretrained, patterns, count, false);
    return lehr_take_status(context);
}
