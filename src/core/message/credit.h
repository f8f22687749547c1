/* Flow control: a sender spends credit on whatever its peer may have to hold unmatched. */
#ifndef PLAIT_CORE_CREDIT_H
#define PLAIT_CORE_CREDIT_H

#include "core/worker/worker.h"

/* Apart, so that unread stream bytes cannot stop tagged messages, nor the reverse. */
typedef enum plait_account {
    PLAIT_ACCOUNT_TAG,
    PLAIT_ACCOUNT_STREAM,
    PLAIT_ACCOUNTS
} plait_account_t;

#define PLAIT_CREDIT_ALLOWANCE                                                                     \
    ((uint64_t)64 << 10)                          /* of each account, outside the worker's cap     \
                                                   */
#define PLAIT_CREDIT_RESERVE ((uint64_t)16 << 10) /* of that, for small messages alone */
#define PLAIT_CREDIT_SMALL 1024
#define PLAIT_CREDIT_OVERHEAD 256 /* what a held message costs beyond its payload */

typedef enum plait_credit_state {
    PLAIT_CREDIT_FLOWING,
    PLAIT_CREDIT_ASKING,
    PLAIT_CREDIT_CAPPED /* the peer cannot give more: the queued sends go by rendezvous */
} plait_credit_state_t;

/* The totals only rise, so a replayed or stale grant does no harm. */
typedef struct plait_credit {
    uint64_t spent; /* as sender */
    uint64_t limit;
    plait_credit_state_t state;

    uint32_t window; /* as receiver: how far ahead it grants */
    uint64_t used;
    uint64_t granted;
    uint64_t held;
    uint64_t charged;
} plait_credit_t;

static inline uint64_t plait_credit_cost(size_t length)
{
    return length + PLAIT_CREDIT_OVERHEAD;
}

static inline uint64_t plait_credit_needed(size_t length)
{
    return plait_credit_cost(length) + (length > PLAIT_CREDIT_SMALL ? PLAIT_CREDIT_RESERVE : 0);
}

static inline bool plait_credit_covers(const plait_credit_t *credit, size_t length)
{
    return credit->limit - credit->spent >= plait_credit_needed(length);
}

void plait_credit_init(plait_credit_t *credit);

/* Asks for a tagged message's credit, unless an answer is due or has said no. */
void plait_credit_ask(plait_session_t *session, size_t length);

/* Counts an arrival, which is `held` until plait_credit_release(). False if it had no credit. */
bool plait_credit_use(plait_session_t *session, plait_account_t account, size_t length, bool held);
void plait_credit_release(plait_session_t *session, plait_account_t account, size_t length);

/* Takes back what an ended session was promised. */
void plait_credit_revoke(plait_session_t *session);

bool plait_credit_on_want(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body);
bool plait_credit_on_grant(plait_session_t *session, const plait_frame_t *frame,
                           plait_bytes_t body);

#endif
