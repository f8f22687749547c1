/* Writing the worker's address, and renewing it. */
#include "core/connect/address.h"
#include "core/connect/hotplug.h"
#include <string.h>
#include <unistd.h>

static void add_transport(plait_packet_t *packet, const plait_iface_t *iface)
{
    const plait_uct_component_t *component = iface->component;
    uint64_t chosen = plait_iface_chosen_eager_limit(iface);
    const plait_wire_transport_t facts = {.eager_limit = chosen != 0 ? (uint32_t)chosen
                                                                     : component->eager_limit,
                                          .priority = component->priority,
                                          .local = component->local};

    plait_offer_add_transport(packet, component->name, &facts);
    for (unsigned i = 0; plait_hotplug_offered(iface, i) != NULL; i++) {
        plait_offer_add_device(packet, plait_hotplug_offered(iface, i));
    }
}

/* Returns where the offer starts. */
static size_t add_address(plait_packet_t *packet, const plait_worker_t *worker, uint32_t generation)
{
    char host[PLAIT_HOST_SIZE] = "";
    const plait_wire_worker_t facts = {.id = worker->id,
                                       .context = worker->context->id,
                                       .eager_limit = (uint32_t)worker->settings->eager_limit,
                                       .max_lanes = (uint8_t)worker->settings->max_lanes};

    plait_packet_add(packet, PLAIT_FIELD_SECRET, &connect_of(worker)->secret,
                     sizeof connect_of(worker)->secret);
    size_t start = plait_packet_open_nest(packet, PLAIT_FIELD_OFFER);

    gethostname(host, sizeof host - 1);
    plait_offer_add_head(packet, &facts, host, generation, worker->context->registry.steers);
    for (unsigned i = 0; i < link_of(worker)->self_index; i++) {
        if (link_of(worker)->ifaces[i].uct != NULL && link_of(worker)->ifaces[i].device_count > 0) {
            add_transport(packet, &link_of(worker)->ifaces[i]);
        }
    }
    plait_packet_close_nest(packet, start);
    return start;
}

size_t plait_address_length(const plait_worker_t *worker)
{
    plait_prefix_t prefix;
    plait_packet_t packet =
        plait_packet_begin((uint8_t *)&prefix, sizeof prefix, PLAIT_PACKET_ADDRESS);

    add_address(&packet, worker, connect_of(worker)->address != NULL);
    return packet.length;
}

plait_address_t *plait_address_room(void)
{
    return malloc(sizeof(plait_address_t) + PLAIT_MAX_ADDRESS);
}

/* Returns where the offer starts. */
static size_t write_address(const plait_worker_t *worker, plait_address_t *room,
                            uint32_t generation)
{
    plait_packet_t packet =
        plait_packet_begin(room->bytes, PLAIT_MAX_ADDRESS, PLAIT_PACKET_ADDRESS);
    size_t start = add_address(&packet, worker, generation);

    *room = (plait_address_t){.generation = generation,
                              .length = ((const plait_prefix_t *)packet.data)->length};
    return start;
}

static void adopt_address(plait_worker_t *worker, plait_address_t *room, uint32_t generation)
{
    size_t start = write_address(worker, room, generation);
    plait_address_t *old = connect_of(worker)->address;
    plait_address_t *fitted = realloc(room, sizeof *room + room->length);

    connect_of(worker)->address = fitted != NULL ? fitted : room;
    connect_of(worker)->address->older = old == NULL || old->lent ? old : old->older;
    connect_of(worker)->offer = (plait_bytes_t){connect_of(worker)->address->bytes + start,
                                                connect_of(worker)->address->length - start};
    if (old != NULL && !old->lent) {
        free(old);
    }
}

plait_status_t plait_address_build(plait_worker_t *worker)
{
    size_t length = plait_address_length(worker);

    if (length > PLAIT_MAX_ADDRESS) {
        return plait_fail(PLAIT_ERR_LIMIT,
                          "the worker's address would take %zu bytes, over the limit of %d; "
                          "choose fewer devices with PLAIT_NET_DEVICES",
                          length, PLAIT_MAX_ADDRESS);
    }
    plait_address_t *room = plait_address_room();

    if (room == NULL) {
        return plait_fail(PLAIT_ERR_NO_MEMORY, "no memory for a worker");
    }
    adopt_address(worker, room, 0);
    return PLAIT_OK;
}

bool plait_address_renew(plait_worker_t *worker, plait_address_t *room)
{
    const plait_address_t *old = connect_of(worker)->address;

    write_address(worker, room, old->generation);
    if (room->length == old->length && memcmp(room->bytes, old->bytes, old->length) == 0) {
        free(room);
        return false;
    }
    adopt_address(worker, room, old->generation + 1);
    return true;
}

void plait_addresses_free(plait_worker_t *worker)
{
    for (plait_address_t *at = connect_of(worker)->address, *older; at != NULL; at = older) {
        older = at->older;
        free(at);
    }
}
