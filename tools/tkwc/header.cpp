#include "tools/tkwc/header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "runtime/launch/describe.h"
#include "runtime/module/checksum.h"
#include "runtime/module/forms.h"
#include "runtime/module/manifest.h"
#include "runtime/module/program.h"

namespace tkw::tool {
namespace {

/// C++'s words, and those that the generated functions use.
constexpr std::string_view kTakenNames =
    " alignas alignof and and_eq asm auto bitand bitor break case catch char char8_t char16_t char32_t class compl "
    "concept consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do "
    "double dynamic_cast enum explicit export extern float friend goto inline int long mutable namespace new noexcept "
    "not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires short signed "
    "sizeof static static_assert static_cast struct switch template this thread_local throw try typedef typeid "
    "typename union unsigned using virtual void volatile wchar_t xor xor_eq stream ";

std::string identifier(const std::string& name) {
  return kTakenNames.find(" " + name + " ") == std::string_view::npos ? name : name + "_";
}

std::string type_of(Element element) {
  if (element == Element::Bool) return "bool";
  if (element >= Element::TF32) return element == Element::F64 ? "double" : "float";
  if (is_float(element)) return fmt::format("::tkw::{}", name_of(element));
  return fmt::format("{}int{}_t", is_unsigned(element) ? "u" : "", 8 * storage_bytes(element));
}

std::string type_of(const Parameter& parameter) {
  if (!parameter.is_tensor) return is_float(parameter.element) ? "double" : type_of(parameter.element);
  std::string tensor = fmt::format("::tkw::Tensor<{}{}, {}>", parameter.access == Access::In ? "const " : "",
                                   type_of(storage_of(parameter.element)), parameter.dims.size());
  if (parameter.is_list) tensor = "std::vector<" + tensor + ">";
  return "const " + (parameter.optional ? "std::optional<" + tensor + ">" : tensor) + "&";
}

std::string literal(const Number& number) {
  if (number == Number(INT64_MIN)) return "INT64_MIN";
  if (std::isnan(to_real(number))) return "NAN";
  if (std::isinf(to_real(number))) return to_real(number) < 0 ? "-INFINITY" : "INFINITY";
  return to_string(number);
}

std::string string_literal(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '\n') {
      quoted += "\\n\"\n    \"";
    } else if (c < ' ' || c > '~' || c == '"' || c == '\\' || c == '?') {
      quoted += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      quoted += c;
    }
  }
  return quoted + "\"";
}

/// A program's function also takes a workspace, and a second one gives its size.
std::string function_for(const Signature& signature, bool is_program, const std::string& detail) {
  size_t required = signature.parameters.size();
  while (required > 0 && (signature.parameters[required - 1].value || signature.parameters[required - 1].optional))
    --required;
  std::vector<std::string> source;
  std::vector<std::string> names;
  std::string parameters;
  for (const Parameter& parameter : signature.parameters) {
    const std::string fallback = names.size() < required ? ""
                                 : parameter.value       ? " = " + literal(*parameter.value)
                                                         : " = std::nullopt";
    source.push_back(describe(signature, parameter));
    names.push_back(is_program && parameter.name == "workspace" ? "workspace_" : identifier(parameter.name));
    parameters += fmt::format("{} {}{}, ", type_of(parameter), names.back(), fallback);
  }
  const auto function = [&](std::string_view heading, std::string_view statement) {
    return fmt::format("inline {} {{\n  static const ::tkw::Kernel kernel = {}::get().kernel(\"{}\");\n  {};\n}}\n",
                       heading, detail, signature.name, statement);
  };
  const std::string arguments = fmt::format("std::vector<::tkw::Argument>{{{}}}", fmt::join(names, ", "));
  std::string text =
      fmt::format("\n/// {} {}({})\n", is_program ? "program" : "kernel", signature.name, fmt::join(source, ", "));
  text += function(fmt::format("void {}({}void* stream = nullptr{})", identifier(signature.name), parameters,
                               is_program ? ", ::tkw::Workspace workspace = {}" : ""),
                   fmt::format("kernel.launch({}, stream{})", arguments, is_program ? ", workspace" : ""));
  if (!is_program) return text;
  return text + function(fmt::format("size_t {}_workspace_size({})", signature.name,
                                     parameters.substr(0, parameters.size() - 2)),
                         fmt::format("return kernel.workspace_size({})", arguments));
}

}  // namespace

std::string make_header(const std::string& module, const std::string& scope) {
  const std::string detail = fmt::format("module_{:016x}", checksum(module));
  std::string functions;
  const Manifest manifest = read_manifest(module);
  for (const KernelManifest& kernel : manifest.kernels) {
    if (!kernel.stage && !is_form(kernel.signature.name)) functions += function_for(kernel.signature, false, detail);
  }
  for (const auto& program : manifest.programs) {
    if (program->is_exported && !is_form(program->signature.name))
      functions += function_for(program->signature, true, detail);
  }
  return fmt::format(R"(// Generated by tkwc.
#pragma once

#include <cmath>
#include <tkw/runtime.hpp>

namespace {0} {{
namespace {1} {{
inline const ::tkw::Module& get();
}}
{2}
inline const ::tkw::Module& {1}::get() {{
  static const ::tkw::Module loaded = ::tkw::Module::load(
    {3});
  return loaded;
}}

}}  // namespace {0}
)",
                     scope, detail, functions, string_literal(module));
}

}  // namespace tkw::tool
