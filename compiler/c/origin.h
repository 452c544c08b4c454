#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/jit/jit.h"
#include "runtime/api/handles.h"
#include "tkw/compiler.h"

namespace tkw::api {

/// What a module was compiled from, which the modules that are made from its kernels need.
struct Origin {
  sema::Input input;
  JitOptions options;
};

tkw_module* compile(Origin origin, bool is_ahead_of_time = false);

/// That of its module, narrowed to this kernel. Throws an `ArgumentError` that names `wanted`, if it has no source.
Origin origin_of(const tkw_kernel& kernel, const std::string& wanted);

void add_defines(sema::Input& input, const tkw_define* defines, size_t count);

/// The parts of a list with commas between. Nothing for null.
std::optional<std::vector<std::string>> names_in(const char* list);

}  // namespace tkw::api
