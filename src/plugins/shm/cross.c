/* Reading a buffer straight out of the peer's address space, with process_vm_readv.
 *
 * The owner keeps a token in its own memory for as long as the buffer is exposed. The reader
 * fetches it after the data. If it is still there, the data was read in time, and from the right
 * process, even if process ids were reused. */
#include "shm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct cross_key {
    uint8_t *buffer;
    size_t length;
    uint64_t *token_address;
    uint64_t token;
} cross_key_t;

typedef struct shm_exposure {
    plait_uct_memory_t base;
    uint64_t token; /* odd, or zero once withdrawn */
    struct shm_exposure *next_spare;
} shm_exposure_t;

_Static_assert(sizeof(cross_key_t) <= PLAIT_UCT_KEY_SIZE, "the key fits");

plait_status_t shm_expose(plait_uct_iface_t *base, const void *address, size_t length,
                          plait_uct_memory_t **memory)
{
    shm_iface_t *iface = shm_iface_of(base);
    shm_exposure_t *exposure = iface->spare_exposures;
    cross_key_t key = {.buffer = (uint8_t *)address, .length = length};

    if (!base->host->settings[SHM_SETTING_CROSS_READ].number) {
        return PLAIT_ERR_UNSUPPORTED;
    }

    if (exposure != NULL) {
        iface->spare_exposures = exposure->next_spare;
    } else if ((exposure = calloc(1, sizeof(*exposure))) == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }

    iface->next_token += 2;
    key.token = iface->next_token | 1;
    key.token_address = &exposure->token;
    exposure->token = key.token;
    exposure->base.address = key.buffer;
    memcpy(exposure->base.key, &key, sizeof(key));
    *memory = &exposure->base;
    return PLAIT_OK;
}

void shm_withdraw(plait_uct_iface_t *base, plait_uct_memory_t *memory)
{
    shm_iface_t *iface = shm_iface_of(base);
    shm_exposure_t *exposure = (shm_exposure_t *)memory;

    /* The token must be gone before the caller's next store to the buffer is visible. */
    __atomic_store_n(&exposure->token, 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    exposure->next_spare = iface->spare_exposures;
    iface->spare_exposures = exposure;
}

void shm_free_exposures(shm_iface_t *iface)
{
    while (iface->spare_exposures != NULL) {
        shm_exposure_t *exposure = iface->spare_exposures;

        iface->spare_exposures = exposure->next_spare;
        free(exposure);
    }
}

/* Drops `length` bytes from the front of a vector that holds more. */
static struct iovec *advance(struct iovec *iov, const struct iovec *end, size_t length)
{
    for (; iov + 1 < end && length >= iov->iov_len; iov++) {
        length -= iov->iov_len;
    }

    iov->iov_base = (uint8_t *)iov->iov_base + length;
    iov->iov_len -= length;
    return iov;
}

/* One call stops at 2 GiB or at a bad page. Both vectors hold `length` bytes. */
static bool read_all(pid_t pid, struct iovec *local, size_t local_count, struct iovec *remote,
                     size_t remote_count, size_t length)
{
    const struct iovec *local_end = local + local_count;
    const struct iovec *remote_end = remote + remote_count;

    for (;;) {
        ssize_t done = process_vm_readv(pid, local, (size_t)(local_end - local), remote,
                                        (size_t)(remote_end - remote), 0);

        if (done <= 0 || (size_t)done == length) {
            return done > 0;
        }

        length -= (size_t)done;
        local = advance(local, local_end, (size_t)done);
        remote = advance(remote, remote_end, (size_t)done);
    }
}

plait_status_t shm_read(plait_uct_lane_t *base, const uint8_t key[PLAIT_UCT_KEY_SIZE],
                        size_t offset, const struct iovec *iov, unsigned count)
{
    shm_lane_t *lane = shm_lane_of(base);
    struct iovec local[PLAIT_UCT_MAX_IOV + 1];
    struct iovec remote[2];
    cross_key_t source;
    uint64_t token = 0;
    size_t length = 0;

    if (lane->peer_pid == 0) {
        return PLAIT_ERR_UNSUPPORTED;
    }

    memcpy(&source, key, sizeof(source));
    if (count > PLAIT_UCT_MAX_IOV || offset > source.length || source.token == 0) {
        return PLAIT_ERR_PROTOCOL;
    }
    for (unsigned i = 0; i < count; i++) {
        local[i] = iov[i];
        length += iov[i].iov_len;
    }
    if (length > source.length - offset) {
        return PLAIT_ERR_PROTOCOL;
    }

    local[count] = (struct iovec){&token, sizeof(token)};
    remote[0] = (struct iovec){source.buffer + offset, length};
    remote[1] = (struct iovec){source.token_address, sizeof(token)};
    if (read_all(lane->peer_pid, local, count + 1, remote, 2, length + sizeof(token))) {
        return token == source.token ? PLAIT_OK : PLAIT_ERR_WITHDRAWN;
    }

    /* A withdrawn buffer may have been unmapped too. */
    if (errno == EFAULT &&
        (!read_all(lane->peer_pid, &local[count], 1, &remote[1], 1, remote[1].iov_len) ||
         token != source.token)) {
        return PLAIT_ERR_WITHDRAWN;
    }

    /* Forbidden, memory that the kernel cannot pin, or a dead peer: the ring deals with each. */
    lane->peer_pid = 0;
    return PLAIT_ERR_UNSUPPORTED;
}
