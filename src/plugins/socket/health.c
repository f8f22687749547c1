/* Making the kernel probe a connection, and reading what the peer's kernel has answered. */
#include "plugins/socket/socket.h"

#include <linux/sock_diag.h>
#include <linux/tcp.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15; older kernels refuse it, and back off for longer */
#endif

enum {
    LONGEST_BACKOFF_S = 120,
    LONGEST_KEEPALIVE_S = 32767,
    KEEPALIVES_PER_TIMEOUT = 5,
    KEEPALIVES_TO_FAIL = 4 * KEEPALIVES_PER_TIMEOUT,
    BACKOFFS_PER_TIMEOUT = 10 /* the kernel gives up after about 14 of the longest */
};

void plait_socket_set(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

static int seconds_within(uint64_t ns, int most)
{
    uint64_t seconds = ns / PLAIT_SOCKET_SECOND + (ns % PLAIT_SOCKET_SECOND != 0);

    return seconds < 1 ? 1 : seconds > (uint64_t)most ? most : (int)seconds;
}

/* The kernel only probes: the host decides when a peer is gone. So there is no TCP_USER_TIMEOUT,
 * which would also end a connection to a live peer that is not reading. */
void plait_socket_tune(int fd, const plait_sockaddr_t *address, uint64_t peer_timeout_ns)
{
    static const char unpaced[] = "reno";
    int keepalive = seconds_within(peer_timeout_ns / KEEPALIVES_PER_TIMEOUT, LONGEST_KEEPALIVE_S);
    int backoff = seconds_within(peer_timeout_ns / BACKOFFS_PER_TIMEOUT, LONGEST_BACKOFF_S);

    plait_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    plait_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive);
    plait_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive);
    plait_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVES_TO_FAIL);
    plait_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    plait_socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, backoff * 1000);

    /* Loopback has no congestion, and BBR's pacing only slows it. Every user may choose Reno. */
    if (plait_socket_is_loopback(address)) {
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof(unpaced) - 1);
    }
}

/* The kernel drops a closed socket's output once its back-off reaches the cap. */
void plait_socket_leave_to_kernel(int fd)
{
    plait_socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, LONGEST_BACKOFF_S * 1000);
}

static bool is_waiting(const struct tcp_info *info, bool knows_window)
{
    uint32_t next = info->tcpi_notsent_bytes < info->tcpi_snd_mss ? info->tcpi_notsent_bytes
                                                                  : info->tcpi_snd_mss;

    if (info->tcpi_unacked > 0) {
        /* A full receiver may close its window on data in flight. It then answers each
         * retransmission, though it takes none. */
        return !knows_window || info->tcpi_snd_wnd > 0 ||
               info->tcpi_last_ack_recv > (info->tcpi_rto + info->tcpi_rto / 2) / 1000;
    }
    if (next == 0) {
        return info->tcpi_probes > 0; /* keepalives */
    }

    /* Output that fits the window and has not left has no route. Otherwise the window is being
     * probed, and a live peer may ignore one probe: it answers at most two a second. */
    return (knows_window && info->tcpi_snd_wnd >= next) || info->tcpi_probes > 1;
}

void plait_socket_health(plait_uct_lane_t *base, plait_uct_health_t *health)
{
    const plait_socket_lane_t *lane = (const plait_socket_lane_t *)base;
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);

    getsockopt(lane->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size);

    /* The dialler's count includes its SYN. */
    uint64_t delivered = info.tcpi_bytes_acked - (lane->dialled && info.tcpi_bytes_acked > 0);

    *health = (plait_uct_health_t){
        .delivered = delivered,
        .backlog = lane->sent > delivered ? lane->sent - delivered : 0,
        .rtt_ns = info.tcpi_rtt * 1000ULL,
        .waiting = lane->state == PLAIT_SOCKET_DIALLING ||
                   is_waiting(&info, size > offsetof(struct tcp_info, tcpi_snd_wnd))};
}

/* A packet counts against its socket until the device has sent it. */
bool plait_socket_is_queued(plait_uct_lane_t *base)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    socklen_t size = sizeof(memory);

    getsockopt(((const plait_socket_lane_t *)base)->watch.fd, SOL_SOCKET, SO_MEMINFO, memory,
               &size);
    return memory[SK_MEMINFO_WMEM_ALLOC] > 0;
}
