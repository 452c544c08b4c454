#include <algorithm>
#include <cstdlib>
#include <set>

#include "compiler/passes/schedule/schedule.h"

namespace tkw::passes {
namespace {

/// A value as its stage made it `age` iterations ago.
struct Handed {
  ValueId value;
  int age = 0;

  bool operator==(const Handed&) const = default;
};

/// Neighbours in the order that have one stage and can share a guard.
struct Run {
  int stage = 0;
  bool branches = false;  ///< Whether they need a branch, to be skipped when their stage has no step.
  std::vector<OpId> ops;
};

/// Says where each stage of a loop gets its operands from.
class Flow {
 public:
  Flow(const Kernel& kernel, const Structure& structure, OpId loop, const Schedule& schedule)
      : kernel(kernel),
        structure(structure),
        loop(loop),
        schedule(schedule),
        counter(counter_of(kernel, kernel[loop])),
        carried(carried_by(kernel, loop)) {
    // A carried value belongs to the stage that updates it, which may take it from another carried value.
    for (size_t known = SIZE_MAX; std::exchange(known, late_.size()) != late_.size();) {
      for (const Carried& each : carried) {
        if (stage_of(yielded(each)) > 0) late_[each.arguments[0]] = yielded(each);
      }
    }
    for (const OpId id : schedule.order) {
      const int stage = schedule.stage_of(id);
      for (const ValueId input : inputs_of(kernel, structure, id)) need(input, stage);
      const auto writes = [](const Op& op) { return writes_global(op.code); };
      const bool idles = stage > 0 && schedule.start == Schedule::Start::Idle;
      const bool branches = idles ? holds_any(kernel, id, writes) : stage < 0 && has_effect(kernel[id]);
      if (runs.empty() || runs.back().stage != stage || runs.back().branches != branches)
        runs.push_back({stage, branches});
      runs.back().ops.push_back(id);
    }
    for (const Carried& each : carried) need(yielded(each), stage_of(each.arguments[0]));
  }

  ValueId yielded(const Carried& each) const { return value_of(kernel, each.sources[1]); }
  bool is_inside(ValueId value) const { return structure.defined_inside(value, loop); }
  int stage_of(ValueId value) const { return late_.contains(value) ? 1 : schedule.stage_of(kernel[value].def); }
  /// If the late stage updates `value`, the operand of the `Yield` that it becomes.
  ValueId late_source(ValueId value) const { return late_.contains(value) ? late_.at(value) : ValueId(); }

  /// Whether `stage` computes `value` for itself. A later stage does for what takes no registers, and for the start of
  /// a step's tile, so that later passes can tell at which steps its masks hold.
  bool recomputes(ValueId value, int stage) const {
    const Op& op = kernel.def(value);
    if (!is_inside(value) || kernel[value].def == loop || stage_of(value) == stage) return false;
    const bool starts_tile =
        op.code == Opcode::Mul && numbers_step(op.operands[0]) && constant_of(kernel, op.operands[1]);
    return stage < stage_of(value) || starts_tile || numbers_step(value) || op.code == Opcode::Buffer ||
           (kernel[value].home == Home::None && !kernel.type(value).is_scalar());
  }

  const Kernel& kernel;
  const Structure& structure;
  OpId loop;
  const Schedule& schedule;
  ValueId counter;
  std::vector<Carried> carried;
  std::vector<Handed> handed;
  std::vector<Run> runs;

 private:
  /// The counter, or what counts down in a reversed loop.
  bool numbers_step(ValueId value) const {
    const Op& op = kernel.def(value);
    return value == counter || (op.code == Opcode::Sub && op.operands[1] == counter && !is_inside(op.operands[0]));
  }

  void need(ValueId value, int stage) {
    if (!is_inside(value) || !needed_.emplace(value, stage).second) return;
    if (recomputes(value, stage)) {
      for (const ValueId input : inputs_of(kernel, structure, kernel[value].def)) need(input, stage);
      return;
    }
    for (int age = 1; age <= stage - stage_of(value); ++age) {
      if (std::ranges::count(handed, Handed{value, age}) == 0) handed.push_back({value, age});
    }
  }

  std::map<ValueId, ValueId> late_;
  std::set<std::pair<ValueId, int>> needed_;
};

/// What passes from one iteration of the new loop to the next: the carried values, and then those that are handed over.
/// What no stage has made yet is missing.
using State = std::vector<ValueId>;

ValueId steps_after(Builder& b, const Op& loop, ValueId counter, int steps) {
  const ValueId stride = loop.operands[2];
  if (steps == 0) return counter;
  return b.apply(steps < 0 ? Opcode::Sub : Opcode::Add,
                 {counter, b.apply(Opcode::Mul, {stride, b.i64(std::abs(steps))})});
}

ValueId zeros_like(Builder& b, ValueId model) {
  const Type type = b.kernel.type(model);
  return b.broadcast(b.constant(type.element, int64_t{0}), type.dims);
}

/// Writes one iteration of the new loop, or the part of one that comes before or after it.
class Iteration {
 public:
  /// Only `stages` run. Stage `own` works on the step at `counter`, and the others on theirs before or after that.
  Iteration(Builder& builder, const Flow& flow, State state, const std::set<int>& stages, ValueId counter, int own = 0)
      : b_(builder), kernel_(builder.kernel), flow_(flow), state_(std::move(state)), counter_(counter), own_(own) {
    for (const int stage : stages) {
      std::map<ValueId, ValueId>& known = stages_.try_emplace(stage, b_).first->second.map;
      for (size_t i = 0; i < flow.carried.size(); ++i) {
        if (flow.stage_of(flow.carried[i].arguments[0]) == stage) known[flow.carried[i].arguments[0]] = state_[i];
      }
      for (const Handed& each : flow.handed) {
        if (flow.stage_of(each.value) + each.age == stage) known[each.value] = state_[place_of(each)];
      }
      if (counter) known.erase(flow.counter);
    }
  }

  /// Gives the next state.
  State run() {
    for (const Run& each : flow_.runs) {
      if (!stages_.contains(each.stage)) continue;
      if (each.stage < 0) {
        emit_ahead(each);
      } else if (each.branches) {
        for (const OpId id : each.ops) provide_inputs(id, each.stage);
        const std::span<const ValueId> bounds = kernel_[flow_.loop].operands;
        b_.when(b_.apply(Opcode::Lt, {bounds[0], counter_ ? counter_ : bounds[1]}), [&] { emit(each); });
      } else {
        emit(each);
      }
    }
    return next_state();
  }

  /// Without a guard.
  void emit(const Run& run) {
    for (const OpId id : run.ops) clone(id, run.stage);
  }

  /// Stores zeros into a slot of an exchange.
  void fill_with_zeros(ChannelId channel) {
    const OpId acquire = *std::ranges::find_if(flow_.schedule.order, [&](OpId id) {
      return kernel_[id].code == Opcode::Acquire && kernel_[id].attributes.channel == channel;
    });
    const OpId store = flow_.structure.users(kernel_[acquire].result()).front();
    const ValueId data = kernel_[store].operands[0];
    stages_.at(0).map[data] = zeros_like(b_, data);
    emit({.ops = {acquire, store}});
    b_.add(Opcode::Commit, {}, {}, {.channel = channel});
  }

 private:
  size_t place_of(const Handed& each) const {
    return flow_.carried.size() + (std::ranges::find(flow_.handed, each) - flow_.handed.begin());
  }

  ValueId provide(ValueId value, int stage) {
    Cloner& cloner = stages_.at(stage);
    if (cloner.map.contains(value)) return cloner(value);
    if (value == flow_.counter) return cloner.map[value] = steps_after(b_, kernel_[flow_.loop], counter_, own_ - stage);
    if (const ValueId source = flow_.late_source(value)) return cloner.map[value] = provide(source, 1);
    if (flow_.recomputes(value, stage)) clone(kernel_[value].def, stage);
    return cloner(value);
  }

  void provide_inputs(OpId id, int stage) {
    for (const ValueId input : inputs_of(kernel_, flow_.structure, id)) provide(input, stage);
  }

  OpId clone(OpId id, int stage) {
    provide_inputs(id, stage);
    return stages_.at(stage).clone(id);
  }

  /// Bounds checks have been dropped on the strength of the loop's bounds, so a step past those must access nothing.
  void emit_ahead(const Run& run) {
    const auto& [stage, branches, ops] = run;
    b_.loc = kernel_[ops[0]].loc;
    const ValueId exists = b_.apply(Opcode::Lt, {provide(flow_.counter, stage), kernel_[flow_.loop].operands[1]});
    if (branches) {
      const std::map<ValueId, ValueId> outside = stages_.at(stage).map;
      b_.when(exists, [&] { emit(run); });
      stages_.at(stage).map = outside;
      return;
    }
    for (const OpId load : ops) {
      const ValueId mask = provide(kernel_[load].operands[kMaskOperand], stage);
      const ValueId guarded = b_.apply(Opcode::And, {mask, exists});
      if (kernel_[mask].home == Home::Registers) copy_placement(kernel_, guarded, mask);
      kernel_[clone(load, stage)].operands[kMaskOperand] = guarded;
    }
  }

  State next_state() {
    State next = state_;
    for (size_t i = 0; i < flow_.carried.size(); ++i) {
      const int stage = flow_.stage_of(flow_.carried[i].arguments[0]);
      if (stages_.contains(stage)) next[i] = provide(flow_.yielded(flow_.carried[i]), stage);
    }
    for (const auto& [value, age] : flow_.handed) {
      const int stage = flow_.stage_of(value);
      if (age > 1) next[place_of({value, age})] = state_[place_of({value, age - 1})];
      if (age == 1 && stages_.contains(stage)) next[place_of({value, age})] = provide(value, stage);
    }
    return next;
  }

  Builder& b_;
  Kernel& kernel_;
  const Flow& flow_;
  State state_;
  ValueId counter_;
  int own_;
  std::map<int, Cloner> stages_;
};

class Expander {
 public:
  Expander(Builder& builder, const Flow& flow)
      : b_(builder),
        kernel_(builder.kernel),
        flow_(flow),
        loop_(kernel_[flow.loop]),
        begin_(loop_.operands[0]),
        end_(loop_.operands[1]),
        stride_(loop_.operands[2]) {
    for (const auto& [op, stage] : flow.schedule.stages) stages_.insert(stage);
  }

  std::vector<ValueId> run() {
    const std::vector<ValueId> initial(loop_.operands.begin() + kLoopBounds, loop_.operands.end());
    State state = initial;
    state.resize(initial.size() + flow_.handed.size());
    // What the first step needs first is started first.
    std::map<int, const Run*> far_ahead;
    for (const Run& each : flow_.runs) {
      if (each.stage < -1) far_ahead[flow_.structure.position(each.ops[0])] = &each;
    }
    for (const auto& [position, each] : far_ahead) lead_in(*each, state);
    state = Iteration(b_, flow_, state, {-1}, begin_, -1).run();
    if (!stages_.contains(1)) return finish(begin_, state);
    if (flow_.schedule.start == Schedule::Start::Idle) return finish(begin_, idle(state));

    const auto pipeline = [&](std::span<const ValueId>) {
      const State first = Iteration(b_, flow_, state, {stages_.begin(), stages_.find(1)}, begin_).run();
      return finish(steps_after(b_, loop_, begin_, 1), first);
    };
    const OpId whole =
        b_.branch(b_.apply(Opcode::Lt, {begin_, end_}), pipeline, [&](std::span<const ValueId>) { return initial; });
    for (size_t i = 0; i < initial.size(); ++i) copy_placement(kernel_, kernel_[whole].results[i], loop_.results[i]);
    return kernel_[whole].results;
  }

 private:
  /// Runs the first steps of what is several steps ahead. That has effects, and hands over no value.
  void lead_in(const Run& run, const State& state) {
    const ValueId end = b_.apply(Opcode::Min, {steps_after(b_, loop_, begin_, -run.stage), end_});
    b_.loop(begin_, end, stride_, {}, [&](std::span<const ValueId> step) {
      Iteration(b_, flow_, state, {run.stage}, step[0], run.stage).emit(run);
      return std::vector<ValueId>();
    });
  }

  /// Fills in what an idle late stage starts with: zeros, also in the slots that it waits for, and for a
  /// product the sum so far.
  State idle(State state) {
    for (size_t i = 0; i < flow_.handed.size(); ++i) {
      const ValueId value = flow_.handed[i].value;
      ValueId& start = state[flow_.carried.size() + i];
      for (size_t sum = 0; sum < flow_.carried.size(); ++sum) {
        const Op& last = kernel_.def(flow_.yielded(flow_.carried[sum]));
        if (!start && last.code == Opcode::Mma && last.operands[kAccumulatorOperand] == value) start = state[sum];
      }
      if (!start) start = zeros_like(b_, value);
    }
    for (const OpId id : flow_.schedule.order) {
      const Op& op = kernel_[id];
      if (op.code == Opcode::Wait && flow_.schedule.stage_of(id) > 0)
        Iteration(b_, flow_, state, {0}, begin_).fill_with_zeros(op.attributes.channel);
    }
    return state;
  }

  /// The loop itself, and then the late stage of its last step.
  std::vector<ValueId> finish(ValueId begin, const State& first) {
    const OpId steady = b_.loop(begin, end_, stride_, first, [&](std::span<const ValueId> arguments) {
      return Iteration(b_, flow_, {arguments.begin() + 1, arguments.end()}, stages_, arguments[0]).run();
    });
    kernel_[steady].attributes = loop_.attributes;
    const std::vector<Carried> state = carried_by(kernel_, steady);
    const size_t own = flow_.carried.size();
    for (size_t i = 0; i < own + flow_.handed.size(); ++i) {
      const ValueId model = i < own ? flow_.carried[i].arguments[0] : flow_.handed[i - own].value;
      copy_placement(kernel_, state[i].result, model);
      copy_placement(kernel_, state[i].arguments[0], model);
    }
    // Steps of 1 end right at the bound, so the loop need not carry its counter out.
    const bool counts_by_one = constant_of(kernel_, stride_) == Number(int64_t{1});
    State last = Iteration(b_, flow_, kernel_[steady].results, {1}, counts_by_one ? end_ : ValueId()).run();
    last.resize(own);
    return last;
  }

  Builder& b_;
  Kernel& kernel_;
  const Flow& flow_;
  const Op& loop_;
  ValueId begin_;
  ValueId end_;
  ValueId stride_;
  std::set<int> stages_ = {0};
};

}  // namespace

std::vector<ValueId> handed_over(const Kernel& kernel, const Structure& structure, OpId loop,
                                 const Schedule& schedule) {
  std::vector<ValueId> values;
  for (const Handed& each : Flow(kernel, structure, loop, schedule).handed) values.push_back(each.value);
  return values;
}

std::vector<ValueId> expand(Builder& builder, const Structure& structure, OpId loop, const Schedule& schedule) {
  const Flow flow(builder.kernel, structure, loop, schedule);
  builder.loc = builder.kernel[loop].loc;
  return Expander(builder, flow).run();
}

}  // namespace tkw::passes
