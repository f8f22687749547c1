/* Unexpected messages: finding the oldest that a receive or a probe takes.
 *
 * A message can be asked for with any mask, so each shape of selector needs an index of its own.
 * There are a few. A shape without one borrows an index that compares only bits of its own, or else
 * scans. It takes over the index that was used longest ago once that has cost more than building it
 * will. */
#include "core/proto/message.h"

#define SCANS_PER_BUILD 4
#define FEW_ARRIVALS 8 /* which cost less to scan than to index */

PLAIT_HOT void plait_match_add_arrival(plait_worker_t *worker, plait_arrival_t *arrival)
{
    arrival->place = PLAIT_ARRIVAL_UNMATCHED;
    arrival->indexed = 0;
    plait_list_append(&proto_of(worker)->matching.unexpected, &arrival->call.link);
    worker->stat.head->unexpected++;
}

static PLAIT_APART void unindex(plait_worker_t *worker, plait_arrival_t *arrival)
{
    plait_match_hide_arrival(worker, arrival);
    for (unsigned i = 0; i < PLAIT_ARRIVAL_INDEXES; i++) {
        if ((arrival->indexed >> i & 1) != 0) {
            plait_multimap_remove(&proto_of(worker)->matching.indexes[i].table,
                                  &arrival->by_tag[i]);
        }
    }
}

PLAIT_HOT void plait_match_remove_arrival(plait_worker_t *worker, plait_arrival_t *arrival)
{
    arrival->place = PLAIT_ARRIVAL_LOOSE;
    if (arrival->indexed != 0) {
        unindex(worker, arrival);
    }
    plait_list_remove(&arrival->call.link);
    worker->stat.head->unexpected--;
}

static bool takes(const plait_selector_t *wants, const plait_arrival_t *arrival)
{
    return plait_selector_takes(wants, arrival->message.tag, plait_arrival_session(arrival));
}

/* An index has the oldest messages, up to some point in the list. */
static void catch_up(plait_matching_t *matching, unsigned number)
{
    plait_arrival_index_t *index = &matching->indexes[number];
    plait_list_t *link = matching->unexpected.prev;

    while (link != &matching->unexpected && (plait_arrival_at(link)->indexed >> number & 1) == 0) {
        link = link->prev;
    }
    for (link = link->next; link != &matching->unexpected; link = link->next) {
        plait_arrival_t *arrival = plait_arrival_at(link);
        const plait_session_t *source = index->by_source ? plait_arrival_session(arrival) : NULL;

        arrival->indexed |= (uint8_t)(1U << number);
        plait_multimap_insert(&index->table, &arrival->by_tag[number],
                              plait_match_key(arrival->message.tag, index->mask, source));
    }
}

static plait_arrival_t *look_up(plait_matching_t *matching, unsigned number,
                                const plait_selector_t *wants)
{
    plait_arrival_index_t *index = &matching->indexes[number];
    uint64_t key =
        plait_match_key(wants->tag, index->mask, index->by_source ? wants->source : NULL);

    index->used_at = ++matching->lookups;
    catch_up(matching, number);
    for (plait_entry_t *entry = plait_multimap_find(&index->table, key); entry != NULL;
         entry = plait_multimap_next(entry)) {
        plait_arrival_t *arrival = plait_container_of(entry - number, plait_arrival_t, by_tag);

        if (takes(wants, arrival)) {
            return arrival;
        }
        matching->scanned++;
    }
    return NULL;
}

static void reassign(plait_matching_t *matching, unsigned number, const plait_selector_t *wants)
{
    plait_arrival_index_t *index = &matching->indexes[number];

    if (index->table.keys > 0) {
        plait_list_for_each (link, &matching->unexpected) {
            plait_arrival_at(link)->indexed &= (uint8_t) ~(1U << number);
        }
    }
    plait_multimap_cleanup(&index->table);
    plait_multimap_init(&index->table);
    index->mask = wants->mask;
    index->by_source = wants->source != NULL;
    matching->scanned = 0;
}

static plait_arrival_t *scan(plait_matching_t *matching, const plait_selector_t *wants)
{
    plait_list_for_each (link, &matching->unexpected) {
        if (takes(wants, plait_arrival_at(link))) {
            return plait_arrival_at(link);
        }
        matching->scanned++;
    }
    return NULL;
}

/* The index that tells the most apart, of those that keep together all that the selector takes. */
static plait_arrival_t *borrow_or_scan(plait_matching_t *matching, const plait_selector_t *wants)
{
    unsigned best = 0;
    int most_bits = 0;

    for (unsigned i = 0; i < PLAIT_ARRIVAL_INDEXES; i++) {
        const plait_arrival_index_t *index = &matching->indexes[i];
        int bits = __builtin_popcountll(index->mask) + index->by_source;

        if ((index->mask & ~wants->mask) == 0 && (!index->by_source || wants->source != NULL) &&
            bits > most_bits) {
            best = i;
            most_bits = bits;
        }
    }
    return most_bits > 0 ? look_up(matching, best, wants) : scan(matching, wants);
}

static PLAIT_APART plait_arrival_t *search(plait_worker_t *worker, const plait_selector_t *wants)
{
    plait_matching_t *matching = &proto_of(worker)->matching;
    unsigned stalest = 0;

    if (worker->stat.head->unexpected <= FEW_ARRIVALS) {
        return scan(matching, wants);
    }
    for (unsigned i = 0; i < PLAIT_ARRIVAL_INDEXES; i++) {
        const plait_arrival_index_t *index = &matching->indexes[i];

        if (index->used_at != 0 && index->mask == wants->mask &&
            index->by_source == (wants->source != NULL)) {
            return look_up(matching, i, wants);
        }
        stalest = index->used_at < matching->indexes[stalest].used_at ? i : stalest;
    }
    if (matching->indexes[stalest].used_at != 0 &&
        matching->scanned / SCANS_PER_BUILD < worker->stat.head->unexpected) {
        return borrow_or_scan(matching, wants);
    }
    reassign(matching, stalest, wants);
    return look_up(matching, stalest, wants);
}

PLAIT_HOT plait_arrival_t *plait_match_find_arrival(plait_worker_t *worker,
                                                    const plait_selector_t *wants)
{
    plait_matching_t *matching = &proto_of(worker)->matching;

    if (plait_list_empty(&matching->unexpected)) {
        return NULL;
    }
    plait_arrival_t *oldest = plait_arrival_at(matching->unexpected.next);

    return takes(wants, oldest) ? oldest : search(worker, wants);
}
