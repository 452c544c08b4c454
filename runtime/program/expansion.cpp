#include "runtime/program/expansion.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "runtime/launch/describe.h"
#include "runtime/program/views.h"
#include "runtime/program/write_log.h"

namespace tkw::program {
namespace {

constexpr uint64_t kFirstImaginaryAddress = uint64_t{1} << 60;
constexpr int64_t kMostBytes = int64_t{1} << 56;
constexpr int kMostDepth = 64;
/// TMA and vectors need rows aligned to this. Shorter rows than `kLongRow` would lose more by the gaps.
constexpr int64_t kRowAlignment = 16;
constexpr int64_t kLongRow = 128;

int64_t round_up(int64_t number, int64_t unit) { return (number + unit - 1) / unit * unit; }

/// A tensor that starts without contents: a temp, or an `out` parameter of the outermost program.
struct Blank {
  std::string name;
  WriteLog log;
  bool needs_clearing = false;
};

struct Tensor {
  TensorView view;
  Blank* blank = nullptr;  ///< That it is a view of, if any.
};

/// One call of a program.
struct Frame {
  const Definition& program;
  const Binding& binding;
  std::vector<std::optional<Tensor>> tensors;  ///< By `View::tensor`.
  std::map<int, int64_t> positions;            ///< Of the loops, by dimension.

  Number evaluate(const Formula& formula) const {
    return tkw::evaluate(formula, [&](const Formula& leaf) {
      return leaf.kind == Formula::Kind::Position ? positions.at(leaf.index) : binding.evaluate(leaf);
    });
  }

  int64_t integer(const Formula& formula) const {
    const Number value = evaluate(formula);
    require_intact(std::holds_alternative<int64_t>(value), "a size is not an integer");
    return std::get<int64_t>(value);
  }
};

class Expander {
 public:
  explicit Expander(const Library& library) : library_(library) {}

  Expansion run(const Definition& program, const Binding& binding) && {
    name_ = program.signature.name;
    std::vector<Blank*> blanks;
    for (int i = 0; i < std::ssize(binding.arguments); ++i) {
      const Parameter& parameter = program.signature.parameters[i];
      blanks.push_back(parameter.access == Access::Out ? add_blank(parameter.name, binding.tensor(i)) : nullptr);
    }
    enter(program, binding, blanks);
    std::vector<Stage> kept;
    for (size_t i = 0; i < expansion_.stages.size(); ++i) {
      if (!clears_.contains(i) || clears_[i]->needs_clearing) kept.push_back(std::move(expansion_.stages[i]));
    }
    expansion_.stages = std::move(kept);
    return std::move(expansion_);
  }

 private:
  Blank* add_blank(const std::string& name, const TensorView& view) {
    return &blanks_.emplace_back(Blank{name, WriteLog(view)});
  }

  void enter(const Definition& program, const Binding& binding, const std::vector<Blank*>& blanks) {
    require_intact(++depth_ <= kMostDepth + 1, "programs call each other too deeply");
    Frame frame{program, binding};
    frame.tensors.resize(blanks.size() + program.temps.size());
    for (int i = 0; i < std::ssize(blanks); ++i) {
      if (program.signature.parameters[i].is_tensor) frame.tensors[i] = {binding.tensor(i), blanks[i]};
    }
    execute(frame, program.body);
    --depth_;
  }

  void count_step() {
    if (++steps_ <= kMostSteps) return;
    throw ArgumentError(fmt::format("with these extents {} takes more than {} steps: calls, temps and turns of loops",
                                    name_, kMostSteps));
  }

  void execute(Frame& frame, const Block& block) {
    for (const Statement& statement : block)
      std::visit([&](const auto& node) { execute(frame, node); }, statement.node);
  }

  void execute(Frame& frame, const Branch& branch) {
    execute(frame, is_true(frame.evaluate(branch.condition)) ? branch.then : branch.otherwise);
  }

  void execute(Frame& frame, const Loop& loop) {
    const int64_t extent = frame.binding.extents[loop.dim];
    const int64_t turns = extent == 0 ? 0 : ((extent - 1) / loop.step) + 1;
    for (int64_t turn = 0; turn < turns; ++turn) {
      count_step();
      frame.positions[loop.dim] = (loop.reversed ? turns - 1 - turn : turn) * loop.step;
      execute(frame, loop.body);
    }
    frame.positions.erase(loop.dim);
  }

  void execute(Frame& frame, const Declare& declare) {
    count_step();
    const Temp& temp = frame.program.temps[declare.temp];
    std::vector<int64_t> extents;
    for (const Formula& extent : declare.extents)
      extents.push_back(std::clamp<int64_t>(frame.integer(extent), 0, kExtentLimit));
    if (bits_of(temp.element) == 4 && !extents.empty()) extents.back() = (extents.back() + 1) / 2;
    const bool pads = !temp.is_dense && extents.size() > 1 && extents.back() * storage_bytes(temp.element) > kLongRow;
    const TensorView view = expansion_.add_temp(temp, extents, pads ? kRowAlignment : 1);
    frame.tensors[frame.program.signature.parameters.size() + declare.temp] = {view, add_blank(temp.name, view)};
  }

  void execute(Frame& frame, const Call& call) {
    count_step();
    const bool is_program = call.kind == Call::Kind::Program;
    const Signature& callee = is_program ? library_.programs[call.callee]->signature : library_.kernels.at(call.callee);
    try {
      std::vector<Argument> arguments;
      std::vector<Blank*> blanks;
      for (const Operand& operand : call.operands) {
        arguments.emplace_back();
        blanks.emplace_back();
        if (const auto* formula = std::get_if<Formula>(&operand)) arguments.back() = frame.evaluate(*formula);
        if (const auto* view = std::get_if<View>(&operand))
          std::tie(arguments.back(), blanks.back()) = make_view(frame, *view);
      }
      Binding binding = bind_arguments(callee, arguments);
      if (is_program) return enter(*library_.programs[call.callee], binding, blanks);
      if (call.kind == Call::Kind::Clear) {
        require_intact(!blanks.empty() && blanks.back() != nullptr, "it clears what is no temp");
        clears_[expansion_.stages.size()] = blanks.back();
      } else {
        note_accesses(callee, binding, blanks);
      }
      expansion_.stages.push_back({call.callee, call.place, std::move(binding)});
    } catch (const ArgumentError& error) {
      if (steps_ > kMostSteps) throw;
      throw ArgumentError(fmt::format("{}\n  in the call of {} at {}, in {}{}", error.what(), callee.name, call.place,
                                      frame.program.signature.name, describe_positions(frame)));
    }
  }

  static std::string describe_positions(const Frame& frame) {
    std::string text;
    for (const auto& [dim, position] : frame.positions)
      text += fmt::format(", at @{} = {}", frame.program.signature.dims[dim].name, position);
    return text;
  }

  static std::pair<TensorView, Blank*> make_view(const Frame& frame, const View& view) try {
    const std::optional<Tensor>& tensor = frame.tensors[view.tensor];
    require_intact(tensor.has_value(), "a temp is used before it is declared");
    TensorView result = tensor->view;
    for (const ViewStep& step : view.steps)
      result = apply(step, result, [&](const Formula& formula) { return frame.integer(formula); });
    return {result, tensor->blank};
  } catch (const ArgumentError& error) {
    throw ArgumentError(fmt::format("'{}' {}", frame.program.tensor_name(view.tensor), error.what()));
  }

  static void note_accesses(const Signature& callee, const Binding& binding, const std::vector<Blank*>& blanks) {
    for (int i = 0; i < std::ssize(blanks); ++i) {
      if (blanks[i] == nullptr || callee.parameters[i].access == Access::Out) continue;
      const WriteLog::Answer answer = blanks[i]->log.ask(binding.tensor(i), !callee.parameters[i].subscripted);
      blanks[i]->needs_clearing |= answer == WriteLog::Answer::Unsure;
      if (answer == WriteLog::Answer::Unwritten)
        refuse_argument(
            callee, i,
            fmt::format("reads elements of '{0}' that nothing has written; for zeros, start with `{0} = 0;`",
                        blanks[i]->name));
    }
    for (int i = 0; i < std::ssize(blanks); ++i) {
      const Parameter& parameter = callee.parameters[i];
      if (blanks[i] != nullptr && parameter.access == Access::Out)
        blanks[i]->log.add(binding.tensor(i), parameter.overwritten);
    }
  }

  const Library& library_;
  std::string name_;
  Expansion expansion_;
  std::deque<Blank> blanks_;
  std::map<size_t, Blank*> clears_;  ///< The stages that are needed only if their temp is.
  int steps_ = 0;
  int depth_ = 0;
};

}  // namespace

uint64_t Expansion::allocate(std::string name, int64_t bytes) {
  const uint64_t address =
      temps.empty() ? kFirstImaginaryAddress : temps.back().address + temps.back().bytes + kAlignment;
  if (bytes >= kMostBytes - static_cast<int64_t>(address - kFirstImaginaryAddress))
    throw ArgumentError(fmt::format("the temp '{}' is larger than any memory", name));
  temps.push_back({std::move(name), address, round_up(bytes, kAlignment)});
  return address;
}

TensorView Expansion::add_temp(const Temp& temp, std::span<const int64_t> extents, int64_t row_unit) {
  const int size = storage_bytes(temp.element);
  std::vector<int64_t> padded(extents.begin(), extents.end());
  if (!padded.empty()) padded.back() = round_up(padded.back() * size, row_unit) / size;
  TensorView view = TensorView::dense(0, temp.element, padded);
  view.address = allocate(temp.name, std::min(size_of(view), kMostBytes) * size);
  std::ranges::copy(extents, view.extents.begin());
  return view;
}

std::optional<int> Expansion::temp_of(const TensorView& view) const {
  const auto after = std::ranges::upper_bound(temps, view.address, {}, &Allocation::address);
  if (after == temps.begin()) return std::nullopt;
  return static_cast<int>(after - temps.begin()) - 1;
}

Binding Expansion::relocate(Binding binding, const std::function<uint64_t(int temp)>& start) const {
  for (Argument& argument : binding.arguments) {
    auto* view = std::get_if<TensorView>(&argument);
    if (const std::optional<int> temp = view != nullptr ? temp_of(*view) : std::nullopt)
      view->address += start(*temp) - temps[*temp].address;
  }
  return binding;
}

Expansion expand(const Library& library, int program, const Binding& binding) {
  return Expander(library).run(*library.programs[program], binding);
}

}  // namespace tkw::program
