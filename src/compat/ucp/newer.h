/* The parts of the UCP interface that were added between UCX 1.13 and 1.22.
 *
 * They have names of our own, bound to UCX's symbols by assembler labels, so that the library
 * compiles against the headers of any of those versions and always exports the same functions. */
#ifndef PLAIT_COMPAT_NEWER_H
#define PLAIT_COMPAT_NEWER_H

#include "compat/ucp/shim.h"

#define SHIM_EXPORT_AS(name) __asm__(#name) __attribute__((visibility("default")))

enum {
    SHIM_AM_SEND_COPY_HEADER = 1 << 3,
    SHIM_MEM_MAP_FIELD_EXPORTED = 1 << 5,
    SHIM_PACK_FIELD_FLAGS = 1 << 0,
    SHIM_PACK_FLAG_EXPORT = 1 << 0,
    SHIM_DT_FIELD_PACKED_SIZE = 1 << 0,
    SHIM_DT_FIELD_BUFFER = 1 << 1,
    SHIM_DT_FIELD_COUNT = 1 << 2,
    SHIM_EP_FIELD_TRANSPORTS = 1 << 3,
    SHIM_EP_FIELD_USER_DATA = 1 << 4
};

typedef struct shim_pack_params {
    uint64_t field_mask;
    uint64_t flags;
} shim_pack_params_t;

typedef struct shim_dt_attr {
    uint64_t field_mask;
    size_t packed_size;
    const void *buffer;
    size_t count;
} shim_dt_attr_t;

typedef struct shim_transport_entry {
    const char *transport;
    const char *device;
} shim_transport_entry_t;

/* ucp_ep_attr_t, with the fields that follow the two socket addresses. */
typedef struct shim_ep_attr {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr;
    struct sockaddr_storage remote_sockaddr;
    char *entries;
    unsigned entry_count;
    size_t entry_size;
    void *user_data;
} shim_ep_attr_t;

ucs_status_t shim_memh_pack(ucp_mem_h memh, const shim_pack_params_t *params, void **buffer,
                            size_t *length) SHIM_EXPORT_AS(ucp_memh_pack);
void shim_memh_buffer_release(void *buffer, const void *params)
    SHIM_EXPORT_AS(ucp_memh_buffer_release);
ucs_status_t shim_rkey_compare(ucp_worker_h worker, ucp_rkey_h a, ucp_rkey_h b, const void *params,
                               int *order) SHIM_EXPORT_AS(ucp_rkey_compare);
ucs_status_t shim_dt_query(ucp_datatype_t datatype, shim_dt_attr_t *attr)
    SHIM_EXPORT_AS(ucp_dt_query);

/* Calls made for GPU kernels. They fail without reading their arguments, which are left out. */
ucs_status_t shim_device_local_list(void) SHIM_EXPORT_AS(ucp_device_local_mem_list_create);
ucs_status_t shim_device_remote_list(void) SHIM_EXPORT_AS(ucp_device_remote_mem_list_create);
uint32_t shim_device_list_length(void) SHIM_EXPORT_AS(ucp_device_get_mem_list_length);
void shim_device_list_release(void) SHIM_EXPORT_AS(ucp_device_mem_list_release);
ucs_status_t shim_device_counter_init(void) SHIM_EXPORT_AS(ucp_device_counter_init);
uint64_t shim_device_counter_read(void) SHIM_EXPORT_AS(ucp_device_counter_read);

#endif
