/* Regions, and the remote keys that open them. */
#ifndef PLAIT_CORE_REGION_H
#define PLAIT_CORE_REGION_H

#include "core/mem/presence.h"
#include "core/mem/registration.h"
#include "core/wire/wire.h"

#define PLAIT_ACCESS_ALL (PLAIT_ACCESS_READ | PLAIT_ACCESS_WRITE | PLAIT_ACCESS_ATOMIC)

struct plait_region {
    /* Readable. */
    plait_wire_region_t facts;
    plait_registration_t registration;
    /* Private. */
    plait_context_t *context;
    plait_entry_t entry;
    plait_list_t link;
    uint8_t *address;
    plait_gpu_t *gpu; /* NULL for host memory */
    bool allocated;
    bool direct;
    size_t direct_from;
    const plait_uct_component_t *sharer; /* the transport that allocated it, if one did */
    plait_uct_memory_t *shared;
    bool findable; /* in the context's registered regions, of which no two overlap */
    bool viewable; /* in its shared regions */
    size_t packed_length;
    uint8_t packed[PLAIT_MAX_KEY];
};

struct plait_rkey {
    /* Readable. */
    plait_wire_region_t facts;
    plait_uct_memory_t *mapped; /* NULL unless the region is mapped here */
    unsigned iface_index;       /* of the transport that has mapped it */

    /* Private. All but the first go with `mapped`. */
    unsigned refs;         /* the application, and the operations that may use the mapping */
    const uint32_t *pulse; /* never NULL */
    uint32_t steady;
    plait_presence_t *presence;
    uint64_t probe_due; /* these two stand in for a pulse that has stopped */
    bool owner_lives;

    /* Readable, for RDMA work. */
    uint64_t base;
    bool direct;
    bool direct_to_gpu;
    size_t direct_from;
    unsigned key_count;
    plait_wire_rdma_key_t keys[];
};

static inline bool plait_region_allows(const plait_wire_region_t *region, unsigned access,
                                       uint64_t address, uint64_t length)
{
    uint64_t offset = address - region->address;

    return (region->access & access) != 0 && offset <= region->length &&
           length <= region->length - offset;
}

/* region.c */

/* The region of this key, which stays mapped until plait_region_unlock(), or NULL. */
const plait_region_t *plait_region_lock(plait_context_t *context, plait_wire_key_t key);
/* Likewise, a region that devices know and that holds all of a buffer. */
const plait_region_t *plait_region_lock_around(plait_context_t *context, plait_buffer_t *buffer);
void plait_region_unlock(plait_context_t *context);
void plait_regions_unmap_all(plait_context_t *context);

/* Says how a peer could map these bytes and read them, through `sharer`. False if it could not. */
bool plait_region_locate(plait_context_t *context, const plait_uct_component_t *sharer,
                         plait_bytes_t bytes, plait_wire_place_t *place, plait_wire_view_t *view);

/* Some of a locked region's bytes, by the address that peers know. */
static inline plait_buffer_t plait_region_bytes(const plait_region_t *region, uint64_t address,
                                                size_t length)
{
    return plait_buffer_on(region->gpu, region->address + (address - region->facts.address),
                           length);
}

/* rkey.c */

/* A key with these facts and the rest of its fields, or NULL without memory. */
plait_rkey_t *plait_rkey_create(const plait_wire_region_t *facts, plait_bytes_t fields);

/* Maps the region through the transport with these operations and this index, if it can. */
void plait_rkey_attach(plait_rkey_t *rkey, plait_context_t *context, plait_bytes_t fields,
                       const plait_uct_ops_t *ops, unsigned iface_index);

/* Keeps the key and its mapping until one more plait_rkey_destroy(). */
static inline plait_rkey_t *plait_rkey_ref(plait_rkey_t *rkey)
{
    __atomic_add_fetch(&rkey->refs, 1, __ATOMIC_RELAXED);
    return rkey;
}

/* These need a key whose region is mapped here. */

static inline bool plait_mapped_is_live(const plait_rkey_t *rkey)
{
    return __atomic_load_n(rkey->mapped->live, __ATOMIC_ACQUIRE) != 0;
}

static inline bool plait_mapped_has_pulse(const plait_rkey_t *rkey)
{
    return __atomic_load_n(rkey->pulse, __ATOMIC_RELAXED) == rkey->steady;
}

/* Likewise, even where that takes a system call. */
bool plait_mapped_owner_lives(plait_rkey_t *rkey);

/* Whether the owner has ended any session. */
static inline bool plait_mapped_is_wary(const plait_rkey_t *rkey)
{
    const plait_presence_page_t *page = rkey->presence->memory->address;

    return __atomic_load_n(&page->wary, __ATOMIC_ACQUIRE) != 0;
}

static inline bool plait_mapped_is_of(const plait_rkey_t *rkey, const plait_context_t *context)
{
    return rkey->presence->context == context;
}

static inline uint8_t *plait_mapped_at(const plait_rkey_t *rkey, uint64_t remote)
{
    return (uint8_t *)rkey->mapped->address + (remote - rkey->facts.address);
}

#endif
