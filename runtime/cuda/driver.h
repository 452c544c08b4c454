#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

/// The part of the CUDA Driver API that we use, as of CUDA 12.0. It is declared here so that no toolkit is needed.
namespace tkw::cuda {

using Result = int;  ///< 0 is success.
using Handle = void*;

// The values of the driver's enumerations.
inline constexpr int kDeviceMultiprocessors = 16;
inline constexpr int kDeviceCacheBytes = 38;
inline constexpr int kDeviceMajor = 75;
inline constexpr int kDeviceMinor = 76;
inline constexpr int kDeviceMaxSharedBytes = 97;
inline constexpr int kFunctionMaxDynamicShared = 8;
inline constexpr int kFunctionLargeClusters = 14;
inline constexpr int kJitErrorLog = 5;
inline constexpr int kJitErrorLogBytes = 6;
inline constexpr int kLaunchClusterShape = 4;
inline constexpr int kLaunchOverlaps = 6;
inline constexpr int kCaptureRelaxed = 2;
inline constexpr int kStreamNonBlocking = 1;
inline constexpr int kPoolReleaseThreshold = 4;
inline constexpr int kMapU8 = 0;
inline constexpr int kMapU16 = 1;
inline constexpr int kMapU32 = 2;
inline constexpr int kMapU64 = 4;
inline constexpr int kMapF16 = 6;
inline constexpr int kMapF32 = 7;
inline constexpr int kMapBf16 = 9;
inline constexpr int kMapNoInterleave = 0;
inline constexpr int kMapPromote128 = 2;
inline constexpr int kMapFillZero = 0;

/// The driver's name for a swizzle of 0, 32, 64 or 128 bytes.
constexpr int map_swizzle(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

/// Of a pool of pinned memory on one GPU, which no other process shares.
struct PoolProperties {
  int allocation_type = 1;
  int handle_types = 0;
  int location_type = 1;
  int device = 0;
  alignas(8) std::array<std::byte, 72> reserved{};
};

// X(member, symbol, parameters...)
#define TKW_CUDA_FUNCTIONS(X)                                                                                 \
  X(init, cuInit, unsigned)                                                                                   \
  X(error_name, cuGetErrorName, Result, const char**)                                                         \
  X(error_string, cuGetErrorString, Result, const char**)                                                     \
  X(device_get, cuDeviceGet, int*, int)                                                                       \
  X(device_name, cuDeviceGetName, char*, int, int)                                                            \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                   \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, Handle*, int)                                           \
  X(context_current, cuCtxGetCurrent, Handle*)                                                                \
  X(context_device, cuCtxGetDevice, int*)                                                                     \
  X(context_id, cuCtxGetId, Handle, unsigned long long*)                                                      \
  X(context_push, cuCtxPushCurrent_v2, Handle)                                                                \
  X(context_pop, cuCtxPopCurrent_v2, Handle*)                                                                 \
  X(module_load, cuModuleLoadDataEx, Handle*, const void*, unsigned, int*, void**)                            \
  X(module_unload, cuModuleUnload, Handle)                                                                    \
  X(module_function, cuModuleGetFunction, Handle*, Handle, const char*)                                       \
  X(function_set_attribute, cuFuncSetAttribute, Handle, int, int)                                             \
  X(resident_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, size_t)                  \
  X(resident_clusters, cuOccupancyMaxActiveClusters, int*, Handle, const LaunchConfig*)                       \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                    \
  X(encode_tensor_map, cuTensorMapEncodeTiled, void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, \
    const uint32_t*, const uint32_t*, int, int, int, int)                                                     \
  X(allocate, cuMemAlloc_v2, uint64_t*, size_t)                                                               \
  X(free, cuMemFree_v2, uint64_t)                                                                             \
  X(allocate_in_stream, cuMemAllocAsync, uint64_t*, size_t, Handle)                                           \
  X(pool_create, cuMemPoolCreate, Handle*, const PoolProperties*)                                             \
  X(pool_destroy, cuMemPoolDestroy, Handle)                                                                   \
  X(pool_set_attribute, cuMemPoolSetAttribute, Handle, int, void*)                                            \
  X(allocate_from_pool, cuMemAllocFromPoolAsync, uint64_t*, size_t, Handle, Handle)                           \
  X(free_in_stream, cuMemFreeAsync, uint64_t, Handle)                                                         \
  X(copy_to_device, cuMemcpyHtoD_v2, uint64_t, const void*, size_t)                                           \
  X(copy_to_host, cuMemcpyDtoHAsync_v2, void*, uint64_t, size_t, Handle)                                      \
  X(stream_create, cuStreamCreate, Handle*, unsigned)                                                         \
  X(stream_destroy, cuStreamDestroy_v2, Handle)                                                               \
  X(stream_synchronise, cuStreamSynchronize, Handle)                                                          \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                           \
  X(is_capturing, cuStreamIsCapturing, Handle, int*)                                                          \
  X(begin_capture, cuStreamBeginCapture_v2, Handle, int)                                                      \
  X(end_capture, cuStreamEndCapture, Handle, Handle*)                                                         \
  X(graph_destroy, cuGraphDestroy, Handle)                                                                    \
  X(graph_instantiate, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                      \
  X(graph_launch, cuGraphLaunch, Handle, Handle)                                                              \
  X(graph_instance_destroy, cuGraphExecDestroy, Handle)                                                       \
  X(event_create, cuEventCreate, Handle*, unsigned)                                                           \
  X(event_destroy, cuEventDestroy_v2, Handle)                                                                 \
  X(event_record, cuEventRecord, Handle, Handle)                                                              \
  X(event_elapsed, cuEventElapsedTime, float*, Handle, Handle)

struct Driver {
#define TKW_DECLARE(member, symbol, ...) Result (*member)(__VA_ARGS__) = nullptr;
  TKW_CUDA_FUNCTIONS(TKW_DECLARE)
#undef TKW_DECLARE
};

/// Opens and initialises libcuda on the first call. Throws an `Error` that says why there is no usable GPU.
const Driver& driver();

/// Whether `driver` succeeds.
bool is_available();

/// Throws an `Error` that reads "cannot `action`", with the driver's reason and any `log`.
[[noreturn]] void fail(Result result, std::string_view action, std::string_view log = {});

inline void check(Result result, std::string_view action) {
  if (result != 0) fail(result, action);
}

}  // namespace tkw::cuda
