/* Compiled code kept between runs. An entry is the code followed by a checksum, which the loader ignores. Entries
 * appear by rename, so any number of processes share a cache with no lock. One that loses an entry to another's
 * tidying builds it again, or has loaded it already. */
#ifndef LEHR_CODEGEN_DISK_CACHE_H
#define LEHR_CODEGEN_DISK_CACHE_H

#include <xxhash.h>

#include "base/arena.h"
#include "base/log.h"

enum { LEHR_CACHE_BYTES = 256 << 20 };

typedef struct {
    XXH128_hash_t key;
    const char *folder, *path;
} lehr_cache_entry;

typedef enum { LEHR_ENTRY_ABSENT, LEHR_ENTRY_DAMAGED, LEHR_ENTRY_SOUND } lehr_entry_state;

/* Names the entry for what this compiler makes of this source, and makes the cache's folder. It fails, into the
 * arena's error, when there is no folder or when another user could put code there. */
bool lehr_cache_entry_locate(lehr_cache_entry *entry, const char *compiler_identity, const char *source,
                             lehr_arena *arena);
/* An entry that cannot be read counts as damaged, and sets the error only if memory is short. A sound one counts as
 * used. */
lehr_entry_state lehr_cache_entry_check(const lehr_cache_entry *entry, lehr_error *error);
/* Copies a shared object into the entry, and clears away what killed writers left in the folder. Past
 * LEHR_CACHE_BYTES, the entries that have been unused the longest go too. */
bool lehr_cache_entry_store(const lehr_cache_entry *entry, const char *object_path, lehr_error *error);
/* Likewise from memory. */
bool lehr_cache_entry_write(const lehr_cache_entry *entry, const char *object, size_t size, lehr_error *error);

/* The same for code that the dynamic loader does not read, such as a GPU's. The bytes of a sound entry are the caller's
 * to free; for any other they are NULL. */
bool lehr_cache_entry_locate_binary(lehr_cache_entry *entry, const char *compiler_identity, const char *source,
                                    lehr_arena *arena);
lehr_entry_state lehr_cache_entry_read(const lehr_cache_entry *entry, char **bytes, size_t *size, lehr_error *error);

/* Each program of a run meets the same trouble, so a process hears of it once for each cache. */
void lehr_warn_of_cache(const lehr_cache_entry *entry, const lehr_error *trouble, const lehr_logger *logger);

#endif
