/* A pretrained model's folder: finding its files, and writing them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/map.h"
#include "data/formats/json_file.h"
#include "data/support.h"
#include "pretrained/config.h"
#include "pretrained/images.h"
#include "pretrained/lora.h"
#include "runtime/context.h"
#include "runtime/sharding.h"

enum { MAX_SMALL_FILE_BYTES = 256 << 20, FOLDER_MODE = 0777 };

const char *const lehr_companion_files[] = {
    LEHR_TOKENIZER_FILE,   "tokenizer_config.json", "special_tokens_map.json",
    "chat_template.jinja", LEHR_GENERATION_FILE,    NULL,
};

const char *lehr_json_text(lehr_context *context, json_t *root) {
    enum { DIGITS = 15 }; /* as many as a number that was typed keeps in a double */
    return lehr_dump_json(context, root, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(DIGITS));
}

bool lehr_list_shards(lehr_context *context, const char *index_path, lehr_names *shards) {
    json_t *index = lehr_read_json_object(context, index_path), *map = json_object_get(index, "weight_map");
    if (json_object_size(map) == 0)
        lehr_fail(context, LEHR_ERROR_FILE, "%s has no weight_map; fetch it again", index_path);
    lehr_map listed = {.arena = &context->arena};
    for (void *at = json_object_iter(map); at && !lehr_failed(context); at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        const bool is_beside = name && *name && *name != '.' && !strchr(name, '/');
        void **kept = is_beside ? lehr_map_slot(&listed, name, strlen(name)) : NULL;
        if (!is_beside)
            lehr_fail(context, LEHR_ERROR_FILE, "%s: the shard of %s is not a file beside the index; fetch it again",
                      index_path, json_object_iter_key(at));
        else if (kept && !*kept && (*kept = lehr_arena_string(&context->arena, name)))
            LEHR_PUSH(&context->arena, *shards, *kept);
    }
    json_decref(index);
    return !lehr_failed(context);
}

/* Finding. */

/* NULL if it is not there. */
static const char *path_within(lehr_context *context, const char *folder, const char *name) {
    const char *path = lehr_format(&context->arena, "%s/%s", folder, name);
    struct stat status;
    return stat(path, &status) == 0 ? path : NULL;
}

const char *lehr_pretrained_file(lehr_context *context, const lehr_pretrained *pretrained, const char *name) {
    return pretrained->folder ? path_within(context, pretrained->folder, name) : NULL;
}

static const char *weights_within(lehr_context *context, const char *folder, const char *source) {
    const char *whole = path_within(context, folder, LEHR_WEIGHTS_FILE);
    const char *weights = whole ? whole : path_within(context, folder, LEHR_INDEX_FILE);
    if (!weights)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "%s has neither " LEHR_WEIGHTS_FILE " nor " LEHR_INDEX_FILE
                  "; name the weights' file, which must be safetensors: lehr does not read .bin, .pt or .pth",
                  source);
    return weights;
}

const char *lehr_parent_folder(lehr_arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? lehr_format(arena, "%.*s", (int)(slash - path) + (slash == path), path) : ".";
}

/* A mistyped "runs/frist" is not sent to the Hub. */
static bool means_the_hub(lehr_context *context, const char *source) {
    struct stat status;
    const char *first = lehr_format(&context->arena, "%.*s", (int)strcspn(source, "/"), source);
    return lehr_is_hub_name(source) && !strstr(source, ".safetensors") && stat(first, &status) != 0;
}

const lehr_pretrained *lehr_find_pretrained(lehr_context *context, const char *source) {
    if (!source || !*source)
        lehr_fail(context, LEHR_ERROR_ARGUMENT,
                  "the pretrained model's name is empty; give a folder, a file or a name");
    if (!source || lehr_failed(context))
        return NULL;
    lehr_pretrained found = {0};
    struct stat status;
    if (means_the_hub(context, source)) {
        found.folder = lehr_fetch_from_hub(context, source);
        found.commit = found.folder ? lehr_file_name(found.folder) : NULL;
    } else if (stat(source, &status) != 0) {
        lehr_file_error(&context->error, "read", source, errno);
    } else if (S_ISDIR(status.st_mode)) {
        found.folder = lehr_arena_string(&context->arena, source);
    } else {
        found.folder = lehr_parent_folder(&context->arena, source);
        found.weights = lehr_arena_string(&context->arena, source);
    }
    if (!found.folder)
        return NULL;
    found.weights = found.weights ? found.weights : weights_within(context, found.folder, source);
    found.config = path_within(context, found.folder, LEHR_CONFIG_FILE);
    found.tokenizer = path_within(context, found.folder, LEHR_TOKENIZER_FILE);
    return lehr_failed(context) ? NULL : lehr_arena_copy(&context->arena, &found, sizeof found);
}

/* Writing. */

static void add_copy(lehr_context *context, const char *name, const char *path, lehr_run_files *files) {
    size_t size = 0;
    char *bytes = lehr_read_file(path, MAX_SMALL_FILE_BYTES, &size, &context->error);
    if (bytes)
        LEHR_PUSH(&context->arena, *files, {name, lehr_arena_copy(&context->arena, bytes, size), size});
    free(bytes);
}

bool lehr_list_model_files(lehr_context *context, const lehr_model_config *config, const lehr_pretrained *origin,
                           lehr_run_files *files) {
    const char *text = config && config->architecture ? lehr_config_text(context, config, origin) : NULL;
    if (text)
        LEHR_PUSH(&context->arena, *files, {LEHR_CONFIG_FILE, text, strlen(text)});
    if (text && config->architecture == LEHR_VIT && !config->vit.as_in_timm && config->images.channels > 0 &&
        (text = lehr_json_text(context, lehr_transformers_preprocessing(&config->images))))
        LEHR_PUSH(&context->arena, *files, {LEHR_PROCESSOR_FILE, text, strlen(text)});
    for (const char *const *name = lehr_companion_files; origin && *name; name++) {
        const bool is_tokenizer = strcmp(*name, LEHR_TOKENIZER_FILE) == 0;
        const char *path = is_tokenizer ? origin->tokenizer : lehr_pretrained_file(context, origin, *name);
        if (path)
            add_copy(context, *name, path, files);
    }
    return !lehr_failed(context);
}

lehr_status lehr_save_pretrained(lehr_context *context, lehr_module *model, const lehr_model_config *config,
                                 const lehr_pretrained *origin, const char *folder) {
    lehr_run_files files = {0};
    lehr_model_config stated = config ? *config : (lehr_model_config){0};
    if ((stated.architecture == LEHR_RESNET || stated.architecture == LEHR_VIT) && stated.images.channels == 0)
        stated.images = lehr_read_image_options(context, origin);
    bool ok = lehr_list_model_files(context, &stated, origin, &files) && lehr_writes_model_files(context) &&
              lehr_make_folders(folder, FOLDER_MODE, &context->error);
    for (int i = 0; ok && i < files.count; i++)
        ok = lehr_write_file(lehr_format(&context->arena, "%s/%s", folder, files.at[i].name), files.at[i].bytes,
                             files.at[i].size, &context->error);
    if (lehr_agree_if_sharded(context))
        lehr_save_merged(context, model, lehr_format(&context->arena, "%s/" LEHR_WEIGHTS_FILE, folder));
    return lehr_take_status(context);
}
