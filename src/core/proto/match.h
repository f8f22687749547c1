/* What a worker keeps for tag matching: its posted receives and its unexpected messages.
 *
 * Each is a list in order of arrival, and most traffic matches the oldest entry. Only when that
 * fails do entries go into hash tables, so the cost of a match does not grow with the lists. */
#ifndef PLAIT_CORE_PROTO_MATCH_H
#define PLAIT_CORE_PROTO_MATCH_H

#include "base/multimap.h"

#define PLAIT_ARRIVAL_INDEXES 4 /* MPI has as many masks: exact, any source, any tag, and both */
#define PLAIT_FEW_RECEIVES 8    /* to look at these costs less than to put one in the table */

/* The messages that a receive or a probe accepts. */
typedef struct plait_selector {
    uint64_t tag;
    uint64_t mask;
    struct plait_session *source; /* NULL for any */
} plait_selector_t;

/* A posted receive. Those with one mask, and all with a source or all without, are of one shape. */
typedef struct plait_posting {
    plait_selector_t wants;
    uint64_t order; /* zero until it is indexed */
    plait_list_t alike;
    plait_list_t shape_link; /* these two are used by the oldest of a shape */
    uint64_t shape_order;    /* no receive of this shape or a later one is older */
    plait_list_t source_link;
} plait_posting_t;

/* The unexpected messages, by the bits that selectors of one shape compare. */
typedef struct plait_arrival_index {
    uint64_t mask;
    bool by_source;
    uint64_t used_at; /* zero while it serves no shape */
    plait_multimap_t table;
} plait_arrival_index_t;

typedef struct plait_matching {
    plait_list_t posted;
    plait_list_t unexpected;

    uint64_t last_order;
    plait_list_t shapes;
    plait_multimap_t receives;

    uint64_t lookups;
    size_t scanned; /* messages passed over for want of an index, since one was last given out */
    plait_arrival_index_t indexes[PLAIT_ARRIVAL_INDEXES];
} plait_matching_t;

static inline bool plait_selector_takes_tag(const plait_selector_t *wants, uint64_t tag)
{
    return ((tag ^ wants->tag) & wants->mask) == 0;
}

static inline bool plait_selector_takes(const plait_selector_t *wants, uint64_t tag,
                                        const struct plait_session *source)
{
    return plait_selector_takes_tag(wants, tag) &&
           (wants->source == NULL || wants->source == source);
}

void plait_matching_init(plait_matching_t *matching);
void plait_matching_cleanup(plait_matching_t *matching);

#endif
