#include "compiler/gradient/storage.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "compiler/gradient/refusal.h"
#include "compiler/source/naming.h"
#include "compiler/support/limits.h"

namespace tkw::gradient {

Storage::Storage(Algebra& b) : b_(b) {
  for (const OpId id : b.kernel[b.kernel.body].ops) {
    const Op& op = b.kernel[id];
    if (!ir::is_access(op.code)) continue;
    Shape shape{.is_written = op.code != Opcode::Load};
    for (const ValueId index : ir::indices_of(op)) {
      for (const DimId dim : b.dims(index) - shape.dims) shape.order.push_back(dim);
      shape.dims |= b.dims(index);
    }
    // A window has more dimensions than its tensor, and holds each element many times.
    if (shape.order.size() <= ir::indices_of(op).size()) {
      shapes_.push_back(std::move(shape));
    } else if (op.code == Opcode::Store && shape.order.size() == ir::indices_of(op).size() + 1) {
      // Packed rows are written through one. There is still room for a number for each row.
      shape.dims = shape.dims - DimSet{shape.order.back()};
      shape.order.pop_back();
      shape.is_written = false;
      shapes_.push_back(std::move(shape));
    }
  }
}

bool Storage::fits(DimSet dims) const {
  return dims.empty() || std::ranges::any_of(shapes_, [&](const Shape& shape) { return shape.dims.contains(dims); });
}

bool Storage::fits_output(DimSet dims) const {
  return std::ranges::any_of(shapes_,
                             [&](const Shape& shape) { return shape.is_written && shape.dims.contains(dims); });
}

std::vector<DimId> Storage::order_of(DimSet dims) const {
  const auto like = std::ranges::find_if(shapes_, [&](const Shape& shape) { return shape.dims.contains(dims); });
  std::vector<DimId> order;
  for (const DimId dim : dims) order.push_back(dim);
  if (like != shapes_.end()) order = like->order;
  std::vector<DimId> own;
  for (const DimSet part : {dims & units, dims - units})
    std::ranges::copy_if(order, std::back_inserter(own), [&](DimId dim) { return part.contains(dim); });
  return own;
}

OpId Storage::add_home(ValueId value, const std::string& name, const std::vector<DimId>& order) {
  const DimSet dims = b_.dims(value);
  if (dims.size() > limits::kRank)
    throw Refusal{b_.loc, "the gradient of this needs a tensor with too many dimensions", "split the kernel in two"};
  Parameter declared{.name = name, .element = b_.element(value), .access = Access::Out};
  for (const DimId dim : order) {
    if (dims.contains(dim)) declared.dims.push_back(dim.index);
  }
  const ParamId tensor = homes_[value] = b_.add_param(std::move(declared));
  return b_.write(Opcode::Store, tensor, value, {}, b_.own_positions(tensor));
}

ParamId Storage::save(ValueId value) {
  add_home(value, "saved_" + source::name_to_suit(b_.kernel, value), order_of(b_.dims(value)));
  return homes_.at(value);
}

ParamId Storage::keep(ValueId value) {
  return keep(value, "kept_" + source::name_to_suit(b_.kernel, value), order_of(b_.dims(value)));
}

ParamId Storage::keep(ValueId value, const std::string& name, const std::vector<DimId>& order) {
  if (!homes_.contains(value)) {
    const OpId store = add_home(value, name, order);
    temps_[homes_.at(value)] = store;
  }
  return homes_.at(value);
}

void Storage::replace_write(OpId old, OpId write) {
  if (const auto temp = temps_.find(b_.kernel[old].attributes.param); temp != temps_.end()) temp->second = write;
}

ParamId Storage::accumulate(const std::vector<DimId>& axes, ValueId data, const std::vector<ValueId>& indices,
                            const std::string& name) {
  Parameter declared{.name = name, .element = b_.element(data), .access = Access::InOut};
  for (const DimId dim : axes) declared.dims.push_back(dim.index);
  const ParamId tensor = b_.add_param(std::move(declared));
  temps_[tensor] = b_.write(Opcode::Atomic, tensor, data, {}, indices);
  return tensor;
}

OpId Storage::add_up(ValueId sum, ValueId parts, const std::map<DimId, ValueId>& positions) {
  const std::vector<DimId> axes = order_of(b_.dims(sum));
  std::vector<ValueId> indices;
  indices.reserve(axes.size());
  for (const DimId dim : axes) indices.push_back(positions.contains(dim) ? positions.at(dim) : b_.position(dim));
  return temps_.at(homes_[sum] = accumulate(axes, parts, indices, "sums"));
}

}  // namespace tkw::gradient
