/* The sockcm connection manager: lanes by socket address, which then serve as tcp lanes. */
#include "plugins/socket/socket.h"

static plait_status_t dial(plait_uct_iface_t *iface, const plait_sockaddr_t *sockaddr,
                           plait_uct_lane_t **lane, plait_uct_reason_t *reason)
{
    plait_sockaddr_t remote;

    plait_socket_copy_address(&remote, &sockaddr->any);
    plait_socket_unmap(&remote);
    return plait_socket_dial(iface, NULL, &remote, lane, reason);
}

const plait_uct_component_t plait_component = {
    .abi = PLAIT_UCT_ABI,
    .kind = PLAIT_UCT_CM,
    .name = "sockcm",
    .transport = "tcp",
    .ops = {PLAIT_SOCKET_OPS, .open = plait_socket_open, .listen = plait_socket_listen,
            .unlisten = plait_socket_unlisten, .dial = dial},
};
