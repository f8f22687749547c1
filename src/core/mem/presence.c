/* Sharing a context's presence, and mapping that of others. */
#include "core/mem/presence.h"
#include <stdlib.h>
#include <string.h>

/* Workers end sessions without the region lock. Whichever of the page and the warning comes second
 * sees the other. */
static void show_warning(plait_context_t *context)
{
    const plait_uct_memory_t *memory =
        __atomic_load_n(&mem_of(context)->presence, __ATOMIC_SEQ_CST);

    if (memory != NULL && __atomic_load_n(&mem_of(context)->wary, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&((plait_presence_page_t *)memory->address)->wary, 1, __ATOMIC_SEQ_CST);
    }
}

void plait_presence_warn(plait_context_t *context)
{
    __atomic_store_n(&mem_of(context)->wary, true, __ATOMIC_SEQ_CST);
    show_warning(context);
}

void plait_presence_withdraw(plait_context_t *context)
{
    plait_presence_page_t *page = mem_of(context)->presence->address;

    __atomic_add_fetch(&page->withdrawals, 1, __ATOMIC_SEQ_CST);
    __atomic_thread_fence(__ATOMIC_RELEASE); /* before the owner's next store to the buffer */
}

plait_status_t plait_presence_open(plait_context_t *context, const plait_uct_ops_t *ops,
                                   plait_uct_reason_t *reason)
{
    plait_uct_memory_t *memory = NULL;

    pthread_rwlock_wrlock(&mem_of(context)->region_lock);
    plait_status_t status =
        mem_of(context)->presence == NULL
            ? ops->allocate(NULL, sizeof(plait_presence_page_t), &memory, reason)
            : PLAIT_OK;

    if (status == PLAIT_OK && memory != NULL) {
        if (ops->hold != NULL) {
            ops->hold(memory);
        }
        mem_of(context)->sharer = ops;
        __atomic_store_n(&mem_of(context)->presence, memory, __ATOMIC_SEQ_CST);
        show_warning(context);
    }
    pthread_rwlock_unlock(&mem_of(context)->region_lock);
    return status;
}

void plait_presence_close(plait_context_t *context)
{
    if (mem_of(context)->presence != NULL) {
        mem_of(context)->sharer->release(mem_of(context)->presence);
    }
}

static plait_presence_t *attach(plait_context_t *context, const plait_uct_ops_t *ops,
                                uint64_t owner, const uint8_t key[PLAIT_UCT_KEY_SIZE])
{
    plait_presence_t *presence = calloc(1, sizeof *presence);

    if (presence == NULL ||
        ops->attach(key, sizeof(plait_presence_page_t), false, &presence->memory) != PLAIT_OK) {
        free(presence);
        return NULL;
    }
    presence->context = context;
    presence->ops = ops;
    memcpy(presence->key, key, sizeof presence->key);
    plait_multimap_insert(&mem_of(context)->presences, &presence->entry, owner);
    return presence;
}

plait_presence_t *plait_presence_get(plait_context_t *context, const plait_uct_ops_t *ops,
                                     uint64_t owner, const uint8_t key[PLAIT_UCT_KEY_SIZE])
{
    pthread_rwlock_wrlock(&mem_of(context)->region_lock);
    plait_entry_t *entry = plait_multimap_find(&mem_of(context)->presences, owner);
    plait_presence_t *presence = entry != NULL ? plait_container_of(entry, plait_presence_t, entry)
                                               : attach(context, ops, owner, key);

    /* Anyone can claim the owner's id. */
    if (presence != NULL && memcmp(presence->key, key, sizeof presence->key) != 0) {
        presence = NULL;
    }
    if (presence != NULL) {
        presence->refs++;
    }
    pthread_rwlock_unlock(&mem_of(context)->region_lock);
    return presence;
}

void plait_presence_put(plait_presence_t *presence)
{
    plait_context_t *context = presence->context;

    if (plait_context_is_inherited(context)) {
        return;
    }
    pthread_rwlock_wrlock(&mem_of(context)->region_lock);
    if (--presence->refs == 0) {
        plait_multimap_remove(&mem_of(context)->presences, &presence->entry);
        presence->ops->detach(presence->memory);
        free(presence);
    }
    pthread_rwlock_unlock(&mem_of(context)->region_lock);
}

bool plait_presence_probe(const plait_presence_t *presence)
{
    plait_uct_memory_t *again = NULL;

    if (presence->ops->attach(presence->key, sizeof(plait_presence_page_t), false, &again) !=
        PLAIT_OK) {
        return false;
    }
    presence->ops->detach(again);
    return true;
}
