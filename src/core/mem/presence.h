/* Presence: how a peer that maps a context's memory learns that its owner still stands behind it.
 *
 * Such a peer makes no call that the owner or the kernel would answer, and has no time for one. So
 * a context that allocates regions also shares one small piece of memory, which the peer only
 * reads. The transport's pulse on it shows that the process lives. */
#ifndef PLAIT_CORE_PRESENCE_H
#define PLAIT_CORE_PRESENCE_H

#include "core/mem/context.h"

typedef struct plait_presence_page {
    /* Some session of the context has ended, so a peer with no lane to ask must fear for its own.
     */
    uint32_t wary;
    /* Counts the messages in its regions that were taken back while a peer might be copying. */
    uint64_t withdrawals;
} plait_presence_page_t;

/* Another context's, shared by all keys to its regions and all views of them. */
typedef struct plait_presence {
    /* Readable. */
    const plait_uct_ops_t *ops;
    plait_uct_memory_t *memory;
    /* Private. */
    plait_entry_t entry;
    plait_context_t *context;
    unsigned refs;
    uint8_t key[PLAIT_UCT_KEY_SIZE];
} plait_presence_t;

/* The owner's side. The first does nothing if the context has its page. */
plait_status_t plait_presence_open(plait_context_t *context, const plait_uct_ops_t *ops,
                                   plait_uct_reason_t *reason);
void plait_presence_warn(plait_context_t *context);
void plait_presence_close(plait_context_t *context);

/* Comes before such a message's buffer is its owner's again. */
void plait_presence_withdraw(plait_context_t *context);

static inline uint64_t plait_presence_withdrawals(const plait_uct_memory_t *presence)
{
    return __atomic_load_n(&((const plait_presence_page_t *)presence->address)->withdrawals,
                           __ATOMIC_ACQUIRE);
}

/* The peer's side. NULL if it cannot be mapped. */
plait_presence_t *plait_presence_get(plait_context_t *context, const plait_uct_ops_t *ops,
                                     uint64_t owner, const uint8_t key[PLAIT_UCT_KEY_SIZE]);
void plait_presence_put(plait_presence_t *presence);

/* Asks the system whether the owner lives, for when the pulse cannot tell. */
bool plait_presence_probe(const plait_presence_t *presence);

#endif
