/* An intrusive hash table that keeps entries with the same key in order of arrival. */
#include "base/multimap.h"
#include <stdlib.h>

void plait_multimap_init(plait_multimap_t *map)
{
    *map = (plait_multimap_t){.buckets = map->first_buckets, .bits = PLAIT_MULTIMAP_FIRST_BITS};
}

void plait_multimap_cleanup(plait_multimap_t *map)
{
    if (map->buckets != map->first_buckets) {
        free(map->buckets);
    }
}

/* Where the key's oldest entry is linked, or would be. Tags often differ only in their high bits,
 * which the fold brings within the multiplier's reach. */
static plait_entry_t **slot_of(const plait_multimap_t *map, uint64_t key)
{
    uint64_t hash = (key ^ (key >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
    plait_entry_t **slot = &map->buckets[hash >> (64 - map->bits)];

    while (*slot != NULL && (*slot)->key != key) {
        slot = &(*slot)->chain;
    }
    return slot;
}

static void grow(plait_multimap_t *map)
{
    size_t count = (size_t)1 << map->bits;
    plait_entry_t **old = map->buckets;
    plait_entry_t **buckets = calloc(4 * count, sizeof(plait_entry_t *));

    if (buckets == NULL) {
        return;
    }
    map->buckets = buckets;
    map->bits += 2;
    for (size_t i = 0; i < count; i++) {
        while (old[i] != NULL) {
            plait_entry_t *entry = old[i];

            old[i] = entry->chain;
            entry->chain = NULL;
            *slot_of(map, entry->key) = entry;
        }
    }
    if (old != map->first_buckets) {
        free(old);
    }
}

void plait_multimap_insert(plait_multimap_t *map, plait_entry_t *entry, uint64_t key)
{
    plait_entry_t **slot = slot_of(map, key);

    entry->key = key;
    if (*slot != NULL) {
        entry->chain = entry;
        plait_list_append(&(*slot)->same, &entry->same);
        return;
    }
    entry->chain = NULL;
    plait_list_init(&entry->same);
    *slot = entry;
    if (++map->keys > (size_t)1 << map->bits) {
        grow(map);
    }
}

void plait_multimap_remove(plait_multimap_t *map, plait_entry_t *entry)
{
    if (entry->chain != entry) {
        plait_entry_t **slot = slot_of(map, entry->key);

        if (plait_list_empty(&entry->same)) {
            *slot = entry->chain;
            map->keys--;
            return;
        }
        *slot = plait_container_of(entry->same.next, plait_entry_t, same);
        (*slot)->chain = entry->chain;
    }
    plait_list_remove(&entry->same);
}

plait_entry_t *plait_multimap_find(const plait_multimap_t *map, uint64_t key)
{
    return *slot_of(map, key);
}

plait_entry_t *plait_multimap_next(const plait_entry_t *entry)
{
    plait_entry_t *next = plait_container_of(entry->same.next, plait_entry_t, same);

    return next->chain == next ? next : NULL;
}
