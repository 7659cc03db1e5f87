#include "recipe/key_rules.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

enum { MOST_PATTERNS = 16 };

/* The first row that matches counts. A pattern is the shell's. */
static const struct {
    const char *keys[MOST_PATTERNS];
    lehr_key_rule rule;
} rules[] = {
    {{"out", "resume", "resume_from", "overwrite", "max_restarts", "stall_timeout"}, LEHR_KEY_OF_THE_CALL},
    {{"device", "tf32", "gpu_arch"}, LEHR_KEY_FREE}, /* the machine's, like the number of threads */

    {{"model.freeze", "model.unfreeze", "model.reinitialize", "model.ignore_keys", "model.match_classes"},
     LEHR_KEY_FREE},
    {{"model.pretrained", "optimizer.name"}, LEHR_KEY_FIXED_TO_RESUME},
    {{"model", "model.*", "algorithms.blurpool", "algorithms.blurpool.*"}, LEHR_KEY_FIXED},

    /* The record has hashes of the samples, so their location may change. */
    {{"data.path", "data.download", "data.mirror", "data.eval_path", "data.eval_inputs", "data.eval_targets"},
     LEHR_KEY_FREE},
    {{"data.workers", "data.shuffle", "data.padding", "data.min_area", "data.flip"}, LEHR_KEY_FREE},
    {{"data.inputs", "data.targets", "data.classes", "data.coarse", "data.channels", "data.mean", "data.std",
      "data.tokenizer", "data.template", "data.eval_fraction"},
     LEHR_KEY_FIXED},
    {{"data.task", "data.ignore", "data.categories", "data.numbers", "data.max_categories"}, LEHR_KEY_FIXED},
    {{"data", "data.*", "loss", "loss.*"}, LEHR_KEY_FIXED_UNLESS_ASKED},
};

lehr_key_rule lehr_rule_of(const char *path) {
    for (int i = 0; i < LEHR_LENGTH(rules); i++)
        for (int k = 0; k < MOST_PATTERNS && rules[i].keys[k]; k++)
            if (fnmatch(rules[i].keys[k], path, 0) == 0)
                return rules[i].rule;
    return LEHR_KEY_FREE;
}

const char *lehr_path_below(lehr_arena *arena, const char *parent, const char *key) {
    return lehr_format(arena, "%s%s%s", parent, *parent ? "." : "", key);
}

bool lehr_is_argument(const lehr_request *request, const char *path) {
    for (int i = 0; i < request->argument_count; i++) {
        const size_t length = strcspn(request->arguments[i], "=");
        if (strncmp(request->arguments[i], path, length) == 0 && (path[length] == '\0' || path[length] == '.'))
            return true;
    }
    return false;
}

/* Comparing. */

static bool is_switched_on(const lehr_setting *setting) {
    return setting->switch_text && strcmp(setting->switch_text, "true") == 0;
}

bool lehr_is_section(const lehr_setting *setting) { return setting && !setting->text && !setting->is_list; }

bool lehr_is_unset(const lehr_setting *setting) {
    return !setting || (lehr_is_section(setting) && setting->children.count == 0 && !is_switched_on(setting));
}

bool lehr_has_keys(const lehr_setting *setting) { return lehr_is_section(setting) && !lehr_is_unset(setting); }

/* If the absolute path does not exist, its folder has moved. */
static bool is_same_path(const char *absolute, const char *relative) {
    struct stat then, now;
    if (*absolute != '/' || *relative == '/')
        return false;
    if (stat(absolute, &then) == 0 && stat(relative, &now) == 0)
        return then.st_dev == now.st_dev && then.st_ino == now.st_ino;
    const size_t whole = strlen(absolute), end = strlen(relative);
    return whole > end && absolute[whole - end - 1] == '/' && strcmp(absolute + whole - end, relative) == 0;
}

static bool is_same_number(const char *a, const char *b) {
    char *a_end, *b_end;
    return strtod(a, &a_end) == strtod(b, &b_end) && a_end > a && b_end > b && !*a_end && !*b_end;
}

static bool is_same_flag(const char *a, const char *b) {
    bool a_flag, b_flag;
    return lehr_parse_flag(a, &a_flag) && lehr_parse_flag(b, &b_flag) && a_flag == b_flag;
}

static bool is_same_text(const char *a, const char *b, bool loosely) {
    if (!a || !b || !loosely)
        return a && b ? strcmp(a, b) == 0 : a == b;
    return strcasecmp(a, b) == 0 || is_same_number(a, b) || is_same_flag(a, b) || is_same_path(a, b) ||
           is_same_path(b, a);
}

/* Algorithms act in the order written, so the order counts in every section. */
bool lehr_is_same_setting(const lehr_setting *a, const lehr_setting *b, bool loosely) {
    if (lehr_is_unset(a) || lehr_is_unset(b))
        return lehr_is_unset(a) && lehr_is_unset(b);
    if (a->is_list != b->is_list || a->children.count != b->children.count || !is_same_text(a->text, b->text, loosely))
        return false;
    for (int i = 0; i < a->children.count; i++)
        if (!is_same_text(a->children.at[i]->key, b->children.at[i]->key, false) ||
            !lehr_is_same_setting(a->children.at[i], b->children.at[i], loosely))
            return false;
    return true;
}
