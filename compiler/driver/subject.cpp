#include "compiler/driver/subject.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/driver/compilation.h"
#include "compiler/driver/symbols.h"
#include "compiler/gradient/calls.h"
#include "compiler/sema/coverage.h"

namespace tkw {
namespace {

using source::Callee;

/// The names of the programs of the main file that no other calls, or else of its kernels.
std::vector<std::string> entries_of(const sema::Checked& checked) {
  std::set<std::string> called;
  for (const auto& program : checked.programs) {
    program::walk_calls(program->body, [&](const program::Call& call) {
      if (call.kind == program::Call::Kind::Program) called.insert(checked.programs[call.callee]->signature.name);
    });
  }
  std::vector<std::string> names;
  for (const auto& program : checked.programs) {
    if (program->is_exported && !called.contains(program->signature.name)) names.push_back(program->signature.name);
  }
  for (size_t i = 0; checked.programs.empty() && i < checked.kernels.size(); ++i)
    names.push_back(checked.kernels[i].name);
  return names;
}

/// Gives the subject.
Callee fill_unit(source::Unit& unit, sema::Checked& checked, const std::string& path, const Sources& sources) {
  const std::vector<std::string> names = entries_of(checked);
  if (names.size() != 1)
    throw Error(fmt::format("'{}' has {}: choose one with --kernel", path, fmt::join(names, ", ")));
  if (checked.programs.empty()) {
    pin_visible_symbols(checked.kernels[0]);
    sema::mark_overwritten(checked.kernels[0]);
    return gradient::add_to(unit, std::move(checked.kernels[0]));
  }
  std::map<int, const ir::Kernel*> stages;
  for (sema::StageKernel& stage : checked.stages) {
    pin_visible_symbols(stage.kernel);
    stages.emplace(stages.size(), &stage.kernel);
  }
  unit = source::unit_of(stages, checked.programs, sources);
  const auto is_entry = [&](const program::Definition& each) {
    return each.is_exported && each.signature.name == names[0];
  };
  return {program::Call::Kind::Program,
          static_cast<int>(std::ranges::find_if(unit.programs, is_entry) - unit.programs.begin())};
}

}  // namespace

Subject check_subject(sema::Input input) {
  std::erase_if(input.defines, [](const auto& define) { return define.first.starts_with(solve::kKeyPrefix); });
  input.keeps_derivatives = true;
  Subject subject;
  sema::Checked checked = sema::check(input, subject.diagnostics);
  if (subject.diagnostics.has_errors()) throw CompileError(subject.diagnostics);
  subject.callee = fill_unit(subject.unit, checked, input.path, subject.diagnostics.sources);
  return subject;
}

}  // namespace tkw
