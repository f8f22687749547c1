/* Connects the two sides of a meeting, and holds their conversation. */
#include "meeting.h"

#include <dirent.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mount.h>

extern "C" __attribute__((weak)) size_t
__sanitizer_get_current_allocated_bytes(); // NOLINT(bugprone-reserved-identifier,cert-*)

namespace
{

constexpr size_t large = 1 * MiB;

void require_same(Buffer expected, Buffer actual, Caller caller = Caller())
{
    const std::string where = difference(expected, actual);
    if (!where.empty()) {
        give_up(where, caller);
    }
}

Bytes swap_through_stream(const Endpoint &ep, const Bytes &ours)
{
    Bytes padded = ours;
    Bytes theirs(PLAIT_MAX_KEY);
    padded.resize(theirs.size());
    const Op send = ep.stream_send(padded);
    finish(ep.stream_recv(theirs, PLAIT_OP_WAIT_ALL));
    finish(send);
    theirs.resize(plait_packed_length(theirs.data()));
    return theirs;
}

void swap_messages(const Peer &peer, const Endpoint &ep, size_t length)
{
    const Bytes sent = pattern(length, length);
    Bytes received(length);
    const Op send = ep.send(sent, length);
    finish(peer.recv(received, length));
    finish(send);
    require_same(sent, received);
}

void swap_accesses(const Peer &peer, const Endpoint &ep, const Region &region)
{
    const Key key = ep.unpack(swap_through_stream(ep, region.key()));
    const uint64_t start = key.info().address + 8;
    Bytes sent = pattern(large);
    Bytes back(large);

    finish(ep.put(Buffer(sent).part(0, large / 2), key.at(8)));
    finish(ep.put_list({{&sent[large - 100], start + large - 100, 100},
                        {&sent[large / 2], start + large / 2, large / 2 - 100}},
                       key));
    finish(ep.get(back, key.at(8)));
    require_same(sent, back);
    wait(ep.fetch_add(key, 7));
    finish(ep.flush());
    swap_messages(peer, ep, 1);
    require_same(buffer_of(uint64_t{7}), region.part(0, 8));
    require_same(sent, region.part(8, large));
}

void talk(Peer &peer, const Endpoint &ep)
{
    const std::vector<Arrival> &arrivals = peer.collect(1);
    const Bytes header = pattern(40);

    for (const size_t length : {size_t{8}, 20 * KiB, 4 * large}) {
        swap_messages(peer, ep, length);
    }
    finish(ep.am_send(1, header));
    swap_accesses(peer, ep, peer.map(8 + large));
    swap_accesses(peer, ep, peer.allocate(8 + large));
    require_same(header, arrivals.at(0).header);
}

void be_client(const Meeting::Plan &plan, const Channel &parent)
{
    plan.enter();
    Peer peer(plan.settings);
    const Bytes where = parent.hear();
    parent.tell(peer.address());
    const Endpoint &ep = plan.listen_at.empty()
                             ? peer.connect(where)
                             : peer.connect(sockaddr_of({where.begin(), where.end()}));
    for (;;) {
        parent.hear();
        talk(peer, ep);
    }
}

} // namespace

Meeting::Meeting(const Plan &plan)
    : client([&](const Channel &parent) { be_client(plan, parent); }), server(plan.settings)
{
    if (plan.listen_at.empty()) {
        client.tell(server.address());
        ep = &server.connect(client.hear());
        return;
    }
    Listener &listener = server.listen(plan.listen_at);
    client.tell(bytes_of(plan.dial.empty() ? text_of(listener.sockaddr()) : plan.dial));
    client.hear();
    ep = &server.accept(listener.next_request());
}

void Meeting::converse()
{
    client.tell();
    talk(server, *ep);
}

std::string Meeting::transport() const
{
    const plait_ep_info_t info = ep->info();
    return info.live_lanes != 0 ? info.config->lanes[__builtin_ctzll(info.live_lanes)].transport
                                : "";
}

void own_mounts()
{
    if (unshare(CLONE_NEWNS) != 0 ||
        mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
        give_up("cannot make a mount namespace");
    }
}

void cover(const char *folder, const char *tmpfs_options)
{
    own_mounts();
    if (mount("none", folder, "tmpfs", 0, tmpfs_options) != 0) {
        give_up(std::string("cannot mount over ") + folder);
    }
}

size_t heap_in_use()
{
    const struct mallinfo2 heap = mallinfo2();
    return __sanitizer_get_current_allocated_bytes != nullptr
               ? __sanitizer_get_current_allocated_bytes()
               : heap.uordblks + heap.hblkhd;
}

size_t open_descriptors()
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    if (folder == nullptr) {
        give_up("cannot list the open descriptors");
    }
    while (readdir(folder) != nullptr) {
        count++;
    }
    closedir(folder);
    return count;
}
