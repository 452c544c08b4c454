#include "tools/python/native/xla.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <span>
#include <stdexcept>
#include <vector>

namespace tkw::python::xla {
namespace {

// The little that is needed of the layout of XLA's stable C interface, so that building needs no JAX. Each struct there
// opens with its size and a list of extensions.

struct Extension {
  static constexpr int kAsksForMetadata = 1;

  size_t size;
  int type;
  Extension* next;
};

struct Version {
  size_t size = sizeof(Version);
  Extension* extensions = nullptr;
  int major = 0;
  int minor = 1;
};

struct MetadataRequest {
  struct Answer {
    size_t size;
    Version version;
    uint32_t traits;
  };

  Extension base;
  Answer* answer;
};

/// The arguments of a function that fetches one thing from the context of a call.
template <typename T>
struct Query {
  size_t size = sizeof(Query);
  Extension* extensions = nullptr;
  void* context = nullptr;
  T answer{};
};

struct NewError {
  static constexpr int kInvalidArgument = 3;
  static constexpr int kInternal = 13;

  size_t size = sizeof(NewError);
  Extension* extensions = nullptr;
  const char* message = nullptr;
  int code = kInternal;
};

struct Api {
  size_t size;
  Extension* extensions;
  Version version;
  void* internal;
  void* (*make_error)(NewError*);
  std::array<void*, 3> before_stream;
  void* (*get_stream)(Query<void*>*);
  std::array<void*, 12> before_device;
  void* (*get_device)(Query<int32_t>*);
};

struct Buffer {
  size_t size;
  Extension* extensions;
  int type;
  void* data;
  int64_t rank;
  int64_t* extents;
};

struct Buffers {
  size_t size;
  Extension* extensions;
  int64_t count;
  int* kinds;
  Buffer** items;
};

struct Array {
  int type;
  size_t count;
  const int64_t* items;
};

struct Attributes {
  size_t size;
  Extension* extensions;
  int64_t count;
  int* kinds;
  void* names;
  Array** items;
};

struct Frame {
  size_t size;
  Extension* extensions;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

struct Registry {
  std::mutex mutex;
  std::vector<Kernel> kernels;
};

Registry& registry() {
  // Never destroyed, because XLA's threads may outlive static objects.
  static auto* instance = new Registry;
  return *instance;
}

Kernel kernel_numbered(int64_t number) {
  const std::scoped_lock lock(registry().mutex);
  if (static_cast<size_t>(number) >= registry().kernels.size())
    throw std::runtime_error("this call of a TKW kernel was traced in another process");
  return registry().kernels[number];
}

/// `tkw._jax` has checked the types, and XLA's buffers are dense.
void launch(const Frame& frame, DLDevice device, void* stream) {
  const std::span words(frame.attributes.items[0]->items, frame.attributes.items[0]->count);
  const Kernel kernel = kernel_numbered(words[0]);
  std::vector<Argument> arguments;
  for (size_t i = 1; i + 1 < words.size(); i += 2) {
    const auto source = static_cast<Source>(words[i]);
    const int64_t value = words[i + 1];
    const tkw_parameter* parameter = tkw_kernel_parameter(kernel.get(), arguments.size());
    if (parameter != nullptr && (source == Source::Operand || source == Source::Result)) {
      const Buffer& buffer = *(source == Source::Operand ? frame.operands : frame.results).items[value];
      // A 64-bit integer may have one more axis, for its halves.
      const int rank = std::min(static_cast<int>(buffer.rank), parameter->rank);
      arguments.emplace_back(DLTensor{buffer.data, device, rank, parameter->dtype, buffer.extents});
    } else if (source == Source::Integer) {
      arguments.emplace_back(value);
    } else if (source == Source::RealBits) {
      arguments.emplace_back(std::bit_cast<double>(value));
    } else {
      arguments.emplace_back();
    }
  }
  kernel.launch(arguments, stream);
}

/// Gives an error of XLA's, or null.
template <bool IsForGpu>
void* handle(Frame* frame) noexcept {
  if (frame->extensions != nullptr && frame->extensions->type == Extension::kAsksForMetadata) {
    MetadataRequest::Answer& answer = *reinterpret_cast<MetadataRequest*>(frame->extensions)->answer;
    answer.version = {};
    answer.traits = 0;
    return nullptr;
  }
  Query<void*> stream{.context = frame->context};
  Query<int32_t> device{.context = frame->context};
  if (IsForGpu) {
    if (void* error = frame->api->get_stream(&stream)) return error;
    if (void* error = frame->api->get_device(&device)) return error;
  }
  try {
    launch(*frame, IsForGpu ? gpu(device.answer) : kCpu, stream.answer);
    return nullptr;
  } catch (const std::exception& fault) {
    const auto* own = dynamic_cast<const Error*>(&fault);
    NewError error{.message = fault.what()};
    if (own != nullptr && own->kind() == TKW_ERROR_ARGUMENT) error.code = NewError::kInvalidArgument;
    return frame->api->make_error(&error);
  }
}

}  // namespace

int64_t enrol(Kernel kernel) {
  const std::scoped_lock lock(registry().mutex);
  registry().kernels.push_back(std::move(kernel));
  return std::ssize(registry().kernels) - 1;
}

void* handler(bool is_for_gpu) { return reinterpret_cast<void*>(is_for_gpu ? handle<true> : handle<false>); }

}  // namespace tkw::python::xla
