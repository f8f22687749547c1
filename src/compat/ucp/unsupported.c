/* The public functions that Plait has nothing behind. They exist so that programs load. */
#include "compat/ucp/newer.h"
#include "compat/ucp/request.h"

#include <stdatomic.h>

#define SAY_ONCE(name)                                                                             \
    do {                                                                                           \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                \
        if (!atomic_flag_test_and_set(&said)) {                                                    \
            shim_refuse(name, UCS_ERR_UNSUPPORTED, "not supported");                               \
        }                                                                                          \
    } while (0)

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    (void)ep;
    (void)params;
    SAY_ONCE(__func__);
    return shim_pointer(UCS_ERR_UNSUPPORTED);
}

void *ucp_request_alloc(ucp_worker_h worker)
{
    (void)worker;
    SAY_ONCE(__func__);
    return NULL;
}

void ucp_mem_print_info(const char *mem_size, ucp_context_h context, FILE *stream)
{
    (void)mem_size;
    (void)context;
    (void)stream;
    SAY_ONCE(__func__);
}

ucs_status_t shim_device_local_list(void)
{
    SAY_ONCE("ucp_device_local_mem_list_create");
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t shim_device_remote_list(void)
{
    SAY_ONCE("ucp_device_remote_mem_list_create");
    return UCS_ERR_UNSUPPORTED;
}

uint32_t shim_device_list_length(void)
{
    SAY_ONCE("ucp_device_get_mem_list_length");
    return 0;
}

void shim_device_list_release(void)
{
    SAY_ONCE("ucp_device_mem_list_release");
}

ucs_status_t shim_device_counter_init(void)
{
    SAY_ONCE("ucp_device_counter_init");
    return UCS_ERR_UNSUPPORTED;
}

uint64_t shim_device_counter_read(void)
{
    SAY_ONCE("ucp_device_counter_read");
    return 0;
}
