#include "compiler/sema/inline_ptx.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/operators.h"

namespace tkw::sema {
namespace {

int pack_of(Context& context, const Entity& count) {
  const std::optional<int64_t> pack =
      constant_integer(context, as_tile(context, count), "a number of elements").as_integer();
  if (pack && ir::is_pack(*pack)) return static_cast<int>(*pack);
  context.fail(Diag::BadInlinePtx, count.loc,
               fmt::format("inline PTX takes a power of two of elements, up to {}", ir::kMostPacked));
}

size_t registers_of(Context& context, std::span<const Element> elements, int pack) {
  size_t registers = 0;
  for (const Element element : elements) {
    if (element == Element::Bool && pack > 1)
      context.fail(Diag::BadInlinePtx, context.builder.loc, "a `bool` cannot be packed", "convert it, as in `u8(c)`");
    registers += std::clamp(pack * bits_of(element) / 32, 1, pack);
  }
  return registers;
}

void check_placeholders(Context& context, std::string_view text, size_t results, size_t inputs, SourceLoc loc) {
  for (size_t at = text.find('$'); at != std::string_view::npos; at = text.find('$', at + 2)) {
    if (text.substr(at).starts_with("$$")) continue;
    size_t number = 0;
    const auto parsed = std::from_chars(text.data() + at + 1, text.data() + text.size(), number);
    if (parsed.ec == std::errc() && number < results + inputs) continue;
    context.fail(
        Diag::BadInlinePtx, loc, fmt::format("`{}` names no operand", text.substr(at, parsed.ptr - (text.data() + at))),
        fmt::format(
            "`$0` is the first result and `${}` the first input, and this has {} registers; `$$` is a dollar sign",
            results, results + inputs));
  }
}

/// An open statement would run on into the compiler's own PTX, and be blamed on that.
void check_ending(Context& context, std::string_view text, SourceLoc loc) {
  const size_t last = text.find_last_not_of(" \t\n");
  const bool has_comment = text.find('/') != std::string_view::npos;
  if (last != std::string_view::npos &&
      (has_comment || std::string_view(";}:").find(text[last]) != std::string_view::npos))
    return;
  context.fail(Diag::BadInlinePtx, loc, "this PTX does not end with a whole instruction", "end each one with `;`");
}

}  // namespace

Entity call_ptx(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  const auto* several = arguments[0].as<Entity::Tuple>();
  std::vector<Element> results;
  for (const Entity& type : several != nullptr && !several->empty() ? Arguments(*several) : arguments.first(1))
    results.push_back(as_value_type(context, type));
  ir::Assembly assembly{results.size() > 1 ? results : std::vector<Element>()};
  Arguments rest = arguments.subspan(1);
  if (rest.size() > 1 && rest[0].as<Tile>() != nullptr) {
    assembly.pack = pack_of(context, rest[0]);
    rest = rest.subspan(1);
  }
  const std::string& text = as_string(context, rest[0]);

  std::vector<ValueId> inputs;
  std::vector<Element> elements;
  DimSet dims;
  for (const Entity& input : rest.subspan(1)) {
    const Type type = context.kernel.type(inputs.emplace_back(settle(context, as_tile(context, input))));
    elements.push_back(type.element);
    dims |= type.dims;
  }
  const size_t written = registers_of(context, results, assembly.pack);
  check_placeholders(context, text, written, registers_of(context, elements, assembly.pack), rest[0].loc);
  check_ending(context, text, rest[0].loc);

  Entity::Tuple values;
  for (const Element element : results) {
    context.spend(results.size() + inputs.size(), rest[0].loc);
    const ir::Attributes attributes{.number = std::ssize(values), .text = text, .assembly = assembly};
    values.push_back(
        {typed(context, context.builder.value(Opcode::Ptx, inputs, {element, dims}, attributes)), context.builder.loc});
  }
  return values.size() == 1 ? values[0] : Entity{std::move(values)};
}

}  // namespace tkw::sema
