/* Active messages: their handlers, and running them. */
#include "core/proto/short.h"

static plait_status_t grow_table(plait_worker_t *worker, size_t count)
{
    plait_am_entry_t *entries = realloc(proto_of(worker)->am_entries, count * sizeof *entries);

    if (entries == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a handler");
    }
    memset(entries + proto_of(worker)->am_entry_count, 0,
           (count - proto_of(worker)->am_entry_count) * sizeof *entries);
    proto_of(worker)->am_entries = entries;
    proto_of(worker)->am_entry_count = count;
    return PLAIT_OK;
}

plait_status_t plait_am_set_handler(plait_worker_t *worker, uint16_t id, plait_am_handler_t handler,
                                    void *user)
{
    plait_worker_enter(worker);
    plait_status_t status =
        id < proto_of(worker)->am_entry_count ? PLAIT_OK : grow_table(worker, (size_t)id + 1);

    if (status == PLAIT_OK) {
        proto_of(worker)->am_entries[id] = (plait_am_entry_t){handler, user};
    }
    plait_worker_leave(worker);
    return status;
}

static PLAIT_APART bool run_other_handler(plait_worker_t *worker, plait_message_t *message)
{
    char name[PLAIT_EP_NAME_SIZE];

    /* A worker that lingers for its own sends must not confirm a message that it drops. */
    if (worker->closing) {
        plait_close_abandon(message->ep->session);
        return false;
    }
    if (proto_of(worker)->other_entry.handler == NULL) {
        plait_worker_warn(worker, "dropped an active message from %s: id %u has no handler",
                          plait_ep_name(message->ep, name), (unsigned)message->tag);
        return false;
    }
    proto_of(worker)->other_entry.handler(message, proto_of(worker)->other_entry.user);
    return true;
}

/* Returns whether there was a handler. */
static PLAIT_HOT bool run_handler(plait_worker_t *worker, plait_message_t *message)
{
    if (plait_unlikely(worker->closing || message->tag >= proto_of(worker)->am_entry_count ||
                       proto_of(worker)->am_entries[message->tag].handler == NULL)) {
        return run_other_handler(worker, message);
    }
    const plait_am_entry_t *entry = &proto_of(worker)->am_entries[message->tag];

    entry->handler(message, entry->user);
    return true;
}

static void handle(plait_worker_t *worker, plait_arrival_t *arrival)
{
    arrival->place = PLAIT_ARRIVAL_HANDLED;
    arrival->refs++;
    bool handled = run_handler(worker, &arrival->message);

    if (arrival->place == PLAIT_ARRIVAL_HANDLED) {
        plait_status_t refusal = worker->closing ? PLAIT_ERR_CLOSED : PLAIT_ERR_NOT_FOUND;

        plait_arrival_free(arrival, handled ? PLAIT_OK : refusal);
    }
    if (proto_of(plait_arrival_session(arrival))->peer_closing) {
        plait_arrival_turn_down(arrival);
    }
    /* One that was kept is the application's memory now. */
    plait_arrival_discharge(arrival);
    plait_arrival_unref(arrival);
}

static void run_deferred(plait_call_t *call)
{
    plait_arrival_t *arrival = plait_container_of(call, plait_arrival_t, call);
    plait_worker_t *worker = arrival->message.ep->worker;

    proto_of(worker)->deferred_count--;
    handle(worker, arrival);
}

/* Handlers run on the application's thread, and none overtakes one that was set aside. */
static bool must_defer(const plait_worker_t *worker)
{
    return worker->phase == PLAIT_WORKER_BACKGROUND || proto_of(worker)->deferred_count > 0;
}

void plait_am_dispatch(plait_arrival_t *arrival)
{
    plait_worker_t *worker = arrival->message.ep->worker;

    if (must_defer(worker)) {
        arrival->place = PLAIT_ARRIVAL_DEFERRED;
        proto_of(worker)->deferred_count++;
        plait_worker_call(worker, &arrival->call, run_deferred);
    } else {
        handle(worker, arrival);
    }
}

static PLAIT_APART bool defer(plait_session_t *session, const plait_message_t *message)
{
    plait_arrival_t *arrival = plait_arrival_copy(message);

    if (arrival == NULL) {
        plait_session_out_of_memory(session);
        return true;
    }
    if (!plait_arrival_charge(arrival, PLAIT_ACCOUNT_AM)) {
        plait_arrival_free(arrival, PLAIT_OK);
        return false;
    }
    plait_am_dispatch(arrival);
    return true;
}

static PLAIT_HOT void borrow(plait_arrival_t *arrival, const plait_session_t *session, uint64_t id,
                             plait_bytes_t header, plait_bytes_t payload)
{
    arrival->place = PLAIT_ARRIVAL_BORROWED;
    arrival->message = (plait_message_t){.ep = session->ep,
                                         .tag = id,
                                         .length = payload.length,
                                         .header = header.data,
                                         .header_length = header.length,
                                         .data = payload.data};
}

bool plait_am_on_whole(plait_session_t *session, const plait_frame_t *frame, plait_bytes_t body)
{
    const plait_wire_word_t *id = plait_bytes_take(&body, sizeof *id);
    const uint8_t *header = plait_bytes_take(&body, frame->aux);
    plait_arrival_t borrowed;

    if (id == NULL || header == NULL || frame->aux > proto_of(session->worker)->max_header) {
        return false;
    }
    borrow(&borrowed, session, id->value, (plait_bytes_t){header, frame->aux}, body);
    if (plait_unlikely(must_defer(session->worker))) {
        return defer(session, &borrowed.message);
    }
    if (!plait_credit_use(session, PLAIT_ACCOUNT_AM, frame->aux + body.length, false)) {
        return false;
    }
    run_handler(session->worker, &borrowed.message);
    return true;
}

PLAIT_APART bool plait_short_handle(plait_lane_t *lane, plait_uct_frame_t frame)
{
    const volatile plait_wire_word_t *words = (const volatile plait_wire_word_t *)frame.data;
    uint64_t first = words[0].value;
    plait_bytes_t header = {frame.data + PLAIT_SHORT_HEAD, plait_frame_word_aux(first)};
    size_t length = frame.length - PLAIT_SHORT_HEAD;
    plait_arrival_t borrowed;

    if (plait_unlikely(
            !plait_short_is_open(lane) || length > PLAIT_FRAGMENT || header.length > length ||
            first != plait_frame_word(frame.length, PLAIT_RECORD_AM, 0, (unsigned)header.length))) {
        return plait_lane_deliver_frame(lane, frame.data, frame.length);
    }
    plait_session_t *session = lane->session;
    plait_worker_t *worker = session->worker;
    plait_credit_t *credit = &proto_of(session)->credit[PLAIT_ACCOUNT_AM];

    if (plait_unlikely(header.length > proto_of(worker)->max_header || must_defer(worker) ||
                       (int64_t)plait_credit_cost(length) > plait_credit_spare(credit) ||
                       !plait_short_admit(session, words[1].value, 0))) {
        return plait_lane_deliver_frame(lane, frame.data, frame.length);
    }
    credit->unused -= plait_credit_cost(length);
    plait_short_count(lane, frame.length);
    borrow(&borrowed, session, words[2].value, header,
           (plait_bytes_t){header.data + header.length, length - header.length});
    run_handler(worker, &borrowed.message);
    if (plait_likely(plait_records_are_taken(session))) {
        plait_short_executed(session, 1);
    }
    return lane->state != PLAIT_LANE_CLOSED;
}
