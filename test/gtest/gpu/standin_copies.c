/* The stand-in driver's streams, events and copies. A copy happens when something waits for it. */
#include "standin_parts.h"

typedef struct copy {
    struct copy *next;
    uint8_t *to; /* NULL for one that fails */
    const uint8_t *from;
    size_t length;
    unsigned long long id;
    CUstream stream;
} copy_t;

static copy_t *copies; /* the oldest first */
static unsigned long long last_id;

/* A stream or an event. */
static struct handle {
    CUcontext context; /* NULL if it is free */
    CUstream stream;   /* of an event: what it was recorded on, and after which copy */
    unsigned long long id;
} handles[4096];

static void *new_handle(void)
{
    static size_t next;

    while (handles[next %= sizeof handles / sizeof *handles].context != NULL) {
        next++;
    }
    handles[next] = (struct handle){.context = current_context()};
    return &handles[next++];
}

static struct handle *checked(void *handle)
{
    INSIST(((struct handle *)handle)->context == current_context());
    return handle;
}

void forget_handles(CUcontext context)
{
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) {
        handles[i].context = handles[i].context != context ? handles[i].context : NULL;
    }
}

bool is_being_copied(const uint8_t *content, size_t length)
{
    const copy_t *copy = copies;

    while (copy != NULL && (uintptr_t)copy->to - (uintptr_t)content >= length &&
           (uintptr_t)copy->from - (uintptr_t)content >= length) {
        copy = copy->next;
    }
    return copy != NULL;
}

static CUresult run_copies(CUstream stream, unsigned long long last)
{
    for (copy_t **place = &copies, *copy; (copy = *place) != NULL && copy->id <= last;) {
        if (copy->stream != stream) {
            place = &copy->next;
            continue;
        }
        if (copy->to != NULL) {
            memcpy(copy->to, copy->from, copy->length);
        } else {
            current_context()->failed = true;
        }
        *place = copy->next;
        standin.pending--;
        free(copy);
    }
    return current_context()->failed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

/* It does not wait for any stream, as is true of non-blocking ones. */
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    ENTER();
    uint8_t *sink = content_of(to, length);
    const uint8_t *source = content_of(from, length);

    INSIST(current_context() != NULL && sink != NULL && source != NULL);
    memcpy(sink, source, length);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
    ENTER();
    copy_t copy = {NULL,  content_of(to, length), content_of(from, length), length, ++last_id,
                   stream};
    copy_t **place = &copies;

    checked(stream);
    INSIST(is_pinned(to) || is_pinned(from));
    if (copy.to == NULL || copy.from == NULL || (standin.copies_left == 0 && !standin.fails_late)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    copy.to = standin.copies_left != 0 ? copy.to : NULL;
    standin.copies_left -= standin.copies_left != 0;
    while (*place != NULL) {
        place = &(*place)->next;
    }
    *place = malloc(sizeof copy);
    INSIST(*place != NULL);
    **place = copy;
    standin.copies++;
    standin.most_pending += ++standin.pending > standin.most_pending;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER();
    INSIST(flags == CU_STREAM_NON_BLOCKING);
    *stream = new_handle();
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER();
    checked(stream);
    return run_copies(stream, last_id);
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER();
    checked(stream)->context = NULL;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER();
    (void)flags;
    *event = new_handle();
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    checked(stream);
    checked(event)->stream = stream;
    checked(event)->id = last_id;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER();
    return run_copies(checked(event)->stream, checked(event)->id);
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER();
    checked(event)->context = NULL;
    return CUDA_SUCCESS;
}
