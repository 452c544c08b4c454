#pragma once

// What is behind the C interface. libtkw fills in these types too, so the two libraries must come from one build.

#include <algorithm>
#include <cstring>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/api/recent_launches.h"
#include "runtime/launch/module.h"
#include "runtime/module/error.h"
#include "runtime/program/plan.h"
#include "tkw/runtime.h"

namespace tkw::api {

/// Diagnostics, and the strings that they point at.
struct DiagnosticList {
  std::vector<tkw_diagnostic> items;
  std::deque<std::string> strings;

  const char* keep(std::string text) { return strings.emplace_back(std::move(text)).c_str(); }
};

/// The warnings of a module. A launch that compiles may add to them, on any thread.
class Warnings {
 public:
  /// Does nothing if it has been given this `summary` before.
  void add(std::string summary, std::shared_ptr<const DiagnosticList> list);
  /// Null past the last.
  const tkw_diagnostic* at(size_t index) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const DiagnosticList>> lists_;
  std::vector<const tkw_diagnostic*> items_;
};

}  // namespace tkw::api

struct tkw_error {
  tkw_error_kind kind;
  std::string message;
  std::shared_ptr<const tkw::api::DiagnosticList> diagnostics;
};

struct tkw_kernel {
  tkw::Signature signature;
  tkw::program::Compile compile;                   ///< Of a kernel.
  std::optional<tkw::program::Callable> program;   ///< Of a program.
  mutable tkw::api::RecentLaunches recent;         ///< Launches only on GPUs.
  std::shared_ptr<void> jit;                       ///< The `tkw::Jit` behind it, if it compiles just in time,
  size_t index = 0;                                ///< and its place among that one's kernels.
  std::shared_ptr<const void> origin;              ///< What it was compiled from, if that was source.
  std::map<std::string, const tkw_kernel*> forms;  ///< Those without some of its optional tensors, by name.

  // These two point into the signature.
  std::vector<tkw_parameter> parameters;
  std::deque<std::vector<const char*>> dim_names;
};

struct tkw_module {
  std::deque<tkw_kernel> kernels;
  std::vector<tkw_kernel*> listed;              ///< Those that are no forms of others.
  std::shared_ptr<const tkw::Module> compiled;  ///< Unless it compiles just in time.
  std::shared_ptr<tkw::api::Warnings> warnings = std::make_shared<tkw::api::Warnings>();
};

namespace tkw::api {

/// An error that is already in the form that the caller gets.
struct Failure : std::exception {
  explicit Failure(tkw_error reported) : error(std::move(reported)) {}
  tkw_error error;
};

/// The error for the exception being handled.
tkw_error* current_error() noexcept;

/// The body of a C function that can fail.
template <typename Body>
tkw_error* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

/// Throws an `ArgumentError` that names the pointer, if it is null.
template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw ArgumentError(std::string(name) + " is null");
  return pointer;
}

/// Options from a caller whose header may be older or newer than ours.
template <typename Options>
Options read_options(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  if (given->size < sizeof given->size) throw ArgumentError("the `size` of the options is not set");
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  const size_t known = std::min(given->size, sizeof options);
  if (std::any_of(bytes + known, bytes + given->size, [](unsigned char byte) { return byte != 0; })) {
    throw ArgumentError("the options set a field that this version of TKW lacks");
  }
  std::memcpy(&options, given, known);
  return options;
}

void add_kernel(tkw_module& module, Signature signature, program::Compile compile);
void add_program(tkw_module& module, program::Callable callable);
/// Adds every kernel and program of a compiled module.
void add_kernels(tkw_module& module, std::string text);

DLDataType dtype_of(Element element);

}  // namespace tkw::api
