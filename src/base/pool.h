/* A bounded cache of equal-sized allocations, so that steady traffic allocates nothing. */
#ifndef PLAIT_BASE_POOL_H
#define PLAIT_BASE_POOL_H

#include <stdlib.h>

typedef struct plait_pool_item {
    struct plait_pool_item *next;
} plait_pool_item_t;

typedef struct plait_pool {
    plait_pool_item_t *spare;
    size_t item_size;
    size_t room; /* for more spares */
} plait_pool_t;

static inline void *plait_pool_get(plait_pool_t *pool)
{
    plait_pool_item_t *item = pool->spare;

    if (item == NULL) {
        return malloc(pool->item_size);
    }
    pool->spare = item->next;
    pool->room++;
    return item;
}

static inline void plait_pool_put(plait_pool_t *pool, void *memory)
{
    plait_pool_item_t *item = memory;

    if (pool->room == 0) {
        free(item);
        return;
    }
    item->next = pool->spare;
    pool->spare = item;
    pool->room--;
}

static inline void plait_pool_cleanup(plait_pool_t *pool)
{
    while (pool->spare != NULL) {
        free(plait_pool_get(pool));
    }
}

#endif
