/* Forks, signals and reaps child processes. */
#include "child.h"

#include <gtest/gtest.h>

#include <csignal>
#include <cstdio>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace
{

constexpr size_t longest_note = 64 * KiB;

[[noreturn]] void run_child(const std::function<void()> &body, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) {
        _exit(1);
    }
    withdraw_all();
    try {
        body();
    } catch (const std::exception &error) {
        ADD_FAILURE() << "the child gave up: " << error.what();
    }
    (void)fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
}

} // namespace

/* A note ends with a spare byte, so that an empty one differs from the end of the line. */
void Channel::tell(Buffer note) const
{
    Bytes packet = bytes_of(note.data, note.length);
    packet.push_back(0);
    if (packet.size() > longest_note || send(fd_, packet.data(), packet.size(), MSG_NOSIGNAL) < 0) {
        give_up("cannot send a note to the other process");
    }
}

Bytes Channel::hear(Caller caller) const
{
    until([this] { return has_news(); }, default_patience, caller);
    Bytes packet(longest_note);
    const ssize_t length = recv(fd_, packet.data(), packet.size(), 0);
    if (length <= 0) {
        give_up("the other process has ended", caller);
    }
    packet.resize(static_cast<size_t>(length) - 1);
    return packet;
}

bool Channel::has_news() const
{
    pollfd entry{fd_, POLLIN, 0};
    return poll(&entry, 1, 0) > 0;
}

Child::Child(const std::function<void(const Channel &parent)> &body)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        give_up("cannot make a socket pair");
    }
    (void)fflush(nullptr);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ < 0) {
        give_up("cannot fork");
    }

    const bool in_child = pid_ == 0;
    fd_ = ends[in_child ? 1 : 0];
    close(ends[in_child ? 0 : 1]);
    if (in_child) {
        run_child([&] { body(*this); }, parent);
    }
}

Child::~Child()
{
    kill();
    close(fd_);
}

void Child::kill()
{
    if (pid_ > 0) {
        ::kill(pid_, SIGKILL);
        waitpid(pid_, &status_, 0);
        pid_ = 0;
    }
}

void Child::stop() const
{
    siginfo_t info{};
    if (pid_ <= 0 || ::kill(pid_, SIGSTOP) != 0 ||
        waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT) != 0 ||
        info.si_code != CLD_STOPPED) {
        give_up("cannot stop the child");
    }
}

void Child::resume() const
{
    if (pid_ <= 0 || ::kill(pid_, SIGCONT) != 0) {
        give_up("cannot resume the child");
    }
}

int Child::wait(uint64_t patience, Caller caller)
{
    until([this] { return pid_ == 0 || waitpid(pid_, &status_, WNOHANG) == pid_; }, patience,
          caller);
    pid_ = 0;
    return WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_);
}

void forbid(uint32_t call)
{
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{std::size(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
        give_up("cannot install a seccomp filter");
    }
}
