/* The wire format, written out by hand. */
#include "raw_peer.h"

#include <sodium.h>
#include <unistd.h>

namespace wire
{
Bytes operator+(Bytes first, const Bytes &more)
{
    first.insert(first.end(), more.begin(), more.end());
    return first;
}

Bytes number(uint64_t value, size_t width)
{
    Bytes bytes;

    for (size_t i = 0; i < width; i++) {
        bytes.push_back(static_cast<uint8_t>(value >> (8 * i)));
    }
    return bytes;
}

uint64_t number_at(const Bytes &bytes, size_t offset, size_t width)
{
    uint64_t value = 0;

    for (size_t i = 0; i < width; i++) {
        value |= uint64_t{bytes.at(offset + i)} << (8 * i);
    }
    return value;
}

Bytes field(unsigned type, const Bytes &value)
{
    return number(type, 2) + number(value.size(), 2) + value;
}

Bytes field_in(const Bytes &packet, unsigned type)
{
    for (size_t at = 12; at < packet.size(); at += 4 + number_at(packet, at + 2, 2)) {
        if (number_at(packet, at, 2) == type) {
            return bytes_of(packet.data() + at + 4, number_at(packet, at + 2, 2));
        }
    }
    give_up("the packet has no field " + std::to_string(type));
}

Bytes packet(unsigned kind, const Bytes &fields, unsigned version)
{
    return bytes_of("Plat") + number(version, 2) + number(kind, 2) + number(12 + fields.size(), 4) +
           fields;
}

Bytes signed_packet(unsigned kind, const Bytes &fields, const Bytes &key)
{
    Bytes bytes = packet(kind, fields + field(proof, Bytes(16)));

    crypto_generichash(&bytes[bytes.size() - 16], 16, bytes.data(), bytes.size() - 20, key.data(),
                       key.size());
    return bytes;
}

Bytes frame(unsigned type, uint32_t seq, const Bytes &body, unsigned flags, unsigned aux,
            uint32_t ack)
{
    return number(16 + body.size(), 4) + number(type, 1) + number(flags, 1) + number(aux, 2) +
           number(seq, 4) + number(ack, 4) + body;
}

Bytes Dial::bytes() const
{
    return number(from) + number(to) + number(ordinal) + number(from_token) + number(to_token) +
           number(incarnation) + number(nonce) + number(echo) + number(0, 2) + number(slot, 1) +
           number(0, 1);
}

Bytes offer_with(const Bytes &worker_tail, const Bytes &extra_fields)
{
    return field(offer, extra_fields + field(worker, number(Dial().from) + worker_tail) +
                            field(transport, number(65536, 4) + number(10, 1) + number(0, 1)) +
                            extra_fields + field(name, bytes_of("tcp")));
}

Bytes origin_on_loopback()
{
    return field(origin, Bytes(18) + number(1, 1) + bytes_of("lo"));
}
} // namespace wire

using wire::operator+;

RawSocket::RawSocket(const plait_sockaddr_t &sockaddr) : fd_(socket(AF_INET, SOCK_STREAM, 0))
{
    if (connect(fd_, &sockaddr.any, sizeof(sockaddr.v4)) != 0) {
        give_up("cannot connect");
    }
}

RawSocket::~RawSocket()
{
    close(fd_);
}

void RawSocket::send(const Bytes &bytes) const
{
    size_t done = 0;

    until([&] {
        ssize_t count =
            ::send(fd_, bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL | MSG_DONTWAIT);

        done += count > 0 ? count : 0;
        return done == bytes.size() || (count < 0 && errno != EAGAIN);
    });
}

Bytes RawSocket::read(size_t length) const
{
    Bytes bytes(length);
    size_t done = 0;

    until([&] {
        ssize_t count = done < length ? recv(fd_, &bytes[done], length - done, MSG_DONTWAIT) : 1;

        if (count == 0 || (count < 0 && errno != EAGAIN)) {
            give_up("the connection ended");
        }
        done += count > 0 ? count : 0;
        return done >= length;
    });
    return bytes;
}

Bytes RawSocket::read_packet() const
{
    Bytes prefix = read(12);

    return prefix + read(wire::number_at(prefix, 8, 4) - 12);
}

Bytes RawSocket::read_frame(unsigned type) const
{
    for (;;) {
        Bytes bytes = read(16);

        bytes = bytes + read(wire::number_at(bytes, 0, 4) - 16);
        if (bytes[4] == type) {
            return bytes;
        }
    }
}

void RawSocket::wait_for_end() const
{
    until([&] {
        char ignored[4096];
        ssize_t count = recv(fd_, ignored, sizeof(ignored), MSG_DONTWAIT);

        return count == 0 || (count < 0 && errno != EAGAIN);
    });
}

RawClientTest::RawClientTest()
{
    listener.on_request = [this](plait_request_t *request) { accepted = &server.accept(request); };
}

void RawClientTest::confirm(const RawSocket &socket, const Bytes &extra_fields)
{
    wire::Dial dial;

    last_accept = socket.read_packet();
    ASSERT_EQ(wire::accept, wire::number_at(last_accept, 6, 2));
    dial.echo = wire::number_at(wire::field_in(last_accept, wire::dial), 48);
    socket.send(wire::signed_packet(wire::confirm, extra_fields +
                                                       wire::field(wire::dial, dial.bytes()) +
                                                       wire::field(wire::secret, Bytes(16))));
}

void RawClientTest::shake_hands(const RawSocket &socket)
{
    socket.send(wire::signed_packet(wire::hello, wire::field(wire::dial, wire::Dial().bytes()) +
                                                     wire::offer_with() +
                                                     wire::origin_on_loopback()));
    confirm(socket);
}

void RawClientTest::expect_message_from(const RawSocket &socket, uint32_t seq)
{
    Bytes sent = pattern(20, seq);
    Bytes received(20);

    socket.send(wire::frame(wire::tag, seq, wire::number(7) + sent));
    finish(server.recv(received, 7));
    EXPECT_BYTES(sent, received);
}
