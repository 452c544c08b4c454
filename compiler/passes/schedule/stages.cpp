#include "compiler/passes/schedule/stages.h"

#include <fmt/format.h>

#include <algorithm>
#include <variant>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/load_vectors.h"
#include "compiler/analysis/precomputable.h"
#include "compiler/analysis/pressure.h"
#include "compiler/analysis/products.h"
#include "compiler/ir/aliasing.h"
#include "compiler/passes/finalise/registers.h"
#include "compiler/passes/remarks.h"
#include "compiler/passes/schedule/step_order.h"
#include "compiler/support/internal_error.h"

namespace tkw::passes {
namespace {

/// The elements of each thread that a loop may hold for its next step. Products leave few registers to spare.
constexpr int kMostRegisters = 20;
constexpr int kMostBesideProducts = 4;

/// A schedule, or why there is none.
using Attempt = std::variant<Schedule, const char*>;

class StepScheduler {
 public:
  StepScheduler(Kernel& kernel, Context& context, const Structure& structure, OpId loop)
      : kernel_(kernel),
        context_(context),
        structure_(structure),
        loop_(loop),
        graph_(kernel, structure, kernel[loop].regions[0]),
        ops_(graph_.ops().begin(), graph_.ops().end() - 1) {}

  Schedule run() {
    const bool is_stepped = is_step_loop(kernel_[loop_]);
    std::optional<Schedule> schedule = is_stepped ? with_late_stage() : std::nullopt;
    if (!schedule) schedule = with_fills_ahead({});
    if (is_stepped) lead_loads(*schedule);
    order_stages(kernel_, graph_, *schedule);
    ensure(!broken_dependence(graph_, *schedule), "a schedule keeps every dependence");
    return *schedule;
  }

 private:
  std::vector<OpId> all(const std::function<bool(const Op&)>& wanted) const {
    std::vector<OpId> found;
    std::ranges::copy_if(ops_, std::back_inserter(found), [&](OpId id) { return wanted(kernel_[id]); });
    return found;
  }

  /// Without a producer, a step refills a slot that it has released. With three slots or more it takes that of the step
  /// before, which the other waves released long ago.
  Schedule with_fills_ahead(Schedule schedule) const {
    for (const OpId release : all(is(Opcode::Release))) {
      const ChannelId channel = kernel_[release].attributes.channel;
      const int depth = kernel_.channels[channel].depth;
      const auto is_own = [&](const Op& op) { return fills_slot(kernel_, op) && op.attributes.channel == channel; };
      for (const OpId id : depth > 1 ? all(is_own) : std::vector<OpId>())
        schedule.stages[id] = schedule.stage_of(release) - (depth > 2 ? depth - 1 : depth);
    }
    return schedule;
  }

  /// Issues small loads a step ahead. A producer is ahead already, and an outer loop would hold the registers
  /// throughout the inner. In an unrolled loop, `ptxas` finds a better place for the loads of the later steps.
  void lead_loads(Schedule& schedule) {
    const Directive* unrolled = find_directive(kernel_, Directive::Kind::Unroll, kernel_[loop_]);
    if (unrolled != nullptr && amount_of(*unrolled) > 1) return;
    if (context_.last_resort || !knows_any_tensor(kernel_, context_.known) || encloses_loop(kernel_, loop_) ||
        (kernel_.team.producer_waves > 0 && holds_any(kernel_, loop_, is(Opcode::CopyIn))))
      return;
    std::vector<OpId> ends = {graph_.ops().back()};
    std::ranges::copy_if(ops_, std::back_inserter(ends),
                         [&](OpId id) { return schedule.stage_of(id) >= 0 && holds_any(kernel_, id, has_effect); });
    const std::set<OpId> needed = graph_.with_prerequisites(ends, DependenceGraph::on_values);
    std::vector<OpId> next;
    for (const OpId load : all(is(Opcode::Load))) {
      for (const Dependence& use : graph_.out_of(load)) {
        if (use.kind == Dependence::Kind::Value) next.push_back(use.to);
      }
    }
    const std::set<OpId> indirect = graph_.with_dependents(next, DependenceGraph::on_values);

    Precomputable precomputable(kernel_, structure_);
    Indexing indexing(kernel_, context_.known);
    int room = holds_any(kernel_, loop_, is(Opcode::Mma)) ? kMostBesideProducts : kMostRegisters;
    for (const OpId id : all(is(Opcode::Load))) {
      Op& load = kernel_[id];
      const Value& value = kernel_[load.result()];
      if (!needed.contains(id) || indirect.contains(id) || (value.home == Home::None && !value.type.is_scalar()) ||
          !is_stable(kernel_, structure_, id) ||
          !std::ranges::all_of(load.operands, [&](ValueId operand) { return precomputable.knows(operand); }))
        continue;
      Transfer& transfer = load.attributes.transfer;
      transfer.box = repeats_of(kernel_, indexing, load);
      const int together = std::clamp(32 / bits_of(value.type.element), 1, transfer.vector);
      const int registers = value.layout.size(Axis::Register) / copies_per_element(load) / together;
      if (registers > room || !context_.choices.allow("load a step ahead", {Diag::RegistersExceeded})) continue;
      room -= registers;
      schedule.stages[id] = -1;
      // One step's lead does not hide a miss in the L2 cache, so the load fetches the rest of its line for later steps.
      const std::optional<int> axis = context_.known.tensor(load.attributes.param).contiguous;
      transfer.reads_on = axis && structure_.defined_inside(indices_of(load)[*axis], loop_);
    }
  }

  std::optional<Schedule> with_late_stage() {
    const Directive* asked = nullptr;
    std::vector<OpId> seeds;
    for (const OpId id : ops_) {
      const Op& op = kernel_[id];
      if (op.results.size() != 1 || op.code == Opcode::Await || !op.regions.empty()) continue;
      const Directive* delay = find_directive(kernel_, Directive::Kind::Delay, kernel_[op.result()].name);
      if (delay == nullptr) continue;
      if (amount_of(*delay) > 1) refuse(*delay, "an operation can run at most one step late");
      asked = delay;
      if (amount_of(*delay) == 1) seeds.push_back(id);
    }
    if (asked != nullptr && seeds.empty()) return std::nullopt;
    if (std::optional<Schedule> schedule = delay_exchange()) return schedule;
    // To await a product a step late is all that it takes to delay it.
    const bool only_products = std::ranges::all_of(seeds, [&](OpId id) { return is_async_product(kernel_[id]); });
    if (std::optional<Schedule> schedule = only_products ? delay_awaits() : std::nullopt) return schedule;
    if (asked == nullptr) return all(is(Opcode::Fragments)).empty() ? delay_last_product() : delay_last_slice();

    Attempt attempt = delay(with_users(seeds));
    if (const char* const* obstacle = std::get_if<const char*>(&attempt))
      refuse(*asked, fmt::format("`{}` cannot run a step late: {}", asked->names[0], *obstacle));
    return std::get<Schedule>(std::move(attempt));
  }

  /// With all that follows from them, in their own step or through a carried value.
  std::vector<OpId> with_users(std::span<const OpId> ops) const {
    const std::set<OpId> found = graph_.with_dependents(
        ops, [](const Dependence& each) { return each.steps == 0 || each.kind == Dependence::Kind::Value; });
    return {found.begin(), found.end()};
  }

  /// Makes `ops` late. A slot is waited for with its first use, and released with its last.
  Attempt delay(std::span<const OpId> ops, Schedule schedule = {}) const {
    const auto on_slot = [](const Dependence& each) { return each.kind == Dependence::Kind::Slot && each.steps == 0; };
    for (const OpId id : graph_.with_dependents(ops, on_slot)) {
      if (fills_slot(kernel_, kernel_[id])) return "that would hold back a load that runs ahead";
      if (id != graph_.ops().back()) schedule.stages[id] = 1;
    }
    for (const OpId wait : all(is(Opcode::Wait))) {
      const auto is_late = [&](const Dependence& use) { return use.steps > 0 || schedule.stage_of(use.to) > 0; };
      if (schedule.start == Schedule::Start::Peeled && std::ranges::all_of(graph_.out_of(wait), is_late))
        schedule.stages[wait] = 1;
    }
    schedule = with_fills_ahead(std::move(schedule));
    order_stages(kernel_, graph_, schedule);
    if (const std::optional<Dependence> broken = broken_dependence(graph_, schedule)) {
      if (broken->kind == Dependence::Kind::Global) return "that would reorder accesses to memory";
      if (broken->kind == Dependence::Kind::Shared)
        return "the next step would overwrite a tile in shared memory that is still needed";
      const Op& release = kernel_[broken->from];
      const bool is_shallow = release.code == Opcode::Release && kernel_.channels[release.attributes.channel].depth < 2;
      return is_shallow ? "a ring has only one stage" : "that would hold back a load that runs ahead";
    }
    const auto works_early = [&](OpId id) {
      return schedule.stage_of(id) <= 0 && (has_effect(kernel_[id]) || kernel_[id].attributes.layout != Layout());
    };
    if (std::ranges::none_of(ops_, works_early)) return "the whole step depends on it";
    return schedule;
  }

  /// Reads an exchange a step after it was written, so that no wave has to wait for the others to write their parts.
  std::optional<Schedule> delay_exchange() const {
    const std::vector<OpId> waits = all([&](const Op& op) {
      return op.code == Opcode::Wait && kernel_.channels[op.attributes.channel].route == Channel::Route::Across;
    });
    if (waits.empty()) return std::nullopt;
    const std::set<OpId> side = graph_.with_dependents(waits, DependenceGraph::on_values);
    Attempt attempt = delay(std::vector(side.begin(), side.end()),
                            {.start = Schedule::Start::Idle, .hides = Schedule::Hides::Exchange});
    return std::holds_alternative<Schedule>(attempt) ? std::optional(std::get<Schedule>(std::move(attempt)))
                                                     : std::nullopt;
  }

  /// The carried value that `await` gives and that only its own products use, so that it could stay in flight.
  std::optional<Carried> awaited_sum(OpId await) const {
    if (kernel_[await].code != Opcode::Await || kernel_[await].results.empty()) return std::nullopt;
    OpId first = kernel_[kernel_[await].operands[0]].def;
    const auto is_product = [&](OpId id) { return kernel_[id].code == Opcode::Mma; };
    while (is_product(first) && kernel_[kernel_[first].operands[kAccumulatorOperand]].home == Home::InFlight)
      first = kernel_[kernel_[first].operands[kAccumulatorOperand]].def;
    // A token may also come out of an inner loop.
    return is_product(first) ? running_sum(kernel_, structure_, loop_, first, await) : std::nullopt;
  }

  /// If every product only adds to a running sum from shared memory, awaits each a step late.
  std::optional<Schedule> delay_awaits() {
    const std::vector<OpId> awaits = all(is(Opcode::Await));
    if (awaits.empty() || !all(reads_accumulator).empty()) return std::nullopt;
    std::vector<Carried> sums;
    for (const OpId await : awaits) {
      const auto in_shared = [&](ValueId read) { return kernel_[read].home == Home::Shared; };
      const std::optional<Carried> sum = awaited_sum(await);
      if (!sum || !std::ranges::all_of(std::span(kernel_[await].operands).subspan(1), in_shared)) return std::nullopt;
      sums.push_back(*sum);
    }
    Attempt attempt = delay(awaits);
    if (!std::holds_alternative<Schedule>(attempt)) return std::nullopt;
    for (size_t i = 0; i < awaits.size(); ++i) keep_in_flight(awaits[i], sums[i]);
    return std::get<Schedule>(std::move(attempt));
  }

  /// Makes the loop carry the token of a running sum, so that its `Await` only guards the tiles that were read.
  void keep_in_flight(OpId await, const Carried& sum) {
    kernel_[sum.sources[1].op].operands[sum.sources[1].operand] = kernel_[await].operands[0];
    kernel_[await].results.clear();
    kernel_[sum.arguments[0]].home = Home::InFlight;

    const ValueId token = value_like(kernel_, sum.result, loop_);
    kernel_[token].home = Home::InFlight;
    std::ranges::replace(kernel_[loop_].results, sum.result, token);
    Builder builder(kernel_, kernel_.body);
    insert_after(builder, structure_, token, [&] {
      kernel_[sum.result].def = builder.add(Opcode::Await, {token});
      kernel_[kernel_[sum.result].def].results = {sum.result};
    });
  }

  /// Multiplies the last slice of a product during the next step, which would otherwise begin by waiting for fragments.
  Schedule delay_last_slice() const {
    const OpId last = structure_.users(kernel_[all(is(Opcode::Fragments)).back()].result()).front();
    return with_fills_ahead(
        {.stages = {{last, 1}}, .start = Schedule::Start::Idle, .hides = Schedule::Hides::FirstReads});
  }

  /// Runs the last product a step late if it needs what threads make of an earlier one, so that it overlaps that work.
  std::optional<Schedule> delay_last_product() {
    for (const OpId id : all(is(Opcode::If))) {
      if (!holds_any(kernel_, id, is_async_product) || encloses_loop(kernel_, id)) continue;
      remark_no_overlap(
          context_, kernel_[id],
          {"not every step runs it", "loop over a list of the steps that do, and subscript by its entries"});
    }
    const auto last = std::find_if(ops_.rbegin(), ops_.rend(), [&](OpId id) { return is_async_product(kernel_[id]); });
    if (std::none_of(last, ops_.rend(), [&](OpId id) { return kernel_[id].code == Opcode::Await; }))
      return std::nullopt;
    // It overlaps something already if threads go on to work on another product's result.
    const auto worked_on = [&](ValueId operand) {
      return kernel_.def(operand).code == Opcode::Await && kernel_.def(operand).operands[0] != kernel_[*last].result();
    };
    const auto works = [&](OpId id) {
      return is_elementwise(kernel_[id].code) && std::ranges::any_of(kernel_[id].operands, worked_on);
    };
    const bool issues_running_sum =
        std::any_of(ops_.rbegin(), last, [&](OpId id) { return awaited_sum(id).has_value(); });
    if (issues_running_sum && std::any_of(ops_.rbegin(), last, works)) return std::nullopt;

    Attempt attempt = delay(with_users({&*last, 1}));
    Schedule* schedule = std::get_if<Schedule>(&attempt);
    if (schedule == nullptr) remark_no_overlap(context_, kernel_[*last], {std::get<const char*>(attempt)});
    const auto is_early = [&](OpId id) { return schedule->stage_of(id) == 0; };
    if (schedule == nullptr || std::ranges::none_of(all(is_async_product), is_early) ||
        kernel_.team.producer_waves == 0)
      return std::nullopt;
    if (context_.choices.allow("overlap products", {Diag::RegistersExceeded})) return std::move(*schedule);
    remark_no_overlap(context_, kernel_[*last],
                      {"the registers cannot hold two steps at once", "choose smaller tiles"});
    return std::nullopt;
  }

  Kernel& kernel_;
  Context& context_;
  const Structure& structure_;
  OpId loop_;
  DependenceGraph graph_;
  std::vector<OpId> ops_;
};

/// What a late copy out takes of each thread's registers throughout the next workgroup, if that can be done.
std::optional<int> registers_to_store_late(const Kernel& kernel, const Structure& structure, OpId loop,
                                           const Schedule& schedule) {
  int total = 0;
  // `ptxas` issues about half of a tile's loads before it uses the first.
  walk(kernel, loop, [&](OpId id) {
    if (kernel[id].code == Opcode::Load) total = std::max(total, registers_of(kernel, kernel[id].result()) / 2);
  });
  for (const ValueId value : handed_over(kernel, structure, loop, schedule)) {
    // A loop carries 8-bit elements in a register each.
    const bool packed = kernel[value].home == Home::Registers && bits_of(kernel.type(value).element) >= 16;
    if (!packed && !kernel.type(value).is_scalar()) return std::nullopt;
    total += registers_of(kernel, value);
  }
  return total;
}

}  // namespace

bool only_waits_for_products(const Kernel& kernel, OpId loop) {
  if (kernel[loop].code != Opcode::Loop || encloses_loop(kernel, loop)) return false;
  const auto runs = [&](ValueId value) { return kernel[value].home == Home::InFlight; };
  return std::ranges::any_of(kernel[loop].results, runs) && !holds_any(kernel, loop, is(Opcode::CopyOut));
}

Schedule schedule_steps(Kernel& kernel, Context& context, const Structure& structure, OpId loop) {
  return StepScheduler(kernel, context, structure, loop).run();
}

Schedule schedule_workgroups(const Kernel& kernel, Context& context, const Structure& structure, OpId loop) {
  const DependenceGraph graph(kernel, structure, kernel[loop].regions[0]);
  std::vector<OpId> order(graph.ops().begin(), graph.ops().end() - 1);
  const auto steps = std::ranges::find_if(order, [&](OpId id) { return only_waits_for_products(kernel, id); });
  const auto copy = std::find_if(order.rbegin(), std::reverse_iterator(steps),
                                 [&](OpId id) { return kernel[id].code == Opcode::CopyOut; });
  // Nothing orders one workgroup with the next, so only what follows in its own can hold the copy in place.
  if (context.last_resort || copy.base() == steps ||
      std::ranges::any_of(graph.out_of(*copy), DependenceGraph::within_step))
    return {};
  Schedule schedule{.stages = {{*copy, 1}}, .start = Schedule::Start::Idle};
  const int spare = spare_registers(kernel, context, *steps);
  std::rotate(steps, copy.base() - 1, copy.base());
  schedule.order = std::move(order);
  const std::optional<int> needed = registers_to_store_late(kernel, structure, loop, schedule);
  return needed && *needed <= spare && context.choices.allow("store late", {}) ? schedule : Schedule();
}

}  // namespace tkw::passes
