/* Memory that peers on this host map: one sealed file a region, opened through /proc.
 *
 * The file is a header page and then the data. It is never reused, so a store that comes after the
 * release lands on pages that only its author still has. */
#include "shm.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#define FILE_NAME "plait-region"
#define FILE_LINK "/memfd:" FILE_NAME " (deleted)"

typedef struct region_key {
    int32_t pid;
    int32_t fd;
    uint64_t secret[2];
} region_key_t;

typedef struct region_header {
    uint32_t live;
    uint64_t length;
    uint64_t secret[2];
    uint32_t holder; /* the thread that has locked `pulse`, or zero */
    pthread_mutex_t pulse;
} region_header_t;

typedef struct region {
    plait_uct_memory_t base;
    region_header_t *header;
    size_t mapped; /* bytes at base.address */
    int fd;        /* kept open by the owner alone */
    pid_t mapper;  /* a forked child has other things at these addresses */
} region_t;

_Static_assert(sizeof(region_key_t) <= PLAIT_UCT_KEY_SIZE, "the key fits");

static size_t page_size(void)
{
    return (size_t)getpagesize();
}

/* Even an empty region has a page, and so an address of its own. */
static region_t *region_create(size_t length)
{
    region_t *region = length < PTRDIFF_MAX / 2 ? calloc(1, sizeof(*region)) : NULL;

    if (region != NULL) {
        region->mapped = ((length - (length > 0)) / page_size() + 1) * page_size();
        region->fd = -1;
        region->mapper = getpid();
    }
    return region;
}

static void region_free(region_t *region)
{
    if (region->base.address != NULL) {
        munmap(region->base.address, region->mapped);
    }
    if (region->header != NULL) {
        munmap(region->header, page_size());
    }
    if (region->base.lingers) {
        fallocate(region->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)page_size(),
                  (off_t)region->mapped);
    }
    if (region->fd >= 0) {
        close(region->fd);
    }
    free(region);
}

void shm_detach(plait_uct_memory_t *memory)
{
    region_t *region = (region_t *)memory;

    if (region->mapper == getpid()) {
        region_free(region);
    }
}

/* ---- The owner ---- */

/* Private memory holds the place first, so that the kernel refuses a size that it cannot back. */
static plait_status_t claim_addresses(region_t *region, void *fixed, plait_uct_reason_t *reason)
{
    void *address = mmap(fixed, region->mapped, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED_NOREPLACE : 0), -1, 0);

    if (address == MAP_FAILED && errno != EEXIST) {
        return shm_explain_errno(reason, "map the region");
    }

    region->base.address = address == MAP_FAILED ? NULL : address;
    if (fixed != NULL && address != fixed) {
        return shm_explain(reason, PLAIT_ERR_IN_USE, "the addresses from %p are taken", fixed);
    }
    return PLAIT_OK;
}

static plait_status_t create_file(region_t *region, size_t length, plait_uct_reason_t *reason)
{
    const int protection = PROT_READ | PROT_WRITE;
    region_key_t key = {.pid = getpid()};

    region->fd = shm_file_create(FILE_NAME, page_size() + region->mapped);
    if (region->fd < 0 || getrandom(key.secret, sizeof(key.secret), 0) < 0 ||
        !shm_file_map(region->fd, page_size(), region->mapped, protection, region->base.address)) {
        return shm_explain_errno(reason, "create shared memory");
    }

    region->header = shm_file_map(region->fd, 0, page_size(), protection, NULL);
    if (region->header == NULL) {
        return shm_explain_errno(reason, "map the region");
    }

    *region->header =
        (region_header_t){.live = 1, .length = length, .secret = {key.secret[0], key.secret[1]}};
    region->base.live = &region->header->live;
    key.fd = region->fd;
    memcpy(region->base.key, &key, sizeof(key));
    return PLAIT_OK;
}

plait_status_t shm_allocate(void *fixed, size_t length, plait_uct_memory_t **memory,
                            plait_uct_reason_t *reason)
{
    region_t *region = region_create(length);
    plait_status_t status;

    if (region == NULL) {
        return shm_explain(reason, PLAIT_ERR_NO_MEMORY, "no memory for %zu bytes", length);
    }

    status = claim_addresses(region, fixed, reason);
    if (status == PLAIT_OK) {
        status = create_file(region, length, reason);
    }
    if (status != PLAIT_OK) {
        region_free(region);
        return status;
    }

    *memory = &region->base;
    return PLAIT_OK;
}

/* The kernel's robust-futex word: its holder's thread id, which the kernel clears when that thread
 * ends, however it ends. */
static const uint32_t *pulse_of(const region_header_t *header)
{
    return (const uint32_t *)&header->pulse.__data.__lock;
}

void shm_hold(plait_uct_memory_t *memory)
{
    region_header_t *header = ((region_t *)memory)->header;
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    if (pthread_mutex_init(&header->pulse, &attributes) == 0 &&
        pthread_mutex_trylock(&header->pulse) == 0) {
        header->holder = *pulse_of(header);
    }
    pthread_mutexattr_destroy(&attributes);
}

/* Only the holder can unlock. While another thread holds it, the mutex is on that thread's list of
 * robust ones, so its page has to stay. */
void shm_release(plait_uct_memory_t *memory)
{
    region_t *region = (region_t *)memory;
    uint32_t holder = __atomic_load_n(pulse_of(region->header), __ATOMIC_ACQUIRE) & FUTEX_TID_MASK;

    __atomic_store_n(&region->header->live, 0, __ATOMIC_SEQ_CST);
    if (holder == (uint32_t)gettid()) {
        pthread_mutex_unlock(&region->header->pulse);
    } else if (holder != 0) {
        region->header = NULL;
    }
    shm_detach(memory);
}

/* Pages that were never touched stay so. */
static void copy_pages(const region_t *from, const region_t *to)
{
    const off_t start = (off_t)page_size();

    for (off_t at = start, end; (at = lseek(from->fd, at, SEEK_DATA)) >= 0; at = end) {
        end = lseek(from->fd, at, SEEK_HOLE);
        memcpy((uint8_t *)to->base.address + (at - start),
               (const uint8_t *)from->base.address + (at - start), (size_t)(end - at));
    }
}

/* A peer looks at `live` after its stores, but has no fence between them. Like a doorbell's, the
 * pause outlasts the time for which a processor can hold a store back. */
plait_status_t shm_replace(plait_uct_memory_t *old, plait_uct_memory_t *fresh,
                           plait_uct_reason_t *reason)
{
    region_t *from = (region_t *)old;
    struct timespec pause = {.tv_nsec = SHM_MILLISECOND};

    __atomic_store_n(&from->header->live, 0, __ATOMIC_SEQ_CST);
    while (nanosleep(&pause, &pause) != 0 && errno == EINTR) {
    }
    copy_pages(from, (region_t *)fresh);
    if (mremap(fresh->address, from->mapped, from->mapped, MREMAP_MAYMOVE | MREMAP_FIXED,
               old->address) == MAP_FAILED) {
        __atomic_store_n(&from->header->live, 1, __ATOMIC_SEQ_CST);
        return shm_explain_errno(reason, "move the region");
    }
    fresh->address = old->address;
    old->address = NULL;
    region_free(from);
    return PLAIT_OK;
}

/* ---- Peers ---- */

/* The key may name any descriptor of any process, and opening a device or a pipe has effects. So
 * the file is pinned without being opened, and opened only if it is a region's. */
static int open_file(const region_key_t *key, bool writable)
{
    char path[64];
    char link[sizeof(FILE_LINK)];
    int pinned;
    int fd = -1;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", key->pid, key->fd);
    pinned = plait_off_standard(open(path, O_PATH | O_CLOEXEC));
    if (pinned < 0) {
        return -1;
    }

    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", pinned);
    if (readlink(path, link, sizeof(link)) == sizeof(link) - 1 &&
        memcmp(link, FILE_LINK, sizeof(link) - 1) == 0) {
        fd = plait_off_standard(open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC));
    }
    close(pinned);
    return fd;
}

static bool header_matches(const region_header_t *header, const region_key_t *key, size_t length)
{
    return ((header->secret[0] ^ key->secret[0]) | (header->secret[1] ^ key->secret[1])) == 0 &&
           header->length == length && __atomic_load_n(&header->live, __ATOMIC_ACQUIRE);
}

/* The pages are their owner's to commit, lock and dump. Under mlockall(), a mapping that could be
 * read would at once bring in and lock them all. */
static void *map_data(int fd, size_t length, bool writable)
{
    void *address = shm_file_map(fd, page_size(), length, PROT_NONE, NULL);

    if (address == NULL) {
        return NULL;
    }
    munlock(address, length);
    madvise(address, length, MADV_DONTDUMP);
    if (mprotect(address, length, PROT_READ | (writable ? PROT_WRITE : 0)) != 0) {
        munmap(address, length);
        return NULL;
    }
    return address;
}

static bool map_file(region_t *region, const region_key_t *key, size_t length, bool writable)
{
    int fd = open_file(key, writable);

    if (fd < 0) {
        return false;
    }

    if (shm_file_is_sealed(fd, page_size() + region->mapped)) {
        region->header = shm_file_map(fd, 0, page_size(), PROT_READ, NULL);
    }
    if (region->header != NULL && header_matches(region->header, key, length)) {
        region->base.live = &region->header->live;
        region->base.steady = region->header->holder;
        region->base.pulse = region->base.steady != 0 ? pulse_of(region->header) : NULL;
        region->base.address = map_data(fd, region->mapped, writable);
    }
    close(fd);
    return region->base.address != NULL;
}

plait_status_t shm_attach(const uint8_t key[PLAIT_UCT_KEY_SIZE], size_t length, bool writable,
                          plait_uct_memory_t **memory)
{
    region_t *region = region_create(length);
    region_key_t source;

    if (region == NULL) {
        return PLAIT_ERR_NO_MEMORY;
    }

    memcpy(&source, key, sizeof(source));
    if (!map_file(region, &source, length, writable)) {
        region_free(region);
        return PLAIT_ERR_ACCESS;
    }

    memcpy(region->base.key, key, PLAIT_UCT_KEY_SIZE);
    *memory = &region->base;
    return PLAIT_OK;
}
