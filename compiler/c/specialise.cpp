// The C interface to a kernel with other settings.

#include <fmt/format.h>

#include <algorithm>

#include "compiler/c/errors.h"
#include "compiler/c/origin.h"
#include "compiler/sema/loader.h"
#include "compiler/sema/optionals.h"

namespace tkw::api {
namespace {

using Defines = std::map<std::string, std::string>;

/// The types of the `<…>` list that no define sets, each as the first of its tensors that is given has it. None if they
/// are all as they were.
Defines inferred_types(const syntax::Kernel& source, const Signature& signature, const Defines& defines,
                       const std::vector<std::string>& types) {
  const std::span settings = std::span(source.constants).first(source.settings);
  Defines inferred;
  bool differs = false;
  for (size_t i = 0; i < std::min(types.size(), signature.parameters.size()); ++i) {
    const Parameter& parameter = signature.parameters[i];
    const auto declared = std::ranges::find_if(
        source.params, [&](const syntax::Param& each) { return each.name.text == parameter.name; });
    const syntax::Expr& type = declared->type.element;
    const auto setting =
        std::ranges::find_if(settings, [&](const syntax::Constant& each) { return each.name.text == type.text; });
    const std::optional<Element> given = parse_element(types[i]);
    if (!given || !parameter.is_tensor || type.kind != syntax::Expr::Kind::Name || setting == settings.end() ||
        defines.contains(type.text))
      continue;
    // An array cannot say that it holds `tf32`, or elements of 4 bits.
    const bool suits = storage_of(parameter.element) == storage_of(*given) ||
                       (bits_of(parameter.element) == 4 && *given == Element::I8);
    const bool is_first = inferred.try_emplace(type.text, name_of(suits ? parameter.element : *given)).second;
    differs = differs || (is_first && !suits);
  }
  // A tuning record knows a kernel by its defines, so one that only repeats a default is left out.
  for (const syntax::Constant& setting : settings) {
    const auto found = inferred.find(setting.name.text);
    if (found != inferred.end() && found->second == setting.value.text) inferred.erase(found);
  }
  return differs ? inferred : Defines();
}

void check_names(const sema::Parsed& parsed, const syntax::Kernel& source, std::span<const tkw_define> defines) {
  std::vector<std::string_view> names = sema::settable_names(source);
  for (const syntax::Param& param : source.params) {
    if (sema::is_optional(param)) names.push_back(param.name.text);
  }
  for (const syntax::File& file : parsed.files) {
    for (const syntax::Constant& constant : file.constants) names.push_back(constant.name.text);
  }
  for (const tkw_define& define : defines) {
    if (std::ranges::count(names, std::string_view(define.name)) == 0) {
      throw ArgumentError(
          fmt::format("{} has no parameter '{}', nor a constant of that name", source.name.text, define.name));
    }
  }
}

tkw_module* specialise(const tkw_kernel& kernel, const tkw_specialise_options& options) {
  if (!kernel.jit) {
    if (options.define_count == 0) return nullptr;
    throw ArgumentError(fmt::format("{} has no parameter '{}', and its constants were fixed when it was compiled",
                                    kernel.signature.name, required(options.defines, "defines")->name));
  }
  Origin origin = origin_of(kernel, "another setting");
  Diagnostics diagnostics;
  std::vector<FileId> files;
  sema::Input input = origin.input;
  input.defines.clear();
  const sema::Parsed parsed = sema::load(input, files, diagnostics).value();
  const syntax::Kernel& source = *std::ranges::find_if(
      parsed.files.front().kernels, [&](const syntax::Kernel& each) { return each.name.text == origin.input.kernel; });

  const Defines before = origin.input.defines;
  add_defines(origin.input, options.defines, options.define_count);
  check_names(parsed, source, {options.defines, options.define_count});
  if (const auto types = names_in(options.types))
    origin.input.defines.merge(inferred_types(source, kernel.signature, origin.input.defines, *types));
  return origin.input.defines == before ? nullptr : compile(std::move(origin));
}

}  // namespace
}  // namespace tkw::api

tkw_error* tkw_specialise(const tkw_kernel* kernel, const tkw_specialise_options* options, tkw_module** module) {
  using tkw::api::required;
  return tkw::api::guarded([&] {
    *required(module, "module") = nullptr;
    *module = tkw::api::specialise(*required(kernel, "kernel"), tkw::api::read_options(options));
  });
}
