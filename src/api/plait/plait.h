/* Plait's public interface: messages, streams and remote memory that survive broken links.
 *
 * Conventions
 *
 * Parameter and result structures begin with `size`. Zero the structure, set `size` to its sizeof
 * (PLAIT_INIT does both), and fill in what you need: zero is always the default. A NULL parameter
 * pointer means all defaults.
 *
 * A call that posts an operation has three outcomes. PLAIT_OK: it is done. An error: it has ended.
 * In both cases the result is also stored in the plait_op_t, and no callback runs. PLAIT_PENDING:
 * it completes exactly once, later; until then its buffers and its plait_op_t belong to Plait.
 *
 * Callbacks run only inside plait_worker_progress(). They may post, cancel, close and free their
 * own operation, but not destroy the worker. Progress called from a callback does nothing.
 *
 * These three rules hold for every function, and its own comment gives what is particular to it.
 *
 * Ownership. Plait keeps no pointer to an argument after a call returns, but for a pending
 * operation's buffers, a region's memory, and callbacks with their `user`. A handle is stored only
 * on success, and is then the caller's to give up. Handles must not be NULL, but destroying,
 * unmapping or releasing NULL does nothing.
 *
 * Threads. Any thread may call a function that takes a context, a region, a configuration or no
 * handle. A worker, with its endpoints, listeners, requests, messages, remote keys and operations,
 * follows the worker's thread mode. No call on a handle may overlap the one that gives it up.
 *
 * Errors. A function that returns a status may give PLAIT_ERR_INVALID for a bad argument or `size`,
 * PLAIT_ERR_UNSUPPORTED for a field or buffer that this library cannot handle, and
 * PLAIT_ERR_NO_MEMORY; plait_last_error() says why. An operation may also end as
 * PLAIT_ERR_CANCELED, as PLAIT_ERR_DEADLINE, or with its endpoint's failure: see
 * plait_error_callback_t. A function that returns no status cannot fail. */
#ifndef PLAIT_PLAIT_H
#define PLAIT_PLAIT_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLAIT_API __attribute__((visibility("default")))

/* Initialises a parameter or result structure in C: `plait_ep_params_t p = PLAIT_INIT(p, ...)`. */
#define PLAIT_INIT(name, ...)                                                                      \
    {                                                                                              \
        .size = sizeof(name), __VA_ARGS__                                                          \
    }

/* ---- Limits ---- */

#define PLAIT_MAX_LANES 64         /* lanes in an endpoint configuration */
#define PLAIT_MAX_HEADER 4096      /* bytes in an active message's header */
#define PLAIT_MAX_LONG_HEADER 8192 /* likewise, for a worker that asks */
#define PLAIT_MAX_BLOCKS (1 << 22) /* blocks in a list */
#define PLAIT_MAX_ADDRESS 7168     /* bytes in a worker address */
#define PLAIT_MAX_KEY 768          /* bytes in a packed remote key */
#define PLAIT_MAX_GREETING 256     /* bytes that a client can show to a listener */
#define PLAIT_NAME_SIZE 32         /* a transport's or device's name, with its terminator */
#define PLAIT_SOCKADDR_TEXT 80     /* a formatted socket address, with its terminator */

/* ---- Status ---- */

typedef enum plait_status {
    PLAIT_OK = 0,
    PLAIT_PENDING = 1,
    PLAIT_ERR_INVALID = -1,      /* a bad argument, setting, address or key */
    PLAIT_ERR_NO_MEMORY = -2,    /* an allocation failed */
    PLAIT_ERR_LIMIT = -3,        /* past a limit of Plait or of the system */
    PLAIT_ERR_UNSUPPORTED = -4,  /* not possible with these transports or this buffer */
    PLAIT_ERR_BUSY = -5,         /* not possible at once; nothing happened */
    PLAIT_ERR_SYSTEM = -6,       /* a system call failed */
    PLAIT_ERR_IN_USE = -7,       /* the socket address or memory address is taken */
    PLAIT_ERR_NOT_FOUND = -8,    /* no such component, device, entry or handler */
    PLAIT_ERR_TRUNCATED = -9,    /* the message was longer than the buffer */
    PLAIT_ERR_CANCELED = -10,    /* by plait_op_cancel() or a forced close */
    PLAIT_ERR_DEADLINE = -11,    /* the operation's own timeout passed */
    PLAIT_ERR_WITHDRAWN = -12,   /* the other side cancelled its half of the transfer */
    PLAIT_ERR_ACCESS = -13,      /* unknown or revoked key, missing right, or out of bounds */
    PLAIT_ERR_UNREACHABLE = -14, /* no transport in common, or no route */
    PLAIT_ERR_REFUSED = -15,     /* nothing listens at the peer's address */
    PLAIT_ERR_REJECTED = -16,    /* the peer turned the connection or message down */
    PLAIT_ERR_RESET = -17,       /* the peer died; for a lane, its connection broke */
    PLAIT_ERR_TIMED_OUT = -18,   /* silence for PLAIT_PEER_TIMEOUT, or PLAIT_LANE_TIMEOUT */
    PLAIT_ERR_CLOSED = -19,      /* the peer closed the stream, endpoint or worker */
    PLAIT_ERR_RESTARTED = -20,   /* another worker has taken the place of the one meant */
    PLAIT_ERR_VERSION = -21,     /* the peer or module speaks an incompatible version */
    PLAIT_ERR_PROTOCOL = -22,    /* the peer sent something that no Plait would */
    PLAIT_ERR_LINK_DOWN = -23,   /* a lane's device lost its link */
    PLAIT_ERR_AUTH = -24         /* the two sides do not hold the same PLAIT_AUTH_KEY_FILE */
} plait_status_t;

/* A short, static description of any value. */
PLAIT_API const char *plait_status_string(plait_status_t status);

/* Why this thread's last failed call failed: the thing, the cause and the way out, perhaps on
 * several lines. An operation that fails later sets it too: for its callback, for plait_op_wait(),
 * and otherwise in the call that ended it. Valid until the thread's next call to Plait. */
PLAIT_API const char *plait_last_error(void);

/* The library's version, as a static "major.minor.patch". */
PLAIT_API const char *plait_version(void);

/* ---- The log ---- */

typedef enum plait_log_level {
    PLAIT_LOG_ERROR,
    PLAIT_LOG_WARN,
    PLAIT_LOG_INFO,
    PLAIT_LOG_DEBUG
} plait_log_level_t;

/* Later releases may add fields at the end. Neither text ends in a line end, and any further line
 * in it is indented. */
typedef struct plait_log_entry {
    plait_log_level_t level;
    uint64_t time_ns;    /* since 1970, in UTC */
    const char *message; /* alone, for a log that adds its own heading */
    const char *line;    /* as standard error would get it: time, host, pid, level and message */
} plait_log_entry_t;

/* The entry lives until this returns. Unlike other callbacks, this runs in the middle of any call
 * to Plait, on that call's thread and stack, or on the progress thread; but on one thread at a
 * time. A worker's lock may be held. So it must not wait for a thread that may be in Plait, nor
 * call a function that takes a handle. What it logs itself goes to standard error. */
typedef void (*plait_log_callback_t)(const plait_log_entry_t *entry, void *user);

/* Sends the whole process's log to `callback`, or with NULL to standard error again. Each context's
 * PLAIT_LOG_LEVEL still selects the lines. Once this returns, the former callback runs on no other
 * thread, so its `user` may be freed. */
PLAIT_API void plait_log_set_callback(plait_log_callback_t callback, void *user);

/* Adds a line to the log, whatever PLAIT_LOG_LEVEL says. For a library that is built on Plait. */
PLAIT_API void plait_log_write(plait_log_level_t level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* ---- Handles ---- */

typedef struct plait_context plait_context_t;
typedef struct plait_worker plait_worker_t;
typedef struct plait_listener plait_listener_t;
typedef struct plait_request plait_request_t;
typedef struct plait_ep plait_ep_t;
typedef struct plait_ep_config plait_ep_config_t;
typedef struct plait_region plait_region_t;
typedef struct plait_rkey plait_rkey_t;

/* ---- Socket addresses ---- */

typedef union plait_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} plait_sockaddr_t;

/* Reads "host:port", "10.0.0.1:7000", "[::1]:7000" or "[fe80::1%eth0]:7000". An empty host or "*"
 * is every local address. May block to resolve a name. Fails with PLAIT_ERR_NOT_FOUND if the name
 * is unknown. */
PLAIT_API plait_status_t plait_sockaddr_parse(const char *text, plait_sockaddr_t *address);

/* Writes the form that plait_sockaddr_parse() reads, and returns `text`. Any other family than IPv4
 * and IPv6 gives "(no address)". */
PLAIT_API const char *plait_sockaddr_format(const plait_sockaddr_t *address,
                                            char text[PLAIT_SOCKADDR_TEXT]);

/* ---- Contexts: settings, components and devices ---- */

enum {
    /* Succeed even if the selection names something absent or leaves no transport, so that
     * plait_context_device() can say why. */
    PLAIT_CONTEXT_INSPECT = 1 << 0
};

typedef struct plait_context_params {
    size_t size;
    /* NULL-terminated "PLAIT_NAME=value" strings, which win over the environment. */
    const char *const *settings;
    uint32_t flags; /* PLAIT_CONTEXT_* */
} plait_context_params_t;

/* Reads the settings, loads the components and lists their devices. Fails with PLAIT_ERR_INVALID
 * for a bad value, and PLAIT_ERR_NOT_FOUND if a component named in the settings is unusable or a
 * named device does not exist. Free it with plait_context_destroy(). */
PLAIT_API plait_status_t plait_context_create(const plait_context_params_t *params,
                                              plait_context_t **context);

/* Its workers must be gone. Unmaps the regions that are left. */
PLAIT_API void plait_context_destroy(plait_context_t *context);

/* Reads PLAIT_AUTH_KEY_FILE and PLAIT_AUTH_SECOND_KEY_FILE again, from any thread. Lanes that open
 * from now on use these keys, and open ones carry on. Fails with PLAIT_ERR_INVALID, and keeps the
 * old keys, if a file is unusable or the context has none. */
PLAIT_API plait_status_t plait_context_reload_keys(plait_context_t *context);

typedef struct plait_setting_info {
    size_t size;
    const char *name;
    const char *value;
    const char *default_value;
    const char *origin; /* "default", "environment" or "api" */
    const char *help;
    uint64_t number; /* of a value that is a truth, count, size or time: 0 or 1, bytes, or ns */
} plait_setting_info_t;

/* Describes setting number `index`, or returns PLAIT_ERR_NOT_FOUND past the last. The strings
 * live as long as the context. */
PLAIT_API plait_status_t plait_context_setting(const plait_context_t *context, unsigned index,
                                               plait_setting_info_t *info);

typedef struct plait_device_info {
    size_t size;
    const char *component;
    const char *kind;   /* "transport", "cm" or "memory"; "unknown" if the module did not load */
    const char *device; /* NULL in the entry for the component itself, which comes first */
    const char *detail; /* a component's file, or a device's address */
    const char *reason; /* why it is not used, or NULL if it is */
    const char *label;  /* the alias of this address, such as "eth1:1", or else like `device` */
} plait_device_info_t;

/* Describes entry number `index` in the list of components and their devices, like
 * plait_context_setting(). */
PLAIT_API plait_status_t plait_context_device(const plait_context_t *context, unsigned index,
                                              plait_device_info_t *info);

/* The registration cache, which keeps buffers registered with RDMA devices between transfers. Each
 * reason says why some buffers are registered for every transfer, or is NULL. */
typedef struct plait_cache_info {
    size_t size;
    uint64_t limit;
    uint64_t bytes;          /* that it holds now, counted once for each device */
    uint64_t hits;           /* times that a transfer used a device with no new registration */
    uint64_t misses;         /* and times that it needed one */
    const char *reason;      /* for all buffers */
    const char *host_reason; /* for those in the host's memory */
    const char *send_reason; /* for those that a peer reads */
} plait_cache_info_t;

/* Opens the context's RDMA devices. Gives PLAIT_ERR_NOT_FOUND if it has none. The texts are static.
 */
PLAIT_API plait_status_t plait_context_cache(plait_context_t *context, plait_cache_info_t *info);

/* ---- Topology. It is read when first needed, and what these give lives as long as the context. */

typedef struct plait_nic_info {
    const char *bus_id; /* "0000:10:1b.0" */
    const char *name;
    const char *distance; /* "switch", "root", "numa", "system" or "unknown" */
    bool rdma;
} plait_nic_info_t;

typedef struct plait_gpu_info {
    size_t size;
    const char *bus_id;
    const plait_nic_info_t *const *nics; /* in order of preference, up to a NULL one */
} plait_gpu_info_t;

/* Describes GPU number `index`, by bus id, or returns PLAIT_ERR_NOT_FOUND past the last. Needs no
 * driver. Any other error means that the topology could not be read. */
PLAIT_API plait_status_t plait_context_gpu(plait_context_t *context, unsigned index,
                                           plait_gpu_info_t *info);

/* Gives the tree of NUMA nodes, bridges, GPUs and NICs, drawn as lines of text. Fails if the
 * topology cannot be read. */
PLAIT_API plait_status_t plait_context_topology(plait_context_t *context, const char **tree);

/* ---- Operations ---- */

typedef enum plait_effect {
    PLAIT_EFFECT_NONE, /* nothing was sent, consumed or written, nor will be */
    PLAIT_EFFECT_DONE, /* it took effect */
    PLAIT_EFFECT_MAYBE /* it may have taken effect, or may still, wholly or in part */
} plait_effect_t;

/* The storage of one operation. The caller owns it and need not initialise it. */
typedef struct plait_op {
    plait_status_t status; /* poll it with plait_op_status() */
    plait_effect_t effect;
    uint64_t tag;  /* a tagged receive: the sender's tag. A rejected send: the peer's code */
    size_t length; /* a receive: the bytes stored. A stream send: the bytes taken */
    void *user;
    uint64_t opaque[48];
} plait_op_t;

/* Plait does not touch `op` again once this starts. */
typedef void (*plait_op_callback_t)(plait_op_t *op);

/* Moves data that is not laid out as plain bytes. Offsets count packed bytes and only rise. A codec
 * must not call Plait. If the worker has a progress thread, it may run on that. */
typedef struct plait_codec {
    /* Writes between 1 and `capacity` bytes and returns how many. Zero fails the operation. */
    size_t (*pack)(void *state, size_t offset, void *to, size_t capacity);
    /* Each piece ends where one of the sender's pack calls ended. A message that was not packed
     * comes in one piece. An error fails the operation. */
    plait_status_t (*unpack)(void *state, size_t offset, const void *from, size_t length);
} plait_codec_t;

/* What the `data` and `length` arguments of a post mean. */
typedef enum plait_layout {
    PLAIT_LAYOUT_BYTES, /* contiguous bytes */
    PLAIT_LAYOUT_IOV,   /* `length` entries of struct iovec, read in place until completion */
    PLAIT_LAYOUT_CODEC  /* the codec's state, and the packed length; not for puts or gets */
} plait_layout_t;

typedef enum plait_memory_type {
    PLAIT_MEMORY_AUTO, /* found from the address */
    PLAIT_MEMORY_HOST,
    PLAIT_MEMORY_CUDA, /* PLAIT_ERR_UNSUPPORTED without a driver; not for atomics or codecs */
    PLAIT_MEMORY_CUDA_MANAGED /* the same, except when Plait allocates */
} plait_memory_type_t;

/* What kind of memory an address is in: never PLAIT_MEMORY_AUTO. Until the process has made a
 * context that can use a GPU, all memory counts as the host's. */
PLAIT_API plait_memory_type_t plait_memory_type_of(const void *address);

enum {
    PLAIT_OP_SYNC = 1 << 0,       /* a tagged send completes only once it is matched */
    PLAIT_OP_EAGER = 1 << 1,      /* an active message arrives whole, within the peer's limit */
    PLAIT_OP_RENDEZVOUS = 1 << 2, /* a message's data stays with the sender until received */
    PLAIT_OP_WAIT_ALL = 1 << 3,   /* a stream receive waits until its buffer is full */
    PLAIT_OP_TRY = 1 << 4,        /* a put, atomic or stream send with no `op`: now, or BUSY */
    PLAIT_OP_ONE_SIDED = 1 << 5,  /* a flush or close does not wait for sends' receives */
    PLAIT_OP_FORCE = 1 << 6,      /* a close cancels what is pending */
    PLAIT_OP_NOTIFY = 1 << 7,     /* a put or get sends the notice below when it has succeeded */
    PLAIT_OP_QUEUE = 1 << 8       /* in place of a callback: see plait_worker_collect() */
};

typedef struct plait_op_params {
    size_t size;
    uint32_t flags; /* PLAIT_OP_* */
    plait_layout_t layout;
    plait_op_callback_t callback; /* without one, poll the operation */
    void *user;                   /* stored in the operation */
    uint64_t timeout_ns;          /* cancel with PLAIT_ERR_DEADLINE after this long */
    const plait_codec_t *codec;   /* for PLAIT_LAYOUT_CODEC; lives until completion */
    /* For PLAIT_OP_NOTIFY: the header of an active message, which the target gets after the last
     * byte has landed. It lives until completion. */
    const void *notice;
    size_t notice_length;
    uint16_t notice_id;
    plait_memory_type_t memory_type;
} plait_op_params_t;

/* PLAIT_PENDING, or how the operation ended. Any thread may ask, without a lock. The library also
 * exports a function of this name, for languages that cannot use this header. */
static inline plait_status_t plait_op_status(const plait_op_t *op)
{
    return (plait_status_t)__atomic_load_n((const int *)&op->status, __ATOMIC_ACQUIRE);
}

/* Why the operation failed, as plait_last_error() would say but cut to about 300 bytes. It is "" if
 * the operation is pending or succeeded. The text lies in `op`, and outlives the worker. */
PLAIT_API const char *plait_op_reason(const plait_op_t *op);

/* Ends a pending operation with PLAIT_ERR_CANCELED, without waiting for the peer; `op->effect` says
 * how far it got. Its buffers are not touched once this returns. Without a callback it is complete
 * at once; a callback runs in the next progress call. Does nothing if the operation has ended. A
 * cancelled close becomes a forced one. */
PLAIT_API void plait_op_cancel(plait_op_t *op);

/* Like plait_op_cancel(), but only for a tagged receive that no message has matched. Returns
 * whether it was one; if so it is complete, and its callback does not run. */
PLAIT_API bool plait_op_retract(plait_op_t *op);

/* Makes progress until `op` completes and returns its status. Sleeps if that takes long. For any
 * outcome of a post, so that `plait_tag_send(..., &op); plait_op_wait(worker, &op)` is right. From
 * a callback it cannot wait, and returns PLAIT_PENDING. */
PLAIT_API plait_status_t plait_op_wait(plait_worker_t *worker, plait_op_t *op);

/* ---- Workers ---- */

typedef enum plait_thread_mode {
    PLAIT_THREAD_SINGLE,     /* one thread */
    PLAIT_THREAD_SERIALIZED, /* any thread, one at a time */
    PLAIT_THREAD_MULTI       /* any threads at once, under a lock that favours a lone user */
} plait_thread_mode_t;

struct plait_message;

typedef struct plait_worker_params {
    size_t size;
    plait_thread_mode_t thread_mode;
    /* Raises the limit on the headers of plait_am_send(), sent and received, from PLAIT_MAX_HEADER
     * to at most PLAIT_MAX_LONG_HEADER. A peer that sends a longer one loses its session. */
    size_t max_header;
    /* The plait_am_handler_t of every id that has none of its own. */
    void (*other_handler)(struct plait_message *message, void *user);
    void *user;
} plait_worker_params_t;

/* Opens the context's transports. A worker matches tags, runs handlers and owns endpoints. Free it
 * with plait_worker_destroy(), before its context. Fails with PLAIT_ERR_LIMIT if descriptors run
 * out or the address would be too long, and with a transport's own error, such as PLAIT_ERR_IN_USE
 * for a port. */
PLAIT_API plait_status_t plait_worker_create(plait_context_t *context,
                                             const plait_worker_params_t *params,
                                             plait_worker_t **worker);

/* Waits up to PLAIT_LINGER for completed sends to leave, then frees the worker with its endpoints,
 * listeners and messages. Pending operations end as PLAIT_ERR_CANCELED, with their callbacks. */
PLAIT_API void plait_worker_destroy(plait_worker_t *worker);

typedef struct plait_worker_info {
    size_t size;
    uint64_t id; /* random at each start */
    plait_thread_mode_t thread_mode;
    /* What a peer needs to connect. It holds a secret, and lives as long as the worker. When
     * devices change, a later query gives a new one; an older one still leads to this worker. */
    const void *address;
    size_t address_length;
    int fd;                 /* for poll or epoll, after plait_worker_arm(); do not read or close */
    size_t unmatched_bytes; /* payload that waits for a receive */
} plait_worker_info_t;

/* Describes the worker. The address and the descriptor stay the worker's. */
PLAIT_API plait_status_t plait_worker_query(plait_worker_t *worker, plait_worker_info_t *info);

typedef struct plait_counters {
    uint64_t bytes_sent; /* headers and replays included */
    uint64_t bytes_received;
    uint64_t replays;   /* records sent again here after another lane failed or fell silent */
    uint64_t failovers; /* times that this lane failed */
} plait_counters_t;

typedef struct plait_traffic_info {
    size_t size;
    const char *transport;
    plait_counters_t counters; /* summed over all lanes, past and present */
    uint64_t direct_bytes;     /* put, got or updated through mapped memory */
    uint64_t encrypted_bytes;  /* those of the bytes sent and received that went through TLS */
} plait_traffic_info_t;

/* What transport number `index` has carried, or PLAIT_ERR_NOT_FOUND past the last. The name lives
 * as long as the context. */
PLAIT_API plait_status_t plait_worker_traffic(plait_worker_t *worker, unsigned index,
                                              plait_traffic_info_t *info);

/* Writes the line that PLAIT_REPORT prints at the worker's end, as it stands now and with no line
 * end. Returns the full length, like snprintf. */
PLAIT_API size_t plait_worker_report(plait_worker_t *worker, char *text, size_t capacity);

/* Moves data and runs callbacks, without blocking. Returns 0 if there was nothing to do. */
PLAIT_API unsigned plait_worker_progress(plait_worker_t *worker);

/* The worker's completion queue. An operation that was posted with PLAIT_OP_QUEUE, and returned
 * PLAIT_PENDING, joins it where a callback would run, and stays Plait's until it is taken from
 * there. Takes up to `capacity` of them, oldest first, and returns how many. It makes no progress.
 * Destroying the worker gives up those that are left. */
PLAIT_API size_t plait_worker_collect(plait_worker_t *worker, plait_op_t **ops, size_t capacity);

/* Prepares to sleep: the worker's descriptor becomes readable when progress is needed. Returns
 * PLAIT_ERR_BUSY if it is needed now, or if a signal was waiting, which this consumes. While a
 * thread sleeps on the descriptor others may post and make progress, but not arm or wait. */
PLAIT_API plait_status_t plait_worker_arm(plait_worker_t *worker);

/* Arms, and sleeps until progress is needed (PLAIT_OK) or `timeout_ms` passes (PLAIT_ERR_DEADLINE).
 * A negative timeout never passes. It may return early, and holds no lock while asleep. */
PLAIT_API plait_status_t plait_worker_wait(plait_worker_t *worker, int timeout_ms);

/* Ends the current or next sleep. Safe from any thread and from a signal handler. */
PLAIT_API void plait_worker_signal(plait_worker_t *worker);

/* Take and release the lock that a PLAIT_THREAD_MULTI worker's callbacks run under, for state that
 * is shared with them. A worker with a progress thread has that lock too. They nest, and do nothing
 * on a worker that has none. */
PLAIT_API void plait_worker_lock(plait_worker_t *worker);
PLAIT_API void plait_worker_unlock(plait_worker_t *worker);

/* Gives a PLAIT_THREAD_MULTI worker the thread that PLAIT_PROGRESS_THREAD=y gives every worker: it
 * makes progress while the application does not, and leaves the callbacks to the application. Safe
 * from any thread and from a callback, and does nothing if the worker has its thread. Fails with
 * PLAIT_ERR_INVALID in another thread mode, and with PLAIT_ERR_LIMIT or PLAIT_ERR_SYSTEM if the
 * process can have no more descriptors or threads. */
PLAIT_API plait_status_t plait_worker_start_thread(plait_worker_t *worker);

/* Flushes every endpoint of the worker, closed ones included, and reports the first error. `op`
 * must not be NULL. */
PLAIT_API plait_status_t plait_worker_flush(plait_worker_t *worker, const plait_op_params_t *params,
                                            plait_op_t *op);

/* Like plait_ep_fence(), on every endpoint of the worker. */
PLAIT_API plait_status_t plait_worker_fence(plait_worker_t *worker);

/* The length of a worker address or packed key, read from its first 12 bytes, which need no
 * alignment. Zero if they are neither. */
PLAIT_API size_t plait_packed_length(const void *packed);

/* ---- Listeners ---- */

/* A client asks to connect. Answer once, now or later, by plait_ep_create() or
 * plait_request_reject(); either is also a call on the listener's worker. Any worker of the context
 * may accept, but a client of another one needs that worker's own ports to be open to it, and the
 * listener's worker to go on making progress. Inside the callback that takes a second worker's
 * lock, so two workers that hand clients to each other must answer outside it. */
typedef void (*plait_request_callback_t)(plait_request_t *request, void *user);

typedef struct plait_listener_params {
    size_t size;
    plait_sockaddr_t sockaddr; /* port 0 picks a free one */
    plait_request_callback_t on_request;
    void *user;
} plait_listener_params_t;

/* Listens through every connection manager in PLAIT_CM that can. It needs `on_request`, and lives
 * until plait_listener_destroy() or the worker's end. Fails with PLAIT_ERR_IN_USE if the port is
 * taken, PLAIT_ERR_UNSUPPORTED if no manager is usable, or a manager's own error. */
PLAIT_API plait_status_t plait_listener_create(plait_worker_t *worker,
                                               const plait_listener_params_t *params,
                                               plait_listener_t **listener);

/* The address that it really listens on. Lives as long as the listener. */
PLAIT_API const plait_sockaddr_t *plait_listener_sockaddr(const plait_listener_t *listener);

/* Rejects new clients from now on. The port stays open for the lanes of accepted endpoints to
 * rejoin through, until those end or a new listener of this worker takes it over. */
PLAIT_API void plait_listener_destroy(plait_listener_t *listener);

typedef struct plait_request_info {
    size_t size;
    plait_sockaddr_t client;
    uint64_t peer_id;
    const void *greeting; /* lives until the request is answered */
    size_t greeting_length;
} plait_request_info_t;

/* Describes a client that has not been answered yet. */
PLAIT_API plait_status_t plait_request_query(plait_request_t *request, plait_request_info_t *info);

/* The client's endpoint fails with PLAIT_ERR_REJECTED. Frees the request. */
PLAIT_API void plait_request_reject(plait_request_t *request);

/* ---- Endpoints ---- */

/* The endpoint has failed for good, and its pending operations have completed. Runs at most once,
 * and never after plait_ep_close(), which is still needed. `reason` lives until that call.
 *
 * A peer that was never reached gives PLAIT_ERR_UNREACHABLE, _REFUSED, _REJECTED, _VERSION or
 * _AUTH. One that is lost gives PLAIT_ERR_RESET, _TIMED_OUT, _CLOSED, _RESTARTED or _PROTOCOL.
 * Operations that are posted later fail at once, with the same status. */
typedef void (*plait_error_callback_t)(plait_ep_t *ep, plait_status_t status, const char *reason,
                                       void *user);

typedef enum plait_event_kind {
    PLAIT_EVENT_LANE_UP,
    PLAIT_EVENT_LANE_DOWN,
    PLAIT_EVENT_PEER_CLOSED /* the peer sends no more on this endpoint, but may still receive */
} plait_event_kind_t;

typedef struct plait_event {
    plait_event_kind_t kind;
    unsigned lane;
    plait_status_t why; /* of a lane that went down; PLAIT_OK if it was no longer needed */
    /* The configuration that `lane` counts in, until the callback returns. When devices change, the
     * endpoint gets a new one. A live lane that moves then goes up and down by its two numbers. */
    const plait_ep_config_t *config;
} plait_event_t;

typedef void (*plait_event_callback_t)(plait_ep_t *ep, const plait_event_t *event, void *user);

typedef struct plait_ep_params {
    size_t size;
    /* The peer, in exactly one of these four ways: */
    const void *address; /* a worker's address, which may be this worker's own */
    size_t address_length;
    const plait_sockaddr_t *sockaddr; /* a listener */
    plait_request_t *request;         /* a client to accept; freed if the call succeeds */
    plait_ep_t *adopt; /* a message's endpoint that the application does not hold; returned as is */

    const void *greeting; /* with `sockaddr`: shown to the listener before it decides; copied */
    size_t greeting_length;
    plait_error_callback_t on_error;
    plait_event_callback_t on_event;
    void *user;
    /* Both directions close together. Once the peer has closed, pending and later sends, puts, gets
     * and atomics fail with PLAIT_ERR_CLOSED. A graceful close here ends likewise the sends that
     * the peer has not begun to receive when it hears of that. A message whose data will never come
     * stays in matching, and fails the receive that takes it. */
    bool tied;
} plait_ep_params_t;

/* Never waits: operations can be posted at once. By worker address it is purely local, and fails
 * with PLAIT_ERR_UNREACHABLE if no transport is in common. When two workers create endpoints by
 * each other's address, the nth of one is paired with the nth of the other. Other failures to
 * connect come later, as the endpoint's failure. A greeting that is too long gives PLAIT_ERR_LIMIT,
 * and an address of another wire version PLAIT_ERR_VERSION. Give the endpoint up with
 * plait_ep_close(). */
PLAIT_API plait_status_t plait_ep_create(plait_worker_t *worker, const plait_ep_params_t *params,
                                         plait_ep_t **ep);

/* Gives up the handle. A graceful close completes when the endpoint's pending sends, puts, gets and
 * atomics have, and needs nothing more from the peer; the worker goes on delivering their data.
 * With PLAIT_OP_FORCE it is done at once: pending operations are cancelled and the peer's endpoint
 * fails. Closing a failed endpoint succeeds. `op` may be NULL. The handle is gone whatever the
 * outcome, unless that is PLAIT_ERR_INVALID: bad `params`, or an endpoint that is not held.
 *
 * With PLAIT_OP_ONE_SIDED it does not wait for sends that lack only their receive. They stay
 * pending, and destroying the worker gives them PLAIT_LINGER. Such a close, and that of a tied
 * endpoint, fails if the endpoint does while it waits. Any graceful close waits for messages that
 * the peer's PLAIT_UNMATCHED_LIMIT holds back. */
PLAIT_API plait_status_t plait_ep_close(plait_ep_t *ep, const plait_op_params_t *params,
                                        plait_op_t *op);

/* Completes when all that was posted before has been applied to the peer's memory or handed to its
 * matching, and earlier gets and atomics have their results. It is also a fence. It reports the
 * first failure, since the last flush, of a put, get or atomic that had no `op`. `op` must not be
 * NULL. */
PLAIT_API plait_status_t plait_ep_flush(plait_ep_t *ep, const plait_op_params_t *params,
                                        plait_op_t *op);

/* Earlier puts, gets and atomics take effect before anything posted later. Never waits. On a failed
 * endpoint it does nothing. */
PLAIT_API plait_status_t plait_ep_fence(plait_ep_t *ep);

typedef struct plait_ep_info {
    size_t size;
    plait_status_t status; /* PLAIT_PENDING until first connected, then PLAIT_OK, or the failure */
    const char *reason;    /* of the failure, or "" */
    bool held;             /* created or adopted by the application, and not closed */
    void *user;
    uint64_t peer_id;                /* zero while unknown */
    const char *cm;                  /* the connection manager in use, or NULL */
    plait_sockaddr_t local_sockaddr; /* both zero unless made through a listener */
    plait_sockaddr_t peer_sockaddr;
    /* It never changes, and lives as long as the worker. New devices give the endpoint another. */
    const plait_ep_config_t *config;
    uint64_t live_lanes;    /* bitmaps over the configuration's lanes */
    uint64_t suspect_lanes; /* live, and silent */
    size_t stream_bytes;    /* waiting for plait_stream_recv() */
    /* While it is pending: a connection has been accepted, and for PLAIT_PEER_TIMEOUT nothing was
     * said on it. The peer is busy, or is not Plait. */
    bool unanswered;
    uint64_t encrypted_lanes; /* those of the live lanes that run over TLS */
} plait_ep_info_t;

/* Describes the endpoint, failed or not. The strings stay Plait's, and live as long as the
 * handle. */
PLAIT_API plait_status_t plait_ep_query(plait_ep_t *ep, plait_ep_info_t *info);

/* The counters of one lane of the endpoint's configuration, or PLAIT_ERR_NOT_FOUND. */
PLAIT_API plait_status_t plait_ep_counters(plait_ep_t *ep, unsigned lane,
                                           plait_counters_t *counters);

/* ---- Endpoint configurations ---- */

enum {
    PLAIT_LANE_LOCAL = 1 << 0,  /* within one host; while it works, no other lane is opened */
    PLAIT_LANE_ROUTED = 1 << 1, /* by any route; used while its transport has no other lane */
    PLAIT_LANE_CROSS = 1 << 2   /* a further pair of devices, opened only for being near a GPU */
};

typedef struct plait_lane_config {
    char transport[PLAIT_NAME_SIZE];
    char local_device[PLAIT_NAME_SIZE]; /* both empty on a routed lane */
    char remote_device[PLAIT_NAME_SIZE];
    uint32_t roles;          /* PLAIT_LANE_* */
    uint32_t bandwidth_mbps; /* nominal, of the slower device */
} plait_lane_config_t;

/* What follows from two workers' offers, however their endpoint was made. It has no lanes while the
 * peer's offer is unknown. */
struct plait_ep_config {
    uint32_t lane_count;
    uint32_t max_lanes;               /* open at once */
    uint64_t eager_limit;             /* longer messages may go by rendezvous */
    const plait_lane_config_t *lanes; /* best first */
};

/* Compares by value. If they differ, describes the first difference in `difference`, which may be
 * NULL with a capacity of zero. */
PLAIT_API bool plait_ep_config_equal(const plait_ep_config_t *a, const plait_ep_config_t *b,
                                     char *difference, size_t capacity);

/* Writes one line for the whole and one for each lane. Returns the full length, like snprintf. */
PLAIT_API size_t plait_ep_config_print(const plait_ep_config_t *config, char *text,
                                       size_t capacity);

/* ---- Messages ----
 *
 * Messages on one endpoint match, or reach their handlers, in the order sent. A send that is done
 * has a free buffer, and needs no further call to arrive unless a lane fails. A send with a NULL
 * `op` is either done at once or returns PLAIT_ERR_BUSY, having done nothing. */

typedef struct plait_message {
    /* Where it came from. If the application does not hold this endpoint, it can still post on it
     * for as long as the message lives, or adopt it. */
    plait_ep_t *ep;
    uint64_t tag;  /* or an active message's id */
    size_t length; /* of the whole payload */
    const void *header;
    size_t header_length;
    const void *data; /* an active message's payload, or NULL if it is still with the sender */
} plait_message_t;

/* Sends a message for a receive with a matching tag. A long one stays pending until it is received,
 * and gives PLAIT_ERR_WITHDRAWN if that receive is cancelled. */
PLAIT_API plait_status_t plait_tag_send(plait_ep_t *ep, const void *data, size_t length,
                                        uint64_t tag, const plait_op_params_t *params,
                                        plait_op_t *op);

#define PLAIT_TAG_EXACT UINT64_MAX

/* Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`. A
 * longer message fills the buffer, is consumed, and gives PLAIT_ERR_TRUNCATED. Until it is matched,
 * a receive belongs to no endpoint and outlives their failures. It gives PLAIT_ERR_WITHDRAWN if the
 * send that it matched is cancelled. `op` must not be NULL. */
PLAIT_API plait_status_t plait_tag_recv(plait_worker_t *worker, void *data, size_t length,
                                        uint64_t tag, uint64_t mask,
                                        const plait_op_params_t *params, plait_op_t *op);

/* Like plait_tag_recv(), but matches only messages that came through `ep`. When none is left and no
 * more can come, it ends: with the endpoint's failure, with PLAIT_ERR_CLOSED after the peer's
 * close, or with PLAIT_ERR_CANCELED when `ep` is closed here. It also takes what the paired
 * endpoint sent before `ep` was created. */
PLAIT_API plait_status_t plait_tag_recv_from(plait_ep_t *ep, void *data, size_t length,
                                             uint64_t tag, uint64_t mask,
                                             const plait_op_params_t *params, plait_op_t *op);

typedef struct plait_recv_info {
    size_t size;
    uint64_t peer_id; /* of the sender's worker */
    /* The endpoint that the message came through, or NULL if that is gone. If the application does
     * not hold it, it can be posted on or adopted until the next progress call. */
    plait_ep_t *ep;
    size_t sent_length; /* more than `op->length` if the message was truncated */
} plait_recv_info_t;

/* Describes the message that a tagged receive or plait_message_recv() of this worker took. No other
 * kind of operation is allowed. One that has not ended with PLAIT_OK or PLAIT_ERR_TRUNCATED gives
 * PLAIT_ERR_INVALID. */
PLAIT_API plait_status_t plait_recv_query(plait_worker_t *worker, const plait_op_t *op,
                                          plait_recv_info_t *info);

/* Whether a receive would match now; if so, stores the message's tag and length. No progress. */
PLAIT_API bool plait_tag_probe(plait_worker_t *worker, uint64_t tag, uint64_t mask,
                               uint64_t *found_tag, size_t *length);

/* Takes the message that a receive would match out of matching, or returns NULL. The caller
 * receives or releases it. */
PLAIT_API plait_message_t *plait_tag_claim(plait_worker_t *worker, uint64_t tag, uint64_t mask);

/* The message lives until the handler returns, unless it is kept. A rendezvous that is neither kept
 * nor received is released. */
typedef void (*plait_am_handler_t)(plait_message_t *message, void *user);

/* Sets the handler for `id`, or removes it with NULL. A message with no handler is dropped with a
 * warning, and a rendezvous sender gets PLAIT_ERR_NOT_FOUND. `user` stays the caller's. */
PLAIT_API plait_status_t plait_am_set_handler(plait_worker_t *worker, uint16_t id,
                                              plait_am_handler_t handler, void *user);

/* Sends a message to the peer's handler for `id`. The header also lives until completion; one of
 * over the worker's limit gives PLAIT_ERR_LIMIT. Otherwise like plait_tag_send(). */
PLAIT_API plait_status_t plait_am_send(plait_ep_t *ep, uint16_t id, const void *header,
                                       size_t header_length, const void *data, size_t length,
                                       const plait_op_params_t *params, plait_op_t *op);

/* In a handler: returns a message to use in this one's place, which lives until it is received or
 * released, and whose data is aligned to 16 bytes. NULL if memory ran out. */
PLAIT_API plait_message_t *plait_message_keep(plait_message_t *message);

/* Receives a claimed, kept or just-arrived message's payload, and frees the message. If the
 * arguments are invalid, the message is left as it was. Otherwise it ends as plait_tag_recv()
 * does. */
PLAIT_API plait_status_t plait_message_recv(plait_message_t *message, void *data, size_t length,
                                            const plait_op_params_t *params, plait_op_t *op);

/* Frees a claimed or kept message. A sender that waits for it completes successfully. */
PLAIT_API void plait_message_release(plait_message_t *message);

/* Like plait_message_release(), but a sender that waits for the message, as that of a rendezvous
 * does, fails with PLAIT_ERR_REJECTED and finds `code` in its operation's `tag`. */
PLAIT_API void plait_message_reject(plait_message_t *message, uint64_t code);

/* The kept message whose `data` this is. No other pointer is allowed. */
PLAIT_API plait_message_t *plait_message_of(const void *data);

/* ---- Streams ---- */

/* Appends to the ordered bytes that the paired endpoint receives. `op` must not be NULL, unless
 * with PLAIT_OP_TRY. */
PLAIT_API plait_status_t plait_stream_send(plait_ep_t *ep, const void *data, size_t length,
                                           const plait_op_params_t *params, plait_op_t *op);

/* Completes with at least one byte, or with all under PLAIT_OP_WAIT_ALL. After the peer's close and
 * last byte it gives PLAIT_ERR_CLOSED. `op->length` counts the bytes stored, however it ends. */
PLAIT_API plait_status_t plait_stream_recv(plait_ep_t *ep, void *data, size_t length,
                                           const plait_op_params_t *params, plait_op_t *op);

/* Takes the oldest waiting bytes out of the stream without copying them, or returns NULL. They come
 * from one send. The caller releases the message, which is like a kept one. */
PLAIT_API plait_message_t *plait_stream_claim(plait_ep_t *ep);

/* ---- Memory ---- */

enum {
    PLAIT_ACCESS_READ = 1 << 0,
    PLAIT_ACCESS_WRITE = 1 << 1,
    PLAIT_ACCESS_ATOMIC = 1 << 2,
    PLAIT_ACCESS_LOCAL = 1 << 3 /* alone: peers may do nothing, even with the key */
};

typedef struct plait_region_params {
    size_t size;
    void *address; /* with `allocate`: NULL for anywhere, or a free, page-aligned address */
    size_t length;
    bool allocate; /* zeroed memory that peers on this host access directly */
    /* Puts are written by an RDMA device, with no progress here. In exchange, after a lane failure
     * the same bytes may be written again until the put or its flush completes. On a GPU it needs
     * PLAIT_ACCESS_READ too. */
    bool direct;
    uint32_t access; /* what peers may do: PLAIT_ACCESS_*, or zero for everything */
    /* With `allocate`, CUDA memory is made in the thread's current CUDA context, at any address. */
    plait_memory_type_t memory_type;
    /* With `direct`, shorter puts stay ordinary ones, which take effect once and so can be flags.
     */
    size_t direct_from;
} plait_region_params_t;

/* Opens memory to peers of all the context's workers. Regions may be empty, and may overlap. Memory
 * that Plait did not allocate stays the caller's, and must outlive the region, which ends with
 * plait_region_unmap() or the context. Allocating gives PLAIT_ERR_IN_USE if `address` is taken, and
 * PLAIT_ERR_LIMIT at a limit of the system. */
PLAIT_API plait_status_t plait_region_map(plait_context_t *context,
                                          const plait_region_params_t *params,
                                          plait_region_t **region);

/* Revokes the region's key, and frees the memory if Plait allocated it. Once this returns, no peer
 * reads or writes the memory; their operations fail with PLAIT_ERR_ACCESS. */
PLAIT_API void plait_region_unmap(plait_region_t *region);

/* Revokes the region's key and gives it a new one, for plait_region_query(). The memory keeps its
 * address and its bytes. Once this returns, nothing reads or writes it by the old key: not even a
 * peer that was stopped in the middle of a copy, or one that holds a pointer to it.
 *
 * To achieve that, memory that Plait allocated is copied to new pages. That takes as long as the
 * copy, and as much memory again meanwhile; during the call, no thread or pending operation of this
 * process may write the memory. No other call on the region may overlap this one. After a failure,
 * such as PLAIT_ERR_NO_MEMORY, the old key still works. */
PLAIT_API plait_status_t plait_region_rekey(plait_region_t *region);

typedef struct plait_region_info {
    size_t size;
    void *address;
    size_t length;
    const void *key; /* for plait_rkey_unpack(). Holds a secret; lives until unmap or rekey */
    size_t key_length;
    plait_memory_type_t memory_type; /* PLAIT_MEMORY_HOST or PLAIT_MEMORY_CUDA */
} plait_region_info_t;

/* Gives the memory, and the key to send to peers. */
PLAIT_API plait_status_t plait_region_query(const plait_region_t *region,
                                            plait_region_info_t *info);

/* Makes a key usable on `ep`, and on other endpoints to the same context. Fails with
 * PLAIT_ERR_RESTARTED if it was made by another context than the peer's. A key of another wire
 * version gives PLAIT_ERR_VERSION. Free it with plait_rkey_destroy(). */
PLAIT_API plait_status_t plait_rkey_unpack(plait_ep_t *ep, const void *key, size_t length,
                                           plait_rkey_t **rkey);

/* Operations that were posted with it go on. Allowed after its worker is gone, but not after that
 * worker's context is. */
PLAIT_API void plait_rkey_destroy(plait_rkey_t *rkey);

typedef struct plait_rkey_info {
    size_t size;
    uint64_t address; /* the region's start, in the peer's address space */
    size_t length;
    uint32_t access;
    /* That start, mapped here until the key is destroyed, or NULL if it cannot be. It may read
     * zeros once the owner has unmapped the region, given it a new key, or destroyed its context.
     */
    void *pointer;
} plait_rkey_info_t;

/* Describes the region behind the key, without asking the peer. */
PLAIT_API plait_status_t plait_rkey_query(const plait_rkey_t *rkey, plait_rkey_info_t *info);

/* ---- One-sided operations ----
 *
 * `remote` is an address in the peer's address space. They are unordered until a fence or flush.
 * With an `op`, completion means that the target has applied it. With a NULL `op`, PLAIT_OK means
 * that the local buffer is free (or filled), PLAIT_PENDING that it is in use until a flush, and a
 * later failure is reported by that flush. Within one process, the local buffer must not overlap
 * the remote bytes.
 *
 * They give PLAIT_ERR_ACCESS out of the region's bounds, without the right, or after it was
 * unmapped, and PLAIT_ERR_RESTARTED with another context's key. The endpoint stays usable. */

/* Writes `data` to the peer's memory. Needs PLAIT_ACCESS_WRITE. */
PLAIT_API plait_status_t plait_put(plait_ep_t *ep, const void *data, size_t length, uint64_t remote,
                                   plait_rkey_t *rkey, const plait_op_params_t *params,
                                   plait_op_t *op);

/* Reads the peer's memory into `data`. Needs PLAIT_ACCESS_READ. */
PLAIT_API plait_status_t plait_get(plait_ep_t *ep, void *data, size_t length, uint64_t remote,
                                   plait_rkey_t *rkey, const plait_op_params_t *params,
                                   plait_op_t *op);

typedef struct plait_block {
    void *local;
    uint64_t remote;
    size_t length;
} plait_block_t;

/* One operation over up to PLAIT_MAX_BLOCKS blocks of one region. The list is copied, with
 * neighbours merged. If any block is out of bounds, none is moved. A longer list gives
 * PLAIT_ERR_LIMIT. */
PLAIT_API plait_status_t plait_put_list(plait_ep_t *ep, const plait_block_t *blocks, size_t count,
                                        plait_rkey_t *rkey, const plait_op_params_t *params,
                                        plait_op_t *op);

/* Like plait_put_list(), but reads into each block's `local`. */
PLAIT_API plait_status_t plait_get_list(plait_ep_t *ep, const plait_block_t *blocks, size_t count,
                                        plait_rkey_t *rkey, const plait_op_params_t *params,
                                        plait_op_t *op);

typedef enum plait_atomic_kind {
    PLAIT_ATOMIC_ADD,
    PLAIT_ATOMIC_AND,
    PLAIT_ATOMIC_OR,
    PLAIT_ATOMIC_XOR,
    PLAIT_ATOMIC_SWAP,
    PLAIT_ATOMIC_COMPARE_SWAP
} plait_atomic_kind_t;

typedef struct plait_atomic {
    plait_atomic_kind_t kind;
    unsigned width; /* 4 or 8 bytes; the remote word is aligned to it */
    uint64_t value;
    uint64_t compare;
    void *result; /* `width` bytes for the old value, or NULL not to fetch it */
} plait_atomic_t;

/* Atomic against other Plait atomics and the target's own atomic instructions. `atomic` is copied.
 * Its `result` lives until completion. Needs PLAIT_ACCESS_ATOMIC. */
PLAIT_API plait_status_t plait_atomic(plait_ep_t *ep, const plait_atomic_t *atomic, uint64_t remote,
                                      plait_rkey_t *rkey, const plait_op_params_t *params,
                                      plait_op_t *op);

#ifdef __cplusplus
}
#endif

#endif
