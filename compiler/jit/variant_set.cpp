#include "compiler/jit/variant_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "compiler/driver/record_checks.h"
#include "compiler/driver/settings.h"
#include "compiler/jit/cache_key.h"

namespace tkw {
namespace {

std::string spell(const solve::Choice& choice) {
  std::string text = fmt::format("{}", fmt::join(choice.symbols, " "));
  for (const auto& [key, option] : choice.pins) text += fmt::format(" {} {}", key, option);
  return text;
}

solve::Choice parse_choice(const std::string& text, int symbols) {
  std::istringstream words(text);
  solve::Choice choice{.symbols = std::vector<int64_t>(symbols)};
  for (int64_t& value : choice.symbols) words >> value;
  for (std::string key; words >> key;) words >> choice.pins[key];
  return choice;
}

}  // namespace

VariantSet::VariantSet(const Compilation& compilation, const ir::Kernel& kernel, const JitOptions& jit, ir::Facts facts,
                       CodeOptions options)
    : compilation_(compilation),
      kernel_(kernel),
      jit_(jit),
      facts_(std::move(facts)),
      options_(std::move(options)),
      subject_(tunable_of(kernel, compilation.defines(), facts_, options_.target)),
      key_(jit.cache ? cache_key(compilation, kernel, facts_, options_) : std::nullopt) {}

std::optional<std::string> VariantSet::find_cached(const std::string& detail) const {
  return key_ ? jit_.cache->find(*key_ + detail) : std::nullopt;
}

void VariantSet::cache(const std::string& detail, std::string_view text) const {
  if (key_) jit_.cache->store(*key_ + detail, text);
}

void VariantSet::with_solver(const std::function<void(solve::Solver&, Diagnostics&)>& work) {
  const std::scoped_lock lock(solver_mutex_);
  const Diagnostics warnings = compilation_.infer([&](Diagnostics& diagnostics) {
    if (!solver_)
      solver_ = make_solver(kernel_, facts_, compilation_.pins(), *find_target(options_.target), options_.verify);
    work(*solver_, diagnostics);
  });
  if (jit_.report) jit_.report(warnings);
}

solve::Choice VariantSet::choose(const cost::Shape& shape, const Tuned* entry) {
  const std::string question = fmt::format("\nchoice for {} on {} given {}\n", fmt::join(shape.extents, " "),
                                           shape.multiprocessors, entry != nullptr ? to_string(entry->settings) : "-");
  if (const std::optional<std::string> answer = find_cached(question))
    return parse_choice(*answer, kernel_.symbols.size());

  std::optional<solve::Choice> choice;
  bool is_worth_storing = false;
  with_solver([&](solve::Solver& solver, Diagnostics& diagnostics) {
    if (entry != nullptr) choice = recorded_choice(solver, *entry, diagnostics);
    if (!choice) choice = solver.rank(shape, solver.usual_effort()).front();
    // An answer that needed no inference costs less to work out again, and a stored one would lose its warnings.
    is_worth_storing = std::exchange(runs_, solver.runs()) != solver.runs() && diagnostics.all().empty();
  });
  if (is_worth_storing) cache(question, spell(*choice));
  return *choice;
}

Compiled VariantSet::code(const solve::Choice& choice) {
  std::unique_lock all(slots_mutex_);
  Slot& slot = slots_[choice];
  all.unlock();

  const std::scoped_lock lock(slot.mutex);
  if (!slot.module) {
    const std::string detail = fmt::format("\ncode for {}\n", spell(choice));
    std::optional<std::string> text = find_cached(detail);
    if (!text) {
      Code code = compilation_.generate(kernel_, facts_, options_, choice);
      if (jit_.report) jit_.report(code.diagnostics);
      cache(detail, code.text);
      text = std::move(code.text);
    }
    slot.module = std::make_shared<Module>(std::move(*text));
  }
  return {slot.module, &slot.module->manifest().kernels.front()};
}

}  // namespace tkw
