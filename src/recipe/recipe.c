#include "recipe/recipe.h"

#include <string.h>
#include <strings.h>

#include <yaml.h>

#include "base/secrets.h"
#include "base/text.h"
#include "data/formats/text_file.h"
#include "recipe/spelling.h"
#include "runtime/context.h"

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 16, MAX_SETTINGS = 4096, MAX_KEY_BYTES = 256 };

/* The tree. */

bool lehr_refuse_setting(const lehr_setting *setting, const char *format, ...) {
    char line[LEHR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return lehr_fail(setting->context, LEHR_ERROR_ARGUMENT, "%s: %s", setting->where, line);
}

lehr_setting *lehr_find_setting(const lehr_setting *parent, const char *key) {
    LEHR_EACH (child, parent->children) {
        if ((*child)->key && strcmp((*child)->key, key) == 0)
            return *child;
    }
    return NULL;
}

lehr_setting *lehr_put_setting(lehr_setting *parent, const char *key, const char *where) {
    lehr_arena *arena = &parent->context->arena;
    lehr_setting *child = key ? lehr_find_setting(parent, key) : NULL;
    if (!child && !((child = LEHR_NEW(arena, lehr_setting, 1)) && LEHR_PUSH(arena, parent->children, child)))
        return NULL;
    const char *path = key ? lehr_format(arena, "%s%s%s", parent->path, *parent->path ? "." : "", key) : parent->path;
    *child = (lehr_setting){.context = parent->context, .key = key, .path = path, .where = where};
    return child;
}

void lehr_remove_setting(lehr_setting *parent, const char *key) {
    const lehr_setting *removed = lehr_find_setting(parent, key);
    int kept = 0;
    for (int i = 0; i < parent->children.count; i++)
        if (parent->children.at[i] != removed)
            parent->children.at[kept++] = parent->children.at[i];
    parent->children.count = kept;
}

bool lehr_is_null(const lehr_setting *setting) {
    return setting->nullness != LEHR_NOT_NULL && setting->children.count == 0;
}

bool lehr_is_set(const lehr_setting *parent, const char *key) {
    const lehr_setting *setting = lehr_find_setting(parent, key);
    return setting && !lehr_is_null(setting);
}

static void copy_value(const lehr_setting *from, lehr_setting *to) {
    to->text = from->text;
    to->secret_text = from->secret_text;
    to->nullness = from->nullness;
    to->is_list = from->is_list;
}

static void copy_tree(const lehr_setting *from, lehr_setting *to, bool inherits) {
    if (!to)
        return;
    copy_value(from, to);
    to->path = from->path;
    to->switch_text = from->switch_text;
    to->is_inherited = inherits || from->is_inherited;
    LEHR_EACH (child, from->children)
        copy_tree(*child, lehr_put_setting(to, (*child)->key, (*child)->where), inherits);
}

void lehr_inherit_setting(lehr_setting *parent, const lehr_setting *stored) {
    copy_tree(stored, lehr_put_setting(parent, stored->key, stored->where), true);
}

static lehr_setting *make_root(lehr_context *context, const char *where) {
    const lehr_setting empty = {.context = context, .path = "", .where = where};
    return lehr_arena_copy(&context->arena, &empty, sizeof empty);
}

lehr_setting *lehr_copy_recipe(const lehr_setting *root) {
    lehr_setting *copy = make_root(root->context, root->where);
    copy_tree(root, copy, false);
    return lehr_failed(root->context) ? NULL : copy;
}

static const char *without_secrets(lehr_arena *arena, const char *text) {
    char *copy = lehr_arena_string(arena, text);
    if (copy)
        lehr_hide_secrets(copy);
    return copy ? copy : "";
}

static void set_text(lehr_setting *setting, const char *text) {
    setting->text = text ? without_secrets(&setting->context->arena, text) : NULL;
    setting->secret_text = text && strcmp(setting->text, text) != 0 ? text : NULL;
}

/* Puts a setting at a dotted key, with any sections on the way. */
static lehr_setting *put_dotted(lehr_setting *parent, char *key, const char *where, bool may_replace) {
    if (strlen(key) > MAX_KEY_BYTES) {
        lehr_fail(parent->context, LEHR_ERROR_ARGUMENT,
                  "%.*s: a key is longer than %d bytes; check that this is a recipe", 2 * MAX_KEY_BYTES, where,
                  MAX_KEY_BYTES);
        return NULL;
    }
    const char *name = strsep(&key, ".");
    for (; parent && key; name = strsep(&key, ".")) {
        lehr_setting *section = lehr_find_setting(parent, name);
        if (section && section->is_list) {
            lehr_fail(parent->context, LEHR_ERROR_ARGUMENT,
                      "%s: %s is a list, into which no dotted key reaches; give the whole list, in brackets", where,
                      section->path);
            return NULL;
        }
        parent = section ? section : lehr_put_setting(parent, name, where);
    }
    const lehr_setting *earlier = parent && !may_replace ? lehr_find_setting(parent, name) : NULL;
    if (earlier)
        lehr_fail(parent->context, LEHR_ERROR_ARGUMENT, "%s: %s is already set, at %s; keep one of the two", where,
                  earlier->path, earlier->where);
    return parent && !earlier ? lehr_put_setting(parent, name, where) : NULL;
}

/* YAML. */

typedef struct {
    const char *name;
    const lehr_setting *setting;
} anchor;

typedef struct {
    lehr_context *context;
    const char *source;
    lehr_span text;
    bool has_lines;
    yaml_parser_t parser;
    yaml_event_t event;
    int settings;
    size_t copied_bytes;
    LEHR_LIST(anchor) anchors;
} reader;

static const char *line_text(const reader *r, size_t line) {
    return r->has_lines ? lehr_format(&r->context->arena, "%s:%zu", r->source, line + 1) : r->source;
}

static const char *here(const reader *r) { return line_text(r, r->event.start_mark.line); }

static bool refuse_here(const reader *r, const char *fault) {
    return lehr_fail(r->context, LEHR_ERROR_ARGUMENT, "%s: %s", here(r), fault);
}

static bool is_indented_with_tab(const reader *r, size_t line) {
    const char *at = r->text.bytes, *end = at + r->text.size;
    for (; line > 0 && at < end; at++)
        line -= *at == '\n';
    while (at < end && *at == ' ')
        at++;
    return at < end && *at == '\t';
}

/* A pasted character can make the parser fail some lines later, where its own message would not help. */
static void refuse_pasted_marks(const reader *r, size_t last_line) {
    char *rest = (char *)lehr_format(&r->context->arena, "%.*s", (int)r->text.size, r->text.bytes);
    for (size_t number = 0; rest && number <= last_line && !lehr_failed(r->context); number++) {
        char *line = strsep(&rest, "\n");
        const char *remedy = lehr_likely_remedy(strsep(&line, "#"), NULL);
        if (remedy)
            lehr_fail(r->context, LEHR_ERROR_ARGUMENT, "%s: this line is not valid YAML; %s", line_text(r, number),
                      remedy);
    }
}

static bool refuse_syntax(const reader *r) {
    const yaml_parser_t *parser = &r->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return lehr_error_no_memory(&r->context->error, r->text.size);
    if (parser->error == YAML_READER_ERROR)
        return lehr_fail(r->context, LEHR_ERROR_ARGUMENT, "%s: this is not UTF-8 text (%s); save the recipe as UTF-8",
                         line_text(r, lehr_count_line_feeds((lehr_span){r->text.bytes, parser->problem_offset})),
                         parser->problem);
    const char *where = line_text(r, parser->problem_mark.line);
    if (is_indented_with_tab(r, parser->problem_mark.line))
        return lehr_fail(r->context, LEHR_ERROR_ARGUMENT, "%s: YAML allows no tab here; indent with spaces", where);
    refuse_pasted_marks(r, parser->problem_mark.line);
    const bool began_earlier = parser->context && parser->context_mark.line < parser->problem_mark.line;
    const char *since = began_earlier ? lehr_format(&r->context->arena, " %s from line %zu", parser->context,
                                                    parser->context_mark.line + 1)
                                      : "";
    return lehr_fail(r->context, LEHR_ERROR_ARGUMENT,
                     "%s: not valid YAML: %s%s; check the indentation, the quotes, and the space after each colon",
                     where, parser->problem, since);
}

static bool advance(reader *r) {
    yaml_event_delete(&r->event);
    return !lehr_failed(r->context) && (yaml_parser_parse(&r->parser, &r->event) || refuse_syntax(r));
}

/* Aliases can multiply a small file's settings, so copies count too, and so do the sections of a dotted key. */
static bool is_within_limits(reader *r, int depth) {
    return (++r->settings <= MAX_SETTINGS && depth <= MAX_DEPTH) ||
           lehr_fail(r->context, LEHR_ERROR_ARGUMENT,
                     "%s: a recipe may have %d settings, %d levels deep; check that this is a recipe", here(r),
                     MAX_SETTINGS, MAX_DEPTH);
}

static bool copy_setting(reader *r, const lehr_setting *from, lehr_setting *to, int depth) {
    r->copied_bytes += from->text ? strlen(from->text) : 0;
    if (r->copied_bytes > MAX_BYTES)
        return lehr_fail(r->context, LEHR_ERROR_ARGUMENT,
                         "%s: the aliases of a recipe may repeat %d bytes; check that this is a recipe", here(r),
                         MAX_BYTES);
    copy_value(from, to);
    for (int i = 0; i < from->children.count; i++) {
        const lehr_setting *child = from->children.at[i];
        lehr_setting *copy = is_within_limits(r, depth + 1) ? lehr_put_setting(to, child->key, child->where) : NULL;
        if (!copy || !copy_setting(r, child, copy, depth + 1))
            return false;
    }
    return true;
}

static bool read_alias(reader *r, lehr_setting *setting, int depth) {
    const char *name = (const char *)r->event.data.alias.anchor;
    for (int i = r->anchors.count - 1; i >= 0; i--)
        if (strcmp(r->anchors.at[i].name, name) == 0)
            return copy_setting(r, r->anchors.at[i].setting, setting, depth);
    return lehr_refuse_setting(setting, "*%s has no &%s before it; put quotes around text that starts with *", name,
                               name);
}

static char *scalar_text(const reader *r) {
    const char *text = (const char *)r->event.data.scalar.value;
    if (strlen(text) == r->event.data.scalar.length)
        return lehr_arena_string(&r->context->arena, text);
    refuse_here(r, "a string holds a zero byte; use single quotes, in which a backslash is no escape");
    return NULL;
}

static bool is_null(const yaml_event_t *event) {
    if (event->type != YAML_SCALAR_EVENT || event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
        return false;
    const char *text = (const char *)event->data.scalar.value;
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

static bool read_value(reader *r, lehr_setting *setting, int depth);

static bool read_list(reader *r, lehr_setting *list, int depth) {
    list->is_list = true;
    while (advance(r) && r->event.type != YAML_SEQUENCE_END_EVENT)
        read_value(r, lehr_put_setting(list, NULL, here(r)), depth + 1);
    return !lehr_failed(r->context);
}

static bool read_mapping(reader *r, lehr_setting *section, int depth) {
    while (advance(r) && r->event.type != YAML_MAPPING_END_EVENT) {
        if (r->event.type != YAML_SCALAR_EVENT)
            return refuse_here(r, "a key is not a plain word; write KEY: VALUE");
        char *key = scalar_text(r);
        int inner = depth + 1;
        for (const char *dot = key; dot && (dot = strchr(dot, '.')); dot++)
            if (!is_within_limits(r, inner++))
                return false;
        lehr_setting *setting = key ? put_dotted(section, key, here(r), false) : NULL;
        if (advance(r))
            read_value(r, setting, inner);
    }
    return !lehr_failed(r->context);
}

static const char *anchor_of(const reader *r) {
    const yaml_event_t *event = &r->event;
    const yaml_char_t *name = event->type == YAML_SCALAR_EVENT           ? event->data.scalar.anchor
                              : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.anchor
                                                                         : event->data.mapping_start.anchor;
    return name ? lehr_arena_string(&r->context->arena, (const char *)name) : NULL;
}

/* Reads the value that starts with the current event. An anchor counts from its value's end, so none can loop. */
static bool read_value(reader *r, lehr_setting *setting, int depth) {
    if (!setting || !is_within_limits(r, depth))
        return false;
    if (r->event.type == YAML_ALIAS_EVENT)
        return read_alias(r, setting, depth);
    const anchor named = {anchor_of(r), setting};
    if (r->event.type == YAML_SEQUENCE_START_EVENT)
        read_list(r, setting, depth);
    else if (r->event.type == YAML_MAPPING_START_EVENT)
        read_mapping(r, setting, depth);
    else if (!is_null(&r->event))
        set_text(setting, scalar_text(r));
    else
        setting->nullness = r->event.data.scalar.length > 0 ? LEHR_NULL : LEHR_BLANK;
    return !lehr_failed(r->context) && (!named.name || LEHR_PUSH(&r->context->arena, r->anchors, named));
}

/* Empty documents, as a stray "---" makes, do not count. */
static void read_documents(reader *r, lehr_setting *setting) {
    while (advance(r) && r->event.type != YAML_STREAM_END_EVENT) {
        if (r->event.type != YAML_DOCUMENT_START_EVENT || !advance(r) || is_null(&r->event))
            continue;
        if (r->settings > 0)
            refuse_here(r, "a second YAML document starts here; remove the --- or ... above it");
        else
            read_value(r, setting, 0);
    }
}

static bool read_yaml(lehr_setting *setting, lehr_span text, bool has_lines) {
    reader r = {.context = setting->context, .source = setting->where, .text = text, .has_lines = has_lines};
    if (!yaml_parser_initialize(&r.parser))
        return lehr_error_no_memory(&r.context->error, text.size);
    yaml_parser_set_input_string(&r.parser, (const unsigned char *)text.bytes, text.size);
    read_documents(&r, setting);
    yaml_event_delete(&r.event);
    yaml_parser_delete(&r.parser);
    return !lehr_failed(r.context);
}

static lehr_setting *read_root(lehr_context *context, const char *name, lehr_span text, bool has_lines) {
    lehr_setting *root = make_root(context, name);
    if (root && read_yaml(root, text, has_lines) && (root->text || root->is_list))
        lehr_refuse_setting(root, "this is not a recipe; write lines of KEY: VALUE, such as \"model: mnist_model\"");
    return lehr_failed(context) ? NULL : root;
}

lehr_setting *lehr_parse_yaml(lehr_context *context, const char *name, const char *text) {
    return read_root(context, name, (lehr_span){text, strlen(text)}, false);
}

lehr_setting *lehr_read_recipe(lehr_context *context, const char *path) {
    lehr_span text;
    lehr_store *file = lehr_read_text(context, path, MAX_BYTES, &text);
    if (!file) {
        if (context->error.status == LEHR_ERROR_FILE) /* the recipe is an argument of the command */
            context->error.status = LEHR_ERROR_ARGUMENT;
        return NULL;
    }
    lehr_setting *root = read_root(context, path, text, true);
    lehr_store_clear(file);
    return root;
}

bool lehr_override(lehr_setting *root, const char *argument) {
    lehr_arena *arena = &root->context->arena;
    const char *where = lehr_format(arena, "argument %.*s", MAX_KEY_BYTES, without_secrets(arena, argument));
    char *value = lehr_arena_string(arena, argument);
    char *key = strsep(&value, "=");
    if (!key || !value || !*key)
        return lehr_fail(root->context, LEHR_ERROR_ARGUMENT, "%s is not KEY=VALUE; write it as in optimizer.lr=0.01",
                         where);
    lehr_setting *setting = put_dotted(root, key, where, true);
    if (!setting)
        return false;
    if (*value == '[' || *value == '{')
        return read_yaml(setting, (lehr_span){value, strlen(value)}, false);
    if (!*value || strcasecmp(value, "null") == 0)
        setting->nullness = LEHR_NULL;
    else
        set_text(setting, value);
    return true;
}
