#include "compiler/explain/reasons.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/thin_tiles.h"
#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

constexpr size_t kMostListed = 8;

bool fits(const solve::Candidate& candidate) { return candidate.estimate && !candidate.refusal; }

std::string shortage_of(const Diagnostic& refusal) {
  if (refusal.kind == Diag::SharedMemoryExceeded) return "needs too much shared memory";
  return refusal.kind == Diag::RegistersExceeded ? "needs too many registers" : "is refused";
}

/// How the best candidate with `value` for a symbol compares with the plan.
std::string verdict_on(const solve::Plan& plan, SymbolId symbol, int64_t value) {
  const solve::Candidate* best = nullptr;
  const auto rank = [](const solve::Candidate& of) {
    return std::pair(!fits(of), fits(of) ? of.estimate->seconds : 0);
  };
  for (const solve::Candidate& candidate : plan.candidates) {
    if (candidate.symbols[symbol.index] == value && (best == nullptr || rank(candidate) < rank(*best)))
      best = &candidate;
  }
  if (best == nullptr) return "was not tried";
  if (!fits(*best)) return best->refusal ? shortage_of(*best->refusal) : "was not tried";
  const double excess = 100 * ((best->estimate->seconds / plan.estimate.seconds) - 1);
  if (excess < 0.5) return "is no clear gain";
  return fmt::format("would take {}{:.0f}% longer", best->inferred ? "" : "roughly ", excess);
}

std::string why_chosen(const Kernel& source, const solve::Plan& plan, SymbolId id) {
  const Symbol& symbol = source.symbols[id];
  for (const passes::Choices::Decision& decision : plan.decisions) {
    const auto thins = [&](const Dim& dim) {
      return dim.split_by == Formula::leaf(Formula::Kind::Symbol, id.index) && analysis::thin_key(dim) == decision.key;
    };
    if (decision.taken > 0 && std::ranges::any_of(source.dims, thins))
      return fmt::format("it is not used: `{}` gives the short extent a tile of {}", decision.key, decision.taken);
  }
  if (symbol.domain.size() == 1) return "it is pinned, or has no other value";
  const auto chooses = [&](const Directive& directive) {
    return directive.kind == Directive::Kind::Choose && directive.word == symbol.name;
  };
  const auto differs = [&](const solve::Candidate& other) {
    return other.symbols[id.index] != plan.known.symbols()[id.index];
  };
  if (symbol.unproved && std::ranges::none_of(source.schedule, chooses))
    return "there is no proof that its values give the same results, so only tuning leaves the first that fits";
  if (std::ranges::none_of(plan.candidates, differs))
    return std::ranges::any_of(source.schedule, chooses)
               ? "the schedule chooses it"
               : "the first variant or a tuning record chooses it, or `require` allows no other";
  std::vector<std::string> others;
  for (const int64_t value : symbol.domain) {
    if (value != plan.known.symbols()[id.index] && others.size() < kMostListed)
      others.push_back(fmt::format("{} {}", value, verdict_on(plan, id, value)));
  }
  return joined(others, "; ");
}

}  // namespace

Section symbols_of(const Kernel& source, const solve::Plan& plan) {
  Section section{"Symbols", {"symbol", "value", "why"}};
  for (const SymbolId id : source.symbols.ids()) {
    const Symbol& symbol = source.symbols[id];
    section.rows.push_back(
        {symbol.loc, {symbol.name, std::to_string(plan.known.symbols()[id.index]), why_chosen(source, plan, id)}});
  }
  return section;
}

Section candidates_of(const Kernel& source, const solve::Plan& plan) {
  Section section{"Candidates", {"values", "estimate", "outcome"}};
  if (plan.candidates.size() < 2) return section;
  std::vector<const solve::Candidate*> ranked;
  for (const solve::Candidate& candidate : plan.candidates) ranked.push_back(&candidate);
  sort_by(ranked, [&](const solve::Candidate* of) {
    return std::tuple(of != plan.candidates.data(), !of->inferred && !of->refusal,
                      of->estimate ? of->estimate->seconds : 0);
  });
  for (const solve::Candidate* candidate : std::span(ranked).first(std::min(ranked.size(), kMostListed))) {
    std::vector<std::string> values;
    for (const SymbolId id : source.symbols.ids())
      values.push_back(fmt::format("{}={}", source.symbols[id].name, candidate->symbols[id.index]));
    for (const auto& [key, value] : candidate->pins) values.push_back(fmt::format("{}={}", key, value));
    std::string outcome = candidate == ranked[0] ? "chosen"
                          : candidate->inferred  ? "fits"
                                                 : "set aside on a rough estimate";
    if (candidate->refusal) outcome = candidate->refusal->message;
    section.rows.push_back(
        {.cells = {joined(values, " "), fits(*candidate) ? time_text(candidate->estimate->seconds) : "", outcome}});
  }
  if (ranked.size() > kMostListed) section.note = fmt::format("And {} more.", ranked.size() - kMostListed);
  return section;
}

Section choices_of(const solve::Plan& plan) {
  Section section{"Other choices", {"choice", "value", "options, best guess first"}};
  for (const passes::Choices::Decision& decision : plan.decisions) {
    if (decision.options.size() > 1)
      section.rows.push_back({.cells = {decision.key, std::to_string(decision.taken),
                                        fmt::format("{}", fmt::join(decision.options, ", "))}});
  }
  return section;
}

std::vector<Bound> bounds_of(const cost::Estimate& estimate) {
  std::vector<Bound> bounds;
  for (int term = 0; term < cost::kTermCount; ++term) {
    if (estimate.terms[term] > 0)
      bounds.push_back({std::string(name_of(static_cast<cost::Term>(term))), estimate.terms[term]});
  }
  sort_by(bounds, [](const Bound& bound) { return -bound.seconds; });
  return bounds;
}

std::string estimate_of(const Kernel& source, const solve::Plan& plan) {
  std::vector<std::string> extents;
  for (int i = 0; i < std::ssize(plan.extents); ++i)
    extents.push_back(fmt::format("{}={}", source[DimId(i)].name, plan.extents[i]));
  return fmt::format("{}{}{}", time_text(plan.estimate.seconds), extents.empty() ? "" : ", for ", joined(extents, " "));
}

}  // namespace tkw::explain
