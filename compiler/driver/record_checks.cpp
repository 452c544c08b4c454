#include "compiler/driver/record_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/derive/split.h"
#include "compiler/driver/settings.h"
#include "compiler/support/spelling.h"

namespace tkw {
namespace {

constexpr const char* kTuneAgain = "tune the kernel again";

/// Adds the entry's file to `sources` if need be. An entry that comes from no file is nowhere.
SourceLoc locate(const Tuned& entry, Sources& sources) {
  if (!entry.file) return {};
  for (const FileId file : sources.ids()) {
    if (sources.path(file) == entry.file->path) return {.file = file, .line = entry.line, .column = 1};
  }
  return {.file = sources.add(entry.file->path, entry.file->text), .line = entry.line, .column = 1};
}

void warn(const Tuned& entry, Diag kind, std::string message, std::string remedy, Diagnostics& diagnostics) {
  diagnostics.warning(kind, locate(entry, diagnostics.sources), std::move(message), std::move(remedy));
}

std::string hint_or_tune_again(std::string_view word, std::span<const std::string_view> known) {
  const std::string hint = suggest(word, known);
  return hint.empty() ? kTuneAgain : hint;
}

/// Gives false after a warning, unless `given` has just the kernel's `own` names. `what` is as in "extent".
template <typename Value>
bool check_names(const Tuned& entry, const std::map<std::string, Value>& given, std::span<const std::string_view> own,
                 std::string_view what, Diagnostics& diagnostics) {
  for (const auto& [name, value] : given) {
    if (std::ranges::count(own, name) > 0) continue;
    warn(entry, Diag::UnknownName,
         fmt::format("this entry is never used: `{}` has no {} `{}`", entry.subject.kernel, what, name),
         hint_or_tune_again(name, own), diagnostics);
    return false;
  }
  const auto missing =
      std::ranges::find_if(own, [&](std::string_view name) { return !given.contains(std::string(name)); });
  if (missing == own.end()) return true;
  warn(entry, Diag::UnknownName, fmt::format("this entry is never used: it lacks the {} `{}`", what, *missing),
       kTuneAgain, diagnostics);
  return false;
}

void check_entry(const Tuned& entry, const ir::Kernel& kernel, Diagnostics& diagnostics) {
  std::vector<std::string_view> dims;
  const DimSet batch = analysis::batch_dims(kernel);
  for (const DimId dim : kernel.dims.ids()) {
    if (!kernel[dim].twin_of && !batch.contains(dim)) dims.push_back(kernel[dim].name);
  }
  std::vector<std::string_view> tensors;
  for (const ir::Param& param : kernel.params) {
    if (param.declared.is_tensor) tensors.push_back(param.declared.name);
  }
  if (!check_names(entry, entry.extents, dims, "extent", diagnostics)) return;
  if (!check_names(entry, entry.subject.tensors, tensors, "tensor", diagnostics)) return;
  if (find_target(entry.subject.target) == nullptr) {
    warn(entry, Diag::UnknownTarget,
         fmt::format("this entry is never used: there is no target `{}`", entry.subject.target),
         hint_or_tune_again(entry.subject.target, target_names()), diagnostics);
  }
}

/// Whether an option that `choice` does not take is only ruled out by another of its pins, as `store_late` is by
/// `persistent=0`. That is no fault: it is where a search that changes one option at a time may end.
bool is_overruled(solve::Solver& solver, const solve::Choice& choice, const solve::Pins::value_type& pin) {
  std::vector<solve::Choice> looser = {{choice.symbols, {pin}}};
  for (const auto& other : choice.pins) {
    if (other != pin) looser.emplace_back(choice).pins.erase(other.first);
  }
  return std::ranges::any_of(looser, [&](const solve::Choice& each) {
    return solver.consider(each, solver.shape_with({})).fits() &&
           without_idle_pins(solver, each).pins.contains(pin.first);
  });
}

void check_options(solve::Solver& solver, const solve::Choice& choice, const Tuned& entry, Diagnostics& diagnostics) {
  const std::vector<passes::Choices::Decision> decisions = solver.plan(choice, solver.shape_with({})).decisions;
  std::vector<std::string_view> keys;
  keys.reserve(decisions.size());
  for (const passes::Choices::Decision& decision : decisions) keys.push_back(decision.key);
  for (const auto& [key, value] : choice.pins) {
    const auto decision = std::ranges::find(decisions, key, &passes::Choices::Decision::key);
    if (decision != decisions.end() && decision->taken == value) continue;
    if (is_overruled(solver, choice, {key, value})) continue;
    const std::string cause = decision == decisions.end()
                                  ? "the kernel has no such choice"
                                  : fmt::format("the options are {}", fmt::join(decision->options, ", "));
    warn(entry, Diag::ScheduleRefused,
         fmt::format("the tuning record's `{}{}={}` is not used: {}", solve::kKeyPrefix, key, value, cause),
         decision == decisions.end() ? hint_or_tune_again(key, keys) : kTuneAgain, diagnostics);
  }
}

}  // namespace

void check_entries(const Record& record, std::span<const ir::Kernel> kernels, Diagnostics& diagnostics) {
  bool is_for_any = false;
  for (const Tuned& entry : record.entries) {
    const std::string& name = entry.subject.kernel;
    const auto kernel = std::ranges::find(kernels, name.substr(0, name.find(derive::kHalfMark)), &ir::Kernel::name);
    if (kernel == kernels.end()) continue;
    is_for_any = true;
    if (kernel->name == name) check_entry(entry, *kernel, diagnostics);
    if (const Tuned* first = record.find(entry.subject, entry.extents, entry.gpu); first != &entry) {
      warn(entry, Diag::Redefinition,
           fmt::format("this entry is never used: the one on line {} is for the same launches", first->line),
           "remove one of them", diagnostics);
    }
  }
  if (is_for_any || record.entries.empty()) return;
  const Tuned& first = record.entries.front();
  warn(first, Diag::NoKernel,
       fmt::format("the tuning record has no entry for `{}`: this one is for `{}`", kernels.front().name,
                   first.subject.kernel),
       kTuneAgain, diagnostics);
}

void check_none_is_split(const Record& record, Diagnostics& diagnostics) {
  for (const Tuned& entry : record.entries) {
    if (entry.subject.kernel.find(derive::kHalfMark) == std::string::npos) continue;
    warn(entry, Diag::NoKernel, "this entry is not used ahead of time, where a kernel is always one launch",
         fmt::format("tune the kernel again with `-D {}parts=1`", solve::kKeyPrefix), diagnostics);
  }
}

void check_relevant(const Record& record, std::span<const Tunable> subjects, Diagnostics& diagnostics) {
  const auto applies = [&](const Tuned& entry) { return std::ranges::count(subjects, entry.subject) > 0; };
  const auto is_near = [&](const Tuned& entry) { return entry.subject.kernel == subjects.front().kernel; };
  const auto near = std::ranges::find_if(record.entries, is_near);
  // Such a launch was tuned on copies of its tensors.
  const auto is_piece = [&](const Tuned& entry) {
    return entry.subject.kernel.starts_with(subjects.front().kernel + derive::kHalfMark);
  };
  if (near == record.entries.end() || std::ranges::any_of(record.entries, applies) ||
      std::ranges::any_of(record.entries, is_piece))
    return;
  warn(*near, Diag::NoKernel,
       fmt::format("the tuning record has no entry for `{}` on {} with these tensors and constants", subjects[0].kernel,
                   subjects[0].target),
       "give the same -D and target as when tuning", diagnostics);
}

void warn_of_other_code(const Tuned& entry, Diagnostics& diagnostics) {
  warn(entry, Diag::NoKernel,
       fmt::format("the code of `{}` for {} is not what the tuner checked, so the launch does not take that target",
                   entry.subject.kernel, entry.subject.target),
       "tune it again, or name the target", diagnostics);
}

std::optional<solve::Choice> recorded_choice(solve::Solver& solver, const Tuned& entry, Diagnostics& diagnostics) {
  const ir::Kernel& kernel = solver.problem().kernel;
  solve::Choice choice = solver.first();
  choice.pins.clear();
  std::string obstacle;
  for (const auto& [name, value] : entry.settings) {
    const auto symbol = std::ranges::find(kernel.symbols, name, &ir::Symbol::name);
    if (name.starts_with(solve::kKeyPrefix)) {
      choice.pins[name.substr(solve::kKeyPrefix.size())] = value;
    } else if (symbol != kernel.symbols.end()) {
      choice.symbols[symbol - kernel.symbols.begin()] = value;
    } else {
      obstacle = fmt::format("the kernel has no symbol `{}`", name);
    }
  }
  if (obstacle.empty() && !solver.allows(choice)) obstacle = "a domain, a `require` or a -D rules it out";
  if (obstacle.empty()) {
    const std::optional<Diagnostic> refusal = solver.consider(choice, solver.shape_with({})).refusal;
    if (!refusal) {
      check_options(solver, choice, entry, diagnostics);
      return choice;
    }
    obstacle = refusal->message;
  }
  warn(entry, Diag::ScheduleRefused,
       fmt::format("the tuning record's `{}` is not used: {}", to_string(entry.settings), obstacle), kTuneAgain,
       diagnostics);
  return std::nullopt;
}

}  // namespace tkw
