/* Compiled code kept between runs. An entry is the code followed by a checksum, which the loader ignores. Entries are
 * published by rename, so any number of processes share a cache with no lock. If one process evicts an entry, another
 * either has loaded it already or builds it again. */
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

/* Finds the entry's path for this compiler and source, and creates the cache's folder. It sets the arena's error if
 * there is no folder, or if another user could write code there. */
bool lehr_cache_entry_locate(lehr_cache_entry *entry, const char *compiler_identity, const char *source,
                             lehr_arena *arena);
/* An entry that cannot be read counts as damaged, and sets the error only if out of memory. A sound entry is marked as
 * recently used. */
lehr_entry_state lehr_cache_entry_check(const lehr_cache_entry *entry, lehr_error *error);
/* Copies a shared object into the entry, and removes temporary files that killed writers left. If the cache exceeds
 * LEHR_CACHE_BYTES, it evicts the least recently used entries. */
bool lehr_cache_entry_store(const lehr_cache_entry *entry, const char *object_path, lehr_error *error);
/* Likewise from memory. */
bool lehr_cache_entry_write(const lehr_cache_entry *entry, const char *object, size_t size, lehr_error *error);

/* The same for code that the dynamic loader does not read, such as a GPU's. The bytes of a sound entry are the caller's
 * to free; for any other they are NULL. */
bool lehr_cache_entry_locate_binary(lehr_cache_entry *entry, const char *compiler_identity, const char *source,
                                    lehr_arena *arena);
lehr_entry_state lehr_cache_entry_read(const lehr_cache_entry *entry, char **bytes, size_t *size, lehr_error *error);

/* Warns that the cache is unusable, once for each cache in a process, since every program would hit the same error. */
void lehr_warn_of_cache(const lehr_cache_entry *entry, const lehr_error *trouble, const lehr_logger *logger);

#endif
