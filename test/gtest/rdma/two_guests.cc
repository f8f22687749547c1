/* Real faults between the two guests of contrib/guests. The tests run on a, and each starts this
 * program again on b, as the other end of its traffic. */
#include "common/venue.h"
#include "load.h"

#include <unistd.h>

namespace
{

/* A guest may get a small share of an emulated processor. */
constexpr uint64_t patience = 120 * second;
constexpr uint64_t address_tag = 1;

Settings in_a_guest()
{
    return Settings{"PLAIT_NET_DEVICES=rail*,rxe*", "PLAIT_TLS=rc_verbs,tcp",
                    "PLAIT_PEER_TIMEOUT=120s", "PLAIT_LOG_LEVEL=debug"} +
           venue().settings;
}

/* Sleeps whenever it can, so the completion channels are under test too. */
void drive(const Peer &peer, const std::function<bool()> &condition, Caller caller = Caller())
{
    until(
        [&] {
            const bool holds = condition();

            if (!holds && progress() == 0) {
                plait_worker_wait(peer.worker(), 200);
            }
            return holds;
        },
        patience, caller);
}

std::string to_hex(const Bytes &bytes)
{
    std::string text;

    for (uint8_t byte : bytes) {
        text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    return text;
}

Bytes from_hex(const std::string &text)
{
    Bytes bytes;

    for (size_t i = 0; i < text.size(); i += 2) {
        bytes.push_back(static_cast<uint8_t>(std::stoul(text.substr(i, 2), nullptr, 16)));
    }
    return bytes;
}

/* A shell command, during which traffic goes on. */
std::unique_ptr<Child> launch(const std::string &command)
{
    return std::make_unique<Child>([&](const Channel &parent) {
        const int status = system(command.c_str());

        parent.tell(buffer_of(status));
    });
}

/* What the kernel has counted on the device, whatever Plait believes. */
uint64_t received_by(const std::string &device)
{
    FILE *file = fopen(("/sys/class/net/" + device + "/statistics/rx_bytes").c_str(), "re");
    unsigned long long bytes = 0;

    EXPECT_TRUE(file != nullptr && fscanf(file, "%llu", &bytes) == 1 && fclose(file) == 0);
    return bytes;
}

} // namespace

class two_guests : public testing::Test
{
protected:
    void SetUp() override
    {
        ASSERT_EQ(0, system("guests on a true"))
            << "this runs within `contrib/guests run --two`, from the build's folder";
    }

    /* The other end checks its half of the traffic, and its queue pairs for this MTU. It dials with
     * these connection managers, or with none by worker address. */
    void start(const std::string &managers, unsigned mtu)
    {
        const bool by_cm = !managers.empty();
        Listener *listener = by_cm ? &peer_.listen("10.0.0.1:0") : nullptr;
        Bytes address(64 * KiB);
        std::string settings = "PLAIT_CM=" + managers + " ";

        for (const std::string &setting : venue().settings) {
            settings += setting + " ";
        }
        other_end_ = launch(
            "guests on b env PLAIT_TEST_SETTINGS='" + settings + "' MTU=" + std::to_string(mtu) +
            " PEER=" + (by_cm ? text_of(listener->sockaddr()) : to_hex(peer_.address())) +
            " test/gtest/verbs_test --gtest_filter=guest_b.* --gtest_brief=1");
        const Op greeting = peer_.recv(address, address_tag);
        drive(peer_, [&] { return by_cm ? !listener->requests.empty() : !greeting.pending(); });
        endpoint_ = by_cm ? &peer_.accept(listener->next_request())
                          : &peer_.connect(bytes_of(address.data(), greeting.length()));
        load_ = std::make_unique<Load>(peer_, *endpoint_);
        mtu_ = mtu;
    }

    void run_until(const std::function<bool()> &condition, Caller caller = Caller())
    {
        drive(
            peer_, [&] { return !load_->step() && condition(); }, caller);
    }

    /* What the command says goes into the test's output, and not into the log. */
    void run(const std::string &command, Caller caller = Caller())
    {
        const std::unique_ptr<Child> child = launch("exec 2>&1; " + command);

        run_until([&] { return child->has_news(); }, caller);
        EXPECT_BYTES(buffer_of(0), child->hear()) << command;
    }

    /* Goes on until more rounds have ended than were in flight. */
    void advance(Caller caller = Caller())
    {
        const uint64_t goal = load_->rounds() + Load::window + 1;

        run_until([&] { return load_->rounds() >= goal; }, caller);
    }

    /* By Plait's counters and the kernel's, bulk data comes over the rail by RDMA. */
    void expect_traffic_on(unsigned rail, Caller caller = Caller())
    {
        const std::string port = "rxe" + std::to_string(rail) + ":1",
                          device = "rail" + std::to_string(rail);

        run_until([&] { return is_sound(*endpoint_, "rc_verbs", port); }, caller);
        advance(caller);

        const uint64_t goal = bytes_over(*endpoint_, "rc_verbs", port) + 8 * Load::piece;
        const uint64_t over_tcp = bytes_over(*endpoint_, "tcp");
        const uint64_t on_the_wire = received_by(device);

        run_until([&] { return bytes_over(*endpoint_, "rc_verbs", port) > goal; }, caller);
        EXPECT_LT(bytes_over(*endpoint_, "tcp") - over_tcp, Load::piece / 4);
        EXPECT_GT(received_by(device) - on_the_wire, Load::piece / 2);
    }

    void expect_traffic_on_tcp()
    {
        const uint64_t goal = bytes_over(*endpoint_, "tcp") + 8 * Load::piece;

        run_until([&] {
            return bytes_over(*endpoint_, "tcp") > goal && !is_sound(*endpoint_, "rc_verbs");
        });
        const uint64_t over_rdma = bytes_over(*endpoint_, "rc_verbs");
        advance();
        EXPECT_LT(bytes_over(*endpoint_, "rc_verbs") - over_rdma, Load::piece / 4);
    }

    void TearDown() override
    {
        if (!HasFailure()) {
            load_->stop();
            drive(peer_, [&] { return load_->step(); });
            drive(peer_, [&] { return other_end_->has_news(); });
            EXPECT_BYTES(buffer_of(0), other_end_->hear());
            EXPECT_GT(log_.count(": mtu "), 0U);
            EXPECT_EQ(log_.count(": mtu "), log_.count(": mtu " + std::to_string(mtu_) + ","));
        } else {
            EXPECT_EQ(0, system("guests mend 0 && guests mend 1"));
        }
    }

    const Endpoint &endpoint() const { return *endpoint_; }

private:
    Log log_;
    Peer peer_{in_a_guest()};
    std::unique_ptr<Child> other_end_;
    const Endpoint *endpoint_ = nullptr;
    std::unique_ptr<Load> load_;
    unsigned mtu_ = 0;
};

TEST_F(two_guests, traffic_moves_to_the_other_rail_then_to_tcp_and_returns)
{
    start("", 4096);
    expect_traffic_on(0);
    expect_traffic_on(1);

    run("guests cut 0");
    run_until([&] { return !is_sound(endpoint(), "rc_verbs", "rxe0:1"); });
    expect_traffic_on(1);

    run("guests block 1");
    expect_traffic_on_tcp();

    run("guests mend 1 && guests mend 0");
    expect_traffic_on(1);
    expect_traffic_on(0);
}

TEST_F(two_guests, an_endpoint_from_rdmacm_outlives_the_rail_that_made_it)
{
    start("rdmacm", 4096);
    expect_traffic_on(0);
    EXPECT_STREQ("rdmacm", endpoint().info().cm);

    run("guests drop 0");
    run_until([&] { return !is_sound(endpoint(), "rc_verbs", "rxe0:1"); });
    expect_traffic_on(1);

    run("guests mend 0");
    expect_traffic_on(0);
}

TEST_F(two_guests, rdmacm_gives_way_to_sockcm_where_it_gets_no_answer)
{
    ASSERT_EQ(0, system("guests block 0"));
    start("rdmacm,sockcm", 4096);
    EXPECT_STREQ("sockcm", endpoint().info().cm);
    expect_traffic_on(1);
    run("guests mend 0");
}

/* Within `contrib/guests run --routed`, where no two ports share a subnet. */
using routed_guests = two_guests;

TEST_F(routed_guests, each_port_has_a_lane_that_outlives_the_other)
{
    ASSERT_EQ(0, system("guests on b test -e /run/netns/router")) << "there is no router";
    start("rdmacm", 4096);
    expect_traffic_on(0);
    expect_traffic_on(1);

    run("guests drop 0");
    run_until([&] { return !is_sound(endpoint(), "rc_verbs", "rxe0:1"); });
    expect_traffic_on(1);

    run("guests mend 0");
    expect_traffic_on(0);
}

class unequal_mtus : public two_guests, public testing::WithParamInterface<const char *>
{
protected:
    static void set_mtu(const std::string &bytes)
    {
        EXPECT_EQ(
            0, system(("guests on " + std::string(GetParam()) + " sh -c 'ip link set rail0 mtu " +
                       bytes + " && ip link set rail1 mtu " + bytes + "'")
                          .c_str()));
    }

    unequal_mtus() { set_mtu("1500"); }
    ~unequal_mtus() override { set_mtu("4200"); }
};

INSTANTIATE_TEST_SUITE_P(, unequal_mtus, testing::Values("a", "b"),
                         [](const auto &side) { return std::string(side.param) + "_has_1500"; });

/* One case is by worker address, and the other by rdmacm. */
TEST_P(unequal_mtus, both_queue_pairs_take_1024)
{
    start(GetParam() == std::string("b") ? "rdmacm" : "", 1024);
    expect_traffic_on(0);
}

TEST(guest_b, is_the_other_end)
{
    const char *where = getenv("PEER"), *mtu = getenv("MTU");

    ASSERT_TRUE(where != nullptr && mtu != nullptr) << "the tests on guest a start this one";
    const Log log;
    Peer peer(in_a_guest());
    const bool by_cm = strchr(where, ':') != nullptr;
    const Endpoint &endpoint =
        by_cm ? peer.connect(sockaddr_of(where)) : peer.connect(from_hex(where));
    const Bytes address = peer.address();
    const Op greeting = endpoint.send(address, address_tag);
    Load load(peer, endpoint);

    /* Each round renews the patience. */
    for (bool finished = false; !finished;) {
        const uint64_t rounds = load.rounds();

        drive(peer, [&] { return (finished = load.step()) || load.rounds() > rounds; });
    }
    finish(endpoint.flush());
    EXPECT_GT(log.count(": mtu "), 0U);
    EXPECT_EQ(log.count(": mtu "), log.count(": mtu " + std::string(mtu) + ","));
}
