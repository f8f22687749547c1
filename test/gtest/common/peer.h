/* Plait's handles as objects: a peer, and its endpoints, listeners, regions and keys. */
#ifndef PLAIT_TEST_PEER_H
#define PLAIT_TEST_PEER_H

#include "op.h"

/* "PLAIT_NAME=value" strings. Of two with one name, the later wins. */
using Settings = std::vector<std::string>;
Settings operator+(Settings first, const Settings &more);

/* The setting that adds a folder of the build tree, say "test/gtest/ft/.libs", to the modules. */
std::string with_modules_in(const std::string &folder);

/* Calls plait_context_create(). */
plait_status_t create_context(const Settings &settings, plait_context_t **context,
                              uint32_t flags = 0);

plait_sockaddr_t sockaddr_of(const std::string &text);
std::string text_of(const plait_sockaddr_t &sockaddr);

/* Mapped memory. It must not outlive its peer's context. */
class Region
{
public:
    /* Maps as `params` say. With no address and no `allocate`, it owns zeroed user memory, which
     * stays readable after unmap(). */
    Region(plait_context_t *context, plait_region_params_t params);

    operator Buffer() const { return memory_; }
    Buffer part(size_t offset, size_t length) const { return memory_.part(offset, length); }
    uint8_t *bytes() const { return memory_.bytes(); }
    uint64_t &word(size_t index = 0) const { return static_cast<uint64_t *>(memory_.data)[index]; }
    const Bytes &key() const { return key_; }
    plait_region_t *raw() const { return region_.get(); }
    void unmap() { region_.reset(); }

private:
    Bytes owned_;
    Buffer memory_;
    Bytes key_;
    std::unique_ptr<plait_region_t, void (*)(plait_region_t *)> region_;
};

/* A place in a peer's region. A key converts to the region's start. */
struct Remote {
    plait_rkey_t *rkey;
    uint64_t address;
};

/* An unpacked key. It must not outlive the context of the endpoint that unpacked it. */
class Key
{
public:
    Key(plait_ep_t *ep, const Bytes &packed);

    operator Remote() const { return at(0); }
    Remote at(uint64_t offset) const { return {raw(), info_.address + offset}; }
    const plait_rkey_info_t &info() const { return info_; }
    plait_rkey_t *raw() const { return rkey_.get(); }
    void destroy() { rkey_.reset(); }

private:
    std::unique_ptr<plait_rkey_t, void (*)(plait_rkey_t *)> rkey_;
    plait_rkey_info_t info_ = sized<plait_rkey_info_t>();
};

/* An endpoint, and what its callbacks were told. Its peer owns it. */
class Endpoint
{
public:
    /* Sets the callbacks and the user pointer in `params`. */
    Endpoint(plait_worker_t *worker, plait_ep_params_t params);

    Op send(Buffer data, uint64_t tag = 0, const Options &options = {}) const;
    Op recv(Buffer data, uint64_t tag = 0, uint64_t mask = PLAIT_TAG_EXACT,
            const Options &options = {}) const;
    Op am_send(uint16_t id, Buffer header, Buffer data = {}, const Options &options = {}) const;
    Op stream_send(Buffer data, const Options &options = {}) const;
    Op stream_recv(Buffer data, const Options &options = {}) const;

    Key unpack(const Bytes &key) const { return {ep_, key}; }
    Key unpack(const Region &region) const { return unpack(region.key()); }
    Op put(Buffer data, Remote to, const Options &options = {}) const;
    Op get(Buffer data, Remote from, const Options &options = {}) const;
    Op put_list(const std::vector<plait_block_t> &blocks, const Key &key,
                const Options &options = {}) const;
    Op get_list(const std::vector<plait_block_t> &blocks, const Key &key,
                const Options &options = {}) const;
    Op atomic(const plait_atomic_t &atomic, Remote word, const Options &options = {}) const;
    /* Supplies `atomic.result`. */
    Fetch fetch(plait_atomic_t atomic, Remote word, const Options &options = {}) const;
    Fetch fetch_add(Remote word, uint64_t value, const Options &options = {}) const;

    void fence() const { must(plait_ep_fence(ep_)); }
    Op flush(const Options &options = {}) const;
    Op close(const Options &options = {}) const;

    plait_ep_t *raw() const { return ep_; }
    plait_ep_info_t info() const;
    /* Summed over the lanes. */
    plait_counters_t counters() const;
    unsigned count(plait_event_kind_t kind) const;
    /* Makes progress until the error callback has run, and returns its status. */
    plait_status_t wait_for_failure(Caller caller = Caller()) const;

    plait_status_t failure = PLAIT_OK;
    std::string reason;
    std::vector<plait_event_t> events;
    /* Run from the callbacks, after the above are stored. */
    std::function<void()> on_failure;
    std::function<void(const plait_event_t &)> on_event;

private:
    plait_worker_t *worker_;
    plait_ep_t *ep_ = nullptr;
};

/* A listener that queues its requests. Its peer owns it. */
class Listener
{
public:
    Listener(plait_worker_t *worker, const plait_sockaddr_t &where);

    const plait_sockaddr_t &sockaddr() const { return sockaddr_; }
    /* Makes progress until a client asks, and takes the request out of the queue. */
    plait_request_t *next_request(Caller caller = Caller());
    void destroy() const { plait_listener_destroy(listener_); }

    std::vector<plait_request_t *> requests;
    /* If set, gets each request in place of the queue. */
    std::function<void(plait_request_t *)> on_request;

private:
    plait_listener_t *listener_ = nullptr;
    plait_sockaddr_t sockaddr_{};
};

/* An active message, copied as it arrived. */
struct Arrival {
    Bytes header;
    Bytes data;
};

/* A context with one worker, which progress() drives on the thread that made it. */
class Peer
{
public:
    using Handler = std::function<void(plait_message_t *)>;

    explicit Peer(const Settings &settings = {}, plait_thread_mode_t mode = PLAIT_THREAD_SINGLE);
    /* Without this, `{}` would be a null context. */
    Peer(std::initializer_list<std::string> settings, plait_thread_mode_t mode)
        : Peer(Settings(settings), mode)
    {
    }
    /* Another worker on a context that outlives it. */
    explicit Peer(plait_context_t *context, plait_thread_mode_t mode = PLAIT_THREAD_SINGLE);
    Peer(const Peer &) = delete;
    Peer &operator=(const Peer &) = delete;
    ~Peer();

    plait_context_t *context() const { return context_; }
    plait_worker_t *worker() const { return worker_; }
    plait_worker_info_t info() const;
    Bytes address() const;
    /* All zero if the worker has no such transport. */
    plait_traffic_info_t traffic(const std::string &transport) const;

    /* A paused peer is alive but busy: progress() leaves it out. */
    void pause() const { withdraw(worker_); }
    void resume() const { enrol(worker_); }
    /* Leaves the context, and so the regions and keys. */
    void destroy_worker();

    Endpoint &create_endpoint(const plait_ep_params_t &params);
    Endpoint &connect(const Bytes &address);
    Endpoint &connect(const Peer &other) { return connect(other.address()); }
    Endpoint &connect(const plait_sockaddr_t &sockaddr, Buffer greeting = {});
    Endpoint &accept(plait_request_t *request);
    Endpoint &adopt(plait_ep_t *ep);
    Listener &listen(const std::string &where = "127.0.0.1:0");

    Op recv(Buffer data, uint64_t tag = 0, uint64_t mask = PLAIT_TAG_EXACT,
            const Options &options = {}) const;
    Op recv(plait_message_t *message, Buffer data, const Options &options = {}) const;
    bool probe(uint64_t tag, uint64_t mask = PLAIT_TAG_EXACT) const;
    /* Makes progress until a message can be claimed. */
    plait_message_t *claim(uint64_t tag, uint64_t mask = PLAIT_TAG_EXACT,
                           Caller caller = Caller()) const;
    void handle(uint16_t id, Handler handler);
    /* Handles `id` by appending to the returned list. Rendezvous data is not fetched. */
    const std::vector<Arrival> &collect(uint16_t id);
    Op flush(const Options &options = {}) const;

    /* Zeroed user memory, the caller's memory, and memory that Plait allocates. */
    Region map(size_t length, uint32_t access = 0) const;
    Region map(Buffer memory, uint32_t access = 0) const;
    Region allocate(size_t length, uint32_t access = 0) const;

private:
    void start(plait_thread_mode_t mode);
    template <typename Part> Part &own(Part *part);

    std::unique_ptr<plait_context_t, void (*)(plait_context_t *)> own_context_;
    plait_context_t *context_ = nullptr;
    plait_worker_t *worker_ = nullptr;
    /* What callbacks point to, so it outlives the worker. */
    std::vector<std::shared_ptr<void>> parts_;
};

/* Makes progress until the worker is armed. */
void fall_asleep(const Peer &peer);

#endif
