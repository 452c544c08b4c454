#include "compiler/explain/schedule.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/explain/directives.h"
#include "compiler/explain/words.h"
#include "compiler/ir/printer.h"

namespace tkw::explain {
namespace {

using Directives = std::vector<Directive>;

Directive choose(std::string name, int64_t value) {
  return {.kind = Directive::Kind::Choose, .amount = Formula::integer(value), .word = std::move(name)};
}

/// All that lowering sees of some plans.
std::string fingerprint(std::span<const solve::Plan> plans) {
  std::string text;
  for (const solve::Plan& plan : plans) {
    Kernel kernel = plan.kernel;
    kernel.schedule.clear();
    text += print(kernel);
  }
  return text;
}

/// A directive of `source`, as sema would read it in another of its forms. Nothing if that has none of its names.
std::optional<Directive> in_form(const Kernel& form, const Kernel& source, Directive directive) {
  for (DimId& dim : directive.dims)
    dim = DimId(static_cast<int>(std::ranges::find(form.dims, source[dim].name, &ir::Dim::name) - form.dims.begin()));
  const auto is_absent = [&](const std::string& name) {
    return std::ranges::count(form.values, name, &ir::Value::name) == 0 &&
           std::ranges::none_of(form.params, [&](const ir::Param& param) { return param.declared.name == name; });
  };
  if (std::erase_if(directive.names, is_absent) > 0 && directive.names.empty()) return std::nullopt;
  return directive;
}

class ScheduleWriter {
 public:
  ScheduleWriter(const KernelJob& job, std::span<const solve::Plan> plans, std::span<const KernelJob> other_forms,
                 const Target& target, const CodeOptions& options)
      : job_(job),
        source_(*job.kernel),
        plan_(plans[0]),
        target_(target),
        options_(options),
        wanted_(fingerprint(plans)) {
    for (const KernelJob& form : other_forms) forms_.emplace_back(&form, fingerprint(plans_of(form, target, options)));
  }

  std::string write() {
    for (const auto& [key, value] : job_.pins) kept_.push_back(choose(key, value));
    for (const Directive& own : source_.schedule) {
      const bool overridden = own.kind == Directive::Kind::Choose && job_.pins.contains(own.word);
      if ((own.target.empty() || own.target == target_.name) && !overridden) kept_.push_back(own);
    }
    given_ = kept_.size();
    Directives tried;
    for (const SymbolId id : source_.symbols.ids()) {
      const Symbol& symbol = source_.symbols[id];
      if (symbol.domain.size() > 1) tried.push_back(choose(symbol.name, plan_.known.symbols()[id.index]));
    }
    const Directives symbols = tried;
    // A schedule cannot name the dimensions that passes add, nor the values of an inlined function.
    const auto declared = [&](DimId dim) { return dim.index < source_.dims.size(); };
    const auto inlined = [](const std::string& name) { return name.find('.') != std::string::npos; };
    for (Directive& directive : directives_of(plan_.kernel)) {
      if (std::ranges::all_of(directive.dims, declared) && std::ranges::none_of(directive.names, inlined))
        tried.push_back(std::move(directive));
    }
    if (!keep_all(tried)) keep_all(symbols);
    const Directives left_out = keep_harmless(tried);
    keep_harmless(open_choices());

    std::string text = fmt::format("schedule {} {{\n", target_.name);
    for (const Directive& directive : kept_) text += fmt::format("  {}\n", to_string(source_, directive));
    if (!left_out.empty())
      text += "  // These hold too, but stating them would change other choices or another " +
              std::string(forms_.empty() ? "variant" : "form") + ".\n";
    for (const Directive& directive : left_out) text += fmt::format("  // {}\n", to_string(source_, directive));
    return text + "}\n";
  }

 private:
  bool is_decided(const Directive& directive) const {
    return std::ranges::any_of(kept_, [&](const Directive& other) { return compete(directive, other); });
  }

  /// The plan's choices among those that passes made at the last try.
  Directives open_choices() const {
    Directives open;
    for (const passes::Choices::Decision& decision : plan_.decisions) {
      const auto asked = std::ranges::find(decisions_, decision.key, &passes::Choices::Decision::key);
      if (asked != decisions_.end() && asked->options.size() > 1) open.push_back(choose(decision.key, decision.taken));
    }
    return open;
  }

  /// Keeps all of `tried` or none. Once symbols are fixed the search takes another course, so they may need the open
  /// choices beside them.
  bool keep_all(Directives tried) {
    if (keep_if_harmless(tried)) return true;
    std::ranges::move(open_choices(), std::back_inserter(tried));
    return keep_if_harmless(tried);
  }

  /// Drops from `tried` what is decided already.
  bool keep_if_harmless(Directives& tried) {
    std::erase_if(tried, [&](const Directive& directive) { return is_decided(directive); });
    if (!tried.empty() && !reproduces(tried)) return false;
    kept_.insert(kept_.end(), tried.begin(), tried.end());
    return true;
  }

  bool reproduces(const Directives& more) try {
    Kernel kernel = source_;
    kernel.schedule = kept_;
    kernel.schedule.insert(kernel.schedule.end(), more.begin(), more.end());
    KernelJob job = job_;
    job.kernel = &kernel;
    job.pins.clear();
    const std::vector<solve::Plan> plans = plans_of(job, target_, options_);
    decisions_ = plans[0].decisions;
    const std::span added = std::span(kernel.schedule).subspan(given_);
    const auto is_kept = [&](const auto& form) { return fingerprint(plans_with(*form.first, added)) == form.second; };
    return fingerprint(plans) == wanted_ && std::ranges::all_of(forms_, is_kept);
  } catch (const passes::Refusal&) {
    return false;
  }

  std::vector<solve::Plan> plans_with(KernelJob form, std::span<const Directive> added) const {
    Kernel kernel = *form.kernel;
    for (const Directive& directive : added) {
      if (std::optional<Directive> own = in_form(kernel, source_, directive))
        kernel.schedule.push_back(std::move(*own));
    }
    form.kernel = &kernel;
    return plans_of(form, target_, options_);
  }

  /// Keeps those of `tried` that change nothing, by bisection, and returns the others.
  Directives keep_harmless(Directives tried) {
    if (keep_if_harmless(tried)) return {};
    if (tried.size() == 1) return tried;
    const auto middle = tried.begin() + (std::ssize(tried) / 2);
    Directives left_out = keep_harmless({tried.begin(), middle});
    std::ranges::move(keep_harmless({middle, tried.end()}), std::back_inserter(left_out));
    return left_out;
  }

  const KernelJob& job_;
  const Kernel& source_;
  const solve::Plan& plan_;
  const Target& target_;
  const CodeOptions& options_;
  std::string wanted_;
  std::vector<std::pair<const KernelJob*, std::string>> forms_;  ///< The others, with what is wanted of each.
  Directives kept_;
  size_t given_ = 0;  ///< How many of those the source and the pins gave.
  std::vector<passes::Choices::Decision> decisions_ = plan_.decisions;  ///< Of the last try.
};

}  // namespace

std::string schedule_of(const KernelJob& job, std::span<const solve::Plan> plans,
                        std::span<const KernelJob> other_forms, const Target& target, const CodeOptions& options) {
  return ScheduleWriter(job, plans, other_forms, target, options).write();
}

}  // namespace tkw::explain
