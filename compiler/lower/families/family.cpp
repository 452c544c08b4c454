#include "compiler/lower/families/family.h"

#include <fmt/format.h>

#include "compiler/lower/shared_access.h"
#include "compiler/support/internal_error.h"

namespace tkw::lower {
namespace {

FamilyCode code_of(MmaFamily family) {
  switch (family) {
    case MmaFamily::MmaSync: return mma_sync_code();
    case MmaFamily::Wgmma: return wgmma_code();
    case MmaFamily::Tcgen05: return tcgen05_code();
    case MmaFamily::Fma: break;
  }
  throw InternalError("inference left a product without an instruction");
}

}  // namespace

void emit_product(Emitter& e, const Op& op) { code_of(op.attributes.product.shape.family).multiply(e, op); }

/// A target has at most one asynchronous family, and that is its best.
void emit_await(Emitter& e, const Op& op) { code_of(e.target.families().front()).await(e, op); }

Word address_field(Code& code, Word address) { return code.CreateAnd(code.CreateLShr(address, 4), 0x3fff); }

std::pair<Word, uint32_t> matrix_descriptor(Code& code, const Value& tile, const Product& product, Word address) {
  const Factor row = tile.layout[Axis::Offset][0];
  const int next_panel = is_transposed(tile, product) ? linear_offset(tile, moved({}, row.dim, row.size)) : 0;
  const int width = tile.layout.swizzle_bytes;
  const uint32_t mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  return {code.CreateOr(address_field(code, address), next_panel >> 4 << 16), (mode << 30) | (8U * width >> 4)};
}

Word scale_word(Emitter& e, ValueId scales, DimId blocks, const Site& site, int first) {
  const Element element = e.kernel.type(scales).element;
  Words bytes;
  // Past the last block, the elements are zeros.
  for (int block = first; block < first + kScalesInWord; ++block)
    bytes.push_back(
        e.values.at(scales, {site.origin, moved(site.offset, blocks, std::min(block, e.kernel[blocks].size - 1))}));
  Word word = e.arithmetic.pack(bytes, element);
  return element == Element::E8M0 ? word : e.code.CreateAnd(word, 0x7f7f7f7f);
}

std::string scaled_kind(const Kernel& kernel, const Op& product) {
  const int count = product.attributes.product.shape.k / product.attributes.product.scale_block;
  const bool is_wide = bits_of(kernel.type(product.operands[0]).element) == 8;
  return fmt::format("kind::{}.block_scale.scale_vec::{}X",
                     is_wide      ? "mxf8f6f4"
                     : count == 2 ? "mxf4"
                                  : "mxf4nvf4",
                     count);
}

ProductParts::ProductParts(Emitter& e, const Op& op)
    : e_(e),
      op_(op),
      product_(op.attributes.product),
      layout_(op.attributes.layout),
      fragment_(fragment_layout(Fragment::Accumulator, product_.shape, Element::F32, product_.m, product_.n)),
      steps_(box_corners(analysis::sizes_of(e.kernel, type(0).dims - e.kernel.type(op.result()).dims),
                         {{product_.k, product_.shape.k}})) {
  for (const Point& point : register_points(layout_)) {
    if (point[product_.m] % kWaveRows == 0 && point[product_.n] % product_.shape.n == 0) corners_.push_back(point);
  }
}

std::vector<int> ProductParts::registers_at(const Point& corner) const {
  std::vector<int> registers;
  for (const Point& point : register_points(fragment_))
    registers.push_back(position_of(layout_, Axis::Register, corner + point));
  return registers;
}

std::string ProductParts::shape_name() const {
  return fmt::format("m{}n{}k{}", product_.shape.m, product_.shape.n, product_.shape.k);
}

std::string ProductParts::type_names() const {
  return fmt::format("{}.{}.{}", ptx_type(e_.kernel.type(op_.result()).element), ptx_type(type(0).element),
                     ptx_type(type(1).element));
}

std::string_view ProductParts::ptx_type(Element element) {
  if (element == Element::I8) return "s8";
  return element == Element::I32 ? "s32" : name_of(element);
}

}  // namespace tkw::lower
