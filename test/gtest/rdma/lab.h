/* Two peers on the stand-in's devices, with tcp on loopback to fall back on. */
#ifndef PLAIT_TEST_RDMA_LAB_H
#define PLAIT_TEST_RDMA_LAB_H

#include "load.h"
#include "strict/strict.h"

/* Afterwards it checks that every verbs object was destroyed. */
class Lab : public testing::Test
{
protected:
    Lab() { strict_reset(); }
    void TearDown() override;

    /* Gives each peer that many devices. The default is one for RoCE. */
    void equip(strict_kind_t kind, unsigned rails = 1);
    strict_device_t &near(unsigned rail = 0) { return device(0, rail); }
    strict_device_t &far(unsigned rail = 0) { return device(1, rail); }

    /* Makes the peers and their endpoints. No timer fails a lane unless the settings say so.
     * With PLAIT_TLS=rc_verbs first among them there is no tcp. */
    void start(const Settings &settings = {});
    /* The same, and waits until rc_verbs carries the traffic both ways. */
    void connect(const Settings &settings = {});
    /* Exchanges messages until `condition` holds. */
    void chat_until(const std::function<bool()> &condition, Caller caller = Caller());
    bool is_on(const std::string &transport, unsigned rail = 0);
    /* Bulk data crosses both ways, by that transport and by no other. */
    void expect_bulk_over(const std::string &transport);

    Peer &initiator() { return *peers_[0]; }
    Peer &target() { return *peers_[1]; }
    const Endpoint &to_target() { return *endpoints_[0]; }
    const Endpoint &to_initiator() { return *endpoints_[1]; }

    static std::string port_name(const strict_device_t &device);

private:
    strict_device_t &device(unsigned side, unsigned rail);

    std::vector<strict_device_t *> devices_[2];
    std::unique_ptr<Peer> peers_[2];
    const Endpoint *endpoints_[2] = {};
};

#endif
