/* Typed values from a section of a recipe. Asking for a key makes it known, and lehr_no_other_keys refuses the rest.
 * A missing key gives the fallback. So does a wrong value, which also leaves an error pending. The resolved recipe
 * shows each fallback that is in range, so one that stands for "none" must lie outside it. Where the fallback
 * is "none", a key that is null is missing too. */
#ifndef LEHR_RECIPE_SETTINGS_H
#define LEHR_RECIPE_SETTINGS_H

#include <lehr/train.h>

#include "recipe/recipe.h"

/* Fails unless the key is there, and not empty. `example` is a value to suggest. */
void lehr_require_key(lehr_setting *section, const char *key, const char *example);
/* Fails at the first key that was not asked for, and suggests the nearest. Whether no error is pending. */
bool lehr_no_other_keys(lehr_setting *section);

/* NULL if it is missing. */
lehr_setting *lehr_ask_for_key(lehr_setting *section, const char *key);
/* Empty if it is missing; NULL only when memory is short. */
lehr_setting *lehr_get_section(lehr_setting *section, const char *key);
double lehr_get_number(lehr_setting *section, const char *key, double fallback, double low, double high);
int64_t lehr_get_integer(lehr_setting *section, const char *key, int64_t fallback, int64_t low, int64_t high);
/* A list, which is empty if it is missing or wrong. */
lehr_ints lehr_get_integers(lehr_setting *section, const char *key, int64_t low, int64_t high);
/* Fills `numbers` from a list of exactly `count`, if there is one. */
void lehr_get_numbers(lehr_setting *section, const char *key, double *numbers, int count, double low, double high);
/* One number or a list of them, which is empty if it is missing. */
typedef LEHR_LIST(double) lehr_number_list;
lehr_number_list lehr_get_number_list(lehr_setting *section, const char *key, double low, double high);
/* A size with its unit, such as 512MB or 1.5GiB; 0 if it is missing. */
int64_t lehr_get_bytes(lehr_setting *section, const char *key);
/* Whether the text is a word for true or false. */
bool lehr_parse_flag(const char *text, bool *flag);
bool lehr_get_flag(lehr_setting *section, const char *key, bool fallback);
const char *lehr_get_text(lehr_setting *section, const char *key, const char *fallback);
/* One text or a list of them, which is empty if it is missing. */
typedef LEHR_LIST(const char *) lehr_texts;
lehr_texts lehr_get_texts(lehr_setting *section, const char *key);
/* With a leading ~ expanded, and no trailing slash. */
const char *lehr_get_path(lehr_setting *section, const char *key, const char *fallback);
/* It may be 0. */
lehr_time lehr_get_time(lehr_setting *section, const char *key, lehr_time fallback);
/* A time that is not 0, or 0 if it is missing. */
lehr_time lehr_get_period(lehr_setting *section, const char *key);
/* A list, which is empty if it is missing. */
const lehr_time *lehr_get_times(lehr_setting *section, const char *key, int *count);

/* A table whose rows each start with their name. */
typedef struct {
    const void *rows;
    size_t row_bytes;
    int count;
} lehr_choices;

#define LEHR_CHOICES(table) ((lehr_choices){table, sizeof *(table), LEHR_LENGTH(table)})

/* The row that the value names, in any case. The fallback is the first. */
const void *lehr_get_choice(lehr_setting *section, const char *key, lehr_choices choices);
/* Likewise for a section that has a kind: "KEY: KIND", or "KEY: {name: KIND, ...}". */
const void *lehr_get_kind(lehr_setting *section, lehr_choices choices);
/* That KIND as it is written; NULL if there is none. */
const char *lehr_kind_name(lehr_setting *section);
/* The row that has the setting's key as its name; NULL, with an error, if none has. */
const void *lehr_match_key(const lehr_setting *section, const lehr_setting *setting, lehr_choices choices);
/* Whether a switchable section is on: "KEY: true" and "KEY: {...}" are, "KEY: false" and "KEY: null" are not. */
bool lehr_is_switched_on(lehr_setting *section);

/* Gives each section one form, however it was written: a kind is the section's `name`, the algorithms are no list, and
 * a switch is in `switch_text`. So a dotted key reaches into it, and two recipes can be compared. */
void lehr_normalize_recipe(lehr_setting *root);

#endif
