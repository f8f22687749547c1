/* The objects that stand between the core and a real module. */
#ifndef PLAIT_TEST_FT_WRAPPER_H
#define PLAIT_TEST_FT_WRAPPER_H

#include "faults.h"

#include <deque>
#include <list>
#include <plait/uct_rdma.h>

struct Iface;

/* A real iface on one rail, and the host that it reports to. */
struct Port : plait_uct_host_t {
    Iface *iface;
    unsigned rail;
    std::vector<plait_uct_device_t> devices;
    plait_uct_iface_t *real;
};

struct Lane : plait_uct_lane_t {
    Lane(Port &on, bool dialled);
    Lane(const Lane &) = delete;
    ~Lane();

    /* The real lane's `owner` is its wrapper. */
    static Lane &of_real(plait_uct_lane_t *real) { return *reinterpret_cast<Lane *>(real->owner); }
    static Lane &of(plait_uct_lane_t *lane) { return *static_cast<Lane *>(lane); }
    static void set_reports(plait_uct_host_t &host);
    static void set_operations(plait_uct_ops_t &ops);
    static void set_operations(plait_uct_rdma_ops_t &ops);

    void attach(plait_uct_lane_t *lane);
    void describe();
    void event() const;
    bool works() const { return why == PLAIT_OK && !closed; }
    bool stalled() const;
    bool is_mute_either_way() const;
    void break_down(plait_status_t status, const char *text);

    size_t send(const iovec *iov, unsigned count);
    uint8_t *reserve(size_t least, size_t *most);
    void commit(size_t length);
    const uint8_t *unread(size_t *length);
    bool deliver(const uint8_t *data, size_t length);
    void health(plait_uct_health_t *result);
    void close(bool deliver);
    unsigned post(const plait_uct_work_t *work, unsigned count);
    void halt();
    void completed(unsigned count);
    /* What its READs would have brought by now. */
    size_t answers_in_network() const;

    /* What cannot be done inside a report. Returns whether there was anything. */
    bool tend();
    bool start_waiting_dial();
    bool wake_core();
    bool is_gone() const { return closed && real == nullptr; }

    Port &port;
    const plait_uct_ops_t &ops;
    plait_uct_host_t &core;
    const Side side;
    const Rails where;

    plait_uct_lane_t *real = nullptr;
    std::function<plait_status_t(plait_uct_lane_t **, plait_uct_reason_t *)> waiting_dial;
    bool real_failed = false;
    bool core_waits; /* for `writable` */
    bool real_is_full;
    bool held = false;
    bool closed = false;
    bool close_delivers = false;
    plait_status_t why = PLAIT_OK;
    std::string reason;
    bool reported = false;

    std::deque<Bytes> in_network;
    size_t bytes_in_network = 0;
    uint64_t taken = 0;
    uint64_t acknowledged = 0;

    /* Of a lane with frames: */
    uint8_t *reservation = nullptr;
    Bytes scratch;
    std::vector<Bytes> frames; /* all that were committed */
    size_t frames_passed = 0;  /* to the real lane */
    size_t forgotten_from = SIZE_MAX;
    size_t next_unread = SIZE_MAX; /* until it is known */

    /* Of a lane with RDMA: */
    std::vector<plait_uct_work_t> work_in_network;
    bool answers_held = false;
    bool halted = false;

private:
    void keep(Bytes bytes);
    bool flush();
    bool passes_work() const;
    bool flush_work();
    bool pass_on(Bytes &bytes);
    void find_unread();
    bool let_go();
};

struct Iface : plait_uct_iface_t {
    static Iface &of(plait_uct_iface_t *iface) { return *static_cast<Iface *>(iface); }
    /* Fills in the copies of the module, for that number of rails. */
    static void install(unsigned rails);

    static plait_status_t list_devices(const plait_uct_component_t &real,
                                       const plait_uct_value_t *settings,
                                       plait_uct_device_callback_t report, void *list,
                                       plait_uct_reason_t *reason);
    static plait_status_t start(const plait_uct_component_t &real,
                                const plait_uct_value_t *settings,
                                const plait_uct_device_t *devices, unsigned count,
                                plait_uct_fabric_t **fabric);
    static plait_status_t open(const plait_uct_component_t &real, const char *name,
                               plait_uct_host_t *host, plait_uct_device_t *devices, unsigned count,
                               plait_uct_iface_t **result, plait_uct_reason_t *reason);
    static void set_operations(plait_uct_ops_t &ops);
    Iface(const plait_uct_component_t &real, const char *name, plait_uct_host_t *core);
    ~Iface();

    Port &add_port(unsigned rail, std::vector<plait_uct_device_t> devices);
    Port &port_for(const plait_uct_device_t &device);
    plait_status_t dial(Port &port, const decltype(Lane::waiting_dial) &start,
                        plait_uct_lane_t **result, plait_uct_reason_t *reason);
    unsigned progress();
    uint64_t arm();

    Faults &faults;
    const plait_uct_ops_t &ops;
    const plait_uct_rdma_ops_t *rdma;
    const std::string module;
    const Side side;
    std::list<Port> ports;
    std::list<Lane> lanes;
};

#endif
