/* A user's buffer, in any layout, addressed by the offset of its packed bytes. */
#ifndef PLAIT_CORE_BUFFER_H
#define PLAIT_CORE_BUFFER_H

#include "base/compiler.h"
#include <plait/plait.h>
#include <string.h>

typedef struct plait_buffer {
    plait_layout_t layout;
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
} plait_buffer_t;

/* One type serves buffers that are read and buffers that are written, as struct iovec does. */
static inline void *plait_unconst(const void *pointer)
{
    union {
        const void *in;
        void *out;
    } cast = {.in = pointer};

    return cast.out;
}

static inline plait_buffer_t plait_buffer_of_bytes(const void *data, size_t length)
{
    return (plait_buffer_t){
        .layout = PLAIT_LAYOUT_BYTES, .length = length, .state = plait_unconst(data)};
}

plait_status_t plait_buffer_init_any(plait_buffer_t *buffer, const void *data, size_t length,
                                     const plait_op_params_t *params);

/* Checks the `data` and `length` arguments of a post. Sets the last error. */
static inline plait_status_t plait_buffer_init(plait_buffer_t *buffer, const void *data,
                                               size_t length, const plait_op_params_t *params)
{
    if (params->layout != PLAIT_LAYOUT_BYTES || data == NULL ||
        params->memory_type > PLAIT_MEMORY_HOST) {
        return plait_buffer_init_any(buffer, data, length, params);
    }
    buffer->layout = PLAIT_LAYOUT_BYTES;
    buffer->length = length;
    buffer->state = plait_unconst(data);
    return PLAIT_OK;
}

/* Describes a part of a buffer that has no codec. Returns the entries used, and lowers `*length`
 * if they ran out. */
unsigned plait_buffer_slice(plait_buffer_t *buffer, size_t offset, size_t *length,
                            struct iovec *iov, unsigned capacity);

/* Has the pages of scattered pieces looked up all at once, where a copy would wait for each. */
void plait_buffer_prefetch(const plait_buffer_t *buffer, size_t offset, size_t length);

size_t plait_buffer_read_any(plait_buffer_t *buffer, size_t offset, uint8_t *to, size_t length);
plait_status_t plait_buffer_write_any(plait_buffer_t *buffer, size_t offset, const uint8_t *from,
                                      size_t length);

/* memcpy, without the call for one word, which it stores only once, and safe for NULL with zero. */
static inline void plait_copy(uint8_t *to, const uint8_t *from, size_t length)
{
    if (plait_likely(length == 8)) {
        memcpy(to, from, 8);
    } else if (length > 0) {
        memcpy(to, from, length);
    }
}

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

/* Drops what lies past the buffer's end. Only a codec can fail. */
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
