/* A stand-in for libibverbs that moves real data, and forgives nothing that some hardware does not.
 *
 * Link it, or preload it with STRICT_VERBS set to `roce` or `ib` for two devices of that kind. All
 * ports hang on one switch, which a process shares with those that it forks. A breach of the rules
 * is printed and aborts the process. Work runs when anyone polls or arms a completion queue. */
#ifndef PLAIT_TEST_STRICT_H
#define PLAIT_TEST_STRICT_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define STRICT_GIDS 10
#define STRICT_PKEYS 4

typedef enum strict_kind {
    STRICT_ROCE,
    STRICT_INFINIBAND,
    STRICT_IWARP,
    STRICT_EFA
} strict_kind_t;

/* What has been asked of a device. */
typedef struct strict_counts {
    uint64_t doorbells;
    uint64_t requests;
    uint64_t inlined;
    uint64_t signalled;
    uint64_t sends; /* with data */
    uint64_t reads;
    uint64_t writes;
    uint64_t receive_calls;
    uint64_t not_ready;     /* SENDs of peers that had to wait for a receive */
    uint64_t lost_receives; /* shared ones that were used, and whose completions nobody got */
    uint64_t sent_bytes;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t flushed;          /* requests that ended in an error flush */
    uint64_t refused_accesses; /* of peers, for a key, a range or a right */
    uint64_t connections;
    uint64_t binds; /* that open or close a window */
    uint32_t fullest_send_queue;
    uint32_t bulk_queue_pairs; /* that have had a READ or a WRITE of more than a page */
} strict_counts_t;

/* A device with one port. A test may change it whenever no other thread is in the library. */
typedef struct strict_device {
    struct ibv_device verbs;
    strict_kind_t kind;
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    uint32_t max_inline;
    bool takes_dmabuf; /* a file whose first bytes are the address of its memory */
    struct ibv_gid_entry gids[STRICT_GIDS]; /* a GID of zero is a hole */
    uint16_t pkeys[STRICT_PKEYS];

    uint64_t host;   /* the only network namespace that has it, unless zero */
    unsigned subnet; /* a router lies between two of them */
    unsigned plane;  /* and nothing at all between two of these */

    bool cut;                 /* its cable loses everything, and nobody is told */
    uint32_t largest_packet;  /* that its cable passes, unless zero */
    int create_qp_error;      /* an errno to give, unless zero */
    int connect_error;        /* likewise, for the move to RTR */
    unsigned packets_to_lose; /* of its next requests, which then wait until it `resends` */
    bool resends;
    unsigned repeats; /* of its next SEND with data, each into a receive of its own */
    bool loses_half_filled_receives; /* of a shared queue, as Soft-RoCE does */

    strict_counts_t counts;
    struct ibv_qp_attr last_connected;
    bool lost;
} strict_device_t;

/* What devices have done to one range of this process's memory. */
typedef struct strict_watch {
    const uint8_t *start;
    size_t length;
    unsigned registrations;   /* that overlap it, by more than a page that they share */
    unsigned registered;      /* and still exist */
    unsigned relaxed;         /* of those, with relaxed ordering */
    size_t exposed;           /* its bytes that some key opens to peers now, summed over the keys */
    uint64_t last_exposed_at; /* what the latest such key called its first byte */
    uint64_t bytes_read;
    uint64_t bytes_written;
    uint64_t bytes_opened; /* summed over the keys that peers' READs have used, for each READ */
} strict_watch_t;

typedef struct strict_controls {
    size_t memlock;     /* bytes that a process may pin, unless zero */
    bool stall;         /* READs and WRITEs of more than a page stop half-way */
    bool stall_sends;   /* and so do such SENDs, once they have a receive */
    unsigned stalled;   /* how often one has */
    bool listens;       /* librdmacm makes listeners. Otherwise it finds no device */
    unsigned listeners; /* how many it has */
    bool tolerant;      /* a breach is only kept here */
    char breach[200];
} strict_controls_t;

/* Removes all devices and watches, and clears the controls. */
void strict_reset(void);
strict_controls_t *strict_controls(void);
/* Named strict0, strict1 and so on, with small limits. A RoCE port's addresses are loopback's. */
strict_device_t *strict_add_device(strict_kind_t kind);
/* Gives a RoCE device to the caller's network namespace alone, under a new name. Its GIDs become
 * those that the kernel would make of this network device's addresses, as many as fit. */
void strict_attach(strict_device_t *device, const char *name, const char *netdev);
const strict_watch_t *strict_watch(const void *start, size_t length);
/* A device keeps the pages that it was given. This says that these addresses have others now, so
 * that using a registration which was made of them earlier is a breach. */
void strict_replace_pages(const void *start, size_t length);
/* The bytes that count against this process's `memlock`. */
size_t strict_pinned(void);
/* The contexts, queues and registrations that this process has not destroyed. */
unsigned strict_objects(void);

/* The bytes that are locked for the device: registrations, and queues as large as mlx5's. */
size_t strict_locked(const strict_device_t *device);
/* Without those that are connected to themselves. */
unsigned strict_queue_pairs(const strict_device_t *device);

/* Tells all who have the device open of a change to its port. */
void strict_raise(strict_device_t *device, enum ibv_event_type event);
void strict_set_port(strict_device_t *device, bool active);
/* Puts its queue pairs in the error state, which flushes their work. */
void strict_fail_queue_pairs(strict_device_t *device);
/* Their receives are gone, and only an event tells. */
void strict_fail_shared_queues(strict_device_t *device);
/* What is open on it stays dead, even once `lost` is cleared, and flushes nothing. */
void strict_lose(strict_device_t *device);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
