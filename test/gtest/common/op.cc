/* Posts operations, counts their completions and waits for them. */
#include "op.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>

Options &Options::timeout(uint64_t duration)
{
    params.timeout_ns = duration;
    return *this;
}

Options &Options::notice(uint16_t id, Buffer header)
{
    params.flags |= PLAIT_OP_NOTIFY;
    params.notice_id = id;
    params.notice = header.data;
    params.notice_length = header.length;
    return *this;
}

Options &Options::polled()
{
    with_callback = false;
    return *this;
}

Options &Options::then(std::function<void()> action)
{
    on_completion = std::move(action);
    return *this;
}

namespace
{
thread_local bool posting;
}

struct Op::State {
    State(plait_worker_t *owner, const Options &options)
        : worker(owner), callback_due(options.with_callback), on_completion(options.on_completion)
    {
        /* The storage need not be initialised, so make sure that it is not. */
        memset(&op, 0xa5, sizeof(op));
    }

    State(const State &) = delete;
    State &operator=(const State &) = delete;

    ~State()
    {
        on_completion = nullptr;
        if (status() != PLAIT_PENDING) {
            return;
        }
        plait_op_cancel(&op);
        const uint64_t deadline = now() + default_patience;
        while (status() == PLAIT_PENDING && now() < deadline) {
            plait_worker_progress(worker);
        }
        EXPECT_NE(PLAIT_PENDING, status()) << "a cancelled operation did not complete";
    }

    plait_status_t status() const
    {
        return callback_due && callbacks == 0 ? PLAIT_PENDING : plait_op_status(&op);
    }

    static void complete(plait_op_t *op)
    {
        auto *state = static_cast<State *>(op->user);
        EXPECT_FALSE(posting) << "a callback ran inside a post";
        EXPECT_TRUE(state->callback_due) << "a callback ran for an operation that had ended";
        EXPECT_NE(PLAIT_PENDING, plait_op_status(op));
        EXPECT_EQ(0U, state->callbacks) << "an operation completed twice";

        /* Once it is counted, the action or another thread may destroy the state. */
        const std::function<void()> action = std::move(state->on_completion);
        state->callbacks++;
        if (action) {
            action();
        }
    }

    plait_op_t op;
    plait_worker_t *worker;
    plait_status_t posted = PLAIT_PENDING;
    std::atomic<bool> callback_due;
    std::atomic<unsigned> callbacks{0};
    std::function<void()> on_completion;
};

Op::Op(plait_worker_t *worker, const Buffer &buffer, const Options &options, const Post &post)
    : state_(new State(worker, options))
{
    plait_op_params_t params = options.params;
    params.layout = buffer.layout;
    params.codec = buffer.codec;
    params.callback = options.with_callback ? State::complete : nullptr;
    params.user = state_.get();

    posting = true;
    state_->posted = post(&params, raw());
    posting = false;
    if (posted() != PLAIT_PENDING) {
        state_->callback_due = false;
        EXPECT_EQ(posted(), status()) << "a post's result was not stored in the operation";
    }
}

Op::Op(Op &&other) noexcept = default;
Op &Op::operator=(Op &&other) noexcept = default;
Op::~Op() = default;

plait_status_t Op::posted() const
{
    return state_->posted;
}

plait_status_t Op::status() const
{
    return state_->status();
}

unsigned Op::callbacks() const
{
    return state_->callbacks;
}

plait_op_t *Op::raw() const
{
    return &state_->op;
}

bool Op::retract() const
{
    const bool retracted = plait_op_retract(raw());
    if (retracted) {
        state_->callback_due = false;
    }
    return retracted;
}

plait_status_t wait(const Op &op, Caller caller)
{
    until([&op] { return !op.pending(); }, default_patience, caller);
    return op.status();
}

plait_status_t wait(const Ops &ops, Caller caller)
{
    plait_status_t first = PLAIT_OK;
    for (const Op &op : ops) {
        const plait_status_t status = wait(op, caller);
        first = first == PLAIT_OK ? status : first;
    }
    return first;
}

uint64_t wait(const Fetch &fetch, Caller caller)
{
    finish(fetch.op, caller);
    uint32_t narrow = 0;
    memcpy(&narrow, fetch.word.get(), sizeof(narrow));
    return fetch.width == sizeof(narrow) ? narrow : *fetch.word;
}

void finish(const Op &op, Caller caller)
{
    must(wait(op, caller), caller);
}

void finish(const Ops &ops, Caller caller)
{
    must(wait(ops, caller), caller);
}
