/* Loading published weights, whose names differ here and there from those of the model. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/formats/safetensors.h"
#include "data/state.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"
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

/* Files from before PyTorch 0.4 have no count of batches, and it lets them pass. */
static lehr_tensor_need need_of(const void *user, const char *name) {
    LEHR_EACH (pattern, *(const lehr_names *)user) {
        if (lehr_pattern_matches(*pattern, name))
            return LEHR_TENSOR_UNTOUCHED;
    }
    return ends_with(name, ".num_batches_tracked") ? LEHR_TENSOR_OPTIONAL : LEHR_TENSOR_REQUIRED;
}

static bool list_paths(lehr_context *context, const lehr_pretrained *pretrained, lehr_names *paths) {
    if (!ends_with(pretrained->weights, ".json"))
        return LEHR_PUSH(&context->arena, *paths, pretrained->weights);
    lehr_list_shards(context, pretrained->weights, paths);
    LEHR_EACH (path, *paths)
        *path = lehr_format(&context->arena, "%s/%s", pretrained->folder, *path);
    return !lehr_failed(context);
}

int64_t lehr_stored_classes(lehr_context *context, const lehr_pretrained *pretrained) {
    lehr_names paths = {0};
    list_paths(context, pretrained, &paths);
    int64_t classes = 0;
    LEHR_EACH (path, paths) {
        lehr_safetensors file;
        if (lehr_safetensors_open(&file, context, *path))
            LEHR_EACH (stored, file.tensors)
                if (ends_with(resnet_name(&file.arena, stored->name), "fc.weight") && stored->shape.count > 0)
                    classes = stored->shape.at[0];
        lehr_safetensors_close(&file);
    }
    return classes;
}

static void keep_new_head(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                          lehr_names *untouched) {
    const int64_t stored = lehr_stored_classes(context, pretrained);
    const lehr_tensor *head =
        need_of(untouched, "fc.weight") == LEHR_TENSOR_REQUIRED ? lehr_get_tensor(model, "fc.weight") : NULL;
    if (!head || lehr_failed(context) || lehr_tensor_shape(head).at[0] == stored)
        return;
    LEHR_PUSH(&context->arena, *untouched, "fc");
    lehr_say(context, "the pretrained weights have %" PRId64 " classes and the model has %" PRId64 ", so fc is new",
             stored, lehr_tensor_shape(head).at[0]);
}

static bool load(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained, lehr_names *untouched,
                 bool gets_blurpool) {
    lehr_names paths = {0};
    if (!list_paths(context, pretrained, &paths))
        return false;
    if (is_kind(model, "ResNet"))
        keep_new_head(context, model, pretrained, untouched);
    const lehr_state_rules rules = {
        .rename = is_kind(model, "GPT2LMHeadModel")    ? gpt2_name
                  : is_kind(model, "LlamaForCausalLM") ? llama_name
                  : is_kind(model, "ResNet")           ? resnet_name
                                                       : NULL,
        .rename_again = gets_blurpool ? name_before_blurpool : NULL,
        .need = need_of,
        .user = untouched,
        .remedy = "give the model the sizes of the weights, or list the layer under reinitialize",
    };
    return lehr_load_shards(context, model, pretrained->weights, paths.at, paths.count, &rules);
}

static const char *head_name(lehr_arena *arena, const char *name) { return after(resnet_name(arena, name), "fc."); }

static void copy_rows(const lehr_tensor *from, const int64_t *rows, lehr_tensor *to) {
    const int64_t count = lehr_tensor_shape(to).at[0], width = lehr_tensor_count(to) / count;
    for (int64_t i = 0; i < count * width; i++)
        lehr_tensor_set(to, i, lehr_tensor_get(from, rows[i / width] * width + i % width));
}

bool lehr_load_head_rows(lehr_context *context, lehr_module *model, const lehr_pretrained *pretrained,
                         const int64_t *rows) {
    lehr_tensor *weight = lehr_get_tensor(model, "fc.weight"), *bias = lehr_get_tensor(model, "fc.bias");
    lehr_names paths = {0};
    if (!weight || !bias || !list_paths(context, pretrained, &paths))
        return false;
    lehr_module *stored =
        lehr_nn_linear(context, lehr_tensor_shape(weight).at[1], lehr_stored_classes(context, pretrained), true);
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
