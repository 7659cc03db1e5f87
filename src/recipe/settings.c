#include "recipe/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "recipe/spelling.h"
#include "runtime/context.h"

#define LARGEST_EXACT_DOUBLE 0x1p53

static lehr_arena *arena_of(const lehr_setting *setting) { return &setting->context->arena; }

/* Keys. */

lehr_setting *lehr_ask_for_key(lehr_setting *section, const char *key) {
    bool is_known = false;
    LEHR_EACH (known, section->known_keys)
        is_known |= strcmp(*known, key) == 0;
    if (!is_known)
        LEHR_PUSH(arena_of(section), section->known_keys, key);
    return lehr_find_setting(section, key);
}

/* For a key whose fallback is "none", if `may_be_null`. */
static lehr_setting *ask_for_value(lehr_setting *section, const char *key, bool may_be_null) {
    lehr_setting *setting = lehr_ask_for_key(section, key);
    return setting && may_be_null && lehr_is_null(setting) ? NULL : setting;
}

static void note_default(lehr_setting *section, lehr_default taken) {
    LEHR_EACH (earlier, section->defaults) {
        if (strcmp(earlier->key, taken.key) == 0)
            return;
    }
    if (taken.text && *taken.text && !lehr_find_setting(section, taken.key))
        LEHR_PUSH(arena_of(section), section->defaults, taken);
}

/* The fewest digits that read back as the number. */
static const char *number_text(lehr_arena *arena, double number) {
    const char *text = lehr_format(arena, "%.15g", number);
    return strtod(text, NULL) == number ? text : lehr_format(arena, "%.17g", number);
}

static const char *path_within(const lehr_setting *section, const char *key) {
    return lehr_format(arena_of(section), "%s%s%s", section->path, *section->path ? "." : "", key);
}

static const char *joined(lehr_arena *arena, const char *const *names, int count) {
    lehr_text text = {.arena = arena};
    for (int i = 0; i < count; i++)
        lehr_append(&text, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
    return lehr_string(&text);
}

static bool refuse_key(const lehr_setting *section, const lehr_setting *child, const char *const *known, int count) {
    const char *nearest = lehr_nearest_name(child->key, known, count);
    lehr_arena *arena = arena_of(section);
    const char *remedy = nearest     ? lehr_format(arena, "did you mean %s?", path_within(section, nearest))
                         : count > 0 ? lehr_format(arena, "use %s", joined(arena, known, count))
                                     : lehr_format(arena, "%s takes none", section->path);
    return lehr_refuse_setting(child, "unknown key %s; %s", child->path, lehr_likely_remedy(child->key, remedy));
}

static bool is_known(const lehr_setting *section, const char *key) {
    LEHR_EACH (known, section->known_keys) {
        if (strcmp(*known, key) == 0)
            return true;
    }
    return false;
}

bool lehr_no_other_keys(lehr_setting *section) {
    if (section->is_list)
        return lehr_refuse_setting(section, "%s is a list; write KEY: VALUE lines without dashes", section->path);
    if (section->text)
        return lehr_refuse_setting(section, "%s is \"%s\"; write indented KEY: VALUE lines below it", section->path,
                                   section->text);
    for (int i = 0; i < section->children.count; i++) {
        const lehr_setting *child = section->children.at[i];
        if (is_known(section, child->key))
            continue;
        if (!child->is_inherited)
            return refuse_key(section, child, section->known_keys.at, section->known_keys.count);
        lehr_remove_setting(section, child->key);
        i--;
    }
    return !lehr_failed(section->context);
}

void lehr_require_key(lehr_setting *section, const char *key, const char *example) {
    const lehr_setting *setting = lehr_find_setting(section, key);
    if (!setting || (!setting->text && setting->children.count == 0))
        lehr_refuse_setting(section, "%s is missing; add it, as in \"%s: %s\"", path_within(section, key), key,
                            example);
}

lehr_setting *lehr_get_section(lehr_setting *section, const char *key) {
    lehr_setting *found = lehr_ask_for_key(section, key);
    return found ? found : lehr_put_setting(section, key, section->where);
}

/* Values. */

static bool refuse_value(const lehr_setting *setting, const char *expected) {
    const char *remedy = lehr_format(arena_of(setting), "use %s", expected);
    if (setting->children.count > 0 || setting->is_list)
        return lehr_refuse_setting(setting, "%s is %s; %s", setting->path, setting->is_list ? "a list" : "a section",
                                   remedy);
    if (!setting->text || !*setting->text)
        return lehr_refuse_setting(setting, "%s has no value; %s", setting->path, remedy);
    return lehr_refuse_setting(setting, "%s is \"%.200s\"; %s", setting->path, setting->text,
                               lehr_likely_remedy(setting->text, remedy));
}

/* "" for what is not a single value. */
static const char *text_of(const lehr_setting *setting) {
    return setting->text && setting->children.count == 0 ? setting->text : "";
}

/* A decimal number without the underscores that may separate its digits; "" if it is not a number. */
static const char *digits_of(const lehr_setting *setting) {
    const char *text = text_of(setting);
    char *digits = LEHR_NEW(arena_of(setting), char, strlen(text) + 1);
    if (!digits || text[strspn(text, "0123456789_.eE+-")] != '\0')
        return "";
    for (char *end = digits; *text; text++)
        if (*text != '_')
            *end++ = *text;
    return digits;
}

/* NaN if it is none. */
static double parse_number(const char *digits) {
    char *end;
    const double number = strtod(digits, &end);
    return end > digits && !*end && isfinite(number) ? number : NAN;
}

static double number_of(const lehr_setting *setting, double fallback, double low, double high) {
    const double number = parse_number(digits_of(setting));
    if (number >= low && number <= high)
        return number;
    refuse_value(setting, isinf(high) ? lehr_format(arena_of(setting), "a number of %g or more, such as 0.5", low)
                                      : lehr_format(arena_of(setting), "a number from %g to %g", low, high));
    return fallback;
}

double lehr_get_number(lehr_setting *section, const char *key, double fallback, double low, double high) {
    const bool has_default = fallback >= low && fallback <= high && isfinite(fallback);
    const lehr_setting *setting = ask_for_value(section, key, !has_default);
    if (has_default)
        note_default(section, (lehr_default){.key = key, .text = number_text(arena_of(section), fallback)});
    return setting ? number_of(setting, fallback, low, high) : fallback;
}

/* NULL if it is missing or no list. */
static const lehr_setting *ask_for_list(lehr_setting *section, const char *key) {
    const lehr_setting *setting = ask_for_value(section, key, true);
    return setting && (setting->is_list || refuse_value(setting, "a list in brackets, with commas")) ? setting : NULL;
}

void lehr_get_numbers(lehr_setting *section, const char *key, double *numbers, int count, double low, double high) {
    const lehr_setting *list = ask_for_list(section, key);
    lehr_text fallback = {.arena = arena_of(section)};
    for (int i = 0; i < count; i++)
        lehr_append(&fallback, "%s%s", i ? ", " : "", number_text(fallback.arena, numbers[i]));
    note_default(section, (lehr_default){key, fallback.chars, .is_list = true});
    if (list && list->children.count != count)
        lehr_refuse_setting(list, "%s is a list of %d; give %d numbers", list->path, list->children.count, count);
    else
        for (int i = 0; list && i < count; i++)
            numbers[i] = number_of(list->children.at[i], numbers[i], low, high);
}

lehr_number_list lehr_get_number_list(lehr_setting *section, const char *key, double low, double high) {
    const lehr_setting *setting = ask_for_value(section, key, true);
    lehr_number_list numbers = {0};
    const int count = !setting ? 0 : setting->is_list ? setting->children.count : 1;
    for (int i = 0; i < count; i++)
        LEHR_PUSH(arena_of(section), numbers,
                  number_of(setting->is_list ? setting->children.at[i] : setting, low, low, high));
    return numbers;
}

static bool parse_integer(const char *digits, int64_t *integer) {
    char *end;
    errno = 0;
    *integer = strtoll(digits, &end, 10);
    if (end > digits && !*end)
        return errno == 0;
    const double number = parse_number(digits); /* such as 1e3 */
    if (!(fabs(number) < LARGEST_EXACT_DOUBLE) || number != floor(number))
        return false;
    *integer = (int64_t)number;
    return true;
}

static int64_t integer_of(const lehr_setting *setting, int64_t fallback, int64_t low, int64_t high) {
    int64_t integer;
    if (parse_integer(digits_of(setting), &integer) && integer >= low && integer <= high)
        return integer;
    refuse_value(setting, lehr_format(arena_of(setting), "a whole number from %" PRId64 " to %" PRId64, low, high));
    return fallback;
}

int64_t lehr_get_integer(lehr_setting *section, const char *key, int64_t fallback, int64_t low, int64_t high) {
    const bool has_default = fallback >= low && fallback <= high;
    const lehr_setting *setting = ask_for_value(section, key, !has_default);
    if (has_default)
        note_default(section, (lehr_default){.key = key, .text = lehr_format(arena_of(section), "%" PRId64, fallback)});
    return setting ? integer_of(setting, fallback, low, high) : fallback;
}

lehr_ints lehr_get_integers(lehr_setting *section, const char *key, int64_t low, int64_t high) {
    const lehr_setting *list = ask_for_list(section, key);
    int64_t *integers = list ? LEHR_NEW(arena_of(list), int64_t, list->children.count) : NULL;
    for (int i = 0; integers && i < list->children.count; i++)
        integers[i] = integer_of(list->children.at[i], low, low, high);
    return integers && !lehr_failed(section->context) ? (lehr_ints){list->children.count, integers} : (lehr_ints){0};
}

bool lehr_parse_flag(const char *text, bool *flag) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int i = 0; i < LEHR_LENGTH(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *flag = i % 2;
            return true;
        }
    }
    return false;
}

bool lehr_get_flag(lehr_setting *section, const char *key, bool fallback) {
    const lehr_setting *setting = lehr_ask_for_key(section, key);
    if (setting && !lehr_parse_flag(text_of(setting), &fallback))
        refuse_value(setting, "true or false");
    note_default(section, (lehr_default){.key = key, .text = fallback ? "true" : "false"});
    return fallback;
}

const char *lehr_get_text(lehr_setting *section, const char *key, const char *fallback) {
    const lehr_setting *setting = ask_for_value(section, key, !fallback);
    note_default(section, (lehr_default){.key = key, .text = fallback});
    if (!setting || !(*text_of(setting) || refuse_value(setting, "some text")))
        return fallback;
    return setting->secret_text ? setting->secret_text : setting->text;
}

lehr_texts lehr_get_texts(lehr_setting *section, const char *key) {
    const lehr_setting *setting = ask_for_value(section, key, true);
    lehr_texts texts = {0};
    const int count = !setting ? 0 : setting->is_list ? setting->children.count : 1;
    for (int i = 0; i < count; i++) {
        const lehr_setting *item = setting->is_list ? setting->children.at[i] : setting;
        if (*text_of(item) || refuse_value(item, "a name, or a list of names in brackets"))
            LEHR_PUSH(arena_of(section), texts, item->text);
    }
    return texts;
}

/* The user's home folder; NULL if it is unknown. "" means the current user. */
static const char *home_of(const char *user) {
    const char *home = getenv("HOME");
    if (!*user && home && *home)
        return home;
    const struct passwd *account = *user ? getpwnam(user) : NULL;
    return account ? account->pw_dir : NULL;
}

const char *lehr_get_path(lehr_setting *section, const char *key, const char *fallback) {
    lehr_setting *setting = ask_for_value(section, key, !fallback);
    note_default(section, (lehr_default){.key = key, .text = fallback});
    if (!setting)
        return fallback;
    setting->is_path = true;
    const char *path = text_of(setting), *home = "";
    if (*path == '~') {
        const int length = (int)strcspn(path, "/");
        home = home_of(lehr_format(arena_of(section), "%.*s", length - 1, path + 1));
        path += length;
    }
    if (!home || (!*home && !*path)) {
        refuse_value(setting, home ? "a path" : "a path without ~, as that home folder is not known");
        return fallback;
    }
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return lehr_format(arena_of(section), "%s%.*s", home, length, path);
}

int64_t lehr_get_bytes(lehr_setting *section, const char *key) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    const lehr_setting *setting = ask_for_value(section, key, true);
    if (!setting)
        return 0;
    char *unit;
    const double amount = strtod(text_of(setting), &unit);
    unit += strspn(unit, " ");
    for (int i = 0; i < LEHR_LENGTH(units); i++)
        if (strcasecmp(unit, units[i].name) == 0 && amount * units[i].bytes >= 1 && amount * units[i].bytes < 0x1p62)
            return (int64_t)(amount * units[i].bytes);
    refuse_value(setting, "a size with its unit, such as 512MB or 1.5GiB");
    return 0;
}

static lehr_time time_of(const lehr_setting *setting, lehr_time fallback) {
    lehr_time time;
    if (lehr_parse_time(text_of(setting), &time))
        return time;
    refuse_value(setting,
                 "a time such as 2ep, 500ba, 1e4sp, 1e6tok, 0.1dur or 1h30m; only the last two may be fractions");
    return fallback;
}

lehr_time lehr_get_time(lehr_setting *section, const char *key, lehr_time fallback) {
    static const char *const suffixes[] = {
        [LEHR_EPOCHS] = "ep",  [LEHR_BATCHES] = "ba",  [LEHR_SAMPLES] = "sp",
        [LEHR_TOKENS] = "tok", [LEHR_SECONDS] = "sec", [LEHR_DURATION] = "dur",
    };
    const lehr_setting *setting = lehr_ask_for_key(section, key);
    const char *text = lehr_format(arena_of(section), "%s%s", number_text(arena_of(section), fallback.amount),
                                   suffixes[fallback.unit]);
    note_default(section, (lehr_default){.key = key, .text = fallback.amount >= 0 ? text : NULL});
    return setting ? time_of(setting, fallback) : fallback;
}

const lehr_time *lehr_get_times(lehr_setting *section, const char *key, int *count) {
    const lehr_setting *list = ask_for_list(section, key);
    lehr_time *times = list ? LEHR_NEW(arena_of(list), lehr_time, list->children.count) : NULL;
    *count = times ? list->children.count : 0;
    for (int i = 0; times && i < *count; i++)
        times[i] = time_of(list->children.at[i], (lehr_time){0});
    return times;
}

lehr_time lehr_get_period(lehr_setting *section, const char *key) {
    const lehr_setting *setting = ask_for_value(section, key, true);
    const lehr_time time = setting ? time_of(setting, (lehr_time){0}) : (lehr_time){0};
    if (setting && time.amount == 0)
        refuse_value(setting, "a time above 0, such as 2ep or 500ba");
    return time;
}

/* Choices. */

static const void *row_of(lehr_choices choices, int i) {
    return (const char *)choices.rows + (size_t)i * choices.row_bytes;
}

static const char **names_of(lehr_arena *arena, lehr_choices choices) {
    const char **names = LEHR_NEW(arena, const char *, choices.count);
    for (int i = 0; names && i < choices.count; i++)
        names[i] = *(const char *const *)row_of(choices, i);
    return names;
}

static const void *choose(const lehr_setting *setting, lehr_choices choices) {
    lehr_arena *arena = arena_of(setting);
    const char **names = names_of(arena, choices), *text = text_of(setting);
    if (!names)
        return choices.rows;
    for (int i = 0; i < choices.count; i++)
        if (strcasecmp(text, names[i]) == 0)
            return row_of(choices, i);
    const char *nearest = lehr_nearest_name(text, names, choices.count);
    if (nearest)
        lehr_refuse_setting(setting, "%s is \"%.200s\"; %s", setting->path, text,
                            lehr_likely_remedy(text, lehr_format(arena, "did you mean %s?", nearest)));
    else
        refuse_value(setting, joined(arena, names, choices.count));
    return choices.rows;
}

const void *lehr_get_choice(lehr_setting *section, const char *key, lehr_choices choices) {
    const lehr_setting *setting = lehr_ask_for_key(section, key);
    note_default(section, (lehr_default){.key = key, .text = *(const char *const *)choices.rows});
    return setting ? choose(setting, choices) : choices.rows;
}

const char *lehr_kind_name(lehr_setting *section) {
    lehr_setting *name =
        section->text && !lehr_find_setting(section, "name") ? lehr_put_setting(section, "name", section->where) : NULL;
    if (name) {
        name->text = section->text;
        name->path = section->path;
    }
    section->text = NULL;
    name = lehr_find_setting(section, "name");
    return name ? text_of(name) : NULL;
}

const void *lehr_get_kind(lehr_setting *section, lehr_choices choices) {
    lehr_kind_name(section);
    return lehr_get_choice(section, "name", choices);
}

const void *lehr_match_key(const lehr_setting *section, const lehr_setting *setting, lehr_choices choices) {
    const char **names = names_of(arena_of(section), choices);
    if (!names)
        return NULL;
    for (int i = 0; i < choices.count; i++)
        if (strcmp(setting->key, names[i]) == 0)
            return row_of(choices, i);
    refuse_key(section, setting, names, choices.count);
    return NULL;
}

/* Switches, and the normal form. */

/* Besides false, the words for nothing mean off. They arrive as text when quoted, and ~ also as an argument. */
static bool parse_switch(const char *text, bool *on) {
    *on = false;
    return strcasecmp(text, "null") == 0 || strcasecmp(text, "none") == 0 || strcmp(text, "~") == 0 ||
           lehr_parse_flag(text, on);
}

/* Leaves the section unchanged if it is blank, or if its text is not a switch. */
static void settle_switch(lehr_setting *section) {
    bool on = section->switch_text ? strcmp(section->switch_text, "true") == 0 : section->nullness == LEHR_NOT_NULL;
    if ((section->text && !parse_switch(section->text, &on)) ||
        (lehr_is_null(section) && section->nullness == LEHR_BLANK))
        return;
    section->text = NULL;
    section->nullness = LEHR_NOT_NULL;
    section->switch_text = on || section->children.count > 0 ? "true" : "false";
}

/* A blank section is an error: either its keys were removed, or it was meant to be switched off. */
bool lehr_is_switched_on(lehr_setting *section) {
    settle_switch(section);
    if (section->text || lehr_is_null(section))
        return lehr_refuse_setting(
            section, "%s %s; use true, false, or indented KEY: VALUE lines below it", section->path,
            section->text ? lehr_format(arena_of(section), "is \"%.200s\"", section->text) : "has no value");
    return strcmp(section->switch_text, "true") == 0;
}

static void adopt(lehr_setting *section, const char *key, const char *where, const lehr_setting *contents) {
    if (lehr_find_setting(section, key))
        lehr_fail(section->context, LEHR_ERROR_ARGUMENT, "%s: %s lists %s twice; keep one", where, section->path, key);
    lehr_setting *child = lehr_put_setting(section, key, where);
    if (child && contents && !(lehr_is_null(contents) && contents->nullness == LEHR_BLANK))
        *child = *contents;
}

/* "[a, b: {...}]" becomes "{a: {}, b: {...}}". */
static void list_to_section(lehr_setting *setting) {
    const lehr_setting list = *setting;
    *setting = (lehr_setting){.context = list.context, .key = list.key, .path = list.path, .where = list.where};
    LEHR_EACH (item, list.children) {
        if ((*item)->is_list) {
            lehr_refuse_setting(*item, "%s has a list within a list; give each item one dash", list.path);
            return;
        }
        if ((*item)->text)
            adopt(setting, (*item)->text, (*item)->where, NULL);
        LEHR_EACH (child, (*item)->children) {
            adopt(setting, (*child)->key, (*child)->where, *child);
        }
    }
}

static void nullify_if_off(lehr_setting *section) {
    bool on;
    if (section->text && parse_switch(section->text, &on) && !on) {
        section->text = NULL;
        section->nullness = LEHR_NULL;
    }
}

static bool is_one_of(const char *key, const char *const *keys) {
    for (; *keys; keys++)
        if (strcmp(key, *keys) == 0)
            return true;
    return false;
}

void lehr_normalize_recipe(lehr_setting *root) {
    static const char *const optional[] = {"scheduler", "algorithms", NULL};
    static const char *const kinds[] = {"model", "data", "loss", "optimizer", "scheduler", NULL};
    static const char *const switches[] = {"early_stopping", "model_summary", NULL};
    LEHR_EACH (section, root->children) {
        if (is_one_of((*section)->key, optional))
            nullify_if_off(*section);
        if (is_one_of((*section)->key, kinds))
            lehr_kind_name(*section);
        if (is_one_of((*section)->key, switches))
            settle_switch(*section);
    }
    const lehr_setting *model = lehr_find_setting(root, "model");
    if (model && lehr_find_setting(model, "pretrained") && lehr_find_setting(model, "lora"))
        settle_switch(lehr_find_setting(model, "lora"));
    lehr_setting *algorithms = lehr_find_setting(root, "algorithms");
    if (algorithms && algorithms->is_list)
        list_to_section(algorithms);
    for (int i = 0; algorithms && i < algorithms->children.count; i++)
        settle_switch(algorithms->children.at[i]);
}
