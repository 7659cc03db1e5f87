/* What the configs of image classifiers share: their classes, in Transformers' form and in timm's. */
#include <inttypes.h>
#include <string.h>

#include "base/printable.h"
#include "pretrained/config.h"
#include "runtime/context.h"

enum { IMAGENET_CLASSES = 1000 };

/* A list, or an object whose keys are the numbers. LABEL_0 and so on are what Transformers writes for no names. */
static void read_class_names(lehr_config_section *s, const char *key, int64_t classes, lehr_model_config *config) {
    const json_t *names = lehr_config_value(s, key);
    const size_t count = json_array_size(names) + json_object_size(names);
    const char **read = LEHR_NEW(&s->context->arena, const char *, count);
    bool has_names = false;
    for (size_t i = 0; read && i < count; i++) {
        char placeholder[32];
        (void)snprintf(placeholder, sizeof placeholder, "LABEL_%zu", i);
        const char *name = json_string_value(
            json_is_array(names) ? json_array_get(names, i) : json_object_get(names, strchr(placeholder, '_') + 1));
        read[i] = name ? lehr_arena_string(&s->context->arena, name) : lehr_format(&s->context->arena, "%zu", i);
        has_names |= name && strcmp(name, placeholder) != 0;
    }
    if (has_names && (int64_t)count == classes) {
        config->class_names = read;
        config->class_name_count = classes;
    }
}

int64_t lehr_read_transformers_classes(lehr_config_section *s, lehr_model_config *config) {
    const int64_t labels = (int64_t)json_object_size(lehr_config_value(s, "id2label"));
    const int64_t classes = labels > 0 ? labels : lehr_config_size(s, "num_labels", 2);
    read_class_names(s, "id2label", classes, config);
    return classes;
}

/* A model with 0 classes has no head, so its pooling does not matter, and it gets a new head. */
lehr_timm_config lehr_read_timm_config(lehr_config_section *s, const char *poolings, lehr_model_config *config) {
    lehr_timm_config t = {lehr_config_within(s, "model_args"), .stated = lehr_config_within(s, "pretrained_cfg")};
    t.classes = lehr_config_integer(&t.stated, "num_classes", IMAGENET_CLASSES, 0, LEHR_MAX_MODEL_SIZE);
    t.classes = lehr_config_integer(&t.arguments, "num_classes", t.classes, 0, LEHR_MAX_MODEL_SIZE);
    t.classes = lehr_config_integer(s, "num_classes", t.classes, 0, LEHR_MAX_MODEL_SIZE);
    if (t.classes == 0) {
        poolings = lehr_format(&s->context->arena, "%s or \"\"", poolings);
        t.classes = IMAGENET_CLASSES;
    }
    lehr_config_expect(s, "global_pool", poolings);
    lehr_config_expect(&t.arguments, "global_pool", poolings);
    const json_int_t channels = json_integer_value(json_array_get(lehr_config_value(&t.stated, "input_size"), 0));
    t.channels = lehr_config_size(&t.arguments, "in_chans", channels == 1 ? 1 : 3);
    read_class_names(&t.stated, "label_names", t.classes, config);
    read_class_names(s, "labels", t.classes, config);
    read_class_names(s, "label_names", t.classes, config);
    lehr_config_no_other_keys(&t.stated, LEHR_TIMM_KEYS);
    lehr_config_no_other_keys(s, LEHR_COMMON_KEYS " " LEHR_TIMM_KEYS " num_features do_pooling");
    return t;
}

static json_t *names_of(lehr_arena *arena, const lehr_model_config *config) {
    json_t *names = json_array();
    for (int64_t i = 0; names && i < config->class_name_count; i++)
        if (json_array_append_new(names, json_string(lehr_printable(arena, config->class_names[i]))) != 0) {
            json_decref(names);
            return NULL;
        }
    return names;
}

bool lehr_write_timm_config(lehr_context *context, json_t *root, const lehr_model_config *config,
                            const char *architecture, int64_t classes, int64_t channels) {
    json_t *own = json_pack("{s:s, s:I, s:{s:I}, s:o}", "architecture", architecture, "num_classes",
                            (json_int_t)classes, "model_args", "in_chans", (json_int_t)channels, "pretrained_cfg",
                            lehr_timm_preprocessing(&config->images, channels));
    (void)json_object_clear(root);
    return json_object_update_new(root, own) == 0 &&
           (config->class_name_count != classes ||
            json_object_set_new(root, "label_names", names_of(&context->arena, config)) == 0);
}

bool lehr_write_transformers_classes(lehr_context *context, json_t *root, const lehr_model_config *config,
                                     int64_t classes) {
    (void)json_object_del(root, "num_labels");
    bool whole = json_object_update_new(root, json_pack("{s:{}, s:{}}", "id2label", "label2id")) == 0;
    for (int64_t i = 0; whole && i < classes; i++) {
        const char *unnamed = lehr_format(&context->arena, "LABEL_%" PRId64, i), *number = strchr(unnamed, '_');
        const char *name =
            config->class_name_count == classes ? lehr_printable(&context->arena, config->class_names[i]) : unnamed;
        whole = number && json_object_set_new(json_object_get(root, "id2label"), number + 1, json_string(name)) == 0 &&
                json_object_set_new(json_object_get(root, "label2id"), name, json_integer(i)) == 0;
    }
    return whole;
}
