/* Doubts: moving work off a lane that has gone quiet, long before it is safe to close it.
 *
 * A few milliseconds of silence prove nothing, since the peer's kernel may delay its
 * acknowledgement, or have no room. So this end makes a call, on every lane, and a peer that hears
 * one writes on every lane. That brings out whatever its kernel was holding back. A lane that stays
 * stuck although the answer has come is doubted. A busy peer gives no answer, and so costs nothing.
 *
 * Both ends then keep their work off that lane, until all that it holds has been delivered, or
 * until supervise.c closes it. What it delivers late is harmless: a record is executed once, and a
 * sink takes no byte twice. The exception is what an RDMA device is moving in a user's memory. That
 * stays on its lane, which it anchors, until it is done or the lane closes. */
#include "core/connect/doubt.h"
#include "base/minmax.h"
#include "core/connect/connect.h"

#define QUICK_NS (4 * PLAIT_MS)    /* between looks, and before a call */
#define SPACING_NS (50 * PLAIT_US) /* between one worker's quick looks, on average */
#define GRACE_NS (2 * PLAIT_MS)    /* after an answer, beyond the lane's round trip */

static plait_doubts_t *doubts_of(const plait_session_t *session)
{
    return &connect_of(session)->doubts;
}

/* Whether work can leave it while it is open. */
static bool can_be_spared(const plait_lane_t *lane)
{
    return lane->ops->health != NULL && !plait_lane_is_ring(lane) &&
           (plait_session_trusted(lane->session) & ~plait_lane_bit(connect_of(lane)->slot)) != 0;
}

static bool makes_guesses(const plait_session_t *session)
{
    return session->worker->settings->lane_timeout_ns == 0;
}

/* A worker with very many active peers must not spend its time looking at them. */
uint64_t plait_doubt_next_look(plait_session_t *session, uint64_t now)
{
    const plait_lane_t *carrier = session->records.carrier;
    uint64_t *booked = &connect_of(session->worker)->looks_booked;

    if (carrier == NULL || !can_be_spared(carrier) || !makes_guesses(session) ||
        *booked >= now + PLAIT_WATCH_NS - SPACING_NS) {
        return now + PLAIT_WATCH_NS;
    }
    *booked = plait_max(*booked, now) + SPACING_NS;
    return plait_max(*booked, now + QUICK_NS);
}

/* ---- The price of a wrong guess ---- */

/* Sinks ask again for what is on any lane, and the records move twice: away, and back. */
static uint64_t bytes_at_stake(const plait_session_t *session)
{
    uint64_t sum = 2 * session->records.kept;

    plait_lane_map_for_each (slot, connect_of(session)->live) {
        sum += plait_lane_health(plait_session_lane(session, slot)).backlog;
    }
    return sum;
}

static uint64_t bytes_moved(const plait_lane_t *lane)
{
    return lane->counters->bytes_sent + lane->counters->bytes_received;
}

static bool can_afford_guess(const plait_lane_t *lane)
{
    return plait_price_owed(connect_of(lane)->price, bytes_moved(lane)) == 0;
}

/* A doubt is charged as a wrong guess until it proves right. */
static void charge(plait_lane_t *lane, uint64_t stake)
{
    plait_price_charge(&connect_of(lane)->price, bytes_moved(lane), stake);
}

/* ---- Doubting a lane, and trusting it again ---- */

/* False if the lane had to be closed instead. */
static bool vacate(plait_lane_t *lane, const char *reason)
{
    plait_session_t *session = lane->session;

    if (session->records.carrier == lane && !plait_records_leave(session)) {
        plait_lane_drop(lane, PLAIT_ERR_NO_MEMORY, "the rest of a record could not be copied");
        return false;
    }
    connect_of(lane)->quiet = PLAIT_QUIET_DOUBTED;
    connect_of(lane)->anchored = !connect_of(session->worker)->hooks->lane_doubted(lane);
    charge(lane, bytes_at_stake(session));
    plait_lane_announce(lane, "in doubt", reason);
    plait_rails_review(session);
    if (session->records.carrier == lane) {
        plait_records_move(session, plait_session_best_lane(session));
    }
    plait_lane_signal(lane, 0); /* so that it has something to deliver */
    plait_supervise_soon(session);
    return true;
}

static void tell_peer(plait_session_t *session, uint64_t incarnation, unsigned flags)
{
    const plait_wire_doubt_t doubt = {incarnation, bytes_at_stake(session)};
    uint8_t *body = plait_record_begin(session, sizeof doubt);

    if (body != NULL) {
        memcpy(body, &doubt, sizeof doubt);
        plait_record_end(session, body, sizeof doubt, PLAIT_RECORD_DOUBT, flags, 0);
        plait_records_dispatch(session);
        connect_of(session->worker)->hooks->ask_again(session);
    }
}

static void trust(plait_lane_t *lane)
{
    connect_of(lane)->quiet = PLAIT_QUIET_NOT;
    plait_lane_announce(lane, "trusted again", "it has delivered all that it held");
    plait_rails_review(lane->session);
    plait_session_wake(lane->session);
}

static plait_lane_t *find_lane(const plait_session_t *session, uint64_t incarnation)
{
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        if (connect_of(plait_session_lane(session, slot))->incarnation == incarnation) {
            return plait_session_lane(session, slot);
        }
    }
    return NULL;
}

bool plait_doubt_on_record(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_doubt_t *doubt = plait_bytes_take(&body, sizeof *doubt);

    if (doubt == NULL) {
        return false;
    }
    plait_lane_t *lane = find_lane(session, doubt->incarnation);

    if (lane != NULL) {
        charge(lane, doubt->stake);
    }
    connect_of(session->worker)->hooks->peer_asks_again(session);
    if ((frame->flags & PLAIT_DOUBT_ECHO) != 0) {
        doubts_of(session)->awaits_echo = false;
        plait_supervise_soon(session);
        return true;
    }
    if (lane != NULL && !plait_lane_is_doubted(lane) && can_be_spared(lane)) {
        vacate(lane, "the peer finds it silent");
    }
    tell_peer(session, doubt->incarnation, PLAIT_DOUBT_ECHO);
    return true;
}

/* ---- Calls and answers ---- */

static bool is_queued(const plait_lane_t *lane)
{
    return lane->ops->is_queued != NULL && lane->ops->is_queued(lane->uct);
}

static uint16_t excuse_for(const plait_lane_t *lane)
{
    return (uint16_t)(1U << connect_of(lane)->incarnation % 16);
}

static void call(plait_session_t *session)
{
    doubts_of(session)->calling = true;
    plait_records_next_call(session);
    plait_lane_map_for_each (slot, plait_session_trusted(session)) {
        plait_lane_t *lane = plait_session_lane(session, slot);

        if (connect_of(lane)->quiet == PLAIT_QUIET_DUE) {
            connect_of(lane)->quiet = PLAIT_QUIET_CALLED;
            connect_of(lane)->received = (uint32_t)lane->counters->bytes_received;
        }
        plait_lane_signal(lane, PLAIT_ACK_CALL);
    }
}

/* It excuses the lanes whose acknowledgements wait here for a slow device. It leaves last, so that
 * it cannot overtake the others by more than a lane's own delay. */
static void answer(plait_lane_t *caller, uint8_t number)
{
    uint16_t excuses = 0;

    plait_lane_map_for_each (slot, plait_session_trusted(caller->session) &
                                       ~plait_lane_bit(connect_of(caller)->slot)) {
        plait_lane_t *lane = plait_session_lane(caller->session, slot);

        excuses |= is_queued(lane) ? excuse_for(lane) : 0;
        plait_lane_signal(lane, 0);
    }
    plait_lane_answer(caller, number, excuses);
}

static void take_answer(plait_session_t *session, uint32_t excuses)
{
    doubts_of(session)->calling = false;
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        plait_connect_lane_t *lane = connect_of(plait_session_lane(session, slot));

        if (lane->quiet == PLAIT_QUIET_CALLED) {
            lane->quiet =
                (excuses & excuse_for(&lane->lane)) != 0 ? PLAIT_QUIET_STUCK : PLAIT_QUIET_ANSWERED;
            lane->quiet_since = plait_clock();
        }
    }
    plait_supervise_soon(session);
}

void plait_doubt_on_ack(plait_lane_t *lane, const plait_frame_t *frame)
{
    plait_session_t *session = lane->session;

    if ((frame->flags & PLAIT_ACK_CALL) != 0) {
        answer(lane, (uint8_t)frame->aux);
    }
    if ((frame->flags & PLAIT_ACK_ANSWER) != 0 && doubts_of(session)->calling &&
        frame->aux >> 8 == session->records.call) {
        take_answer(session, frame->seq);
    }
}

/* ---- Looking ---- */

/* With a full window nothing is due, and it is enough that the peer's writes get through. */
static bool has_failed_call(const plait_lane_t *lane, const plait_uct_health_t *health)
{
    return can_afford_guess(lane) && (health->waiting || (uint32_t)lane->counters->bytes_received ==
                                                             connect_of(lane)->received);
}

static uint64_t follow_quiet(plait_lane_t *lane, const plait_uct_health_t *health, uint64_t now)
{
    plait_connect_lane_t *part = connect_of(lane);
    bool answered = part->quiet == PLAIT_QUIET_ANSWERED;
    uint64_t due = part->quiet_since + (answered ? GRACE_NS + health->rtt_ns
                                                 : plait_max(QUICK_NS, health->rtt_ns / 4 * 5));

    if (part->quiet == PLAIT_QUIET_CALLED) {
        return PLAIT_NEVER;
    }
    if (part->quiet != PLAIT_QUIET_NOT && now < due) {
        return due;
    }
    if (part->quiet == PLAIT_QUIET_NOT || is_queued(lane) ||
        (answered && !has_failed_call(lane, health))) {
        part->quiet = PLAIT_QUIET_STUCK;
        part->quiet_since = now;
    } else {
        part->quiet = answered ? PLAIT_QUIET_SILENT : PLAIT_QUIET_DUE;
    }
    return PLAIT_NEVER;
}

uint64_t plait_doubt_observe(plait_lane_t *lane, const plait_uct_health_t *health, bool moved,
                             uint64_t now)
{
    plait_connect_lane_t *part = connect_of(lane);
    bool late = health->waiting && now - part->silent_since > PLAIT_RESEND_NS + 4 * health->rtt_ns;
    /* A lane that is out of credits has no backlog, and a device's work need not show in one. */
    bool drained = health->backlog == 0 && !health->waiting && !lane->blocked;

    plait_price_review(&part->price, bytes_moved(lane));
    if (drained) {
        plait_lane_mark_delivered(lane);
    }
    if (plait_lane_is_doubted(lane)) {
        if (late) {
            plait_price_waive(&part->price);
        }
        if (drained) {
            trust(lane);
        }
        return PLAIT_NEVER;
    }
    bool watched = makes_guesses(lane->session) && can_be_spared(lane);

    if (moved || !watched || !plait_lane_holds_work(lane)) {
        part->quiet = PLAIT_QUIET_NOT;
    }
    if (watched && late) {
        part->quiet = PLAIT_QUIET_LATE;
        return PLAIT_NEVER;
    }
    return watched && plait_lane_holds_work(lane) ? follow_quiet(lane, health, now) : PLAIT_NEVER;
}

static bool any_lane(const plait_session_t *session, bool (*test)(const plait_lane_t *lane))
{
    plait_lane_map_for_each (slot, connect_of(session)->live) {
        if (test(plait_session_lane(session, slot))) {
            return true;
        }
    }
    return false;
}

static bool is_stuck(const plait_lane_t *lane)
{
    return connect_of(lane)->quiet == PLAIT_QUIET_STUCK;
}

bool plait_doubts_need_look(const plait_session_t *session)
{
    return any_lane(session, is_stuck);
}

static bool is_due(const plait_lane_t *lane)
{
    return connect_of(lane)->quiet == PLAIT_QUIET_DUE;
}

static bool may_soon_be_doubted(const plait_lane_t *lane)
{
    return (connect_of(lane)->quiet == PLAIT_QUIET_CALLED ||
            connect_of(lane)->quiet == PLAIT_QUIET_ANSWERED) &&
           can_afford_guess(lane);
}

void plait_doubts_settle(plait_session_t *session)
{
    plait_doubts_t *doubts = doubts_of(session);
    bool held_chunks = doubts->holds_chunks;

    plait_lane_map_for_each (slot, connect_of(session)->live) {
        plait_lane_t *lane = plait_session_lane(session, slot);
        bool late = connect_of(lane)->quiet == PLAIT_QUIET_LATE;

        if ((late || connect_of(lane)->quiet == PLAIT_QUIET_SILENT) && can_be_spared(lane) &&
            vacate(lane, late ? "it has been silent for long"
                              : "it is silent, though the peer answers")) {
            doubts->awaits_echo = true;
            tell_peer(session, connect_of(lane)->incarnation, 0);
        }
    }
    if (!doubts->calling && any_lane(session, is_due)) {
        call(session);
    }
    doubts->holds_chunks = doubts->awaits_echo || any_lane(session, may_soon_be_doubted);
    if (held_chunks && !doubts->holds_chunks) {
        plait_session_wake(session);
    }
}
