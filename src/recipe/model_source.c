#include "recipe/model_source.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <xxhash.h>

#include "data/support.h"
#include "runtime/context.h"

enum { MAX_FILE_BYTES = 64 << 20, MAX_FILES = 1024 };

typedef struct {
    const char *path;   /* as the compiler would open it */
    const char *normal; /* absolute, without . and .. */
    bool moves_along;   /* only relative includes lead to it, so they would find a copy */
    const char *text;
    size_t size;
} source_file;

typedef struct {
    lehr_context *context;
    const char *current_folder;
    LEHR_LIST(source_file) files;
} search;

bool lehr_is_source_file(const char *name) {
    const char *suffix = name ? strrchr(name, '.') : NULL;
    return suffix && strcmp(suffix, ".c") == 0;
}

static const char *normal_path(const search *s, const char *path) {
    lehr_arena *arena = &s->context->arena;
    char *rest = lehr_arena_string(arena, lehr_format(arena, "%s/%s", *path == '/' ? "" : s->current_folder, path));
    const char *normal = "";
    for (const char *part; (part = strsep(&rest, "/"));) {
        if (strcmp(part, "..") == 0 && *normal)
            normal = lehr_format(arena, "%.*s", (int)(lehr_file_name(normal) - normal - 1), normal);
        else if (*part && strcmp(part, ".") != 0 && strcmp(part, "..") != 0)
            normal = lehr_format(arena, "%s/%s", normal, part);
    }
    return normal;
}

static void add_file(search *s, const char *path, bool moves_along) {
    source_file file = {path, normal_path(s, path), moves_along, NULL, 0};
    LEHR_EACH (known, s->files) {
        if (strcmp(known->normal, file.normal) == 0)
            return;
    }
    if (s->files.count == MAX_FILES)
        lehr_fail(s->context, LEHR_ERROR_FILE, "%s includes more than the limit of %d files; include fewer in quotes",
                  s->files.at[0].path, MAX_FILES);
    char *bytes = lehr_failed(s->context) ? NULL : lehr_read_file(path, MAX_FILE_BYTES, &file.size, &s->context->error);
    file.text = bytes ? lehr_arena_copy(&s->context->arena, bytes, file.size + 1) : NULL;
    free(bytes);
    if (file.text)
        LEHR_PUSH(&s->context->arena, s->files, file);
}

/* What follows the word and any blanks before it; NULL if the word is not there. */
static const char *after(const char *text, const char *word) {
    text = text ? text + strspn(text, " \t") : NULL;
    return text && strncmp(text, word, strlen(word)) == 0 ? text + strlen(word) : NULL;
}

/* A name that is not found beside the file is one of lehr's or the system's headers. */
static void add_includes(search *s, source_file file) {
    lehr_arena *arena = &s->context->arena;
    for (const char *mark = file.text; (mark = strchr(mark, '#')); mark++) {
        const char *name = after(after(mark + 1, "include"), "\"");
        if (!name)
            continue;
        const int folder = *name == '/' ? 0 : (int)(lehr_file_name(file.path) - file.path);
        const char *path = lehr_format(arena, "%.*s%.*s", folder, file.path, (int)strcspn(name, "\"\r\n"), name);
        if (lehr_is_file(path))
            add_file(s, path, file.moves_along && *name != '/');
    }
}

/* The length of the path, with its slash, of the innermost folder that holds all files that are copied. */
static size_t common_folder_length(const search *s) {
    const char *first = s->files.at[0].normal;
    size_t length = (size_t)(lehr_file_name(first) - first);
    LEHR_EACH (file, s->files) {
        while (file->moves_along && length > 1 &&
               (strncmp(first, file->normal, length) != 0 || first[length - 1] != '/'))
            length--;
    }
    return length;
}

bool lehr_read_model_source(lehr_context *context, const char *path, lehr_model_source *source) {
    char current_folder[PATH_MAX];
    *source = (lehr_model_source){0};
    if (!getcwd(current_folder, sizeof current_folder))
        return lehr_file_error(&context->error, "find", "the current folder", errno);
    search s = {context, current_folder, {0}};
    add_file(&s, path, true);
    for (int i = 0; i < s.files.count; i++)
        add_includes(&s, s.files.at[i]);
    if (lehr_failed(context) || s.files.count == 0)
        return false;
    const size_t common = common_folder_length(&s);
    LEHR_EACH (file, s.files) {
        source->digest = XXH3_64bits_withSeed(file->text, file->size, source->digest) | 1;
        const char *name =
            file->moves_along ? lehr_format(&context->arena, LEHR_SOURCE_FOLDER "/%s", file->normal + common) : "";
        if (!lehr_is_run_file_name(name))
            continue;
        LEHR_PUSH(&context->arena, source->files, {name, file->text, file->size});
        source->main = file == s.files.at ? name : source->main;
    }
    return !lehr_failed(context);
}
