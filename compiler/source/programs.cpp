#include "compiler/source/programs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/source/words.h"
#include "compiler/support/scoped.h"

namespace tkw::source {
namespace {

using namespace program;
using Kind = Formula::Kind;

/// A tensor or a view of one. A definition has only the extents of its axes, whereas source needs their names.
struct Spelled {
  static constexpr int kJoined = -1;

  std::string text;
  std::vector<int> axes;  ///< The dimension that each goes by.
};

class ProgramWriter {
 public:
  ProgramWriter(const Unit& unit, const Definition& program)
      : unit_(unit), program_(program), signature_(program.signature) {
    for (const Dimension& dim : signature_.dims) names_.take(dim.name);
    for (const Parameter& parameter : signature_.parameters) {
      names_.take(parameter.name);
      tensors_[static_cast<int>(tensors_.size())] = {parameter.name, parameter.dims};
    }
    find_loops(program.body);
  }

  std::string run() {
    Lines body;
    body.open("");
    write_block(program_.body, body);
    Lines lines;
    lines.open(heading("program", signature_));
    for (const Formula& assumption : signature_.assumptions) lines.add("assume " + text_of(assumption) + ";");
    for (const Dimension& dim : signature_.dims) {
      if (dim.extent) lines.add(fmt::format("dim {} = {};", dim.name, text_of(*dim.extent)));
    }
    for (const auto& [dim, step] : steps_) {
      if (step > 1) lines.add(fmt::format("tile {} by {};", name_of(dim), step));
    }
    lines.gap();
    lines.text += body.text.substr(body.text.find('\n') + 1);
    if (program_.joining != Joining::WhereItPays)
      lines.add(program_.joining == Joining::Never ? "schedule { join off; }" : "schedule { join on; }");
    if (!program_.overlaps) lines.add("schedule { overlap off; }");
    lines.close();
    return lines.text;
  }

 private:
  void find_loops(const Block& block) {
    for (const Statement& statement : block) {
      if (const auto* loop = std::get_if<Loop>(&statement.node)) {
        steps_[loop->dim] = loop->step;
        find_loops(loop->body);
      } else if (const auto* branch = std::get_if<Branch>(&statement.node)) {
        find_loops(branch->then);
        find_loops(branch->otherwise);
      }
    }
  }

  const std::string& name_of(int dim) const { return signature_.dims[dim].name; }

  std::string listed_dims(const std::vector<int>& dims) const {
    std::vector<std::string> names;
    for (const int dim : dims) names.push_back(name_of(dim));
    return listed(names);
  }

  std::string text_of(const Formula& formula) const {
    return to_string(formula, [&](const Formula& leaf) {
      if (leaf.kind == Kind::Scalar) return signature_.parameters[leaf.index].name;
      return (leaf.kind == Kind::Position ? "@" : "") + name_of(leaf.index);
    });
  }

  Formula whole_extent(int dim) const {
    const std::optional<Formula>& defined = signature_.dims[dim].extent;
    return defined && defined->as_integer() ? *defined : Formula::leaf(Kind::Extent, dim);
  }

  bool is_tiled(int dim) const { return open_.contains(dim) && steps_.at(dim) > 1; }

  /// Whether naming `dim` here gives an axis of that extent.
  bool has_extent(int dim, const Formula& extent) const {
    if (!open_.contains(dim)) return whole_extent(dim) == extent || extent == Formula::leaf(Kind::Extent, dim);
    const Formula rest = Formula::apply(Kind::Sub, {whole_extent(dim), Formula::leaf(Kind::Position, dim)});
    return is_tiled(dim) && extent == Formula::apply(Kind::Min, {Formula::integer(steps_.at(dim)), rest});
  }

  /// A dimension of that extent that is not `taken`, and a new one if there is none.
  int dim_for(const Formula& extent, const std::vector<int>& taken) {
    for (int dim = 0; dim < std::ssize(signature_.dims); ++dim) {
      if (std::ranges::count(taken, dim) == 0 &&
          (has_extent(dim, extent) || (!open_.contains(dim) && signature_.dims[dim].extent == extent)))
        return dim;
    }
    signature_.dims.push_back({names_.fresh(extent.kind == Kind::Extent ? name_of(extent.index) : "X"), extent});
    return static_cast<int>(signature_.dims.size()) - 1;
  }

  std::vector<int> dims_for(const std::vector<Formula>& extents, std::vector<int> taken) {
    std::vector<int> dims;
    for (const Formula& extent : extents) taken.push_back(dims.emplace_back(dim_for(extent, taken)));
    return dims;
  }

  static bool is_plain(const Reindex::Source& source) {
    return source.terms.size() == 1 && source.terms[0].step.as_integer() == 1;
  }

  /// The dimensions of the new axes. One that just goes on with an old axis keeps its name.
  std::vector<int> axes_of(const Reindex& step, const std::vector<int>& old) {
    constexpr int kUnknown = -2;
    std::vector<int> axes(step.extents.size(), kUnknown);
    for (size_t i = 0; i < old.size(); ++i) {
      if (!is_plain(step.sources[i])) continue;
      const int axis = step.sources[i].terms[0].axis;
      if (old[i] == Spelled::kJoined || (axes[axis] == kUnknown && has_extent(old[i], step.extents[axis])))
        axes[axis] = old[i];
    }
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis] == kUnknown) axes[axis] = dim_for(step.extents[axis], axes);
    }
    return axes;
  }

  std::string position_of(const Reindex::Source& source, const std::vector<int>& axes) const {
    // The positions of a tile count from the start of the whole dimension, so they bring their own start.
    const Formula start = substitute(source.start, [&](const Formula& leaf) {
      return leaf.kind == Kind::Position && is_tiled(leaf.index) ? std::optional(Formula::integer(0)) : std::nullopt;
    });
    std::optional<Formula> sum;
    if (start.as_integer() != 0 || source.terms.empty()) sum = start;
    for (const auto& [axis, step] : source.terms) {
      Formula term = Formula::leaf(Kind::Position, axes[axis]);
      if (step.as_integer() != 1) term = Formula::apply(Kind::Mul, {step, term});
      sum = sum ? Formula::apply(Kind::Add, {*sum, term}) : term;
    }
    return text_of(sum.value());
  }

  void apply(Spelled& view, const Reindex& step) {
    const std::vector<int> axes = axes_of(step, view.axes);
    std::vector<std::string> subscripts;
    std::vector<int> appearing;  // The order that a subscript gives the new axes.
    for (size_t i = 0; i < view.axes.size(); ++i) {
      for (const Reindex::Term& term : step.sources[i].terms) {
        if (view.axes[i] == Spelled::kJoined || std::ranges::count(appearing, axes[term.axis]) == 0)
          appearing.push_back(axes[term.axis]);
      }
      if (view.axes[i] == Spelled::kJoined) continue;
      const std::string position = position_of(step.sources[i], axes);
      if (position != "@" + name_of(view.axes[i])) subscripts.push_back(name_of(view.axes[i]) + ": " + position);
    }
    if (!subscripts.empty()) view.text += "[" + listed(subscripts) + "]";
    if (appearing != axes) view.text = fmt::format("view({}, {})", view.text, listed_dims(axes));
    view.axes = axes;
  }

  void apply(Spelled& view, const Split& step) {
    const std::string whole = name_of(view.axes[step.axis]);
    view.axes.erase(view.axes.begin() + step.axis);
    const std::vector<int> parts = dims_for(step.extents, view.axes);
    view.text = fmt::format("split({}, {}, {})", view.text, whole, listed_dims(parts));
    view.axes.insert(view.axes.begin() + step.axis, parts.begin(), parts.end());
  }

  void apply(Spelled& view, const Join& step) const {
    const auto first = view.axes.begin() + step.axis;
    view.text = fmt::format("join({}, {})", view.text, listed_dims({first, first + step.count}));
    view.axes.insert(view.axes.erase(first, first + step.count), Spelled::kJoined);
  }

  Spelled spelled(const View& view) {
    Spelled result = tensors_.at(view.tensor);
    for (const ViewStep& step : view.steps) std::visit([&](const auto& each) { apply(result, each); }, step);
    return result;
  }

  std::string scalar(const Formula& value, Element element) const {
    if (value.kind == Kind::Constant && (element == Element::Bool || !is_float(element)))
      return literal(element, value.value);
    return text_of(value);
  }

  Element element_of(int tensor) const {
    const auto parameters = std::ssize(signature_.parameters);
    return tensor < parameters ? signature_.parameters[tensor].element : program_.temps[tensor - parameters].element;
  }

  std::string filling(const Call& call) const {
    return scalar(std::get<Formula>(call.operands[0]), element_of(std::get<View>(call.operands[1]).tensor));
  }

  void write(const Call& call, Lines& lines) {
    if (is_fill(call)) return lines.add(spelled(std::get<View>(call.operands[1])).text + " = " + filling(call) + ";");
    const std::vector<Parameter> parameters = unit_.parameters_of(call);
    std::vector<std::string> arguments;
    bool by_name = false;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto* view = std::get_if<View>(&call.operands[i]);
      const auto* value = std::get_if<Formula>(&call.operands[i]);
      by_name = by_name || (view == nullptr && value == nullptr);
      if (view == nullptr && value == nullptr) continue;
      arguments.push_back((by_name ? parameters[i].name + " = " : "") +
                          (view != nullptr ? spelled(*view).text : scalar(*value, parameters[i].element)));
    }
    const bool is_program = call.kind == Call::Kind::Program;
    lines.add(fmt::format("{}({});",
                          is_program ? unit_.programs[call.callee].signature.name : unit_.kernels[call.callee].name,
                          listed(arguments)));
  }

  /// Whether the first call to use the tensor plainly writes all of it.
  bool is_overwritten(int tensor, std::span<const Statement> rest) const {
    for (const Statement& statement : rest) {
      if (std::holds_alternative<Declare>(statement.node)) continue;
      const auto* call = std::get_if<Call>(&statement.node);
      if (call == nullptr) return false;
      for (size_t i = 0; i < call->operands.size(); ++i) {
        const auto* view = std::get_if<View>(&call->operands[i]);
        if (view != nullptr && view->tensor == tensor)
          return view->steps.empty() && unit_.parameters_of(*call)[i].overwritten;
      }
    }
    return true;
  }

  /// Gives how many of the statements that follow it has taken in.
  size_t write(const Declare& declare, std::span<const Statement> rest, Lines& lines) {
    const int tensor = static_cast<int>(signature_.parameters.size()) + declare.temp;
    const Temp& temp = program_.temps[declare.temp];
    const Spelled& spelled = tensors_[tensor] = {names_.fresh(temp.name), dims_for(declare.extents, {})};
    const auto* next = rest.empty() ? nullptr : std::get_if<Call>(&rest[0].node);
    const bool starts = next != nullptr && is_fill(*next) && std::get<View>(next->operands[1]).tensor == tensor &&
                        std::get<View>(next->operands[1]).steps.empty();
    const std::string start = starts ? (next->kind == Call::Kind::Clear ? "" : " = " + filling(*next))
                                     : (is_overwritten(tensor, rest) ? "" : " = undefined");
    lines.add(
        fmt::format("temp {}: {}[{}]{};", spelled.text, tkw::name_of(temp.element), listed_dims(spelled.axes), start));
    return starts ? 1 : 0;
  }

  void write_block(const Block& block, Lines& lines) {
    for (size_t i = 0; i < block.size(); ++i) {
      const auto& node = block[i].node;
      if (const auto* call = std::get_if<Call>(&node)) write(*call, lines);
      if (const auto* declare = std::get_if<Declare>(&node))
        i += write(*declare, std::span(block).subspan(i + 1), lines);
      if (const auto* loop = std::get_if<Loop>(&node)) {
        const Scoped open(open_, open_);
        open_.insert(loop->dim);
        lines.open("for " + name_of(loop->dim) + (loop->reversed ? " reversed" : ""));
        write_block(loop->body, lines);
        lines.close();
      }
      if (const auto* branch = std::get_if<Branch>(&node)) {
        lines.open("if " + text_of(branch->condition));
        write_block(branch->then, lines);
        if (!branch->otherwise.empty()) lines.reopen("else");
        write_block(branch->otherwise, lines);
        lines.close();
      }
    }
  }

  const Unit& unit_;
  const Definition& program_;
  Signature signature_;  ///< With the dimensions that views have needed.
  Names names_;
  std::map<int, Spelled> tensors_;
  std::map<int, int64_t> steps_;  ///< Of the dimensions that have loops.
  std::set<int> open_;            ///< Those of the enclosing loops.
};

}  // namespace

std::string print_program(const Unit& unit, const Definition& program) { return ProgramWriter(unit, program).run(); }

}  // namespace tkw::source
