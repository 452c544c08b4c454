#include "compiler/explain/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/products.h"
#include "compiler/cost/work.h"
#include "compiler/explain/words.h"
#include "compiler/ir/aliasing.h"

namespace tkw::explain {
namespace {

using Kind = Step::Kind;

class Outliner {
 public:
  Outliner(const Kernel& kernel, const Target& target) : kernel_(kernel), target_(target), structure_(kernel) {}

  std::vector<Step> outline(BlockId block) const {
    std::vector<Step> steps;
    std::vector<std::string> computed;
    int longest = 0;
    for (const OpId id : kernel_[block].ops) {
      for (const Step& step : steps_of(kernel_[id])) {
        if (step.kind == Kind::Compute && !steps.empty() && steps.back().kind == Kind::Compute) {
          steps.back().cycles += step.cycles;
        } else {
          steps.push_back(step);
          computed.clear();
          longest = 0;
        }
        if (step.kind != Kind::Compute) continue;
        // Neighbouring arithmetic is one step, about the name that takes longest.
        add_once(computed, step.subject);
        steps.back().text = computed.empty() ? "compute" : "compute " + joined(computed);
        if (step.subject.empty() || step.cycles <= longest) continue;
        longest = step.cycles;
        steps.back().subject = step.subject;
      }
    }
    return steps;
  }

 private:
  int cycles_of(const Op& op) const {
    const cost::Busy busy(cost::work_of(kernel_, target_, op), costs_of(target_));
    return static_cast<int>(std::max({busy.tensor, busy.arithmetic, busy.special, busy.shared})) + 1;
  }

  int cycles_to_move(DimSet dims, Element element) const {
    const auto bytes = static_cast<double>(analysis::volume_of(kernel_, dims) * analysis::shared_bytes_of(element));
    return static_cast<int>(bytes / costs_of(target_).shared_bytes) + 1;
  }

  std::vector<Step> loop(const Op& op) const {
    std::vector<std::string> dims;
    for (const DimId dim : op.attributes.dims) dims.push_back(kernel_[dim].name);
    Step step{.kind = Kind::Loop, .loc = op.loc, .text = "for " + joined(dims), .subject = joined(dims)};
    const bool walks_grid = kernel_.team.persistent && op.loc == kernel_.loc;
    if (dims.empty())
      step.text = op.code == Opcode::While ? "while" : walks_grid ? "for each workgroup of this block" : "repeat";
    for (const BlockId region : op.regions) std::ranges::move(outline(region), std::back_inserter(step.body));
    const auto fills = [](const Step& inner) { return inner.kind == Kind::Fill; };
    if (step.text == "repeat" && std::ranges::all_of(step.body, fills)) step.text = "for the first steps";
    return step.body.empty() ? std::vector<Step>() : std::vector{step};
  }

  /// Branches that differ only in their masks show as one.
  std::vector<Step> branch(const Op& op) const {
    std::vector<Step> first = outline(op.regions[0]);
    std::vector<Step> second = outline(op.regions[1]);
    const auto computes = [](const Step& step) { return step.kind == Kind::Compute; };
    if (std::ranges::equal(first, second, {}, &Step::text, &Step::text)) return first;
    if (std::ranges::all_of(first, computes) && std::ranges::all_of(second, computes))
      return first.empty() ? second : first;
    std::vector<Step> steps;
    for (std::vector<Step>* side : {&first, &second}) {
      if (!side->empty())
        steps.push_back(
            {.kind = Kind::Branch, .loc = op.loc, .text = steps.empty() ? "if" : "else", .body = std::move(*side)});
    }
    return steps;
  }

  Step product(const Op& op) const {
    const std::string name = name_of_product(kernel_, structure_, op);
    return {.kind = Kind::Product,
            .text = name.empty() ? instruction_of(op) : fmt::format("{} = {}", name, instruction_of(op)),
            .subject = name,
            .cycles = cycles_of(op),
            .in_flight = analysis::is_async_product(op) ? 1 : -1};
  }

  Step access(const Op& op, std::string_view verb, const std::string& name, Element element) const {
    const std::string text = fmt::format("{} {}", verb, name);
    return {.kind = op.code == Opcode::CopyIn ? Kind::Fill : Kind::Access,
            .text = text,
            .subject = text,
            .cycles = cycles_to_move(span_of(kernel_, op), element)};
  }

  std::optional<Step> leaf(const Op& op) const {
    const std::string tiles = names_in_slot(kernel_, op);
    if (is_access(op.code)) {
      if (op.code == Opcode::Load && kernel_[op.result()].home == Home::None) return std::nullopt;
      const Parameter& tensor = kernel_[op.attributes.param];
      const char* verb = op.code == Opcode::CopyIn ? "copy in" : writes_global(op.code) ? "write" : "load";
      return access(op, verb, tensor.name, tensor.element);
    }
    if (op.code == Opcode::SharedLoad || op.code == Opcode::SharedStore) {
      const ValueId tile = op.operands[op.code == Opcode::SharedLoad ? 0 : 1];
      const char* verb = op.code == Opcode::SharedLoad ? "read shared" : "write shared";
      return access(op, verb, label_of(kernel_, tile), kernel_.type(tile).element);
    }
    switch (op.code) {
      case Opcode::Mma: return product(op);
      case Opcode::Wait: {
        const int depth = kernel_.channels[op.attributes.channel].depth;
        Step wait{.kind = Kind::Wait, .text = fmt::format("wait for {} (ring of {})", tiles, depth), .subject = tiles};
        for (const ValueId tile : op.results)
          wait.cycles += cycles_to_move(kernel_.type(tile).dims, kernel_.type(tile).element);
        return wait;
      }
      case Opcode::Release: return Step{.kind = Kind::Release, .text = "release " + tiles};
      case Opcode::TensorStore:
        return access(op, "write tensor memory", label_of(kernel_, op.operands[0]),
                      kernel_.type(op.operands[0]).element);
      case Opcode::Await: {
        if (kernel_[op.operands[0]].home == Home::Tensor)
          return access(op, "read tensor memory", label_of(kernel_, op.operands[0]), Element::F32);
        const int left = op.attributes.in_flight;
        return Step{
            .kind = Kind::Await,
            .text = left == 0 ? "await all products" : fmt::format("await all but {}", count_of(left, "product")),
            .in_flight = left};
      }
      case Opcode::TakeTurn: return Step{.kind = Kind::TakeTurn, .text = "take the turn"};
      case Opcode::PassTurn: return Step{.kind = Kind::PassTurn, .text = "pass the turn"};
      case Opcode::Barrier: return Step{.kind = Kind::Barrier, .text = "barrier"};
      default: break;
    }
    if (op.results.empty() || kernel_[op.result()].home != Home::Registers) return std::nullopt;
    return Step{.subject = kernel_[op.result()].name, .cycles = cycles_of(op)};
  }

  std::vector<Step> steps_of(const Op& op) const {
    if (is_loop(op.code)) return loop(op);
    if (op.code == Opcode::If) return branch(op);
    std::optional<Step> step = leaf(op);
    if (!step) return {};
    step->loc = op.loc;
    step->channel = op.attributes.channel;
    return {*step};
  }

  const Kernel& kernel_;
  const Target& target_;
  Structure structure_;
};

}  // namespace

std::vector<Step> roles_of(const Kernel& kernel, const Target& target) {
  const Outliner outliner(kernel, target);
  const auto role = [&](std::string_view name, int waves, BlockId block) {
    return Step{.kind = Kind::Role,
                .text = fmt::format("{} ({})", name, count_of(waves, "wave")),
                .body = outliner.outline(block)};
  };
  for (const OpId id : kernel[kernel.body].ops) {
    const Op& op = kernel[id];
    if (op.code != Opcode::Roles) continue;
    std::vector<Step> roles;
    for (const BlockId region : std::span(op.regions).first(kernel.team.producers))
      roles.push_back(role(kernel.team.has_issuer && region == op.regions.rbegin()[1] ? "issuer" : "producer",
                           kernel.team.filling_waves(), region));
    roles.push_back(role("consumers", kernel.team.waves * kernel.team.consumer_groups, op.regions.back()));
    return roles;
  }
  return {role("the block", kernel.team.waves, kernel.body)};
}

}  // namespace tkw::explain
