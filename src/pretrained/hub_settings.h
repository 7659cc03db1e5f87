/* huggingface_hub's environment variables, with its meanings and its order of precedence. */
#ifndef LEHR_PRETRAINED_HUB_SETTINGS_H
#define LEHR_PRETRAINED_HUB_SETTINGS_H

#include "base/arena.h"

typedef struct {
    const char *endpoint;
    const char *cache; /* NULL if there is not even a home folder */
    const char *token; /* NULL if none is to be sent */
    bool is_offline, withholds_token, hides_progress;
    int listing_seconds, download_seconds; /* for which the Hub may be silent; 0 if it is not set */
} lehr_hub_settings;

lehr_hub_settings lehr_read_hub_settings(lehr_arena *arena);

/* The first word of a small file, as a token and a reference are kept; NULL if there is none. */
const char *lehr_word_in_file(lehr_arena *arena, const char *path);

#endif
