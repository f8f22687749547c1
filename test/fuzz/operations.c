/* What a party posts. An operation's memory is freed the moment it ends, and a region's when it is
 * unmapped, so the sanitizer sees any later touch. */
#include "base/platform.h"
#include "fuzz/scene.h"

#define PLAIN 0x5a /* what regions hold at first */
#define LONGEST 70000

typedef struct operation {
    plait_op_t op;
    plait_list_t link;
    plait_op_params_t params;
    uint8_t *memory;
    size_t size;
    struct iovec pieces[2];
    plait_block_t blocks[2];
    plait_atomic_t atomic;
    void *data; /* and `length`, as the layout wants them */
    size_t length;
} operation_t;

static size_t pack(void *state, size_t offset, void *to, size_t capacity)
{
    const operation_t *operation = state;

    FUZZ_CHECK(offset <= operation->size);
    capacity = plait_min(capacity, operation->size - offset);
    memcpy(to, operation->memory + offset, capacity);
    return capacity;
}

static plait_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    const operation_t *operation = state;

    FUZZ_CHECK(offset <= operation->size && length <= operation->size - offset);
    memcpy(operation->memory + offset, from, length);
    return PLAIT_OK;
}

static void end(plait_op_t *op)
{
    operation_t *operation = plait_container_of(op, operation_t, op);

    plait_list_remove(&operation->link);
    free(operation->memory);
    free(operation);
}

static operation_t *begin(party_t *party, size_t size, plait_layout_t layout)
{
    static const plait_codec_t codec = {pack, unpack};
    operation_t *operation = calloc(1, sizeof *operation);
    uint8_t *memory = calloc(1, size);

    FUZZ_CHECK(operation != NULL && memory != NULL);
    *operation = (operation_t){
        .params = {sizeof(plait_op_params_t), .layout = layout, .callback = end, .codec = &codec},
        .memory = memory,
        .size = size,
        .pieces = {{memory + size / 2, size - size / 2}, {memory, size / 2}},
        .data = memory,
        .length = layout == PLAIT_LAYOUT_IOV ? 2 : size};
    if (layout != PLAIT_LAYOUT_BYTES) {
        operation->data = layout == PLAIT_LAYOUT_IOV ? (void *)operation->pieces : operation;
    }
    plait_list_append(&party->operations, &operation->link);
    return operation;
}

static void posted(operation_t *operation, plait_status_t status)
{
    if (status != PLAIT_PENDING) {
        end(&operation->op);
    }
}

static void on_message(plait_message_t *message, void *party)
{
    fuzz_touch(message->header, message->header_length);
    if (message->data != NULL) {
        fuzz_touch(message->data, message->length);
    } else if (message->tag == 0) {
        operation_t *it = begin(party, plait_min(message->length, LONGEST), PLAIT_LAYOUT_BYTES);

        posted(it, plait_message_recv(message, it->data, it->length, &it->params, &it->op));
    }
}

void party_start(party_t *party)
{
    plait_list_init(&party->operations);
    for (uint16_t id = 0; id < 2; id++) {
        FUZZ_CHECK(plait_am_set_handler(party->worker, id, on_message, party) == PLAIT_OK);
    }
}

/* ---- Regions ---- */

plait_bytes_t party_key(party_t *owner, unsigned index)
{
    struct party_region *region = &owner->regions[index];
    plait_region_params_t params =
        PLAIT_INIT(params, .length = SCENE_REGION_SIZE, .allocate = index == SCENE_ALLOCATED,
                   .direct = index == SCENE_ALLOCATED,
                   .access = index == SCENE_READ_ONLY ? PLAIT_ACCESS_READ : 0);
    plait_region_info_t info = {.size = sizeof info};

    if (region->handle == NULL && region->rkey == NULL) {
        if (!params.allocate) {
            params.address = region->memory = malloc(params.length);
            FUZZ_CHECK(region->memory != NULL);
            memset(region->memory, PLAIN, params.length);
        }
        FUZZ_CHECK(plait_region_map(owner->context, &params, &region->handle) == PLAIT_OK);
    }
    FUZZ_CHECK(region->handle == NULL || plait_region_query(region->handle, &info) == PLAIT_OK);
    return (plait_bytes_t){info.key, info.key_length};
}

void party_unmap(party_t *party, unsigned index)
{
    struct party_region *region = &party->regions[index];
    uint8_t *memory = region->memory;

    plait_region_unmap(region->handle);
    FUZZ_CHECK(index != SCENE_READ_ONLY || memory == NULL ||
               (memory[0] == PLAIN && memcmp(memory, memory + 1, SCENE_REGION_SIZE - 1) == 0));
    free(memory);
    region->handle = NULL;
    region->memory = NULL;
}

static plait_status_t access_memory(party_t *party, plait_ep_t *ep, operation_t *it)
{
    unsigned index = (unsigned)fuzz_below(SCENE_REGIONS);
    plait_bytes_t key = party_key(party->other, index);
    plait_rkey_t **rkey = &party->other->regions[index].rkey;
    plait_rkey_info_t info = {.size = sizeof info};
    size_t half = it->size / 2;

    if ((*rkey == NULL && plait_rkey_unpack(ep, key.data, key.length, rkey) != PLAIT_OK) ||
        plait_rkey_query(*rkey, &info) != PLAIT_OK) {
        return PLAIT_ERR_INVALID;
    }
    it->blocks[0] = (plait_block_t){it->memory, info.address + half + 64, half};
    it->blocks[1] = (plait_block_t){it->memory + half, info.address, half};
    switch (fuzz_below(5)) {
    case 0:
        return plait_put(ep, it->data, it->length, info.address, *rkey, &it->params, &it->op);
    case 1:
        return plait_get(ep, it->data, it->length, info.address, *rkey, &it->params, &it->op);
    case 2:
        return plait_put_list(ep, it->blocks, 2, *rkey, &it->params, &it->op);
    case 3:
        return plait_get_list(ep, it->blocks, 2, *rkey, &it->params, &it->op);
    default:
        it->atomic = (plait_atomic_t){.kind = (plait_atomic_kind_t)fuzz_below(6),
                                      .width = it->size == 4 ? 4 : 8,
                                      .value = 1,
                                      .result = it->size == 4 || it->size == 8 ? it->memory : NULL};
        return plait_atomic(ep, &it->atomic, info.address, *rkey, &it->params, &it->op);
    }
}

/* ---- Choosing ---- */

static plait_status_t receive(party_t *party, operation_t *it)
{
    size_t how = fuzz_below(4);
    plait_message_t *message = how == 3 ? plait_tag_claim(party->worker, 0, 0) : NULL;

    return message != NULL ? plait_message_recv(message, it->data, it->length, &it->params, &it->op)
                           : plait_tag_recv(party->worker, it->data, it->length, how % 2,
                                            how < 2 ? PLAIT_TAG_EXACT : 0, &it->params, &it->op);
}

static plait_status_t close_or_order(party_t *party, plait_ep_t **place, operation_t *it)
{
    plait_ep_t *ep = *place;
    size_t how = fuzz_below(8);

    it->params.flags = how == 7 ? PLAIT_OP_FORCE : 0;
    if (how >= 6) {
        *place = NULL;
        return plait_ep_close(ep, &it->params, &it->op);
    }
    if (how >= 4) {
        return how == 4 ? plait_ep_fence(ep)
                        : plait_worker_flush(party->worker, &it->params, &it->op);
    }
    return plait_ep_flush(ep, &it->params, &it->op);
}

static plait_status_t post(party_t *party, plait_ep_t **ep, operation_t *it, size_t what)
{
    static const uint8_t header[24];

    switch (what) {
    case 0:
    case 1:
        return plait_tag_send(*ep, it->data, it->length, what, &it->params, &it->op);
    case 2:
    case 3:
        return receive(party, it);
    case 4:
        return plait_am_send(*ep, (uint16_t)fuzz_below(3), header, sizeof header, it->data,
                             it->length, &it->params, &it->op);
    case 5:
        return plait_stream_send(*ep, it->data, it->length, &it->params, &it->op);
    case 6:
        return plait_stream_recv(*ep, it->data, it->length, &it->params, &it->op);
    case 7:
        return close_or_order(party, ep, it);
    default:
        return access_memory(party, *ep, it);
    }
}

void party_operate(party_t *party)
{
    static const size_t sizes[] = {0, 4, 8, 200, 9000, 20000, 36000, LONGEST};
    static const uint32_t flags[] = {0,
                                     0,
                                     0,
                                     PLAIT_OP_SYNC,
                                     PLAIT_OP_EAGER,
                                     PLAIT_OP_RENDEZVOUS,
                                     PLAIT_OP_WAIT_ALL,
                                     PLAIT_OP_NOTIFY};
    size_t choice = fuzz_below(256);
    size_t what = choice % 13;
    plait_ep_t **ep = &party->eps[choice < 192 ? 0 : choice % SCENE_EPS];

    if (what == 12) {
        party_unmap(party, (unsigned)fuzz_below(SCENE_REGIONS));
    } else if (what == 11 && !plait_list_empty(&party->operations)) {
        plait_list_t *link = fuzz_flag() ? party->operations.next : party->operations.prev;

        plait_op_cancel(&plait_container_of(link, operation_t, link)->op);
    } else if (*ep != NULL) {
        size_t shape = fuzz_below(256);
        operation_t *it = begin(party, sizes[shape % 8], (plait_layout_t)(shape / 64 % 3));

        it->params.flags = flags[shape / 8 % 8];
        it->params.timeout_ns = choice % 8 == 7 ? 20 * PLAIT_MS : 0;
        posted(it, post(party, ep, it, what));
    }
}
