#include <regex>

#include "compiler/jit/jit.h"
#include "compiler/jit/programs.h"
#include "runtime/sim/simulator.h"
#include "test/unit/catch.h"

namespace tkw {
namespace {

constexpr int64_t kLength = 3000;
constexpr int kSeeds = 4;
constexpr const char* kSource = R"(
kernel twice(x: f32[N], out y: f32[N]) { workgroup N by 256; y = x + x; }
kernel more(x: f32[N], out y: f32[N]) { workgroup N by 384; y = x + 1; }
kernel reverse(x: f32[N], out y: f32[N]) { workgroup N by 256; y = x[N: N - 1 - @N]; }
program chain(x: f32[N], out y: f32[N]) {
  temp t: f32[N];
  temp u: f32[N];
  twice(x, t);
  more(t, u);
  reverse(u, y);
  schedule { join on; }
})";

/// The joined launch of `chain` on the simulator, with its PTX open to change.
class Chain {
 public:
  Chain() {
    const auto jit =
        std::make_shared<Jit>(Compilation({.path = "chain.tkw", .text = kSource}), JitOptions{.target = "sm_90a"});
    const program::Callable chain = callables_of(jit).at(0);
    const std::array<Argument, 2> arguments = {view_of(x_), view_of(y_)};
    plan_ = make_plan(chain, *sim::make_device(), bind_arguments(chain.definition().signature, arguments));
    REQUIRE(plan_.steps.back().stage_count == 3);
  }

  std::string ptx() const { return plan_.steps.back().code.module->text(); }

  float last_result(const std::string& ptx, uint64_t seed) {
    program::Plan plan = plan_;
    const auto module = std::make_shared<Module>(ptx);
    plan.steps.back().code = {module, module->manifest().kernels.data()};
    std::vector<std::byte> memory(plan.workspace_bytes + program::kAlignment);
    const auto start = reinterpret_cast<uint64_t>(memory.data());
    const uint64_t workspace = start + (-start % program::kAlignment);
    for (const Launch& launch : plan.launches(sim::make_device({.seed = seed}), workspace)) launch.run(nullptr);
    return y_.back();
  }

 private:
  static TensorView view_of(std::vector<float>& values) {
    return TensorView::dense(reinterpret_cast<uint64_t>(values.data()), Element::F32, {&kLength, 1});
  }

  std::vector<float> x_ = std::vector<float>(kLength, 1);
  std::vector<float> y_ = std::vector<float>(kLength);
  program::Plan plan_;
};

TEST_CASE("the simulator notices each release and acquire that joined stages lack") {
  Chain chain;
  const std::string ptx = chain.ptx();
  const auto races = [&](const std::string& text) {
    try {
      for (int seed = 0; seed < kSeeds; ++seed) {
        const float result = chain.last_result(text, seed);
        CHECK(result == 3);
      }
    } catch (const sim::Fault& fault) {
      return fault.kind() == sim::FaultKind::Race;
    }
    return false;
  };
  CHECK_FALSE(races(ptx));

  const std::regex ordering(R"((acquire|release)\.gpu\.global)");
  int removed = 0;
  for (std::sregex_iterator match(ptx.begin(), ptx.end(), ordering), end; match != end; ++match, ++removed) {
    CAPTURE(match->str(), removed);
    CHECK(races(std::string(ptx).replace(match->position(), match->length(1), "relaxed")));
  }
  CHECK(removed == 4);
}

}  // namespace
}  // namespace tkw
