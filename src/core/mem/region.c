/* Mapping and unmapping regions. */
#include "core/mem/region.h"
#include "base/minmax.h"
#include "base/sized.h"
#include "core/mem/gpu.h"
#include "core/wire/packet.h"
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const plait_uct_component_t *find_sharer(const plait_registry_t *registry)
{
    for (unsigned i = 0; i < registry->transport_count; i++) {
        if (registry->transports[i].component->ops.allocate != NULL) {
            return registry->transports[i].component;
        }
    }
    return NULL;
}

static plait_status_t allocate_private(plait_region_t *region, void *fixed, size_t length)
{
    void *address =
        mmap(fixed, length, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | (fixed != NULL ? MAP_FIXED_NOREPLACE : 0), -1, 0);

    /* Linux before 4.17, and qemu-user, take the address for a hint. */
    if (address != MAP_FAILED && fixed != NULL && address != fixed) {
        munmap(address, length);
        address = MAP_FAILED;
        errno = EEXIST;
    }
    if (address == MAP_FAILED) {
        int error = errno;

        return plait_fail(error == EEXIST ? PLAIT_ERR_IN_USE : PLAIT_ERR_NO_MEMORY,
                          "cannot allocate %zu bytes: %s", length,
                          error == EEXIST ? "the address is in use" : strerror(error));
    }
    region->address = address;
    region->allocated = true;
    return PLAIT_OK;
}

static plait_status_t allocate(plait_region_t *region, const plait_uct_component_t *sharer,
                               void *fixed, size_t length)
{
    plait_uct_reason_t reason = {""};

    if ((uintptr_t)fixed % (uintptr_t)sysconf(_SC_PAGESIZE) != 0) {
        return plait_fail(PLAIT_ERR_INVALID, "the fixed address %p is not page-aligned", fixed);
    }
    if (length == 0) {
        return PLAIT_OK;
    }
    if (sharer == NULL) {
        return allocate_private(region, fixed, length);
    }
    plait_status_t status = sharer->ops.allocate(fixed, length, &region->shared, &reason);

    if (status == PLAIT_OK &&
        (status = plait_presence_open(region->context, &sharer->ops, &reason)) != PLAIT_OK) {
        sharer->ops.release(region->shared);
        region->shared = NULL;
    }
    /* The system forbids shared memory, and peers reach private memory through their lanes. */
    if (status == PLAIT_ERR_SYSTEM) {
        return allocate_private(region, fixed, length);
    }
    if (status != PLAIT_OK) {
        return plait_fail(status, "cannot allocate %zu bytes: %s", length, reason.text);
    }
    region->sharer = sharer;
    region->address = region->shared->address;
    return PLAIT_OK;
}

static plait_status_t check(const plait_region_params_t *params)
{
    if ((params->access & ~(uint32_t)PLAIT_ACCESS_ALL) != 0 &&
        params->access != PLAIT_ACCESS_LOCAL) {
        return plait_fail(PLAIT_ERR_INVALID, "%#x is not a set of access rights", params->access);
    }
    if (params->length > UINTPTR_MAX - (uintptr_t)params->address ||
        (params->address == NULL && params->length > 0 && !params->allocate)) {
        return plait_fail(PLAIT_ERR_INVALID, "%zu bytes at %p are not memory", params->length,
                          params->address);
    }
    return PLAIT_OK;
}

static bool is_new_on_gpu(const plait_region_params_t *params)
{
    return params->allocate && params->length > 0 && params->memory_type > PLAIT_MEMORY_HOST;
}

/* Also settles the rights, since only a CPU applies atomics. */
static plait_status_t find_gpu(plait_region_params_t *params, plait_gpu_t **gpu)
{
    const plait_op_params_t typed = {.memory_type = params->memory_type};
    plait_buffer_t buffer;

    if (is_new_on_gpu(params) && params->address != NULL) {
        return plait_fail(PLAIT_ERR_UNSUPPORTED, "GPU memory cannot be made at a fixed address");
    }
    plait_status_t status = plait_buffer_init_any(&buffer, params->address,
                                                  params->allocate ? 0 : params->length, &typed);

    *gpu = buffer.gpu;
    params->access = params->access != 0 ? params->access : PLAIT_ACCESS_ALL;
    if (status != PLAIT_OK || (*gpu == NULL && !is_new_on_gpu(params))) {
        return status;
    }
    if (*gpu != NULL && !plait_gpu_owns(buffer.bytes + buffer.length - 1)) {
        return plait_fail(PLAIT_ERR_INVALID, "%zu bytes at %p run past the GPU's memory",
                          params->length, params->address);
    }
    params->access &= ~(uint32_t)PLAIT_ACCESS_ATOMIC;
    return params->access != 0 ? PLAIT_OK
                               : plait_fail(PLAIT_ERR_UNSUPPORTED, "GPU memory takes no atomics");
}

/* Regions that overlap are equal. */
static int compare_places(const void *first, const void *second)
{
    const plait_wire_region_t *a = &((const plait_region_t *)first)->facts;
    const plait_wire_region_t *b = &((const plait_region_t *)second)->facts;

    return (a->address >= b->address + b->length) - (b->address >= a->address + a->length);
}

/* Registering takes long, so it is done outside the lock. */
static void make_keys(plait_region_t *region)
{
    plait_buffer_t buffer = plait_buffer_on(region->gpu, region->address, region->facts.length);
    unsigned rights = region->facts.access;
    plait_context_t *context = region->context;

    pthread_rwlock_wrlock(&mem_of(context)->region_lock);
    region->facts.key = (plait_wire_key_t){++mem_of(context)->last_region,
                                           plait_random_id(&mem_of(context)->random)};
    uint64_t entropy = plait_random_id(&mem_of(context)->random);

    pthread_rwlock_unlock(&mem_of(context)->region_lock);
    plait_registration_init(
        &region->registration, &buffer, buffer.length,
        ((rights & PLAIT_ACCESS_READ) != 0 ? PLAIT_UCT_REMOTE_READ : 0U) |
            (rights != PLAIT_ACCESS_READ ? PLAIT_UCT_LOCAL_WRITE : 0U) |
            (region->direct && (rights & PLAIT_ACCESS_WRITE) != 0 ? PLAIT_UCT_REMOTE_WRITE : 0U),
        entropy);
    plait_register_everywhere(region->context, &region->registration);
}

static void pack_rdma(plait_packet_t *packet, const plait_region_t *region)
{
    const plait_registration_t *registration = &region->registration;
    uint8_t memory = registration->gpu != NULL ? PLAIT_DIRECT_GPU : PLAIT_DIRECT_HOST;
    const plait_wire_rdma_t rdma = {
        .base = registration->span.base,
        .direct_from = region->direct_from,
        .direct = (registration->span.access & PLAIT_UCT_REMOTE_WRITE) != 0 ? memory : 0};
    plait_wire_rdma_key_t keys[PLAIT_MAX_LANES];
    unsigned count = 0;

    for (unsigned i = 0; i < registration->count && count < PLAIT_MAX_LANES; i++) {
        const plait_registration_part_t *part = &registration->parts[i];

        if (part->usable) {
            keys[count++] = (plait_wire_rdma_key_t){part->domain->id, part->keys.remote_key};
        }
    }
    if (count > 0) {
        plait_packet_add(packet, PLAIT_FIELD_RDMA, &rdma, sizeof rdma);
        plait_packet_add(packet, PLAIT_FIELD_RDMA_KEYS, keys, count * sizeof *keys);
    }
}

/* False if it overlaps another, or memory has run out. */
static bool plant(plait_region_t *region, void **tree)
{
    plait_region_t *const *found = tsearch(region, tree, compare_places);

    return found != NULL && *found == region;
}

static void publish(plait_region_t *region)
{
    plait_context_t *context = region->context;
    plait_packet_t packet =
        plait_packet_begin(region->packed, sizeof region->packed, PLAIT_PACKET_KEY);

    pthread_rwlock_wrlock(&mem_of(context)->region_lock);
    region->findable =
        region->registration.count > 0 && plant(region, &mem_of(context)->registered_regions);
    region->viewable = region->shared != NULL && (region->facts.access & PLAIT_ACCESS_READ) != 0 &&
                       plant(region, &mem_of(context)->shared_regions);
    plait_multimap_insert(&mem_of(context)->regions_by_id, &region->entry,
                          region->facts.key.region);
    plait_list_append(&mem_of(context)->regions, &region->link);
    pthread_rwlock_unlock(&mem_of(context)->region_lock);

    plait_packet_add(&packet, PLAIT_FIELD_REGION, &region->facts, sizeof region->facts);
    if (region->shared != NULL) {
        plait_packet_add_text(&packet, PLAIT_FIELD_NAME, region->sharer->name);
        plait_packet_add(&packet, PLAIT_FIELD_SHARED, region->shared->key,
                         sizeof region->shared->key);
        plait_packet_add(&packet, PLAIT_FIELD_PRESENCE, mem_of(context)->presence->key,
                         sizeof mem_of(context)->presence->key);
    }
    if (region->shared != NULL && context->auth.required) {
        plait_secret_t voucher = plait_auth_voucher(&context->auth, region->shared->key);

        plait_packet_add(&packet, PLAIT_FIELD_VOUCHER, &voucher, sizeof voucher);
    }
    pack_rdma(&packet, region);
    region->packed_length = packet.length;
}

plait_status_t plait_region_map(plait_context_t *context, const plait_region_params_t *user_params,
                                plait_region_t **result)
{
    const plait_uct_component_t *sharer = find_sharer(&context->registry);
    plait_region_params_t params;
    plait_gpu_t *gpu = NULL;
    plait_status_t status = plait_sized_read(&params, sizeof params, user_params);

    if (status != PLAIT_OK || (status = check(&params)) != PLAIT_OK ||
        (status = find_gpu(&params, &gpu)) != PLAIT_OK) {
        return status;
    }
    plait_region_t *region = calloc(1, sizeof *region);

    if (region == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a region");
    }
    region->context = context;
    region->address = params.address;
    region->gpu = gpu;
    sharer = params.access != PLAIT_ACCESS_LOCAL ? sharer : NULL;
    if (is_new_on_gpu(&params)) {
        region->allocated = true;
        status =
            plait_gpu_allocate(params.memory_type, params.length, &region->gpu, &region->address);
    } else if (params.allocate) {
        status = allocate(region, sharer, params.address, params.length);
    }
    if (status != PLAIT_OK) {
        free(region);
        return status;
    }
    region->facts = (plait_wire_region_t){.context = context->id,
                                          .address = (uintptr_t)region->address,
                                          .length = params.length,
                                          .access = (uint8_t)params.access};
    region->direct = params.direct;
    region->direct_from = params.direct_from;
    make_keys(region);
    publish(region);
    *result = region;
    return PLAIT_OK;
}

/* Afterwards only a peer that maps the region can still touch it. */
static void revoke_keys(plait_region_t *region)
{
    pthread_rwlock_wrlock(&mem_of(region->context)->region_lock);
    plait_multimap_remove(&mem_of(region->context)->regions_by_id, &region->entry);
    plait_list_remove(&region->link);
    if (region->findable) {
        tdelete(region, &mem_of(region->context)->registered_regions, compare_places);
        region->findable = false;
    }
    if (region->viewable) {
        tdelete(region, &mem_of(region->context)->shared_regions, compare_places);
        region->viewable = false;
    }
    pthread_rwlock_unlock(&mem_of(region->context)->region_lock);
    if (mem_of(region->context)->cache != NULL && region->registration.count > 0) {
        plait_cache_forget(mem_of(region->context)->cache, region->facts.key.region);
    }
    plait_registration_end(&region->registration);
    if (region->gpu != NULL) {
        plait_gpu_quiesce(region->gpu);
    }
}

/* New pages are taken first, so that the likely failure finds the old key untouched. */
static plait_status_t revoke_mapping(plait_region_t *region, plait_uct_reason_t *reason)
{
    const plait_uct_ops_t *ops = &region->sharer->ops;
    plait_uct_memory_t *fresh = NULL;

    if (ops->replace == NULL) {
        *reason = (plait_uct_reason_t){"its transport cannot move it"};
        return PLAIT_ERR_UNSUPPORTED;
    }
    plait_status_t status = ops->allocate(NULL, region->facts.length, &fresh, reason);

    if (status != PLAIT_OK) {
        return status;
    }
    revoke_keys(region);
    status = ops->replace(region->shared, fresh, reason);
    if (status != PLAIT_OK) {
        ops->release(fresh);
        publish(region);
        return status;
    }
    region->shared = fresh;
    return PLAIT_OK;
}

plait_status_t plait_region_rekey(plait_region_t *region)
{
    plait_uct_reason_t reason = {""};
    plait_status_t status = PLAIT_OK;

    if (plait_context_is_inherited(region->context)) {
        return plait_fail(PLAIT_ERR_INVALID, "a forked child cannot use its parent's regions");
    }
    if (region->shared == NULL) {
        revoke_keys(region);
    } else if ((status = revoke_mapping(region, &reason)) != PLAIT_OK) {
        return plait_fail(status, "cannot give the region a new key: %s", reason.text);
    }
    make_keys(region);
    publish(region);
    return PLAIT_OK;
}

void plait_region_unmap(plait_region_t *region)
{
    if (region == NULL || plait_context_is_inherited(region->context)) {
        return;
    }
    revoke_keys(region);
    if (region->shared != NULL) {
        region->sharer->ops.release(region->shared);
    } else if (region->allocated && region->gpu != NULL) {
        plait_gpu_free(region->gpu, region->address);
    } else if (region->allocated) {
        munmap(region->address, region->facts.length);
    }
    free(region);
}

void plait_regions_unmap_all(plait_context_t *context)
{
    plait_list_for_each (link, &mem_of(context)->regions) {
        plait_region_unmap(plait_container_of(link, plait_region_t, link));
    }
}

plait_status_t plait_region_query(const plait_region_t *region, plait_region_info_t *info)
{
    plait_region_info_t ours = {.address = region->address,
                                .length = region->facts.length,
                                .key = region->packed,
                                .key_length = region->packed_length,
                                .memory_type =
                                    region->gpu != NULL ? PLAIT_MEMORY_CUDA : PLAIT_MEMORY_HOST};

    return plait_sized_write(info, &ours, sizeof ours);
}

const plait_region_t *plait_region_lock(plait_context_t *context, plait_wire_key_t key)
{
    pthread_rwlock_rdlock(&mem_of(context)->region_lock);
    plait_entry_t *entry = plait_multimap_find(&mem_of(context)->regions_by_id, key.region);
    const plait_region_t *region =
        entry != NULL ? plait_container_of(entry, plait_region_t, entry) : NULL;

    if (region == NULL || region->facts.key.secret != key.secret) {
        plait_region_unlock(context);
        return NULL;
    }
    return region;
}

static const plait_region_t *lock_around(plait_context_t *context, void *const *tree,
                                         uint64_t address, uint64_t length)
{
    plait_region_t wanted;

    wanted.facts = (plait_wire_region_t){.address = address, .length = length};
    pthread_rwlock_rdlock(&mem_of(context)->region_lock);
    plait_region_t *const *found = tfind(&wanted, tree, compare_places);

    if (found == NULL ||
        !plait_region_allows(&(*found)->facts, PLAIT_ACCESS_ALL | PLAIT_ACCESS_LOCAL, address,
                             length)) {
        plait_region_unlock(context);
        return NULL;
    }
    return *found;
}

const plait_region_t *plait_region_lock_around(plait_context_t *context, plait_buffer_t *buffer)
{
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;

    for (size_t offset = 0, length; offset < buffer->length; offset += length) {
        struct iovec piece;

        length = buffer->length - offset;
        plait_buffer_pieces(buffer, offset, &length, &piece, 1);
        low = plait_min(low, (uintptr_t)piece.iov_base);
        high = plait_max(high, (uintptr_t)piece.iov_base + length);
    }
    return lock_around(context, &mem_of(context)->registered_regions, low, high - low);
}

bool plait_region_locate(plait_context_t *context, const plait_uct_component_t *sharer,
                         plait_bytes_t bytes, plait_wire_place_t *place, plait_wire_view_t *view)
{
    const plait_uct_memory_t *presence =
        __atomic_load_n(&mem_of(context)->presence, __ATOMIC_ACQUIRE);
    const plait_region_t *region = presence != NULL && mem_of(context)->sharer == &sharer->ops
                                       ? lock_around(context, &mem_of(context)->shared_regions,
                                                     (uintptr_t)bytes.data, bytes.length)
                                       : NULL;

    if (region == NULL) {
        return false;
    }
    __atomic_store_n(&region->shared->lingers, true, __ATOMIC_RELAXED);
    *place = (plait_wire_place_t){region->facts.key.region,
                                  (uintptr_t)bytes.data - region->facts.address};
    view->withdrawals = plait_presence_withdrawals(presence);
    view->length = region->facts.length;
    memcpy(view->key, region->shared->key, sizeof view->key);
    memcpy(view->presence, presence->key, sizeof view->presence);
    plait_region_unlock(context);
    return true;
}

void plait_region_unlock(plait_context_t *context)
{
    pthread_rwlock_unlock(&mem_of(context)->region_lock);
}
