#include "compiler/source/kernels.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "compiler/ir/printer.h"
#include "compiler/ir/spelling.h"
#include "compiler/source/implied.h"
#include "compiler/source/statements.h"

namespace tkw::source {
namespace {

using namespace ir;

void add_list(Lines& lines, const char* keyword, const std::vector<std::string>& items) {
  if (!items.empty()) lines.add(fmt::format("{} {};", keyword, listed(items)));
}

std::string domain_of(const Symbol& symbol) {
  const std::vector<int64_t>& values = symbol.domain;
  const auto skips = [](int64_t value, int64_t next) { return next - 1 != value; };
  const bool is_range = values.size() > 2 && std::ranges::adjacent_find(values, skips) == values.end();
  return is_range ? fmt::format("{}..{}", values.front(), values.back())
                  : fmt::format("{{{}}}", fmt::join(values, ", "));
}

void write_constraints(const Kernel& kernel, Speller& speller, Lines& lines) {
  const auto cut = [&](const Dim& dim, const char* word, const std::optional<Formula>& size) {
    return size ? fmt::format("{} {} {}", dim.name, word, to_string(kernel, *size)) : dim.name;
  };
  const std::map<DimId, std::string> ragged = ragged_extents(kernel, speller);
  std::vector<std::string> symbols;
  std::vector<std::string> definitions;
  std::vector<std::string> splits;
  std::vector<std::string> steps;
  std::vector<std::string> waves;
  std::vector<std::string> invariants;
  const bool has_loops = std::ranges::any_of(kernel.dims, &Dim::stepped);
  for (const Symbol& symbol : kernel.symbols) symbols.push_back(symbol.name + " in " + domain_of(symbol));
  for (const DimId id : kernel.dims.ids()) {
    const Dim& dim = kernel[id];
    if (dim.twin_of) definitions.push_back(dim.name + " like " + kernel[dim.twin_of].name);
    if (dim.extent)
      definitions.push_back(cut(dim, dim.ragged ? ("= " + ragged.at(id) + " upto").c_str() : "=", dim.extent));
    if (dim.stepped) steps.push_back(cut(dim, "by", dim.step_by));
    if (dim.derived_step && !has_loops) steps.push_back(cut(dim, "by", dim.derived_step));
    if (dim.wave_by) waves.push_back(cut(dim, "by", dim.wave_by));
    if (dim.invariant) invariants.push_back(dim.name);
  }
  for (const DimId id : kernel.grid) {
    const Dim& dim = kernel[id];
    splits.push_back(dim.split_into ? cut(dim, "into", dim.split_into) : cut(dim, "by", dim.split_by));
  }
  add_list(lines, "tune", symbols);
  for (const Condition& each : kernel.requirements) add_list(lines, "require", {to_string(kernel, each.formula)});
  for (const Condition& each : kernel.assumptions) add_list(lines, "assume", {to_string(kernel, each.formula)});
  add_list(lines, "dim", definitions);
  add_list(lines, "invariant", invariants);
  add_list(lines, "workgroup", splits);
  add_list(lines, "tile", steps);
  add_list(lines, "wave", waves);
}

std::string arguments_of(const Kernel& kernel, const Directive& directive) {
  using Kind = Directive::Kind;
  std::vector<std::string> subjects = directive.names;
  if (subjects.empty() && !directive.dims.empty()) subjects = {kernel[directive.dims[0]].name};
  const std::string subject = listed(subjects);
  const std::string amount = directive.amount ? to_string(kernel, *directive.amount) : "";
  switch (directive.kind) {
    case Kind::Waves: return amount;
    case Kind::Wave: {
      std::vector<std::string> cuts;
      for (size_t i = 0; i < directive.dims.size(); ++i)
        cuts.push_back(kernel[directive.dims[i]].name + " by " + to_string(kernel, directive.sizes[i]));
      return subject + ": " + listed(cuts);
    }
    case Kind::Place: return subject + " in " + directive.word;
    case Kind::Copy: return subject + " with " + directive.word;
    case Kind::Instruction: return subject + " = " + directive.word;
    case Kind::Stages: return subject + " = " + amount;
    case Kind::Choose: return directive.word + " = " + amount;
    default:
      if (directive.amount) return subject + " by " + amount;
      return subject + (subject.empty() || directive.word.empty() ? "" : " ") + directive.word;
  }
}

void write_schedule(const Kernel& kernel, Lines& lines) {
  for (auto first = kernel.schedule.begin(); first != kernel.schedule.end();) {
    const std::string& target = first->target;
    lines.gap();
    lines.open(target.empty() ? "schedule" : "schedule " + target);
    for (; first != kernel.schedule.end() && first->target == target; ++first)
      lines.add(fmt::format("{} {};", word_of(kDirectiveWords, first->kind), arguments_of(kernel, *first)));
    lines.close();
  }
}

}  // namespace

std::string print_kernel(Kernel& kernel, Wrappers& wrappers) {
  drop_implied(kernel);
  Signature signature{.name = kernel.name};
  Names names;
  for (const Param& param : kernel.params) names.take(signature.parameters.emplace_back(param.declared).name);
  for (const Dim& dim : kernel.dims) names.take(signature.dims.emplace_back(Dimension{dim.name}).name);
  for (Symbol& symbol : kernel.symbols) symbol.name = names.fresh(symbol.name);

  Speller speller(kernel, names, wrappers);
  Lines lines;
  lines.open(heading("kernel", signature));
  write_constraints(kernel, speller, lines);
  lines.gap();
  const std::set<std::string> written = write_body(kernel, speller, names, lines);
  // As in a branch that proves dead, a value that is gone needs no directive.
  std::erase_if(kernel.schedule, [&](Directive& directive) {
    for (std::string& name : directive.names) name.erase(0, name.rfind('.') + 1);
    const auto is_gone = [&](const std::string& name) { return !names.has(name) && !written.contains(name); };
    return std::erase_if(directive.names, is_gone) > 0 && directive.names.empty();
  });
  write_schedule(kernel, lines);
  lines.close();
  return lines.text;
}

}  // namespace tkw::source
