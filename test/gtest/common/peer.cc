/* Wraps Plait's calls for tests, and gives up when one that should succeed does not. */
#include "peer.h"

#include <gtest/gtest.h>

#include <algorithm>

using Params = const plait_op_params_t *;

Settings operator+(Settings first, const Settings &more)
{
    first.insert(first.end(), more.begin(), more.end());
    return first;
}

std::string with_modules_in(const std::string &folder)
{
    return "PLAIT_PLUGIN_PATH=" + build_path(folder) + ":" + build_path("plait/.libs");
}

plait_status_t create_context(const Settings &settings, plait_context_t **context, uint32_t flags)
{
    std::vector<const char *> strings;
    for (auto setting = settings.begin(); setting != settings.end(); ++setting) {
        const std::string name = setting->substr(0, setting->find('=')) + "=";
        const auto same_name = [&](const std::string &other) { return other.rfind(name, 0) == 0; };
        if (std::none_of(setting + 1, settings.end(), same_name)) {
            strings.push_back(setting->c_str());
        }
    }
    strings.push_back(nullptr);

    auto params = sized<plait_context_params_t>();
    params.settings = strings.data();
    params.flags = flags;
    return plait_context_create(&params, context);
}

plait_sockaddr_t sockaddr_of(const std::string &text)
{
    plait_sockaddr_t sockaddr{};
    must(plait_sockaddr_parse(text.c_str(), &sockaddr));
    return sockaddr;
}

std::string text_of(const plait_sockaddr_t &sockaddr)
{
    char text[PLAIT_SOCKADDR_TEXT];
    return plait_sockaddr_format(&sockaddr, text);
}

Region::Region(plait_context_t *context, plait_region_params_t params)
    : region_(nullptr, plait_region_unmap)
{
    if (params.address == nullptr && !params.allocate) {
        owned_.resize(params.length);
        params.address = owned_.data();
    }
    plait_region_t *region = nullptr;
    must(plait_region_map(context, &params, &region));
    region_.reset(region);

    auto info = sized<plait_region_info_t>();
    must(plait_region_query(region, &info));
    memory_ = {info.address, info.length};
    key_ = bytes_of(info.key, info.key_length);
}

Key::Key(plait_ep_t *ep, const Bytes &packed) : rkey_(nullptr, plait_rkey_destroy)
{
    plait_rkey_t *rkey = nullptr;
    must(plait_rkey_unpack(ep, packed.data(), packed.size(), &rkey));
    rkey_.reset(rkey);
    must(plait_rkey_query(rkey, &info_));
}

Endpoint::Endpoint(plait_worker_t *worker, plait_ep_params_t params) : worker_(worker)
{
    params.user = this;
    params.on_error = [](plait_ep_t *ep, plait_status_t status, const char *why, void *user) {
        auto *self = static_cast<Endpoint *>(user);
        EXPECT_EQ(self->ep_, ep);
        EXPECT_EQ(PLAIT_OK, self->failure) << "the error callback ran twice";
        self->failure = status;
        self->reason = why;
        if (self->on_failure) {
            self->on_failure();
        }
    };
    params.on_event = [](plait_ep_t *, const plait_event_t *event, void *user) {
        auto *self = static_cast<Endpoint *>(user);
        self->events.push_back(*event);
        if (self->on_event) {
            self->on_event(*event);
        }
    };
    must(plait_ep_create(worker, &params, &ep_));
}

Op Endpoint::send(Buffer data, uint64_t tag, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_tag_send(ep_, data.data, data.length, tag, params, op);
            }};
}

Op Endpoint::recv(Buffer data, uint64_t tag, uint64_t mask, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_tag_recv_from(ep_, data.data, data.length, tag, mask, params, op);
            }};
}

Op Endpoint::am_send(uint16_t id, Buffer header, Buffer data, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_am_send(ep_, id, header.data, header.length, data.data, data.length,
                                     params, op);
            }};
}

Op Endpoint::stream_send(Buffer data, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_stream_send(ep_, data.data, data.length, params, op);
            }};
}

Op Endpoint::stream_recv(Buffer data, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_stream_recv(ep_, data.data, data.length, params, op);
            }};
}

Op Endpoint::put(Buffer data, Remote to, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_put(ep_, data.data, data.length, to.address, to.rkey, params, op);
            }};
}

Op Endpoint::get(Buffer data, Remote from, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_get(ep_, data.data, data.length, from.address, from.rkey, params, op);
            }};
}

Op Endpoint::put_list(const std::vector<plait_block_t> &blocks, const Key &key,
                      const Options &options) const
{
    return {worker_, Buffer(), options, [&](Params params, plait_op_t *op) {
                return plait_put_list(ep_, blocks.data(), blocks.size(), key.raw(), params, op);
            }};
}

Op Endpoint::get_list(const std::vector<plait_block_t> &blocks, const Key &key,
                      const Options &options) const
{
    return {worker_, Buffer(), options, [&](Params params, plait_op_t *op) {
                return plait_get_list(ep_, blocks.data(), blocks.size(), key.raw(), params, op);
            }};
}

Op Endpoint::atomic(const plait_atomic_t &atomic, Remote word, const Options &options) const
{
    return {worker_, Buffer(), options, [&](Params params, plait_op_t *op) {
                return plait_atomic(ep_, &atomic, word.address, word.rkey, params, op);
            }};
}

Fetch Endpoint::fetch(plait_atomic_t atomic, Remote word, const Options &options) const
{
    auto result = std::make_unique<uint64_t>();
    atomic.result = result.get();
    return {std::move(result), atomic.width, this->atomic(atomic, word, options)};
}

Fetch Endpoint::fetch_add(Remote word, uint64_t value, const Options &options) const
{
    return fetch({PLAIT_ATOMIC_ADD, sizeof(value), value}, word, options);
}

Op Endpoint::flush(const Options &options) const
{
    return {worker_, Buffer(), options,
            [&](Params params, plait_op_t *op) { return plait_ep_flush(ep_, params, op); }};
}

Op Endpoint::close(const Options &options) const
{
    return {worker_, Buffer(), options,
            [&](Params params, plait_op_t *op) { return plait_ep_close(ep_, params, op); }};
}

plait_ep_info_t Endpoint::info() const
{
    auto info = sized<plait_ep_info_t>();
    must(plait_ep_query(ep_, &info));
    return info;
}

plait_counters_t Endpoint::counters() const
{
    plait_counters_t sum{};
    plait_counters_t one{};
    for (unsigned lane = 0; plait_ep_counters(ep_, lane, &one) == PLAIT_OK; lane++) {
        sum.bytes_sent += one.bytes_sent;
        sum.bytes_received += one.bytes_received;
        sum.replays += one.replays;
        sum.failovers += one.failovers;
    }
    return sum;
}

unsigned Endpoint::count(plait_event_kind_t kind) const
{
    const auto matches = [kind](const plait_event_t &event) { return event.kind == kind; };
    return static_cast<unsigned>(std::count_if(events.begin(), events.end(), matches));
}

plait_status_t Endpoint::wait_for_failure(Caller caller) const
{
    until([this] { return failure != PLAIT_OK; }, default_patience, caller);
    return failure;
}

Listener::Listener(plait_worker_t *worker, const plait_sockaddr_t &where)
{
    auto params = sized<plait_listener_params_t>();
    params.sockaddr = where;
    params.user = this;
    params.on_request = [](plait_request_t *request, void *user) {
        auto *self = static_cast<Listener *>(user);
        if (self->on_request) {
            self->on_request(request);
        } else {
            self->requests.push_back(request);
        }
    };
    must(plait_listener_create(worker, &params, &listener_));
    sockaddr_ = *plait_listener_sockaddr(listener_);
}

plait_request_t *Listener::next_request(Caller caller)
{
    until([this] { return !requests.empty(); }, default_patience, caller);
    plait_request_t *request = requests.front();
    requests.erase(requests.begin());
    return request;
}

Peer::Peer(const Settings &settings, plait_thread_mode_t mode)
    : own_context_(nullptr, plait_context_destroy)
{
    must(create_context(settings, &context_));
    own_context_.reset(context_);
    start(mode);
}

Peer::Peer(plait_context_t *context, plait_thread_mode_t mode)
    : own_context_(nullptr, plait_context_destroy), context_(context)
{
    start(mode);
}

Peer::~Peer()
{
    destroy_worker();
}

void Peer::start(plait_thread_mode_t mode)
{
    auto params = sized<plait_worker_params_t>();
    params.thread_mode = mode;
    must(plait_worker_create(context_, &params, &worker_));
    resume();
}

template <typename Part> Part &Peer::own(Part *part)
{
    parts_.emplace_back(part);
    return *part;
}

void Peer::destroy_worker()
{
    if (worker_ != nullptr) {
        pause();
        plait_worker_destroy(worker_);
        worker_ = nullptr;
    }
}

plait_worker_info_t Peer::info() const
{
    auto info = sized<plait_worker_info_t>();
    must(plait_worker_query(worker_, &info));
    return info;
}

Bytes Peer::address() const
{
    const plait_worker_info_t worker = info();
    return bytes_of(worker.address, worker.address_length);
}

plait_traffic_info_t Peer::traffic(const std::string &transport) const
{
    auto info = sized<plait_traffic_info_t>();
    for (unsigned index = 0; plait_worker_traffic(worker_, index, &info) == PLAIT_OK; index++) {
        if (transport == info.transport) {
            return info;
        }
    }
    return {};
}

Endpoint &Peer::create_endpoint(const plait_ep_params_t &params)
{
    return own(new Endpoint(worker_, params));
}

Endpoint &Peer::connect(const Bytes &address)
{
    auto params = sized<plait_ep_params_t>();
    params.address = address.data();
    params.address_length = address.size();
    return create_endpoint(params);
}

Endpoint &Peer::connect(const plait_sockaddr_t &sockaddr, Buffer greeting)
{
    auto params = sized<plait_ep_params_t>();
    params.sockaddr = &sockaddr;
    params.greeting = greeting.data;
    params.greeting_length = greeting.length;
    return create_endpoint(params);
}

Endpoint &Peer::accept(plait_request_t *request)
{
    auto params = sized<plait_ep_params_t>();
    params.request = request;
    return create_endpoint(params);
}

Endpoint &Peer::adopt(plait_ep_t *ep)
{
    auto params = sized<plait_ep_params_t>();
    params.adopt = ep;
    return create_endpoint(params);
}

Listener &Peer::listen(const std::string &where)
{
    return own(new Listener(worker_, sockaddr_of(where)));
}

Op Peer::recv(Buffer data, uint64_t tag, uint64_t mask, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_tag_recv(worker_, data.data, data.length, tag, mask, params, op);
            }};
}

Op Peer::recv(plait_message_t *message, Buffer data, const Options &options) const
{
    return {worker_, data, options, [&](Params params, plait_op_t *op) {
                return plait_message_recv(message, data.data, data.length, params, op);
            }};
}

bool Peer::probe(uint64_t tag, uint64_t mask) const
{
    uint64_t found = 0;
    size_t length = 0;
    return plait_tag_probe(worker_, tag, mask, &found, &length);
}

plait_message_t *Peer::claim(uint64_t tag, uint64_t mask, Caller caller) const
{
    until([&] { return probe(tag, mask); }, default_patience, caller);
    return plait_tag_claim(worker_, tag, mask);
}

void Peer::handle(uint16_t id, Handler handler)
{
    const auto call = [](plait_message_t *message, void *user) {
        (*static_cast<Handler *>(user))(message);
    };
    must(plait_am_set_handler(worker_, id, call, &own(new Handler(std::move(handler)))));
}

const std::vector<Arrival> &Peer::collect(uint16_t id)
{
    std::vector<Arrival> &arrivals = own(new std::vector<Arrival>);
    handle(id, [&arrivals](const plait_message_t *message) {
        arrivals.push_back({bytes_of(message->header, message->header_length),
                            bytes_of(message->data, message->data ? message->length : 0)});
    });
    return arrivals;
}

Op Peer::flush(const Options &options) const
{
    return {worker_, Buffer(), options,
            [&](Params params, plait_op_t *op) { return plait_worker_flush(worker_, params, op); }};
}

Region Peer::map(size_t length, uint32_t access) const
{
    return map(Buffer(nullptr, length), access);
}

Region Peer::map(Buffer memory, uint32_t access) const
{
    return {context_,
            {sizeof(plait_region_params_t), memory.data, memory.length, false, false, access}};
}

Region Peer::allocate(size_t length, uint32_t access) const
{
    return {context_, {sizeof(plait_region_params_t), nullptr, length, true, false, access}};
}

void fall_asleep(const Peer &peer)
{
    until([&] { return plait_worker_arm(peer.worker()) == PLAIT_OK; });
}
