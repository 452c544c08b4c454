#include "compiler/ir/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <set>
#include <type_traits>

#include "compiler/ir/function.h"
#include "compiler/ir/spelling.h"

namespace tkw::ir {
namespace {

bool is_plain(std::string_view text) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) == 0 && std::ranges::all_of(text, is_word);
}

std::string quoted_if_needed(std::string_view text) {
  if (is_plain(text)) return std::string(text);
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    const bool is_special = c == '"' || c == '\\' || std::iscntrl(c) != 0;
    quoted += is_special ? fmt::format("\\{:02X}", c) : std::string(1, static_cast<char>(c));
  }
  return quoted + '"';
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel), numbers_(kernel.values.size(), -1) {
    // Passes may give dimensions any names, and the text needs them distinct.
    std::set<std::string> taken;
    for (const Dim& dim : kernel.dims) {
      std::string name = dim.name;
      while (!taken.insert(name).second) name += "_";
      dim_names_.push_back(quoted_if_needed(name));
    }
  }

  std::string run() {
    line(0, "kernel " + text(kernel_.name) + " {");
    print_declarations();
    print_plan();
    line(1, "body {");
    print_ops(kernel_.body, 2);
    line(1, "}");
    line(0, "}");
    return std::move(out_);
  }

 private:
  void line(int depth, std::string_view content) { out_ += fmt::format("{:{}}{}\n", "", 2 * depth, content); }

  static std::string text(const std::string& string) { return quoted_if_needed(string); }
  static std::string text(std::integral auto number) { return std::to_string(number); }
  static std::string text(Opcode code) { return std::string(name_of(code)); }
  static std::string text(Element element) { return std::string(name_of(element)); }
  static std::string text(BufferId id) { return text(id.index); }
  static std::string text(ChannelId id) { return text(id.index); }
  static std::string text(const MmaShape& shape) { return fmt::format("{}, {}, {}", shape.m, shape.n, shape.k); }
  std::string text(DimId id) const { return id ? dim_names_[id.index] : "*"; }
  std::string text(ParamId id) const { return text(kernel_[id].name); }
  std::string text(SymbolId id) const { return text(kernel_.symbols[id].name); }
  std::string text(const Layout& layout) const {
    return to_string(layout, [&](DimId dim) { return text(dim); });
  }

  std::string text(const Slide& slide) const {
    return fmt::format("{}:{}:{}", text(slide.from), text(slide.onto), slide.steps);
  }

  std::string text(const PerDim& sizes) const {
    std::string joined;
    for (const auto& [dim, size] : sizes) joined += fmt::format("{}{}:{}", joined.empty() ? "" : ", ", text(dim), size);
    return joined;
  }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  static std::string text(Enum value) {
    return std::string(word_of(words_for(value), value));
  }

  std::string text(const Function::Step& step) const {
    return fmt::format("{}:{}({})", text(step.code), text(step.element),
                       step.code == Opcode::Constant ? text(number_of(step)) : text(step.operands));
  }

  /// A real never looks like an integer.
  static std::string text(const Number& number) {
    std::string digits = std::visit([](auto held) { return fmt::format("{}", held); }, number);
    if (std::holds_alternative<double>(number) && digits.find_first_of(".en") == std::string::npos) digits += ".0";
    return digits;
  }

  std::string text(const Formula& formula) const {
    const std::string_view word = word_of(kFormulaWords, formula.kind);
    switch (formula.kind) {
      case Formula::Kind::Constant: return text(formula.value);
      case Formula::Kind::Extent: return text(DimId(formula.index));
      case Formula::Kind::Scalar: return "$" + text(ParamId(formula.index));
      case Formula::Kind::Symbol: return "#" + text(SymbolId(formula.index));
      case Formula::Kind::Stride:
      case Formula::Kind::Address: return fmt::format("{}({}, {})", word, text(ParamId(formula.index)), formula.axis);
      default: return fmt::format("{}({})", word, text(formula.operands));
    }
  }

  std::string text(ValueId id) const {
    if (!id || id.index >= kernel_.values.size()) return "%none";
    const std::string& name = kernel_[id].name;
    const std::string number = numbers_[id.index] < 0 ? "undefined" : text(numbers_[id.index]);
    return "%" + (name.empty() ? number : text(name + "." + number));
  }

  template <typename T>
  std::string text(const std::optional<T>& item) const {
    return item ? text(*item) : "";
  }

  template <typename T>
  std::string text(const std::vector<T>& items) const {
    std::string joined;
    for (const T& item : items) joined += (joined.empty() ? "" : ", ") + text(item);
    return joined;
  }

  template <typename Record>
  std::string fields(Record record) const {
    std::string all;
    fields_of(record, [&]<typename T>(std::string_view key, const T& value, const std::type_identity_t<T>& usual) {
      if (value == usual) return;
      all += std::is_same_v<T, bool> ? fmt::format(" {}", key) : fmt::format(" {}({})", key, text(value));
    });
    return all;
  }

  void print_declarations() {
    std::vector<DimId> all;
    for (const DimId id : kernel_.dims.ids()) all.push_back(id);
    if (!all.empty()) line(1, "dims " + text(all));
    for (const Param& param : kernel_.params) {
      const Parameter& declared = param.declared;
      const std::vector<DimId> dims(declared.dims.begin(), declared.dims.end());
      const std::string shape = declared.is_tensor ? "[" + text(dims) + "]" : "";
      line(1, fmt::format("param {}: {}{}{}", text(declared.name), name_of(declared.element), shape, fields(declared)));
    }
    for (const Symbol& symbol : kernel_.symbols) line(1, "tune " + text(symbol.name) + fields(symbol));
    for (const DimId id : all) {
      if (const std::string cut = fields(kernel_[id]); !cut.empty()) line(1, "dim " + text(id) + cut);
    }
    if (!kernel_.grid.empty()) line(1, "grid " + text(kernel_.grid));
    for (const Condition& condition : kernel_.requirements) line(1, "require " + text(condition.formula));
    for (const Condition& condition : kernel_.assumptions) line(1, "assume " + text(condition.formula));
    for (const Directive& directive : kernel_.schedule) line(1, "schedule " + text(directive.kind) + fields(directive));
  }

  void print_plan() {
    for (const BufferId id : kernel_.buffers.ids()) line(1, "buffer " + text(id) + fields(kernel_.buffers[id]));
    for (const ChannelId id : kernel_.channels.ids()) line(1, "channel " + text(id) + fields(kernel_.channels[id]));
    for (const Formula& argument : kernel_.arguments) line(1, "argument " + text(argument));
    if (const std::string team = fields(kernel_.team); !team.empty()) line(1, "team" + team);
    if (const std::string progress = fields(kernel_.progress); !progress.empty()) line(1, "progress" + progress);
  }

  std::string define(const std::vector<ValueId>& values) {
    std::vector<std::string> all;
    for (const ValueId id : values) {
      const Value& value = kernel_[id];
      numbers_[id.index] = next_number_++;
      std::vector<DimId> dims;
      for (const DimId dim : value.type.dims) dims.push_back(dim);
      std::string& definition = all.emplace_back(fmt::format("{}: {}", text(id), name_of(value.type.element)));
      if (!dims.empty()) definition += "[" + text(dims) + "]";
      if (value.home != Home::None) definition += " in " + text(value.home);
      if (value.layout != Layout{}) definition += " <" + text(value.layout) + ">";
    }
    return fmt::format("{}", fmt::join(all, ", "));
  }

  void print_ops(BlockId block, int depth) {
    for (const OpId id : kernel_[block].ops) {
      const Op& op = kernel_[id];
      std::string head = op.results.empty() ? "" : define(op.results) + " = ";
      head += name_of(op.code);
      if (!op.operands.empty()) head += " " + text(op.operands);
      Attributes attributes = op.attributes;
      if (op.code == Opcode::Constant) head += " " + text(std::exchange(attributes.number, int64_t{0}));
      head += fields(std::move(attributes));
      for (const BlockId region : op.regions) {
        const std::vector<ValueId>& arguments = kernel_[region].arguments;
        line(depth, head + (arguments.empty() ? " {" : " { " + define(arguments) + " ->"));
        print_ops(region, depth + 1);
        head = "}";
      }
      line(depth, head);
    }
  }

  const Kernel& kernel_;
  std::vector<std::string> dim_names_;
  std::vector<int> numbers_;
  int next_number_ = 0;
  std::string out_;
};

}  // namespace

std::string print(const Kernel& kernel) { return Printer(kernel).run(); }

std::string to_string(const Kernel& kernel, const Type& type) {
  std::vector<std::string_view> names;
  for (const DimId dim : type.dims) names.push_back(kernel[dim].name);
  const std::string_view element = name_of(type.element);
  return names.empty() ? std::string(element) : fmt::format("{}[{}]", element, fmt::join(names, ", "));
}

std::string to_string(const Kernel& kernel, const Formula& formula) {
  return tkw::to_string(formula, [&](const Formula& leaf) {
    switch (leaf.kind) {
      case Formula::Kind::Extent: return kernel[DimId(leaf.index)].name;
      case Formula::Kind::Symbol: return kernel.symbols[SymbolId(leaf.index)].name;
      case Formula::Kind::Stride: return fmt::format("stride({}, {})", kernel[ParamId(leaf.index)].name, leaf.axis);
      case Formula::Kind::Address: return fmt::format("address({})", kernel[ParamId(leaf.index)].name);
      default: return kernel[ParamId(leaf.index)].name;
    }
  });
}

}  // namespace tkw::ir
