/* Adding adapters to a model, and merging them into it. */
#include "pretrained/lora.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/halves.h"
#include "models/parts.h"
#include "nn/module.h"
#include "pretrained/pretrained.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

enum { DEFAULT_RANK = 8 };

static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {
    const lehr_adapter *a = lehr_module_config(self);
    const lehr_value frozen = a->base->forward(g, a->base, x);
    if (lehr_is_training(self) && a->dropout > 0)
        x = lehr_dropout(g, x, a->dropout);
    const lehr_value narrow = lehr_mul(g, CALL(g, self, "lora_A", x), lehr_constant(g, a->alpha / (double)a->rank));
    return lehr_add(g, frozen, CALL(g, self, "lora_B", narrow));
}

const lehr_adapter *lehr_adapter_of(const lehr_module *layer) {
    return layer && layer->forward == forward ? layer->config : NULL;
}

static bool note_adapter(void *found, const char *path, lehr_module *module) {
    (void)path;
    *(bool *)found |= lehr_adapter_of(module) != NULL;
    return true;
}

bool lehr_has_adapters(lehr_module *model) {
    bool found = false;
    lehr_visit_modules(model, note_adapter, &found);
    return found;
}

bool lehr_is_adapter_name(const char *name) { return strstr(name, ".lora_A.") || strstr(name, ".lora_B."); }

/* Adding. */

typedef struct {
    lehr_module *model;
    lehr_lora_options options;
    lehr_arena arena;
    lehr_map is_tied;    /* by tensor */
    bool *has_matched;   /* by target */
    const char *example; /* of a layer that could be one */
    int count;
} surgery;

/* A tensor's slot is empty until its first name is met, and points to the surgery once a second is. */
static bool note_ties(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    (void)name, (void)is_parameter;
    surgery *s = user;
    void **slot = lehr_map_slot(&s->is_tied, (const void *)&tensor, sizeof(lehr_tensor *));
    if (slot)
        *slot = *slot ? user : tensor;
    return slot != NULL;
}

static bool is_target(surgery *s, const char *path) {
    bool matches = s->options.target_count == 0 && strcmp(path, "lm_head") != 0;
    for (int i = 0; i < s->options.target_count; i++) {
        const char *target = s->options.targets[i];
        if (lehr_pattern_matches(target, path) || lehr_pattern_matches(lehr_format(&s->arena, "*.%s", target), path))
            matches = s->has_matched[i] = true;
    }
    return matches;
}

static lehr_module *with_adapter(lehr_module *base, const lehr_lora_options *o, bool is_transposed) {
    lehr_context *context = base->context;
    const int64_t *shape = lehr_tensor_shape(lehr_get_tensor(base, "weight")).at;
    const lehr_adapter adapter = {base, o->rank, o->alpha, o->dropout, is_transposed};
    lehr_module *layer = lehr_layer_create(context, "LoRA", forward, &adapter, sizeof adapter);
    LEHR_EACH (member, base->members)
        lehr_add_parameter(layer, (*member)->name, (*member)->tensor);
    lehr_add_module(layer, "lora_A", lehr_nn_linear(context, shape[!is_transposed], o->rank, false));
    lehr_add_module(layer, "lora_B", lehr_nn_linear(context, o->rank, shape[is_transposed], false));
    lehr_tensor_fill(lehr_get_tensor(layer, "lora_B.weight"), 0);
    return lehr_layer_finish(layer);
}

static bool adapt(void *user, const char *path, lehr_module *layer) {
    surgery *s = user;
    const bool is_transposed = strcmp(layer->kind, "Conv1D") == 0;
    if ((!is_transposed && strcmp(layer->kind, "Linear") != 0) || !layer->forward)
        return true;
    const lehr_tensor *weight = lehr_get_tensor(layer, "weight");
    s->example = s->example ? s->example : lehr_arena_string(&s->arena, path);
    if (lehr_tensor_shape(weight).count != 2 || lehr_compute_dtype(weight->dtype) != LEHR_F32 || !is_target(s, path) ||
        !lehr_is_frozen(weight))
        return !lehr_failed(layer->context);
    if (lehr_map_find(&s->is_tied, (const void *)&weight, sizeof(lehr_tensor *)) == s)
        return s->options.target_count == 0 ||
               lehr_fail(layer->context, LEHR_ERROR_ARGUMENT,
                         "LoRA: %s shares its weight with another layer, so an adapter could not be merged into it; "
                         "leave it out of the targets",
                         path);
    s->count++;
    return lehr_replace_module(s->model, path, with_adapter(layer, &s->options, is_transposed)) != NULL;
}

static bool settle_options(lehr_module *model, lehr_lora_options *o) {
    lehr_context *context = model->context;
    SETTLE(context, "LoRA", o, rank, DEFAULT_RANK);
    if (o->alpha == 0)
        o->alpha = 2 * (double)o->rank;
    if (!(o->alpha > 0 && isfinite(o->alpha)) || o->target_count < 0 || (o->target_count > 0 && !o->targets))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "LoRA: alpha is %g, with %d targets; use a positive one, and list them",
                  o->alpha, o->target_count);
    if (lehr_has_adapters(model))
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "LoRA: the model has adapters already; merge those first");
    return lehr_check_dropout(context, "LoRA", o->dropout) && !lehr_failed(context);
}

static void require_matches(const surgery *s) {
    lehr_context *context = s->model->context;
    for (int i = 0; s->example && i < s->options.target_count; i++)
        if (!s->has_matched[i])
            lehr_fail(context, LEHR_ERROR_ARGUMENT,
                      "LoRA: the target \"%s\" matches no linear layer; use the model's own names, as in %s",
                      s->options.targets[i], s->example);
    if (s->count == 0)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "LoRA: the model has no frozen linear layer to adapt; train it without LoRA, or unfreeze less");
}

void lehr_apply_lora(lehr_module *model, const lehr_lora_options *options) {
    surgery s = {model, .options = options ? *options : (lehr_lora_options){0}};
    if (!model || !settle_options(model, &s.options))
        return;
    s.arena.error = &model->context->error;
    s.is_tied.arena = &s.arena;
    s.has_matched = LEHR_NEW(&s.arena, bool, s.options.target_count);
    if (s.has_matched && lehr_visit_state(model, note_ties, &s) && lehr_visit_modules(model, adapt, &s))
        require_matches(&s);
    lehr_arena_release(&s.arena);
}

/* Merging. */

static void widen(const lehr_tensor *tensor, float *to) {
    const uint16_t *halves = lehr_tensor_for_reading(tensor);
    if (!lehr_is_half(tensor->dtype))
        memcpy(to, lehr_tensor_for_reading(tensor), (size_t)lehr_bytes_in(tensor));
    for (int64_t i = 0; lehr_is_half(tensor->dtype) && i < tensor->count; i++)
        to[i] = tensor->dtype == LEHR_BF16 ? lehr_from_bf16(halves[i]) : lehr_from_f16(halves[i]);
}

/* With the strides of its rows and its columns. */
typedef struct {
    const float *at;
    int64_t down, across;
} matrix;

/* A whole copy, as an adapter is small. NULL on failure. */
static lehr_tensor *factor_of(lehr_module *layer, const char *name) {
    const lehr_tensor *factor = lehr_get_tensor(layer, name);
    lehr_tensor *whole = lehr_tensor_create(layer->context, LEHR_F32, lehr_tensor_shape(factor));
    if (lehr_agree_if_sharded(layer->context)) {
        lehr_collect_into(whole, factor);
        return whole;
    }
    lehr_tensor_destroy(whole);
    return NULL;
}

static matrix matrix_of(const lehr_tensor *factor, bool is_transposed) {
    const float *at = lehr_tensor_for_reading(factor);
    return is_transposed ? (matrix){at, 1, factor->shape[1]} : (matrix){at, factor->shape[1], 1};
}

/* To the elements that this rank holds. */
static void add_product(lehr_tensor *weight, const lehr_adapter *a, matrix left, matrix right) {
    const float scale = (float)(a->alpha / (double)a->rank);
    const lehr_range own = lehr_own_piece(weight);
    const int64_t columns = lehr_tensor_shape(weight).at[1];
    float *elements = lehr_tensor_for_writing(weight);
    for (int64_t done = 0, count; done < own.count; done += count) {
        const int64_t row = (own.start + done) / columns, first = (own.start + done) % columns;
        count = lehr_min(columns - first, own.count - done);
        for (int64_t r = 0; r < a->rank; r++) {
            const float factor = scale * left.at[row * left.down + r * left.across];
            const float *from = right.at + r * right.down + first * right.across;
            float *restrict to = elements + done;
            for (int64_t column = 0; factor != 0 && column < count; column++)
                to[column] += factor * from[column * right.across];
        }
    }
}

void lehr_add_adapter(lehr_tensor *weight, lehr_module *layer) {
    const lehr_adapter *a = lehr_adapter_of(layer);
    lehr_tensor *down = factor_of(layer, "lora_A.weight"), *up = factor_of(layer, "lora_B.weight");
    if (down && up)
        add_product(weight, a, matrix_of(a->is_transposed ? down : up, a->is_transposed),
                    matrix_of(a->is_transposed ? up : down, a->is_transposed));
    lehr_tensor_destroy(down);
    lehr_tensor_destroy(up);
}

lehr_tensor *lehr_widened(const lehr_tensor *tensor) {
    lehr_tensor *wide = lehr_zeros_like(tensor, LEHR_F32);
    if (wide)
        widen(tensor, lehr_tensor_for_writing(wide));
    return wide;
}

static bool merge(void *model, const char *path, lehr_module *layer) {
    const lehr_adapter *a = lehr_adapter_of(layer);
    if (!a)
        return true;
    lehr_tensor *weight = lehr_get_tensor(layer, "weight");
    if (weight->dtype != LEHR_F32)
        lehr_take_storage(weight, lehr_widened(weight));
    lehr_add_adapter(weight, layer);
    return !lehr_failed(layer->context) && lehr_replace_module(model, path, a->base) != NULL;
}

void lehr_merge_lora(lehr_module *model) { lehr_visit_modules(model, merge, model); }
