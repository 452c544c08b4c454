// The public interfaces, through the shared libraries.

#include <malloc.h>

#include <atomic>
#include <numeric>
#include <thread>
#include <tkw/compiler.hpp>

#include "test/unit/catch.h"
#include "test/unit/scratch_folder.h"

namespace {

constexpr std::string_view kScale = R"(
kernel scale<PLUS = 0>(x: f32[N], out y: f32[N], by: f32 = 2) {
  workgroup N by 32;
  y = x * by + PLUS;
})";

struct Data {
  Data() { std::iota(x.begin(), x.end(), 0.0F); }

  std::vector<float> x = std::vector<float>(40);
  std::vector<float> y = std::vector<float>(40);
  tkw::Tensor<const float, 1> in{tkw::kCpu, x.data(), {40}};
  tkw::Tensor<float, 1> out{tkw::kCpu, y.data(), {40}};
};

tkw::Kernel scale(int plus = 0) {
  return tkw::compile(kScale, {.defines = {{"PLUS", std::to_string(plus)}}, .flags = TKW_COMPILE_NO_CACHE})
      .kernel("scale");
}

std::string message_of(tkw_error* error) { return error != nullptr ? tkw::Error(error).what() : ""; }

TEST_CASE("diagnostics are data") {
  try {
    tkw::compile("kernel k(out y: f32[]) {\n  y = nothing;\n}");
    FAIL("it compiled");
  } catch (const tkw::Error& error) {
    CHECK(error.kind() == TKW_ERROR_COMPILE);
    CHECK_THAT(error.what(), has_text("  y = nothing;"));
    const tkw_diagnostic first = error.diagnostics().at(0);
    CHECK(std::string(first.kind) == "unknown-name");
    CHECK(first.line == 2);
    CHECK(first.column == 7);
  }
}

TEST_CASE("a list is a vector of tensors") {
  constexpr std::string_view kSource = "kernel k(x: list f32[N], out y: list f32[N], by: f32) { y = x * by; }";
  const tkw::Kernel kernel = tkw::compile(kSource, {.flags = TKW_COMPILE_NO_CACHE}).kernel("k");
  CHECK(tkw_kernel_parameter(kernel.get(), 1)->list == 1);
  const Data first;
  const Data second;
  const std::vector x = {first.in, second.in};
  kernel.prepare({x, std::vector{first.out, second.out}, 3}).launch();
  CHECK(first.y[39] == 117);
  CHECK(second.y == first.y);
  CHECK_THROWS_WITH(kernel.launch({x, first.out, 3}), has_text("'y' of k is no list"));
  CHECK_THROWS_WITH(scale().launch({x, first.out}), has_text("'x' of scale is a list"));
  // In braces, a vector of arguments is still those arguments.
  scale().launch({std::vector<tkw::Argument>{first.in, first.out}});
  CHECK(first.y[39] == 78);

  const tkw_list null = {nullptr, 2};
  const tkw_argument argument = {TKW_LIST, {.list = &null}};
  CHECK_THAT(message_of(tkw_launch(kernel.get(), &argument, 1, nullptr)), has_text("'x' of k is a null list"));
  tkw_module* batched = nullptr;
  CHECK_THAT(message_of(tkw_batch(kernel.get(), "x", &batched)), has_text("k takes lists, so it cannot be batched"));
}

TEST_CASE("a kernel describes its parameters, and the shapes of those omitted") {
  const tkw::Kernel kernel = scale();
  const tkw_parameter& y = *tkw_kernel_parameter(kernel.get(), 1);
  CHECK(y.access == TKW_OUT);
  CHECK(std::string(y.dims[0]) == "N");
  CHECK(tkw_kernel_parameter(kernel.get(), 2)->fallback.value.real == 2);
  CHECK(tkw_kernel_parameter(kernel.get(), 3) == nullptr);
  const Data data;
  const tkw::Argument x = data.in;
  const tkw_argument plain = x;
  int64_t extent = 0;
  tkw::check(tkw_kernel_shape(kernel.get(), &plain, 1, 1, &extent));
  CHECK(extent == 40);
}

TEST_CASE("misuse is an error, not a crash") {
  const tkw::Kernel kernel = scale();
  Data data;
  CHECK(message_of(tkw_compile(nullptr, 0, nullptr, nullptr, nullptr)) == "module is null");
  CHECK(message_of(tkw_launch(kernel.get(), nullptr, 2, nullptr)) == "arguments is null");
  CHECK_THROWS_WITH(kernel.launch({data.in, data.out, 1, 2}), "scale takes 3 arguments, but was given 4");
  CHECK_THROWS_WITH(tkw::compile(kScale).kernel("other"), "the module has no kernel 'other': it has scale");
  CHECK_THROWS_WITH(tkw::compile(kScale, {.target = "sm_1"}), has_text("unknown target 'sm_1'"));
  CHECK_THROWS_WITH(tkw::Module::load("hello"), has_text("not a TKW module"));
  data.out.device = tkw::gpu(1);
  CHECK_THROWS_WITH(kernel.launch({data.in, data.out}), "argument 'y' of scale is on device cuda:1, but 'x' is on cpu");
}

TEST_CASE("options may come from an older or a newer header") {
  struct {
    tkw_compile_options known;
    uint64_t later;
  } options{};
  const auto attempt = [&](size_t size) {
    options.known.size = size;
    tkw_module* module = nullptr;
    const std::string message = message_of(tkw_compile(kScale.data(), kScale.size(), nullptr, &options.known, &module));
    tkw_module_free(module);
    return message;
  };
  CHECK(attempt(sizeof options).empty());
  options.later = 1;
  CHECK_THAT(attempt(sizeof options), has_text("a field that this version of TKW lacks"));
  options.known.target = "sm_1";
  CHECK(attempt(offsetof(tkw_compile_options, target)).empty());
  CHECK_THAT(attempt(0), has_text("`size`"));
}

TEST_CASE("a prepared launch and a saved module need nothing that made them") {
  Data data;
  const tkw::Prepared prepared = scale(1).prepare({data.in, data.out, 3});
  data.x[39] = 5;
  prepared.launch();
  CHECK(data.y[39] == 16);
  const std::string text(tkw::compile(kScale, {.flags = TKW_COMPILE_AHEAD_OF_TIME}).text());
  tkw::Module::load(text).kernel("scale").launch({data.in, data.out});
  CHECK(data.y[39] == 10);
}

TEST_CASE("eight threads compile and launch at once", "[threads]") {
  const ScratchFolder folder;
  const tkw::Kernel shared = scale();
  std::atomic<int> right = 0;
  const auto work = [&](int thread) {
    for (int round = 0; round < 4; ++round) {
      Data data;
      const int plus = (thread + round) % 6;
      tkw::compile(kScale, {.defines = {{"PLUS", std::to_string(plus)}}, .cache_dir = folder.path})
          .kernel("scale")
          .launch({data.in, data.out});
      // In place, from offsets that need different variants.
      const tkw::Tensor<float, 1> tail(tkw::kCpu, &data.y[round], {40 - round});
      shared.launch({tail, tail, 10});
      right += data.y[39] == static_cast<float>(10 * (78 + plus)) ? 1 : 0;
    }
  };
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 8; ++thread) threads.emplace_back(work, thread);
  threads.clear();
  CHECK(right == 32);
}

TEST_CASE("memory stays flat over 1,000 compilations", "[memory]") {
  Data data;
  const auto in_use_after = [&](int first, int last) {
    for (int plus = first; plus < last; ++plus) scale(plus).prepare({data.in, data.out});
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  const int64_t warm = in_use_after(0, 50);
  CHECK(in_use_after(50, 1000) - warm < 100'000);
}

}  // namespace
