#include "recipe/resolved.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "base/utf8.h"
#include "recipe/settings.h"
#include "runtime/context.h"

static bool needs_quotes(const char *text) {
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_./+-", *c))
            return true;
    return !*text || strcmp(text, "-") == 0 || strcasecmp(text, "null") == 0;
}

/* YAML refuses these, or takes them for the end of a line. */
static bool needs_escape(uint32_t code) {
    return code < ' ' || (code > '~' && code < 0xA0) || code == 0x2028 || code == 0x2029 || code == 0xFEFF ||
           code == 0xFFFE || code == 0xFFFF;
}

/* YAML cannot hold a byte that is not UTF-8, so it is written as the character that it is in Latin-1. */
static void append_scalar(lehr_text *yaml, const char *text) {
    if (!needs_quotes(text)) {
        lehr_append(yaml, "%s", text);
        return;
    }
    lehr_append(yaml, "\"");
    for (const char *c = text; *c;) {
        uint32_t code;
        const int bytes = lehr_utf8_decode(c, SIZE_MAX, &code);
        if (bytes == 0)
            code = (unsigned char)*c;
        if (bytes == 0 || needs_escape(code))
            lehr_append(yaml, code <= UINT8_MAX ? "\\x%02x" : "\\u%04x", code);
        else
            lehr_append(yaml, "%s%.*s", strchr("\"\\", *c) ? "\\" : "", bytes, c);
        c += bytes ? bytes : 1;
    }
    lehr_append(yaml, "\"");
}

/* A relative path that does not exist may be a name on the Hub, and stays as it is. */
static const char *value_of(const lehr_setting *setting) {
    char folder[PATH_MAX];
    const char *text = setting->text ? setting->text : setting->switch_text;
    if (text && setting->is_path && !strchr("/~", *text) && access(text, F_OK) == 0 && getcwd(folder, sizeof folder))
        return lehr_format(&setting->context->arena, "%s/%s", folder, text);
    return text;
}

static bool has_entries(const lehr_setting *setting);

static bool is_asked_each_time(const lehr_setting *section, const char *key) {
    return !*section->path && (strcmp(key, "resume") == 0 || strcmp(key, "overwrite") == 0);
}

static bool is_shown(const lehr_setting *setting) {
    return setting->is_list || value_of(setting) || has_entries(setting) || setting->nullness == LEHR_NULL;
}

static bool has_entries(const lehr_setting *setting) {
    LEHR_EACH (child, setting->children) {
        if (is_shown(*child))
            return true;
    }
    return setting->defaults.count > 0;
}

/* `indent` is below 0 within a list, which is written on one line. */
static void append_setting(lehr_text *yaml, const lehr_setting *setting, int indent);

static void append_key(lehr_text *yaml, const char *key, int indent, int position) {
    if (indent < 0)
        lehr_append(yaml, "%s", position > 0 ? ", " : "");
    else
        lehr_append(yaml, "\n%*s", indent, "");
    append_scalar(yaml, key);
    lehr_append(yaml, ":");
}

static void append_entries(lehr_text *yaml, const lehr_setting *section, int indent) {
    int position = 0;
    LEHR_EACH (child, section->children) {
        if (!is_shown(*child) || is_asked_each_time(section, (*child)->key))
            continue;
        append_key(yaml, (*child)->key, indent, position++);
        lehr_append(yaml, "%s", indent < 0 || (*child)->is_list || !has_entries(*child) ? " " : "");
        append_setting(yaml, *child, indent < 0 ? indent : indent + 2);
    }
    LEHR_EACH (taken, section->defaults) {
        if (is_asked_each_time(section, taken->key))
            continue;
        append_key(yaml, taken->key, indent, position++);
        lehr_append(yaml, " ");
        if (taken->is_list)
            lehr_append(yaml, "[%s]", taken->text);
        else
            append_scalar(yaml, taken->text);
    }
}

static void append_setting(lehr_text *yaml, const lehr_setting *setting, int indent) {
    if (setting->is_list) {
        lehr_append(yaml, "[");
        LEHR_EACH (item, setting->children) {
            lehr_append(yaml, "%s", item == setting->children.at ? "" : ", ");
            append_setting(yaml, *item, -1);
        }
        lehr_append(yaml, "]");
    } else if (lehr_is_null(setting) && !has_entries(setting)) {
        lehr_append(yaml, "null");
    } else if (has_entries(setting) || !value_of(setting)) {
        lehr_append(yaml, "%s", indent < 0 ? "{" : "");
        append_entries(yaml, setting, indent);
        lehr_append(yaml, "%s", indent < 0 ? "}" : "");
    } else {
        append_scalar(yaml, value_of(setting));
    }
}

const char *lehr_recipe_text(const lehr_setting *root) {
    lehr_text yaml = {.arena = &root->context->arena};
    append_entries(&yaml, root, 0);
    lehr_append(&yaml, "\n");
    return lehr_string(&yaml);
}

const char *lehr_resolved_recipe(const lehr_setting *root) {
    return lehr_format(&root->context->arena,
                       "# The recipe as lehr " LEHR_VERSION " ran it, with its arguments and defaults.%s",
                       lehr_recipe_text(root));
}

lehr_setting *lehr_parse_recipe(lehr_context *context, const char *name, const char *text) {
    lehr_setting *root = lehr_parse_yaml(context, name, text);
    if (root)
        lehr_normalize_recipe(root);
    return lehr_failed(context) ? NULL : root;
}

const char *lehr_setting_text(const lehr_setting *setting) {
    if (setting->text && setting->children.count == 0)
        return setting->text;
    lehr_text yaml = {.arena = &setting->context->arena};
    append_setting(&yaml, setting, -1);
    return lehr_string(&yaml);
}
