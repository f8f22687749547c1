/* Accesses to a peer's memory that is mapped here, which are done before their post returns. */
#ifndef PLAIT_CORE_MAPPED_H
#define PLAIT_CORE_MAPPED_H

#include "core/connect/offer.h"
#include "core/memory/region.h"

/* It would overtake what a fence has put before it, unless all that is known to be applied. A key
 * that is revoked goes the long way, to be refused like any other. */
static inline bool plait_mapped_is_open(const plait_session_t *session, const plait_rkey_t *rkey)
{
    return rkey->mapped != NULL && session->barriers == 0 &&
           session->fenced_seq <= session->records.acked &&
           __atomic_load_n(rkey->mapped->live, __ATOMIC_ACQUIRE) != 0;
}

static inline uint8_t *plait_mapped_at(const plait_rkey_t *rkey, uint64_t remote)
{
    return (uint8_t *)rkey->mapped->address + (remote - rkey->facts.address);
}

/* Asked after the access: one that came too late went to pages that nobody else has. */
static inline plait_status_t plait_mapped_end(plait_worker_t *worker, const plait_rkey_t *rkey,
                                              size_t length)
{
    if (rkey->iface_index < worker->self_index) {
        worker->ifaces[rkey->iface_index].direct_bytes += length;
    }
    return __atomic_load_n(rkey->mapped->live, __ATOMIC_ACQUIRE) != 0
               ? PLAIT_OK
               : plait_fail(PLAIT_ERR_ACCESS, "the peer has unmapped the region");
}

static inline plait_status_t plait_mapped_report(plait_op_t *op, const plait_op_params_t *params,
                                                 plait_status_t status)
{
    plait_op_end(op, params, status, 0);
    if (status != PLAIT_OK && op != NULL) {
        op->effect = PLAIT_EFFECT_MAYBE;
    }
    return status;
}

/* The memory of a plain access to a mapped region, which is then little more than a copy. Anything
 * out of the ordinary gets NULL, and goes the long way. */
static PLAIT_HOT uint8_t *plait_shortcut(const plait_ep_t *ep, const plait_rkey_t *rkey,
                                         unsigned right, const void *local, uint64_t remote,
                                         size_t length, const plait_op_params_t *params)
{
    const plait_session_t *session;

    if (ep->worker->locked || rkey == NULL ||
        (params != NULL &&
         (params->size != sizeof *params || params->layout != PLAIT_LAYOUT_BYTES ||
          (params->flags & PLAIT_OP_NOTIFY) != 0)) ||
        !plait_is_host(local, params != NULL ? params->memory_type : PLAIT_MEMORY_AUTO)) {
        return NULL;
    }
    session = ep->session;
    return session != NULL && session->status == PLAIT_OK &&
                   session->sending == PLAIT_SENDING_OPEN && plait_mapped_is_open(session, rkey) &&
                   ep->peer != NULL && ep->peer->context == rkey->facts.context &&
                   plait_region_allows(&rkey->facts, right, remote, length)
               ? plait_mapped_at(rkey, remote)
               : NULL;
}

static inline plait_status_t plait_shortcut_end(const plait_ep_t *ep, const plait_rkey_t *rkey,
                                                size_t length, const plait_op_params_t *params,
                                                plait_op_t *op)
{
    return plait_mapped_report(op, params, plait_mapped_end(ep->worker, rkey, length));
}

/* For any access that plait_mapped_is_open() allows. Sets the last error. */
plait_status_t plait_mapped_apply(plait_post_t *post);

#endif
