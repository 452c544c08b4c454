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
  const std::vector<Words> loaded = access.load(firsts, vector);
  for (size_t i = 0; i < firsts.size(); ++i)
    scatter(registers, layout, firsts[i], transfer.dim, vector.unpack(loaded[i]));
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
