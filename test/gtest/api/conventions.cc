/* What holds for every call: statuses, sized structures, bad arguments and re-entrant callbacks. */
#include "shapes.h"

#include <cstdio>
#include <set>

TEST(conventions, every_status_has_a_description_of_its_own)
{
    std::set<std::string> descriptions;
    for (int status = PLAIT_ERR_AUTH - 1; status <= PLAIT_PENDING; status++) {
        const std::string description = plait_status_string(static_cast<plait_status_t>(status));
        EXPECT_FALSE(description.empty());
        EXPECT_TRUE(descriptions.insert(description).second) << description;
    }
}

TEST(conventions, the_version_is_three_numbers)
{
    int end = 0;
    (void)sscanf(plait_version(), "%*u.%*u.%*u%n", &end);

    EXPECT_GT(end, 0);
    EXPECT_EQ('\0', plait_version()[end]);
}

TEST(conventions, null_parameters_are_the_defaults_and_a_wait_suits_any_outcome)
{
    plait_context_t *context = nullptr;
    plait_worker_t *worker = nullptr;
    must(plait_context_create(nullptr, &context));
    must(plait_worker_create(context, nullptr, &worker));
    auto info = sized<plait_worker_info_t>();
    must(plait_worker_query(worker, &info));
    plait_ep_params_t params = {sizeof(params), info.address, info.address_length};
    plait_ep_t *ep = nullptr;
    must(plait_ep_create(worker, &params, &ep));
    plait_op_t send, receive;
    char received = 0;

    plait_tag_recv(worker, &received, 1, 0, 0, nullptr, &receive);
    plait_tag_send(ep, "x", 1, 0, nullptr, &send);
    EXPECT_EQ(PLAIT_OK, plait_op_wait(worker, &send));
    EXPECT_EQ(PLAIT_OK, plait_op_wait(worker, &receive));
    EXPECT_EQ('x', received);
    plait_tag_send(ep, nullptr, 1, 0, nullptr, &send);
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_op_wait(worker, &send));

    /* The context takes with it a region that was left mapped. */
    const plait_region_params_t memory = {sizeof(memory), nullptr, small, true};
    plait_region_t *region = nullptr;
    must(plait_region_map(context, &memory, &region));
    plait_worker_destroy(worker);
    plait_context_destroy(context);
}

TEST(conventions, a_shorter_result_structure_is_not_overrun)
{
    const Peer peer;
    plait_worker_info_t info;
    fill(buffer_of(info), 0xee);
    info.size = offsetof(plait_worker_info_t, address);

    must(plait_worker_query(peer.worker(), &info));

    EXPECT_EQ(peer.info().id, info.id);
    EXPECT_TRUE(
        all_are({&info.address, sizeof(info) - offsetof(plait_worker_info_t, address)}, 0xee));
}

TEST(conventions, parameters_may_be_shorter_or_longer_but_an_unknown_field_is_not_ignored)
{
    const Peer peer;
    struct {
        plait_op_params_t known;
        uint64_t newer;
    } params{};
    plait_op_t op;
    const auto flush_with_size = [&](size_t size) {
        params.known.size = size;
        return plait_worker_flush(peer.worker(), &params.known, &op);
    };

    EXPECT_EQ(PLAIT_OK, flush_with_size(offsetof(plait_op_params_t, timeout_ns)));
    EXPECT_EQ(PLAIT_OK, flush_with_size(sizeof(params)));
    params.newer = 1;
    EXPECT_LT(flush_with_size(sizeof(params)), PLAIT_OK);
    EXPECT_EQ(PLAIT_ERR_INVALID, flush_with_size(0));
}

TEST(conventions, an_address_gives_its_own_length_at_any_alignment)
{
    const Peer peer;
    const Bytes address = peer.address();
    Bytes shifted(13);
    copy(address, Buffer(shifted).part(1, 12));

    EXPECT_LE(address.size(), size_t{PLAIT_MAX_ADDRESS});
    EXPECT_EQ(address.size(), plait_packed_length(&shifted[1]));
    EXPECT_EQ(0U, plait_packed_length(pattern(12).data()));
}

TEST(conventions, workers_differ_in_id_and_report_their_thread_mode)
{
    const Peer first;
    const Peer other(first.context(), PLAIT_THREAD_MULTI);

    EXPECT_NE(first.info().id, other.info().id);
    EXPECT_EQ(PLAIT_THREAD_SINGLE, first.info().thread_mode);
    EXPECT_EQ(PLAIT_THREAD_MULTI, other.info().thread_mode);
}

TEST(conventions, only_host_memory_is_supported)
{
    const Peer peer;
    Options options = Options().polled();
    plait_region_params_t memory = {sizeof(memory), nullptr, small, true};
    plait_region_t *region = nullptr;

    options.params.memory_type = memory.memory_type = PLAIT_MEMORY_HOST;
    EXPECT_EQ(PLAIT_PENDING, peer.recv({}, 0, 0, options).posted());
    EXPECT_EQ(PLAIT_OK, plait_region_map(peer.context(), &memory, &region));

    const int unknown = 2;
    copy(buffer_of(unknown), buffer_of(options.params.memory_type));
    copy(buffer_of(unknown), buffer_of(memory.memory_type));
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, peer.recv({}, 0, 0, options).posted());
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, plait_region_map(peer.context(), &memory, &region));
}

using posts = PairTest;
RUN_OVER(posts, each_transport());

TEST_P(posts, a_bad_buffer_is_refused_with_a_reason_and_nothing_is_sent)
{
    const iovec overflowing[] = {{&pair(), SIZE_MAX / 2 + 1}, {&pair(), SIZE_MAX / 2 + 1}};
    const Region region = target().map(small);
    const Key key = to_target().unpack(region);
    const auto shaped = [](Buffer buffer, int layout) {
        buffer.layout = static_cast<plait_layout_t>(layout);
        return buffer;
    };
    warm_up();

    for (const Buffer &bad :
         {Buffer(nullptr, 1), shaped({nullptr, 1}, PLAIT_LAYOUT_IOV), shaped(region, 3),
          shaped({overflowing, 2}, PLAIT_LAYOUT_IOV), shaped(region, PLAIT_LAYOUT_CODEC)}) {
        for (const Op &op :
             {to_target().send(bad), to_target().am_send(1, {}, bad), to_target().stream_send(bad),
              to_target().stream_recv(bad), to_target().put(bad, key), to_target().get(bad, key),
              target().recv(bad)}) {
            EXPECT_LT(op.posted(), PLAIT_OK) << "layout " << bad.layout;
            EXPECT_EQ(PLAIT_EFFECT_NONE, op.effect());
        }
        EXPECT_STRNE("", plait_last_error());
    }

    finish(to_target().flush());
    EXPECT_FALSE(target().probe(0, 0));
}

TEST_P(posts, a_callback_can_post_into_its_own_operation_or_free_it)
{
    struct Chain {
        plait_worker_t *worker;
        plait_op_params_t params;
        unsigned left;
    } chain = {target().worker(), sized<plait_op_params_t>(), 50};
    chain.params.user = &chain;
    chain.params.callback = [](plait_op_t *op) {
        auto *self = static_cast<Chain *>(op->user);
        while (--self->left > 0) {
            if (plait_tag_recv(self->worker, nullptr, 0, 0, 0, &self->params, op) ==
                PLAIT_PENDING) {
                return;
            }
        }
        delete op;
    };
    ASSERT_EQ(PLAIT_PENDING,
              plait_tag_recv(chain.worker, nullptr, 0, 0, 0, &chain.params, new plait_op_t));

    for (unsigned index = 0; index < 50; index++) {
        finish(to_target().send({}, 0, index % 2 == 0 ? PLAIT_OP_SYNC : 0));
    }

    until([&] { return chain.left == 0; });
    EXPECT_FALSE(target().probe(0, 0));
}

TEST_P(posts, a_callback_can_cancel_but_cannot_make_progress_or_wait)
{
    const Op other = target().recv({}, 2, PLAIT_TAG_EXACT, Options().polled());
    const Op receive = target().recv({}, 1, PLAIT_TAG_EXACT, Options().then([&] {
        EXPECT_EQ(0U, plait_worker_progress(target().worker()));
        EXPECT_EQ(PLAIT_PENDING, plait_op_wait(target().worker(), other.raw()));
        other.cancel();
    }));

    finish(to_target().send({}, 1));

    EXPECT_EQ(PLAIT_OK, wait(receive));
    EXPECT_EQ(PLAIT_ERR_CANCELED, other.status());
}
