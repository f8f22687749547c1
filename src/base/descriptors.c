/* The descriptors that a forked child closes. */
#include "base/descriptors.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool *ours; /* indexed by descriptor */
static size_t capacity;
static unsigned forks;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static void close_in_child(void)
{
    forks++;
    for (size_t fd = 0; fd < capacity; fd++) {
        if (ours[fd]) {
            ours[fd] = false;
            close((int)fd);
        }
    }
    unlock();
}

static void watch_forks(void)
{
    pthread_atfork(lock, unlock, close_in_child);
}

unsigned plait_fork_count(void)
{
    pthread_once(&once, watch_forks);
    return forks;
}

bool plait_descriptor_add(int fd)
{
    size_t index = (size_t)fd;

    pthread_once(&once, watch_forks);
    lock();
    if (index >= capacity) {
        size_t wanted = 2 * index + 256;
        bool *grown = realloc(ours, wanted);

        if (grown == NULL) {
            unlock();
            return false;
        }
        memset(grown + capacity, 0, wanted - capacity);
        ours = grown;
        capacity = wanted;
    }
    ours[index] = true;
    unlock();
    return true;
}

void plait_descriptor_close(int fd)
{
    lock();
    if ((size_t)fd < capacity) {
        ours[fd] = false;
    }
    close(fd);
    unlock();
}
