// The C interface to launches.

#include <fmt/format.h>

#include "runtime/api/arguments.h"
#include "runtime/c/list_launch.h"
#include "runtime/c/program_launch.h"
#include "runtime/cuda/gpu.h"
#include "runtime/program/items.h"
#include "runtime/sim/simulator.h"

struct tkw_prepared {
  tkw::Compiled compiled;
  std::shared_ptr<tkw::cuda::Gpu> gpu;  ///< Null on the simulator.
  tkw::Launch launch;
  std::shared_ptr<const tkw::api::ProgramLaunch>
      program;                                        ///< In place of the code and the launch, if there are several.
  std::shared_ptr<const tkw::api::ListLaunch> lists;  ///< Likewise, if the kernel has lists.
  tkw::Binding item;                                  ///< One of those lists, for its scalars.
};

namespace tkw::api {
namespace {

const std::shared_ptr<Device>& simulator() {
  // Never destroyed, because the caller's static objects may launch.
  static const auto* device = new std::shared_ptr<Device>(sim::make_device());
  return *device;
}

/// Null for the simulator.
std::shared_ptr<cuda::Gpu> gpu_for(const FormCall& call) {
  const int place = common_place(call.kernel.signature, call.arguments);
  return place == kHost ? nullptr : cuda::Gpu::get(place);
}

tkw_prepared prepare_lists(const FormCall& call) {
  std::vector<Binding> items = read_items(call.kernel, call.arguments);
  tkw_prepared prepared{.gpu = gpu_for(call)};
  const std::shared_ptr<Device> device = prepared.gpu ? prepared.gpu : simulator();
  if (!items.empty()) prepared.item = items[0];
  prepared.lists = std::make_shared<ListLaunch>(
      program::plan_items(call.kernel.compile, call.kernel.signature, *device, std::move(items)), device);
  return prepared;
}

/// For a call with the same tensors as `known`. Null unless that serves its scalars too.
RecentLaunches::Entry with_scalars_of(const FormCall& call, const tkw_prepared& known) {
  if (known.item.arguments.empty()) return nullptr;
  tkw_prepared prepared{.gpu = known.gpu, .lists = known.lists, .item = read_item(call.kernel, call.arguments, 0)};
  return known.lists->serves(prepared.item) ? std::make_shared<const tkw_prepared>(std::move(prepared)) : nullptr;
}

tkw_prepared prepare(const tkw_kernel& called, const tkw_argument* given, size_t count) {
  const FormCall call = call_of_form(called, given, count);
  const auto& [kernel, arguments] = call;
  if (kernel.signature.has_lists()) return prepare_lists(call);
  Binding binding = bind_arguments(kernel.signature, read_arguments(kernel, arguments.data(), arguments.size()));
  tkw_prepared prepared{.gpu = gpu_for(call)};
  const std::shared_ptr<Device> device = prepared.gpu ? prepared.gpu : simulator();
  if (!kernel.program) prepared.compiled = kernel.recent.find_code(*device, binding);
  if (!prepared.compiled.module) {
    program::Plan plan =
        kernel.program ? make_plan(*kernel.program, *device, binding) : make_plan(kernel.compile, *device, binding);
    if (kernel.program || !plan.is_plain()) {
      prepared.program =
          std::make_shared<ProgramLaunch>(kernel.signature, std::move(binding), std::move(plan), device, prepared.gpu);
      return prepared;
    }
    prepared.compiled = std::move(plan.steps[0].code);
    kernel.recent.add_code(*device, binding, prepared.compiled);
  }
  prepared.launch = prepared.compiled.prepare(device, binding);
  return prepared;
}

RecentLaunches::Entry recall_or_prepare(const tkw_kernel& kernel, const tkw_argument* arguments, size_t count) {
  const std::span given(count > 0 ? required(arguments, "arguments") : arguments, count);
  RecentLaunches::Entry known = kernel.recent.find(given);
  if (known && known->lists) known = with_scalars_of(call_of_form(kernel, arguments, count), *known);
  // The caller may have another context by now.
  if (known && (known->gpu->is_current() || known->gpu == cuda::Gpu::get(common_place(kernel.signature, given))))
    return known;
  auto fresh = std::make_shared<const tkw_prepared>(prepare(kernel, arguments, count));
  if (fresh->gpu) kernel.recent.add(given, fresh);
  return fresh;
}

void run(const tkw_prepared& prepared, const tkw_launch_options* given) {
  tkw_launch_options options = read_options(given);
  const size_t needed = tkw_prepared_workspace_size(&prepared);
  if (needed > 0 && options.workspace == nullptr && options.allocate != nullptr) {
    if (options.allocate(options.context, needed, &options.workspace) != 0) throw std::bad_alloc();
    options.workspace_size = needed;
  }
  if (prepared.program) {
    prepared.program->run(options.stream, {options.workspace, options.workspace_size});
  } else if (prepared.lists) {
    prepared.lists->run(prepared.item, options.stream);
  } else {
    prepared.launch.run(options.stream);
  }
  if (options.wait != 0 && prepared.gpu) prepared.gpu->synchronise(options.stream);
}

}  // namespace
}  // namespace tkw::api

using tkw::api::guarded;
using tkw::api::required;

tkw_error* tkw_kernel_form(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                           const tkw_kernel** form) {
  return guarded([&] {
    *required(form, "form") = nullptr;
    *form = &tkw::api::call_of_form(*required(kernel, "kernel"), arguments, count).kernel;
  });
}

tkw_error* tkw_kernel_shape(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count, size_t parameter,
                            int64_t* shape) {
  return guarded([&] {
    const tkw::Signature& signature = required(kernel, "kernel")->signature;
    if (parameter >= signature.parameters.size()) {
      throw tkw::ArgumentError(fmt::format("{} has no parameter {}", signature.name, parameter));
    }
    const auto extents = tkw::infer_extents(signature, tkw::api::read_arguments(*kernel, arguments, count));
    const std::vector<int64_t> found = tkw::shape_of(signature, static_cast<int>(parameter), extents);
    if (!found.empty()) std::ranges::copy(found, required(shape, "shape"));
  });
}

tkw_error* tkw_launch(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                      const tkw_launch_options* options) {
  return guarded(
      [&] { tkw::api::run(*tkw::api::recall_or_prepare(*required(kernel, "kernel"), arguments, count), options); });
}

tkw_error* tkw_workspace_size(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count, size_t* size) {
  return guarded([&] {
    *required(size, "size") = 0;
    *size =
        tkw_prepared_workspace_size(tkw::api::recall_or_prepare(*required(kernel, "kernel"), arguments, count).get());
  });
}

tkw_error* tkw_prepare(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count, tkw_prepared** prepared) {
  return guarded([&] {
    *required(prepared, "prepared") = nullptr;
    *prepared = new tkw_prepared(tkw::api::prepare(*required(kernel, "kernel"), arguments, count));
  });
}

tkw_error* tkw_prepared_launch(const tkw_prepared* prepared, const tkw_launch_options* options) {
  return guarded([&] { tkw::api::run(*required(prepared, "prepared"), options); });
}

size_t tkw_prepared_workspace_size(const tkw_prepared* prepared) {
  return prepared->program ? prepared->program->workspace_bytes() : 0;
}

const char* tkw_prepared_text(const tkw_prepared* prepared) {
  if (prepared->lists) return prepared->lists->text().c_str();
  return (prepared->program ? prepared->program->text() : prepared->compiled.module->text()).c_str();
}

void tkw_prepared_free(tkw_prepared* prepared) { delete prepared; }
