#include "compiler/driver/compilation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "compiler/derive/implied_where.h"
#include "compiler/derive/split.h"
#include "compiler/driver/derivation.h"
#include "compiler/driver/fallback.h"
#include "compiler/driver/record_checks.h"
#include "compiler/driver/settings.h"
#include "compiler/driver/specialise.h"
#include "compiler/driver/stage_sizes.h"
#include "compiler/driver/symbols.h"
#include "compiler/ir/parser.h"
#include "compiler/ir/printer.h"
#include "compiler/sema/coverage.h"
#include "compiler/target/target.h"
#include "runtime/module/files.h"
#include "runtime/module/forms.h"

namespace tkw {
namespace {

/// Moves the pins out of `defines`.
solve::Pins take_pins(std::map<std::string, std::string>& defines) {
  solve::Pins pins;
  for (const auto& [name, text] : defines) {
    if (!name.starts_with(solve::kKeyPrefix)) continue;
    int64_t& value = pins[name.substr(solve::kKeyPrefix.size())];
    const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (code != std::errc() || end != text.data() + text.size()) {
      throw Error(fmt::format("`-D {}` takes an integer, not '{}'", name, text));
    }
  }
  std::erase_if(defines, [](const auto& define) { return define.first.starts_with(solve::kKeyPrefix); });
  return pins;
}

void check_switch(std::string_view key, int64_t value) {
  if (value != 0 && value != 1) throw Error(fmt::format("`-D {}{}` is 0 or 1, not {}", solve::kKeyPrefix, key, value));
}

/// Moves the pins that are options of programs out of `pins`.
solve::Pins take_program_pins(solve::Pins& pins) {
  solve::Pins taken;
  for (const char* key : {"join", "overlap"}) taken.insert(pins.extract(key));
  for (const auto& [key, value] : taken) check_switch(key, value);
  return taken;
}

/// Moves the pin on the number of a fold's parts out of `pins`. Any other pin is for a kernel as it is written.
int64_t take_parts(solve::Pins& pins) {
  const auto pin = pins.extract("parts");
  if (pin && (pin.mapped() < 1 || pin.mapped() > derive::kMostParts))
    throw Error(
        fmt::format("`-D {}parts` is from 1 to {}, not {}", solve::kKeyPrefix, derive::kMostParts, pin.mapped()));
  if (!pins.empty()) return 1;
  return pin ? pin.mapped() : 0;
}

/// Moves the pin on how many widths are compiled exactly out of `pins`.
int64_t take_exact_widths(solve::Pins& pins) {
  constexpr int64_t kUsual = 2;
  const auto pin = pins.extract("exact_widths");
  if (pin && pin.mapped() < 0)
    throw Error(fmt::format("`-D {}exact_widths` is 0 or more, not {}", solve::kKeyPrefix, pin.mapped()));
  return pin ? pin.mapped() : kUsual;
}

/// Moves the pin on staging out of `pins`.
std::optional<bool> take_staging(solve::Pins& pins) {
  const auto pin = pins.extract("staging");
  if (!pin) return std::nullopt;
  check_switch(pin.key(), pin.mapped());
  return pin.mapped() == 1;
}

sema::Checked read(const sema::Input& input, Diagnostics& diagnostics) {
  if (!input.path.ends_with(".tkir")) return sema::check(input, diagnostics);
  if (!input.defines.empty()) throw Error("-D does not apply to printed IR");
  const FileId file = diagnostics.sources.add(input.path, input.text ? *input.text : read_file(input.path));
  std::vector<ir::Kernel> kernels = ir::parse(file, diagnostics);
  if (input.kernel)
    std::erase_if(kernels, [&](const ir::Kernel& kernel) { return plain_name(kernel.name) != *input.kernel; });
  return {std::move(kernels)};
}

/// Whether it is printed IR that some passes have run on.
bool is_under_way(const ir::Kernel& kernel) { return !kernel.progress.after.empty(); }

}  // namespace

Compilation::Compilation(sema::Input input) : pins_(take_pins(input.defines)) {
  sema::Checked checked = read(input, diagnostics_);
  if (diagnostics_.has_errors()) throw CompileError(diagnostics_);
  if (checked.kernels.empty() && checked.programs.empty()) {
    throw Error(fmt::format("'{}' has no kernel{}", input.path, input.kernel ? " named " + *input.kernel : ""));
  }
  kernels_ = std::move(checked.kernels);
  first_stage_ = kernels_.size();
  defines_.assign(first_stage_, input.defines);
  for (ir::Kernel& kernel : kernels_) {
    if (is_under_way(kernel)) continue;
    pin_visible_symbols(kernel);
    sema::mark_overwritten(kernel);
  }
  add_programs(checked, checked.programs.empty() ? solve::Pins() : take_program_pins(pins_));
  exact_widths_ = take_exact_widths(pins_);
  staging_ = take_staging(pins_);
  parts_ = take_parts(pins_);
  if (parts_ > 0 && !staging_) staging_ = false;
  for (const ir::Kernel& written : kernels_) {
    std::optional<ir::Kernel> bounded = derive::with_implied_wheres(written);
    const ir::Kernel& kernel = bounded ? units_->added.emplace_back(std::move(*bounded)) : written;
    units_->all.push_back({&kernel, units_->all.size(), std::make_unique<derive::Deriver>(kernel, !pins_.empty())});
  }
}

const Compilation::Unit& Compilation::unit(size_t index) const {
  const std::scoped_lock lock(units_->mutex);
  return units_->all.at(index);
}

size_t Compilation::add_kernel(ir::Kernel kernel, size_t origin) const {
  auto deriver = std::make_unique<derive::Deriver>(kernel, /*is_pinned=*/false);
  const std::scoped_lock lock(units_->mutex);
  units_->all.push_back(
      {&units_->added.emplace_back(std::move(kernel)), units_->all.at(origin).origin, std::move(deriver)});
  return units_->all.size() - 1;
}

size_t Compilation::index_of(const ir::Kernel& kernel) const {
  size_t index = 0;
  while (unit(index).kernel != &kernel && !deriver(index).owns(kernel)) ++index;
  return unit(index).origin;
}

void Compilation::add_programs(sema::Checked& checked, const solve::Pins& pins) {
  program::Library library;
  for (sema::StageKernel& stage : checked.stages) {
    pin_visible_symbols(stage.kernel);
    library.kernels.emplace(library.kernels.size(), pinned_signature(stage.kernel));
    kernels_.push_back(std::move(stage.kernel));
    defines_.push_back(std::move(stage.defines));
  }
  for (const auto& checked_program : checked.programs) {
    auto program = std::make_shared<program::Definition>(*checked_program);
    if (pins.contains("join"))
      program->joining = pins.at("join") == 1 ? program::Joining::WhereItCan : program::Joining::Never;
    if (pins.contains("overlap")) program->overlaps = pins.at("overlap") == 1;
    library.programs.push_back(std::move(program));
  }
  library_ = std::make_shared<program::Library>(std::move(library));
  counter_fill_ = checked.counter_fill;
}

KernelJob Compilation::job_for(const ir::Kernel& kernel, std::vector<ir::Facts> variants) const {
  KernelJob job{&kernel, std::move(variants), pins_, defines_of(kernel)};
  if (index_of(kernel) >= first_stage_) job.stage = static_cast<int>(index_of(kernel) - first_stage_);
  return job;
}

std::vector<KernelJob> Compilation::jobs(const CodeOptions& options) const {
  std::vector<KernelJob> all;
  for (size_t kernel = 0; kernel < first_stage_; ++kernel)
    all.push_back(job_ahead_of_time(*this, kernel, options.sizes, options));
  for (const auto& [stage, own] : stage_sizes(*library_, options.sizes))
    all.emplace_back(job_ahead_of_time(*this, index_of_stage(stage), own, options)).sizes = own;
  return all;
}

Code Compilation::generate(const CodeOptions& options) const {
  const std::vector<KernelJob> all = jobs(options);
  Code code = generate(all, options, library_->programs);
  if (!options.tuning) return code;
  check_entries(*options.tuning, kernels_, code.diagnostics);
  check_none_is_split(*options.tuning, code.diagnostics);
  // A program calls one kernel in several ways, and its record need not have them all.
  if (!library_->programs.empty()) return code;
  for (const KernelJob& job : all) {
    std::vector<Tunable> subjects;
    for (const ir::Facts& facts : job.variants) {
      subjects.push_back(tunable_of(*job.kernel, job.defines, facts, options.target));
      for (const std::string& target : options.further_targets)
        subjects.push_back(tunable_of(*job.kernel, job.defines, facts, target));
      if (options.with_fallback)
        subjects.push_back(tunable_of(*job.kernel, job.defines, facts, std::string(fallback_target().name)));
    }
    check_relevant(*options.tuning, subjects, code.diagnostics);
  }
  return code;
}

Code Compilation::generate(const ir::Kernel& kernel, const ir::Facts& facts, const CodeOptions& options,
                           const solve::Choice& choice) const {
  KernelJob job = job_for(kernel, {facts});
  job.choice = choice;
  return generate({&job, 1}, options, {});
}

Code Compilation::generate(std::span<const KernelJob> jobs, const CodeOptions& options,
                           const program::Definitions& programs) const {
  Code code;
  if (stops_after_checking(options) || options.stop_after == kDeriveStage) {
    for (const KernelJob& job : jobs) code.text += (code.text.empty() ? "" : "\n") + ir::print(*job.kernel);
    return code;
  }
  check_target(options.target);
  if (options.output != Output::Ir && std::ranges::any_of(kernels_, is_under_way))
    throw Error("passes have run on this IR, for one variant alone, so it can give only IR: use --emit ir");
  code.diagnostics =
      infer([&](Diagnostics& diagnostics) { code.text = generate_code(jobs, options, diagnostics, programs); });
  return code;
}

Diagnostics Compilation::infer(const std::function<void(Diagnostics&)>& work) const {
  Diagnostics diagnostics;
  diagnostics.sources = diagnostics_.sources;
  run_inference(kernels_, diagnostics, [&] { work(diagnostics); });
  if (diagnostics.has_errors()) throw CompileError(diagnostics);
  return diagnostics;
}

bool stops_after_checking(const CodeOptions& options) { return options.stop_after == "sema"; }

void choose_target(CodeOptions& options, const std::optional<std::string>& named, int (*present)()) {
  const int capability = named ? 0 : present();
  options.with_fallback = !named && capability == 0;
  std::set<const Target*, std::greater<>> newest_first;
  std::istringstream names(named.value_or(default_target(capability)) + ",");
  for (std::string name; std::getline(names, name, ',');) {
    if (name == kAnyTarget) {
      options.with_fallback = true;
      name = default_target(0);
    }
    check_target(name);
    newest_first.insert(find_target(name));
  }
  options.target = newest_first.extract(newest_first.begin()).value()->name;
  options.further_targets.clear();
  for (const Target* target : newest_first) options.further_targets.emplace_back(target->name);
}

std::string default_target(int capability) {
  if (capability == 0) return CodeOptions().target;
  const Target* target = target_for(capability / 10, capability % 10);
  if (target == nullptr)
    throw Error(fmt::format("this GPU is an sm_{}, and sm_80 is the oldest supported", capability));
  return std::string(target->name);
}

void check_target(const std::string& name) {
  if (find_target(name) == nullptr) {
    throw Error(fmt::format("unknown target '{}': the targets are {} and {}", name, fmt::join(target_names(), ", "),
                            kAnyTarget));
  }
}

}  // namespace tkw
