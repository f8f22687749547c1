/* Lanes, ports and devices in general, and the registry through which the core finds them. */
#include "network.h"

#include <cstdio>
#include <cstring>
#include <sys/epoll.h>

namespace sim
{

Network network;

bool Lane::ready() const
{
    return !reported && !process->killed &&
           ((has_input() && !deaf) || completions != 0 || failure != PLAIT_OK ||
            (blocked && has_room()));
}

unsigned Lane::serve()
{
    plait_uct_host_t *host = iface->host;
    network.on_activity(*this);
    if (completions != 0) {
        host->completed(this, std::exchange(completions, 0));
        return 1;
    }
    if (blocked && failure == PLAIT_OK && has_room()) {
        blocked = false;
        host->writable(this);
    }
    if (has_input() && !deaf) {
        read_input();
    } else if (failure != PLAIT_OK) {
        SIM_TRACE("%s lane %u fails: %s", process->name.c_str(), id, plait_status_string(failure));
        reported = true;
        host->failed(this, failure, "simulated");
    }
    SIM_CHECK(iface != nullptr, "lane %u was closed inside a report", id);
    return 1;
}

void Lane::join(Iface *owner_iface)
{
    iface = owner_iface;
    iface->lanes.push_back(this);
    iface->host->watch(iface->host, this, EPOLLIN);
}

void Lane::leave()
{
    iface->host->unwatch(iface->host, this);
    iface->lanes.erase(std::find(iface->lanes.begin(), iface->lanes.end(), this));
    iface = nullptr;
}

void Lane::fail(plait_status_t why)
{
    if (failure == PLAIT_OK) {
        failure = why;
        process->nudge();
    }
}

bool Lane::deliver(const uint8_t *data, size_t length)
{
    Bytes copy(data, data + length);
    SIM_TRACE("%s lane %u delivers %zu", process->name.c_str(), id, length);
    has_delivered = true;
    deaf = !iface->host->deliver(this, copy.data(), length);
    explicit_bzero(copy.data(), length);
    return !deaf;
}

Lane &open_lane(plait_uct_lane_t *lane)
{
    auto *ours = static_cast<Lane *>(lane);
    SIM_CHECK(ours->iface != nullptr, "lane %u was used after it was closed", ours->id);
    return *ours;
}

unsigned Port::serve()
{
    Lane *lane = backlog.front();
    backlog.erase(backlog.begin());
    SIM_TRACE("%s accepts lane %u", iface->process->name.c_str(), lane->id);
    lane->join(iface);
    if (!iface->host->accepted(iface->host, lane, listener ? this : nullptr)) {
        lane->leave();
        lane->shut(false);
    }
    return 1;
}

void Port::shut()
{
    open = false;
    for (Lane *lane : backlog) {
        lane->shut(false);
    }
    backlog.clear();
}

size_t Network::cut(size_t length) const
{
    return length != 0 && dice.one_in(cut_odds) ? 1 + dice.below(length) : length;
}

void Network::darken(unsigned from, unsigned to, unsigned rail, Time until)
{
    SIM_TRACE("FAULT rail %u drops %c to %c until %.6f", rail, 'A' + from, 'A' + to,
              seconds(until));
    Darkness &span = dark[from][to][rail];
    if (span.until <= world.now) {
        span.from = world.now;
    }
    span.until = std::max(span.until, until);
}

Lane *Network::add(std::unique_ptr<Lane> lane, Process *process, unsigned rail)
{
    lane->id = static_cast<unsigned>(lanes.size());
    lane->process = process;
    lane->rail = rail;
    name_device(lane->device, rail);
    lanes.push_back(std::move(lane));
    return lanes.back().get();
}

Port *Network::open_port(Iface *iface, unsigned number)
{
    Port &port = ports.emplace_back();
    port.iface = iface;
    port.number = number;
    iface->host->watch(iface->host, &port, EPOLLIN);
    return &port;
}

Port *Network::find_port(unsigned slot, unsigned number, bool ring)
{
    for (Port &port : ports) {
        if (port.open && port.iface->process->slot == slot && port.number == number &&
            port.ring == ring) {
            return &port;
        }
    }
    return nullptr;
}

void Network::pair(Lane *lane, std::unique_ptr<Lane> other, Port *port)
{
    Lane *far = add(std::move(other), port->iface->process, lane->rail);
    SIM_TRACE("lane %u of %s reaches %s as lane %u", lane->id, lane->process->name.c_str(),
              far->process->name.c_str(), far->id);
    far->local = lane->remote;
    far->remote = lane->process->hidden ? sockaddr_of(MAX_SLOTS, lane->rail, far->id) : lane->local;
    far->peer = lane;
    lane->peer = far;
    lane->connected = far->connected = true;
    if (rdma && lane->rail != RING) {
        lane->domain = &lane->process->fabric->domains[lane->rail];
        far->domain = &far->process->fabric->domains[lane->rail];
        lane->peer_domain = far->domain->id;
        far->peer_domain = lane->domain->id;
    }
    port->backlog.push_back(far);
    lane->process->nudge();
    far->process->nudge();
}

void Network::kill(Process *process)
{
    process->killed = true;
    for (Port &port : ports) {
        if (port.iface->process == process) {
            port.shut();
        }
    }
    for (const auto &lane : lanes) {
        if (lane->process == process && !lane->closed) {
            lane->shut(true);
        }
    }
}

plait_sockaddr_t sockaddr_of(unsigned slot, unsigned rail, unsigned port)
{
    plait_sockaddr_t address{};
    address.v4.sin_family = AF_INET;
    address.v4.sin_addr.s_addr = htonl(10U << 24 | rail << 8 | (slot + 1));
    address.v4.sin_port = htons(static_cast<uint16_t>(port));
    return address;
}

void name_device(char (&name)[PLAIT_NAME_SIZE], unsigned rail)
{
    static const char names[][8] = {"rail0", "rail1", "rail2", "lo", "memory"};
    memcpy(name, names[rail], sizeof(names[rail]));
}

plait_uct_device_t device_on(const Process &process, unsigned rail)
{
    const bool host_only = rail >= LOOPBACK;
    plait_uct_device_t device{};
    name_device(device.name, rail);
    device.network = host_only ? 100 + process.host : 1 + rail;
    device.flags = host_only ? PLAIT_UCT_DEVICE_HOST_ONLY : 0;
    device.bandwidth_mbps = dice.pick({1000U, 10000U});
    device.address_length = 3; /* slot, rail, and the port that `open` adds */
    device.address[0] = static_cast<uint8_t>(process.slot);
    device.address[1] = static_cast<uint8_t>(rail);

    return device;
}

plait_uct_ops_t common_ops()
{
    plait_uct_ops_t ops{};
    ops.open = [](plait_uct_host_t *host, plait_uct_device_t *devices, unsigned count,
                  plait_uct_iface_t **result, plait_uct_reason_t *) {
        Iface &iface = network.ifaces.emplace_back();
        iface.host = host;
        iface.process = world.starting;
        if (count != 0) {
            iface.port = network.open_port(&iface, iface.process->port);
            iface.port->ring = devices[0].address[1] == RING;
        }
        for (unsigned i = 0; i < count; i++) {
            devices[i].address[2] = iface.process->port;
        }
        *result = &iface;
        return PLAIT_OK;
    };
    ops.destroy = [](plait_uct_iface_t *base) {
        auto *iface = static_cast<Iface *>(base);
        SIM_CHECK(iface->lanes.empty(), "a component was destroyed before its lanes");
        if (iface->notices.host != nullptr) {
            iface->host->unwatch(iface->host, &iface->notices);
        }
        if (iface->port != nullptr) {
            iface->port->shut();
            iface->host->unwatch(iface->host, iface->port);
        }
    };
    ops.close = [](plait_uct_lane_t *base, bool deliver) {
        Lane &lane = open_lane(base);
        SIM_TRACE("%s %s lane %u", lane.process->name.c_str(), deliver ? "closes" : "aborts",
                  lane.id);
        lane.leave();
        if (!lane.closed) {
            lane.shut(deliver);
        }
    };
    return ops;
}

} // namespace sim

/* In place of the module loader, which would cost more than a whole run, and read the environment.
 */
struct plait_catalog {
    std::vector<plait_uct_device_t> stream_devices;
    plait_uct_device_t ring_device;
    std::vector<plait_uct_device_t> listed; /* now */
};

plait_status_t plait_registry_open(plait_registry_t *registry, const char *const * /*overrides*/,
                                   bool /*inspect*/)
{
    sim::Process &process = *sim::world.starting;
    auto *catalog = new plait_catalog{{}, device_on(process, sim::RING), {}};
    auto &devices = catalog->stream_devices;
    for (unsigned rail = 0; rail < sim::network.rails; rail++) {
        if (rail == 0 || !sim::network.hotplug || sim::dice.one_in(2)) {
            devices.push_back(device_on(process, rail));
        }
    }
    if (sim::network.loopback) {
        devices.push_back(device_on(process, sim::LOOPBACK));
    }

    catalog->listed = devices;
    process.devices = &catalog->listed;

    *registry = {};
    registry->settings = process.settings;
    registry->catalog = catalog;
    if (sim::network.rings) {
        registry->transports[registry->transport_count++] = {sim::ring_transport(), nullptr,
                                                             &catalog->ring_device, 1, true};
    }
    registry->transports[registry->transport_count++] = {
        sim::stream_transport(), nullptr, devices.data(), static_cast<unsigned>(devices.size()),
        true};
    if (sim::network.broken_cm) {
        registry->cms[registry->cm_count++] = {sim::broken_cm(), nullptr, nullptr, 0, true};
    }
    registry->cms[registry->cm_count++] = {sim::stream_cm(), nullptr, nullptr, 0, true};
    return PLAIT_OK;
}

void plait_registry_close(plait_registry_t *registry)
{
    delete registry->catalog;
}

bool plait_registry_setting(const plait_registry_t * /*registry*/, unsigned /*index*/,
                            plait_setting_info_t * /*info*/)
{
    return false;
}

bool plait_registry_device(const plait_registry_t * /*registry*/, unsigned /*index*/,
                           plait_device_info_t * /*info*/)
{
    return false;
}

plait_status_t plait_registry_list_again(const plait_registry_t *registry,
                                         const plait_module_t * /*transport*/,
                                         plait_uct_device_callback_t report, void *list)
{
    for (const plait_uct_device_t &device : registry->catalog->listed) {
        report(list, &device, "", nullptr);
    }
    return PLAIT_OK;
}

bool plait_registry_allows_device(const plait_registry_t * /*registry*/, const char * /*name*/)
{
    return true;
}
