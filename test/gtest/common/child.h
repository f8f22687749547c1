/* A forked process that a test can talk to, stop and kill. */
#ifndef PLAIT_TEST_CHILD_H
#define PLAIT_TEST_CHILD_H

#include "bytes.h"
#include "harness.h"

#include <sys/types.h>

/* One end of a line between parent and child, for small notes such as addresses and keys. */
class Channel
{
public:
    void tell(Buffer note = {}) const;
    /* Makes progress until a note comes, and gives up if the other process has ended. */
    Bytes hear(Caller caller = Caller()) const;
    bool has_news() const;

private:
    friend class Child;
    int fd_ = -1;
};

/* The child drives none of its parent's workers and dies with it. Its expectations count: if one
 * fails it exits with 1. It is killed when this object goes. */
class Child : public Channel
{
public:
    explicit Child(const std::function<void(const Channel &parent)> &body);
    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;
    ~Child();

    pid_t pid() const { return pid_; }
    /* Each returns once it has taken effect. */
    void kill();
    void stop() const;
    void resume() const;
    /* Makes progress until it ends. Returns its exit code, or 128 plus the signal. */
    int wait(uint64_t patience = default_patience, Caller caller = Caller());

private:
    pid_t pid_ = 0; /* zero once it is reaped, as the number may then be another's */
    int status_ = 0;
};

/* For a child: makes this system call fail with EPERM from now on. */
void forbid(uint32_t call);

#endif
