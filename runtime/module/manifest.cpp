// A module opens with two comment lines: "// tkw manifest " and the JSON, then "// tkw checksum " and that of the JSON.

#include "runtime/module/manifest.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/module/checksum.h"
#include "runtime/module/error.h"
#include "runtime/module/json.h"

namespace tkw {
namespace {

using namespace json;  // NOLINT(google-build-using-namespace)

/// Version 2 adds programs, and 3 lists.
constexpr int kVersion = 3;
constexpr std::string_view kManifestPrefix = "// tkw manifest ";

std::string checksum_line(std::string_view json) { return fmt::format("// tkw checksum {:016x}", checksum(json)); }

// Writing.

Json encode_argument(const EntryArgument& argument) {
  if (const auto* pointer = std::get_if<PointerArgument>(&argument)) return {{"pointer", pointer->parameter}};
  if (const auto* scalar = std::get_if<ScalarArgument>(&argument)) return {{"scalar", scalar->parameter}};
  if (const auto* computed = std::get_if<FormulaArgument>(&argument))
    return {{"formula", encode_formula(computed->formula)}};
  if (const auto* word = std::get_if<NeighbourhoodArgument>(&argument)) return {{"neighbourhood", word->index}};
  const auto& map = std::get<TensorMapSpec>(argument);
  Json json = {{"tensor_map", map.parameter}, {"axes", map.axes}, {"box", map.box}, {"swizzle", map.swizzle_bytes}};
  if (!map.steps.empty()) json["steps"] = map.steps;
  return json;
}

Json encode_variant(const Variant& variant) {
  Json json = {{"entry", variant.entry},
               {"conditions", encode_list(variant.conditions, encode_formula)},
               {"symbols", variant.symbols},
               {"clusters", encode_formula(variant.clusters)},
               {"cluster_size", encode_formula(variant.cluster_size)},
               {"persistent", variant.persistent},
               {"overlaps", variant.overlaps},
               {"threads", variant.threads},
               {"shared_bytes", variant.shared_bytes},
               {"arguments", encode_list(variant.arguments, encode_argument)}};
  if (variant.is_joined) json["joined"] = true;
  if (variant.items > 0) json["items"] = variant.items;
  return json;
}

Json encode_kernel(const KernelManifest& kernel) {
  Json json = encode_signature(kernel.signature);
  json["variants"] = encode_list(kernel.variants, encode_variant);
  if (kernel.stage) json["stage"] = *kernel.stage;
  return json;
}

/// The first that has all that the module uses, so that older runtimes load it if they can.
int version_of(const Manifest& manifest) {
  const auto has_lists = [](const KernelManifest& each) { return each.signature.has_lists(); };
  const auto is_stage = [](const KernelManifest& each) { return each.stage.has_value(); };
  if (std::ranges::any_of(manifest.kernels, has_lists)) return 3;
  return std::ranges::any_of(manifest.kernels, is_stage) || !manifest.programs.empty() ? 2 : 1;
}

// Reading.

EntryArgument decode_argument(const Json& json) {
  if (json.contains("pointer")) return PointerArgument{decode_count(json["pointer"])};
  if (json.contains("scalar")) return ScalarArgument{decode_count(json["scalar"])};
  if (json.contains("formula")) return FormulaArgument{decode_formula(json["formula"])};
  if (json.contains("neighbourhood")) return NeighbourhoodArgument{decode_count(json["neighbourhood"])};
  return TensorMapSpec{.parameter = decode_count(json.at("tensor_map")),
                       .axes = decode_list(json.at("axes"), decode_count),
                       .box = decode_list(json.at("box"), decode_count),
                       .steps = decode_list(json.value("steps", Json::array()), decode_count),
                       .swizzle_bytes = decode_count(json.at("swizzle"))};
}

std::map<std::string, int64_t> decode_symbols(const Json& json) {
  require_intact(json.is_object(), "the symbols are not an object");
  std::map<std::string, int64_t> symbols;
  for (const auto& item : json.items()) symbols[item.key()] = decode_integer(item.value());
  return symbols;
}

Variant decode_variant(const Json& json) {
  return {.entry = json.at("entry"),
          .conditions = decode_list(json.at("conditions"), decode_formula),
          .symbols = decode_symbols(json.at("symbols")),
          .clusters = decode_formula(json.at("clusters")),
          .cluster_size = decode_formula(json.at("cluster_size")),
          .persistent = json.at("persistent"),
          .overlaps = json.value("overlaps", false),
          .is_joined = json.value("joined", false),
          .threads = decode_count(json.at("threads")),
          .shared_bytes = decode_count(json.at("shared_bytes")),
          .arguments = decode_list(json.at("arguments"), decode_argument),
          .items = json.contains("items") ? decode_count(json["items"]) : 0};
}

KernelManifest decode_kernel(const Json& json) {
  KernelManifest kernel{decode_signature(json), decode_list(json.at("variants"), decode_variant)};
  if (json.contains("stage")) kernel.stage = decode_count(json["stage"]);
  return kernel;
}

std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

}  // namespace

bool are_alike(const Signature& first, const Signature& second) {
  return encode_signature(first) == encode_signature(second);
}

std::string write_manifest(const Manifest& manifest) {
  Json json = {{"version", version_of(manifest)},
               {"target", manifest.target},
               {"kernels", encode_list(manifest.kernels, encode_kernel)}};
  for (const auto& program : manifest.programs) json["programs"].push_back(encode_program(*program));
  if (manifest.has_fallback) json["fallback"] = true;
  // Printable ASCII alone, so that no name can end the comment.
  const std::string text = json.dump(-1, ' ', true, Json::error_handler_t::replace);
  return fmt::format("{}{}\n{}\n", kManifestPrefix, text, checksum_line(text));
}

Manifest read_manifest(std::string_view module) {
  std::string_view text = take_line(module);
  if (!text.starts_with(kManifestPrefix)) throw Error("not a TKW module: it does not open with a manifest");
  text.remove_prefix(kManifestPrefix.size());
  try {
    const Json json = Json::parse(text, nullptr, false);
    require_intact(json.is_object(), "its manifest is not JSON");
    const int version = decode_count(json.at("version"));
    if (version > kVersion) {
      throw Error(fmt::format(
          "the module is newer than this runtime: its manifest has version {}, and version {} is the last known here",
          version, kVersion));
    }
    require_intact(take_line(module) == checksum_line(text), "its manifest does not match its checksum");
    Manifest manifest{.target = json.at("target"),
                      .kernels = decode_list(json.at("kernels"), decode_kernel),
                      .has_fallback = json.value("fallback", false)};
    if (json.contains("programs")) {
      for (program::Definition& program : decode_list(json["programs"], decode_program))
        manifest.programs.push_back(std::make_shared<program::Definition>(std::move(program)));
    }
    validate(manifest);
    return manifest;
  } catch (const Json::exception& fault) {
    throw Error(fmt::format("the module is damaged: {}", fault.what()));
  }
}

}  // namespace tkw
