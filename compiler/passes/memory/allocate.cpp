// Places the buffers in shared memory. Those that are never live together share it.
//
// Requires the final order of operations. Guarantees an offset for each buffer.
//
//     buffer 0 bytes(65536)       becomes     buffer 0 bytes(65536) offset(32768)

#include "compiler/passes/memory/allocate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/passes/passes.h"

namespace tkw::passes {

void allocate(Kernel& kernel, Context& context) {
  const Packing packing = pack_buffers(kernel);
  if (packing.bytes > context.target.shared_bytes) refuse_packing(kernel, context.target, packing);
  for (const auto& [buffer, offset] : packing.offsets) kernel.buffers[buffer].offset = offset;
  kernel.team.shared_bytes = static_cast<int>(packing.bytes);
}

void refuse_packing(const Kernel& kernel, const Target& target, const Packing& packing) {
  constexpr size_t kListed = 4;
  std::multimap<int, std::string, std::greater<>> by_size;
  for (const auto& [id, offset] : packing.offsets) by_size.emplace(kernel.buffers[id].bytes, kernel.buffers[id].name);
  std::vector<std::string> largest;
  for (const auto& [bytes, name] : by_size) {
    if (largest.size() < kListed && bytes > kSmallBuffer) largest.push_back(fmt::format("{} takes {}", name, bytes));
  }
  Refusal refusal(Diag::SharedMemoryExceeded, kernel.loc,
                  fmt::format("`{}` needs {} bytes of shared memory, but {} has {}: {}", kernel.name, packing.bytes,
                              target.name, target.shared_bytes, fmt::join(largest, ", ")),
                  "choose smaller tiles or fewer stages");
  refusal.shared_bytes = packing.bytes;
  throw std::move(refusal);
}

}  // namespace tkw::passes
