/* Devices that read and write registered memory, a little at a time, beside a lane's stream. */
#include "network.h"

namespace sim
{
namespace
{

constexpr unsigned LATE_MOMENTS = 8;

/* The memory that a key opens for this access, or null. */
uint8_t *translate(const Lane &lane, uint32_t key, uint64_t address, size_t length, unsigned access)
{
    for (const Registration &entry : network.registrations) {
        const uint64_t offset = address - entry.span.base;
        if (entry.alive && entry.domain == lane.domain && entry.local_key == key &&
            (entry.span.access & access) == access && offset <= entry.span.length &&
            length <= entry.span.length - offset) {
            return static_cast<uint8_t *>(entry.span.address) + offset;
        }
    }
    return nullptr;
}

/* What was written may be on its way for a long time. Only the target can make it harmless. It must
 * be so whenever the write lands, so several moments are tried. */
void land_late(Lane &lane, const plait_uct_work_t &work, const uint8_t *from)
{
    const auto bytes = std::make_shared<const Bytes>(from, from + work.length);
    for (unsigned i = 0; i < LATE_MOMENTS; i++) {
        world.after(dice.spread(world.peer_timeout), [&target = *lane.peer, work, bytes] {
            uint8_t *to = !target.closed && !target.sealed
                              ? translate(target, work.remote_key, work.remote, work.length,
                                          PLAIT_UCT_REMOTE_WRITE)
                              : nullptr;
            if (to != nullptr) {
                SIM_TRACE("a late write lands through lane %u", target.id);
                std::copy(bytes->begin(), bytes->end(), to);
                network.on_write(to);
            }
        });
    }
}

/* The peer may not learn of the lane's end for a while, and keeps its own open. */
void delay_news(Lane &lane)
{
    if (dice.one_in(2)) {
        lane.held_until = std::max(lane.held_until, world.now + world.peer_timeout / 8);
    }
}

uint8_t *near_memory(const Lane &lane, const plait_uct_work_t &work)
{
    return translate(lane, work.local_key, work.local, work.length,
                     work.write ? 0 : PLAIT_UCT_LOCAL_WRITE);
}

/* Moves some of the oldest piece. False if a device refuses it. */
bool move_some(Lane &lane)
{
    plait_uct_work_t &work = lane.work.front();
    uint8_t *near = near_memory(lane, work);
    uint8_t *far = translate(*lane.peer, work.remote_key, work.remote, work.length,
                             work.write ? PLAIT_UCT_REMOTE_WRITE : PLAIT_UCT_REMOTE_READ);
    if (near == nullptr || far == nullptr || lane.peer->closed ||
        (work.write && lane.peer->sealed)) {
        return false;
    }
    const auto length = static_cast<uint32_t>(network.cut(work.length));
    SIM_TRACE("lane %u %s %u", lane.id, work.write ? "writes" : "reads", length);
    if (!work.write) {
        network.on_read(far);
    }
    std::copy_n(work.write ? near : far, length, work.write ? far : near);
    network.on_write(work.write ? far : near);
    network.moved += length;
    work.local += length;
    work.remote += length;
    work.length -= length;
    lane.worked += length;
    if (work.length == 0) {
        lane.work.pop_front();
        lane.completions++;
        lane.process->nudge();
    }
    return true;
}

void schedule_work(Lane &lane, Time delay);

void run_work(Lane &lane)
{
    const unsigned here = lane.process->slot;
    const unsigned there = lane.peer->process->slot;
    if (lane.closed || lane.failure != PLAIT_OK) {
        return;
    }
    if (lane.held_until > world.now || !network.carries(here, there, lane.rail) ||
        !network.carries(there, here, lane.rail)) {
        schedule_work(lane, network.steady_work ? PLAIT_MS : world.peer_timeout / 50);
    } else if (!network.steady_work && dice.one_in(8)) {
        schedule_work(lane, dice.spread(world.peer_timeout / 50));
    } else if ((!network.steady_work && dice.one_in(lane.work.front().write ? 8 : 64)) ||
               !move_some(lane)) {
        SIM_TRACE("lane %u loses its work, or is refused", lane.id);
        delay_news(lane);
        network.on_break();
        lane.reset();
    } else if (!lane.work.empty()) {
        schedule_work(lane, 0);
    }
}

void schedule_work(Lane &lane, Time delay)
{
    world.after(delay + dice.spread(network.latency[lane.rail]), [&lane] { run_work(lane); });
}

unsigned post(plait_uct_lane_t *base, const plait_uct_work_t *work, unsigned count)
{
    Lane &lane = open_lane(base);
    SIM_CHECK(!lane.halted && lane.work.size() + lane.completions + count <= PLAIT_UCT_MAX_WORK,
              "lane %u was given too much work", lane.id);
    if (lane.work.empty()) {
        schedule_work(lane, 0);
    }
    count = static_cast<unsigned>(network.cut(count));
    lane.work.insert(lane.work.end(), work, work + count);
    return count;
}

void halt(plait_uct_lane_t *base)
{
    Lane &lane = open_lane(base);
    SIM_TRACE("%s halts lane %u", lane.process->name.c_str(), lane.id);
    for (const plait_uct_work_t &work : lane.work) {
        if (work.write && near_memory(lane, work) != nullptr) {
            land_late(lane, work, near_memory(lane, work));
            delay_news(lane);
        }
    }
    network.on_break();
    lane.reported = lane.deaf = lane.halted = true;
    lane.shut(false);
}

/* Keys are used again, as a device's are. */
plait_status_t enrol(plait_uct_domain_t *domain, const plait_uct_span_t *span,
                     plait_uct_registration_t **result, plait_uct_reason_t *reason)
{
    if (dice.one_in(network.refusal_odds)) {
        *reason = {"simulated"};
        return PLAIT_ERR_LIMIT;
    }
    auto &all = network.registrations;
    auto spent = std::find_if(all.begin(), all.end(), [](auto &entry) { return !entry.alive; });
    const auto key = static_cast<uint32_t>(spent - all.begin());
    Registration &entry = spent != all.end() ? *spent : all.emplace_back();
    entry = {{key, key}, domain, *span, true};
    *result = &entry;
    return PLAIT_OK;
}

} // namespace

const plait_uct_rdma_ops_t *rdma_ops()
{
    static plait_uct_rdma_ops_t ops{};
    ops.start = [](const plait_uct_value_t *, const plait_uct_device_t *, unsigned,
                   plait_uct_fabric_t **result) {
        Fabric &fabric = network.fabrics.emplace_back();
        for (unsigned rail = 0; rail <= LOOPBACK; rail++) {
            fabric.domains[rail].id = static_cast<uint32_t>(network.fabrics.size() * 8 + rail);
        }
        world.starting->fabric = &fabric;
        *result = &fabric;
        return PLAIT_OK;
    };
    ops.stop = [](plait_uct_fabric_t *) {};
    ops.domains = [](plait_uct_fabric_t *fabric, plait_uct_domain_t **domains) {
        for (plait_uct_domain_t &domain : static_cast<Fabric *>(fabric)->domains) {
            *domains++ = &domain;
        }
        return LOOPBACK + 1;
    };
    ops.enrol = enrol;
    ops.revoke = [](plait_uct_registration_t *entry) {
        static_cast<Registration *>(entry)->alive = false;
    };
    ops.post = post;
    ops.halt = halt;
    ops.seal = [](plait_uct_lane_t *lane) { open_lane(lane).sealed = true; };
    return &ops;
}

} // namespace sim
