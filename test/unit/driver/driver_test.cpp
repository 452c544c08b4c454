#include "compiler/driver/compilation.h"
#include "compiler/driver/specialise.h"
#include "compiler/driver/symbols.h"
#include "compiler/solve/symbols.h"
#include "test/unit/catch.h"

namespace tkw {
namespace {

using ir::Congruence;

ir::Kernel checked(const std::string& source) { return Compilation({.path = "test.tkw", .text = source}).kernels()[0]; }

/// The facts of a kernel whose one parameter is a bf16 matrix.
ir::Facts facts_of(const std::string& constraints, std::array<int64_t, 2> extents, std::array<int64_t, 2> strides,
                   uint64_t offset = 0) {
  const ir::Kernel kernel = checked("kernel k(inout x: bf16[M, N]) { " + constraints + " x = -x; }");
  const TensorView x{0x1000 + (2 * offset), Element::BF16, 2, {extents[0], extents[1]}, {strides[0], strides[1]}};
  return Specialiser(kernel).facts_met(bind_arguments(pinned_signature(kernel), std::array<Argument, 1>{x}));
}

const ir::TensorFacts& tensor(const ir::Facts& facts) { return facts.tensors.at(ir::ParamId(0)); }

TEST_CASE("tiled extents fall into three classes of alignment") {
  const std::string tiled = "workgroup M by 8, N by 8;";
  const auto dense = [&](int64_t m, int64_t n) { return facts_of(tiled, {m, n}, {n, 1}); };
  CHECK(dense(5, 64) == dense(1000, 8));
  CHECK(dense(5, 64) == facts_ahead_of_time(checked("kernel k(inout x: bf16[M, N]) { " + tiled + " x = -x; }"))[0]);
  CHECK(dense(5, 250) == dense(7, 12));
  CHECK(tensor(dense(5, 250)).strides[0] == Congruence{2, 0});
  CHECK(tensor(dense(5, 133)).strides[0] == Congruence{});
  CHECK(tensor(facts_of(tiled, {5, 8}, {8, 1}, 1)).address == Congruence{});
}

TEST_CASE("a whole dimension is compiled for a class of extents, unless its width is a usual one") {
  const auto dense = [](int64_t n) { return facts_of("workgroup M;", {9, n}, {n, 1}); };
  const auto class_of = [&](int64_t n) { return dense(n).extents.at(DimId(1)); };
  for (const int64_t usual : {8, 768, 4096, 5120, 11008, 131072}) CHECK(class_of(usual).least == usual);
  CHECK(class_of(3).most == 4);
  CHECK(class_of(3).least == 1);
  CHECK(dense(1031) == dense(2040 - 1));
  CHECK(tensor(dense(1031)).packed == 0);
  CHECK(dense(1032) == dense(2040));
  CHECK(tensor(dense(1032)).strides[0] == Congruence{8, 0});
  for (int64_t n = 1; n < 70000; n += 1 + (n / 500)) {
    const ir::ExtentClass known = class_of(n);
    REQUIRE((known.least <= n && n <= known.most && n % known.divisor == 0));
  }
}

TEST_CASE("a whole dimension gives exact residues, and its extent if a constraint needs that") {
  const ir::Facts facts = facts_of("workgroup M; require N <= 60000;", {9, 50257}, {-50257, 1}, 3);
  CHECK(facts.extents == std::map<DimId, ir::ExtentClass>{{DimId(1), {50257, 50257}}});
  CHECK(tensor(facts).strides[0] == Congruence{8, 7});
  CHECK(tensor(facts).address == Congruence{8, 3});
  CHECK_FALSE(tensor(facts).mappable);
}

TEST_CASE("the contiguous axis may be any, or none") {
  const std::string tiled = "workgroup M by 8, N by 8;";
  CHECK(tensor(facts_of(tiled, {16, 5}, {1, 16})).contiguous == 0);
  CHECK(tensor(facts_of(tiled, {16, 5}, {1, 16})).mappable);
  CHECK_FALSE(tensor(facts_of(tiled, {16, 5}, {16, 2})).contiguous);
  CHECK_FALSE(tensor(facts_of(tiled, {0, 8}, {8, 1})).mappable);
}

TEST_CASE("the first symbols are the first that `require` allows, and those that callers see are pinned") {
  const ir::Kernel kernel = checked(R"(kernel k(out y: f32[N]) {
    tune A in {8, 4, 2}, B in {8, 2};
    require A * B <= 8;
    assume N % B == 0;
    workgroup N by A;
    y = 0;
  })");
  CHECK(solve::first_symbols(kernel) == std::vector<int64_t>{4, 2});
  CHECK(kernel.symbols[ir::SymbolId(0)].domain.size() == 3);
  CHECK(kernel.symbols[ir::SymbolId(1)].domain == std::vector<int64_t>{2});
}

TEST_CASE("an output is overwritten only if no launch can skip an element") {
  const auto overwritten = [](const std::string& body) {
    return checked("kernel k(x: f32[M, K], out y: f32[M], on: bool) { " + body + " }")[ir::ParamId(1)].overwritten;
  };
  CHECK(overwritten("workgroup M by 4; y = sum(x, K);"));
  CHECK(overwritten("tile M by 4; for M { y = 1; }"));
  CHECK_FALSE(overwritten("workgroup M by 4; y = 1 if on;"));
  CHECK_FALSE(overwritten("workgroup M by 4; if on { y = 1; }"));
  CHECK_FALSE(overwritten("workgroup M by 4; y[M: 2 * @M] = 1;"));
  CHECK_FALSE(overwritten("workgroup M by 4, K; y = 1;"));
  CHECK_FALSE(overwritten("workgroup M by 4; tile K; for K { y = x; }"));
  CHECK_FALSE(overwritten("tile M by 4; for M where @M > 3 { y = 1; }"));
}

}  // namespace
}  // namespace tkw
