/* Equips and connects the two peers. */
#include "lab.h"

void Lab::TearDown()
{
    strict_controls()->stall = false;
    peers_[0].reset();
    peers_[1].reset();
    EXPECT_EQ(0U, strict_objects());
}

void Lab::equip(strict_kind_t kind, unsigned rails)
{
    for (std::vector<strict_device_t *> &devices : devices_) {
        for (unsigned rail = 0; rail < rails; rail++) {
            devices.push_back(strict_add_device(kind));
        }
    }
}

strict_device_t &Lab::device(unsigned side, unsigned rail)
{
    if (devices_[side].empty()) {
        equip(STRICT_ROCE);
    }
    return *devices_[side].at(rail);
}

std::string Lab::port_name(const strict_device_t &device)
{
    return device.verbs.name + std::string(":1");
}

void Lab::start(const Settings &settings)
{
    const bool has_tcp = settings.empty() || settings[0] != "PLAIT_TLS=rc_verbs";

    near();
    for (unsigned side = 0; side < 2; side++) {
        std::string devices = std::string("PLAIT_NET_DEVICES=") + (has_tcp ? "lo," : "");

        for (const strict_device_t *device : devices_[side]) {
            devices += device->verbs.name + std::string("*,");
        }
        peers_[side] =
            std::make_unique<Peer>(Settings{devices, "PLAIT_TLS=^shm", "PLAIT_RC_BRINGUP_DEVICE=lo",
                                            "PLAIT_LANE_TIMEOUT=60s", "PLAIT_PEER_TIMEOUT=120s",
                                            "PLAIT_LINGER=0", "PLAIT_YIELD=n"} +
                                   settings);
    }
    endpoints_[0] = &initiator().connect(target());
    endpoints_[1] = &target().connect(initiator());
}

void Lab::chat_until(const std::function<bool()> &condition, Caller caller)
{
    until(
        [&] {
            expect_delivery(to_target(), target(), caller);
            expect_delivery(to_initiator(), initiator(), caller);
            return condition();
        },
        default_patience, caller);
}

bool Lab::is_on(const std::string &transport, unsigned rail)
{
    const bool named = transport == "rc_verbs";

    return is_sound(to_target(), transport, named ? port_name(near(rail)) : "") &&
           is_sound(to_initiator(), transport, named ? port_name(far(rail)) : "");
}

void Lab::connect(const Settings &settings)
{
    start(settings);
    for (unsigned rail = 0; rail < devices_[0].size(); rail++) {
        chat_until([&] { return is_on("rc_verbs", rail); });
    }
    finish(to_target().flush());
    finish(to_initiator().flush());
    settle();
}

void Lab::expect_bulk_over(const std::string &transport)
{
    const std::string other = transport == "tcp" ? "rc_verbs" : "tcp";
    const uint64_t before = bytes_over(to_target(), transport);
    const uint64_t other_before = bytes_over(to_target(), other);

    chat_until([] { return true; });
    finish(to_target().flush());
    finish(to_initiator().flush());
    EXPECT_GE(bytes_over(to_target(), transport) - before, 2 * bulk);
    EXPECT_LT(bytes_over(to_target(), other) - other_before, 4 * KiB);
}
