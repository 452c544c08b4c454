#include "compiler/lower/global_access.h"

namespace tkw::lower {

Word load_element(Emitter& e, const Op& load, const Site& site) {
  return GlobalAccess(e, load, site.origin).load_one(site.offset);
}

void emit_load(Emitter& e, const Op& op) {
  const Layout& layout = op.attributes.layout;
  const Transfer& transfer = op.attributes.transfer;
  const Origin origin = e.threads.origin(layout);
  const Vector vector(e, e.kernel[op.attributes.param].element, transfer.vector);
  GlobalAccess access(e, op, origin);
  Words registers(layout.size(Axis::Register));
  const std::vector<Point> firsts = register_points(layout, transfer.dim, transfer.vector);
  const auto source_of = [&](Point point) {
    for (const auto& [dim, run] : transfer.box) point[dim] -= point[dim] % run;
    return point;
  };
  std::vector<Point> distinct;
  std::ranges::copy_if(firsts, std::back_inserter(distinct), [&](const Point& at) { return source_of(at) == at; });
  const std::vector<Words> loaded = access.load(distinct, vector);
  for (size_t i = 0; i < distinct.size(); ++i)
    scatter(registers, layout, distinct[i], transfer.dim, vector.unpack(loaded[i]));
  for (const Point& point : register_points(layout))
    registers[position_of(layout, Axis::Register, point)] =
        registers[position_of(layout, Axis::Register, source_of(point))];
  e.values.set(op.result(), std::move(registers));
}

void emit_store(Emitter& e, const Op& op) {
  const Layout& layout = op.attributes.layout;
  const Transfer& transfer = op.attributes.transfer;
  const Origin origin = e.threads.origin(layout);
  const Vector vector(e, e.kernel[op.attributes.param].element, transfer.vector);
  GlobalAccess access(e, op, origin);
  Word owner = e.threads.owns(layout);
  for (const Point& first : register_points(layout, transfer.dim, transfer.vector)) access.store(first, vector, owner);
}

}  // namespace tkw::lower
