#include "compiler/lower/global_access.h"
#include "compiler/support/internal_error.h"

namespace tkw::lower {
namespace {

/// The register whose element `point` repeats, or else itself.
Point source_of(const Transfer& transfer, Point point) {
  for (const auto& [dim, run] : transfer.box) point[dim] -= point[dim] % run;
  return point;
}

std::vector<Point> distinct_vectors(const Op& load) {
  const Transfer& transfer = load.attributes.transfer;
  std::vector<Point> firsts = register_points(load.attributes.layout, transfer.dim, transfer.vector);
  std::erase_if(firsts, [&](const Point& first) { return source_of(transfer, first) != first; });
  return firsts;
}

/// A thread's registers, of which only those that the vectors at `firsts` fill are set.
Words load_vectors(Emitter& e, const Op& op, std::span<const Point> firsts) {
  const Layout& layout = op.attributes.layout;
  const Transfer& transfer = op.attributes.transfer;
  const Origin origin = e.threads.origin(layout);
  const Vector vector(e, e.kernel[op.attributes.param].element, transfer.vector);
  const std::vector<Words> loaded = GlobalAccess(e, op, origin).load(firsts, vector);
  Words registers(layout.size(Axis::Register));
  for (size_t i = 0; i < firsts.size(); ++i)
    scatter(registers, layout, firsts[i], transfer.dim, vector.unpack(loaded[i]));
  for (const Point& point : register_points(layout)) {
    registers[position_of(layout, Axis::Register, point)] =
        registers[position_of(layout, Axis::Register, source_of(transfer, point))];
  }
  return registers;
}

}  // namespace

Word load_element(Emitter& e, const Op& load, const Site& site) {
  return GlobalAccess(e, load, site.origin).load_one(site.offset);
}

void emit_load(Emitter& e, const Op& op) {
  if (op.attributes.transfer.batch > 0) return e.values.define(op.result());
  e.values.set(op.result(), load_vectors(e, op, distinct_vectors(op)));
}

Words load_batch(Emitter& e, const Op& op, const Point& point) {
  const Transfer& transfer = op.attributes.transfer;
  Point first = source_of(transfer, point);
  if (transfer.vector > 1) first[transfer.dim] -= first[transfer.dim] % transfer.vector;
  const std::vector<Point> vectors = distinct_vectors(op);
  const auto found = std::ranges::find(vectors, first);
  ensure(found != vectors.end(), "some vector of a load holds each of its elements");
  const size_t begin = (found - vectors.begin()) / transfer.batch * transfer.batch;
  if (begin > 0) e.code.keep_order();
  return load_vectors(e, op,
                      std::span(vectors).subspan(begin, std::min<size_t>(transfer.batch, vectors.size() - begin)));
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
