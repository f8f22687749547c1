/* op/: the life of an operation: posted, moved from stage to stage, and finished exactly once.
 *
 * It owns the head that all operations share, a session's list for each stage, deadlines, and how
 * an outcome reaches the application. What an operation does is its type's business, and the state
 * for that follows the head in the same storage. */
#ifndef PLAIT_CORE_OP_OPERATION_H
#define PLAIT_CORE_OP_OPERATION_H

#include "core/connect/session.h"

/* What an operation waits for. A session has one list for each of its stages. */
typedef enum plait_stage {
    PLAIT_STAGE_QUEUED,     /* its turn, credit, room, or a fence */
    PLAIT_STAGE_PARKED,     /* stream credit, out of the queue's way */
    PLAIT_STAGE_STALLED,    /* credit for a message, likewise */
    PLAIT_STAGE_NOTIFYING,  /* credit for the notice of a put or get that has succeeded */
    PLAIT_STAGE_HELD_BACK,  /* its records to reach a lane */
    PLAIT_STAGE_AWAITING,   /* the peer's answer */
    PLAIT_STAGE_COPYING,    /* progress to copy it through a mapping */
    PLAIT_STAGE_SOURCING,   /* a lane to take its chunks */
    PLAIT_STAGE_PACKING,    /* room for its packed pieces */
    PLAIT_STAGE_LENDING,    /* progress to lend its next piece */
    PLAIT_STAGE_SINKING,    /* chunks or packed pieces */
    PLAIT_STAGE_READING,    /* chunks, or progress to read the peer's buffer itself */
    PLAIT_STAGE_BORROWING,  /* progress to copy what its source has lent */
    PLAIT_STAGE_MOVING,     /* its lanes' devices */
    PLAIT_STAGE_ASSEMBLING, /* the rest of an eager message */
    PLAIT_STAGE_STREAMING,  /* stream bytes */
    PLAIT_STAGE_CONFIRMING, /* the peer to confirm a record number */
    PLAIT_STAGE_CLOSING,    /* the session's other operations */
    PLAIT_SESSION_STAGES,
    PLAIT_STAGE_POSTED = PLAIT_SESSION_STAGES, /* a match */
    PLAIT_STAGE_LOOSE,                         /* on no list */
    PLAIT_STAGE_FINISHED
} plait_stage_t;

/* Above the PLAIT_OP_* flags. */
enum {
    PLAIT_OPERATION_POSTING = 1 << 16,  /* its post has not returned, so it must not call back */
    PLAIT_OPERATION_POOLED = 1 << 17,   /* Plait's own storage, so only a flush can report on it */
    PLAIT_OPERATION_ATTACHED = 1 << 18, /* see plait_operation_attach() */
    PLAIT_OPERATION_TIMED = 1 << 19,    /* it has `deadline` */
    PLAIT_OPERATION_SHOWN = 1 << 20,    /* it has `row` */
    PLAIT_OPERATION_NOTABLE = 1 << 21,  /* it may need a row when its post returns */
    PLAIT_OPERATION_BEGUN = 1 << 22,    /* some of it has been numbered or written */
    PLAIT_OPERATION_TOUCHED = 1 << 23,  /* a device or a copy may have changed memory */
    PLAIT_OPERATION_TRANSFER = 1 << 24, /* its plait_transfer_t is valid */
    PLAIT_OPERATION_FOLLOWED = 1 << 25, /* a step follows its success, so it awaits that */
    PLAIT_OPERATION_PLAIN = 1 << 26, /* a posted receive of host bytes: no entry, row or deadline */
    PLAIT_OPERATION_USER_FLAGS = (1 << 9) - 1
};

typedef struct plait_operation plait_operation_t;

/* One kind of operation. Any function that does not apply to it is NULL. */
typedef struct plait_operation_type {
    /* Readable. */
    const char *subject; /* for a failure's reason: "a put to" */
    plait_stat_op_kind_t shown_as;
    bool has_buffer;
    bool outgoing;  /* it passes through the queue, and a graceful close waits for it */
    bool one_sided; /* fences order it, and a flush reports its failure if nothing else can */

    /* At the head of the queue. Does what it can, and returns whether the operation has left. The
     * second is called instead while no record can be numbered. */
    bool (*start)(plait_operation_t *operation);
    bool (*start_without_room)(plait_operation_t *operation);
    /* The peer's DONE says that all went well. False if `result` is malformed. */
    bool (*answered)(plait_operation_t *operation, plait_bytes_t result);
    /* A transfer has filled its buffer. */
    void (*filled)(plait_operation_t *operation);
    /* Tells the peer what it must know of an early end, and calls plait_operation_give_up(). */
    void (*abort)(plait_operation_t *operation, plait_status_t status);
    /* Cuts the ties of one that is attached and is ending. Returns a failure that takes the place
     * of `status`, or PLAIT_OK. */
    plait_status_t (*release)(plait_operation_t *operation, plait_status_t status);
    /* Sets the last error for a failure, if it knows better than plait_failure_explain(). */
    bool (*explain)(plait_operation_t *operation);
    /* For plait_stat: what it waits for when it first awaits the peer. */
    plait_stat_wait_t (*awaits)(const plait_operation_t *operation);
} plait_operation_type_t;

struct plait_operation {
    /* The head of plait_op_t. */
    plait_status_t status;
    plait_effect_t effect;
    /* Open. */
    uint64_t tag;
    size_t length;
    /* Private. */
    void *user;
    plait_call_t call; /* its link also puts the operation on its stage's list */
    plait_op_callback_t callback;

    /* Readable. */
    plait_worker_t *worker;
    plait_session_t *session;
    const plait_operation_type_t *type;
    uint16_t stage;

    /* Open, to its type and the layers that work for that. */
    int16_t result; /* the status to report; before the end, a failure that is kept for it */
    uint32_t flags;
    plait_buffer_t buffer;
    plait_entry_t entry; /* in posted receives or in exchanges */
    /* The rest of these are unset until it is attached. */
    uint64_t id;    /* of its exchange, or zero */
    size_t offset;  /* bytes done, where they go in order; while reading, bytes asked for */
    void *owned;    /* freed at the end */
    uint64_t seq;   /* the record that it waits for */
    uint32_t epoch; /* see order/unreported.h */

    /* Private. */
    plait_timer_t deadline;
    plait_stat_row_t *row;
};

_Static_assert(offsetof(plait_operation_t, call) == offsetof(plait_op_t, opaque),
               "the heads agree");

/* A failure's reason overwrites the storage from `buffer` on, but for so many bytes at its end. */
#define PLAIT_OPERATION_TAIL 24

/* Use on each structure that extends the head. */
#define PLAIT_OPERATION_FITS(type)                                                                 \
    _Static_assert(sizeof(type) <= sizeof(plait_op_t), #type " fits a plait_op_t")

/* What a session needs only while it has operations or messages under way. An idle one shares its
 * worker's, which stays empty. Higher layers extend it as they do a session. */
typedef struct plait_busy {
    /* Readable. */
    plait_session_t *session;
    /* Private. */
    plait_list_t lists[PLAIT_SESSION_STAGES - 1]; /* of each stage after the queue */
} plait_busy_t;

typedef struct plait_op_worker {
    plait_connect_worker_t below;
    plait_list_t completed; /* for plait_worker_collect() */
    plait_pool_t pool;
    plait_busy_t *idle;
    size_t busy_size;
    void (*init_busy)(plait_busy_t *busy);
} plait_op_worker_t;

typedef struct plait_op_session {
    plait_connect_session_t below;
    /* Readable. */
    plait_busy_t *busy;
    /* Private. */
    plait_list_t queue;
} plait_op_session_t;

#define op_of(handle)                                                                              \
    _Generic(*(handle), PLAIT_PART(handle, plait_worker_t, plait_op_worker_t),                     \
             PLAIT_PART(handle, plait_session_t, plait_op_session_t))

/* ---- stages.c: a session's lists ---- */

/* `init_busy` gets `busy_size` zeroed bytes. False without memory; it is cleaned up either way. */
bool plait_stages_init(plait_worker_t *worker, size_t busy_size,
                       void (*init_busy)(plait_busy_t *busy));
void plait_stages_cleanup(plait_worker_t *worker);
void plait_stages_init_session(plait_session_t *session);

/* Gives the session lists of its own, unless it has them. On false it is out of memory. */
bool plait_session_make_busy(plait_session_t *session);
bool plait_stages_are_empty(const plait_session_t *session);

/* Frees them. All must be empty, and nothing of the session's may be on the stack. */
void plait_session_make_idle(plait_session_t *session);

static inline bool plait_session_is_busy(const plait_session_t *session)
{
    return op_of(session)->busy->session != NULL;
}

static inline plait_list_t *plait_stage_list(const plait_session_t *session, plait_stage_t stage)
{
    return stage == PLAIT_STAGE_QUEUED ? &op_of(session)->queue
                                       : &op_of(session)->busy->lists[stage - 1];
}

static inline bool plait_stage_is_empty(const plait_session_t *session, plait_stage_t stage)
{
    return plait_list_empty(plait_stage_list(session, stage));
}

static inline plait_operation_t *plait_operation_at(plait_list_t *link)
{
    return plait_container_of(link, plait_operation_t, call.link);
}

static inline plait_list_t *plait_operation_link(const plait_operation_t *operation)
{
    return plait_unconst(&operation->call.link);
}

/* The first of a list of operations, or NULL. */
static inline plait_operation_t *plait_operation_first(plait_list_t *list)
{
    return plait_list_empty(list) ? NULL : plait_operation_at(list->next);
}

static inline plait_operation_t *plait_stage_first(const plait_session_t *session,
                                                   plait_stage_t stage)
{
    return plait_operation_first(plait_stage_list(session, stage));
}

/* ---- outcome.c ---- */

const plait_op_params_t *plait_op_params_convert(const plait_op_params_t *params,
                                                 plait_op_params_t *storage);

/* The parameters in this release's form, or NULL with the last error set. */
static inline const plait_op_params_t *plait_op_params(const plait_op_params_t *params,
                                                       plait_op_params_t *storage)
{
    static const plait_op_params_t defaults = {.size = sizeof defaults};

    if (params == NULL) {
        return &defaults;
    }
    return params->size == sizeof *params ? params : plait_op_params_convert(params, storage);
}

/* Stores the last error in an operation that has failed, and makes that the last error again. */
void plait_op_keep_reason(plait_op_t *op) __attribute__((cold));
void plait_op_recall_reason(const plait_op_t *op) __attribute__((cold));

/* Sets the last error: "SUBJECT PEER failedDETAIL: CAUSE". `session` may be NULL. */
void plait_failure_explain(const char *subject, const plait_session_t *session, const char *detail,
                           plait_status_t status);

/* Sets the last error for an operation that has failed, and stores it over `buffer`. */
void plait_operation_explain(plait_operation_t *operation) __attribute__((cold));

/* The callback of PLAIT_OP_QUEUE. */
void plait_op_enqueue(plait_op_t *op);

/* The outcome of a post that ended without becoming an operation. Either pointer may be NULL. A
 * failure has set the last error. */
static PLAIT_HOT plait_status_t plait_op_end(plait_op_t *op, const plait_op_params_t *params,
                                             plait_status_t status, size_t length)
{
    if (op != NULL) {
        op->effect = status == PLAIT_OK ? PLAIT_EFFECT_DONE : PLAIT_EFFECT_NONE;
        op->tag = 0;
        op->length = length;
        op->user = params != NULL ? params->user : NULL;
        op->status = status;
        if (plait_unlikely(status != PLAIT_OK)) {
            plait_op_keep_reason(op);
        }
    }
    return status;
}

/* ---- operation.c ---- */

/* Starts the head in this storage, all but its link. */
static PLAIT_HOT void plait_operation_init(plait_operation_t *operation, plait_worker_t *worker,
                                           const plait_operation_type_t *type,
                                           const plait_op_params_t *params, uint32_t flags)
{
    operation->status = PLAIT_PENDING;
    operation->tag = 0;
    operation->length = 0;
    operation->user = params->user;
    operation->callback = (flags & PLAIT_OPERATION_POOLED) != 0 ? NULL
                          : plait_unlikely((params->flags & PLAIT_OP_QUEUE) != 0)
                              ? plait_op_enqueue
                              : params->callback;
    operation->worker = worker;
    operation->session = NULL;
    operation->type = type;
    operation->stage = PLAIT_STAGE_LOOSE;
    operation->result = PLAIT_OK;
    operation->flags = (params->flags & PLAIT_OPERATION_USER_FLAGS) | flags;
}

/* Makes an operation in `op`, or in pooled storage if that is NULL. The post ends with
 * plait_operation_posted(). Only pooled storage can fail, with the last error set. */
plait_operation_t *plait_operation_begin(plait_worker_t *worker, const plait_operation_type_t *type,
                                         const plait_op_params_t *params, plait_op_t *op);

/* Returns the post's outcome. The operation must not be touched afterwards. */
plait_status_t plait_operation_posted(plait_operation_t *operation,
                                      const plait_op_params_t *params);

/* Ties it to a session, or to none. From then on its end calls its type's `release`. */
static inline void plait_operation_attach(plait_operation_t *operation, plait_session_t *session)
{
    operation->session = session;
    operation->flags |= PLAIT_OPERATION_ATTACHED;
    operation->id = 0;
    operation->offset = 0;
    operation->owned = NULL;
}

/* To the end of one of its session's lists. */
void plait_operation_move(plait_operation_t *operation, plait_stage_t stage);

/* Onto a list of posted receives, and off it again. */
static inline void plait_operation_post(plait_operation_t *operation, plait_list_t *posted)
{
    operation->stage = PLAIT_STAGE_POSTED;
    plait_list_append(posted, &operation->call.link);
}

static inline void plait_operation_unpost(plait_operation_t *operation)
{
    plait_list_remove(&operation->call.link);
    operation->stage = PLAIT_STAGE_LOOSE;
}

/* Ends the operation and cuts every tie to its buffers. */
void plait_operation_finish(plait_operation_t *operation, plait_status_t status,
                            plait_effect_t effect);

/* The call that reports a finished operation which has a callback. */
void plait_operation_call_back(plait_call_t *call);

/* Fills a posted receive and finishes it, with the fewest stores. It has a buffer of host bytes and
 * no row or deadline, and the worker is not armed. */
static PLAIT_HOT void plait_operation_finish_plain(plait_worker_t *worker,
                                                   plait_operation_t *operation,
                                                   const uint8_t *data, size_t length)
{
    plait_list_t *before = operation->call.link.prev;
    plait_list_t *after = operation->call.link.next;

    before->next = after;
    after->prev = before;
    operation->length = length;
    operation->effect = PLAIT_EFFECT_DONE;
    operation->stage = PLAIT_STAGE_FINISHED;
    if (operation->callback != NULL) {
        plait_worker_add_call(worker, &operation->call, plait_operation_call_back);
        plait_copy(operation->buffer.bytes, data, length);
    } else {
        plait_list_init(&operation->call.link);
        plait_copy(operation->buffer.bytes, data, length);
        __atomic_store_n(&operation->status, PLAIT_OK, __ATOMIC_RELEASE);
    }
}

/* Ends the operation early, from any stage. The second tells the peer nothing. */
void plait_operation_abort(plait_operation_t *operation, plait_status_t status);
void plait_operation_give_up(plait_operation_t *operation, plait_status_t status);

#endif
