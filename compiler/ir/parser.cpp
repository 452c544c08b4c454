#include "compiler/ir/parser.h"

#include <fmt/format.h>

#include <limits>
#include <map>
#include <type_traits>
#include <utility>

#include "compiler/ir/function.h"
#include "compiler/ir/scanner.h"
#include "compiler/ir/spelling.h"
#include "compiler/ir/verifier.h"
#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/limits.h"
#include "compiler/support/scoped.h"

namespace tkw::ir {
namespace {

size_t arity_of(Formula::Kind kind) { return kind == Formula::Kind::Select ? 3 : kind >= Formula::Kind::Add ? 2 : 1; }

/// Each `read` is the inverse of the printer's `text` for the same type.
class Parser {
 public:
  explicit Parser(Scanner& scanner) : in_(scanner) {}

  Kernel run() {
    kernel_.loc = in_.loc();
    if (!in_.accept_word("kernel")) in_.fail("expected `kernel`");
    kernel_.name = in_.word();
    in_.expect("{");
    for (in_.end_line(); !in_.accept_word("body"); in_.end_line()) read_declaration();
    check_twins();
    in_.expect("{");
    read_ops(kernel_.body);
    in_.end_line();
    in_.expect("}");
    return std::move(kernel_);
  }

 private:
  template <typename T>
  T get() {
    T item{};
    read(item);
    return item;
  }

  /// Reads a word, and gives what `find` makes of it.
  template <typename Find>
  auto look_up(std::string_view what, const Find& find) {
    const SourceLoc loc = in_.loc();
    const std::string word = in_.word();
    const auto found = find(word);
    if (!found) throw Malformed{loc, fmt::format("unknown {} `{}`", what, word)};
    return *found;
  }

  template <typename Id>
  Id named(std::string_view what, const std::map<std::string, Id>& names) {
    return look_up(what, [&](const std::string& word) {
      return names.contains(word) ? std::optional(names.at(word)) : std::nullopt;
    });
  }

  template <typename Id>
  void declare(std::map<std::string, Id>& names, const std::string& name, Id id) {
    if (!names.emplace(name, id).second) in_.fail(fmt::format("`{}` is defined twice", name));
  }

  int below(int count, std::string_view what) {
    const int index = get<int>();
    if (index < 0 || index >= count) in_.fail(fmt::format("there is no {} {}", what, index));
    return index;
  }

  Scoped<int> nest() {
    if (depth_ >= limits::kExpressionDepth) in_.fail("this is nested too deeply");
    return {depth_, depth_ + 1};
  }

  void read(std::string& text) { text = in_.word(); }
  void read(int64_t& number) { number = in_.integer(); }
  void read(Number& number) { number = in_.number(); }
  void read(Opcode& code) { code = look_up("operation", parse_opcode); }
  void read(Element& element) { element = look_up("type", parse_element); }
  void read(DimId& id) { id = named("dimension", dims_); }
  void read(ParamId& id) { id = named("parameter", params_); }
  void read(SymbolId& id) { id = named("symbol", symbols_); }
  void read(BufferId& id) { id = BufferId(below(kernel_.buffers.size(), "buffer")); }
  void read(ChannelId& id) { id = ChannelId(below(kernel_.channels.size(), "channel")); }

  void read(int& number) {
    const int64_t wide = in_.integer();
    if (!std::in_range<int>(wide)) in_.fail("this number is too large");
    number = static_cast<int>(wide);
  }

  void read(ValueId& id) {
    in_.expect("%");
    id = named("value", values_);
  }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  void read(Enum& value) {
    value = look_up("word", [&](const std::string& word) { return find_word<Enum>(words_for(value), word); });
  }

  template <typename T>
  void read(std::optional<T>& item) {
    item = get<T>();
  }

  template <typename T>
  void read(std::vector<T>& items) {
    do items.push_back(get<T>());
    while (in_.accept(","));
  }

  void read(MmaShape& shape) {
    const auto sizes = get<std::vector<int>>();
    if (sizes.size() != 3) in_.fail("a shape is m, n and k");
    shape = {shape.family, sizes[0], sizes[1], sizes[2]};
  }

  void read(Slide& slide) {
    for (DimId* dim : {&slide.from, &slide.onto}) {
      read(*dim);
      in_.expect(":");
    }
    read(slide.steps);
  }

  void read(PerDim& sizes) {
    do {
      int& size = sizes[get<DimId>()];
      in_.expect(":");
      read(size);
    } while (in_.accept(","));
  }

  void read(Function::Step& step) {
    read(step.code);
    in_.expect(":");
    read(step.element);
    in_.expect("(");
    if (step.code == Opcode::Constant) {
      const auto number = get<Number>();
      if (std::holds_alternative<double>(number) != is_float(step.element))
        in_.fail("this is the wrong sort of number");
      step = constant_step(step.element, number);
    } else {
      read(step.operands);
    }
    in_.expect(")");
  }

  void read(Factor& factor) {
    if (!in_.accept("*")) read(factor.dim);
    in_.expect(":");
    read(factor.size);
    if (factor.size < 1) in_.fail("a factor's size must be positive");
    if (!factor.dim) return;
    in_.expect("x");
    read(factor.stride);
  }

  void read(Layout& layout) {
    while (in_.at_word()) {
      const bool is_swizzle = in_.accept_word("swizzle");
      const auto find = [](const std::string& word) { return find_word<Axis>(kAxisWords, word); };
      const Axis axis = is_swizzle ? Axis::Offset : look_up("axis", find);
      in_.expect("(");
      is_swizzle ? read(layout.swizzle_bytes) : read(layout[axis]);
      in_.expect(")");
    }
  }

  void read(Formula& formula) {
    using Kind = Formula::Kind;
    const auto level = nest();
    if (in_.at_number()) return read(formula.value);
    if (in_.accept("$")) {
      formula = Formula::leaf(Kind::Scalar, get<ParamId>().index);
      if (kernel_[ParamId(formula.index)].is_tensor) in_.fail("a tensor has no scalar value");
    } else if (in_.accept("#")) {
      formula = Formula::leaf(Kind::Symbol, get<SymbolId>().index);
    } else if (Scanner ahead = in_; ahead.word(), ahead.peek() != '(') {
      formula = Formula::leaf(Kind::Extent, get<DimId>().index);
    } else {
      read_application(formula);
    }
  }

  void read_application(Formula& formula) {
    using Kind = Formula::Kind;
    formula.kind = look_up("function", [](const std::string& word) { return find_word<Kind>(kFormulaWords, word); });
    in_.expect("(");
    if (formula.kind == Kind::Stride || formula.kind == Kind::Address) {
      const auto param = get<ParamId>();
      formula.index = param.index;
      in_.expect(",");
      formula.axis = below(std::max(static_cast<int>(kernel_[param].dims.size()), 1), "axis");
    } else {
      read(formula.operands);
      if (formula.is_leaf() || formula.operands.size() != arity_of(formula.kind)) in_.fail("wrong number of operands");
    }
    in_.expect(")");
  }

  template <typename Record>
  Record with_fields(Record record) {
    while (in_.at_word()) {
      bool known = false;
      fields_of(record, [&]<typename T>(std::string_view key, T& value, const std::type_identity_t<T>&) {
        if (known || !in_.accept_word(key)) return;
        known = true;
        if constexpr (std::is_same_v<T, bool>) {
          value = true;
        } else {
          in_.expect("(");
          read(value);
          in_.expect(")");
        }
      });
      if (!known) in_.fail("unknown field");
    }
    return record;
  }

  /// Nothing without brackets.
  std::optional<std::vector<DimId>> read_brackets() {
    if (!in_.accept("[")) return std::nullopt;
    std::vector<DimId> dims;
    if (in_.peek() != ']') read(dims);
    in_.expect("]");
    return dims;
  }

  void read_param(SourceLoc loc) {
    Parameter param{.name = in_.word()};
    in_.expect(":");
    read(param.element);
    const auto dims = read_brackets();
    param.is_tensor = dims.has_value();
    for (const DimId dim : dims.value_or(std::vector<DimId>())) param.dims.push_back(dim.index);
    if (param.dims.size() > limits::kRank) in_.fail("too many dimensions");
    declare(params_, param.name, kernel_.params.add({with_fields(param), loc}));
  }

  void read_dims(SourceLoc loc) {
    for (const std::string& name : get<std::vector<std::string>>()) {
      if (kernel_.dims.size() == DimSet::kCapacity) in_.fail("too many dimensions");
      declare(dims_, name, kernel_.dims.add({name, loc}));
    }
  }

  void read_symbol(SourceLoc loc) {
    const Symbol symbol = with_fields(Symbol{in_.word(), loc});
    if (symbol.domain.empty()) in_.fail("expected `domain`");
    declare(symbols_, symbol.name, kernel_.symbols.add(symbol));
  }

  template <typename Id, typename Item>
  void read_numbered(Table<Id, Item>& table) {
    if (get<int>() != table.size()) in_.fail("these are numbered in order, from 0");
    table.add(with_fields(Item{}));
  }

  void read_declaration() {
    const SourceLoc loc = in_.loc();
    const std::string word = in_.word();
    if (word == "dims") return read_dims(loc);
    if (word == "param") return read_param(loc);
    if (word == "tune") return read_symbol(loc);
    if (word == "grid") return read(kernel_.grid);
    if (word == "require") return kernel_.requirements.push_back({get<Formula>(), loc});
    if (word == "assume") return kernel_.assumptions.push_back({get<Formula>(), loc});
    if (word == "schedule") return kernel_.schedule.push_back(with_fields(Directive{get<Directive::Kind>(), loc}));
    if (word == "buffer") return read_numbered(kernel_.buffers);
    if (word == "channel") return read_numbered(kernel_.channels);
    if (word == "argument") return kernel_.arguments.push_back(get<Formula>());
    if (word == "team") {
      kernel_.team = with_fields(Team{});
    } else if (word == "progress") {
      kernel_.progress = with_fields(Progress{});
    } else if (word == "dim") {
      Dim& dim = kernel_[get<DimId>()];
      dim = with_fields(dim);
    } else {
      throw Malformed{loc, fmt::format("unknown declaration `{}`", word)};
    }
  }

  void check_twins() {
    for (const Dim& dim : kernel_.dims) {
      if (dim.twin_of && kernel_[dim.twin_of].twin_of)
        throw Malformed{dim.loc, fmt::format("`{}` is like a twin", dim.name)};
    }
  }

  std::vector<ValueId> read_definitions(OpId def) {
    std::vector<ValueId> ids;
    do {
      in_.expect("%");
      const std::string label = in_.word();
      // The printer numbers every value, after its name if it has one.
      const size_t last = label.find_last_not_of("0123456789");
      Value value{.def = def,
                  .name = last == std::string::npos ? ""
                          : label[last] == '.'      ? label.substr(0, last)
                                                    : label};
      in_.expect(":");
      read(value.type.element);
      for (const DimId dim : read_brackets().value_or(std::vector<DimId>())) value.type.dims.insert(dim);
      if (in_.accept_word("in")) read(value.home);
      if (in_.accept("<")) {
        read(value.layout);
        in_.expect(">");
      }
      declare(values_, label, ids.emplace_back(kernel_.values.add(std::move(value))));
    } while (in_.accept(","));
    return ids;
  }

  OpId read_op() {
    const OpId id = kernel_.ops.add({.loc = in_.loc()});
    Op& op = kernel_[id];
    if (in_.peek() == '%') {
      op.results = read_definitions(id);
      in_.expect("=");
    }
    read(op.code);
    if (in_.peek() == '%') read(op.operands);
    if (op.code == Opcode::Constant) read(op.attributes.number);
    op.attributes = with_fields(op.attributes);
    while (in_.accept("{")) {
      const BlockId region = op.regions.emplace_back(kernel_.blocks.add({}));
      if (in_.peek() == '%') {
        kernel_[region].arguments = read_definitions(id);
        in_.expect("->");
      }
      read_ops(region);
    }
    return id;
  }

  /// Up to and including the `}`.
  void read_ops(BlockId block) {
    const auto level = nest();
    for (in_.end_line(); !in_.accept("}"); in_.end_line()) kernel_[block].ops.push_back(read_op());
  }

  Scanner& in_;
  Kernel kernel_;
  std::map<std::string, DimId> dims_;
  std::map<std::string, ParamId> params_;
  std::map<std::string, SymbolId> symbols_;
  std::map<std::string, ValueId> values_;
  int depth_ = 0;
};

}  // namespace

std::vector<Kernel> parse(FileId file, Diagnostics& diagnostics) {
  const std::string_view text = diagnostics.sources.text(file);
  Scanner scanner(file, text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  std::vector<Kernel> kernels;
  try {
    while (scanner.next_line() || kernels.empty()) {
      kernels.push_back(Parser(scanner).run());
      if (const auto violation = find_violation(kernels.back())) throw Malformed{violation->loc, violation->message};
    }
  } catch (const Malformed& fault) {
    diagnostics.error(Diag::MalformedIr, fault.loc, fault.message);
    kernels.clear();
  }
  return kernels;
}

}  // namespace tkw::ir
