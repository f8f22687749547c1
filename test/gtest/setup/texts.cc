/* Socket addresses and statuses as text. No case here reaches a name server. */
#include "setup.h"

#include <algorithm>
#include <cstring>

namespace
{

std::string round_trip(const std::string &text)
{
    plait_sockaddr_t address;
    char formatted[PLAIT_SOCKADDR_TEXT];
    must(plait_sockaddr_parse(text.c_str(), &address));
    return plait_sockaddr_format(&address, formatted);
}

void expect_refused(const Strings &texts, const std::string &why)
{
    for (const std::string &text : texts) {
        plait_sockaddr_t address;
        EXPECT_EQ(PLAIT_ERR_INVALID, plait_sockaddr_parse(text.c_str(), &address)) << text;
        EXPECT_TEXT(plait_last_error(), why);
        EXPECT_TEXT(plait_last_error(), "[::1]:7000");
    }
}

TEST(socket_address, is_written_as_it_is_read)
{
    for (const char *text : {"10.0.0.1:7000", "0.0.0.0:0", "[::1]:65535", "[fe80::1%lo]:1",
                             "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff%4294967295]:65535"}) {
        EXPECT_EQ(text, round_trip(text));
    }
}

TEST(socket_address, is_stored_in_network_order)
{
    plait_sockaddr_t address;
    must(plait_sockaddr_parse("1.2.3.4:258", &address));
    EXPECT_EQ(AF_INET, address.any.sa_family);
    EXPECT_EQ(0, memcmp(&address.v4.sin_addr, "\1\2\3\4", 4));
    EXPECT_EQ(0, memcmp(&address.v4.sin_port, "\1\2", 2));
}

TEST(socket_address, is_read_as_people_type_it)
{
    EXPECT_EQ("10.0.0.1:7000", round_trip(" 10.0.0.1 : 07000\r\n"));
    EXPECT_EQ("[2001:db8::a]:1", round_trip("[2001:0DB8:0::A]:1"));
    EXPECT_EQ("127.0.0.1:80", round_trip("localhost:80"));
    EXPECT_EQ("[::]:7000", round_trip(":7000"));
    EXPECT_EQ("[::]:7000", round_trip("*:7000"));
}

TEST(socket_address, needs_a_port_in_range)
{
    expect_refused({"7000", " 0\n"}, "needs a colon");
    expect_refused({"", " ", "node1", "10.0.0.1:", "[::1]", "[::1]7000"}, "no port");
    expect_refused({":65536", ":-1", ":+1", ":http", ":70 00", ":7000x", ":4294974296", ":0x10"},
                   "from 0 to 65535");
}

TEST(socket_address, is_refused_when_it_could_mean_two_things)
{
    expect_refused({"::1:7000", "::1", "fe80::1:2", "[::1:7000", "::1]:7000"}, "goes in brackets");
    expect_refused({"10.1:7000", "010.0.0.1:7000", "0x7f000001:1", "300.0.0.1:1", "1.2.3.4.5:1"},
                   "four numbers");
}

TEST(socket_address, is_refused_when_the_host_is_malformed)
{
    expect_refused({"[10.0.0.1]:1", "[]:1", "[fe80::1%absent0]:1"}, "brackets hold an IPv6");
    expect_refused({"tcp://node1:7000"}, "scheme");
    expect_refused({"node 1:7000", "me@node1:7000", "$(id):1"}, "only letters");
    expect_refused({std::string(MiB, 'a') + ":1"}, "longer than 255");
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_sockaddr_parse(nullptr, nullptr));
}

TEST(socket_address, that_is_unset_can_be_printed)
{
    const plait_sockaddr_t unset = {};
    char text[PLAIT_SOCKADDR_TEXT];
    EXPECT_STREQ("(no address)", plait_sockaddr_format(&unset, text));
}

TEST(status_text, differs_for_each_status)
{
    Strings seen = {plait_status_string(static_cast<plait_status_t>(PLAIT_PENDING + 1))};
    for (int value = PLAIT_ERR_AUTH; value <= PLAIT_PENDING; value++) {
        const std::string text = plait_status_string(static_cast<plait_status_t>(value));
        EXPECT_EQ(0, std::count(seen.begin(), seen.end(), text)) << text;
        seen.push_back(text);
    }
}

} // namespace
