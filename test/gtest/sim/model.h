/* The application that drives Plait at random, and its record of what must come of that. */
#ifndef PLAIT_SIM_MODEL_H
#define PLAIT_SIM_MODEL_H

#include "network.h"

namespace sim
{

struct Node;
struct Side;
struct Slot;

enum class Kind {
    TAG_SEND,
    AM_SEND,
    RECEIVE,
    STREAM_SEND,
    STREAM_RECEIVE,
    PUT,
    GET,
    ATOMIC,
    FLUSH,
    CLOSE
};

/* An operation. All that Plait was lent is scribbled on when it ends, and must then stay so. */
struct Op {
    unsigned id = 0;
    Kind kind = Kind::TAG_SEND;
    Node *node = nullptr;
    Side *side = nullptr; /* of a receive, only once its message is known */
    size_t index = 0;     /* in its side's operations */
    Time posted_at = 0;

    plait_op_t raw{};
    plait_op_params_t params{};
    bool has_handle = true;
    bool steady = false; /* it must not be cancelled */
    size_t length = 0;
    Bytes buffer;                    /* `length` bytes and a guard */
    Bytes header;                    /* of an active message or a notice */
    Bytes content;                   /* what it sends, or what it fetched */
    plait_region_t *cover = nullptr; /* a region that happens to hold the buffer */
    std::vector<iovec> pieces;
    size_t coded = 0; /* bytes that have been through the codec */

    bool canceled = false;
    bool ended = false;
    uint64_t ended_order = 0; /* of its cancellation, if that came first */
    plait_status_t status = PLAIT_PENDING;
    plait_effect_t effect = PLAIT_EFFECT_MAYBE;
    size_t moved = 0;
    std::function<void()> on_end;

    /* Messages. A claim counts as a receive that ends at once. */
    uint64_t tag = 0;
    uint64_t mask = 0;
    Side *source = nullptr; /* of a receive from one endpoint */
    size_t fenced = 0;      /* so many operations of its side must take effect before it */
    bool arrived = false;
    bool bequeathed = false; /* its worker lingered for it */
    bool passed = false;     /* by something later, so it must turn out to have been refused */
    bool matched = false;    /* a receive that could not be retracted */
    Op *partner = nullptr;

    /* One-sided operations. */
    struct Region *region = nullptr;
    Slot *slot = nullptr;
    bool forbidden = false; /* out of bounds, or posted after the unmap */
    bool too_late = false;  /* posted when its side was cut off */
    bool unwatched = false; /* its post succeeded, and it has no handle */
    bool missed = false;    /* an addition was not in the counter when it was due */
    plait_atomic_t atomic{};
    Op *flush = nullptr; /* without a handle: the one that reports on it */

    plait_op_t *handle() { return has_handle ? &raw : nullptr; }
    void *data();
    size_t count() const;
    bool one_sided() const { return kind >= Kind::PUT && kind <= Kind::ATOMIC; }
    bool may_stop() const { return canceled || params.timeout_ns != 0; }
    bool refusable() const;
};

/* One end of a pair of endpoints, whether or not the application has created it yet. */
struct Side {
    std::string name;
    Node *node = nullptr;
    Side *peer = nullptr;
    unsigned id = 0;
    bool by_listener = false;
    bool wanted = true; /* otherwise it is never created, though it may be adopted */
    plait_request_t *request = nullptr;
    plait_ep_t *ep = nullptr;
    bool born = false;
    bool adopted = false; /* or borrowed */
    bool closed = false;
    bool forced = false;
    bool had_lane = false;
    bool failed = false;
    bool peer_closed = false;
    bool stream_ended = false;
    bool excused = false; /* the guarantees allow it to fail */
    bool doomed = false;  /* they require it */
    bool cut_off = false; /* its peer has died or closed by force, whether it knows or not */

    uint64_t lanes_told = 0; /* by its events */
    unsigned drops = 0;      /* of connections, before it had a lane */
    Time last_drop = 0;
    Time dropping = 0; /* the time between them that may count against its peer */

    std::vector<Op *> ops;
    size_t inherited = 0;    /* so many of them were posted on an earlier, borrowed endpoint */
    size_t fenced = 0;       /* so many of them are before a fence */
    size_t last_handled = 0; /* one past the last active message that the peer has seen */
    std::vector<Slot *> slots;

    bool open() const { return born && !closed; }
    bool connected() const;
    void excuse() { excused = peer->excused = true; }
};

/* Bytes of a region that one endpoint works on, each operation ordered after the last. */
struct Slot {
    /* An operation, or else bytes that the target itself saw or stored. */
    struct Entry {
        Op *op;
        bool stored;
        Bytes bytes;
        Time when;
    };

    struct Region *region = nullptr;
    size_t offset = 0;
    size_t length = 0;
    plait_rkey_t *rkey = nullptr;
    Op *last = nullptr;
    std::vector<Entry> history;
};

/* It starts with a counter, in which each of up to 32 unordered additions has two bits. */
struct Region {
    plait_region_t *handle = nullptr; /* null once unmapped */
    Bytes own_memory;
    uint8_t *memory = nullptr;
    size_t length = 0;
    size_t used = 0;
    Bytes key;
    std::deque<Slot> slots;
    std::vector<Op *> additions;
    uint64_t last_count = 0;
};

struct Node : Process {
    struct Kept {
        plait_message_t *message;
        Op *send;
    };

    Process desk; /* a second worker, if it runs, that only listens for the first */
    plait_context_t *context = nullptr;
    plait_listener_t *listener = nullptr;
    Bytes address;
    bool gone = false;
    std::vector<Side *> sides;
    std::vector<Op *> pending;
    std::vector<Op *> receives;
    std::vector<Kept> kept;
    std::deque<Region> regions;
};

struct Model {
    /* Chosen by the seed. */
    size_t scale = 0;          /* the largest payload */
    unsigned stop_odds = 0;    /* one operation in this many has a deadline */
    bool nat = false;          /* the second slot is hidden */
    bool encrypted = false;    /* nodes differ in PLAIT_ENCRYPT; otherwise all have n */
    bool defaults = false;     /* for lanes, their timeout and unmatched messages */
    bool keyed = false;        /* every lane proves a shared key */
    bool famine = false;       /* allocations fail, so any endpoint may */
    bool fickle = false;       /* targets unmap a region when they see half of a put in it */
    bool all_can_move = false; /* no device is to work in a user's memory */
    std::vector<void (*)(Node &)> actions;

    bool all_closed = false;
    bool settling = false;       /* callbacks start nothing new */
    Node *isolated = nullptr;    /* cut off for longer than the peer timeout */
    bool listeners_dark = false; /* so is their rail */
    Side *borrowed = nullptr;    /* takes all posts for the moment, held or not */
    uint64_t faults = 0;
    uint64_t replays = 0;
    uint64_t order = 0;
    std::deque<Node> nodes;
    std::deque<Side> sides;
    std::deque<Op> ops;

    void act(Node &node) { actions[dice.below(actions.size())](node); }
};

extern Model model;

template <typename T> T *any_of(const std::vector<T *> &choices)
{
    return choices.empty() ? nullptr : choices[dice.below(choices.size())];
}

/* operations.cc */
size_t payload_length();
Op &new_op(Kind kind, Node &node, Side *side, size_t length);
void choose_layout(Op &op, bool codec_too);
void drop_handle(Op &op);
void add_header(Op &op);
/* Takes the result of the call that posted `op`. */
void posted(Op &op, plait_status_t status);
void end_op(Op &op, plait_status_t status, plait_effect_t effect);
void poll_ops(Node &node);
void maybe_act_in_callback(Node &node);
void cancel(Op &op);
void cancel_any(Node &node);
void uncover_any(Node &node);
void check_lent(const uint8_t *bytes);
void check_ops();
bool all_scribble(const uint8_t *bytes, size_t length);

/* endpoints.cc */
constexpr unsigned LISTENER_PORT = 7000;
void listen(Node &node);
void reopen_listener(Node &node);
/* Returns the side of `from`. Neither is created yet. */
Side &add_pair(Node &from, Node &to);
void add_link(Node &from, Node &to);
void create(Side &side);
void maybe_adopt(Side &side, plait_ep_t *ep);
Side *open_side(Node &node);
void flush(Side &side);
void close(Side &side, bool force);
void connect_any(Node &node);
void fence_any(Node &node);
void flush_any(Node &node);
void flush_worker(Node &node);
void close_any(Node &node);

/* messages.cc */
constexpr uint16_t AM_ID = 1;
constexpr uint16_t NOTICE_ID = 2;
void set_handlers(Node &node);
void post_tag(Op &op);
void send_tag(Node &node);
void send_am(Node &node);
void flood(Node &node);
void receive_tag(Node &node);
void claim_tag(Node &node);
void retract_any(Node &node);
void take_kept(Node &node);
void drain_messages(Node &node);
bool retract(Op &op);
/* That the messages among the first `count` operations of `side` have reached the peer. */
void check_arrived(Side &side, size_t count, const Op &witness);
/* While no lane fails, what is done must arrive with no more help from its sender. */
void stall(Node &node);
bool message_owed(const Op &op);
void check_matching();

/* streams.cc */
void send_stream(Node &node);
void receive_stream(Node &node);
void drain_stream(Side &side);
bool stream_owed(const Side &side);
void check_stream(const Side &side);

/* memory.cc */
void map_region(Node &node);
void unmap_region(Region &region);
void remap_any(Node &node);
void remap_amid_put(Node &node);
void put_or_get(Node &node);
void update_slot(Node &node);
void add_to_counter(Node &node);
/* That the one-sided operations among the first `count` of `side` have been applied. */
void check_applied(Side &side, size_t count);
void check_applied(Op &op);
/* A device has just written here, which a target that polls sees at once. */
void check_written(const uint8_t *bytes);
void check_region(const Region &region);

/* nodes.cc */
Node &start(const Process &like);
/* A plain worker in the next slot. */
Node &start_on_host(unsigned host);
/* Its worker never runs again, and is freed when the run is over. */
void kill(Node &node);
void destroy(Node &node);

/* settle.cc */
void wind_down(Node &last);
void check_outcome();

/* scenario.cc */
struct Totals {
    uint64_t operations = 0;
    uint64_t faults = 0;
    uint64_t replays = 0;
    uint64_t moved = 0; /* by RDMA work */
    uint64_t failed_endpoints = 0;
    Time longest_pause = 0;
    uint64_t fingerprint = 0; /* of every random choice, and of the clock */
};

/* Makes the world, the network and the model empty. */
void begin_run(uint64_t seed, bool tracing);
/* Returns the first violation, or nothing. */
std::string run_seed(uint64_t seed, bool tracing, Totals &totals);

/* cables.cc: a whole run. Returns for how long a silent rail paused it. */
Time run_cable_trouble();

/* hotplug.cc */
void change_devices(Node &node);
/* Once all is calm, the two ends of each session must agree, on all the rails that they share. */
void check_configurations();

} // namespace sim

#endif
