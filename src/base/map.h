/* A hash table from byte strings to pointers, in an arena. */
#ifndef LEHR_BASE_MAP_H
#define LEHR_BASE_MAP_H

#include "base/arena.h"

/* Initialise as (lehr_map){.arena = ...}. */
typedef struct {
    lehr_arena *arena;
    struct lehr_map_entry **buckets;
    size_t count, capacity;
} lehr_map;

/* The address of the key's value, which never moves; NULL on failure. A new key is copied, and its value starts as
 * NULL. A struct that serves as a key must have no padding. */
void **lehr_map_slot(lehr_map *map, const void *key, size_t bytes);
/* The key's value; NULL if the map lacks the key. */
void *lehr_map_find(const lehr_map *map, const void *key, size_t bytes);

#endif
