/* Listeners: accepting, rejecting, greetings, and what outlives them. */
#include "traffic.h"

#include <unistd.h>

class listeners : public PairTest
{
protected:
    Peer &client() { return initiator(); }
    Peer &server() { return target(); }
    Listener &listen() { return server().listen(path().listen_at); }

    static plait_request_info_t describe(plait_request_t *request)
    {
        auto info = sized<plait_request_info_t>();
        must(plait_request_query(request, &info));
        return info;
    }

    static plait_status_t try_to_listen(const Peer &peer, const plait_sockaddr_t &where)
    {
        const plait_listener_params_t params = {sizeof(params), where,
                                                [](plait_request_t *, void *) {}};
        plait_listener_t *listener = nullptr;
        return plait_listener_create(peer.worker(), &params, &listener);
    }
};
RUN_OVER(listeners, paths_named({"cm"}));

TEST_P(listeners, a_request_shows_the_client_and_its_greeting)
{
    Listener &listener = listen();
    for (const size_t length : {0, 1, PLAIT_MAX_GREETING}) {
        const Endpoint &to_server = client().connect(listener.sockaddr(), pattern(length));
        EXPECT_EQ(PLAIT_PENDING, to_server.info().status);
        EXPECT_EQ(0U, to_server.info().peer_id);
        EXPECT_EQ(0U, to_server.info().config->lane_count);

        plait_request_t *request = listener.next_request();
        const plait_request_info_t asked = describe(request);
        EXPECT_EQ(client().info().id, asked.peer_id);
        EXPECT_BYTES(pattern(length), Buffer(asked.greeting, asked.greeting_length));

        const Endpoint &to_client = server().accept(request);
        expect_paired(to_server, to_client);
        EXPECT_EQ(PLAIT_OK, to_server.info().status);
        EXPECT_EQ(server().info().id, to_server.info().peer_id);
        EXPECT_STREQ("sockcm", to_server.info().cm);
        EXPECT_EQ(text_of(listener.sockaddr()), text_of(to_server.info().peer_sockaddr));
        EXPECT_EQ(text_of(listener.sockaddr()), text_of(to_client.info().local_sockaddr));
        EXPECT_EQ(text_of(asked.client), text_of(to_server.info().local_sockaddr));
        EXPECT_EQ(text_of(asked.client), text_of(to_client.info().peer_sockaddr));
    }
}

TEST_P(listeners, what_a_client_posts_waits_until_it_is_accepted)
{
    configure({"PLAIT_PEER_TIMEOUT=200ms"});
    Listener &listener = listen();
    const Endpoint &to_server = client().connect(listener.sockaddr());
    const Op send = to_server.send({});
    const Op flush = to_server.flush();
    plait_request_t *request = listener.next_request();

    progress_for(300 * millisecond);
    EXPECT_FALSE(server().probe(0));
    EXPECT_TRUE(flush.pending());

    server().accept(request);
    EXPECT_EQ(PLAIT_OK, wait(flush));
    EXPECT_TRUE(server().probe(0));
}

TEST_P(listeners, a_rejected_client_fails_with_nothing_delivered)
{
    Listener &listener = listen();
    listener.on_request = plait_request_reject;
    const Endpoint &to_server = client().connect(listener.sockaddr());
    const Op send = to_server.send({});

    EXPECT_EQ(PLAIT_ERR_REJECTED, to_server.wait_for_failure());
    EXPECT_EQ(PLAIT_ERR_REJECTED, send.status());
    EXPECT_EQ(PLAIT_EFFECT_NONE, send.effect());
    EXPECT_MENTIONS(text_of(listener.sockaddr()), to_server.reason);
    EXPECT_FALSE(server().probe(0, 0));
}

TEST_P(listeners, many_clients_are_accepted_in_the_callback_and_stay_apart)
{
    constexpr uint8_t count = 20;
    std::vector<const Endpoint *> to_server, to_client(count);
    unsigned accepted = 0;
    Listener &listener = listen();
    listener.on_request = [&](plait_request_t *request) {
        const uint8_t index = *static_cast<const uint8_t *>(describe(request).greeting);
        to_client.at(index) = &server().accept(request);
        accepted++;
    };

    for (uint8_t index = 0; index < count; index++) {
        to_server.push_back(&client().connect(listener.sockaddr(), buffer_of(index)));
    }

    until([&] { return accepted == count; });
    for (unsigned index = 0; index < count; index++) {
        expect_paired(*to_server[index], *to_client[index]);
    }
}

TEST_P(listeners, the_server_can_speak_first)
{
    expect_delivery(to_initiator(), client());
}

TEST_P(listeners, another_worker_of_the_context_can_accept)
{
    Peer sibling(server().context());
    Listener &listener = listen();
    const Endpoint &to_server = client().connect(listener.sockaddr());
    const Op early = to_server.send({}, 1);

    const Endpoint &to_client = sibling.accept(listener.next_request());

    EXPECT_EQ(PLAIT_OK, wait(sibling.recv({}, 1)));
    expect_paired(to_server, to_client);
    EXPECT_EQ(sibling.info().id, to_server.info().peer_id);
    EXPECT_FALSE(server().probe(0, 0));

    server().destroy_worker();
    expect_delivery(to_server, sibling);
    expect_delivery(to_client, client());
}

TEST_P(listeners, one_can_be_destroyed_in_its_own_callback)
{
    Listener &listener = listen();
    const Endpoint *to_client = nullptr;
    listener.on_request = [&](plait_request_t *request) {
        ASSERT_EQ(nullptr, to_client);
        listener.destroy();
        to_client = &server().accept(request);
    };

    const Endpoint &one = client().connect(listener.sockaddr());
    const Endpoint &other = client().connect(listener.sockaddr());

    until([&] { return one.failure != PLAIT_OK || other.failure != PLAIT_OK; });
    const bool one_lost = one.failure != PLAIT_OK;
    EXPECT_EQ(PLAIT_ERR_REJECTED, (one_lost ? one : other).failure);
    expect_paired(one_lost ? other : one, *to_client);
}

TEST_P(listeners, a_worker_can_be_its_own_client)
{
    Listener &listener = listen();
    const Endpoint &out = server().connect(listener.sockaddr());
    const Endpoint &in = server().accept(listener.next_request());

    expect_paired(out, in);
    expect_delivery(out, server());
}

TEST_P(listeners, accepting_a_client_that_has_gone_gives_an_endpoint_that_fails)
{
    Listener &listener = listen();
    client().connect(listener.sockaddr());
    plait_request_t *request = listener.next_request();
    client().destroy_worker();
    progress_for(10 * millisecond);

    EXPECT_LT(server().accept(request).wait_for_failure(), PLAIT_OK);
}

TEST_P(listeners, a_client_fails_if_the_server_goes_without_answering)
{
    Listener &listener = listen();
    const Endpoint &to_server = client().connect(listener.sockaddr());
    listener.next_request();

    server().destroy_worker();

    EXPECT_LT(to_server.wait_for_failure(), PLAIT_OK);
}

TEST_P(listeners, a_port_where_nothing_listens_refuses)
{
    /* A socket that is bound and does not listen keeps the port from anyone else. */
    plait_sockaddr_t silent = sockaddr_of(path().listen_at);
    socklen_t length = sizeof(silent);
    const int fd = socket(silent.any.sa_family, SOCK_STREAM, 0);
    ASSERT_EQ(0, bind(fd, &silent.any, length));
    ASSERT_EQ(0, getsockname(fd, &silent.any, &length));

    const Endpoint &to_nobody = client().connect(silent);

    EXPECT_EQ(PLAIT_ERR_REFUSED, to_nobody.wait_for_failure());
    EXPECT_MENTIONS(text_of(silent), to_nobody.reason);
    close(fd);
}

TEST_P(listeners, a_port_is_taken_until_its_listener_is_destroyed)
{
    const Listener &listener = listen();
    EXPECT_EQ(PLAIT_ERR_IN_USE, try_to_listen(client(), listener.sockaddr()));
    EXPECT_MENTIONS(text_of(listener.sockaddr()), plait_last_error());

    listener.destroy();

    EXPECT_EQ(PLAIT_OK, try_to_listen(client(), listener.sockaddr()));
}

TEST_P(listeners, a_destroyed_one_keeps_its_endpoints_and_rejects_clients_until_taken_over)
{
    Listener &listener = listen();
    const Endpoint &to_server = client().connect(listener.sockaddr());
    const Endpoint &to_client = server().accept(listener.next_request());

    listener.destroy();
    expect_paired(to_server, to_client);
    EXPECT_EQ(PLAIT_ERR_REJECTED, client().connect(listener.sockaddr()).wait_for_failure());
    EXPECT_TRUE(listener.requests.empty());

    Listener &successor = server().listen(text_of(listener.sockaddr()));
    const Endpoint &newcomer = client().connect(successor.sockaddr());
    expect_paired(newcomer, server().accept(successor.next_request()));
}

TEST_P(listeners, an_invalid_call_leaves_the_request_to_be_answered)
{
    Listener &listener = listen();
    const Endpoint &to_server = client().connect(listener.sockaddr());
    auto params = sized<plait_ep_params_t>();
    params.request = listener.next_request();
    plait_ep_t *ep = nullptr;

    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(client().worker(), &params, &ep));
    params.sockaddr = &listener.sockaddr();
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_ep_create(server().worker(), &params, &ep));

    expect_paired(to_server, server().accept(params.request));
}

TEST_P(listeners, a_greeting_past_the_limit_is_refused)
{
    const Bytes greeting(PLAIT_MAX_GREETING + 1);
    auto params = sized<plait_ep_params_t>();
    params.sockaddr = &listen().sockaddr();
    params.greeting = greeting.data();
    params.greeting_length = greeting.size();
    plait_ep_t *ep = nullptr;

    EXPECT_EQ(PLAIT_ERR_LIMIT, plait_ep_create(client().worker(), &params, &ep));
}
