/* Calls that a program gets wrong are refused, and leave the endpoint as it was. */
#include "shapes.h"

namespace
{

class misuse : public testing::Test
{
protected:
    ~misuse() override
    {
        Bytes word(8);
        const Op receive = peer.recv(word);

        finish(ep.send(pattern(8)));
        finish(receive);
    }

    Peer peer{Settings{"PLAIT_TLS=tcp"}};
    Endpoint &ep = peer.connect(peer);
    plait_op_t op{};
};

TEST_F(misuse, parameters_without_a_size)
{
    const plait_op_params_t none{};
    const plait_worker_params_t no_worker{};
    const plait_listener_params_t no_listener{};
    const plait_ep_params_t no_ep{};
    plait_worker_t *worker = nullptr;
    plait_listener_t *listener = nullptr;
    plait_ep_t *other = nullptr;

    EXPECT_EQ(PLAIT_ERR_INVALID, plait_tag_recv(peer.worker(), nullptr, 0, 0, 0, &none, &op));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_stream_send(ep.raw(), "x", 1, &none, &op));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_close(ep.raw(), &none, &op));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_worker_create(peer.context(), &no_worker, &worker));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_listener_create(peer.worker(), &no_listener, &listener));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(peer.worker(), &no_ep, &other));
}

TEST_F(misuse, no_operation_where_one_is_needed)
{
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_tag_recv(peer.worker(), nullptr, 0, 0, 0, nullptr, nullptr));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_flush(ep.raw(), nullptr, nullptr));
}

TEST_F(misuse, a_length_without_an_address)
{
    const Region region = peer.map(64);
    plait_rkey_t *rkey = nullptr;
    plait_ep_t *other = nullptr;
    const iovec hole = {nullptr, 8};
    const plait_op_params_t scattered = {sizeof(scattered), 0, PLAIT_LAYOUT_IOV};
    const plait_sockaddr_t nowhere = sockaddr_of("127.0.0.1:1");
    auto greeted = sized<plait_ep_params_t>();
    auto facts = sized<plait_rkey_info_t>();

    must(plait_rkey_unpack(ep.raw(), region.key().data(), region.key().size(), &rkey));
    must(plait_rkey_query(rkey, &facts));
    const plait_block_t block = {nullptr, facts.address, 8};

    greeted.sockaddr = &nowhere;
    greeted.greeting_length = 8;
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_tag_send(ep.raw(), &hole, 1, 0, &scattered, &op));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_put_list(ep.raw(), &block, 1, rkey, nullptr, &op));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_get_list(ep.raw(), nullptr, 1, rkey, nullptr, &op));
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(peer.worker(), &greeted, &other));
    plait_rkey_destroy(rkey);
}

TEST_F(misuse, a_listener_without_a_callback_or_a_family)
{
    auto params = sized<plait_listener_params_t>();
    plait_listener_t *listener = nullptr;

    EXPECT_EQ(PLAIT_ERR_INVALID, plait_listener_create(peer.worker(), &params, &listener));
    params.on_request = [](plait_request_t *request, void *) { plait_request_reject(request); };
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_listener_create(peer.worker(), &params, &listener));
}

TEST_F(misuse, a_thread_mode_or_memory_type_that_does_not_exist)
{
    const plait_worker_params_t mode = {sizeof(mode), static_cast<plait_thread_mode_t>(3)};
    auto typed = sized<plait_op_params_t>();
    plait_worker_t *worker = nullptr;

    typed.memory_type = static_cast<plait_memory_type_t>(3);
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_worker_create(peer.context(), &mode, &worker));
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, plait_tag_send(ep.raw(), "x", 1, 0, &typed, &op));
}

TEST_F(misuse, allocating_at_a_taken_address_without_shm)
{
    const Region first = peer.allocate(4096);
    plait_region_params_t params = {sizeof(params), Buffer(first).data, 4096, true};
    plait_region_t *second = nullptr;

    EXPECT_EQ(PLAIT_ERR_IN_USE, plait_region_map(peer.context(), &params, &second));
}

} // namespace
