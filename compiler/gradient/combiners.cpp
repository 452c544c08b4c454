#include "compiler/gradient/combiners.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/gradient/slopes.h"
#include "compiler/gradient/substitution.h"
#include "compiler/ir/function.h"

namespace tkw::gradient {
namespace {

using Tuple = std::vector<ValueId>;

/// An affine map of so many numbers takes 72 of its own.
constexpr size_t kMostCoupled = 8;

/// The steps of a function, written out for some arguments.
class Expansion {
 public:
  /// With a `mask`, the results are the earlier tuple wherever that is false.
  Expansion(Algebra& b, const Op& op, const Tuple& arguments, ValueId mask = {}) : b_(b), loc_(op.loc) {
    // Slopes are those of operations as they stand, so nothing is folded. Each argument is a value of its own.
    ir::Builder plain(b.kernel, b.block);
    plain.loc = op.loc;
    for (const ValueId x : arguments) arguments_.push_back(plain.value(Opcode::Broadcast, {x}, b.kernel.type(x)));
    const std::vector<OpId>& ops = b.kernel[b.block].ops;
    const auto first = std::ssize(ops);
    results = ir::call(plain, op.attributes.function, arguments_);
    for (size_t i = 0; mask && i < results.size(); ++i)
      results[i] = plain.apply(Opcode::Select, {mask, results[i], arguments_[i]});
    steps_.assign(ops.begin() + first, ops.end());
  }

  /// Those of the results, from those of the arguments. Any may be missing.
  Tuple tangents(const Tuple& of_arguments) {
    std::map<ValueId, ValueId> known;
    for (size_t i = 0; i < arguments_.size(); ++i) known[arguments_[i]] = of_arguments[i];
    const auto of = [&](ValueId x) { return known[x]; };
    b_.loc = loc_;
    for (const OpId id : steps_) {
      const Op& step = b_.kernel[id];
      if (is_float(b_.element(step.result())) || step.code == Opcode::Bitcast)
        known[step.result()] = tangent_of_elementwise(b_, step, [&](ValueId x) { return bool(of(x)); }, of);
    }
    Tuple all;
    std::ranges::transform(results, std::back_inserter(all), of);
    return all;
  }

  /// How each result changes with one argument.
  Tuple slopes_by(size_t argument) {
    Tuple seeds(arguments_.size());
    if (is_float(b_.element(arguments_[argument]))) seeds[argument] = b_.like(arguments_[argument], 1);
    return tangents(seeds);
  }

  Tuple results;

 private:
  Algebra& b_;
  SourceLoc loc_;
  Tuple arguments_;
  std::vector<OpId> steps_;
};

/// `function` on the same parts, followed by a tangent for each of `floats`.
ir::Function with_tangents(const Op& op, std::vector<Element> parts, const std::vector<size_t>& floats) {
  const size_t count = parts.size();
  for (const size_t part : floats) parts.push_back(parts[part]);
  return ir::build_function(parts, [&](ir::Builder& own, std::span<const ValueId> arguments) {
    Algebra b(own.kernel);
    Tuple values;
    Tuple seeds(2 * count);
    for (const std::span<const ValueId> tuple : {arguments.first(parts.size()), arguments.last(parts.size())}) {
      for (size_t i = 0; i < floats.size(); ++i) seeds[values.size() + floats[i]] = tuple[count + i];
      values.insert(values.end(), tuple.begin(), tuple.begin() + static_cast<ptrdiff_t>(count));
    }
    Expansion expansion(b, op, values);
    const Tuple tangents = expansion.tangents(seeds);
    Tuple results = expansion.results;
    for (const size_t part : floats) results.push_back(tangents[part] ? tangents[part] : b.constant(parts[part], 0.0));
    return results;
  });
}

/// Composes maps of `size` numbers. Each is its rows, and a row ends in its constant.
ir::Function affine_maps(size_t size, Element element) {
  const size_t width = size + 1;
  return ir::build_function(
      std::vector(size * width, element), [&](ir::Builder& b, std::span<const ValueId> arguments) {
        const std::span<const ValueId> later = arguments.last(size * width);
        Tuple results;
        for (size_t i = 0; i < later.size(); ++i) {
          const size_t column = i % width;
          ValueId sum = column == size ? later[i] : b.constant(element, 0.0);
          for (size_t k = 0; k < size; ++k)
            sum = b.apply(Opcode::Fma, {later[i - column + k], arguments[(k * width) + column], sum});
          results.push_back(sum);
        }
        return results;
      });
}

class Reverser {
 public:
  Reverser(Algebra& b, Storage& storage, const Op& op, std::span<const ValueId> gradients)
      : b_(b), storage_(storage), op_(op), gradients_(gradients) {}

  std::vector<OperandGradient> run() {
    find_slopes();
    find_coupled_parts();
    Substitution mirror = mirror_along(b_, storage_, dim_);
    Tuple maps;
    Tuple starts;
    for (const size_t part : coupled_) {
      for (const size_t result : coupled_) {
        maps.push_back(b_.broadcast(mirror(or_zero(slopes_[part][result])), {dim_}));
        starts.push_back(b_.constant(element_, part == result ? 1.0 : 0.0));
      }
      maps.push_back(mirror(or_zero(scans_ ? through(part, gradients_) : ValueId())));
      starts.push_back(or_zero(scans_ ? ValueId() : gradients_[part]));
    }
    const ir::Attributes attributes{
        .dims = {dim_}, .reversed = reversed_, .function = affine_maps(coupled_.size(), element_)};
    const auto compose = [&](Opcode code) {
      DimSet span;
      for (const Tuple& tuple : {maps, starts}) {
        for (const ValueId x : tuple) span |= b_.dims(x);
      }
      return ir::combine_with(b_, code, b_.boolean(true), maps, starts, span, attributes);
    };
    const Tuple composed = compose(Opcode::ScanWith);
    const Tuple totals = compose(Opcode::ReduceWith);

    // The running total at a position has its own gradient, and what the next position hands back.
    std::vector<OperandGradient> all;
    const ValueId next = neighbour(true);
    Substitution from_next(b_, storage_, {{dim_, b_.minus(b_.minus(b_.extent(dim_), b_.i64(1)), next)}});
    Tuple of_totals(count_);
    for (size_t i = 0; i < coupled_.size(); ++i) {
      const size_t part = coupled_[i];
      const size_t constant = (i * (coupled_.size() + 1)) + coupled_.size();
      of_totals[part] = b_.select(exists(next), from_next(composed[constant]), starts[constant]);
      if (scans_ && gradients_[part]) of_totals[part] = b_.plus(of_totals[part], or_zero(gradients_[part]));
      all.push_back({ir::starts_of(op_)[part], totals[constant], span_ - DimSet{dim_}});
    }
    for (size_t part = 0; part < count_; ++part) {
      if (const ValueId gradient = through(count_ + part, of_totals))
        all.push_back({ir::parts_of(op_)[part], gradient, span_});
    }
    return all;
  }

 private:
  ValueId or_zero(ValueId x) { return x ? b_.convert(x, element_) : b_.constant(element_, 0.0); }
  ValueId exists(ValueId position) { return b_.is_within({&position, 1}, {&dim_, 1}); }
  /// The position that the operation comes to after this one, or before.
  ValueId neighbour(bool is_later) { return b_.plus(b_.position(dim_), b_.i64(is_later == reversed_ ? -1 : 1)); }

  /// The gradient of an argument of the function, from those of its results.
  ValueId through(size_t argument, std::span<const ValueId> of_results) {
    ValueId sum;
    for (size_t result = 0; result < count_; ++result) {
      if (of_results[result] && slopes_[argument][result])
        sum = b_.plus(sum, b_.times(or_zero(slopes_[argument][result]), or_zero(of_results[result])));
    }
    return sum;
  }

  void find_slopes() {
    const ValueId mask = op_.operands[0];
    const Tuple totals = scans_ ? op_.results
                                : ir::combine_with(b_, Opcode::ScanWith, mask, ir::parts_of(op_), ir::starts_of(op_),
                                                   span_, op_.attributes);
    const ValueId previous = neighbour(false);
    Substitution from_previous(b_, storage_, {{dim_, previous}});
    Tuple arguments;
    for (size_t i = 0; i < count_; ++i)
      arguments.push_back(b_.select(exists(previous), from_previous(totals[i]), ir::starts_of(op_)[i]));
    std::ranges::copy(ir::parts_of(op_), std::back_inserter(arguments));
    Expansion expansion(b_, op_, arguments, b_.is_number(mask, 1) ? ValueId() : mask);
    for (size_t i = 0; i < arguments.size(); ++i) slopes_.push_back(expansion.slopes_by(i));
  }

  /// Those of the running total that have a gradient.
  void find_coupled_parts() {
    for (size_t part = 0; part < count_; ++part) {
      if (gradients_[part]) coupled_.push_back(part);
    }
    for (size_t i = 0; i < coupled_.size(); ++i) {
      if (b_.element(op_.results[coupled_[i]]) == Element::F64) element_ = Element::F64;
      for (size_t part = 0; part < count_; ++part) {
        if (slopes_[part][coupled_[i]] && std::ranges::count(coupled_, part) == 0) coupled_.push_back(part);
      }
    }
    if (coupled_.size() > kMostCoupled) {
      throw Refusal{op_.loc,
                    fmt::format("a gradient can follow at most {} values of a tuple that is combined", kMostCoupled),
                    "give the tuple's values a dimension, or write a backward kernel"};
    }
  }

  Algebra& b_;
  Storage& storage_;
  const Op& op_;
  std::span<const ValueId> gradients_;
  const DimId dim_ = op_.attributes.dims[0];
  const DimSet span_ = ir::span_of(b_.kernel, op_);
  const size_t count_ = op_.results.size();
  const bool scans_ = op_.code == Opcode::ScanWith;
  const bool reversed_ = op_.attributes.reversed;
  Element element_ = Element::F32;
  std::vector<Tuple> slopes_;  ///< By each argument of the function, of each result.
  std::vector<size_t> coupled_;
};

}  // namespace

std::map<ValueId, ValueId> tangents_with_function(Algebra& b, const Op& op,
                                                  const std::function<ValueId(ValueId)>& tangent_of) {
  Tuple parts(ir::parts_of(op).begin(), ir::parts_of(op).end());
  Tuple starts(ir::starts_of(op).begin(), ir::starts_of(op).end());
  const std::vector<Element> elements = ir::elements_of(b.kernel, parts);
  std::vector<size_t> floats;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (!is_float(elements[i])) continue;
    floats.push_back(i);
    parts.push_back(tangent_of(parts[i]));
    starts.push_back(tangent_of(starts[i]));
  }
  ir::Attributes attributes = op.attributes;
  attributes.function = with_tangents(op, elements, floats);
  const Tuple results =
      ir::combine_with(b, op.code, op.operands[0], parts, starts, ir::span_of(b.kernel, op), attributes);
  std::map<ValueId, ValueId> tangents;
  for (size_t i = 0; i < floats.size(); ++i) tangents[op.results[floats[i]]] = results[elements.size() + i];
  return tangents;
}

std::vector<OperandGradient> gradients_with_function(Algebra& b, Storage& storage, const Op& op,
                                                     std::span<const ValueId> gradients) {
  if (std::ranges::count(gradients, ValueId()) == std::ssize(gradients)) return {};
  return Reverser(b, storage, op, gradients).run();
}

}  // namespace tkw::gradient
