/* Peers on one host that a container or a sandbox keeps apart. */
#include "meeting.h"

#include <csignal>
#include <fstream>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

void leave(int namespaces)
{
    if (unshare(namespaces) != 0) {
        give_up("cannot make a namespace");
    }
}

/* Only a child enters the new namespace, so this process goes on as that child. */
void own_process_ids()
{
    leave(CLONE_NEWPID);
    if (fork() != 0) {
        _exit(wait(nullptr) < 0 ? 1 : 0);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void own_users()
{
    const std::string map = "1000 " + std::to_string(geteuid()) + " 1";
    leave(CLONE_NEWUSER);
    write_file(std::string("/proc/self/uid_map"), map);
}

void limit_file_size()
{
    const rlimit limit{64 * KiB, 64 * KiB};
    setrlimit(RLIMIT_FSIZE, &limit);
    /* Where the test's output is a longer file, a report of a failure would be lost. */
    close(STDOUT_FILENO);
}

void enter_container()
{
    leave(CLONE_NEWIPC | CLONE_NEWUTS);
    own_process_ids();
    cover("/dev/shm", "size=4k");
    if (mount("proc", "/proc", "proc", 0, nullptr) != 0) {
        cover("/proc/1"); /* a mount of its own is refused where parts of /proc are hidden */
    }
    forbid(SYS_process_vm_readv);
}

struct Confinement {
    const char *name;
    void (*enter)();
    const char *transport;
};

const Confinement confinements[] = {
    {"pid_namespace", own_process_ids, "shm"},
    {"user_namespace", own_users, "shm"},
    {"user_namespace_that_maps_nobody", [] { leave(CLONE_NEWUSER); }, "tcp"},
    {"ipc_namespace", [] { leave(CLONE_NEWIPC); }, "shm"},
    {"no_cross_process_copy", [] { forbid(SYS_process_vm_readv); }, "shm"},
    {"not_dumpable", [] { prctl(PR_SET_DUMPABLE, 0); }, "shm"},
    {"tiny_dev_shm", [] { cover("/dev/shm", "size=4k"); }, "shm"},
    {"container", enter_container, "shm"},
    {"no_proc", [] { cover("/proc"); }, "tcp"},
    /* These can map the other side's memory, though they can make none. */
    {"no_memfd", [] { forbid(SYS_memfd_create); }, "shm"},
    {"small_file_limit", limit_file_size, "shm"}};

void PrintTo(const Confinement &confinement, std::ostream *out)
{
    *out << confinement.name;
}

class confined_peer : public HostsTest, public testing::WithParamInterface<Confinement>
{
protected:
    void meet(const std::string &listen_at) const
    {
        a().run("ip link add eth0 up type veth; ip link set veth0 up; ip address add 10.0.0.1/24 "
                "dev eth0");
        Meeting meeting(
            {GetParam().enter, {"PLAIT_NET_DEVICES=all", "PLAIT_LOG_LEVEL=error"}, listen_at, ""});
        meeting.converse();
        until([&] { return meeting.transport() == GetParam().transport; });
        meeting.converse();
        EXPECT_EQ(GetParam().transport, meeting.transport());

        meeting.client.kill();
        EXPECT_EQ(PLAIT_ERR_RESET, meeting.ep->wait_for_failure()) << meeting.ep->reason;
    }
};

INSTANTIATE_TEST_SUITE_P(, confined_peer, testing::ValuesIn(confinements),
                         testing::PrintToStringParamName());

TEST_P(confined_peer, works_by_worker_address_over_shm_where_it_can_attach)
{
    meet("");
}

TEST_P(confined_peer, works_through_a_listener_over_shm_where_it_can_attach)
{
    meet("127.0.0.1:0");
}

using yama = HostsTest;

/* What plait_info -d would show for shm, on a kernel whose ptrace_scope is this. */
std::string shm_device_under(const std::string &scope, const Settings &settings = {})
{
    write_file(std::string("/proc/sys/kernel/yama/ptrace_scope"), scope + "\n");

    const Peer peer(Settings{"PLAIT_TLS=shm"} + settings);
    auto info = sized<plait_device_info_t>();

    for (unsigned i = 0; plait_context_device(peer.context(), i, &info) == PLAIT_OK; i++) {
        if (info.device != nullptr && info.component == std::string("shm")) {
            return info.detail;
        }
    }
    give_up("shm has no device");
}

TEST_F(yama, the_list_of_devices_says_when_it_costs_a_second_copy)
{
    Child child([](const Channel &parent) {
        const auto is_silent = [](const std::string &detail) {
            return detail.find("twice") == std::string::npos;
        };
        __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
        __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
        std::string boot;

        std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
        cover("/proc/sys/kernel");
        mkdir("/proc/sys/kernel/random", S_IRWXU);
        mkdir("/proc/sys/kernel/yama", S_IRWXU);
        write_file(std::string("/proc/sys/kernel/random/boot_id"), boot);
        EXPECT_HAS(shm_device_under("3"), "ptrace_scope is 3");

        ASSERT_EQ(0, syscall(SYS_capset, &header, none));
        EXPECT_HAS(shm_device_under("1"), "copied twice, since kernel.yama.ptrace_scope is 1");
        EXPECT_TRUE(is_silent(shm_device_under("1", {"PLAIT_SHM_CROSS_READ=n"})));
        EXPECT_TRUE(is_silent(shm_device_under("0")));
        parent.tell(buffer_of(testing::Test::HasFailure()));
    });

    EXPECT_BYTES(buffer_of(false), child.hear());
}

} // namespace
