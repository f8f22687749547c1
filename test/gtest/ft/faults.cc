/* Turns a test's faults into the states of rails and lanes. */
#include "site.h"
#include "wrapper.h"

#include <utility>

namespace
{

Faults *instance;

} // namespace

const char *name_of(Side side)
{
    return side == Side::initiator ? "initiator" : "target";
}

Faults::Faults(unsigned rails) : rails_(rails)
{
    if (instance != nullptr) {
        give_up("there is one network at a time");
    }
    Iface::install(rails);
    instance = this;
}

Faults::~Faults()
{
    instance = nullptr;
}

Faults &Faults::current()
{
    return *instance;
}

std::unique_ptr<Peer> Faults::make_peer(Side side, const Settings &settings)
{
    const Settings wrapped = {"PLAIT_PLUGIN_PATH=" + build_path("test/gtest/ft/modules"),
                              "PLAIT_NET_DEVICES=" + (rails_ != 0 ? "rail*" : site_devices(side)),
                              "PLAIT_CM=sockcm"};

    making_ = side;
    return std::make_unique<Peer>(wrapped + venue().settings + settings);
}

std::string Faults::listen_address()
{
    return venue().listen_address;
}

void Faults::for_lanes(Side side, Rails rails, const std::function<void(Lane &)> &action)
{
    for (Lane *lane : lanes_) {
        if (lane->side == side && (lane->where & rails) != 0 && aims_at(lane->port.iface->module)) {
            action(*lane);
        }
    }
}

void Faults::reset(Side side, Rails rails)
{
    for_lanes(side, rails, [this](Lane &lane) {
        lanes_broken_ += lane.works();
        lane.break_down(PLAIT_ERR_RESET, "the test reset it");
    });
}

void Faults::cut(Side side, Rails rails)
{
    state(side).down |= rails;
    for_lanes(side, rails, [this](Lane &lane) {
        lanes_broken_ += lane.works();
        lane.break_down(PLAIT_ERR_LINK_DOWN, "the test took the link down");
    });
}

void Faults::silence(Side side, Rails rails)
{
    state(side).silent |= rails;
}

void Faults::hold(Side side, Rails rails)
{
    for_lanes(side, rails, [](Lane &lane) { lane.held = true; });
    for_lanes(other(side), rails, [](Lane &lane) { lane.answers_held = true; });
}

void Faults::forget_consumption(Side side)
{
    for_lanes(side, every_rail, [](Lane &lane) { lane.forgotten_from = lane.frames.size(); });
}

void Faults::restore(Rails rails)
{
    for (Side side : both_sides) {
        state(side).down &= ~rails;
        state(side).silent &= ~rails;
        for_lanes(side, rails, [](Lane &lane) { lane.held = lane.answers_held = false; });
    }
}

void Faults::at_event(Side side, unsigned n, std::function<void(Rails)> action)
{
    state(side).countdown = n;
    state(side).action = std::move(action);
}

void Faults::disarm()
{
    due_action_ = nullptr;
    for (Side side : both_sides) {
        state(side).countdown = 0;
    }
}

void Faults::after(uint64_t delay, std::function<void()> action)
{
    due_at_ = now() + delay;
    due_action_ = std::move(action);
}

void Faults::run_due_action()
{
    if (due_action_ && now() >= due_at_) {
        std::exchange(due_action_, nullptr)();
    }
}

void Faults::count_event(Side side, Rails where)
{
    SideState &counted = state(side);

    if (counted.countdown != 0 && --counted.countdown == 0) {
        /* The action may set the next one. */
        std::exchange(counted.action, nullptr)(where);
    }
}

bool Faults::is_down(Side side, Rails where, const std::string &module) const
{
    return (state(side).down & where) != 0 && aims_at(module);
}

bool Faults::is_mute(Side side, Rails where, const std::string &module) const
{
    const Rails mute = state(side).silent | state(side).down | state(other(side)).down;

    return (mute & where) != 0 && aims_at(module);
}

Rails Faults::open_rails(Side side) const
{
    Rails rails = 0;

    for (const Lane *lane : lanes_) {
        rails |= lane->side == side && lane->works() && lane->real != nullptr ? lane->where : 0;
    }
    return rails;
}

size_t Faults::bytes_held(Side side) const
{
    size_t total = 0;

    for (const Lane *lane : lanes_) {
        total += lane->side == side ? lane->bytes_in_network : lane->answers_in_network();
    }
    return total;
}
