#include "compiler/source/expressions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/ir/function.h"
#include "compiler/ir/printer.h"
#include "compiler/sema/conversions.h"
#include "runtime/module/error.h"

namespace tkw::source {
namespace {

using namespace ir;

std::optional<Expression> operator_of(Opcode code, bool on_booleans) {
  switch (code) {
    case Opcode::Or: return on_booleans ? Expression{"||", 1} : Expression{"|", 3};
    case Opcode::And: return on_booleans ? Expression{"&&", 2} : Expression{"&", 5};
    case Opcode::Xor: return Expression{"^", 4};
    case Opcode::Eq: return Expression{"==", 6};
    case Opcode::Ne: return Expression{"!=", 6};
    case Opcode::Lt: return Expression{"<", 7};
    case Opcode::Le: return Expression{"<=", 7};
    case Opcode::Shl: return Expression{"<<", 8};
    case Opcode::Shr: return Expression{">>", 8};
    case Opcode::Add: return Expression{"+", 9};
    case Opcode::Sub: return Expression{"-", 9};
    case Opcode::Mul: return Expression{"*", 10};
    case Opcode::Div: return Expression{"/", 10};
    case Opcode::Mod: return Expression{"%", 10};
    default: return std::nullopt;
  }
}

std::string reduction_of(Opcode combiner) {
  switch (combiner) {
    case Opcode::Add: return "sum";
    case Opcode::Mul: return "prod";
    case Opcode::Max: return "amax";
    case Opcode::Min: return "amin";
    case Opcode::Or: return "any";
    default: return "all";
  }
}

Expression bare(Element element, const Number& number) {
  std::string text = literal(element, number);
  const int precedence = text.starts_with('-') ? Expression::kPrefix : Expression::kAtom;
  return {std::move(text), precedence};
}

Expression choice(const Expression& condition, const Expression& if_true, const Expression& if_false) {
  return {fmt::format("{} ? {} : {}", condition.at(1), if_true.at(1), if_false.text), Expression::kLoosest};
}

std::string tuple(const std::vector<std::string>& parts) {
  return parts.size() == 1 ? parts[0] : "(" + listed(parts) + ")";
}

[[noreturn]] void refuse(const Kernel& kernel, const Op& op) {
  throw Error(fmt::format("`{}` has an operation `{}` that source cannot spell", kernel.name, name_of(op.code)));
}

}  // namespace

void Speller::define(ValueId value, Expression expression) { spellings_[value] = {std::move(expression)}; }
void Speller::name(ValueId value, const std::string& name) { spellings_[value] = {{name}, true}; }

std::string Speller::type_of(ValueId value) const { return to_string(kernel_, kernel_.type(value)); }

ValueId Speller::converted_by(ValueId value) const {
  const Op& op = kernel_.def(value);
  return op.code == Opcode::Convert && !spellings_.at(value).is_name ? op.operands[0] : ValueId();
}

Expression Speller::assigned(ValueId value) const {
  if (is_literal(value)) return bare(kernel_.type(value).element, kernel_.def(value).attributes.number);
  const ValueId source = converted_by(value);
  const bool is_implicit = source && is_float(kernel_.type(source).element) && is_float(kernel_.type(value).element);
  return (*this)[is_implicit ? source : value];
}

std::vector<Expression> Speller::arithmetic(std::span<const ValueId> operands) const {
  const auto is_typed = [&](ValueId x) { return !is_literal(x) && kernel_.def(x).code != Opcode::Symbol; };
  std::vector<Expression> spelled;
  for (const ValueId x : operands) {
    const Element element = kernel_.type(x).element;
    const ValueId source = converted_by(x);
    const auto is_other_float = [&](ValueId other) { return other != x && is_typed(other) && !converted_by(other); };
    const bool is_promoted = source && is_typed(source) &&
                             (sema::promoted(kernel_.type(source).element) == element ||
                              (is_float(element) && kernel_.def(source).code == Opcode::Extent &&
                               std::ranges::any_of(operands, is_other_float)));
    if (is_literal(x) && std::ranges::any_of(operands, is_typed)) {
      spelled.push_back(assigned(x));
    } else {
      spelled.push_back((*this)[is_promoted ? source : x]);
    }
  }
  return spelled;
}

std::vector<std::string> Speller::texts(std::span<const ValueId> values) const {
  std::vector<std::string> all;
  for (const ValueId value : values) all.push_back((*this)[value].text);
  return all;
}

Expression Speller::call(std::string function, const std::vector<std::string>& arguments) {
  if (outer_.has(function)) function = wrappers_.of(function, arguments.size());
  return {fmt::format("{}({})", function, listed(arguments))};
}

Expression Speller::across(const std::string& function, const Op& op, std::vector<std::string> arguments) {
  if (op.code != Opcode::Mma && op.operands.size() > 1 && !constant_of(kernel_, op.operands[kMaskOperand]))
    refuse(kernel_, op);
  if (arguments.empty()) arguments = {arithmetic(std::span(op.operands).first(1))[0].text};
  for (const DimId dim : op.attributes.dims) arguments.push_back(kernel_[dim].name);
  if (op.attributes.reversed || op.code == Opcode::Inverse) arguments.emplace_back("true");
  if (op.code == Opcode::TopK && has_earlier_results(kernel_, op))
    std::ranges::copy(texts(std::span(op.operands).subspan(ir::kEarlierOperand)), std::back_inserter(arguments));
  return call(function, arguments);
}

Expression Speller::leaf(const Op& op) {
  const Attributes& said = op.attributes;
  const Element element = kernel_.type(op.result()).element;
  switch (op.code) {
    case Opcode::Constant:
      if (element == Element::Bool || element == Element::I64) return bare(element, said.number);
      return {fmt::format("{}({})", name_of(element), literal(element, said.number))};
    case Opcode::Symbol: return {kernel_.symbols[said.symbol].name};
    case Opcode::Scalar: return {kernel_[said.param].name};
    case Opcode::Extent: return {kernel_[said.dims[0]].name};
    case Opcode::Position: return {"@" + kernel_[said.dims[0]].name};
    case Opcode::Group: return call("group", {kernel_[said.dims[0]].name});
    default: refuse(kernel_, op);
  }
}

Expression Speller::conversion(const Op& op) const {
  const ValueId x = op.operands[0];
  const Element from = kernel_.type(x).element;
  const Element to = kernel_.type(op.result()).element;
  // Source has no 4-bit value, so it makes this conversion by itself.
  if (bits_of(from) < 8 && (to == Element::F32 ? is_float(from)
                                               : bits_of(to) == 8 && is_integer(from) && is_integer(to) &&
                                                     is_unsigned(from) == is_unsigned(to)))
    return (*this)[x];
  // Arithmetic that is still in 32 bits has to wrap, and as a part of an offset it would be widened.
  const Opcode source = kernel_.def(x).code;
  const bool wraps = to == Element::I64 && (from == Element::I32 || from == Element::U32) && !is_leaf(source) &&
                     source != Opcode::Load && source != Opcode::Convert;
  const std::string& text = (*this)[x].text;
  return {fmt::format("{}({})", name_of(to), wraps ? fmt::format("{}({})", name_of(from), text) : text)};
}

Expression Speller::selection(const Op& op) const {
  const auto is_untyped = [&](ValueId x) { return is_literal(x) || kernel_.def(x).code == Opcode::Symbol; };
  const ValueId if_true = op.operands[1];
  const ValueId if_false = op.operands[2];
  Expression first = is_literal(if_true) && !is_untyped(if_false) ? assigned(if_true) : (*this)[if_true];
  // A choice between literals would adapt to its uses.
  if (is_untyped(if_true) && is_untyped(if_false) && kernel_.type(if_true).element == Element::I64)
    first = {"i64(" + first.text + ")"};
  return choice((*this)[op.operands[0]], first, is_literal(if_false) ? assigned(if_false) : (*this)[if_false]);
}

Expression Speller::assembly(const Op& op) {
  const auto& [results, pack] = op.attributes.assembly;
  std::vector<std::string> types;
  for (const Element element : results) types.emplace_back(name_of(element));
  std::vector<std::string> arguments = {types.empty() ? std::string(name_of(kernel_.type(op.result()).element))
                                                      : "(" + listed(types) + ")"};
  if (pack > 1) arguments.push_back(std::to_string(pack));
  arguments.push_back(quoted(op.attributes.text));
  std::ranges::copy(texts(op.operands), std::back_inserter(arguments));
  const Expression all = call("ptx", arguments);
  return types.empty() ? all : call(wrappers_.part(op.attributes.integer(), types.size()), {all.text});
}

Expression Speller::elementwise(const Op& op) {
  const Type type = kernel_.type(op.result());
  switch (op.code) {
    case Opcode::Convert: return conversion(op);
    case Opcode::Select: return selection(op);
    case Opcode::Bitcast: {
      const std::string& x = (*this)[op.operands[0]].text;
      const bool is_bare = kernel_.type(op.operands[0]).element == Element::I64;
      return call("bitcast", {is_bare ? "i64(" + x + ")" : x, std::string(name_of(type.element))});
    }
    case Opcode::Broadcast: {
      // A `let` says this better, where there can be one.
      Expression x = (*this)[op.operands[0]];
      for (const DimId dim : type.dims - kernel_.type(op.operands[0]).dims)
        x = choice({"@" + kernel_[dim].name + " >= 0"}, x, x);
      return x;
    }
    case Opcode::Ptx: return assembly(op);
    case Opcode::RandomBits: {
      std::vector<std::string> arguments = texts(op.operands);
      arguments.emplace_back(name_of(type.element));
      return call("random_bits", arguments);
    }
    case Opcode::WithDerivative:
      return call(op.operands.size() == 1 ? "stop_gradient" : "with_derivative", texts(op.operands));
    case Opcode::PopCount:
    case Opcode::Clz: return call(std::string(name_of(op.code)), texts(op.operands));
    default: break;
  }
  std::vector<Expression> operands = arithmetic(op.operands);
  const bool on_booleans = kernel_.type(op.operands[0]).element == Element::Bool;
  if (op.code == Opcode::Neg || op.code == Opcode::Not) {
    const char* sign = op.code == Opcode::Neg ? "-" : on_booleans ? "!" : "~";
    return {sign + operands[0].at(Expression::kAtom), Expression::kPrefix};
  }
  // A shift has the type of its left operand alone.
  if ((op.code == Opcode::Shl || op.code == Opcode::Shr) && is_literal(op.operands[0]))
    operands[0] = (*this)[op.operands[0]];
  if (const std::optional<Expression> infix = operator_of(op.code, on_booleans)) {
    const int precedence = infix->precedence;
    const int left = precedence + (is_comparison(op.code) ? 2 : 0);
    return {fmt::format("{} {} {}", operands[0].at(left), infix->text, operands[1].at(std::max(left, precedence + 1))),
            precedence};
  }
  std::vector<std::string> arguments;
  for (Expression& operand : operands) arguments.push_back(std::move(operand.text));
  // `max(x, N)` would look like a reduction.
  if (op.code == Opcode::Min || op.code == Opcode::Max) {
    const ValueId source = converted_by(op.operands[1]);
    if (source && kernel_.def(source).code == Opcode::Extent) arguments[1] = (*this)[op.operands[1]].text;
  }
  return call(op.code == Opcode::CeilDiv ? "ceil_div" : std::string(name_of(op.code)), arguments);
}

/// Defines the operation's function, and gives its name.
std::string Speller::combiner(const Op& op) {
  Kernel own;
  Builder builder(own, own.body);
  Speller speller(own, Names(), wrappers_);
  const std::vector<ValueId> arguments = add_arguments(builder, elements_of(kernel_, parts_of(op)));
  const size_t count = arguments.size() / 2;
  for (size_t i = 0; i < arguments.size(); ++i)
    speller.name(arguments[i], fmt::format("{}{}", i < count ? 'a' : 'b', i % count));
  const size_t first = own[own.body].ops.size();
  const std::vector<ValueId> results = ir::call(builder, op.attributes.function, arguments);
  Lines lines;
  lines.open("(" + listed(speller.texts(arguments)) + ")");
  int named = 0;
  for (const OpId id : std::span(own[own.body].ops).subspan(first)) {
    const ValueId value = own[id].result();
    speller.define(value, speller.spell(own[id]));
    if (speller.is_literal(value)) continue;
    const std::string name = fmt::format("t{}", named++);
    lines.add(fmt::format("let {} = {};", name, speller[value].text));
    speller.name(value, name);
  }
  lines.add(fmt::format("return {};", tuple(speller.texts(results))));
  lines.close();
  return wrappers_.combiner(lines.text);
}

Expression Speller::with_function(const Op& op) {
  std::vector<std::string> arguments = {combiner(op), tuple(texts(parts_of(op))), kernel_[op.attributes.dims[0]].name,
                                        tuple(texts(starts_of(op)))};
  if (op.attributes.reversed) arguments.emplace_back("true");
  return call(op.code == Opcode::ScanWith ? "scan" : "reduce", arguments);
}

Expression Speller::product(const Op& op) {
  const ValueId acc = op.operands[kAccumulatorOperand];
  const Element element = kernel_.type(acc).element;
  const bool starts_empty = constant_of(kernel_, acc) == identity_of(Opcode::Add, element);
  std::vector<std::string> arguments = texts(std::span(op.operands).first(2));
  const bool has_masks = !term_masks_of(op).empty();
  if (!starts_empty && !has_masks) return call("mma", {arguments[0], arguments[1], (*this)[acc].text});
  if (has_masks) {
    std::vector<std::string> masks;
    for (const ValueId mask : term_masks_of(op)) masks.push_back((*this)[mask].at(2));
    arguments = {fmt::format("{} ? {} * {} : 0", fmt::join(masks, " && "), (*this)[op.operands[0]].at(10),
                             (*this)[op.operands[1]].at(11))};
  }
  for (const DimId dim : kernel_.type(op.operands[0]).dims - kernel_.type(op.result()).dims)
    arguments.push_back(kernel_[dim].name);
  Expression sum = call(has_masks ? "sum" : "dot", arguments);
  return starts_empty ? sum : Expression{fmt::format("{} + {}", (*this)[acc].at(9), sum.text), 9};
}

Expression Speller::subscripted(const std::string& base, std::span<const DimId> dims,
                                std::span<const ValueId> positions, ValueId otherwise) const {
  const bool fills = otherwise && (!is_literal(otherwise) ||
                                   bare(Element::F64, to_real(kernel_.def(otherwise).attributes.number)).text != "0.0");
  std::vector<std::string> subscripts;
  for (size_t i = 0; i < dims.size(); ++i) {
    const Op& position = kernel_.def(positions[i]);
    const bool is_own = position.code == Opcode::Position && position.attributes.dims[0] == dims[i];
    if (is_own && (!subscripts.empty() || i + 1 < dims.size() || !fills)) continue;
    // A subscript converts by itself.
    const ValueId source = converted_by(positions[i]);
    const bool is_read = source && kernel_.def(source).code == Opcode::Load && is_integer(kernel_.type(source).element);
    subscripts.push_back(kernel_[dims[i]].name + ": " + (*this)[is_read ? source : positions[i]].text);
  }
  if (subscripts.empty()) return {base};
  const std::string text = fmt::format("{}[{}]", base, listed(subscripts));
  return fills ? Expression{text + " else " + assigned(otherwise).at(Expression::kPrefix), Expression::kLoosest}
               : Expression{text};
}

Expression Speller::access(const Op& op) const {
  const Parameter& tensor = kernel_[op.attributes.param];
  std::vector<DimId> dims;
  for (const int dim : tensor.dims) dims.emplace_back(dim);
  const ValueId data = op.operands[kDataOperand];
  const ValueId mask = op.operands[kMaskOperand];
  const bool is_masked = constant_of(kernel_, mask) != Number(int64_t{1});
  const Expression place = subscripted(tensor.name, dims, indices_of(op), op.code == Opcode::Load ? data : ValueId());
  if (op.code == Opcode::Load) return is_masked ? choice((*this)[mask], place, (*this)[data]) : place;
  const Opcode combiner = op.attributes.combiner;
  const bool replaces = op.code == Opcode::Store || combiner == kExchange || combiner == kCompareAndSwap;
  const std::string sign =
      replaces ? "" : operator_of(combiner, false).value_or(Expression{std::string(name_of(combiner))}).text;
  return {
      fmt::format("{}{} {}= {}{}{}", op.code == Opcode::Atomic ? "atomic " : "", place.text, sign, assigned(data).text,
                  compares_and_swaps(op) ? " expecting " + assigned(op.operands.back()).text : "",
                  is_masked ? " if " + (*this)[mask].text : ""),
      Expression::kLoosest};
}

Expression Speller::spell(const Op& op) {
  if (is_leaf(op.code)) return leaf(op);
  if (is_elementwise(op.code)) return elementwise(op);
  const Opcode combiner = op.attributes.combiner;
  switch (op.code) {
    case Opcode::Reduce: return across(reduction_of(combiner), op, {});
    case Opcode::Scan: {
      const bool is_extreme = combiner == Opcode::Max || combiner == Opcode::Min;
      return across("cum" + (is_extreme ? std::string(name_of(combiner)) : reduction_of(combiner)), op, {});
    }
    case Opcode::ReduceWith:
    case Opcode::ScanWith: return with_function(op);
    case Opcode::ArgSort: return across("argsort", op, {(*this)[op.operands[0]].text});
    case Opcode::Inverse: return across("triangular_inverse", op, {(*this)[op.operands[0]].text});
    case Opcode::ArgReduce: return across(combiner == Opcode::Max ? "argmax" : "argmin", op, {});
    case Opcode::TopK: return across("topk", op, {});
    case Opcode::Mma: return product(op);
    case Opcode::Gather:
      return subscripted((*this)[op.operands[0]].at(Expression::kAtom), op.attributes.dims,
                         std::span(op.operands).subspan(2), op.operands[1]);
    case Opcode::Load:
    case Opcode::Store:
    case Opcode::Atomic: return access(op);
    case Opcode::Print:
    case Opcode::Assert: {
      std::vector<std::string> arguments = texts(op.operands);
      arguments.insert(op.code == Opcode::Print ? arguments.begin() : arguments.end(), quoted(op.attributes.text));
      return call(op.code == Opcode::Print ? "print" : "assert", arguments);
    }
    default: refuse(kernel_, op);
  }
}

}  // namespace tkw::source
