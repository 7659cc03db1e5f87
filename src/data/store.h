/* Bytes that may exceed memory: a mapped file, or what a reader has made of one. */
#ifndef LEHR_DATA_STORE_H
#define LEHR_DATA_STORE_H

#include <stdio.h>

#include "base/memory.h"
#include "data/support.h"

/* The context owns it, so a reader that fails has nothing to free. */
typedef struct {
    lehr_context *context;
    const char *name;
    lehr_span span;      /* whole once the store is opened or finished */
    size_t memory_limit; /* beyond this, appended bytes spill to an unlinked file in TMPDIR */

    lehr_memory memory;
    FILE *file;
    void *mapping;
} lehr_store;

/* Maps a file. NULL on failure, as for a folder or a pipe. */
lehr_store *lehr_store_open(lehr_context *context, const char *path);
/* Whether the bytes can still be read: reading a mapped file that has shrunk would kill the process. Any thread may
 * call it, with its own context for the error. */
bool lehr_store_is_intact(const lehr_store *store, lehr_context *context);

/* An empty one to append to. `name` is for messages. */
lehr_store *lehr_store_create(lehr_context *context, const char *name);
bool lehr_store_append(lehr_store *store, const void *bytes, size_t size);
bool lehr_store_finish(lehr_store *store);

/* Frees the bytes sooner than the context would, and leaves an empty store. NULL is allowed. */
void lehr_store_clear(lehr_store *store);

#endif
