/* Two UCP workers in one process. */
#include "fixture.h"

#include <cstdlib>

const ucp_request_param_t defaults = {};

void note_send(void *request, ucs_status_t status)
{
    note_of(request).calls++;
    note_of(request).status = status;
}

void note_receive(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    note_send(request, status);
    note_of(request).info = *info;
}

ucp_request_param_t with_flags(uint32_t flags)
{
    return {UCP_OP_ATTR_FIELD_FLAGS, flags};
}

void ok(ucs_status_t status, Caller caller)
{
    if (status != UCS_OK) {
        give_up("UCP status " + std::to_string(status), caller);
    }
}

Side::Side(const char *transports, ucp_worker_params_t params)
{
    ucp_params_t wanted = {};
    ucp_config_t *config = nullptr;

    wanted.field_mask = UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT;
    wanted.request_size = sizeof(Note);
    wanted.request_init = [](void *request) { note_of(request) = {1, 0, UCS_INPROGRESS, {}}; };
    ok(ucp_config_read(nullptr, nullptr, &config));
    if (transports != nullptr) {
        ok(ucp_config_modify(config, "TLS", transports));
    }
    ucs_status_t status = ucp_init(&wanted, config, &context);
    ucp_config_release(config);
    ok(status);
    ok(ucp_worker_create(context, &params, &worker));
}

Side::~Side()
{
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

Bytes Side::address() const
{
    ucp_address_t *address = nullptr;
    size_t length = 0;

    ok(ucp_worker_get_address(worker, &address, &length));
    Bytes copy = bytes_of(address, length);
    ucp_worker_release_address(worker, address);
    return copy;
}

ucp_ep_h Side::connect(const Bytes &peer, ucp_ep_params_t params) const
{
    ucp_ep_h ep = nullptr;

    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<const ucp_address_t *>(peer.data());
    ok(ucp_ep_create(worker, &params, &ep));
    return ep;
}

std::string Side::report() const
{
    char text[4096] = "";
    FILE *stream = fmemopen(text, sizeof(text), "w");

    ucp_context_print_info(context, stream);
    ucp_worker_print_info(worker, stream);
    fclose(stream);
    return text;
}

void ucp::await(const std::function<bool()> &condition, Caller caller)
{
    for (uint64_t deadline = now() + default_patience; !condition();) {
        ucp_worker_progress(near.worker);
        ucp_worker_progress(far.worker);
        if (now() > deadline) {
            give_up("the condition never held", caller);
        }
    }
}

ucs_status_t ucp::wait(ucs_status_ptr_t result, Caller caller)
{
    if (!UCS_PTR_IS_PTR(result)) {
        return UCS_PTR_RAW_STATUS(result);
    }
    await([&] { return ucp_request_is_completed(result) != 0; }, caller);
    ucs_status_t status = ucp_request_check_status(result);
    note_of(result).calls = 0;
    ucp_request_free(result);
    return status;
}

void ucp::send(Buffer data, ucp_tag_t tag)
{
    ok(wait(ucp_tag_send_nbx(ep, data.data, data.length, tag, &defaults)));
}

void ucp::await_arrival(ucp_tag_t tag)
{
    ucp_tag_recv_info_t info;

    await([&] { return ucp_tag_probe_nb(far.worker, tag, exact, 0, &info) != nullptr; });
}
