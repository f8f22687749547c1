/* mem/: buffers, regions and their keys, registration with devices, and GPU staging.
 *
 * It owns all that a context knows of memory, and any thread may call it. It knows of no worker,
 * lane or operation. With bulk/, it is the only layer that knows of RDMA or GPUs. */
#ifndef PLAIT_CORE_MEM_CONTEXT_H
#define PLAIT_CORE_MEM_CONTEXT_H

#include "base/multimap.h"
#include "core/loop/context.h"
#include <plait/uct_rdma.h>
#include <pthread.h>

typedef struct plait_mem_context {
    plait_context_t context;

    /* Held for reading while a peer's access touches a region, so that an unmap waits it out. */
    pthread_rwlock_t region_lock;
    plait_random_t random;
    plait_multimap_t regions_by_id;
    plait_list_t regions;
    uint64_t last_region;
    void *registered_regions; /* a tsearch() tree, by address */
    void *shared_regions;     /* likewise, of those that peers on this host can map and read */

    /* See presence.h. */
    plait_uct_memory_t *presence; /* NULL until a region is allocated */
    const plait_uct_ops_t *sharer;
    bool wary;
    plait_multimap_t presences; /* of other contexts, by their ids */

    plait_uct_fabric_t *fabrics[PLAIT_MAX_COMPONENTS]; /* of the registry's transports, or NULL */
    struct plait_cache *cache;                         /* of registrations, or NULL */
    bool warned_of_locking;
} plait_mem_context_t;

#define mem_of(handle) _Generic(*(handle), PLAIT_PART(handle, plait_context_t, plait_mem_context_t))

/* Sets the last error. After a failure there is nothing to close. */
plait_status_t plait_mem_open(plait_context_t *context);
void plait_mem_close(plait_context_t *context);

/* The bytes that the registration cache may hold, or zero if there is none. */
uint64_t plait_mem_cache_limit(const plait_context_t *context);

/* Lets go of memory that the application has freed. Call it now and then. */
void plait_mem_tidy(plait_context_t *context, uint64_t now);

#endif
