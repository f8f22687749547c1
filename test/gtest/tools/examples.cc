/* The examples do what they say. */
#include "program.h"

namespace
{

using examples = TransportTest;
RUN_OVER_TRANSPORTS(examples);

TEST_P(examples, hello_greets)
{
    Program hello({"examples/hello"});

    EXPECT_TRUE(hello.exits(0));
    EXPECT_EQ("Hello, world\n", hello.output());
}

TEST_P(examples, the_server_answers_its_client_in_capitals)
{
    Program server({"examples/client_server", "--listen", "127.0.0.1:0"});
    Program client({"examples/client_server", server.address(), "one", std::string(9000, 'x')});

    EXPECT_TRUE(client.exits(0));
    EXPECT_TRUE(server.exits(0));
    EXPECT_EQ("ONE\n" + std::string(9000, 'X') + "\n", client.output());
}

TEST_P(examples, the_kv_cache_is_whole_when_its_notice_comes)
{
    Program decoder({"examples/kv_cache", "--listen", "127.0.0.1:0"});
    Program prefiller({"examples/kv_cache", decoder.address()});

    EXPECT_TRUE(prefiller.exits(0));
    EXPECT_TRUE(decoder.exits(0));
    EXPECT_EQ("request 42: 24 pages of 8 layers arrived, 0 bytes wrong\n", decoder.output());
}

TEST_P(examples, an_option_gets_the_usage)
{
    EXPECT_TRUE(Program({"examples/client_server", "--help"}).exits(2, "usage"));
    EXPECT_TRUE(Program({"examples/kv_cache", "--help"}).exits(2, "usage"));
}

TEST_P(examples, a_decoder_whose_prefiller_goes_says_so)
{
    Program decoder({"examples/kv_cache", "--listen", "127.0.0.1:0"});
    Peer peer;
    Bytes grant(8);
    const Endpoint &ep = peer.connect(sockaddr_of(decoder.address()));
    finish(ep.stream_recv(grant));
    finish(ep.close());

    EXPECT_TRUE(decoder.exits(1, "closed"));
}

} // namespace
