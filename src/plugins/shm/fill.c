/* Copying a long payload into the data area, through this core's cache or past it.
 *
 * An ordinary store must first take its line from the reader, who has had it since the last lap.
 * Between cores that share no cache that is several times slower than a streaming store to memory,
 * and between cores that do it is the faster. A virtual machine cannot see which holds, and threads
 * move, so each lane keeps timing both. */
#include "shm.h"

#include "base/copy.h"

#ifdef __SSE2__
/* The piece after this one, if any. One of the next payload is taken to be as long. */
static inline struct iovec next_of(const struct iovec *iov, unsigned index, unsigned count)
{
    if (index + 1 == count || iov[index + 1].iov_base == NULL) {
        return (struct iovec){0};
    }
    return (struct iovec){iov[index + 1].iov_base,
                          iov[index + (iov[index + 1].iov_len > 0)].iov_len};
}

/* Scattered pieces tend to come from memory, and the processor cannot guess where the next lies. */
static inline void fetch_next(const struct iovec *iov, unsigned index, unsigned count)
{
    struct iovec next = next_of(iov, index, count);

    plait_prefetch_run(next.iov_base, next.iov_len, PLAIT_COPY_NEXT);
}

/* Pieces in a cache go faster by a string copy, and others by one that fetches as it goes. */
static void copy_plainly(uint8_t *to, const struct iovec *iov, unsigned count)
{
    bool cold = count > 0 && iov[count - 1].iov_len == 0;

    for (unsigned i = 0; i < count; i++) {
        const uint8_t *from = iov[i].iov_base;
        size_t woven = cold ? iov[i].iov_len / SHM_LINE * SHM_LINE : 0;

        if (woven > 0) {
            plait_copy_woven(to, from, woven, next_of(iov, i, count), false);
            from += woven;
        } else {
            fetch_next(iov, i, count);
        }
        plait_copy(to + woven, from, iov[i].iov_len - woven);
        to += iov[i].iov_len;
    }
}

/* Only whole lines stream well, so those that straddle two pieces are put together first. The
 * frame's headers share its first line, which is written plainly; its last line is all its own. */
static void copy_streaming(uint8_t *to, const struct iovec *iov, unsigned count)
{
    uint8_t seam[SHM_LINE] = {0};
    size_t held = (uintptr_t)to % SHM_LINE;
    uint8_t *line = to - held;
    uint8_t *gathered = held > 0 ? line : seam;

    for (unsigned i = 0; i < count; i++) {
        const uint8_t *from = iov[i].iov_base;

        if (iov[i].iov_len == 0) {
            continue;
        }
        const uint8_t *end = from + iov[i].iov_len;

        fetch_next(iov, i, count);
        while (from < end) {
            for (; held == 0 && end - from >= SHM_LINE; from += SHM_LINE, line += SHM_LINE) {
                plait_stream_line(line, from);
            }
            size_t part = (size_t)(end - from);

            part = part < SHM_LINE - held ? part : SHM_LINE - held;
            memcpy(gathered + held, from, part);
            from += part;
            held = (held + part) % SHM_LINE;
            if (held == 0 && part > 0) {
                if (gathered == seam) {
                    plait_stream_line(line, seam);
                }
                gathered = seam;
                line += SHM_LINE;
            }
        }
    }
    if (held > 0 && gathered == seam) {
        plait_stream_line(line, seam);
    }
    plait_copy_fence();
}

/* In picoseconds a byte. Streaming also sends the reader to memory, so it counts up to half as much
 * again. Its shortest frames are spared that: their time is mostly the wait at the fence. */
static uint64_t time_copy(bool streams, uint8_t *to, const struct iovec *iov, unsigned count)
{
    size_t length = 1;

    for (unsigned i = 0; i < count; i++) {
        length += iov[i].iov_len;
    }
    _mm_mfence();
    uint64_t start = shm_clock();

    (streams ? copy_streaming : copy_plainly)(to, iov, count);
    _mm_mfence();
    uint64_t cost = (shm_clock() - start) * 1000 / length;

    if (streams && length > PLAIT_UCT_LEAST_FILL) {
        cost += cost * (length - PLAIT_UCT_LEAST_FILL) / (2 * length);
    }
    return cost;
}

void shm_fill(plait_uct_lane_t *base, uint8_t *to, const struct iovec *iov, unsigned count)
{
    plait_contest_t *contest = &shm_lane_of(base)->writer.filling;
    bool streams = plait_contest_way(contest, SHM_FILL_WAYS) == SHM_FILL_STREAMING;
    uint64_t cost = 0;

    if (plait_contest_is_trial(contest)) {
        cost = time_copy(streams, to, iov, count);
    } else {
        (streams ? copy_streaming : copy_plainly)(to, iov, count);
    }
    plait_contest_score(contest, SHM_FILL_WAYS, cost);
}
#endif
