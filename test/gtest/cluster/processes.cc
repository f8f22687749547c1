/* Processes that are killed, exit when they please, fork or exec. */
#include "meeting.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <unistd.h>

namespace
{

/* ---- Kills ---- */

constexpr uint64_t steady_tag = 1;
constexpr uint64_t victim_tag = 2;

void close_on_error(plait_ep_t *ep, plait_status_t, const char *, void *)
{
    plait_ep_close(ep, nullptr, nullptr);
}

/* Keeps small, eager and large messages, a put and a get in flight. */
[[noreturn]] void be_busy(const Peer &peer, const Endpoint &ep, const Bytes &packed,
                          const Bytes &data)
{
    finish(ep.flush());
    const Key key = ep.unpack(packed);
    Bytes sink(data.size());
    for (;;) {
        Ops ops;
        for (const size_t length : {size_t{8}, 3 * KiB, 20 * KiB, data.size()}) {
            ops.push_back(ep.send(Buffer(data).part(0, length), victim_tag));
        }
        ops.push_back(ep.put(data, key));
        ops.push_back(ep.get(sink, key));
        ops.push_back(peer.flush());
        finish(ops);
    }
}

/* The server and the steady client are in this process, so its memory is theirs. */
class busy_client : public testing::Test
{
protected:
    busy_client()
    {
        listener_.on_request = [this](plait_request_t *request) {
            auto params = sized<plait_ep_params_t>();
            plait_ep_t *ep = nullptr;
            params.request = request;
            params.on_error = close_on_error;
            must(plait_ep_create(server_.worker(), &params, &ep));
        };
    }

    void kill_many(unsigned count)
    {
        work();
        const size_t descriptors = open_descriptors();
        const auto kill_and_measure = [&](unsigned kills) {
            for (unsigned i = 0; i < kills; i++) {
                kill_one(i % 2 == 0);
            }
            until([&] { return serve() == 0 && open_descriptors() <= descriptors; });
            progress_for(100 * millisecond);
            return heap_in_use();
        };
        const size_t warm = kill_and_measure(count / 5);
        const size_t after = kill_and_measure(count - count / 5);

        /* The pools may yet grow a little. One session left behind for each kill would be more. */
        EXPECT_LT(after, warm + 128 * KiB);
        EXPECT_EQ(0U, server_.info().unmatched_bytes);
        EXPECT_EQ(0U, steady_ep_.counters().failovers);
        EXPECT_GT(server_.traffic("shm").counters.bytes_received, count * data_.size());
    }

private:
    void work()
    {
        uint64_t received = 0;
        const Op send = steady_ep_.send(buffer_of(++sent_), steady_tag);
        finish(server_.recv(buffer_of(received), steady_tag));
        finish(send);
        ASSERT_EQ(sent_, received);
    }

    /* Returns how many of the victim's messages it has taken. */
    unsigned serve()
    {
        unsigned taken = 0;
        for (; taken < 4 && !receive_.pending(); taken++) {
            if (receive_.status() == PLAIT_OK) {
                EXPECT_BYTES(Buffer(data_).part(0, receive_.length()),
                             Buffer(sink_).part(0, receive_.length()));
            }
            receive_ = server_.recv(sink_, victim_tag);
        }
        return taken;
    }

    void kill_one(bool by_address)
    {
        const Bytes address = server_.address();
        Child victim([&](const Channel &) {
            Peer peer;
            be_busy(peer, by_address ? peer.connect(address) : peer.connect(listener_.sockaddr()),
                    region_.key(), data_);
        });
        /* One in five dies while it connects. */
        size_t messages = random_.one_in(5) ? 0 : 1 + random_.below(12);
        const uint64_t earliest = now() + random_.below(3 * millisecond);
        until([&] {
            work();
            messages -= std::min<size_t>(messages, serve());
            return messages == 0 && now() > earliest;
        });
        victim.stop();
        work();
        victim.kill();
        work();
    }

    const Bytes data_ = pattern(200 * KiB);
    Bytes sink_ = data_;
    Random random_{1};
    uint64_t sent_ = 0;
    Peer server_;
    Peer steady_;
    const Region region_ = server_.map(data_.size());
    Listener &listener_ = server_.listen();
    Endpoint &steady_ep_ = steady_.connect(server_);
    Op receive_ = server_.recv(sink_, victim_tag);
};

using slow_busy_client = busy_client;

TEST_F(busy_client, killed_30_times_stalls_no_other_and_leaves_nothing_behind)
{
    kill_many(30);
}

TEST_F(slow_busy_client, killed_500_times_stalls_no_other_and_leaves_nothing_behind)
{
    kill_many(500);
}

/* ---- No barrier ---- */

constexpr unsigned ranks = 8;

/* Shared by all. The counts are of messages from the first index to the second. */
struct Ledger {
    uint8_t addresses[ranks][PLAIT_MAX_ADDRESS];
    uint64_t flushed[ranks][ranks];
    uint64_t received[ranks][ranks];
};

class Rank
{
public:
    Rank(Ledger &ledger, unsigned rank, uint64_t seed, const Settings &settings)
        : ledger_(ledger), rank_(rank), random_(seed * ranks + rank), peer_(settings)
    {
        const Bytes address = peer_.address();
        copy(address, Buffer(ledger.addresses[rank], address.size()));
        peer_.handle(1, [this](plait_message_t *message) { take(*message); });
    }

    /* Leaves by destroying its worker, or with no word at all. */
    void live()
    {
        for (size_t rounds = 1 + random_.below(4); rounds > 0; rounds--) {
            for (unsigned to = 0; to < ranks; to++) {
                send_some((rank_ + to) % ranks);
            }
        }
        progress_for(random_.below(5 * millisecond));
        if (random_.one_in(2)) {
            _exit(testing::Test::HasFailure() ? 1 : 0);
        }
    }

private:
    void take(const plait_message_t &message)
    {
        uint64_t header[2];
        copy({message.header, message.header_length}, buffer_of(header));
        EXPECT_EQ(ledger_.received[header[0]][rank_]++, header[1]);
        EXPECT_BYTES(Buffer(data_).part(0, message.length), Buffer(message.data, message.length));
    }

    /* Each burst has an endpoint of its own, which is closed once it is flushed. */
    void send_some(unsigned to)
    {
        const uint8_t *address = ledger_.addresses[to];
        Endpoint &ep = peer_.connect(bytes_of(address, plait_packed_length(address)));
        uint64_t header[2] = {rank_, ledger_.flushed[rank_][to]};

        for (size_t count = lost_[to] ? 0 : 1 + random_.below(5); count > 0; count--, header[1]++) {
            const Buffer data =
                Buffer(data_).part(0, random_.below(size_t{2} << random_.below(16)));
            lost_[to] |= wait(ep.am_send(1, buffer_of(header), data, PLAIT_OP_EAGER)) != PLAIT_OK;
        }
        lost_[to] |= wait(ep.flush()) != PLAIT_OK;
        if (!lost_[to]) {
            ledger_.flushed[rank_][to] = header[1];
        }
        wait(ep.close());
    }

    Ledger &ledger_;
    const unsigned rank_;
    const Bytes data_ = pattern(64 * KiB);
    bool lost_[ranks] = {};
    Random random_;
    Peer peer_;
};

void run_job(uint64_t seed, const Settings &settings)
{
    void *memory =
        mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(MAP_FAILED, memory);
    Ledger &ledger = *static_cast<Ledger *>(memory);
    std::unique_ptr<Child> children[ranks];
    uint64_t flushed = 0;

    for (unsigned rank = 0; rank < ranks; rank++) {
        children[rank] = std::make_unique<Child>([&](const Channel &parent) {
            Rank self(ledger, rank, seed, settings + Settings{"PLAIT_PEER_TIMEOUT=600s"});
            parent.tell();
            parent.hear();
            self.live();
        });
        children[rank]->hear();
    }
    for (const auto &child : children) {
        child->tell();
    }
    for (const auto &child : children) {
        EXPECT_EQ(0, child->wait()) << "seed " << seed;
    }
    for (unsigned from = 0; from < ranks; from++) {
        for (unsigned to = 0; to < ranks; to++) {
            EXPECT_GE(ledger.received[from][to], ledger.flushed[from][to]) << "seed " << seed;
            flushed += from != to ? ledger.flushed[from][to] : 0;
        }
    }
    EXPECT_GT(flushed, 0U);
    munmap(memory, sizeof(Ledger));
}

void run_jobs(uint64_t first_seed, uint64_t count)
{
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        run_job(seed, {seed % 2 == 0 ? "PLAIT_TLS=all" : "PLAIT_TLS=tcp"});
    }
}

TEST(no_barrier, eight_processes_that_exit_at_random_lose_nothing_flushed_and_never_hang)
{
    run_jobs(0, 4);
}

TEST(slow_no_barrier, eight_processes_that_exit_at_random_lose_nothing_flushed_and_never_hang)
{
    run_jobs(4, 20);
}

/* ---- Fork and exec ---- */

using offspring = PairTest;
RUN_OVER(offspring, each_remote_transport());

const char *const waiter[] = {"cat", nullptr};

/* posix_spawn() runs no fork handler. The program lives until the test closes the pipe. */
TEST_P(offspring, a_spawned_program_harms_nothing_and_does_not_hide_its_parents_death)
{
    int lifeline[2];
    ASSERT_EQ(0, pipe2(lifeline, O_CLOEXEC));
    const Bytes data = pattern(4 * MiB);
    Bytes received(data.size());
    SplitPair pair(path(),
                   [&](Peer &, Endpoint &ep, const Channel &) {
                       const Op send = ep.send(data, 1);
                       pid_t program = 0;
                       progress();
                       dup2(lifeline[0], STDIN_FILENO);
                       ASSERT_EQ(0, posix_spawnp(&program, waiter[0], nullptr, nullptr,
                                                 const_cast<char *const *>(waiter), environ));
                       finish(send);
                       finish(ep.send({}, 2));
                   },
                   {"PLAIT_PEER_TIMEOUT=600s"});

    finish(pair.initiator().recv(received, 1));
    finish(pair.initiator().recv({}, 2));
    EXPECT_BYTES(data, received);
    pair.child().kill();
    EXPECT_EQ(PLAIT_ERR_RESET, pair.to_target().wait_for_failure());
    close(lifeline[0]);
    close(lifeline[1]);
}

TEST_P(offspring, a_peer_that_execs_during_a_transfer_is_gone_though_its_process_lives)
{
    const Bytes data = pattern(4 * MiB);
    Bytes received(data.size());
    SplitPair pair(path(),
                   [&](Peer &, Endpoint &ep, const Channel &parent) {
                       const Op send = ep.send(data, 1);
                       parent.hear();
                       execlp("sleep", "sleep", "600", nullptr);
                   },
                   {"PLAIT_PEER_TIMEOUT=600s"});
    plait_message_t *announced = pair.initiator().claim(1);
    pair.child().tell();

    EXPECT_EQ(PLAIT_ERR_RESET, pair.to_target().wait_for_failure());
    EXPECT_EQ(PLAIT_ERR_RESET, wait(pair.initiator().recv(announced, received)));
}

TEST_P(offspring, a_forked_child_may_free_what_it_inherited_as_exit_handlers_do)
{
    Region shared = target().allocate(8);
    Key key = to_target().unpack(shared);
    const Listener &listener = target().listen();
    warm_up();

    Child child([&](const Channel &) {
        Peer one(path().settings);
        Peer other(path().settings);
        const Endpoint &ep = one.connect(other);
        plait_worker_t *worker = nullptr;
        finish(ep.send({}));
        finish(ep.flush());

        EXPECT_EQ(PLAIT_ERR_INVALID, plait_worker_create(target().context(), nullptr, &worker));
        EXPECT_EQ(PLAIT_OK, plait_ep_close(to_target().raw(), nullptr, nullptr));
        key.destroy();
        shared.unmap();
        listener.destroy();
        for (const Peer *peer : {&initiator(), &target()}) {
            plait_worker_destroy(peer->worker());
            plait_context_destroy(peer->context());
        }
        finish(ep.send({}));
        finish(ep.flush());
        EXPECT_EQ(0U, ep.counters().failovers);
    });

    EXPECT_EQ(0, child.wait());
    EXPECT_EQ(0U, wait(to_target().fetch_add(key, 1)));
    finish(to_target().send({}));
    finish(to_target().flush());
    EXPECT_EQ(0U, to_target().counters().failovers);
}

} // namespace
