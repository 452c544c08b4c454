#include "runtime/api/handles.h"

#include <algorithm>
#include <new>
#include "runtime/module/forms.h"

namespace tkw::api {
namespace {

tkw_error* describe_exception() {
  try {
    throw;
  } catch (const Failure& failure) {
    return new tkw_error(failure.error);
  } catch (const ArgumentError& error) {
    return new tkw_error{TKW_ERROR_ARGUMENT, error.what()};
  } catch (const Error& error) {
    return new tkw_error{TKW_ERROR_RUNTIME, error.what()};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    return new tkw_error{TKW_ERROR_INTERNAL, std::string("internal error: ") + error.what()};
  } catch (...) {
    return new tkw_error{TKW_ERROR_INTERNAL, "internal error"};
  }
}

tkw_argument argument_of(const std::optional<Number>& number) {
  if (!number) return {.kind = TKW_OMITTED};
  if (const auto* integer = std::get_if<int64_t>(&*number)) return {TKW_INTEGER, {.integer = *integer}};
  return {TKW_REAL, {.real = std::get<double>(*number)}};
}

}  // namespace

void Warnings::add(std::string summary, std::shared_ptr<const DiagnosticList> list) {
  const std::scoped_lock lock(mutex_);
  const auto [kept, is_new] = lists_.try_emplace(std::move(summary), std::move(list));
  if (!is_new) return;
  for (const tkw_diagnostic& item : kept->second->items) items_.push_back(&item);
}

const tkw_diagnostic* Warnings::at(size_t index) const {
  const std::scoped_lock lock(mutex_);
  return index < items_.size() ? items_[index] : nullptr;
}

tkw_error* current_error() noexcept {
  try {
    return describe_exception();
  } catch (...) {
    // The one error that is not allocated: its message fits in the string itself, and `tkw_error_free` skips it.
    static tkw_error out_of_memory{TKW_ERROR_MEMORY, "out of memory"};
    return &out_of_memory;
  }
}

void add_kernel(tkw_module& module, Signature signature, program::Compile compile) {
  tkw_kernel& kernel = module.kernels.emplace_back();
  kernel.signature = std::move(signature);
  kernel.compile = std::move(compile);
  const std::string& name = kernel.signature.name;
  if (!is_form(name)) module.listed.push_back(&kernel);
  for (tkw_kernel* full : module.listed) {
    if (is_form(name) && full->signature.name == plain_name(name)) full->forms[name] = &kernel;
  }
  for (const Parameter& parameter : kernel.signature.parameters) {
    std::vector<const char*>& dims = kernel.dim_names.emplace_back();
    for (const int dim : parameter.dims) dims.push_back(kernel.signature.dims[dim].name.c_str());
    constexpr std::array kAccesses = {TKW_IN, TKW_OUT, TKW_INOUT};
    kernel.parameters.push_back(
        {.name = parameter.name.c_str(),
         .type = name_of(parameter.element).data(),
         .dtype = dtype_of(parameter.element),
         .access = parameter.is_tensor ? kAccesses[static_cast<size_t>(parameter.access)] : TKW_SCALAR,
         .rank = static_cast<int32_t>(dims.size()),
         .dims = dims.data(),
         .overwritten = parameter.overwritten ? 1 : 0,
         .fallback = argument_of(parameter.value),
         .optional = parameter.optional ? 1 : 0,
         .list = parameter.is_list ? 1 : 0});
  }
}

void add_program(tkw_module& module, program::Callable callable) {
  add_kernel(module, callable.definition().signature, nullptr);
  module.kernels.back().program = std::move(callable);
}

void add_kernels(tkw_module& module, std::string text) {
  module.compiled = std::make_shared<const Module>(std::move(text));
  for (const KernelManifest& kernel : module.compiled->manifest().kernels) {
    if (!kernel.stage) add_kernel(module, kernel.signature, program::compile_as({module.compiled, &kernel}));
  }
  for (program::Callable& callable : program::callables_of(module.compiled)) add_program(module, std::move(callable));
}

DLDataType dtype_of(Element element) {
  const Element stored = storage_of(element);
  const auto with_code = [&](int code) {
    return DLDataType{static_cast<uint8_t>(code), static_cast<uint8_t>(bits_of(stored)), 1};
  };
  switch (stored) {
    case Element::Bool: return with_code(TKW_DLPACK_BOOL);
    case Element::E8M0: return with_code(TKW_DLPACK_E8M0);
    case Element::E4M3: return with_code(TKW_DLPACK_E4M3);
    case Element::E5M2: return with_code(TKW_DLPACK_E5M2);
    case Element::BF16: return with_code(kDLBfloat);
    default: return is_float(stored) ? with_code(kDLFloat) : with_code(is_unsigned(stored) ? kDLUInt : kDLInt);
  }
}

}  // namespace tkw::api
