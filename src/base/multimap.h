/* An intrusive hash table that keeps entries with the same key in order of arrival.
 *
 * Only the oldest entry of a key is in a bucket's chain, so a crowd under one key slows no other.
 * Insertion cannot fail: a table that cannot grow only gets slower. */
#ifndef PLAIT_BASE_MULTIMAP_H
#define PLAIT_BASE_MULTIMAP_H

#include "base/list.h"
#include <stdint.h>

#define PLAIT_MULTIMAP_FIRST_BITS 4

typedef struct plait_entry {
    uint64_t key;
    struct plait_entry *chain; /* the entry itself, unless it is the oldest of its key */
    plait_list_t same;
} plait_entry_t;

typedef struct plait_multimap {
    plait_entry_t **buckets;
    unsigned bits;
    size_t keys;
    plait_entry_t *first_buckets[1 << PLAIT_MULTIMAP_FIRST_BITS];
} plait_multimap_t;

void plait_multimap_init(plait_multimap_t *map);
void plait_multimap_cleanup(plait_multimap_t *map);
void plait_multimap_insert(plait_multimap_t *map, plait_entry_t *entry, uint64_t key);
void plait_multimap_remove(plait_multimap_t *map, plait_entry_t *entry);

/* The oldest entry with this key, or NULL. */
plait_entry_t *plait_multimap_find(const plait_multimap_t *map, uint64_t key);

/* The next younger entry with the same key, or NULL. */
plait_entry_t *plait_multimap_next(const plait_entry_t *entry);

#endif
