/* A program that has no use for a GPU at first, and loads the driver only later. */
#include "standin.h"
#include <cuda.h>
#include <dlfcn.h>
#include <plait/plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LENGTH 64
#define EXPECT(condition) expect(condition, #condition)
#define QUOTED(name) #name
#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, QUOTED(name)))

static plait_worker_t *worker;
static plait_ep_t *ep;

static void expect(bool holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "gpu_latecomer: expected %s (%s)\n", condition, plait_last_error());
        exit(1);
    }
}

static void move(const void *from, void *to)
{
    plait_op_t receive;
    plait_op_t send;

    plait_tag_recv(worker, to, LENGTH, 0, PLAIT_TAG_EXACT, NULL, &receive);
    plait_tag_send(ep, from, LENGTH, 0, NULL, &send);
    for (unsigned i = 0; i < 1000 && (plait_op_status(&receive) == PLAIT_PENDING ||
                                      plait_op_status(&send) == PLAIT_PENDING);
         i++) {
        plait_worker_progress(worker);
    }
    EXPECT(plait_op_status(&send) == PLAIT_OK && plait_op_status(&receive) == PLAIT_OK);
}

int main(void)
{
    char *host =
        mmap(NULL, 2 * (size_t)LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    plait_worker_info_t info = PLAIT_INIT(info);
    plait_context_t *context;
    CUcontext cuda;
    CUdeviceptr device;

    EXPECT(plait_context_create(NULL, &context) == PLAIT_OK);
    EXPECT(plait_worker_create(context, NULL, &worker) == PLAIT_OK);
    EXPECT(plait_worker_query(worker, &info) == PLAIT_OK);
    plait_ep_params_t to_self =
        PLAIT_INIT(to_self, .address = info.address, .address_length = info.address_length);

    EXPECT(plait_ep_create(worker, &to_self, &ep) == PLAIT_OK);
    move(host, host + LENGTH);
    EXPECT(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == NULL);

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);

    EXPECT(driver != NULL);
    move(host, host + LENGTH);
    EXPECT(DRIVER(cuCtxGetCurrent)(&cuda) == CUDA_ERROR_NOT_INITIALIZED);

    EXPECT(DRIVER(cuInit)(0) == CUDA_SUCCESS);
    EXPECT(DRIVER(cuDevicePrimaryCtxRetain)(&cuda, 0) == CUDA_SUCCESS);
    EXPECT(DRIVER(cuCtxPushCurrent)(cuda) == CUDA_SUCCESS);
    EXPECT(DRIVER(cuMemAlloc)(&device, LENGTH) == CUDA_SUCCESS);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers */
    void *on_gpu = (void *)device;

    memset(host, 'x', LENGTH);
    move(host, on_gpu);
    move(on_gpu, host + LENGTH);
    EXPECT(memcmp(host, host + LENGTH, LENGTH) == 0);

    plait_worker_destroy(worker);
    plait_context_destroy(context);
    EXPECT(((const standin_t *)dlsym(driver, "standin"))->pinned_bytes == 0);
    return 0;
}
