// A stand-in for the CUDA runtime and cuBLAS, to be preloaded. Torch's own caching allocator and
// autograd's thread for the device then run without a GPU. The memory is the host's, and no kernel
// computes anything.

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <iterator>

namespace {

constexpr size_t kCapacity = size_t{1} << 31, kSegment = size_t{1} << 21;
constexpr int kOutOfMemory = 2;

// The start of `cudaDeviceProp`, which is the same in CUDA 12 and 13, and most of its other limits.
struct Properties {
  char name[288];
  size_t memory, shared_memory;
  int registers, warp;
  size_t pitch;
  int sizes[8];
  size_t constant_memory;
  int major, minor, limits[158];
};

int succeed() { return 0; }

template <typename T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

}  // namespace

#define SUCCEEDS(name) \
  int name() { return 0; }
#define GIVES(name, value) \
  int name(decltype(value)* place) { return give(place, value); }

extern "C" {

int cudaGetDeviceProperties(Properties* properties) {
  *properties = {"Stand-in", kCapacity, 49152, 65536, 32, kCapacity, {}, 65536, 9, 0, {}};
  std::fill(std::begin(properties->sizes), std::end(properties->sizes), 1024);
  std::fill(std::begin(properties->limits), std::end(properties->limits), 1024);
  return 0;
}

int cudaGetDeviceProperties_v2(Properties* properties) { return cudaGetDeviceProperties(properties); }

int cudaMalloc(void** place, size_t bytes) {
  return bytes > kCapacity ? kOutOfMemory : give(place, std::aligned_alloc(kSegment, bytes));
}

int cudaFree(void* segment) {
  std::free(segment);
  return 0;
}

int cudaMemGetInfo(size_t* free, size_t* all) { return give(free, *all = kCapacity); }

int cudaStreamIsCapturing(void*, int* status) { return give(status, 0); }

int cudaDeviceGetStreamPriorityRange(int* least, int* most) { return give(least, *most = 0); }

int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* is_active) {
  return give(flags, 0U) + give(is_active, 1);
}

int cudaGetDriverEntryPointByVersion(const char* name, void** place, unsigned, size_t, int* status) {
  void* own = dlsym(RTLD_DEFAULT, name);
  *place = own ? own : reinterpret_cast<void*>(succeed);
  return status ? give(status, 0) : 0;
}

GIVES(cudaGetDeviceCount, 1)
GIVES(cudaGetDevice, 0)
GIVES(cudaDriverGetVersion, 13000)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 1)
GIVES(cuCtxGetCurrent, 1L)
GIVES(cublasCreate_v2, reinterpret_cast<size_t>(std::malloc(1)))

SUCCEEDS(__cudaGetKernel)
SUCCEEDS(__cudaLaunchKernel)
SUCCEEDS(__cudaPopCallConfiguration)
SUCCEEDS(__cudaPushCallConfiguration)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasSgemm_v2)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaEventCreateWithFlags)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaLaunchKernel)
SUCCEEDS(cudaMemcpyAsync)
SUCCEEDS(cudaMemsetAsync)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaStreamSynchronize)
SUCCEEDS(cudaStreamWaitEvent)
}
