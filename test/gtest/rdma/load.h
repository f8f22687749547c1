/* One end of endless traffic of every kind, checked for loss, repeats, order and content.
 *
 * It shares nothing with the other end but the endpoint, so the two may be on different hosts. */
#ifndef PLAIT_TEST_RDMA_LOAD_H
#define PLAIT_TEST_RDMA_LOAD_H

#include "probes.h"

class Load
{
public:
    static constexpr size_t window = 2;
    static constexpr size_t piece = 40 * KiB + 7;

    Load(Peer &peer, const Endpoint &endpoint);
    ~Load();

    /* Checks the rounds that have ended and starts more. Returns true, having checked the totals,
     * once both ends have stopped. */
    bool step();
    /* Makes the other end stop too. */
    void stop() { stopping_ = true; }
    /* The rounds that have ended in the slower direction. */
    uint64_t rounds() const { return std::min(ended_, received_); }

private:
    struct Outgoing {
        uint64_t number = 0;
        uint64_t fetched = 0;
        uint64_t word = 0;
        Bytes got = Bytes(piece);
        Bytes put_back = Bytes(piece);
        Bytes written_back = Bytes(piece);
        Ops ops;
    };

    struct Incoming {
        uint64_t number = 0;
        uint64_t streamed = 0;
        Bytes data = Bytes(piece);
        Ops ops;
    };

    bool has_keys();
    void post(Outgoing &round);
    void check(const Outgoing &round) const;
    void expect(Incoming &round);
    void check(const Incoming &round) const;
    bool has_finished();

    Peer &peer_;
    const Endpoint &ep_;
    std::vector<Region> regions_;
    std::vector<Bytes> packed_;
    std::vector<Key> keys_;
    uint64_t posted_ = 0;
    uint64_t ended_ = 0;
    uint64_t received_ = 0;
    uint64_t handled_ = 0;
    uint64_t their_total_ = 0;
    bool stopping_ = false;
    Outgoing outgoing_[window];
    Incoming incoming_[window];
    Ops opening_;
    Ops closing_;
};

#endif
