#include "compiler/lower/fragments.h"

#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_transfer.h"
#include "compiler/lower/shared_access.h"

namespace tkw::lower {

namespace {

/// An instruction takes consecutive registers, so one `ldmatrix` should fill them in its order.
SharedTransfer read_shared(Emitter& e, ValueId tile, const Layout& layout, const Product& product, Fragment which) {
  const Factor rows{which == Fragment::A ? product.m : product.n, 2, 8};
  const Factor halves{product.k, 2, product.shape.k / 2};
  return {e,
          e.kernel[tile],
          e.values.scalar(tile),
          layout,
          analysis::shared_transfer(layout, e.kernel[tile], true),
          which == Fragment::A ? std::array{rows, halves} : std::array{halves, rows}};
}

}  // namespace

void emit_fragments(Emitter& e, const Op& op) {
  const Product& product = op.attributes.product;
  const DimSet dims = e.kernel.type(op.operands[0]).dims;
  const Value& result = e.kernel[op.result()];
  SharedTransfer reader = read_shared(e, op.operands[0], op.attributes.layout, product,
                                      dims.contains(product.m) ? Fragment::A : Fragment::B);
  const Point corner = box_corners(analysis::sizes_of(e.kernel, dims - result.type.dims),
                                   {{product.k, product.shape.k}})[op.attributes.integer()];
  Words registers;
  for (const Point& point : register_points(result.layout))
    registers.push_back(reader.read(moved(corner + point, product.k, point[op.attributes.dims[0]])));
  e.values.set(op.result(), std::move(registers));
}

FragmentReader fragment_reader(Emitter& e, const Op& op, Fragment which) {
  const Product& product = op.attributes.product;
  const ValueId value = op.operands[which == Fragment::A ? 0 : 1];
  const Value& held = e.kernel[value];
  const DimId own = which == Fragment::A ? product.m : product.n;
  const DimId other = which == Fragment::A ? product.n : product.m;
  const Layout layout = analysis::operand_layout(e.kernel, op, which);
  const auto reader = held.home == Home::Shared
                          ? std::make_shared<SharedTransfer>(read_shared(e, value, layout, product, which))
                          : nullptr;
  const std::vector<Point> points =
      register_points(fragment_layout(which, product.shape, held.type.element, own, product.k));
  const Vector vector(e, held.type.element, static_cast<int>(points.size()));
  return [&e, value, reader, points, vector, other, packed = std::map<Point, Words>(),
          origin = e.threads.origin(layout)](Point corner) mutable {
    corner[other] = 0;
    if (const auto found = packed.find(corner); found != packed.end()) return found->second;
    Words elements;
    for (const Point& point : points)
      elements.push_back(reader ? reader->read(corner + point) : e.values.at(value, {origin, corner + point}));
    return packed[corner] = vector.pack(elements);
  };
}

}  // namespace tkw::lower
