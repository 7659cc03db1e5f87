/* Typed values from an object of a model's config. Asking for a key makes it known, and lehr_config_no_other_keys
 * refuses the rest, as one of them may change the model's results. A wrong value leaves an error pending. */
#ifndef LEHR_PRETRAINED_SECTION_H
#define LEHR_PRETRAINED_SECTION_H

#include "pretrained/pretrained.h"

typedef struct {
    lehr_context *context;
    const lehr_pretrained *pretrained;
    const char *path;
    json_t *object; /* NULL counts as empty */
    lehr_names known_keys;
} lehr_config_section;

/* The whole of a file. The caller releases its object. */
lehr_config_section lehr_open_config(lehr_context *context, const lehr_pretrained *pretrained, const char *path);
/* Empty if it is missing. */
lehr_config_section lehr_config_within(lehr_config_section *s, const char *key);

/* NULL if it is missing or null. */
json_t *lehr_config_value(lehr_config_section *s, const char *key);
/* As compact JSON. */
const char *lehr_config_shown(lehr_config_section *s, const char *key);
bool lehr_config_is(lehr_config_section *s, const char *key, const char *text);
bool lehr_config_flag(lehr_config_section *s, const char *key, bool fallback);
int64_t lehr_config_integer(lehr_config_section *s, const char *key, int64_t fallback, int64_t low, int64_t high);
double lehr_config_number(lehr_config_section *s, const char *key, double fallback, double low, double high);

/* Fails with the key, its value and the remedy. */
void lehr_config_refuse(lehr_config_section *s, const char *key, const char *remedy);
/* Fails unless the key is missing, or has one of the values that lehr implements: JSON, with " or " between. */
void lehr_config_expect(lehr_config_section *s, const char *key, const char *values);
/* `harmless` lists the keys that change no result, with spaces between: a shell pattern, or KEY=JSON for a key that is
 * harmless only with that value. Null values pass too, and so do the pretrained model's ignored keys. */
void lehr_config_no_other_keys(lehr_config_section *s, const char *harmless);

#endif
