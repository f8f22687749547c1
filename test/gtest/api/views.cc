/* Long messages from allocated regions, which a receiver on the same host maps and copies itself.
 *
 * process_vm_readv is off throughout. So only a mapping can bring a paused sender's data. */
#include "shapes.h"

#include <fstream>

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

} // namespace

class views : public PairTest
{
protected:
    void SetUp() override
    {
        configure({"PLAIT_SHM_CROSS_READ=n"});
        warm_up();
    }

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

    /* With the ring full, word of the cancel has to wait for the sender. */
    while (plait_tag_send(to_target().raw(), data.data(), 8, 1, nullptr, nullptr) == PLAIT_OK) {
    }
    send.cancel();
    fill(region, 0x55);

    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, outcome_with_help(target().recv(received)));
    EXPECT_EQ(PLAIT_ERR_CANCELED, wait(send));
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

TEST_P(views, messages_from_more_regions_than_stay_mapped_all_arrive)
{
    std::vector<Region> regions;
    Ops sends;

    for (unsigned i = 0; i < 40; i++) {
        regions.push_back(initiator().allocate(data.size()));
        fill(regions.back(), uint8_t(i + 1));
        sends.push_back(to_target().send(regions.back(), i));
    }
    finish(to_target().flush());
    const size_t before = mapped_regions();

    for (unsigned i = 0; i < regions.size(); i++) {
        finish(target().recv(received, i));
        EXPECT_TRUE(all_are(received, uint8_t(i + 1))) << i;
    }
    finish(sends);
    EXPECT_LE(mapped_regions(), before + 2 * (16 + 1));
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
