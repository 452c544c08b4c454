#include "compiler/gradient/shifts.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "compiler/derive/folds.h"
#include "compiler/ir/rewriter.h"

namespace tkw::gradient {
namespace {

/// How a value `v` changes as a small `d` is added to an extremum.
struct Response {
  enum class Kind : uint8_t {
    None,
    Shift,  ///< It becomes `v + rate * d`.
    Scale,  ///< It becomes `v * exp(rate * d)`.
    Other,
  };

  Kind kind = Kind::None;
  double rate = 0;
  std::map<ValueId, int> powers;  ///< Further factors of the rate.

  bool has_rate_of(const Response& other, double sign) const {
    return kind == other.kind && powers == other.powers &&
           std::abs(rate - (sign * other.rate)) <= 1e-6 * std::abs(rate);
  }
};

using Kind = Response::Kind;

Response times(Response response, double factor) {
  response.rate *= factor;
  return response;
}

/// That of a sum of shifted values, or of a product of scaled ones.
Response combined(Response a, const Response& b, Kind kind) {
  if (a.kind == Kind::None || b.kind == Kind::None) {
    const Response& other = a.kind == Kind::None ? b : a;
    return other.kind == kind || other.kind == Kind::None ? other : Response{Kind::Other};
  }
  if (a.kind != kind || b.kind != kind || a.powers != b.powers) return {Kind::Other};
  if (a.has_rate_of(b, -1)) return {};
  a.rate += b.rate;
  return a;
}

class Responses {
 public:
  Responses(const Kernel& graph, ValueId extremum, const std::set<ValueId>& stopped)
      : graph_(graph), extremum_(extremum), stopped_(stopped) {}

  bool reach_no_effect() {
    for (const OpId id : graph_[graph_.body].ops) {
      const Op& op = graph_[id];
      const bool responds = std::ranges::any_of(op.operands, [&](ValueId x) { return of(x).kind != Kind::None; });
      if (responds && (ir::has_effect(op) || op.code == Opcode::Bitcast)) return false;
      for (const ValueId result : op.results) {
        if (result == extremum_) known_[result] = {Kind::Shift, 1};
        if (responds && is_float(graph_.type(result).element) && !stopped_.contains(result))
          known_[result] = compute(op);
      }
    }
    return true;
  }

 private:
  Response of(ValueId value) const { return known_.contains(value) ? known_.at(value) : Response(); }

  double number(ValueId value) const { return to_real(ir::constant_of(graph_, value).value_or(std::nan(""))); }

  Response of_sum(const Response& a, const Response& b, double sign) const {
    return a.kind == Kind::Scale && a.has_rate_of(b, 1) ? a : combined(a, times(b, sign), Kind::Shift);
  }

  /// `power` is -1 for a quotient.
  Response of_product(ValueId a, ValueId b, int power) const {
    if (power == 1 && of(b).kind == Kind::Shift) std::swap(a, b);
    Response left = of(a);
    if (left.kind != Kind::Shift || of(b).kind != Kind::None) return combined(left, times(of(b), power), Kind::Scale);
    if (!std::isnan(number(b))) return times(left, std::pow(number(b), power));
    if ((left.powers[b] += power) == 0) left.powers.erase(b);
    return left;
  }

  /// A fold keeps a response that is the same for all of its terms.
  Response across(const Op& fold, Response terms, Kind kept) const {
    DimSet dims = graph_.type(extremum_).dims;
    for (const auto& each : terms.powers) dims |= graph_.type(each.first).dims;
    const bool is_kept = terms.kind == kept && (dims & derive::crossed_dims(graph_, fold)).empty();
    return is_kept || terms.kind == Kind::None ? terms : Response{Kind::Other};
  }

  Response of_selection(const Op& op) const {
    const Op& test = graph_.def(op.operands[0]);
    for (const int i : {1, 2}) {
      const Response response = of(op.operands[i]);
      const double other = number(op.operands[3 - i]);
      // Where the extremum is infinite it has no gradient to lose.
      const bool replaces_infinity = test.code == (i == 1 ? Opcode::Ne : Opcode::Eq) && !std::isnan(other) &&
                                     test.operands[0] == op.operands[i] && std::isinf(number(test.operands[1]));
      if (response.kind == Kind::Scale ? other == 0 : std::isinf(other) || replaces_infinity) return response;
    }
    return of(op.operands[1]).has_rate_of(of(op.operands[2]), 1) ? of(op.operands[1]) : Response{Kind::Other};
  }

  Response compute(const Op& op) const {
    const Response first = of(op.operands[0]);
    const auto turned = [&](Kind from, Kind to, double factor) {
      return first.kind == from ? Response{to, first.rate * factor, first.powers} : Response{Kind::Other};
    };
    switch (op.code) {
      case Opcode::Convert:
      case Opcode::Broadcast: return first;
      case Opcode::Neg: return times(first, first.kind == Kind::Shift ? -1 : 1);
      case Opcode::Add: return of_sum(first, of(op.operands[1]), 1);
      case Opcode::Sub: return of_sum(first, of(op.operands[1]), -1);
      case Opcode::Mul: return of_product(op.operands[0], op.operands[1], 1);
      case Opcode::Div: return of_product(op.operands[0], op.operands[1], -1);
      case Opcode::Fma: return of_sum(of_product(op.operands[0], op.operands[1], 1), of(op.operands[2]), 1);
      case Opcode::Exp: return turned(Kind::Shift, Kind::Scale, 1);
      case Opcode::Exp2: return turned(Kind::Shift, Kind::Scale, std::numbers::ln2);
      case Opcode::Log: return turned(Kind::Scale, Kind::Shift, 1);
      case Opcode::Log2: return turned(Kind::Scale, Kind::Shift, std::numbers::log2e);
      case Opcode::Select: return of_selection(op);
      case Opcode::WithDerivative: return {op.operands.size() == 1 ? Kind::None : Kind::Other};
      case Opcode::Reduce:
        if (op.attributes.combiner == Opcode::Mul) return {Kind::Other};
        return across(op, first, op.attributes.combiner == Opcode::Add ? Kind::Scale : Kind::Shift);
      case Opcode::Mma: {
        const Response sum = across(op, of_product(op.operands[0], op.operands[1], 1), Kind::Scale);
        const ValueId start = op.operands[ir::kAccumulatorOperand];
        return number(start) == 0 ? sum : of_sum(sum, of(start), 1);
      }
      default: return {Kind::Other};
    }
  }

  const Kernel& graph_;
  ValueId extremum_;
  const std::set<ValueId>& stopped_;
  std::map<ValueId, Response> known_;
};

/// The reductions to a maximum or a minimum, and the elementwise ones that go on with those.
std::vector<ValueId> extrema_of(const Kernel& graph) {
  std::vector<ValueId> extrema;
  for (const OpId id : graph[graph.body].ops) {
    const Op& op = graph[id];
    const Opcode code = op.code == Opcode::Reduce ? op.attributes.combiner : op.code;
    const auto is_extremum = [&](ValueId x) { return std::ranges::count(extrema, x) > 0; };
    if ((code == Opcode::Max || code == Opcode::Min) && is_float(graph.type(op.result()).element) &&
        (op.code == Opcode::Reduce || std::ranges::any_of(op.operands, is_extremum)))
      extrema.push_back(op.result());
  }
  return extrema;
}

}  // namespace

void stop_idle_extrema(Kernel& graph) {
  const std::vector<ValueId> extrema = extrema_of(graph);
  std::set<ValueId> stopped;
  for (auto each = extrema.rbegin(); each != extrema.rend(); ++each) {
    if (Responses(graph, *each, stopped).reach_no_effect()) stopped.insert(*each);
  }
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    b.keep(id);
    const Op& op = graph[id];
    if (op.results.empty() || !stopped.contains(op.result())) return;
    const ValueId constant = b.apply(Opcode::WithDerivative, {op.result()});
    b.replace(op.result(), constant);
    graph[constant].name.clear();
  });
}

}  // namespace tkw::gradient
