/* Everything that crosses the wire. All of it is little-endian, unpadded and unaligned. */
#ifndef PLAIT_CORE_WIRE_H
#define PLAIT_CORE_WIRE_H

#include "base/random.h"
#include <plait/uct.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "wire structures are used in place");

#define PLAIT_WIRE __attribute__((packed))
#define PLAIT_WIRE_MAGIC UINT32_C(0x74616c50) /* "Plat" */
#define PLAIT_WIRE_VERSION 2

/* ---- Packets: handshakes, addresses and keys. A prefix, then fields in any order. ---- */

typedef enum plait_packet_kind {
    PLAIT_PACKET_ADDRESS = 1,
    PLAIT_PACKET_KEY,
    PLAIT_PACKET_HELLO,
    PLAIT_PACKET_ACCEPT,
    PLAIT_PACKET_CONFIRM,
    PLAIT_PACKET_REFUSE,
    PLAIT_PACKET_KNOCK, /* these two come before HELLO, between holders of a shared key */
    PLAIT_PACKET_CHALLENGE,
    PLAIT_PACKET_SECURE, /* these two come first: TLS follows */
    PLAIT_PACKET_PLAIN   /* the sender can do without */
} plait_packet_kind_t;

/* The same in every version. */
typedef struct PLAIT_WIRE plait_prefix {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    uint32_t length; /* of the whole packet */
} plait_prefix_t;

/* An unknown field is skipped. A structure in a field may be longer or shorter than the reader's;
 * what is absent reads as zero. */
typedef struct PLAIT_WIRE plait_field {
    uint16_t type;
    uint16_t length; /* of the value that follows */
} plait_field_t;

typedef enum plait_field_type {
    PLAIT_FIELD_PROOF = 1, /* last in a handshake: a keyed hash of all that precedes it */
    PLAIT_FIELD_SECRET,    /* a worker's in an address; an endpoint's, masked, in a handshake */
    PLAIT_FIELD_OFFER,     /* holds WORKER, HOST, and each TRANSPORT followed by its DEVICEs */
    PLAIT_FIELD_WORKER,
    PLAIT_FIELD_HOST,
    PLAIT_FIELD_TRANSPORT, /* plait_wire_transport_t; NAME follows */
    PLAIT_FIELD_DEVICE,    /* plait_wire_device_t; NAME and ADDRESS follow */
    PLAIT_FIELD_NAME,
    PLAIT_FIELD_ADDRESS,
    PLAIT_FIELD_DIAL,
    PLAIT_FIELD_ORIGIN,
    PLAIT_FIELD_GREETING,
    PLAIT_FIELD_REGION,
    PLAIT_FIELD_SHARED, /* a transport's key to allocated memory; NAME has the transport */
    PLAIT_FIELD_NONCE,
    PLAIT_FIELD_VOUCHER,   /* SHARED, hashed with the shared key */
    PLAIT_FIELD_RDMA,      /* plait_wire_rdma_t */
    PLAIT_FIELD_RDMA_KEYS, /* plait_wire_rdma_key_t for each domain */
    PLAIT_FIELD_STEERS,    /* empty, in an offer: the worker may have GPUs, and wants cross lanes */
    PLAIT_FIELD_PRESENCE,  /* like SHARED, to the memory that shows whether its owner lives */
    PLAIT_FIELD_UNPAIRED,  /* empty, in ACCEPT: the endpoint with this ordinal has come and gone */
    PLAIT_FIELD_GENERATIONS, /* plait_wire_generations_t; absent while both are zero */
    PLAIT_FIELD_PASS         /* in a dialler's SECURE: shows that it is no stranger */
} plait_field_type_t;

typedef struct PLAIT_WIRE plait_wire_worker {
    uint64_t id;
    uint64_t context;
    uint32_t eager_limit; /* zero leaves it to the transports */
    uint8_t max_lanes;
} plait_wire_worker_t;

typedef struct PLAIT_WIRE plait_wire_transport {
    uint32_t eager_limit;
    uint8_t priority;
    uint8_t local;
} plait_wire_transport_t;

typedef struct PLAIT_WIRE plait_wire_device {
    uint64_t network;
    uint32_t bandwidth_mbps;
    uint8_t flags;
} plait_wire_device_t;

/* A worker counts its offers from zero. An offer has only its writer's number. */
typedef struct PLAIT_WIRE plait_wire_generations {
    uint32_t writer;
    uint32_t reader;
} plait_wire_generations_t;

#define PLAIT_SLOT_ANY 0xff  /* in HELLO: the acceptor finds the lane from the devices */
#define PLAIT_SLOT_NONE 0xfe /* in ACCEPT: the channel serves this handshake alone */
#define PLAIT_ORDINAL_CM (UINT64_C(1) << 63) /* set in the ordinals of listeners' sessions */

typedef enum plait_route {
    PLAIT_ROUTE_PLAIN,
    PLAIT_ROUTE_TRANSLATED, /* through a NAT or proxy */
    PLAIT_ROUTE_REFERRED    /* to a listener that answers for another worker */
} plait_route_t;

/* Who speaks to whom about which lane, in every handshake packet. */
typedef struct PLAIT_WIRE plait_wire_dial {
    uint64_t from; /* worker ids; `to` is zero in a first HELLO to a listener */
    uint64_t to;
    uint64_t ordinal;
    uint64_t from_token; /* the two ends of the session; `to_token` is zero in a first HELLO */
    uint64_t to_token;
    uint64_t incarnation; /* of two lanes for one slot, the higher wins */
    uint64_t nonce;
    uint64_t echo;  /* the other side's nonce, once known */
    int16_t status; /* of a refusal */
    uint8_t slot;
    uint8_t route; /* in ACCEPT: a plait_route_t */
} plait_wire_dial_t;

/* The dialler's end of the channel, as it sees it. */
typedef struct PLAIT_WIRE plait_wire_origin {
    uint8_t ip[16];
    uint16_t port;
    uint8_t usable; /* the dialler's settings let this channel carry data */
    char device[PLAIT_NAME_SIZE];
} plait_wire_origin_t;

typedef struct PLAIT_WIRE plait_wire_key {
    uint64_t region; /* a generation: never used twice by a context */
    uint64_t secret;
} plait_wire_key_t;

typedef struct PLAIT_WIRE plait_wire_region {
    uint64_t context;
    plait_wire_key_t key;
    uint64_t address;
    uint64_t length;
    uint8_t access;
} plait_wire_region_t;

/* A region as RDMA devices know it. */
typedef struct PLAIT_WIRE plait_wire_rdma {
    uint64_t base;        /* what they call its first byte */
    uint8_t direct;       /* PLAIT_DIRECT_HOST or PLAIT_DIRECT_GPU, if peers may write it */
    uint64_t direct_from; /* bytes in a put */
} plait_wire_rdma_t;

enum {
    PLAIT_DIRECT_HOST = 1,
    PLAIT_DIRECT_GPU
};

typedef struct PLAIT_WIRE plait_wire_rdma_key {
    uint32_t name; /* a domain's id; in EXPOSE, the low half of a lane's incarnation */
    uint32_t key;
} plait_wire_rdma_key_t;

/* Where a message can be read, and by which keys. They are named as in EXPOSE, and may repeat. */
#define PLAIT_EXPOSED_KEYS 4
typedef struct PLAIT_WIRE plait_wire_exposed {
    uint64_t start;
    plait_wire_rdma_key_t keys[PLAIT_EXPOSED_KEYS];
} plait_wire_exposed_t;

_Static_assert(sizeof(plait_wire_exposed_t) == PLAIT_UCT_KEY_SIZE, "it takes the place of a key");

/* Where a message lies in a region that its receiver can map. */
typedef struct PLAIT_WIRE plait_wire_place {
    uint64_t region;
    uint64_t offset;
} plait_wire_place_t;

/* How to map that region. */
typedef struct PLAIT_WIRE plait_wire_view {
    uint64_t withdrawals; /* the count in the sender's presence, while the message is on offer */
    uint64_t length;
    uint8_t key[PLAIT_UCT_KEY_SIZE];
    uint8_t presence[PLAIT_UCT_KEY_SIZE];
} plait_wire_view_t;

/* What follows a MESSAGE's header, so that its sink can read it. */
typedef struct PLAIT_WIRE plait_wire_readable {
    uint8_t key[PLAIT_UCT_KEY_SIZE];
    plait_wire_place_t place;
    plait_wire_view_t view;
} plait_wire_readable_t;

/* ---- Frames: all that follows the handshake ---- */

#define PLAIT_MAX_FRAME PLAIT_UCT_MIN_FRAME   /* of a packet, or a record that any lane takes */
#define PLAIT_FRAGMENT 8192                   /* payload in one such record */
#define PLAIT_MAX_RECORD PLAIT_UCT_LONG_FRAME /* of one that was made for a ring */
#define PLAIT_LONG_FRAGMENT (PLAIT_MAX_RECORD - PLAIT_MAX_FRAME + PLAIT_FRAGMENT)

typedef enum plait_frame_type {
    /* Not numbered, and sent on any lane: */
    PLAIT_FRAME_ACK,
    PLAIT_FRAME_CHUNK, /* plait_wire_chunk_t, bulk data */
    /* Records: */
    PLAIT_RECORD_TAG,     /* tag, payload: a whole message */
    PLAIT_RECORD_AM,      /* id as a tag, `aux` bytes of header, payload: a whole message */
    PLAIT_RECORD_MESSAGE, /* plait_wire_message_t, `aux` bytes of header, payload or key */
    PLAIT_RECORD_MORE,    /* more payload of the last MESSAGE */
    PLAIT_RECORD_STREAM,  /* payload */
    PLAIT_RECORD_PULL,    /* id, any wish for lanes, the ranges that the sink lacks */
    PLAIT_RECORD_DATA,    /* id, the next piece of a packed rendezvous */
    PLAIT_RECORD_DONE,    /* id, any result; `aux` is the negated status. Ends an exchange */
    PLAIT_RECORD_PUT,     /* plait_wire_access_t, payload */
    PLAIT_RECORD_GET,     /* plait_wire_access_t; `aux` is the length */
    PLAIT_RECORD_ATOMIC,  /* plait_wire_access_t, plait_wire_atomic_t */
    PLAIT_RECORD_SYNC,    /* asks for a NOP, which confirms all before it */
    PLAIT_RECORD_NOP,
    PLAIT_RECORD_WANT,      /* the credit that is needed in account `aux` */
    PLAIT_RECORD_CREDIT,    /* more credit for account `aux` */
    PLAIT_RECORD_LANE_DOWN, /* the incarnation that was closed; `aux` is the negated status */
    PLAIT_RECORD_BYE,
    PLAIT_RECORD_EXPOSE,   /* plait_wire_expose_t, `aux` keys, extents: where to read a source */
    PLAIT_RECORD_WAS_READ, /* the bytes read from the peer; `aux` is a lane's incarnation */
    PLAIT_RECORD_NEAR,     /* the slots that the sender wants open; `aux` has their generations */
    PLAIT_RECORD_OFFER,    /* the sender's devices have changed */
    PLAIT_RECORD_LEND,     /* plait_wire_lend_t, extents: the next piece of a source on a GPU */
    PLAIT_RECORD_BORROW,   /* plait_wire_borrow_t: asks for one more LEND */
    PLAIT_RECORD_RECALL,   /* the id of an allocation that the reader should close */
    PLAIT_RECORD_DOUBT,    /* plait_wire_doubt_t: the sender's work has left a lane that is open */
    PLAIT_FRAME_TYPES
} plait_frame_type_t;

enum { /* flags of MESSAGE */
    PLAIT_MESSAGE_TAG = 0,
    PLAIT_MESSAGE_AM = 1,
    PLAIT_MESSAGE_PUT = 2, /* the header is a key, and the payload a list of extents */
    PLAIT_MESSAGE_GET = 3,
    PLAIT_MESSAGE_KIND = 3,
    PLAIT_MESSAGE_PACKED = 1 << 2,
    PLAIT_MESSAGE_RENDEZVOUS = 1 << 3,
    PLAIT_MESSAGE_READABLE = 1 << 4,  /* a key to read it with follows the header */
    PLAIT_MESSAGE_BY_DEVICE = 1 << 5, /* that is a plait_wire_exposed_t, not a local transport's */
    PLAIT_MESSAGE_IN_REGION = 1 << 6  /* a place and a view follow the key, or the room for one */
};

/* How much of a plait_wire_readable_t goes with these flags. */
static inline size_t plait_readable_length(unsigned flags)
{
    if ((flags & PLAIT_MESSAGE_IN_REGION) != 0) {
        return sizeof(plait_wire_readable_t);
    }
    return (flags & PLAIT_MESSAGE_READABLE) != 0 ? PLAIT_UCT_KEY_SIZE : 0;
}

enum {
    PLAIT_ACK_CARRIER = 1,    /* the sender's records now take this lane */
    PLAIT_ACK_LAST = 2,       /* the sender is closing this lane, and nothing has failed */
    PLAIT_ACK_ENDED = 4,      /* along with its session */
    PLAIT_ACK_CALL = 8,       /* asks for a frame on each lane; `aux` has its number, low */
    PLAIT_ACK_ANSWER = 16,    /* to the call on this lane, whose number is high in `aux` */
    PLAIT_DOWN_VACATED = 1,   /* the lane has had no work since the sender's DOUBT */
    PLAIT_DOUBT_ECHO = 1,     /* it answers the reader's DOUBT */
    PLAIT_MORE_ABORT = 1,     /* the message was cancelled half-way */
    PLAIT_PULL_MORE = 1,      /* adds to what was asked for, instead of replacing it */
    PLAIT_PULL_COPY = 2,      /* as chunks: the sink cannot read the source */
    PLAIT_PULL_WISH = 4,      /* a set of slots follows the id */
    PLAIT_PULL_STRONG = 8,    /* which is a GPU's */
    PLAIT_PULL_GPU = 16,      /* the sink could take a LEND */
    PLAIT_DONE_UNTOUCHED = 1, /* it failed before it had any effect */
    PLAIT_DONE_READ = 2,      /* the sink read the data out of the source's process */
    PLAIT_CREDIT_ANSWER = 1,  /* to WANT, and enough */
    PLAIT_CREDIT_REFUSAL = 2, /* to WANT, at the cap */
    PLAIT_CREDIT_DELAY = 3,   /* to WANT, at a cap that may yet be raised */
    PLAIT_CREDIT_DENIAL = 4,  /* to WANT, whose amount it repeats: that can never be had */
    PLAIT_WANT_PRESSING = 1,  /* an active message, flush or close waits behind tagged ones */
    PLAIT_WANT_RETURN = 2,    /* gives the amount back, and has no answer */
    PLAIT_BYE_GONE = 1,       /* the sender does not receive any more, either */
    PLAIT_BYE_WORKER = 2,     /* nor does its worker, on any session */
    PLAIT_BYE_SOON = 4,       /* not yet: first turn down its messages that nothing is receiving */
    PLAIT_SYNC_ACK = 1        /* a bare acknowledgement will do */
};

typedef struct PLAIT_WIRE plait_frame {
    uint32_t length; /* of the whole frame */
    uint8_t type;
    uint8_t flags;
    uint16_t aux;
    uint32_t seq; /* the low half of a record's number, which starts at 1 */
    uint32_t ack; /* the low half of the last record that the sender has executed */
} plait_frame_t;

/* An id names an exchange. Its starter uses an even id and the other side the next odd one; the
 * wire carries the reader's form. Ids 0 and 1 mean that no reply is wanted. */
typedef struct PLAIT_WIRE plait_wire_word {
    uint64_t value;
} plait_wire_word_t;

/* The first four fields of a frame's header, for one store or comparison. */
static inline uint64_t plait_frame_word(size_t length, plait_frame_type_t type, unsigned flags,
                                        unsigned aux)
{
    return length | (uint64_t)type << 32 | (uint64_t)flags << 40 | (uint64_t)aux << 48;
}

static inline size_t plait_frame_word_aux(uint64_t word)
{
    return word >> 48;
}

typedef struct PLAIT_WIRE plait_wire_chunk {
    plait_frame_t frame;
    uint64_t id;
    uint64_t offset;
} plait_wire_chunk_t;

typedef struct PLAIT_WIRE plait_wire_doubt {
    uint64_t incarnation;
    uint64_t stake; /* about how many bytes the sender will repeat */
} plait_wire_doubt_t;

typedef struct PLAIT_WIRE plait_wire_message {
    uint64_t tag;
    uint64_t length;
    uint64_t id;
} plait_wire_message_t;

typedef struct PLAIT_WIRE plait_wire_extent {
    uint64_t start;
    uint64_t length;
} plait_wire_extent_t;

typedef struct PLAIT_WIRE plait_wire_expose {
    uint64_t id;
    uint64_t offset; /* in the transfer, of the first extent */
} plait_wire_expose_t;

/* One of the sender's allocations on a GPU. */
typedef struct PLAIT_WIRE plait_wire_allocation {
    uint64_t id; /* never zero, and never used twice by a process */
    uint8_t handle[64];
} plait_wire_allocation_t;

typedef struct PLAIT_WIRE plait_wire_lend {
    uint64_t id;
    plait_wire_allocation_t allocation;
} plait_wire_lend_t;

typedef struct PLAIT_WIRE plait_wire_borrow {
    uint64_t id;
    uint64_t copied; /* bytes of the last LEND */
    uint64_t wanted; /* after those */
} plait_wire_borrow_t;

typedef struct PLAIT_WIRE plait_wire_access {
    uint64_t id;
    plait_wire_key_t key;
    uint64_t address;
} plait_wire_access_t;

typedef struct PLAIT_WIRE plait_wire_atomic {
    uint64_t value;
    uint64_t compare;
    uint8_t kind;
    uint8_t width;
} plait_wire_atomic_t;

_Static_assert(sizeof(plait_prefix_t) == 12 && sizeof(plait_field_t) == 4, "wire version 2");
_Static_assert(sizeof(plait_wire_dial_t) == 68 && sizeof(plait_frame_t) == 16, "wire version 2");
_Static_assert(sizeof(plait_wire_chunk_t) == 32 && sizeof(plait_wire_access_t) == 32,
               "wire version 2");
_Static_assert(sizeof(plait_frame_t) + sizeof(plait_wire_access_t) + PLAIT_FRAGMENT <=
                   PLAIT_MAX_FRAME,
               "a record fits a frame");
_Static_assert(PLAIT_MAX_LONG_HEADER <= PLAIT_FRAGMENT &&
                   sizeof(plait_frame_t) + sizeof(plait_wire_message_t) + PLAIT_MAX_LONG_HEADER +
                           PLAIT_UCT_KEY_SIZE <=
                       PLAIT_MAX_FRAME,
               "a header fits the first record");
_Static_assert(PLAIT_MAX_ADDRESS + PLAIT_MAX_GREETING + 256 <= PLAIT_MAX_FRAME, "HELLO fits");

/* Bytes from a peer, which are consumed from the front. */
typedef struct plait_bytes {
    const uint8_t *data;
    size_t length;
} plait_bytes_t;

/* The next `length` bytes, or NULL if there are fewer. */
static inline const void *plait_bytes_take(plait_bytes_t *bytes, size_t length)
{
    const uint8_t *taken = bytes->data;

    if (length > bytes->length) {
        return NULL;
    }
    bytes->data += length;
    bytes->length -= length;
    return taken;
}

#endif
