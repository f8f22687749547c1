/* Buffers that are not plain bytes: iovecs, codecs and GPU memory. */
#include "core/mem/buffer.h"
#include "base/log.h"
#include "base/minmax.h"
#include "core/mem/gpu.h"

/* What empty buffers point at, so that no offset is ever added to NULL. */
static const uint8_t nothing[1];

static plait_status_t init_iov(plait_buffer_t *buffer, size_t count, bool may_be_gpu)
{
    plait_status_t status = PLAIT_OK;

    buffer->length = 0;
    for (size_t i = 0; i < count && status == PLAIT_OK; i++) {
        const struct iovec *entry = &buffer->iov[i];

        if (entry->iov_base == NULL && entry->iov_len > 0) {
            return plait_fail(PLAIT_ERR_INVALID, "iovec entry %zu has a length but no address", i);
        }
        if (__builtin_add_overflow(buffer->length, entry->iov_len, &buffer->length)) {
            return plait_fail(PLAIT_ERR_INVALID, "the lengths of an iovec overflow");
        }
        if (may_be_gpu && entry->iov_len > 0) {
            status = plait_gpu_find(entry->iov_base, &buffer->gpu);
        }
    }
    return status;
}

static plait_status_t init_layout(plait_buffer_t *buffer, const void *data, size_t length,
                                  const plait_op_params_t *params)
{
    bool may_be_gpu = params->memory_type != PLAIT_MEMORY_HOST && plait_gpu_is_possible();

    *buffer = plait_buffer_of_bytes(data, length);
    buffer->layout = (uint8_t)params->layout;
    if (params->layout == PLAIT_LAYOUT_CODEC) {
        buffer->codec = params->codec;
        return params->codec != NULL
                   ? PLAIT_OK
                   : plait_fail(PLAIT_ERR_INVALID, "PLAIT_LAYOUT_CODEC needs a codec");
    }
    if (params->layout > PLAIT_LAYOUT_CODEC) {
        return plait_fail(PLAIT_ERR_INVALID, "%d is not a buffer layout", (int)params->layout);
    }
    if (length == 0) {
        *buffer = plait_buffer_of_bytes(nothing, 0);
        return PLAIT_OK;
    }
    if (data == NULL) {
        return plait_fail(PLAIT_ERR_INVALID, "a buffer has a length but no address");
    }
    if (params->layout == PLAIT_LAYOUT_IOV) {
        return init_iov(buffer, length, may_be_gpu);
    }
    plait_status_t status = may_be_gpu ? plait_gpu_find(data, &buffer->gpu) : PLAIT_OK;

    buffer->layout = buffer->gpu != NULL ? PLAIT_LAYOUT_GPU : PLAIT_LAYOUT_BYTES;
    return status;
}

plait_status_t plait_buffer_init_any(plait_buffer_t *buffer, const void *data, size_t length,
                                     const plait_op_params_t *params)
{
    plait_status_t status = init_layout(buffer, data, length, params);

    return status == PLAIT_OK && params->memory_type > PLAIT_MEMORY_HOST
               ? plait_gpu_check_type(params->memory_type,
                                      buffer->gpu != NULL || buffer->length == 0)
               : status;
}

plait_status_t plait_buffer_init_blocks(plait_buffer_t *buffer, const plait_block_t *blocks,
                                        size_t count, plait_memory_type_t type)
{
    bool may_be_gpu = type != PLAIT_MEMORY_HOST && plait_gpu_is_possible();

    *buffer = plait_buffer_of_bytes(nothing, 0);
    for (size_t i = 0; i < count; i++) {
        const plait_block_t *block = &blocks[i];
        plait_status_t status =
            may_be_gpu && block->length > 0 ? plait_gpu_find(block->local, &buffer->gpu) : PLAIT_OK;

        if (status != PLAIT_OK) {
            return status;
        }
        if ((block->local == NULL && block->length > 0) ||
            __builtin_add_overflow(buffer->length, block->length, &buffer->length)) {
            return plait_fail(PLAIT_ERR_INVALID, "block %zu of the list is not memory", i);
        }
    }
    return plait_gpu_check_type(type, buffer->gpu != NULL || buffer->length == 0);
}

plait_status_t plait_buffer_explain(const plait_buffer_t *buffer)
{
    return plait_fail(plait_buffer_failure(buffer), "the GPU could not copy the buffer");
}

struct iovec plait_buffer_piece(plait_buffer_t *buffer, size_t offset, size_t length)
{
    if (buffer->layout != PLAIT_LAYOUT_IOV) {
        return (struct iovec){buffer->bytes + offset, length};
    }
    while (offset < buffer->base) {
        buffer->base -= buffer->iov[--buffer->index].iov_len;
    }
    while (offset - buffer->base >= buffer->iov[buffer->index].iov_len) {
        buffer->base += buffer->iov[buffer->index++].iov_len;
    }
    const struct iovec *entry = &buffer->iov[buffer->index];
    size_t skip = offset - buffer->base;

    return (struct iovec){(uint8_t *)entry->iov_base + skip,
                          plait_min(length, entry->iov_len - skip)};
}

unsigned plait_buffer_pieces(plait_buffer_t *buffer, size_t offset, size_t *length,
                             struct iovec *iov, unsigned capacity)
{
    unsigned count = 0;
    size_t done = 0;

    while (done < *length && count < capacity) {
        iov[count] = plait_buffer_piece(buffer, offset + done, *length - done);
        done += iov[count++].iov_len;
    }
    *length = done;
    return count;
}

static unsigned stage(plait_buffer_t *buffer, size_t offset, size_t *length, struct iovec *iov,
                      bool to_gpu)
{
    iov->iov_base = plait_staging_begin(buffer, offset, length, to_gpu);
    iov->iov_len = *length;
    return iov->iov_base != NULL;
}

unsigned plait_buffer_slice(plait_buffer_t *buffer, size_t offset, size_t *length,
                            struct iovec *iov, unsigned capacity)
{
    return buffer->gpu != NULL ? stage(buffer, offset, length, iov, false)
                               : plait_buffer_pieces(buffer, offset, length, iov, capacity);
}

unsigned plait_buffer_room(plait_buffer_t *buffer, size_t offset, size_t *length, struct iovec *iov,
                           unsigned capacity)
{
    return buffer->gpu != NULL ? stage(buffer, offset, length, iov, true)
                               : plait_buffer_pieces(buffer, offset, length, iov, capacity);
}

void plait_buffer_used(plait_buffer_t *buffer, size_t length)
{
    if (buffer->gpu != NULL) {
        plait_staging_end(buffer, length);
    }
}

plait_status_t plait_buffer_settle(plait_buffer_t *buffer, bool keep)
{
    return buffer->gpu != NULL ? plait_staging_settle(buffer, keep) : PLAIT_OK;
}

/* The next piece for the CPU to copy, which has no address if a GPU's copy has failed. */
static struct iovec next_piece(plait_buffer_t *buffer, size_t offset, size_t length, bool to_gpu)
{
    struct iovec piece;

    if (buffer->gpu == NULL) {
        return plait_buffer_piece(buffer, offset, length);
    }
    stage(buffer, offset, &length, &piece, to_gpu);
    return piece;
}

size_t plait_buffer_read_any(plait_buffer_t *buffer, size_t offset, uint8_t *to, size_t length)
{
    if (buffer->layout == PLAIT_LAYOUT_CODEC) {
        size_t packed = length > 0 && buffer->codec->pack != NULL
                            ? buffer->codec->pack(buffer->state, offset, to, length)
                            : 0;

        return packed <= length ? packed : 0;
    }
    for (size_t done = 0; done < length;) {
        struct iovec piece = next_piece(buffer, offset + done, length - done, false);

        if (piece.iov_base == NULL) {
            return 0;
        }
        plait_copy(to + done, piece.iov_base, piece.iov_len);
        plait_buffer_used(buffer, piece.iov_len);
        done += piece.iov_len;
    }
    return length;
}

plait_status_t plait_buffer_write_any(plait_buffer_t *buffer, size_t offset, const uint8_t *from,
                                      size_t length)
{
    length = plait_min(length, plait_excess(buffer->length, offset));
    if (buffer->layout == PLAIT_LAYOUT_CODEC && length > 0) {
        plait_status_t status = buffer->codec->unpack != NULL
                                    ? buffer->codec->unpack(buffer->state, offset, from, length)
                                    : PLAIT_ERR_INVALID;

        return status > PLAIT_OK ? PLAIT_ERR_INVALID : status;
    }
    if (plait_buffer_is_cold(buffer)) {
        plait_buffer_scatter(buffer, offset, from, length);
        return PLAIT_OK;
    }
    for (size_t done = 0; done < length;) {
        struct iovec piece = next_piece(buffer, offset + done, length - done, true);

        if (piece.iov_base == NULL) {
            return plait_buffer_settle(buffer, false);
        }
        plait_copy(piece.iov_base, from + done, piece.iov_len);
        plait_buffer_used(buffer, piece.iov_len);
        done += piece.iov_len;
    }
    /* Most buffers are written only once, and then need no other step. */
    return offset == 0 ? plait_buffer_settle(buffer, true) : PLAIT_OK;
}
