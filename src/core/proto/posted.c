/* Posted receives: finding the oldest that takes a message.
 *
 * The oldest few are tried in turn. Failing that, all go in one table, each under the bits that it
 * compares. A message is looked up once for every shape that is posted now. */
#include "core/op/rows.h"
#include "core/proto/message.h"

#define SHAPES_RECALLED 64 /* a shape that is further back starts again, which costs a lookup */

static plait_operation_t *leader_at(plait_list_t *link)
{
    return &plait_container_of(link, plait_receive_t, posted.shape_link)->operation;
}

static void join_shape(plait_matching_t *matching, plait_posting_t *posting)
{
    plait_list_t *link = matching->shapes.prev;

    for (unsigned i = 0; i < SHAPES_RECALLED && link != &matching->shapes; i++, link = link->prev) {
        plait_posting_t *leader = &plait_receive_of(leader_at(link))->posted;

        if (leader->wants.mask == posting->wants.mask &&
            (leader->wants.source == NULL) == (posting->wants.source == NULL)) {
            plait_list_append(&leader->alike, &posting->alike);
            plait_list_init(&posting->shape_link);
            return;
        }
    }
    plait_list_init(&posting->alike);
    plait_list_append(&matching->shapes, &posting->shape_link);
    posting->shape_order = posting->order;
}

static void leave_shape(plait_posting_t *posting)
{
    if (!plait_list_empty(&posting->shape_link) && !plait_list_empty(&posting->alike)) {
        plait_posting_t *heir = plait_container_of(posting->alike.next, plait_posting_t, alike);

        plait_list_append(&posting->shape_link, &heir->shape_link);
        heir->shape_order = posting->shape_order;
    }
    plait_list_remove(&posting->shape_link);
    plait_list_remove(&posting->alike);
}

static void index_receives(plait_matching_t *matching)
{
    plait_list_t *link = matching->posted.prev;

    while (link != &matching->posted &&
           plait_receive_of(plait_operation_at(link))->posted.order == 0) {
        link = link->prev;
    }
    for (link = link->next; link != &matching->posted; link = link->next) {
        plait_operation_t *operation = plait_operation_at(link);
        const plait_selector_t *wants = &plait_receive_of(operation)->posted.wants;

        operation->flags &= ~(uint32_t)PLAIT_OPERATION_PLAIN;
        plait_receive_of(operation)->posted.order = ++matching->last_order;
        join_shape(matching, &plait_receive_of(operation)->posted);
        plait_multimap_insert(&matching->receives, &operation->entry,
                              plait_match_key(wants->tag, wants->mask, wants->source));
    }
}

static PLAIT_APART void untie(plait_operation_t *operation)
{
    plait_stat_forget_last(operation);
    plait_stat_hide(operation);
    if (plait_receive_of(operation)->posted.order != 0) {
        plait_multimap_remove(&proto_of(operation->worker)->matching.receives, &operation->entry);
        leave_shape(&plait_receive_of(operation)->posted);
    }
    if (plait_receive_of(operation)->posted.wants.source != NULL) {
        plait_list_remove(&plait_receive_of(operation)->posted.source_link);
    }
}

PLAIT_HOT void plait_match_unpost(plait_operation_t *operation)
{
    if ((operation->flags & PLAIT_OPERATION_PLAIN) == 0) {
        untie(operation);
    }
    operation->worker->stat.head->receives--;
    plait_operation_unpost(operation);
}

static plait_operation_t *oldest_of_shape(const plait_matching_t *matching,
                                          const plait_selector_t *shape, uint64_t tag,
                                          const plait_session_t *session)
{
    uint64_t key = plait_match_key(tag, shape->mask, shape->source != NULL ? session : NULL);

    for (plait_entry_t *entry = plait_multimap_find(&matching->receives, key); entry != NULL;
         entry = plait_multimap_next(entry)) {
        plait_operation_t *operation = plait_container_of(entry, plait_operation_t, entry);

        if (plait_selector_takes(&plait_receive_of(operation)->posted.wants, tag, session)) {
            return operation;
        }
    }
    return NULL;
}

static PLAIT_APART plait_operation_t *search(plait_matching_t *matching, uint64_t tag,
                                             const plait_session_t *session)
{
    plait_operation_t *oldest = NULL;
    plait_list_t *next = matching->posted.next->next;

    for (unsigned i = 1; i < PLAIT_FEW_RECEIVES; i++, next = next->next) {
        if (next == &matching->posted) {
            return NULL;
        }
        if (plait_selector_takes(&plait_receive_of(plait_operation_at(next))->posted.wants, tag,
                                 session)) {
            plait_stat_forget_last(plait_operation_at(next));
            return plait_operation_at(next);
        }
    }
    index_receives(matching);
    plait_list_for_each (link, &matching->shapes) {
        const plait_posting_t *leader = &plait_receive_of(leader_at(link))->posted;

        if (oldest != NULL && plait_receive_of(oldest)->posted.order < leader->shape_order) {
            break;
        }
        plait_operation_t *operation = oldest_of_shape(matching, &leader->wants, tag, session);

        if (operation != NULL && (oldest == NULL || plait_receive_of(operation)->posted.order <
                                                        plait_receive_of(oldest)->posted.order)) {
            oldest = operation;
        }
    }
    return oldest;
}

PLAIT_HOT plait_operation_t *plait_match_take_receive(plait_session_t *session, uint64_t tag)
{
    plait_matching_t *matching = &proto_of(session->worker)->matching;
    plait_operation_t *operation = plait_operation_first(&matching->posted);

    if (operation != NULL &&
        !plait_selector_takes(&plait_receive_of(operation)->posted.wants, tag, session)) {
        operation = search(matching, tag, session);
    }
    if (operation != NULL) {
        plait_match_unpost(operation);
    }
    return operation;
}

void plait_match_end_source(plait_session_t *session, plait_status_t why)
{
    while (!plait_list_empty(&plait_proto_busy(session)->receives)) {
        plait_operation_t *operation = &plait_container_of(plait_proto_busy(session)->receives.next,
                                                           plait_receive_t, posted.source_link)
                                            ->operation;

        plait_match_unpost(operation);
        plait_order_attach(operation, session);
        plait_operation_finish(operation, why, PLAIT_EFFECT_NONE);
    }
}
