#include "compiler/explain/spills.h"

#include <fmt/format.h>

#include <charconv>

#include "compiler/explain/words.h"
#include "compiler/lower/lower.h"
#include "runtime/module/error.h"

namespace tkw::explain {
namespace {

constexpr size_t kMostAssembled = 3;

/// The number that comes right before those words.
std::optional<int64_t> number_before(std::string_view log, std::string_view words) {
  const size_t end = log.find(words);
  if (end == std::string_view::npos || end == 0) return std::nullopt;
  const size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
  int64_t number = 0;
  const bool is_read = std::from_chars(log.data() + start, log.data() + end, number).ec == std::errc();
  return is_read ? std::optional(number) : std::nullopt;
}

std::string ptx_of(const solve::Plan& plan, const Target& target, bool is_stage) {
  lower::Backend backend(target.name, target.ptx_version);
  lower::lower(backend, plan, target, {.name = plan.kernel.name + "_0", .sources = Sources(), .is_stage = is_stage});
  backend.optimise();
  return backend.ptx();
}

struct Usage {
  int64_t registers = 0;
  int64_t stored = 0;  ///< Bytes of spills, as instructions count them: one in a loop counts once.
  int64_t loaded = 0;
};

/// Throws an `Error` that says why it is unknown.
Usage usage_of(const solve::Plan& plan, const Target& target, bool is_stage, const Assembler& assembler) {
  const std::optional<std::string> log = assembler(ptx_of(plan, target, is_stage));
  if (!log) throw Error("there is no `ptxas`, and no GPU of this target");
  const auto registers = number_before(log->substr(std::min(log->find("Used "), log->size())), " register");
  const auto stored = number_before(*log, " bytes spill stores");
  const auto loaded = number_before(*log, " bytes spill loads");
  if (!registers || !stored || !loaded) throw Error("the assembler's log does not give them");
  return {*registers, *stored, *loaded};
}

}  // namespace

void add_spills(const solve::Plan& plan, const Target& target, bool is_stage, const Assembler& assembler,
                const Resizer* resizer, KernelReport& report) try {
  const Team& team = plan.kernel.team;
  const Usage usage = usage_of(plan, target, is_stage, assembler);
  // With a producer, waves trade registers once they start.
  const std::string registers =
      count_of(usage.registers, "register") + (team.producer_registers > 0 ? " at the start" : "");
  const std::string spills = fmt::format("{} bytes of spill stores and {} of spill loads", usage.stored, usage.loaded);
  report.summary.rows.push_back({.cells = {"ptxas", registers + ", " + (usage.stored > 0 ? spills : "and no spills")}});
  if (usage.stored == 0) return;

  passes::Remark remark{plan.kernel.loc,
                        fmt::format("each thread spills {} bytes, which the estimate leaves out", usage.stored),
                        fmt::format("its values do not fit its {} registers", team.registers)};
  std::vector<Resized> smaller = resizer != nullptr ? resizer->scaled_by({0.5, 0.25}) : std::vector<Resized>();
  for (const Resized& each : std::span(smaller).first(std::min(smaller.size(), kMostAssembled))) {
    if (usage_of(each.plan, target, is_stage, assembler).stored > 0) continue;
    remark.remedy = fmt::format("with {} it does not spill, and the estimate is {}", each.constraints,
                                time_text(each.plan.estimate.seconds));
    break;
  }
  report.remarks.insert(report.remarks.begin(), std::move(remark));
} catch (const Error& error) {
  const std::string_view why = error.what();
  report.summary.rows.push_back(
      {.cells = {"ptxas", fmt::format("spills are unknown: {}", why.substr(0, why.find('\n')))}});
}

}  // namespace tkw::explain
