/* Copying to and from a list whose pieces are in no cache. The processor cannot guess where the
 * next lies, so left alone it waits for each one's page table, and then for its first lines. */
#include "base/minmax.h"
#include "core/mem/buffer.h"

void plait_buffer_prefetch(const plait_buffer_t *buffer, size_t offset, size_t length)
{
    if (buffer->layout != PLAIT_LAYOUT_IOV || buffer->gpu != NULL || length == 0) {
        return;
    }
    plait_buffer_t ahead = *buffer;

    plait_buffer_piece(&ahead, offset, 1);
    /* A group that began earlier was fetched then. */
    bool wanted = false;

    for (size_t i = ahead.index, at = ahead.base; at < ahead.length; at += ahead.iov[i++].iov_len) {
        if (i % PLAIT_PREFETCH_GROUP == 0 || at == 0) {
            wanted = at >= offset && at < offset + length;
        }
        if (wanted) {
            plait_prefetch(ahead.iov[i].iov_base);
        } else if (at >= offset + length) {
            return;
        }
    }
}

struct iovec plait_buffer_next(plait_buffer_t *buffer, size_t offset)
{
    return offset < buffer->length
               ? plait_buffer_piece(buffer, offset,
                                    plait_min(buffer->length - offset, PLAIT_COPY_NEXT))
               : (struct iovec){0};
}

void plait_buffer_scatter(plait_buffer_t *buffer, size_t offset, const uint8_t *from, size_t length)
{
    for (size_t done = 0; done < length;) {
        struct iovec piece = plait_buffer_piece(buffer, offset + done, length - done);

        plait_copy_past_cache(piece.iov_base, from + done, piece.iov_len, (struct iovec){0});
        done += piece.iov_len;
    }
    plait_copy_fence();
}
