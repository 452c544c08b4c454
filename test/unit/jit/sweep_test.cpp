#include <malloc.h>

#include <random>
#include <set>

#include "compiler/driver/symbols.h"
#include "compiler/jit/steps.h"
#include "runtime/sim/simulator.h"
#include "test/unit/catch.h"

namespace tkw {
namespace {

constexpr int kShapes = 1000;
constexpr size_t kMostVariants = 24;
constexpr size_t kMostBytes = size_t{100} << 20;

using Draw = std::function<std::vector<int64_t>(int shape)>;  ///< Gives an extent for each dimension.

size_t bytes_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

/// Plans a launch of an example for each shape, with the halves of its split folds, and runs none.
void check_sweep(const std::string& example, const Draw& draw) {
  const size_t before = bytes_in_use();
  Jit jit(Compilation({.path = TKW_SOURCE_DIR "/dsl-examples/" + example}), {.target = "sm_90a"});
  const Signature signature = pinned_signature(jit.compilation().kernel(0));
  const std::shared_ptr<Device> device = sim::make_device();
  std::set<const Module*> modules;
  for (int shape = 0; shape < kShapes; ++shape) {
    const std::vector<int64_t> extents = draw(shape);
    std::vector<Argument> arguments;
    for (const Parameter& tensor : signature.parameters) {
      const std::array sides = {extents[tensor.dims[0]], extents[tensor.dims[1]]};
      arguments.emplace_back(TensorView::dense((arguments.size() + 1) << 40, tensor.element, sides));
    }
    program::Expansion expansion;
    for (const program::Step& step : steps_of(jit, 0, *device, bind_arguments(signature, arguments), expansion)) {
      choose_variant(*step.code.kernel, step.binding);  // It throws unless the conditions hold.
      modules.insert(step.code.module.get());
    }
  }
  CHECK(modules.size() <= kMostVariants);
  CHECK(bytes_in_use() <= before + kMostBytes);
}

TEST_CASE("a sweep of a softmax compiles few variants") {
  const std::string example = GENERATE("maths/any_softmax.tkw", "rows/softmax.tkw");
  CAPTURE(example);
  std::mt19937 random(1);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  SECTION("every short width") {
    check_sweep(example, [&](int shape) { return std::vector<int64_t>{1 + up_to(8192), shape + 1}; });
  }
  SECTION("random widths") {
    check_sweep(example, [&](int) { return std::vector{up_to(8192), up_to(65536)}; });
  }
}

TEST_CASE("a sweep of a product's rows compiles few variants") {
  std::mt19937 random(1);
  // The dimensions are M, K and N.
  check_sweep("maths/matmul.tkw",
              [&](int) { return std::vector<int64_t>{1 + static_cast<int64_t>(random() % 8192), 4096, 4096}; });
}

}  // namespace
}  // namespace tkw
