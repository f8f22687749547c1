/* Every allocation on the way from a new worker to a closed endpoint, made to fail in turn. */
#include "props.h"

#include <utility>

namespace
{
/* Allocations fail while `asked` is in [first, end). */
struct Famine {
    unsigned long asked;
    unsigned long first;
    unsigned long end;
    long blocks;
};

thread_local Famine famine_now;
} // namespace

long live_blocks()
{
    return famine_now.blocks;
}

/* The program's own malloc() is the one that the library, its modules and libc call. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define REAL(name) __interceptor_##name
#define COUNTED 0
#else
#define REAL(name) __libc_##name
#define COUNTED 1
#endif
#define ALLOCATOR extern "C" __attribute__((no_sanitize("address", "thread", "undefined")))

extern "C" {
void *REAL(malloc)(size_t length);
void *REAL(calloc)(size_t count, size_t length);
void *REAL(realloc)(void *old, size_t length);
void *REAL(memalign)(size_t alignment, size_t length);
void REAL(free)(void *block);
}

ALLOCATOR bool may_allocate(long new_blocks)
{
    const unsigned long index = famine_now.asked++;

    if (index >= famine_now.first && index < famine_now.end) {
        errno = ENOMEM;
        return false;
    }
    famine_now.blocks += COUNTED * new_blocks;
    return true;
}

ALLOCATOR void *malloc(size_t length) noexcept
{
    return may_allocate(1) ? REAL(malloc)(length) : nullptr;
}

ALLOCATOR void *calloc(size_t count, size_t length) noexcept
{
    return may_allocate(1) ? REAL(calloc)(count, length) : nullptr;
}

ALLOCATOR void *realloc(void *old, size_t length) noexcept
{
    return may_allocate(old == nullptr ? 1 : 0) ? REAL(realloc)(old, length) : nullptr;
}

ALLOCATOR void *aligned_alloc(size_t alignment, size_t length) noexcept
{
    return may_allocate(1) ? REAL(memalign)(alignment, length) : nullptr;
}

ALLOCATOR void free(void *block) noexcept
{
    famine_now.blocks -= block != nullptr ? COUNTED : 0;
    REAL(free)(block);
}

namespace
{
/* One connection from start to end, which stops at the first error. It calls Plait directly, as the
 * harness allocates. */
class Story
{
public:
    Story(const Path &path, const Peer &client, const Peer &server)
        : path_(path), contexts_{client.context(), server.context()}
    {
    }

    plait_status_t run()
    {
        status_ = PLAIT_OK;
        deadline_ = now() + default_patience;
        if (connect() && send(8) && send(20 * KiB) && send(sent_.size()) && access()) {
            await(plait_ep_close(ep_, nullptr, &op_));
        }
        plait_rkey_destroy(std::exchange(rkey_, nullptr));
        for (plait_worker_t *&worker : workers_) {
            plait_worker_destroy(std::exchange(worker, nullptr));
        }
        plait_region_unmap(std::exchange(region_, nullptr));
        return status_;
    }

private:
    bool check(plait_status_t status)
    {
        status_ = status;
        return status == PLAIT_OK;
    }

    bool await(plait_status_t posted, const plait_op_t *op = nullptr)
    {
        while (posted == PLAIT_PENDING && now() < deadline_) {
            if (plait_worker_progress(workers_[1]) + plait_worker_progress(workers_[0]) == 0) {
                usleep(200);
            }
            posted = plait_op_status(op != nullptr ? op : &op_);
        }
        return check(posted);
    }

    static void accept(plait_request_t *request, void *worker)
    {
        auto params = sized<plait_ep_params_t>();
        plait_ep_t *ep = nullptr;

        params.request = request;
        if (plait_ep_create(static_cast<plait_worker_t *>(worker), &params, &ep) != PLAIT_OK) {
            plait_request_reject(request);
        }
    }

    bool connect()
    {
        auto params = sized<plait_ep_params_t>();
        auto listening = sized<plait_listener_params_t>();
        auto info = sized<plait_worker_info_t>();
        plait_listener_t *listener = nullptr;

        if (!check(plait_worker_create(contexts_[0], nullptr, &workers_[0])) ||
            !check(plait_worker_create(contexts_[1], nullptr, &workers_[1]))) {
            return false;
        }
        listening.sockaddr = where_;
        listening.on_request = accept;
        listening.user = workers_[1];
        if (!check(path_.by_cm() ? plait_listener_create(workers_[1], &listening, &listener)
                                 : plait_worker_query(workers_[1], &info))) {
            return false;
        }
        params.sockaddr = listener != nullptr ? plait_listener_sockaddr(listener) : nullptr;
        params.address = info.address;
        params.address_length = info.address_length;
        return check(plait_ep_create(workers_[0], &params, &ep_));
    }

    bool arrived(size_t length)
    {
        return check(memcmp(sent_.data(), received_.data(), length) == 0 ? PLAIT_OK
                                                                         : PLAIT_ERR_PROTOCOL);
    }

    /* Once before its receive is posted, and once after. */
    bool send(size_t length)
    {
        const auto post = [&] {
            return plait_tag_send(ep_, sent_.data(), length, 1, nullptr, &op_);
        };
        const auto receive = [&] {
            fill(received_, 0);
            return plait_tag_recv(workers_[1], received_.data(), length, 1, PLAIT_TAG_EXACT,
                                  nullptr, &receive_);
        };
        const auto ends = [&](plait_status_t sent, plait_status_t received) {
            return (received == PLAIT_PENDING || check(received)) && await(sent) &&
                   await(plait_ep_flush(ep_, nullptr, &op_)) && await(received, &receive_) &&
                   arrived(length);
        };
        const plait_status_t early = post();

        for (unsigned turn = 0; turn < 20; turn++) {
            plait_worker_progress(workers_[turn % 2]);
        }
        if (!ends(early, receive())) {
            return false;
        }
        const plait_status_t waiting = receive();

        return ends(post(), waiting);
    }

    bool access()
    {
        auto params = sized<plait_region_params_t>();
        auto info = sized<plait_region_info_t>();
        const auto address = reinterpret_cast<uintptr_t>(target_.data());

        params.address = target_.data();
        params.length = target_.size();
        fill(target_, 0);
        fill(received_, 0);
        return check(plait_region_map(contexts_[1], &params, &region_)) &&
               check(plait_region_query(region_, &info)) &&
               check(plait_rkey_unpack(ep_, info.key, info.key_length, &rkey_)) &&
               await(plait_put(ep_, sent_.data(), sent_.size(), address, rkey_, nullptr, &op_)) &&
               await(plait_ep_flush(ep_, nullptr, &op_)) &&
               await(
                   plait_get(ep_, received_.data(), sent_.size(), address, rkey_, nullptr, &op_)) &&
               arrived(sent_.size());
    }

    const Path &path_;
    const plait_sockaddr_t where_ = sockaddr_of("127.0.0.1:0");
    const Bytes sent_ = pattern(200 * KiB);
    Bytes received_ = sent_;
    Bytes target_ = sent_;
    plait_context_t *contexts_[2];
    plait_worker_t *workers_[2] = {};
    plait_ep_t *ep_ = nullptr;
    plait_region_t *region_ = nullptr;
    plait_rkey_t *rkey_ = nullptr;
    plait_op_t op_{};
    plait_op_t receive_{};
    plait_status_t status_ = PLAIT_OK;
    uint64_t deadline_ = 0;
};

class famine : public testing::TestWithParam<Path>
{
protected:
    /* Fails `length` allocations in a row, from each in turn. Returns how many stories failed. */
    unsigned sweep(unsigned long length, const char *timeout)
    {
        const Settings settings =
            GetParam().settings + Settings{"PLAIT_LOG_LEVEL=error", "PLAIT_LINGER=0", timeout};
        Log quiet;
        Peer client(settings);
        Peer server(settings);
        Story story(GetParam(), client, server);
        unsigned failures = 0;

        EXPECT_EQ(PLAIT_OK, story.run());
        const auto before = std::make_pair(live_blocks(), open_descriptors());

        for (unsigned long first = 0, asked = 1; first <= asked && !HasFailure(); first++) {
            famine_now = {0, first, first + length, live_blocks()};
            const plait_status_t status = story.run();

            asked = famine_now.asked;
            famine_now.end = 0;
            EXPECT_EQ(before, std::make_pair(live_blocks(), open_descriptors())) << "at " << first;
            EXPECT_TRUE(is_honest(status)) << plait_status_string(status) << " at " << first;
            failures += status != PLAIT_OK ? 1 : 0;
        }
        return failures;
    }

    /* Where it is the server that runs short, the client learns only what came of that. */
    static bool is_honest(plait_status_t status)
    {
        return status == PLAIT_OK || status == PLAIT_ERR_NO_MEMORY || status == PLAIT_ERR_CLOSED ||
               status == PLAIT_ERR_REJECTED || status == PLAIT_ERR_TIMED_OUT;
    }
};

Paths famine_paths()
{
    return paths_named({"shm_", "tcp4_"});
}

RUN_OVER(famine, famine_paths());

TEST_P(famine, one_failed_allocation_is_overcome_or_reported_and_nothing_leaks)
{
    EXPECT_GT(sweep(1, "PLAIT_PEER_TIMEOUT=1000s"), 5U);
}

using slow_famine = famine;
RUN_OVER(slow_famine, famine_paths());

TEST_P(slow_famine, memory_that_runs_out_for_good_is_reported_and_nothing_leaks)
{
    EXPECT_GT(sweep(1000000000, "PLAIT_PEER_TIMEOUT=50ms"), 15U);
}
} // namespace
