/* A listener's client that another worker accepts. */
#include "common/pair.h"

namespace
{
class referral : public testing::TestWithParam<Path>
{
protected:
    Peer front{GetParam().settings};
    Peer back{front.context()};
    Peer client{GetParam().settings};
    Listener &listener = front.listen(GetParam().listen_at);
};

RUN_OVER(referral, paths_named({"_cm"}));

TEST_P(referral, the_client_talks_to_the_acceptor_and_outlives_the_listeners_worker)
{
    Bytes sent = pattern(200 * KiB);
    Bytes received(sent.size());
    Endpoint &to_server = client.connect(listener.sockaddr());
    Op early = to_server.send(sent);
    Endpoint &to_client = back.accept(listener.next_request());

    finish(back.recv(received));
    finish(early);
    front.destroy_worker();
    finish(to_client.stream_send(bytes_of("hello")));

    Bytes answer(5);

    finish(to_server.stream_recv(answer, PLAIT_OP_WAIT_ALL));
    EXPECT_BYTES(sent, received);
    EXPECT_BYTES(bytes_of("hello"), answer);
    EXPECT_EQ(back.info().id, to_server.info().peer_id);
    EXPECT_TRUE(plait_ep_config_equal(to_server.info().config, client.connect(back).info().config,
                                      nullptr, 0));
}

TEST_P(referral, the_acceptor_learns_of_a_client_that_left_meanwhile)
{
    client.connect(listener.sockaddr());
    plait_request_t *request = listener.next_request();

    client.destroy_worker();

    EXPECT_EQ(PLAIT_ERR_RESET, back.accept(request).wait_for_failure());
}

TEST_P(referral, a_worker_of_another_context_cannot_accept)
{
    Endpoint &to_server = client.connect(listener.sockaddr());
    auto params = sized<plait_ep_params_t>();
    plait_ep_t *ep = nullptr;

    params.request = listener.next_request();
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(client.worker(), &params, &ep));

    plait_request_reject(params.request);
    EXPECT_EQ(PLAIT_ERR_REJECTED, to_server.wait_for_failure());
}
} // namespace
