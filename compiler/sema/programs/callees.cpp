#include "compiler/sema/programs/callees.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/sema/kernels.h"
#include "compiler/sema/optionals.h"
#include "compiler/sema/programs/body.h"
#include "compiler/support/limits.h"
#include "compiler/support/spelling.h"
#include "compiler/syntax/parser.h"

namespace tkw::sema {
namespace {

std::string key_of(const Specialisation& specialisation) {
  std::string key;
  for (const auto& [name, value] : specialisation.settings)
    key += fmt::format("{}={}:{};", name, value.text.size(), value.text);
  for (const Formula& assumption : specialisation.assumptions)
    key += to_string(assumption, [&](const Formula& leaf) { return specialisation.dims[leaf.index]; }) + ";";
  return key;
}

/// A tile is `ROW` positions of the last dimension, and as many rows as make up 2048 elements.
std::string assignment_source(size_t rank, bool from_tensor) {
  std::vector<std::string> dims;
  while (dims.size() < rank) dims.push_back(fmt::format("D{}", dims.size()));
  const std::string shape = fmt::format("[{}]", fmt::join(dims, ", "));
  std::ranges::reverse(dims);
  if (rank > 0) dims[0] += rank > 1 ? " by ROW" : " by 2048";
  if (rank > 1) dims[1] += " by 2048 / ROW";
  return fmt::format("kernel {}<S = f32, T = f32>(x: {}, out y: T{}) {{\n{}{}  y = T(x);\n}}\n",
                     from_tensor ? "copy" : "fill", from_tensor ? "S" + shape : "T", shape,
                     rank > 1 ? "  tune ROW in {128, 2048, 512, 32, 8};\n" : "",
                     rank > 0 ? fmt::format("  workgroup {};\n", fmt::join(dims, ", ")) : "");
}

/// Those of a kernel that mention `tune` symbols are settled only later.
Signature signature_without_symbols(const ir::Kernel& kernel) {
  Signature signature{.name = kernel.name};
  for (const ir::Param& param : kernel.params) signature.parameters.push_back(param.declared);
  for (const ir::Dim& dim : kernel.dims) {
    signature.dims.push_back(
        {dim.name, dim.twin_of ? Formula::leaf(Formula::Kind::Extent, dim.twin_of.index) : dim.extent});
  }
  return signature;
}

}  // namespace

void Callees::export_program(const syntax::Kernel& source) {
  if (checked_.programs.empty()) {
    const Specialisation counters{{{"T", {.kind = syntax::Expr::Kind::Type, .text = "i32"}}}};
    if (const std::optional<Callee> fill = check(assignment(1, false), &counters)) checked_.counter_fill = fill->number;
  }
  check(source, nullptr);
}

const syntax::Kernel& Callees::find(Context& caller, const syntax::Name& name) const {
  std::vector<const syntax::Kernel*> found;
  std::vector<std::string_view> names;
  for (const syntax::File& file : session_.parsed.files) {
    for (const syntax::Kernel& kernel : file.kernels) {
      names.push_back(kernel.name.text);
      if (kernel.name.text == name.text) found.push_back(&kernel);
    }
  }
  const auto is_foreign = [&](const syntax::Kernel* kernel) { return kernel->name.loc.file != name.loc.file; };
  if (!std::ranges::all_of(found, is_foreign)) std::erase_if(found, is_foreign);
  if (found.size() == 1) return *found[0];
  if (found.size() > 1) {
    caller.fail(Diag::Redefinition, name.loc, fmt::format("several kernels are named `{}`", name.text),
                "rename one of them", {{found[0]->name.loc, "one is here"}, {found[1]->name.loc, "and one is here"}});
  }
  const Entity* other = caller.scope->find(name.text);
  const std::string remedy = other != nullptr && other->as<const syntax::Function*>() != nullptr
                                 ? "a `fn` works on tiles, so call it from a kernel"
                                 : suggest(name.text, names);
  caller.fail(Diag::UnknownName, name.loc, fmt::format("there is no kernel or program `{}`", name.text),
              remedy.empty() ? "define it in this file, or `import` the file that does" : remedy);
}

const syntax::Kernel& Callees::form_of(const syntax::Kernel& source, const std::set<std::string>& absent) {
  const auto [entry, is_new] = forms_.try_emplace({&source, absent});
  if (is_new) entry->second = without(source, absent);
  return entry->second;
}

const syntax::Kernel& Callees::assignment(size_t rank, bool from_tensor) {
  const auto [entry, is_new] = assignments_.try_emplace({rank, from_tensor});
  if (is_new) {
    const FileId file = session_.diagnostics.sources.add("<assignment>", assignment_source(rank, from_tensor));
    entry->second = syntax::parse_file(file, session_.diagnostics);
  }
  return entry->second.kernels.at(0);
}

const Callees::Callee& Callees::specialise(Context& caller, const syntax::Kernel& source,
                                           const Specialisation& specialisation, SourceLoc call) {
  if (std::ranges::count(in_progress_, &source) > 0)
    caller.fail(Diag::Recursion, call, fmt::format("`{}` calls itself", source.name.text), "repeat with `for`");
  if (in_progress_.size() >= limits::kCallDepth)
    caller.fail(Diag::LimitExceeded, call, fmt::format("calls are nested more than {} deep", limits::kCallDepth));
  const auto [entry, is_new] = specialised_.try_emplace({&source, key_of(specialisation)});
  if (specialised_.size() > limits::kKernels) {
    caller.fail(Diag::LimitExceeded, call,
                fmt::format("the programs call more than {} different kernels", limits::kKernels));
  }
  if (is_new) {
    const size_t reported = session_.diagnostics.all().size();
    entry->second = check(source, &specialisation);
    session_.diagnostics.note_since(reported, call, fmt::format("in `{}`, called here", source.name.text));
  }
  if (!entry->second) caller.reject();
  return *entry->second;
}

std::optional<Callees::Callee> Callees::check(const syntax::Kernel& source, const Specialisation* specialisation) {
  if (source.is_program) {
    in_progress_.push_back(&source);
    std::optional<program::Definition> program = check_program(session_, *this, source, specialisation);
    in_progress_.pop_back();
    if (!program) return std::nullopt;
    checked_.programs.push_back(std::make_shared<program::Definition>(std::move(*program)));
    return Callee{static_cast<int>(checked_.programs.size()) - 1, checked_.programs.back()->signature};
  }
  std::optional<ir::Kernel> kernel = check_kernel(session_, source, specialisation);
  if (!kernel) return std::nullopt;
  StageKernel& stage = checked_.stages.emplace_back(StageKernel{std::move(*kernel)});
  for (const auto& [name, value] : input_.defines) {
    if (session_.globals.names.contains(name)) stage.defines[name] = value;
  }
  for (const auto& [name, value] : specialisation->settings) stage.defines[name] = value.text;
  return Callee{static_cast<int>(checked_.stages.size()) - 1, signature_without_symbols(stage.kernel)};
}

}  // namespace tkw::sema
