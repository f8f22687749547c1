/* Traffic for tests whose subject is the connection that carries it. */
#ifndef PLAIT_TEST_TRAFFIC_H
#define PLAIT_TEST_TRAFFIC_H

#include "common/pair.h"

constexpr size_t bulk = 512 * KiB + 3;

/* Sends an eager message and a rendezvous, and checks that they arrive. */
inline void expect_delivery(const Endpoint &from, const Peer &to, Caller caller = Caller())
{
    constexpr uint64_t tag = 0xde11;
    for (const size_t length : {size_t{100}, bulk}) {
        const Bytes sent = pattern(length);
        Bytes received(length);
        const Op send = from.send(sent, tag);
        finish(to.recv(received, tag), caller);
        finish(send, caller);
        EXPECT_BYTES(sent, received);
    }
}

/* Shows that two endpoints are each other's, by their streams. */
inline void expect_paired(const Endpoint &one, const Endpoint &other, Caller caller = Caller())
{
    for (const auto &[from, to] : {std::pair(&one, &other), std::pair(&other, &one)}) {
        const void *sent = from, *received = nullptr;
        finish(from->stream_send(buffer_of(sent)), caller);
        finish(to->stream_recv(buffer_of(received), PLAIT_OP_WAIT_ALL), caller);
        EXPECT_EQ(sent, received);
    }
}

#define EXPECT_MENTIONS(part, text)                                                                \
    EXPECT_PRED_FORMAT2(testing::IsSubstring, std::string(part), std::string(text))

#endif
