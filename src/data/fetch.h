/* lehr_fetch, with what the Hub's client needs besides. */
#ifndef LEHR_DATA_FETCH_H
#define LEHR_DATA_FETCH_H

#include <lehr/fetch.h>

#include "base/arena.h"

typedef struct {
    lehr_fetch_options fetch;
    int64_t size;       /* 0 if it is not known */
    const char *git_id; /* the SHA-1 of Git's blob, in hexadecimal; it needs the size */
    int stall_seconds;  /* for which a server may be silent; default 60 */
    bool hides_progress;
    const char *remedy; /* ends the message of a failure */
} lehr_download_options;

/* It leaves an error pending. */
bool lehr_download(lehr_context *context, const char *url, const char *path, const lehr_download_options *options);

/* The URL of something in the folder at `base`. A query of the folder's, such as a signature, stays at the end. */
const char *lehr_url_within(lehr_arena *arena, const char *base, const char *relative);

#endif
