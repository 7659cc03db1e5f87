#include "recipe/published.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include <lehr/dist.h>

#include "base/map.h"
#include "base/printable.h"
#include "pretrained/images.h"
#include "recipe/catalog_lora.h"
#include "recipe/key_rules.h"
#include "runtime/context.h"
#include "runtime/ranks.h"
#include "train/messages.h"

static bool starts_from_published(const lehr_run_plan *plan) {
    return plan->pretrained && !plan->skips_pretrained_weights && !lehr_failed(plan->context);
}

/* Finding. */

/* Two machines' caches may have a branch at different commits. All ranks use rank 0's. */
static const lehr_pretrained *find_on_all_ranks(lehr_context *context, const char *source) {
    const lehr_pretrained *found = lehr_find_pretrained(context, source);
    if (lehr_rank_count(context) == 1 || !lehr_is_hub_name(source) || !lehr_agree_on_error(context))
        return found;
    char commit[LEHR_COMMIT_DIGITS + 1];
    (void)snprintf(commit, sizeof commit, "%s", found->commit ? found->commit : "");
    if (!lehr_check(context, lehr_broadcast_bytes(context, 0, commit, sizeof commit)))
        return NULL;
    const bool differs = *commit && found->commit && strcmp(commit, found->commit) != 0;
    return differs ? lehr_find_pretrained(context, lehr_pinned_source(&context->arena, source, commit)) : found;
}

static void find_source(lehr_run_plan *plan, lehr_setting *model) {
    static const char *const all_keys[] = {"*"}, *const matchings[] = {"name", "position"};
    const char *source = lehr_get_path(model, "pretrained", NULL);
    if (!source)
        return;
    const lehr_texts ignored = lehr_get_texts(model, "ignore_keys");
    if (lehr_ask_for_key(model, "match_classes"))
        plan->matches_by_position = lehr_get_choice(model, "match_classes", LEHR_CHOICES(matchings)) != matchings;
    const lehr_pretrained *found = plan->pretrained ? plan->pretrained : find_on_all_ranks(plan->context, source);
    if (!found)
        return;
    lehr_pretrained copy = *found;
    const bool is_trained = plan->skips_pretrained_weights || plan->reads_as_0_1;
    copy.ignored_keys = is_trained ? all_keys : ignored.at;
    copy.ignored_key_count = is_trained ? 1 : ignored.count;
    plan->pretrained = lehr_arena_copy(&plan->context->arena, &copy, sizeof copy);
}

void lehr_find_published(lehr_run_plan *plan, lehr_setting *model) {
    find_source(plan, model);
    lehr_ask_for_lora(plan, model);
}

/* Preprocessing. */

typedef struct {
    lehr_setting *data;
    const char *where;
    lehr_text told;
} additions;

static void add_text(additions *a, const char *key, const char *text) {
    lehr_setting *setting = lehr_put_setting(a->data, key, a->where);
    if (setting)
        setting->text = text;
    lehr_append(&a->told, " %s=%s", key, text);
}

static void add_numbers(additions *a, const char *key, const double *numbers, int count) {
    lehr_arena *arena = &a->data->context->arena;
    if (count == 1)
        add_text(a, key, lehr_format(arena, "%.15g", *numbers));
    lehr_setting *list = count > 1 ? lehr_put_setting(a->data, key, a->where) : NULL;
    if (!list)
        return;
    list->is_list = true;
    lehr_append(&a->told, " %s=", key);
    for (int i = 0; i < count; i++) {
        lehr_setting *item = lehr_put_setting(list, NULL, a->where);
        if (item)
            item->text = lehr_format(arena, "%.15g", numbers[i]);
        lehr_append(&a->told, "%c%.15g%s", i == 0 ? '[' : ',', numbers[i], i + 1 == count ? "]" : "");
    }
}

static void add_sides(additions *a, const char *key, const int64_t sides[2]) {
    add_numbers(a, key, (double[]){(double)sides[0], (double)sides[1]}, (sides[0] > 0) + (sides[1] > 0));
}

/* Images with other channels than the model's get the average, as in timm. */
static void add_statistic(additions *a, const char *key, const double *numbers, int count, int64_t channels) {
    double average = 0;
    for (int i = 0; i < count; i++)
        average += numbers[i] / count;
    add_numbers(a, key, count == channels ? numbers : &average, count == channels ? count : count > 0);
}

void lehr_take_published_preprocessing(lehr_run_plan *plan, lehr_setting *data, int64_t channels) {
    if (!starts_from_published(plan) || plan->reads_as_0_1)
        return;
    const lehr_image_parts wanted = {
        .size = !lehr_is_set(data, "resize") && !lehr_is_set(data, "crop"),
        .interpolation = !lehr_find_setting(data, "interpolation"),
        .normalization = !lehr_is_set(data, "mean") && !lehr_is_set(data, "std"),
    };
    const lehr_image_options o = lehr_read_image_parts(plan->context, plan->pretrained, wanted);
    if (o.channels == 0)
        return;
    additions a = {data, plan->pretrained->folder, {.arena = &plan->context->arena}};
    const bool is_of_files = channels == 0;
    if (is_of_files && o.channels == 1 && !lehr_find_setting(data, "channels") &&
        !lehr_find_setting(lehr_find_setting(plan->recipe, "model"), "in_channels"))
        add_text(&a, "channels", "1");
    if (is_of_files)
        channels = lehr_find_setting(data, "channels") ? lehr_get_integer(data, "channels", 3, 1, 3) : 3;
    if (wanted.size) {
        add_sides(&a, "resize", o.resize);
        add_sides(&a, "crop", o.crop);
    }
    if (o.floors_center && !lehr_find_setting(data, "center_crop"))
        add_text(&a, "center_crop", lehr_center_crop_names[true]);
    if (o.whole_jpeg && is_of_files && !lehr_find_setting(data, "whole_jpeg"))
        add_text(&a, "whole_jpeg", "true");
    if (wanted.interpolation && o.interpolation != LEHR_BILINEAR)
        add_text(&a, "interpolation", lehr_interpolation_names[o.interpolation]);
    if (wanted.normalization) {
        add_statistic(&a, "mean", o.normalization.mean, o.normalization.count, channels);
        add_statistic(&a, "std", o.normalization.std, o.normalization.count, channels);
    }
    if (a.told.length > 0 && !lehr_failed(plan->context))
        lehr_say(plan->context, "the images are prepared as for the pretrained model:%s", lehr_string(&a.told));
}

const char *lehr_published_tokenizer(const lehr_run_plan *plan) {
    static const char *const other_forms[] = {"vocab.json", "tokenizer.model", "tokenizer_config.json"};
    const lehr_pretrained *pretrained = plan->pretrained;
    if (!starts_from_published(plan) || plan->reads_as_0_1 || pretrained->tokenizer)
        return pretrained ? pretrained->tokenizer : NULL;
    bool has_own_tokens = plan->classes > UINT8_MAX + 1;
    for (int i = 0; i < LEHR_LENGTH(other_forms); i++)
        has_own_tokens |= lehr_pretrained_file(plan->context, pretrained, other_forms[i]) != NULL;
    if (has_own_tokens)
        lehr_fail(plan->context, LEHR_ERROR_FILE,
                  "%s has no " LEHR_TOKENIZER_FILE " to tell its %" PRId64 " tokens; name one with data.tokenizer "
                  "(Transformers' save_pretrained writes it), or set data.tokenizer=bytes",
                  pretrained->folder, plan->classes);
    return NULL;
}

/* Classes. */

static lehr_names published_classes(const lehr_run_plan *plan) {
    lehr_names names = {0};
    for (int64_t i = 0; i < plan->config.class_name_count; i++)
        LEHR_PUSH(&plan->context->arena, names, plan->config.class_names[i]);
    const char *of_run = lehr_pretrained_file(plan->context, plan->pretrained, LEHR_PREPROCESSING_FILE);
    if (names.count == 0 && of_run)
        lehr_read_run_images(plan->context, of_run, &(lehr_image_options){0}, &names);
    return names;
}

const char *lehr_published_head(const lehr_run_plan *plan) {
    return plan->config.architecture ? lehr_head_of(plan->options.model) : NULL;
}

bool lehr_predicts_as_published(const lehr_run_plan *plan) {
    return plan->request.purpose == LEHR_TO_PREDICT && starts_from_published(plan) && plan->config.architecture &&
           plan->options.per_token && !plan->request.weights && !plan->record.name &&
           !lehr_is_file(lehr_format(&plan->context->arena, "%s/" LEHR_WEIGHTS_FILE, plan->out));
}

/* Generation is bound by memory bandwidth, so 16-bit weights double its speed. */
static void keep_published_dtype(const lehr_run_plan *plan) {
    lehr_set_all_frozen(plan->options.model, true);
    lehr_narrow_frozen_weights(plan->options.model, lehr_stored_dtype(plan->context, plan->pretrained));
}

void lehr_load_published(lehr_run_plan *plan, lehr_texts fresh) {
    lehr_build_lora(plan, fresh);
    if (!starts_from_published(plan))
        return;
    if (lehr_predicts_as_published(plan))
        keep_published_dtype(plan);
    const char *head = lehr_published_head(plan);
    bool keeps_head = head != NULL;
    LEHR_EACH (pattern, fresh)
        keeps_head =
            keeps_head && !lehr_pattern_matches(*pattern, lehr_format(&plan->context->arena, "%s.weight", head));
    if (keeps_head && lehr_stored_classes(plan->context, plan->pretrained) != plan->classes)
        plan->new_head = "the pretrained model has another number of classes";
    const lehr_names names = published_classes(plan);
    plan->head_is_pending = keeps_head && names.count > 0 && !plan->matches_by_position &&
                            names.count == lehr_stored_classes(plan->context, plan->pretrained);
    if (plan->head_is_pending)
        LEHR_PUSH(&plan->context->arena, fresh, head);
    const lehr_setting *blurpool = lehr_find_setting(lehr_find_setting(plan->recipe, "algorithms"), "blurpool");
    lehr_load_before_surgery(plan->context, plan->options.model, plan->pretrained, fresh.at, fresh.count,
                             !lehr_is_unset(blurpool));
}

/* Two spellings of a name are alike if they differ only in case, and in spaces, dashes and underscores. */
static void **slot_of(lehr_map *places, const char *name, bool is_exact) {
    char *key = lehr_arena_string(places->arena, name);
    for (char *c = key; c && *c && !is_exact; c++)
        *c = strchr("-_", *c) ? ' ' : (char)tolower((unsigned char)*c);
    return key ? lehr_map_slot(places, key, strlen(key)) : NULL;
}

/* Finds each of the plan's class names among the published ones. Returns the first without a unique match, or NULL. */
static const char *find_rows(const lehr_run_plan *plan, lehr_names published, bool is_exact, int64_t *rows) {
    static char repeated;
    lehr_map places = {.arena = &plan->context->arena};
    LEHR_EACH (name, published) {
        void **slot = slot_of(&places, *name, is_exact);
        if (slot)
            *slot = *slot ? (void *)&repeated : (void *)name;
    }
    for (int i = 0; i < plan->class_names.count; i++) {
        const char *name = lehr_printable(places.arena, plan->class_names.at[i]);
        void **slot = slot_of(&places, name, is_exact);
        if (!slot || !*slot || *slot == &repeated)
            return name;
        rows[i] = (const char **)*slot - published.at;
    }
    return NULL;
}

/* A model with more outputs than the data has classes keeps the other published ones after those. */
static void add_other_classes(lehr_run_plan *plan, lehr_names published, int64_t *rows) {
    bool *is_taken = LEHR_NEW(&plan->context->arena, bool, published.count);
    for (int i = 0; is_taken && i < plan->class_names.count; i++)
        is_taken[rows[i]] = true;
    for (int row = 0; is_taken && row < published.count && plan->class_names.count < plan->classes; row++)
        if (!is_taken[row]) {
            rows[plan->class_names.count] = row;
            LEHR_PUSH(&plan->context->arena, plan->class_names, published.at[row]);
        }
}

static void match_head(lehr_run_plan *plan) {
    lehr_context *context = plan->context;
    const lehr_names published = published_classes(plan);
    int64_t *rows = LEHR_NEW(&context->arena, int64_t, plan->classes + plan->class_names.count);
    if (!rows)
        return;
    const char *unknown = find_rows(plan, published, true, rows) ? find_rows(plan, published, false, rows) : NULL;
    if (unknown)
        plan->new_head = lehr_format(
            &context->arena, "%.100s is none of the pretrained model's classes, such as %.100s%s", unknown,
            published.at ? published.at[0] : "none",
            published.count == plan->classes ? " (model.match_classes=position pairs them by their order)" : "");
    else if (plan->class_names.count > 0 && plan->classes <= published.count)
        plan->new_head = NULL;
    if (plan->new_head) {
        lehr_say(context, "%s, so %s is new", plan->new_head, lehr_published_head(plan));
        return;
    }
    add_other_classes(plan, published, rows);
    if (!lehr_failed(context))
        lehr_load_head_rows(context, plan->options.model, plan->pretrained, rows);
}

/* Only a ResNet's or a ViT's head can be rearranged. Another model trains from its head as it is, but cannot name the
 * classes. */
static void compare_classes(lehr_run_plan *plan) {
    const lehr_names published = published_classes(plan);
    for (int i = 0; i < published.count && i < plan->class_names.count && !plan->new_head; i++)
        if (strcmp(published.at[i], lehr_printable(&plan->context->arena, plan->class_names.at[i])) != 0)
            plan->new_head = lehr_format(&plan->context->arena, "the pretrained model's class %d is %.100s, not %.100s",
                                         i, published.at[i], plan->class_names.at[i]);
}

void lehr_match_published_classes(lehr_run_plan *plan) {
    if (starts_from_published(plan) && plan->head_is_pending)
        match_head(plan);
    else if (starts_from_published(plan) && !lehr_published_head(plan) && !plan->matches_by_position)
        compare_classes(plan);
}
