/* Hosts that are network namespaces with no route out, the rails between them, and their faults. */
#ifndef PLAIT_TEST_NET_HOSTS_H
#define PLAIT_TEST_NET_HOSTS_H

#include "common/pair.h"

/* Sockets belong to the host that the thread was in when it opened them. */
class Host
{
public:
    Host();
    Host(const Host &) = delete;
    Host &operator=(const Host &) = delete;
    ~Host();

    void enter() const;
    /* Runs shell commands here and returns their output, or gives up. */
    std::string run(const std::string &commands, Caller caller = Caller()) const;
    /* Adds a veth pair with this name at both ends, and the addresses, such as "10.0.0.1/24". */
    void join(const Host &other, const std::string &device, const std::string &here,
              const std::string &there) const;

private:
    int fd_;
};

/* A peer on a host, with all its devices. Only drive() makes it progress. */
class Node
{
public:
    explicit Node(const Host &host, const Settings &settings = {});
    ~Node();

    void enter() const { host_.enter(); }
    /* Enters the host, since any call may open a socket. */
    Peer *operator->() const;

private:
    const Host &host_;
    std::unique_ptr<Peer> peer_;
};

/* Makes every node progress, each on its own host, until `condition` holds. */
void drive(const std::function<bool()> &condition, Caller caller = Caller());
void drive_for(uint64_t duration);
plait_status_t outcome(const Op &op, Caller caller = Caller());

/* The index of the direct lane over a device, or gives up. */
unsigned lane_over(const Endpoint &ep, const std::string &device, Caller caller = Caller());
/* Whether that lane is open and not under suspicion. */
bool is_sound(const Endpoint &ep, const std::string &device);
uint64_t bytes_over(const Endpoint &ep, const std::string &device);

enum class Way {
    wireup,
    cm
};
void PrintTo(Way way, std::ostream *out);

/* Two nodes' endpoints to each other. */
struct Link {
    /* With Way::cm, the server listens at `listen_at`, and the client dials `dial` if given. */
    Link(const Node &client, const Node &server, Way way, const std::string &listen_at,
         const std::string &dial = "");

    const Node &client;
    const Node &server;
    Endpoint *out = nullptr;
    Endpoint *back = nullptr;
};

/* Skips the test where namespaces cannot be made. */
class HostsTest : public testing::Test
{
protected:
    void SetUp() override;
    const Host &a() const { return *a_; }
    const Host &b() const { return *b_; }

    /* Adds rail0 and rail1: 10.0.N.1 on a, and 10.0.N.2 on b. */
    void lay_rails() const;
    void cut(const std::string &rail) const;
    /* Silently loses all that reaches `host` over the rail. */
    static void drop(const Host &host, const std::string &rail);
    /* Resets a's connections that have this peer address. */
    void reset(const std::string &address) const;
    void mend(const std::string &rail) const;

private:
    std::unique_ptr<Host> a_;
    std::unique_ptr<Host> b_;
};

class EachWayTest : public HostsTest, public testing::WithParamInterface<Way>
{
};

#define RUN_EACH_WAY(suite)                                                                        \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(Way::wireup, Way::cm),                       \
                             testing::PrintToStringParamName())

#endif
