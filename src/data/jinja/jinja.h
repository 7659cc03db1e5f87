/* The subset of Jinja that chat templates use, with Transformers' settings: trim_blocks, lstrip_blocks, break and
 * continue. An unsupported feature is rejected by name: a statement when the template is parsed, and a filter, test or
 * method when it is reached. Templates are untrusted, so their depth and their work are limited. */
#ifndef LEHR_DATA_JINJA_JINJA_H
#define LEHR_DATA_JINJA_JINJA_H

#include <time.h>

#include "data/formats/json_file.h"

typedef struct lehr_jinja_node lehr_jinja_node;

typedef struct {
    const char *name; /* for messages */
    const lehr_jinja_node *root;
    struct tm date; /* that strftime_now gives */
} lehr_jinja;

/* `source` is UTF-8. The template lives in the arena, whose error a failure sets. */
bool lehr_parse_jinja(lehr_jinja *jinja, lehr_arena *arena, const char *name, lehr_span source);

/* The range of the output that one loop iteration wrote for an object among the variables. */
typedef struct {
    const json_t *item;
    size_t start, end;
} lehr_jinja_pass;

typedef struct {
    lehr_span text;
    LEHR_LIST(lehr_jinja_pass) passes; /* but for those that wrote nothing */
} lehr_jinja_output;

/* `variables` is an object. The output lives in the arena, whose error a failure sets. */
bool lehr_render_jinja(const lehr_jinja *jinja, json_t *variables, lehr_arena *arena, lehr_jinja_output *output);

#endif
