// The C interface to errors, modules and kernels.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/api/handles.h"
#include "runtime/module/files.h"

using tkw::api::guarded;
using tkw::api::required;

namespace {

template <typename Items>
auto item_at(const Items& items, size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

tkw_module* load(std::string text) {
  auto module = std::make_unique<tkw_module>();
  tkw::api::add_kernels(*module, std::move(text));
  return module.release();
}

}  // namespace

const char* tkw_version() { return TKW_VERSION; }

tkw_error_kind tkw_error_get_kind(const tkw_error* error) { return error->kind; }

const char* tkw_error_message(const tkw_error* error) { return error->message.c_str(); }

const tkw_diagnostic* tkw_error_diagnostic(const tkw_error* error, size_t index) {
  return error->diagnostics ? item_at(error->diagnostics->items, index) : nullptr;
}

void tkw_error_free(tkw_error* error) {
  if (error != nullptr && error->kind != TKW_ERROR_MEMORY) delete error;
}

tkw_error* tkw_module_load(const char* text, size_t size, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    *module = load(std::string(required(text, "text"), size));
  });
}

tkw_error* tkw_module_load_file(const char* path, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    std::string text = tkw::read_file(required(path, "path"));
    try {
      *module = load(std::move(text));
    } catch (const tkw::Error& fault) {
      throw tkw::Error(fmt::format("cannot load '{}': {}", path, fault.what()));
    }
  });
}

void tkw_module_free(tkw_module* module) { delete module; }

const char* tkw_module_text(const tkw_module* module) {
  return module->compiled ? module->compiled->text().c_str() : nullptr;
}

const tkw_diagnostic* tkw_module_diagnostic(const tkw_module* module, size_t index) {
  return module->warnings->at(index);
}

const tkw_kernel* tkw_module_kernel(const tkw_module* module, size_t index) {
  return index < module->listed.size() ? module->listed[index] : nullptr;
}

tkw_error* tkw_module_find(const tkw_module* module, const char* name, const tkw_kernel** kernel) {
  return guarded([&] {
    *required(kernel, "kernel") = nullptr;
    std::vector<std::string_view> names;
    for (const tkw_kernel* candidate : required(module, "module")->listed) {
      if (candidate->signature.name == required(name, "name")) *kernel = candidate;
      names.push_back(candidate->signature.name);
    }
    if (*kernel != nullptr) return;
    throw tkw::ArgumentError(
        fmt::format("the module has no kernel '{}': it has {}", required(name, "name"), fmt::join(names, ", ")));
  });
}

const char* tkw_kernel_name(const tkw_kernel* kernel) { return kernel->signature.name.c_str(); }

const tkw_parameter* tkw_kernel_parameter(const tkw_kernel* kernel, size_t index) {
  return item_at(kernel->parameters, index);
}
