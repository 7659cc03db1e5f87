#include "base/map.h"

#include <string.h>
#include <xxhash.h>

typedef struct lehr_map_entry {
    struct lehr_map_entry *next;
    void *value;
    uint64_t hash;
    size_t bytes;
    char key[];
} entry;

static void link_entry(lehr_map *map, entry *e) {
    entry **bucket = &map->buckets[e->hash & (map->capacity - 1)];
    e->next = *bucket;
    *bucket = e;
}

static bool grow(lehr_map *map) {
    const lehr_map old = *map;
    const size_t capacity = old.capacity ? 4 * old.capacity : 64;
    entry **buckets = LEHR_NEW(map->arena, entry *, capacity);
    if (!buckets)
        return false;
    map->buckets = buckets;
    map->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
        for (entry *e = old.buckets[i], *next; e; e = next) {
            next = e->next;
            link_entry(map, e);
        }
    return true;
}

static entry *find_entry(const lehr_map *map, const void *key, size_t bytes, uint64_t hash) {
    for (entry *e = map->buckets[hash & (map->capacity - 1)]; e; e = e->next)
        if (e->hash == hash && e->bytes == bytes && memcmp(e->key, key, bytes) == 0)
            return e;
    return NULL;
}

void *lehr_map_find(const lehr_map *map, const void *key, size_t bytes) {
    const entry *e = map->count ? find_entry(map, key, bytes, XXH3_64bits(key, bytes)) : NULL;
    return e ? e->value : NULL;
}

void **lehr_map_slot(lehr_map *map, const void *key, size_t bytes) {
    if (map->count == map->capacity && !grow(map))
        return NULL;
    const uint64_t hash = XXH3_64bits(key, bytes);
    entry *e = find_entry(map, key, bytes, hash);
    if (e)
        return &e->value;
    e = lehr_arena_alloc(map->arena, sizeof *e + bytes, 1);
    if (!e)
        return NULL;
    e->hash = hash;
    e->bytes = bytes;
    memcpy(e->key, key, bytes);
    link_entry(map, e);
    map->count++;
    return &e->value;
}
