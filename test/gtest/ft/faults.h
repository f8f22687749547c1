/* The faults that a test can inject, on any transport and connection manager.
 *
 * While a Faults object exists, contexts made with its settings load the wrapper in the place of
 * each module. The wrapper stands between the core and the real module, as a network would. */
#ifndef PLAIT_TEST_FT_FAULTS_H
#define PLAIT_TEST_FT_FAULTS_H

#include "common/peer.h"

#include <array>

enum class Side {
    initiator,
    target
};

constexpr std::array<Side, 2> both_sides = {Side::initiator, Side::target};
inline Side other(Side side)
{
    return side == Side::initiator ? Side::target : Side::initiator;
}
const char *name_of(Side side);

/* A set of rails. A lane of a connection manager is on rail 0. */
using Rails = uint64_t;
constexpr Rails every_rail = ~Rails{0};
constexpr Rails rail(unsigned index)
{
    return Rails{1} << index;
}

/* A second connection manager, which dials as sockcm does and cannot listen. */
constexpr const char *spare_cm = "sparecm";

struct Lane;

class Faults
{
public:
    /* With `rails`, each transport is a network with that many devices, named rail0 and so on.
     * With none it keeps its own devices, all on rail 0, and stays local if it is. */
    explicit Faults(unsigned rails);
    Faults(const Faults &) = delete;
    ~Faults();

    /* Makes a context and a worker. They must go before this object does. */
    std::unique_ptr<Peer> make_peer(Side side, const Settings &settings);
    /* Where a listener of the target's can be reached. */
    static std::string listen_address();
    /* Limits the faults from now on to the lanes of one module. */
    void aim_at(const std::string &module) { aim_ = module; }

    /* The side's lanes break, and their peers find out as they would from a reset. */
    void reset(Side side, Rails rails = every_rail);
    /* The side's link goes down. It is told at once, and the other side hears nothing more. */
    void cut(Side side, Rails rails = every_rail);
    /* Nothing that the side sends arrives, and `health` says so at both ends. */
    void silence(Side side, Rails rails = every_rail);
    /* What the side sends on its present lanes stays in the network, though all looks well. Those
     * lanes outlive their closing. */
    void hold(Side side, Rails rails = every_rail);
    /* Ends the above. All that is in the network arrives, also from lanes that were closed. */
    void restore(Rails rails = every_rail);
    /* Lanes with frames hand back all that the side sends from now on, consumed or not. */
    void forget_consumption(Side side);

    /* Calls `action` with the rail of the side's nth event from now, counting from 1: a dial, an
     * accept, a write, a delivery or a remote read. If that breaks the lane, a write or delivery
     * on a stream is cut in the middle. */
    void at_event(Side side, unsigned n, std::function<void(Rails)> action);
    bool is_pending(Side side) const { return state(side).countdown != 0; }
    /* Forgets the actions that have not run. */
    void disarm();
    /* Calls `action` from a progress call, once that much time has passed. */
    void after(uint64_t delay, std::function<void()> action);

    /* The rails on which the side has a lane that works, as far as it knows. */
    Rails open_rails(Side side) const;
    /* The rail of the side's last write. */
    Rails last_written(Side side) const { return state(side).last_written; }
    unsigned dials(Side side) const { return state(side).dials; }
    /* Bytes that wait in the network. */
    size_t bytes_held(Side side) const;
    /* Bytes that were held in the network when the core closed their lane. */
    size_t stale_bytes() const { return stale_bytes_; }
    /* Lanes that broke while the core had them open, by these faults. */
    unsigned lanes_broken() const { return lanes_broken_; }

private:
    friend struct Lane;
    friend struct Iface;

    struct SideState {
        Rails down = 0;
        Rails silent = 0;
        Rails last_written = 0;
        unsigned dials = 0;
        unsigned countdown = 0;
        std::function<void(Rails)> action;
    };

    static Faults &current();
    SideState &state(Side side) { return sides_.at(static_cast<size_t>(side)); }
    const SideState &state(Side side) const { return sides_.at(static_cast<size_t>(side)); }
    void for_lanes(Side side, Rails rails, const std::function<void(Lane &)> &action);
    void run_due_action();
    void count_event(Side side, Rails where);
    bool is_down(Side side, Rails where, const std::string &module) const;
    bool is_mute(Side side, Rails where, const std::string &module) const;
    bool aims_at(const std::string &module) const { return aim_.empty() || aim_ == module; }

    unsigned rails_;
    Side making_ = Side::initiator;
    std::string aim_;
    std::array<SideState, 2> sides_;
    std::vector<Lane *> lanes_;
    unsigned lanes_broken_ = 0;
    size_t stale_bytes_ = 0;
    uint64_t due_at_ = 0;
    std::function<void()> due_action_;
};

#endif
