#include "recipe/same_recipe.h"

#include <string.h>

#include <lehr/dist.h>

#include "base/text.h"
#include "data/support.h"
#include "runtime/context.h"

#define REMEDY "give all ranks the same recipe and arguments"

/* A setting that has a value, or nothing below it. */
typedef struct {
    const char *path, *text, *where;
} leaf;

typedef LEHR_LIST(leaf) leaves;

static void collect(const lehr_setting *parent, const char *path, leaves *list) {
    lehr_arena *arena = &parent->context->arena;
    for (int i = 0; i < parent->children.count; i++) {
        const lehr_setting *child = parent->children.at[i];
        const char *inner = child->key ? lehr_format(arena, "%s%s%s", path, *path ? "." : "", child->key)
                                       : lehr_format(arena, "%s[%d]", path, i);
        if (child->text || child->children.count == 0)
            LEHR_PUSH(arena, *list, (leaf){inner, child->text ? child->text : "", child->where});
        collect(child, inner, list);
    }
}

/* They travel as path and text in turn, each ended by a zero byte. */
static leaves those_of_rank_0(lehr_context *context, const leaves *mine) {
    int64_t bytes = 0;
    LEHR_EACH (each, *mine)
        bytes += (int64_t)(strlen(each->path) + strlen(each->text)) + 2;
    leaves theirs = {0};
    if (!lehr_check(context, lehr_broadcast_bytes(context, 0, &bytes, sizeof bytes)))
        return theirs;
    char *packed = LEHR_NEW(&context->arena, char, bytes + 1), *at = packed;
    for (int i = 0; packed && lehr_rank(context) == 0 && i < mine->count; i++)
        at = stpcpy(stpcpy(at, mine->at[i].path) + 1, mine->at[i].text) + 1;
    if (!packed || !lehr_check(context, lehr_broadcast_bytes(context, 0, packed, bytes)))
        return theirs;
    for (const char *path = packed, *text; path < packed + bytes; path = text + strlen(text) + 1) {
        text = path + strlen(path) + 1;
        LEHR_PUSH(&context->arena, theirs, (leaf){.path = path, .text = text});
    }
    return theirs;
}

static const leaf *find(const leaves *list, const char *path) {
    LEHR_EACH (each, *list) {
        if (strcmp(each->path, path) == 0)
            return each;
    }
    return NULL;
}

bool lehr_require_same_recipe(const lehr_setting *root) {
    lehr_context *context = root->context;
    if (lehr_rank_count(context) == 1)
        return !lehr_failed(context);
    leaves mine = {0};
    collect(root, "", &mine);
    const leaves theirs = those_of_rank_0(context, &mine);
    LEHR_EACH (own, mine) {
        const leaf *other = find(&theirs, own->path);
        if (!other || strcmp(own->text, other->text) != 0)
            return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is \"%.200s\", but %s on rank 0; " REMEDY,
                             own->where, own->path, own->text,
                             other ? lehr_format(&context->arena, "\"%.200s\"", other->text) : "is not set");
    }
    LEHR_EACH (other, theirs) {
        if (!find(&mine, other->path))
            return lehr_fail(context, LEHR_ERROR_ARGUMENT, "%s: %s is not set, but \"%.200s\" on rank 0; " REMEDY,
                             root->where, other->path, other->text);
    }
    return !lehr_failed(context);
}
