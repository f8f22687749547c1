/* Choosing the GID that a lane sends from. */
#include "plugins/verbs/rules.h"

#include <string.h>

/* Worst first. */
typedef enum family {
    FAMILY_NONE,
    FAMILY_LINK_LOCAL,
    FAMILY_IPV6,
    FAMILY_IPV4
} family_t;

static family_t family_of(const union ibv_gid *gid)
{
    struct in6_addr ip;

    memcpy(&ip, gid->raw, sizeof(ip));
    if (IN6_IS_ADDR_LINKLOCAL(&ip)) {
        return gid->global.interface_id != 0 ? FAMILY_LINK_LOCAL : FAMILY_NONE;
    }
    if (IN6_IS_ADDR_UNSPECIFIED(&ip)) {
        return FAMILY_NONE;
    }
    return IN6_IS_ADDR_V4MAPPED(&ip) ? FAMILY_IPV4 : FAMILY_IPV6;
}

bool plait_verbs_gid_is(const union ibv_gid *gid, const plait_sockaddr_t *address)
{
    if (address->any.sa_family == AF_INET) {
        return family_of(gid) == FAMILY_IPV4 &&
               memcmp(gid->raw + 12, &address->v4.sin_addr, sizeof(address->v4.sin_addr)) == 0;
    }
    return address->any.sa_family == AF_INET6 &&
           memcmp(gid->raw, &address->v6.sin6_addr, sizeof(gid->raw)) == 0;
}

/* Zero for one that cannot serve. An InfiniBand GID is no IP address, whatever it looks like. */
static unsigned merit(const struct ibv_gid_entry *entry, const plait_sockaddr_t *source,
                      const struct ibv_gid_entry *peer)
{
    family_t family = family_of(&entry->gid);
    bool roce = entry->gid_type != IBV_GID_TYPE_IB;

    if (family == FAMILY_NONE || (peer != NULL && roce != (peer->gid_type != IBV_GID_TYPE_IB))) {
        return 0;
    }
    if (!roce) {
        return 1;
    }
    if (peer != NULL && (family != family_of(&peer->gid) || entry->gid_type > peer->gid_type)) {
        return 0;
    }

    bool routed =
        source != NULL && family != FAMILY_LINK_LOCAL && plait_verbs_gid_is(&entry->gid, source);

    return (routed ? 16U : 0) + (family != FAMILY_LINK_LOCAL ? 8U : 0) +
           (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 4U : 0) + family;
}

const struct ibv_gid_entry *plait_verbs_gid_choose(const struct ibv_gid_entry *table, size_t count,
                                                   uint32_t port, const plait_sockaddr_t *source,
                                                   const struct ibv_gid_entry *peer)
{
    const struct ibv_gid_entry *best = NULL;
    unsigned most = 0;

    for (size_t i = 0; i < count; i++) {
        unsigned value = table[i].port_num == port ? merit(&table[i], source, peer) : 0;

        if (value > most) {
            best = &table[i];
            most = value;
        }
    }
    return best;
}
