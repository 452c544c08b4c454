#include <array>

#include "runtime/module/json.h"

namespace tkw::json {
namespace {

using namespace program;  // NOLINT(google-build-using-namespace)

constexpr int kMostNesting = 256;
constexpr auto kCallNames = std::to_array<std::string_view>({"kernel", "program", "clear"});
constexpr auto kJoiningNames = std::to_array<std::string_view>({"auto", "on", "off"});

Json encode_source(const Reindex::Source& source) {
  const auto encode_term = [](const Reindex::Term& term) {
    return Json::array({term.axis, encode_formula(term.step)});
  };
  return {{"name", source.name},
          {"start", encode_formula(source.start)},
          {"terms", encode_list(source.terms, encode_term)}};
}

Json encode_step(const ViewStep& step) {
  if (const auto* join = std::get_if<Join>(&step)) return {{"join", join->axis}, {"count", join->count}};
  if (const auto* split = std::get_if<Split>(&step))
    return {{"split", split->axis}, {"extents", encode_list(split->extents, encode_formula)}};
  const auto& reindex = std::get<Reindex>(step);
  return {{"sources", encode_list(reindex.sources, encode_source)},
          {"extents", encode_list(reindex.extents, encode_formula)}};
}

Json encode_operand(const Operand& operand) {
  if (const auto* formula = std::get_if<Formula>(&operand)) return {{"scalar", encode_formula(*formula)}};
  if (const auto* view = std::get_if<View>(&operand))
    return {{"tensor", view->tensor}, {"steps", encode_list(view->steps, encode_step)}};
  return Json::object();
}

Json encode_statement(const Statement& statement) {
  if (const auto* declare = std::get_if<Declare>(&statement.node))
    return {{"declare", declare->temp}, {"extents", encode_list(declare->extents, encode_formula)}};
  if (const auto* loop = std::get_if<Loop>(&statement.node)) {
    return {{"for", loop->dim},
            {"step", loop->step},
            {"reversed", loop->reversed},
            {"body", encode_list(loop->body, encode_statement)}};
  }
  if (const auto* branch = std::get_if<Branch>(&statement.node)) {
    return {{"if", encode_formula(branch->condition)},
            {"then", encode_list(branch->then, encode_statement)},
            {"else", encode_list(branch->otherwise, encode_statement)}};
  }
  const auto& call = std::get<Call>(statement.node);
  return {{"call", kCallNames[static_cast<size_t>(call.kind)]},
          {"callee", call.callee},
          {"place", call.place},
          {"operands", encode_list(call.operands, encode_operand)}};
}

Json encode_temp(const Temp& temp) {
  return {{"name", temp.name}, {"type", name_of(temp.element)}, {"dense", temp.is_dense}};
}

Reindex::Source decode_source(const Json& json) {
  const auto decode_term = [](const Json& term) {
    return Reindex::Term{decode_count(term.at(0)), decode_formula(term.at(1))};
  };
  return {json.at("name"), decode_formula(json.at("start")), decode_list(json.at("terms"), decode_term)};
}

ViewStep decode_step(const Json& json) {
  if (json.contains("join")) return Join{decode_count(json["join"]), decode_count(json.at("count"))};
  std::vector<Formula> extents = decode_list(json.at("extents"), decode_formula);
  if (json.contains("split")) return Split{decode_count(json["split"]), std::move(extents)};
  return Reindex{std::move(extents), decode_list(json.at("sources"), decode_source)};
}

Operand decode_operand(const Json& json) {
  if (json.contains("scalar")) return decode_formula(json["scalar"]);
  if (json.contains("tensor")) return View{decode_count(json["tensor"]), decode_list(json.at("steps"), decode_step)};
  return {};
}

Block decode_block(const Json& statements, int depth) {
  require_intact(depth < kMostNesting, "a program is nested too deeply");
  return decode_list(statements, [&](const Json& json) -> Statement {
    if (json.contains("declare"))
      return {Declare{decode_count(json["declare"]), decode_list(json.at("extents"), decode_formula)}};
    if (json.contains("for")) {
      return {Loop{decode_count(json["for"]), decode_integer(json.at("step")), json.at("reversed"),
                   decode_block(json.at("body"), depth + 1)}};
    }
    if (json.contains("if")) {
      return {Branch{decode_formula(json["if"]), decode_block(json.at("then"), depth + 1),
                     decode_block(json.at("else"), depth + 1)}};
    }
    return {Call{decode_enum<Call::Kind>(kCallNames, json.at("call")), decode_count(json.at("callee")),
                 json.at("place"), decode_list(json.at("operands"), decode_operand)}};
  });
}

Temp decode_temp(const Json& json) { return {json.at("name"), decode_element(json.at("type")), json.at("dense")}; }

}  // namespace

Json encode_program(const Definition& program) {
  Json json = encode_signature(program.signature);
  json["exported"] = program.is_exported;
  json["temps"] = encode_list(program.temps, encode_temp);
  json["body"] = encode_list(program.body, encode_statement);
  json["join"] = kJoiningNames[static_cast<size_t>(program.joining)];
  json["overlap"] = program.overlaps;
  return json;
}

Definition decode_program(const Json& json) {
  return {.signature = decode_signature(json),
          .is_exported = json.at("exported"),
          .temps = decode_list(json.at("temps"), decode_temp),
          .body = decode_block(json.at("body"), 0),
          .joining = decode_enum<Joining>(kJoiningNames, json.at("join")),
          .overlaps = json.at("overlap")};
}

}  // namespace tkw::json
