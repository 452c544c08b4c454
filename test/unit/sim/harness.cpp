#include "test/unit/sim/harness.h"

#include <algorithm>
#include <stdexcept>

namespace tkw::sim::test {
namespace {

constexpr uint64_t kSeeds = 8;

constexpr const char* kPrologue = R"(
.file 1 "kernel.tkw"
.extern .shared .align 1024 .b8 smem[];
.visible .entry k(.param .u64 .ptr .align 1 in, .param .u64 out, .param .align 128 .b8 map[128]) {
  .reg .pred %p<8>, %first, %w0, %b0;
  .reg .b16 %h<8>;
  .reg .b32 %r<300>, %t, %w, %b, %s, %slot;
  .reg .b64 %d<8>, %in, %out, %mine, %map;
  mov.u32 %t, %tid.x; shr.u32 %w, %t, 5; mov.u32 %b, %ctaid.x;
  setp.eq.u32 %first, %t, 0; setp.eq.u32 %w0, %w, 0; setp.eq.u32 %b0, %b, 0;
  mov.b32 %s, smem; mad.lo.u32 %slot, %t, 4, %s;
  ld.param.b64 %in, [in]; ld.param.b64 %out, [out]; mad.wide.u32 %mine, %t, 4, %out;
  mov.b64 %map, map; cvta.param.u64 %map, %map;
)";

TensorRegion region_of(const std::string& name, Words& words, bool writable) {
  return {name, reinterpret_cast<uint64_t>(words.data()), 32, {static_cast<int64_t>(words.size())}, {1}, writable};
}

}  // namespace

Words run(Case test) {
  std::string ptx = ".version 8.7\n.target " + test.target + "\n.address_size 64\n" + test.globals + kPrologue;
  ptx.append(kFirstLine - 1 - std::ranges::count(ptx, '\n'), '\n');
  ptx += test.body + "\n}\n";

  const auto device = make_device(test.options);
  std::vector tensors{region_of("in", test.in, false), region_of("out", test.out, true)};
  uint64_t in = tensors[0].address;
  TensorMap map;
  if (test.map) {
    test.map->address += tensors[test.maps_out].address;
    map = device->encode(*test.map);
  }
  if (test.view) {
    tensors[0] = *test.view;
    tensors[0].address += in;
  }
  std::vector<void*> arguments{&in, &tensors[1].address, &map};
  const auto program = device->load(ptx);
  const LaunchShape shape{
      .threads = test.threads, .shared_bytes = test.shared, .cluster_size = test.cluster, .overlaps = test.overlaps};
  program->function("k", shape)->launch(test.blocks, arguments, tensors, nullptr);
  return test.out;
}

Words run_seeds(Case test) {
  const Words first = run(test);
  while (++test.options.seed < kSeeds) {
    if (run(test) != first) throw std::runtime_error("the result depends on the seed");
  }
  return first;
}

std::string report_of(FaultKind kind, Case test) {
  std::string first;
  for (; test.options.seed < kSeeds; ++test.options.seed) {
    try {
      run(test);
    } catch (const Fault& fault) {
      if (fault.kind() != kind) throw;
      if (first.empty()) first = fault.what();
      continue;
    }
    throw std::runtime_error("no report under seed " + std::to_string(test.options.seed));
  }
  return first;
}

std::string without(std::string body, const std::string& part) {
  const size_t at = body.find(part);
  if (at == std::string::npos || body.find(part, at + 1) != std::string::npos) {
    throw std::invalid_argument("not exactly one line has " + part);
  }
  const size_t start = body.rfind('\n', at) + 1;
  return body.erase(start, body.find('\n', at) - start);
}

}  // namespace tkw::sim::test
