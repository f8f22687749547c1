/* Granting credit out of the worker's budget. */
#include "base/minmax.h"
#include "core/proto/proto.h"

#define MAX_WINDOW ((uint64_t)4 << 20)
#define LEAST_GRANT 4096 /* unless less was asked for */

void plait_credit_init(plait_credit_t *credit)
{
    *credit = (plait_credit_t){.left = PLAIT_CREDIT_ALLOWANCE,
                               .unused = PLAIT_CREDIT_ALLOWANCE,
                               .window = PLAIT_CREDIT_ALLOWANCE};
}

static plait_want_t *want_of(const plait_session_t *session, plait_account_t account)
{
    return plait_proto_busy(session)->asking.wants[account];
}

static void charge(plait_budget_t *budget, plait_credit_t *credit)
{
    budget->charged -= credit->charged;
    credit->charged = plait_excess(credit->held + credit->unused, PLAIT_CREDIT_ALLOWANCE);
    budget->charged += credit->charged;
}

static uint64_t room_below(const plait_budget_t *budget, const plait_credit_t *credit, uint64_t cap)
{
    return plait_excess(PLAIT_CREDIT_ALLOWANCE +
                            plait_excess(cap, budget->charged - credit->charged),
                        credit->held);
}

/* The most credit that the account may have. The last sixteenth of the budget is for active
 * messages. Past three quarters a sender of tagged ones has only its reserve at any time, which
 * buys small messages and announcements: so many more can be matched than payloads would fit. */
static uint64_t room_for(const plait_budget_t *budget, const plait_credit_t *credit,
                         plait_account_t account)
{
    uint64_t limit = budget->limit;
    uint64_t room =
        room_below(budget, credit, account == PLAIT_ACCOUNT_AM ? limit : limit - limit / 16);

    return account != PLAIT_ACCOUNT_TAG ? room
                                        : plait_max(room_below(budget, credit, limit - limit / 4),
                                                    plait_min(room, PLAIT_CREDIT_RESERVE));
}

/* Credit that may never be used comes only from the first half of the budget, a share at a time, so
 * idle peers cannot hoard what a busy one needs. Returns how much more it grants. */
static uint64_t top_up(plait_session_t *session, plait_account_t account, uint64_t needed)
{
    const plait_budget_t *budget = &proto_of(session->worker)->budget;
    plait_credit_t *credit = &proto_of(session)->credit[account];
    uint64_t others = budget->charged - credit->charged;
    uint64_t room = room_for(budget, credit, account);
    uint64_t share = PLAIT_CREDIT_ALLOWANCE + plait_excess(budget->limit / 2, others) / 8;
    uint64_t window = plait_min(plait_min(2 * (uint64_t)credit->window, MAX_WINDOW), share);
    uint64_t target = plait_min(needed <= room ? plait_max(window, needed) : window, room);

    if (target < credit->unused + LEAST_GRANT && (credit->unused >= needed || target < needed)) {
        return 0;
    }
    uint64_t more = target - credit->unused;

    credit->window = (uint32_t)window;
    credit->unused = target;
    return more;
}

static void show_wants(const plait_session_t *session)
{
    session->row->flags &= (uint8_t)~PLAIT_STAT_HELD_BACK;
    session->row->flags |=
        plait_asking_has_wants(&plait_proto_busy(session)->asking) ? PLAIT_STAT_HELD_BACK : 0;
}

static void forget_want(plait_session_t *session, plait_account_t account)
{
    plait_want_t *want = want_of(session, account);

    if (want != NULL) {
        plait_proto_busy(session)->asking.wants[account] = NULL;
        show_wants(session);
        plait_list_remove(&want->link);
        free(want);
    }
}

/* Returns whether it granted more. */
static PLAIT_APART bool replenish(plait_session_t *session, plait_account_t account)
{
    plait_budget_t *budget = &proto_of(session->worker)->budget;
    plait_credit_t *credit = &proto_of(session)->credit[account];
    uint64_t needed = want_of(session, account) != NULL ? want_of(session, account)->needed : 0;
    bool due = (plait_credit_spare(credit) < 0 || needed > 0) && session->status == PLAIT_OK &&
               !session->peer_closed;
    uint64_t more = due ? top_up(session, account, needed) : 0;

    charge(budget, credit);
    if (more > 0) {
        budget->moved |= needed > 0;
        if (credit->unused >= needed) {
            forget_want(session, account);
        }
        plait_record_send(session, PLAIT_RECORD_CREDIT, 0, account, more);
    }
    return more > 0;
}

PLAIT_HOT bool plait_credit_use(plait_session_t *session, plait_account_t account, size_t length,
                                bool held)
{
    plait_credit_t *credit = &proto_of(session)->credit[account];

    if (!plait_credit_admits(credit, length)) {
        return false;
    }
    credit->unused -= plait_credit_cost(length);
    if (held) {
        credit->held += plait_credit_cost(length);
        session->worker->stat.head->held += plait_credit_cost(length);
    }
    /* The charge may stay high until then: that errs on the safe side. */
    if (plait_credit_spare(credit) < 0) {
        replenish(session, account);
    }
    return true;
}

void plait_credit_invite(plait_session_t *session, uint64_t length)
{
    plait_credit_t *credit = &proto_of(session)->credit[PLAIT_ACCOUNT_TAG];

    if (length <= PLAIT_EAGER_REACH &&
        (session->records.ring != NULL || plait_transfer_is_confined(session)) &&
        credit->window < MAX_WINDOW) {
        credit->window = (uint32_t)plait_max(credit->window, 4 * length);
        replenish(session, PLAIT_ACCOUNT_TAG);
    }
}

/* The wants take turns. Sending a record can end a session, and so remove any of them. */
static plait_want_t *next_want(plait_budget_t *budget)
{
    plait_list_t *link = plait_list_pop(&budget->wants);

    if (link == NULL) {
        return NULL;
    }
    plait_list_append(&budget->wants, link);
    return plait_want_at(link);
}

static PLAIT_APART void share_room(plait_worker_t *worker)
{
    const plait_want_t *want;

    while ((want = next_want(&proto_of(worker)->budget)) != NULL &&
           replenish(want->session, want->account)) {
    }
    plait_budget_watch(worker);
}

void plait_credit_release(plait_session_t *session, plait_account_t account, size_t length)
{
    plait_budget_t *budget = &proto_of(session->worker)->budget;
    plait_credit_t *credit = &proto_of(session)->credit[account];

    credit->held -= plait_credit_cost(length);
    session->worker->stat.head->held -= plait_credit_cost(length);
    if (plait_likely(plait_list_empty(&budget->wants))) {
        replenish(session, account);
        return;
    }
    budget->moved |= want_of(session, account) != NULL;
    replenish(session, account);
    share_room(session->worker);
}

void plait_credit_revoke(plait_session_t *session)
{
    for (unsigned account = 0; account < PLAIT_ACCOUNTS; account++) {
        proto_of(session)->credit[account].unused = 0;
        charge(&proto_of(session->worker)->budget, &proto_of(session)->credit[account]);
        forget_want(session, account);
    }
    plait_budget_watch(session->worker);
}

/* What the other accounts have been granted ahead of need, which cannot be called back. Credit that
 * was ordered for an active message is spent or returned. */
static uint64_t promised_beside(plait_worker_t *worker, const plait_credit_t *own)
{
    uint64_t promised = 0;

    plait_sessions_for_each (session, worker) {
        for (unsigned account = 0; account < PLAIT_ACCOUNTS; account++) {
            plait_credit_t *credit = &proto_of(session)->credit[account];
            uint64_t ahead = account == PLAIT_ACCOUNT_AM ? plait_min(credit->unused, credit->window)
                                                         : credit->unused;

            /* A charge that has stayed high would keep out what this sum lets in. */
            charge(&proto_of(worker)->budget, credit);
            promised += credit != own ? plait_excess(ahead, PLAIT_CREDIT_ALLOWANCE) : 0;
        }
    }
    return promised;
}

/* Why a need is not met. An active message is denied if it would not fit even with nothing held. */
static unsigned excuse(const plait_session_t *session, plait_account_t account, uint64_t needed)
{
    plait_worker_t *worker = session->worker;
    const plait_budget_t *budget = &proto_of(worker)->budget;

    if (account == PLAIT_ACCOUNT_AM && needed > budget->ceiling / 2 &&
        needed > PLAIT_CREDIT_ALLOWANCE +
                     plait_excess(budget->ceiling,
                                  promised_beside(worker, &proto_of(session)->credit[account]))) {
        return PLAIT_CREDIT_DENIAL;
    }
    return budget->limit < budget->ceiling ? PLAIT_CREDIT_DELAY : PLAIT_CREDIT_REFUSAL;
}

static void answer(plait_session_t *session, plait_account_t account, unsigned flags, uint64_t more,
                   uint64_t needed)
{
    if (flags == PLAIT_CREDIT_ANSWER || flags == PLAIT_CREDIT_DENIAL) {
        forget_want(session, account);
    } else {
        want_of(session, account)->answer = flags;
    }
    if (flags == PLAIT_CREDIT_DENIAL && more > 0) {
        plait_record_send(session, PLAIT_RECORD_CREDIT, 0, account, more);
    }
    plait_record_send(session, PLAIT_RECORD_CREDIT, flags, account,
                      flags == PLAIT_CREDIT_DENIAL ? needed : more);
}

void plait_credit_review(plait_worker_t *worker)
{
    const plait_want_t *want;
    size_t count = 0;

    plait_list_for_each (link, &proto_of(worker)->budget.wants) {
        count++;
    }
    for (; count > 0 && (want = next_want(&proto_of(worker)->budget)) != NULL; count--) {
        plait_session_t *session = want->session;

        /* A peer that has said goodbye has sent all that it had. */
        if (session->peer_closed) {
            forget_want(session, want->account);
        } else if (!replenish(session, want->account) &&
                   excuse(session, want->account, want->needed) != want->answer) {
            answer(session, want->account, excuse(session, want->account, want->needed), 0,
                   want->needed);
        }
    }
}

static bool remember_want(plait_session_t *session, plait_account_t account, uint64_t needed,
                          bool pressing)
{
    plait_budget_t *budget = &proto_of(session->worker)->budget;
    plait_want_t *want = want_of(session, account);

    if (want == NULL) {
        want = plait_session_make_busy(session) ? malloc(sizeof *want) : NULL;
        if (want == NULL) {
            plait_session_out_of_memory(session);
            return false;
        }
        plait_proto_busy(session)->asking.wants[account] = want;
        show_wants(session);
        budget->moved |= plait_list_empty(&budget->wants);
        plait_list_append(&budget->wants, &want->link);
        plait_budget_watch(session->worker);
    }
    want->session = session;
    want->account = account;
    want->needed = needed;
    want->pressing = pressing;
    return true;
}

static bool take_back(plait_session_t *session, plait_credit_t *credit, uint64_t amount)
{
    if (amount > credit->unused) {
        return false;
    }
    credit->unused -= amount;
    charge(&proto_of(session->worker)->budget, credit);
    share_room(session->worker);
    return true;
}

bool plait_credit_on_want(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *word = plait_bytes_take(&body, sizeof *word);

    if (word == NULL || frame->aux >= PLAIT_ACCOUNTS) {
        return false;
    }
    plait_account_t account = frame->aux;
    plait_credit_t *credit = &proto_of(session)->credit[account];
    uint64_t needed = word->value;

    if ((frame->flags & PLAIT_WANT_RETURN) != 0) {
        return take_back(session, credit, needed);
    }
    uint64_t more = top_up(session, account, needed);

    proto_of(session->worker)->budget.moved |= more > 0 && want_of(session, account) != NULL;
    charge(&proto_of(session->worker)->budget, credit);
    unsigned flags =
        credit->unused >= needed ? PLAIT_CREDIT_ANSWER : excuse(session, account, needed);

    if (flags == PLAIT_CREDIT_ANSWER || flags == PLAIT_CREDIT_DENIAL ||
        remember_want(session, account, needed, (frame->flags & PLAIT_WANT_PRESSING) != 0)) {
        answer(session, account, flags, more, needed);
    }
    return true;
}
