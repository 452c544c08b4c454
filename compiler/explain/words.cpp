#include "compiler/explain/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <set>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/spelling.h"
#include "compiler/passes/context.h"

namespace tkw::explain {
namespace {

std::string sizes_text(const Kernel& kernel, const PerDim& sizes) {
  std::vector<std::string> parts;
  for (const auto& [dim, size] : sizes) parts.push_back(fmt::format("{}={}", kernel[dim].name, size));
  return joined(parts);
}

std::string plain_instruction(const Op& access) {
  switch (access.code) {
    case Opcode::Store: return "st.global";
    case Opcode::Atomic:
      return access.attributes.buffer ? "red.shared, then red.global"
             : access.results.empty() ? "red.global"
                                      : "atom.global";
    case Opcode::SharedLoad: return "ld.shared";
    case Opcode::SharedStore: return "st.shared";
    case Opcode::CopyIn: return "ld.global and st.shared";
    default: return "ld.global";
  }
}

/// The name of the tile in a buffer, if it has one.
std::string name_of_buffer(const Kernel& kernel, BufferId buffer) {
  const std::string& description = kernel.buffers[buffer].name;
  return description.starts_with('`') ? description.substr(1, description.rfind('`') - 1) : "";
}

}  // namespace

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string bytes_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 9999 ? fmt::format("{:.4g} KiB", kibibytes) : fmt::format("{:.1f} MiB", kibibytes / 1024);
}

std::string time_text(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:.1f} us", seconds * 1e6) : fmt::format("{:.2f} ms", seconds * 1e3);
}

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (!item.empty() && std::ranges::count(list, item) == 0) list.push_back(item);
}

std::string joined(const std::vector<std::string>& list, std::string_view separator) {
  return fmt::format("{}", fmt::join(list, separator));
}

std::string type_text(const Kernel& kernel, Type type) {
  if (type.is_scalar()) return std::string(name_of(type.element));
  return fmt::format("{}[{}]", name_of(type.element), sizes_text(kernel, analysis::sizes_of(kernel, type.dims)));
}

std::string layout_text(const Kernel& kernel, const Layout& layout) {
  return to_string(layout, [&](DimId dim) { return dim ? kernel[dim].name : "*"; });
}

std::string name_of_product(const Kernel& kernel, const Structure& structure, const Op& product) {
  std::deque<ValueId> pending = {product.result()};
  for (std::set<ValueId> seen; !pending.empty(); pending.pop_front()) {
    const ValueId value = pending.front();
    if (!kernel[value].name.empty()) return kernel[value].name;
    if (!seen.insert(value).second) continue;
    for (const OpId id : structure.users(value)) {
      const Op& user = kernel[id];
      const bool awaits = user.code == Opcode::Await && user.operands[0] == value && !user.results.empty();
      if (awaits || is_elementwise(user.code)) pending.push_back(user.result());
    }
  }
  return {};
}

std::string instruction_of(const Op& product) {
  const MmaShape& shape = product.attributes.product.shape;
  return fmt::format("{}.m{}n{}k{}", word_of(kFamilyWords, shape.family), shape.m, shape.n, shape.k);
}

std::string method_of(const Kernel& kernel, const Op& access) {
  const Transfer& transfer = access.attributes.transfer;
  const std::string_view matrix = access.code == Opcode::SharedLoad ? "ldmatrix" : "stmatrix";
  const std::string vector = transfer.vector > 1 && transfer.dim
                                 ? fmt::format(", {} along {}", transfer.vector, kernel[transfer.dim].name)
                                 : ", one element each";
  switch (transfer.method) {
    case Transfer::Method::Plain: return plain_instruction(access) + vector;
    case Transfer::Method::CpAsync: return "cp.async" + vector;
    case Transfer::Method::Matrix: return fmt::format("{}.x{}", matrix, transfer.vector);
    case Transfer::Method::MatrixTransposed: return fmt::format("{}.x{}.trans", matrix, transfer.vector);
    case Transfer::Method::Tma: break;
  }
  const bool adds = access.attributes.combines;
  return fmt::format("TMA{}{}, boxes of {}", adds ? " reduction" : "", transfer.multicast ? " multicast" : "",
                     sizes_text(kernel, transfer.box));
}

std::string name_of_value(const Kernel& kernel, ValueId value) {
  if (!kernel[value].name.empty()) return kernel[value].name;
  const Op& def = kernel.def(value);
  if (def.attributes.channel && !def.attributes.text.empty()) return def.attributes.text;
  if (kernel[value].home == Home::Shared) return name_of_buffer(kernel, analysis::buffer_of(kernel, value));
  if (def.code == Opcode::SharedLoad) return name_of_value(kernel, def.operands[0]);
  return def.code == Opcode::Load && kernel[value].home != Home::None ? kernel[def.attributes.param].name : "";
}

std::string label_of(const Kernel& kernel, ValueId value) {
  const std::string name = name_of_value(kernel, value);
  return name.empty() ? type_text(kernel, kernel.type(value)) : name;
}

std::string names_in_channel(const Kernel& kernel, ChannelId channel) {
  std::vector<std::string> names;
  for (const BufferId tile : kernel.channels[channel].tiles) add_once(names, name_of_buffer(kernel, tile));
  if (kernel.channels[channel].route == Channel::Route::FromProducts) return "a sum";
  if (kernel.channels[channel].route == Channel::Route::ToProducts) return "an operand";
  return names.empty() ? "an exchange" : joined(names);
}

std::string names_in_slot(const Kernel& kernel, const Op& op) {
  if (!op.attributes.channel) return {};
  return op.attributes.text.empty() ? names_in_channel(kernel, op.attributes.channel) : op.attributes.text;
}

}  // namespace tkw::explain
