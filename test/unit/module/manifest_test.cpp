#include "runtime/module/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "runtime/module/checksum.h"
#include "test/unit/catch.h"

namespace tkw {
namespace {

using enum Formula::Kind;

Manifest sample() {
  const Formula n = Formula::leaf(Extent, 0);
  const Formula below_infinity =
      Formula::apply(Lt, {Formula::leaf(Scalar, 1), Formula::constant(std::numeric_limits<double>::infinity())});
  const Signature signature{
      .name = "k",
      .parameters = {{.name = "x", .element = Element::BF16, .access = Access::Out, .dims = {0}, .overwritten = true},
                     {.name = "eps", .is_tensor = false, .value = 1e-5}},
      .dims = {{.name = "N"}, {.name = "P", .extent = Formula::apply(Select, {n, n, Formula::integer(INT64_MIN)})}},
      .assumptions = {below_infinity}};
  const Variant variant{.entry = "k_0",
                        .conditions = {Formula::apply(Eq, {Formula::leaf(Stride, 0, 0), Formula::integer(1)})},
                        .symbols = {{"BN", 128}},
                        .clusters = n,
                        .persistent = true,
                        .threads = 128,
                        .shared_bytes = 1024,
                        .arguments = {PointerArgument{0}, ScalarArgument{1}, FormulaArgument{n},
                                      TensorMapSpec{.axes = {0}, .box = {64}, .swizzle_bytes = 128}}};
  return {.target = "sm_90a", .kernels = {{signature, {variant}}}};
}

/// The sample with one edit to its JSON, and a checksum that fits.
std::string edited(std::string_view from, std::string_view to) {
  const std::string text = write_manifest(sample());
  std::string json = text.substr(text.find('{'), text.find('\n') - text.find('{'));
  REQUIRE(json.find(from) != std::string::npos);
  json.replace(json.find(from), from.size(), to);
  return fmt::format("// tkw manifest {}\n// tkw checksum {:016x}\n", json, checksum(json));
}

TEST_CASE("a manifest reads back") {
  const std::string text = write_manifest(sample());
  const Manifest read = read_manifest(text + ".version 8.7\n");
  CHECK(write_manifest(read) == text);
  CHECK(read.kernels[0].signature.assumptions == sample().kernels[0].signature.assumptions);
  CHECK(read.kernels[0].signature.parameters[1].value == Number(1e-5));
  CHECK(read.kernels[0].variants[0].persistent);
}

TEST_CASE("no name can leave the comment") {
  Manifest manifest = sample();
  manifest.kernels[0].signature.name = "a\n.entry\r\"π\"";
  const std::string text = write_manifest(manifest);
  CHECK(std::ranges::count_if(text, [](char c) { return c < ' ' || c > '~'; }) == 2);
  CHECK(read_manifest(text).kernels[0].signature.name == manifest.kernels[0].signature.name);
}

TEST_CASE("any changed byte or cut is refused") {
  const std::string text = write_manifest(sample());
  for (size_t i = 0; i + 1 < text.size(); ++i) {
    std::string damaged = text;
    damaged[i] ^= 1;
    CHECK_THROWS_WITH(read_manifest(damaged), has_text("module"));
    CHECK_THROWS_WITH(read_manifest(text.substr(0, i)), has_text("module"));
  }
}

TEST_CASE("a newer manifest says so") {
  CHECK_THROWS_WITH(read_manifest(edited(R"("version":1)", R"("version":4)")), has_text("newer than this runtime"));
}

TEST_CASE("a manifest that a launch could not follow is refused") {
  const auto [from, to] = GENERATE(table<std::string, std::string>({{R"({"pointer":0})", R"({"pointer":1})"},
                                                                    {R"({"scalar":1})", R"({"scalar":7})"},
                                                                    {R"(["stride",0,0])", R"(["stride",0,1])"},
                                                                    {R"(["extent",0])", R"(["symbol",0])"},
                                                                    {R"(["eq",)", R"(["eq",1,)"},
                                                                    {R"("dims":[0])", R"("dims":[-1])"},
                                                                    {R"("box":[64])", R"("box":[64,64])"},
                                                                    {R"("threads":128)", R"("threads":0)"},
                                                                    {R"("BN":128)", R"("BN":1e300)"},
                                                                    {R"("BN":128)", R"("BN":9223372036854775808)"},
                                                                    {R"("target":"sm_90a")", R"("target":[])"}}));
  CHECK_THROWS_WITH(read_manifest(edited(from, to)), has_text("the module is damaged"));
}

TEST_CASE("a very deep formula is refused") {
  std::string deep;
  for (int i = 0; i < 100000; ++i) deep += R"(["neg",)";
  deep += "1" + std::string(100000, ']');
  CHECK_THROWS_WITH(read_manifest(edited(R"(["extent",0])", deep)), has_text("too deep"));
}

}  // namespace
}  // namespace tkw
