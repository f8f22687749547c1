/* Allocates, fills and reads GPU memory with the driver's own calls. */
#include "device.h"

#include <dlfcn.h>

namespace
{

void succeed(CUresult result, Caller caller = Caller())
{
    if (result != CUDA_SUCCESS) {
        give_up("the CUDA driver returned " + std::to_string(result), caller);
    }
}

CUdevice device_of(int gpu)
{
    static const CUresult initialised = cuInit(0);
    CUdevice device = 0;
    succeed(initialised);
    succeed(cuDeviceGet(&device, gpu));
    return device;
}

/* The primary context is never released, so that it outlives each test as an application's does. */
void within(int gpu, const std::function<CUresult()> &call)
{
    CUcontext context = nullptr;
    succeed(cuDevicePrimaryCtxRetain(&context, device_of(gpu)));
    succeed(cuCtxPushCurrent(context));
    EXPECT_EQ(CUDA_SUCCESS, call());
    EXPECT_EQ(CUDA_SUCCESS, cuCtxSynchronize());
    succeed(cuCtxPopCurrent(&context));
}

CUdeviceptr address_of(Buffer buffer)
{
    return reinterpret_cast<CUdeviceptr>(buffer.data);
}

} // namespace

standin_t *find_standin()
{
    return static_cast<standin_t *>(dlsym(RTLD_DEFAULT, "standin"));
}

int gpu_count()
{
    int count = 0;
    device_of(0);
    succeed(cuDeviceGetCount(&count));
    return count;
}

std::string bus_id_of(int gpu)
{
    char text[PLAIT_NAME_SIZE];
    succeed(cuDeviceGetPCIBusId(text, sizeof(text), device_of(gpu)));
    return text;
}

void reset_gpu(int gpu)
{
    succeed(cuDevicePrimaryCtxReset(device_of(gpu)));
}

DeviceMemory::DeviceMemory(const Bytes &content, int gpu, Kind kind) : gpu_(gpu)
{
    CUdeviceptr address = 0;
    within(gpu, [&] {
        return kind == Kind::managed
                   ? cuMemAllocManaged(&address, content.size(), CU_MEM_ATTACH_GLOBAL)
               : kind == Kind::pooled ? cuMemAllocAsync(&address, content.size(), nullptr)
                                      : cuMemAlloc(&address, content.size());
    });
    within(gpu, [&] { return cuMemcpy(address, address_of(content), content.size()); });
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
    memory_ = {reinterpret_cast<void *>(address), content.size()};
}

DeviceMemory::~DeviceMemory()
{
    within(gpu_, [&] { return cuMemFree(address_of(memory_)); });
}

Bytes DeviceMemory::content() const
{
    Bytes bytes(memory_.length);
    within(gpu_, [&] { return cuMemcpy(address_of(bytes), address_of(memory_), bytes.size()); });
    return bytes;
}
