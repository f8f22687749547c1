/* How a source lets its sink read it: by a key in its announcement, or by EXPOSE records. And the
 * reports of what was read. */
#include "base/minmax.h"
#include "core/bulk/rdma.h"

#define MAX_EXTENTS 16384
#define LEAST_EXTENT ((size_t)2 << 10)       /* on average; smaller ones are cheaper to copy */
#define LEAST_LOCKED_EARLY ((size_t)2 << 20) /* that a worker may have, whatever its cache */
#define MOST_EARLY 1024                      /* sources */
#define RECORD_EXTENTS 64

static bool is_worth_reading(plait_buffer_t *buffer)
{
    size_t limit = plait_min(buffer->length / LEAST_EXTENT, MAX_EXTENTS);
    size_t offset = 0;

    for (size_t count = 0; offset < buffer->length && count < limit; count++) {
        size_t length = buffer->length - offset;
        struct iovec piece;

        plait_buffer_pieces(buffer, offset, &length, &piece, 1);
        offset += length;
    }
    return offset == buffer->length && offset > PLAIT_FRAGMENT;
}

static void add_key(plait_operation_t *operation, plait_lane_t *lane)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;
    const plait_uct_registration_t *keys = plait_rdma_keys(operation, lane);

    if (keys != NULL) {
        rdma->keys[rdma->key_count++] =
            (plait_wire_rdma_key_t){(uint32_t)connect_of(lane)->incarnation, keys->remote_key};
    }
}

/* Numbers the extents from `offset`, and with the last of them the keys. Returns where they end. */
static size_t number_extents(plait_operation_t *operation, size_t offset)
{
    const plait_rdma_t *rdma = bulk_of(operation)->rdma;
    struct iovec iov[RECORD_EXTENTS];
    size_t length = bulk_of(operation)->total - offset;
    unsigned count = plait_buffer_pieces(&operation->buffer, offset, &length, iov, RECORD_EXTENTS);
    unsigned key_count = offset + length == bulk_of(operation)->total ? rdma->key_count : 0;
    size_t head = sizeof(plait_wire_expose_t) + key_count * sizeof *rdma->keys;
    size_t size = head + count * sizeof(plait_wire_extent_t);
    uint8_t *body = plait_record_begin(operation->session, size);

    if (body == NULL) {
        return bulk_of(operation)->total;
    }
    *(plait_wire_expose_t *)body = (plait_wire_expose_t){.id = operation->id ^ 1, .offset = offset};
    memcpy(body + sizeof(plait_wire_expose_t), rdma->keys, key_count * sizeof *rdma->keys);
    for (unsigned i = 0; i < count; i++) {
        ((plait_wire_extent_t *)(body + head))[i] = (plait_wire_extent_t){
            plait_registration_place(&rdma->local, iov[i].iov_base), iov[i].iov_len};
    }
    plait_record_end(operation->session, body, size, PLAIT_RECORD_EXPOSE, 0, key_count);
    return offset + length;
}

bool plait_rdma_expose(plait_operation_t *operation)
{
    plait_session_t *session = operation->session;

    if (plait_session_work_lanes(session) == 0 || bulk_of(operation)->copied ||
        operation->buffer.layout == PLAIT_LAYOUT_CODEC || !is_worth_reading(&operation->buffer)) {
        return false;
    }
    plait_rdma_t *rdma = plait_rdma_of(operation, PLAIT_RDMA_LENDER);

    if (rdma == NULL) {
        return false;
    }
    plait_rdma_relocate(rdma);
    rdma->key_count = 0;
    plait_lane_map_for_each (slot, plait_steer(operation, plait_session_work_lanes(session))) {
        add_key(operation, plait_session_lane(session, slot));
    }
    if (rdma->key_count == 0) {
        return false;
    }
    for (size_t offset = 0; offset < bulk_of(operation)->total;) {
        offset = number_extents(operation, offset);
    }
    plait_records_dispatch(session);
    return true;
}

/* Keys that go out before the sink has asked save a round trip. But a send may never be received,
 * so a worker registers only so much for them. */
static bool may_expose_early(plait_operation_t *operation)
{
    plait_bulk_worker_t *worker = bulk_of(operation->worker);
    size_t limit = plait_max(plait_mem_cache_limit(operation->worker->context), LEAST_LOCKED_EARLY);
    size_t weight = plait_max(bulk_of(operation)->total, limit / MOST_EARLY);

    if (plait_session_work_lanes(operation->session) == 0 ||
        bulk_of(operation)->total < PLAIT_LEAST_REGISTERED ||
        weight > limit - worker->locked_early ||
        (operation->buffer.layout != PLAIT_LAYOUT_BYTES &&
         operation->buffer.layout != PLAIT_LAYOUT_GPU) ||
        plait_rdma_of(operation, PLAIT_RDMA_LENDER) == NULL) {
        return false;
    }
    worker->locked_early += weight;
    bulk_of(operation)->rdma->early = weight;
    return true;
}

/* With several lanes, the target's wishes matter. */
void plait_transfer_announced(plait_operation_t *operation)
{
    if (!plait_lane_map_has_several(plait_session_work_lanes(operation->session)) &&
        may_expose_early(operation)) {
        plait_rdma_expose(operation);
    }
}

/* Each device costs a window, so a short message is opened on few. Messages take turns at them. */
static void add_keys_in_turn(plait_operation_t *operation, plait_lane_map_t lanes, size_t devices)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;
    plait_lane_map_t later = lanes;

    for (size_t skip = operation->id / 2 % (unsigned)__builtin_popcountll(lanes); skip > 0;
         skip--) {
        later &= later - 1;
    }
    for (unsigned pass = 0; pass < 2; pass++) {
        plait_lane_map_for_each (slot, pass == 0 ? later : lanes & ~later) {
            plait_lane_t *lane = plait_session_lane(operation->session, slot);

            if (rdma->key_count < PLAIT_EXPOSED_KEYS &&
                (rdma->local.count < devices ||
                 plait_registration_covers(&rdma->local, lane->uct->domain))) {
                add_key(operation, lane);
            }
        }
    }
}

/* A message that could use more lanes than there is room to name waits for its sink to ask. */
bool plait_rdma_offer(plait_operation_t *operation, uint8_t key[PLAIT_UCT_KEY_SIZE])
{
    if (!may_expose_early(operation)) {
        return false;
    }
    bulk_of(operation)->lanes = plait_steer_wish(operation).lanes;
    plait_lane_map_t lanes = plait_steer(operation, plait_session_work_lanes(operation->session));
    size_t shares = plait_min((bulk_of(operation)->total - 1) / PLAIT_LEAST_SHARE + 1,
                              (unsigned)__builtin_popcountll(lanes));
    const plait_rdma_t *rdma = bulk_of(operation)->rdma;
    plait_wire_exposed_t exposed = {0};

    if (shares == 0 || shares > PLAIT_EXPOSED_KEYS) {
        return false;
    }
    add_keys_in_turn(operation, lanes, shares);
    exposed.start = rdma->local.span.base;
    for (unsigned i = 0; i < PLAIT_EXPOSED_KEYS && rdma->key_count > 0; i++) {
        exposed.keys[i] = rdma->keys[i % rdma->key_count];
    }
    memcpy(key, &exposed, sizeof exposed);
    return rdma->key_count > 0;
}

/* PLAIT_ERR_PROTOCOL for extents that no source would send. */
static plait_status_t take_extents(plait_rdma_t *rdma, plait_bytes_t body)
{
    size_t count = body.length / sizeof(plait_wire_extent_t);

    if (count == 0 || rdma->received_count + count > MAX_EXTENTS) {
        return PLAIT_ERR_PROTOCOL;
    }
    plait_wire_extent_t *extents =
        realloc(rdma->received, (rdma->received_count + count) * sizeof *extents);

    if (extents == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }
    rdma->received = extents;
    memcpy(extents + rdma->received_count, body.data, count * sizeof *extents);
    while (count-- > 0) {
        if (__builtin_add_overflow(rdma->received_bytes, extents[rdma->received_count++].length,
                                   &rdma->received_bytes)) {
            return PLAIT_ERR_PROTOCOL;
        }
    }
    return PLAIT_OK;
}

static void start_reading(plait_operation_t *operation, const plait_wire_rdma_key_t *keys,
                          unsigned count)
{
    plait_rdma_t *rdma = bulk_of(operation)->rdma;

    memcpy(rdma->keys, keys, count * sizeof *keys);
    rdma->key_count = count;
    rdma->extents = rdma->received;
    rdma->extent_index = 0;
    rdma->extent_offset = 0;
    rdma->next = 0;
    rdma->barred = 0;
    plait_operation_move(operation, PLAIT_STAGE_MOVING);
    plait_session_wake(operation->session);
}

/* The lanes may have gone while the message waited, or be far from where it is to go. */
static bool suits(plait_operation_t *operation, const plait_wire_exposed_t *exposed)
{
    const plait_session_t *session = operation->session;
    plait_lane_map_t wish = bulk_of(operation)->lanes = plait_steer_wish(operation).lanes;
    bool found = false;

    plait_lane_map_for_each (slot, plait_session_work_lanes(session) & (wish != 0 ? wish : ~wish)) {
        uint32_t name = (uint32_t)connect_of(plait_session_lane(session, slot))->incarnation;

        for (unsigned i = 0; i < PLAIT_EXPOSED_KEYS; i++) {
            found |= exposed->keys[i].name == name;
        }
    }
    return found;
}

void plait_rdma_receive(plait_operation_t *operation, const uint8_t key[PLAIT_UCT_KEY_SIZE])
{
    plait_wire_exposed_t exposed;

    memcpy(&exposed, key, sizeof exposed);
    const plait_wire_extent_t extent = {exposed.start, bulk_of(operation)->total};
    plait_rdma_t *rdma =
        suits(operation, &exposed) ? plait_rdma_of(operation, PLAIT_RDMA_READER) : NULL;

    if (rdma != NULL &&
        take_extents(rdma, (plait_bytes_t){(const uint8_t *)&extent, sizeof extent}) == PLAIT_OK) {
        start_reading(operation, exposed.keys, PLAIT_EXPOSED_KEYS);
    } else {
        plait_transfer_pull_all(operation);
    }
}

/* One that comes at the wrong time can be dropped, since every PULL brings another. */
bool plait_transfer_on_expose(plait_session_t *session, const plait_frame_t *frame,
                              plait_bytes_t body)
{
    const plait_wire_expose_t *head = plait_bytes_take(&body, sizeof *head);
    const plait_wire_rdma_key_t *keys = plait_bytes_take(&body, frame->aux * sizeof *keys);

    if (head == NULL || keys == NULL || frame->aux > PLAIT_MAX_LANES) {
        return false;
    }
    plait_operation_t *operation = plait_exchange_find(session, head->id);

    if (operation == NULL || operation->stage != PLAIT_STAGE_SINKING ||
        bulk_of(operation)->packed || bulk_of(operation)->copied) {
        return true;
    }
    plait_rdma_t *rdma = plait_rdma_of(operation, PLAIT_RDMA_READER);

    if (rdma != NULL && head->offset == 0) {
        rdma->received_count = 0;
        rdma->received_bytes = 0;
    } else if (rdma != NULL && head->offset != rdma->received_bytes) {
        return true;
    }
    plait_status_t status = rdma != NULL ? take_extents(rdma, body) : PLAIT_ERR_NO_MEMORY;

    if (status == PLAIT_ERR_NO_MEMORY) {
        bulk_of(operation)->copied = true;
        plait_transfer_pull_all(operation);
        return true;
    }
    if (status != PLAIT_OK ||
        (frame->aux > 0 && rdma->received_bytes < bulk_of(operation)->total)) {
        return false;
    }
    if (frame->aux > 0) {
        start_reading(operation, keys, frame->aux);
    }
    return true;
}

void plait_rdma_report(plait_session_t *session)
{
    plait_lane_map_for_each (slot, connect_of(session)->offloading) {
        plait_lane_t *lane = plait_session_lane(session, slot);
        uint64_t bytes = plait_work_take_unreported(lane);

        if (bytes > 0) {
            plait_record_send(session, PLAIT_RECORD_WAS_READ, 0,
                              (uint16_t)connect_of(lane)->incarnation, bytes);
        }
    }
}

bool plait_transfer_on_was_read(plait_session_t *session, const plait_frame_t *frame,
                                plait_bytes_t body)
{
    const plait_wire_word_t *bytes = plait_bytes_take(&body, sizeof *bytes);
    plait_counters_t *counters = plait_lane_counters_of(session, frame->aux);

    if (bytes != NULL && counters != NULL) {
        counters->bytes_sent += bytes->value;
    }
    return bytes != NULL;
}
