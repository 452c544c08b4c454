// The user's inline PTX. Each of several results is an operation that writes the whole text, and LLVM merges those.

#include <algorithm>

#include "compiler/lower/values.h"

namespace tkw::lower {
namespace {

/// How many of `pack` elements share a register.
int sharing(Element element, int pack) { return std::clamp(32 / bits_of(element), 1, pack); }

/// PTX has no 8-bit registers.
llvm::Type* register_type(Code& code, Element element, int pack) {
  if (sharing(element, pack) > 1) return code.getIntNTy(sharing(element, pack) * bits_of(element));
  llvm::Type* type = llvm_type(code.getContext(), element);
  return type->isIntegerTy(8) ? code.getInt16Ty() : type;
}

}  // namespace

Words Values::inline_ptx(const Op& op, const Origin& origin, std::span<const Point> points) {
  const int pack = op.attributes.assembly.pack;
  Words inputs;
  for (const ValueId operand : op.operands) {
    const Element element = kernel_.type(operand).element;
    const int together = sharing(element, pack);
    Words elements;
    for (const Point& point : points) elements.push_back(at(operand, {origin, point}));
    for (int i = 0; i < pack; i += together) {
      Word word = together > 1 ? arithmetic_.pack(std::span(elements).subspan(i, together), element) : elements[i];
      const bool is_signed = is_integer(element) && !is_unsigned(element);
      inputs.push_back(word->getType()->isIntegerTy(8) ? code_.CreateIntCast(word, code_.getInt16Ty(), is_signed)
                                                       : word);
    }
  }

  const Element own = kernel_.type(op.result()).element;
  const std::vector<Element>& several = op.attributes.assembly.results;
  std::vector<llvm::Type*> outputs;
  size_t first = 0;
  for (int64_t which = 0; const Element element : several.empty() ? std::vector{own} : several) {
    if (which++ == op.attributes.integer()) first = outputs.size();
    outputs.insert(outputs.end(), pack / sharing(element, pack), register_type(code_, element, pack));
  }
  // The text is repeated for each element, so its registers and labels need a scope.
  const Words words = code_.pure_ptx("{\n\t" + op.attributes.text + "\n\t}", inputs, outputs);

  Words elements;
  for (int i = 0; i < pack; ++i) {
    Word word = words[first + (i / sharing(own, pack))];
    const bool is_whole = sharing(own, pack) == 1 && word->getType() == llvm_type(code_.getContext(), own);
    elements.push_back(is_whole ? word : arithmetic_.unpack(word, own, i % sharing(own, pack)));
  }
  return elements;
}

// Registers that are neighbours in the layout's order go together, and the last fills up a pack that is short.
void Values::pack_registers(ValueId value, const Site& site) {
  const Op& op = kernel_.def(value);
  const Layout& layout = kernel_[value].layout;
  const int pack = op.attributes.assembly.pack;
  const int first = position_of(layout, Axis::Register, site.offset) / pack * pack;
  const int count = std::min(pack, layout.size(Axis::Register) - first);
  std::vector<Point> points = {site.offset};
  if (pack > 1) {
    const std::vector<Point> all = register_points(layout);
    points.assign(all.begin() + first, all.begin() + first + count);
    points.resize(pack, all.back());
  }
  const Words elements = inline_ptx(op, site.origin, points);
  for (int i = 0; i < count; ++i) keep(value, first + i, elements[i]);
}

}  // namespace tkw::lower
