/* Granting credit within the worker's cap. */
#include "base/minmax.h"
#include "core/session/session.h"

#define MAX_WINDOW ((uint64_t)2 << 20)
#define LEAST_GRANT 4096 /* unless less was asked for */

void plait_credit_init(plait_credit_t *credit)
{
    *credit = (plait_credit_t){.limit = PLAIT_CREDIT_ALLOWANCE,
                               .granted = PLAIT_CREDIT_ALLOWANCE,
                               .window = PLAIT_CREDIT_ALLOWANCE};
}

static void charge(plait_worker_t *worker, plait_credit_t *credit)
{
    worker->charged -= credit->charged;
    credit->charged =
        plait_excess(credit->held + credit->granted - credit->used, PLAIT_CREDIT_ALLOWANCE);
    worker->charged += credit->charged;
}

/* Credit that may never be used comes only from the first half of the cap, a share at a time, so
 * idle peers cannot hoard what a busy one needs. Returns whether it granted more. */
static bool top_up(plait_worker_t *worker, plait_credit_t *credit, uint64_t needed)
{
    uint64_t cap = worker->settings->unmatched_limit;
    uint64_t others = worker->charged - credit->charged;
    uint64_t unused = credit->granted - credit->used;
    uint64_t room =
        plait_excess(plait_sum(PLAIT_CREDIT_ALLOWANCE, plait_excess(cap, others)), credit->held);
    uint64_t share = PLAIT_CREDIT_ALLOWANCE + plait_excess(cap / 2, others) / 8;
    uint64_t window = plait_min(plait_min(2 * (uint64_t)credit->window, MAX_WINDOW), share);
    uint64_t target = plait_min(needed <= room ? plait_max(window, needed) : window, room);

    if (target < unused + LEAST_GRANT && (unused >= needed || target < needed)) {
        return false;
    }
    credit->window = (uint32_t)window;
    credit->granted = credit->used + target;
    return true;
}

static PLAIT_APART void replenish(plait_session_t *session, plait_account_t account)
{
    plait_credit_t *credit = &session->credit[account];

    if (credit->granted - credit->used < credit->window / 2 && session->status == PLAIT_OK &&
        !session->peer_closed && top_up(session->worker, credit, 0)) {
        plait_record_send(session, PLAIT_RECORD_CREDIT, 0, account, credit->granted);
    }
    charge(session->worker, credit);
}

PLAIT_HOT bool plait_credit_use(plait_session_t *session, plait_account_t account, size_t length,
                                bool held)
{
    plait_credit_t *credit = &session->credit[account];
    uint64_t unused = credit->granted - credit->used;

    if (length > unused || plait_credit_cost(length) > unused) {
        return false;
    }
    credit->used += plait_credit_cost(length);
    if (held) {
        credit->held += plait_credit_cost(length);
        session->worker->unmatched_bytes += length;
    }
    /* The charge may stay high until then: that errs on the safe side. */
    if (credit->granted - credit->used < credit->window / 2) {
        replenish(session, account);
    }
    return true;
}

void plait_credit_release(plait_session_t *session, plait_account_t account, size_t length)
{
    session->credit[account].held -= plait_credit_cost(length);
    session->worker->unmatched_bytes -= length;
    replenish(session, account);
}

void plait_credit_revoke(plait_session_t *session)
{
    for (unsigned account = 0; account < PLAIT_ACCOUNTS; account++) {
        session->credit[account].granted = session->credit[account].used;
        charge(session->worker, &session->credit[account]);
    }
}

void plait_credit_ask(plait_session_t *session, size_t length)
{
    plait_credit_t *credit = &session->credit[PLAIT_ACCOUNT_TAG];

    if (credit->state == PLAIT_CREDIT_FLOWING) {
        credit->state = PLAIT_CREDIT_ASKING;
        plait_record_send(session, PLAIT_RECORD_WANT, 0, 0, plait_credit_needed(length));
    }
}

bool plait_credit_on_want(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *needed = plait_bytes_take(&body, sizeof *needed);
    plait_credit_t *credit = &session->credit[PLAIT_ACCOUNT_TAG];

    (void)frame;
    if (needed == NULL) {
        return false;
    }
    top_up(session->worker, credit, needed->value);
    charge(session->worker, credit);
    plait_record_send(session, PLAIT_RECORD_CREDIT,
                      credit->granted - credit->used >= needed->value ? PLAIT_CREDIT_ANSWER
                                                                      : PLAIT_CREDIT_REFUSAL,
                      PLAIT_ACCOUNT_TAG, credit->granted);
    return true;
}

bool plait_credit_on_grant(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *limit = plait_bytes_take(&body, sizeof *limit);

    if (limit == NULL || frame->aux >= PLAIT_ACCOUNTS) {
        return false;
    }
    plait_credit_t *credit = &session->credit[frame->aux];

    credit->limit = plait_max(credit->limit, limit->value);
    if (frame->flags == PLAIT_CREDIT_REFUSAL) {
        credit->state = PLAIT_CREDIT_CAPPED;
    } else if (frame->flags == PLAIT_CREDIT_ANSWER || credit->state == PLAIT_CREDIT_CAPPED) {
        credit->state = PLAIT_CREDIT_FLOWING;
    }
    plait_session_wake(session);
    return true;
}
