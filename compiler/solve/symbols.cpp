#include "compiler/solve/symbols.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "compiler/ir/printer.h"
#include "compiler/passes/choices.h"

namespace tkw::solve {
namespace {

using Kind = Formula::Kind;
using Combinations = std::vector<std::vector<int64_t>>;

constexpr int64_t kMostSteps = 1 << 20;

/// Depth first, so that a requirement prunes as soon as its symbols have values.
class Search {
 public:
  Search(const ir::Kernel& kernel, std::span<const ir::Condition> requirements, const std::map<DimId, int64_t>& extents,
         size_t most)
      : kernel_(kernel),
        requirements_(requirements),
        extents_(extents),
        most_(most),
        reach_(kernel.symbols.size() + 1) {
    for (const ir::Symbol& symbol : kernel.symbols) domains_.push_back(symbol.domain);
    for (int i = kernel.symbols.size() - 1; i >= 0; --i)
      reach_[i] = reach_[i + 1] + std::ssize(kernel.symbols[ir::SymbolId(i)].domain) - 1;
  }

  /// Where there are too many combinations to try, a long domain should offer its roundest values first.
  void prefer_round_values() {
    constexpr size_t kLong = 8;
    constexpr int64_t kRound = 64;
    for (std::vector<int64_t>& domain : domains_) {
      if (domain.size() <= kLong) continue;
      std::multimap<int64_t, int64_t, std::greater<>> by_roundness;
      for (const int64_t value : domain) by_roundness.emplace(std::gcd(value % kRound, kRound), value);
      std::ranges::transform(by_roundness, domain.begin(), [](const auto& entry) { return entry.second; });
    }
  }

  Combinations in_written_order() {
    extend(std::nullopt);
    return std::move(found_);
  }

  /// By the sum of their places in the domains.
  Combinations nearest_first() {
    for (int64_t distance = 0; distance <= reach_[0] && !done(); ++distance) extend(distance);
    return std::move(found_);
  }

  bool accepts(const std::vector<int64_t>& symbols) {
    chosen_ = symbols;
    return !breaks_any();
  }

  bool gave_up() const { return steps_ >= kMostSteps; }

 private:
  bool done() const { return found_.size() >= most_ || gave_up(); }

  Formula fold(const Formula& formula) const {
    return substitute(formula, [&](const Formula& leaf) -> std::optional<Formula> {
      if (leaf.kind == Kind::Symbol && leaf.index < std::ssize(chosen_)) return Formula::integer(chosen_[leaf.index]);
      if (leaf.kind != Kind::Extent) return std::nullopt;
      const DimId dim = kernel_.original(DimId(leaf.index));
      if (extents_.contains(dim)) return Formula::integer(extents_.at(dim));
      return kernel_[dim].extent ? std::optional(fold(*kernel_[dim].extent)) : std::nullopt;
    });
  }

  bool breaks_any() const {
    const auto fails = [&](const ir::Condition& required) { return fold(required.formula).as_integer() == 0; };
    return std::ranges::any_of(requirements_, fails);
  }

  /// The places of the symbols that remain add up to `distance`, if there is one.
  void extend(std::optional<int64_t> distance) {
    ++steps_;
    if (breaks_any()) return;
    const size_t next = chosen_.size();
    if (next + 1 == reach_.size()) return found_.push_back(chosen_);
    const std::vector<int64_t>& domain = domains_[next];
    const int64_t last = std::min(std::ssize(domain) - 1, distance.value_or(INT64_MAX));
    for (int64_t place = std::max<int64_t>(distance.value_or(0) - reach_[next + 1], 0); place <= last && !done();
         ++place) {
      chosen_.push_back(domain[place]);
      extend(distance ? std::optional(*distance - place) : std::nullopt);
      chosen_.pop_back();
    }
  }

  const ir::Kernel& kernel_;
  std::span<const ir::Condition> requirements_;
  const std::map<DimId, int64_t>& extents_;
  size_t most_;
  Combinations domains_;
  std::vector<int64_t> reach_;  ///< The greatest sum of places, for the symbols from each on.
  std::vector<int64_t> chosen_;
  Combinations found_;
  int64_t steps_ = 0;
};

/// Drops each requirement without which the others still cannot hold.
std::vector<ir::Condition> least_conflict(const ir::Kernel& kernel, const std::map<DimId, int64_t>& extents) {
  std::vector<ir::Condition> conflict = kernel.requirements;
  for (size_t i = conflict.size(); i-- > 0;) {
    std::vector<ir::Condition> others = conflict;
    others.erase(others.begin() + static_cast<int64_t>(i));
    Search search(kernel, others, extents, 1);
    if (search.in_written_order().empty() && !search.gave_up()) conflict = std::move(others);
  }
  return conflict;
}

std::string describe_domain(const ir::Symbol& symbol) {
  constexpr size_t kListed = 8;
  if (symbol.domain.size() == 1) return fmt::format("`{}` is {}", symbol.name, symbol.domain[0]);
  if (symbol.domain.size() <= kListed)
    return fmt::format("`{}` is one of {}", symbol.name, fmt::join(symbol.domain, ", "));
  const auto [least, most] = std::ranges::minmax(symbol.domain);
  return fmt::format("`{}` is from {} to {}", symbol.name, least, most);
}

[[noreturn]] void refuse(const ir::Kernel& kernel, std::span<const ir::Condition> conflict, std::string_view searched) {
  std::vector<std::string> texts;
  std::vector<ir::SymbolId> symbols;
  for (const ir::Condition& requirement : conflict) {
    texts.push_back(fmt::format("`{}`", to_string(kernel, requirement.formula)));
    collect_symbols(requirement.formula, symbols);
  }
  passes::Refusal refusal(Diag::NoSolution, conflict.empty() ? kernel.loc : conflict[0].loc,
                          fmt::format("{} of the `tune` symbols satisfy {}", searched, fmt::join(texts, " and ")),
                          "widen a domain, or loosen a `require` or a -D");
  for (size_t i = 1; i < conflict.size(); ++i) refusal.diagnostic.note(conflict[i].loc, texts[i] + " is required here");
  for (const ir::SymbolId id : std::set(symbols.begin(), symbols.end()))
    refusal.diagnostic.note(kernel.symbols[id].loc, describe_domain(kernel.symbols[id]));
  throw std::move(refusal);
}

}  // namespace

std::optional<std::vector<int64_t>> first_symbols(const ir::Kernel& kernel, const std::map<DimId, int64_t>& extents) {
  Combinations found = Search(kernel, kernel.requirements, extents, 1).in_written_order();
  return found.empty() ? std::nullopt : std::optional(std::move(found[0]));
}

Combinations candidate_symbols(const ir::Kernel& kernel, const std::map<DimId, int64_t>& extents, size_t most) {
  Search whole(kernel, kernel.requirements, extents, most);
  Combinations written = whole.in_written_order();
  if (written.empty() && whole.gave_up()) refuse(kernel, kernel.requirements, "none of the first million values");
  if (written.empty()) refuse(kernel, least_conflict(kernel, extents), "no values");
  // This search prunes less, so it may give up where the other did not.
  Search near(kernel, kernel.requirements, extents, written.size());
  if (written.size() == most) near.prefer_round_values();
  Combinations nearest = near.nearest_first();
  return nearest.empty() ? written : nearest;
}

bool are_allowed(const ir::Kernel& kernel, const std::map<DimId, int64_t>& extents,
                 const std::vector<int64_t>& symbols) {
  if (std::ssize(symbols) != kernel.symbols.size()) return false;
  for (const ir::SymbolId id : kernel.symbols.ids()) {
    if (std::ranges::count(kernel.symbols[id].domain, symbols[id.index]) == 0) return false;
  }
  return Search(kernel, kernel.requirements, extents, 1).accepts(symbols);
}

void collect_symbols(const Formula& formula, std::vector<ir::SymbolId>& symbols) {
  if (formula.kind == Kind::Symbol) symbols.emplace_back(formula.index);
  for (const Formula& operand : formula.operands) collect_symbols(operand, symbols);
}

}  // namespace tkw::solve
