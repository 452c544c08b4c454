#include "compiler/analysis/fixed_subscripts.h"

#include <algorithm>
#include <map>

#include "compiler/ir/fold.h"

namespace tkw::analysis {
namespace {

constexpr int64_t kMostElements = 1 << 15;
constexpr int kMostSteps = 64;

/// Works out all the elements of a tile at once, one operation after another.
class Evaluator {
 public:
  using Elements = std::vector<int64_t>;
  struct Unknown {};

  Evaluator(const Kernel& kernel, Indexing& indexing, const Layout& order)
      : kernel_(kernel), indexing_(indexing), order_(order), count_(order.size(Axis::Offset)) {}

  /// The expression has lost what cancels, such as the origin of a tile.
  Elements of(ValueId value) {
    return is_integer(kernel_.type(value).element) ? of(indexing_.exact(value)) : of_operation(value);
  }

 private:
  Elements apply(Opcode code, Element result, Element operand, const std::vector<Elements>& operands) const {
    Elements elements(count_);
    std::vector<Number> numbers(operands.size());
    for (size_t i = 0; i < count_; ++i) {
      for (size_t j = 0; j < operands.size(); ++j) numbers[j] = operands[j][i];
      const std::optional<Number> number = fold(code, result, operand, numbers);
      if (!number) throw Unknown();
      elements[i] = std::get<int64_t>(*number);
    }
    return elements;
  }

  Elements of(const Expr& expr) {
    Elements sum(count_, expr.constant());
    for (const symbolic::Term& term : expr.terms()) {
      const Elements atom = of(*term.atom);
      for (size_t i = 0; i < count_; ++i)
        sum[i] = static_cast<int64_t>(sum[i] + (static_cast<uint64_t>(term.coefficient) * atom[i]));
    }
    return sum;
  }

  Elements of(const symbolic::Atom& atom) {
    if (atom.kind != symbolic::Atom::Kind::Variable) {
      constexpr std::array kOpcodes = {Opcode::Mul, Opcode::Div, Opcode::Mod, Opcode::Min, Opcode::Max};
      return apply(kOpcodes.at(static_cast<int>(atom.kind) - 1), Element::I64, Element::I64,
                   {of(atom.left), of(atom.right)});
    }
    if (const ValueId value = Indexing::value_behind(atom.id)) return of_operation(value);
    size_t below = 1;
    for (const Factor& factor : order_[Axis::Offset]) {
      if (Indexing::variable_of(factor.dim) == atom.id) {
        Elements coordinates(count_);
        for (size_t i = 0; i < count_; ++i) coordinates[i] = static_cast<int64_t>(i / below % factor.size);
        return coordinates;
      }
      below *= factor.size;
    }
    throw Unknown();
  }

  Elements of_operation(ValueId value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const Op& op = kernel_.def(value);
    const Element element = kernel_.type(value).element;
    if (is_float(element) || --steps_ < 0) throw Unknown();
    if (op.code == Opcode::Constant)
      return Elements(count_, op.attributes.integer());  // NOLINT(modernize-return-braced-init-list)
    if (!is_elementwise(op.code) || op.operands.empty()) throw Unknown();
    std::vector<Elements> operands;
    for (const ValueId operand : op.operands) operands.push_back(of(operand));
    return known_[value] = apply(op.code, element, kernel_.type(op.operands.back()).element, operands);
  }

  const Kernel& kernel_;
  Indexing& indexing_;
  const Layout& order_;
  size_t count_;
  int steps_ = kMostSteps;
  std::map<ValueId, Elements> known_;
};

}  // namespace

std::optional<FixedTile> as_fixed_tile(const Kernel& kernel, Indexing& indexing, ValueId value) {
  const DimSet dims = kernel.type(value).dims;
  if (kernel[value].home != Home::None || volume_of(kernel, dims) > kMostElements) return std::nullopt;
  FixedTile tile;
  for (const auto& [dim, size] : sizes_of(kernel, dims)) tile.order[Axis::Offset].push_back({dim, size, 1});
  try {
    tile.elements = Evaluator(kernel, indexing, tile.order).of(value);
  } catch (const Evaluator::Unknown&) {
    return std::nullopt;
  }
  return tile;
}

std::optional<Layout> as_renamed(const Kernel& kernel, Indexing& indexing, const Op& load, Layout layout) {
  std::map<DimId, DimId> names;
  const DimSet result = kernel.type(load.result()).dims;
  for (size_t i = 0; i < load.attributes.dims.size(); ++i) {
    const Expr coordinate = indexing.exact(load.operands[i + 1]);
    const DimSet along = indexing.dims_of(coordinate);
    if (along.size() != 1 || coordinate != Expr::variable(Indexing::variable_of(*along.begin()), coordinate.range()))
      return std::nullopt;
    names[load.attributes.dims[i]] = *along.begin();
  }
  for (std::vector<Factor>& factors : layout.axes) {
    for (Factor& factor : factors) factor.dim = names.contains(factor.dim) ? names.at(factor.dim) : factor.dim;
  }
  if (names.empty() || !covers(layout, sizes_of(kernel, result))) return std::nullopt;
  return normalise(std::move(layout));
}

OpId store_behind(const Kernel& kernel, const Structure& structure, const Op& load) {
  const std::span<const OpId> users = structure.users(load.operands[0]);
  const auto is_store = [&](OpId id) { return kernel[id].code == Opcode::SharedStore; };
  return is_store(users.front()) && std::ranges::count_if(users, is_store) == 1 ? users.front() : OpId();
}

}  // namespace tkw::analysis
