/* A user's buffer, in any layout, addressed by the offset of its packed bytes. */
#ifndef PLAIT_CORE_BUFFER_H
#define PLAIT_CORE_BUFFER_H

#include "base/compiler.h"
#include "base/copy.h"
#include <plait/plait.h>
#include <string.h>

struct link_map;
typedef struct plait_gpu plait_gpu_t;
typedef struct plait_window plait_window_t;

/* Contiguous bytes on a GPU. A layout of their own keeps them off the paths of plain bytes. */
enum {
    PLAIT_LAYOUT_GPU = PLAIT_LAYOUT_CODEC + 1
};

/* One on a GPU must not be copied once it has been accessed, and must be settled unless its only
 * access was a read of all of it or a write at offset zero. */
typedef struct plait_buffer {
    /* Readable. */
    uint8_t layout; /* a plait_layout_t, or the one above */
    /* Private. These three and `windows` are valid only with `gpu`. */
    bool behind;     /* copies to the GPU may be running */
    int16_t failure; /* the status of the first copy that failed */
    uint32_t ahead;  /* the last window that was read ahead */
    /* Readable. */
    size_t length;
    union {
        uint8_t *bytes;
        const struct iovec *iov;
        void *state;
    };
    union {
        const plait_codec_t *codec;
        /* The entry last used and its offset, since accesses come in near order. */
        struct {
            size_t index;
            size_t base;
        };
    };
    plait_gpu_t *gpu; /* NULL for host memory; of an iovec, that of its first entry on a GPU */
    /* Private. */
    plait_window_t *windows;
} plait_buffer_t;

/* What this points at is NULL while the process cannot have GPU memory. */
extern struct link_map *const *plait_gpu_alarm __attribute__((visibility("hidden")));

static inline bool plait_gpu_is_possible(void)
{
    return __atomic_load_n(__atomic_load_n(&plait_gpu_alarm, __ATOMIC_RELAXED), __ATOMIC_RELAXED) !=
           NULL;
}

bool plait_gpu_owns(const void *address) __attribute__((cold));

/* Whether the CPU may touch an address that was posted with this type. */
static inline bool plait_is_host(const void *address, plait_memory_type_t type)
{
    return type <= PLAIT_MEMORY_HOST && (plait_likely(!plait_gpu_is_possible()) ||
                                         type == PLAIT_MEMORY_HOST || !plait_gpu_owns(address));
}

static inline plait_buffer_t plait_buffer_of_bytes(const void *data, size_t length)
{
    return (plait_buffer_t){
        .layout = PLAIT_LAYOUT_BYTES, .length = length, .state = plait_unconst(data)};
}

/* Contiguous bytes of `gpu`, or of the host if that is NULL. */
static inline plait_buffer_t plait_buffer_on(plait_gpu_t *gpu, const void *data, size_t length)
{
    return (plait_buffer_t){.layout = gpu != NULL ? PLAIT_LAYOUT_GPU : PLAIT_LAYOUT_BYTES,
                            .length = length,
                            .state = plait_unconst(data),
                            .gpu = gpu};
}

/* Makes a buffer of host bytes, with the fewest stores. */
static inline void plait_buffer_set_bytes(plait_buffer_t *buffer, const void *data, size_t length)
{
    buffer->layout = PLAIT_LAYOUT_BYTES;
    buffer->length = length;
    buffer->state = plait_unconst(data);
    buffer->gpu = NULL;
}

static inline plait_buffer_t plait_buffer_of_codec(const plait_codec_t *codec, void *state,
                                                   size_t length)
{
    return (plait_buffer_t){
        .layout = PLAIT_LAYOUT_CODEC, .length = length, .state = state, .codec = codec};
}

/* Other bytes in the same kind of memory as `like`. */
static inline plait_buffer_t plait_buffer_like(const plait_buffer_t *like, const void *data,
                                               size_t length)
{
    return plait_buffer_on(like->gpu, data, length);
}

static inline plait_buffer_t plait_buffer_list_like(const plait_buffer_t *like,
                                                    const struct iovec *iov, size_t length)
{
    return (plait_buffer_t){
        .layout = PLAIT_LAYOUT_IOV, .length = length, .iov = iov, .gpu = like->gpu};
}

/* Whether the CPU can touch its bytes where they are. Otherwise a copy can fail. */
static inline bool plait_buffer_is_host(const plait_buffer_t *buffer)
{
    return buffer->gpu == NULL;
}

/* Whether a post is of the most common sort: bytes of the host. Those take paths with nothing else
 * in them. */
static inline bool plait_post_is_plain(const void *data, const plait_op_params_t *params)
{
    if (plait_unlikely(data == NULL)) {
        return false;
    }
    if (params != NULL) {
        if (plait_unlikely(params->size != sizeof *params) ||
            plait_unlikely(params->layout != PLAIT_LAYOUT_BYTES)) {
            return false;
        }
        if (plait_unlikely(params->memory_type > PLAIT_MEMORY_HOST)) {
            return false;
        }
    }
    return plait_likely(!plait_gpu_is_possible()) ||
           (params != NULL && params->memory_type == PLAIT_MEMORY_HOST);
}

/* Where a buffer that has no codec starts. */
static inline uint8_t *plait_buffer_address(const plait_buffer_t *buffer)
{
    return buffer->layout == PLAIT_LAYOUT_IOV ? (uint8_t *)buffer->iov[0].iov_base : buffer->bytes;
}

plait_status_t plait_buffer_init_any(plait_buffer_t *buffer, const void *data, size_t length,
                                     const plait_op_params_t *params);

/* Checks the `data` and `length` arguments of a post. Sets the last error. */
static inline plait_status_t plait_buffer_init(plait_buffer_t *buffer, const void *data,
                                               size_t length, const plait_op_params_t *params)
{
    if (params->layout != PLAIT_LAYOUT_BYTES || data == NULL ||
        params->memory_type > PLAIT_MEMORY_HOST || plait_unlikely(plait_gpu_is_possible())) {
        return plait_buffer_init_any(buffer, data, length, params);
    }
    plait_buffer_set_bytes(buffer, data, length);
    return PLAIT_OK;
}

/* Checks the local side of a list. The buffer gets its length and kind of memory, but no bytes.
 * Sets the last error. */
plait_status_t plait_buffer_init_blocks(plait_buffer_t *buffer, const plait_block_t *blocks,
                                        size_t count, plait_memory_type_t type);

/* Describes a part of a buffer that has no codec, by its own addresses. Returns the entries used,
 * and lowers `*length` if they ran out. */
unsigned plait_buffer_pieces(plait_buffer_t *buffer, size_t offset, size_t *length,
                             struct iovec *iov, unsigned capacity);

/* Likewise, as memory that the CPU may read, or with `room` write. For a GPU's buffer that is
 * pinned memory: no entries mean that a copy has failed, and otherwise plait_buffer_used() must
 * follow before any other access. */
unsigned plait_buffer_slice(plait_buffer_t *buffer, size_t offset, size_t *length,
                            struct iovec *iov, unsigned capacity);
unsigned plait_buffer_room(plait_buffer_t *buffer, size_t offset, size_t *length, struct iovec *iov,
                           unsigned capacity);
void plait_buffer_used(plait_buffer_t *buffer, size_t length);

/* Waits for a GPU's copies, after which nothing touches the buffer, and says whether all of them
 * worked. Without `keep`, writes that have not left for the GPU are dropped. */
plait_status_t plait_buffer_settle(plait_buffer_t *buffer, bool keep);

/* Why a GPU's copy has failed. None works on the buffer afterwards. */
static inline plait_status_t plait_buffer_failure(const plait_buffer_t *buffer)
{
    return buffer->gpu != NULL ? buffer->failure : PLAIT_OK;
}

/* Returns that failure, and makes it the last error. */
plait_status_t plait_buffer_explain(const plait_buffer_t *buffer);

/* The contiguous bytes from `offset`, which is inside the buffer, up to `length` of them. */
struct iovec plait_buffer_piece(plait_buffer_t *buffer, size_t offset, size_t length);

/* ---- cold.c: lists of host memory ---- */

#define PLAIT_PREFETCH_GROUP 32             /* pieces whose pages are looked up together */
#define PLAIT_COLD_BYTES ((size_t)32 << 20) /* more than a core's caches hold */

static inline bool plait_buffer_is_cold(const plait_buffer_t *buffer)
{
    return buffer->layout == PLAIT_LAYOUT_IOV && buffer->gpu == NULL &&
           buffer->length >= PLAIT_COLD_BYTES && buffer->iov[0].iov_len < buffer->length;
}

/* Has the pages of scattered pieces looked up many at once, where a copy would wait for each. Call
 * it before each part of any buffer is copied. */
void plait_buffer_prefetch(const plait_buffer_t *buffer, size_t offset, size_t length);

/* What follows `offset`, as far as is worth fetching ahead. Empty at the end of the buffer. */
struct iovec plait_buffer_next(plait_buffer_t *buffer, size_t offset);

/* plait_buffer_write() for a cold one. */
void plait_buffer_scatter(plait_buffer_t *buffer, size_t offset, const uint8_t *from,
                          size_t length);

/* ---- Copies ---- */

size_t plait_buffer_read_any(plait_buffer_t *buffer, size_t offset, uint8_t *to, size_t length);
plait_status_t plait_buffer_write_any(plait_buffer_t *buffer, size_t offset, const uint8_t *from,
                                      size_t length);

/* Returns the bytes read: all, unless a codec packs fewer. Zero for more than zero is a failure. */
static inline size_t plait_buffer_read(plait_buffer_t *buffer, size_t offset, uint8_t *to,
                                       size_t length)
{
    if (plait_unlikely(buffer->layout != PLAIT_LAYOUT_BYTES)) {
        return plait_buffer_read_any(buffer, offset, to, length);
    }
    plait_copy(to, buffer->bytes + offset, length);
    return length;
}

/* Drops what lies past the buffer's end. Only a codec or a GPU can fail. */
static inline plait_status_t plait_buffer_write(plait_buffer_t *buffer, size_t offset,
                                                const uint8_t *from, size_t length)
{
    if (plait_unlikely(buffer->layout != PLAIT_LAYOUT_BYTES || offset + length > buffer->length)) {
        return plait_buffer_write_any(buffer, offset, from, length);
    }
    plait_copy(buffer->bytes + offset, from, length);
    return PLAIT_OK;
}

#endif
