// The host time of a prepared launch of add.tkw, against cuLaunchKernel of an empty kernel with as many tensors, and
// that of a program whose workspace the runtime finds.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <tkw/compiler.hpp>

namespace {

constexpr int kCalls = 200;  // Few enough that the driver's queue never fills.
constexpr int kRounds = 51;
constexpr int64_t kLength = 2048;
constexpr const char* kEmpty = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry empty(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 n) { ret; }
)";

/// A function of the driver that throws when it fails.
template <typename... Parameters>
auto driver(const char* name) {
  static void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  const auto function = reinterpret_cast<int (*)(Parameters...)>(library != nullptr ? dlsym(library, name) : nullptr);
  return [function, name](Parameters... arguments) {
    if (function == nullptr || function(arguments...) != 0) throw std::runtime_error(std::string(name) + " failed");
  };
}

template <typename Launch>
double microseconds_of(const Launch& launch) {
  driver<>("cuCtxSynchronize")();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) launch();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void compare(const char* source, const char* program_source) {
  void* context = nullptr;
  void* module = nullptr;
  void* empty = nullptr;
  tkw::bf16* memory = nullptr;
  driver<unsigned>("cuInit")(0);
  driver<void**, int>("cuDevicePrimaryCtxRetain")(&context, 0);
  driver<void*>("cuCtxPushCurrent_v2")(context);
  driver<tkw::bf16**, size_t>("cuMemAlloc_v2")(&memory, 3 * kLength * sizeof *memory);
  driver<void**, const char*>("cuModuleLoadData")(&module, kEmpty);
  driver<void**, void*, const char*>("cuModuleGetFunction")(&empty, module, "empty");

  using U = unsigned;
  const auto launch_kernel = driver<void*, U, U, U, U, U, U, U, void*, void**, void**>("cuLaunchKernel");
  std::array<void*, 4> parameters{};
  parameters.fill(static_cast<void*>(&memory));
  const auto part = [&](int i) { return tkw::Tensor<tkw::bf16, 1>(tkw::gpu(), memory + (i * kLength), {kLength}); };
  const tkw::Prepared prepared = tkw::compile_file(source).kernel("add").prepare({part(0), part(1), part(2)});
  const tkw::Prepared chain = tkw::compile_file(program_source).kernel("chain").prepare({part(0), part(1), part(2)});

  std::vector<double> bare;
  std::vector<double> four;
  std::vector<double> ours;
  for (int round = 0; round < kRounds; ++round) {
    bare.push_back(
        microseconds_of([&] { launch_kernel(empty, 1, 1, 1, 128, 1, 1, 0, nullptr, parameters.data(), nullptr); }));
    ours.push_back(microseconds_of([&] { prepared.launch(); }));
    four.push_back(microseconds_of([&] { chain.launch(); }));
  }
  std::printf("prepared from C++: %.2f us; cuLaunchKernel %.2f us\n", median(ours), median(bare));
  std::printf("a program of four kernels from C++: %.2f us, %.2f times one launch\n", median(four),
              median(four) / median(ours));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("give the paths of add.tkw and chain.tkw");
  compare(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
