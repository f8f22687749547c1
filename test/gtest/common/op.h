/* An operation that checks the rules of completion: once, only if pending, and never in a post. */
#ifndef PLAIT_TEST_OP_H
#define PLAIT_TEST_OP_H

#include "bytes.h"
#include "harness.h"

#include <memory>

/* How to post: `PLAIT_OP_SYNC`, or `Options().timeout(second).polled()`. */
struct Options {
    Options(uint32_t flags = 0) { params.flags = flags; }

    Options &timeout(uint64_t duration);
    Options &notice(uint16_t id, Buffer header);
    /* With no callback. */
    Options &polled();
    /* Runs `action` in the callback, so only if the post was pending. */
    Options &then(std::function<void()> action);

    plait_op_params_t params = sized<plait_op_params_t>();
    bool with_callback = true;
    std::function<void()> on_completion;
};

/* Destroying one that is pending cancels it, so declare it after its buffers. */
class Op
{
public:
    using Post = std::function<plait_status_t(const plait_op_params_t *, plait_op_t *)>;

    Op(plait_worker_t *worker, const Buffer &buffer, const Options &options, const Post &post);
    Op(Op &&other) noexcept;
    Op &operator=(Op &&other) noexcept;
    ~Op();

    /* What the post returned. */
    plait_status_t posted() const;
    /* PLAIT_PENDING until it has completed and its callback, if one is due, has run. */
    plait_status_t status() const;
    bool pending() const { return status() == PLAIT_PENDING; }
    unsigned callbacks() const;
    plait_effect_t effect() const { return raw()->effect; }
    uint64_t tag() const { return raw()->tag; }
    size_t length() const { return raw()->length; }
    plait_op_t *raw() const;

    void cancel() const { plait_op_cancel(raw()); }
    bool retract() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

using Ops = std::vector<Op>;

/* An atomic operation, with the place for its old value. */
struct Fetch {
    std::unique_ptr<uint64_t> word;
    unsigned width;
    Op op;
};

/* Makes progress until it completes. */
plait_status_t wait(const Op &op, Caller caller = Caller());
/* Waits for all, and returns the first error. */
plait_status_t wait(const Ops &ops, Caller caller = Caller());
/* Returns the old value, or gives up. */
uint64_t wait(const Fetch &fetch, Caller caller = Caller());
/* Waits, and gives up unless it succeeds. */
void finish(const Op &op, Caller caller = Caller());
void finish(const Ops &ops, Caller caller = Caller());

#endif
