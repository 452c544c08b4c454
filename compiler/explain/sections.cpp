#include "compiler/explain/sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/explain/names.h"
#include "compiler/explain/words.h"
#include "compiler/ir/printer.h"
#include "compiler/support/arithmetic.h"

namespace tkw::explain {
namespace {

using Cells = std::vector<std::string>;

/// A row for each operation that `describe` gives cells for, once for each line of source.
template <typename Describe>
std::vector<Section::Row> rows_of(const Kernel& kernel, const Describe& describe) {
  std::vector<Section::Row> rows;
  std::set<std::tuple<FileId, int, Cells>> seen;
  walk(kernel, kernel.body, [&](OpId id) {
    const Op& op = kernel[id];
    Cells cells = describe(op);
    if (!cells.empty() && seen.emplace(op.loc.file, op.loc.line, cells).second)
      rows.push_back({op.loc, std::move(cells)});
  });
  return rows;
}

std::string cut_of(const Kernel& kernel, const Dim& dim) {
  if (dim.twin_of) return "like " + kernel[dim.twin_of].name;
  Cells cuts;
  if (dim.ragged) cuts.emplace_back("ragged");
  if (dim.split)
    cuts.push_back(dim.split_into ? "workgroups, into " + to_string(kernel, *dim.split_into) : "workgroups");
  if (dim.stepped) cuts.emplace_back("loop steps");
  if (cuts.empty()) return dim.size > 0 ? "whole" : "subscripted";
  return joined(cuts);
}

std::string home_of(const Value& value) {
  if (value.type.is_scalar() && value.home != Home::Shared) return "scalar";
  if (value.home == Home::None) return "computed at each use";
  if (value.home == Home::Shared) return "shared";
  if (value.home == Home::Tensor) return "tensor memory";
  const int64_t bytes = int64_t{value.layout.size(Axis::Register)} * analysis::shared_bytes_of(value.type.element);
  return count_of(ceil_div(bytes, 4), "register");
}

std::string operand_text(const Kernel& kernel, ValueId operand) {
  const std::string name = name_of_value(kernel, operand);
  return fmt::format("{}{}", name.empty() ? "" : name + " in ",
                     kernel[operand].home == Home::Shared || kernel[operand].home == Home::Tensor
                         ? home_of(kernel[operand])
                         : "registers");
}

Cells transfer_cells(const Kernel& kernel, const Op& op) {
  const std::string tensor = op.attributes.param ? kernel[op.attributes.param].name : "";
  switch (op.code) {
    case Opcode::Load: return {tensor, "global to registers", method_of(kernel, op)};
    case Opcode::Store:
    case Opcode::Atomic: return {tensor, "registers to global", method_of(kernel, op)};
    case Opcode::CopyIn: return {tensor, "global to shared", method_of(kernel, op)};
    case Opcode::CopyOut: return {tensor, "registers to shared to global", method_of(kernel, op)};
    case Opcode::SharedLoad: return {label_of(kernel, op.operands[0]), "shared to registers", method_of(kernel, op)};
    case Opcode::SharedStore:
      return {label_of(kernel, op.operands[1]),
              op.attributes.remote ? "registers to the cluster" : "registers to shared", method_of(kernel, op)};
    default: return {};
  }
}

Cells barrier_cells(const Kernel& kernel, const Op& op) {
  const std::string tiles = names_in_slot(kernel, op);
  switch (op.code) {
    case Opcode::Barrier:
      return {op.attributes.reach == ir::Reach::Block ? "barrier" : "cluster barrier", op.attributes.text};
    case Opcode::ProxyFence: return {"proxy fence", op.attributes.text};
    case Opcode::Wait:
      return {"full mbarrier", fmt::format("read after write of `{}`: the slot must have landed", tiles)};
    case Opcode::Acquire:
      return {"empty mbarrier", fmt::format("write after read of `{}`: every wave{} must have released the slot", tiles,
                                            kernel.channels[op.attributes.channel].multicast ? " of the cluster" : "")};
    case Opcode::Await:
      if (kernel[op.operands[0]].home == Home::Tensor) return {};
      return {fmt::format("wgmma wait, {} left", op.attributes.in_flight),
              op.results.empty() ? "write after read of its operands: the product must end before they are released"
                                 : "read after write of the accumulator: the product must end before threads use it"};
    case Opcode::TakeTurn: return {"turn barrier", "none: it makes the wave groups alternate on the tensor cores"};
    case Opcode::CopyOut:
      return {"proxy fence, bulk wait",
              fmt::format("TMA reads a piece of `{}` after the wave writes it, and before the wave reuses its slot",
                          kernel[op.attributes.param].name)};
    case Opcode::DrainStores: return {"bulk wait", "TMA must have read the last pieces before the block ends"};
    default: return {};
  }
}

}  // namespace

Section dimensions_of(const Kernel& kernel) {
  Section section{"Dimensions", {"dimension", "cut across", "tile"}};
  for (const Dim& dim : kernel.dims) {
    if (!dim.loc.file && dim.name.starts_with('_')) continue;
    std::string tile = dim.size > 0 ? std::to_string(dim.size) : dim.split || dim.stepped ? "1" : "";
    if (dim.padded > dim.size) tile += fmt::format(", padded to {}", dim.padded);
    section.rows.push_back({.cells = {dim.name, cut_of(kernel, dim), tile}});
  }
  return section;
}

Section values_of(const Kernel& kernel, const Kernel& source) {
  Section section{"Values", {"value", "type", "home", "layout"}};
  section.note = "Registers are for each thread. `N:4x2` is a digit of 4 values that steps 2 along N, and `*` repeats.";
  std::set<Cells> seen;
  walk(kernel, kernel.body, [&](OpId id) {
    for (const ValueId result : kernel[id].results) {
      const Value& value = kernel[result];
      Cells cells = {name_of_value(kernel, result), type_text(kernel, value.type), home_of(value),
                     layout_text(kernel, value.layout)};
      if (!cells[0].empty() && seen.insert(cells).second) section.rows.push_back({kernel[id].loc, std::move(cells)});
    }
  });
  // A constant that starts a `var` is not where it lives.
  std::set<std::string> stored;
  for (const Section::Row& row : section.rows) {
    if (!row.cells[3].empty()) stored.insert(row.cells[0]);
  }
  const std::map<std::string, std::string> carried = carried_names(source);
  for (Section::Row& row : section.rows) {
    if (stored.contains(row.cells[0]) || !carried.contains(row.cells[0])) continue;
    const auto is_its_value = [&](const Section::Row& other) {
      return other.cells[0] == carried.at(row.cells[0]) && !other.cells[3].empty();
    };
    if (const auto value = std::ranges::find_if(section.rows, is_its_value); value != section.rows.end())
      std::ranges::copy(value->cells.begin() + 1, value->cells.end(), row.cells.begin() + 1);
  }
  std::erase_if(section.rows,
                [&](const Section::Row& row) { return row.cells[3].empty() && stored.contains(row.cells[0]); });
  sort_by(section.rows, [](const Section::Row& row) { return std::pair(row.loc.file, row.loc.line); });
  return section;
}

Section products_of(const Kernel& kernel) {
  const Structure structure(kernel);
  const auto describe = [&](const Op& op) -> Cells {
    if (!analysis::on_tensor_cores(op)) return {};
    const Product& product = op.attributes.product;
    return {name_of_product(kernel, structure, op), instruction_of(op), operand_text(kernel, op.operands[0]),
            operand_text(kernel, op.operands[1]),
            fmt::format("{} along {}, {} along {}", product.m_waves, kernel[product.m].name, product.n_waves,
                        kernel[product.n].name)};
  };
  return {"Products", {"result", "instruction", "A", "B", "waves"}, rows_of(kernel, describe)};
}

Section transfers_of(const Kernel& kernel) {
  return {"Data movement", {"tile", "path", "instruction"}, rows_of(kernel, [&](const Op& op) {
            return transfer_cells(kernel, op);
          })};
}

Section barriers_of(const Kernel& kernel) {
  return {
      "Synchronisation", {"by", "hazard"}, rows_of(kernel, [&](const Op& op) { return barrier_cells(kernel, op); })};
}

std::vector<Allocation> allocations_of(const Kernel& kernel) {
  std::vector<Allocation> all;
  for (const BufferId id : kernel.buffers.ids()) {
    const Buffer& buffer = kernel.buffers[id];
    if (buffer.offset < 0 || buffer.bytes == 0) continue;
    Allocation& allocation = all.emplace_back(Allocation{buffer.name, buffer.offset, buffer.bytes});
    for (const ChannelId channel : kernel.channels.ids()) {
      if (kernel.channels[channel].barriers == id)
        allocation.name = fmt::format("mbarriers of `{}`", names_in_channel(kernel, channel));
      if (std::ranges::count(kernel.channels[channel].tiles, id) > 0) allocation.slots = kernel.channels[channel].depth;
    }
  }
  sort_by(all, &Allocation::offset);
  return all;
}

}  // namespace tkw::explain
