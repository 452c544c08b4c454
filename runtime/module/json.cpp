#include "runtime/module/json.h"

#include <array>
#include <charconv>
#include <limits>

namespace tkw::json {
namespace {

using Kind = Formula::Kind;

constexpr int kMaxFormulaDepth = 2000;

constexpr auto kAccessNames = std::to_array<std::string_view>({"in", "out", "inout"});
constexpr auto kKindNames = std::to_array<std::string_view>(
    {"constant", "extent",   "scalar", "stride", "address", "position",   "symbol", "neg",     "not",    "bit_not",
     "abs",      "sqrt",     "exp",    "log",    "to_real", "to_integer", "add",    "sub",     "mul",    "div",
     "mod",      "ceil_div", "min",    "max",    "pow",     "shl",        "shr",    "bit_and", "bit_or", "bit_xor",
     "eq",       "ne",       "lt",     "le",     "gt",      "ge",         "and",    "or",      "select"});
static_assert(kKindNames.size() == static_cast<size_t>(Kind::Select) + 1);

/// JSON has no infinity or NaN, so a real is a string.
Json encode_number(const Number& number) {
  return std::holds_alternative<int64_t>(number) ? Json(std::get<int64_t>(number)) : Json(to_string(number));
}

Json encode_parameter(const Parameter& parameter) {
  Json json = {{"name", parameter.name}, {"type", name_of(parameter.element)}};
  if (parameter.value) json["default"] = encode_number(*parameter.value);
  if (parameter.is_tensor) {
    json["dims"] = parameter.dims;
    json["access"] = kAccessNames[static_cast<size_t>(parameter.access)];
    json["subscripted"] = parameter.subscripted;
    json["overwritten"] = parameter.overwritten;
    if (parameter.optional) json["optional"] = true;
    if (parameter.is_list) json["list"] = true;
  }
  return json;
}

Json encode_dimension(const Dimension& dim) {
  Json json = {{"name", dim.name}};
  if (dim.extent) json["extent"] = encode_formula(*dim.extent);
  return json;
}

Number decode_number(const Json& json) {
  if (json.is_number()) return decode_integer(json);
  const auto text = json.get<std::string>();
  double real = 0;
  const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), real);
  require_intact(code == std::errc() && end == text.data() + text.size(), "a number is malformed");
  return real;
}

Formula decode_nested(const Json& json, int depth) {
  if (!json.is_array()) return Formula::constant(decode_number(json));
  require_intact(depth < kMaxFormulaDepth, "a formula is too deep");
  Formula formula{.kind = decode_enum<Kind>(kKindNames, json.at(0))};
  if (formula.is_leaf()) {
    formula.index = decode_count(json.at(1));
    if (formula.kind == Kind::Stride) formula.axis = decode_count(json.at(2));
    return formula;
  }
  for (size_t i = 1; i < json.size(); ++i) formula.operands.push_back(decode_nested(json[i], depth + 1));
  return formula;
}

Parameter decode_parameter(const Json& json) {
  Parameter parameter{
      .name = json.at("name"), .element = decode_element(json.at("type")), .is_tensor = json.contains("dims")};
  if (json.contains("default")) parameter.value = decode_number(json["default"]);
  if (parameter.is_tensor) {
    parameter.dims = decode_list(json["dims"], decode_count);
    parameter.access = decode_enum<Access>(kAccessNames, json.at("access"));
    parameter.subscripted = json.at("subscripted");
    parameter.overwritten = json.at("overwritten");
    parameter.optional = json.value("optional", false);
    parameter.is_list = json.value("list", false);
  }
  return parameter;
}

Dimension decode_dimension(const Json& json) {
  Dimension dim{.name = json.at("name")};
  if (json.contains("extent")) dim.extent = decode_formula(json["extent"]);
  return dim;
}

}  // namespace

int decode_count(const Json& json) {
  require_intact(json.is_number_unsigned() && json.get<uint64_t>() <= std::numeric_limits<int>::max(),
                 "a count is out of range");
  return json.get<int>();
}

int64_t decode_integer(const Json& json) {
  require_intact(json.is_number_unsigned() ? json.get<uint64_t>() <= std::numeric_limits<int64_t>::max()
                                           : json.is_number_integer(),
                 "an integer is out of range");
  return json.get<int64_t>();
}

Element decode_element(const Json& json) {
  const std::optional<Element> element = parse_element(json.get<std::string>());
  require_intact(element.has_value(), "an element type is unknown");
  return *element;
}

/// A number, or an array of the kind and its operands.
Json encode_formula(const Formula& formula) {
  if (formula.kind == Kind::Constant) return encode_number(formula.value);
  Json json = Json::array({kKindNames[static_cast<size_t>(formula.kind)]});
  if (formula.is_leaf()) json.push_back(formula.index);
  if (formula.kind == Kind::Stride) json.push_back(formula.axis);
  for (const Formula& operand : formula.operands) json.push_back(encode_formula(operand));
  return json;
}

Formula decode_formula(const Json& json) { return decode_nested(json, 0); }

Json encode_signature(const Signature& signature) {
  return {{"name", signature.name},
          {"parameters", encode_list(signature.parameters, encode_parameter)},
          {"dims", encode_list(signature.dims, encode_dimension)},
          {"assumptions", encode_list(signature.assumptions, encode_formula)}};
}

Signature decode_signature(const Json& json) {
  return {.name = json.at("name"),
          .parameters = decode_list(json.at("parameters"), decode_parameter),
          .dims = decode_list(json.at("dims"), decode_dimension),
          .assumptions = decode_list(json.at("assumptions"), decode_formula)};
}

}  // namespace tkw::json
