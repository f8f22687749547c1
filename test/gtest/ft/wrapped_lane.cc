/* A lane as the core sees it through the wrapper, with the network between it and the real one. */
#include "site.h"
#include "wrapper.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

namespace
{

/* What the network takes from a lane while nothing gets through. */
constexpr size_t network_window = 256 * KiB;
constexpr uint64_t pretended_rtt = 20000;

Bytes gather(const iovec *iov, unsigned count, size_t most)
{
    Bytes bytes;

    for (unsigned i = 0; i < count; i++) {
        const auto *start = static_cast<const uint8_t *>(iov[i].iov_base);
        bytes.insert(bytes.end(), start, start + std::min(iov[i].iov_len, most - bytes.size()));
    }
    return bytes;
}

size_t length_of(const iovec *iov, unsigned count)
{
    size_t total = 0;

    for (unsigned i = 0; i < count; i++) {
        total += iov[i].iov_len;
    }
    return total;
}

} // namespace

Lane::Lane(Port &on, bool dialled)
    : plait_uct_lane_t{}, port(on), ops(on.iface->ops), core(*on.iface->host), side(on.iface->side),
      where(rail(on.rail)), core_waits(dialled), real_is_full(dialled)
{
    port.iface->faults.lanes_.push_back(this);
}

Lane::~Lane()
{
    std::vector<Lane *> &all = port.iface->faults.lanes_;

    if (real != nullptr) {
        ops.close(real, close_delivers && !halted);
    }
    all.erase(std::find(all.begin(), all.end(), this));
}

void Lane::attach(plait_uct_lane_t *lane)
{
    real = lane;
    real->owner = reinterpret_cast<plait_lane *>(this);
}

void Lane::describe()
{
    local = real->local;
    remote = real->remote;
    domain = real->domain;
    peer_domain = real->peer_domain;
    if (port.iface->faults.rails_ != 0) {
        snprintf(device, sizeof(device), "rail%u", port.rail);
    } else {
        memcpy(device, real->device, sizeof(device));
    }
}

void Lane::event() const
{
    if (works()) {
        port.iface->faults.count_event(side, where);
    }
}

bool Lane::stalled() const
{
    return held || port.iface->faults.is_mute(side, where, port.iface->module);
}

bool Lane::is_mute_either_way() const
{
    const Faults &faults = port.iface->faults;
    const std::string &module = port.iface->module;

    return faults.is_mute(side, where, module) || faults.is_mute(other(side), where, module);
}

void Lane::break_down(plait_status_t status, const char *text)
{
    if (works()) {
        why = status;
        reason = text;
    }
}

/* ---- From the core ---- */

void Lane::keep(Bytes bytes)
{
    bytes_in_network += bytes.size();
    in_network.push_back(std::move(bytes));
}

size_t Lane::send(const iovec *iov, unsigned count)
{
    const size_t length = length_of(iov, count);
    const bool worked = works();
    size_t sent = 0;

    EXPECT_LE(count, unsigned{PLAIT_UCT_MAX_IOV});
    port.iface->faults.state(side).last_written = where;
    event();
    if (!works()) {
        /* A transport takes bytes until it has noticed, and the peer gets some of them. */
        keep(gather(iov, count, worked ? length / 2 : 0));
        sent = reported ? 0 : length;
    } else if (stalled() || !in_network.empty()) {
        sent = std::min(length, network_window - std::min(network_window, bytes_in_network));
        keep(gather(iov, count, sent));
    } else {
        sent = ops.send(real, iov, count);
        real_is_full = sent < length;
    }

    taken += sent;
    core_waits = core_waits || sent < length;
    return sent;
}

uint8_t *Lane::reserve(size_t least, size_t *most)
{
    EXPECT_TRUE(least <= PLAIT_UCT_LONG_FRAME && least <= *most);
    reservation = nullptr;
    if (works() && !stalled() && in_network.empty()) {
        reservation = ops.reserve(real, least, most);
        real_is_full = reservation == nullptr;
        wants_long = real->wants_long;
    } else if (!reported && bytes_in_network < network_window) {
        /* The real lane must be able to take it in one piece later. */
        *most = std::clamp<size_t>(PLAIT_UCT_MIN_FRAME, least, *most);
        scratch.resize(PLAIT_UCT_LONG_FRAME);
        reservation = scratch.data();
    }

    core_waits = core_waits || reservation == nullptr;
    return reservation;
}

void Lane::commit(size_t length)
{
    frames.push_back(bytes_of(reservation, length));
    taken += length;
    if (reservation != scratch.data()) {
        ops.commit(real, length);
        frames_passed++;
    } else if (works()) {
        keep(frames.back());
    }
    port.iface->faults.state(side).last_written = where;
    event();
}

/* Asked once, when the real lane is given up. It must hand back the end of what it was given. */
void Lane::find_unread()
{
    std::vector<Bytes> returned;
    size_t length = 0;

    if (ops.unread == nullptr || next_unread != SIZE_MAX) {
        return;
    }

    while (const uint8_t *frame = real != nullptr ? ops.unread(real, &length) : nullptr) {
        returned.push_back(bytes_of(frame, length));
    }
    next_unread = frames_passed - std::min(frames_passed, returned.size());
    EXPECT_TRUE(std::equal(returned.begin(), returned.end(), frames.data() + next_unread,
                           frames.data() + frames_passed));
    next_unread = std::min(next_unread, forgotten_from);
}

const uint8_t *Lane::unread(size_t *length)
{
    find_unread();
    if (next_unread == frames.size()) {
        return nullptr;
    }

    *length = frames[next_unread].size();
    return frames[next_unread++].data();
}

void Lane::health(plait_uct_health_t *result)
{
    *result = {taken, 0, pretended_rtt, false};
    if (is_mute_either_way()) {
        *result = {acknowledged, taken - acknowledged, pretended_rtt, true};
    } else if (ops.health != nullptr && real != nullptr && !held && !halted) {
        ops.health(real, result);
        result->delivered = std::max(result->delivered, acknowledged);
        result->backlog += bytes_in_network;
    }
    acknowledged = result->delivered;
}

void Lane::close(bool deliver)
{
    closed = true;
    port.iface->faults.stale_bytes_ += bytes_in_network + answers_in_network();
    close_delivers = deliver && why == PLAIT_OK;
    waiting_dial = nullptr;
    tend();
}

/* ---- From the real module ---- */

bool Lane::deliver(const uint8_t *data, size_t length)
{
    if (!works()) {
        return false;
    }

    event();
    if (works()) {
        return core.deliver(this, data, length);
    }
    if (ops.send != nullptr && length > 1) {
        core.deliver(this, data, length / 2);
    }
    return false;
}

void Lane::set_reports(plait_uct_host_t &host)
{
    host.writable = [](plait_uct_lane_t *real) {
        of_real(real).describe();
        of_real(real).real_is_full = false;
        of_real(real).wake_core();
    };
    host.deliver = [](plait_uct_lane_t *real, const uint8_t *data, size_t length) {
        return of_real(real).deliver(data, length);
    };
    host.deliver_frames = [](plait_uct_lane_t *real, const plait_uct_frame_t *frames,
                             unsigned count) {
        unsigned taken = 0;

        while (taken < count && of_real(real).deliver(frames[taken].data, frames[taken].length)) {
            taken++;
        }
        return taken;
    };
    host.sink = [](plait_uct_lane_t *real, iovec *iov, unsigned capacity) {
        Lane &lane = of_real(real);
        return lane.works() && lane.core.sink ? lane.core.sink(&lane, iov, capacity) : 0;
    };
    host.landed = [](plait_uct_lane_t *real, size_t length) {
        Lane &lane = of_real(real);

        if (length != 0) {
            lane.event();
        }
        lane.core.landed(&lane, lane.works() ? length : length / 2);
    };
    host.completed = [](plait_uct_lane_t *real, unsigned count) { of_real(real).completed(count); };
    host.failed = [](plait_uct_lane_t *real, plait_status_t why, const char *reason) {
        of_real(real).real_failed = true;
        of_real(real).break_down(why, reason);
    };
}

/* ---- Between reports ---- */

/* False if the real lane has not taken all of it. */
bool Lane::pass_on(Bytes &bytes)
{
    size_t length = bytes.size();

    if (ops.send != nullptr) {
        const iovec iov = {bytes.data(), length};
        length = length != 0 ? ops.send(real, &iov, 1) : 0;
    } else if (uint8_t *room = ops.reserve(real, length, &length)) {
        memcpy(room, bytes.data(), length);
        ops.commit(real, length);
        frames_passed++;
    } else {
        return false;
    }

    bytes.erase(bytes.begin(), bytes.begin() + static_cast<ptrdiff_t>(length));
    bytes_in_network -= length;
    return bytes.empty();
}

bool Lane::flush()
{
    bool moved = false;

    while (real != nullptr && !real_failed && !halted && !real_is_full && !stalled() &&
           !in_network.empty()) {
        moved = true;
        real_is_full = !pass_on(in_network.front());
        if (!real_is_full) {
            in_network.pop_front();
        }
    }
    return moved;
}

bool Lane::wake_core()
{
    if (!core_waits || !works() || real == nullptr || real_is_full ||
        bytes_in_network >= network_window) {
        return false;
    }

    core_waits = false;
    core.writable(this);
    return true;
}

bool Lane::start_waiting_dial()
{
    plait_uct_lane_t *lane = nullptr;
    plait_uct_reason_t text{};

    if (!waiting_dial || !works() || held || is_mute_either_way()) {
        return false;
    }

    const AtSide at(side);
    const plait_status_t status = waiting_dial(&lane, &text);
    waiting_dial = nullptr;
    if (status == PLAIT_OK) {
        attach(lane);
    } else {
        break_down(status, text.text);
    }
    return true;
}

/* The peer learns of the end of a lane only when the network lets it. Stale data is sent so that
 * it arrives, which is the worst that a network can do. */
bool Lane::let_go()
{
    if (real == nullptr || works() ||
        (!real_failed && (stalled() || (!in_network.empty() && !halted)))) {
        close_delivers = close_delivers || (!works() && stalled());
        return false;
    }

    if (!closed) {
        find_unread();
    }
    ops.close(real, close_delivers && !halted);
    real = nullptr;
    in_network.clear();
    bytes_in_network = 0;
    return true;
}

bool Lane::tend()
{
    bool worked = start_waiting_dial();

    worked = flush() || worked;
    worked = flush_work() || worked;
    worked = let_go() || worked;
    if (why != PLAIT_OK && !reported && !closed) {
        reported = true;
        core.failed(this, why, reason.c_str());
        return true;
    }
    return wake_core() || worked;
}

void Lane::set_operations(plait_uct_ops_t &ops)
{
    ops.close = [](plait_uct_lane_t *lane, bool deliver) { of(lane).close(deliver); };
    ops.health = [](plait_uct_lane_t *lane, plait_uct_health_t *health) {
        of(lane).health(health);
    };
    ops.is_queued = nullptr;
    if (ops.send != nullptr) {
        ops.send = [](plait_uct_lane_t *lane, const iovec *iov, unsigned count) {
            return of(lane).send(iov, count);
        };
    }
    if (ops.takes != nullptr) {
        ops.takes = [](plait_uct_lane_t *base, size_t length) {
            const Lane &lane = of(base);

            return lane.real == nullptr || lane.ops.takes(lane.real, length);
        };
    }
    if (ops.lend != nullptr) {
        ops.lend = [](plait_uct_lane_t *base, size_t *size) {
            const Lane &lane = of(base);

            return lane.real != nullptr ? lane.ops.lend(lane.real, size) : nullptr;
        };
    }
    if (ops.reserve != nullptr) {
        ops.reserve = [](plait_uct_lane_t *lane, size_t least, size_t *most) {
            return of(lane).reserve(least, most);
        };
        ops.commit = [](plait_uct_lane_t *lane, size_t length) { of(lane).commit(length); };
        ops.fill = nullptr; /* the room may not be the real lane's */
        ops.unread = [](plait_uct_lane_t *lane, size_t *length) { return of(lane).unread(length); };
    }
    if (ops.mark_closed != nullptr) {
        ops.mark_closed = [](plait_uct_lane_t *base) {
            const Lane &lane = of(base);

            if (lane.real != nullptr) {
                lane.ops.mark_closed(lane.real);
            }
        };
    }
    if (ops.read != nullptr) {
        ops.read = [](plait_uct_lane_t *base, const plait_uct_fetch_t *fetches, unsigned count) {
            Lane &lane = of(base);

            lane.event();
            return lane.real != nullptr ? lane.ops.read(lane.real, fetches, count)
                                        : PLAIT_ERR_UNSUPPORTED;
        };
    }
}
