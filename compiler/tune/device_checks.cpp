#include "compiler/tune/device_checks.h"

#include <fmt/format.h>

#include <cmath>

namespace tkw::tune {
namespace {

constexpr int64_t kSumBytes = 16;

TensorView bytes_at(uint64_t address, int64_t bytes) { return TensorView::dense(address, Element::U8, {&bytes, 1}); }

/// A scalar tensor is a row of one.
TensorView as_rows(TensorView view) {
  if (view.rank == 0) view.rank = view.extents[0] = view.strides[0] = 1;
  view.element = storage_of(view.element);
  return view;
}

/// A kernel over tiles of the rows of `x`, and of `more` parameters, in which `{}` stands for the type of `x`.
/// The tiles of a row are spread over workgroups, or else `body` loops over them.
std::string over_rows(const TensorView& x, std::string_view sum, std::string_view more, std::string_view body,
                      bool spread = true) {
  std::string outer;
  for (int axis = 0; axis + 1 < x.rank; ++axis) outer += fmt::format("D{}, ", axis);
  const std::string tensor = fmt::format("{}[{}N]", name_of(x.element), outer);
  return fmt::format("kernel k(inout sums: {}[S], x: {}{}) {{ {} {}; {} }}", sum, tensor,
                     fmt::format(fmt::runtime(more), tensor),
                     spread ? "workgroup N by 1024," : "tile N by 1024; workgroup", outer, body);
}

/// What excuses unequal floats `x` and `y`, given an expression for the absolute allowance.
std::string or_close_floats(std::string_view absolute) {
  return fmt::format(
      " || (isnan(x) && isnan(y)) || (abs(y) < inf && abs(f64(x) - f64(y)) <= relative * abs(f64(y)) + {})", absolute);
}

/// Adds to the first sum the elements of `x` that neither equal `y` nor are excused by `or_close`.
std::string counting(std::string_view or_close) {
  return fmt::format("let wrong = sum(i64(!(x == y{})), N); atomic sums[S: 0] += wrong if wrong > 0;", or_close);
}

}  // namespace

DeviceChecks::DeviceChecks(TestBench& bench, std::string target)
    : bench_(bench), target_(std::move(target)), sums_(bench.allocate(kSumBytes)) {}

Launch DeviceChecks::prepare(const std::string& source, std::span<const Argument> arguments) {
  if (!programs_.contains(source))
    programs_.try_emplace(source, Compilation({.path = "<tuner>", .text = source}), JitOptions{.target = target_});
  Jit& jit = programs_.at(source);
  const Binding binding = bind_arguments(ir::signature_of(jit.compilation().kernels()[0], {}), arguments);
  return jit.compile(0, *bench_.device(), binding).prepare(bench_.device(), binding);
}

Launch DeviceChecks::copy(uint64_t from, uint64_t to, int64_t bytes) {
  return prepare("kernel k(x: u8[N], out y: u8[N]) { workgroup N by 4096; y = x; }",
                 std::array<Argument, 2>{bytes_at(from, bytes), bytes_at(to, bytes)});
}

Launch DeviceChecks::fill(uint64_t address, int64_t bytes, uint8_t value) {
  return prepare("kernel k(out y: u8[N], value: i32) { workgroup N by 4096; y = value; }",
                 std::array<Argument, 2>{bytes_at(address, bytes), Number(int64_t{value})});
}

template <typename Sum>
std::array<Sum, 2> DeviceChecks::accumulate(const std::string& source, std::vector<Argument> arguments) {
  const auto address = reinterpret_cast<uint64_t>(sums_.get());
  const Element element = std::is_integral_v<Sum> ? Element::I64 : Element::F64;
  arguments.insert(arguments.begin(), TensorView::dense(address, element, std::array<int64_t, 1>{2}));
  bench_.run(fill(address, kSumBytes, 0));
  bench_.run(prepare(source, arguments));
  std::array<Sum, 2> sums{};
  bench_.read(address, std::as_writable_bytes(std::span(sums)));
  return sums;
}

double DeviceChecks::magnitude(const TensorView& tensor) {
  const std::string body = fmt::format(R"(
    let counted = abs(f64(x)) < {};
    atomic sums[S: 0] += sum(counted ? f64(x) * f64(x) : 0, N);
    atomic sums[S: 1] += sum(f64(counted), N);)",
                                       ir::kStandsForInfinity);
  const TensorView x = as_rows(tensor);
  const auto [squares, count] = accumulate<double>(over_rows(x, "f64", "", body), {x});
  return count > 0 ? std::sqrt(squares / count) : 0;
}

int64_t DeviceChecks::count_differences(const TensorView& actual, const TensorView& expected, ir::Allowance allowance) {
  std::string or_close;
  if (is_float(actual.element)) {
    or_close = or_close_floats("absolute");
  } else if (allowance.absolute > 0) {
    or_close = " || abs(f64(x) - f64(y)) <= absolute";
  }
  const TensorView x = as_rows(actual);
  return accumulate<int64_t>(over_rows(x, "i64", ", y: {}, relative: f64, absolute: f64", counting(or_close)),
                             {x, as_rows(expected), Number(allowance.relative), Number(allowance.absolute)})[0];
}

int64_t DeviceChecks::count_differences_by_rows(const TensorView& actual, const TensorView& expected,
                                                ir::Allowance allowance, double magnitude) {
  const std::string body = fmt::format(R"(
    var squares: f64 = 0;
    for N {{ squares = squares + sum(abs(f64(y)) < {} ? f64(y) * f64(y) : 0, N); }}
    let growth = max(sqrt(squares / f64(N)) / magnitude, 1);
    for N {{ {} }})",
                                       ir::kStandsForInfinity, counting(or_close_floats("absolute * growth")));
  const TensorView x = as_rows(actual);
  return accumulate<int64_t>(
      over_rows(x, "i64", ", y: {}, relative: f64, absolute: f64, magnitude: f64", body, /*spread=*/false),
      {x, as_rows(expected), Number(allowance.relative), Number(allowance.absolute), Number(magnitude)})[0];
}

}  // namespace tkw::tune
