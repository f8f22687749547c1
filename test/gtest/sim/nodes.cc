/* Starting, killing and destroying the programs of a run. */
#include "model.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace sim
{
namespace
{

constexpr unsigned DESK_PORTS = 100;

std::string make_key_file()
{
    const std::string key = "the key of a simulated cluster";
    const int fd = memfd_create("key", MFD_CLOEXEC);
    SIM_CHECK(write(fd, key.data(), key.size()) > 0 && fchmod(fd, S_IRUSR) == 0,
              "cannot write a key file");
    return "/proc/self/fd/" + std::to_string(fd);
}

plait_settings_t draw_settings()
{
    static const std::string key_file = make_key_file();
    plait_settings_t settings{};
    settings.auth_key_file = model.keyed ? key_file.c_str() : "";
    settings.auth_second_key_file = "";
    settings.encrypt = model.encrypted
                           ? dice.pick({PLAIT_ENCRYPT_AUTO, PLAIT_ENCRYPT_YES, PLAIT_ENCRYPT_NO})
                           : PLAIT_ENCRYPT_NO;
    settings.log.level = world.tracing ? PLAIT_UCT_LOG_DEBUG : PLAIT_UCT_LOG_ERROR;
    settings.max_lanes = dice.pick({1U, 2U, 4U, 4U});
    settings.lane_timeout_ns = dice.pick<Time>({0, 0, 20 * PLAIT_MS});
    settings.peer_timeout_ns = world.peer_timeout;
    settings.linger_ns = world.peer_timeout / 10;
    settings.eager_limit = dice.pick<uint64_t>({0, 0, 32, 1000, 1 << 20});
    settings.unmatched_limit = dice.pick<uint64_t>({0, 64 << 10, 64 << 20});
    settings.unmatched_ceiling = dice.pick<uint64_t>({0, 0, 256 << 10});
    if (model.defaults) {
        settings.max_lanes = 4;
        settings.lane_timeout_ns = 0;
        settings.unmatched_limit = 64 << 20;
    }
    return settings;
}

void start_worker(Process &process, plait_context_t *context)
{
    world.starting = &process;
    SIM_CHECK(plait_worker_create(context, nullptr, &process.worker) == PLAIT_OK, "%s",
              plait_last_error());
    world.processes.push_back(&process);
    process.running = true;
    process.rouse();
}

/* A lane that closes with data in its way may have no room to say that nothing has failed. */
bool is_healthy(const Node &node)
{
    return model.faults == 0 && network.cut_odds == 0 &&
           std::none_of(node.sides.begin(), node.sides.end(),
                        [](const Side *side) { return side->excused; });
}

/* A lane that is retired while bytes are on their way to it is reset, and may lose its last word.
 */
uint64_t farewells_lost(const Node &node)
{
    return static_cast<uint64_t>(
        std::count_if(network.lanes.begin(), network.lanes.end(), [&](const auto &lane) {
            return lane->lost_farewell && lane->peer->process == &node;
        }));
}

/* Returns the endpoints that it cuts off once it has gone. */
std::vector<Side *> write_off(Node &node)
{
    std::vector<Side *> joined;
    for (Side *side : node.sides) {
        side->excuse();
        side->peer->doomed = side->peer->doomed || side->peer->connected();
        if (side->connected() && side->peer->connected()) {
            joined.push_back(side->peer);
        }
    }
    node.gone = true;
    node.running = node.desk.running = false;
    return joined;
}

void cut_off(const std::vector<Side *> &sides)
{
    for (Side *side : sides) {
        side->cut_off = true;
    }
}

} // namespace

Node &start(const Process &like)
{
    const Plenty plenty;
    Node &node = model.nodes.emplace_back();
    node.name = like.name;
    node.slot = like.slot;
    node.host = like.host;
    node.port = like.port;
    node.hidden = like.hidden;
    node.sleeps = !dice.one_in(4);
    node.shared = dice.one_in(2);
    node.settings = draw_settings();
    node.after_progress = [] {};
    node.desk = node;
    node.after_progress = [&node] {
        poll_ops(node);
        if (model.fickle && !model.settling) {
            remap_amid_put(node);
        }
    };

    world.starting = &node;
    SIM_CHECK(plait_context_create(nullptr, &node.context) == PLAIT_OK, "%s", plait_last_error());
    node.desk.fabric = node.fabric;
    start_worker(node, node.context);
    if (!model.nat && dice.one_in(6)) {
        node.desk.name += "-desk";
        node.desk.port += DESK_PORTS;
        start_worker(node.desk, node.context);
    }
    SIM_TRACE("%s starts on host %u%s%s%s", node.name.c_str(), node.host,
              node.hidden ? ", behind NAT" : "", node.desk.running ? ", with a desk" : "",
              !node.sleeps  ? ", polling"
              : node.shared ? ", shared"
                            : "");

    plait_worker_info_t info{sizeof(info)};
    plait_worker_query(node.worker, &info);
    const auto *address = static_cast<const uint8_t *>(info.address);
    node.address.assign(address, address + info.address_length);
    set_handlers(node);
    listen(node);
    map_region(node);
    return node;
}

Node &start_on_host(unsigned host)
{
    Process like;
    like.slot = static_cast<unsigned>(model.nodes.size());
    like.name = static_cast<char>('A' + like.slot);
    like.host = host;
    like.port = 1;
    return start(like);
}

void kill(Node &node)
{
    SIM_TRACE("FAULT %s is killed", node.name.c_str());
    model.faults++;
    cut_off(write_off(node));
    for (Memory &memory : network.memories) {
        memory.beat = memory.owner == &node ? 0 : memory.beat;
    }
    network.kill(&node);
    network.kill(&node.desk);
}

void destroy(Node &node)
{
    SIM_TRACE("%s destroys its worker", node.name.c_str());
    const bool healthy = is_healthy(node);
    const std::vector<Side *> joined = write_off(node);
    plait_traffic_info_t traffic{sizeof(traffic)};
    for (unsigned i = 0; plait_worker_traffic(node.worker, i, &traffic) == PLAIT_OK; i++) {
        model.replays += traffic.counters.replays;
        SIM_CHECK(!healthy || traffic.counters.failovers <= farewells_lost(node),
                  "%s counts a failover in a healthy run", node.name.c_str());
    }
    plait_worker_destroy(node.desk.worker);
    plait_worker_destroy(node.worker);
    /* While it lingered, its memory was still there for those who map it. */
    cut_off(joined);
    node.worker = nullptr;
    poll_ops(node);
}

} // namespace sim
