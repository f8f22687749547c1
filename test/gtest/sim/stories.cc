/* Rare schedules, set up on purpose. The model checks them as it does a random run. */
#include "model.h"

#include <gtest/gtest.h>

namespace sim
{
namespace
{

/* Runs a story many times, with other settings and delays each time. */
void tell(const std::function<void(unsigned round)> &story, unsigned rounds = 32)
{
    for (unsigned round = 0; round < rounds; round++) {
        begin_run(round, getenv("TEST_LOG_LEVEL") != nullptr);
        world.peer_timeout = 10 * PLAIT_SECOND;
        network.window = 20000;
        std::fill(std::begin(network.latency), std::end(network.latency), 50 * PLAIT_US);
        network.on_activity = [](Lane &) {};
        model.scale = 4000;
        model.actions = {[](Node &) {}};
        model.faults = 1; /* no story is a healthy run */
        try {
            story(round);
            wind_down(model.nodes.front());
            check_outcome();
        } catch (const Violation &violation) {
            FAIL() << "round " << round << ": " << violation.what;
        }
    }
}

void expect_within(Time patience, const char *what, const std::function<bool()> &condition)
{
    const Time limit = world.now + patience;
    while (!condition()) {
        SIM_CHECK(world.step(limit), "%s took over %.3f s", what, seconds(patience));
    }
}

Op &send(Side &side, size_t length)
{
    Op &op = new_op(Kind::TAG_SEND, *side.node, &side, length);
    post_tag(op);
    return op;
}

Side &by_listener(Node &client, Node &server)
{
    Side &side = add_pair(client, server);
    side.by_listener = side.peer->by_listener = true;
    create(side);
    return side;
}

/* Returns once its lanes are up and steady. */
Side &by_address(Node &from, Node &to)
{
    Side &side = add_pair(from, to);
    create(side);
    create(*side.peer);
    send(side, 8);
    world.run_for(3 * PLAIT_SECOND);
    return side;
}

Lane *open_lane_of(const Node &node, unsigned rail)
{
    for (const auto &lane : network.lanes) {
        if (lane->process == &node && lane->rail == rail && !lane->closed &&
            lane->failure == PLAIT_OK) {
            return lane.get();
        }
    }
    return nullptr;
}

TEST(stories, a_worker_lingers_for_a_send_into_a_ring_that_its_peer_has_closed)
{
    tell([](unsigned) {
        network.rings = true;
        Node &sender = start_on_host(0);
        Node &receiver = start_on_host(0);
        Side &back = by_address(receiver, sender);

        /* The sender will read this message first, and only then the failure. */
        sender.busy_until = PLAIT_NEVER;
        send(back, 8);
        open_lane_of(receiver, RING)->reset();
        world.run_for(PLAIT_MS);

        Op &last = send(*back.peer, 8);
        destroy(sender);
        last.bequeathed = true;
    });
}

/* The end of the standby lane may be seen before the goodbye on the other. */
TEST(stories, a_peer_that_destroys_its_worker_causes_no_failover)
{
    tell([](unsigned) {
        network.rails = 2;
        Node &stays = start_on_host(0);
        Node &leaves = start_on_host(1);
        const Side &side = by_address(stays, leaves);
        plait_traffic_info_t traffic{sizeof(traffic)};

        destroy(leaves);
        expect_within(PLAIT_SECOND, "the goodbye", [&] { return side.failed; });
        plait_worker_traffic(stays.worker, 0, &traffic);
        SIM_CHECK(traffic.counters.bytes_sent > 0, "the lanes are of another transport");
        SIM_CHECK(traffic.counters.failovers == 0, "A counts a failover in a healthy run");
    });
}

TEST(stories, a_listener_counts_as_reached_though_devices_changed_in_its_handshake)
{
    tell([](unsigned) {
        network.hotplug = true;
        Node &client = start_on_host(0);
        Node &server = start_on_host(1);
        Side &first = by_listener(client, server);
        Side &accepted = *first.peer;

        expect_within(PLAIT_SECOND, "the request",
                      [&] { return accepted.born || accepted.request != nullptr; });
        network.darken(server.slot, client.slot, 0, world.now + 100 * PLAIT_MS);
        create(accepted);
        change_devices(client);
        expect_within(2 * PLAIT_SECOND, "the first lane", [&] { return first.had_lane; });

        network.on_no_route = [](Process &, unsigned) {};
        network.darken(client.slot, server.slot, 0, world.now + PLAIT_SECOND);
        by_listener(client, server);
    });
}

/* The answer is the larger packet, since it carries a new offer. Some rounds lose only that. */
TEST(stories, a_first_handshake_ends_whichever_of_its_packets_is_too_large)
{
    tell([](unsigned round) {
        network.hotplug = true;
        Node &dialler = start_on_host(0);
        Node &acceptor = start_on_host(1);
        change_devices(acceptor);
        world.run_for(PLAIT_SECOND);
        network.narrows = {acceptor.slot, 150 + 10 * size_t{round}, 0};

        Side &side = add_pair(dialler, acceptor);
        side.excuse();
        create(side);
        const Op &op = send(side, 8);
        expect_within(world.peer_timeout * 3 / 2, "the send", [&] { return op.ended; });
        network.narrows = {};
    });
}

/* Its first send waits for an acceptor that is busy for so long. */
void dial_a_busy_peer(Node &dialler, Time duration, unsigned round)
{
    Node &acceptor = start_on_host(1);
    acceptor.busy_until = acceptor.desk.busy_until = world.now + duration;
    Side &side = round % 2 == 0 ? by_listener(dialler, acceptor) : add_pair(dialler, acceptor);
    if (!side.born) {
        create(side);
    }
    send(side, 8);
}

void drop_dials(const Node &dialler)
{
    while (Lane *lane = open_lane_of(dialler, 0)) {
        lane->reset();
    }
}

TEST(stories, dials_that_are_dropped_do_not_count_the_time_that_the_dialler_was_busy)
{
    tell([](unsigned round) {
        Node &dialler = start_on_host(0);

        dial_a_busy_peer(dialler, 2 * world.peer_timeout, round);
        for (unsigned drop = 0; drop < 4; drop++) {
            world.run_for(300 * PLAIT_MS);
            drop_dials(dialler);
        }
        world.run_for(300 * PLAIT_MS);
        dialler.busy_until = world.now + world.peer_timeout * 3 / 2;
        drop_dials(dialler);
    });
}

TEST(stories, a_busy_peer_is_waited_for_though_its_connections_are_reset_now_and_then)
{
    tell([](unsigned round) {
        Node &dialler = start_on_host(0);

        dial_a_busy_peer(dialler, 4 * world.peer_timeout, round);
        for (const unsigned ms : {5U, 5U, 9000U, 5U, 5U, 9000U, 3000U, 3000U, 3000U, 3000U}) {
            world.run_for(ms * PLAIT_MS);
            drop_dials(dialler);
        }
    });
}

/* The sender's own HELLO carries its new offer, and is too large. So it gets lanes only as often as
 * its peer cares to dial. */
TEST(stories, lanes_that_only_the_peer_can_open_deliver_within_the_peer_timeout_or_fail)
{
    tell([](unsigned) {
        network.rails = 2;
        network.hotplug = true;
        Node &sender = start_on_host(0);
        Node &receiver = start_on_host(1);
        Side &side = by_address(sender, receiver);
        change_devices(sender);
        world.run_for(3 * PLAIT_SECOND);

        network.narrows = {receiver.slot, 260, 0};
        side.excuse();
        for (unsigned left = 10; left != 0; left--) {
            send(side, 30);
        }
        expect_within(world.peer_timeout * 5 / 4, "giving up", [&] { return side.failed; });
        network.narrows = {};
    });
}

/* A worker rations its looks at endpoints that have traffic. */
TEST(stories, a_hundred_busy_endpoints_all_leave_a_silent_rail_within_30_ms)
{
    tell(
        [](unsigned round) {
            world.attentive = model.defaults = true;
            network.rails = 2;
            Node &sender = start_on_host(0);
            Node &receiver = start_on_host(1);
            std::vector<Side *> sides(100);
            const auto send_on_all = [&] {
                for (Side *side : sides) {
                    send(*side, 8);
                }
            };

            for (Side *&side : sides) {
                side = &add_pair(sender, receiver);
                create(*side);
                create(*side->peer);
            }
            send_on_all();
            world.run_for(3 * PLAIT_SECOND);
            for (unsigned left = 15 + round; left != 0; left--) {
                send_on_all();
                world.run_for(2 * PLAIT_MS);
            }
            network.darken(sender.slot, receiver.slot, 0, world.now + 100 * PLAIT_MS);
            send_on_all();
            world.run_for(30 * PLAIT_MS);
            for (const Side *side : sides) {
                plait_counters_t standby{};

                plait_ep_counters(side->ep, 1, &standby);
                SIM_CHECK(standby.replays > 0, "%s has not moved its records", side->name.c_str());
            }
        },
        4);
}

} // namespace
} // namespace sim
