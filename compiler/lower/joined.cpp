#include "compiler/lower/joined.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "compiler/analysis/pressure.h"
#include "compiler/lower/entry.h"
#include "compiler/lower/neighbourhood.h"
#include "compiler/support/arithmetic.h"
#include "runtime/launch/device.h"

namespace tkw::lower {
namespace {

using Kind = Formula::Kind;

/// With no more waves than this, no kernel uses that named barrier.
constexpr int kMostWaves = 16;
constexpr int kBlockBarrier = 8;
/// The loop over tickets, and the addresses of `mma.sync` or of strided tensors.
constexpr int kSpareRegisters = 18;
constexpr int kMostParameterBytes = 16384;
constexpr int kTicketBytes = 16;
/// The counters of each link start a line of the cache, as the ticket's does, so that polling one holds up no other.
constexpr int kCountersInLine = 32;

Formula apply(Kind kind, Formula a, Formula b) { return Formula::apply(kind, {std::move(a), std::move(b)}); }

/// A stage, and where its parts are among the joined kernel's.
struct Member {
  const solve::Plan& plan;
  EntryArguments arguments{plan.kernel, plan.known};
  int first_parameter = 0;
  int first_dim = 0;
  int first_argument = 0;

  Formula moved(const Formula& formula) const {
    return substitute(formula, [&](Formula leaf) {
      leaf.index += leaf.kind == Kind::Extent ? first_dim : first_parameter;
      return leaf;
    });
  }

  EntryArgument moved(EntryArgument argument) const {
    if (auto* pointer = std::get_if<PointerArgument>(&argument)) pointer->parameter += first_parameter;
    if (auto* scalar = std::get_if<ScalarArgument>(&argument)) scalar->parameter += first_parameter;
    if (auto* map = std::get_if<TensorMapSpec>(&argument)) map->parameter += first_parameter;
    if (auto* computed = std::get_if<FormulaArgument>(&argument)) computed->formula = moved(computed->formula);
    return argument;
  }

  Formula groups(DimId dim) const { return moved(plan.known.fold(analysis::group_count(plan.kernel, dim))); }
  Formula workgroups() const { return moved(plan.kernel.team.clusters.value()); }
  /// The positions that a workgroup has along a dimension that is split `by` a size.
  int64_t share(DimId dim) const {
    return plan.kernel[dim].split_by.value_or(Formula::integer(1)).as_integer().value();
  }
  /// Whether it reads what may be another tile's: the words round a misaligned vector, or a tile's padding.
  bool reads_past_tiles() const {
    const Kernel& kernel = plan.kernel;
    return any_op(kernel, [](const Op& op) { return op.attributes.transfer.shifted; }) ||
           std::ranges::any_of(kernel.grid, [&](DimId dim) { return kernel[dim].padded > kernel[dim].size; });
  }
};

/// A link has a counter for each tile of the earlier stage along its dimensions. That counts the finished workgroups
/// which have the tile.
struct Counters {
  Link link;
  Formula first;   ///< Among all counters.
  Formula target;  ///< Of each.
};

class JoinedWriter {
 public:
  JoinedWriter(std::span<const JoinedStage> stages, std::span<const Link> links, const Target& target,
               const std::string& name)
      : target_(target) {
    kernel_.signature.name = name;
    variant_ = {.entry = name,
                .clusters = Formula::integer(0),
                .persistent = true,
                .overlaps = target.overlaps_launches,
                .is_joined = true};
    for (const JoinedStage& stage : stages) add_member(stage);
    variant_.threads = needs_.waves * kLanes;
    variant_.shared_bytes = ticket_offset() + kTicketBytes;
    add_counters(links);
    if (variant_.overlaps) add_neighbourhood(variant_);
  }

  KernelManifest write(Backend& backend, const Request& request) && {
    const SourceLoc start = request.line_info ? members_[0].plan.kernel.loc : SourceLoc();
    Entry entry(backend.module(), kernel_.signature, variant_, target_, request.sources, start);
    entry.function.addFnAttr("nvvm.minctasm", std::to_string(needs_.blocks_on(target_)));
    entry_ = &entry;
    Code& code = entry.code;
    if (variant_.overlaps) {
      start_stage(code, entry.function);
      follow_earlier_kernels(code, &entry.function);
    }
    const auto is_left = [&](const Words& ticket) { return code.CreateICmpULT(ticket[0], host(variant_.clusters)); };
    code.loop({take_ticket()}, is_left, [&](const Words& ticket) {
      dispatch(0, ticket[0]);
      return Words{take_ticket()};
    });
    if (variant_.overlaps) outlast_earlier_kernels(code, entry.function, entry.target);
    code.CreateRetVoid();
    kernel_.variants = {std::move(variant_)};
    return std::move(kernel_);
  }

 private:
  void add_member(const JoinedStage& stage) {
    Signature& signature = kernel_.signature;
    Member& member = members_.emplace_back(Member{.plan = stage.plan,
                                                  .first_parameter = static_cast<int>(signature.parameters.size()),
                                                  .first_dim = static_cast<int>(signature.dims.size()),
                                                  .first_argument = static_cast<int>(variant_.arguments.size())});
    for (Parameter parameter : stage.signature.parameters) {
      parameter.name = fmt::format("{}.{}", stage.signature.name, parameter.name);
      for (int& dim : parameter.dims) dim += member.first_dim;
      signature.parameters.push_back(std::move(parameter));
    }
    for (const Dimension& dim : stage.signature.dims) signature.dims.push_back({dim.name});
    for (const EntryArgument& argument : member.arguments.all()) variant_.arguments.push_back(member.moved(argument));
    needs_ = needs_ | needs_of(stage.plan).value();
    variant_.clusters = apply(Kind::Add, variant_.clusters, member.workgroups());
  }

  void add_counters(std::span<const Link> links) {
    const Formula line = Formula::integer(kCountersInLine);
    Formula used = line;
    for (Link link : links) {
      const Member& from = members_[link.from];
      if (from.reads_past_tiles() || members_[link.to].reads_past_tiles()) link.dims.clear();
      Formula count = Formula::integer(1);
      for (const auto& [dim, other] : link.dims) count = apply(Kind::Mul, count, from.groups(dim));
      counters_.push_back({std::move(link), used, apply(Kind::Div, from.workgroups(), count)});
      used = apply(Kind::Add, used, apply(Kind::Mul, apply(Kind::CeilDiv, count, line), line));
    }
    Signature& signature = kernel_.signature;
    counters_argument_ = static_cast<int>(variant_.arguments.size());
    variant_.arguments.emplace_back(PointerArgument{static_cast<int>(signature.parameters.size())});
    signature.parameters.push_back({.name = "counters",
                                    .element = Element::I32,
                                    .access = Access::InOut,
                                    .dims = {static_cast<int>(signature.dims.size())}});
    signature.dims.push_back({"counters", used});

    add_formula(variant_.clusters);
    for (const Member& member : members_) {
      add_formula(member.workgroups());
      for (const DimId dim : member.plan.kernel.grid) add_formula(member.groups(dim));
    }
    for (const Counters& each : counters_) {
      add_formula(each.first);
      add_formula(each.target);
    }
  }

  size_t find_formula(const Formula& formula) const {
    const auto is_it = [&](const EntryArgument& argument) {
      const auto* computed = std::get_if<FormulaArgument>(&argument);
      return computed != nullptr && computed->formula == formula;
    };
    return std::ranges::find_if(variant_.arguments, is_it) - variant_.arguments.begin();
  }

  void add_formula(const Formula& formula) {
    if (!formula.as_integer() && find_formula(formula) == variant_.arguments.size())
      variant_.arguments.emplace_back(FormulaArgument{formula});
  }

  /// As an i32.
  Word host(const Formula& formula) const {
    Code& code = entry_->code;
    if (const std::optional<int64_t> number = formula.as_integer()) return code.i32(*number);
    return code.CreateTrunc(entry_->function.getArg(find_formula(formula)), code.getInt32Ty());
  }

  int ticket_offset() const { return static_cast<int>(round_up(needs_.shared_bytes, kTicketBytes)); }
  Word thread() const { return entry_->code.special_register("tid.x", variant_.threads); }
  void in_first_thread(const std::function<void()>& body) const {
    entry_->code.when(entry_->code.CreateIsNull(thread()), body);
  }

  Word counter_address(Word index) const {
    Code& code = entry_->code;
    Word offset = code.CreateShl(code.CreateZExt(index, code.getInt64Ty()), 2);
    return code.CreateAdd(entry_->function.getArg(counters_argument_), offset);
  }

  void meet() const {
    entry_->code.ptx("bar.warp.sync 0xffffffff;", {});
    entry_->code.ptx(fmt::format("bar.sync {}, {};", kBlockBarrier, variant_.threads), {});
  }

  /// Every thread has read the last ticket before the barrier that ends its workgroup.
  Word take_ticket() const {
    Code& code = entry_->code;
    const std::array<llvm::Type*, 1> word = {code.getInt32Ty()};
    Word place = code.CreateAdd(entry_->shared_base(), code.i32(ticket_offset()));
    in_first_thread([&] {
      Word ticket =
          code.ptx("atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", std::array{counter_address(code.i32(0))}, word)[0];
      code.ptx("st.shared.b32 [$0], $1;", {place, ticket});
    });
    meet();
    return code.from_first_lane(code.ptx("ld.shared.b32 $0, [$1];", std::array{place}, word)[0]);
  }

  /// `number` counts from the first workgroup of that stage.
  void dispatch(int stage, Word number) const {
    Code& code = entry_->code;
    if (stage + 1 == std::ssize(members_)) return run_workgroup(stage, number);
    Word count = host(members_[stage].workgroups());
    code.branch(
        code.CreateICmpULT(number, count),
        [&] {
          run_workgroup(stage, number);
          return Words();
        },
        [&] {
          dispatch(stage + 1, code.CreateSub(number, count));
          return Words();
        });
  }

  /// Its number along each dimension, as the `grid` pass works them out.
  std::map<DimId, Word> groups_of(const Member& member, Word number) const {
    std::map<DimId, Word> groups;
    for (const DimId dim : member.plan.kernel.grid) {
      Word count = host(member.groups(dim));
      groups[dim] = entry_->code.CreateURem(number, count);
      number = entry_->code.CreateUDiv(number, count);
    }
    return groups;
  }

  /// The threads share out the counters that the workgroup needs.
  void wait_for(const Counters& counters, const std::map<DimId, Word>& groups) const {
    Code& code = entry_->code;
    const Member& from = members_[counters.link.from];
    struct Side {
      Word first;
      Word length;
      Word count;
    };
    std::vector<Side> box;
    Word size = code.i32(1);
    for (const auto& [theirs, own] : counters.link.dims) {
      const int64_t share = members_[counters.link.to].share(own);
      Word count = host(from.groups(theirs));
      Word start = code.CreateMul(code.CreateZExt(groups.at(own), code.getInt64Ty()), code.i64(share));
      Word first = code.CreateUDiv(start, code.i64(from.share(theirs)));
      Word end = code.CreateUDiv(code.CreateAdd(start, code.i64(share + from.share(theirs) - 1)),
                                 code.i64(from.share(theirs)));
      end = code.CreateBinaryIntrinsic(llvm::Intrinsic::umin, end, code.CreateZExt(count, code.getInt64Ty()));
      Word length = code.CreateTrunc(code.CreateSub(end, first), code.getInt32Ty());
      box.push_back({code.CreateTrunc(first, code.getInt32Ty()), length, count});
      size = code.CreateMul(size, length);
    }
    code.loop(
        {thread()}, [&](const Words& turn) { return code.CreateICmpULT(turn[0], size); },
        [&](const Words& turn) {
          Word rest = turn[0];
          Word index = code.i32(0);
          for (const Side& side : box) {
            Word along = code.CreateAdd(side.first, code.CreateURem(rest, side.length));
            index = code.CreateAdd(code.CreateMul(index, side.count), along);
            rest = code.CreateUDiv(rest, side.length);
          }
          Word address = counter_address(code.CreateAdd(host(counters.first), index));
          const auto is_short = [&](const Words&) {
            Word count = code.ptx("ld.acquire.gpu.global.u32 $0, [$1];", std::array{address},
                                  std::array<llvm::Type*, 1>{code.getInt32Ty()})[0];
            return code.CreateICmpULT(count, host(counters.target));
          };
          code.loop({}, is_short, [](const Words&) { return Words(); });
          return Words{code.CreateAdd(turn[0], code.i32(variant_.threads))};
        });
  }

  void signal(const Counters& counters, const std::map<DimId, Word>& groups) const {
    Code& code = entry_->code;
    Word index = code.i32(0);
    for (const auto& [own, theirs] : counters.link.dims)
      index = code.CreateAdd(code.CreateMul(index, host(members_[counters.link.from].groups(own))), groups.at(own));
    code.ptx("red.release.gpu.global.add.u32 [$0], 1;", {counter_address(code.CreateAdd(host(counters.first), index))});
  }

  void run_workgroup(int stage, Word number) const {
    Code& code = entry_->code;
    const Member& member = members_[stage];
    const Kernel& kernel = member.plan.kernel;
    const bool uses_tma =
        any_op(kernel, [](const Op& op) { return op.attributes.transfer.method == Transfer::Method::Tma; });
    entry_->locate(kernel.loc);
    bool waits = false;
    for (const Counters& each : counters_) {
      if (each.link.to == stage) wait_for(each, groups_of(member, number));
      waits |= each.link.to == stage;
    }
    if (waits) meet();
    if (waits && uses_tma) code.ptx("fence.proxy.async.global;", {});

    Word wave = code.from_first_lane(code.CreateLShr(thread(), std::countr_zero<unsigned>(kLanes)));
    code.when(code.CreateICmpULT(wave, code.i32(kernel.team.block_waves())), [&] {
      entry_->emit(member.plan, member.arguments,
                   {.workgroup = number, .first_argument = member.first_argument, .block_waves = needs_.waves});
      entry_->locate(kernel.loc);
      if (any_op(kernel, is(Opcode::CopyOut)) && uses_tma) code.ptx("cp.async.bulk.wait_group 0;", {});
      // TMA and `wgmma` may come next to what these threads have used, in this block or in another.
      if (target_.tma) code.ptx("fence.proxy.async;", {});
    });
    meet();
    in_first_thread([&] {
      for (const Counters& each : counters_) {
        if (each.link.from == stage) signal(each, groups_of(member, number));
      }
    });
  }

  const Target& target_;
  KernelManifest kernel_;
  Variant variant_;
  Needs needs_;
  std::deque<Member> members_;
  std::vector<Counters> counters_;
  int counters_argument_ = 0;
  Entry* entry_ = nullptr;
};

}  // namespace

Needs Needs::operator|(const Needs& other) const {
  return {std::max(waves, other.waves), std::max(registers, other.registers),
          std::max(shared_bytes, other.shared_bytes), parameter_bytes + other.parameter_bytes};
}

int Needs::blocks_on(const Target& target) const {
  const int bytes = shared_bytes + (2 * kTicketBytes);
  if (waves > kMostWaves || parameter_bytes > kMostParameterBytes || bytes > target.shared_bytes) return 0;
  int blocks = std::min(target.blocks_in_shared(bytes), kMaxWaves / waves);
  while (blocks > 0 && target.registers_for(blocks * waves) < registers) --blocks;
  return std::min(blocks, kMostWaves);
}

std::optional<Needs> needs_of(const solve::Plan& plan) {
  const Team& team = plan.kernel.team;
  // A turn is left on offer at the end of a workgroup, and would be taken by whatever came next.
  // A block cannot ask for more tensor memory than it did before.
  if (plan.concession || team.tensor_columns > 0 || team.blocks > 1 || team.consumer_groups > 1 ||
      any_op(plan.kernel, is(Opcode::TakeTurn)))
    return std::nullopt;
  Needs needs{team.block_waves(), team.tile_registers + analysis::kWorkingRegisters + kSpareRegisters,
              team.shared_bytes};
  const EntryArguments arguments(plan.kernel, plan.known);
  for (const EntryArgument& argument : arguments.all())
    needs.parameter_bytes += std::holds_alternative<TensorMapSpec>(argument) ? 2 * sizeof(TensorMap) : sizeof(uint64_t);
  return needs;
}

KernelManifest lower_joined(Backend& backend, std::span<const JoinedStage> stages, std::span<const Link> links,
                            const Target& target, const Request& request) {
  return JoinedWriter(stages, links, target, request.name).write(backend, request);
}

}  // namespace tkw::lower
