/* Flow control: a sender spends credit on whatever its peer may have to hold for the application.
 *
 * A receiver grants credit ahead of need, out of its worker's budget. A sender that runs out asks
 * for what its next message needs. If the receiver cannot give that, it says so and remembers. */
#ifndef PLAIT_CORE_PROTO_CREDIT_H
#define PLAIT_CORE_PROTO_CREDIT_H

#include "core/link/session.h"

/* Apart, so that what one sort of traffic leaves unread cannot take all from the others. */
typedef enum plait_account {
    PLAIT_ACCOUNT_TAG,
    PLAIT_ACCOUNT_STREAM,
    PLAIT_ACCOUNT_AM,
    PLAIT_ACCOUNTS
} plait_account_t;

#define PLAIT_CREDIT_ALLOWANCE ((uint64_t)64 << 10) /* of each account, outside the budget */
#define PLAIT_CREDIT_RESERVE ((uint64_t)16 << 10)   /* that large tagged messages must leave */
#define PLAIT_CREDIT_SMALL 1024
#define PLAIT_EAGER_REACH ((uint64_t)256 << 10) /* the most that goes eagerly by chance */

/* What a held message costs beyond its bytes: its arrival, its heap block, and its share of each
 * table that it can be in. */
#define PLAIT_CREDIT_OVERHEAD 448

/* What became of the sender's last request. */
typedef enum PLAIT_SMALL plait_credit_state {
    PLAIT_CREDIT_FLOWING,
    PLAIT_CREDIT_ASKING,
    PLAIT_CREDIT_WAITING, /* the peer has none now, and may raise its limit */
    PLAIT_CREDIT_CAPPED,  /* it has none and will not: tagged messages go by rendezvous */
    PLAIT_CREDIT_DENIED   /* it can never have so much */
} plait_credit_state_t;

/* Set in `left` while a new message would overtake a stalled one. It makes that negative, so the
 * test for credit is also the test for order. */
#define PLAIT_CREDIT_BARRED (UINT64_C(1) << 63)

/* Every idle connection has three of these, so what only a busy one needs is in plait_asking_t. */
typedef struct plait_credit {
    uint64_t left; /* as sender */
    plait_credit_state_t state;
    bool pressing; /* something other than a tagged message waits behind those */
    bool ordered;  /* it has asked for a large amount, and not spent it */

    bool reported;   /* as receiver, in the first account: the session's stall has been logged */
    uint32_t window; /* how far ahead it grants */
    uint64_t unused;
    uint64_t held;
    uint64_t charged;
} plait_credit_t;

/* The last request in each account: this side's, and the peer's if it is unmet. */
typedef struct plait_asking {
    uint64_t asked[PLAIT_ACCOUNTS];
    struct plait_want *wants[PLAIT_ACCOUNTS];
} plait_asking_t;

static inline bool plait_asking_has_wants(const plait_asking_t *asking)
{
    return asking->wants[PLAIT_ACCOUNT_TAG] != NULL ||
           asking->wants[PLAIT_ACCOUNT_STREAM] != NULL || asking->wants[PLAIT_ACCOUNT_AM] != NULL;
}

/* A request that the receiver could not meet. */
typedef struct plait_want {
    plait_list_t link;
    plait_session_t *session;
    plait_account_t account;
    uint64_t needed;
    bool pressing;
    unsigned answer; /* the flags of the last one */
} plait_want_t;

static inline plait_want_t *plait_want_at(plait_list_t *link)
{
    return plait_container_of(link, plait_want_t, link);
}

/* Here and below, `length` counts a message's header, and its payload unless that stays behind. */
static inline uint64_t plait_credit_cost(size_t length)
{
    return length + PLAIT_CREDIT_OVERHEAD;
}

static inline uint64_t plait_credit_needed(plait_account_t account, size_t length)
{
    return plait_credit_cost(length) +
           (account == PLAIT_ACCOUNT_TAG && length > PLAIT_CREDIT_SMALL ? PLAIT_CREDIT_RESERVE : 0);
}

/* Whether a new message of one record can leave now. */
static inline bool plait_credit_is_open(const plait_credit_t *credit, uint64_t needed)
{
    return (int64_t)credit->left >= (int64_t)needed;
}

static inline bool plait_credit_covers(const plait_credit_t *credit, uint64_t needed)
{
    return needed <= (credit->left & ~PLAIT_CREDIT_BARRED);
}

/* Whether an arrival has the credit for it. */
static inline bool plait_credit_admits(const plait_credit_t *credit, size_t length)
{
    return plait_credit_cost(length) <= credit->unused;
}

/* What arrivals can use before a grant falls due. It may be negative. */
static inline int64_t plait_credit_spare(const plait_credit_t *credit)
{
    return (int64_t)(credit->unused - credit->window / 2);
}

/* credit.c: the receiver's half. */

void plait_credit_init(plait_credit_t *credit);

/* Counts an arrival, which is `held` until plait_credit_release(). False if it had no credit. */
bool plait_credit_use(plait_session_t *session, plait_account_t account, size_t length, bool held);
void plait_credit_release(plait_session_t *session, plait_account_t account, size_t length);

/* A receive was waiting for a rendezvous of this length. Grants enough for the next few to come
 * eagerly, if the budget allows. */
void plait_credit_invite(plait_session_t *session, uint64_t length);

/* Takes back what an ended session was promised. */
void plait_credit_revoke(plait_session_t *session);

/* Meets the wants that can be met now, and tells the others what has changed. */
void plait_credit_review(plait_worker_t *worker);

bool plait_credit_on_want(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body);

/* budget.c: has the worker look at its wants for as long as they last. */
void plait_budget_watch(plait_worker_t *worker);

/* backlog.c: the sender's half. */

/* Asks for credit, unless an answer is due, or the peer knows of this need. */
void plait_credit_ask(plait_session_t *session, plait_account_t account, uint64_t needed);

bool plait_credit_on_grant(plait_session_t *session, const plait_frame_t *frame,
                           plait_bytes_t body);

#endif
