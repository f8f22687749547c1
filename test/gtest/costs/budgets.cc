/* What a small operation may cost, both sides together, through libucp.so.0 and so through Plait's
 * own calls too. Each budget of instructions is about a tenth above the count when it was set. */
#include "meter.h"
#include "ucp/fixture.h"

#include <array>
#include <cstring>

constexpr unsigned burst = 32;

/* Two workers in one process, and the operations on them. */
class Scene
{
public:
    explicit Scene(const char *transport) : near_(transport), far_(transport)
    {
        serve_active_messages();
        map_region();
    }

    void idle() { ucp_worker_progress(near_.worker); }

    void expected_message()
    {
        void *receive = post_receive();
        void *send = post_send();

        finish(receive, far_);
        finish(send, near_);
    }

    void unexpected_message()
    {
        finish(post_send(), near_);
        while (ucp_worker_progress(far_.worker) == 0) {
        }
        finish(post_receive(), far_);
    }

    void burst_of_messages()
    {
        std::array<void *, burst> sends = {}, receives = {};

        for (unsigned i = 0; i < burst; i++) {
            receives[i] = post_receive();
            sends[i] = post_send();
        }
        for (void *send : sends) {
            finish(send, near_);
        }
        for (void *receive : receives) {
            finish(receive, far_);
        }
    }

    void round_trip()
    {
        expected_message();
        void *receive = ucp_tag_recv_nbx(near_.worker, &word_, sizeof(word_), 1, exact, &defaults);
        void *send = ucp_tag_send_nbx(back_, &word_, sizeof(word_), 1, &defaults);

        finish(receive, near_);
        finish(send, far_);
    }

    void active_message()
    {
        const unsigned before = handled_;

        finish(ucp_am_send_nbx(ep_, 1, nullptr, 0, &word_, sizeof(word_), &defaults), near_);
        while (handled_ == before) {
            ucp_worker_progress(far_.worker);
        }
    }

    void put() { finish(ucp_put_nbx(ep_, &word_, sizeof(word_), remote_, key_, &defaults), near_); }

    void fetch_add()
    {
        ucp_request_param_t param = {UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER};

        param.datatype = ucp_dt_make_contig(sizeof(word_));
        param.reply_buffer = &word_;
        finish(ucp_atomic_op_nbx(ep_, UCP_ATOMIC_OP_ADD, &word_, 1, remote_, key_, &param), near_);
    }

    /* Lets the handshakes end, the timers run, and the worker learn that it need not yield. */
    void settle()
    {
        round_trip();
        for (unsigned i = 0; i < 4; i++) {
            skip_time();
            round_trip();
        }
        for (unsigned i = 0; i < 2000; i++) {
            idle();
        }
        round_trip();
        settled_ = true;
    }

private:
    void *post_send() { return ucp_tag_send_nbx(ep_, &word_, sizeof(word_), 1, &defaults); }

    void *post_receive()
    {
        return ucp_tag_recv_nbx(far_.worker, &word_, sizeof(word_), 1, exact, &defaults);
    }

    /* Once they are connected, the other side makes progress only if this one gets nowhere. */
    void finish(void *request, const Side &side)
    {
        ucs_status_t status = UCS_PTR_RAW_STATUS(request);

        if (UCS_PTR_IS_PTR(request)) {
            while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
                if (ucp_worker_progress(side.worker) == 0 || !settled_) {
                    ucp_worker_progress((&side == &near_ ? far_ : near_).worker);
                }
            }
            ucp_request_free(request);
        }
        if (status != UCS_OK) {
            ok(status);
        }
    }

    void serve_active_messages()
    {
        ucp_am_handler_param_t param = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                        UCP_AM_HANDLER_PARAM_FIELD_CB |
                                        UCP_AM_HANDLER_PARAM_FIELD_ARG};

        param.id = 1;
        param.arg = &handled_;
        param.cb = [](void *count, const void *, size_t, void *, size_t,
                      const ucp_am_recv_param_t *) {
            ++*static_cast<unsigned *>(count);
            return UCS_OK;
        };
        ok(ucp_worker_set_am_recv_handler(far_.worker, &param));
    }

    void map_region()
    {
        ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                       UCP_MEM_MAP_PARAM_FIELD_FLAGS};
        ucp_mem_attr_t attributes = {UCP_MEM_ATTR_FIELD_ADDRESS};
        ucp_mem_h region = nullptr;
        void *packed = nullptr;
        size_t length = 0;

        params.length = sizeof(word_);
        params.flags = UCP_MEM_MAP_ALLOCATE;
        ok(ucp_mem_map(far_.context, &params, &region));
        ok(ucp_mem_query(region, &attributes));
        ok(ucp_rkey_pack(far_.context, region, &packed, &length));
        ok(ucp_ep_rkey_unpack(ep_, packed, &key_));
        ucp_rkey_buffer_release(packed);
        remote_ = reinterpret_cast<uintptr_t>(attributes.address);
    }

    Side near_, far_;
    ucp_ep_h ep_ = near_.connect(far_.address());
    ucp_ep_h back_ = far_.connect(near_.address());
    ucp_rkey_h key_ = nullptr;
    uint64_t remote_ = 0;
    uint64_t word_ = 0;
    unsigned handled_ = 0;
    bool settled_ = false;
};

struct Budget {
    const char *transport;
    const char *name;
    void (Scene::*operation)();
    unsigned repeats;
    unsigned system_calls;
    unsigned instructions;

    friend void PrintTo(const Budget &budget, std::ostream *out)
    {
        *out << budget.transport << "_" << budget.name;
    }
};

namespace
{

constexpr Budget budgets[] = {
    {"sm", "idle_progress", &Scene::idle, 8, 0, 115},
    {"sm", "expected_message", &Scene::expected_message, 8, 0, 765},
    {"sm", "unexpected_message", &Scene::unexpected_message, 8, 0, 1170},
    {"sm", "burst_of_messages", &Scene::burst_of_messages, 1, 0, 17700},
    {"sm", "active_message", &Scene::active_message, 8, 0, 770},
    {"sm", "put", &Scene::put, 8, 0, 175},
    {"sm", "fetch_add", &Scene::fetch_add, 8, 0, 265},
    {"tcp", "round_trip", &Scene::round_trip, 4, 4, 3100},
    {"tcp", "burst_of_messages", &Scene::burst_of_messages, 1, 5, 59000},
    {"tcp", "fetch_add", &Scene::fetch_add, 4, 5, 4350},
};

std::optional<Counts> count(const Budget &budget, Metering metering)
{
    return meter(metering, [&] {
        Scene scene(budget.transport);
        const auto work = [&] {
            for (unsigned i = 0; i < budget.repeats; i++) {
                (scene.*budget.operation)();
            }
        };

        scene.settle();
        work();
        /* A second burst is the first to be held back whole, and so to need all its requests. */
        if (std::string(budget.transport) == "tcp") {
            work();
        }
        metered(work);
    });
}

/* A busy kernel may deliver over loopback late, and each look meanwhile costs. So the first of a
 * few runs that keeps to the budget counts. */
std::optional<Counts> best_count(const Budget &budget, Metering metering)
{
    std::optional<Counts> counts;

    for (unsigned run = 0; run < 4; run++) {
        counts = count(budget, metering);
        if (!counts || (counts->system_calls <= 1UL * budget.system_calls * budget.repeats &&
                        counts->instructions <= 1UL * budget.instructions * budget.repeats)) {
            break;
        }
    }
    return counts;
}

bool is_the_budgeted_build()
{
#if defined(__x86_64__) && !defined(__clang__)
    return std::string(LIBRARY_OPTIMISATION) == "-O2 -g -flto=auto";
#else
    return false;
#endif
}

} // namespace

using costs = testing::TestWithParam<Budget>;
INSTANTIATE_TEST_SUITE_P(, costs, testing::ValuesIn(budgets), testing::PrintToStringParamName());

TEST_P(costs, system_calls_keep_to_the_budget)
{
    const Budget &budget = GetParam();
    const std::optional<Counts> counts = best_count(budget, Metering::system_calls);

    if (!counts) {
        GTEST_SKIP() << "this system does not allow ptrace";
    }
    EXPECT_LE(counts->system_calls, budget.system_calls * budget.repeats);
}

TEST_P(costs, instructions_keep_to_the_budget_and_nothing_is_allocated)
{
    const Budget &budget = GetParam();

    if (!is_the_budgeted_build()) {
        GTEST_SKIP() << "instructions are budgeted for GCC on x86-64, with the default flags";
    }
    const std::optional<Counts> counts = best_count(budget, Metering::steps);

    if (!counts) {
        GTEST_SKIP() << "this system does not allow ptrace";
    }
    RecordProperty("instructions", static_cast<int>(counts->instructions / budget.repeats));
    EXPECT_LE(counts->instructions / budget.repeats, budget.instructions);
    EXPECT_EQ(0U, counts->allocations);
}

TEST(the_meter, sees_system_calls_instructions_and_allocations)
{
    const auto scene = [] {
        metered([] {
            free(strdup("text"));
            sched_yield();
        });
    };
    const std::optional<Counts> steps =
        is_the_budgeted_build() ? meter(Metering::steps, scene) : std::nullopt;

    if (!steps) {
        GTEST_SKIP() << "nothing is metered by steps in this build, or on this system";
    }
    EXPECT_EQ(1U, meter(Metering::system_calls, scene).value_or(Counts{}).system_calls);
    EXPECT_EQ(1U, steps->allocations);
    EXPECT_GT(steps->instructions, 20U);
}
