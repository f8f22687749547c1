/* Long messages from allocated regions, which a receiver on the same host maps and copies itself.
 *
 * process_vm_readv is off in most. So only a mapping can bring a paused sender's data. */
#include "shapes.h"

#include <fstream>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

namespace
{

size_t mapped_regions()
{
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;

    for (std::string line; std::getline(maps, line);) {
        count += line.find("plait-region") != std::string::npos;
    }
    return count;
}

/* One that no program reaches, not even with a sanitizer. */
class AddressLimit
{
public:
    AddressLimit()
    {
        getrlimit(RLIMIT_AS, &former_);
        const rlimit limit{std::min(former_.rlim_cur, rlim_t{1} << 60), former_.rlim_max};

        EXPECT_EQ(0, setrlimit(RLIMIT_AS, &limit));
    }
    ~AddressLimit() { setrlimit(RLIMIT_AS, &former_); }

private:
    rlimit former_{};
};

} // namespace

class views : public PairTest
{
protected:
    void SetUp() override
    {
        configure(settings());
        warm_up();
    }

    virtual Settings settings() const { return {"PLAIT_SHM_CROSS_READ=n"}; }

    Region filled_region(uint32_t access = 0)
    {
        Region region = initiator().allocate(data.size(), access);

        copy(data, region);
        return region;
    }

    /* Leaves the sender paused, and the message waiting for a receive. */
    Op announce(Buffer message, uint64_t tag = 0)
    {
        Op send = to_target().send(message, tag, Options(PLAIT_OP_RENDEZVOUS));

        finish(to_target().flush());
        initiator().pause();
        return send;
    }

    void pass(const Region &region)
    {
        const Op send = announce(region);

        fill(received, 0);
        finish(target().recv(received));
        EXPECT_BYTES(data, received);
        initiator().resume();
        finish(send);
    }

    /* Word of what the sender does next then has to wait for its progress. */
    void fill_the_ring()
    {
        while (plait_tag_send(to_target().raw(), data.data(), 8, 1, nullptr, nullptr) == PLAIT_OK) {
        }
    }

    /* Leaves a message from each of so many regions waiting, under its number. */
    Ops announce_from_many(std::vector<Region> &regions, unsigned count)
    {
        Ops sends;

        for (unsigned i = 0; i < count; i++) {
            if (i == regions.size()) {
                regions.push_back(initiator().allocate(data.size()));
                fill(regions.back(), uint8_t(i + 1));
            }
            sends.push_back(to_target().send(regions[i], i));
        }
        finish(to_target().flush());
        return sends;
    }

    void receive_from_many(unsigned first, unsigned end)
    {
        for (unsigned i = first; i < end; i++) {
            finish(target().recv(received, i));
            EXPECT_TRUE(all_are(received, uint8_t(i + 1))) << i;
        }
    }

    /* Gives the receiver every chance to read, and then lets the sender help. */
    plait_status_t outcome_with_help(const Op &receive)
    {
        progress_for(20 * millisecond);
        EXPECT_EQ(PLAIT_PENDING, receive.status());
        initiator().resume();
        return wait(receive);
    }

    const Bytes data = pattern(300 * KiB);
    Bytes received = Bytes(data.size());
};
RUN_OVER(views, paths_named({"shm", "default"}));

TEST_P(views, any_part_of_a_region_arrives_without_its_sender)
{
    const Region region = filled_region();
    const size_t offset = 12345, length = data.size() - offset - 7;
    const Op send = announce(region.part(offset, length));
    iovec halves[] = {{received.data(), 1001}, {&received[1001], length - 1001}};
    Buffer pieces(halves, 2);

    pieces.layout = PLAIT_LAYOUT_IOV;
    finish(target().recv(pieces));
    EXPECT_BYTES(Buffer(data).part(offset, length), Buffer(received).part(0, length));
    EXPECT_TRUE(all_are(Buffer(received).part(length, offset + 7), 0));
    initiator().resume();
    finish(send);
}

TEST_P(views, a_short_receive_gets_the_front)
{
    const Region region = filled_region();
    const Op send = announce(region);

    EXPECT_EQ(PLAIT_ERR_TRUNCATED, wait(target().recv(Buffer(received).part(0, 1000))));
    EXPECT_BYTES(Buffer(data).part(0, 1000), Buffer(received).part(0, 1000));
    EXPECT_TRUE(all_are(Buffer(received).part(1000, data.size() - 1000), 0));
    initiator().resume();
    finish(send);
}

TEST_P(views, what_is_stored_after_a_cancel_is_never_delivered)
{
    const Region region = filled_region();

    pass(region);
    const Op send = announce(region);

    fill_the_ring();
    send.cancel();
    fill(region, 0x55);

    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, outcome_with_help(target().recv(received)));
    EXPECT_BYTES(data, received) << "as the first message left it";
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(send));
}

TEST_P(views, nor_is_what_is_stored_after_a_forced_close_or_the_end_of_a_worker)
{
    const Region region = filled_region();

    pass(region);
    const Op send = announce(region);
    const Op receive = target().recv(received);

    fill_the_ring();
    if (path().by_cm()) {
        EXPECT_EQ(PLAIT_OK, to_target().close(PLAIT_OP_FORCE).posted());
        fill(region, 0x55);
        EXPECT_LT(outcome_with_help(receive), PLAIT_OK);
    } else {
        initiator().destroy_worker();
        fill(region, 0x55);
        EXPECT_LT(wait(receive), PLAIT_OK);
    }
    EXPECT_BYTES(data, received) << "as the first message left it";
}

TEST_P(views, a_later_offer_does_not_vouch_for_one_from_before_a_cancel)
{
    const Region region = filled_region();
    const Op first = to_target().send(region, 1);
    const Op other = to_target().send(region, 2);

    other.cancel();
    pass(region);
    initiator().pause();
    EXPECT_EQ(PLAIT_OK, outcome_with_help(target().recv(received, 1)));
    finish(first);
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(other));
}

TEST_P(views, a_cancel_only_makes_other_messages_take_the_ring)
{
    const Region region = filled_region();
    const Op dropped = to_target().send(region, 1);
    const Op send = announce(region);

    dropped.cancel();
    EXPECT_EQ(PLAIT_OK, outcome_with_help(target().recv(received)));
    EXPECT_BYTES(data, received);
    finish(send);
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(dropped));
    pass(region);
}

TEST_P(views, a_message_survives_a_new_key_for_its_region)
{
    const Region region = filled_region();

    pass(region);
    const Op send = announce(region);

    must(plait_region_rekey(region.raw()));
    fill(received, 0);
    EXPECT_EQ(PLAIT_OK, outcome_with_help(target().recv(received)));
    EXPECT_BYTES(data, received);
    finish(send);
    pass(region);
}

TEST_P(views, a_region_that_peers_may_not_read_is_not_mapped)
{
    for (const uint32_t access : {PLAIT_ACCESS_WRITE, PLAIT_ACCESS_LOCAL}) {
        const Region region = filled_region(access);
        const size_t before = mapped_regions();
        const Op send = announce(region);

        fill(received, 0);
        EXPECT_EQ(PLAIT_OK, outcome_with_help(target().recv(received)));
        EXPECT_BYTES(data, received);
        finish(send);
        EXPECT_EQ(before, mapped_regions());
    }
}

TEST_P(views, regions_that_are_mapped_stay_so_when_a_sender_goes_round_more)
{
    std::vector<Region> regions;
    Ops sends = announce_from_many(regions, 32);

    initiator().pause();
    receive_from_many(0, 32);
    initiator().resume();
    finish(sends);

    /* The first newcomer takes the place of the first region, and the others go without. */
    sends = announce_from_many(regions, 40);
    const size_t before = mapped_regions();

    initiator().pause();
    receive_from_many(1, 33);
    initiator().resume();
    receive_from_many(33, 40);
    receive_from_many(0, 1);
    finish(sends);
    EXPECT_EQ(before + 2, mapped_regions());
}

TEST_P(views, a_receiver_lets_go_of_regions_that_have_gone_and_of_all_when_it_ends)
{
    pass(filled_region());
    const size_t with_one = mapped_regions();

    for (unsigned i = 0; i < 5; i++) {
        pass(filled_region());
    }
    EXPECT_EQ(with_one, mapped_regions());

    target().destroy_worker();
    EXPECT_EQ(with_one - 4, mapped_regions());
}

TEST_P(views, a_receiver_with_limited_address_space_maps_nothing)
{
    const Region region = filled_region();
    const size_t before = mapped_regions();
    const AddressLimit limit;
    const Op send = announce(region);

    EXPECT_EQ(PLAIT_OK, outcome_with_help(target().recv(received)));
    EXPECT_BYTES(data, received);
    finish(send);
    EXPECT_EQ(before, mapped_regions());
}

TEST_P(views, a_worker_maps_256_regions_however_many_endpoints_it_has)
{
    std::vector<Region> regions;
    Ops sends = announce_from_many(regions, 32);
    const size_t before = mapped_regions();

    for (unsigned more = 0; more < 8; more++) {
        const Endpoint &endpoint = initiator().connect(target());

        target().connect(initiator());
        finish(endpoint.flush());
        for (unsigned i = 0; i < 32; i++) {
            sends.push_back(endpoint.send(regions[i], 32 * (more + 1) + i));
        }
        finish(endpoint.flush());
    }
    initiator().pause();
    for (unsigned tag = 0; tag < 256; tag++) {
        finish(target().recv(received, tag));
    }
    EXPECT_EQ(PLAIT_OK, outcome_with_help(target().recv(received, 256)));
    EXPECT_TRUE(all_are(received, 1));
    EXPECT_EQ(before + 2 * size_t{256 + 1}, mapped_regions());
}

TEST_P(views, an_active_message_arrives_with_any_length_of_header)
{
    const Region region = filled_region();

    for (const size_t length : {size_t{0}, size_t{3}, size_t{PLAIT_MAX_HEADER}}) {
        const Bytes header = pattern(length, 2);
        Ops receives;

        fill(received, 0);
        target().handle(1, [&](plait_message_t *message) {
            EXPECT_BYTES(header, Buffer(message->header, message->header_length));
            initiator().pause();
            receives.push_back(target().recv(message, received));
        });
        const Op send = to_target().am_send(1, header, region);

        until([&] { return !receives.empty(); });
        finish(receives);
        EXPECT_BYTES(data, received);
        initiator().resume();
        finish(send);
    }
}

TEST_P(views, a_header_that_leaves_no_room_for_the_view_goes_without)
{
    auto params = sized<plait_worker_params_t>();
    const Bytes header = pattern(PLAIT_MAX_LONG_HEADER);
    const Region region = filled_region();
    plait_worker_t *workers[2] = {};
    auto info = sized<plait_worker_info_t>();
    auto to = sized<plait_ep_params_t>();
    plait_message_t *kept = nullptr;

    params.max_header = PLAIT_MAX_LONG_HEADER;
    for (plait_worker_t *&worker : workers) {
        must(plait_worker_create(initiator().context(), &params, &worker));
        enrol(worker);
    }
    must(plait_am_set_handler(
        workers[1], 1,
        [](plait_message_t *message, void *place) {
            *static_cast<plait_message_t **>(place) = plait_message_keep(message);
        },
        static_cast<void *>(&kept)));
    must(plait_worker_query(workers[1], &info));
    to.address = info.address;
    to.address_length = info.address_length;
    {
        const Endpoint sender(workers[0], to);
        const Op send = sender.am_send(1, header, region);
        const Op receive(
            workers[1], received, {}, [&](const plait_op_params_t *given, plait_op_t *op) {
                until([&] { return kept != nullptr; });
                EXPECT_BYTES(header, Buffer(kept->header, kept->header_length));
                return plait_message_recv(kept, received.data(), received.size(), given, op);
            });

        finish(receive);
        finish(send);
        finish(sender.close());
    }
    EXPECT_BYTES(data, received);
    for (plait_worker_t *worker : workers) {
        withdraw(worker);
        plait_worker_destroy(worker);
    }
}

class views_and_reads : public views
{
protected:
    Settings settings() const override { return {}; }
};
RUN_OVER(views_and_reads, paths_named({"shm_wireup"}));

TEST_P(views_and_reads, a_message_that_has_lost_its_view_is_read_like_any_other)
{
    const iovec byte{received.data(), 1};

    if (process_vm_readv(getpid(), &byte, 1, &byte, 1, 0) != 1) {
        GTEST_SKIP() << "process_vm_readv is forbidden here";
    }
    std::vector<Region> regions;
    const Ops sends = announce_from_many(regions, 40);

    must(plait_region_rekey(regions.back().raw()));
    initiator().pause();
    receive_from_many(0, 40);
    initiator().resume();
    finish(sends);
}

/* Enough of each sort for every way of taking them in to have its turn, whichever wins. */
TEST_P(views_and_reads, a_stream_from_regions_and_ordinary_memory_arrives_whole)
{
    const Region region = filled_region();
    const size_t length = data.size() - 64;
    std::vector<Bytes> rooms(4, Bytes(length));
    Random random(1);

    for (size_t round = 0; round < 60; round++) {
        Ops operations;

        for (size_t i = 0; i < rooms.size(); i++) {
            const Buffer source = random.one_in(3) ? Buffer(data) : Buffer(region);

            operations.push_back(target().recv(rooms[i]));
            operations.push_back(to_target().send(source.part(round + i, length)));
        }
        finish(operations);
        for (size_t i = 0; i < rooms.size(); i++) {
            ASSERT_BYTES(Buffer(data).part(round + i, length), rooms[i]);
        }
    }
}
