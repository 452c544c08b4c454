// The solver and its cost model, on kernels from source.

#include <set>

#include "compiler/driver/compilation.h"
#include "compiler/driver/specialise.h"
#include "compiler/solve/symbols.h"
#include "test/unit/catch.h"

namespace tkw {
namespace {

using cost::Count;
using cost::Term;

constexpr const char* kGemm = R"(kernel k(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
  tune BM in {128, 64}, BN in {256, 128, 64};
  workgroup M by BM, N by BN;
  tile K by 64;
  var acc: f32[M, N] = 0;
  for K { acc = mma(a, b, acc); }
  c = acc;
})";

struct Solved {
  explicit Solved(const std::string& source, const char* target = "sm_90a")
      : kernel(Compilation({.path = "test.tkw", .text = source}).kernels()[0]),
        solver({kernel, *find_target(target), facts_ahead_of_time(kernel)[0]}) {}

  /// The extents go in the order in which the parameters name the dimensions.
  solve::Candidate best(const std::vector<int64_t>& extents) {
    return solver.rank({extents}, solver.usual_effort()).front();
  }
  cost::Estimate estimate(const std::vector<int64_t>& extents) {
    return solver.consider(solver.first(), {extents}).estimate.value();
  }

  ir::Kernel kernel;
  solve::Solver solver;
};

bool near(double value, double expected, double part) { return std::abs(value - expected) <= part * expected; }

TEST_CASE("a tally counts every multiply-add and byte of a launch") {
  for (const char* target : {"sm_90a", "sm_80"}) {
    Solved gemm(kGemm, target);
    const cost::Tally tally = gemm.solver.tally_of(gemm.solver.first(), {{1024, 4096, 2048}});
    const auto total = [&](Count count) { return tally.blocks * (tally.looped[count] + tally.once[count]); };
    CHECK(tally.blocks == 8 * 8);
    // A sliced product's first step also multiplies one slice of zeros.
    const int depth = 4096 + (total(Count::SyncProductBits) > 0 ? 16 : 0);
    CHECK(total(Count::GroupProductBits) + total(Count::SyncProductBits) == 16.0 * 1024 * depth * 2048);
    CHECK(total(Count::CopiedIn) == tally.blocks * (128 + 256) * 4096 * 2);
    CHECK(total(Count::CopiedOut) + total(Count::Stored) == 1024 * 2048 * 2);
  }
}

TEST_CASE("steps that `where` cuts off cost nothing") {
  Solved triangle(R"(kernel k(a: bf16[M, K], b: bf16[N, K], out c: bf16[M, N]) {
    workgroup M by 128, N by 128;
    tile K by 128;
    var acc: f32[M, N] = 0;
    for K where @K < (group(M) + 1) * 128 { acc = mma(a, b, acc); }
    c = acc;
  })");
  const cost::Tally tally = triangle.solver.tally_of(triangle.solver.first(), {{4096, 4096, 1024}});
  const double bits = tally.looped[Count::GroupProductBits] + tally.once[Count::GroupProductBits];
  CHECK(near(bits, 16.5 * 16 * 128 * 128 * 128, 0.01));
  CHECK(near(tally.longest_pair, 2, 0.05));  // Each block takes a long tile and a short one.
  // Of 31 rows of tiles, the middle one is paired with the longest.
  CHECK(near(triangle.solver.tally_of(triangle.solver.first(), {{3968, 4096, 1024}}).longest_pair, 47.0 / 16, 0.05));
}

TEST_CASE("the estimate names what bounds a launch") {
  Solved gemm(kGemm);
  CHECK(gemm.estimate({8192, 8192, 8192}).bound() == Term::TensorCores);
  CHECK(gemm.best({16, 4096, 14336}).estimate->bound() == Term::Memory);
  Solved waves(
      "kernel k(out y: f32[N]) { workgroup N by 4096; tile I; dim I = 99; var v = f32(@N);"
      " for I { v = exp2(v); } y = v; }");
  CHECK(waves.estimate({1 << 24, 99}).bound() == Term::SpecialFunctions);

  Solved copy("kernel k(x: f32[N], out y: f32[N]) { workgroup N by 2048; y = x; }");
  CHECK(copy.estimate({64}).seconds < 5e-6);
  CHECK(copy.estimate({0}).seconds == copy.estimate({1}).seconds);  // This variant takes no empty tensor.
  CHECK(copy.estimate({1 << 27}).bound() == Term::Memory);
  CHECK(near(copy.estimate({1 << 27}).seconds, 8.0 * (1 << 27) / 3e12, 0.1));
}

TEST_CASE("a few workgroups past a full round cost most of another") {
  Solved gemm(kGemm);
  const cost::Estimate full = gemm.estimate({128 * 12, 4096, 256 * 11});
  const cost::Estimate over = gemm.estimate({128 * 12, 4096, 256 * 12});
  CHECK(full.fullness == 1);
  CHECK(near(over.fullness, 144.0 / 264, 0.001));
  CHECK(over.seconds > 1.5 * full.seconds);
}

TEST_CASE("tiles shrink until a small product fills the GPU") {
  Solved gemm(kGemm);
  CHECK(gemm.best({8192, 8192, 8192}).symbols == std::vector<int64_t>{128, 256});
  CHECK(gemm.best({1024, 1024, 1024}).estimate->workgroups == 128);
  CHECK(gemm.best({16, 4096, 14336}).symbols[0] == 64);
}

TEST_CASE("a short extent gets a thin tile, unless its symbol means more than the tile") {
  const auto thin = [](const std::string& source, const std::vector<int64_t>& extents, const char* key) {
    const solve::Candidate best = Solved(source).best(extents);
    return best.pins.contains(key) ? best.pins.at(key) : 0;
  };
  CHECK(thin(kGemm, {16, 4096, 14336}, "thin_M") == 16);
  CHECK(thin(kGemm, {17, 4096, 14336}, "thin_M") == 32);
  CHECK(thin(kGemm, {33, 4096, 14336}, "thin_M") == 0);
  CHECK(thin(kGemm, {14336, 4096, 9}, "thin_N") == 16);
  CHECK(thin(kGemm, {16, 64, 64}, "thin_M") == 0);
  for (const char* use : {R"(print("size", BM);)", R"(print("tile", group(M));)", "require BM >= 64;"}) {
    std::string source = kGemm;
    source.insert(source.find("var acc"), use);
    CHECK(thin(source, {16, 4096, 14336}, "thin_M") == 0);
  }
}

TEST_CASE("a tile that is reduced stays as its symbol says") {
  Solved columns(R"(kernel k(a: bf16[M, K], b: bf16[N, K], inout s: f32[N]) {
    tune BM in {128, 64};
    workgroup M by BM, N by 128;
    tile K by 64;
    assume M <= 64;
    var acc: f32[M, N] = 0;
    for K { acc = mma(a, b, acc); }
    atomic s += amax(acc, M);
  })");
  CHECK_FALSE(columns.best({16, 4096, 4096}).pins.contains("thin_M"));
}

TEST_CASE("an answer does not depend on earlier questions, and many shapes need few runs of inference") {
  Solved used(kGemm);
  std::set<solve::Choice> winners;
  for (int64_t m = 1; m < 20000; m += 1 + (m / 8)) winners.insert(used.best({m, 2048, 4096}));
  CHECK(winners.size() <= 20);
  CHECK(used.solver.runs() <= 100);
  CHECK(solve::Choice(used.best({300, 512, 700})) == solve::Choice(Solved(kGemm).best({300, 512, 700})));
}

TEST_CASE("each target moves memory at its own card's rate") {
  const char* copy = "kernel k(x: f32[N], out y: f32[N]) { workgroup N by 4096; y = x; }";
  const std::map<std::string, double> rates = {{"sm_80", 2.04e12}, {"sm_86", 0.6e12}, {"sm_89", 0.86e12}};
  for (const auto& [target, rate] : rates)
    CHECK(near(Solved(copy, target.c_str()).estimate({1 << 30}).seconds, 8.0 * (1 << 30) / rate, 0.1));
}

TEST_CASE("the largest extents give a finite estimate") {
  const int64_t most = (int64_t{1} << 48) - 1;
  CHECK(std::isfinite(Solved(kGemm).best({most, most, most}).estimate->seconds));
}

TEST_CASE("unknown extents stand for a large launch") {
  Solved gemm(kGemm);
  CHECK(gemm.solver.shape_with({}).extents == std::vector<int64_t>{4096, 4096, 4096});
  CHECK(gemm.solver.shape_with({}).typical);
  CHECK_FALSE(gemm.solver.shape_with({{DimId(0), 16}, {DimId(2), 16}}).typical);
}

TEST_CASE("classes of extents tile the integers") {
  CHECK(cost::class_of(4097, 3) == cost::ExtentClass{4097, 5120});
  for (int64_t extent = 1; extent < 5000; ++extent) {
    const cost::ExtentClass found = cost::class_of(extent, 3);
    REQUIRE((found.least <= extent && extent <= found.most));
    REQUIRE(cost::class_of(found.least, 3) == found);
    REQUIRE(cost::class_of(found.most, 3) == found);
  }
}

TEST_CASE("candidates come nearest the start of every domain first") {
  const Compilation compilation({.path = "test.tkw", .text = R"(kernel k(out y: f32[]) {
    tune A in 1..8, B in 1..8;
    require A != 2 || B != 1;
    y = 1;
  })"});
  CHECK(solve::candidate_symbols(compilation.kernels()[0], {}, 5) ==
        std::vector<std::vector<int64_t>>{{1, 1}, {1, 2}, {1, 3}, {2, 2}, {3, 1}});
}

TEST_CASE("of too many candidates, the round ones come first") {
  const Compilation compilation(
      {.path = "test.tkw", .text = "kernel k(out y: f32[]) { tune A in 1..1000, B in 1..1000; y = 1; }"});
  CHECK(solve::candidate_symbols(compilation.kernels()[0], {}, 3) ==
        std::vector<std::vector<int64_t>>{{64, 64}, {64, 128}, {128, 64}});
}

}  // namespace
}  // namespace tkw
