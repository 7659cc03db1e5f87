#include "pretrained/hub_settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/environment.h"
#include "base/files.h"
#include "base/integers.h"
#include "base/text.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum { MAX_TOKEN_BYTES = 1 << 16, MAX_SECONDS = 86400 };

static const char *either(const char *name, const char *older_name) {
    return lehr_variable(lehr_variable(name) ? name : older_name);
}

static bool is_true(const char *value) {
    static const char *const words[] = {"1", "true", "yes", "on"};
    for (int i = 0; value && i < LEHR_LENGTH(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static int seconds_of(const char *name) {
    return lehr_variable(name) ? (int)lehr_bound(strtol(lehr_variable(name), NULL, 10), 0, MAX_SECONDS) : 0;
}

/* With a leading ~, $NAME and ${NAME} expanded. A name that is not set stays as it is. */
static const char *expanded(lehr_arena *arena, const char *path) {
    if (!path)
        return NULL;
    lehr_text text = {.arena = arena};
    if (*path == '~' && (path[1] == '/' || !path[1]) && lehr_variable("HOME")) {
        lehr_append(&text, "%s", lehr_variable("HOME"));
        path++;
    }
    while (*path) {
        const bool has_braces = path[1] == '{';
        const char *name = path + 1 + has_braces, *end = name;
        while (*path == '$' && (isalnum((unsigned char)*end) || *end == '_'))
            end++;
        const bool is_name = end > name && (!has_braces || *end == '}');
        const char *value = is_name ? getenv(lehr_format(arena, "%.*s", (int)(end - name), name)) : NULL;
        lehr_append(&text, "%.*s", value ? (int)strlen(value) : 1, value ? value : path);
        path = value ? end + has_braces : path + 1;
    }
    return lehr_string(&text);
}

/* What a variable names, or else the path within Hugging Face's home folder. */
static const char *path_of(lehr_arena *arena, const char *given, const char *within_home) {
    const char *caches = lehr_variable("XDG_CACHE_HOME") ? lehr_variable("XDG_CACHE_HOME")
                         : lehr_variable("HOME")         ? "~/.cache"
                                                         : NULL;
    const char *home =
        lehr_variable("HF_HOME") || !caches ? lehr_variable("HF_HOME") : lehr_format(arena, "%s/huggingface", caches);
    return expanded(arena, given || !home ? given : lehr_format(arena, "%s/%s", home, within_home));
}

static const char *first_word(lehr_arena *arena, const char *text) {
    static const char spaces[] = " \t\r\n";
    text = text ? text + strspn(text, spaces) : "";
    return *text ? lehr_format(arena, "%.*s", (int)strcspn(text, spaces), text) : NULL;
}

const char *lehr_word_in_file(lehr_arena *arena, const char *path) {
    char *text = path ? lehr_read_file(path, MAX_TOKEN_BYTES, NULL, &(lehr_error){0}) : NULL;
    const char *word = first_word(arena, text);
    free(text);
    return word;
}

/* The file is the one that `hf auth login` writes. */
static const char *find_token(lehr_arena *arena) {
    const char *token = first_word(arena, either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"));
    return token ? token : lehr_word_in_file(arena, path_of(arena, lehr_variable("HF_TOKEN_PATH"), "token"));
}

lehr_hub_settings lehr_read_hub_settings(lehr_arena *arena) {
    const bool withholds_token = is_true(lehr_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
    return (lehr_hub_settings){
        .endpoint = lehr_variable("HF_ENDPOINT") ? lehr_variable("HF_ENDPOINT") : DEFAULT_ENDPOINT,
        .cache = path_of(arena, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub"),
        .token = withholds_token ? NULL : find_token(arena),
        .is_offline = is_true(either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
        .withholds_token = withholds_token,
        .hides_progress = is_true(lehr_variable("HF_HUB_DISABLE_PROGRESS_BARS")),
        .listing_seconds = seconds_of("HF_HUB_ETAG_TIMEOUT"),
        .download_seconds = seconds_of("HF_HUB_DOWNLOAD_TIMEOUT"),
    };
}
