/* A message whose buffer is in a region that Plait allocated, and whose sink is on the same host.
 * The sink maps that region and copies by itself: once, and with no system call.
 *
 * A copy begins, and afterwards counts, only if the region is live and its owner has taken no such
 * message back since it offered this one. Otherwise the data moves as from any other memory. */
#include "base/minmax.h"
#include "core/bulk/bulk.h"
#include <sys/resource.h>

#define VIEWS 32         /* regions that a session keeps mapped */
#define WORKER_VIEWS 256 /* and all of a worker's sessions */

/* Mapping costs several copies. So many offers pass before a live view gives way to another, or one
 * that could not be mapped is tried again. */
#define PATIENCE 256

typedef struct view {
    uint64_t region;
    uint64_t noted; /* zero while the entry is free */
    uint64_t since; /* the first message that `way` is true for; later ones have higher ids */
    uint64_t refused_until;
    plait_uct_memory_t *memory; /* NULL until it is first read */
    plait_wire_view_t way;
} view_t;

typedef struct plait_views {
    plait_worker_t *worker;
    uint64_t notes;
    uint64_t kept_until;
    plait_presence_t *presence; /* the peer's, which has the operations that mapped all these */
    view_t items[VIEWS];
} plait_views_t;

bool plait_view_offer(const plait_operation_t *operation, plait_wire_readable_t *offer)
{
    const plait_buffer_t *buffer = &operation->buffer;

    return buffer->layout == PLAIT_LAYOUT_BYTES &&
           plait_region_locate(
               operation->worker->context, operation->session->records.carrier->iface->component,
               (plait_bytes_t){buffer->bytes, buffer->length}, &offer->place, &offer->view);
}

static view_t *find(plait_views_t *views, uint64_t region)
{
    for (unsigned i = 0; views != NULL && i < VIEWS; i++) {
        if (views->items[i].region == region && views->items[i].noted != 0) {
            return &views->items[i];
        }
    }
    return NULL;
}

static bool is_live(const view_t *view)
{
    return __atomic_load_n(view->memory->live, __ATOMIC_ACQUIRE) != 0;
}

static void drop(const plait_views_t *views, view_t *view)
{
    if (view->memory != NULL) {
        views->presence->ops->detach(view->memory);
        bulk_of(views->worker)->views--;
    }
    *view = (view_t){0};
}

/* Drops the views of regions that have gone, and now and then the one that was named longest ago.
 * Returns a free entry, or NULL. */
static view_t *make_room(plait_views_t *views)
{
    view_t *oldest = views->items;

    for (view_t *view = views->items; view < views->items + VIEWS; view++) {
        if (view->memory != NULL && !is_live(view)) {
            drop(views, view);
        }
        oldest = view->noted < oldest->noted ? view : oldest;
    }
    if (oldest->memory != NULL) {
        if (views->notes < views->kept_until) {
            return NULL;
        }
        views->kept_until = views->notes + PATIENCE;
    }
    drop(views, oldest);
    return oldest;
}

void plait_views_note(plait_session_t *session, uint64_t id, const plait_wire_readable_t *offer)
{
    plait_views_t *views = bulk_of(session)->views;
    uint64_t region = offer->place.region;
    uint64_t withdrawals = offer->view.withdrawals;

    if (views == NULL && (views = bulk_of(session)->views = calloc(1, sizeof *views)) == NULL) {
        return;
    }
    view_t *view = find(views, region);

    views->worker = session->worker;
    views->notes++;
    if (view == NULL && (view = make_room(views)) != NULL) {
        *view = (view_t){.region = region, .since = id, .way = offer->view};
    }
    if (view == NULL) {
        return;
    }
    view->noted = views->notes;
    if (view->way.withdrawals != withdrawals) {
        view->way.withdrawals = withdrawals;
        view->since = id;
    }
}

void plait_views_cleanup(plait_session_t *session)
{
    plait_views_t *views = bulk_of(session)->views;

    if (views == NULL) {
        return;
    }
    for (unsigned i = 0; i < VIEWS; i++) {
        drop(views, &views->items[i]);
    }
    if (views->presence != NULL) {
        plait_presence_put(views->presence);
    }
    free(views);
    bulk_of(session)->views = NULL;
}

/* The program has not asked for a view, so none may take what it could run short of. */
static bool can_afford_view(plait_worker_t *worker)
{
    struct rlimit space;

    return bulk_of(worker)->views < WORKER_VIEWS && getrlimit(RLIMIT_AS, &space) == 0 &&
           space.rlim_cur == RLIM_INFINITY;
}

static bool attach(plait_session_t *session, view_t *view, const plait_uct_ops_t *ops)
{
    plait_views_t *views = bulk_of(session)->views;

    if (views->presence == NULL) {
        views->presence = plait_presence_get(session->worker->context, ops,
                                             session->ep->peer->context, view->way.presence);
    }
    return views->presence != NULL &&
           views->presence->ops->attach(view->way.key, view->way.length, false, &view->memory) ==
               PLAIT_OK;
}

static bool map(plait_session_t *session, view_t *view, const plait_uct_ops_t *ops)
{
    const plait_views_t *views = bulk_of(session)->views;

    if (ops->attach == NULL || views->notes < view->refused_until) {
        return false;
    }
    if (!can_afford_view(session->worker) || !attach(session, view, ops)) {
        view->refused_until = views->notes + PATIENCE;
        return false;
    }
    bulk_of(session->worker)->views++;
    return true;
}

static bool is_on_offer(const plait_views_t *views, view_t *view)
{
    if (!is_live(view)) {
        drop(views, view);
        return false;
    }
    return plait_presence_withdrawals(views->presence->memory) == view->way.withdrawals;
}

bool plait_view_read(plait_operation_t *operation, const plait_lane_t *lane, plait_range_t range)
{
    plait_views_t *views = bulk_of(operation->session)->views;
    const plait_wire_place_t place = ((const plait_message_sink_t *)operation)->place;
    view_t *view = find(views, place.region);

    if (view == NULL || operation->id < view->since ||
        range.end > plait_excess(view->way.length, place.offset) ||
        (view->memory == NULL && !map(operation->session, view, lane->ops)) ||
        !is_on_offer(views, view)) {
        return false;
    }
    plait_status_t status =
        plait_buffer_write(&operation->buffer, range.start,
                           (const uint8_t *)view->memory->address + place.offset + range.start,
                           range.end - range.start);

    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return is_on_offer(views, view) && status == PLAIT_OK;
}
