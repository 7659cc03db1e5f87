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

typedef enum {
    LEHR_NOT_NULL,
    LEHR_BLANK, /* "KEY:" with nothing after it */
    LEHR_NULL,  /* "KEY: null" or "KEY: ~", or the argument "KEY=null" or "KEY=" */
} lehr_nullness;

/* A setting may have both text and children: "model: mnist_model", and then the argument model.num_classes=3. */
struct lehr_setting {
    lehr_context *context;
    const char *key;         /* NULL for an item of a list */
    const char *path;        /* dotted, from the root, whose own is "" */
    const char *where;       /* "FILE:LINE", or the argument */
    const char *text;        /* NULL unless it was given a single value */
    const char *secret_text; /* all of a URL whose password or query `text` lacks; it is never shown or stored */
    lehr_nullness nullness;
    bool is_list;
    bool is_inherited; /* it is a stored run's, and is dropped if its section has no such key */
    LEHR_LIST(lehr_setting *) children;
    LEHR_LIST(const char *) known_keys; /* those that have been asked for */

    /* What reading the setting revealed, for the resolved recipe. */
    LEHR_LIST(lehr_default) defaults;
    const char *switch_text; /* "true" or "false", for a section that can be switched */
    bool is_path;
};

/* The root, which lives as long as the context; NULL on failure. */
lehr_setting *lehr_read_recipe(lehr_context *context, const char *path);
/* Parses a recipe from a text. `name` is the `where` of all its settings. */
lehr_setting *lehr_parse_yaml(lehr_context *context, const char *name, const char *text);
/* Copies the recipe as it was given, without known keys or defaults. */
lehr_setting *lehr_copy_recipe(const lehr_setting *root);
/* Replaces or adds one setting. A value that starts with a bracket or a brace is YAML, and so is null. Any other is
 * plain text, even ~, which is the home folder. */
bool lehr_override(lehr_setting *root, const char *argument);

/* NULL if there is none. */
lehr_setting *lehr_find_setting(const lehr_setting *parent, const char *key);
/* An empty child, which takes the place of any with that key. */
lehr_setting *lehr_put_setting(lehr_setting *parent, const char *key, const char *where);
/* Puts a copy of a stored run's setting in the place of any with its key. */
void lehr_inherit_setting(lehr_setting *parent, const lehr_setting *stored);
void lehr_remove_setting(lehr_setting *parent, const char *key);
/* Whether it is blank or null, and no dotted argument has added a child to it. */
bool lehr_is_null(const lehr_setting *setting);
/* Whether the key is there, and not null. */
bool lehr_is_set(const lehr_setting *parent, const char *key);
/* Fails with "WHERE: " and the line. Always false. */
bool lehr_refuse_setting(const lehr_setting *setting, const char *format, ...) LEHR_PRINTF(2);

#endif
