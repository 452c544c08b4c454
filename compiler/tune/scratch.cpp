#include "compiler/tune/scratch.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "compiler/support/arithmetic.h"

namespace tkw::tune {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kMostCopies = 64;
/// Every float type reads these bytes as NaN, so a write that one variant makes and another misses shows.
constexpr uint8_t kPoison = 0xff;

}  // namespace

Scratch::Scratch(TestBench& bench, const VariantSet& variants, const Binding& binding)
    : bench_(bench), kernel_(variants.kernel()), given_(binding), checks_(bench, variants.subject().target) {
  int64_t bytes = 1;
  for (const ir::ParamId id : kernel_.params.ids()) {
    if (!kernel_[id].is_tensor || binding.tensor(id.index).empty()) continue;
    const ByteRange range = ranges_[id.index] = byte_range(binding.tensor(id.index)).value();
    bytes += range.end - range.begin;
  }
  expected_ = make_copy(false);
  const int64_t count = std::clamp<int64_t>(ceil_div(3 * bench.cache_bytes(), bytes), 1, kMostCopies);
  while (std::ssize(copies_) < count) copies_.push_back(make_copy(!copies_.empty()));
}

Scratch::Copy Scratch::make_copy(bool with_inputs) {
  Copy copy{given_};
  for (const auto& [index, range] : ranges_) {
    if (!with_inputs && kernel_[ir::ParamId(index)].access == Access::In) continue;
    uint64_t& address = std::get<TensorView>(copy.binding.arguments[index]).address;
    const uint64_t offset = (address + range.begin) % kAlignment;
    const void* memory = copy.memory.emplace_back(bench_.allocate(offset + range.end - range.begin)).get();
    address = reinterpret_cast<uint64_t>(memory) + offset - range.begin;
  }
  if (with_inputs) {
    for (const Launch& launch : resets(copy, Access::In)) bench_.run(launch);
  }
  return copy;
}

std::vector<Launch> Scratch::resets(const Copy& copy, Access access) {
  std::vector<Launch> launches;
  for (const auto& [index, range] : ranges_) {
    const Parameter& tensor = kernel_[ir::ParamId(index)];
    if (tensor.access != access) continue;
    const uint64_t start = copy.binding.tensor(index).address + range.begin;
    const int64_t bytes = range.end - range.begin;
    launches.push_back(access == Access::Out ? checks_.fill(start, bytes, tensor.element == Element::Bool ? 1 : kPoison)
                                             : checks_.copy(given_.tensor(index).address + range.begin, start, bytes));
  }
  return launches;
}

void Scratch::load(const Compiled& code) const { code.prepare(bench_.device(), expected_.binding); }

void Scratch::run_afresh(const Compiled& code, const Copy& copy) {
  for (const Access access : {Access::Out, Access::InOut}) {
    for (const Launch& launch : resets(copy, access)) bench_.run(launch);
  }
  bench_.run(code.prepare(bench_.device(), copy.binding));
}

void Scratch::expect(const Compiled& code) {
  run_afresh(code, expected_);
  for (const auto& [index, range] : ranges_) {
    const Parameter& tensor = kernel_[ir::ParamId(index)];
    if (tensor.access == Access::In) continue;
    const double magnitude = is_float(tensor.element) ? checks_.magnitude(expected_.binding.tensor(index)) : 0;
    const ir::ParamId id(index);
    const ir::Allowance each = ir::allowance_of(kernel_, id, ir::tolerance_of(kernel_, id), magnitude);
    // Both results may be that far from the truth.
    margins_[index] = {{2 * each.relative, 2 * each.absolute}, magnitude};
  }
}

std::string Scratch::disagreement(const Compiled& code) {
  run_afresh(code, copies_[0]);
  for (const auto& [index, margin] : margins_) {
    const auto& [allowance, magnitude] = margin;
    const TensorView& actual = copies_[0].binding.tensor(index);
    const TensorView& expected = expected_.binding.tensor(index);
    int64_t wrong = checks_.count_differences(actual, expected, allowance);
    // Other tiles round otherwise, and a sum that cancels keeps errors in proportion to the values of its own row.
    if (wrong > 0 && actual.rank > 1 && magnitude > 0)
      wrong = checks_.count_differences_by_rows(actual, expected, allowance, magnitude);
    if (wrong == 0 && !is_float(actual.element) && allowance.absolute > 0) {
      const int64_t unequal = checks_.count_differences(actual, expected, {});
      const int64_t elements = std::reduce(actual.shape().begin(), actual.shape().end(), int64_t{1}, std::multiplies());
      if (unequal > 2 * ir::most_ties(elements)) wrong = unequal;
    }
    if (wrong > 0)
      return fmt::format("'{}' differs from the untuned result in {} elements", kernel_[ir::ParamId(index)].name,
                         wrong);
  }
  return {};
}

double Scratch::cost(const Compiled& code, double seconds) {
  // Each launch gets its `inout` tensors afresh, since their contents may decide how long it runs, or whether it ends.
  const auto series = [&](bool with_code) {
    std::vector<Launch> launches;
    for (const Copy& copy : copies_) {
      for (Launch& launch : resets(copy, Access::InOut)) launches.push_back(std::move(launch));
      if (with_code) launches.push_back(code.prepare(bench_.device(), copy.binding));
    }
    return launches.empty() ? 0 : bench_.cost(launches, seconds);
  };
  if (!resetting_) resetting_ = series(false);
  const double all = series(true);
  return std::max(all - *resetting_, all / 100) / static_cast<double>(copies_.size());
}

}  // namespace tkw::tune
