// C++17 over tkw/compiler.h.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tkw/compiler.h"
#include "tkw/runtime.hpp"

namespace tkw {
inline namespace v1 {

/// As `tkw_compile_options`. An empty string is the default.
struct CompileOptions {
  std::map<std::string, std::string> defines{};
  std::vector<std::string> import_dirs{};
  std::string target{};
  std::string kernel{};
  std::string cache_dir{};
  uint64_t flags = 0;
  std::string tuning{};
};

namespace detail {

template <typename Compile>
Module compile_with(const CompileOptions& options, const Compile& compile) {
  std::vector<tkw_define> defines;
  defines.reserve(options.defines.size());
  for (const auto& [name, value] : options.defines) defines.push_back({name.c_str(), value.c_str()});
  std::vector<const char*> dirs;
  dirs.reserve(options.import_dirs.size());
  for (const std::string& dir : options.import_dirs) dirs.push_back(dir.c_str());
  const auto or_null = [](const std::string& text) { return text.empty() ? nullptr : text.c_str(); };
  const tkw_compile_options plain = {sizeof plain,
                                     options.flags,
                                     or_null(options.target),
                                     defines.data(),
                                     defines.size(),
                                     dirs.data(),
                                     dirs.size(),
                                     or_null(options.kernel),
                                     or_null(options.cache_dir),
                                     or_null(options.tuning)};
  tkw_module* module = nullptr;
  check(compile(&plain, &module));
  return Module(module);
}

}  // namespace detail

inline Module compile(std::string_view source, const CompileOptions& options = {}) {
  return detail::compile_with(options, [&](const tkw_compile_options* plain, tkw_module** module) {
    return tkw_compile(source.data(), source.size(), nullptr, plain, module);
  });
}

inline Module compile_file(const std::string& path, const CompileOptions& options = {}) {
  return detail::compile_with(options, [&](const tkw_compile_options* plain, tkw_module** module) {
    return tkw_compile_file(path.c_str(), plain, module);
  });
}

/// As `tkw_differentiate`, whose options it takes but for their `size`.
inline Module differentiate(const Kernel& kernel, tkw_gradient_options options = {}) {
  options.size = sizeof options;
  tkw_module* module = nullptr;
  check(tkw_differentiate(kernel.get(), &options, &module));
  return Module(module);
}

/// As `tkw_tune`, whose options it takes but for their `size`. Gives the settings that won.
inline std::string tune(const Kernel& kernel, const std::vector<Argument>& arguments, tkw_tune_options options = {}) {
  const std::vector<tkw_argument> list(arguments.begin(), arguments.end());
  options.size = sizeof options;
  tkw_tuning* tuning = nullptr;
  check(tkw_tune(kernel.get(), list.data(), list.size(), &options, &tuning));
  const std::unique_ptr<tkw_tuning, void (*)(tkw_tuning*)> owned(tuning, tkw_tuning_free);
  return tkw_tuning_trial(tuning, tkw_tuning_get_summary(tuning)->best)->settings;
}

}  // namespace v1
}  // namespace tkw
