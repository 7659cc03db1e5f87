/* A recipe as a tree of settings, from a YAML file and from KEY=VALUE arguments. It does not know what the keys mean.
 * Every failure is a pending LEHR_ERROR_ARGUMENT that names the line or the argument. */
#ifndef LEHR_RECIPE_RECIPE_H
#define LEHR_RECIPE_RECIPE_H

#include "base/arena.h"

typedef struct lehr_setting lehr_setting;

/* The value that a missing key took. */
typedef struct {
    const char *key, *text;
    bool is_list; /* of the numbers in `text` */
} lehr_default;

/* A setting may have both text and children: "model: mnist_model", and then the argument model.num_classes=3. */
struct lehr_setting {
    lehr_context *context;
    const char *key;         /* NULL for an item of a list */
    const char *path;        /* dotted, from the root, whose own is "" */
    const char *where;       /* "FILE:LINE", or the argument */
    const char *text;        /* NULL unless it was given a single value */
    const char *secret_text; /* all of a URL whose password or query `text` lacks; it is never shown or stored */
    bool is_list;
    LEHR_LIST(lehr_setting *) children;
    LEHR_LIST(const char *) known_keys; /* those that have been asked for */

    /* What reading it has shown, for the resolved recipe. */
    LEHR_LIST(lehr_default) defaults;
    const char *switch_text; /* "true" or "false", for a section that can be switched */
    bool is_path;
};

/* The root, which lives as long as the context; NULL on failure. */
lehr_setting *lehr_read_recipe(lehr_context *context, const char *path);
/* Replaces or adds one setting. A value that starts with a bracket or a brace is YAML; any other is taken as it is. */
bool lehr_override(lehr_setting *root, const char *argument);

/* NULL if there is none. */
lehr_setting *lehr_find_setting(const lehr_setting *parent, const char *key);
/* An empty child, which takes the place of any with that key. */
lehr_setting *lehr_put_setting(lehr_setting *parent, const char *key, const char *where);
/* Fails with "WHERE: " and the line. Always false. */
bool lehr_refuse_setting(const lehr_setting *setting, const char *format, ...) LEHR_PRINTF(2);

#endif
