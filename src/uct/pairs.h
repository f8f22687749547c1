/* PCI bus ids as people and drivers write them, and the pairs of PLAIT_GPU_NICS. */
#ifndef PLAIT_UCT_PAIRS_H
#define PLAIT_UCT_PAIRS_H

#include "base/span.h"
#include <plait/plait.h>

/* Domain, bus, device and function, packed so that ids sort as they are written. */
typedef uint64_t plait_bus_id_t;

#define PLAIT_NO_BUS_ID UINT64_MAX

static inline plait_bus_id_t plait_bus_id(uint64_t domain, uint64_t bus, uint64_t device,
                                          uint64_t function)
{
    return domain << 16 | bus << 8 | device << 3 | function;
}

/* Reads "10:1c.0", "0000:10:1c.0" or "00000000:10:1C.0". Anything else is PLAIT_NO_BUS_ID. */
plait_bus_id_t plait_bus_id_parse(plait_span_t text);
void plait_bus_id_print(plait_bus_id_t id, char text[PLAIT_NAME_SIZE]);

/* A cursor over "GPU=NIC,NIC,GPU=NIC": a NIC belongs to the last GPU before it. */
typedef struct plait_pairs {
    const char *rest;
    plait_bus_id_t gpu;
    plait_span_t nic;
    const char *fault; /* why it stopped early, or NULL */
} plait_pairs_t;

plait_pairs_t plait_pairs(const char *setting);
bool plait_pairs_next(plait_pairs_t *pairs);

#endif
